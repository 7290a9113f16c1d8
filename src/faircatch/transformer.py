"""The audited features as a scikit-learn transformer, so a pipeline needs no second implementation."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from faircatch.data.features.category_encoding import BuiltFeatures, learn_categories
from faircatch.data.features.config import FeatureConfig, TrainingSchema
from faircatch.data.features.plan import FeaturePlan, plan_history
from faircatch.data.features.selection import FeatureSelector
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.retry import read_with_retry
from faircatch.errors import DataError, SpecError
from faircatch.pipeline.job import open_job
from faircatch.spec.loading import SpecSource
from faircatch.spec.model import Spec
from faircatch.utils.formatting import format_count, format_missing_extra
from faircatch.utils.progress import log

try:
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(format_missing_extra("FeatureTransformer", "sklearn")) from error


class FeatureTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer from a table to the features of `spec`. `fit` learns any categories that `spec` does not list.

    Args:
        spec: A TOML file, a preset's name or a dict. The columns of a plain array are called x0, x1, ….

    Example:
        >>> faircatch.FeatureTransformer({"features": {"amount": {}, "type": {}}}).fit_transform(rows).shape
        (3000, 2)
    """

    def __init__(self, spec: SpecSource) -> None:
        self.spec = spec

    def fit(self, X: object, y: object = None) -> Self:
        """Learn the features and categories of `X`, and return this transformer. `y` is ignored."""
        self.spec_, self.trained_on_, names = _read_table(
            self._to_table(X, reset=True), self.spec, _fit_features, TrainingSchema()
        )
        if _is_table(X):
            self.feature_names_in_, self.n_features_in_ = names, len(names)
        return self

    def transform(self, X: object) -> Any:
        """Return the features of `X` as a NumPy matrix, with unseen categories as missing values."""
        check_is_fitted(self, "spec_")
        return _read_table(
            self._to_table(X, reset=False),
            self.spec_,
            partial(_compute_features, training_schema=self.trained_on_),
            self.trained_on_,
        )

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """Return the names of the output columns. `input_features` is ignored."""
        check_is_fitted(self, "spec_")
        return np.array(list(self.spec_.features), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _to_table(self, data: Any, *, reset: bool) -> object:
        """Return `data` if it is a table, or else its validated columns named x0, x1, …. `reset` is true in `fit`."""
        if _is_table(data):
            return data
        matrix = validate_data(self, data, reset=reset, dtype=float, ensure_all_finite=False)
        return {f"x{index}": np.ascontiguousarray(column) for index, column in enumerate(matrix.T)}


def _is_table(data: object) -> bool:
    if hasattr(data, "columns"):
        return not all(isinstance(name, int) for name in data.columns)
    return type(data) is dict or isinstance(data, str | os.PathLike) or hasattr(data, "__arrow_c_stream__")


def _read_table[T](
    data: object, spec: SpecSource, process_columns: Callable[[ColumnReader, Spec], T], training_schema: TrainingSchema
) -> T:
    """Return the result of `process_columns` on `data`, parsed with the formats of `training_schema`."""
    with open_job(data, spec, {"engine": "duckdb"}) as job:
        if plan_history(job.spec, job.source):
            raise SpecError(
                "Window features need each customer's history, which a transformer does not have. "
                "Compute them with `faircatch features --write`, or use `faircatch score --history`."
            )
        return read_with_retry(
            job.engine,
            job.source,
            job.spec.data,
            lambda reader: process_columns(reader, job.spec),
            formats=training_schema.formats,
        )


def _build_features(reader: ColumnReader, spec: Spec, feature_config: FeatureConfig) -> BuiltFeatures:
    plan = FeaturePlan(reader, spec, feature_config)
    return learn_categories(plan, plan.derive_features(reader.build_relation().materialize_rows()))


def _fit_features(reader: ColumnReader, spec: Spec) -> tuple[Spec, TrainingSchema, Any]:
    """Return `spec` with its features and categories fixed, the training schema, and the source column names."""
    if not spec.features:
        spec = FeatureSelector(reader, spec, lenient=False).select_features(reader.build_relation().materialize_rows())
    if not spec.features:
        raise DataError("No column can be a feature. List the features in the spec.")
    built_features = _build_features(reader, spec, FeatureConfig())
    sources = {source for feature in built_features.columns for source in feature.sources}
    names = np.array([name for name in reader.names.names if name in sources], object)
    return spec.copy_with(features=built_features.definitions), built_features.training_schema, names


def _compute_features(reader: ColumnReader, spec: Spec, training_schema: TrainingSchema) -> Any:
    built_features = _build_features(reader, spec, FeatureConfig(frozen=True, training_schema=training_schema))
    for unseen in built_features.unseen:
        log.warning(f"{unseen.feature}: {format_count(unseen.rows, 'row')} with an unseen category, output as missing.")
    select_list = ", ".join(feature.column for feature in built_features.columns)
    table = reader.engine.fetch_arrow(f"SELECT {select_list} FROM {built_features.table.sql}")
    return np.column_stack([column.to_numpy() for column in table.columns])
