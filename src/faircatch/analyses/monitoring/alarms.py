"""Aggregates the rows by group and period, and runs every alarm detector."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from faircatch.analyses.monitoring.bins import MonitoredFeature, fit_bins
from faircatch.analyses.monitoring.censored_alerts import find_censoring
from faircatch.analyses.monitoring.context import MonitorContext
from faircatch.analyses.monitoring.coverage import find_skipped_checks, find_unmonitored_columns
from faircatch.analyses.monitoring.degradation import detect_degradation, detect_overall_degradation
from faircatch.analyses.monitoring.drift import detect_drift
from faircatch.analyses.monitoring.incidents import group_alarms
from faircatch.analyses.monitoring.label_outages import detect_label_outages
from faircatch.analyses.monitoring.limits import detect_limit_breaches
from faircatch.analyses.monitoring.onset import find_earliest_start
from faircatch.analyses.monitoring.outcomes import ActionLevel, GroupOutcomes
from faircatch.analyses.monitoring.schedule import Schedule
from faircatch.analyses.monitoring.volume import detect_volume_changes
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.label_maturity import IMMATURE
from faircatch.data.queries.period_counts import FRAUD, LEGITIMATE, NO_LABEL, PeriodAggregator
from faircatch.errors import DataError
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.schema.base import Rows
from faircatch.schema.monitoring import (
    ALARM_KINDS,
    RATE_KINDS,
    ActionRates,
    Alarm,
    Incident,
    Monitoring,
    Rates,
    WatchedPeriod,
)
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, to_cell_text
from faircatch.utils.progress import log_step

MIN_REFERENCE_PERIODS = 12
# The limit on groups × periods.
_MAX_CELLS = 200_000


class MonitorOutput(NamedTuple):
    """The result of `monitor_rows`. The alarms are sorted by period and kind, and have no messages yet."""

    monitoring: Monitoring
    alarms: list[Alarm]
    incidents: list[Incident]


def monitor_rows(rows: ScoredRows, policy: AlertPolicy, column_names: Sequence[str]) -> MonitorOutput:
    """Return the rates, alarms and incidents of `rows` under `policy`. `column_names` are the input's columns."""
    dataset = rows.dataset
    schedule = Schedule.from_dataset(dataset)
    period_count = len(schedule.period_starts)
    group_count = sum(len(grouping.groups.names) for grouping in dataset.groupings)
    if group_count * period_count > _MAX_CELLS:
        raise DataError(
            f"{format_count(group_count, 'group')} in {period_count:,} periods are over the limit of {_MAX_CELLS:,} "
            "in all. Choose a longer --period, or coarser groups."
        )
    log_step("Counting by group and period")
    features = fit_bins(rows)
    action_sql = "given_action" if dataset.spec.data.actions else rows.build_alert_sql(policy)
    table = _derive_monitor_columns(rows, action_sql, schedule)
    actions: list[str | None] = [*map(to_cell_text, dataset.spec.data.actions[1:])] or [None]
    levels = []
    for index, censoring in enumerate(find_censoring(rows, policy, action_sql, len(actions))):
        by_grouping = _count_level(dataset, table, schedule, index + 1)
        levels.append(ActionLevel(actions[index], by_grouping[0].pool_groups(), by_grouping, censoring))
    _validate_labels(levels[0].overall)
    reference_group_count = sum(
        int(outcomes.row_counts[:, : schedule.reference_count].any(1).sum()) for outcomes in levels[0].by_grouping
    )
    context = MonitorContext(dataset.spec, schedule, reference_group_count, level_count=len(levels))

    log_step("Seeking changes")
    changes = _detect_input_changes(context, levels[0], features)
    for level in levels:
        changes += _detect_rate_changes(replace(context, action=level.action), level)
    period_indices = schedule.monitored_indexes
    changes.sort(key=lambda alarm: (period_indices[alarm.period], ALARM_KINDS.index(alarm.kind)))
    alarms = [alarm for alarm in changes if alarm.confirmed]
    alarms = [_attach_drifted_features(alarm, alarms, period_indices) for alarm in alarms]
    monitoring = replace(
        _build_monitoring(rows, policy, schedule, features, levels),
        skipped=Rows(find_skipped_checks(context, levels, alarms, dataset.summary)),
        unmonitored=Rows(find_unmonitored_columns(dataset, features, column_names)),
        unconfirmed_changes=Rows(change for change in changes if not change.confirmed),
    )
    return MonitorOutput(monitoring, alarms, group_alarms(alarms, features, period_indices))


