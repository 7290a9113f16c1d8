"""Builds the scenario in which a trained model scores only rows that are later than its training rows.

Random folds put a short-lived pattern, such as a fraud campaign, in both the training and the test rows.
"""

from collections.abc import Iterator
from dataclasses import replace

from faircatch.analyses.evaluation import evaluate_outcomes
from faircatch.analyses.operating_point import build_threshold_policy
from faircatch.analyses.outcomes import count_outcomes
from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.dataset.quantiles import compute_quantiles
from faircatch.data.features.dates import DateColumns
from faircatch.data.parsing.columns import Column
from faircatch.data.queries.folds import LATEST_FOLD
from faircatch.data.queries.paired import Population, compute_paired_sums
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.models.training import Trainer
from faircatch.schema.fairness import Check
from faircatch.schema.registry import CHECKS
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.paired import PairedRates
from faircatch.stats.verdict import Scenario
from faircatch.utils.progress import log_step

# The level, over all groups and gates, of the test that forward rates differ from out-of-fold rates.
_RATE_CHANGE_ALPHA = 0.02
# Its level over the groups of one gate, if that gate's forward estimate is already beyond the limit.
_BEYOND_LIMIT_ALPHA = 0.2
_FORWARD_SCORE = "forward_score"


def build_forward_scenarios(rows: ScoredRows, policy: AlertPolicy) -> Iterator[Scenario]:
    """Yield the forward-split scenario for the out-of-fold `rows` under `policy`, if their times allow a split.

    A model is fitted on the earlier rows, and raises as many alerts on the later rows as `policy` does. The later rows
    hold `data.test_share` of the frauds.
    """
    dataset = rows.dataset
    time_column = _find_time_column(dataset)
    if time_column is None or policy.threshold is None:
        return
    (cutoff,) = compute_quantiles(rows.table, time_column.sql, [1 - dataset.spec.data.test_share], "y = 1")
    if cutoff is None:
        return
    is_later_sql = f"coalesce({time_column.sql} > {format_literal(cutoff)}, false)"
    earlier_table = rows.table.filter_rows(f"NOT {is_later_sql}")
    if not earlier_table.has_rows("y = 0"):
        return
    log_step("Testing the model on later rows")
    scorer = Trainer.from_table(earlier_table, dataset).fit_excluding_folds(LATEST_FOLD).build_scorer()
    scoring_step = scorer.build_step(dataset, _FORWARD_SCORE)
    unlabelled = None
    if rows.unlabelled and rows.unlabelled.has_rows(is_later_sql):
        unlabelled = rows.unlabelled.materialize_rows(is_later_sql).apply_step(scoring_step)
    later_table = rows.table.materialize_rows(is_later_sql).apply_step(scoring_step)
    later_rows = replace(rows, table=later_table, unlabelled=unlabelled, immature=None)
    alert_count = ThresholdCurve(later_rows.score_table, dataset).count_alerts(policy.threshold)
    forward_rows = replace(later_rows, score=_FORWARD_SCORE, scorer=scorer)
    (threshold,) = ThresholdCurve(forward_rows.score_table, dataset).find_alert_thresholds([alert_count])
    reason = f"it does not hold when the model is tested on later rows, by {time_column.name}, than it was trained on"
    yield _build_scenario(forward_rows, build_threshold_policy(threshold), rows.build_alert_sql(policy), reason)


def _find_time_column(dataset: Dataset) -> Column | None:
    """Return the time column of `dataset` or, if the spec names none, the date column of its events, if any."""
    date_columns = [column for column in dataset.time_columns if column.kind == "time"]
    if dataset.time or not date_columns:
        return dataset.time
    return DateColumns.from_table(dataset.table, date_columns, None).event


def _build_scenario(rows: ScoredRows, policy: AlertPolicy, out_of_fold_alert_sql: str, reason: str) -> Scenario:
    """Return the scenario of the forward-scored `rows` under `policy`, with `reason` as its description.

    The later rows are often too few to pass a gate by themselves. They must do so only if their rates differ from
    those of `out_of_fold_alert_sql`, which a paired test detects with far fewer rows.
    """
    outcomes = count_outcomes(rows, policy)
    evaluation = evaluate_outcomes(outcomes)
    dataset = outcomes.rows.dataset
    paired_table = outcomes.table.derive_columns({"alert_before": out_of_fold_alert_sql, "alert_after": "alert"})
    is_better_than_random = outcomes.overall.is_better_than_random()
    checks = {}
    for grouping in dataset.groupings:
        computed_checks = evaluation.fairness[grouping.name].checks.get_computed()
        gates = {name: check for name, check in computed_checks.items() if check.gates}
        checks[grouping.name] = gates | {
            name: replace(check, verdict="fail")
            for name, check in gates.items()
            if not (check.verdict == "pass" and is_better_than_random)
            and _has_rate_change(paired_table, dataset, grouping, name, check)
        }
    return Scenario(checks, "forward-split", reason, only_blocks_pass=True)


def _has_rate_change(table: Relation, dataset: Dataset, grouping: EncodedGrouping, name: str, check: Check) -> bool:
    """Return whether a group's rate for the gate `name` differs significantly between the two alerts of `table`.

    `check` is that gate's result on the forward alerts.
    """
    definition = CHECKS[name]
    population = Population.from_metric(definition.metric)
    group_count = len(grouping.groups.names)
    rates = PairedRates.from_sums(compute_paired_sums(table, dataset, grouping.column, group_count, population))
    alpha = _RATE_CHANGE_ALPHA / (len(dataset.groupings) * len(dataset.spec.limits.gates))
    if check.value is not None and definition.compute_limit_share(check.value, check.limit) > 1:
        alpha = _BEYOND_LIMIT_ALPHA
    changes = (rates.estimate_change(code, alpha / group_count) for code in range(group_count))
    return any((change.low or 0) > 0 or (change.high or 0) < 0 for change in changes)
