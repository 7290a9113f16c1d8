import numpy as np
import pandas as pd
import pytest
from censoring_designs import (
    ACTIONS,
    audit_rows,
    flip_labels,
    generate_declines,
    generate_gap_beyond_declines,
    generate_investigations,
    generate_normal_scores,
    generate_score_selection,
    generate_unfair_block_rule,
)
from planted import audit_counts, get_finding_codes

import faircatch

OUTPUTS = ["actions", "decision", "score"]
OUTPUTS_MOSTLY_SLOW = ["decision", *(pytest.param(output, marks=pytest.mark.slow) for output in ("actions", "score"))]


def get_obstacle(result):
    return result.fairness["g"].checks.false_alarm_ratio.obstacle


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("unlabelled", [None, "legitimate", pytest.param("random", marks=pytest.mark.slow)])
def test_fair_model_with_unlabelled_declines_is_inconclusive(output, unlabelled):
    result = audit_rows(generate_declines(0, output), unlabelled=unlabelled)
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert ("censored-labels", "data") in get_finding_codes(result)
    assert "--unlabelled" not in " ".join([result.summary.headline, *result.summary.next_steps])
    for group in result.fairness["g"].groups:
        assert group.recall.low < 0.75 < group.recall.high
        assert group.false_alarm_rate.low < 0.05 < group.false_alarm_rate.high
    assert result.model.mcc is None


@pytest.mark.parametrize("output", OUTPUTS_MOSTLY_SLOW)
def test_gap_that_declines_cannot_explain_fails(output):
    result = audit_rows(generate_gap_beyond_declines(0, output), remedies=True)
    assert (result.verdict, result.fairness["g"].checks.recall_gap.worst_group) == ("fail", "1")
    assert result.model.censored_rows > 0


@pytest.mark.parametrize("output", OUTPUTS_MOSTLY_SLOW)
def test_few_unlabelled_declines_do_not_block_pass(output):
    design = generate_declines(
        0, output, false_alarm_rate=(0.2, 0.2), declined_frauds=(0.03, 0.03), declined_false_alarms=(0, 0)
    )
    result = audit_rows(design)
    assert result.fairness["g"].verdict == "pass"
    assert result.model.censored_rows == design[0].y.isna().sum()


@pytest.mark.parametrize("output", ["actions", "score"])
def test_declines_with_one_label_value_are_censored(output):
    for design in (generate_declines(0, output, "legitimate"), generate_unfair_block_rule(0, output, "fraud")):
        result = audit_rows(design)
        assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")


@pytest.mark.parametrize("recorded_as", ["null", "legitimate", "fraud"])
def test_alert_values_are_censored_like_actions(recorded_as):
    rows, _ = generate_unfair_block_rule(0, recorded_as=recorded_as)
    result = audit_rows((rows, {"decision": "d", "alert_value": ["decline", "review"]}), unlabelled="legitimate")
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert result.model.censored_rows == (rows.d == "decline").sum()


@pytest.mark.parametrize("output", ["actions", "score"])
@pytest.mark.parametrize(("recorded_as", "exception_share"), [("legitimate", 0.03), ("fraud", 0.001)])
def test_few_exceptional_labels_do_not_hide_censoring(output, recorded_as, exception_share):
    is_declined = generate_unfair_block_rule(0)[0].d == "decline"
    result = audit_rows(flip_labels(generate_unfair_block_rule(0, output, recorded_as), is_declined, exception_share))
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert result.model.censored_rows == pytest.approx((1 - exception_share) * is_declined.sum(), rel=0.02)


@pytest.mark.parametrize(("output", "verified_labels"), [("actions", False), ("actions", True), ("score", True)])
def test_few_fraud_reports_do_not_make_other_declines_legitimate(output, verified_labels):
    rows, options = generate_declines(0, output)
    is_declined = rows.y.isna()
    rows.loc[rows.index[is_declined][:40], "y"] = 1
    reported = rows.assign(y=rows.y.where(rows.y == 1))
    result = audit_rows((reported, options), unlabelled="legitimate", verified_labels=verified_labels)
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert result.model.censored_rows == pytest.approx(is_declined.sum() - 40, rel=0.02)


def test_true_labels_of_precise_and_imprecise_actions_are_not_censored():
    precise = generate_declines(0, recorded_as="true", declined_false_alarms=(0.015, 0.015))
    imprecise = generate_declines(0, recorded_as="true", fraud_rate=(0.004, 0.004))
    assert precise[0].y[precise[0].d == "decline"].mean() > 0.98
    assert imprecise[0].y[imprecise[0].d == "review"].mean() < 0.03
    assert [audit_rows(design).model.censored_rows for design in (precise, imprecise)] == [0, 0]


