"""Validates the history table, since an incomplete or inconsistent one silently gives wrong window features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp

from faircatch.data.features import functions
from faircatch.data.features.plan import FeaturePlan
from faircatch.data.parsing.columns import Column
from faircatch.data.sources.history import History
from faircatch.errors import DataError, SpecError
from faircatch.spec.times import DAY, HOUR
from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, format_number
from faircatch.utils.progress import log

_PARTIAL_HISTORY_ADVICE = "If no other earlier rows exist, pass --partial-history."
# A table may contain only new keys if it has at most this many, or if keys repeat so rarely that it is this probable.
_MAX_NEW_KEY_COUNT = 50
_MIN_ALL_NEW_PROBABILITY = 1e-6
# A gap between independent arrivals exceeds 10 mean gaps with probability 5e-5.
_MAX_MEAN_GAPS = 10
_GAP_BUCKET_COUNT = 1_000
# A gap before the new rows is an error only if it also exceeds this fraction of the window.
_MAX_GAP_FRACTION = 0.1
# A history shorter than two weeks may not include the downtime of nights and long weekends.
_MIN_SPAN_WITH_DOWNTIME = 14 * DAY
_MAX_DOWNTIME = 4 * DAY
# An unbounded window has no length to cover, so the history must span this fraction of the new rows' span.
_MIN_UNBOUNDED_FRACTION = 0.1
# A history is sparse if both its row count and its row rate are below this fraction of the new rows'.
_MIN_DENSITY_FRACTION = 0.1
_MIN_ROWS_FOR_DENSITY = 100
# Over a shorter span, a peak hour would look like a higher rate.
_MIN_RATE_SPAN = 20 * HOUR
_MIN_ROWS_FOR_RATE = 30
_MIN_RATE_RATIO = 0.15
_MAX_SMALL_BATCH_ROWS = 10
_MIN_FILTERED_KEY_OVERLAP = 0.95
_FALSE_MATCH_RATE = 0.005
_MAX_DUPLICATED_DISTINCT_FRACTION = 0.55


class _Gap(NamedTuple):
    """The time between two consecutive rows, and the time of the later one."""

    length: float
    end: float


@dataclass(frozen=True)
class _TimeRange:
    """The row count, and the first and last time, of the history or of the new rows."""

    row_count: int
    start: float
    end: float

    @property
    def span(self) -> float:
        return self.end - self.start


def validate_history(plan: FeaturePlan, table: Relation, history: History | None) -> None:
    """Raise DataError if `history` is invalid for the windows of `plan`. `table` has the column `is_history`."""
    if history is None or history.rows is None:
        return
    windows = [window for feature in plan.features for window in feature.lineage.windows]
    time_column = plan.reader.read_inferred(str(plan.time_column))
    time_sql = time_column.instant or time_column.sql
    aggregates = ["count(*)", f"count({time_sql})", f"min({time_sql})", f"max({time_sql})"]
    totals = {is_history: values for is_history, *values in table.fetch_grouped(["is_history"], aggregates)}
    if False not in totals or not totals[False][1]:
        return
    is_small_batch = totals[False][0] <= _MAX_SMALL_BATCH_ROWS
    if True not in totals:
        problem = "The history has no rows, so the first rows would have empty windows."
        if is_small_batch:
            log.warning(problem)
        else:
            _reject_unless_partial(history, problem)
        return
    history_range = _TimeRange(*totals[True][1:])
    new_range = _TimeRange(*totals[False][1:])
    _validate_times(time_column.name, totals[True][0], history_range, new_range)
    keys = [key.unnest() for window in windows for key in window.args.get("partition_by") or ()]
    key_names = [key.name for key in keys if isinstance(key, exp.Column) and key.name in plan.reader.names]
    key_overlaps = [_validate_keys(plan, table, history, name) for name in dict.fromkeys(key_names)]
    _validate_values(plan, table, history)
    _validate_duplicates(plan, table, history)
    # A history filtered to the new rows' keys has fewer rows and longer gaps than a full table.
    is_filtered_by_key = max(key_overlaps, default=0) >= _MIN_FILTERED_KEY_OVERLAP
    if is_filtered_by_key and is_small_batch:
        return
    lookback = max(map(_get_lookback, windows))
    gaps = _find_gaps(table, time_sql, history_range)
    max_gap = _estimate_max_gap(gaps, history_range)
    _validate_start(history, time_column, history_range, new_range, lookback, max_gap)
    if any(key_overlaps) or not key_names:
        _validate_end(history, time_column, history_range, new_range, lookback, max_gap)
    _validate_continuity(history, time_column, gaps, history_range, new_range, lookback)
    _validate_density(history, history_range, new_range)
    _validate_rate(history, time_column, history_range, new_range, is_filtered_by_key=is_filtered_by_key)


def _reject_unless_partial(history: History, problem: str) -> None:
    """Raise DataError with the message `problem`, unless `history` is declared partial."""
    if not history.is_partial:
        raise DataError(f"{problem} {_PARTIAL_HISTORY_ADVICE}")


def _validate_times(name: str, row_count: int, history_range: _TimeRange, new_range: _TimeRange) -> None:
    """Raise DataError if the history's time column `name` is mostly null, or if it overlaps `new_range`."""
    if missing_count := row_count - history_range.row_count:
        problem = f"{name} is empty in {missing_count:,} of the history's {format_count(row_count, 'row')}"
        if 2 * missing_count > row_count:
            raise DataError(f"{problem}, and windows skip rows with no time. Export the history with its times.")
        log.warning(f"{problem}. Windows skip those rows.")
    if history_range.end > new_range.start:
        raise DataError(
            "The history runs past the first new row, so some rows could be counted twice. "
            "Give as history only the rows from before the new ones."
        )


