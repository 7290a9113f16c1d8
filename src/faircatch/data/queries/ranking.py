"""Ranking metrics and thresholds, from cumulative counts over the distinct scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.schema.base import round_sum
from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.thresholds import compute_budget_tolerance, find_threshold

_MIN_PROBABILITY = "1e-15"


@dataclass(frozen=True)
class RankingMetrics:
    """Threshold-independent metrics. `ks` is the Kolmogorov-Smirnov statistic; `log_loss` needs scores in [0, 1]."""

    average_precision: float
    roc_auc: float
    ks: float
    log_loss: float | None


class ThresholdCurve:
    """The weighted counts of frauds (`tp`) and legitimate rows (`fp`) at or above each distinct score."""

    def __init__(self, table: Relation, dataset: Dataset) -> None:
        sums = [build_count_sql(f"y = {label}") for label in (1, 0)]
        weights = dataset.weights
        if weights.columns:  # A sum of decimals is exact, and so independent of row order.
            weight = f"CAST({' * '.join(weights.columns)} AS DECIMAL(28, 12))"
            sums = [f"sum(CASE WHEN y = {label} THEN {weight} ELSE 0 END)" for label in (1, 0)]
        engine = table.engine
        if dataset.spec.data.decision:  # A row with a decision may have a null score.
            table = table.filter_rows("score IS NOT NULL")
        counts = table.build_select(
            "score", f"CAST({sums[0]} AS DOUBLE) AS frauds", f"CAST({sums[1]} AS DOUBLE) AS legit"
        )
        totals = engine.materialize_running_totals(f"{counts} GROUP BY 1", "score", {"tp": "frauds", "fp": "legit"})
        self._table = Relation(engine, totals)
        self._legit_weight_sql = format_literal(weights.legitimate)
        self.fraud_count, self.legitimate_count, self._min_score, self._max_score = self._table.fetch_aggregates(
            ["max(tp)", "max(fp)", "min(score)", "max(score)"]
        )
        self.population = self.fraud_count + weights.legitimate * self.legitimate_count

    def compute_ranking_metrics(self) -> RankingMetrics:
        """Return the average precision, ROC AUC, Kolmogorov-Smirnov statistic and log loss of the scores."""
        legit_weight = self._legit_weight_sql
        fraud_count = format_literal(self.fraud_count)
        legit_count = format_literal(self.legitimate_count)
        log_likelihood = (
            f"frauds * ln(greatest(score, {_MIN_PROBABILITY})) "
            f"+ {legit_weight} * legit * ln(greatest(1 - score, {_MIN_PROBABILITY}))"
        )
        average_precision, roc_auc, ks, loss = self._table.fetch_aggregates(
            [
                f"fc_sum(frauds * tp / (tp + {legit_weight} * fp)) / {fraud_count}",
                f"fc_sum(legit * (tp - frauds / 2)) / {fraud_count} / {legit_count}",
                f"max(abs(tp / {fraud_count} - fp / {legit_count}))",
                f"-fc_sum({log_likelihood}) / ({fraud_count} + {legit_weight} * {legit_count})",
            ]
        )
        are_probabilities = self._min_score >= 0 and self._max_score <= 1
        log_loss = abs(round_sum(loss)) if are_probabilities else None
        return RankingMetrics(round_sum(average_precision), round_sum(roc_auc), ks, log_loss)

    def count_alerts(self, threshold: float) -> float:
        """Return the weighted number of rows whose score is at least `threshold`."""
        aggregate = f"max(tp + {self._legit_weight_sql} * fp)"
        (alert_count,) = self._table.fetch_aggregates([aggregate], f"score >= {format_literal(threshold)}")
        return float(alert_count or 0)

    def find_alert_thresholds(self, budgets: Sequence[float]) -> list[float]:
        """Return the threshold for each of `budgets`, which are weighted numbers of alerts."""
        weight = self._legit_weight_sql
        return self._find_thresholds(f"(tp + {weight} * fp)", f"(frauds + {weight} * legit)", budgets)

    def find_false_alarm_threshold(self, budget: float) -> float:
        """Return the threshold for `budget` false alarms, in the units of `legitimate_count`."""
        return self._find_thresholds("fp", "legit", [budget])[0]

    def _find_thresholds(self, cost_sql: str, step_sql: str, budgets: Sequence[float]) -> list[float]:
        """Return the threshold for each of `budgets` of `cost_sql`, the cumulative sum of `step_sql`.

        Only the two scores that bracket each budget are fetched, with their cumulative counts.
        """
        aggregates = []
        for budget in budgets:
            in_budget = f"{cost_sql} <= {format_literal(budget + compute_budget_tolerance(budget))}"
            aggregates += [
                f"min(CASE WHEN {in_budget} THEN score END)",
                f"max(CASE WHEN {in_budget} THEN {cost_sql} END)",
                f"max(CASE WHEN NOT {in_budget} THEN score END)",
                f"min(CASE WHEN NOT {in_budget} THEN {cost_sql} END)",
            ]
        # Most scores lie below the first one that exceeds every budget. The margin covers rounding errors.
        is_needed_sql = f"{cost_sql} <= 1.01e0 * ({format_literal(float(max(budgets)))} + {step_sql})"
        row = self._table.fetch_aggregates(aggregates, is_needed_sql)
        cost_by_score = {score: cost for score, cost in zip(row[::2], row[1::2], strict=True) if score is not None}
        scores, costs = np.array(sorted(cost_by_score.items(), reverse=True)).T
        max_threshold = math.nextafter(self._max_score, math.inf)
        return [min(find_threshold(scores, np.diff(costs, prepend=0), budget), max_threshold) for budget in budgets]
