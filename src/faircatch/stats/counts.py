"""Row counts with the sums of their weights, so that no statistic needs a separate weight parameter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from faircatch.stats.intervals import Floats, Rate, broadcast_floats, safe_divide


@dataclass(frozen=True)
class Counts:
    """Weighted counts, as arrays of one shape.

    Attributes:
        rows: The unweighted row count.
        weighted: The sum of the weights.
        squared: The sum of the squared weights.
        max_weight: The maximum weight that one more row could have.
    """

    rows: Floats
    weighted: Floats
    squared: Floats
    max_weight: Floats

    @classmethod
    def from_row_counts(cls, rows: ArrayLike, weight: ArrayLike = 1.0) -> Counts:
        """Return the counts of `rows` rows that all have the same `weight`."""
        rows, weight = broadcast_floats(rows, weight)
        return cls(rows, rows * weight, rows * weight**2, weight)

    def __getitem__(self, index: Any) -> Counts:
        return Counts(self.rows[index], self.weighted[index], self.squared[index], self.max_weight[index])

    def __add__(self, other: Counts) -> Counts:
        max_weight = np.maximum(self.max_weight, other.max_weight)
        return Counts(self.rows + other.rows, self.weighted + other.weighted, self.squared + other.squared, max_weight)

    def scale_weights(self, factor: float) -> Counts:
        """Return a copy with every row's weight multiplied by `factor`."""
        return Counts(self.rows, self.weighted * factor, self.squared * factor**2, self.max_weight * factor)

    def sum(self, axis: int | tuple[int, ...] | None = None) -> Counts:
        """Return the sum over `axis`, as in NumPy. `max_weight` comes from the non-empty cells, if there are any."""
        observed_max = np.where(self.rows > 0, self.max_weight, 0).max(axis)
        max_weight = np.where(observed_max > 0, observed_max, self.max_weight.max(axis))
        rows, weighted, squared = (np.asarray(values.sum(axis)) for values in (self.rows, self.weighted, self.squared))
        return Counts(rows, weighted, squared, max_weight)

    @property
    def effective_size(self) -> Floats:
        """Kish's effective sample size."""
        kish_size = safe_divide(self.weighted**2, self.squared)
        return np.where(kish_size < self.rows * (1 - 1e-9), kish_size, self.rows)

    def compute_rate(self, failures: Counts, design_effect: ArrayLike = 1.0) -> Rate:
        """Return the weighted rate self / (self + `failures`). `design_effect` inflates its variance."""
        success_count, success_weight = self._compute_effective_rows()
        failure_count, failure_weight = failures._compute_effective_rows()
        return Rate.from_counts(
            success_count,
            success_count + failure_count,
            design_effect,
            failure_weight / success_weight,
            np.maximum(self.max_weight / success_weight, 1),
            np.maximum(failures.max_weight / failure_weight, 1),
        )

    @property
    def effective_weight(self) -> Floats:
        """The weight per effective row, or `max_weight` for an empty cell."""
        return self._compute_effective_rows()[1]

    def _compute_effective_rows(self) -> tuple[Floats, Floats]:
        """Return `effective_size` and `effective_weight`."""
        size = self.effective_size
        return size, np.where(self.rows > 0, safe_divide(self.weighted, size), self.max_weight)
