"""Sums of a column's values, rounded for publication. Every such sum in a result must come from this module.

Values are binned by sign and binary exponent, and each bin's sum is reduced to an interval whose width is half of the
bin's lower bound. The intervals of all sums lie on the same grid, so adding and subtracting sums does not narrow a
value down, as it would if each total were rounded on a grid of its own.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from faircatch.schema.base import round_sum
from faircatch.sql.engine import Row
from faircatch.sql.relation import Relation
from faircatch.sql.shared_scan import Deferred, SharedScan
from faircatch.stats.intervals import Floats
from faircatch.utils.disclosure import may_publish_sum

# Smaller magnitudes count as zero, so that no bin's grid step underflows.
_MIN_MAGNITUDE = "1e-100"
# Keeps a power of two in its own bin on an engine whose logarithm is inexact.
_LOG_TOLERANCE = "1e-9"


class RoundedSums(NamedTuple):
    """Arrays indexed by the keys' codes. `signed` is NaN where withheld; `absolute` sums magnitudes, for shares."""

    signed: Floats
    absolute: Floats


class _Bin(NamedTuple):
    """The rows of one sum that share a sign and a binary exponent. `exponent` is None for zero and null values."""

    sign: int
    exponent: int | None
    row_count: int
    absolute_sum: float
    max_weight: float

    @property
    def grid_step(self) -> float:
        """It scales with the weight, so a row that is alone in its bin has the same interval under any weight."""
        assert self.exponent is not None
        return math.ldexp(self.max_weight, int(self.exponent) - 1)

    @property
    def midpoint(self) -> float:
        """The middle of the grid interval that holds `absolute_sum`."""
        return float((np.floor(round_sum(self.absolute_sum / self.grid_step)) + 0.5) * self.grid_step)


def sum_rounded(table: Relation, column: str, weight: str, key_sets: Sequence[Mapping[str, int]]) -> list[RoundedSums]:
    """Return the rounded sums of `column` times `weight` for each of `key_sets`, from one scan of `table`.

    A key set maps SQL for the codes 0, 1, … to the number of codes. A row with a null code is in no sum.
    """
    return request_rounded_sums(SharedScan(table), column, weight, key_sets)()


def request_rounded_sums(
    scan: SharedScan, column: str, weight: str, key_sets: Sequence[Mapping[str, int]]
) -> Deferred[list[RoundedSums]]:
    """Return the deferred result of `sum_rounded` for the table of `scan`."""
    bin_keys = [f"sign({column})", _build_exponent_sql(column)]
    aggregates = ["count(*)", f"fc_sum(abs({column}) * {weight})"]
    fetch_rows = scan.request_aggregates([[*keys, *bin_keys] for keys in key_sets], aggregates, [f"max({weight})"])
    return lambda: list(map(_build_sums, key_sets, fetch_rows(), strict=True))


def _build_sums(keys: Mapping[str, int], rows: Sequence[Row]) -> RoundedSums:
    """Return the rounded sums of `rows`, each of which has the codes of `keys` and then the fields of a `_Bin`."""
    bins_by_cell = defaultdict(list)
    for row in rows:
        codes = row[: len(keys)]
        if None not in codes:
            bins_by_cell[tuple(map(int, codes))].append(_Bin(*row[len(keys) :]))
    sums = RoundedSums(*np.zeros((2, *keys.values())))
    for cell, bins in bins_by_cell.items():
        sums.signed[cell], sums.absolute[cell] = _round_sum(bins)
    return sums


def build_magnitude_sql(column: str) -> str:
    """Return SQL for the lower bound of the bin of `column`, which replaces its values in a published variance."""
    return f"coalesce(power(2e0, {_build_exponent_sql(column)}), 0e0)"


def _build_exponent_sql(column: str) -> str:
    exponent = f"floor(ln(abs({column})) / ln(2e0) + {_LOG_TOLERANCE})"
    return f"CASE WHEN abs({column}) > {_MIN_MAGNITUDE} THEN {exponent} END"


def _round_sum(bins: Sequence[_Bin]) -> tuple[float, float]:
    """Return the signed and the absolute sum of `bins`, without the decimal digits that the coarsest grid hides."""
    nonzero_bins = [value_bin for value_bin in bins if value_bin.exponent is not None and value_bin.max_weight > 0]
    signed = 0.0
    absolute = 0.0
    if nonzero_bins:
        decimals = -math.floor(math.log10(max(value_bin.grid_step for value_bin in nonzero_bins) / 2))
        signed = round(math.fsum(value_bin.sign * value_bin.midpoint for value_bin in nonzero_bins), decimals)
        absolute = round(math.fsum(value_bin.midpoint for value_bin in nonzero_bins), decimals)
    is_published = may_publish_sum(
        row_count=sum(value_bin.row_count for value_bin in bins),
        nonzero_count=sum(value_bin.row_count for value_bin in nonzero_bins),
    )
    # Adding 0.0 turns -0.0 into 0.0.
    return signed + 0.0 if is_published else math.nan, absolute
