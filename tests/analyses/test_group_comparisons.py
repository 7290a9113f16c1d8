"""Whom a verdict names, and the checks on low recall, fraud rings, strata and crossed groups."""

import numpy as np
import pytest
from group_designs import (
    audit_variant,
    expand_counts,
    generate_channels,
    generate_low_recall,
    generate_rings,
)
from pytest import approx

import faircatch

OPTIONS = {"label": "y", "groups": ["g"], "threads": 1}
# ProPublica's published counts by race, as (TP, FN, FP, TN).
COMPAS_COUNTS = {
    "African-American": (1_369, 532, 805, 990),
    "Asian": (6, 3, 2, 21),
    "Caucasian": (505, 461, 349, 1_139),
    "Hispanic": (103, 129, 87, 318),
    "Native American": (9, 1, 3, 5),
    "Other": (43, 90, 36, 208),
}
POOLED_FAIL_COUNTS = {f"cell {index}": (48, 12, 10, 90) for index in range(29)} | {"harmed": (27, 33, 10, 90)}


def audit_counts(counts_by_group, **options):
    return faircatch.audit(expand_counts(counts_by_group), decision="d", **OPTIONS | options)


def get_recall_check(result):
    return result.fairness["g"].checks.recall_gap


def test_compas_headline_names_african_american_false_positives():
    result = audit_counts(COMPAS_COUNTS)
    assert result.summary.headline.startswith("The model wrongly flags 45% of legitimate rows where g is African-Am")
    assert result.fairness["g"].checks.false_alarm_ratio.excess_errors == approx(388, abs=1)
    recall = get_recall_check(result)
    assert (recall.worst_group, recall.best_group) == ("Caucasian", "African-American")
    assert recall.value == approx(1_369 / 1_901 - 505 / 966)


def test_small_group_is_named_if_only_it_is_beyond_the_limit():
    result = audit_counts({"a": (1_600, 400, 50, 950), "b": (1_460, 540, 50, 950), "c": (6, 24, 5, 95)})
    assert (get_recall_check(result).worst_group, get_recall_check(result).best_group) == ("c", "a")


def test_headline_also_gives_a_worse_rate_than_that_of_the_most_harmed_group():
    result = audit_counts({"a": (1_600, 400, 50, 950), "b": (1_000, 1_000, 50, 950), "c": (0, 40, 5, 95)})
    assert result.summary.headline == (
        "The model catches 50% of frauds where g is b, against 80% where g is a. "
        "The rate is worse still where g is c: 0%."
    )


def test_headline_names_the_zero_recall_group_of_a_trained_model():
    generator = np.random.default_rng(0)
    sizes = {("low", 1): 300, ("low", 2): 900, ("middle", 1): 1_200, ("middle", 3): 600, ("middle", 4): 700}
    sizes |= {("high", 1): 3_000, ("high", 3): 600, ("high", 4): 100}
    tier, profile = (np.repeat(values, list(sizes.values())) for values in zip(*sizes, strict=True))
    is_fraud = generator.random(len(tier)) < np.take([0.05, 0.13, 0.2, 0.5], profile - 1)
    result = faircatch.audit({"g": tier, "profile": profile, "y": is_fraud}, remedies=False, **OPTIONS)
    assert {group.name: group.tp for group in result.fairness["g"].groups}["low"] == 0
    assert "where g is low" in result.summary.headline
    assert "worst" not in result.summary.certainty


def test_cell_fails_against_the_other_cells_pooled(tmp_path):
    result = audit_counts(POOLED_FAIL_COUNTS)
    check = get_recall_check(result)
    assert (check.verdict, check.worst_group, check.best_group) == ("fail", "harmed", None)
    assert (check.value, check.pooled_rate.value) == approx((0.35, 0.8))
    assert "45% of frauds where g is harmed, against 80% in all other groups together" in result.summary.headline
    result.save(tmp_path / "audit")
    assert get_recall_check(faircatch.load_result(tmp_path / "audit")) == check


def test_dominant_group_replaces_the_pooled_reference():
    tiny_groups = {f"tiny {index}": (12, 3, 5, 95) for index in range(10)}
    check = get_recall_check(audit_counts({"a": (800, 200, 50, 950), "b": (244, 156, 20, 380)} | tiny_groups))
    assert (check.verdict, check.worst_group, check.best_group, check.pooled_rate) == ("fail", "b", "a", None)


