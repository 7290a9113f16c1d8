"""Evaluates each level of an ordered decision, such as approve, review, decline."""

from dataclasses import replace

from faircatch.analyses.evaluation import Evaluation, evaluate_outcomes
from faircatch.analyses.outcomes import count_outcomes
from faircatch.analyses.periods import collect_temporal_evidence
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.schema.base import Rows
from faircatch.schema.fairness import Step
from faircatch.sql.expressions import build_indicator_sql
from faircatch.utils.formatting import to_cell_text


def evaluate_action_levels(rows: ScoredRows, base_evaluation: Evaluation) -> Rows[Step]:
    """Return the result of each action level that occurs in `rows`.

    `base_evaluation` is the evaluation of level 1, in which every action but the least severe is an alert.
    """
    steps = []
    for level, action in enumerate(rows.dataset.spec.data.actions[1:], 1):
        evaluation = base_evaluation if level == 1 else _evaluate_level(rows, base_evaluation.outcomes.policy, level)
        alert_count = round(evaluation.outcomes.overall.alerts.rows.sum())
        if alert_count or level == 1 or (rows.unlabelled and rows.unlabelled.has_rows(f"given_action >= {level}")):
            steps.append(Step(to_cell_text(action), alert_count, evaluation.fairness, evaluation.verdict))
    return Rows(steps)


def _evaluate_level(rows: ScoredRows, policy: AlertPolicy, level: int) -> Evaluation:
    """Return the evaluation of `rows` with the action at index `level`, and any more severe one, as alerts."""
    alert_column = {"step_alert": build_indicator_sql(f"given_action >= {level}")}
    level_rows = replace(
        rows,
        table=rows.table.derive_columns(alert_column),
        decision="step_alert",
        unlabelled=rows.unlabelled and rows.unlabelled.derive_columns(alert_column),
        immature=rows.immature and rows.immature.derive_columns(alert_column),
    )
    outcomes = count_outcomes(level_rows, policy)
    return evaluate_outcomes(outcomes, temporal=collect_temporal_evidence(outcomes))
