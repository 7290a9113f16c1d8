"""Classifies rows by label maturity, and splits a monitor's rows into reference and monitored ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from faircatch.data.dataset.plan import LoadPlan
from faircatch.data.parsing.columns import Column
from faircatch.errors import DataError
from faircatch.spec.model import Spec
from faircatch.spec.times import convert_to_local_time, parse_age, parse_timestamp
from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count

# The values of the column `label_status`.
FINAL = 0
IMMATURE = 1
AFTER_CUTOFF = 2
USABLE_TIME = f"NOT no_time AND label_status <> {AFTER_CUTOFF}"
# Time outliers are at most this share of the rows, and more than _OUTLIER_GAP_BINS bins from the other rows.
_MAX_OUTLIER_SHARE = 0.001
_OUTLIER_GAP_BINS = 8
_BIN_COUNT = 100
_MIN_TAIL_PROBABILITY = 1e-6


@dataclass(frozen=True)
class LabelMaturity:
    """The time cutoffs of a load. Labels are final up to `final_until`, and rows after `as_of` are excluded.

    `since` is the end of a monitor's reference, if it is defined by time.
    """

    as_of: float
    final_until: float
    since: float | None


class _TimeBin(NamedTuple):
    bin_index: float
    row_count: int
    min_time: float
    max_time: float


def derive_label_status(
    table: Relation, spec: Spec, time: Column | None, plan: LoadPlan
) -> tuple[Relation, LabelMaturity | None]:
    """Return `table` with `label_status`, and the cutoffs that `spec` implies for `time`, if any.

    A monitor with `since` also gets the column `in_reference`.
    """
    data = spec.data
    if time is None or not (data.maturity or data.as_of or plan.is_monitoring):
        return table.derive_columns({"label_status": f"{FINAL} + 0"}), None
    is_datetime = time.kind == "time"
    if not table.has_rows("time IS NOT NULL"):
        raise DataError(
            f"No row has a time in {time.name}. Check that the export finished, or name another with --time."
        )
    since = None
    # Wall-clock times repeat when daylight saving ends, so rows are compared by Unix time.
    instant = time.instant or "time"
    if plan.is_monitoring and spec.monitor.since:
        cutoff = parse_timestamp(
            spec.monitor.since, "since", time.name, is_datetime=is_datetime, timezone=time.timezone
        )
        table = table.derive_columns({"in_reference": f"{instant} < {format_literal(cutoff)}"})
        since = convert_to_local_time(cutoff, time.timezone)
    if data.as_of:
        cutoff = parse_timestamp(data.as_of, "as_of", time.name, is_datetime=is_datetime, timezone=time.timezone)
        is_after_cutoff = f"{instant} > {format_literal(cutoff)}"
        as_of = convert_to_local_time(cutoff, time.timezone)
    else:
        span = compute_time_span(table)
        assert span is not None
        as_of = span[1]
        is_after_cutoff = f"time > {format_literal(as_of)}"
    final_until = as_of - parse_age(data.maturity or "0", time.name, is_datetime=is_datetime)
    branches = f"WHEN {is_after_cutoff} THEN {AFTER_CUTOFF}"
    if final_until < as_of:
        branches += f" WHEN time > {format_literal(final_until)} THEN {IMMATURE}"
    table = table.derive_columns({"label_status": f"CASE {branches} ELSE {FINAL} END"})
    return table, LabelMaturity(as_of, final_until, since)


def validate_reference_split(table: Relation) -> None:
    """Raise DataError unless `table` has usable rows both in the reference and outside it."""
    aggregates = [build_count_sql("in_reference"), build_count_sql("NOT in_reference")]
    reference_count, monitored_count = table.fetch_aggregates(aggregates, f"passes_filter AND {USABLE_TIME}")
    if not (reference_count and monitored_count):
        raise DataError(
            f"The reference has {format_count(reference_count, 'usable row')}, and {monitored_count:,} are left to "
            "monitor. Both need rows with a time: check --since or --reference, and any --as-of or --where."
        )


def validate_saved_filter(table: Relation, condition: str) -> None:
    """Raise DataError if a saved model's `condition` excludes an improbably long run of the latest rows of `table`."""
    usable = table.filter_rows(USABLE_TIME)
    start, end = compute_time_span(usable) or (0, 0)
    if start == end:
        return
    bucket = f"floor((time - {format_literal(start)}) / {format_literal((end - start) / _BIN_COUNT)})"
    in_span = f"time BETWEEN {format_literal(start)} AND {format_literal(end)}"
    buckets = sorted(usable.fetch_grouped([bucket], [build_count_sql("passes_filter"), "count(*)"], in_span))
    passing_indexes = [index for index, (_, passing_count, _) in enumerate(buckets) if passing_count]
    if not passing_indexes:
        return
    tail = buckets[passing_indexes[-1] + 1 :]
    tail_count = sum(row_count for *_, row_count in tail)
    _, passing_counts, row_counts = zip(*buckets, strict=True)
    pass_rate = sum(passing_counts) / (sum(row_counts) - tail_count)
    longest_gap = max((later - earlier for earlier, later in pairwise(passing_indexes)), default=0)
    if len(tail) > longest_gap and (1 - pass_rate) ** tail_count < _MIN_TAIL_PROBABILITY:
        raise DataError(
            f"The saved model's condition ({condition}) excludes the latest {format_count(tail_count, 'row')}, so they "
            "would not be monitored. Give --where true to monitor every row, or --where with another condition."
        )


def compute_time_span(table: Relation) -> tuple[float, float] | None:
    """Return the minimum and maximum `time` of `table` without outliers such as a mistyped year, or None if empty."""
    min_time, max_time, row_count = table.fetch_aggregates(["min(time)", "max(time)", "count(time)"])
    while row_count and min_time < max_time:
        bin_width = (max_time - min_time) / _BIN_COUNT
        bin_sql = f"floor((time - {format_literal(min_time)}) / {format_literal(bin_width)})"
        in_span = f"time BETWEEN {format_literal(min_time)} AND {format_literal(max_time)}"
        rows = table.fetch_grouped([bin_sql], ["count(*)", "min(time)", "max(time)"], in_span)
        bins = [_TimeBin(*row) for row in sorted(rows)]
        max_outlier_count = row_count * _MAX_OUTLIER_SHARE
        first_bin = _skip_outliers(bins, max_outlier_count)
        last_bin = _skip_outliers(bins[::-1], max_outlier_count)
        if (first_bin.min_time, last_bin.max_time) == (min_time, max_time):
            break
        min_time = first_bin.min_time
        max_time = last_bin.max_time
    return (min_time, max_time) if row_count else None


def _skip_outliers(bins: Sequence[_TimeBin], max_outlier_count: float) -> _TimeBin:
    """Return the first of `bins` after any leading outliers: at most `max_outlier_count` rows followed by a gap."""
    first_inlier = bins[0]
    skipped_count = 0
    for current_bin, next_bin in pairwise(bins):
        skipped_count += current_bin.row_count
        if skipped_count > max_outlier_count:
            break
        if abs(next_bin.bin_index - current_bin.bin_index) > _OUTLIER_GAP_BINS:
            first_inlier = next_bin
    return first_inlier
