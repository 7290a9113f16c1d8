"""Tests whether columns determine a class: a near-exact functional dependency, as opposed to a correlation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, Mask, safe_divide

# The tolerated errors, as a share of the smaller side of a partition. Real copies have stale or mistyped cells.
_MAX_ERROR_SHARE = 0.05
_MIN_ROWS = 20
_MAX_CLASSES = 12
_MIN_NON_NULL_SHARE = 0.5
_BIN_COUNT = 200
# An indicator's rows would include at least this many of the other side, if it were independent of the partition.
_MIN_EXPECTED_ROWS = 3


def find_determining_columns(x: NDArray[np.float32], codes: Ints, split_index: Ints, weight: Floats) -> set[int]:
    """Return the indices of the columns of `x` that determine a class of `codes`, alone or as a set of indicators.

    Lookups are fitted on the rows of one `split_index` and tested on the others. Rows count by `weight`.
    """
    rows = _SplitRows(split_index, weight)
    indices = set()
    indicators = []
    for index, column in enumerate(x.T):
        ranks = _encode_values(column)
        is_present = ~np.isnan(column)
        # A copy may be null for some rows, or null may be one of its values.
        is_partly_null = _MIN_NON_NULL_SHARE * len(column) <= is_present.sum() < len(column)
        if rows.is_dependent(ranks, codes) or (
            is_partly_null and rows[is_present].is_dependent(ranks[is_present], codes[is_present])
        ):
            indices.add(index)
        elif 1 in (ranks.max(initial=0), ranks[is_present].max(initial=0)):
            indicators += [(index, ranks == rank) for rank in (0, 1)]
    for code in _list_largest_classes(codes) if indicators else ():
        indices |= rows.find_indicator_set(indicators, codes == code)
    return indices


def _encode_values(column: NDArray[np.float32]) -> Ints:
    """Return the dense rank of each value of `column`, or of its quantile bin if `column` has fractional values.

    A measurement that recurs with a customer, such as an income, is not a code for that customer's class.
    """
    values, ranks, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(values) <= _BIN_COUNT or not (values % 1 > 0).any():
        return ranks
    bins = np.where(np.isnan(values), _BIN_COUNT, (np.cumsum(counts) - counts) * _BIN_COUNT // len(column))
    return np.unique(bins, return_inverse=True)[1][ranks]


def _list_largest_classes(codes: Ints) -> Ints:
    """Return up to `_MAX_CLASSES` of `codes` that have at least `_MIN_ROWS` rows, and leave as many other rows."""
    sizes = np.bincount(codes)
    ranked_codes = np.argsort(-sizes, kind="stable")[:_MAX_CLASSES]
    return np.asarray(ranked_codes[np.minimum(sizes, len(codes) - sizes)[ranked_codes] >= _MIN_ROWS])


@dataclass(frozen=True)
class _SplitRows:
    """The `split_index` and `weight` of each row."""

    split_index: Ints
    weight: Floats

    def __getitem__(self, mask: Mask) -> _SplitRows:
        return _SplitRows(self.split_index[mask], self.weight[mask])

    def is_dependent(self, ranks: Ints, codes: Ints) -> bool:
        """Return whether `ranks` determine a class of `codes`, or are a coarser recoding of `codes`."""
        if self._determines_class(ranks, codes):
            return True
        is_coarser = ranks.max(initial=0) < codes.max(initial=0)
        return bool(is_coarser and self._determines_class(codes, ranks))

    def find_indicator_set(self, indicators: list[tuple[int, Mask]], in_class: Mask) -> set[int]:
        """Return the column indices of the `indicators` within one side of `in_class`, if they cover a whole side."""
        indices = set()
        is_determined = False
        for side in (in_class, ~in_class):
            other_share = 1 - side.mean()
            union = np.zeros(len(side), bool)
            for index, indicator in indicators:
                expected_count = other_share * indicator.sum()
                other_count = (indicator & ~side).sum()
                if expected_count >= _MIN_EXPECTED_ROWS and other_count <= _MAX_ERROR_SHARE * expected_count:
                    indices.add(index)
                    union |= indicator
            is_determined |= self._is_near_equal(union, side)
        return indices if is_determined else set()

    def _determines_class(self, keys: Ints, codes: Ints) -> bool:
        """Return whether a held-out lookup of `keys` predicts membership in one of the largest classes of `codes`."""
        largest_codes = _list_largest_classes(codes)
        if not len(largest_codes) or self.split_index.min() == self.split_index.max():
            return False
        class_count = len(largest_codes) + 1
        class_by_code = np.zeros(codes.max() + 1, np.int64)
        class_by_code[largest_codes] = np.arange(1, class_count)
        classes = class_by_code[codes]
        key_count = int(keys.max()) + 1
        predictions = np.zeros(len(keys), np.int64)
        for is_training in (self.split_index == 0, self.split_index == 1):
            cells = keys[is_training] * class_count + classes[is_training]
            votes = sum_by_code(cells, self.weight[is_training], key_count * class_count).reshape(-1, class_count)
            seen_keys = np.flatnonzero(np.bincount(keys[is_training]))
            # An unseen key takes the class of the next key, so that bins of a continuous column are found too.
            next_keys = seen_keys[np.minimum(np.searchsorted(seen_keys, np.arange(key_count)), len(seen_keys) - 1)]
            predictions[~is_training] = votes.argmax(axis=1)[next_keys][keys[~is_training]]
        return any(self._is_near_equal(predictions == index, classes == index) for index in range(1, class_count))

    def _is_near_equal(self, predicted: Mask, actual: Mask) -> bool:
        """Return whether `predicted` differs from `actual` on at most `_MAX_ERROR_SHARE` of its smaller side."""
        smaller_side = min(self.weight @ actual, self.weight @ ~actual)
        return bool(safe_divide(self.weight @ (predicted != actual), smaller_side) <= _MAX_ERROR_SHARE)
