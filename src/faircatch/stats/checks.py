"""Tests each check of the registry against its limit, from per-group confusion counts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from faircatch.schema.base import UNDEFINED, Estimate, Verdict
from faircatch.schema.fairness import Check, Obstacle
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, RECALL, RECALL_GAP, RECALL_RATIO, CheckDefinition, Metric
from faircatch.stats.confusion import Confusion
from faircatch.stats.gaps import (
    Criterion,
    GapTestResult,
    Replicates,
    combine_verdicts,
    compute_fail_alpha,
    compute_pooled_alpha,
    evaluate_gap,
    evaluate_ratio,
)
from faircatch.stats.intervals import Floats, Ints, Rate, compute_pairwise_alpha, safe_divide, stack_rates
from faircatch.stats.power import (
    compute_reporting_margins,
    estimate_additional_cases,
    estimate_cases_to_bound_zero_rate,
)
from faircatch.stats.reference import compute_excess_bounds, select_harmed_pair, select_reference_pools
from faircatch.utils.formatting import format_list

_MAX_SMALL_GROUP_SHARE = 0.01
_MIN_ALERTS_TO_FAIL = 10


@dataclass(frozen=True)
class CheckConfig:
    """The configuration of one grouping's checks.

    Attributes:
        limits: The limit of each check, by name.
        gates: The checks that decide the verdict.
        no_fraud_expected: The groups whose lack of frauds does not block a pass.
        family_size: The number of groupings times the number of action levels, for the Bonferroni correction.
        replicates: By error rate, the rates of models trained on disjoint parts of the training rows.
        is_equalized: Whether the alerts were fitted to give the groups of these same rows equal rates.
        terms: The outcome's terms, for the checks' reasons.
    """

    limits: Mapping[str, float]
    gates: Collection[str]
    no_fraud_expected: Collection[str] = ()
    family_size: int = 1
    replicates: Mapping[Metric, Replicates] = field(default_factory=dict)
    is_equalized: bool = False
    terms: OutcomeTerms = field(default_factory=OutcomeTerms)

    def compute_fail_alpha(self, group_count: int) -> float:
        """Return the significance level at which one pair among `group_count` groups fails a check."""
        return compute_fail_alpha(group_count, len(self.gates) * self.family_size)


def run_row_checks(counts: Confusion, config: CheckConfig, *, advise: bool = False) -> dict[str, Check]:
    """Return, by name, every check that needs only `counts`. `advise` is passed to the primary checks and the gates.

    Where recall is too low for a gating recall gap to fail, the recall ratio gates too, and takes over its level.
    """
    is_ratio_needed = RECALL_GAP.name in config.gates and _is_recall_below(counts, config.limits[RECALL_GAP.name])
    checks = {}
    for name, definition in CHECKS.items():
        if definition.counts_rows:
            gates = name in config.gates or (definition is RECALL_RATIO and is_ratio_needed)
            check = run_check(definition, counts, config, advise=advise and (definition.is_primary or gates))
            checks[name] = replace(check, gates=gates)
    return checks


def run_check(
    definition: CheckDefinition,
    counts: Confusion,
    config: CheckConfig,
    *,
    rates: Mapping[str, Rate] | None = None,
    advise: bool = False,
) -> Check:
    """Return the check `definition` on `counts`.

    `rates` holds, by name, the metrics that do not count rows. `advise` also computes the sample size that would
    decide an inconclusive check, and the under-reporting that would invalidate a pass.
    """
    metric = definition.metric
    if len(definition.metrics) > 1:
        return _check_largest_gap(definition, counts, config)
    if metric.label is None:
        return _check_alert_rate(definition, counts, config)
    rate = counts.get_rate(metric) if definition.counts_rows else (rates or {}).get(metric.name)
    if rate is None:
        return _build_undefined_check(definition, config, "a sample of rows does not show what befell each customer")
    return _check_rate(definition, counts, rate, config, advise=advise)


def find_small_groups(counts: Confusion) -> Ints:
    """Return the smallest groups that together have under 1% of the rows and of the frauds in `counts`.

    The two largest groups are never included.
    """
    shares = np.array([safe_divide(cells.weighted, cells.weighted.sum()) for cells in (counts.total, counts.frauds)])
    order = np.argsort(shares.max(axis=0), kind="stable")[:-2]
    return np.sort(order[(shares[:, order].cumsum(axis=1) < _MAX_SMALL_GROUP_SHARE).all(axis=0)])


def mark_inconclusive(check: Check, obstacle: Obstacle | None, reason: str) -> Check:
    """Return `check` as inconclusive because of `obstacle`, which more rows of the same kind would not remove."""
    return replace(
        check,
        verdict="inconclusive",
        obstacle=obstacle,
        reason=reason,
        more_needed=None,
        reporting_margin=None,
        margin_group=None,
    )


def _drop_small_groups(counts: Confusion, groups: Ints) -> Ints:
    """Return the ascending `groups` without the small groups of `counts`."""
    if not len(groups):
        return groups
    is_large = np.ones(len(counts.names), bool)
    is_large[find_small_groups(counts)] = False
    return groups[is_large[groups]]


def _is_recall_below(counts: Confusion, limit: float) -> bool:
    """Return whether no group's recall in `counts` significantly exceeds `limit`, and not just for lack of frauds."""
    is_low_overall = counts.tp.weighted.sum() < 2 * limit * counts.frauds.weighted.sum()
    return bool(is_low_overall and not (counts.recall.compute_interval().low > limit).any())


