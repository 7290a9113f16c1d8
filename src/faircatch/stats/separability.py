"""Class separability of one feature: the cross-validated balanced accuracy of a histogram classifier."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, safe_divide

MIN_CLASS_SIZE = 10
_MAX_BINS = 512


@dataclass(frozen=True)
class BalancedClasses:
    """The rows of the classes that are large enough to test, with weights that sum to 1 in each class.

    `rows` holds their indexes in the input, `codes` their renumbered classes, and `sizes` the row count of each class.
    """

    rows: Ints
    codes: Ints
    split_index: Ints
    weight: Floats
    sizes: Ints

    @classmethod
    def from_codes(
        cls, codes: Ints, split_index: Ints, weight: Floats, max_classes: int | None = None
    ) -> BalancedClasses:
        """Return the `max_classes` classes in `codes` with the largest total `weight` and `MIN_CLASS_SIZE` rows."""
        sizes = np.bincount(codes)
        ranked_codes = np.argsort(-np.bincount(codes, weight), kind="stable")
        selected_codes = np.sort(ranked_codes[sizes[ranked_codes] >= MIN_CLASS_SIZE][:max_classes])
        rows = np.flatnonzero(np.isin(codes, selected_codes))
        dense_codes = np.searchsorted(selected_codes, codes[rows])
        balanced_weight = weight[rows] / np.bincount(dense_codes, weight[rows])[dense_codes]
        return cls(rows, dense_codes, split_index[rows], balanced_weight, sizes[selected_codes])

    def __len__(self) -> int:
        return len(self.sizes)

    def compute_balanced_accuracy(self, predictions: Ints) -> float:
        """Return the balanced accuracy of `predictions`, which has one class code for each of `rows`."""
        return float(np.average(predictions == self.codes, weights=self.weight))

    def compute_max_standard_error(self) -> float:
        """Return an upper bound on the standard error of a balanced accuracy on these rows."""
        return float(np.sqrt((self.weight**2).sum()) / 2 / len(self))


def rank_values(values: NDArray[np.float32]) -> Ints:
    """Return the dense ranks of `values`, with NaN ranked last. The ranks can be reused for every target."""
    return np.unique(values, return_inverse=True)[1]


def compute_histogram_accuracy(ranks: Ints, classes: BalancedClasses) -> float | None:
    """Return the two-fold balanced accuracy of predicting `classes` by the majority class in each bin of `ranks`.

    Bins have equal class-balanced weight, and a value with at least half a bin's weight gets its own bin. This resolves
    a narrow mode of a rare class, which equal-width or unweighted quantile bins would not. One class gives None.
    """
    class_count = len(classes)
    if class_count < 2:
        return None
    ranks = ranks[classes.rows]
    bin_count = int(np.clip(classes.sizes.min() * class_count // 12, max(4, 2 * class_count), _MAX_BINS))
    predictions = np.zeros(len(ranks), np.int64)
    for split_index in (0, 1):
        is_training = classes.split_index == split_index
        training_weight = classes.weight[is_training]
        mass = sum_by_code(ranks[is_training], training_weight, int(ranks.max()) + 1)
        mass = np.nan_to_num(safe_divide(mass, mass.sum())) * bin_count
        has_own_bin = mass >= 0.5
        crosses_edge = np.diff(np.floor(np.cumsum(mass) - mass / 2), prepend=0) > 0
        is_bin_start = crosses_edge | has_own_bin | np.roll(has_own_bin, 1)
        bin_indexes = np.cumsum(is_bin_start)[ranks]
        cell_count = (bin_indexes.max() + 1) * class_count
        cell_indexes = bin_indexes[is_training] * class_count + classes.codes[is_training]
        votes = np.bincount(cell_indexes, training_weight, cell_count)
        predictions[~is_training] = votes.reshape(-1, class_count).argmax(axis=1)[bin_indexes[~is_training]]
    return classes.compute_balanced_accuracy(predictions)
