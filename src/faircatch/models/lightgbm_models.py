"""Adapts a LightGBM model, which stores the categories of each pandas `category` column but not which column it was."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.input_frame import CATEGORY, InputFrameBuilder
from faircatch.errors import ModelError
from faircatch.models.categorical import cast_to_categories
from faircatch.models.classes import UNNAMED_CLASSES
from faircatch.models.estimators import FrameModel, FrameScorer
from faircatch.models.scorer import fetch_inputs
from faircatch.utils.formatting import to_cell_text

_SAMPLE_ROWS = 20_000
# Evidence that a column was a pandas category, added to the share of matching values, which is at most 1.
_NON_NUMERIC_EVIDENCE = 100.0
_DECLARED_EVIDENCE = 10.0
_CATEGORY_DTYPE_EVIDENCE = 2.0
_CATEGORICAL_SPLIT_EVIDENCE = 0.01

# Pairs of a feature's index and the index of its stored categories.
type Assignment = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class _FeatureInfo:
    """The range of a feature's values in training, which are codes for a category. NaN if the model ignores it."""

    minimum: float
    maximum: float
    is_categorical: bool

    @classmethod
    def from_text(cls, text: str) -> _FeatureInfo:
        """Return the parsed `text` of one entry of a model's feature_infos header."""
        if text == "none":
            return cls(np.nan, np.nan, is_categorical=False)
        values = [float(value) for value in text.strip("[]").split(":")]
        if text.startswith("["):
            return cls(values[0], values[1], is_categorical=False)
        return cls(0, max(values), is_categorical=True)

    def can_be_codes(self, category_count: int) -> bool:
        """Return whether the range is consistent with the codes of `category_count` categories."""
        bounds = (self.minimum, self.maximum)
        return bool(np.isnan(self.minimum)) or all(
            bound.is_integer() and 0 <= bound < category_count for bound in bounds
        )


def adapt_lightgbm(model: Any) -> FrameModel:
    """Return the adapter for `model`, a Booster or a fitted scikit-learn wrapper."""
    booster = getattr(model, "booster_", model)
    names = booster.feature_name()
    stored_categories = booster.pandas_categorical or []
    header = re.search(r"^feature_infos=(.*)", booster.model_to_string(num_iteration=1), re.M)
    assert header is not None
    feature_infos = [_FeatureInfo.from_text(text) for text in header[1].split()]

    def compute_shap(rows: Any) -> Any:
        shap_values = booster.predict(rows, pred_contrib=True)
        return shap_values if booster.num_model_per_iteration() == 1 else shap_values.reshape(len(rows), 2, -1)

    scorer = FrameScorer(
        getattr(model, "predict_proba", booster.predict),
        partial(_convert_frame, stored_categories, _find_categorical_indices(booster)),
        list(getattr(model, "classes_", UNNAMED_CLASSES)),
        None if booster.params.get("linear_tree") else compute_shap,  # Linear trees have no TreeSHAP.
        partial(_select_types, stored_categories, feature_infos),
        known_text=frozenset(
            category if isinstance(category, str) else to_cell_text(category)
            for categories in stored_categories
            for category in categories
        ),
    )
    features = None if names[0] == "Column_0" else names
    return FrameModel(
        "a supplied LightGBM model", scorer, features, len(names), lambda: booster.model_to_string().encode()
    )


def _find_categorical_indices(booster: Any) -> list[int]:
    setting = re.search(r"^\[categorical_feature: ([\d,]+)]", booster.model_to_string(num_iteration=1), re.M)
    return list(map(int, setting[1].split(","))) if setting else []


def _convert_frame(stored_categories: Sequence[Sequence[Any]], categorical_indices: Sequence[int], rows: Any) -> Any:
    """Return `rows` with `stored_categories` on its `category` columns, and every other column as floats."""
    import pandas as pd

    indices = [index for index, dtype in enumerate(rows.dtypes) if dtype == CATEGORY]
    if len(indices) != len(stored_categories):  # The types of a version 2 saved model do not mark its categories.
        indices = [index for index, dtype in enumerate(rows.dtypes) if dtype.kind not in "biuf"]
        indices = indices if len(indices) == len(stored_categories) else sorted({*indices, *categorical_indices})
    categories = dict(zip(indices, stored_categories, strict=bool(stored_categories)))
    return pd.DataFrame(
        {
            name: cast_to_categories(column, categories[index]) if index in categories else _to_floats(column)
            for index, (name, column) in enumerate(rows.items())
        }
    )


