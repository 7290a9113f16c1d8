"""Model-agnostic Shapley values, estimated by permutation sampling with a bounded number of model calls."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from faircatch.models.scorer import Contributions
from faircatch.stats.intervals import Floats, Ints

MAX_FEATURES = 128
_MAX_MODEL_CALLS = 256
_MAX_ROUNDS = 16
_MIN_PROBABILITY = 1e-6


def are_probabilities(scores: Floats) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def estimate_contributions(
    score_cells: Callable[[Ints], Floats], feature_count: int, weight: Floats, seed: int
) -> Contributions | None:
    """Return estimated Shapley values and their standard errors, or None if `feature_count` exceeds MAX_FEATURES.

    `score_cells` scores a matrix that holds the source row index of each cell. In each round, every row starts as a
    background row, drawn in proportion to `weight`, and its features are restored in a random order.
    """
    if feature_count > MAX_FEATURES:
        return None
    generator = np.random.default_rng(seed)
    row_count = len(weight)
    row_indices = np.arange(row_count)
    row_scores = score_cells(np.tile(row_indices[:, None], feature_count))
    needs_logit = are_probabilities(row_scores)

    def to_log_odds(scores: Floats) -> Floats:
        return np.asarray(logit(np.clip(scores, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))) if needs_logit else scores

    margins = to_log_odds(row_scores)
    baseline = np.average(margins, weights=weight)
    round_count = min(_MAX_MODEL_CALLS // feature_count, _MAX_ROUNDS)
    estimates = np.zeros((round_count, row_count, feature_count))
    for round_estimate in estimates:
        background_indices = generator.choice(row_count, row_count, p=weight / weight.sum())
        source_rows = np.tile(background_indices[:, None], feature_count)
        previous_margins = margins[background_indices]
        permutations = generator.permuted(np.tile(np.arange(feature_count), (row_count, 1)), axis=1)
        for step, feature_indices in enumerate(permutations.T, 1):
            source_rows[row_indices, feature_indices] = row_indices
            current_margins = margins if step == feature_count else to_log_odds(score_cells(source_rows))
            round_estimate[row_indices, feature_indices] = current_margins - previous_margins
            previous_margins = current_margins
        # Makes every row's contributions sum to its margin minus the common baseline.
        round_estimate += ((margins[background_indices] - baseline) / feature_count)[:, None]
    return Contributions(estimates.mean(axis=0), estimates.std(axis=0, ddof=1) / np.sqrt(len(estimates)))
