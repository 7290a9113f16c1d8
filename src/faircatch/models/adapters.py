"""Selects the adapter for a model that accepts a pandas frame, by its library or its file format."""

import importlib
import re
from dataclasses import replace
from typing import Any

import xgboost

from faircatch.data.dataset.input_frame import CATEGORY
from faircatch.errors import ModelError
from faircatch.models.boosters import read_stored_categories
from faircatch.models.categorical import cast_to_categories
from faircatch.models.classes import UNNAMED_CLASSES
from faircatch.models.estimators import FrameModel, FrameScorer
from faircatch.models.lightgbm_models import adapt_lightgbm
from faircatch.models.thresholds import DecisionThreshold, read_sklearn_threshold
from faircatch.utils.formatting import format_missing_extra
from faircatch.utils.startup import allow_pandas

CATBOOST_SIGNATURE = b"CBM1"


def adapt_object(model: Any) -> FrameModel:
    """Return the adapter for a fitted `model`, which is scored by its own methods."""
    layers = _unwrap_estimators(model)
    threshold = _find_threshold(layers)
    if len(layers) == 1 and (adapter := _adapt_library_model(model)):
        return adapter
    if not (hasattr(model, "predict_proba") or threshold):
        raise ModelError(f"A {type(model).__name__} has no predict_proba. Pass a fitted classifier, or its scores.")
    description = f"a supplied {type(model).__name__}"
    predict = getattr(model, "predict_proba", None)
    classes = list(getattr(model, "classes_", UNNAMED_CLASSES))
    has_transformers = any(len(getattr(layer, "steps", ())) > 1 for layer in layers)
    if not has_transformers and (adapter := _adapt_library_model(layers[-1])):
        scorer = replace(adapter.scorer, predict=predict, classes=classes, threshold=threshold)
        return replace(adapter, description=description, scorer=scorer)
    names = _find_input_attribute(layers, "feature_names_in_")
    scorer = FrameScorer(predict, _to_array if names is None else _pass_frame, classes, threshold=threshold)
    features = None if names is None else list(map(str, names))
    return FrameModel(description, scorer, features, _find_input_attribute(layers, "n_features_in_"))


def adapt_file(content: bytes, name: str) -> FrameModel | None:
    """Return the adapter for the model file `content`, or None unless it is in LightGBM's or CatBoost's format.

    `name` identifies the file in error messages.
    """
    if re.match(rb"tree\r?\nversion=", content):
        lightgbm = _import_library("lightgbm")
        # LightGBM aborts the process if tree_sizes does not match the trees, so that header line is removed.
        text = content.decode(errors="replace").replace("\r\n", "\n")
        try:
            if "end of parameters" not in text:
                raise ValueError("the file is truncated")
            return adapt_lightgbm(lightgbm.Booster(model_str=re.sub(r"tree_sizes=.*\n", "", text, count=1)))
        except (ValueError, lightgbm.basic.LightGBMError) as error:
            raise ModelError(f"{name} is a corrupt LightGBM model ({error}). Save it again.") from error
    if content.startswith(CATBOOST_SIGNATURE):
        catboost = _import_library("catboost")
        try:
            return _adapt_library_model(catboost.CatBoost().load_model(blob=content))
        except catboost.CatBoostError as error:
            raise ModelError(f"{name} is a corrupt CatBoost model. Save it again.") from error
    return None


def _import_library(name: str) -> Any:
    """Return the optional module `name`. Raise ModelError if it is not installed."""
    allow_pandas()
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ModelError(format_missing_extra("This model", name)) from error


def inherits_from(model: Any, library: str, class_name: str | None = None) -> bool:
    """Return whether `model` is an instance of a class of `library`, without importing that library."""
    return any(
        base.__module__.partition(".")[0] == library and class_name in (None, base.__name__)
        for base in type(model).__mro__
    )


def _unwrap_estimators(model: Any) -> list[Any]:
    """Return `model` and each estimator to which it delegates its predictions, from the outermost inwards."""
    if hasattr(model, "steps") and inherits_from(model, "sklearn"):
        inner = model.steps[-1][1]
    elif hasattr(model, "best_estimator_"):
        inner = model.best_estimator_
    elif any(inherits_from(model, "sklearn", name) for name in ("BaseThresholdClassifier", "FrozenEstimator")):
        inner = vars(model).get("estimator_", model.estimator)
    else:
        return [model]
    return [model, *_unwrap_estimators(inner)]


def _find_threshold(layers: list[Any]) -> DecisionThreshold | None:
    """Return the decision threshold of the first of `layers` that supports one, or None."""
    for layer in layers:
        if inherits_from(layer, "sklearn", "BaseThresholdClassifier") and hasattr(layer, "classes_"):
            return read_sklearn_threshold(layer, layers[0])
        if inherits_from(layer, "catboost") and layer.is_fitted():
            from faircatch.models.catboost_models import read_catboost_threshold

            return read_catboost_threshold(layer, layers[0])
    return None


def _find_input_attribute(layers: list[Any], name: str) -> Any:
    """Return the attribute `name` of the first of `layers` that has it and takes the untransformed input."""
    for layer in layers:
        if hasattr(layer, name) or len(getattr(layer, "steps", ())) > 1:
            return getattr(layer, name, None)
    return None


def _adapt_library_model(model: Any) -> FrameModel | None:
    """Return the adapter for a fitted LightGBM, CatBoost or XGBoost `model`, or None for any other."""
    if inherits_from(model, "lightgbm") and hasattr(getattr(model, "booster_", model), "feature_name"):
        return adapt_lightgbm(model)
    if inherits_from(model, "catboost") and model.is_fitted():
        from faircatch.models.catboost_models import adapt_catboost

        return adapt_catboost(model)
    if inherits_from(model, "xgboost", "XGBClassifier") and model.__sklearn_is_fitted__():
        return _adapt_xgboost(model)
    return None


def _adapt_xgboost(model: Any) -> FrameModel:
    booster = model.get_booster()
    categories = read_stored_categories(booster)

    def convert_frame(rows: Any) -> Any:
        if booster.feature_names is None and not categories:
            return rows.to_numpy()
        converted = rows.copy(deep=False)
        for index, (name, column) in enumerate(rows.items()):
            if index in categories and column.dtype != CATEGORY:
                converted[name] = cast_to_categories(column, categories[index])
            elif column.dtype == object:
                converted[name] = column.to_numpy(float, na_value=float("nan"))
        return converted

    def compute_shap(rows: Any) -> Any:
        dmatrix = xgboost.DMatrix(rows, missing=model.missing, enable_categorical=True)
        iteration_range = (0, getattr(model, "best_iteration", -1) + 1)
        return booster.predict(dmatrix, pred_contribs=True, iteration_range=iteration_range)

    scorer = FrameScorer(model.predict_proba, convert_frame, list(model.classes_), compute_shap)
    return FrameModel(
        "a supplied XGBoost model", scorer, booster.feature_names, booster.num_features(), None, list(categories)
    )


def _to_array(rows: Any) -> Any:
    return rows.to_numpy()


def _pass_frame(rows: Any) -> Any:
    return rows