def select_criterion(definition: CheckDefinition) -> Criterion:
    """Return the function that tests the gap or the ratio of `definition`."""
    if definition.is_ratio:
        return partial(evaluate_ratio, negligible_gap=definition.negligible_gap)
    return evaluate_gap


def _check_rate(
    definition: CheckDefinition, counts: Confusion, rate: Rate, config: CheckConfig, *, advise: bool
) -> Check:
    """Return the check `definition` on `rate`, which is a share of the frauds or of the legitimate rows."""
    metric = definition.metric
    limit = config.limits[definition.name]
    is_fraud_metric = metric.label == 1
    case_noun = config.terms.frauds if is_fraud_metric else f"{config.terms.legitimate} rows"
    nonempty_groups = np.flatnonzero(rate.trials > 0)
    if len(nonempty_groups) < 2:
        return _build_undefined_check(definition, config, f"fewer than two groups have {case_noun}")
    test = _RateTest(definition, counts, rate, config, config.compute_fail_alpha(len(nonempty_groups)))
    tested_groups, result = select_deciding_groups(counts, nonempty_groups, test.test_groups)
    if result.verdict == "fail":
        check = test.build_pair_failure(tested_groups, result)
    else:
        check = test.find_pooled_failure(nonempty_groups) or test.build_extremes_check(tested_groups, result)
    sizes = (counts.frauds if is_fraud_metric else counts.legitimate).rows[nonempty_groups]
    can_fail = _can_fail(definition, limit, sizes, counts.alerts.rows.sum(), counts.total.rows.sum())
    check = replace(check, can_fail=can_fail or check.verdict == "fail")
    if metric is RECALL and counts.ring_key and check.verdict == "inconclusive":
        reason = f"{case_noun} that share a value of {counts.ring_key} tend to be caught or missed together"
        check = replace(check, reason=reason)
    if result.is_negligible and check.verdict == "pass":
        check = replace(check, reason="false alarms are too rare to compare, and surely under 1 in 10,000 apart")
    if advise and check.verdict == "inconclusive":
        if test.replicates and test.test_groups(tested_groups, with_replicates=False).verdict != "inconclusive":
            return mark_inconclusive(check, "training", "models trained on other parts of the rows differ too much")
        if definition.negligible_gap and not rate.successes[tested_groups].any():
            reason = (
                f"there are no false alarms to compare, and it takes more {case_noun} with none "
                "to show that the rates are under 1 in 10,000 apart"
            )
            case_count = estimate_cases_to_bound_zero_rate(rate[tested_groups], definition.negligible_gap)
            check = replace(check, reason=reason, more_needed=case_count)
        else:
            may_be_fair = check.high in (1, None) if definition.is_ratio else check.low == 0
            additional_cases = estimate_additional_cases(
                rate[tested_groups], limit, test.alpha, as_ratio=definition.is_ratio, may_be_fair=may_be_fair
            )
            check = replace(check, more_needed=additional_cases)
    if empty_groups := _find_empty_groups(counts, metric, rate, config):
        verdict: Verdict = "fail" if check.verdict == "fail" else "inconclusive"
        reason = f"no {case_noun} in {format_list(empty_groups)}"
        return replace(check, verdict=verdict, obstacle="no-cases", reason=reason)
    if advise and definition is RECALL_GAP and check.verdict == "pass":
        margins = compute_reporting_margins(rate[tested_groups], limit)
        margin_group = counts.names[tested_groups[margins.argmin()]]
        check = replace(check, reporting_margin=margins.min(), margin_group=margin_group)
    return check


