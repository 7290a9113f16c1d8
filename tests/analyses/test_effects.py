"""Tests the definition of "fairer" and "helps": costs, rows with a null value, and action levels."""

import re

import numpy as np
import pytest
from trade_offs import (
    COST_FREE_DESIGNS,
    COSTLY_DESIGNS,
    audit_rule_gap,
    compare_decisions,
    generate_decision_pair,
    generate_rule_gap_rows,
)

import faircatch

ACTIONS = ["approve", "review", "decline"]


def generate_rows(seed=0, **arguments):
    return generate_decision_pair(np.random.default_rng(seed), **arguments)


@pytest.fixture(scope="module")
def improved():
    return generate_rows(row_count=16_000, fraud_rate=0.1)


@pytest.mark.parametrize(
    ("design", "outcome", "reason"),
    [
        ("Money missed doubles", "trade-off", "the money missed rises from about"),
        ("Only the best group gets worse", "worse", "the worst-served group is not shown to gain"),
        ("The same ratio alone, 290 false alarms", "trade-off", "false-alarm ratio"),
        ("A third group loses 12 points", "trade-off", "frauds caught in C (g) fall from"),
        ("False alarms even out only by rising in the best group", "worse", "false alarms in A (g) rise from"),
    ],
)
def test_challenger_with_a_cost_is_not_fairer(design, outcome, reason):
    comparison = compare_decisions(generate_rows(1, **COSTLY_DESIGNS[design])).comparison
    assert (comparison.outcome, reason in comparison.reason) == (outcome, True), comparison.reason


def test_trade_off_reason_lists_every_cost():
    rows = generate_rows(
        recalls=((0.9, 0.5, 0.9), (0.9, 0.85, 0.7)),
        false_alarm_rates=(0.03, (0.02, 0.03, 0.04)),
        large_amount_recalls=(0.95, 0.5),
    )
    comparison = compare_decisions(rows).comparison
    assert comparison.outcome == "trade-off"
    assert all(cost in comparison.reason for cost in comparison.costs)
    assert all(subject in comparison.reason for subject in ("money missed", "false-alarm ratio", "caught in C"))


