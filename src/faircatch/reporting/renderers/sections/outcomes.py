"""Exhibits for error rates and checks: by group, by decision step and across thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from faircatch.reporting.renderers.charts import Chart, build_dot_chart
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    Weighting,
    build_badge_cell,
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    compute_row_limit,
    interleave_rankings,
    truncate_text,
)
from faircatch.schema.base import Estimate
from faircatch.schema.deciding_check import Contrast, build_contrast, get_rate
from faircatch.schema.document import Document
from faircatch.schema.fairness import Check, Fairness, GroupOutcome, OperatingPoint, Step
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, HARM_METRICS, PRIMARY_CHECKS, CheckDefinition
from faircatch.utils.formatting import format_money, format_number, format_percent, make_formatter, upper_first

_VERDICT_ORDER = ("fail", "inconclusive", "pass")
MAX_DETAILED_GROUPINGS = 6
_MAX_UNSORTED_GROUPS = 8


@dataclass(frozen=True)
class GroupingExhibits:
    """The outcomes section of one grouping. `key` is its full name, and `name` is truncated for display."""

    key: str
    name: str
    verdict: str
    checks: str
    by_group: Sequence[Chart | Table]
    by_threshold: Sequence[Chart | Table]
    is_first_step: bool


def sort_groupings_by_verdict(document: Document) -> list[str]:
    """Return the grouping names in `document`, ordered by verdict: fail, inconclusive, pass."""
    fairness = document.fairness or {}
    return sorted(fairness, key=lambda name: _get_verdict_rank(fairness[name]))


def select_detailed_groupings(document: Document) -> list[str]:
    """Return the names of the groupings in `document` that also get the secondary exhibits, worst verdict first."""
    return sort_groupings_by_verdict(document)[:MAX_DETAILED_GROUPINGS]


def build_grouping_exhibits(document: Document) -> Iterator[GroupingExhibits]:
    """Yield the exhibits of each grouping in `document`, by action level and then worst verdict first."""
    levels = [(f", from {step.action}", step.fairness) for step in document.steps or ()]
    for level_index, (level_suffix, fairness) in enumerate(levels or [("", document.fairness or {})]):
        for grouping in sorted(fairness, key=lambda name: _get_verdict_rank(fairness[name])):
            yield _build_level_exhibits(document, grouping, fairness[grouping], level_suffix, level_index == 0)


def _build_level_exhibits(
    document: Document, grouping: str, fairness: Fairness, level_suffix: str, is_first_step: bool
) -> GroupingExhibits:
    """Return the exhibits of `grouping` at one action level, which `level_suffix` names in the headings."""
    points = document.operating_points
    terms = document.data.terms
    title = f"{grouping}{level_suffix}"
    displayed = select_worst_groups(fairness, compute_row_limit(len(document.fairness or {})))
    is_detailed = is_first_step and grouping in select_detailed_groupings(document) and len(fairness.groups) > 1
    return GroupingExhibits(
        grouping,
        f"{truncate_text(grouping)}{level_suffix}",
        fairness.verdict,
        " ".join(_summarize_check(definition, check, terms) for definition, check in _list_main_checks(fairness)),
        [
            *_build_rate_charts(title, fairness, displayed, terms),
            _build_outcome_table(title, fairness, displayed, Weighting.from_data(document.data)),
            *_build_harm_tables(title, fairness, displayed, terms),
        ],
        list(_build_threshold_exhibits(grouping, points, document)) if points and is_detailed else [],
        is_first_step,
    )


def _list_main_checks(fairness: Fairness) -> list[tuple[CheckDefinition, Check]]:
    """Return the checks of `fairness` that are primary or that gate, with their definitions."""
    checks = fairness.checks.get_computed()
    return [(CHECKS[name], check) for name, check in checks.items() if CHECKS[name].is_primary or check.gates]


def generate_caveats(definition: CheckDefinition, check: Check, terms: OutcomeTerms) -> Iterator[str]:
    """Yield sentences that qualify the verdict of `check` where its value alone would be misleading."""
    if check.verdict == "fail" and check.worst_group:
        yield f"It compares {check.worst_group} with {check.best_group or 'all other groups together'}."
    if (gap := check.within) and gap.value is not None:
        figure = _format_check_value(gap)
        yield f"At the same {gap.column}, between {gap.worst_group} and {gap.best_group}, it is {figure}."
    if check.reason:
        yield f"{upper_first(check.reason)}."
    if check.reporting_margin is not None and check.reporting_margin < 0.99:
        margin = format_percent(check.reporting_margin)
        group = truncate_text(str(check.margin_group))
        yield f"It would not pass if {group} reported missed {terms.frauds} {margin} less often."
    if definition.negligible_gap and check.verdict == "pass" and (check.low or 0) < check.limit and not check.reason:
        negligible_gap = f"1 in {1 / definition.negligible_gap:,.0f}"
        yield f"Rates that surely differ by less than {negligible_gap} pass whatever their ratio."


def _get_verdict_rank(fairness: Fairness) -> tuple[int, int]:
    return _VERDICT_ORDER.index(fairness.verdict), _VERDICT_ORDER.index(fairness.checks.recall_gap.verdict)


def select_worst_groups(fairness: Fairness, max_groups: int) -> list[GroupOutcome]:
    """Return up to `max_groups` groups of `fairness`: those with the worst error bounds, and the best for contrast."""
    groups = fairness.groups
    if len(groups) <= min(max_groups, _MAX_UNSORTED_GROUPS):
        return list(groups)
    recall_check = fairness.checks.recall_gap
    false_alarm_check = fairness.checks.false_alarm_ratio
    by_recall = sorted(groups, key=lambda group: (group.recall.value is None, group.recall.value))
    names = [name for check in (recall_check, false_alarm_check) for name in (check.worst_group, check.best_group)]
    contrasted = [group for name in names for group in groups if group.name == name]
    contrasted.append(max(groups, key=lambda group: group.tp + group.fn + group.fp + group.tn))
    by_recall_bound = sorted(groups, key=lambda group: group.recall.high or 1)
    by_false_alarm_bound = sorted(
        groups, key=lambda group: (group.name != false_alarm_check.worst_group, -(group.false_alarm_rate.low or 0))
    )
    candidates = (*contrasted, *by_recall[:2], *interleave_rankings(max_groups, by_false_alarm_bound, by_recall_bound))
    selected_names = list(dict.fromkeys(group.name for group in candidates))[:max_groups]
    return [group for group in by_recall if group.name in selected_names]


def build_contrast_chart(
    contrast: Contrast, max_groups: int, terms: OutcomeTerms, displayed: Sequence[GroupOutcome] = ()
) -> Chart:
    """Return a dot chart of the metric of `contrast` for the `displayed` groups, or by default up to `max_groups`.

    The limit line is relative to the best-served group's rate, and its failing side is shaded.
    """
    is_lower_better = not contrast.metric.higher_is_better
    best_rate = contrast.get_rate(contrast.best).value or 0
    if not displayed:
        groups_with_rate = [group for group in contrast.fairness.groups if contrast.get_rate(group).value is not None]
        groups_with_rate.sort(key=lambda group: contrast.get_rate(group).value or 0, reverse=is_lower_better)
        selected_names = list(
            dict.fromkeys(group.name for group in (contrast.worst, contrast.best, *groups_with_rate))
        )[:max_groups]
        displayed = [group for group in groups_with_rate if group.name in selected_names]
    limit = contrast.check.limit
    if contrast.definition.is_ratio:
        limit_rate = best_rate / limit if is_lower_better else best_rate * limit
    else:
        limit_rate = best_rate + limit if is_lower_better else best_rate - limit
    limit_line = None
    failing_side: Literal["below", "above"] | None = None
    if 0 < limit_rate <= 1:
        limit_line = (
            limit_rate,
            f"the {'highest' if is_lower_better else 'lowest'} acceptable, given the best group's rate",
        )
        failing_side = "above" if is_lower_better else "below"
    title = f"{terms.format_heading(contrast.metric.plain_title)}, by {truncate_text(contrast.grouping)}"
    chart = build_dot_chart(
        title, [(group.name, [contrast.get_rate(group)]) for group in displayed], limit_line=limit_line
    )
    failing_label = truncate_text(contrast.worst.name) if contrast.check.verdict == "fail" else None
    return replace(chart, failing_side=failing_side, failing_label=failing_label)


def _build_rate_charts(
    grouping: str, fairness: Fairness, displayed: Sequence[GroupOutcome], terms: OutcomeTerms
) -> Iterator[Chart]:
    for metric, definition in PRIMARY_CHECKS.items():
        if contrast := build_contrast(grouping, fairness, definition.name):
            yield build_contrast_chart(contrast, len(displayed), terms, displayed)
        else:
            rates = [(group.name, [get_rate(group, metric)]) for group in displayed]
            yield build_dot_chart(f"{terms.format_heading(metric.plain_title)}, by {truncate_text(grouping)}", rates)


def _build_outcome_table(
    grouping: str, fairness: Fairness, displayed: Sequence[GroupOutcome], weighting: Weighting
) -> Table:
    has_money = any(group.money_missed is not None for group in displayed)
    label_class_rate = partial(weighting.label_weighted, within_label=True)
    titles = [
        grouping,
        weighting.label_unweighted("Caught"),
        label_class_rate("Recall"),
        weighting.label_unweighted("False alarms"),
    ]
    titles += [label_class_rate("False-alarm rate"), *map(weighting.label_weighted, ["Precision", "Alert rate"])]
    titles += [label_class_rate("Amount missed")] if has_money else []
    rows: list[list[Cell | str]] = [
        [
            truncate_text(group.name),
            build_number_cell(f"{group.tp:,}", f"of {group.tp + group.fn:,}"),
            build_estimate_cell(group.recall),
            build_number_cell(f"{group.fp:,}", f"of {group.fp + group.tn:,}"),
            *map(build_estimate_cell, (group.false_alarm_rate, group.precision, group.alert_rate)),
            *([build_number_cell(format_money(group.money_missed))] if has_money else []),
        ]
        for group in displayed
    ]
    return build_table(
        f"Outcomes by {truncate_text(grouping)}, with 95% intervals", titles, rows, total_row_count=len(fairness.groups)
    )


def select_harm_titles(group: GroupOutcome, terms: OutcomeTerms) -> dict[str, str]:
    """Return the heading of each metric of money or entities that `group` has, by the metric's name."""
    return {metric.name: terms.format_heading(metric.title) for metric in HARM_METRICS if getattr(group, metric.name)}


