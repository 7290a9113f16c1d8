"""Detects columns of long digit strings, such as phone, account and card numbers, stored as text or as numbers."""

import itertools
import re
import statistics
from collections.abc import Collection, Iterator, Sequence

from faircatch.data.parsing.columns import Column
from faircatch.spec.name_heuristics import (
    is_customer_key_name,
    is_measure_name,
    is_money_name,
    is_possible_identifier_name,
    is_shared_code_name,
    is_telephone_name,
    is_time_name,
)
from faircatch.sql.relation import Relation

_MIN_DIGITS = 8
_DIGIT_STRING = re.compile(r"(?i:tel:|')?[\d\s()+./_\-\u2010-\u2015]+(?i:(x|ext\.?) ?\d+)?")
_NUMERIC_RANGE = re.compile(r"([1-9][\d.]*|0) ?[-\u2010-\u2015/] ?([1-9][\d.]*)|[1-9][\d. ]*000 ?\+")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?")
_SAMPLE_SIZE = 2_000
_SAMPLING_PRIME = 9_973
# With at most this many distinct values, the shape of a distribution is not evidence.
_SMALL_CARDINALITY = 50
_MIN_CLUSTER_SIZE = 5
# The ratio of the 95th percentile to the median is at most 1.9 for uniformly drawn identifiers.
_MIN_QUANTITY_TAIL_RATIO = 2.2
_MAX_UNNAMED_QUANTITY_MEDIAN = 1e9
_MIN_SHAPE_SAMPLE = 200
# (q95 - q75) / (q75 - q50) is 0.8 for a uniform distribution, and 1.44 for a normal one.
_MIN_SMOOTH_TAIL_RATIO = 1.15


def is_long_digit_string(name: str, text: str) -> bool:
    """Return whether `text`, from the column `name`, is a long sequence of digits with optional separators."""
    text = text.strip()
    if not _DIGIT_STRING.fullmatch(text) or _is_numeric_range(text):
        return False
    return sum(map(str.isdecimal, text)) >= _get_min_digits(name)


def has_digit_identifiers(name: str, values: Collection[str]) -> bool:
    """Return whether at least half of the distinct `values` of the text column `name` are long digit strings."""
    return 2 * sum(is_long_digit_string(name, value) for value in values) >= max(len(values), 1)


def has_integer_identifiers(table: Relation, column: Column, max_value: float) -> bool:
    """Return whether the integers of `column`, whose maximum is `max_value`, are identifiers and not quantities."""
    min_identifier = 10 ** (_get_min_digits(column.name) - 1)
    if max_value < min_identifier:
        return False
    count_query = table.filter_rows(f"{column.sql} IS NOT NULL").build_select(
        f"{column.sql} AS cell", "count(*) AS row_count"
    )
    # The remainder orders distinct values pseudo-randomly, and identically on every engine.
    sample = table.engine.fetch_rows(
        f"SELECT * FROM ({count_query} GROUP BY 1) ORDER BY abs(cell) % {_SAMPLING_PRIME}, cell LIMIT {_SAMPLE_SIZE}"
    )
    row_counts = {int(value): int(row_count) for value, row_count in sample}
    if max_value < 1e15 and sum(value < 0 for value in row_counts) > max(0.05 * len(row_counts), 2):
        return False
    for cluster in _split_by_magnitude(sorted(value for value in row_counts if value > 0)):
        is_large = len(cluster) >= min(_MIN_CLUSTER_SIZE, len(row_counts) / 2)
        if is_large and statistics.median(cluster) >= min_identifier:
            is_repeated = sum(row_counts[value] for value in cluster) >= 2 * len(cluster)
            if _is_identifier_cluster(column.name, cluster, is_repeated=is_repeated):
                return True
    return False


def _get_min_digits(name: str) -> int:
    """Return the minimum digit count of an identifier in the column `name`."""
    if is_telephone_name(name):
        return _MIN_DIGITS - 1
    return _MIN_DIGITS + 1 if is_shared_code_name(name) else _MIN_DIGITS


def _is_numeric_range(text: str) -> bool:
    """Return whether `text` is a range such as 10000-19999, 2024/2025 or 10 000 000+."""
    match = _NUMERIC_RANGE.fullmatch(text)
    if not match or match[1] is None:
        return bool(match)
    low, high = (int(bound.replace(".", "")) for bound in match.groups())
    return low < high and (high % 100 in (0, 99) or high - low <= 10)


def _split_by_magnitude(values: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yield the runs of the sorted, positive `values` that gaps of more than a factor of 10 separate."""
    gap_indexes = [index for index in range(1, len(values)) if values[index] > 10 * values[index - 1]]
    for start, end in itertools.pairwise([0, *gap_indexes, len(values)] if values else []):
        yield values[start:end]


def _is_identifier_cluster(name: str, values: Sequence[int], *, is_repeated: bool) -> bool:
    """Return whether the long, sorted, distinct `values` are identifiers. `is_repeated` is whether they recur."""
    median = statistics.median(values)
    # Round amounts, sizes in bytes, and missing-value sentinels such as 99999998.
    if 2 * sum(value % 100 == 0 or value % 1024 == 0 or "999999" in str(value) for value in values) > len(values):
        return False
    is_quantity_name = is_measure_name(name) or is_money_name(name)
    if not is_quantity_name and (is_possible_identifier_name(name) or is_customer_key_name(name)):
        return True
    if is_telephone_name(name):
        return True
    if _are_timestamps(name, values):
        return False
    is_fixed_width = len(str(values[0])) == len(str(values[-1]))
    if is_quantity_name:
        return is_repeated and is_fixed_width and median >= 1e8
    if _has_smooth_tail(values) and not (is_fixed_width and median >= 1e8):
        return False
    if median >= _MAX_UNNAMED_QUANTITY_MEDIAN or (is_repeated and len(values) <= _SMALL_CARDINALITY):
        return True
    return values[int(0.95 * len(values))] < _MIN_QUANTITY_TAIL_RATIO * median


def _has_smooth_tail(values: Sequence[int]) -> bool:
    """Return whether the density of the sorted `values` falls off above the median, as that of a quantity does.

    Identifiers are uniform within each prefix, with gaps between prefixes.
    """
    if len(values) < _MIN_SHAPE_SAMPLE:
        return False
    low, median, upper_quartile, high = (int(level * len(values)) for level in (0.05, 0.5, 0.75, 0.95))
    max_gap = max(later - earlier for earlier, later in itertools.pairwise(values[low:high]))
    tail_ratio = (values[high] - values[upper_quartile]) / (values[upper_quartile] - values[median])
    return tail_ratio > _MIN_SMOOTH_TAIL_RATIO and max_gap < 0.15 * (values[high] - values[low])


def _are_timestamps(name: str, values: Sequence[int]) -> bool:
    """Return whether the sorted `values` are dates such as 20250131, or epoch times from 2001 to 2033 in any unit."""
    if all(_COMPACT_DATE.fullmatch(str(value)) for value in values):
        return True
    is_in_range = any(1e9 * unit <= values[0] and values[-1] < 2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    return is_in_range and (len(values) > _SMALL_CARDINALITY or is_time_name(name) or is_measure_name(name))
