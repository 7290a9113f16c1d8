"""Detects temporal artefacts of data collection: label delay, and time ranges that contain only fraud."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.label_maturity import compute_time_span
from faircatch.data.parsing.columns import Column
from faircatch.schema.base import round_sum
from faircatch.schema.data import FraudOnlyStretch
from faircatch.schema.fairness import Thinning
from faircatch.spec.name_heuristics import split_name
from faircatch.spec.times import DAY, HOUR, format_numeric_time
from faircatch.sql.engine import Row
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation
from faircatch.sql.shared_scan import Deferred, SharedScan
from faircatch.stats.intervals import safe_divide
from faircatch.stats.overdispersion import WindowCounts, compute_change_p_value, estimate_dispersion_posterior
from faircatch.utils.disclosure import choose_decimals
from faircatch.utils.formatting import format_datetime

_DISPLAY_PERIOD_COUNT = 12
# The label-delay test divides the time span into about this many bins, and compares each tail with the earlier bins.
_DELAY_BIN_COUNT = 24
_TAIL_LENGTHS = (1, 2, 3, 4, 6, 9, 12)
_MAX_DELAY_RATE_RATIO = 0.75
_DELAY_ALPHA = 0.003
_FRAUD_ONLY_BIN_COUNT = 2_000
# Low-volume days in a real table can contain a few percent of its frauds and no sampled legitimate row.
_MIN_FRAUD_FRACTION = 0.15
_MIN_FRAUDS = 30
_TIME_WORDS = {"time", "timestamp", "step", "tick", "date", "day", "week", "month", "period", "row", "sequence"}


def detect_label_delay(table: Relation, dataset: Dataset, design_effect: float) -> Thinning | None:
    """Return the most significant decrease in the rate of missed frauds at the end of `table`, or None.

    Missed frauds are labelled late, so the newest rows undercount them. `table` must have the column `alert`.
    """
    return request_label_delay(SharedScan(table), dataset, design_effect)()


def request_label_delay(scan: SharedScan, dataset: Dataset, design_effect: float) -> Deferred[Thinning | None]:
    """Return the deferred result of `detect_label_delay` for the table of `scan`."""
    time_column = dataset.time
    is_time_split = time_column and dataset.spec.data.split == "time"
    min_time, max_time = (compute_time_span(scan.table) if is_time_split else dataset.time_span) or (0, 0)
    if dataset.maturity:
        max_time = min(max_time, dataset.maturity.final_until)
    if time_column is None or min_time >= max_time:
        return lambda: None
    weights = dataset.weights
    in_span_sql = f"time BETWEEN {format_literal(min_time)} AND {format_literal(max_time)}"
    bin_sql = (
        f"CASE WHEN {in_span_sql} THEN {build_time_bin_sql(time_column, min_time, max_time, _DELAY_BIN_COUNT)} END"
    )
    sums = [f"fc_sum({weights.total_sql})", f"fc_sum({weights.total_sql} * {weights.case_sql})"]
    fetch_rows = scan.request_aggregates([[bin_sql, "y", "alert"]], sums, ["max(-time)"])
    return lambda: _find_label_delay(fetch_rows()[0], time_column, (min_time, max_time), design_effect)


def _find_label_delay(
    rows: Sequence[Row], time_column: Column, time_span: tuple[float, float], design_effect: float
) -> Thinning | None:
    """Return the label delay that `rows` show within `time_span`, or None.

    A row has a time bin, a label, an alert, the sums of the weights and of their squares, and the negated first time.
    """
    min_time, max_time = time_span
    cells = np.array(sorted(row for row in rows if None not in row[:3]), float).reshape(-1, 6)
    bin_indexes, labels, alerts, weights, squares, negated_times = cells.T
    _, bin_starts = np.unique(bin_indexes, return_index=True)
    is_missed = (labels == 1) & (alerts == 0)
    summands = [weights * is_missed, weights, weights * labels, squares * is_missed]
    misses, totals, frauds, squared_weights = np.add.reduceat(summands, bin_starts, axis=1)
    start_times = -np.maximum.reduceat(negated_times, bin_starts)
    bin_count = len(totals)
    total_design_effect = design_effect * np.nan_to_num(safe_divide(squared_weights.sum(), misses.sum()), nan=1)
    bins = WindowCounts(misses, totals, np.full(bin_count, total_design_effect), np.ones(bin_count))
    min_p_value = _DELAY_ALPHA
    label_delay = None
    for tail_index in (bin_count - length for length in _TAIL_LENGTHS if 2 * length <= bin_count):
        before = bins[:tail_index].pool_periods()
        after = bins[tail_index:].pool_periods()
        tail_start = start_times[tail_index]
        # More legitimate rows also lower the rate per row, but not the rates per unit of time and per fraud.
        per_time_ratio = safe_divide(after.events * (tail_start - min_time), before.events * (max_time - tail_start))
        per_fraud_ratio = safe_divide(
            after.events * frauds[:tail_index].sum(), before.events * frauds[tail_index:].sum()
        )
        if (
            after.rate < _MAX_DELAY_RATE_RATIO * before.rate
            and np.fmin(per_time_ratio, per_fraud_ratio) < _MAX_DELAY_RATE_RATIO
        ):
            p_value = float(compute_change_p_value(after, before, estimate_dispersion_posterior(bins[:tail_index])))
            if p_value < min_p_value:
                min_p_value = p_value
                since = format_time_bound(tail_start, time_column, max_time - min_time)
                label_delay = Thinning(since, round_sum(before.rate), round_sum(after.rate))
    return label_delay


def find_fraud_only_ranges(dataset: Dataset) -> list[FraudOnlyStretch]:
    """Return, for each time-like column of `dataset`, its largest fraud-only range if that has enough frauds.

    Appending frauds to an extract of other rows creates such a range, and the column then leaks the label.
    """
    numeric_time_columns = [
        column
        for column in dataset.inputs
        if column.kind == "number" and (split_name(column.name) or [""])[-1] in _TIME_WORDS
    ]
    summary = dataset.summary
    # A random run of this many frauds has a probability of exp(-20).
    min_significant_run = 20 / -math.log(summary.frauds / summary.rows)
    ranges = []
    for column in dict.fromkeys([*dataset.time_columns, *numeric_time_columns]):
        min_time, max_time = dataset.table.fetch_aggregates([f"min({column.sql})", f"max({column.sql})"])
        if min_time == max_time:
            continue
        aggregates = [f"min({column.sql})", f"max({column.sql})", "count(*)", "sum(y)"]
        bin_sql = f"CAST({build_time_bin_sql(column, min_time, max_time, _FRAUD_ONLY_BIN_COUNT)} AS INTEGER)"
        # Each row is (bin index, minimum, maximum, row count, fraud count).
        bin_rows = sorted(dataset.table.fetch_grouped([bin_sql], aggregates, f"{column.sql} IS NOT NULL"))
        runs = [
            list(run)
            for is_fraud_only, run in itertools.groupby(bin_rows, lambda row: row[3] == row[4])
            if is_fraud_only
        ]
        largest_run = max(runs, key=lambda run: sum(row[3] for row in run), default=[])
        fraud_count = sum(row[3] for row in largest_run)
        if fraud_count >= max(_MIN_FRAUDS, _MIN_FRAUD_FRACTION * summary.frauds, min_significant_run):
            is_identifier = column.kind == "number" and column not in (dataset.time, *numeric_time_columns)
            bounds = (largest_run[0][1], largest_run[-1][2])
            span = bin_rows[-1][2] - bin_rows[0][1]
            start, end = (None if is_identifier else format_time_bound(bound, column, span) for bound in bounds)
            ranges.append(FraudOnlyStretch(column.name, start, end, fraud_count, fraud_count / summary.frauds))
    return ranges


def build_time_bin_sql(column: Column, min_time: float, max_time: float, bin_count: int) -> str:
    """Return SQL for the index of `column` in about `bin_count` equal-width bins from `min_time` to `max_time`.

    Edges are aligned to days, hours or integers if the bins are wide enough.
    """
    width = (max_time - min_time) / bin_count * (1 + 1e-9)
    units = (DAY, HOUR) if column.kind == "time" else (1,)
    unit = next((unit for unit in units if width * 2 >= unit), None)
    if unit:
        min_time = math.floor(min_time / unit) * unit
        width = math.ceil((max_time - min_time) / bin_count / unit * (1 + 1e-9)) * unit
    return f"floor(({column.sql} - {format_literal(float(min_time))}) / {format_literal(float(width))})"


def format_time_bound(value: float, column: Column, span: float) -> str:
    """Return `value` as text, rounded down to a resolution set by `span`, since it is the time of a single row."""
    if column.kind == "time":
        resolution = next((unit for unit in (DAY, HOUR) if span * 2 >= unit * _DISPLAY_PERIOD_COUNT), 60)
        return format_datetime(value // resolution * resolution)
    decimals = choose_decimals(span, span)
    return format_numeric_time(math.floor(round(value * 10**decimals, 6)) / 10**decimals)
