"""Computes overall performance metrics against their benchmarks, and calibration by group."""

import math
from collections.abc import Sequence

import numpy as np

from faircatch.analyses.label_bounds import compute_rate_bounds
from faircatch.analyses.outcomes import Outcomes
from faircatch.data.queries.counts import LabelCounts, request_counts
from faircatch.data.queries.ranking import RankingMetrics
from faircatch.data.queries.sums import RoundedSums, request_rounded_sums
from faircatch.schema.base import UNDEFINED, Rows
from faircatch.schema.fairness import CalibrationBand, Mark, Model
from faircatch.sql.expressions import build_bin_sql
from faircatch.sql.shared_scan import Deferred, SharedScan
from faircatch.stats.intervals import safe_divide

# The benchmarks of the published PaySim audit. They are conventions, not legal requirements.
_BENCHMARKS = {"average_precision": 0.70, "mcc": 0.50, "ks": 0.30, "log_loss": 0.40}
_SCORE_EDGES = (0.001, 0.01, 0.1, 0.5, 0.9)


def describe_model(outcomes: Outcomes, ranking: RankingMetrics | None) -> Model:
    """Return the overall performance record for `outcomes`. `ranking` is None if there are no scores."""
    origin = outcomes.rows.origin
    policy = outcomes.policy
    overall = outcomes.overall
    base_rate = float(overall.fraud_rate.value[0])
    base_loss = -base_rate * math.log(base_rate) - (1 - base_rate) * math.log(1 - base_rate)
    metrics = {name: getattr(ranking, name, None) for name in ("average_precision", "roc_auc", "ks", "log_loss")}
    reason = "decisions were given without scores"
    if ranking:
        reason = "the scores are not probabilities: some lie outside 0 to 1"
    undefined_reasons = {name: reason for name, value in metrics.items() if value is None}
    metrics["mcc"] = overall.compute_mcc()
    if metrics["mcc"] is None:
        undefined_reasons["mcc"] = "every row got the same decision"
    rates = {name: interval[0].to_estimate() for name, interval in compute_rate_bounds(outcomes, None).items()}
    precision = rates.pop("precision")
    rates["alert_rate"] = overall.compute_alert_rate()[0].to_estimate()
    money_missed = outcomes.money_missed
    if outcomes.has_hidden_labels:
        undefined_reasons = dict.fromkeys(metrics, "the labels of some alerts are censored")
        metrics = dict.fromkeys(metrics)
    if outcomes.coverage.lacks_labels:
        undefined_reasons = dict.fromkeys(metrics, "some kinds of row have no labels at all")
        metrics = dict.fromkeys(metrics)
        rates = dict.fromkeys(rates, UNDEFINED)
        money_missed = None
    # When fraud is rare, predicting the base rate meets a fixed benchmark for log loss.
    benchmarks = _BENCHMARKS | {"log_loss": min(_BENCHMARKS["log_loss"], base_loss)}
    return Model(
        origin=origin.origin,
        description=origin.description,
        evaluation=origin.evaluation,
        operating_point=policy.description,
        threshold=policy.threshold,
        group_thresholds=dict(policy.group_thresholds),
        alerts_beyond_budget=_count_excess_alerts(outcomes),
        rows=int(overall.total.rows[0]),
        alerts=int(overall.alerts.rows[0]),
        weighted_alerts=overall.alerts.weighted[0],
        tp=int(overall.tp.rows[0]),
        fn=int(overall.fn.rows[0]),
        fp=int(overall.fp.rows[0]),
        tn=int(overall.tn.rows[0]),
        recall=rates["recall"],
        false_alarm_rate=rates["false_alarm_rate"],
        precision=precision,
        alert_rate=rates["alert_rate"],
        money_missed=money_missed,
        better_than_chance=overall.is_better_than_random(),
        base_rate_log_loss=base_loss,
        undefined=undefined_reasons,
        marks=Rows(_compare_to_benchmark(name, metrics[name], benchmark) for name, benchmark in benchmarks.items()),
        training=dict(origin.training),
        censored_rows=sum(outcomes.censored_counts.values()),
        **metrics,
    )


def _count_excess_alerts(outcomes: Outcomes) -> int:
    """Return the number of alerts in `outcomes` that exceed the budget of its policy."""
    policy = outcomes.policy
    dataset = outcomes.rows.dataset
    if policy.budget is None or dataset.unlabelled:  # With unlabelled rows, the budget covers rows not counted here.
        return 0
    alerts = outcomes.overall.alerts
    if policy.budget_unit == "false_alarms":
        alerts = outcomes.overall.fp.scale_weights(1 / dataset.weights.legitimate)
    return max(int((alerts.weighted[0] - policy.budget) / alerts.max_weight[0] + 1e-9), 0)


def _compare_to_benchmark(name: str, value: float | None, benchmark: float) -> Mark:
    higher_is_better = name != "log_loss"
    if value is None:
        return Mark(name, value, benchmark, higher_is_better, None)
    is_met = value > benchmark if higher_is_better else value < benchmark
    return Mark(name, value, benchmark, higher_is_better, is_met)


def request_calibration(scan: SharedScan, outcomes: Outcomes) -> Deferred[dict[str, Rows[CalibrationBand]]]:
    """Return, by grouping, the deferred mean score and fraud rate of each group and score bin in `outcomes`.

    `scan` must read `outcomes.table`.
    """
    dataset = outcomes.rows.dataset
    if not dataset.groupings or outcomes.has_hidden_labels:
        return dict
    bin_sql = build_bin_sql("score", _SCORE_EDGES, upper_inclusive=False)
    key_sets = [
        {grouping.column: len(grouping.groups.names), bin_sql: len(_SCORE_EDGES) + 1} for grouping in dataset.groupings
    ]
    fetch_counts = request_counts(scan, dataset.weights, key_sets)
    fetch_sums = request_rounded_sums(scan, "score", dataset.weights.total_sql, key_sets)
    return lambda: _build_calibration(outcomes, fetch_counts(), fetch_sums())


def _build_calibration(
    outcomes: Outcomes, label_counts: Sequence[LabelCounts], score_sums: Sequence[RoundedSums]
) -> dict[str, Rows[CalibrationBand]]:
    """Return the calibration of `outcomes` from each grouping's `label_counts` and `score_sums` by group and bin."""
    dataset = outcomes.rows.dataset
    edges = (0.0, *_SCORE_EDGES, 1.0)
    calibration = {}
    for grouping, counts, sums in zip(dataset.groupings, label_counts, score_sums, strict=True):
        legitimate = counts.legitimate
        frauds = counts.frauds
        design_effect = outcomes.counts[grouping.name].get_design_effect("fraud_rate")[:, None]
        fraud_rates = frauds.compute_rate(legitimate, design_effect).compute_interval()
        total = frauds + legitimate
        mean_scores = np.clip(safe_divide(sums.signed, total.weighted), edges[:-1], edges[1:])
        calibration[grouping.name] = Rows(
            CalibrationBand(
                group=grouping.groups.names[cell[0]],
                score_from=edges[cell[1]],
                score_to=edges[cell[1] + 1],
                rows=int(total.rows[cell]),
                frauds=int(frauds.rows[cell]),
                mean_score=mean_scores[cell],
                fraud_rate=fraud_rates[cell].to_estimate(),
            )
            for cell in zip(*np.nonzero(total.rows), strict=True)
        )
    return calibration
