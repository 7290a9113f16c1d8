"""Clopper–Pearson intervals for rates, combined by MOVER for differences and by MOVER-R for ratios."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from faircatch.schema.base import Estimate

ALPHA = 0.05
type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Interval:
    """Point estimates with confidence bounds, as arrays of one shape. NaN means undefined."""

    value: Floats
    low: Floats
    high: Floats

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.value[index], self.low[index], self.high[index])

    def to_estimate(self) -> Estimate:
        """Return this scalar interval as a result record."""
        return Estimate(float(self.value), float(self.low), float(self.high))


@dataclass(frozen=True)
class Rate:
    """Binomial proportions, as arrays of one shape.

    Attributes:
        design_effect: The number of trials that are equivalent to one independent trial.
        failure_weight: The weight of a failure relative to that of a success.
        max_success_weight: The maximum weight of an unobserved success, relative to the effective weight.
        max_failure_weight: The same for a failure.
    """

    successes: Floats
    trials: Floats
    design_effect: Floats
    failure_weight: Floats
    max_success_weight: Floats
    max_failure_weight: Floats

    @classmethod
    def from_counts(
        cls, successes: ArrayLike, trials: ArrayLike, design_effect: ArrayLike = 1.0, *weights: ArrayLike
    ) -> Rate:
        """Return a rate from broadcastable arguments. `weights` are the last three fields, which default to 1."""
        fields = (successes, trials, design_effect, *(weights or (1.0, 1.0, 1.0)))
        return cls(*broadcast_floats(*fields))

    def __getitem__(self, index: Any) -> Rate:
        return Rate(*(values[index] for values in vars(self).values()))

    @property
    def value(self) -> Floats:
        """The weighted proportion of successes."""
        return _apply_failure_weight(safe_divide(self.successes, self.trials), self.failure_weight)

    def to_unweighted(self) -> Rate:
        """Return unweighted counts with the same rates and precision, for tests that take no weights.

        If `failure_weight` is constant, the sample counts are comparable and are returned unchanged.
        """
        if np.allclose(self.failure_weight, self.failure_weight.flat[0]):
            return Rate.from_counts(self.successes, self.trials, self.design_effect)
        information = safe_divide(self.successes * (self.trials - self.successes), self.trials)
        trials = np.where(information > 0, safe_divide(information, self.value * (1 - self.value)), self.trials)
        return Rate.from_counts(np.nan_to_num(self.value) * trials, trials, self.design_effect)

    def compute_interval(self, alpha: float = ALPHA) -> Interval:
        """Return the two-sided Clopper–Pearson interval at level `alpha`, on the effective counts.

        Each bound adds one pseudo-row of the maximum weight in its own direction, after Fay and Feuer.
        """
        successes = self.successes / self.design_effect
        failures = (self.trials - self.successes) / self.design_effect
        padded_successes, padded_success_weight = _add_pseudo_row(successes, self.max_success_weight)
        padded_failures, padded_failure_weight = _add_pseudo_row(failures, self.max_failure_weight)
        low = np.where(successes > 0, betaincinv(successes, padded_failures, alpha / 2), 0.0)
        high = np.where(failures > 0, betaincinv(padded_successes, failures, 1 - alpha / 2), 1.0)
        low = _apply_failure_weight(low, self.failure_weight * padded_failure_weight)
        high = _apply_failure_weight(high, self.failure_weight / padded_success_weight)
        nan_if_empty = np.where(self.trials > 0, 0.0, np.nan)
        return Interval(self.value, low + nan_if_empty, high + nan_if_empty)


def _add_pseudo_row(count: Floats, max_weight: Floats) -> tuple[Floats, Floats]:
    """Return the effective size and weight of `count` rows of weight 1 plus one row of `max_weight`."""
    effective_weight = (count + max_weight**2) / (count + max_weight)
    return (count + max_weight) / effective_weight, effective_weight


def _apply_failure_weight(sample_rate: Floats, failure_weight: Floats) -> Floats:
    """Return the population rate that corresponds to `sample_rate` if each failure has `failure_weight`."""
    weighted_rate = sample_rate / (sample_rate + failure_weight * (1 - sample_rate))
    return np.where(np.abs(failure_weight - 1) < 1e-12, sample_rate, weighted_rate)


def broadcast_floats(*arrays: ArrayLike) -> list[Floats]:
    """Return `arrays` as floats of their common shape. On small arrays it is faster than `np.broadcast_arrays`."""
    floats = [np.asarray(values, float) for values in arrays]
    shape = np.broadcast(*floats).shape
    return [values if values.shape == shape else np.full(shape, values) for values in floats]


@np.errstate(divide="ignore", invalid="ignore")
def safe_divide(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Return `numerator` / `denominator` as floats. Division by zero gives NaN or infinity without a warning."""
    return np.asarray(np.asarray(numerator, np.float64) / np.asarray(denominator, np.float64))