def _count_level(dataset: Dataset, table: Relation, schedule: Schedule, level: int) -> list[GroupOutcomes]:
    """Return each grouping's outcomes in `table`, with the action at index `level` or above as an alert."""
    table = table.derive_columns({"alert": f"CAST(action_index >= {level} AS INTEGER)"})
    has_unlabelled_setting = bool(dataset.spec.data.unlabelled)
    by_grouping = []
    for grouping in dataset.groupings:
        names = grouping.groups.names
        shape = (len(names), len(schedule.period_starts))
        aggregator = PeriodAggregator(table, grouping.column, shape, schedule.reference_count)
        by_grouping.append(
            GroupOutcomes.from_aggregator(grouping.name, names, aggregator, schedule, has_unlabelled_setting)
        )
    return by_grouping


def _detect_input_changes(
    context: MonitorContext, level: ActionLevel, features: Sequence[MonitoredFeature]
) -> list[Alarm]:
    """Return the volume, label and drift alarms, which are the same at every action `level`."""
    alarms = list(detect_volume_changes(context, level.overall, level.by_grouping))
    for outcomes in (level.overall, *level.by_grouping):
        alarms += detect_label_outages(context, outcomes)
    for outcomes in level.by_grouping:
        alarms += detect_drift(context, outcomes, features)
    return alarms


def _detect_rate_changes(context: MonitorContext, level: ActionLevel) -> list[Alarm]:
    """Return the alarms of `RATE_KINDS` at the action `level`."""
    context = replace(context, hides_false_alarms=level.censoring.hides_false_alarms or not context.spec.data.label)
    alarms = list(detect_limit_breaches(context, level.overall))
    for outcomes in level.by_grouping:
        alarms += chain(detect_degradation(context, outcomes), detect_limit_breaches(context, outcomes))
    overall_alarms = list(detect_overall_degradation(context, level.overall, level.by_grouping))
    confirmed_alarms = [alarm for alarm in alarms if alarm.confirmed]
    alarms += _drop_redundant_alarms(overall_alarms, confirmed_alarms, context.schedule.monitored_indexes)
    if level.censoring.inflates_false_alarms:  # The alert rate shows the same change, without misnaming it.
        alarms = [alarm for alarm in alarms if alarm.measure != "false_alarm_rate"]
    return [_attach_earliest_start(alarm, level, context.schedule) for alarm in alarms]


def _attach_earliest_start(alarm: Alarm, level: ActionLevel, schedule: Schedule) -> Alarm:
    """Return the rate `alarm` with `earliest_since`, estimated from its series in `level`."""
    outcomes = next((outcomes for outcomes in level.by_grouping if outcomes.grouping == alarm.grouping), level.overall)
    code = 0 if alarm.group is None else outcomes.names.index(alarm.group)
    indexes = schedule.monitored_indexes
    end_period = None if alarm.closed is None else indexes[alarm.closed]
    start = find_earliest_start(outcomes.tested_histories[alarm.measure][0], code, indexes[alarm.since], end_period)
    return replace(alarm, earliest_since=schedule.get_monitored_start(start))


def _derive_monitor_columns(rows: ScoredRows, action_sql: str, schedule: Schedule) -> Relation:
    """Return `rows` with the columns that `PeriodAggregator` reads, and a minimum reference weight of 1.

    In place of `alert` it has `action_index`, from `action_sql`, which is 0 or 1 unless the spec has `actions`.
    """
    dataset = rows.dataset
    table = rows.table
    columns = {
        "period_index": schedule.period_index_sql,
        "is_immature": f"label_status = {IMMATURE}",
        "action_index": f"CASE WHEN {rows.has_output_sql} THEN {action_sql} END",
    }
    if dataset.weights.is_weighted:
        (min_weight,) = table.fetch_aggregates([f"min({dataset.weights.case_sql})"], "in_reference")
        columns["relative_weight"] = f"{dataset.weights.case_sql} / {format_literal(float(min_weight))}"
    if dataset.summary.rows_left_out:  # A group in which no row has a model output has no code.
        table = table.filter_rows(" AND ".join(f"{grouping.column} IS NOT NULL" for grouping in dataset.groupings))
    return table.derive_columns(columns, {"w": "relative_weight" if dataset.weights.is_weighted else "1e0"})


