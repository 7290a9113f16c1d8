"""Accounts for the rows and groups that could not be evaluated: those with no output, label, time or weight."""

from collections.abc import Iterator
from dataclasses import replace

from faircatch.analyses.censoring import CENSORING_COLUMN, NOT_CENSORED
from faircatch.data.dataset.dataset import Dataset
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.schema.data import NO_DECISION, NO_LABEL, NO_SCORE, NO_TIME, NO_WEIGHT, NOT_FINAL
from faircatch.schema.fairness import Check, Obstacle
from faircatch.schema.registry import CHECKS
from faircatch.sql.relation import Relation, concatenate_relations
from faircatch.stats.verdict import ChecksByGrouping, Scenario, block_pass
from faircatch.utils.formatting import format_count

FILLED_POLICY = AlertPolicy("the decisions, with those of the rows that have no output filled in")
_FILLED_COLUMN = "filled_alert"
# By exclusion reason: the obstacle, and the value that the rows lack.
_OBSTACLES: dict[str, tuple[Obstacle, str]] = {
    NO_SCORE: ("missing-output", "score"),
    NO_DECISION: ("missing-output", "decision"),
    NO_LABEL: ("unlabelled", "label"),
    NOT_FINAL: ("immature-labels", "final label"),
    NO_TIME: ("missing-time", "time"),
    NO_WEIGHT: ("missing-weight", "weight"),
}


def fill_missing_outputs(rows: ScoredRows, policy: AlertPolicy, alert: int) -> ScoredRows:
    """Return `rows` with the decisions of `policy`, and `rows.unscored` appended with the decision `alert` (0 or 1).

    Rows of a group that has no audited row are dropped.
    """
    if rows.unscored is None:
        return rows
    has_group_sql = " AND ".join(f"{grouping.column} IS NOT NULL" for grouping in rows.dataset.groupings) or "true"
    unscored = rows.unscored.filter_rows(has_group_sql).derive_columns({_FILLED_COLUMN: f"{alert} + 0"})
    if rows.table.has_column(CENSORING_COLUMN) and not unscored.has_column(CENSORING_COLUMN):
        unscored = unscored.derive_columns({CENSORING_COLUMN: f"{NOT_CENSORED} + 0"})

    def append_rows(scored: Relation | None, condition: str) -> Relation | None:
        relations = [scored.derive_columns({_FILLED_COLUMN: rows.build_alert_sql(policy)})] if scored else []
        if unscored.has_rows(condition):
            relations.append(unscored.filter_rows(condition))
        return concatenate_relations(relations) if relations else None

    table = append_rows(rows.table, "y IS NOT NULL")
    assert table is not None
    return replace(
        rows,
        table=table,
        decision=_FILLED_COLUMN,
        score=rows.score if table.has_column(str(rows.score)) else None,
        unlabelled=append_rows(rows.unlabelled, "y IS NULL"),
        immature=None,
        unscored=None,
    )


def build_exclusion_scenarios(dataset: Dataset, checks: ChecksByGrouping) -> Iterator[Scenario]:
    """Yield, for each grouping of `dataset` with excluded rows that could hide any gap, the failure of its `checks`."""
    for grouping in dataset.groupings:
        for exclusion in grouping.exclusions[:1]:
            obstacle, value_name = _OBSTACLES[exclusion.reason]
            subject = f"{exclusion.group} in {grouping.name}"
            reason = f"{subject} has {format_count(exclusion.row_count, 'row')} with no {value_name}"
            if exclusion.is_absent:
                reason += ", and none that could be evaluated"
            unbounded = {name: _remove_pass_bound(name, check) for name, check in checks[grouping.name].items()}
            yield replace(block_pass({grouping.name: unbounded}, obstacle, reason), widens_interval=True)


def _remove_pass_bound(name: str, check: Check) -> Check:
    """Return the `check` called `name` with an interval that reaches the widest possible disparity."""
    return replace(check, low=0.0) if CHECKS[name].is_ratio else replace(check, high=1.0)
