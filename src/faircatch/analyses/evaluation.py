"""Evaluates a model's outcomes with `build_scenarios` and `decide_verdict`, for every command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from faircatch.analyses.check_config import TrainingNoise, build_check_configs
from faircatch.analyses.fairness_record import build_fairness
from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.periods import NO_TEMPORAL_EVIDENCE, TemporalEvidence
from faircatch.analyses.scenarios import build_scenarios
from faircatch.schema.base import UNDEFINED, Rows, Verdict
from faircatch.schema.fairness import Check, Fairness, GapAtThreshold, GroupOutcome, OperatingPoint
from faircatch.schema.registry import PRIMARY_CHECKS
from faircatch.stats.checks import CheckConfig, run_check
from faircatch.stats.verdict import ChecksByGrouping, Scenario, decide_verdict


@dataclass(frozen=True)
class Evaluation:
    """The final verdict on `outcomes`. Only `evaluate_outcomes` creates one, and no modified copy is made.

    Attributes:
        fairness: By grouping, the groups' outcomes and the checks.
        operating_points: The gaps at other thresholds, in ascending order of alert count.
        noise: The training noise that the verdict allows for.
        leak: A feature that leaks the label into the model.
    """

    outcomes: Outcomes
    verdict: Verdict
    fairness: dict[str, Fairness]
    operating_points: Sequence[OperatingPoint]
    noise: TrainingNoise | None
    leak: str | None


def evaluate_outcomes(
    outcomes: Outcomes,
    *,
    noise: TrainingNoise | None = None,
    leak: str | None = None,
    temporal: TemporalEvidence = NO_TEMPORAL_EVIDENCE,
    is_equalized: bool = False,
    scenarios: Sequence[Scenario] = (),
) -> Evaluation:
    """Return the evaluation of `outcomes`, allowing for training `noise`, a `leak` and the `temporal` evidence.

    `is_equalized` is whether the alerts were fitted to equalize the group rates on these same rows.
    The verdict must also hold in `scenarios`, which the caller builds from evidence other than `outcomes`.
    """
    configs = build_check_configs(outcomes.rows.dataset, noise, is_equalized=is_equalized)
    thresholds = () if outcomes.coverage.lacks_labels else outcomes.thresholds
    points = [_build_operating_point(outcomes, configs, threshold) for threshold in reversed(thresholds)]
    # Equal group rates are not evidence of fairness if the model is no better than random or reads a label leak.
    can_pass = outcomes.overall.is_better_than_random() and leak is None
    decision = decide_verdict([*build_scenarios(outcomes, configs, points, temporal), *scenarios], can_pass=can_pass)
    fairness = {
        grouping: _build_fairness(outcomes, grouping, checks, decision.verdicts[grouping])
        for grouping, checks in decision.checks.items()
    }
    points = [_with_final_checks(point, decision.checks) if point.chosen else point for point in points]
    return Evaluation(outcomes, decision.verdict, fairness, points, noise, leak)


def _build_fairness(outcomes: Outcomes, grouping: str, checks: Mapping[str, Check], verdict: Verdict) -> Fairness:
    encoded = next(encoded for encoded in outcomes.rows.dataset.groupings if encoded.name == grouping)
    fairness = build_fairness(outcomes, grouping, checks, verdict, encoded.absent_names)
    if outcomes.coverage.lacks_labels:
        present_count = len(encoded.groups.names)
        groups = [*map(_remove_rates, fairness.groups[:present_count]), *fairness.groups[present_count:]]
        return replace(fairness, groups=Rows(groups))
    return fairness


def _remove_rates(group: GroupOutcome) -> GroupOutcome:
    """Return `group` without its rates. If only its alerts have labels, its recall would appear to be 1."""
    return replace(
        group, recall=UNDEFINED, false_alarm_rate=UNDEFINED, alert_rate=UNDEFINED, money_missed=None, money_recall=None
    )


def _build_operating_point(outcomes: Outcomes, configs: Mapping[str, CheckConfig], threshold: float) -> OperatingPoint:
    gaps = {}
    for grouping, config in configs.items():
        counts = outcomes.get_counts_at(threshold, grouping)
        checks = {definition.name: run_check(definition, counts, config) for definition in PRIMARY_CHECKS.values()}
        gaps[grouping] = GapAtThreshold(**checks, lowest_recall=counts.recall[counts.recall.trials > 0].value.min())
    total = outcomes.get_counts_at(threshold, None)
    baseline_alerts = outcomes.overall.alerts.weighted[0]
    return OperatingPoint(
        threshold=threshold,
        chosen=threshold == outcomes.policy.threshold and not outcomes.policy.group_thresholds,
        budget=total.alerts.weighted[0] / baseline_alerts if baseline_alerts else None,
        alerts=int(total.alerts.rows[0]),
        frauds_caught=int(total.tp.rows[0]),
        recall=total.recall.value[0],
        false_alarm_rate=total.false_alarms.value[0],
        gaps=gaps,
    )


def _with_final_checks(point: OperatingPoint, checks: ChecksByGrouping) -> OperatingPoint:
    """Return the chosen `point` with the decided `checks`, so that the result gives each check one verdict."""
    gaps = {}
    for grouping, gap in point.gaps.items():
        primary_checks = {definition.name: checks[grouping][definition.name] for definition in PRIMARY_CHECKS.values()}
        gaps[grouping] = GapAtThreshold(**primary_checks, lowest_recall=gap.lowest_recall)
    return replace(point, gaps=gaps)