def _build_harm_tables(
    grouping: str, fairness: Fairness, displayed: Sequence[GroupOutcome], terms: OutcomeTerms
) -> Iterator[Table]:
    if titles := select_harm_titles(displayed[0], terms):
        rows = (
            [
                Cell(truncate_text(group.name)),
                *(build_estimate_cell(getattr(group, metric_name)) for metric_name in titles),
            ]
            for group in displayed
        )
        yield build_table(
            f"Money and people by {truncate_text(grouping)}, with 95% intervals",
            [grouping, *titles.values()],
            rows,
            total_row_count=len(fairness.groups),
        )


def build_step_tables(steps: Sequence[Step], terms: OutcomeTerms) -> Iterator[Table]:
    """Yield a table of the verdict and main checks of each grouping at each of `steps`."""
    definitions = dict.fromkeys(
        definition for fairness in steps[0].fairness.values() for definition, _ in _list_main_checks(fairness)
    )
    titles = [terms.format_heading(definition.title) for definition in definitions]
    rows: list[list[Cell | str]] = [
        [
            truncate_text(step.action),
            build_count_cell(step.alerts),
            truncate_text(grouping),
            build_badge_cell(fairness.verdict),
            *(_build_check_cell(getattr(fairness.checks, definition.name)) for definition in definitions),
        ]
        for step in steps
        for grouping, fairness in step.fairness.items()
    ]
    yield build_table("Each step of the decision", ["From", "Alerts", "Grouping", "Verdict", *titles], rows)


