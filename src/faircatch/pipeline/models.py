"""Produces `ScoredRows` from a trained model, an external model, or precomputed scores and decisions."""

from typing import TYPE_CHECKING

from faircatch.data.dataset.dataset import Dataset
from faircatch.errors import DataError, SpecError
from faircatch.models.scorer import ModelOrigin, ScoredRows, Scorer
from faircatch.schema.registry import CHECKS
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_datetime, format_exact
from faircatch.utils.progress import log_step

if TYPE_CHECKING:
    from faircatch.data.queries.folds import FoldAssignment
    from faircatch.models.external import ExternalModel
    from faircatch.models.training import Trainer
    from faircatch.pipeline.job import Job


def train_and_score(folds: FoldAssignment, dataset: Dataset) -> tuple[ScoredRows, Trainer]:
    """Return the held-out scores of XGBoost trained on `dataset`, split as in `folds`, and the trainer."""
    from faircatch.data.queries.folds import FOLD_COUNT, LATEST_FOLD
    from faircatch.models.training import Trainer

    log_step("Training the model")
    trainer = Trainer.from_table(folds.table, dataset)
    table = folds.table
    unlabelled = folds.unlabelled
    cutoff = folds.time_cutoff
    if cutoff is None:
        evaluation_text = f"Every row was scored out of fold, in {FOLD_COUNT} folds"
        if dataset.summary.entity:
            evaluation_text += "; rows of one entity share a fold."
        elif folds.is_coarse:
            evaluation_text += "."
        else:
            evaluation_text += "; rows with equal inputs share a fold."
    else:
        table = table.materialize_rows(f"fold = {LATEST_FOLD}")
        has_unlabelled_test_rows = unlabelled and unlabelled.has_rows(f"fold = {LATEST_FOLD}")
        unlabelled = (
            unlabelled.materialize_rows(f"fold = {LATEST_FOLD}") if unlabelled and has_unlabelled_test_rows else None
        )
        test_row_count, fraud_count = table.fetch_aggregates(["count(*)", "sum(y)"])
        format_cutoff = format_datetime if dataset.time and dataset.time.kind == "time" else format_exact
        cutoff_text = f"{dataset.spec.data.time} {format_cutoff(cutoff)}"
        if fraud_count in (0, test_row_count):
            raise DataError(
                f"The test period, after {cutoff_text}, has {dataset.summary.terms.format_count(fraud_count)} in "
                f"{test_row_count:,} rows, so a model cannot be evaluated on it. "
                'Raise data.test_share, or use split = "folds".'
            )
        evaluation_text = f"Trained on the rows up to {cutoff_text}, and judged on the {test_row_count:,} later ones."
    fold_models = trainer.fit_all_models(range(FOLD_COUNT) if cutoff is None else [LATEST_FOLD])
    origin = ModelOrigin(
        "trained", "XGBoost, trained by faircatch on this table", evaluation_text, trainer.describe_training()
    )
    return _apply_scorer(table, unlabelled, dataset, fold_models, origin), trainer


def score_with_model(table: Relation, dataset: Dataset, model: ExternalModel) -> ScoredRows:
    """Return the rows of `table` and the unlabelled rows of `dataset`, scored by the external `model`."""
    if model.saved and model.saved.score_column:
        model.saved.require_score_scale(table, dataset.features[-1].column)
    return _apply_scorer(table, dataset.unlabelled, dataset, model.scorer, ModelOrigin("supplied", model.description))


def read_given_outputs(table: Relation, dataset: Dataset) -> ScoredRows:
    """Return the rows of `table` with the precomputed score or decision column that the spec of `dataset` names."""
    data = dataset.spec.data
    clauses = [
        f"{kind} are in the column {name}"
        for kind, name in (("scores", data.score), ("decisions", data.decision))
        if name
    ]
    origin = ModelOrigin("supplied", f"the model whose {' and whose '.join(clauses)}")
    score = data.score and "given_score"
    decision = data.decision and "given_alert"
    rows = ScoredRows(dataset, table, origin, score, decision, unlabelled=dataset.unlabelled, unscored=dataset.unscored)
    return rows.split_immature_rows()


def _apply_scorer(
    table: Relation, unlabelled: Relation | None, dataset: Dataset, scorer: Scorer, origin: ModelOrigin
) -> ScoredRows:
    log_step("Scoring the rows")
    score_column = f"score_{len(table.columns)}"
    scoring_step = scorer.build_step(dataset, score_column)
    return ScoredRows(
        dataset,
        table.apply_step(scoring_step),
        origin,
        score_column,
        None,
        scorer,
        unlabelled and unlabelled.apply_step(scoring_step),
    ).split_immature_rows()


def require_history(job: Job, model: ExternalModel | None) -> None:
    """Raise SpecError if `model` has window features, and `job` has neither history rows nor a user's `where`.

    A `where` that was saved with the model does not show that this table includes earlier rows.
    """
    if model is None or job.history is None or job.history.rows is not None:
        return
    if job.spec.data.where in (None, model.saved.spec.data.where if model.saved else None):
        raise SpecError(
            "The model has window features, but the first rows have no history. Give the earlier "
            "rows with --history or, if this table holds them, select the rows to evaluate with --where."
        )


def require_gate_columns(dataset: Dataset) -> None:
    """Raise SpecError if a gate needs an amount or entity column that `dataset` lacks."""
    for gate in dataset.spec.limits.gates:
        role = CHECKS[gate].metric.unit
        if not (CHECKS[gate].counts_rows or dataset.table.has_column(role)):
            raise SpecError(f"The gate {gate} needs the {role} column. Name it with --{role}.")
