"""Loads an external model: a native model file, a saved faircatch model, or a fitted Python object."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from faircatch.data.features.categories import Codebook
from faircatch.data.features.config import FeatureConfig, TrainingSchema
from faircatch.errors import ModelError
from faircatch.files.atomic_write import to_local_path
from faircatch.files.output_directory import BOOSTER, MANIFEST
from faircatch.models.adapters import adapt_file, adapt_object, inherits_from
from faircatch.models.bases import NativeModel
from faircatch.models.boosters import read_booster
from faircatch.models.estimators import FrameModel, FrameScorer
from faircatch.models.scorer import Scorer
from faircatch.models.serialization import SavedModel
from faircatch.schema.data import MODEL_INPUT
from faircatch.spec.model import Feature, Spec
from faircatch.spec.names import JOIN_ADVICE, ColumnIndex
from faircatch.spec.options import Scalar
from faircatch.utils.formatting import format_list, format_missing_extra, normalise_text, quote_value, to_category_key


class _BlankCategoryError(ModelError):
    """A `Booster` has the empty string as a category, which only a pandas frame can represent."""


@dataclass(frozen=True)
class ExternalModel:
    """A model that was trained before this run, with the metadata needed to build its inputs.

    `features` is None if the model stores no feature names. `feature_count` is its number of inputs, if known.
    `categories` holds the possible decodings of each categorical feature, and `files` the paths that were read.
    `serialize` returns the model in its library's native format, and is None if there is no such format.
    """

    description: str
    scorer: Scorer
    feature_config: FeatureConfig
    features: Sequence[str] | None
    feature_count: int | None = None
    saved: SavedModel | None = None
    categories: Mapping[str, Sequence[Codebook]] = field(default_factory=dict)
    files: Sequence[Path] = ()
    serialize: Callable[[], bytes] | None = None

    @property
    def accepts_frames(self) -> bool:
        return isinstance(self.scorer, FrameScorer)

    def align_spec(self, spec: Spec, columns: ColumnIndex) -> Spec:
        """Return `spec` with the model's features, in input order. Each must be in `spec` or in `columns`."""
        if self.features is None:
            if not spec.features or self.feature_count not in (None, len(spec.features)):
                raise ModelError(
                    "The model stores no feature names, so its inputs cannot be matched. Fit it on a DataFrame, "
                    "or list its inputs in order under [features] in a spec."
                )
            return spec
        declared = {normalise_text(name): feature for name, feature in spec.features.items()}
        # LightGBM writes the spaces in a name as underscores.
        original_names = {name.replace(" ", "_"): name for name in (*columns.names, *spec.features)}
        input_names = [
            name if normalise_text(name) in declared or name in columns else original_names.get(name, name)
            for name in self.features
        ]
        if missing_names := [
            name for name in input_names if normalise_text(name) not in declared and name not in columns
        ]:
            required_by = f"the model (it lacks {format_list(missing_names)}; a spec can define them as features)"
            raise columns.build_missing_error(missing_names[0], required_by, JOIN_ADVICE)
        features = {name: declared.get(normalise_text(name), Feature(why=MODEL_INPUT)) for name in input_names}
        for name, decodings in self.categories.items():
            _validate_categories(name, declared.get(normalise_text(name), Feature()).categories, decodings)
        return spec.copy_with(features=features)


def load_external_model(model: Any) -> ExternalModel:
    """Return the `ExternalModel` for `model`: a path, a loaded faircatch model, or a fitted estimator."""
    if isinstance(model, str | os.PathLike):
        return _load_from_path(to_local_path(model))
    if isinstance(saved := getattr(model, "saved", model), SavedModel):
        return _wrap_saved_model(saved, getattr(model, "directory", None))
    if isinstance(model, xgboost.Booster):
        return _load_booster(bytes(model.save_raw("json")), None)
    may_override_prediction = hasattr(model, "predict_proba") and not type(model).__module__.startswith("xgboost.")
    is_named_xgboost = inherits_from(model, "xgboost", "XGBModel") and hasattr(model, "feature_names_in_")
    if is_named_xgboost and not may_override_prediction:
        with suppress(_BlankCategoryError):
            missing = np.nan if model.missing is None else model.missing
            return _load_booster(bytes(model.get_booster().save_raw("json")), None, missing)
    return _wrap_frame_model(adapt_object(model), None)


