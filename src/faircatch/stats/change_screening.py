"""Excludes the series of rates in which no window can be significant, by upper bounds on its deviance.

A design effect or a random effect only raises a p-value. So a significant window needs a deviance above
`compute_min_deviance` even if its trials are independent. The bounds are applied from the cheapest to the tightest.
"""

import numpy as np
from scipy.special import xlogy

from faircatch.stats.change_detection import WINDOW_LENGTHS
from faircatch.stats.intervals import Floats, Ints, Mask
from faircatch.stats.overdispersion import WindowCounts, compute_deviance, compute_min_deviance

# Lowers each threshold, so that rounding cannot exclude a window that is exactly on it.
_ROUNDING_FACTOR = 1 - 1e-6


class WindowScreen:
    """Screens series that have the same `trials` by period, for tests at the level `alpha`.

    The first `reference_count` periods are the reference.
    """

    def __init__(self, trials: Floats, reference_count: int, alpha: float) -> None:
        self._reference_count = reference_count
        self._min_deviance = _ROUNDING_FACTOR * compute_min_deviance(alpha)
        last_periods = reference_count + np.flatnonzero(trials[reference_count:])
        ends = np.repeat(last_periods + 1, len(WINDOW_LENGTHS))
        starts = np.maximum(ends - np.tile(WINDOW_LENGTHS, len(last_periods)), reference_count)
        cumulative_trials = _accumulate_periods(trials)
        reference_trials = cumulative_trials[reference_count]
        window_trials = cumulative_trials[ends] - cumulative_trials[starts]
        # The deviance is highest if the window has only events and the reference has none.
        total_trials = window_trials + reference_trials
        max_deviance = -2 * sum(xlogy(part, part / total_trials) for part in (window_trials, reference_trials))
        is_testable = max_deviance > self._min_deviance
        self._starts = starts[is_testable]
        self._ends = ends[is_testable]
        self._window_trials = window_trials[is_testable, None]
        self._reference_trials = reference_trials

    @property
    def has_windows(self) -> bool:
        """Whether any window has enough trials to be significant."""
        return bool(len(self._ends))

    def find_series(self, events: Floats, min_changes: Floats, is_one_sided: Mask) -> Ints:
        """Return the indexes of the series of `events`, by series and period, that may have a significant window.

        Its rate must differ from the reference by the series' `min_changes`, and be higher if `is_one_sided`.
        """
        cumulative_events = _accumulate_periods(events.T)
        reference_events = cumulative_events[self._reference_count]
        window_events = cumulative_events[self._ends] - cumulative_events[self._starts]
        change = window_events / self._window_trials - reference_events / self._reference_trials
        # The deviance is at most twice Pearson's statistic.
        total_trials = self._window_trials + self._reference_trials
        total_events = window_events + reference_events
        scale = 2 * self._window_trials * self._reference_trials * total_trials / self._min_deviance
        windows, series = np.nonzero(scale * change**2 > total_events * (total_trials - total_events))

        effect = np.where(is_one_sided[series], change[windows, series], np.abs(change[windows, series]))
        has_min_change = effect >= _ROUNDING_FACTOR * min_changes[series]
        windows = windows[has_min_change]
        series = series[has_min_change]
        ones = np.ones(len(series))
        current = WindowCounts(window_events[windows, series], self._window_trials[windows, 0], ones, ones)
        reference = WindowCounts(reference_events[series], self._reference_trials * ones, ones, ones)
        return np.unique(series[compute_deviance(current, reference) > self._min_deviance])


def _accumulate_periods(counts: Floats) -> Floats:
    """Return the sum of `counts` before each period, which is the first axis, and then their total."""
    return np.cumulative_sum(counts, axis=0, include_initial=True)
