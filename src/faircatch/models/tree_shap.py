"""Converts a library's TreeSHAP values to the log-odds of the audited score."""

from typing import Any

import numpy as np
from scipy.special import logit

from faircatch.models.permutations import are_probabilities
from faircatch.models.scorer import Contributions
from faircatch.stats.intervals import Floats

_TOLERANCE = 1e-3


def rescale_shap_values(shap_values: Any, scores: Floats, fraud_index: int) -> Contributions | None:
    """Return `shap_values` scaled to add up to the log-odds of `scores`, or None if no factor achieves that.

    Libraries explain the raw sum of the trees, which averaging, a sigmoid's slope or a scale then multiplies. The
    factor is fitted, so no such setting is read. `shap_values` may have a class axis; its last column is the baseline.
    """
    values = np.asarray(shap_values, float)[..., :-1]
    if values.ndim == 2:
        candidates = [values]
    elif values.shape[1] == 2:
        candidates = [values[:, 1] - values[:, 0], values[:, fraud_index]]  # Softmax, and one-versus-all.
    else:
        return None
    if are_probabilities(scores):
        probabilities = np.clip(scores, 1e-15, 1 - 1e-15)
        log_odds = logit(probabilities)
        # Rounding errors in the log-odds grow as a probability nears 0 or 1.
        weights = probabilities * (1 - probabilities)
        weights /= weights.max()
    else:
        log_odds = scores
        weights = np.full(len(scores), 1 / (scores.std() or 1))
    for contributions in candidates:
        design = np.column_stack([contributions.sum(axis=1), np.ones(len(contributions))])
        coefficients = np.linalg.lstsq(design * weights[:, None], log_odds * weights)[0]
        if np.abs((design @ coefficients - log_odds) * weights).max() < _TOLERANCE:
            return Contributions(contributions * float(f"{coefficients[0]:.6g}"))
    return None
