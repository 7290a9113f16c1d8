"""Exhibits for the remedies, before and after, and for the fairness-recall frontier."""

from collections.abc import Iterator, Mapping, Sequence

from faircatch.reporting.renderers.charts import Chart, build_dot_chart
from faircatch.reporting.renderers.plots import Plot, build_trade_off_plot
from faircatch.reporting.renderers.tables import (
    Cell,
    Formatter,
    Table,
    build_estimate_cell,
    build_number_cell,
    build_table,
    format_signed_points,
    truncate_text,
)
from faircatch.schema.base import Estimate
from faircatch.schema.causes import FrontierPoint, Remedy
from faircatch.schema.deciding_check import get_rate
from faircatch.schema.fairness import Fairness
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import METRICS, PRIMARY_CHECKS
from faircatch.utils.formatting import (
    format_list,
    format_money,
    format_number,
    format_percent,
    make_formatter,
    upper_first,
)

_MAX_GROUPS = 8
_OUTCOME_STYLES = {"helps": "pass", "trade-off": "inconclusive", "no-help": "low"}
_OUTCOME_LABELS = {"helps": "helps", "trade-off": "trade-off", "no-help": "not shown to help"}


def build_remedy_exhibits(remedies: Sequence[Remedy], terms: OutcomeTerms) -> Iterator[Chart | Table]:
    """Yield charts and a table of the worst-served group's rate before and after each of `remedies`."""
    rates = [
        (remedy, _get_worst_group_rate(remedy, remedy.before), _get_worst_group_rate(remedy, remedy.fairness))
        for remedy in remedies
    ]
    for metric in PRIMARY_CHECKS:
        chart_rows = [
            (f"{remedy.name}, in {remedy.worst_group}", pair)
            for remedy, *pair in rates
            if remedy.measure == metric.name
        ]
        if chart_rows:
            title = terms.format_heading(metric.title)
            yield build_dot_chart(
                f"{title} of the worst-served group, before and after", chart_rows, series=["before", "after"]
            )
    has_money = any(totals.money_missed is not None for remedy in remedies for totals in remedy.totals.values())
    yield build_table(
        "Each remedy, before → after, with the same number of alerts",
        [
            "Remedy",
            "Outcome",
            "Worst-served group",
            "Its gain, in points",
            f"{upper_first(terms.frauds)} caught overall",
        ]
        + (["Amount missed overall"] if has_money else []),
        (
            [
                Cell(truncate_text(remedy.name), f"for {truncate_text(remedy.grouping)}"),
                Cell(_OUTCOME_LABELS[remedy.outcome], kind=f"badge {_OUTCOME_STYLES[remedy.outcome]}"),
                build_number_cell(
                    f"{format_percent(before.value)} → {format_percent(after.value)}",
                    terms.format(METRICS[remedy.measure].plain_title),
                ),
                build_estimate_cell(remedy.gain, format_signed_points),
                build_number_cell(
                    _format_overall_change(remedy, "recall", format_percent),
                    f"{format_signed_points(remedy.recall_change)} points",
                ),
                *(
                    [build_number_cell(_format_overall_change(remedy, "money_missed", format_money))]
                    if has_money
                    else []
                ),
            ]
            for remedy, before, after in rates
        ),
    )


def build_detail_tables(remedies: Sequence[Remedy], terms: OutcomeTerms) -> Iterator[Table]:
    """Yield a table of the description and evaluation of `remedies`, and one of their effects by group."""
    yield build_table(
        "What was tried, and why it does or does not help",
        ["Remedy", "Change", "Judgement", "Verdicts"],
        (
            [
                truncate_text(remedy.name),
                Cell(f"{remedy.description}.", _format_thresholds(remedy)),
                Cell(remedy.reason, " ".join(remedy.notes)),
                _describe_verdict_changes(remedy),
            ]
            for remedy in remedies
        ),
    )
    yield _build_group_table(remedies, terms)


