"""Measures the variance in a trained model's group rates that is due to its training sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from faircatch.analyses.check_config import TrainingNoise
from faircatch.analyses.outcomes import Outcomes
from faircatch.data.queries.folds import LATEST_FOLD
from faircatch.data.queries.samples import Sample, compute_outcome_rates
from faircatch.models.training import PARTITION_COUNT, Trainer, assign_partitions
from faircatch.schema.registry import FALSE_ALARM_RATE, RECALL
from faircatch.stats.clusters import sum_by_code
from faircatch.stats.gaps import Replicates
from faircatch.stats.intervals import Floats, Ints, safe_divide
from faircatch.stats.thresholds import find_threshold
from faircatch.utils.concurrency import map_concurrently

# Sample sizes for true negatives, false positives, false negatives and true positives, divided among the groups.
_QUOTAS = (40_000, 10_000, 10_000, 10_000)


def measure_training_noise(outcomes: Outcomes, evaluation_sample: Sample, trainer: Trainer) -> TrainingNoise:
    """Return replicates of each group's recall and false-alarm rate on `evaluation_sample`.

    `trainer` fits a model on each disjoint partition of its rows, which scores the other rows at the audit's budget.
    Columns of `evaluation_sample` after the features of `trainer`, which a remedy added, are ignored.
    """
    row_probabilities = [
        compute_outcome_rates(counts, _QUOTAS, 30)[codes, evaluation_sample.outcome]
        for counts, codes in zip(outcomes.counts.values(), evaluation_sample.groups.T, strict=True)
    ]
    if not row_probabilities:
        return {}
    sample = evaluation_sample.subsample_rows(np.max(row_probabilities, axis=0))
    sample = replace(sample, x=sample.x[:, : trainer.sample.x.shape[1]])
    is_false_alarm_budget = outcomes.policy.budget_unit == "false_alarms"
    predict_alerts = partial(_predict_held_out_alerts, sample, trainer, is_false_alarm_budget=is_false_alarm_budget)
    alerts = np.array(list(map_concurrently(predict_alerts, range(PARTITION_COUNT), trainer.threads)))
    return {
        name: {
            metric: _build_replicates(alerts[:, mask], codes[mask], len(counts.names), sample.population_weight[mask])
            for metric, mask in ((RECALL, sample.fraud), (FALSE_ALARM_RATE, ~sample.fraud))
        }
        for (name, counts), codes in zip(outcomes.counts.items(), sample.groups.T, strict=True)
    }


def _predict_held_out_alerts(
    sample: Sample, trainer: Trainer, partition_index: int, *, is_false_alarm_budget: bool
) -> Floats:
    """Return the 0/1 alerts on `sample` of the model for `partition_index`, with NaN for its possible training rows."""
    is_held_out = (assign_partitions(sample) != partition_index) | (sample.fold == LATEST_FOLD)
    alerts = np.where(is_held_out, 0.0, np.nan)
    trees = trainer.fit_partition(partition_index)
    if trees is not None and is_held_out.any():
        scores = trees.predict_margins(sample.x[is_held_out])
        costs = sample.population_weight * ~sample.fraud if is_false_alarm_budget else sample.population_weight
        costs = costs[is_held_out]
        alerts[is_held_out] = scores >= find_threshold(scores, costs, costs[sample.alert[is_held_out]].sum())
    return alerts


def _build_replicates(alerts: Floats, group_codes: Ints, group_count: int, weights: Floats) -> Replicates:
    """Return the group alert rates of each model, given `alerts` by model and row.

    A NaN is imputed with the mean of the other models, so that all models are compared on the same rows.
    """
    alerts = np.where(np.isnan(alerts), np.nanmean(alerts, axis=0), alerts)
    totals = np.maximum(sum_by_code(group_codes, weights, group_count), 1e-300)
    rates = np.array([sum_by_code(group_codes, weights * replicate, group_count) for replicate in alerts]) / totals
    variance_terms = (weights / totals[group_codes]) ** 2 * alerts.var(axis=0, ddof=1)
    row_variance = sum_by_code(group_codes, variance_terms, group_count)
    row_counts = np.maximum(np.bincount(group_codes, minlength=group_count), 1)
    return Replicates(rates, row_variance, safe_divide(1, row_counts))
