"""Power analysis: the sample size that decides a check, and the sensitivity of a pass to under-reported fraud."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import ndtri

from faircatch.stats.gaps import PASS_ALPHA
from faircatch.stats.intervals import (
    Floats,
    Interval,
    Ints,
    Rate,
    compute_ratio_lower_bound,
    safe_divide,
    subtract_intervals,
)

POWER = 0.8
_DRAW_COUNT = 400
_MAX_SAMPLE_SIZE = 1e10


def estimate_additional_cases(
    rate: Rate, limit: float, alpha: float, *, as_ratio: bool, may_be_fair: bool
) -> int | None:
    """Return the case count to add to the smallest groups to decide the check on `rate` with probability `POWER`.

    The new cases are simulated at the pooled rate if `may_be_fair`, and otherwise at each group's observed rate.
    The result is None if no sample size suffices.
    """
    observed_rates = rate.value
    smoothed_rates = (observed_rates * rate.trials + 0.5) / (rate.trials + 1)
    true_rates = smoothed_rates
    if may_be_fair:
        true_rates = np.full_like(observed_rates, np.average(smoothed_rates, weights=rate.trials))
    # Weighting, like clustering, reduces the information per case.
    sample_rates = safe_divide(rate.successes + 0.5, rate.trials + 1)
    weighting_effect = np.maximum(true_rates * (1 - true_rates) / (sample_rates * (1 - sample_rates)), 1e-9)
    design_effect = rate.design_effect * weighting_effect ** (rate.failure_weight != 1)
    # Draws are on the last axis, along which NumPy is fastest.
    noise = np.ascontiguousarray(_generate_normal_draws(len(observed_rates)).T)
    observed_successes = (observed_rates * rate.trials)[:, None]
    observed_trials = rate.trials[:, None]
    true_rates = true_rates[:, None]
    design_effect = design_effect[:, None]

    def is_sufficient(min_trials: float) -> bool:
        trials = np.maximum(observed_trials, math.ceil(min_trials))
        added_trials = trials - observed_trials
        standard_deviation = np.sqrt(added_trials * design_effect * true_rates * (1 - true_rates))
        added_successes = np.rint(added_trials * true_rates + noise * standard_deviation).clip(0, added_trials)
        rates = np.minimum(observed_successes + added_successes, trials) / trials
        return _has_power(rates, trials / design_effect, limit, alpha, as_ratio=as_ratio)

    sample_size = _find_min_sample_size(is_sufficient, float(rate.trials.min()))
    if sample_size is None:
        return None
    return _round_up(np.maximum(math.ceil(sample_size) - rate.trials, 0).sum())


def estimate_cases_to_bound_zero_rate(rate: Rate, max_rate: float) -> int:
    """Return the case count to add to `rate`, which has no successes, for every upper bound to be below `max_rate`."""
    required_trials = rate.trials * np.log1p(-rate.compute_interval(PASS_ALPHA).high) / math.log1p(-max_rate)
    return _round_up(np.ceil(np.clip(required_trials - rate.trials, 0, _MAX_SAMPLE_SIZE)).sum())


@cache
def estimate_required_frauds(group_count: int, limit: float, recall: float = 0.8) -> int:
    """Return the fraud count per group at which groups of equal `recall` pass `limit` with probability `POWER`."""
    range_quantile = np.quantile(np.ptp(_generate_normal_draws(group_count), axis=1), POWER)

    def passes_check(fraud_count: float) -> bool:
        half_range = range_quantile * math.sqrt(recall * (1 - recall) / fraud_count) / 2
        extreme_recalls = np.clip([recall + half_range, recall - half_range], 0, 1)
        intervals = Rate.from_counts(extreme_recalls * fraud_count, fraud_count).compute_interval(PASS_ALPHA)
        return bool(subtract_intervals(intervals[0], intervals[1]).high < limit)

    return _round_up(_find_min_sample_size(passes_check, 2) or _MAX_SAMPLE_SIZE)


def compute_reporting_margins(recall: Rate, limit: float) -> Floats:
    """Return, per group, the maximum unreported fraction of its false negatives at which `recall` passes `limit`."""
    baseline = recall.compute_interval(PASS_ALPHA)[:, None]
    is_diagonal = np.eye(len(recall.trials), dtype=bool)
    low = np.zeros(len(is_diagonal))
    high = np.ones(len(is_diagonal))
    for _ in range(12):  # Bisection.
        midpoint = (low + high) / 2
        corrected = replace(recall, failure_weight=recall.failure_weight / (1 - midpoint)).compute_interval(PASS_ALPHA)
        passes = ((subtract_intervals(baseline, corrected[None, :]).high < limit) | is_diagonal).all(axis=0)
        low = np.where(passes, midpoint, low)
        high = np.where(passes, high, midpoint)
    return low


def _has_power(rates: Floats, trials: Floats, limit: float, alpha: float, *, as_ratio: bool) -> bool:
    """Return whether a share `POWER` of the draws pass or fail, testing only the extreme bounds.

    `rates` has a row per group and a column per draw, and `trials` is the column of the groups' effective trials.
    """
    low, high = _compute_wilson_bounds(rates, trials, np.array([alpha, PASS_ALPHA]))
    fail_intervals = Interval(rates, low[0], high[0])
    pass_intervals = Interval(rates, low[1], high[1])
    pass_max, pass_min = _select_extreme_pairs(pass_intervals, pass_intervals.high, pass_intervals.low)
    if as_ratio:
        passes = compute_ratio_lower_bound(pass_min, pass_max) >= limit
    else:
        passes = subtract_intervals(pass_max, pass_min).high < limit
    is_decided = passes.all(axis=0)
    if np.count_nonzero(is_decided) >= POWER * _DRAW_COUNT:
        return True
    fail_max, fail_min = _select_extreme_pairs(fail_intervals, fail_intervals.low, fail_intervals.high)
    if as_ratio:
        fails = safe_divide(1, compute_ratio_lower_bound(fail_max, fail_min)) < limit
    else:
        fails = subtract_intervals(fail_max, fail_min).low > limit
    return bool(np.count_nonzero(is_decided | fails.any(axis=0)) >= POWER * _DRAW_COUNT)


def _select_extreme_pairs(intervals: Interval, max_keys: Floats, min_keys: Floats) -> tuple[Interval, Interval]:
    """Return the `intervals` of the group with the largest of `max_keys`, and of that with the least of `min_keys`.

    One small group can be both. Each draw (column) then has two pairs (rows): each extreme with the other's runner-up.
    """
    max_groups = max_keys.argmax(axis=0)[None]
    min_groups = min_keys.argmin(axis=0)[None]
    if (max_groups == min_groups).any():
        groups = np.arange(len(max_keys))[:, None]
        other_max_group = np.where(groups == min_groups, -np.inf, max_keys).argmax(axis=0)
        other_min_group = np.where(groups == max_groups, np.inf, min_keys).argmin(axis=0)
        max_groups = np.array([max_groups[0], other_max_group])
        min_groups = np.array([other_min_group, min_groups[0]])

    def take_intervals(selected_groups: Ints) -> Interval:
        indexes = selected_groups * _DRAW_COUNT + np.arange(_DRAW_COUNT)
        return Interval(intervals.value.take(indexes), intervals.low.take(indexes), intervals.high.take(indexes))

    return take_intervals(max_groups), take_intervals(min_groups)


def _compute_wilson_bounds(rates: Floats, trials: Floats, alphas: Floats) -> Floats:
    """Return the continuity-corrected Wilson bounds of `rates`, indexed by side (low, high) and by level in `alphas`.

    They approximate Clopper–Pearson bounds much faster. A rate of 0 or 1 gets that bound itself, in closed form.
    """
    signs = np.array([-1.0, 1.0])[:, None, None, None]
    tails = alphas[:, None, None] / 2
    z_scores = -ndtri(tails)
    z_squared = z_scores**2
    corrected = (rates + signs / (2 * trials)).clip(0, 1)
    margins = signs * z_scores * np.sqrt(corrected * (1 - corrected) / trials + z_squared / (4 * trials**2))
    bounds = ((corrected + z_squared / (2 * trials) + margins) / (1 + z_squared / trials)).clip(0, 1)
    all_successes_bound = tails ** (1 / trials)
    np.copyto(bounds[0], all_successes_bound, where=rates == 1)
    np.copyto(bounds[1], 1 - all_successes_bound, where=rates == 0)
    return np.asarray(bounds)


def _find_min_sample_size(is_sufficient: Callable[[float], bool], low: float) -> float | None:
    """Return, to within 2%, the minimum size above `low` that `is_sufficient` accepts, or None if there is none."""
    high = _MAX_SAMPLE_SIZE
    if not is_sufficient(high):
        return None
    while high > low * 1.02:
        midpoint = math.sqrt(low * high)
        if is_sufficient(midpoint):
            high = midpoint
        else:
            low = midpoint
    return high


def _generate_normal_draws(group_count: int) -> Floats:
    """Return a deterministic Latin hypercube sample of standard normals with `group_count` columns."""
    quantiles = np.tile(ndtri((np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT)[:, None], group_count)
    return np.random.default_rng(0).permuted(quantiles, axis=0)


def _round_up(count: float) -> int:
    """Return `count` rounded up to two significant digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)
