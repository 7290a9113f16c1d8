"""Tests whether a rate has changed by more than its sampling error and its between-period random effect.

The random effect is a normal term in each period's log-odds, and the dispersion is its standard deviation. A reference
estimates the dispersion only approximately, so p-values are averaged over its posterior.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, softmax, xlogy

from faircatch.stats.intervals import Floats, Interval, Rate, safe_divide

DISPERSION_GRID = np.geomspace(0.01, 3, 32)
# The prior's scale is the larger of the minimum and the multiplier times the pooled dispersion of all series.
_MIN_PRIOR_SCALE = 0.22
_POOLED_DISPERSION_MULTIPLIER = 1.3
# A residual is approximately linear in the event count below this offset, and logarithmic above it.
_RESIDUAL_OFFSET = 3.0


@dataclass(frozen=True)
class WindowCounts:
    """Events and trials in windows of one or more periods, as arrays of one shape.

    `variance_factor` is the fraction of one period's random-effect variance that remains in the window's rate.
    """

    events: Floats
    trials: Floats
    design_effect: Floats
    variance_factor: Floats

    def __getitem__(self, index: Any) -> WindowCounts:
        return WindowCounts(*(values[index] for values in vars(self).values()))

    @property
    def rate(self) -> Floats:
        return safe_divide(self.events, self.trials)

    @property
    def effective_counts(self) -> tuple[Floats, Floats]:
        """The events and the non-events, divided by `design_effect`."""
        return self.events / self.design_effect, np.maximum(self.trials - self.events, 0) / self.design_effect

    def pool_periods(self) -> WindowCounts:
        """Return these periods, which lie along one axis, as one window with their maximum design effect."""
        variance_factor = safe_divide((self.trials**2).sum(), self.trials.sum() ** 2)
        fields = (self.events.sum(), self.trials.sum(), self.design_effect.max(), variance_factor)
        return WindowCounts(*map(np.asarray, fields))

    def compute_interval(self, alpha: float, dispersion: Floats) -> Interval:
        """Return the two-sided interval of the long-run rate at level `alpha`, widened for `dispersion`."""
        sampling_interval = Rate.from_counts(self.events, self.trials, self.design_effect).compute_interval(alpha)
        events, non_events = self.effective_counts
        log_odds = np.log((events + 0.5) / (non_events + 0.5))
        dispersion_margin = ndtri(alpha / 2) * dispersion * np.sqrt(self.variance_factor)
        low = expit(log_odds - np.hypot(log_odds - logit(sampling_interval.low), dispersion_margin))
        high = expit(log_odds + np.hypot(logit(sampling_interval.high) - log_odds, dispersion_margin))
        return Interval(sampling_interval.value, low, high)


def estimate_dispersion_posterior(periods: WindowCounts) -> Floats:
    """Return, for each series in `periods`, the posterior over `DISPERSION_GRID` under the restricted likelihood."""
    rate = safe_divide(periods.events.sum(-1, keepdims=True), periods.trials.sum(-1, keepdims=True))
    residuals, sampling_variance = compute_log_odds_residuals(periods, np.nan_to_num(rate))
    is_informative = np.isfinite(sampling_variance).reshape(-1, residuals.shape[-1]).any(0)
    residuals = residuals[..., is_informative]
    sampling_precision = 1 / sampling_variance[..., is_informative]
    variance_ratio = np.multiply.outer(sampling_precision, DISPERSION_GRID**2)
    variance_ratio += 1

    terms = np.stack([sampling_precision * residuals**power for power in range(3)], axis=-2)
    total_precision, residual_sum, square_sum = np.moveaxis(terms @ (1 / variance_ratio), -2, 0)
    total_precision = np.maximum(total_precision, 1e-300)
    residual_squares = square_sum - residual_sum**2 / total_precision
    # The sampling variances add a constant to the log determinant, which the posterior does not depend on.
    reml_deviance = residual_squares + np.ones(residuals.shape[-1]) @ np.log(variance_ratio) + np.log(total_precision)

    pooled_posterior = _compute_posterior(reml_deviance.reshape(-1, len(DISPERSION_GRID)).sum(0), _MIN_PRIOR_SCALE)
    pooled_dispersion = float(compute_dispersion_quantile(pooled_posterior, 0.5))
    return _compute_posterior(reml_deviance, max(_MIN_PRIOR_SCALE, _POOLED_DISPERSION_MULTIPLIER * pooled_dispersion))


def compute_log_odds_residuals(periods: WindowCounts, rate: Floats) -> tuple[Floats, Floats]:
    """Return the log odds ratio of each of `periods` to `rate`, and its sampling variance.

    A period with no expected event or no expected non-event has residual 0 and infinite variance.
    """
    expected_events = rate * periods.trials
    expected_non_events = periods.trials - expected_events
    is_informative = (expected_events > 0) & (expected_non_events > 0)
    event_residuals = _compute_log_residual(periods.events, expected_events)
    non_event_residuals = _compute_log_residual(periods.trials - periods.events, expected_non_events)
    variance = periods.design_effect * (safe_divide(1, expected_events) + safe_divide(1, expected_non_events))
    return np.where(is_informative, event_residuals - non_event_residuals, 0), np.where(
        is_informative, variance, np.inf
    )


def _compute_posterior(deviance: Floats, prior_scale: float) -> Floats:
    """Return the posterior over `DISPERSION_GRID`, given the `deviance` at each grid point.

    The prior is half-normal with `prior_scale`, plus a small constant so that the data can support a far larger value.
    """
    prior = DISPERSION_GRID * (np.exp(-((DISPERSION_GRID / prior_scale) ** 2) / 2) + 1e-5)
    return np.asarray(softmax(np.log(prior) - deviance / 2, axis=-1))


def compute_dispersion_quantile(posterior: Floats, level: float) -> Floats:
    """Return the dispersion at which the cumulative `posterior` reaches `level`."""
    return np.asarray(DISPERSION_GRID[(posterior.cumsum(-1) < level).sum(-1)])


def compute_change_p_value(current: WindowCounts, reference: WindowCounts, posterior: Floats) -> Floats:
    """Return the one-sided p-value of the change from `reference` to `current`, averaged over `posterior`.

    At zero dispersion, it is the p-value of the likelihood-ratio test.
    """
    log_odds_ratio = compute_log_odds_ratio(current, reference)
    # Both variances are relative to the squared log odds ratio.
    variance_factor = safe_divide(current.variance_factor + reference.variance_factor, log_odds_ratio**2)
    random_effect_variance = variance_factor[..., None] * DISPERSION_GRID**2
    sampling_variance = 1 / np.maximum(compute_deviance(current, reference), 1e-12)[..., None]
    z_scores = 1 / np.sqrt(sampling_variance + random_effect_variance)
    return np.asarray((posterior * ndtr(-z_scores)).sum(-1))


def compute_min_deviance(alpha: float) -> float:
    """Return the deviance at or below which `compute_change_p_value` is at least `alpha`, whatever the posterior."""
    return float(ndtri(alpha) ** 2)


def compute_log_odds_ratio(current: WindowCounts, reference: WindowCounts) -> Floats:
    """Return the log odds ratio of `current` to `reference`, smoothed so that it is finite when a cell is empty."""
    cells = _build_contingency_table(current, reference)
    smoothed = cells + cells.sum(1, keepdims=True) / cells.sum((0, 1))
    return np.asarray(np.log(smoothed[0, 0] / smoothed[0, 1]) - np.log(smoothed[1, 0] / smoothed[1, 1]))


def compute_deviance(current: WindowCounts, reference: WindowCounts) -> Floats:
    """Return the likelihood-ratio statistic (G) for equal rates in `current` and `reference`."""
    cells = _build_contingency_table(current, reference)
    expected = safe_divide(cells.sum(0) * cells.sum(1, keepdims=True), cells.sum((0, 1)))
    return np.asarray(2 * (xlogy(cells, cells) - xlogy(cells, expected)).sum((0, 1)))


def _build_contingency_table(current: WindowCounts, reference: WindowCounts) -> Floats:
    cells = np.array(np.broadcast_arrays(*current.effective_counts, *reference.effective_counts))
    return cells.reshape(2, 2, *cells.shape[1:])


def _compute_log_residual(observed: Floats, expected: Floats) -> Floats:
    """Return an approximation of log(`observed` / `expected`) that is finite when `observed` is zero."""
    log_ratio = np.log((np.maximum(observed, 0) + _RESIDUAL_OFFSET) / (expected + _RESIDUAL_OFFSET))
    return safe_divide(log_ratio * (expected + _RESIDUAL_OFFSET), expected)
