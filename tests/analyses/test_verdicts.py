"""Tests of verdicts on small edge-case inputs that other fairness libraries mishandle."""

import json

import numpy as np
import pyarrow as pa
import pytest
from planted import audit_counts, audit_scores, get_finding_codes
from pytest import approx

FAIR_COUNTS = (900, 100, 2_000, 18_000)


def build_score_table(scores, labels, groups=None, **extra_columns):
    return pa.table({"s": scores, "y": labels, "g": list(groups or "a" * len(labels)), **extra_columns})


def test_group_without_frauds_has_undefined_recall_and_blocks_pass():
    groups = {"a": FAIR_COUNTS, "b": FAIR_COUNTS, "c": (0, 0, 2_000, 18_000)}
    result = audit_counts(groups)
    check = result.fairness["g"].checks.recall_gap
    assert result.fairness["g"].groups[2].recall.value is None
    assert (result.verdict, check.value, check.reason) == ("inconclusive", 0, "no frauds in c")
    assert audit_counts(groups | {"b": (500, 500, 2_000, 18_000)}).verdict == "fail"
    assert audit_counts(groups, spec={"groups": {"g": {"column": "g", "no_fraud_expected": ["c"]}}}).verdict == "pass"


def test_small_fraud_counts_are_inconclusive():
    result = audit_counts({"a": (0, 2, 1, 9), "b": (1, 0, 1, 9)})
    bounds = [(group.recall.low, group.recall.high) for group in result.fairness["g"].groups]
    assert bounds == [(0, approx(0.84189, abs=1e-5)), (approx(0.025), 1)]
    assert result.verdict == "inconclusive"


def test_single_group_is_inconclusive():
    result = audit_counts({"a": FAIR_COUNTS})
    assert (result.verdict, result.fairness["g"].checks.recall_gap.value) == ("inconclusive", None)


@pytest.mark.parametrize("counts", [(0, 5_000, 0, 90_000), (5_000, 0, 90_000, 0)])
def test_degenerate_alert_policy_is_inconclusive(counts):
    result = audit_counts({"a": counts, "b": counts})
    assert result.verdict == "inconclusive"
    assert ("degenerate-policy", "model") in get_finding_codes(result)
    json.loads(result.to_json(), parse_constant=pytest.fail)
    assert "degenerate" in str(result)
    assert "degenerate" in result.to_html()


@pytest.mark.parametrize(
    ("false_alarm_count", "row_count", "value", "verdict"),
    [(2, 10, 0, "inconclusive"), (0, 10, None, "inconclusive"), (200, 100_000, 0, "fail")],
)
def test_false_alarm_ratio_handles_zero_false_alarms_in_one_group(false_alarm_count, row_count, value, verdict):
    result = audit_counts({"a": (5, 1, 0, row_count), "b": (5, 1, false_alarm_count, row_count - false_alarm_count)})
    check = result.fairness["g"].checks.false_alarm_ratio
    assert (check.value, check.verdict) == (value, verdict)


def test_perfect_model_passes_with_unequal_base_rates():
    result = audit_counts({"a": (40_000, 0, 0, 60_000), "b": (5_000, 0, 0, 95_000)}, verified_labels=True)
    assert result.verdict == "pass"
    assert result.fairness["g"].checks.statistical_parity_difference.verdict == "fail"


def test_random_scores_do_not_pass():
    random = np.random.default_rng(0)
    result = audit_scores(build_score_table(random.random(60_000), random.random(60_000) < 0.3, "ab" * 30_000))
    checks = result.fairness["g"].checks
    assert (checks.recall_gap.verdict, checks.false_alarm_ratio.verdict) == ("pass", "pass")
    assert result.verdict == "inconclusive"


def test_opposite_gaps_do_not_cancel():
    checks = audit_counts({"a": (1, 0, 0, 1), "b": (0, 1, 1, 0)}).fairness["g"].checks
    assert (checks.recall_gap.value, checks.equalized_odds_difference.value) == (1, 1)
    assert checks.false_alarm_ratio.value == 0


def test_score_equal_to_threshold_is_alert():
    model = audit_scores(build_score_table([0.79, 0.80, 0.81], [0, 1, 1]), threshold=0.8).model
    assert (model.tp, model.tn) == (2, 1)


@pytest.mark.parametrize("labels", [[1, 1, 0, 0], [0, 0, 1, 1]])
def test_ties_at_alert_budget_are_included_and_reported(labels):
    result = audit_scores(build_score_table([0.5] * 4, labels, "abab"), alert_rate=0.5)
    assert (result.model.alerts, result.model.alerts_beyond_budget) == (4, 2)


def test_decisions_take_precedence_over_scores():
    model = audit_scores(build_score_table([0.3, 0.1], [1, 0], d=[1, 0]), decision="d").model
    assert (model.tp, model.tn, model.roc_auc) == (1, 1, 1)


@pytest.mark.parametrize("scores", [[900, 500, 600, 0], [2.0, -0.5, 0.1, -3.0]])
def test_non_probability_scores_have_no_log_loss(scores):
    model = audit_scores(build_score_table(scores, [1, 1, 0, 0], "abab")).model
    assert (model.roc_auc, model.log_loss) == (0.75, None)
    assert "not probabilities" in model.undefined["log_loss"]


@pytest.mark.parametrize("missing", [None, np.nan])
def test_missing_scores_are_excluded_and_counted_by_group(missing):
    result = audit_scores(build_score_table([0.9, missing, 0.1, 0.8, 0.2], [1, 1, 0, 1, 0], "abbba"))
    assert (result.data.rows, result.model.fn) == (4, 0)
    assert [exclusion.by_group for exclusion in result.data.left_out] == [{"g": {"b": 1}}]
