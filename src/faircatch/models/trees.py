"""Trains XGBoost models and computes their scores and SHAP values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy.special import expit

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Matrix, Sample, build_feature_inputs
from faircatch.models.scorer import Contributions, ModelInputs
from faircatch.models.tree_tables import TreeTables
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Floats, Ints


@dataclass(frozen=True)
class TreeEnsemble:
    """A `booster` that faircatch trained, with the log-odds `offset` that corrects for its sampling by label.

    `known_codes` has, by feature index, the category codes of the training rows. Other codes are scored as missing.
    """

    booster: xgboost.Booster
    offset: float
    known_codes: Mapping[int, Matrix] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The engines score batches concurrently, which is faster than several threads per batch.
        self.booster.set_param({"nthread": 1})

    def build_scorer(self) -> TreeScorer:
        return TreeScorer(self)

    def predict_margins(self, x: Matrix) -> Floats:
        """Return the log-odds of fraud for each row of `x`, including `offset`."""
        margins = self._tables.predict_margins(self._mask_unknown_codes(x))
        return np.asarray(margins.astype(float) + self.offset)

    def predict_scores(self, x: Matrix) -> Floats:
        """Return the probability of fraud for each row of `x`."""
        return np.asarray(expit(self.predict_margins(x)))

    def compute_contributions(self, x: Matrix) -> Floats:
        """Return the SHAP values of `x`: a column per feature, then the baseline. Each row sums to its margin."""
        if not len(x):
            return np.zeros((0, x.shape[1] + 1))
        dmatrix = build_dmatrix(self.booster, self._mask_unknown_codes(x))
        shap_values = np.asarray(self.booster.predict(dmatrix, pred_contribs=True), float)
        shap_values[:, -1] += self.offset
        return shap_values

    @cached_property
    def _tables(self) -> TreeTables:
        return TreeTables.from_booster(self.booster)

    def _mask_unknown_codes(self, x: Matrix) -> Matrix:
        masked = x.copy(order="K") if self.known_codes else x
        for index, codes in self.known_codes.items():
            masked[~np.isin(x[:, index], codes), index] = np.nan
        return masked


@dataclass(frozen=True)
class TreeScorer:
    """A `Scorer` that scores every row with the same `trees`."""

    trees: TreeEnsemble

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        def score_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            return {output: self.trees.predict_scores(_stack_columns(batch.columns))}

        return BatchStep(build_feature_inputs(dataset.features), {output: "double"}, score_batch)

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions:
        return Contributions(self.trees.compute_contributions(sample.x)[:, :-1])


@dataclass(frozen=True)
class FoldModels:
    """An out-of-fold `Scorer`. `models` maps each fold to the model that was fitted without it."""

    models: Mapping[int, TreeEnsemble]

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        def score_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            *inputs, folds = batch.columns
            return {output: self.predict_scores(_stack_columns(inputs), folds.to_numpy())}

        return BatchStep(build_feature_inputs(dataset.features) | {"row_fold": "fold"}, {output: "double"}, score_batch)

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions:
        """Return the out-of-fold SHAP values of `sample`, without the baseline, which differs between folds."""
        row_shape = (sample.x.shape[1] + 1,)
        shap_values = self._predict_by_fold(TreeEnsemble.compute_contributions, sample.x, sample.fold, row_shape)
        return Contributions(shap_values[:, :-1])

    def predict_scores(self, x: Matrix, fold: Ints) -> Floats:
        """Return the out-of-fold score of each row of `x`, or NaN if its `fold` has no model."""
        return self._predict_by_fold(TreeEnsemble.predict_scores, x, fold)

    def _predict_by_fold(
        self, predict: Callable[[TreeEnsemble, Matrix], Floats], x: Matrix, fold: Ints, row_shape: Sequence[int] = ()
    ) -> Floats:
        """Return `predict` of each row of `x` under the model of its `fold`. `row_shape` is one row's output shape."""
        predictions = np.full((len(x), *row_shape), np.nan)
        columns = np.ascontiguousarray(x.T)
        for held_out_fold, model in self.models.items():
            row_indices = np.flatnonzero(fold == held_out_fold)
            predictions[row_indices] = predict(model, columns.take(row_indices, axis=1).T)
        return predictions


def _stack_columns(columns: Sequence[pa.Array]) -> Matrix:
    """Return the float32 `columns` as a column-major matrix, with NaN for null."""
    return np.stack([column.to_numpy(zero_copy_only=False) for column in columns]).T


def build_dmatrix(booster: xgboost.Booster, x: Matrix) -> xgboost.DMatrix:
    return xgboost.DMatrix(x, feature_types=booster.feature_types, enable_categorical=True, nthread=1)


def train_booster(
    x: Matrix,
    target: Any,
    weight: Floats | None,
    parameters: Mapping[str, Any],
    round_count: int,
    *,
    bin_edges: Matrix | None = None,
) -> xgboost.Booster:
    """Return a histogram-based booster fitted to `target` on `x`. `parameters` must set max_bin and nthread.

    `bin_edges` has up to max_bin edges for each column of `x`. By default, XGBoost sketches the quantiles of `x`.
    """
    options = {"max_bin": parameters["max_bin"], "nthread": parameters["nthread"]}
    reference = None if bin_edges is None else xgboost.QuantileDMatrix(bin_edges, **options)
    dmatrix = xgboost.QuantileDMatrix(x, target, weight=weight, ref=reference, **options)
    return xgboost.train({"tree_method": "hist", "verbosity": 0, **parameters}, dmatrix, round_count)
