"""Builds the scenarios under which a comparison must hold. To add one, yield it in `_generate_scenarios`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from faircatch.analyses.censoring import CENSORING_COLUMN, relabel_censored_rows
from faircatch.analyses.comparison import PairedComparison
from faircatch.analyses.effects import Effects
from faircatch.analyses.evaluation import evaluate_outcomes
from faircatch.analyses.missing_outputs import FILLED_POLICY, build_exclusion_scenarios
from faircatch.analyses.outcomes import Outcomes, count_outcomes
from faircatch.data.dataset.dataset import EncodedGrouping
from faircatch.data.queries.paired import aggregate_for_pairing
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import CHALLENGER_COLUMN, ScoredRows
from faircatch.schema.fairness import Obstacle
from faircatch.sql.expressions import format_literals
from faircatch.sql.relation import Relation
from faircatch.stats.tolerance import exceeds_tolerance


@dataclass(frozen=True)
class ModelPair:
    """The outputs of two models on the same rows.

    Attributes:
        table: Every row, with both outputs and the label `y`. Each of the three may be null.
        incumbent: The rows of `table` that have both outputs, with the incumbent's as the score or decision.
        challenger: The same rows, with `CHALLENGER_COLUMN` as the score or decision.
    """

    table: Relation
    incumbent: ScoredRows
    challenger: ScoredRows

    @classmethod
    def from_table(cls, table: Relation, incumbent: ScoredRows, challenger: ScoredRows) -> ModelPair:
        """Return the pair on `table`, with the dataset and the output columns of `incumbent` and `challenger`."""
        complete = table.filter_rows(f"{incumbent.has_output_sql} AND {CHALLENGER_COLUMN} IS NOT NULL")
        unlabelled = complete.filter_rows("y IS NULL")
        rows = replace(
            incumbent,
            table=complete.filter_rows("y IS NOT NULL"),
            unlabelled=unlabelled if unlabelled.has_rows() else None,
            immature=None,
            unscored=None,
        )
        return cls(table, rows, _with_output_of(rows, challenger))

    def select_action_level(self, level: int) -> ModelPair:
        """Return the pair in which a decision is an alert if its index in `data.actions` is at least `level`."""
        alerts = {str(self.incumbent.decision): f"CAST(given_action >= {level} AS INTEGER)"}
        if self.challenger.decision:
            alerts[CHALLENGER_COLUMN] = f"CAST({CHALLENGER_COLUMN} >= {level} AS INTEGER)"
        return self.from_table(_replace_columns(self.table, alerts), self.incumbent, self.challenger)

    def fill_outputs(self, policy: AlertPolicy, challenger_policy: AlertPolicy, alert: int) -> ModelPair:
        """Return the decisions of `policy` and `challenger_policy`, with `alert` (0 or 1) for a null output."""
        alerts = {}
        decisions = []
        for rows, rows_policy in ((self.incumbent, policy), (self.challenger, challenger_policy)):
            column = str(rows.decision or rows.score)
            alerts[column] = f"CASE WHEN {column} IS NULL THEN {alert} ELSE {rows.build_alert_sql(rows_policy)} END"
            decisions.append(replace(rows, score=None, decision=column))
        return self.from_table(_replace_columns(self.table, alerts), *decisions)

    def compare_with(self, baseline: Outcomes, challenger_policy: AlertPolicy) -> PairedComparison:
        """Return the challenger under `challenger_policy` compared with `baseline`, on its rows and weights."""
        rows = _with_output_of(baseline.rows, self.challenger)
        alerts = {
            "alert_before": baseline.rows.build_alert_sql(baseline.policy),
            "alert_after": rows.build_alert_sql(challenger_policy),
        }
        table = aggregate_for_pairing(rows.table.derive_columns(alerts), rows.dataset)
        challenger_outcomes = count_outcomes(rows, challenger_policy)
        return PairedComparison(evaluate_outcomes(baseline), evaluate_outcomes(challenger_outcomes), table)


class _PairedScenario(NamedTuple):
    """The `comparison` if the clause `assumption` is true. The advice for `obstacle` would decide it."""

    comparison: PairedComparison
    obstacle: Obstacle
    assumption: str


def decide_effects(pair: ModelPair, comparison: PairedComparison, advice: Mapping[Obstacle, str]) -> Effects:
    """Return the effects of `comparison`, which is of `pair`, over every scenario. `advice` is by obstacle."""
    effects = Effects.from_comparison(comparison)
    scenarios = _generate_scenarios(pair, comparison)
    # No scenario can change "no-difference".
    while effects.outcome != "no-difference" and (scenario := next(scenarios, None)):
        other = Effects.from_comparison(scenario.comparison)
        effects = effects.with_scenario(other, scenario.assumption, advice[scenario.obstacle])
    for obstacle, reason in _generate_obstacles(comparison):
        if effects.outcome == "fairer":
            note = f"It would be fairer on the rows that were compared, but {reason}. {advice[obstacle]}"
            effects = Effects((), {}, [note])
    return effects


def _generate_obstacles(comparison: PairedComparison) -> Iterator[tuple[Obstacle, str]]:
    """Yield the obstacle and the reason of each set of rows that `comparison` lacks and that could hide a cost."""
    checks = {name: fairness.checks.get_computed() for name, fairness in comparison.before.fairness.items()}
    for scenario in build_exclusion_scenarios(comparison.dataset, checks):
        assert scenario.obstacle is not None
        yield scenario.obstacle, scenario.reason
    for grouping_checks in checks.values():
        for check in grouping_checks.values():
            if check.obstacle == "mostly-alerts":
                yield check.obstacle, str(check.reason)


def _generate_scenarios(pair: ModelPair, comparison: PairedComparison) -> Iterator[_PairedScenario]:
    """Yield `comparison` under each other reading of the labels, groups and outputs that `pair` lacks."""
    baseline = comparison.before.outcomes
    challenger_policy = comparison.after.outcomes.policy
    legitimate = comparison.dataset.summary.terms.legitimate

    def compare_rows(rows: ScoredRows) -> PairedComparison:
        return pair.compare_with(count_outcomes(rows, baseline.policy), challenger_policy)

    for alert in _list_fill_values(pair):
        filled = pair.fill_outputs(baseline.policy, challenger_policy, alert)
        other = filled.compare_with(count_outcomes(filled.incumbent, FILLED_POLICY), FILLED_POLICY)
        action = "alerted" if alert else "not alerted"
        yield _PairedScenario(other, "missing-output", f"the rows with no score or decision were {action}")
    if baseline.if_legitimate:
        other = pair.compare_with(baseline.if_legitimate, challenger_policy)
        yield _PairedScenario(other, "unlabelled", f"the rows with no label are {legitimate}")
    for label_sql, subject in _generate_censored_readings(baseline):
        other = compare_rows(relabel_censored_rows(baseline.rows, label_sql))
        yield _PairedScenario(other, "censored", f"the censored rows are {legitimate}{subject}")
    for grouping in comparison.dataset.groupings:
        if rows := _allocate_null_groups(comparison, grouping):
            assumption = f"the rows with no recorded {grouping.name} that lose are in its worst-served group"
            yield _PairedScenario(compare_rows(rows), "missing-group", assumption)


def _list_fill_values(pair: ModelPair) -> list[int]:
    """Return the alert values to try for the null outputs of `pair`: 0 if there are any, and 1 too if there are many.

    Alerting on a few rows can multiply a low false-alarm rate, so it is not assumed of a negligible share of a group.
    """
    is_null_sql = f"NOT ({pair.incumbent.has_output_sql} AND {pair.challenger.has_output_sql})"
    if not pair.table.has_rows(is_null_sql):
        return []
    weight_sql = pair.incumbent.dataset.weights.total_sql
    sums = [f"fc_sum(CASE WHEN {is_null_sql} THEN {weight_sql} ELSE 0 END)", f"fc_sum({weight_sql})", "count(*)"]
    for grouping in pair.incumbent.dataset.groupings:
        counts = pair.table.fetch_grouped([grouping.column], sums)
        if exceeds_tolerance(*np.array(counts, float).T[1:]):
            return [0, 1]
    return [0]


def _generate_censored_readings(baseline: Outcomes) -> Iterator[tuple[str, str]]:
    """Yield SQL for each alternative label of the censored rows of `baseline`, and a phrase for where it is 0."""
    if not baseline.rows.table.has_column(CENSORING_COLUMN):
        return
    yield "0", ""
    for grouping in baseline.rows.dataset.groupings:
        for code in dict.fromkeys(_find_extreme_groups(baseline, grouping, label=1)):
            for operator, phrase in (("=", "only in"), ("<>", "except in")):
                label_sql = f"CASE WHEN {grouping.column} {operator} {code} THEN 0 ELSE 1 END"
                yield label_sql, f" {phrase} {grouping.groups.names[code]}"


def _allocate_null_groups(comparison: PairedComparison, grouping: EncodedGrouping) -> ScoredRows | None:
    """Return the incumbent's rows with null values of `grouping` allocated as is worst for `comparison`, or None.

    Rows on which the challenger adds an error join the worst-served group, and those on which it removes one the best.
    None is returned if null values are few, or declared to be random.
    """
    baseline = comparison.before.outcomes
    challenger = comparison.after.outcomes
    missing_codes = list(grouping.groups.missing_codes)
    counts = baseline.counts[grouping.name]
    if comparison.dataset.spec.data.missing_group or len(counts.names) - len(missing_codes) < 2:
        return None
    weights = np.array([counts.legitimate.weighted, counts.frauds.weighted])
    if not exceeds_tolerance(weights[:, missing_codes].sum(axis=1), weights.sum(axis=1), grouping.counts.sum(axis=0)):
        return None
    alert_before, alert_after = (side.rows.build_alert_sql(side.policy) for side in (baseline, challenger))
    branches = [f"WHEN {grouping.column} NOT IN ({format_literals(missing_codes)}) THEN {grouping.column}"]
    for label in (0, 1):
        worst_code, best_code = _find_extreme_groups(baseline, grouping, label)
        is_changed_sql = f"y = {label} AND {alert_before} <> {alert_after}"
        branches.append(
            f"WHEN {is_changed_sql} THEN CASE WHEN {alert_after} = y THEN {best_code} ELSE {worst_code} END"
        )
    code_sql = f"CASE {' '.join(branches)} ELSE {grouping.column} END"
    return replace(baseline.rows, table=_replace_columns(baseline.rows.table, {grouping.column: code_sql}))


def _find_extreme_groups(outcomes: Outcomes, grouping: EncodedGrouping, label: int) -> tuple[int, int]:
    """Return the codes of the recorded groups with the highest and the lowest error rate among rows of `label`."""
    counts = outcomes.counts[grouping.name]
    error_rates = 1 - counts.recall.value if label else counts.false_alarms.value.copy()
    error_rates[list(grouping.groups.missing_codes)] = np.nan
    return int(np.nan_to_num(error_rates, nan=-1).argmax()), int(np.nan_to_num(error_rates, nan=2).argmin())


def _with_output_of(rows: ScoredRows, other: ScoredRows) -> ScoredRows:
    """Return `rows` with the origin and the output columns of `other`."""
    return replace(rows, origin=other.origin, score=other.score, decision=other.decision)


def _replace_columns(table: Relation, columns: Mapping[str, str]) -> Relation:
    """Return `table` with each of `columns` replaced by its SQL."""
    projection = (f"{columns[name]} AS {name}" if name in columns else name for name in table.names)
    return Relation(table.engine, f"({table.build_select(*projection)})", table.names)