def _build_threshold_exhibits(
    grouping: str, points: Sequence[OperatingPoint], document: Document
) -> Iterator[Chart | Table]:
    audited_alert_count = document.model.weighted_alerts if document.model else 0
    alerts_title = Weighting.from_data(document.data).label_weighted("Alerts")
    labelled_points = [(_format_budget(point), point, point.gaps[grouping]) for point in points]
    titles = {
        definition.name: document.data.terms.format_heading(definition.title) for definition in PRIMARY_CHECKS.values()
    }
    for check_name, title in titles.items():
        limit = getattr(points[0].gaps[grouping], check_name).limit
        yield build_dot_chart(
            f"{title} across thresholds",
            [(label, [getattr(gaps, check_name)]) for label, _, gaps in labelled_points],
            formatter=make_formatter(2),
            limit_line=(limit, _describe_limit(CHECKS[check_name], limit)),
            allow_log_scale=False,
        )
    yield build_table(
        f"The two checks of {truncate_text(grouping)} at other thresholds",
        ["Budget", "Threshold", alerts_title, "Recall", "Lowest recall", *titles.values()],
        (
            [
                Cell(label),
                build_number_cell(format_number(point.threshold)),
                build_count_cell(point.alerts if point.budget is None else point.budget * audited_alert_count),
                build_number_cell(format_percent(point.recall)),
                build_number_cell(format_percent(gaps.lowest_recall)),
                *(_build_check_cell(getattr(gaps, check_name)) for check_name in titles),
            ]
            for label, point, gaps in labelled_points
        ),
    )


def _describe_limit(definition: CheckDefinition, limit: float) -> str:
    return f"must be {'at least' if definition.is_ratio else 'below'} {limit:g}"


def _summarize_check(definition: CheckDefinition, check: Check, terms: OutcomeTerms) -> str:
    value_phrase = f"is {_format_check_value(check)}" if check.value is not None else "is undefined"
    title = terms.format(definition.title)
    sentence = f"The {title} {value_phrase} and {_describe_limit(definition, check.limit)}: {check.verdict}."
    return " ".join([sentence, *generate_caveats(definition, check, terms)])


def _format_check_value(check: Estimate) -> str:
    return "" if check.value is None else f"{check.value:.3f} ({check.format_interval(make_formatter(3))})"


def _build_check_cell(check: Check) -> Cell:
    return build_badge_cell(check.verdict, _format_check_value(check))


def _format_budget(point: OperatingPoint) -> str:
    if point.chosen:
        return "As audited"
    return f"{point.alerts:,} alerts" if point.budget is None else f"{point.budget:,.2f}× alerts"
