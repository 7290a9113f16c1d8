"""Estimates the changes between two sets of alerts on the same rows. Used by `compare` and for remedies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from faircatch.analyses.evaluation import Evaluation
from faircatch.analyses.rounded_estimates import align_with_exact
from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.queries.counts import OVERALL_KEY
from faircatch.data.queries.paired import BINNED_MONEY, FRAUDS, LEGITIMATE, Population, compute_paired_sums
from faircatch.schema.base import UNDEFINED, Estimate, Rows
from faircatch.schema.comparison import GroupChange, GroupingChange, Standing
from faircatch.schema.registry import CHECKS, FALSE_ALARM_RATIO, MONEY_RECALL, PRIMARY_CHECKS, RECALL_GAP, Metric
from faircatch.sql.relation import Relation
from faircatch.stats.checks import find_small_groups
from faircatch.stats.gaps import compute_fail_alpha
from faircatch.stats.intervals import ALPHA, Floats, Ints, safe_divide
from faircatch.stats.paired import ClusterSums, PairedRates

BUDGET_TOLERANCE = 0.05
# Keyed by (has a significant gain, has a significant loss).
_STANDINGS: dict[tuple[bool, bool], Standing] = {
    (True, False): "gains",
    (False, True): "loses",
    (True, True): "mixed",
    (False, False): "unchanged",
}


@dataclass(frozen=True)
class PairedComparison:
    """A paired comparison of two evaluations of the same rows.

    Attributes:
        table: The rows, with the columns `alert_before` and `alert_after`.
        trial_count: The number of changes tested, for the Bonferroni correction of a claimed improvement.
        retraining_shifts: By grouping and population, the rate shifts that other training rows would cause.
    """

    before: Evaluation
    after: Evaluation
    table: Relation
    trial_count: int = 1
    retraining_shifts: Mapping[str, Mapping[Population, Floats]] = field(default_factory=dict)
    _sums_cache: dict[tuple[str, Population], ClusterSums] = field(default_factory=dict)

    @property
    def dataset(self) -> Dataset:
        """The dataset of both evaluations."""
        return self.before.outcomes.rows.dataset

    @cached_property
    def groupings(self) -> dict[str, GroupingChange]:
        """The changes in gaps and group rates, by grouping name."""
        return {grouping.name: self._compare_grouping(grouping) for grouping in self.dataset.groupings}

    @cached_property
    def recall_change(self) -> Estimate:
        """The change in overall recall, from `before` to `after`."""
        return self._build_paired_rates(OVERALL_KEY, 1, FRAUDS).estimate_change(0, ALPHA)

    @property
    def loses_recall(self) -> bool:
        """Whether overall recall decreases by more than `limits.recall_loss`."""
        return -(self.recall_change.value or 0) > self.dataset.spec.limits.recall_loss + 1e-12

    @property
    def has_equal_alerts(self) -> bool:
        """Whether the weighted alert counts differ by at most `BUDGET_TOLERANCE` plus the maximum row weight."""
        alerts_before = self.before.outcomes.overall.alerts.weighted[0]
        alerts_after = self.after.outcomes.overall.alerts.weighted[0]
        max_weight = max(
            self._get_sums(OVERALL_KEY, 1, population).max_weight[0] for population in (FRAUDS, LEGITIMATE)
        )
        return bool(abs(alerts_after - alerts_before) <= BUDGET_TOLERANCE * alerts_before + max_weight)

    @property
    def increases_false_alarms(self) -> bool:
        """Whether the alert counts differ and false alarms increase significantly. More alerts narrow any gap."""
        rates = self._build_paired_rates(OVERALL_KEY, 1, LEGITIMATE)
        return (
            not self.has_equal_alerts
            and (rates.estimate_change(0, ALPHA).low or 0) > BUDGET_TOLERANCE * rates.before[0]
        )

    def estimate_money_missed_increase(self) -> Estimate:
        """Return the relative increase in money missed, which is undefined without amounts.

        Amounts are binned, so that the estimate discloses none.
        """
        if not self.table.has_column("amount"):
            return UNDEFINED
        rates = self._build_paired_rates(OVERALL_KEY, 1, BINNED_MONEY)
        increase = negate_estimate(rates.estimate_change(0, ALPHA / self._level_count))
        missed_share = max(1 - rates.before[0], 1e-12)
        return Estimate(*((value or 0) / missed_share for value in (increase.value, increase.low, increase.high)))

    def improves_worst_group(self, grouping: EncodedGrouping, check_name: str) -> bool:
        """Return whether the group of `grouping` that `check_name` shows worst served in `before` gains significantly.

        If that group is small, the worst of the large groups may gain instead. Rows with no recorded group are not one.
        """
        metric = self._select_metric(grouping, check_name)
        assert metric is not None
        rates = self.compute_rates(grouping, Population.from_metric(metric))
        sign = 1 if metric.higher_is_better else -1
        candidates = (
            np.setdiff1d(codes, grouping.groups.missing_codes) for codes in self._list_group_codes(grouping, rates)
        )
        for codes in filter(len, candidates):
            worst_code = codes[np.argmin(sign * rates.before[codes])]
            # One-sided, and Bonferroni-corrected for selecting the group on these rows.
            change = rates.estimate_change(worst_code, 2 * ALPHA / max(len(codes) - 1, 1))
            if min(sign * (change.low or 0), sign * (change.high or 0)) > 0:
                return True
        return False

    def compute_rates(self, grouping: EncodedGrouping, population: Population) -> PairedRates:
        """Return the paired alert rates of `population` for each group of `grouping`, with any retraining shifts."""
        rates = self._build_paired_rates(grouping.column, len(grouping.groups.names), population)
        if population == BINNED_MONEY:  # Binned amounts give only the variances; the rates are the reported ones.
            before, after = (
                evaluation.outcomes.harm[grouping.name].rates[MONEY_RECALL.name].value
                for evaluation in (self.before, self.after)
            )
            rates = replace(rates, before=before, after=after)
        shifts = self.retraining_shifts.get(grouping.name, {}).get(population)
        return rates if shifts is None else rates.with_shifts(shifts)

    def estimate_gap_change(
        self, grouping: EncodedGrouping, population: Population, *, as_ratio: bool = False
    ) -> Estimate:
        """Return the change in the gap of `grouping` for `population`: negative if the gap narrows.

        Small and unrecorded groups can show that it widens, but are excluded if it is not significant with them.
        """
        rates = self.compute_rates(grouping, population)
        grouping_count = max(sum(len(other.groups.names) > 1 for other in self.dataset.groupings), 1)
        test_count = len(self.dataset.spec.limits.gates) * grouping_count * self._level_count
        alpha = min(compute_fail_alpha(2, test_count), ALPHA)
        defined_codes, large_codes = self._list_group_codes(grouping, rates)
        change = rates.estimate_gap_change(defined_codes, alpha, alpha / self.trial_count, as_ratio=as_ratio)
        if (change.low or 0) <= 0 <= (change.high or 0) and 2 <= len(large_codes) < len(defined_codes):
            return rates.estimate_gap_change(large_codes, alpha, alpha / self.trial_count, as_ratio=as_ratio)
        return change

    def compute_group_alpha(self, grouping: EncodedGrouping) -> float:
        """Return the Bonferroni-corrected significance level for one group of `grouping`."""
        return ALPHA / len(grouping.groups.names)

    def _compare_grouping(self, grouping: EncodedGrouping) -> GroupingChange:
        """Return the changes in the primary checks, the gates and the group rates of `grouping`."""
        checks = [side.fairness[grouping.name].checks.get_computed() for side in (self.before, self.after)]
        gates = [name for name in checks[0] if any(side[name].gates for side in checks)]
        primary_names = [definition.name for definition in PRIMARY_CHECKS.values()]
        widening = {name: self._estimate_widening(grouping, name) for name in dict.fromkeys([*primary_names, *gates])}
        changes = {
            name: negate_estimate(estimate) if CHECKS[name].is_ratio else estimate
            for name, estimate in widening.items()
        }
        if exact_change := changes.get("money_recall_gap"):
            rounded_change = self.estimate_gap_change(grouping, BINNED_MONEY)
            changes["money_recall_gap"] = align_with_exact(rounded_change, exact_change, 0.0)
        recall = self.compute_rates(grouping, FRAUDS)
        false_alarms = self.compute_rates(grouping, LEGITIMATE)
        return GroupingChange(
            recall_gap_change=changes.pop(RECALL_GAP.name),
            false_alarm_ratio_change=changes.pop(FALSE_ALARM_RATIO.name),
            other_changes=changes,
            narrowed=Rows(
                name for name in gates if (widening[name].high or 0) < 0 and self._has_baseline_gap(grouping, name)
            ),
            widened=Rows(name for name in gates if (widening[name].low or 0) > 0),
            groups=Rows(
                _compare_group(name, code, recall, false_alarms, self.compute_group_alpha(grouping))
                for code, name in enumerate(grouping.groups.names)
            ),
        )

    def _estimate_widening(self, grouping: EncodedGrouping, check_name: str) -> Estimate:
        """Return the increase in the gap that `check_name` measures for `grouping`."""
        metric = self._select_metric(grouping, check_name)
        if metric is None:
            return UNDEFINED
        return self.estimate_gap_change(grouping, Population.from_metric(metric), as_ratio=CHECKS[check_name].is_ratio)

    def _select_metric(self, grouping: EncodedGrouping, check_name: str) -> Metric | None:
        """Return the metric that `check_name` compares for `grouping`, or None if `table` supports none.

        Equalized odds is the maximum of two gaps, so the one with the larger sum over both evaluations is used.
        """

        def sum_gaps(metric: Metric) -> float:
            rates = self.compute_rates(grouping, Population.from_metric(metric))
            return sum(float(np.fmax.reduce(values) - np.fmin.reduce(values)) for values in (rates.before, rates.after))

        metrics = [
            metric
            for metric in CHECKS[check_name].metrics
            if Population.from_metric(metric).is_measurable(self.table, self.dataset)
        ]
        return max(metrics, key=sum_gaps, default=None)

    def _list_group_codes(self, grouping: EncodedGrouping, rates: PairedRates) -> tuple[Ints, Ints]:
        """Return the codes of the groups of `grouping` whose `rates` are defined, and of the large, recorded ones."""
        defined_codes = np.flatnonzero(np.isfinite(rates.before))
        small_codes = find_small_groups(self.before.outcomes.counts[grouping.name])
        return defined_codes, np.setdiff1d(defined_codes, [*small_codes, *grouping.groups.missing_codes])

    @property
    def _level_count(self) -> int:
        """The number of action levels, over which a significance level is shared."""
        return max(len(self.dataset.spec.data.actions) - 1, 1)

    def _has_baseline_gap(self, grouping: EncodedGrouping, check_name: str) -> bool:
        """Return whether the gap of `check_name` in `before` exceeds training noise, if that was measured.

        Removing a gap that is due to one training run is not an improvement.
        """
        if not self.before.noise:
            return True
        check = self.before.fairness[grouping.name].checks.get_computed()[check_name]
        return (check.high or 1) < 1 if CHECKS[check_name].is_ratio else (check.low or 0) > 0

    def _get_sums(self, key: str, group_count: int, population: Population) -> ClusterSums:
        """Return the paired sums of `population` by `key`, querying them on first use."""
        cache_key = (key, population)
        if cache_key not in self._sums_cache:
            self._sums_cache[cache_key] = compute_paired_sums(self.table, self.dataset, key, group_count, population)
        return self._sums_cache[cache_key]

    def _build_paired_rates(self, key: str, group_count: int, population: Population) -> PairedRates:
        """Return the paired rates of `population` by `key`. Recall includes the uncertainty of the threshold."""
        sums = self._get_sums(key, group_count, population)
        rates = PairedRates.from_sums(sums)
        if population != FRAUDS:
            return rates
        changed_shares = np.nan_to_num(safe_divide(sums.changed, sums.changed.sum()))
        return rates.with_shifts(safe_divide(self._threshold_standard_error * changed_shares, sums.n)[None])

    @cached_property
    def _threshold_standard_error(self) -> float:
        """The standard error, in true positives, due to estimating the threshold that gives equal alert counts.

        It increases with the weights of the legitimate rows.
        """
        frauds = self._get_sums(OVERALL_KEY, 1, FRAUDS)
        legitimate = self._get_sums(OVERALL_KEY, 1, LEGITIMATE)
        precision = np.nan_to_num(safe_divide(frauds.changed, frauds.changed + legitimate.changed))
        fraud_variance, legitimate_variance = (
            PairedRates.from_sums(sums).change_variance * sums.n**2 for sums in (frauds, legitimate)
        )
        excess_variance = precision**2 * legitimate_variance - (1 - (1 - precision) ** 2) * fraud_variance
        return float(np.sqrt(np.fmax(excess_variance, 0))[0])


def negate_estimate(change: Estimate) -> Estimate:
    """Return `change` with its sign reversed and its confidence bounds swapped."""
    return Estimate(*(None if value is None else 0 - value for value in (change.value, change.high, change.low)))


def _compare_group(name: str, code: int, recall: PairedRates, false_alarms: PairedRates, alpha: float) -> GroupChange:
    """Return the changes in `recall` and `false_alarms` for group `code`, tested at significance level `alpha`."""
    recall_change = recall.estimate_change(code, alpha)
    false_alarm_change = false_alarms.estimate_change(code, alpha)
    has_gain = (recall_change.low or 0) > 0 or (false_alarm_change.high or 0) < 0
    has_loss = (recall_change.high or 0) < 0 or (false_alarm_change.low or 0) > 0
    return GroupChange(
        name=name,
        standing=_STANDINGS[has_gain, has_loss],
        recall_before=recall.before[code],
        recall_after=recall.after[code],
        recall_change=recall_change,
        false_alarm_rate_before=false_alarms.before[code],
        false_alarm_rate_after=false_alarms.after[code],
        false_alarm_rate_change=false_alarm_change,
    )
