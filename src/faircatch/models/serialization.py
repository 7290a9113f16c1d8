"""Reads and writes a saved model: XGBoost's native JSON file and a manifest. Nothing is pickled."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from faircatch.data.dataset.input_frame import CATEGORY
from faircatch.data.features.categories import Codebook
from faircatch.data.features.config import FeatureConfig, TrainingSchema
from faircatch.data.parsing.type_inference import ColumnFormat
from faircatch.errors import ModelError, SpecError
from faircatch.files.output_directory import BOOSTER, MANIFEST
from faircatch.models.bases import NativeModel, ScoreColumn
from faircatch.models.estimators import FrameScorer
from faircatch.models.fingerprint import TrainingFingerprint
from faircatch.models.optimism import Optimism
from faircatch.models.policy import AlertPolicy
from faircatch.models.scale import ScoreScale
from faircatch.models.score_adjustment import AdjustedScorer, ScoreAdjustment
from faircatch.models.score_range import ScoreRange
from faircatch.models.scorer import Scorer
from faircatch.models.trees import TreeEnsemble
from faircatch.schema.data import CHOSEN_AUTOMATICALLY
from faircatch.spec.loading import load_spec
from faircatch.spec.model import Budget, Spec
from faircatch.sql.relation import Relation
from faircatch.stats.score_adjustment import MIN_ODDS_DIVISOR
from faircatch.utils.formatting import to_cell_text
from faircatch.version import __version__

FORMAT_VERSION = 3
_THRESHOLD_NOTE = (
    "The trees were refitted on all folds. The threshold and the expected rates come from out-of-fold scores, "
    "so check the alert rate on new data. score = logistic(booster margin + log_odds_correction)."
)
_ADJUSTMENT_NOTE = (
    "A group-blind model: it was fitted with knowledge of the groups, and works through features related to them. "
    "booster.json gives a hint for each group, and the model under tilt.base the odds, which are divided by "
    f"max(1 + the hints times tilt.weights, {MIN_ODDS_DIVISOR}). The threshold and the expected figures are held out."
)
# Attributes of `SavedModel`. Their names, and the field names of their dataclasses, are manifest keys.
_VERSION_3_KEYS = ("training_fingerprint", "optimism", "score_range")
type AdjustmentBase = TreeEnsemble | NativeModel | ScoreColumn
# These settings describe the audited file, not the model. They are reset, since they would misparse another file.
_FILE_SETTING_DEFAULTS: dict[str, object] = {
    "encoding": "utf-8",
    "legit_weight": 1.0,
    "simulated": False,
    "verified_labels": False,
}
_FILE_SETTING_DEFAULTS |= dict.fromkeys(
    ("weight", "unlabelled", "missing_group", "as_of", "delimiter", "escape", "decimal", "header_row", "sheet")
)


@dataclass(frozen=True)
class SavedModel:
    """The contents of a saved model directory.

    If `adjustment` is None, `base` is a `TreeEnsemble` that faircatch trained. `expected` holds the held-out metrics.
    From format version 3, a trained `base` has a `training_fingerprint` and an `optimism`, and a `ScoreColumn` has a
    `score_range`.
    """

    spec: Spec
    base: AdjustmentBase
    threshold: float
    group_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    expected: Mapping[str, Any] = field(default_factory=dict)
    remedy: str | None = None
    training_schema: TrainingSchema = field(default_factory=TrainingSchema)
    adjustment: ScoreAdjustment | None = None
    training_fingerprint: TrainingFingerprint | None = None
    optimism: Optimism | None = None
    score_range: ScoreRange | None = None

    @property
    def scorer(self) -> Scorer:
        base_scorer = self.base.build_scorer()
        return base_scorer if self.adjustment is None else AdjustedScorer(base_scorer, self.adjustment)

    @property
    def score_column(self) -> str | None:
        """The name of the column of scores that the model adjusts, or None if it reads none."""
        return list(self.spec.features)[-1] if isinstance(self.base, ScoreColumn) else None

    @cached_property
    def feature_config(self) -> FeatureConfig:
        config = FeatureConfig(is_external=True, frozen=True, training_schema=self.training_schema)
        if not (isinstance(self.base, NativeModel) and isinstance(scorer := self.base.build_scorer(), FrameScorer)):
            return config
        text_inputs = [name for name, input_type in self.base.types.items() if input_type in ("string", CATEGORY)]
        return replace(config, known_text=scorer.known_text, text_inputs=text_inputs)

    @property
    def policy(self) -> AlertPolicy:
        description = "the saved per-group thresholds" if self.group_thresholds else "the saved threshold"
        return AlertPolicy(description, self.threshold, self.group_thresholds)

    def require_score_scale(self, table: Relation, score: str) -> None:
        """Raise DataError if the scores to adjust, in the column `score` of `table`, are on another scale."""
        assert self.adjustment is not None
        score_range = self.score_range or ScoreRange.from_threshold(
            self.adjustment.scale, self.threshold, self.expected.get("alert_rate", 0.0)
        )
        score_range.require_same_scale(table, score, str(self.score_column))

    def serialize_files(self) -> dict[str, bytes]:
        """Return the contents of the booster file and the manifest, by file name."""
        trees = self.adjustment or self.base
        assert isinstance(trees, ScoreAdjustment | TreeEnsemble)
        booster = bytes(trees.booster.save_raw("json"))
        spec = self.spec.copy_with(data=self.spec.data.copy_with(**_FILE_SETTING_DEFAULTS), operating_point=Budget())
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "faircatch_version": __version__,
            "note": _ADJUSTMENT_NOTE if self.adjustment else _THRESHOLD_NOTE,
            "remedy": self.remedy,
            "threshold": self.threshold,
            "group_thresholds": self.group_thresholds,
            "log_odds_correction": self.base.offset if isinstance(self.base, TreeEnsemble) else 0.0,
            "expected": self.expected,
            "features": list(spec.features),
            "booster_sha256": hashlib.sha256(booster).hexdigest(),
            "spec": spec.to_dict(),
            "columns": {name: asdict(column_format) for name, column_format in self.training_schema.formats.items()},
            "hashed_categories": {name: asdict(codebook) for name, codebook in self.training_schema.codebooks.items()},
        }
        if self.adjustment:
            manifest["tilt"] = _serialize_adjustment(self.adjustment, self.base)
        manifest |= {key: asdict(value) for key in _VERSION_3_KEYS if (value := getattr(self, key))}
        manifest["inputs_sha256"] = _compute_inputs_checksum(manifest)
        return {BOOSTER: booster, MANIFEST: (json.dumps(manifest, indent=2, allow_nan=False) + "\n").encode()}

    @classmethod
    def from_directory(cls, directory: Path) -> SavedModel:
        """Return the model saved in `directory`. Raise ModelError if it is missing, corrupt or in a newer format."""
        if not (directory / MANIFEST).is_file():
            advice = f" Did you mean {directory / 'model'}?" if (directory / "model" / MANIFEST).is_file() else ""
            advice += " To score with a model of your own, use its own library." if directory.is_file() else ""
            raise ModelError(
                f"{directory} is not a saved model: it has no {MANIFEST}. `audit --out` writes one.{advice}"
            )
        try:
            manifest = json.loads((directory / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{directory} was saved in a newer format (version {manifest['format_version']}); this release "
                    f"reads up to version {FORMAT_VERSION}. Upgrade faircatch."
                )
            booster = (directory / BOOSTER).read_bytes()
            if hashlib.sha256(booster).hexdigest() != manifest["booster_sha256"]:
                raise ValueError(f"{BOOSTER} does not match its checksum")
            if is_version_1 := manifest["format_version"] == 1:
                manifest = _migrate_version_1(manifest)
            if _compute_inputs_checksum(manifest) != manifest["inputs_sha256"]:
                raise ValueError(
                    "inputs_sha256 does not match: its features, or their order, were changed after training"
                )
            spec = load_spec(dict(manifest["spec"]))
            # Tools that rewrite JSON may sort keys, so the feature order is stored as a list.
            spec = spec.copy_with(features={name: spec.features[name] for name in manifest["features"]})
            trees = TreeEnsemble(
                xgboost.Booster(model_file=bytearray(booster)), _require_finite_number(manifest["log_odds_correction"])
            )
            base, adjustment = _read_adjustment(manifest["tilt"], trees) if "tilt" in manifest else (trees, None)
            if isinstance(base, NativeModel) and manifest["format_version"] == 2:
                base = replace(base, is_format_2=True)
            if trees.booster.num_features() != len(adjustment.feature_indices if adjustment else spec.features):
                raise ValueError("its feature count differs from the booster's")
            thresholds = {
                grouping: {group: _require_finite_number(value) for group, value in by_group.items()}
                for grouping, by_group in manifest["group_thresholds"].items()
            }
            if not thresholds.keys() <= spec.groups.keys():
                raise ValueError("group_thresholds has an unknown grouping")
            return cls(
                spec,
                base,
                _require_finite_number(manifest["threshold"]),
                thresholds,
                manifest["expected"],
                manifest["remedy"],
                TrainingSchema(
                    {name: ColumnFormat(**entry) for name, entry in manifest["columns"].items()},
                    {name: _read_codebook(entry) for name, entry in manifest["hashed_categories"].items()},
                    predates_durations=is_version_1,
                ),
                adjustment,
                TrainingFingerprint.from_dict(entry) if (entry := manifest.get("training_fingerprint")) else None,
                Optimism(**entry) if (entry := manifest.get("optimism")) else None,
                ScoreRange(**entry) if (entry := manifest.get("score_range")) else None,
            )
        except ModelError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError, SpecError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).splitlines()[0]
            raise ModelError(
                f"The model in {directory} is corrupt ({cause}). Restore it, or run the audit again."
            ) from error


def _read_codebook(entry: Mapping[str, Any]) -> Codebook:
    """Return the codebook of an `entry` of "hashed_categories". Format versions 1 and 2 have no modulus."""
    return Codebook(
        tuple(entry["entries"]),
        entry["salt"],
        modulus=entry.get("modulus"),
        has_accents=entry.get("has_accents", False),
    )


def _serialize_adjustment(adjustment: ScoreAdjustment, base: AdjustmentBase) -> dict[str, Any]:
    """Return the manifest's "tilt" entry for `adjustment` and its `base`."""
    entry = {
        "inputs": list(adjustment.feature_indices),
        "weights": adjustment.weights.tolist(),
        **asdict(adjustment.scale),
    }
    if isinstance(base, TreeEnsemble):
        return entry | {"base": "trained", "base_model": b64encode(base.booster.save_raw("json")).decode()}
    if isinstance(base, NativeModel):
        return entry | {"base": "supplied", "base_model": b64encode(base.content).decode(), "types": base.types}
    return entry | {"base": "column"}


