"""The group-blind adjustment of a model's scores, from group propensities that the features predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Matrix, Sample, build_feature_inputs, build_matrix
from faircatch.models.scale import ScoreScale
from faircatch.models.scorer import Contributions, ModelInputs, Scorer
from faircatch.models.trees import build_dmatrix, train_booster
from faircatch.sql.engine import BatchStep
from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, safe_divide
from faircatch.stats.score_adjustment import compute_log_odds_offset

_ROUND_COUNT = 20
_BOOSTER_PARAMETERS = {"max_depth": 4, "eta": 0.3, "min_child_weight": 20, "max_bin": 64, "base_score": 0, "nthread": 1}


def fit_propensity_model(x: Matrix, group_codes: Ints, group_count: int, weight: Floats) -> xgboost.Booster:
    """Return a booster that predicts each group's centred, scaled propensity from `x`.

    `group_codes` holds each row's group, below `group_count`, or -1 for a row in none. `weight` weights the rows.
    """
    group_shares = sum_by_code(group_codes + 1, weight, group_count + 1)[1:] / weight.sum()
    target = ((group_codes[:, None] == np.arange(group_count)) - group_shares) / np.sqrt(np.maximum(group_shares, 1e-6))
    return train_booster(x, target, weight / weight.mean(), _BOOSTER_PARAMETERS, _ROUND_COUNT)


def predict_propensities(booster: xgboost.Booster, x: Matrix, group_count: int) -> Floats:
    """Return the propensities that `booster` predicts for `x`, with `group_count` columns."""
    return np.asarray(booster.inplace_predict(x) if len(x) else (), float).reshape(len(x), group_count)


@dataclass(frozen=True)
class ScoreAdjustment:
    """A log-odds offset computed from the group propensities that `booster` predicts, summed with `weights`.

    `feature_indices` selects the inputs of `booster` from the model's features. `scale` maps scores to log-odds.
    """

    booster: xgboost.Booster
    feature_indices: Sequence[int]
    weights: Floats
    scale: ScoreScale

    def adjust_scores(self, scores: Floats, x: Matrix) -> Floats:
        """Return `scores` with the log-odds offset of each row of `x` applied."""
        propensities = predict_propensities(self.booster, x.take(self.feature_indices, axis=1), len(self.weights))
        propensity_sum = propensities @ self.weights
        return self.scale.to_scores(self.scale.to_log_odds(scores) + compute_log_odds_offset(propensity_sum))

    def compute_contributions(self, x: Matrix) -> Floats:
        """Return each feature's contribution to the offset of each row of `x`, proportional to its SHAP value."""
        contributions = np.zeros(x.shape)
        if len(x):
            dmatrix = build_dmatrix(self.booster, x.take(self.feature_indices, axis=1))
            shap_by_group = self.booster.predict(dmatrix, pred_contribs=True)
            shap_values = self.weights @ shap_by_group.reshape(len(x), len(self.weights), -1)
            propensity_sum = shap_values.sum(axis=1)
            offset_ratio = np.nan_to_num(safe_divide(compute_log_odds_offset(propensity_sum), propensity_sum))
            contributions[:, self.feature_indices] = shap_values[:, :-1] * offset_ratio[:, None] / self.scale.slope
        return contributions


@dataclass(frozen=True)
class AdjustedScorer:
    """A `Scorer` that applies `adjustment` to the scores of `base`."""

    base: Scorer
    adjustment: ScoreAdjustment

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        base_step = self.base.build_step(dataset, output)
        feature_inputs = build_feature_inputs(dataset.features)

        def score_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            scores = np.asarray(base_step.function(batch.select(list(base_step.inputs)))[output], float)
            x = build_matrix(batch.select(list(feature_inputs)).columns, batch.num_rows)
            return {output: self.adjustment.adjust_scores(scores, x)}

        return BatchStep({**base_step.inputs, **feature_inputs}, base_step.outputs, score_batch, base_step.thread_safe)

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions | None:
        base = self.base.compute_contributions(sample, dataset)
        return base and Contributions(base.values + self.adjustment.compute_contributions(sample.x))
