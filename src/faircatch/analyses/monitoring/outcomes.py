"""Computes a grouping's alert rate, miss rate and false-alarm rate in every period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from faircatch.analyses.monitoring.censored_alerts import Censoring
from faircatch.analyses.monitoring.context import complement_interval
from faircatch.analyses.monitoring.schedule import Schedule
from faircatch.analyses.periods import build_group_rates
from faircatch.data.queries.period_counts import (
    FRAUD,
    IMMATURE_LABEL,
    LEGITIMATE,
    NO_LABEL,
    NO_OUTPUT,
    PeriodAggregator,
)
from faircatch.schema.base import Rows
from faircatch.schema.fairness import GroupRates
from faircatch.schema.monitoring import AlarmMeasure
from faircatch.stats.change_detection import RateHistory
from faircatch.stats.intervals import Floats, Interval, Mask, Rate, safe_divide
from faircatch.stats.overdispersion import WindowCounts

# Alerts, missed frauds, false alarms, and false alarms if unlabelled rows are legitimate.
_EVENT_CONDITIONS = (
    "alert = 1",
    "alert = 0 AND y = 1",
    "alert = 1 AND y = 0",
    "alert = 1 AND coalesce(y, 0) = 0 AND NOT is_immature",
)
_OVERALL_GROUP_NAME = "all rows"


@dataclass(frozen=True)
class GroupOutcomes:
    """The outcome counts of one grouping by group and period.

    Attributes:
        grouping: The grouping's name, or None if all rows are pooled into one group.
        counts: The result of `PeriodAggregator.count_outcomes`, for the rows with a model output.
        no_output_counts: The counts of the other rows, by group, period and label.
        lagged_products: The first result of `PeriodAggregator.compute_lag_products`.
        reference_squares: Its second result.
        has_ambiguous_labels: Whether there are unlabelled rows and `data.unlabelled` is not set.
    """

    grouping: str | None
    names: Sequence[str]
    counts: Floats
    no_output_counts: Floats
    lagged_products: Floats
    reference_squares: Floats
    schedule: Schedule
    has_ambiguous_labels: bool
    aggregator: PeriodAggregator

    @classmethod
    def from_aggregator(
        cls,
        grouping: str,
        names: Sequence[str],
        aggregator: PeriodAggregator,
        schedule: Schedule,
        has_unlabelled_setting: bool,
    ) -> GroupOutcomes:
        """Return the outcomes from `aggregator`. `has_unlabelled_setting` is whether `data.unlabelled` is set."""
        all_counts = aggregator.count_outcomes()
        counts = all_counts[..., :NO_OUTPUT, :]
        no_output_counts = all_counts[0, ..., NO_OUTPUT, :]
        has_ambiguous_labels = bool(counts[..., NO_LABEL].any() and not has_unlabelled_setting)
        products, squares = aggregator.compute_lag_products(_EVENT_CONDITIONS)
        return cls(
            grouping, names, counts, no_output_counts, products, squares, schedule, has_ambiguous_labels, aggregator
        )

    def pool_groups(self) -> GroupOutcomes:
        """Return these outcomes with all groups summed into one."""
        counts, products, squares = (
            values.sum(1, keepdims=True) for values in (self.counts, self.lagged_products, self.reference_squares)
        )
        return replace(
            self,
            grouping=None,
            names=[_OVERALL_GROUP_NAME],
            counts=counts,
            no_output_counts=self.no_output_counts.sum(0, keepdims=True),
            lagged_products=products,
            reference_squares=squares,
        )

    def get_group_fields(self, code: int) -> dict[str, str | None]:
        """Return the `grouping` and `group` fields of an alarm for group `code`."""
        return {"grouping": self.grouping, "group": self.grouping and self.names[code]}

    @property
    def row_counts(self) -> Floats:
        """The row counts by group and period."""
        return np.asarray(self.counts[0].sum((-2, -1)))

    @property
    def immature_counts(self) -> Floats:
        """The counts of rows with an immature label, by group and period."""
        return np.asarray(self.counts[0, ..., IMMATURE_LABEL].sum(-1))

    @cached_property
    def is_estimable(self) -> Mask:
        """By group and period, whether each alert state that has unlabelled rows also has a labelled row."""
        weights = self.counts[1]
        has_labels = weights[..., LEGITIMATE] + weights[..., FRAUD] > 0
        return np.asarray((has_labels | (weights[..., NO_LABEL] == 0)).all(-1))

    @cached_property
    def tested_histories(self) -> dict[AlarmMeasure, list[RateHistory]]:
        """By measure, one history per assumption for unlabelled rows, masked to the testable periods.

        The history for recall holds its complement, the miss rate.
        """
        schedule = self.schedule
        masks = {"recall": np.ones_like(schedule.is_complete), "false_alarm_rate": schedule.is_comparable_and_final}
        return {
            measure: [history.mask_periods(masks.get(measure, schedule.is_comparable)) for history in histories]
            for measure, histories in self._histories.items()
        }

    def with_bursts(self, alerts: RateHistory) -> RateHistory:
        """Return `alerts` with its variance inflated for bursts of rows from one entity.

        A burst without alerts lowers a group's alert rate, although the alerts themselves are not clustered.
        """
        burst_sizes = self.aggregator.rows_per_entity[1]
        products = alerts.lagged_products.copy()
        products[..., 0] += alerts.events * (burst_sizes if self.grouping else burst_sizes.max(axis=0))
        return replace(alerts, lagged_products=products)

    def compute_reference_rates(self) -> Rows[GroupRates]:
        """Return the rates of each group, pooled over the reference periods."""
        reference_count = self.schedule.reference_count
        rates = [
            _compute_envelope([history.reference for history in histories])
            for histories in self.tested_histories.values()
        ]
        row_counts = self.row_counts[:, :reference_count].sum(1)
        fraud_counts = self._fraud_counts[:, :reference_count].sum(1)
        return self._build_rate_records(row_counts, fraud_counts, rates)

    def compute_period_rates(self) -> list[Rows[GroupRates]]:
        """Return the rates of each group, by period."""
        rates = [
            _compute_envelope([history.periods for history in histories]) for histories in self._histories.values()
        ]
        return [
            self._build_rate_records(row_counts, fraud_counts, [rate[:, index] for rate in rates])
            for index, (row_counts, fraud_counts) in enumerate(
                zip(self.row_counts.T, self._fraud_counts.T, strict=True)
            )
        ]

    @property
    def _fraud_counts(self) -> Floats:
        return np.asarray(self.counts[0, ..., FRAUD].sum(-1))

    def _build_rate_records(
        self, row_counts: Floats, fraud_counts: Floats, rates: Sequence[Interval]
    ) -> Rows[GroupRates]:
        alert_rate, miss_rate, false_alarm_rate = rates
        recall = complement_interval(miss_rate)
        return build_group_rates(self.names, row_counts, fraud_counts, alert_rate, recall, false_alarm_rate)

    @cached_property
    def _histories(self) -> dict[AlarmMeasure, list[RateHistory]]:
        """By measure, the history with labelled rows reweighted within each group, period and alert state.

        With `has_ambiguous_labels`, a second history treats the unlabelled rows as legitimate.
        """
        weights = self.counts[1]
        legitimate, frauds, unlabelled = (weights[..., label] for label in (LEGITIMATE, FRAUD, NO_LABEL))
        labelled = legitimate + frauds
        factors = np.where(labelled > 0, safe_divide(labelled + unlabelled, labelled), 1)
        reference_count = self.schedule.reference_count

        def build_history(
            event_index: int, by_alert: Floats, alert_state: int, factor: Floats | None = None
        ) -> RateHistory:
            """Return the rate of `alert_state` in `by_alert`, whose events were reweighted by `factor`."""
            products = self.lagged_products[event_index]
            squares = self.reference_squares[event_index]
            if factor is not None:
                scaled_products = products * factor[..., None] ** 2
                inflation = safe_divide(
                    scaled_products[:, :reference_count, 0].sum(1), products[:, :reference_count, 0].sum(1)
                )
                products = scaled_products
                squares = squares * np.nan_to_num(inflation, nan=1)
            return RateHistory(
                by_alert[..., alert_state],
                by_alert.sum(-1),
                products,
                squares,
                reference_count,
                self.schedule.weekdays,
                has_unknown_clusters=not self.aggregator.table.has_column("entity"),
            )

        misses = [build_history(1, frauds * factors, 0, factors[..., 0]).mask_periods(self.is_estimable)]
        false_alarms = [build_history(2, legitimate * factors, 1, factors[..., 1]).mask_periods(self.is_estimable)]
        if self.has_ambiguous_labels:
            misses.append(build_history(1, frauds, 0))
            false_alarms.append(build_history(3, legitimate + unlabelled, 1))
        alerts = [build_history(0, weights.sum(-1), 1)]
        return {"alert_rate": alerts, "recall": misses, "false_alarm_rate": false_alarms}


@dataclass(frozen=True)
class ActionLevel:
    """The outcomes with `action`, and any more severe one, as alerts. `action` is None without `data.actions`."""

    action: str | None
    overall: GroupOutcomes
    by_grouping: list[GroupOutcomes]
    censoring: Censoring


def _compute_envelope(scenarios: Sequence[WindowCounts]) -> Interval:
    """Return the rate in the first of `scenarios`, with confidence bounds that contain the intervals of all."""
    intervals = [
        Rate.from_counts(counts.events, counts.trials, counts.design_effect).compute_interval() for counts in scenarios
    ]
    lower_bound = np.min([interval.low for interval in intervals], axis=0)
    upper_bound = np.max([interval.high for interval in intervals], axis=0)
    return Interval(intervals[0].value, lower_bound, upper_bound)
