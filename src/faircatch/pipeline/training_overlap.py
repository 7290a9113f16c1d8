"""Prevents a saved model's training rows, on which its scores are optimistic, from deciding a verdict or alarm."""

from dataclasses import replace
from typing import TYPE_CHECKING

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.quantiles import compute_quantiles
from faircatch.errors import DataError
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.schema.base import Rows
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel
    from faircatch.models.fingerprint import TrainingFingerprint

# The latest fraction of the monitored rows, which decides whether an alarm is open.
_LATEST_SHARE = 0.2
_MAX_LATEST_OVERLAP = 0.5
_MIN_CORRECTED_SHARE = 0.02
_CORRECTION_NOTE = (
    "The model was trained on rows of the reference, so the reference's rates are estimates: "
    "its alerts were adjusted to the held-out scores of the audit that saved the model."
)
_CONSEQUENCE = "A model does better on its training rows than on new ones, so the results would be wrong."


def require_held_out_rows(dataset: Dataset, model: ExternalModel | None) -> None:
    """Raise DataError if `model` is a saved model that was trained on the rows of `dataset`, or on many of them."""
    fingerprint = model.saved.training_fingerprint if model and model.saved else None
    if fingerprint is None:
        return
    table = fingerprint.add_hashes(dataset.table, dataset)
    if fingerprint.is_training_set(table):
        cause = "These are the rows that the saved model was trained on."
    elif overlap := fingerprint.find_overlap(table, dataset.groupings):
        share = max(round(overlap.share, 1), 0.1)
        cause = f"About {share:.0%} of the {overlap.description} are rows that the saved model was trained on."
    else:
        return
    raise DataError(
        f"{cause} {_CONSEQUENCE} Give other rows, or select them with --where. To evaluate the training table "
        "out of fold, audit it without --model."
    )


def correct_training_reference(rows: ScoredRows, model: ExternalModel | None) -> ScoredRows:
    """Return `rows`, with held-out estimates for the scores of a reference that `model` was trained on.

    Against in-sample rates, every later period would seem to be worse. Raise DataError if the latest monitored rows
    are training rows too.
    """
    saved_model = model.saved if model else None
    if saved_model is None or saved_model.training_fingerprint is None or saved_model.optimism is None:
        return rows
    table = saved_model.training_fingerprint.add_hashes(rows.table, rows.dataset)
    _require_new_monitored_rows(table, saved_model.training_fingerprint)
    # Only fraud rows are evidence of overlap, since legitimate rows recur with equal values.
    shares = saved_model.training_fingerprint.estimate_shares(table.filter_rows("in_reference"), _MIN_CORRECTED_SHARE)
    if not (shares[1] and rows.dataset.spec.data.label):
        return rows
    step = saved_model.optimism.build_correction_step(str(rows.score), "in_reference", shares, "corrected_score")
    summary = replace(rows.dataset.summary, notes=Rows([*rows.dataset.summary.notes, _CORRECTION_NOTE]))
    dataset = replace(rows.dataset, summary=summary)
    return replace(rows, dataset=dataset, table=rows.table.apply_step(step), score="corrected_score")


def restore_scores(corrected: ScoredRows, original: ScoredRows, policy: AlertPolicy) -> ScoredRows:
    """Return `corrected` with the `original` score wherever `policy` gives both the same alert.

    Many rows have tied scores, and moving them across a bin edge would be detected as drift.
    """
    if corrected is original:
        return original
    is_same_alert = f"{corrected.build_alert_sql(policy)} = {original.build_alert_sql(policy)}"
    score = f"CASE WHEN {is_same_alert} THEN {original.score} ELSE {corrected.score} END"
    return replace(corrected, table=corrected.table.derive_columns({"monitored_score": score}), score="monitored_score")


def _require_new_monitored_rows(table: Relation, fingerprint: TrainingFingerprint) -> None:
    """Raise DataError if the latest monitored rows of `table` match the training `fingerprint`."""
    monitored_rows = table.filter_rows("NOT in_reference")
    (start_time,) = compute_quantiles(monitored_rows, "time", [1 - _LATEST_SHARE])
    latest_rows = (
        monitored_rows if start_time is None else monitored_rows.filter_rows(f"time >= {format_literal(start_time)}")
    )
    is_training_set = fingerprint.is_training_set(table) or fingerprint.is_training_set(monitored_rows)
    if is_training_set or fingerprint.estimate_shares(latest_rows, _MAX_LATEST_OVERLAP)[1]:
        raise DataError(
            f"The latest monitored rows are rows that the saved model was trained on. {_CONSEQUENCE} "
            "Monitor a log that has later rows, with --since at or after the end of training."
        )
