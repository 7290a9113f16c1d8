from dataclasses import replace
from itertools import product

import pytest

from faircatch.schema.fairness import Check
from faircatch.stats.verdict import Scenario, decide_verdict

BOUNDS = {"pass": (0.0, 0.05), "inconclusive": (0.02, 0.2), "fail": (0.15, 0.3)}


def build_checks(verdict, gates=True):
    """Return one grouping with one check that has `verdict` and the matching `BOUNDS`."""
    low, high = BOUNDS[verdict]
    check = Check((low + high) / 2, low, high, 0.1, verdict, True, gates, "a", "b", None, None)
    return {"region": {"recall_gap": check}}


@pytest.mark.parametrize("verdicts", list(product(BOUNDS, repeat=3)), ids="-".join)
def test_verdict_passes_or_fails_only_if_every_scenario_does(verdicts):
    first, *others = map(build_checks, verdicts)
    decision = decide_verdict([Scenario(first), *(Scenario(checks, "unlabelled", "why") for checks in others)])
    check = decision.checks["region"]["recall_gap"]

    assert decision.verdict == check.verdict == (verdicts[0] if len(set(verdicts)) == 1 else "inconclusive")
    assert check.obstacle == (None if len(set(verdicts)) == 1 else "unlabelled")
    assert check.value == first["region"]["recall_gap"].value
    assert check.low == min(BOUNDS[verdict][0] for verdict in verdicts)
    assert check.high == max(BOUNDS[verdict][1] for verdict in verdicts)


@pytest.mark.parametrize(("primary_verdict", "blocking_verdict"), list(product(BOUNDS, repeat=2)))
def test_blocking_scenario_changes_only_a_pass_that_it_fails(primary_verdict, blocking_verdict):
    blocking = Scenario(
        build_checks(blocking_verdict), "latest-period", "why", only_blocks_pass=True, widens_interval=False
    )
    expected = build_checks(primary_verdict)["region"]["recall_gap"]
    if (primary_verdict, blocking_verdict) == ("pass", "fail"):
        expected = replace(expected, verdict="inconclusive", obstacle="latest-period", reason="why")
    assert (
        decide_verdict([Scenario(build_checks(primary_verdict)), blocking]).checks["region"]["recall_gap"] == expected
    )


def test_pass_requires_a_gate_and_can_pass():
    assert decide_verdict([Scenario({})]).verdict == "inconclusive"
    assert decide_verdict([Scenario(build_checks("pass", gates=False))]).verdict == "inconclusive"
    assert decide_verdict([Scenario(build_checks("pass"))], can_pass=False).verdict == "inconclusive"
    assert decide_verdict([Scenario(build_checks("fail"))], can_pass=False).verdict == "fail"


@pytest.mark.parametrize(("primary_verdict", "worst_verdict"), list(product(BOUNDS, repeat=2)))
def test_worst_case_must_pass_but_preserves_fail(primary_verdict, worst_verdict):
    worst_case = Scenario(build_checks(worst_verdict), "missing-group", "why", preserves_fail=True)
    is_blocked = primary_verdict == "pass" and worst_verdict != "pass"
    decision = decide_verdict([Scenario(build_checks(primary_verdict)), worst_case])
    assert decision.verdict == ("inconclusive" if is_blocked else primary_verdict)
