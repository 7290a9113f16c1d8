"""Design effects: the factors by which clustering by entity, or weighting, inflates the variance of a rate."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from faircatch.stats.intervals import Floats, Ints, safe_divide

# By rate name: the 0/1 column to average, and the column values that select the rows of the denominator.
type RateDefinitions = Mapping[str, tuple[str, Mapping[str, int]]]
FRAUD_RATE: RateDefinitions = {"fraud_rate": ("y", {})}
ALERT_RATES: RateDefinitions = {
    "recall": ("alert", {"y": 1}),
    "false_alarms": ("alert", {"y": 0}),
    "precision": ("y", {"alert": 1}),
    "alerts": ("alert", {}),
}
# The exponents of a cluster's successes and trials in each moment, which is summed over the clusters with a trial.
MOMENT_EXPONENTS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
# A lower value gave over 5% wrong passes at the limit; a higher one leaves large entities inconclusive.
_MAX_PSEUDO_COUNT = 3.0
_MIN_EFFECTIVE_CLUSTERS = 15
_STUDENT_LEVEL = 0.99


def sum_by_code(codes: Ints, values: ArrayLike, min_length: int = 0) -> Floats:
    """Return the sum of `values` for each code in `codes`, padded with zeros to `min_length`."""
    return np.asarray(np.bincount(codes, np.asarray(values), min_length), float)


def estimate_design_effect(moments: Floats) -> Floats:
    """Return a conservative design effect, at least 1, for each column of `moments`.

    `moments` has a row for each of `MOMENT_EXPONENTS`, then the count of clusters with both successes and failures,
    then the maximum absolute residual.
    """
    cluster_count, successes, trials, successes_squared, products, trials_squared, mixed_count, max_residual = moments
    rate = safe_divide(successes, trials)
    # The design effect if every cluster has only successes or only failures.
    max_effect = safe_divide(trials_squared, trials)
    residual_squares = successes_squared - 2 * rate * products + rate**2 * trials_squared
    cluster_variance = safe_divide(residual_squares * cluster_count, cluster_count - 1)
    binomial_variance = trials * rate * (1 - rate)
    effective_clusters = safe_divide(trials, max_effect)

    # With few clusters, the observed effect is shrunk towards `max_effect` by a pseudo-count.
    observed_effect = np.maximum(np.fmin(safe_divide(cluster_variance, binomial_variance), max_effect), 1.0)
    information = np.where(cluster_count > 1, binomial_variance / observed_effect, 0.0)
    pseudo_count = np.minimum(max_effect / observed_effect, _MAX_PSEUDO_COUNT)
    small_sample_effect = (information * observed_effect + pseudo_count * max_effect) / (information + pseudo_count)

    # With many, one pseudo-cluster is added to the variance, with the largest observed or plausible residual.
    pseudo_residual = np.maximum(max_residual, max_effect / (1 + mixed_count))
    t_inflation = (stdtrit(np.maximum(effective_clusters - 1, 1), _STUDENT_LEVEL) / ndtri(_STUDENT_LEVEL)) ** 2
    inflated_effect = safe_divide(cluster_variance + pseudo_residual**2, binomial_variance) * t_inflation
    large_sample_effect = np.fmin(inflated_effect, np.where(mixed_count > 0, max_effect * t_inflation, max_effect))

    estimate = np.where(effective_clusters >= _MIN_EFFECTIVE_CLUSTERS, large_sample_effect, small_sample_effect)
    return np.asarray(np.maximum(np.nan_to_num(estimate, nan=1.0), 1.0))
