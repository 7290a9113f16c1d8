"""Builds the model that an audit saves: the baseline or a remedy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from faircatch.analyses.evaluation import Evaluation
from faircatch.analyses.remedies.trials import ModelUpdate, Remedies
from faircatch.data.queries.folds import FOLD_COUNT, LATEST_FOLD
from faircatch.errors import ModelError, SpecError
from faircatch.models.bases import NativeModel, ScoreColumn
from faircatch.models.external import ExternalModel
from faircatch.models.fingerprint import TrainingFingerprint
from faircatch.models.optimism import Optimism
from faircatch.models.score_adjustment import ScoreAdjustment
from faircatch.models.score_range import ScoreRange
from faircatch.models.serialization import SavedModel
from faircatch.models.training import Trainer
from faircatch.schema.base import Estimate
from faircatch.schema.causes import Remedy
from faircatch.schema.fairness import Fairness
from faircatch.spec.model import Feature
from faircatch.utils.formatting import format_list, quote_value
from faircatch.utils.progress import log

BASE_SCORE = "base_score"


def build_saved_model(
    evaluation: Evaluation, model: Trainer | ExternalModel | None, remedy_name: str | None, remedies: Remedies
) -> SavedModel:
    """Return the saved form of `model`, with the remedy `remedy_name` of `remedies` applied if it is given.

    A model that faircatch trained is refitted on all folds. `model` is None if `evaluation` used precomputed scores.
    """
    dataset = evaluation.outcomes.rows.dataset
    overall = evaluation.outcomes.overall
    update = ModelUpdate()
    recall = overall.recall.value[0]
    fairness = evaluation.fairness
    if remedy_name is not None:
        remedy = _find_remedy(remedy_name, remedies)
        update = remedies.model_updates[remedy_name] or ModelUpdate()
        recall = recall + remedy.recall_change
        fairness = dict(remedy.fairness)
    threshold = evaluation.outcomes.policy.threshold if update.threshold is None else update.threshold
    assert threshold is not None
    expected = {
        "alert_rate": float(overall.compute_alert_rate().value[0]),
        "recall": float(recall),
        "fairness": _summarise_gates(fairness),
    }
    adjustment = update.fit_adjustment() if update.fit_adjustment else None
    saved_model = SavedModel(
        dataset.spec,
        ScoreColumn(),
        threshold,
        update.group_thresholds,
        expected,
        remedy_name,
        dataset.trained_on,
        adjustment,
    )
    if isinstance(model, Trainer):
        trainer = update.trainer or model
        folds = [LATEST_FOLD] if dataset.spec.data.split == "time" else range(FOLD_COUNT)
        return replace(
            saved_model,
            base=trainer.fit_excluding_folds(),
            training_fingerprint=TrainingFingerprint.from_sample(trainer.sample, dataset),
            optimism=Optimism.from_trainer(trainer, folds, adjustment),
        )
    if model and model.saved and not model.saved.adjustment:
        fingerprint = model.saved.training_fingerprint
        return replace(
            saved_model, base=model.saved.base, training_fingerprint=fingerprint, optimism=model.saved.optimism
        )
    if model and (native_model := _convert_to_native(evaluation, model)):
        return replace(saved_model, base=native_model)
    assert adjustment is not None
    if model:
        log.warning(
            f"The supplied model cannot be saved with the remedy. To score rows, give its scores as {BASE_SCORE}."
        )
    score_range = ScoreRange.from_table(evaluation.outcomes.rows.score_table, "score", adjustment.scale)
    score_column = dataset.spec.data.score or BASE_SCORE
    return _rebase_on_score_column(replace(saved_model, score_range=score_range), adjustment, score_column)


def _find_remedy(name: str, remedies: Remedies) -> Remedy:
    """Return the remedy `name` of `remedies`, with a warning if it did not help. Raise SpecError if it is absent."""
    remedy_by_name = {remedy.name: remedy for remedy in remedies.tried}
    if name not in remedy_by_name:
        tried_names = format_list(remedy_by_name) or "none, as no check called for one"
        message = f"No remedy {quote_value(name)} was tried. Tried: {tried_names}."
        if remedy_by_name and "blind" in name:
            message += " group-blind needs scores, and columns other than the groupings."
        raise SpecError(message)
    remedy = remedy_by_name[name]
    if not remedy.helps:
        log.warning(f"The remedy {name} is saved as requested, but it was not shown to help. {remedy.reason}")
    return remedy


def _summarise_gates(fairness: Mapping[str, Fairness]) -> dict[str, Any]:
    """Return the estimate of each gate in `fairness`, by grouping and check name."""
    return {
        grouping_name: {
            check_name: Estimate(check.value, check.low, check.high).to_dict()
            for check_name, check in grouping_fairness.checks.get_computed().items()
            if check.gates
        }
        for grouping_name, grouping_fairness in fairness.items()
    }


def _convert_to_native(evaluation: Evaluation, model: ExternalModel) -> NativeModel | None:
    """Return `model` in its library's native format, or None if that does not reproduce the scores of `evaluation`."""
    if model.serialize is None:
        return None
    rows = evaluation.outcomes.rows
    input_builder = rows.dataset.input_builder
    input_types = {name: input_builder.get_type(name) for name in input_builder.names} if input_builder else {}
    native_model = NativeModel(model.serialize(), input_types)
    try:
        rescored = rows.table.apply_step(native_model.build_scorer().build_step(rows.dataset, "saved_score"))
    except ModelError:
        return None
    max_difference = rescored.fetch_aggregates([f"max(abs(saved_score - {rows.score}))"])[0]
    return native_model if max_difference < 1e-5 else None


def _rebase_on_score_column(saved_model: SavedModel, adjustment: ScoreAdjustment, column: str) -> SavedModel:
    """Return `saved_model` with only the features that `adjustment` reads, followed by the score `column`."""
    feature_items = list(saved_model.spec.features.items())
    features = dict(feature_items[index] for index in adjustment.feature_indices)
    features |= {column: Feature(why="The scores to adjust.")}
    return replace(
        saved_model,
        spec=saved_model.spec.copy_with(features=features, data=saved_model.spec.data.copy_with(score=None)),
        adjustment=replace(adjustment, feature_indices=range(len(adjustment.feature_indices))),
    )