def _read_adjustment(entry: Mapping[str, Any], trees: TreeEnsemble) -> tuple[AdjustmentBase, ScoreAdjustment]:
    """Return the base model and the adjustment in the manifest's "tilt" `entry`.

    `trees` holds the propensity booster from booster.json, and the log-odds correction of the base model.
    """
    scale = ScoreScale(entry["are_probabilities"], entry["slope"])
    adjustment = ScoreAdjustment(trees.booster, entry["inputs"], np.array(entry["weights"], float), scale)
    if entry["base"] == "column":
        return ScoreColumn(), adjustment
    content = b64decode(entry["base_model"])
    if entry["base"] == "trained":
        return TreeEnsemble(xgboost.Booster(model_file=bytearray(content)), trees.offset), adjustment
    return NativeModel(content, entry["types"]), adjustment


def _compute_inputs_checksum(manifest: Mapping[str, Any]) -> str:
    """Return the SHA-256 digest of the entries of `manifest` that define the model's inputs.

    It excludes the features' reasons and risks, and the threshold, which users may edit.
    """
    definitions = manifest["spec"]["features"]
    inputs = [
        [
            name,
            definitions[name].get("sql"),
            definitions[name].get("categories"),
            manifest["hashed_categories"].get(name),
        ]
        for name in manifest["features"]
    ]
    inputs += [manifest[key] for key in ("tilt", *_VERSION_3_KEYS) if key in manifest]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _migrate_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the format version 1 `manifest` converted to the current format.

    Version 1 listed all categories, declared or not, and stored the feature order twice but had no checksum of it.
    """
    definitions = manifest["spec"]["features"]
    if list(definitions) not in (manifest["features"], sorted(definitions)):
        raise ValueError("the order of its features was changed after training")
    learned_categories = {
        name: definition.pop("categories") for name, definition in definitions.items() if "categories" in definition
    }
    # An untransformed column that version 1 selected automatically was never a date.
    automatic_features = [
        name for name, definition in definitions.items() if definition == {"why": CHOSEN_AUTOMATICALLY}
    ]
    manifest["columns"] = {
        name: {"kind": "code" if name in learned_categories else "number"} for name in automatic_features
    }
    manifest["hashed_categories"] = {
        name: {"entries": list(map(to_cell_text, categories)), "salt": None}
        for name, categories in learned_categories.items()
    }
    return manifest | {"inputs_sha256": _compute_inputs_checksum(manifest)}


def _require_finite_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < float("inf"):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
