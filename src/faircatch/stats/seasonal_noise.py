"""Tests whether a change in a rate exceeds autocorrelated noise and an annual cycle that the groups share.

A group's log-odds in a period are an intercept, plus an annual sinusoid, plus white noise, plus an AR(1) process. For
each point of a grid of noise parameters, an augmented Kalman filter (de Jong, 1991) gives the likelihood of the
earlier periods and the forecast of a window. P-values are averaged over the posterior of the grid.

The grid is the last axis of every array, since NumPy is slow where that axis is short.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, softmax

from faircatch.stats.intervals import Floats, Ints, safe_divide
from faircatch.stats.overdispersion import (
    WindowCounts,
    compute_deviance,
    compute_log_odds_ratio,
    compute_log_odds_residuals,
)

_NOISE_SDS = np.geomspace(0.01, 2, 14)
_NOISE_PRIOR_SCALE = 0.3
_WHITE_NOISE_PRIOR = 0.3
# The prior weight of each fraction of the noise variance that is autocorrelated.
_AUTOCORRELATED_FRACTION_PRIOR = {1.0: 2 / 3, 0.5: 1 / 3}
# The prior weight of each standard deviation of the sinusoid's two coefficients.
_SEASON_SD_PRIOR = {0.2: 0.9, 0.7: 0.1}
_SEASON_PRECISIONS = np.array(list(_SEASON_SD_PRIOR))[:, None] ** -2
# The prior probability that a group's noise parameters are unrelated to those of the other groups.
_UNRELATED_GROUP_PRIOR = 0.1
# A reference that was smooth by chance understates the noise, so its forecast variance is multiplied by this.
_NOISE_VARIANCE_INFLATION = 1.5


class _NoiseGrid(NamedTuple):
    """The noise parameters, by grid point. `prior` has a first axis, for `_SEASON_SD_PRIOR`."""

    autocorrelation: Floats
    ar_variance: Floats
    white_variance: Floats
    prior: Floats


class _FilterState(NamedTuple):
    """The filter after one period, by series and grid point.

    Any leading axes are the 4 columns: intercept, cosine, sine and log-odds.

    Attributes:
        ar_estimates: The estimate of the AR(1) process, with each column as the observation.
        ar_error_variance: The variance of that estimate.
        gram: The precision-weighted cross-products of the columns' innovations.
        log_determinant: The sum of the innovations' log variances, up to a constant.
    """

    ar_estimates: Floats
    ar_error_variance: Floats
    gram: Floats
    log_determinant: Floats


class _SeasonFit(NamedTuple):
    """The posterior of the sinusoid's coefficients, by `_SEASON_SD_PRIOR`, and the deviance of the fit."""

    coefficients: Floats
    covariance: Floats
    deviance: Floats