@dataclass(frozen=True)
class _RateTest:
    """The tests of `rate` between the groups of `counts`. `alpha` is the level at which one pair fails."""

    definition: CheckDefinition
    counts: Confusion
    rate: Rate
    config: CheckConfig
    alpha: float

    @property
    def replicates(self) -> Replicates | None:
        """The rates of other trained models, if any."""
        return self.config.replicates.get(self.definition.metric.error_rate)

    def test_groups(self, groups: Ints, *, with_replicates: bool = True) -> GapTestResult:
        """Return the test of every pair of `groups`."""
        replicates = self.replicates[groups] if with_replicates and self.replicates else None
        return self._test_rates(self.rate[groups], self.alpha, replicates)

    def build_extremes_check(self, groups: Ints, result: GapTestResult) -> Check:
        """Return the check with `result`, which names the two of `groups` with the extreme rates."""
        lowest, *_, highest = groups[np.argsort(self.rate[groups].value, kind="stable")]
        worst, best = (lowest, highest) if self.definition.metric.higher_is_better else (highest, lowest)
        return replace(self._build_check(result, worst), best_group=self.counts.names[best])

    def build_pair_failure(self, groups: Ints, result: GapTestResult) -> Check:
        """Return the check of the pair of `groups` with the most significant harm, among those that fail `result`."""
        fails = np.zeros((len(groups), len(groups)), bool)
        fails[~np.eye(len(groups), dtype=bool)] = result.failing_pairs
        intervals = self.rate[groups].compute_interval(self.alpha)
        higher_is_better = self.definition.metric.higher_is_better
        bounds = compute_excess_bounds(intervals[:, None], intervals[None, :], higher_is_better=higher_is_better)
        is_worse = (intervals.value[:, None] < intervals.value[None, :]) == higher_is_better
        pair = select_harmed_pair(bounds, (fails | fails.T) & is_worse, self._sizes[groups])
        worst, best = groups[[pair.group, pair.reference]]
        check = self._build_check(self.test_groups(np.array([worst, best])), worst, pair.excess_errors)
        return replace(check, best_group=self.counts.names[best])

    def find_pooled_failure(self, groups: Ints) -> Check | None:
        """Return the check of the most harmed of `groups` that fails against all the others pooled, or None.

        A pooled rate lies between those of its groups, so such a fail implies that some pair is beyond the limit.
        """
        metric = self.definition.metric
        if len(groups) < 3 or not self.definition.counts_rows:
            return None
        alpha = compute_pooled_alpha(self.alpha, len(groups))
        members = select_reference_pools(groups, self._sizes)
        pooled = self.counts.pool_groups(metric, members)
        intervals = self.rate[groups].compute_interval(alpha), pooled.compute_interval(alpha)
        bounds = compute_excess_bounds(*intervals, higher_is_better=metric.higher_is_better)
        results = {}
        for index in np.flatnonzero(bounds > 0).tolist():
            pool_sizes = self._sizes * members[index]
            replicates = self.replicates.pair_with_pool(groups[index], pool_sizes) if self.replicates else None
            results[index] = self._test_rates(stack_rates(self.rate[groups[index]], pooled[index]), alpha, replicates)
        fails = np.array([index in results and results[index].verdict == "fail" for index in range(len(groups))])
        if not fails.any():
            return None
        pair = select_harmed_pair(bounds[:, None], fails[:, None], self._sizes[groups])
        check = self._build_check(results[pair.group], groups[pair.group], pair.excess_errors)
        if members[pair.group].sum() == 1:
            return replace(check, best_group=self.counts.names[members[pair.group].argmax()])
        return replace(check, pooled_rate=pooled[pair.group].compute_interval().to_estimate())

    @property
    def _sizes(self) -> Floats:
        return (self.counts.frauds if self.definition.metric.label == 1 else self.counts.legitimate).weighted

    def _test_rates(self, rate: Rate, alpha: float, replicates: Replicates | None) -> GapTestResult:
        # Equalizing removes the sampling differences in these rows only, and any of them may recur on new rows.
        max_alpha = compute_pairwise_alpha(len(rate.trials)) if self.config.is_equalized else 1
        limit = self.config.limits[self.definition.name]
        criterion = select_criterion(self.definition)
        return criterion(lambda level: rate.compute_interval(min(level, max_alpha)), limit, alpha, replicates)

    def _build_check(self, result: GapTestResult, worst: int, excess_errors: float | None = None) -> Check:
        check = _build_check(self.definition, self.config, result.estimate, result.verdict, can_fail=True)
        check = replace(check, worst_group=self.counts.names[worst])
        if excess_errors is None or not self.definition.counts_rows:
            return check
        return replace(check, excess_errors=excess_errors, excess_share=excess_errors / self._sizes.sum())


