"""Tests the gap or the ratio between groups' rates against a limit, with separate confidence bounds to fail and pass.

A fail needs one significant pair in any gate of any grouping, so its bound is Bonferroni-corrected for all of them.
A pass needs every pair to pass (an intersection-union test), so its bound needs no correction.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from faircatch.schema.base import UNDEFINED, Estimate, Verdict
from faircatch.stats.intervals import (
    Floats,
    Interval,
    Mask,
    divide_intervals,
    expand_pairs,
    safe_divide,
    subtract_intervals,
)

# Two-sided significance levels. Each gives at most 5% wrong verdicts at the limit.
_FAIL_ALPHA = 0.10
PASS_ALPHA = 0.09
_WEAK_EVIDENCE_ALPHA = 0.5
# Maps a significance level to the groups' confidence intervals.
type IntervalFunction = Callable[[float], Interval]


@dataclass(frozen=True)
class Replicates:
    """Per-group rates of models trained on disjoint subsets of the rows.

    Attributes:
        rates: The rates by model (rows) and group (columns).
        row_variance: The part of their variance due to individual rows, which the intervals already include.
        rate_resolution: The change in each group's rate that one row makes.
    """

    rates: Floats
    row_variance: Floats
    rate_resolution: Floats

    def __getitem__(self, groups: Any) -> Replicates:
        return Replicates(self.rates[:, groups], self.row_variance[groups], self.rate_resolution[groups])

    def pair_with_pool(self, group: int, sizes: Floats) -> Replicates:
        """Return the replicates of `group` and of a pool that has `sizes` cases from each group."""
        others = np.flatnonzero(sizes)
        shares = sizes[others] / sizes[others].sum()
        return Replicates(
            np.column_stack([self.rates[:, group], self.rates[:, others] @ shares]),
            np.array([self.row_variance[group], self.row_variance[others] @ shares**2]),
            np.array([self.rate_resolution[group], (self.rate_resolution[others] * shares).max()]),
        )

    def compute_shifts(self, other: Replicates) -> Floats:
        """Return rows whose squares sum to the variance of self minus `other`, for models trained on all the rows."""
        differences = self.rates - other.rates
        model_count = len(self.rates)
        return np.asarray((differences - differences.mean(axis=0)) / np.sqrt(model_count * (model_count - 1)))

    def compare_pairs(self, *, as_ratios: bool) -> tuple[Floats, Floats]:
        """Return each model's difference, or log ratio if `as_ratios`, for every ordered pair of groups.

        The second array is each pair's standard error due to training, for a model trained on all the rows.
        """
        rates = self.rates
        variance = self.row_variance
        if as_ratios:
            smoothed_rates = rates + self.rate_resolution / 2
            rates = np.log(smoothed_rates)
            variance = variance / smoothed_rates.mean(axis=0) ** 2
        first, second = np.nonzero(~np.eye(len(variance), dtype=bool))
        gaps = rates[:, first] - rates[:, second]
        training_variance = gaps.var(axis=0, ddof=1) - variance[first] - variance[second]
        return gaps, np.sqrt(np.maximum(training_variance, 0) / len(rates))


@dataclass(frozen=True)
class GapTestResult:
    """A gap or ratio with its verdict.

    Attributes:
        failing_pairs: Whether each ordered pair of groups fails, in the order of `expand_pairs`.
        is_negligible: Whether a ratio passes only on its small absolute gap.
    """

    estimate: Estimate
    verdict: Verdict
    failing_pairs: Mask
    is_negligible: bool = False


type Criterion = Callable[[IntervalFunction, float, float, Replicates | None], GapTestResult]


def compute_fail_alpha(group_count: int, check_count: int) -> float:
    """Return the Bonferroni-corrected level for one pair of groups. `check_count` counts the gates of all groupings."""
    pair_count = max(group_count * (group_count - 1) // 2, 1)
    return _FAIL_ALPHA / check_count / pair_count


def compute_pooled_alpha(pair_alpha: float, group_count: int) -> float:
    """Return the level at which one of `group_count` groups fails against the others pooled.

    `pair_alpha` is corrected for every pair, but with k groups at the limit only k * (`group_count` - k) pairs can fail
    wrongly. Those k groups share the unused remainder, so that both tests together keep the level for every k.
    """
    harmed_counts = np.arange(1, group_count)
    unused_pair_counts = group_count * (group_count - 1) / 2 - harmed_counts * (group_count - harmed_counts)
    return pair_alpha * float((unused_pair_counts / harmed_counts).min())


def evaluate_gap(
    compute_intervals: IntervalFunction, limit: float, alpha: float, replicates: Replicates | None = None
) -> GapTestResult:
    """Return the test that the maximum rate minus the minimum is below `limit`.

    `alpha` is the significance level of a fail. `replicates` widens the bounds by the variance due to training.
    """
    fail_interval = subtract_intervals(*expand_pairs(compute_intervals(alpha)))
    value = fail_interval.value
    low = fail_interval.low
    high = subtract_intervals(*expand_pairs(compute_intervals(PASS_ALPHA))).high
    if replicates:
        gaps, standard_error = replicates.compare_pairs(as_ratios=False)
        mean_low, mean_high = _compute_mean_bounds(gaps, alpha, PASS_ALPHA)
        widened_low = value - np.hypot(value - low, ndtri(alpha / 2) * standard_error)
        widened_high = value + np.hypot(high - value, ndtri(PASS_ALPHA / 2) * standard_error)
        low = np.clip(mean_low, widened_low, low)
        high = np.clip(mean_high, high, widened_high)
        low = np.where(gaps.min(axis=0) > 0, low, np.minimum(low, 0))  # A fail needs a positive gap in every model.
    estimate = Estimate(value.max(), max(low.max(), 0.0), min(high.max(), 1.0))
    return GapTestResult(estimate, select_verdict(fails=low.max() > limit, passes=high.max() < limit), low > limit)


def evaluate_ratio(
    compute_intervals: IntervalFunction,
    limit: float,
    alpha: float,
    replicates: Replicates | None = None,
    *,
    negligible_gap: float | None = None,
) -> GapTestResult:
    """Return the test that the minimum rate divided by the maximum is at least `limit`.

    A pair whose difference is significantly below `negligible_gap` passes, unless there is weak evidence of a ratio
    below `limit`. `alpha` and `replicates` are as in `evaluate_gap`.
    """
    numerators, denominators = expand_pairs(compute_intervals(PASS_ALPHA))
    pass_interval = divide_intervals(numerators, denominators)
    value = pass_interval.value
    low = pass_interval.low
    high = divide_intervals(*expand_pairs(compute_intervals(alpha))).high
    if replicates:
        log_ratios, standard_error = replicates.compare_pairs(as_ratios=True)
        mean_low, mean_high = np.exp(_compute_mean_bounds(log_ratios, PASS_ALPHA, alpha))
        widened_low = low / _compute_widening_factor(safe_divide(value, low), ndtri(PASS_ALPHA / 2) * standard_error)
        widened_high = high * _compute_widening_factor(safe_divide(high, value), ndtri(alpha / 2) * standard_error)
        low = np.clip(mean_low, widened_low, low)
        high = np.clip(mean_high, high, widened_high)
        high = np.where(log_ratios.max(axis=0) < 0, high, np.maximum(high, 1))
    has_small_gap = subtract_intervals(denominators, numerators).high < (negligible_gap or -np.inf)
    weak_evidence_high = divide_intervals(*expand_pairs(compute_intervals(_WEAK_EVIDENCE_ALPHA))).high
    is_negligible = has_small_gap & (weak_evidence_high >= limit)
    min_ratio = float(np.fmin.reduce(value, axis=None))
    estimate = UNDEFINED if np.isnan(min_ratio) else Estimate(min_ratio, low.min(), min(high.min(), 1.0))
    verdict = select_verdict(fails=(high < limit).any(), passes=((low >= limit) | is_negligible).all())
    return GapTestResult(estimate, verdict, high < limit, is_negligible=verdict == "pass" and bool(low.min() < limit))


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return "fail" if any of `verdicts` fails, "pass" if there are some and all pass, and otherwise "inconclusive"."""
    distinct_verdicts = set(verdicts)
    return select_verdict(fails="fail" in distinct_verdicts, passes=distinct_verdicts == {"pass"})


def select_verdict(*, fails: object, passes: object) -> Verdict:
    """Return "fail" if `fails` is true, else "pass" if `passes` is true, else "inconclusive"."""
    if fails:
        return "fail"
    return "pass" if passes else "inconclusive"


def _compute_mean_bounds(replicates: Floats, low_alpha: float, high_alpha: float) -> Floats:
    """Return Student's t bounds for the mean of `replicates`, which cap the widening due to training variance.

    Models trained on few rows can vary far more than the full model, while all being well beyond the limit.
    """
    model_count = len(replicates)
    t_quantiles = stdtrit(model_count - 1, np.array([[low_alpha / 2], [1 - high_alpha / 2]]))
    return np.asarray(replicates.mean(axis=0) + t_quantiles * replicates.std(axis=0, ddof=1) / np.sqrt(model_count))


def _compute_widening_factor(error_factor: Floats, extra_log_margin: Floats) -> Floats:
    """Return the factor by which a ratio's `error_factor` grows when `extra_log_margin` is added in quadrature."""
    log_margin = np.log(np.where(np.isfinite(error_factor) & (error_factor > 0), error_factor, 1.0))
    return np.asarray(np.exp(np.hypot(log_margin, extra_log_margin) - log_margin))
