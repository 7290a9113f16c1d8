"""Decides whether enough rows lack a value for a pass to have to allow for them."""

import numpy as np
from numpy.typing import ArrayLike

from faircatch.stats.intervals import Rate, safe_divide

MAX_IGNORED_SHARE = 0.01


def exceeds_tolerance(null_weights: ArrayLike, total_weights: ArrayLike, row_counts: ArrayLike | None = None) -> bool:
    """Return whether null values are over `MAX_IGNORED_SHARE` of the weight, or significantly over it in one cell.

    The arguments are by cell, such as the frauds or the false positives. A rare cell can decide a verdict with far
    less than that share of the total weight. `row_counts` are the sample sizes, and default to `total_weights`.
    """
    if np.asarray(null_weights).sum() > MAX_IGNORED_SHARE * np.asarray(total_weights).sum():
        return True
    trials = np.asarray(total_weights if row_counts is None else row_counts)
    null_shares = np.nan_to_num(safe_divide(null_weights, total_weights))
    return bool((Rate.from_counts(null_shares * trials, trials).compute_interval().low > MAX_IGNORED_SHARE).any())
