"""Chooses the alert policy, and the alternative thresholds that are reported with it."""

import math
from dataclasses import replace

from faircatch.analyses.unlabelled import label_as_legitimate
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.errors import SpecError
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows, ScorerWithThreshold
from faircatch.schema.base import round_sum
from faircatch.schema.outcome import OutcomeTerms
from faircatch.spec.model import Budget
from faircatch.utils.formatting import format_exact, format_list, format_percent, quote_value

_BUDGET_MULTIPLES = (0.5, 0.75, 1.25, 1.5, 2.0, 5.0)


def choose_policy(rows: ScoredRows, curve: ThresholdCurve | None, saved_policy: AlertPolicy | None) -> AlertPolicy:
    """Return the alert policy for `rows`.

    The precedence is: a decision column, the spec's operating point, `saved_policy`, the model's threshold, and the
    default budget.
    """
    spec = rows.dataset.spec
    requested = spec.operating_point
    if rows.score is None or spec.data.decision:
        description = "the decisions as given"
        if alert_values := spec.data.alert_value or spec.data.actions[1:]:
            description += f", with {format_list(map(quote_value, alert_values))} as alerts"
        if requested.is_set:
            description += "; the operating point that was set is not used"
        return AlertPolicy(description)
    if saved_policy and not requested.is_set:
        if missing_groupings := format_list(saved_policy.group_thresholds.keys() - spec.groups.keys()):
            raise SpecError(
                f"The saved model has a threshold for each group of {missing_groupings}. Audit by that grouping too."
            )
        return saved_policy
    if model_policy := get_model_policy(rows):
        return model_policy
    assert curve is not None
    if rows.unlabelled and requested.is_set and requested.threshold is None:
        # The denominator of a requested rate includes the unlabelled rows.
        rows = label_as_legitimate(rows)
        curve = ThresholdCurve(rows.score_table, rows.dataset)
    weights = rows.dataset.weights
    policy = _build_budget_policy(curve, requested, rows.dataset.summary.terms, is_integer=not weights.column)
    if policy.budget is not None and weights.is_weighted:
        policy = replace(policy, plausible_thresholds=_find_plausible_thresholds(rows, curve, policy))
    if saved_policy and saved_policy.group_thresholds:
        return replace(policy, description=f"{policy.description}, in place of the saved per-group thresholds")
    return policy


def get_model_policy(rows: ScoredRows) -> AlertPolicy | None:
    """Return the decision threshold of the model that scored `rows`, unless it has none or the spec sets one."""
    return rows.scorer.get_policy(rows.dataset.spec) if isinstance(rows.scorer, ScorerWithThreshold) else None


def build_threshold_policy(threshold: float) -> AlertPolicy:
    """Return the policy that alerts at a score of `threshold` or more."""
    return AlertPolicy(f"alert at a score of {format_exact(threshold)} or more", threshold)


def _build_budget_policy(
    curve: ThresholdCurve, requested: Budget, terms: OutcomeTerms, *, is_integer: bool
) -> AlertPolicy:
    """Return the policy that meets the `requested` budget on `curve`. `is_integer` floors it to a row count."""

    def round_budget(budget: float) -> float:
        return math.floor(budget + 1e-9) if is_integer else budget

    if requested.threshold is not None:
        return build_threshold_policy(requested.threshold)
    if requested.false_alarm_rate is not None:
        budget = round_budget(requested.false_alarm_rate * curve.legitimate_count)
        description = f"a false-alarm rate of {format_percent(requested.false_alarm_rate)}"
        threshold = curve.find_false_alarm_threshold(budget)
        return AlertPolicy(description, threshold, budget=budget, budget_unit="false_alarms")
    budget = curve.fraud_count
    description = f"as many alerts as there are {terms.frauds} (the default)"
    if requested.alert_rate is not None:
        budget = round_budget(requested.alert_rate * curve.population)
        description = f"alerts on {format_percent(requested.alert_rate)} of the rows"
    threshold = curve.find_alert_thresholds([budget])[0]
    return AlertPolicy(description, threshold, budget=budget, is_default=not requested.is_set)


def _find_plausible_thresholds(rows: ScoredRows, curve: ThresholdCurve, policy: AlertPolicy) -> list[float]:
    """Return the thresholds for `policy.budget` minus and plus one standard error, or none if weights are equal.

    In a weighted sample, a few rows with large weights determine the threshold.
    """
    weight_sql = rows.dataset.weights.case_sql
    total_sql = rows.dataset.weights.total_sql
    alert_sql = rows.build_alert_sql(policy)
    uses_budget_sql = f"{alert_sql} = 1 AND y = 0" if policy.budget_unit == "false_alarms" else f"{alert_sql} = 1"
    sum_sqls = [
        f"fc_sum(CASE WHEN {uses_budget_sql} THEN {term} ELSE 0 END)"
        for term in (total_sql, f"{total_sql} * {weight_sql}")
    ]
    weight_sum, squared_weight_sum, min_weight, max_weight = rows.table.fetch_aggregates(
        [*sum_sqls, f"min({weight_sql})", f"max({weight_sql})"]
    )
    if min_weight == max_weight:
        return []
    variance = max(round_sum(squared_weight_sum) - min_weight * round_sum(weight_sum), 0)
    standard_error = math.sqrt(variance + max_weight * (max_weight - min_weight))
    budget = policy.budget or 0
    if policy.budget_unit == "false_alarms":
        standard_error /= rows.dataset.weights.legitimate
        bounds = (budget - standard_error, budget + standard_error)
        return [curve.find_false_alarm_threshold(max(bound, 0)) for bound in bounds]
    return curve.find_alert_thresholds([max(budget - standard_error, 0), budget + standard_error])


def list_nearby_thresholds(curve: ThresholdCurve, policy: AlertPolicy) -> list[float]:
    """Return the threshold of `policy` and those for smaller and larger budgets on `curve`, in ascending order."""
    alert_count = (0 if policy.threshold is None else curve.count_alerts(policy.threshold)) or curve.fraud_count
    alternatives = curve.find_alert_thresholds([alert_count * multiple for multiple in _BUDGET_MULTIPLES])
    if policy.threshold is None or policy.group_thresholds:
        return sorted(set(alternatives))
    equivalents = curve.find_alert_thresholds([curve.count_alerts(policy.threshold)])
    return sorted(set(alternatives) - set(equivalents) | {policy.threshold})