def compute_pairwise_alpha(group_count: int) -> float:
    """Return `ALPHA` Bonferroni-corrected for the pairs of `group_count` groups, as extremes are chosen post hoc."""
    return ALPHA / max(group_count * (group_count - 1) // 2, 1)


def subtract_intervals(first: Interval, second: Interval) -> Interval:
    """Return the MOVER interval of `first` minus `second`, which must be independent."""
    value = first.value - second.value
    low = value - np.hypot(first.value - first.low, second.high - second.value)
    high = value + np.hypot(first.high - first.value, second.value - second.low)
    return Interval(value, low, high)


def mix_intervals(first: Interval, second: Interval, first_share: Floats) -> Interval:
    """Return the MOVER interval of `first_share` × `first` + (1 − `first_share`) × `second`.

    A component with a zero share may be undefined.
    """

    def apply_shares(first_values: Floats, second_values: Floats) -> tuple[Floats, Floats]:
        return np.nan_to_num(first_values) * first_share, np.nan_to_num(second_values) * (1 - first_share)

    value = np.add(*apply_shares(first.value, second.value))
    lower_margin = np.hypot(*apply_shares(first.value - first.low, second.value - second.low))
    upper_margin = np.hypot(*apply_shares(first.high - first.value, second.high - second.value))
    return Interval(value, value - lower_margin, value + upper_margin)


def divide_intervals(numerator: Interval, denominator: Interval) -> Interval:
    """Return the MOVER-R interval of `numerator` / `denominator`.

    The upper bound is the reciprocal of the inverse ratio's lower bound, so a zero count gives infinity.
    """
    low = compute_ratio_lower_bound(numerator, denominator)
    high = safe_divide(1, compute_ratio_lower_bound(denominator, numerator))
    return Interval(safe_divide(numerator.value, denominator.value), low, high)


def compute_ratio_lower_bound(numerator: Interval, denominator: Interval) -> Floats:
    """Return the MOVER-R lower bound of `numerator` / `denominator`."""
    # The root of MOVER-R's quadratic, in the form that stays finite when its leading coefficient is zero.
    product = numerator.value * denominator.value
    numerator_term = numerator.low * (2 * numerator.value - numerator.low)
    denominator_term = denominator.high * (2 * denominator.value - denominator.high)
    discriminant = np.maximum(product**2 - numerator_term * denominator_term, 0)
    return np.where(numerator.low == 0, 0.0, safe_divide(numerator_term, product + np.sqrt(discriminant)))


def expand_pairs(interval: Interval) -> tuple[Interval, Interval]:
    """Return the first and the second members of every ordered pair of distinct groups in `interval`."""
    first, second = np.nonzero(~np.eye(len(interval.value), dtype=bool))
    return interval[first], interval[second]


def stack_rates(*rates: Rate) -> Rate:
    """Return `rates`, which have one shape, stacked along a new first axis."""
    return Rate(*map(np.stack, zip(*(vars(rate).values() for rate in rates), strict=True)))
