"""The external base models of a saved score adjustment: a native model file, or a column of scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Sample
from faircatch.errors import DataError
from faircatch.models.adapters import CATBOOST_SIGNATURE, adapt_file
from faircatch.models.boosters import read_booster
from faircatch.models.scorer import ModelInputs, Scorer
from faircatch.spec.model import Data
from faircatch.sql.engine import BatchStep


@dataclass(frozen=True)
class NativeModel:
    """An external model whose `content` is in its library's native file format.

    `types` maps each input column to its type, for a model that accepts a frame.
    `saved_data` holds the label settings of the audit that saved the model; a later audit's may differ.
    `is_format_2` selects the scores that format version 2 fitted its adjustment and threshold to: XGBoost's
    untransformed output for every objective, and the sigmoid of CatBoost's, even for a regressor.
    """

    content: bytes
    types: Mapping[str, str]
    saved_data: Data | None = None
    is_format_2: bool = False

    def build_scorer(self) -> Scorer:
        """Return a scorer for `content` that ignores the model's own decision threshold."""
        if model := adapt_file(self.content, "The base model of the score adjustment"):
            predict = model.scorer.predict
            if self.is_format_2 and predict and self.content.startswith(CATBOOST_SIGNATURE):
                predict = partial(predict, prediction_type="Probability")
            return replace(model.scorer, predict=predict, types=self.types, threshold=None, saved_data=self.saved_data)
        scorer = read_booster(self.content)[0]
        objective = None if self.is_format_2 else scorer.objective
        return replace(scorer, objective=objective, splits={}, saved_data=self.saved_data)


@dataclass(frozen=True)
class ScoreColumn:
    """A `Scorer` that reads precomputed scores from the last feature."""

    def build_scorer(self) -> Scorer:
        return self

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        feature = dataset.features[-1]

        def score_batch(batch: pa.RecordBatch) -> Mapping[str, np.ndarray]:
            if batch.column(0).null_count:
                raise DataError(
                    f"{feature.name} holds the scores to adjust, but has missing values. Score those rows first."
                )
            return {output: batch.column(0).to_numpy()}

        return BatchStep({"base_score": feature.column}, {output: "double"}, score_batch)

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> None:
        return None
