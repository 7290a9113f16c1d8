"""Computes an audit's results by period and group, and the temporal evidence that can block a pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from faircatch.analyses.calendar import Calendar
from faircatch.analyses.check_config import build_check_configs
from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.temporal_checks import build_time_bin_sql, format_time_bound, request_label_delay
from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.dataset.weights import Weights
from faircatch.data.parsing.columns import Column
from faircatch.data.queries.counts import LabelCounts, count_by_keys, request_counts
from faircatch.schema.base import Rows
from faircatch.schema.fairness import Check, GroupRates, Period, Thinning
from faircatch.spec.times import CALENDAR_UNITS, DAY
from faircatch.sql.expressions import format_literal
from faircatch.sql.shared_scan import Deferred, SharedScan
from faircatch.stats.checks import run_row_checks
from faircatch.stats.confusion import Confusion
from faircatch.stats.intervals import Floats, Interval

# The number of equal-width periods when no calendar unit applies.
_TIME_BIN_COUNT = 12
_MAX_DEFAULT_PERIODS = 24
# A period is complete if it has this fraction of the median row count.
_MIN_COMPLETE_FRACTION = 0.75


@dataclass(frozen=True)
class TemporalEvidence:
    """The results by period, and any detected label delay. Each is None if it is absent or cannot be computed."""

    periods: Rows[Period] | None
    label_delay: Thinning | None


NO_TEMPORAL_EVIDENCE = TemporalEvidence(None, None)


@dataclass(frozen=True)
class _Partition:
    """The periods of a dataset.

    Attributes:
        key: The SQL for a row's period index, mapped to the number of indices.
        bounds: The formatted start and end of each non-empty period, by index.
        latest_indices: The indices from the last complete period on.
    """

    key: dict[str, int]
    bounds: Mapping[int, tuple[str, str]]
    latest_indices: Sequence[int]


def collect_temporal_evidence(outcomes: Outcomes) -> TemporalEvidence:
    """Return the per-period results and the label delay of `outcomes`."""
    return request_temporal_evidence(SharedScan(outcomes.table), outcomes)()


def request_temporal_evidence(scan: SharedScan, outcomes: Outcomes) -> Deferred[TemporalEvidence]:
    """Return the deferred result of `collect_temporal_evidence`. `scan` must read `outcomes.table`."""
    dataset = outcomes.rows.dataset
    if outcomes.coverage.has_unlabelled_strata or dataset.time is None:
        return lambda: NO_TEMPORAL_EVIDENCE
    fetch_label_delay = request_label_delay(scan, dataset, outcomes.overall.get_design_effect("recall")[0])
    partition = _partition_time_span(dataset, dataset.time)
    if partition is None:
        return lambda: TemporalEvidence(None, fetch_label_delay())
    keys = partition.key | {"alert": 2}
    key_sets = [{grouping.column: len(grouping.groups.names)} | keys for grouping in dataset.groupings]
    fetch_counts = request_counts(scan, dataset.weights, [keys, *key_sets])
    return lambda: TemporalEvidence(_build_periods(outcomes, partition, fetch_counts()), fetch_label_delay())


def _build_periods(outcomes: Outcomes, partition: _Partition, label_counts: Sequence[LabelCounts]) -> Rows[Period]:
    """Return the rates of `outcomes` in each period of `partition`.

    `label_counts` has the overall counts by period and alert, and then each grouping's by group, period and alert.
    """
    dataset = outcomes.rows.dataset
    overall = outcomes.overall
    (legitimate, frauds), *grouping_counts = label_counts
    recalls = frauds[:, 1].compute_rate(frauds[:, 0], overall.get_design_effect("recall")[0]).compute_interval()
    legitimate = legitimate.sum(1)
    frauds = frauds.sum(1)
    if dataset.spec.data.split == "time" and outcomes.rows.origin.origin == "trained":
        # Only the latest rows were evaluated, but the fraud rates use all rows.
        ((legitimate, frauds),) = count_by_keys(dataset.table, Weights.from_data(dataset.spec.data), [partition.key])
    fraud_rates = frauds.compute_rate(legitimate, overall.get_design_effect("fraud_rate")[0]).compute_interval()
    row_counts = (frauds + legitimate).rows
    periods = []
    for index, (start, end) in partition.bounds.items():
        confusions = {
            grouping.name: _build_period_confusion(outcomes, grouping, counts, index)
            for grouping, counts in zip(dataset.groupings, grouping_counts, strict=True)
        }
        periods.append(
            Period(
                start,
                end,
                int(row_counts[index]),
                int(frauds.rows[index]),
                fraud_rates[index].to_estimate(),
                recalls[index].to_estimate(),
                {name: _compute_group_rates(confusion) for name, confusion in confusions.items()},
                _find_failed_gates(outcomes, confusions) if index in partition.latest_indices else {},
            )
        )
    return Rows(periods)


def build_group_rates(
    names: Sequence[str], row_counts: Floats, fraud_counts: Floats, *rates: Interval
) -> Rows[GroupRates]:
    """Return a record for each group in `names`. `rates` are the alert rate, the recall and the false-alarm rate."""
    return Rows(
        GroupRates(
            name, round(row_counts[code]), round(fraud_counts[code]), *(rate[code].to_estimate() for rate in rates)
        )
        for code, name in enumerate(names)
    )


def _partition_time_span(dataset: Dataset, time_column: Column) -> _Partition | None:
    """Return the periods of `dataset`, or None if `time_column` is constant."""
    min_time, max_time = dataset.time_span or (0, 0)
    if min_time == max_time:
        return None
    calendar = _choose_calendar(dataset.spec.data.period, time_column, min_time, max_time)
    if calendar:
        first_number = calendar.get_period_range(min_time, max_time).start
        index_sql = f"({calendar.period_sql} - ({first_number}))"
    else:
        first_number = 0
        index_sql = build_time_bin_sql(time_column, min_time, max_time, _TIME_BIN_COUNT)
    in_span_sql = f"time BETWEEN {format_literal(min_time)} AND {format_literal(max_time)}"
    period_sql = f"CASE WHEN {in_span_sql} THEN {index_sql} END"
    period_rows = dataset.table.fetch_grouped([period_sql], ["min(time)", "max(time)", "count(*)"])
    period_rows = sorted(row for row in period_rows if row[0] is not None)
    time_ranges = {int(index): (start, end) for index, start, end, _ in period_rows}
    bounds = {}
    if calendar and time_column.kind == "time" and calendar.length >= DAY:
        for index in time_ranges:
            start, next_start = (calendar.get_period_start(first_number + index + offset) for offset in (0, 1))
            bounds[index] = (calendar.format_time(start), calendar.format_time(next_start - DAY))
    else:
        span = max_time - min_time
        for index, (start, end) in time_ranges.items():
            bounds[index] = (format_time_bound(start, time_column, span), format_time_bound(end, time_column, span))
    row_counts = [row_count for *_, row_count in period_rows]
    min_row_count = _MIN_COMPLETE_FRACTION * median(row_counts)
    last_complete_index = max(index for index, row_count in enumerate(row_counts) if row_count >= min_row_count)
    return _Partition({period_sql: max(bounds) + 1}, bounds, list(time_ranges)[last_complete_index:])


def _choose_calendar(period: str | None, time_column: Column, min_time: float, max_time: float) -> Calendar | None:
    """Return the calendar for `period`: by default the shortest unit within `_MAX_DEFAULT_PERIODS`, or None."""
    if period:
        return Calendar.from_period(period, time_column, min_time)
    span = max_time - min_time
    if time_column.kind != "time" or span < 2 * DAY:
        return None
    calendars = (Calendar.from_period(unit, time_column, min_time) for unit in CALENDAR_UNITS)
    return next((calendar for calendar in calendars if span <= _MAX_DEFAULT_PERIODS * calendar.length), None)


def _build_period_confusion(
    outcomes: Outcomes, grouping: EncodedGrouping, counts: LabelCounts, period_index: int
) -> Confusion:
    """Return the confusion counts of `grouping` at `period_index`.

    They use the design effects of the full table, which are an approximate upper bound for a subset.
    """
    frauds = counts.frauds[:, period_index]
    legitimate = counts.legitimate[:, period_index]
    design_effects = outcomes.counts[grouping.name].design_effects
    return Confusion(
        grouping.groups.names, frauds[:, 1], frauds[:, 0], legitimate[:, 1], legitimate[:, 0], design_effects
    )


def _compute_group_rates(counts: Confusion) -> Rows[GroupRates]:
    rates = counts.compute_alert_rate(), counts.recall.compute_interval(), counts.false_alarms.compute_interval()
    return build_group_rates(counts.names, counts.total.rows, counts.frauds.rows, *rates)


def _find_failed_gates(outcomes: Outcomes, confusions: Mapping[str, Confusion]) -> dict[str, dict[str, Check]]:
    """Return the gates that fail on `confusions`, by grouping and check name."""
    configs = build_check_configs(outcomes.rows.dataset)
    failures = {}
    for grouping, counts in confusions.items():
        checks = run_row_checks(counts, configs[grouping])
        if failed_gates := {name: check for name, check in checks.items() if check.gates and check.verdict == "fail"}:
            failures[grouping] = failed_gates
    return failures
