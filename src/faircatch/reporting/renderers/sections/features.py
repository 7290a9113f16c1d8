"""Exhibits for the features: the heatmap of their associations, and the feature register."""

from collections.abc import Iterator, Sequence

from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    build_count_cell,
    build_number_cell,
    build_table,
    truncate_text,
)
from faircatch.schema.data import Features, UsedFeature
from faircatch.schema.outcome import OutcomeTerms
from faircatch.utils.formatting import format_list, format_percent, make_formatter, upper_first

_MAX_HEATMAP_ROWS = 25
_MAX_REGISTER_ROWS = 100
_MAX_HEATMAP_COLUMNS = 5
_SHADE_COUNT = 4


def build_heatmaps(features: Features) -> Iterator[Table]:
    """Yield tables of how well `features` predict each grouping and the label, split by column to fit the page."""
    displayed = _select_riskiest_features(features.used, _MAX_HEATMAP_ROWS)
    groupings = list(features.together)
    for start in range(0, max(len(groupings), 1), _MAX_HEATMAP_COLUMNS):
        associations = {
            grouping: features.together[grouping] for grouping in groupings[start : start + _MAX_HEATMAP_COLUMNS]
        }
        rows: list[list[Cell | str]] = [
            [
                truncate_text(feature.name),
                *(
                    _build_heatmap_cell(
                        feature.reveals.get(grouping),
                        association.chance,
                        "reveals" if (grouping in feature.revealed) else "",
                    )
                    for grouping, association in associations.items()
                ),
                _build_heatmap_cell(feature.label_power, 0.5, "leaks" if feature.leaks else ""),
            ]
            for feature in displayed
        ]
        blank_cell = build_number_cell("")
        joint_cells = [
            _build_heatmap_cell(association.together, association.chance, "reveals" if association.revealed else "")
            for association in associations.values()
        ]
        cells_without_sources = [
            _build_heatmap_cell(association.without_sources, association.chance)
            for association in associations.values()
        ]
        totals: list[list[Cell | str]] = [
            [Cell("All together", kind="total"), *joint_cells, blank_cell],
            [Cell("Without the grouping's source", kind="total"), *cells_without_sources, blank_cell],
        ]
        rows += totals if associations else []
        rows.append(
            [
                Cell("Chance", kind="total"),
                *(_build_heatmap_cell(association.chance, association.chance) for association in associations.values()),
                _build_heatmap_cell(0.5, 0.5),
            ]
        )
        yield build_table(
            "Balanced accuracy of each feature alone, on held-out rows. Darker is further above chance",
            ["Feature", *associations, "The label"],
            rows,
            total_row_count=len(rows) + len(features.used) - len(displayed),
        )


def build_register_tables(features: Features, terms: OutcomeTerms) -> Iterator[Table]:
    """Yield tables of the used and the excluded `features`, and of the value ranges that contain only frauds."""
    if features.used:
        yield build_table(
            "Features used" if features.model_inputs else "Columns searched for blind spots",
            ["Name", "Definition and lineage", "Reason", "Concerns"],
            (
                [
                    truncate_text(feature.name),
                    Cell(feature.sql, _describe_lineage(feature, features), "code"),
                    feature.why or "Not given.",
                    " ".join(_describe_concerns(feature)),
                ]
                for feature in _select_riskiest_features(features.used, _MAX_REGISTER_ROWS)
            ),
            total_row_count=len(features.used),
        )
    if features.excluded:
        yield build_table(
            "Columns excluded",
            ["Column", "Kind", "Reason"],
            (
                [truncate_text(column.name), column.kind, column.why]
                for column in features.excluded[:_MAX_REGISTER_ROWS]
            ),
            total_row_count=len(features.excluded),
        )
    if features.fraud_only_stretches:
        yield build_table(
            f"Stretches of the table that hold only {terms.fraud}",
            ["Column", "From", "To", upper_first(terms.frauds), f"Of all {terms.frauds}"],
            (
                [
                    truncate_text(value_range.column),
                    value_range.start or "withheld",
                    value_range.end or "withheld",
                    build_count_cell(value_range.frauds),
                    build_number_cell(format_percent(value_range.share_of_frauds)),
                ]
                for value_range in features.fraud_only_stretches[:_MAX_HEATMAP_ROWS]
            ),
            total_row_count=len(features.fraud_only_stretches),
        )


def _select_riskiest_features(features: Sequence[UsedFeature], max_features: int) -> list[UsedFeature]:
    """Return up to `max_features` of `features` in their original order, preferring leaks, risks and proxies."""
    ranked = sorted(
        features,
        key=lambda feature: (not feature.leaks, not feature.risk, not feature.revealed, -(feature.label_power or 0)),
    )
    selected_names = {feature.name for feature in ranked[:max_features]}
    return [feature for feature in features if feature.name in selected_names]


def _build_heatmap_cell(accuracy: float | None, chance_accuracy: float | None, flag: str = "") -> Cell:
    """Return a cell for `accuracy`, shaded by its normalised gain over `chance_accuracy`, with `flag` as its note."""
    normalised_gain = (
        0.0
        if accuracy is None or chance_accuracy is None or chance_accuracy >= 1
        else max(accuracy - chance_accuracy, 0) / (1 - chance_accuracy)
    )
    return Cell(
        make_formatter(2)(accuracy), flag, f"num shade{min(int(normalised_gain * _SHADE_COUNT), _SHADE_COUNT - 1)}"
    )


def _describe_lineage(feature: UsedFeature, features: Features) -> str:
    description = f"From {format_list(map(truncate_text, feature.sources)) or 'no column'}."
    if codes := features.encodings.get(feature.name):
        description += (
            f" Codes: {format_list((f'{truncate_text(category)} = {code}' for category, code in codes.items()), 8)}."
        )
    if withheld_count := features.categories_withheld.get(feature.name):
        description += f" Categories withheld: {withheld_count:,}."
    return description


def _describe_concerns(feature: UsedFeature) -> Iterator[str]:
    if feature.risk:
        yield f"Declared risk: {feature.risk}"
    if feature.missing:
        yield f"Missing on {feature.missing:,} of the rows."
    if feature.risk_answer:
        yield f"Measured: {feature.risk_answer}"
        return
    if feature.leaks:
        yield "Nearly gives the label."
    if feature.revealed:
        yield f"Reveals {format_list(map(truncate_text, feature.revealed), 3)}."
    if feature.constant_in:
        constant_groups = (truncate_text(group) for groups in feature.constant_in.values() for group in groups)
        yield f"Constant in {format_list(constant_groups, 3)}."