def _to_floats(column: Any) -> Any:
    return (column.astype(object) if column.dtype == CATEGORY else column).to_numpy(float, na_value=np.nan)


def _select_types(
    stored_categories: Sequence[Sequence[Any]],
    feature_infos: Sequence[_FeatureInfo],
    dataset: Dataset,
    builder: InputFrameBuilder,
) -> Mapping[str, str]:
    """Return the types that mark the columns to which the `stored_categories` belong, in order."""
    if not stored_categories:
        return {}
    sample = fetch_inputs(dataset.table, builder.inputs, _SAMPLE_ROWS)
    # Dynamic programming. By the number of category lists assigned: the highest evidence, and its assignments.
    best_by_count: dict[int, tuple[float, dict[Assignment, Assignment]]] = {0: (0.0, {(): ()})}
    for index, (feature, info) in enumerate(zip(dataset.features, feature_infos, strict=True)):
        candidate_counts = [
            assigned_count
            for assigned_count in best_by_count
            if assigned_count < len(stored_categories) and info.can_be_codes(len(stored_categories[assigned_count]))
        ]
        if not candidate_counts:
            continue
        default_column = builder.build_column(sample, feature.name, builder.get_type(feature.name))
        category_column = builder.build_column(sample, feature.name, CATEGORY)
        is_declared = feature.type == "text" and feature.is_declared
        for assigned_count in sorted(candidate_counts, reverse=True):
            categories = list(stored_categories[assigned_count])
            column_evidence = _measure_evidence(default_column, category_column, categories, info, is_declared)
            evidence = round(best_by_count[assigned_count][0] + column_evidence, 6)
            # Assignments are keyed by their effect on the scores, so that equivalent ones do not tie.
            has_effect = not np.isnan(info.minimum) and categories != list(range(len(categories)))
            pair = ((index, assigned_count),)
            assignments = {
                key + (pair if has_effect else ()): assigned_pairs + pair
                for key, assigned_pairs in best_by_count[assigned_count][1].items()
            }
            previous_evidence, previous_assignments = best_by_count.get(assigned_count + 1, (-np.inf, {}))
            if evidence > previous_evidence:
                best_by_count[assigned_count + 1] = (evidence, assignments)
            elif evidence == previous_evidence:
                best_by_count[assigned_count + 1] = (
                    evidence,
                    dict(list((assignments | previous_assignments).items())[:2]),
                )
    _, assignments = best_by_count.get(len(stored_categories), (0.0, {}))
    if len(assignments) != 1:
        raise ModelError(
            f"Cannot determine which {len(stored_categories)} of the model's inputs are categorical. "
            "Declare their categories in a spec, or pass a DataFrame or Parquet in which they have the type category."
        )
    (assignment,) = assignments.values()
    return {dataset.features[index].name: CATEGORY for index, _ in assignment}


def _measure_evidence(
    default_column: Any, category_column: Any, categories: Sequence[Any], info: _FeatureInfo, is_declared: bool
) -> float:
    """Return the evidence that a feature was a pandas category with `categories`, rather than a number.

    It compares the share of `category_column` in `categories` with that of `default_column` in the range of `info`.
    """
    is_present = category_column.notna().to_numpy()
    row_count = max(is_present.sum(), 1)
    share_in_categories = float(cast_to_categories(category_column, categories).notna().sum() / row_count)
    try:
        numbers = _to_floats(default_column)
    except TypeError, ValueError:
        return _NON_NUMERIC_EVIDENCE + share_in_categories
    if default_column.dtype.kind == "M":
        return _NON_NUMERIC_EVIDENCE + share_in_categories
    evidence = _CATEGORICAL_SPLIT_EVIDENCE * info.is_categorical
    if share_in_categories:
        evidence += _DECLARED_EVIDENCE * is_declared + _CATEGORY_DTYPE_EVIDENCE * (default_column.dtype == CATEGORY)
    if np.isnan(info.minimum):
        return float(evidence - (is_present.any() and not share_in_categories))
    is_in_range = (numbers >= info.minimum) & (numbers <= info.maximum)
    return float(evidence + share_in_categories - is_in_range.sum() / row_count)