def select_deciding_groups(
    counts: Confusion, groups: Ints, test_groups: Callable[[Ints], GapTestResult]
) -> tuple[Ints, GapTestResult]:
    """Return the subset of `groups` that decides a check, and the result of `test_groups` on it.

    Small groups can fail a check, but are dropped if it is inconclusive with them.
    """
    result = test_groups(groups)
    if result.verdict != "inconclusive":
        return groups, result
    large_groups = _drop_small_groups(counts, groups)
    if 2 <= len(large_groups) < len(groups):
        return large_groups, test_groups(large_groups)
    return groups, result


def _check_alert_rate(definition: CheckDefinition, counts: Confusion, config: CheckConfig) -> Check:
    """Return the check `definition` on the share of all rows that are alerts."""
    limit = config.limits[definition.name]
    nonempty_groups = np.flatnonzero(counts.total.rows > 0)
    if len(nonempty_groups) < 2:
        return _build_undefined_check(definition, config, "there is only one group")
    alpha = config.compute_fail_alpha(len(nonempty_groups))
    criterion = select_criterion(definition)

    def test_groups(groups: Ints) -> GapTestResult:
        return criterion(lambda level: counts.compute_alert_rate(level)[groups], limit, alpha, None)

    _, result = select_deciding_groups(counts, nonempty_groups, test_groups)
    sizes = counts.total.weighted[nonempty_groups]
    can_fail = _can_fail(definition, limit, sizes, counts.alerts.weighted.sum(), sizes.sum())
    return _build_check(definition, config, result.estimate, result.verdict, can_fail)