class SeasonalNoiseModel:
    """The noise and the annual cycle of one rate in several groups. Periods are filtered on demand.

    Args:
        periods: The counts by group and period.
        reference_count: The number of leading periods that form the reference.
        period_numbers: The position of each period on the calendar.
        periods_per_year: The length of the cycle.
    """

    def __init__(self, periods: WindowCounts, reference_count: int, period_numbers: Ints, periods_per_year: float):
        reference = periods[:, :reference_count]
        reference_rates = np.nan_to_num(safe_divide(reference.events.sum(1), reference.trials.sum(1)))
        log_odds, sampling_variance = compute_log_odds_residuals(periods, reference_rates[:, None])
        self._precisions = 1 / sampling_variance
        self._reference_variance = safe_divide(1, self._precisions[:, :reference_count].sum(1))
        # The residuals of small counts are biased, so they are centred on the reference.
        reference_sums = (self._precisions * log_odds)[:, :reference_count].sum(1)
        log_odds -= (reference_sums * np.nan_to_num(self._reference_variance, posinf=0))[:, None]
        angles = 2 * np.pi * period_numbers / periods_per_year
        self._columns = np.stack(np.broadcast_arrays(1.0, np.cos(angles), np.sin(angles), log_odds))
        self._trials = periods.trials
        self._reference_count = reference_count
        self._times = np.maximum(np.abs(np.diff(period_numbers, prepend=period_numbers[0])), 1).cumsum()
        self._grid = _build_noise_grid(periods_per_year)
        self._states = {-1: _FilterState(np.zeros(1), self._grid.ar_variance, np.zeros(1), np.zeros(1))}
        self._deviances: dict[int, Floats] = {}

    def compute_p_values(
        self, group: int, last_period: int, lengths: Ints, windows: WindowCounts, reference: WindowCounts
    ) -> Floats:
        """Return the one-sided p-values of the `windows` of `group`, which have `lengths` and end in `last_period`.

        `reference` holds the group's pooled reference counts.
        The result is indexed by forecast and window. The three forecasts are:

        1. From the group's reference and the other groups' periods up to `last_period`: a change in one group.
        2. From the group's reference alone: a change that the groups share, and that is too large for a season.
        3. From all of the group's periods before the window: a change that is too abrupt for a season or for noise.
        """
        if np.isinf(self._reference_variance[group]):  # A rate that was always 0 or 1 has no noise and no season.
            return np.zeros((3, len(lengths)))
        last_state = self._filter_until(last_period)
        reference_ends = np.full_like(lengths, self._reference_count - 1)
        origins = np.stack([reference_ends, reference_ends, last_period - lengths])
        peer_grams = np.zeros((3, 3, len(origins), 1, len(self._grid.autocorrelation)))
        peer_grams[:, :, 0, 0] = np.delete(_eliminate_intercept(last_state.gram), group, axis=-2).sum(-2)
        means, variances = self._forecast_windows(group, last_period, lengths, origins, peer_grams)
        peer_origins = np.stack([np.full_like(lengths, last_period), *origins[1:]])
        posterior = self._estimate_posterior(group, origins, peer_origins)

        # The sampling variance is the one at which a z-test equals the likelihood-ratio test against the mean forecast.
        # It includes the sampling variance of the reference.
        mean_forecast = (posterior * means).sum((-2, -1))
        forecast_rate = expit(logit(reference.rate) + mean_forecast)
        forecast = replace(reference, events=reference.trials * forecast_rate)
        mean_error = compute_log_odds_ratio(windows, forecast)
        sampling_variance = np.maximum(mean_error**2, 1e-12) / np.maximum(compute_deviance(windows, forecast), 1e-12)
        variances = np.maximum(variances - self._reference_variance[group], 0) + sampling_variance[..., None, None]
        errors = (mean_error + mean_forecast)[..., None, None] - means
        z_scores = np.sign(windows.rate - reference.rate)[:, None, None] * errors / np.sqrt(variances)
        p_values = (posterior * ndtr(-z_scores)).sum((-2, -1))
        return np.asarray(p_values)

    def _forecast_windows(
        self, group: int, last_period: int, lengths: Ints, origins: Ints, peer_grams: Floats
    ) -> tuple[Floats, Floats]:
        """Return the mean and variance of the log-odds of `group`, by forecast, window, season prior and grid point.

        Each forecast uses the group's periods up to its entry in `origins`, and the seasonal evidence in `peer_grams`.
        """
        grid = self._grid
        lags = np.arange(lengths.max())
        weights = self._trials[group, last_period - lags] * (lags < lengths[:, None])
        weights /= weights.sum(1, keepdims=True)
        states = [self._states[int(origin)] for origin in origins.flat]
        stacked = (np.stack([state[field][..., group, :] for state in states], axis=-2) for field in range(3))
        ar_estimates, ar_error_variance, gram = (
            values.reshape(*values.shape[:-2], *origins.shape, -1) for values in stacked
        )
        correlations = grid.autocorrelation ** lags[:, None]
        horizons = np.maximum(self._times[last_period - lags] - self._times[origins][..., None], 0)
        decay = np.einsum("wl,fwlk->fwk", weights, np.exp(horizons[..., None] * np.log(grid.autocorrelation)))
        pair_correlations = correlations[np.abs(lags[:, None] - lags)]
        noise_variance = (
            np.tensordot(weights[:, :, None] * weights[:, None], pair_correlations) * grid.ar_variance
            + (weights**2).sum(1, keepdims=True) * grid.white_variance
            - decay**2 * (grid.ar_variance - ar_error_variance)
        )

        window_columns = self._columns[:, group, last_period - lags] @ weights.T
        window_columns[-1] = 0
        columns = window_columns[:, None, :, None] - decay * ar_estimates
        intercept_variance = columns[0] ** 2 / gram[0, 0]
        centred = (columns[1:] - columns[0] * gram[0, 1:] / gram[0, 0])[..., None, :]
        season = _fit_season(_eliminate_intercept(gram) + peer_grams)
        harmonics = centred[:2]
        means = (harmonics * season.coefficients).sum(0) - centred[2]
        season_variance = (harmonics[:, None] * season.covariance * harmonics).sum((0, 1))
        variance = _NOISE_VARIANCE_INFLATION * noise_variance + intercept_variance
        return means, variance[..., None, :] + season_variance

    def _estimate_posterior(self, group: int, origins: Ints, peer_origins: Ints) -> Floats:
        """Return the posterior of the grid given the periods of `group` up to each of `origins`.

        The periods of the other groups up to `peer_origins` inform its prior.
        """
        shape = origins.shape + self._grid.prior.shape
        deviance = np.reshape([self._compute_deviance(int(origin))[group] for origin in origins.flat], shape)
        deviances = [self._compute_deviance(int(origin)) for origin in peer_origins.flat]
        peer_deviance = np.delete(deviances, group, axis=1).sum(1).reshape(shape)
        peer_posterior = softmax(np.log(self._grid.prior) - peer_deviance / 2, axis=(-2, -1))
        prior = (1 - _UNRELATED_GROUP_PRIOR) * peer_posterior + _UNRELATED_GROUP_PRIOR * self._grid.prior
        return np.asarray(softmax(np.log(prior) - deviance / 2, axis=(-2, -1)))

    def _compute_deviance(self, last_period: int) -> Floats:
        """Return the restricted deviance of the periods up to `last_period`, by group, season prior and grid point."""
        if last_period not in self._deviances:
            state = self._filter_until(last_period)
            log_determinant = state.log_determinant + np.log(np.maximum(state.gram[0, 0], 1e-300))
            season = _fit_season(_eliminate_intercept(state.gram))
            self._deviances[last_period] = season.deviance + log_determinant[:, None]
        return self._deviances[last_period]

    def _filter_until(self, last_period: int) -> _FilterState:
        """Run the filter over the periods up to `last_period` that it has not seen, and return that period's state."""
        grid = self._grid
        for period in range(max(self._states) + 1, last_period + 1):
            # No forecast has its origin before the last reference period, so those states are not retained.
            state = self._states.pop(period - 1) if period < self._reference_count else self._states[period - 1]
            decay = grid.autocorrelation ** abs(self._times[period] - self._times[period - 1])
            ar_estimates = decay * state.ar_estimates
            error_variance = grid.ar_variance + decay**2 * (state.ar_error_variance - grid.ar_variance)
            sampling_precision = self._precisions[:, period, None]
            variance_ratio = 1 + sampling_precision * (error_variance + grid.white_variance)
            precision = sampling_precision / variance_ratio
            innovations = self._columns[..., period, None] - ar_estimates
            weighted_innovations = precision * innovations
            gram = weighted_innovations[:, None] * innovations
            gram += state.gram
            self._states[period] = _FilterState(
                ar_estimates + error_variance * weighted_innovations,
                error_variance - error_variance**2 * precision,
                gram,
                state.log_determinant + np.log(variance_ratio),
            )
        return self._states[last_period]


