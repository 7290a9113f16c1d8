"""Exhibits for a comparison of two models: the change in each check and in each group's rates."""

from collections.abc import Iterator, Sequence

from faircatch.reporting.renderers.charts import Chart, build_dot_chart
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    build_badge_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    compute_row_limit,
    format_signed_points,
    truncate_text,
)
from faircatch.schema.base import Estimate
from faircatch.schema.comparison import ComparisonStep, GroupChange, GroupingChange
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS
from faircatch.utils.formatting import format_number, format_percent, make_formatter, upper_first

_STANDING_STYLES = {"loses": "fail", "mixed": "inconclusive", "gains": "pass", "unchanged": "low"}
_SERIES = ["incumbent", "challenger"]


def build_model_table(comparison: ComparisonStep) -> Table:
    """Return a table of the operating point and overall performance of both models in `comparison`."""
    rows: list[list[Cell | str]] = [
        [
            Cell(upper_first(role), model.description),
            Cell(
                upper_first(model.operating_point),
                "" if model.threshold is None else f"threshold {model.threshold:.6g}",
            ),
            build_number_cell(f"{model.weighted_alerts:,.0f}"),
            build_estimate_cell(model.recall),
            build_estimate_cell(model.false_alarm_rate),
            build_number_cell(format_number(model.average_precision)),
        ]
        for role, model in zip(_SERIES, (comparison.incumbent.model, comparison.challenger.model), strict=True)
    ]
    titles = ["Model", "Operating point", "Alerts", "Recall", "False-alarm rate", "Average precision"]
    return build_table(f"The two models{comparison.level_suffix}", titles, rows)


def build_grouping_exhibits(comparison: ComparisonStep, grouping: str, terms: OutcomeTerms) -> Iterator[Chart | Table]:
    """Yield tables and charts of the checks and rates of `grouping` for both models in `comparison`."""
    changes = comparison.groupings[grouping]
    subject = f"{truncate_text(grouping)}{comparison.level_suffix}"
    fairness_by_side = [comparison.incumbent.fairness[grouping], comparison.challenger.fairness[grouping]]
    displayed = sort_groups_by_standing(changes.groups)[: compute_row_limit(len(comparison.groupings))]
    outcomes = [{group.name: group for group in side.groups} for side in fairness_by_side]
    yield build_table(
        f"The checks of {subject}, before and after",
        ["Check", "Incumbent", "Challenger", "Change", "Surely"],
        (
            [
                terms.format_heading(CHECKS[check_name].title),
                *(
                    build_badge_cell(check.verdict, make_formatter(3)(check.value))
                    for check in (side.checks.get_computed()[check_name] for side in fairness_by_side)
                ),
                build_estimate_cell(changes.get_check_change(check_name), make_formatter(3, "+")),
                _describe_direction(changes, check_name),
            ]
            for check_name in list_compared_checks(changes)
        ),
    )
    for metric in PRIMARY_CHECKS:
        rates: list[tuple[str, Sequence[Estimate]]] = [
            (group.name, [getattr(side[group.name], metric.name) for side in outcomes]) for group in displayed
        ]
        yield build_dot_chart(f"{terms.format_heading(metric.title)}, by {subject}", rates, series=_SERIES)
    yield build_table(
        f"Who gains and who loses, by {subject}. Changes are in percentage points",
        [grouping, "Standing", "Recall", "Change", "False-alarm rate", "Change"],
        (
            [
                truncate_text(group.name),
                Cell(group.standing, kind=f"badge {_STANDING_STYLES[group.standing]}"),
                build_number_cell(f"{format_percent(group.recall_before)} → {format_percent(group.recall_after)}"),
                build_estimate_cell(group.recall_change, format_signed_points),
                build_number_cell(
                    f"{format_percent(group.false_alarm_rate_before)} → {format_percent(group.false_alarm_rate_after)}"
                ),
                build_estimate_cell(group.false_alarm_rate_change, format_signed_points),
            ]
            for group in displayed
        ),
        total_row_count=len(changes.groups),
    )


def _describe_direction(changes: GroupingChange, check_name: str) -> str:
    if check_name in changes.narrowed:
        return "better"
    return "worse" if check_name in changes.widened else ""


def list_compared_checks(changes: GroupingChange) -> list[str]:
    """Return the names of the checks for which `changes` holds a change."""
    return [name for name, definition in CHECKS.items() if definition.is_primary or name in changes.other_changes]


def sort_groups_by_standing(groups: Sequence[GroupChange]) -> list[GroupChange]:
    """Return `groups` sorted by standing: loses, mixed, gains, unchanged."""
    return sorted(groups, key=lambda group: list(_STANDING_STYLES).index(group.standing))
