"""Per-group confusion counts and the rates derived from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from faircatch.schema.registry import Metric
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import ALPHA, Floats, Interval, Mask, Rate, mix_intervals, subtract_intervals

# Stricter than ALPHA, so that random scores almost never count as better than random.
_RANDOM_BASELINE_ALPHA = 0.001


@dataclass(frozen=True)
class Confusion:
    """The confusion matrix of each group in `names`.

    `design_effects` is keyed by rate name. `immature` holds the alerts and the non-alerts that have no final label.
    `ring_key` names the column, other than the entity, whose clusters of frauds raise the design effect of recall most.
    """

    names: Sequence[str]
    tp: Counts
    fn: Counts
    fp: Counts
    tn: Counts
    design_effects: Mapping[str, Floats] = field(default_factory=dict)
    immature: tuple[Counts, Counts] | None = None
    ring_key: str | None = None

    @cached_property
    def frauds(self) -> Counts:
        return self.tp + self.fn

    @cached_property
    def legitimate(self) -> Counts:
        return self.fp + self.tn

    @cached_property
    def alerts(self) -> Counts:
        return self.tp + self.fp

    @cached_property
    def total(self) -> Counts:
        return self.frauds + self.legitimate

    @cached_property
    def recall(self) -> Rate:
        return self.tp.compute_rate(self.fn, self.get_design_effect("recall"))

    @cached_property
    def false_alarms(self) -> Rate:
        return self.fp.compute_rate(self.tn, self.get_design_effect("false_alarms"))

    @cached_property
    def precision(self) -> Rate:
        return self.tp.compute_rate(self.fp, self.get_design_effect("precision"))

    @cached_property
    def fraud_rate(self) -> Rate:
        return self.frauds.compute_rate(self.legitimate, self.get_design_effect("fraud_rate"))

    def get_rate(self, metric: Metric) -> Rate:
        """Return the rate of `metric`, which must be a share of the rows of one label."""
        return self.recall if metric.label == 1 else self.false_alarms

    def get_outcomes(self, metric: Metric) -> tuple[Counts, Counts, Floats]:
        """Return the alerts and the non-alerts in the population of `metric`, and each group's design effect."""
        alerts, non_alerts, rate_name = {
            1: (self.tp, self.fn, "recall"),
            0: (self.fp, self.tn, "false_alarms"),
            None: (self.alerts, self.fn + self.tn, "alerts"),
        }[metric.label]
        return alerts, non_alerts, self.design_effects.get(rate_name, np.ones(len(self.names)))

    def pool_groups(self, metric: Metric, members: Mask) -> Rate:
        """Return the rate of `metric` in each pool of groups. `members` has a row per pool and a column per group."""
        alerts, non_alerts, design_effect = self.get_outcomes(metric)

        def sum_members(counts: Counts) -> Counts:
            return Counts(*(values * members for values in vars(counts).values())).sum(1)

        squared_weights = (alerts + non_alerts).squared * members
        pooled_effect = squared_weights @ design_effect / squared_weights.sum(axis=1)
        return sum_members(alerts).compute_rate(sum_members(non_alerts), pooled_effect)

    def compute_alert_rate(self, alpha: float = ALPHA) -> Interval:
        """Return each group's alert rate with its confidence interval at level `alpha`, including immature rows.

        If the two labels were sampled at different rates, the prevalence is treated as known.
        """
        if not self.immature and self._is_sampled_by_label:
            recall = self.recall.compute_interval(alpha)
            false_alarms = self.false_alarms.compute_interval(alpha)
            return mix_intervals(recall, false_alarms, self.fraud_rate.value)
        return self._alert_rate.compute_interval(alpha)

    @cached_property
    def _alert_rate(self) -> Rate:
        alerts = self.alerts
        non_alerts = self.fn + self.tn
        if self.immature:
            alerts += self.immature[0]
            non_alerts += self.immature[1]
        return alerts.compute_rate(non_alerts, self.get_design_effect("alerts"))

    @cached_property
    def _is_sampled_by_label(self) -> bool:
        """Whether the weights differ between the labels, but not within them."""
        if np.allclose(self.total.effective_size, self.total.rows):
            return False
        return all(np.allclose(counts.effective_size, counts.rows) for counts in (self.frauds, self.legitimate))

    def get_design_effect(self, rate_name: str) -> Floats:
        """Return each group's design effect for `rate_name`, or ones if none was estimated."""
        return self.design_effects.get(rate_name, np.ones_like(self.tp.rows))

    def is_better_than_random(self) -> bool:
        """Return whether recall significantly exceeds the false alarm rate in every group."""
        recall = self.recall.compute_interval(_RANDOM_BASELINE_ALPHA)
        false_alarms = self.false_alarms.compute_interval(_RANDOM_BASELINE_ALPHA)
        return bool((subtract_intervals(recall, false_alarms).low > 0).all())

    def compute_mcc(self) -> float | None:
        """Return the weighted Matthews correlation coefficient over all groups, or None if a margin is zero."""
        tp, fn, fp, tn = (float(cell.weighted.sum()) for cell in (self.tp, self.fn, self.fp, self.tn))
        margin_product = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
        return (tp * tn - fp * fn) / math.sqrt(margin_product) if margin_product else None
