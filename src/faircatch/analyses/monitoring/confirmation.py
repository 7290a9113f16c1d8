"""Confirms that a significant change is explained by neither autocorrelated noise nor an annual cycle."""

import numpy as np

from faircatch.analyses.monitoring.schedule import Schedule
from faircatch.stats.change_detection import WINDOW_LENGTHS, RateHistory
from faircatch.stats.intervals import Floats, Mask
from faircatch.stats.seasonal_noise import SeasonalNoiseModel

# A group is modelled together with the largest groups only, which bounds time and memory.
_MAX_PEER_GROUPS = 6
# The multiples of alpha for the forecasts of `SeasonalNoiseModel.compute_p_values`. One significant forecast suffices.
_ALPHA_BY_FORECAST = np.array([1, 0.4, 0.4])


class ChangeConfirmer:
    """Tests windows of `history`, whose series are the groups of one grouping, at the level `alpha` of each length.

    `abrupt_factor` multiplies `alpha` in the test for an abrupt change. Nothing is fitted until a window is tested.
    """

    def __init__(self, history: RateHistory, schedule: Schedule, alpha: Floats | float, abrupt_factor: float = 1):
        self._history = history
        self._schedule = schedule
        self._alpha = np.outer(_ALPHA_BY_FORECAST * [1, 1, abrupt_factor], np.broadcast_to(alpha, len(WINDOW_LENGTHS)))
        self._model: tuple[list[int], SeasonalNoiseModel] | None = None

    def confirm_windows(self, code: int, period: int, is_candidate: Mask) -> bool:
        """Return whether group `code` has changed in any `is_candidate` window that ends in monitored `period`."""
        history = self._history.weekday_adjusted
        windows = history.windows[code, period, is_candidate]
        lengths = np.minimum(WINDOW_LENGTHS, period + 1)[is_candidate]
        codes, model = self._fit_model(code)
        last_period = history.reference_period_count + period
        p_values = model.compute_p_values(codes.index(code), last_period, lengths, windows, history.reference[code])
        return bool((p_values < self._alpha[:, is_candidate]).any())

    def _fit_model(self, code: int) -> tuple[list[int], SeasonalNoiseModel]:
        """Return the codes of group `code` and its peers, and their model. The latest model is reused."""
        history = self._history.weekday_adjusted
        peer_codes = np.argsort(-history.reference.trials, kind="stable")[:_MAX_PEER_GROUPS]
        codes = sorted({code, *peer_codes.tolist()})
        if self._model is None or self._model[0] != codes:
            calendar = self._schedule.calendar
            spans = (self._schedule.reference_span, self._schedule.monitored_span)
            period_numbers = np.concatenate([calendar.get_period_range(*span) for span in spans])
            model = SeasonalNoiseModel(
                history.periods[codes], history.reference_period_count, period_numbers, calendar.periods_per_year
            )
            self._model = (codes, model)
        return self._model