def _validate_keys(plan: FeaturePlan, table: Relation, history: History, name: str) -> float:
    """Return the fraction of history keys that recur in the new rows. Raise DataError if `name` differs in format."""
    key = plan.reader.read_key(name)
    key_counts = table.filter_rows(f"{key} IS NOT NULL").build_select(
        f"{key} AS window_key",
        f"{build_count_sql('is_history')} AS history_count",
        f"{build_count_sql('NOT is_history')} AS new_count",
    )
    normalised_key = "fc_remove(fc_remove(fc_lower(window_key), '[ +()_{}./:-]'), '^0+')"
    key_variants = (
        f"(SELECT sum(history_count) AS history_rows, {build_count_sql('history_count > 0')} AS history_keys, "
        f"{build_count_sql('new_count > 0')} AS new_keys, "
        f"{build_count_sql('history_count > 0 AND new_count > 0')} AS shared_keys "
        f"FROM ({key_counts} GROUP BY 1) GROUP BY {normalised_key})"
    )
    aggregates = [
        f"coalesce(sum({column}), 0)" for column in ("history_rows", "history_keys", "new_keys", "shared_keys")
    ]
    aggregates.append(build_count_sql("shared_keys = 0 AND history_keys > 0 AND new_keys > 0"))
    aggregates.append(build_count_sql("history_keys > 1 OR new_keys > 1"))
    row_count, history_count, new_count, shared_count, near_match_count, collision_count = map(
        int, Relation(table.engine, key_variants).fetch_aggregates(aggregates)
    )
    if new_count and not history_count:
        raise DataError(f"{name} is empty in every row of the history. Export the history with its keys.")
    # Near matches within one table are distinct keys, as is a small fraction relative to the exact matches.
    max_false_match_count = collision_count + (math.ceil(_FALSE_MATCH_RATE * shared_count) if shared_count >= 10 else 0)
    if near_match_count > max_false_match_count and not (history.is_partial and near_match_count < shared_count):
        raise DataError(
            f"{name} is written differently in the history: {near_match_count:,} of the table's "
            f"{format_count(new_count, 'key')} would match only if leading zeros, case and punctuation were ignored. "
            "Export both tables with the keys as text, written the same way."
        )
    if near_match_count > collision_count:
        log.warning(
            f"{name}: {format_count(near_match_count, 'key')} nearly matched the history, and had empty windows."
        )
    if new_count and not shared_count:
        problem = f"The history has none of the table's {format_count(new_count, 'value')} of {name}"
        if new_count > _MAX_NEW_KEY_COUNT and (history_count / row_count) ** new_count < _MIN_ALL_NEW_PROBABILITY:
            _reject_unless_partial(history, f"{problem}. Check that it is the right table, with the same keys.")
        log.warning(f"{problem}, so those rows have empty windows.")
    return shared_count / max(history_count, 1)