def _validate_labels(overall: GroupOutcomes) -> None:
    """Raise DataError if `overall` has frauds and unlabelled rows, but no row labelled legitimate."""
    label_counts = overall.counts[0].sum((0, 1, 2))
    if label_counts[FRAUD] and label_counts[NO_LABEL] and not label_counts[LEGITIMATE]:
        raise DataError("Only frauds have a label. If the other rows are legitimate, give --unlabelled legitimate.")


def _drop_redundant_alarms(
    overall_alarms: Sequence[Alarm], other_alarms: Sequence[Alarm], period_indices: dict[str, int]
) -> list[Alarm]:
    """Return the `overall_alarms` that were raised while fewer than two `other_alarms` of their kind were open."""

    def count_open_alarms(alarm: Alarm) -> int:
        index = period_indices[alarm.period]
        earlier_alarms = (
            other for other in other_alarms if other.kind == alarm.kind and period_indices[other.period] <= index
        )
        return sum(other.closed is None or period_indices[other.closed] > index for other in earlier_alarms)

    return [alarm for alarm in overall_alarms if count_open_alarms(alarm) < 2]


def _attach_drifted_features(alarm: Alarm, alarms: Sequence[Alarm], period_indices: dict[str, int]) -> Alarm:
    """Return `alarm` with the features of the concurrent drift `alarms` in its group, largest drift first."""

    def is_concurrent(other: Alarm) -> bool:
        closed_earlier = other.closed is not None and period_indices[other.closed] <= period_indices[alarm.since]
        return period_indices[other.period] <= period_indices[alarm.period] and not closed_earlier

    if alarm.kind not in RATE_KINDS:
        return alarm
    drifts = [other for other in alarms if other.kind == "drift" and is_concurrent(other)]
    if alarm.group:
        drifts = [drift for drift in drifts if (drift.grouping, drift.group) == (alarm.grouping, alarm.group)]
    drifts.sort(key=lambda drift: -abs((drift.now.value or 0) - (drift.before or 0)))
    return replace(alarm, moved=Rows(dict.fromkeys(str(drift.feature) for drift in drifts)))


def _build_rates(level: ActionLevel, schedule: Schedule) -> ActionRates:
    """Return the reference and per-period rates of `level`."""
    overall = level.overall
    overall_rates = overall.compute_period_rates()
    grouping_rates = {str(outcomes.grouping): outcomes.compute_period_rates() for outcomes in level.by_grouping}
    periods = (
        WatchedPeriod(
            overall_rates[index][0],
            {name: rates[index] for name, rates in grouping_rates.items()},
            start,
            in_reference=index < schedule.reference_count,
            whole=schedule.is_complete[index],
            young_rows=round(overall.immature_counts[0, index]),
        )
        for index, start in enumerate(schedule.period_starts)
    )
    reference = Rates(
        overall.compute_reference_rates()[0],
        {str(outcomes.grouping): outcomes.compute_reference_rates() for outcomes in level.by_grouping},
    )
    return ActionRates(str(level.action), reference, Rows(periods))


def _build_monitoring(
    rows: ScoredRows,
    policy: AlertPolicy,
    schedule: Schedule,
    features: Sequence[MonitoredFeature],
    levels: Sequence[ActionLevel],
) -> Monitoring:
    """Return the result record with the settings of the run and the rates of `levels`."""
    rates, *steps = (_build_rates(level, schedule) for level in levels)
    calendar = schedule.calendar
    is_usable = schedule.is_complete & (levels[0].overall.row_counts[0] > 0)
    if rows.dataset.spec.data.label:
        is_usable &= schedule.is_comparable_and_final
    since = schedule.maturity.since
    return Monitoring(
        model=rows.origin.description,
        operating_point=policy.description,
        threshold=policy.threshold,
        period=calendar.name,
        since=schedule.get_monitored_start(0) if since is None else calendar.format_time(since),
        as_of=calendar.format_time(calendar.floor_time(schedule.monitored_span[1])),
        features=Rows(feature.name for feature in features if not feature.is_time_function),
        reference_periods=int(is_usable[: schedule.reference_count].sum()),
        periods_needed=MIN_REFERENCE_PERIODS,
        reference=rates.reference,
        periods=rates.periods,
        action=levels[0].action,
        steps=Rows(steps),
    )