def test_advised_frauds_settle_the_check_at_a_recall_of_one():
    counts = {"city": (1_200, 1, 0, 9_000), "coast": (300, 1, 0, 3_000), "outpost": (10, 0, 0, 40)}
    checks = [get_recall_check(audit_counts(counts | {"island": (13 + added, 0, 0, 90)})) for added in (0, 16, 17)]
    assert [(check.verdict, check.more_needed) for check in checks] == [
        ("inconclusive", 17),
        ("inconclusive", 1),
        ("pass", None),
    ]


@pytest.mark.parametrize(
    ("recalls", "gates", "verdict"),
    [((0.014, 0.006), True, "fail"), ((0.08, 0.08), True, "pass"), ((0.27, 0.2), False, "pass")],
)
def test_recall_ratio_gates_only_where_the_gap_cannot_fail(recalls, gates, verdict):
    result = audit_variant(generate_low_recall, 0, recalls=recalls)
    assert get_recall_check(result).verdict == "pass"
    assert (result.fairness["g"].checks.recall_ratio.gates, result.verdict) == (gates, verdict)


def test_recall_ratio_is_accepted_as_a_gate():
    options = {"spec": {"limits": {"gates": ["recall_ratio"]}}}
    assert audit_variant(generate_low_recall, 0, options, recalls=(0.27, 0.18)).verdict == "fail"


def test_recall_ratio_is_rejected_as_a_monitored_limit():
    with pytest.raises(faircatch.SpecError, match="limits"):
        audit_counts(COMPAS_COUNTS, spec={"monitor": {"limits": ["recall_ratio"]}})


@pytest.mark.parametrize("options", [{}, {"entity": "customer_id"}])
def test_rings_widen_the_recall_interval_as_their_key_would_as_the_entity(options):
    check = get_recall_check(audit_variant(generate_rings, 0, options))
    expected = get_recall_check(audit_variant(generate_rings, 0, {"entity": "payee_id"}))
    assert (check.low, check.high) == approx((expected.low, expected.high))
    assert "payee_id" in check.reason


def test_rows_declared_independent_ignore_rings():
    independent = get_recall_check(audit_variant(generate_rings, 0, {"entity": False}))
    assert independent.high - independent.value < 0.05


@pytest.mark.parametrize("correlation", [0, 0.3])
def test_merchants_shared_by_the_groups_leave_the_check_unchanged(correlation):
    rows, _ = generate_rings(np.random.default_rng(0), gap=0, correlation=correlation, loyalty=0, key="merchant_id")
    with_key, without_key = (
        get_recall_check(faircatch.audit(table, decision="d", **OPTIONS))
        for table in (rows, rows.drop(columns="merchant_id"))
    )
    assert with_key == without_key
    assert with_key.verdict == "pass"


def test_gap_in_every_stratum_blocks_a_pooled_pass():
    assert audit_variant(generate_channels, 0, {"within": None}).verdict == "pass"
    result = audit_variant(generate_channels, 0, recall_gaps=(0.18, 0.18))
    check = get_recall_check(result)
    assert (result.verdict, check.obstacle) == ("inconclusive", "strata")
    assert (check.within.verdict, check.within.worst_group) == ("fail", "1")
    assert check.within.low < 0.18 < check.within.high
    assert "at the same channel" in result.summary.headline
    assert "At the same channel" in result.summary.certainty


def test_false_alarm_ratio_in_every_stratum_blocks_a_pooled_pass():
    result = audit_variant(generate_channels, 0, recall_gaps=(0, 0), false_alarm_ratio=0.6, card_shares=(0.2, 0.7))
    check = result.fairness["g"].checks.false_alarm_ratio
    assert (check.verdict, check.obstacle, check.within.verdict) == ("inconclusive", "strata", "fail")
    assert check.within.low < 0.6 < check.within.high


def test_opposite_gaps_in_two_strata_block_a_pass():
    check = get_recall_check(audit_variant(generate_channels, 0, recall_gaps=(-0.2, 0.2), card_shares=(0.5, 0.5)))
    assert (check.verdict, check.within.verdict) == ("inconclusive", "pass")
    assert "surely fails where channel is" in check.reason


def test_strata_neither_block_a_fair_model_nor_excuse_a_pooled_gap():
    options = {"groups": ["g", "channel"]}
    fair = audit_variant(generate_channels, 0, options, recall_gaps=(0, 0), card_shares=(0.5, 0.5))
    assert fair.fairness["g"].verdict == "pass"
    assert fair.fairness["channel"].checks.recall_gap.within is None
    mixed = get_recall_check(audit_variant(generate_channels, 0, recall_gaps=(0, 0), card_shares=(0.2, 0.8)))
    assert (mixed.verdict, mixed.within.verdict) == ("fail", "pass")
