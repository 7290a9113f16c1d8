"""Builds the report's summary page: the outcome, the key figures, one chart and the group definitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from faircatch.reporting.renderers.charts import Chart, build_bar_chart, build_dot_chart
from faircatch.reporting.renderers.plots import Plot
from faircatch.reporting.renderers.sections.comparison import sort_groups_by_standing
from faircatch.reporting.renderers.sections.monitoring import build_alarm_plot, describe_monitor_outcome
from faircatch.reporting.renderers.sections.outcomes import build_contrast_chart
from faircatch.reporting.renderers.tables import truncate_text
from faircatch.schema.comparison import ComparisonStep
from faircatch.schema.deciding_check import (
    Contrast,
    count_alerts,
    find_document_contrast,
    find_most_uneven_grouping,
    is_weighted,
)
from faircatch.schema.document import Document
from faircatch.schema.monitoring import Alarm, Monitoring, find_latest_rate, find_lead_alarm, format_level_suffix
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, METRICS, PRIMARY_CHECKS
from faircatch.utils.formatting import format_list, format_percent, make_formatter, upper_first

_MAX_GROUPS = 6
_COMPARISON_STYLES = {"fairer": "pass", "worse": "fail", "trade-off": "inconclusive", "no-difference": "low"}


@dataclass(frozen=True)
class KeyFigure:
    """A headline number on the summary page. `style` is its CSS class."""

    title: str
    value: str
    note: str = ""
    style: str = ""


@dataclass(frozen=True)
class SummaryPage:
    """The key figures and chart of the summary page. `grouping` is the grouping that they describe."""

    figures: Sequence[KeyFigure]
    chart: Chart | Plot | None = None
    grouping: str | None = None


def describe_outcome(document: Document) -> tuple[str, str] | None:
    """Return the label and CSS class of the overall outcome of `document`, or None if its command has no outcome."""
    if document.verdict:
        return f"Verdict: {document.verdict}", document.verdict
    if document.comparison:
        return f"Outcome: {document.comparison.outcome.replace('no-', 'no ')}", _COMPARISON_STYLES[
            document.comparison.outcome
        ]
    if document.alarms is None:
        return None
    return describe_monitor_outcome(document)


def build_summary_page(document: Document) -> SummaryPage:
    """Return the summary page of `document`, based on its deciding check, comparison, alarms or fraud distribution."""
    terms = document.data.terms
    if contrast := find_document_contrast(document):
        return SummaryPage(
            _build_contrast_figures(contrast, terms),
            build_contrast_chart(contrast, _MAX_GROUPS, terms),
            contrast.grouping,
        )
    if document.comparison:
        return _build_comparison_page(document.comparison.find_deciding_step(), terms)
    if document.monitoring:
        alarms = document.alarms or ()
        return _build_monitoring_page(document.monitoring, alarms, find_lead_alarm(document.incidents, alarms), terms)
    figures = [
        KeyFigure("Rows", f"{document.data.rows:,}"),
        KeyFigure(upper_first(terms.frauds), f"{document.data.frauds:,}"),
    ]
    figures.append(
        KeyFigure("Serious findings", f"{sum(finding.severity == 'high' for finding in document.findings):,}")
    )
    if document.model or not document.proxies:
        return SummaryPage(figures)
    grouping = find_most_uneven_grouping(document.proxies) or next(iter(document.proxies))
    groups = sorted(document.proxies[grouping].groups, key=lambda group: group.fraud_rate.value or 0)
    displayed = groups if len(groups) <= _MAX_GROUPS else [*groups[: _MAX_GROUPS // 2], *groups[-_MAX_GROUPS // 2 :]]
    shares = [(group.name, [group.share_of_rows, group.share_of_frauds]) for group in displayed]
    return SummaryPage(
        figures,
        build_bar_chart(f"By {truncate_text(grouping)}", shares, series=["share of rows", f"share of {terms.frauds}"]),
        grouping,
    )


def describe_grouping(document: Document, grouping: str) -> str:
    """Return the definitions of the groups of `grouping` in `document`, with the spec's rationale for it."""
    legend = document.data.groupings.get(grouping)
    proxy = (document.proxies or {}).get(grouping)
    rationale = document.provenance.spec.get("groups", {}).get(grouping, {}).get("why")
    rationale = f"Why this grouping: {rationale}" if rationale else ""
    if legend is None:
        return truncate_text(proxy.definition if proxy else "", 400)
    if legend.meanings:
        definitions = [f"{truncate_text(name)}: {truncate_text(meaning)}." for name, meaning in legend.meanings.items()]
        return truncate_text(" ".join([*definitions[:_MAX_GROUPS], rationale]), 600)
    return truncate_text(f"Rows are grouped by {legend.source or format_list(grouping.split('+'))}. {rationale}", 400)


