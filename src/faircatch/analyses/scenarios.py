"""Builds the scenarios under which a verdict must hold. To add one, yield it in `build_scenarios`.

One that applies to given decisions with no null label, decision or weight also belongs in `array_evaluation.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from faircatch.analyses.alert_selection import build_selection_scenarios
from faircatch.analyses.censoring import RECORDED_AS_FRAUD
from faircatch.analyses.label_bounds import build_censoring_scenarios
from faircatch.analyses.missing_groups import build_allocation_scenarios, check_recorded_groups
from faircatch.analyses.missing_labels import count_excess_as_missed
from faircatch.analyses.missing_outputs import build_exclusion_scenarios
from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.periods import NO_TEMPORAL_EVIDENCE, TemporalEvidence, collect_temporal_evidence
from faircatch.analyses.rounded_estimates import align_with_exact
from faircatch.analyses.stratified_checks import stratify_checks
from faircatch.data.queries.harm import Harm
from faircatch.schema.fairness import NEARBY_BUDGET_RANGE, Check, Obstacle, OperatingPoint
from faircatch.schema.registry import CHECKS, MONEY_RECALL, PRIMARY_CHECKS
from faircatch.stats.checks import CheckConfig, mark_inconclusive, run_check, run_row_checks
from faircatch.stats.confusion import Confusion
from faircatch.stats.verdict import ChecksByGrouping, Scenario, block_pass, decide_verdict

_UNLABELLED_REASON = "it depends on what the rows with no label are; say which with --unlabelled"
_NO_LABELS_REASON = (
    "some rows, such as a group's alerts or the low scores, have no labels at all; "
    "label some, or give --unlabelled legitimate"
)
_THRESHOLD_REASON = "it changes within the uncertainty of the threshold in this sample"
# Indexed as `Outcomes.if_filled`.
_FILLED_CLAUSES = [f"the rows with no score or decision were {action}" for action in ("not alerted", "alerted")]


def build_scenarios(
    outcomes: Outcomes,
    configs: Mapping[str, CheckConfig],
    operating_points: Sequence[OperatingPoint],
    temporal: TemporalEvidence,
) -> Iterator[Scenario]:
    """Yield the scenario whose estimates are reported, and then the alternatives. `configs` are by grouping."""
    checks = _run_all_checks(outcomes, configs, advise=True)
    if outcomes.coverage.lacks_labels:
        yield Scenario({grouping: _remove_estimates(grouping_checks) for grouping, grouping_checks in checks.items()})
        yield from build_exclusion_scenarios(outcomes.rows.dataset, checks)
        return
    checks, strata_scenarios = stratify_checks(outcomes, configs, checks)
    yield Scenario(checks)
    yield from _build_missing_value_scenarios(outcomes, configs, checks)
    if outcomes.if_legitimate:
        yield Scenario(_run_all_checks(outcomes.if_legitimate, configs, advise=False), "unlabelled", _UNLABELLED_REASON)
    dataset = outcomes.rows.dataset
    yield from build_censoring_scenarios(outcomes, [grouping.groups for grouping in dataset.groupings], configs)
    # A declared weight gives the sampling rates, and a model that was trained here cannot have selected the rows.
    if not dataset.spec.data.weight and outcomes.rows.origin.origin != "trained":
        yield from build_selection_scenarios(outcomes.overall, checks, outcomes.rows)
    for threshold in outcomes.policy.plausible_thresholds:
        threshold_checks = {
            grouping.name: check_recorded_groups(
                grouping.groups,
                outcomes.get_counts_at(threshold, grouping.name),
                outcomes.harm[grouping.name],
                partial(_run_checks, config=configs[grouping.name], advise=False),
            )
            for grouping in dataset.groupings
        }
        yield Scenario(threshold_checks, "threshold", _THRESHOLD_REASON)
    yield from strata_scenarios
    yield from _build_temporal_scenarios(outcomes, checks, temporal)
    if outcomes.policy.is_default:
        yield from _build_nearby_scenarios(operating_points)
    if any(check.gates and check.verdict == "pass" for by_name in checks.values() for check in by_name.values()):
        for other, obstacle, assumption in _list_assumptions(outcomes):
            points = operating_points if outcomes.policy.is_default and other.thresholds else ()
            for scenario in _build_subset_scenarios(other, configs, checks, points, temporal):
                reason = f"if {assumption}, {scenario.reason}"
                yield Scenario(scenario.checks, obstacle, reason, only_blocks_pass=True, widens_interval=False)


def _list_assumptions(outcomes: Outcomes) -> Iterator[tuple[Outcomes, Obstacle, str]]:
    """Yield `outcomes` under each assumption on outputs or labels, with its obstacle and its clause."""
    for filled, clause in zip(outcomes.if_filled, _FILLED_CLAUSES, strict=False):
        yield filled, "missing-output", clause
    if outcomes.if_legitimate:
        legitimate = outcomes.rows.dataset.summary.terms.legitimate
        yield outcomes.if_legitimate, "unlabelled", f"the rows with no label are {legitimate}"
    # A precise model also has alerts that are all frauds, so those alone are not assumed to be errors.
    if outcomes.censored_counts.keys() - {RECORDED_AS_FRAUD}:
        yield outcomes.label_extremes[0], "censored", "the model is wrong on the rows whose labels may be censored"


def _build_subset_scenarios(
    outcomes: Outcomes,
    configs: Mapping[str, CheckConfig],
    checks: ChecksByGrouping,
    operating_points: Sequence[OperatingPoint],
    temporal: TemporalEvidence,
) -> Iterator[Scenario]:
    """Yield the strata, latest periods and nearby thresholds of `outcomes`, which are counted under an assumption.

    `checks`, `operating_points` and `temporal` are those of the first scenario.
    """
    if outcomes.coverage.lacks_labels:
        return
    yield from stratify_checks(outcomes, configs, checks)[1]
    dataset = outcomes.rows.dataset
    if temporal.periods and dataset.time:
        # The added rows can extend the time span. `outcomes.table` has `time`, but may lack its source column.
        dataset = replace(dataset, table=outcomes.table, time=replace(dataset.time, sql="time"))
        periods = collect_temporal_evidence(replace(outcomes, rows=replace(outcomes.rows, dataset=dataset))).periods
        yield from _build_temporal_scenarios(outcomes, checks, TemporalEvidence(periods, None))
    for point in filter(_is_nearby, operating_points):
        nearby_checks = {
            grouping: {
                definition.name: run_check(definition, outcomes.get_counts_at(point.threshold, grouping), config)
                for definition in PRIMARY_CHECKS.values()
            }
            for grouping, config in configs.items()
        }
        yield _build_nearby_scenario(point, nearby_checks)


def _build_missing_value_scenarios(
    outcomes: Outcomes, configs: Mapping[str, CheckConfig], checks: ChecksByGrouping
) -> Iterator[Scenario]:
    """Yield the scenarios for the rows of `outcomes` with a null value. `checks` are those of the first scenario."""
    dataset = outcomes.rows.dataset
    for alert, filled in enumerate(outcomes.if_filled):
        filled_checks = decide_verdict(list(build_scenarios(filled, configs, (), NO_TEMPORAL_EVIDENCE))).checks
        reason = f"it changes if {_FILLED_CLAUSES[alert]}"
        yield Scenario(filled_checks, "missing-output", reason, preserves_fail=bool(alert))
    for grouping in dataset.groupings:
        counts = outcomes.counts[grouping.name]
        harm = outcomes.harm[grouping.name]
        run_checks = partial(_run_checks, config=configs[grouping.name], advise=False)
        if grouping.groups.missing_codes and not dataset.spec.data.missing_group:
            yield from build_allocation_scenarios(grouping.groups, counts, harm, run_checks, checks[grouping.name])
        if outcomes.if_legitimate and (
            worst_counts := count_excess_as_missed(counts, outcomes.if_legitimate.counts[grouping.name])
        ):
            worst_checks = check_recorded_groups(grouping.groups, worst_counts, harm, run_checks)
            yield Scenario({grouping.name: worst_checks}, "unlabelled", _UNLABELLED_REASON, preserves_fail=True)
    yield from build_exclusion_scenarios(dataset, checks)


def _build_temporal_scenarios(
    outcomes: Outcomes, checks: ChecksByGrouping, temporal: TemporalEvidence
) -> Iterator[Scenario]:
    """Yield the latest periods, and the worst case for label delay, in which every gate of `checks` fails."""
    for period in reversed(temporal.periods or ()):
        reason = f"it surely fails in the latest period, from {period.start}"
        yield Scenario(period.failed, "latest-period", reason, only_blocks_pass=True, widens_interval=False)
    if temporal.label_delay and not outcomes.rows.dataset.spec.data.maturity:
        frauds = outcomes.rows.dataset.summary.terms.frauds
        reason = f"missed {frauds} thin out from {temporal.label_delay.since}, as they do before chargebacks arrive"
        yield block_pass(checks, "late-labels", reason)


def _build_nearby_scenarios(operating_points: Sequence[OperatingPoint]) -> Iterator[Scenario]:
    """Yield the `operating_points` whose budget is in `NEARBY_BUDGET_RANGE`, as alternatives to a default."""
    for point in filter(_is_nearby, operating_points):
        checks = {
            grouping: {definition.name: getattr(gaps, definition.name) for definition in PRIMARY_CHECKS.values()}
            for grouping, gaps in point.gaps.items()
        }
        yield _build_nearby_scenario(point, checks)


def _is_nearby(point: OperatingPoint) -> bool:
    return NEARBY_BUDGET_RANGE[0] <= (point.budget or 0) <= NEARBY_BUDGET_RANGE[1]


def _build_nearby_scenario(point: OperatingPoint, checks: ChecksByGrouping) -> Scenario:
    reason = f"no operating point was given, and it fails at {point.budget:.2f} times these alerts"
    return Scenario(checks, "nearby-fail", reason, only_blocks_pass=True)


def _run_all_checks(outcomes: Outcomes, configs: Mapping[str, CheckConfig], *, advise: bool) -> ChecksByGrouping:
    return {
        grouping.name: check_recorded_groups(
            grouping.groups,
            outcomes.counts[grouping.name],
            outcomes.harm[grouping.name],
            partial(_run_checks, config=configs[grouping.name], advise=advise),
        )
        for grouping in outcomes.rows.dataset.groupings
    }


def _run_checks(counts: Confusion, harm: Harm, *, config: CheckConfig, advise: bool) -> dict[str, Check]:
    return run_row_checks(counts, config, advise=advise) | dict(_run_harm_checks(counts, harm, config))


def _run_harm_checks(counts: Confusion, harm: Harm, config: CheckConfig) -> Iterator[tuple[str, Check]]:
    """Yield the gates of one grouping on money and entities.

    A check on money takes its verdict from exact amounts and its estimates from rounded amounts.
    """
    for name, definition in CHECKS.items():
        if definition.counts_rows or name not in config.gates:
            continue
        check = run_check(definition, counts, config, rates=harm.rates)
        if definition.metric is MONEY_RECALL and harm.exact_money_recall is not None:
            exact = run_check(definition, counts, config, rates={MONEY_RECALL.name: harm.exact_money_recall})
            estimate = align_with_exact(check, exact, exact.limit)
            check = replace(exact, **estimate.to_dict(), best_group=check.best_group, worst_group=check.worst_group)
        yield name, check


def _remove_estimates(checks: Mapping[str, Check]) -> dict[str, Check]:
    return {
        name: mark_inconclusive(
            replace(
                check,
                value=None,
                low=None,
                high=None,
                best_group=None,
                worst_group=None,
                pooled_rate=None,
                excess_errors=None,
                excess_share=None,
            ),
            "unlabelled",
            _NO_LABELS_REASON,
        )
        for name, check in checks.items()
    }