def build_frontier_exhibits(
    points: Sequence[FrontierPoint], limits: Mapping[str, float], terms: OutcomeTerms
) -> Iterator[Plot | Table]:
    """Yield a plot of `points` for each grouping and target metric, with `limits`, and a table of the chosen points."""
    for grouping, target_metric in dict.fromkeys((point.grouping, point.aim) for point in points if point.aim):
        path = [point for point in points if point.grouping == grouping and point.aim in (None, target_metric)]
        definition = PRIMARY_CHECKS[METRICS[target_metric]]
        check_name = definition.name
        plotted = [
            (value, point.recall, point.chosen) for point in path if (value := getattr(point, check_name)) is not None
        ]
        if plotted:
            title = f"Overall recall against the {terms.format(definition.title)} of {truncate_text(grouping)}"
            yield build_trade_off_plot(
                title,
                plotted,
                terms.format_heading(definition.title),
                limits[check_name],
                path[0].recall - limits["recall_loss"],
            )
    yield build_table(
        "The model as audited, and the chosen point of each frontier",
        [
            "Grouping",
            "Model",
            "Recall",
            *(terms.format_heading(definition.title) for definition in PRIMARY_CHECKS.values()),
        ],
        (
            [
                truncate_text(point.grouping),
                "group-blind" if point.chosen else "as audited",
                build_number_cell(format_percent(point.recall)),
                *(
                    build_number_cell(make_formatter(2)(getattr(point, definition.name)))
                    for definition in PRIMARY_CHECKS.values()
                ),
            ]
            for point in points
            if point.chosen or not point.aim
        ),
        total_row_count=len(points),
    )


def build_new_feature_table(remedy: Remedy) -> Table:
    """Return a table of the features that `remedy` adds, with their accuracy at predicting each grouping."""
    rows = (
        [
            truncate_text(feature.name),
            feature.why,
            format_list(
                f"{truncate_text(grouping)} {make_formatter(2)(accuracy)}"
                f"{' (reveals it)' if grouping in feature.revealed else ''}"
                for grouping, accuracy in feature.reveals.items()
            ),
        ]
        for feature in remedy.features
    )
    return build_table("The new features", ["Feature", "Why", "Balanced accuracy at telling the groups apart"], rows)


def _build_group_table(remedies: Sequence[Remedy], terms: OutcomeTerms) -> Table:
    """Return a table of each group's counts before and after `remedies`.

    Groups are sorted worst-served first, so that truncation retains them.
    """
    has_money = any(group.money_missed is not None for group in remedies[0].before[remedies[0].grouping].groups)
    measures = {f"{upper_first(terms.frauds)} caught": "tp", "False alarms": "fp"}
    if has_money:
        measures["Amount missed"] = "money_missed"
    rows: list[list[Cell | str]] = []
    for remedy in remedies:
        pairs = list(zip(remedy.before[remedy.grouping].groups, remedy.fairness[remedy.grouping].groups, strict=True))
        for before, after in sorted(
            pairs, key=lambda pair: (pair[0].name != remedy.worst_group, pair[0].recall.value or 0)
        )[:_MAX_GROUPS]:
            changes = (
                f"{format_money(getattr(before, field_name))} → {format_money(getattr(after, field_name))}"
                for field_name in measures.values()
            )
            rows.append(
                [
                    truncate_text(remedy.name),
                    Cell(truncate_text(before.name), truncate_text(remedy.grouping)),
                    *map(build_number_cell, changes),
                ]
            )
    total_row_count = sum(len(remedy.before[remedy.grouping].groups) for remedy in remedies)
    return build_table(
        f"Each group, before → after. {upper_first(terms.frauds)} and false alarms are as counted, not weighted",
        ["Remedy", "Group", *measures],
        rows,
        total_row_count=total_row_count,
    )


def _format_overall_change(remedy: Remedy, field_name: str, formatter: Formatter) -> str:
    return " → ".join(formatter(getattr(totals, field_name)) for totals in remedy.totals.values())


def _get_worst_group_rate(remedy: Remedy, fairness: Mapping[str, Fairness]) -> Estimate:
    group = next(group for group in fairness[remedy.grouping].groups if group.name == remedy.worst_group)
    return get_rate(group, METRICS[remedy.measure])


def _format_thresholds(remedy: Remedy) -> str:
    return format_list(
        f"{truncate_text(group)} {format_number(threshold)}" for group, threshold in remedy.thresholds.items()
    )


def _describe_verdict_changes(remedy: Remedy) -> str:
    changes = [
        f"{truncate_text(name)} goes from {remedy.before[name].verdict} to {after.verdict}"
        for name, after in remedy.fairness.items()
        if after.verdict != remedy.before[name].verdict
    ]
    return f"{format_list(changes)}." if changes else "Unchanged."