def _build_contrast_figures(contrast: Contrast, terms: OutcomeTerms) -> list[KeyFigure]:
    check = contrast.check
    figures = []
    style = "fail" if check.verdict == "fail" else ""
    for group in (contrast.worst, contrast.best):
        alert_count, row_count = count_alerts(group, contrast.metric.label)
        note = (
            f"{alert_count:,} of {row_count:,}" if contrast.metric in PRIMARY_CHECKS and not is_weighted(group) else ""
        )
        title = f"{terms.format_heading(contrast.metric.plain_title)}: {truncate_text(group.name, 60)}"
        figures.append(
            KeyFigure(
                title, format_percent(contrast.get_rate(group).value), note, style if group is contrast.worst else ""
            )
        )
    bounds_note = f"could be {_format_bounds(contrast)}; " if check.verdict == "inconclusive" else ""
    if contrast.definition.is_ratio:
        value = f"{100 * (check.value or 0):.0f}%"
        limit_note = f"{bounds_note}should be at least {100 * check.limit:g}%"
        return [*figures, KeyFigure("The lower rate, as a share of the higher", value, limit_note, style)]
    limit_note = f"{bounds_note}should be under {100 * check.limit:g}"
    return [*figures, KeyFigure("The gap", f"{_format_points(check.value)} points", limit_note, style)]


def _format_bounds(contrast: Contrast) -> str:
    unit = "%" if contrast.definition.is_ratio else ""
    return f"{_format_points(contrast.check.low)} to {_format_points(contrast.check.high)}{unit}"


def _format_points(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.0f}"


def _build_comparison_page(comparison: ComparisonStep, terms: OutcomeTerms) -> SummaryPage:
    changed_checks = [
        (grouping, check_name)
        for grouping, changes in comparison.groupings.items()
        for check_name in (*changes.widened, *changes.narrowed)
    ]
    chart_grouping, chart_check = (changed_checks or [(next(iter(comparison.groupings)), next(iter(CHECKS)))])[0]
    sides = (comparison.incumbent, comparison.challenger)
    figures = []
    for grouping, check_name in changed_checks[:2] or [(chart_grouping, chart_check)]:
        before, after = (side.fairness[grouping].checks.get_computed()[check_name].value for side in sides)
        definition = CHECKS[check_name]
        if definition.is_ratio:
            title = f"Evenness of {terms.format(definition.metric.short_title)}"
            unit = "per cent: the lower rate as a share of the higher"
        else:
            title = terms.format_heading(definition.plain_title)
            unit = "percentage points"
        style = "fail" if check_name in comparison.groupings[grouping].widened else ""
        figures.append(
            KeyFigure(
                f"{title}, by {truncate_text(grouping, 60)}{comparison.level_suffix}",
                f"{_format_points(before)} → {_format_points(after)}",
                unit,
                style,
            )
        )
    figures.append(
        KeyFigure(
            f"{upper_first(terms.frauds)} caught overall{comparison.level_suffix}",
            " → ".join(format_percent(side.model.recall.value) for side in sides),
        )
    )
    metric = CHECKS[chart_check].metric.error_rate
    rates_by_side = [
        {group.name: getattr(group, metric.name) for group in side.fairness[chart_grouping].groups} for side in sides
    ]
    displayed = sort_groups_by_standing(comparison.groupings[chart_grouping].groups)[:_MAX_GROUPS]
    rows = [(group.name, [side_rates[group.name] for side_rates in rates_by_side]) for group in displayed]
    chart_title = f"{terms.format_heading(metric.plain_title)}, by {truncate_text(chart_grouping)}"
    return SummaryPage(
        figures,
        build_dot_chart(
            chart_title + comparison.level_suffix,
            rows,
            series=["in use", "new"],
        ),
        chart_grouping,
    )


def _build_monitoring_page(
    monitoring: Monitoring, alarms: Sequence[Alarm], top_alarm: Alarm | None, terms: OutcomeTerms
) -> SummaryPage:
    monitored_count = sum(not period.in_reference for period in monitoring.periods)
    figures = [KeyFigure("Periods watched", f"{monitored_count:,}", f"the period is: {monitoring.period}")]
    if top_alarm is None:
        figures += [KeyFigure("Alarms raised", f"{len(alarms):,}"), KeyFigure("Still open", "0")]
        return SummaryPage(
            figures, build_alarm_plot(monitoring, alarms, None, terms), next(iter(monitoring.reference.groups))
        )
    formatter = format_percent if top_alarm.kind != "volume" else make_formatter(0)
    if metric := METRICS.get(top_alarm.measure):
        title = terms.format_heading(metric.plain_title) + format_level_suffix(top_alarm.action)
    else:
        title = {"volume": "Rows", "labels": "Share of rows labelled"}.get(top_alarm.kind, "Share of rows affected")
    figures = [
        KeyFigure(f"{title}: {'needed' if top_alarm.limit else 'before'}", formatter(top_alarm.before)),
        KeyFigure(f"{title}: at the alarm", formatter(top_alarm.now.value), f"from {top_alarm.since}", "fail"),
    ]
    if latest := find_latest_rate(monitoring, top_alarm):
        figures.append(KeyFigure(f"{title}: latest", format_percent(latest[1].value), f"from {latest[0]}"))
    plot = build_alarm_plot(monitoring, alarms, top_alarm, terms)
    return SummaryPage(
        figures,
        plot and replace(plot, title=f"{plot.title}: {truncate_text(top_alarm.group or 'all rows')}"),
        top_alarm.grouping,
    )
