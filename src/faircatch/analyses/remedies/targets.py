"""Selects the gaps that remedies target, from the gates that fail or are inconclusive."""

from dataclasses import dataclass
from typing import NamedTuple, cast

from faircatch.analyses.evaluation import Evaluation
from faircatch.schema.causes import Measure
from faircatch.schema.fairness import Check
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS, RECALL, Metric

_MAX_GROUPINGS = 3
# An inconclusive check whose estimate uses less of its limit needs more rows, not a remedy.
_MIN_LIMIT_SHARE = 0.5
# With these, the rates of the evaluated rows are not the population's, so no remedy can be shown to help.
_BIASED_RATE_OBSTACLES = ("censored", "mostly-alerts")


@dataclass(frozen=True)
class TargetGap:
    """A gap to close in the error rate `metric`.

    `grouping_index` is the index of `grouping` in the dataset, and `worst_code` the code of its worst group.
    """

    grouping: str
    grouping_index: int
    metric: Metric
    worst_code: int

    @property
    def measure(self) -> Measure:
        """The name of `metric`, as stored in a result."""
        return cast(Measure, self.metric.name)

    @property
    def is_fraud_metric(self) -> bool:
        """Whether the denominator of `metric` is the frauds, not the legitimate rows."""
        return self.metric.label == 1


class _SortKey(NamedTuple):
    is_inconclusive: bool
    is_false_alarm_rate: bool
    negated_limit_share: float


def find_targets(evaluation: Evaluation) -> list[list[TargetGap]]:
    """Return the gaps of up to `_MAX_GROUPINGS` groupings in `evaluation`.

    Failed gates precede inconclusive ones, and recall precedes the false-alarm rate.
    """
    candidates = []
    for index, (grouping, fairness) in enumerate(evaluation.fairness.items()):
        checks = fairness.checks.get_computed()
        for name, check in checks.items():
            metric = CHECKS[name].metric.error_rate
            worst_group = checks[PRIMARY_CHECKS[metric].name].worst_group
            if CHECKS[name].metrics == (metric,):
                worst_group = check.worst_group or worst_group
            limit_share = compute_limit_share(name, check)
            is_inconclusive = check.verdict == "inconclusive" and limit_share > _MIN_LIMIT_SHARE
            is_inconclusive &= check.obstacle not in _BIASED_RATE_OBSTACLES
            if check.gates and worst_group is not None and (check.verdict == "fail" or is_inconclusive):
                gap = TargetGap(grouping, index, metric, evaluation.outcomes.counts[grouping].names.index(worst_group))
                candidates.append((_SortKey(is_inconclusive, metric is not RECALL, -limit_share), gap))
    targets: dict[str, list[TargetGap]] = {}
    has_failure = any(not key.is_inconclusive for key, _ in candidates)
    for key, gap in sorted(candidates, key=lambda candidate: candidate[0]):
        is_eligible = gap.grouping in targets or not (has_failure and key.is_inconclusive)
        if is_eligible and gap not in targets.get(gap.grouping, ()):
            targets.setdefault(gap.grouping, []).append(gap)
    return list(targets.values())[:_MAX_GROUPINGS]


def compute_limit_share(name: str, check: Check) -> float:
    """Return the fraction of its limit that `check`, named `name`, uses: 0 if it has no value, and 1 at the limit."""
    if check.value is None:
        return 0.0
    return CHECKS[name].compute_limit_share(check.value, check.limit)