def test_money_cost_is_detected_with_entities_and_weights():
    rows = generate_rows(**COSTLY_DESIGNS["Money missed doubles"]).assign(customer=lambda frame: frame.index // 2, w=2)
    assert "money missed rises" in compare_decisions(rows, entity="customer", weight="w").comparison.reason


def test_negligible_null_outputs_and_groups_do_not_block_fairer(improved):
    draws = np.random.default_rng(1).random((3, len(improved)))
    rows = improved.assign(
        old=improved.old.mask(draws[0] < 0.002),
        new=improved.new.mask(draws[1] < 0.002),
        g=improved.g.mask(draws[2] < 0.005),
    )
    assert compare_decisions(rows).comparison.outcome == "fairer"


def test_challenger_with_null_outputs_for_frauds_is_not_fairer(improved):
    is_null = (improved.g == "A") & (improved.y == 1) & (improved.index % 4 > 0)
    comparison = compare_decisions(improved.assign(new=improved.new.mask(is_null))).comparison
    assert comparison.outcome != "fairer"
    assert "no score or decision were not alerted" in comparison.reason and "Fill in" in comparison.reason


def test_challenger_cannot_hide_its_misses_behind_null_incumbent_outputs():
    rows = generate_rows(recalls=((0.85, 0.65), (0.85, 0.65)), correlation=0)
    is_missed = (rows.g == "B") & (rows.y == 1) & (rows.new == 0)
    assert compare_decisions(rows[~is_missed]).comparison.outcome == "fairer"
    assert compare_decisions(rows.assign(old=rows.old.mask(is_missed))).comparison.outcome != "fairer"


def test_group_without_incumbent_outputs_blocks_fairer(improved):
    is_unscored = improved.index % 10 == 0
    rows = improved.assign(g=improved.g.mask(is_unscored, "C"), old=improved.old.mask(is_unscored))
    comparison = compare_decisions(rows).comparison
    assert (comparison.outcome, "C in g has 1,600 rows with no decision" in comparison.reason) == (
        "no-difference",
        True,
    )


@pytest.mark.slow
def test_null_groups_that_can_hide_a_loss_block_fairer_unless_declared_random():
    rows = generate_rows(recalls=((0.85, 0.65), (0.85, 0.78)), row_count=60_000, correlation=0.3)
    rows["g"] = rows.g.mask(rows.index % 5 < 2)
    comparison = compare_decisions(rows).comparison
    assert (comparison.outcome != "fairer", "--missing-group" in comparison.reason) == (True, True)
    assert compare_decisions(rows, missing_group="random").comparison.outcome == "fairer"


def add_actions(rows, old_decline_rate, new_decline_rate):
    """Return `rows` with actions: half of the true positives, and the given rates of false positives, are declined."""
    draws = np.random.default_rng(2).random(len(rows))
    decline_rates = {"old": old_decline_rate, "new": new_decline_rate}
    return rows.assign(
        **{
            name: np.array(ACTIONS)[rows[name] * (1 + (draws < np.where(rows.y, 0.5, rate)))]
            for name, rate in decline_rates.items()
        }
    )


@pytest.mark.slow
def test_censored_declines_block_fairer(improved):
    rows = add_actions(improved, 0.1, 0.1)
    rows["y"] = rows.y.mask(rows.old == "decline")
    comparison = compare_decisions(rows, actions=ACTIONS).comparison
    assert (comparison.outcome != "fairer", "censored" in comparison.reason) == (True, True), comparison.reason
    assert "--unlabelled" not in comparison.reason


@pytest.mark.parametrize("options", [{"actions": ACTIONS}, {"spec": {"data": {"decision": "old", "actions": ACTIONS}}}])
def test_every_action_level_is_compared_and_shown(improved, options, tmp_path):
    rows = add_actions(improved, 0.2, np.where(improved.g == "B", 0.9, 0.2))
    result = compare_decisions(rows, out=tmp_path, **options)
    comparison = result.comparison
    assert [(step.action, step.outcome) for step in comparison.steps] == [
        ("review", "fairer"),
        ("decline", "trade-off"),
    ]
    assert (comparison.outcome, "(from decline)" in comparison.reason) == ("trade-off", True)
    assert comparison.steps[1].challenger.model.alerts == (rows.new == "decline").sum()
    assert result.metrics()["steps.decline.comparison.g.false_alarm_ratio_change"] < -0.5
    assert "By g, from decline" in result.to_html()
    assert faircatch.load_result(tmp_path).comparison == comparison


def test_challenger_scores_match_the_alert_count_per_action_level(improved):
    rows = add_actions(improved, 0.2, 0.2).assign(s=improved.new + np.random.default_rng(3).random(len(improved)))
    steps = compare_decisions(rows, decision="old", score="s", actions=ACTIONS).comparison.steps
    expected = [(rows.old != "approve").sum(), (rows.old == "decline").sum()]
    assert [step.challenger.model.alerts for step in steps] == expected
    with pytest.raises(faircatch.SpecError, match="actions"):
        compare_decisions(rows, decision=None, score=["s", "s"], actions=ACTIONS)


def test_audit_metrics_and_headings_name_every_action_level(improved):
    rows = add_actions(improved, 0.2, 0.2)
    result = faircatch.audit(rows[["g", "y", "old"]], label="y", groups=["g"], decision="old", actions=ACTIONS)
    metrics = result.metrics()
    for step in result.steps:
        assert metrics[f"steps.{step.action}.fairness.g.recall_gap"] == step.fairness["g"].checks.recall_gap.value
    assert re.findall(r"<h3[^>]*>(By g, from \w+)", result.to_html()) == ["By g, from review", "By g, from decline"]


def test_group_thresholds_get_no_credit_for_removing_a_rule():
    remedies = audit_rule_gap(generate_rule_gap_rows(np.random.default_rng(0)))
    assert {name: remedy.outcome for name, remedy in remedies.items()} == {
        "common-threshold": "helps",
        "thresholds": "no-help",
    }
    assert remedies["thresholds"].before["g"].groups == remedies["common-threshold"].fairness["g"].groups


@pytest.mark.slow
def test_remedy_does_not_pass_on_scored_rows_alone():
    rows = generate_rule_gap_rows(np.random.default_rng(0), 60_000)
    rows["s"] = rows.s.mask((rows.g == "B") & (rows.index % 2 == 0))
    check = audit_rule_gap(rows)["common-threshold"].fairness["g"].checks.recall_gap
    # The unscored half of group B keeps its decisions, and so half of the rule's gap of 0.35.
    assert check.verdict == "fail"
    assert check.value == pytest.approx(0.18, abs=0.04)


def test_group_thresholds_are_credited_with_a_gap_in_the_scores():
    remedies = audit_rule_gap(generate_rule_gap_rows(np.random.default_rng(0), score_shift=1))
    assert remedies["thresholds"].outcome == "helps"


@pytest.mark.slow
def test_remedy_that_takes_alerts_from_other_groups_is_a_trade_off():
    rows = faircatch.simulate(200_000, plant=["curable-gap"], fraud_rate=0.02)
    remedy = faircatch.audit(rows, spec="paysim", groups=["balance_group"]).remedies[0]
    assert (remedy.name, remedy.outcome) == ("new-features", "trade-off"), remedy.reason
    assert "frauds caught in Mid-Balance (balance_group) fall" in remedy.reason


@pytest.mark.slow
@pytest.mark.parametrize("design", [*list(COSTLY_DESIGNS)[:4], *list(COST_FREE_DESIGNS)[:2]])
def test_outcomes_are_calibrated(design):
    arguments = (COSTLY_DESIGNS | COST_FREE_DESIGNS)[design]
    outcomes = [compare_decisions(generate_rows(seed, **arguments)).comparison.outcome for seed in range(8)]
    assert outcomes.count("fairer") >= 6 if design in COST_FREE_DESIGNS else outcomes.count("fairer") <= 1
