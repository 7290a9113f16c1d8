"""Stratified comparisons of fraud rates, and SageMaker Clarify's pre-training bias measures."""

import math

import numpy as np
from scipy.special import ndtri, rel_entr

from faircatch.schema.base import UNDEFINED, Estimate
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats, safe_divide


def estimate_mantel_haenszel_ratio(
    fraud: Counts, legitimate: Counts, alpha: float, design_effect: float = 1.0
) -> Estimate:
    """Return the Mantel-Haenszel risk ratio of two groups, with its interval at level `alpha`.

    `fraud` and `legitimate` have the numerator's group in row 0, the denominator's in row 1, and strata in columns.
    The variance is Greenland-Robins, plus a delta-method term for the sampling weights, times `design_effect`.
    """
    has_both_groups = ((fraud + legitimate).rows > 0).all(axis=0)
    fraud = fraud[:, has_both_groups]
    legitimate = legitimate[:, has_both_groups]
    frauds = fraud.weighted
    group_sizes = (fraud + legitimate).weighted
    stratum_sizes = group_sizes.sum(axis=0)
    numerator, denominator = (frauds * group_sizes[::-1] / stratum_sizes).sum(axis=1)
    if numerator == 0 or denominator == 0:
        return Estimate(0.0, 0.0, None) if denominator else UNDEFINED
    ratio = numerator / denominator

    variance_terms = (
        group_sizes.prod(axis=0) * frauds.sum(axis=0) - frauds.prod(axis=0) * stratum_sizes
    ) / stratum_sizes**2
    legitimate_slopes = np.array([ratio * frauds[1], frauds[0]]) / stratum_sizes / numerator
    fraud_slopes = group_sizes[::-1] / stratum_sizes / np.array([[numerator], [denominator]])
    weighting_variance = (legitimate_slopes**2 * np.maximum(legitimate.squared - legitimate.weighted, 0)).sum()
    weighting_variance += (fraud_slopes**2 * np.maximum(fraud.squared - fraud.weighted, 0)).sum()
    standard_error = math.sqrt(design_effect * (variance_terms.sum() / (numerator * denominator) + weighting_variance))
    error_factor = math.exp(min(-ndtri(alpha / 2) * standard_error, 700))
    return Estimate(ratio, ratio / error_factor, ratio * error_factor)


def compute_clarify_measures(frauds: Floats, legitimate: Floats, group_index: int) -> dict[str, float | None]:
    """Return Clarify's measures of `group_index` against all other groups, by name.

    `frauds` and `legitimate` are weighted counts with groups in rows and strata in columns.
    """
    cells = np.array([legitimate, frauds])
    group_cells = cells[:, group_index]
    overall_cells = cells.sum(axis=1)
    group_counts = group_cells.sum(axis=1)
    other_counts = overall_cells.sum(axis=1) - group_counts
    group_distribution = safe_divide(group_counts, group_counts.sum())
    other_distribution = safe_divide(other_counts, other_counts.sum())
    mixture = (group_distribution + other_distribution) / 2
    differences = np.abs(other_distribution - group_distribution)
    legitimate_share, fraud_share = np.nan_to_num(safe_divide(group_cells, overall_cells))
    return {
        "class_imbalance": (other_counts.sum() - group_counts.sum()) / overall_cells.sum(),
        "dpl": other_distribution[1] - group_distribution[1],
        "kl": rel_entr(other_distribution, group_distribution).sum(),
        "js": (rel_entr(other_distribution, mixture).sum() + rel_entr(group_distribution, mixture).sum()) / 2,
        "lp": math.hypot(*differences),
        "tvd": differences.sum() / 2,
        "ks": differences.max(),
        "cddl": float(np.average(legitimate_share - fraud_share, weights=overall_cells.sum(axis=0))),
    }
