"""Mantel-Haenszel comparisons of rates inside strata, as directly standardized rates.

The Mantel-Haenszel risk difference and risk ratio are the difference and the ratio of two groups' rates when both
weight stratum k by n1k * n2k / (n1k + n2k). So `subtract_intervals`, `divide_intervals` and the checks apply to the
standardized rates as to any others, with sampling weights, design effects and zero counts.
"""

import numpy as np

from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats, Ints, Rate, safe_divide


def standardize_pairs(successes: Counts, failures: Counts, design_effect: Floats, pairs: Ints) -> Rate:
    """Return the rates of both groups of each of `pairs` under that pair's Mantel-Haenszel stratum weights.

    `successes` and `failures` have a row per group and a column per stratum, and `design_effect` a value per group.
    `pairs` holds group indexes with shape (2, pair count), as does the result. A pair with no common stratum has no
    trials. The variance takes no credit for the stratification, so intervals err on the wide side.
    """
    sizes = (successes + failures).weighted[pairs]
    has_both_groups = (sizes > 0).all(axis=0)
    row_weights = np.where(has_both_groups, safe_divide(sizes[::-1], sizes.sum(axis=0)), 0)

    def sum_strata(counts: Counts) -> Counts:
        max_weight = counts.max_weight * np.where(has_both_groups.any(axis=1, keepdims=True), row_weights, 1)
        weighted = counts.weighted * row_weights
        return Counts(counts.rows * has_both_groups, weighted, counts.squared * row_weights**2, max_weight).sum(2)

    return sum_strata(successes[pairs]).compute_rate(sum_strata(failures[pairs]), design_effect[pairs])
