"""Generates candidate features: window aggregates over an entity's history, and ratios and differences of amounts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.parsing.columns import Column
from faircatch.schema.data import AFTER_AS_OF, NOT_FINAL
from faircatch.spec.lineage import find_forbidden_columns
from faircatch.spec.name_heuristics import is_money_name, split_name
from faircatch.spec.names import quote_name
from faircatch.spec.times import DAY, WEEK
from faircatch.utils.formatting import normalise_text

_MAX_AMOUNT_COLUMNS = 5
_MAX_EXCLUDED_FRACTION = 0.01
_OVER_CLAUSE = "OVER (PARTITION BY {{entity}} ORDER BY {{time}} RANGE BETWEEN {} PRECEDING AND {{tick}} PRECEDING)"
_SHORT_WINDOW = _OVER_CLAUSE.format("{short}")
_LONG_WINDOW = _OVER_CLAUSE.format("{long}")
_UNBOUNDED_WINDOW = _OVER_CLAUSE.format("UNBOUNDED")
# Each template maps a feature name to its SQL and its rationale.
_TIME_TEMPLATES = {
    "rows_last_{short}": (
        f"count(*) {_SHORT_WINDOW}",
        "How many rows this {entity} had in the last {short}: {fraud} comes in runs.",
    ),
    "rows_last_{long}": (f"count(*) {_LONG_WINDOW}", "How many rows this {entity} had in the last {long}."),
    "time_since_last_row": (
        f"{{time}} - max({{time}}) {_UNBOUNDED_WINDOW}",
        "The time since this {entity}'s previous row.",
    ),
}
_AMOUNT_TEMPLATES = {
    "{a}_sum_last_{short}": (f"sum({{a}}) {_SHORT_WINDOW}", "The {a} that this {entity} moved in the last {short}."),
    "{a}_max_last_{short}": (f"max({{a}}) {_SHORT_WINDOW}", "This {entity}'s largest {a} in the last {short}."),
    "{a}_mean_last_{short}": (f"avg({{a}}) {_SHORT_WINDOW}", "This {entity}'s mean {a} in the last {short}."),
    "{a}_max_last_{long}": (f"max({{a}}) {_LONG_WINDOW}", "This {entity}'s largest {a} in the last {long}."),
    "{a}_over_usual": (
        f"{{a}} / nullif(avg({{a}}) {_UNBOUNDED_WINDOW}, 0)",
        "The {a} as a multiple of this {entity}'s mean so far.",
    ),
}
_PAIR_TEMPLATES = {
    "{a}_over_{b}": ("{a} / nullif({b}, 0)", "The {a} as a multiple of the {b}, which trees can hardly work out."),
    "{a}_minus_{b}": ("{a} - {b}", "The {a} less the {b}, which trees can hardly work out."),
}


@dataclass(frozen=True)
class CandidateFeature:
    """A feature to try. `sql` is its expression for a spec, and `table_sql` the equivalent for the loaded table."""

    name: str
    sql: str
    why: str
    table_sql: str


@dataclass(frozen=True)
class _TemplateValue:
    """The value of a template placeholder: as report text, as SQL for a spec, and as SQL for the loaded table."""

    text: str
    spec_sql: str
    table_sql: str

    @classmethod
    def from_column(cls, name: str, table_sql: str) -> _TemplateValue:
        return cls(name, quote_name(name), table_sql)


def generate_candidate_features(dataset: Dataset) -> list[CandidateFeature]:
    """Return the candidate features that `dataset` does not have yet.

    None reads a column that the spec forbids, or a grouping's source column that the model does not already read.
    """
    forbidden_names = set(find_forbidden_columns(dataset.spec))
    input_names = {normalise_text(name) for feature in dataset.features for name in feature.lineage.values}
    grouping_sources = {normalise_text(name) for grouping in dataset.groupings for name in grouping.groups.sources}
    forbidden_names |= grouping_sources - input_names
    amount_name = dataset.spec.data.amount or ""
    amounts = []
    if amount_name and normalise_text(amount_name) not in forbidden_names:
        amounts.append(_TemplateValue.from_column(amount_name, "amount"))
    other_input_names = input_names - {normalise_text(amount_name)}
    amounts += [
        _TemplateValue.from_column(column.name, column.sql)
        for column in sorted(dataset.inputs, key=lambda column: "balance" in column.name.lower())
        if column.kind == "number" and is_money_name(column.name) and normalise_text(column.name) in other_input_names
    ]
    candidates = list(_generate_window_features(dataset, amounts[:1], forbidden_names))
    for first, second in combinations(amounts[:_MAX_AMOUNT_COLUMNS], 2):
        candidates += _render_templates(_PAIR_TEMPLATES, {"a": first, "b": second})
    existing_names = {normalise_text(name) for name in (*dataset.spec.features, *dataset.spec.excluded)}
    existing_sqls = {_normalise_sql(feature.lineage.sql) for feature in dataset.features}
    by_name = {
        normalise_text(candidate.name): candidate
        for candidate in candidates
        if _normalise_sql(candidate.sql) not in existing_sqls
    }
    return [candidate for name, candidate in by_name.items() if name not in existing_names]


def _generate_window_features(
    dataset: Dataset, amounts: list[_TemplateValue], forbidden_names: set[str]
) -> Iterator[CandidateFeature]:
    """Yield window features over times and `amounts`, if `dataset` has the complete history of each entity."""
    summary = dataset.summary
    time_column = dataset.time or _infer_time_column(dataset)
    excluded_count = sum(
        exclusion.rows for exclusion in summary.left_out if exclusion.reason not in (NOT_FINAL, AFTER_AS_OF)
    )
    is_complete = excluded_count <= _MAX_EXCLUDED_FRACTION * summary.rows and not dataset.weights.is_weighted
    if not (summary.entity and time_column and is_complete) or normalise_text(time_column.name) in forbidden_names:
        return
    min_time, max_time = dataset.table.fetch_aggregates([f"min({time_column.sql})", f"max({time_column.sql})"])
    values = {
        "entity": _TemplateValue.from_column(summary.entity, "entity"),
        "time": _TemplateValue.from_column(time_column.name, time_column.instant or time_column.sql),
        "fraud": _TemplateValue(summary.terms.fraud, "", ""),
    }
    if time_column.kind == "time":
        durations = {"tick": ("second", 1), "short": ("day", DAY), "long": ("week", WEEK)}
        for key, (unit, seconds) in durations.items():
            values[key] = _TemplateValue(unit, f"INTERVAL 1 {unit.upper()}", str(seconds))
    else:
        span = (max_time or 0) - (min_time or 0)
        short_length = max(int(float(f"{span / 100:.1g}")), 2)
        lengths = {"tick": 1, "short": short_length, "long": 7 * short_length}
        for key, length in lengths.items():
            values[key] = _TemplateValue(f"{length} of {time_column.name}", str(length), str(length))
    candidates = list(_render_templates(_TIME_TEMPLATES, values))
    for amount in amounts:
        candidates += _render_templates(_AMOUNT_TEMPLATES, values | {"a": amount})
    has_keys_sql = f"entity IS NOT NULL AND {time_column.sql} IS NOT NULL"
    for candidate in candidates:
        table_sql = f"CASE WHEN {has_keys_sql} THEN {candidate.table_sql} END"
        yield CandidateFeature(candidate.name, candidate.sql, candidate.why, table_sql)


def _infer_time_column(dataset: Dataset) -> Column | None:
    """Return the first timestamp column of `dataset` from which an hour or weekday feature is derived, or None."""
    source_names = {
        name
        for feature in dataset.features
        if re.match(r"hour|isodow", feature.lineage.sql)
        for name in feature.sources
    }
    return next((column for column in dataset.inputs if column.kind == "time" and column.name in source_names), None)


def _render_templates(
    templates: dict[str, tuple[str, str]], values: dict[str, _TemplateValue]
) -> Iterator[CandidateFeature]:
    """Yield a candidate for each of `templates`, with `values` substituted for its placeholders."""
    texts = {key: value.text for key, value in values.items()}
    spec_sqls = {key: value.spec_sql for key, value in values.items()}
    table_sqls = {key: value.table_sql for key, value in values.items()}
    for name, (sql, rationale) in templates.items():
        feature_name = "_".join(split_name(name.format(**texts)))
        yield CandidateFeature(
            feature_name, sql.format(**spec_sqls), rationale.format(**texts), sql.format(**table_sqls)
        )


def _normalise_sql(sql: str) -> str:
    return re.sub(r'[\s"]', "", sql).lower()
