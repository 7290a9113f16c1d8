"""Detects windows of periods in which a rate differs from its reference, and the period in which it recovers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from faircatch.stats.intervals import Floats, Ints, Mask, safe_divide
from faircatch.stats.overdispersion import (
    WindowCounts,
    compute_change_p_value,
    compute_deviance,
    compute_dispersion_quantile,
    compute_min_deviance,
    estimate_dispersion_posterior,
)

# The lengths, in periods, of the trailing windows that are tested.
WINDOW_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 11, 16)
MAX_WINDOW_LENGTH = WINDOW_LENGTHS[-1]
# The random effects of adjacent periods may be correlated, so n periods count as n to this power.
_EFFECTIVE_PERIODS_EXPONENT = 0.85
# Below this mean event count per period, overdispersion is attributed to clustering.
_SPARSE_EVENT_COUNT = 25
# The standard errors by which the Pearson dispersion must exceed 1.
_OVERDISPERSION_Z = 1.5
_RECOVERY_LOG_LIKELIHOOD_RATIO = np.log(100)

# Given a series, a monitored period and a mask of the windows that end in it, returns whether any is confirmed.
type Confirmation = Callable[[int, int, Mask], bool]


@dataclass(frozen=True)
class RateHistory:
    """The counts of a rate by series (rows) and period (columns).

    Attributes:
        lagged_products: For each lag below `MAX_WINDOW_LENGTH`, the sum over entities of their event count in a
            period times their event count that many periods earlier.
        reference_squares: The sum over entities of their squared event count in the whole reference.
        reference_period_count: The number of leading periods that form the reference.
        weekdays: The weekday of each period, if periods are days.
        has_unknown_clusters: Whether no entity is known, so that only the reference's dispersion shows clustering.
        origin: The history that these series were selected from, if any, and their indexes in it.
    """

    events: Floats
    trials: Floats
    lagged_products: Floats
    reference_squares: Floats
    reference_period_count: int
    weekdays: Ints | None = None
    has_unknown_clusters: bool = False
    origin: tuple[RateHistory, Ints] | None = None

    def select_series(self, indexes: Ints) -> RateHistory:
        """Return the series at `indexes`, with the same tests: their dispersion's prior still pools all series."""
        events, trials, products, squares = (values[indexes] for values in self._sums)
        return replace(
            self,
            events=events,
            trials=trials,
            lagged_products=products,
            reference_squares=squares,
            origin=(self, indexes),
        )

    def mask_periods(self, is_included: Mask) -> RateHistory:
        """Return a copy with zero counts where `is_included`, a mask of periods or of cells, is false."""
        mask = np.broadcast_to(is_included, self.events.shape)
        return replace(
            self,
            events=self.events * mask,
            trials=self.trials * mask,
            lagged_products=self.lagged_products * mask[..., None],
        )

    def subtract_series(self, subsets: RateHistory) -> RateHistory:
        """Return, for each series of `subsets`, its complement within the single series of this history."""
        pairs = zip(self._sums, subsets._sums, strict=True)
        events, trials, products, squares = (np.maximum(total - subset, 0) for total, subset in pairs)
        return replace(self, events=events, trials=trials, lagged_products=products, reference_squares=squares)

    @property
    def _sums(self) -> tuple[Floats, ...]:
        return self.events, self.trials, self.lagged_products, self.reference_squares

    @cached_property
    def periods(self) -> WindowCounts:
        """The counts by series and period. No design effect is below that of the reference periods."""
        squares = self.lagged_products[..., 0]
        reference_squares = squares[:, : self.reference_period_count].sum(1)
        reference_events = self.events[:, : self.reference_period_count].sum(1)
        min_design_effect = _estimate_design_effect(reference_squares, reference_events)[:, None]
        design_effect = np.maximum(_estimate_design_effect(squares, self.events), min_design_effect)
        return WindowCounts(self.events, self.trials, design_effect, np.ones_like(self.events))

    @cached_property
    def reference(self) -> WindowCounts:
        """The pooled counts of the reference periods, by series."""
        events = self.events[:, : self.reference_period_count].sum(1)
        trials = self.trials[:, : self.reference_period_count]
        variance_factor = _compute_variance_factor((trials**2).sum(1), trials.sum(1))
        design_effect = _estimate_design_effect(self.reference_squares, events) * self._pearson_dispersion
        return WindowCounts(events, trials.sum(1), design_effect, variance_factor)

    @cached_property
    def dispersion_posterior(self) -> Floats:
        """By series, the posterior of the between-period dispersion given the reference periods."""
        if self.origin:
            history, indexes = self.origin
            return history.dispersion_posterior[indexes]
        periods = self.periods[:, : self.reference_period_count]
        min_design_effect = self.periods.design_effect.min(axis=1, keepdims=True)
        design_effect = np.broadcast_to(min_design_effect, periods.events.shape)
        return estimate_dispersion_posterior(replace(periods, design_effect=design_effect))

    @cached_property
    def windows(self) -> WindowCounts:
        """The counts by series, last monitored period and index in `WINDOW_LENGTHS`. None overlaps the reference."""
        events, trials, products = (values[:, self.reference_period_count :] for values in self._sums[:3])
        # A period's contribution to the entities' squared counts, by the number of earlier periods in the window.
        square_increments = 2 * products.cumsum(-1) - products[..., :1]
        periods = np.arange(events.shape[1])
        terms = np.array([events, trials, trials**2, square_increments[..., 0]])
        running_sums = np.zeros_like(terms)
        window_sums = []
        for length in range(1, MAX_WINDOW_LENGTH + 1):
            # A window is its last period, plus the window that is one period shorter and ends one period earlier.
            terms[3] = square_increments[:, periods, np.minimum(length - 1, periods)]
            shorter_sums = running_sums[..., :-1]
            running_sums = terms.copy()
            running_sums[..., 1:] += shorter_sums
            if length in WINDOW_LENGTHS:
                window_sums.append(running_sums)
        sums = np.stack(window_sums, axis=-1)
        event_sums, trial_sums, squared_trial_sums, square_sums = sums
        min_design_effect = self.periods.design_effect.min(axis=1)[:, None, None]
        entity_design_effect = np.maximum(_estimate_design_effect(square_sums, event_sums), min_design_effect)
        design_effect = entity_design_effect * self._pearson_dispersion[:, None, None]
        variance_factor = _compute_variance_factor(squared_trial_sums, trial_sums)
        return WindowCounts(event_sums, trial_sums, design_effect, variance_factor)

    @cached_property
    def _pearson_dispersion(self) -> Floats:
        """By series, the reference's Pearson dispersion where it is attributed to unknown clusters, and otherwise 1.

        With sparse events, significant overdispersion more likely comes from clustering than from a random effect.
        """
        periods = self.periods[:, : self.reference_period_count]
        rate = safe_divide(periods.events.sum(1), periods.trials.sum(1))[:, None]
        period_count = (periods.trials > 0).sum(1)
        variance = periods.trials * rate * (1 - rate) * periods.design_effect
        chi_square = np.nansum(safe_divide((periods.events - periods.trials * rate) ** 2, variance), axis=1)
        dispersion = safe_divide(chi_square, period_count - 1)
        standard_error = np.sqrt(safe_divide(2, np.maximum(period_count - 1, 1)))
        is_overdispersed = (dispersion > 1 + _OVERDISPERSION_Z * standard_error) & (period_count > 2)
        is_sparse = periods.events.sum(1) < _SPARSE_EVENT_COUNT * period_count
        return np.where(self.has_unknown_clusters & is_overdispersed & is_sparse, dispersion, 1)

    def compute_excess(self, is_candidate: Mask, alpha: Floats | float) -> Floats:
        """Return log(`alpha` / p) for each of `windows` that `is_candidate` selects and that is significant, else 0.

        For daily periods, p is the larger of the p-values with and without the weekday adjustment.
        """
        has_trials = self.trials[:, self.reference_period_count :, None] > 0
        is_tested = self.compute_deviances(is_candidate & has_trials) > compute_min_deviance(np.max(alpha))
        excess = np.zeros(is_candidate.shape)
        if is_tested.any():
            series_indexes = np.nonzero(is_tested)[0]
            p_values = compute_change_p_value(
                self.windows[is_tested], self.reference[series_indexes], self.dispersion_posterior[series_indexes]
            )
            alphas = np.broadcast_to(alpha, excess.shape)[is_tested]
            excess[is_tested] = np.maximum(np.log(alphas / np.maximum(p_values, 1e-300)), 0)
        if self.weekdays is None or not excess.any():
            return excess
        adjusted = self.weekday_adjusted
        retains_change = adjusted.rate_change * self.rate_change > self.rate_change**2 / 2
        return np.minimum(excess, adjusted.compute_excess((excess > 0) & retains_change, alpha))

    def compute_deviances(self, is_selected: Mask) -> Floats:
        """Return the deviance against the reference of the `windows` that `is_selected` selects, and 0 elsewhere."""
        deviances = np.zeros(is_selected.shape)
        reference = self.reference[np.nonzero(is_selected)[0]]
        deviances[is_selected] = np.nan_to_num(compute_deviance(self.windows[is_selected], reference))
        return deviances

    @cached_property
    def rate_change(self) -> Floats:
        """The rate in each of `windows` minus that of the reference."""
        return self.windows.rate - self.reference.rate[:, None, None]

    @cached_property
    def weekday_adjusted(self) -> RateHistory:
        """A copy with the non-events scaled so that all `weekdays`, if any, have the same odds in the reference."""
        if (weekdays := self.weekdays) is None:
            return self
        if self.origin:
            history, indexes = self.origin
            return history.weekday_adjusted.select_series(indexes)
        non_events = self.trials - self.events
        weekday_indicators = weekdays[: self.reference_period_count] == np.arange(7)[:, None]
        weekday_events = self.events[:, : self.reference_period_count] @ weekday_indicators.T
        weekday_non_events = non_events[:, : self.reference_period_count] @ weekday_indicators.T
        weekday_trials = weekday_events + weekday_non_events
        reference_rate = np.nan_to_num(safe_divide(weekday_events.sum(1), weekday_trials.sum(1)))[:, None]
        event_ratio = safe_divide(weekday_events + 1, weekday_trials * reference_rate + 1)
        non_event_ratio = safe_divide(weekday_non_events + 1, weekday_trials * (1 - reference_rate) + 1)
        odds_ratio = event_ratio / non_event_ratio
        return replace(self, trials=self.events + non_events * odds_ratio[:, weekdays], weekdays=None)