@pytest.mark.parametrize("recorded_as", ["null", "legitimate"])
def test_advice_to_weight_sample_of_declines_decides_verdict(recorded_as):
    design_options = {"false_alarm_rate": (0.2, 0.2), "fraud_rate": (0.07, 0.25)}
    rows, _ = generate_declines(0, recorded_as=recorded_as, **design_options)
    options = {"decision": "d", "alert_value": ACTIONS[1:]}
    assert "remove the other declined rows" in audit_rows((rows, options)).summary.next_steps[0]
    is_declined = rows.d == "decline"
    is_sampled = is_declined & (np.random.default_rng(1).random(len(rows)) < 0.3)
    true_labels = generate_declines(0, recorded_as="true", **design_options)[0].y
    rows = rows.assign(y=rows.y.mask(is_sampled, true_labels), w=np.where(is_sampled, 1 / 0.3, 1))
    assert audit_rows((rows[is_sampled | ~is_declined], options), weight="w", verified_labels=True).verdict == "pass"


def test_monitor_skips_censored_alert_value_until_sample_is_weighted():
    true_rows, _ = generate_declines(0, recorded_as="true")
    true_rows["day"] = pd.Timestamp("2025-01-06") + pd.to_timedelta(true_rows.index % 84, "D")
    is_declined = true_rows.d == "decline"
    is_sampled = is_declined & (np.random.default_rng(1).random(len(true_rows)) < 0.3)
    options = {"label": "y", "groups": ["g"], "decision": "d", "alert_value": ACTIONS[1:], "threads": 1}
    options |= {"time": "day", "since": "2025-03-03"}
    result = faircatch.monitor(true_rows.assign(y=true_rows.y.mask(is_declined, 0)), **options)
    assert {check.reason for check in result.monitoring.skipped} == {"censored"}
    sample = true_rows.assign(w=np.where(is_sampled, 1 / 0.3, 1))[is_sampled | ~is_declined]
    assert not faircatch.monitor(sample, weight="w", verified_labels=True, **options).monitoring.skipped


def test_verdict_states_assumption_on_labels_unless_verified():
    design = generate_declines(0, "decision", "fraud")
    result = audit_rows(design)
    assert result.verdict == "pass"
    assert "declined rows have their true labels" in result.summary.about
    assert "declined" not in audit_rows(design, verified_labels=True).summary.about


def test_verified_labels_settle_decision_without_false_alarms():
    counts = {"a": (900, 100, 0, 60_000), "b": (900, 100, 0, 60_000)}
    result = audit_counts(counts)
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert any("--verified-labels" in step for step in result.summary.next_steps)
    assert audit_counts(counts, verified_labels=True).verdict == "pass"


def test_recall_gap_of_decision_without_false_alarms_fails():
    assert audit_counts({"a": (950, 50, 0, 9_000), "b": (600, 400, 0, 9_000)}).verdict == "fail"


@pytest.mark.parametrize("output", OUTPUTS_MOSTLY_SLOW)
def test_verified_labels_do_not_apply_to_rows_without_labels(output):
    result = audit_rows(generate_declines(0, output), verified_labels=True, unlabelled="legitimate")
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")


def test_precise_scores_are_not_censored():
    assert audit_rows(generate_normal_scores(0, 4)).model.censored_rows == 0
    rows, options = generate_normal_scores(0, 4)
    assert audit_rows((rows[:4_000], options)).model.censored_rows == 0
    assert audit_rows(generate_normal_scores(0, 6)).model.censored_rows == 0
    shifted_uniform = np.random.default_rng(1).random(len(rows)) + 0.5 * rows.y
    assert audit_rows((rows.assign(s=shifted_uniform), options), threshold=0.8).model.censored_rows == 0
    assert audit_rows(generate_normal_scores(0, 2.5, "fraud")).model.censored_rows > 1_000


@pytest.mark.slow
@pytest.mark.parametrize("output", ["actions", "score"])
def test_random_control_sample_of_declines_settles_verdict(output):
    design = generate_declines(0, output, false_alarm_rate=(0.2, 0.2), control_share=0.3)
    assert audit_rows(design, unlabelled="random").fairness["g"].verdict == "pass"
    assert audit_rows(design, unlabelled="legitimate").fairness["g"].verdict == "inconclusive"


@pytest.mark.parametrize("output", OUTPUTS_MOSTLY_SLOW)
@pytest.mark.parametrize("are_alerts_reviewed", [True, False])
def test_legitimate_assumption_applies_to_unreported_rows(output, are_alerts_reviewed):
    rows, options = generate_declines(0, output, "true")
    is_alert = generate_declines(0, "decision", "true")[0].d == 1
    reported = rows.assign(y=rows.y.where((rows.y == 1) | (is_alert & are_alerts_reviewed)))
    result = audit_rows((reported, options), unlabelled="legitimate")
    assert (result.fairness["g"].verdict, result.model.censored_rows) == ("pass", 0)


