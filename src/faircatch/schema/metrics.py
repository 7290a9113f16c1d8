"""Flattens a result's main metrics into one mapping, for experiment trackers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from faircatch.schema.base import Estimate, Record, Verdict
from faircatch.schema.comparison import ComparisonStep, Outcome
from faircatch.schema.data import Legend
from faircatch.schema.document import Document
from faircatch.schema.fairness import Fairness
from faircatch.schema.metric_names import build_metric_names
from faircatch.schema.monitoring import ALARM_KINDS, RATE_KINDS, Alarm, Monitoring, list_incidents

type _MetricEntries = Iterator[tuple[tuple[str, ...], float | None]]


def flatten_metrics(document: Document) -> dict[str, float]:
    """Return the defined metrics of `document`, under keys that are stable between runs and valid in MLflow."""
    return {".".join(path): float(value) for path, value in _generate_entries(document) if value is not None}


def _generate_entries(document: Document) -> _MetricEntries:
    """Yield the (key path, value) of each metric of `document`."""
    yield from _generate_field_entries(("data",), document.data, "rows", "frauds", "rows_left_out")
    yield ("findings", "high"), sum(finding.severity == "high" for finding in document.findings)
    if document.verdict:
        yield from ((("verdict", verdict), document.verdict == verdict) for verdict in ("pass", "fail", "inconclusive"))
    if document.model:
        operating_point_fields = "recall", "false_alarm_rate", "precision", "alert_rate", "money_missed", "threshold"
        yield from _generate_field_entries(
            ("model",), document.model, *operating_point_fields, "average_precision", "roc_auc", "mcc", "ks", "log_loss"
        )
    yield from _generate_fairness_entries(("fairness",), document.fairness or {}, document.data.groupings)
    action_names = build_metric_names(step.action for step in document.steps or ())
    for step in document.steps or ():
        path = ("steps", action_names[step.action])
        yield (*path, "alerts"), step.alerts
        yield from (((*path, "verdict", verdict), step.verdict == verdict) for verdict in get_args(Verdict))
        yield from _generate_fairness_entries((*path, "fairness"), step.fairness, document.data.groupings)
    proxy_names = build_metric_names(document.proxies or ())
    for name, proxy in (document.proxies or {}).items():
        yield from _generate_field_entries(("proxies", proxy_names[name]), proxy, "rate_ratio", "cramers_v")
    if comparison := document.comparison:
        yield from _generate_comparison_entries(("comparison",), comparison)
        action_names = build_metric_names(str(level.action) for level in comparison.steps)
        for level in comparison.steps:
            yield from _generate_comparison_entries(("steps", action_names[str(level.action)], "comparison"), level)
    if document.monitoring:
        yield from _generate_monitoring_entries(document, document.monitoring)


def _generate_monitoring_entries(document: Document, monitoring: Monitoring) -> _MetricEntries:
    """Yield the counts of incidents, skipped checks and alarms of `document`, and each action level's latest rates."""
    alarms = document.alarms or ()
    incidents = list_incidents(document.incidents, alarms)
    yield ("incidents", "raised"), len(incidents)
    yield ("incidents", "open"), sum(incident.closed is None for incident in incidents)
    yield ("checks", "skipped"), sum(check.gates for check in monitoring.skipped)
    yield from _generate_alarm_entries(("alarms",), alarms, ALARM_KINDS)
    levels = {level.action: level for level in monitoring.list_action_levels() if level.action}
    for action, component in build_metric_names(levels).items():
        path = ("steps", component)
        level_alarms = [alarm for alarm in alarms if alarm.action == action]
        yield from _generate_alarm_entries((*path, "alarms"), level_alarms, RATE_KINDS)
        latest_rates = levels[action].periods[-1].overall
        yield from _generate_field_entries((*path, "latest"), latest_rates, "recall", "false_alarm_rate", "alert_rate")


def _generate_alarm_entries(path: tuple[str, ...], alarms: Sequence[Alarm], kinds: Sequence[str]) -> _MetricEntries:
    """Yield the number of `alarms`, of open ones, and of open ones of each of `kinds`, under `path`."""
    open_counts = Counter[str](alarm.kind for alarm in alarms if alarm.closed is None)
    yield from [((*path, "raised"), len(alarms)), ((*path, "open"), open_counts.total())]
    yield from (((*path, "open", kind), open_counts[kind]) for kind in kinds)


def _generate_comparison_entries(path: tuple[str, ...], comparison: ComparisonStep) -> _MetricEntries:
    """Yield the outcome of `comparison`, and its changes in recall and in the primary checks, under `path`."""
    yield from (((*path, outcome), comparison.outcome == outcome) for outcome in get_args(Outcome))
    yield from _generate_field_entries(path, comparison, "recall_change")
    grouping_names = build_metric_names(comparison.groupings)
    for name, changes in comparison.groupings.items():
        yield from _generate_field_entries(
            (*path, grouping_names[name]), changes, "recall_gap_change", "false_alarm_ratio_change"
        )


def _generate_fairness_entries(
    path: tuple[str, ...], fairness: Mapping[str, Fairness], legends: Mapping[str, Legend]
) -> _MetricEntries:
    """Yield the checks and group rates of `fairness` under `path`.

    Groups that `legends` withholds are omitted, since a placeholder may denote another value in the next run.
    """
    grouping_names = build_metric_names(fairness)
    for name, grouping_fairness in fairness.items():
        grouping_path = (*path, grouping_names[name])
        yield from _generate_field_entries(
            grouping_path, grouping_fairness.checks, *grouping_fairness.checks.get_computed()
        )
        legend = legends.get(name, Legend(None, {}))
        groups = {
            legend.stable_names.get(group.name, group.name): group
            for group in grouping_fairness.groups
            if group.name not in legend.withheld
        }
        for group_name, component in build_metric_names(groups).items():
            group_path = (*grouping_path, "groups", component)
            yield from _generate_field_entries(
                group_path, groups[group_name], "recall", "false_alarm_rate", "alert_rate"
            )


def _generate_field_entries(path: tuple[str, ...], record: Record, *names: str) -> _MetricEntries:
    """Yield the fields `names` of `record` under `path`. An estimate also yields its confidence bounds."""
    for name in names:
        value = getattr(record, name)
        if isinstance(value, Estimate):
            yield from [
                ((*path, name), value.value),
                ((*path, f"{name}_low"), value.low),
                ((*path, f"{name}_high"), value.high),
            ]
        else:
            yield (*path, name), value