def _check_largest_gap(definition: CheckDefinition, counts: Confusion, config: CheckConfig) -> Check:
    """Return the check `definition` as the maximum of its metrics' gaps, so that they never cancel."""
    limit = config.limits[definition.name]

    def test_groups(rate: Rate, alpha: float, replicates: Replicates | None, groups: Ints) -> GapTestResult:
        return evaluate_gap(rate[groups].compute_interval, limit, alpha, replicates[groups] if replicates else None)

    results = []
    can_fail = False
    lacks_cases = False
    for metric in definition.metrics:
        rate = counts.get_rate(metric)
        nonempty_groups = np.flatnonzero(rate.trials > 0)
        lacks_cases |= len(nonempty_groups) < 2 or bool(_find_empty_groups(counts, metric, rate, config))
        if len(nonempty_groups) > 1:
            alpha = config.compute_fail_alpha(len(nonempty_groups))
            test_rate = partial(test_groups, rate, alpha, config.replicates.get(metric))
            results.append(select_deciding_groups(counts, nonempty_groups, test_rate)[1])
            can_fail |= _can_fail(
                definition, limit, rate.trials[nonempty_groups], counts.alerts.rows.sum(), counts.total.rows.sum()
            )
    if not results:
        return _build_undefined_check(definition, config, "fewer than two groups can be compared")
    max_gap = Estimate(*np.max([list(result.estimate.to_dict().values()) for result in results], axis=0))
    check = _build_check(definition, config, max_gap, combine_verdicts(result.verdict for result in results), can_fail)
    if check.verdict == "pass" and lacks_cases:
        reason = config.terms.format("a group has no {frauds} or no {legitimate} rows")
        return mark_inconclusive(check, "no-cases", reason)
    return check


def _build_check(
    definition: CheckDefinition, config: CheckConfig, estimate: Estimate, verdict: Verdict, can_fail: bool
) -> Check:
    return Check(
        **estimate.to_dict(),
        limit=config.limits[definition.name],
        verdict=verdict,
        can_fail=can_fail,
        gates=definition.name in config.gates,
        best_group=None,
        worst_group=None,
        more_needed=None,
        reason=None,
    )


def _build_undefined_check(definition: CheckDefinition, config: CheckConfig, cause: str) -> Check:
    check = _build_check(definition, config, UNDEFINED, "inconclusive", can_fail=False)
    return replace(check, reason=f"nothing to compare: {cause}")


def _find_empty_groups(counts: Confusion, metric: Metric, rate: Rate, config: CheckConfig) -> list[str]:
    """Return the groups in which `rate` has no trials, other than small ones and those that `config` exempts."""
    exempt_groups = config.no_fraud_expected if metric.label == 1 else ()
    empty_codes = _drop_small_groups(counts, np.flatnonzero(rate.trials == 0)).tolist()
    return [counts.names[code] for code in empty_codes if counts.names[code] not in exempt_groups]


def _can_fail(definition: CheckDefinition, limit: float, sizes: Floats, alert_count: float, row_count: float) -> bool:
    """Return whether any allocation of `alert_count` alerts to `row_count` rows could fail groups of these `sizes`."""
    max_gap = _compute_max_possible_gap(sizes, alert_count, row_count)
    if definition.is_ratio:
        return bool(max_gap > 0 and alert_count >= _MIN_ALERTS_TO_FAIL)
    return max_gap > limit


def _compute_max_possible_gap(sizes: Floats, alert_count: float, row_count: float) -> float:
    """Return the maximum gap between groups of `sizes` over all allocations of `alert_count` among `row_count` rows."""
    high_sizes = sizes[:, None]
    low_sizes = sizes[None, :]
    high_alerts = np.minimum(alert_count, high_sizes)
    low_alerts = np.maximum(alert_count - high_alerts - (row_count - high_sizes - low_sizes), 0)
    gaps = high_alerts / high_sizes - low_alerts / low_sizes
    return float(gaps[~np.eye(len(sizes), dtype=bool)].max())
