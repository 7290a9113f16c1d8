"""Adapts a CatBoost model."""

import importlib
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from faircatch.errors import ModelError
from faircatch.models.classes import UNNAMED_CLASSES
from faircatch.models.estimators import FrameModel, FrameScorer
from faircatch.models.thresholds import DecisionThreshold

# Imported by name, so that type checks pass where CatBoost has no build.
catboost: Any = importlib.import_module("catboost")

_THRESHOLD_KEY = "binclass_probability_threshold"
_CLASSIFICATION_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")


def adapt_catboost(model: Any) -> FrameModel:
    """Return the adapter for a fitted `model`. Scores are probabilities for a classifier, else `predict` output."""
    names = list(model.feature_names_)
    loss = _get_loss_name(model)
    scale, bias = model.get_scale_and_bias()
    output_count = len(bias) if isinstance(bias, list) else 1
    classes = list(model.classes_)
    if loss in _MULTI_LABEL_LOSSES:
        output_count = len(classes)
        classes = []
    if output_count > 1 and not classes:
        raise ModelError(
            f"The model has {output_count} outputs ({loss}). Pass a binary model, or its fraud score with --score."
        )
    if classes or loss in (*_CLASSIFICATION_LOSSES, *_MULTI_LABEL_LOSSES):
        predict = partial(catboost.CatBoost.predict, model, prediction_type="Probability", thread_count=1)
    else:
        # As CatBoostRegressor.predict does. A model that is loaded from a file is a plain CatBoost.
        prediction_type = "Exponent" if loss in ("Poisson", "Tweedie") else "RawFormulaVal"
        predict = partial(catboost.CatBoost.predict, model, prediction_type=prediction_type, thread_count=1)
    categorical_indices = model.get_cat_feature_indices()
    has_embeddings = bool(model.get_embedding_feature_indices())

    def convert_frame(rows: Any) -> Any:
        for index in model.get_embedding_feature_indices():
            if any(isinstance(value, str) for value in rows.iloc[:, index]):
                raise ModelError(
                    f"The model expects {names[index]} as an embedding, which requires a column of lists in a "
                    "DataFrame or Parquet, on DuckDB. Pass such a table, or the model's scores with --score."
                )
        return rows.set_axis(names, axis=1)

    def compute_shap(rows: Any) -> Any:
        unscaled = model
        if scale != 1:  # CatBoost has no SHAP values for a scaled model.
            unscaled = model.copy()
            unscaled.set_scale_and_bias(1, [0.0] * output_count)
        text_indices = model.get_text_feature_indices() or None
        pool = catboost.Pool(rows, cat_features=categorical_indices, text_features=text_indices, thread_count=1)
        return unscaled.get_feature_importance(pool, type="ShapValues")

    def serialize_model() -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            model.save_model(str(path := Path(directory, "model.cbm")))
            return path.read_bytes()

    scorer = FrameScorer(
        getattr(model, "predict_proba", predict) if _overrides_prediction(model) else predict,
        convert_frame,
        classes or UNNAMED_CLASSES,
        None if has_embeddings else compute_shap,
        threshold=read_catboost_threshold(model, model),
        thread_safe=True,
    )
    is_named = names != [str(index) for index in range(len(names))]
    features = names if is_named else None
    return FrameModel("a supplied CatBoost model", scorer, features, len(names), serialize_model, categorical_indices)


def read_catboost_threshold(classifier: Any, model: Any) -> DecisionThreshold | None:
    """Return the threshold that `set_probability_threshold` stored in `classifier`, or None.

    `model` is `classifier` itself, or a wrapper whose final estimator it is.
    """
    value = classifier.get_metadata().get(_THRESHOLD_KEY)
    if value is None or _get_loss_name(classifier).startswith("MultiClass"):
        return None
    classes = list(classifier.classes_)
    predict = partial(model.predict, prediction_type="Class") if model is classifier else model.predict
    return DecisionThreshold(float(value), classes if len(classes) == 2 else UNNAMED_CLASSES, predict)


def _get_loss_name(model: Any) -> str:
    metadata = model.get_metadata()
    if "params" in metadata:
        return str(json.loads(metadata["params"]).get("loss_function", {}).get("type", ""))
    return str(json.loads(metadata.get("loss_function", "{}")).get("type", ""))  # The result of sum_models.


def _overrides_prediction(model: Any) -> bool:
    return not type(model).__module__.startswith("catboost.")