def _wrap_frame_model(model: FrameModel, path: Path | None) -> ExternalModel:
    if not importlib.util.find_spec("pandas"):
        raise ModelError(format_missing_extra("A model that accepts a pandas frame", "sklearn"))
    feature_config = FeatureConfig(
        is_external=True,
        known_text=model.scorer.known_text,
        accepts_frames=True,
        categorical_indices=model.categorical_indices,
    )
    files = [path] if path else []
    return ExternalModel(
        model.description,
        model.scorer,
        feature_config,
        model.features,
        model.feature_count,
        files=files,
        serialize=model.serialize,
    )


def _load_from_path(path: Path) -> ExternalModel:
    if path.name in (MANIFEST, BOOSTER) and (path.parent / MANIFEST).exists():
        path = path.parent
    if path.is_dir():
        return _wrap_saved_model(SavedModel.from_directory(path), path)
    try:
        content = path.read_bytes()
        if model := adapt_file(content, path.name):
            return _wrap_frame_model(model, path)
        if not content.lstrip().startswith(b"{"):
            raise ValueError("the file is neither JSON nor UBJSON")
        return _load_booster(content, path)
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}.") from error
    except ValueError as error:
        raise ModelError(
            f"{path.name} is not a native XGBoost, LightGBM or CatBoost model, or is corrupt. A pickle is never "
            "opened, since it can run code: save the model with its own save_model."
        ) from error


def _wrap_saved_model(saved: SavedModel, path: Path | None) -> ExternalModel:
    # Per-group thresholds are reported with the operating point, since a flag can override them.
    remedy = f" with the remedy {saved.remedy}" if saved.remedy and not saved.group_thresholds else ""
    files = [path / BOOSTER, path / MANIFEST] if path else []
    description = f"a saved faircatch model{remedy}"
    features = list(saved.spec.features)
    base = replace(saved.base, saved_data=saved.spec.data) if isinstance(saved.base, NativeModel) else saved.base
    scorer = replace(saved, base=base).scorer
    return ExternalModel(description, scorer, saved.feature_config, features, saved=saved, files=files)


def _load_booster(content: bytes, path: Path | None, missing: float | None = None) -> ExternalModel:
    """Return the model in the XGBoost file `content`. `missing` is XGBoost's parameter of that name, if known."""
    scorer, names, categories = read_booster(content)
    if missing is not None:
        scorer = replace(scorer, splits={}, missing=missing)
    codebooks = {name: decodings[0] for name, decodings in categories.items() if decodings}
    for name, codebook in codebooks.items():
        complete_entries = (entry for code, entry in enumerate(codebook.entries) if code not in codebook.cut_short)
        if any(not to_category_key(entry) for entry in complete_entries):
            raise _BlankCategoryError(
                f"The model has empty text as a category of {quote_value(name)}, which would be read as missing. "
                "Pass the fitted XGBClassifier with a DataFrame, or its scores with --score."
            )
    legacy_codebooks = {name: decodings[1] for name, decodings in categories.items() if len(decodings) > 1}
    training_schema = TrainingSchema(codebooks=codebooks, legacy_codebooks=legacy_codebooks)
    feature_config = FeatureConfig(is_external=True, frozen=True, training_schema=training_schema)
    files = [path] if path else []
    return ExternalModel(
        "a supplied XGBoost model",
        scorer,
        feature_config,
        names,
        categories=categories,
        files=files,
        serialize=lambda: content,
    )


def _validate_categories(name: str, declared: Sequence[Scalar] | None, decodings: Sequence[Codebook]) -> None:
    """Raise ModelError if the feature `name` has no categories, or `declared` matches none of its `decodings`."""
    if declared is None and not decodings:
        raise ModelError(
            f"The model reads {quote_value(name)} as categories. Declare their order as its categories in a spec."
        )
    if declared is not None and decodings and not any(_matches_codebook(declared, codebook) for codebook in decodings):
        raise ModelError(
            f"The categories of {quote_value(name)} differ from those stored in the model: "
            f"{format_list(decodings[0].entries)}."
        )


def _matches_codebook(declared: Sequence[Scalar], codebook: Codebook) -> bool:
    """Return whether `declared` equals the entries of `codebook`. A truncated entry matches as a prefix."""
    return len(declared) == len(codebook.entries) and all(
        to_category_key(category).startswith(to_category_key(entry))
        if code in codebook.cut_short
        else to_category_key(category) == to_category_key(entry)
        for code, (category, entry) in enumerate(zip(declared, codebook.entries, strict=True))
    )
