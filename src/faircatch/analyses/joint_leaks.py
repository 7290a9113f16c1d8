"""Finds a set of features that leaks the label, although none of them does alone.

A good model adds up evidence from features that are roughly independent among the legitimate rows. A leak is a
structural zero: legitimate rows have each of the values, but almost never their combination.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from faircatch.analyses.pure_values import MIN_COVERAGE, MIN_FRAUD_PURITY, MIN_ROWS, build_value_sql, verify_coverage
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Matrix, Sample
from faircatch.stats.intervals import Floats, Mask

# The share of frauds at which a pure region of the features is the label itself.
_FULL_COVERAGE = 0.95
# The legitimate rows in a structural zero, as a share of those expected if the features were independent.
_MAX_OBSERVED_SHARE = 0.2
_MAX_FEATURES = 4
_MAX_DISCRETE_VALUES = 12
_MAX_CONDITIONS = 300
_BEAM_WIDTH = 20
_MAX_TRAINING_ROWS_PER_LABEL = 4_000
_BOOSTER_PARAMETERS = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.5, "max_bin": 256, "nthread": 1}
_ROUND_COUNT = 20


@dataclass(frozen=True)
class _Condition:
    """A test of the feature at `feature_index` against one value or null: its `sql`, and its `mask` on the sample."""

    feature_index: int
    sql: str
    mask: Mask


def find_joint_leak(dataset: Dataset, sample: Sample) -> list[int]:
    """Return the indices of features of `dataset` that together leak the label in `sample`, or an empty list."""
    if len(dataset.features) < 2 or min(sample.fraud.sum(), (~sample.fraud).sum()) < 2 * MIN_ROWS:
        return []
    weights = sample.population_weight
    fraud_weights = weights * sample.fraud
    legitimate_weights = weights * ~sample.fraud
    if fraud_weights.sum() <= legitimate_weights.sum():
        conditions = list(_generate_conditions(dataset, sample))
        for operator, search in ((" OR ", _find_pure_conditions), (" AND ", _find_pure_conjunction)):
            selected = search(conditions, fraud_weights, legitimate_weights)
            indices = sorted({condition.feature_index for condition in selected})
            if len(indices) > 1 and verify_coverage(dataset, operator.join(condition.sql for condition in selected)):
                return indices
    return _find_separating_features(sample)


def _generate_conditions(dataset: Dataset, sample: Sample) -> Iterator[_Condition]:
    """Yield "equals" and "differs from" conditions for null and for each frequent value of the features of `sample`."""
    min_count = max(int(sample.fraud.sum()) // _MAX_DISCRETE_VALUES, 1)
    for index, (feature, x) in enumerate(zip(dataset.features, sample.x.T, strict=True)):
        values, counts = np.unique(x[sample.fraud], return_counts=True)
        for value in values[counts >= min_count]:
            is_equal = np.isnan(x) if np.isnan(value) else x == value
            yield _Condition(index, build_value_sql(feature.column, value, is_equality=True), is_equal)
            yield _Condition(index, build_value_sql(feature.column, value, is_equality=False), ~is_equal)
        if np.isnan(x).any() and np.isnan(x[sample.fraud]).sum() < min_count:
            yield _Condition(index, build_value_sql(feature.column, np.nan, is_equality=False), ~np.isnan(x))


def _find_pure_conditions(
    conditions: Sequence[_Condition], fraud_weights: Floats, legitimate_weights: Floats
) -> list[_Condition]:
    """Return the `conditions` that are each pure, as reason codes are, if their union covers enough of the frauds."""
    pure_conditions = [
        condition
        for condition in conditions
        if condition.mask.sum() >= MIN_ROWS
        and _is_pure(fraud_weights @ condition.mask, legitimate_weights @ condition.mask)
    ]
    union = np.any([np.zeros(len(fraud_weights), bool), *(condition.mask for condition in pure_conditions)], axis=0)
    return pure_conditions if fraud_weights @ union >= MIN_COVERAGE * fraud_weights.sum() else []


def _find_pure_conjunction(
    conditions: Sequence[_Condition], fraud_weights: Floats, legitimate_weights: Floats
) -> list[_Condition]:
    """Return the fewest `conditions` whose conjunction leaks the label, by beam search, or an empty list.

    It must be pure, and either cover nearly all frauds or be a structural zero.
    """
    fraud_total = fraud_weights.sum()
    legitimate_total = legitimate_weights.sum()
    conditions = [condition for condition in conditions if fraud_weights @ condition.mask >= MIN_COVERAGE * fraud_total]
    conditions.sort(key=lambda condition: (legitimate_weights @ condition.mask) / (fraud_weights @ condition.mask))
    if len(conditions) < 2:
        return []
    masks = np.array([condition.mask for condition in conditions[:_MAX_CONDITIONS]], float)
    legitimate_shares = masks @ legitimate_weights / legitimate_total
    min_expected = MIN_ROWS * legitimate_total / np.count_nonzero(legitimate_weights)
    beam = np.arange(len(masks))[:, None]
    for _ in range(_MAX_FEATURES - 1):
        beam_masks = masks[beam].prod(axis=1)
        frauds, legitimate = ((beam_masks * weights) @ masks.T for weights in (fraud_weights, legitimate_weights))
        expected = legitimate_total * np.outer(legitimate_shares[beam].prod(axis=1), legitimate_shares)
        is_structural_zero = (expected >= min_expected) & (legitimate <= _MAX_OBSERVED_SHARE * expected)
        min_frauds = fraud_total * np.where(is_structural_zero, MIN_COVERAGE, _FULL_COVERAGE)
        is_leak = _is_pure(frauds, legitimate) & (frauds >= min_frauds)
        if is_leak.any():
            parent, added = np.unravel_index((frauds * is_leak).argmax(), frauds.shape)
            return [conditions[index] for index in (*beam[parent], added)]
        # The Jaccard index of each conjunction and the frauds. A condition that is added twice has no effect.
        similarity = frauds / (fraud_total + legitimate)
        np.put_along_axis(similarity, beam, -1, axis=1)
        parents, added = np.unravel_index(np.argsort(-similarity, axis=None, kind="stable")[:_BEAM_WIDTH], frauds.shape)
        beam = np.column_stack([beam[parents], added])
    return []


def _is_pure[T: (float, Floats)](fraud_weight: T, legitimate_weight: T) -> Mask:
    return np.asarray(fraud_weight >= MIN_FRAUD_PURITY * (fraud_weight + legitimate_weight))


def _find_separating_features(sample: Sample) -> list[int]:
    """Return the fewest features of `sample`, in order of gain, on which trees reproduce the label, or none."""
    is_separated, ranked_indices = _fit_separation(sample, sample.x)
    for count in range(2, min(_MAX_FEATURES, len(ranked_indices)) + 1) if is_separated else ():
        indices = sorted(ranked_indices[:count])
        if _fit_separation(sample, sample.x[:, indices], min_coverage=_FULL_COVERAGE)[0]:
            return indices
    return []


def _fit_separation(sample: Sample, x: Matrix, min_coverage: float = 0.8) -> tuple[bool, list[int]]:
    """Return whether trees on `x` put `min_coverage` of the held-out frauds of `sample` in a pure structural zero.

    The second item has the columns that the trees use, in descending order of gain.
    """
    from faircatch.models.trees import train_booster

    is_test = sample.split_index == 1
    masks = (sample.fraud & ~is_test, ~sample.fraud & ~is_test, sample.fraud & is_test, ~sample.fraud & is_test)
    if min(mask.sum() for mask in masks) < MIN_ROWS:
        return False, []
    # The sample is in hash order, so the first rows of a label are a uniform subsample of it.
    training_rows = np.concatenate([np.flatnonzero(mask)[:_MAX_TRAINING_ROWS_PER_LABEL] for mask in masks[:2]])
    booster = train_booster(x[training_rows], sample.fraud[training_rows], None, _BOOSTER_PARAMETERS, _ROUND_COUNT)
    fraud_x, legitimate_x = (x[mask] for mask in masks[2:])
    fraud_weights, legitimate_weights = (sample.population_weight[mask] for mask in masks[2:])
    fraud_scores = booster.inplace_predict(fraud_x)
    threshold = np.quantile(fraud_scores, 1 - min_coverage, weights=fraud_weights, method="inverted_cdf")
    observed = legitimate_weights @ (booster.inplace_predict(legitimate_x) >= threshold)
    if not _is_pure(fraud_weights @ (fraud_scores >= threshold), observed):
        return False, []
    shuffled_x = np.random.default_rng(0).permuted(legitimate_x, axis=0)
    is_in_region = booster.inplace_predict(shuffled_x) >= threshold
    is_structural_zero = observed <= _MAX_OBSERVED_SHARE * (legitimate_weights @ is_in_region)
    gains = booster.get_score(importance_type="total_gain")
    ranked_indices = [int(name.removeprefix("f")) for name in sorted(gains, key=gains.__getitem__, reverse=True)]
    return bool(is_structural_zero and is_in_region.sum() >= MIN_ROWS), ranked_indices