def _validate_values(plan: FeaturePlan, table: Relation, history: History) -> None:
    """Raise DataError if a column that the windows read is mostly non-null in the new rows and null in `history`."""
    required_names = set(map(plan.reader.names.resolve_name, history.required_columns))
    columns = [column for column in plan.reader.columns.values() if column.name in required_names]
    aggregates = ["count(*)", *(f"count({column.sql})" for column in columns)]
    counts = {is_history: values for is_history, *values in table.fetch_grouped(["is_history"], aggregates)}
    for column, history_count, new_count in zip(columns, counts[True][1:], counts[False][1:], strict=True):
        if not history_count and 2 * new_count > counts[False][0]:
            problem = f"{column.name} is empty in every row of the history. Export the history with its values."
            _reject_unless_partial(history, problem)


def _validate_duplicates(plan: FeaturePlan, table: Relation, history: History) -> None:
    """Raise DataError if most rows of `history` are duplicates, and none of the new rows is."""
    required_names = set(map(plan.reader.names.resolve_name, history.required_columns))
    row_hash = table.engine.build_hash_sql(
        [column.sql for column in plan.reader.columns.values() if column.name in required_names]
    )
    counts = {
        is_history: (row_count, distinct_count)
        for is_history, row_count, distinct_count in table.fetch_grouped(
            ["is_history"], ["count(*)", f"count(DISTINCT {row_hash})"]
        )
    }
    row_count, distinct_count = counts[True]
    new_count, new_distinct_count = counts[False]
    if (
        new_distinct_count == new_count > _MAX_SMALL_BATCH_ROWS
        and distinct_count <= _MAX_DUPLICATED_DISTINCT_FRACTION * row_count
    ):
        raise DataError(
            f"Only {distinct_count:,} of the history's {row_count:,} rows differ in the columns that the windows read, "
            "so they would be counted more than once. Remove the duplicates."
        )


def _get_lookback(window: exp.Window) -> float:
    """Return the start offset of `window`, in the time column's units. The translator has validated its frame."""
    start = window.args["spec"].args["start"]
    if isinstance(start, str):
        return math.inf
    parse_bound = functions.parse_interval_seconds if isinstance(start, exp.Interval) else functions.parse_constant
    return parse_bound(start, SpecError)


def _find_gaps(table: Relation, time_sql: str, history_range: _TimeRange) -> list[_Gap]:
    """Return the history's gaps between buckets of `time_sql`, longest first."""
    if not history_range.span:
        return []
    bucket_width = format_literal(history_range.span / _GAP_BUCKET_COUNT)
    bucket = f"floor(({time_sql} - {format_literal(history_range.start)}) / {bucket_width})"
    buckets = sorted(
        table.fetch_grouped(
            [bucket], [f"min({time_sql})", f"max({time_sql})"], f"is_history AND {time_sql} IS NOT NULL"
        )
    )
    return sorted((_Gap(start - end, start) for (_, _, end), (_, start, _) in pairwise(buckets)), reverse=True)


def _estimate_max_gap(gaps: Sequence[_Gap], history_range: _TimeRange) -> float:
    """Return the longest expected gap between consecutive rows, from the observed `gaps`, longest first."""
    return float(max(gaps[0].length if gaps else 0.0, _MAX_MEAN_GAPS * history_range.span / history_range.row_count))


def _validate_start(
    history: History,
    time_column: Column,
    history_range: _TimeRange,
    new_range: _TimeRange,
    lookback: float,
    max_gap: float,
) -> None:
    """Raise DataError if the history starts less than `lookback` before the new rows, allowing for `max_gap`."""
    required_span = lookback if math.isfinite(lookback) else _MIN_UNBOUNDED_FRACTION * new_range.span
    actual_span = new_range.start - history_range.start
    if actual_span < required_span and actual_span + max_gap <= required_span:
        lookback_text = _format_duration(lookback, time_column) if math.isfinite(lookback) else "over all earlier rows"
        _reject_unless_partial(
            history,
            f"The history starts {_format_duration(actual_span, time_column)} before the first new row, "
            f"but a window looks back {lookback_text}. Give a history that covers it.",
        )


