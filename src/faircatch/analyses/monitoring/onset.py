"""Estimates how early a detected change may have started."""

import numpy as np

from faircatch.stats.change_detection import RateHistory
from faircatch.stats.overdispersion import WindowCounts, compute_deviance, compute_dispersion_quantile

# A start is plausible if its deviance is within this of the estimated start's: a likelihood ratio of 100.
_MAX_DEVIANCE_LOSS = 2 * np.log(100)


def find_earliest_start(history: RateHistory, series_index: int, start_period: int, end_period: int | None) -> int:
    """Return the first period in which a step change of the series could have started, given `start_period`.

    The change lasts until `end_period`, or to the last period if that is None. Periods are indexed as in `Episode`.
    """
    periods = history.periods[series_index, history.reference_period_count :][:end_period]
    reference = history.reference[series_index]
    events, non_events = periods.effective_counts
    dispersion = compute_dispersion_quantile(history.dispersion_posterior[series_index], 0.5)
    variance_inflation = 1 + dispersion**2 * events * non_events / np.maximum(events + non_events, 1)
    event_sums, trial_sums = (
        (values / variance_inflation.mean())[::-1].cumsum()[::-1] for values in (events, events + non_events)
    )
    ones = np.ones_like(event_sums)
    deviance = np.nan_to_num(compute_deviance(WindowCounts(event_sums, trial_sums, ones, ones), reference[None]))
    return int(np.argmax(deviance >= deviance[start_period] - _MAX_DEVIANCE_LOSS))