@pytest.mark.parametrize("output", OUTPUTS_MOSTLY_SLOW)
def test_legitimate_assumption_applies_to_approvals_but_not_declines(output):
    rows, options = generate_declines(0, output)
    is_alert = generate_declines(0, "decision")[0].d == 1
    reported = rows.assign(y=rows.y.where((rows.y == 1) | is_alert))
    result = audit_rows((reported, options), unlabelled="legitimate")
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "censored")
    assert result.model.censored_rows == pytest.approx(rows.y.isna().sum(), rel=0.01)


@pytest.mark.slow
def test_money_and_entity_gates_are_bounded_in_weighted_table():
    rows, options = generate_declines(0)
    generator = np.random.default_rng(1)
    rows = rows.assign(
        paid=generator.lognormal(3, 0.5, len(rows)),
        customer=2 * generator.integers(0, 9_000, len(rows)) + rows.g,
        w=2.0,
    )
    for gate, weights in (("money_recall_gap", {"weight": "w"}), ("victims_protected_gap", {})):
        result = audit_rows(
            (rows, options), amount="paid", entity="customer", spec={"limits": {"gates": [gate]}}, **weights
        )
        check = getattr(result.fairness["g"].checks, gate)
        assert (check.verdict, check.obstacle) == ("inconclusive", "censored")


@pytest.mark.slow
def test_trained_model_with_unlabelled_declines_is_inconclusive():
    rows, _ = generate_declines(0, "score")
    result = audit_rows((rows.rename(columns={"s": "risk"}), {"alert_rate": 0.1}))
    assert result.verdict == "inconclusive"
    assert result.model.censored_rows > 0


def test_table_of_mostly_alerts_needs_weights():
    fair_design = generate_investigations(0, sampling_rate=(0.005, 0.03))
    unfair_design = generate_investigations(0, false_alarm_rate=(0.02, 0.04))
    for design in (fair_design, unfair_design):
        result = audit_rows(design)
        assert (result.verdict, get_obstacle(result)) == ("inconclusive", "mostly-alerts")
        assert "--weight" in result.summary.headline
    assert audit_rows(fair_design, weight="w").verdict != "fail"
    assert audit_rows(unfair_design, weight="w").verdict == "fail"


def test_table_selected_by_score_needs_weights_at_default_operating_point():
    design = generate_score_selection(0)
    result = audit_rows(design)
    assert result.model.alerts < 0.55 * result.model.rows
    assert (result.verdict, get_obstacle(result)) == ("inconclusive", "mostly-alerts")
    assert audit_rows(design, weight="w").verdict == "fail"


def test_balanced_extract_of_scores_passes_and_states_assumption_on_selection():
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 2, 30_000)
    rows = pd.DataFrame({"g": generator.integers(0, 2, len(labels)), "y": labels, "s": generator.normal(2 * labels)})
    result = audit_rows((rows, {"score": "s"}))
    assert result.verdict == "pass"
    assert "not selected by their score" in result.summary.about


def test_zero_false_alarms_are_named_with_row_count_that_passes():
    result = audit_counts(dict.fromkeys("ab", (900, 100, 0, 14_000)), verified_labels=True)
    assert result.verdict == "inconclusive"
    assert "there are no false alarms to compare" in result.summary.headline
    assert result.fairness["g"].checks.false_alarm_ratio.more_needed == 35_000
    assert "35,000 more legitimate rows" in result.summary.next_steps[0]
    assert audit_counts(dict.fromkeys("ab", (900, 100, 0, 14_000 + 17_500)), verified_labels=True).verdict == "pass"


def test_balanced_extract_is_not_taken_as_mostly_alerts():
    assert audit_counts(dict.fromkeys("ab", (9_500, 500, 1_500, 8_500))).verdict == "pass"


def test_extract_of_mostly_frauds_is_not_taken_as_mostly_alerts():
    assert audit_counts(dict.fromkeys("ab", (16_000, 4_000, 1_000, 4_000))).verdict == "pass"
    assert get_obstacle(audit_counts(dict.fromkeys("ab", (16_000, 100, 1_000, 4_000)))) == "mostly-alerts"


@pytest.mark.parametrize("grouping", ["gender", "background"])
def test_swedish_investigations_fail_only_with_weights(real_data, grouping):
    rows = pd.read_csv(real_data / "published" / f"sweden_{grouping}.csv")
    options = {"label": "errors_found", "groups": [grouping], "decision": "selected_by_model"}
    assert faircatch.audit(rows, **options).verdict == "inconclusive"
    weights = np.where(rows.selected_by_model, 1, (977_730 - 5_082) / 1_047)
    assert faircatch.audit(rows.assign(w=weights), weight="w", **options).verdict == "fail"
