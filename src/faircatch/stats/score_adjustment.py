"""Fits the coefficients of a group-blind score adjustment that equalizes rates at the minimum loss of recall.

For a fixed alert count, the optimal group-blind rule divides the odds by 1 + Σ coefficient × propensity, where each
propensity is the centred, scaled probability of one group given the features.
"""

from dataclasses import dataclass

import numpy as np

from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, Mask
from faircatch.stats.thresholds import find_threshold

STEP_COUNT = 14
# Caps the increase in a row's odds at a factor of about 7.
MIN_ODDS_DIVISOR = 0.15
_ALERT_PSEUDO_COUNT = 3.0
_RECALL_PENALTY = 0.02
_MAX_STEP_LENGTH = 0.4


def compute_log_odds_offset(propensity_sum: Floats) -> Floats:
    """Return the offset to add to the log-odds. `propensity_sum` is Σ coefficient × propensity."""
    return np.asarray(-np.log(np.maximum(1 + propensity_sum, MIN_ODDS_DIVISOR)))


@dataclass(frozen=True)
class CandidateRows:
    """The rows that an adjustment could turn into alerts.

    Attributes:
        margins: The unadjusted log-odds.
        group: Each row's column index in `propensities`, or -1 if the row counts in no constrained rate.
        totals: The denominator of each group's rate, including the rows that are not candidates.
        alert_budget: The total weight of the alerts.
    """

    margins: Floats
    propensities: Floats
    weight: Floats
    group: Ints
    totals: Floats
    alert_budget: float


def fit_adjustment_path(rows: CandidateRows) -> Floats:
    """Return the coefficients at each of `STEP_COUNT` steps, as the allowed range of the log rates shrinks to zero."""
    coefficient_count = rows.propensities.shape[1]
    coefficients = np.zeros(coefficient_count)
    path = np.zeros((STEP_COUNT, coefficient_count))
    if np.count_nonzero(rows.totals) < 2 or not rows.alert_budget:
        return path
    distances = np.abs(rows.margins - find_threshold(rows.margins, rows.weight, rows.alert_budget))
    bandwidth = max(-find_threshold(-distances, rows.weight, rows.alert_budget / 2), 0.1)
    initial_range = 0.0
    for step in range(STEP_COUNT):
        log_rates, jacobian, cost_matrix = _linearise_rates(rows, coefficients, bandwidth)
        initial_range = initial_range or float(np.ptp(log_rates))
        allowed_range = initial_range * max(1 - (step + 1) / (STEP_COUNT - 1), 0) ** 1.5
        for damping in 1e-3 * 6.0 ** np.arange(8):
            update = _solve_band_step(log_rates, jacobian, cost_matrix, coefficients, allowed_range, damping)
            if update @ cost_matrix @ update <= (_MAX_STEP_LENGTH * np.clip(bandwidth, 0.3, 1)) ** 2:
                coefficients = coefficients + update
                break
        path[step] = coefficients
    return path


def _linearise_rates(rows: CandidateRows, coefficients: Floats, bandwidth: float) -> tuple[Floats, Floats, Floats]:
    """Return the groups' log rates at `coefficients`, their Jacobian, and the recall cost as a quadratic form.

    The density at the threshold is estimated with a triangular kernel whose half-width is twice `bandwidth`.
    """
    propensity_sum = rows.propensities @ coefficients
    group_count = len(rows.totals)
    margins = rows.margins + compute_log_odds_offset(propensity_sum)
    threshold = find_threshold(margins, rows.weight, rows.alert_budget)
    is_alert = (rows.group >= 0) & (margins >= threshold)
    alerts = sum_by_code(rows.group[is_alert], rows.weight[is_alert], group_count)
    pseudo_count = _ALERT_PSEUDO_COUNT * (rows.weight[is_alert].mean() if is_alert.any() else 1.0)
    expected_alerts = rows.totals * alerts.sum() / rows.totals.sum()
    log_rates = np.log((alerts + pseudo_count) / (expected_alerts + pseudo_count))

    kernel_rows = np.flatnonzero(np.abs(margins - threshold) < 2 * bandwidth)
    kernel = 1 - np.abs(margins[kernel_rows] - threshold) / (2 * bandwidth)
    density = rows.weight[kernel_rows] * kernel / (2 * bandwidth)
    divisor = 1 + propensity_sum[kernel_rows]
    inverse_divisor = np.where(divisor > MIN_ODDS_DIVISOR, 1 / np.fmax(divisor, 1e-9), 0)
    gradients = -rows.propensities[kernel_rows] * inverse_divisor[:, None]
    gradients -= density @ gradients / density.sum()  # The threshold shifts to keep the alert count constant.
    alert_gradients = gradients * density[:, None]
    group_indicators = rows.group[kernel_rows] == np.arange(group_count)[:, None]
    jacobian = group_indicators @ alert_gradients / (alerts + pseudo_count)[:, None]
    cost_matrix = alert_gradients.T @ gradients / density.sum() + 1e-9 * np.eye(len(coefficients))
    return log_rates[rows.totals > 0], jacobian[rows.totals > 0], cost_matrix


def _solve_band_step(
    log_rates: Floats, jacobian: Floats, cost_matrix: Floats, coefficients: Floats, band_width: float, damping: float
) -> Floats:
    """Return the minimum-cost update of `coefficients` that moves `log_rates` into a band of `band_width`.

    This is an active-set method: rates outside the band are moved to its bounds, and the others are unconstrained.
    """
    update = np.zeros(len(coefficients))
    centre = (log_rates.max() + log_rates.min()) / 2
    previous_signs = np.zeros(len(log_rates))
    for _ in range(6):
        deviations = log_rates + jacobian @ update - centre
        is_active = np.abs(deviations) > band_width / 2
        is_active[[deviations.argmax(), deviations.argmin()]] = True
        signs = np.sign(deviations) * is_active
        if np.array_equal(previous_signs, signs):
            break
        previous_signs = signs
        target_changes = (signs * band_width / 2 - log_rates)[is_active]
        centred_jacobian = jacobian[is_active] - jacobian[is_active].mean(axis=0)
        update = np.linalg.solve(
            centred_jacobian.T @ centred_jacobian + (_RECALL_PENALTY + damping) * cost_matrix,
            centred_jacobian.T @ target_changes - _RECALL_PENALTY * cost_matrix @ coefficients,
        )
        centre = (jacobian[is_active] @ update - target_changes).mean()
    return update


def fit_log_odds_slope(values: Floats, is_fraud: Mask, weight: Floats) -> float:
    """Return the slope of a weighted logistic regression of `is_fraud` on winsorized `values`, clipped above zero."""
    values = np.clip(values, *np.quantile(values, [0.02, 0.98]))
    scale = values.std() or 1.0
    design_matrix = np.column_stack([np.ones(len(values)), (values - values.mean()) / scale])
    coefficients = np.zeros(2)
    for _ in range(12):  # Damped Newton iterations.
        probability = 1 / (1 + np.exp(-design_matrix @ coefficients))
        information = (design_matrix.T * weight * probability * (1 - probability)) @ design_matrix
        hessian = information + np.eye(2) * weight.mean()
        gradient = design_matrix.T @ (weight * (is_fraud - probability))
        coefficients += np.clip(np.linalg.solve(hessian, gradient), -2, 2)
    return float(np.clip(coefficients[1], 0.1, 5) / scale)
