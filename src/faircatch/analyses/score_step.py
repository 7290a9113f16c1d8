"""Finds a step in the density of scores, as is left by keeping every alert and a sample of the other rows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from faircatch.models.scorer import ScoredRows
from faircatch.schema.base import round_sum
from faircatch.sql.expressions import format_literal

_BIN_COUNT = 100
# The bins compared on each side of the one that holds the step.
_SIDE_BIN_COUNT = 3
_MIN_BIN_WEIGHT = 40
_MIN_DENSITY_RATIO = 5
# A cluster of scores also has a steep edge, but its density varies by more than this on one side of it.
_MAX_SIDE_RATIO = 2


def find_share_above_step(rows: ScoredRows) -> float:
    """Return the share of `rows` above the lowest score at which the density of legitimate rows steps up, or 0.

    Legitimate rows become rarer as a model's score rises, whatever the share of frauds in the table.
    """
    if rows.score is None:
        return 0
    min_score, max_score = rows.table.fetch_aggregates([f"min({rows.score})", f"max({rows.score})"])
    if min_score is None or not 0 < max_score - min_score < np.inf:
        return 0
    position_sql = f"({rows.score} - ({format_literal(min_score)})) / {format_literal(max_score - min_score)}"
    keys = ["y", f"CAST(floor({position_sql} * {_BIN_COUNT}) AS INTEGER)"]
    weight_sql = f"fc_sum({rows.dataset.weights.total_sql})"
    weights = np.zeros((2, _BIN_COUNT + 1))
    for label, bin_index, weight in rows.table.fetch_grouped(keys, [weight_sql], f"{rows.score} IS NOT NULL"):
        weights[label, bin_index] = round_sum(weight)
    windows = sliding_window_view(weights[0] / rows.dataset.weights.legitimate, _SIDE_BIN_COUNT)
    minima = windows.min(axis=1)
    maxima = windows.max(axis=1)
    is_flat = (maxima > 0) & (maxima <= _MAX_SIDE_RATIO * minima + 2 * np.sqrt(maxima))
    offset = _SIDE_BIN_COUNT + 1
    is_step = minima[offset:] >= np.maximum(_MIN_DENSITY_RATIO * maxima[:-offset], _MIN_BIN_WEIGHT)
    step_bins = np.flatnonzero(is_step & is_flat[:-offset] & is_flat[offset:]) + _SIDE_BIN_COUNT
    return float(weights[:, step_bins[0] :].sum() / weights.sum()) if len(step_bins) else 0
