"""Selects the check that decides the verdict, and the two groups that the summary contrasts for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from faircatch.schema.base import UNDEFINED, Estimate, Verdict
from faircatch.schema.data import Proxy
from faircatch.schema.document import Document
from faircatch.schema.fairness import Check, Fairness, GroupOutcome, Step
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS, CheckDefinition, Metric

# A required sample size above this multiple of the current one is not reported.
MAX_SAMPLE_MULTIPLE = 10
# The name of the reference in a contrast of one group with all the others, pooled.
OTHER_GROUPS = "(all other groups)"


@dataclass(frozen=True)
class Contrast:
    """A check of a grouping, with the group that it names as `worst` in one metric, and its reference as `best`."""

    grouping: str
    fairness: Fairness
    definition: CheckDefinition
    check: Check
    metric: Metric
    worst: GroupOutcome
    best: GroupOutcome

    def get_rate(self, group: GroupOutcome) -> Estimate:
        """Return the value of `metric` in `group`."""
        return get_rate(group, self.metric)

    def find_worse_group(self) -> GroupOutcome | None:
        """Return the group with the worst rate among those whose whole interval is worse than the rate of `worst`."""
        sign = 1 if self.metric.higher_is_better else -1
        worst_value = self.get_rate(self.worst).value or 0

        def is_worse(group: GroupOutcome) -> bool:
            bound = self.get_rate(group).high if self.metric.higher_is_better else self.get_rate(group).low
            return bound is not None and sign * bound < sign * worst_value

        worse_groups = filter(is_worse, self.fairness.groups)
        return min(worse_groups, key=lambda group: sign * (self.get_rate(group).value or 0), default=None)


def build_contrast(grouping: str, fairness: Fairness, check_name: str) -> Contrast | None:
    """Return the contrast for `check_name` in `fairness`, or None without a value or two groups with a rate."""
    definition = CHECKS[check_name]
    check = fairness.checks.get_computed()[check_name]
    metric = _select_metric(definition, fairness.checks.get_computed())
    groups = [group for group in fairness.groups if get_rate(group, metric).value is not None]
    if len(groups) < 2 or check.value is None:
        return None
    groups.sort(key=lambda group: get_rate(group, metric).value or 0, reverse=not metric.higher_is_better)
    group_by_name = {group.name: group for group in groups}
    worst = group_by_name.get(str(check.worst_group), groups[0])
    best = group_by_name.get(str(check.best_group), groups[-1])
    if check.pooled_rate:
        best = _pool_groups([group for group in groups if group is not worst], metric, check.pooled_rate)
    return Contrast(grouping, fairness, definition, check, metric, worst, best)


def _pool_groups(groups: Sequence[GroupOutcome], metric: Metric, rate: Estimate) -> GroupOutcome:
    """Return the summed counts of `groups`, with `rate` as the value of `metric` and no other rate."""
    tp, fn, fp, tn = (sum(getattr(group, cell) for group in groups) for cell in ("tp", "fn", "fp", "tn"))
    pooled = GroupOutcome(OTHER_GROUPS, tp, fn, fp, tn, UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED, None)
    return replace(pooled, recall=rate) if metric.label == 1 else replace(pooled, false_alarm_rate=rate)


def _select_metric(definition: CheckDefinition, checks: Mapping[str, Check]) -> Metric:
    """Return the metric whose gap is the value of the check `definition`, which is the largest of its metrics' gaps."""
    value = checks[definition.name].value or 0
    for metric in definition.metrics[:-1]:
        primary = PRIMARY_CHECKS.get(metric)
        if primary and not primary.is_ratio and value <= (checks[primary.name].value or 0) + 1e-9:
            return metric
    return definition.metrics[-1]


def find_deciding_step(verdict: Verdict, steps: Sequence[Step] | None) -> Step | None:
    """Return the first of `steps` that has `verdict`, or None if there are fewer than two steps."""
    if not steps or len(steps) < 2:
        return None
    return next(step for step in steps if step.verdict == verdict)


def find_deciding_check(verdict: Verdict, fairness: Mapping[str, Fairness]) -> Contrast | None:
    """Return the contrast of a gate in `fairness` that has `verdict`.

    It has the largest share of excess errors, then comes first in `CHECKS`, then has the widest gap.
    """

    def get_sort_key(contrast: Contrast) -> tuple[float, int, float]:
        check = contrast.check
        rank = list(CHECKS).index(contrast.definition.name)
        excess_share = (check.excess_share or 0) if verdict == "fail" else 0
        if contrast.definition.is_ratio:
            return -excess_share, rank, (check.high if verdict == "fail" else check.value) or 0
        return -excess_share, rank, -((check.low if verdict == "fail" else check.value) or 0)

    contrasts = (
        build_contrast(grouping_name, grouping_fairness, check_name)
        for grouping_name, grouping_fairness in fairness.items()
        for check_name, check in grouping_fairness.checks.get_computed().items()
        if check.gates and check.verdict == verdict
    )
    return min(filter(None, contrasts), key=get_sort_key, default=None)


def find_document_contrast(document: Document) -> Contrast | None:
    """Return the deciding contrast of `document`, or None if no check decides it, as for a chance-level model."""
    verdict = document.verdict
    model = document.model
    if not (verdict and model and document.fairness and (model.better_than_chance or verdict == "fail")):
        return None
    step = find_deciding_step(verdict, document.steps)
    return find_deciding_check(verdict, step.fairness if step else document.fairness)


def get_rate(group: GroupOutcome, metric: Metric) -> Estimate:
    """Return `metric` in `group`, which is undefined if it was not computed."""
    return getattr(group, metric.name) or UNDEFINED


def count_alerts(group: GroupOutcome, label: int | None) -> tuple[int, int]:
    """Return the unweighted alert count and row count of `group`'s rows with `label`. None selects all rows."""
    if label == 1:
        return group.tp, group.tp + group.fn
    if label == 0:
        return group.fp, group.fp + group.tn
    return group.tp + group.fp, group.tp + group.fn + group.fp + group.tn


def find_most_uneven_grouping(proxies: Mapping[str, Proxy]) -> str | None:
    """Return the grouping of `proxies` whose rate ratio has the highest lower bound, or None if that is below 2."""
    lower_bounds = {name: proxy.rate_ratio.low or 0 for name, proxy in proxies.items()}
    return max((name for name in lower_bounds if lower_bounds[name] >= 2), key=lower_bounds.__getitem__, default=None)


def get_feasible_sample_size(fairness: Fairness, check_name: str) -> int | None:
    """Return `more_needed` of `check_name` in `fairness`, or None above `MAX_SAMPLE_MULTIPLE` times the sample."""
    sample_size = sum(count_alerts(group, CHECKS[check_name].label)[1] for group in fairness.groups)
    required_count = fairness.checks.get_computed()[check_name].more_needed
    return required_count if required_count and required_count <= MAX_SAMPLE_MULTIPLE * sample_size else None


def is_weighted(group: GroupOutcome) -> bool:
    """Return whether the recall or false-alarm rate of `group` differs from that of its unweighted counts."""
    rates_with_counts = ((group.recall, group.tp, group.fn), (group.false_alarm_rate, group.fp, group.tn))
    return any(
        abs(rate.value * (successes + failures) - successes) > 0.01
        for rate, successes, failures in rates_with_counts
        if rate.value is not None
    )
