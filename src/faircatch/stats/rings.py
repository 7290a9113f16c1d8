"""Design effects on recall of fraud rings: frauds that share a key, such as a payee, and are caught together."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from faircatch.stats.intervals import Floats, safe_divide

# The one-sided significance level, over all keys, of the evidence that a key clusters the outcomes.
_CLUSTERING_ALPHA = 0.025
# A group with fewer frauds than this fraction of another's gives too noisy a covariance with it.
_MIN_SIZE_FRACTION = 0.25


class RingSums(NamedTuple):
    """Sums over the values of a key. A fraud's residual is its alert minus its group's recall, over the group's size.

    Attributes:
        frauds: The fraud count of each group.
        covariance: By pair of groups, the sum of the products of their summed residuals: the covariance of the recalls.
        independent_variance: By group, the sum of the squared residuals: the variance of recall without clustering.
        null_variance: By group, the sampling variance of the difference between those two variances without clustering.
    """

    frauds: Floats
    covariance: Floats
    independent_variance: Floats
    null_variance: Floats


def estimate_unshared_fraction(sums: RingSums, key_count: int) -> Floats | None:
    """Return the fraction of each group's clustered variance of recall that remains in a gap to another group.

    A merchant that is hard for every group moves all recalls together, and cancels in their gaps. The result is None
    unless the remaining variance significantly exceeds that of independent frauds, allowing for `key_count` keys.
    """
    is_other = ~np.eye(len(sums.frauds), dtype=bool)
    other_sizes = is_other * sums.frauds
    min_sizes = _MIN_SIZE_FRACTION * np.minimum(sums.frauds, other_sizes.max(axis=1))
    is_comparable = is_other & (other_sizes >= min_sizes[:, None])
    variance = sums.covariance.diagonal()
    shared_variance = np.clip(np.where(is_comparable, sums.covariance, np.inf).min(axis=1), 0, variance)
    unshared_variance = variance - shared_variance
    # Each group's excess is weighted by the inverse of its variance under independence.
    weights = np.nan_to_num(safe_divide(1, sums.independent_variance), posinf=0) * sums.frauds
    excess = weights @ (unshared_variance - sums.independent_variance)
    if excess <= -ndtri(_CLUSTERING_ALPHA / key_count) * np.sqrt(weights**2 @ sums.null_variance):
        return None
    return np.nan_to_num(safe_divide(unshared_variance, variance), nan=1.0)