class Episode(NamedTuple):
    """An alarm on one series, from the estimated start of the change to its recovery, if any.

    Periods are indexed from the end of the reference. `window_index` is an index in `WINDOW_LENGTHS`.
    """

    series_index: int
    start_period: int
    alarm_period: int
    window_index: int
    recovery_period: int | None
    is_confirmed: bool = True


def find_episodes(
    history: RateHistory, excess: Floats, fit: Floats, acceptable_rates: Floats, confirm: Confirmation | None = None
) -> Iterator[Episode]:
    """Yield the episodes of every series in `history`.

    `excess` is positive for the significant windows, and `fit` is highest for the window that best locates the start
    of the change. `acceptable_rates` is indexed by series and period. A significant change that `confirm` rejects is
    yielded, as unconfirmed, only if it has not recovered by the last period.
    """
    for series_index in np.flatnonzero((excess > 0).any(axis=(1, 2))).tolist():
        series_indexes = np.full(fit.shape[1:], series_index)
        confirm_series = partial(confirm, series_index) if confirm else None
        yield from find_sequential_episodes(
            history, excess[series_index], fit[series_index], acceptable_rates, series_indexes, confirm_series
        )


def find_sequential_episodes(
    history: RateHistory,
    excess: Floats,
    fit: Floats,
    acceptable_rates: Floats,
    series_indexes: Ints,
    confirm: Callable[[int, Mask], bool] | None = None,
) -> Iterator[Episode]:
    """Yield non-overlapping episodes, each on the series that `series_indexes` has for its alarm period and window.

    The other parameters are as in `find_episodes`, but `excess`, `fit` and `confirm` have no series axis.
    """
    min_period = 0
    for is_confirmed in (True, False):
        while alarm := _find_first_alarm(excess, fit, min_period, confirm if is_confirmed else None):
            start_period, alarm_period, window_index = alarm
            series_index = int(series_indexes[alarm_period, window_index])
            periods = history.periods[series_index, history.reference_period_count :]
            dispersion = float(compute_dispersion_quantile(history.dispersion_posterior[series_index], 0.5))
            recovery_period = _find_recovery_period(
                periods, dispersion, start_period, alarm_period, acceptable_rates[series_index]
            )
            if is_confirmed or recovery_period is None:
                yield Episode(series_index, start_period, alarm_period, window_index, recovery_period, is_confirmed)
            if recovery_period is None:
                return
            min_period = recovery_period + 1


