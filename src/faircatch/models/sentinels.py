"""Detects sentinel values that may encode missing data, since an XGBoost file omits the `missing` parameter."""

from collections.abc import Mapping
from dataclasses import dataclass

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.features.plan import FeatureColumn
from faircatch.errors import ModelError
from faircatch.schema.data import MODEL_INPUT
from faircatch.stats.intervals import Floats, Mask

_ALWAYS_SENTINELS = (-999, -9_999, -99_999, -999_999)
# These are also valid values, so they are sentinels only when isolated from the rest of their column.
_SENTINELS_IF_ISOLATED = (-1, -9, -99, 999, 9_999, 99_999, 999_999)


@dataclass(frozen=True)
class Splits:
    """The numeric splits on one feature. A value below the threshold goes left."""

    thresholds: Floats
    missing_goes_left: Mask

    def differs_from_missing(self, value: float) -> bool:
        """Return whether any split sends `value` in the opposite direction to a missing value."""
        return bool(((value < self.thresholds) != self.missing_goes_left).any())

    def was_number_in_training(self, value: float, nearest: float) -> bool:
        """Return whether a split separates `value` from the `nearest` other value, which proves it was not missing."""
        if value > 0:
            return value in self.thresholds
        # Without missing values in training, every split sends them right.
        upper_bound = min(value + 1, nearest) if self.missing_goes_left.any() else nearest
        return bool(((value < self.thresholds) & (self.thresholds <= upper_bound) & ~self.missing_goes_left).any())


def reject_ambiguous_sentinels(splits: Mapping[int, Splits], dataset: Dataset) -> None:
    """Raise ModelError if the scores depend on whether a sentinel is missing. `splits` is keyed by feature index.

    Features that the spec of `dataset` declares are not checked.
    """
    undeclared_indices = [
        index for index in splits if dataset.spec.features[dataset.features[index].name].why == MODEL_INPUT
    ]
    bounds = [(index, function) for index in undeclared_indices for function in ("min", "max")]
    aggregates = [f"{function}({dataset.features[index].column})" for index, function in bounds]
    feature_by_sentinel: dict[float, FeatureColumn] = {}
    numeric_values = set()
    extremes = dataset.table.fetch_aggregates(aggregates) if bounds else ()
    for (index, function), value in zip(bounds, extremes, strict=True):
        feature = dataset.features[index]
        if value not in (*_ALWAYS_SENTINELS, *_SENTINELS_IF_ISOLATED) or (value < 0) != (function == "min"):
            continue
        if value in _SENTINELS_IF_ISOLATED:
            (nearest,) = dataset.table.fetch_aggregates([f"{function}(nullif({feature.column}, {value:.0f}))"])
            if nearest is not None and abs(nearest - value) < max(abs(value) / 2, 1):
                continue
            if splits[index].was_number_in_training(value, value + 1 if nearest is None else nearest):
                numeric_values.add(value)  # One `missing` parameter covers every feature.
        if splits[index].differs_from_missing(value):
            feature_by_sentinel.setdefault(value, feature)
    for value, feature in feature_by_sentinel.items():
        if value not in numeric_values:
            raise ModelError(
                f"{feature.name} holds {value:.0f}, and the model file does not record whether it meant missing. "
                f"If it did, give --missing={value:.0f}. If not, list {feature.name} under [features] in a spec."
            )
