"""Decides every verdict, from the checks under each scenario that is consistent with the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from faircatch.schema.base import Verdict
from faircatch.schema.fairness import Check, Obstacle
from faircatch.stats.checks import mark_inconclusive
from faircatch.stats.gaps import combine_verdicts

# By grouping, then by the check's name.
type ChecksByGrouping = Mapping[str, Mapping[str, Check]]
# More rows of the same kind do not remove these obstacles, so they replace a request for more rows.
_MISSING_DATA_OBSTACLES = frozenset[Obstacle](
    {
        "unlabelled",
        "censored",
        "mostly-alerts",
        "missing-output",
        "missing-weight",
        "missing-time",
        "missing-group",
        "immature-labels",
        "strata",
    }
)


@dataclass(frozen=True)
class Scenario:
    """The checks under one assumption. A check that it lacks is unaffected.

    Attributes:
        obstacle: The obstacle of a check that this scenario makes inconclusive. The first scenario has none.
        reason: The description of `obstacle`, as a clause.
        only_blocks_pass: Whether it applies only if it fails a check that would otherwise pass.
        widens_interval: Whether the reported interval must cover this scenario's too.
        preserves_fail: Whether it is a worst case, which a pass must survive but a fail need not.
    """

    checks: ChecksByGrouping
    obstacle: Obstacle | None = None
    reason: str = ""
    only_blocks_pass: bool = False
    widens_interval: bool = True
    preserves_fail: bool = False


@dataclass(frozen=True)
class Decision:
    """The final checks, the verdict of each grouping, and the overall verdict."""

    checks: ChecksByGrouping
    verdicts: Mapping[str, Verdict]
    verdict: Verdict


def block_pass(checks: ChecksByGrouping, obstacle: Obstacle, reason: str) -> Scenario:
    """Return the worst case for evidence that bounds nothing, in which every gate of `checks` fails."""
    failed_gates = {
        grouping: {name: replace(check, verdict="fail") for name, check in grouping_checks.items() if check.gates}
        for grouping, grouping_checks in checks.items()
    }
    return Scenario(failed_gates, obstacle, reason, widens_interval=False, preserves_fail=True)


def decide_verdict(scenarios: Sequence[Scenario], *, can_pass: bool = True) -> Decision:
    """Return the decision over `scenarios`: a check passes or fails only if it does so in all of them.

    The first scenario gives the estimates. Without `can_pass`, a grouping that would pass is inconclusive.
    """
    primary, *alternatives = scenarios
    checks = {grouping: dict(grouping_checks) for grouping, grouping_checks in primary.checks.items()}
    for scenario in alternatives:
        for grouping, other_checks in scenario.checks.items():
            for name, other in other_checks.items():
                checks[grouping][name] = _combine_checks(checks[grouping][name], other, scenario)
    verdicts: dict[str, Verdict] = {}
    for grouping, grouping_checks in checks.items():
        verdict = combine_verdicts(check.verdict for check in grouping_checks.values() if check.gates)
        verdicts[grouping] = "inconclusive" if verdict == "pass" and not can_pass else verdict
    return Decision(checks, verdicts, combine_verdicts(verdicts.values()))


def _combine_checks(check: Check, other: Check, scenario: Scenario) -> Check:
    """Return `check` combined with `other`, its result under `scenario`."""
    if scenario.only_blocks_pass and (check.verdict, other.verdict) != ("pass", "fail"):
        return check
    if scenario.preserves_fail and check.verdict == "fail":
        return check
    if scenario.widens_interval and check.value is not None:
        low = min(bound for bound in (check.low, other.low) if bound is not None)
        high = max(bound for bound in (check.high, other.high) if bound is not None)
        check = replace(check, low=low, high=high)
    if check.verdict == "inconclusive" and other.obstacle == scenario.obstacle in _MISSING_DATA_OBSTACLES:
        return mark_inconclusive(check, scenario.obstacle, scenario.reason)
    if check.verdict == other.verdict or (scenario.preserves_fail and other.verdict == "pass"):
        return check
    if check.verdict == "inconclusive" and scenario.obstacle not in _MISSING_DATA_OBSTACLES:
        return check
    return mark_inconclusive(check, scenario.obstacle, scenario.reason)