@cache
def _build_noise_grid(periods_per_year: float) -> _NoiseGrid:
    """Return the grid for `periods_per_year`. Its autocorrelations run from 0.5 a period to at least 0.95 a week."""
    max_correlation_time = 20 * max(periods_per_year / 52, 1)
    correlation_times = np.geomspace(1.44, max_correlation_time, round(np.log(max_correlation_time)) + 1)
    structures = [(0.5, 0.0, _WHITE_NOISE_PRIOR)] + [
        (np.exp(-1 / time), fraction, (1 - _WHITE_NOISE_PRIOR) * weight / len(correlation_times))
        for time in correlation_times
        for fraction, weight in _AUTOCORRELATED_FRACTION_PRIOR.items()
    ]
    autocorrelation, ar_fraction, structure_prior = np.tile(np.transpose(structures), len(_NOISE_SDS))
    noise_sd = np.repeat(_NOISE_SDS, len(structures))
    scaled_squares = (noise_sd / _NOISE_PRIOR_SCALE) ** 2
    # Half-normal with a Cauchy tail. The factor `noise_sd` is the spacing of the geometric grid.
    sd_prior = noise_sd * (np.exp(-scaled_squares / 2) + 0.01 / (1 + scaled_squares))
    prior = np.outer(list(_SEASON_SD_PRIOR.values()), sd_prior * structure_prior)
    return _NoiseGrid(autocorrelation, noise_sd**2 * ar_fraction, noise_sd**2 * (1 - ar_fraction), prior / prior.sum())


def _eliminate_intercept(gram: Floats) -> Floats:
    """Return the Schur complement of the intercept in `gram`: the cross-products of the other, centred columns."""
    return np.asarray(gram[1:, 1:] - gram[1:, :1] * (gram[0, 1:] / np.maximum(gram[0, 0], 1e-300)))


def _fit_season(gram: Floats) -> _SeasonFit:
    """Return the ridge regression of the log-odds on the cosine and sine, given the 3 × 3 `gram` of those columns.

    The axes of the two coefficients come first, and that of `_SEASON_SD_PRIOR` precedes the grid's.
    """
    products = gram[..., None, :]
    cosine_precision = products[0, 0] + _SEASON_PRECISIONS
    sine_precision = products[1, 1] + _SEASON_PRECISIONS
    cross_product = np.broadcast_to(products[0, 1], sine_precision.shape)
    determinant = cosine_precision * sine_precision - cross_product**2
    covariance = np.array([[sine_precision, -cross_product], [-cross_product, cosine_precision]]) / determinant
    coefficients = (covariance * products[:2, 2]).sum(1)
    residual_squares = products[2, 2] - (coefficients * products[:2, 2]).sum(0)
    return _SeasonFit(coefficients, covariance, residual_squares + np.log(determinant / _SEASON_PRECISIONS**2))