def _find_first_alarm(
    excess: Floats, fit: Floats, min_period: int, confirm: Callable[[int, Mask], bool] | None
) -> tuple[int, int, int] | None:
    """Return the start period, alarm period and window index of the first alarm that `confirm` accepts, or None.

    Only windows that start at `min_period` or later count. The window returned is the one with the highest `fit`.
    """
    window_starts = np.maximum(np.arange(len(excess))[:, None] + 1 - np.array(WINDOW_LENGTHS), 0)
    is_eligible = window_starts >= min_period
    is_candidate = (excess > 0) & is_eligible
    for alarm_period in np.flatnonzero(is_candidate.any(axis=1)).tolist():
        if confirm is None or confirm(alarm_period, is_candidate[alarm_period]):
            window_index = int(np.where(is_eligible[alarm_period], fit[alarm_period], -1).argmax())
            return int(window_starts[alarm_period, window_index]), alarm_period, window_index
    return None


def _find_recovery_period(
    periods: WindowCounts, dispersion: float, start_period: int, alarm_period: int, acceptable_rates: Floats
) -> int | None:
    """Return the first period after `alarm_period` in which the rate has recovered, or None.

    The test is a CUSUM of the log-likelihood ratio of `acceptable_rates` to the rate since `start_period`.
    """
    cusum = 0.0
    last_degraded_period = alarm_period
    observed_rates = safe_divide(periods.events[start_period:].cumsum(), periods.trials[start_period:].cumsum())
    degraded_rates, target_rates = (
        np.clip(rates, 1e-6, 1 - 1e-6).tolist() for rates in (observed_rates, acceptable_rates)
    )
    counts = np.transpose(periods.effective_counts).tolist()
    for period in range(alarm_period + 1, len(counts)):
        events, non_events = counts[period]
        target_rate = target_rates[period]
        if not events + non_events or math.isnan(target_rate):
            continue
        degraded_rate = degraded_rates[last_degraded_period - start_period]
        event_term = events * math.log(target_rate / degraded_rate)
        non_event_term = non_events * math.log((1 - target_rate) / (1 - degraded_rate))
        mean_rate = (target_rate + degraded_rate) / 2
        variance_inflation = 1 + dispersion**2 * (events + non_events) * mean_rate * (1 - mean_rate)
        cusum = max(cusum + (event_term + non_event_term) / variance_inflation, 0)
        if cusum >= _RECOVERY_LOG_LIKELIHOOD_RATIO:
            return period
        if not cusum:
            last_degraded_period = period
    return None


def _estimate_design_effect(squares: Floats, events: Floats) -> Floats:
    """Return the size-weighted mean event count per entity, at least 1. `squares` sums the squared counts."""
    return np.fmax(safe_divide(squares, events), 1.0)


def _compute_variance_factor(squared_trials: Floats, trials: Floats) -> Floats:
    """Return the fraction of one period's random-effect variance that remains after pooling the periods' `trials`."""
    return np.asarray(np.nan_to_num(safe_divide(squared_trials, trials**2)) ** _EFFECTIVE_PERIODS_EXPONENT)
