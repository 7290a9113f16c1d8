"""Exhibits for a monitor run: the incidents and their alarms, and each group's rates by period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from faircatch.reporting.renderers.plots import Plot, build_time_series_plot
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    build_count_cell,
    build_estimate_cell,
    build_table,
    truncate_text,
)
from faircatch.schema.document import Document
from faircatch.schema.fairness import GroupRates
from faircatch.schema.monitoring import (
    Alarm,
    Incident,
    Monitoring,
    format_level_suffix,
    get_alarm_rates,
    list_incidents,
)
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import MONITORED_METRICS
from faircatch.utils.formatting import format_count, format_list, upper_first

_MAX_ALARMS = 60
_MAX_COLUMNS = 30
_MAX_GROUPS = 12
_LATEST_PERIOD_COUNT = 8


@dataclass(frozen=True)
class Panel:
    """The time series plots of one group, and a table of its latest periods."""

    title: str
    plots: Sequence[Plot]
    latest_periods: Table


def describe_monitor_outcome(document: Document) -> tuple[str, str]:
    """Return the label and CSS class of the outcome of the monitor run `document`."""
    incidents = list_incidents(document.incidents, document.alarms or ())
    if open_count := sum(incident.closed is None for incident in incidents):
        return format_count(open_count, "open alarm" if document.incidents is None else "open incident"), "fail"
    if document.monitoring and document.monitoring.is_inconclusive:
        return "Inconclusive", "inconclusive"
    return "No open alarm", "pass"


def build_incident_table(incidents: Sequence[Incident]) -> Table:
    """Return a table of `incidents`, numbered from 1."""
    rows: list[list[Cell | str]] = [
        [
            Cell(f"Incident {number}", f"since {incident.since}"),
            _build_state_cell(incident),
            format_list(map(truncate_text, incident.root_features), 3) or "none seen",
            incident.message,
        ]
        for number, incident in enumerate(incidents[:_MAX_ALARMS], 1)
    ]
    titles = ["Incident", "State", "Source", "What changed"]
    return build_table("Incidents, open ones first", titles, rows, total_row_count=len(incidents))


def build_alarm_table(document: Document) -> Table:
    """Return a table of the alarms of `document`: open ones first, and then by incident with causes first."""
    alarms = document.alarms or ()
    incidents = list_incidents(document.incidents, alarms)
    entries = [(number, alarms[index]) for number, incident in enumerate(incidents, 1) for index in incident.alarms]
    entries.sort(key=lambda entry: entry[1].closed is not None)
    rows: list[list[Cell | str]] = [
        [
            Cell(alarm.period, alarm.kind + format_level_suffix(alarm.action)),
            _build_state_cell(alarm),
            str(number),
            alarm.message,
        ]
        for number, alarm in entries[:_MAX_ALARMS]
    ]
    titles = ["Raised", "State", "Incident", "What changed"]
    return build_table("Alarms, open ones first", titles, rows, total_row_count=len(alarms))


def _build_state_cell(record: Alarm | Incident) -> Cell:
    return Cell("closed", kind="badge low") if record.closed else Cell("open", kind="badge fail")


def describe_settings(monitoring: Monitoring, terms: OutcomeTerms) -> list[tuple[str, str]]:
    """Return (title, text) entries for the period, reference, operating point and features of `monitoring`."""
    threshold_note = "" if monitoring.threshold is None else f" (threshold {monitoring.threshold:.6g})"
    reference = monitoring.reference.overall
    return [
        ("Period", monitoring.period),
        (
            "Reference",
            f"{reference.rows:,} rows with {terms.format_count(reference.frauds)}; "
            f"whole periods: {monitoring.reference_periods}",
        ),
        ("Watched", f"from {monitoring.since} to {monitoring.as_of}"),
        ("Operating point", f"{monitoring.operating_point}{threshold_note}"),
        (
            "Tested for drift",
            format_list(map(truncate_text, monitoring.features), 30) or "nothing: the table has no other columns",
        ),
        *(
            (f"Not monitored: {truncate_text(column.name)}", truncate_text(column.why, 200))
            for column in monitoring.unmonitored[:_MAX_COLUMNS]
        ),
    ]


def build_panels(monitoring: Monitoring, alarms: Sequence[Alarm], terms: OutcomeTerms) -> Iterator[Panel]:
    """Yield the panels of each action level of `monitoring`, with the `alarms` of that level marked."""
    for level in monitoring.list_action_levels():
        level_alarms = [alarm for alarm in alarms if alarm.action in (None, level.action)]
        yield from _build_level_panels(level, level_alarms, terms)


def _build_level_panels(monitoring: Monitoring, alarms: Sequence[Alarm], terms: OutcomeTerms) -> Iterator[Panel]:
    """Yield a panel for each group, up to `_MAX_GROUPS`, then one for all rows. Groups with open `alarms` are first."""
    priority_by_group = {
        (alarm.grouping, alarm.group): alarm.closed is not None
        for alarm in sorted(alarms, key=lambda alarm: not alarm.closed)
    }
    entries = [
        (grouping, code, reference_rates)
        for grouping, groups in monitoring.reference.groups.items()
        for code, reference_rates in enumerate(groups)
    ]
    entries.sort(key=lambda entry: priority_by_group.get((entry[0], entry[2].name), 2))
    for grouping, code, reference_rates in entries[:_MAX_GROUPS]:
        group_alarms = [alarm for alarm in alarms if (alarm.grouping, alarm.group) == (grouping, reference_rates.name)]
        rates = [period.groups[grouping][code] for period in monitoring.periods]
        yield _build_panel(
            f"{truncate_text(reference_rates.name)} ({truncate_text(grouping)})",
            monitoring,
            reference_rates,
            rates,
            group_alarms,
            terms,
        )
    overall_rates = [period.overall for period in monitoring.periods]
    yield _build_panel(
        "All rows",
        monitoring,
        monitoring.reference.overall,
        overall_rates,
        [alarm for alarm in alarms if not alarm.group],
        terms,
    )


def build_alarm_plot(
    monitoring: Monitoring, alarms: Sequence[Alarm], alarm: Alarm | None, terms: OutcomeTerms
) -> Plot | None:
    """Return the plot of the metric and group of `alarm`, or of the first defined overall rate if `alarm` is None."""
    group_key = (alarm.grouping, alarm.group) if alarm else (None, None)
    monitoring = monitoring.select_action_level(alarm.action if alarm else None)
    group_alarms = [candidate for candidate in alarms if (candidate.grouping, candidate.group) == group_key]
    rates = [get_alarm_rates(period, alarm) for period in monitoring.periods]
    plots = _build_plots(monitoring, get_alarm_rates(monitoring.reference, alarm), rates, group_alarms, terms)
    return plots.get(alarm.measure) if alarm else next(iter(plots.values()), None)


def _build_plots(
    monitoring: Monitoring,
    reference_rates: GroupRates,
    rates: list[GroupRates],
    group_alarms: list[Alarm],
    terms: OutcomeTerms,
) -> dict[str, Plot]:
    """Return a time series plot of `rates` for each monitored metric that is ever defined, by metric name."""
    period_starts = [period.start for period in monitoring.periods]
    reference_count = sum(period.in_reference for period in monitoring.periods)

    def get_alarm_span(alarm: Alarm) -> tuple[int, int]:
        return period_starts.index(alarm.period, reference_count), period_starts.index(
            alarm.closed, reference_count
        ) if alarm.closed else len(period_starts)

    plots = {}
    for metric_name, metric in MONITORED_METRICS.items():
        estimates = [getattr(period, metric_name) for period in rates]
        spans = [
            get_alarm_span(alarm)
            for alarm in group_alarms
            if (alarm.measure, alarm.action) == (metric_name, monitoring.action)
        ]
        if any(estimate.value is not None for estimate in estimates):
            plots[metric_name] = build_time_series_plot(
                terms.format_heading(metric.plain_title) + format_level_suffix(monitoring.action),
                period_starts,
                estimates,
                reference_count,
                getattr(reference_rates, metric_name).value,
                spans,
            )
    return plots


def _build_panel(
    title: str,
    monitoring: Monitoring,
    reference_rates: GroupRates,
    rates: list[GroupRates],
    group_alarms: list[Alarm],
    terms: OutcomeTerms,
) -> Panel:
    title += format_level_suffix(monitoring.action)
    period_starts = [period.start for period in monitoring.periods]
    reference_count = sum(period.in_reference for period in monitoring.periods)
    plots = list(_build_plots(monitoring, reference_rates, rates, group_alarms, terms).values())
    labelled_periods = [
        ("The reference", reference_rates),
        *list(zip(period_starts, rates, strict=True))[reference_count:][-_LATEST_PERIOD_COUNT:],
    ]
    rows: list[list[Cell | str]] = [
        [
            label,
            build_count_cell(period.rows),
            build_count_cell(period.frauds),
            *(build_estimate_cell(getattr(period, metric_name)) for metric_name in MONITORED_METRICS),
        ]
        for label, period in labelled_periods
    ]
    titles = ["Period", "Rows (as counted)", f"{upper_first(terms.frauds)} (as counted)"]
    titles += [terms.format_heading(metric.title) for metric in MONITORED_METRICS.values()]
    return Panel(title, plots, build_table(f"The latest periods in {title}", titles, rows))