def _validate_end(
    history: History,
    time_column: Column,
    history_range: _TimeRange,
    new_range: _TimeRange,
    lookback: float,
    max_gap: float,
) -> None:
    """Raise DataError if the gap between the history and the new rows is long relative to `max_gap` and `lookback`."""
    gap = new_range.start - history_range.end
    if gap <= 2 * max_gap:
        return
    problem = (
        f"The history ends {_format_duration(gap, time_column)} before the first new row. Add the rows in between: "
        "without them the window features are wrong."
    )
    may_be_downtime = (
        time_column.kind == "time" and history_range.span < _MIN_SPAN_WITH_DOWNTIME and gap <= _MAX_DOWNTIME
    )
    if gap > _MAX_GAP_FRACTION * (lookback if math.isfinite(lookback) else history_range.span) and not may_be_downtime:
        _reject_unless_partial(history, problem)
    log.warning(problem)


def _validate_density(history: History, history_range: _TimeRange, new_range: _TimeRange) -> None:
    """Raise DataError if the row count and row rate of `history_range` are so low that it is probably a sample."""
    min_row_count = _MIN_DENSITY_FRACTION * new_range.row_count
    is_sparse = history_range.row_count * new_range.span <= min_row_count * (new_range.start - history_range.start)
    if new_range.row_count >= _MIN_ROWS_FOR_DENSITY and history_range.row_count < min_row_count and is_sparse:
        _reject_unless_partial(
            history,
            f"The history has {format_count(history_range.row_count, 'row')}, far fewer for its time span than the "
            f"{new_range.row_count:,} new ones. Give every earlier row, not a sample.",
        )


def _validate_continuity(
    history: History,
    time_column: Column,
    gaps: Sequence[_Gap],
    history_range: _TimeRange,
    new_range: _TimeRange,
    lookback: float,
) -> None:
    """Raise DataError if the longest of the history's `gaps` is an outlier within `lookback` of the first new row."""
    if not gaps:
        return
    longest_gap, *other_gaps = gaps
    min_length = max(
        2 * _estimate_max_gap(other_gaps, history_range), _MAX_GAP_FRACTION * min(lookback, history_range.span)
    )
    if time_column.kind == "time":
        min_length = max(min_length, _MAX_DOWNTIME)
    if longest_gap.length > min_length and longest_gap.end > new_range.start - lookback:
        _reject_unless_partial(
            history,
            f"The history has no rows for {_format_duration(longest_gap.length, time_column)}, ending "
            f"{_format_duration(new_range.start - longest_gap.end, time_column)} before the first new row. "
            "Add those rows.",
        )


def _validate_rate(
    history: History, time_column: Column, history_range: _TimeRange, new_range: _TimeRange, *, is_filtered_by_key: bool
) -> None:
    """Raise DataError if the history's row rate is far below the new rows'. Only warn if `is_filtered_by_key`."""
    if (
        time_column.kind != "time"
        or new_range.span < _MIN_RATE_SPAN
        or new_range.row_count < _MIN_ROWS_FOR_RATE
        or not history_range.span
    ):
        return
    rate_ratio = (history_range.row_count / history_range.span) / (new_range.row_count / new_range.span)
    if rate_ratio < _MIN_RATE_RATIO:
        problem = f"The history has {rate_ratio:.1%} as many rows a day as the new table. It must not be a sample."
        if is_filtered_by_key:
            log.warning(problem)
        else:
            _reject_unless_partial(history, problem)


def _format_duration(duration: float, time_column: Column) -> str:
    if time_column.kind != "time":
        return f"{format_number(duration)} of {time_column.name}"
    units = {"days": DAY, "hours": HOUR, "minutes": 60}
    unit, seconds = next(((unit, size) for unit, size in units.items() if duration >= 2 * size), ("seconds", 1))
    return f"{duration / seconds:,.1f}".removesuffix(".0") + f" {unit}"
