import designs
import numpy as np
import pytest
from planted import audit_counts, get_finding_codes


def audit_partial_labels(seed=0, **options):
    return designs.audit_design(designs.generate_labels_mostly_for_alerts, seed, **options)


def test_random_label_assumption_recovers_recall_gap():
    result = audit_partial_labels(unlabelled="random")
    for group, true_recall in zip(result.fairness["g"].groups, (0.85, 0.6), strict=True):
        assert group.recall.value == pytest.approx(true_recall, abs=0.06)
    assert result.verdict == "fail"


def test_verdict_is_inconclusive_when_label_assumptions_disagree():
    result = audit_partial_labels()
    assert (result.verdict, result.fairness["g"].checks.recall_gap.obstacle) == ("inconclusive", "unlabelled")
    assert "--unlabelled" in result.summary.headline


def test_legitimate_label_assumption_matches_zero_filled_labels():
    rows, options = designs.generate_labels_mostly_for_alerts(np.random.default_rng(1))
    filled = designs.audit_design(lambda _: (rows.fillna(0), options), 0)
    assert audit_partial_labels(1, unlabelled="legitimate").fairness == filled.fairness


def test_labels_only_for_alerts_give_inconclusive_verdict():
    rows, options = designs.generate_labels_mostly_for_alerts(np.random.default_rng(2))
    rows = rows.assign(y=rows.y.where(rows.d == 1))
    for assumption in ({}, {"unlabelled": "random"}):
        result = designs.audit_design(lambda _: (rows, options), 0, **assumption)
        assert (result.verdict, result.fairness["g"].groups[0].recall.value) == ("inconclusive", None)
        assert "no labels at all" in result.to_html() and "INCONCLUSIVE" in str(result)
    scored = rows.assign(s=rows.d + np.random.default_rng(2).random(len(rows))).drop(columns="d")
    result = designs.audit_design(lambda _: (scored, designs.SCORE_OPTIONS), 0, remedies=True)
    assert (result.verdict, result.operating_points) == ("inconclusive", None)
    assert (result.model.recall.value, result.model.roc_auc) == (None, None)
    assert "no labels at all" in result.summary.headline and "no labels" in result.to_html() and str(result)


def test_few_missing_labels_do_not_block_pass():
    random = np.random.default_rng(3)
    rows = designs.generate_decisions(random, random.integers(0, 2, 60_000), 0.8, 0.1)
    rows = rows.assign(y=rows.y.where(random.random(len(rows)) > 0.005))
    assert designs.audit_design(lambda _: (rows, designs.DECISION_OPTIONS), 0).verdict == "pass"


def test_recall_gap_bound_reaches_limit_at_reporting_margin():
    def audit_with_false_negatives(false_negative_count):
        return audit_counts(
            {"a": (8_000, 2_000, 2_000, 18_000), "b": (7_800, round(false_negative_count), 2_000, 18_000)}
        )

    result = audit_with_false_negatives(2_200)
    check = result.fairness["g"].checks.recall_gap
    assert (check.margin_group, ("reporting-margin", "g") in get_finding_codes(result)) == ("b", True)
    true_false_negative_count = 2_200 / (1 - check.reporting_margin)
    assert audit_with_false_negatives(true_false_negative_count).fairness["g"].checks.recall_gap.high == pytest.approx(
        0.10, abs=0.002
    )


def test_group_labelled_only_for_alerts_is_inconclusive():
    random = np.random.default_rng(4)
    rows = designs.generate_decisions(random, (random.random(60_000) < 0.008).astype(int), 0.8, 0.03)
    rows = rows.assign(y=rows.y.where((rows.g == 0) | (rows.d == 1)))
    assert (
        designs.audit_design(lambda _: (rows, designs.DECISION_OPTIONS), 0, unlabelled="random").verdict
        == "inconclusive"
    )


def test_recall_gap_is_detected_with_many_groupings_and_sparse_labels():
    rows, options = designs.generate_labels_mostly_for_alerts(np.random.default_rng(5))
    extra_groupings = {name: np.random.default_rng(ord(name)).integers(0, 6, len(rows)) for name in "hijk"}
    overrides = {"unlabelled": "random", "groups": ["g", *extra_groupings]}
    assert designs.audit_design(lambda _: (rows.assign(**extra_groupings), options), 0, **overrides).verdict == "fail"


def test_amount_dependent_labelling_creates_no_blind_spot():
    random = np.random.default_rng(6)
    rows = designs.generate_decisions(random, random.integers(0, 2, 100_000), 0.6, 0.02).assign(
        paid=random.lognormal(4, 1, 100_000)
    )
    is_labelled = (rows.d == 1) | (rows.paid > 200) | (random.random(len(rows)) < 0.1)
    result = designs.audit_design(
        lambda _: (rows.assign(y=rows.y.where(is_labelled)), designs.DECISION_OPTIONS), 0, amount="paid"
    )
    assert not result.blind_spots
    assert result.model.money_missed == pytest.approx(rows.paid[(rows.y == 1) & (rows.d == 0)].sum(), rel=0.1)


def test_pending_labels_give_verdict_without_period_metrics():
    random = np.random.default_rng(7)
    rows = designs.generate_decisions(random, random.integers(0, 2, 80_000), 0.6, 0.1).assign(
        day=random.integers(0, 360, 80_000)
    )
    rows = rows.assign(y=rows.y.where((rows.d == 1) | (rows.day < 240)))
    result = designs.audit_design(lambda _: (rows, designs.DECISION_OPTIONS), 0, time="day", unlabelled="random")
    assert (result.verdict, result.periods) == ("pass", None)
