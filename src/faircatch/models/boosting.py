"""Fits the default model's booster, on the rows and with the histogram bins that matter to a rare label."""

import math
from typing import Any

import numpy as np
import xgboost
from scipy.special import expit

from faircatch.data.queries.samples import Matrix
from faircatch.models.tree_tables import TreeTables
from faircatch.models.trees import train_booster
from faircatch.stats.intervals import Floats, Ints, Mask

ROUND_COUNT = 40
# base_score keeps the first trees stable on a rare label.
BOOSTER_PARAMETERS: dict[str, Any] = {
    "objective": "binary:logistic",
    "eta": 0.3,
    "max_depth": 5,
    "lambda": 5,
    "base_score": 0.5,
    "max_bin": 256,
}
_PILOT_ROUND_COUNT = 6
_PILOT_PARAMETERS = BOOSTER_PARAMETERS | {"eta": 0.7, "max_depth": 4, "lambda": 1, "max_bin": 64}
_MAX_PILOT_ROWS_PER_LABEL = 3_000
# A legitimate row's inclusion probability is this multiple of its pilot score, which is its expected gradient.
# If the pilot is calibrated, subsampling adds at most 1 / _INCLUSION_FACTOR to the variance of a leaf's gradient sum.
_INCLUSION_FACTOR = 16
# Lower bounds on the sample of the rows with low pilot scores, among which the pilot may have missed a pattern.
_MIN_INCLUSION_PROBABILITY = 0.08
_MIN_LEGITIMATE_ROWS = 4_000
# Above this share of the rows, subsampling saves too little time to justify its variance.
_MAX_INCLUDED_SHARE = 1 / 3
# A column of codes keeps a bin for each value, up to this multiple of max_bin, if its values recur often enough.
_DISCRETE_BIN_FACTOR = 4
_MIN_ROWS_PER_VALUE = 16


def fit_classifier(
    x: Matrix, fraud: Mask, weights: Floats, keys: Floats, thread_count: int, partition_count: int = 1
) -> xgboost.Booster:
    """Return the booster that predicts `fraud` from `x`, fitted on an importance sample of the rows.

    The rows must be in pseudorandom order. `weights` has a mean of about 1 for the legitimate rows. A row is in the
    sample if its entry in `keys`, which is uniform in [0, 1), is below its inclusion probability. Rows that are one of
    `partition_count` partitions are sampled at the rates of the whole, so that training noise includes the sampling.
    """
    legitimate_count = partition_count * int(np.count_nonzero(~fraud))
    min_probability = max(_MIN_INCLUSION_PROBABILITY, _MIN_LEGITIMATE_ROWS / legitimate_count)
    probabilities = _compute_inclusion_probabilities(x, fraud, weights, min_probability, thread_count)
    rows = np.flatnonzero((keys < probabilities) | (probabilities == 1))
    parameters = BOOSTER_PARAMETERS | {"nthread": thread_count}
    return _train_on_bins(x[rows], fraud[rows], weights[rows] / probabilities[rows], parameters, ROUND_COUNT)


def _compute_inclusion_probabilities(
    x: Matrix, fraud: Mask, weights: Floats, min_probability: float, thread_count: int
) -> Floats:
    """Return each row's probability of being trained on: below 1 for a legitimate row with a low pilot score."""
    if np.where(fraud, 1, min_probability).mean() > _MAX_INCLUDED_SHARE:
        return np.ones(len(x))
    pilot_scores = _compute_pilot_scores(x, fraud, weights, thread_count)
    rates = weights * np.maximum(_INCLUSION_FACTOR * pilot_scores, min_probability)
    probabilities = np.where(fraud, 1, np.minimum(rates, 1))
    return probabilities if probabilities.mean() <= _MAX_INCLUDED_SHARE else np.ones(len(x))


def _compute_pilot_scores(x: Matrix, fraud: Mask, weights: Floats, thread_count: int) -> Floats:
    """Return the probability of fraud for each row of `x`, from a few trees fitted on a bounded sample of them."""
    fraud_rows, fraud_stride = _select_pilot_rows(fraud)
    legitimate_rows, legitimate_stride = _select_pilot_rows(~fraud)
    rows = np.concatenate([fraud_rows, legitimate_rows])
    parameters = _PILOT_PARAMETERS | {"nthread": thread_count}
    pilot = _train_on_bins(x[rows], fraud[rows], weights[rows], parameters, _PILOT_ROUND_COUNT)
    margins = TreeTables.from_booster(pilot).predict_margins(x)
    return np.asarray(expit(margins + math.log(fraud_stride / legitimate_stride)), float)


def _select_pilot_rows(mask: Mask) -> tuple[Ints, int]:
    """Return the indices of a bounded systematic sample of the rows in `mask`, and its stride."""
    rows = np.flatnonzero(mask)
    stride = math.ceil(len(rows) / _MAX_PILOT_ROWS_PER_LABEL)
    return rows[::stride], stride


def _train_on_bins(
    x: Matrix, fraud: Mask, weights: Floats, parameters: dict[str, Any], round_count: int
) -> xgboost.Booster:
    bin_edges = compute_bin_edges(x, parameters["max_bin"])
    parameters = parameters | {"max_bin": len(bin_edges)}
    return train_booster(x, fraud, weights, parameters, round_count, bin_edges=bin_edges)


def compute_bin_edges(x: Matrix, bin_count: int) -> Matrix:
    """Return the lower bin edges of each column of `x`, padded with NaN. A continuous column has up to `bin_count`.

    The quantiles are unweighted, so that an importance sample has its finest bins where the frauds are.
    """
    edges_by_column = [_compute_column_edges(column, bin_count) for column in x.T]
    bin_edges = np.full((max(bin_count, *map(len, edges_by_column)), x.shape[1]), np.nan, np.float32)
    for index, edges in enumerate(edges_by_column):
        bin_edges[: len(edges), index] = edges
    return bin_edges


def _compute_column_edges(column: Matrix, bin_count: int) -> Matrix:
    """Return the distinct values of `column` if it is discrete, or else up to `bin_count` of its quantiles."""
    values = np.sort(column[~np.isnan(column)])
    distinct_values = np.append(values[:1], values[1:][values[1:] != values[:-1]])
    if len(distinct_values) <= np.clip(len(values) // _MIN_ROWS_PER_VALUE, bin_count, _DISCRETE_BIN_FACTOR * bin_count):
        return distinct_values
    quantiles, repeats = np.unique(values[np.arange(bin_count) * len(values) // bin_count], return_counts=True)
    # A frequent value, such as a zero balance, gets a bin of its own: the next value is an edge too.
    next_indices = np.searchsorted(distinct_values, quantiles[repeats > 1], side="right")
    return np.union1d(quantiles, distinct_values.take(next_indices, mode="clip"))
