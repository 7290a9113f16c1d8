"""A `Scorer` for models that accept a pandas frame: any fitted classifier, and LightGBM and CatBoost models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.input_frame import InputFrameBuilder
from faircatch.data.queries.samples import Sample
from faircatch.errors import FaircatchError, ModelError
from faircatch.models.classes import extract_fraud_scores, find_fraud_index, verify_fraud_index
from faircatch.models.input_types import select_input_types
from faircatch.models.permutations import estimate_contributions
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import Contributions, ModelInputs
from faircatch.models.thresholds import DecisionThreshold
from faircatch.models.tree_shap import rescale_shap_values
from faircatch.spec.model import Data, Spec
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Floats, Ints


@dataclass(frozen=True)
class FrameScorer:
    """A `Scorer` that calls a model's `predict` on a frame that `convert` has cast to the dtypes it expects.

    `shap` computes the model's TreeSHAP values. If it is None, contributions are estimated by permutation sampling.
    `select_types` returns the input type of each feature. The default selects them by scoring a sample.
    `types` fixes the input types, as for a saved model; the frame is then built from the feature columns.
    `known_text` holds the categories that the model stores, if it exposes them.
    `saved_data` holds the label settings of the audit that saved the model, which later options do not override.
    """

    predict: Callable[..., Any] | None
    convert: Callable[[Any], Any]
    classes: Sequence[Any]
    shap: Callable[[Any], Any] | None = None
    select_types: Callable[[Dataset, InputFrameBuilder], Mapping[str, str]] | None = None
    threshold: DecisionThreshold | None = None
    thread_safe: bool = False
    types: Mapping[str, str] | None = None
    known_text: frozenset[str] = frozenset()
    saved_data: Data | None = None

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        builder = self._get_input_builder(dataset).detach_engine()
        spec = dataset.spec
        threshold = self._get_active_threshold(spec)
        fraud_index = self._find_fraud_index(spec)

        def score_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            if not batch.num_rows:
                return {output: []}
            rows = builder.build_frame(batch)
            scores = self._score_frame(spec, rows)
            if threshold:
                scores = threshold.resolve_ties(scores, fraud_index, lambda is_tied: self.convert(rows[is_tied]))
            return {output: scores}

        step = BatchStep(builder.inputs, {output: "double"}, score_batch, self.thread_safe)
        if isinstance(dataset, Dataset) and self.saved_data is None:
            verify_fraud_index(self.classes, step, dataset)
        return step

    def get_policy(self, spec: Spec) -> AlertPolicy | None:
        threshold = self._get_active_threshold(spec)
        return threshold.build_policy(self._find_fraud_index(spec)) if threshold else None

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions | None:
        import pandas as pd

        if self.types is not None:
            return None
        spec = dataset.spec
        builder = self._get_input_builder(dataset)
        rows = builder.build_frame(sample.model_input.table.take(sample.model_input.rows))
        if self.shap and len(self.classes) == 2:
            shap_values = self.shap(self.convert(rows))
            if contributions := rescale_shap_values(
                shap_values, self._score_frame(spec, rows), self._find_fraud_index(spec)
            ):
                return contributions

        def score_cells(source_rows: Ints) -> Floats:
            columns = zip(rows.items(), source_rows.T, strict=True)
            cells = {name: column.take(indices).reset_index(drop=True) for (name, column), indices in columns}
            return self._score_frame(spec, pd.DataFrame(cells))

        try:
            return estimate_contributions(score_cells, rows.shape[1], sample.population_weight, spec.seed)
        except ModelError:  # The model accepts the original rows, but rejects their permuted combinations.
            return None

    def _score_frame(self, spec: Spec, rows: Any) -> Floats:
        """Return the fraud score of each of `rows`. Raise ModelError if the model raises an exception."""
        fraud_index = self._find_fraud_index(spec)
        threshold = self._get_active_threshold(spec) if self.predict else self.threshold
        decision_function = threshold and threshold.decision_function
        predict = decision_function or self.predict
        assert predict is not None
        try:
            predicted = predict(self.convert(rows))
        except FaircatchError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed on these rows: {error}. Give it the table as it was in training, as a DataFrame "
                "or Parquet. If it expects codes for text columns, declare each one's categories in the spec."
            ) from error
        if decision_function:
            return extract_fraud_scores(predicted if fraud_index else -predicted, 1)
        return extract_fraud_scores(predicted, fraud_index, len(self.classes))

    def _find_fraud_index(self, spec: Spec) -> int:
        return find_fraud_index(self.classes, self.saved_data or spec.data)

    def _get_active_threshold(self, spec: Spec) -> DecisionThreshold | None:
        return None if spec.operating_point.is_set else self.threshold

    def _get_input_builder(self, dataset: ModelInputs) -> InputFrameBuilder:
        """Return the frame builder for `dataset`, selecting its input types on first use."""
        if self.types is not None:
            return InputFrameBuilder.from_types(dataset.features, self.types)
        assert isinstance(dataset, Dataset) and dataset.input_builder is not None
        builder = dataset.input_builder
        if not builder.selected_types:
            select_types = self.select_types or partial(select_input_types, partial(self._score_frame, dataset.spec))
            builder.selected_types.update(select_types(dataset, builder))
        return builder


@dataclass(frozen=True)
class FrameModel:
    """An adapted model that accepts a pandas frame.

    `features` is None if the model stores no feature names. `feature_count` is its number of inputs, if known.
    `serialize` returns the model in its library's native format, and is None if there is no such format.
    `categorical_indices` are the indices of its categorical inputs.
    """

    description: str
    scorer: FrameScorer
    features: Sequence[str] | None
    feature_count: int | None
    serialize: Callable[[], bytes] | None = None
    categorical_indices: Sequence[int] = ()
