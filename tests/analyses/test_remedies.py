from dataclasses import replace

import numpy as np
import planted
import pyarrow as pa
import pytest
from loading import run_audit_stages
from planted import audit_scores, generate_score_gap_rows
from pytest import approx

import faircatch
from faircatch.analyses.remedies.assessment import assess_trials
from faircatch.analyses.remedies.targets import TargetGap, find_targets
from faircatch.analyses.remedies.thresholds import GroupThresholdRemedy
from faircatch.analyses.remedies.trials import Trial
from faircatch.models.scale import ScoreScale
from faircatch.reporting.findings.remedies import generate_remedy_findings
from faircatch.schema.registry import METRICS


@pytest.mark.parametrize("kind", ["both", "frauds"])
@pytest.mark.parametrize("seed", range(2))
def test_correctable_gap_is_halved_on_holdout_rows(kind, seed):
    result = audit_scores(generate_score_gap_rows(seed, kind))
    (remedy,) = result.remedies
    before, after, alert_ratio = planted.measure_holdout_gaps(result, kind, seed)
    expected_outcome = "helps" if kind == "both" else "trade-off"
    assert (result.verdict, remedy.outcome, remedy.worst_group) == ("fail", expected_outcome, "b")
    assert after <= before / 2
    assert (alert_ratio, remedy.alerts) == (approx(1, abs=0.05), result.model.alerts)
    assert any("laws" in note for note in remedy.notes)


@pytest.mark.parametrize("kind", ["hidden", "none"])
def test_no_remedy_helps_when_gap_is_uncorrectable_or_absent(kind):
    assert not any(
        remedy.helps for seed in range(6) for remedy in audit_scores(generate_score_gap_rows(seed, kind)).remedies
    )


@pytest.mark.parametrize("kind", ["both", "none"])
@pytest.mark.parametrize("fraud_count", [0, 1])
def test_group_with_too_few_frauds_keeps_common_threshold(kind, fraud_count):
    rows = generate_score_gap_rows(0, kind)
    sparse_group_rows = rows.filter(pa.array(rows["y"].to_numpy() == 0)).to_pandas()[:4_000].assign(g="thin")
    sparse_group_rows.loc[: fraud_count - 1, "y"] = 1
    sparse_group_rows["s"] = np.sqrt(sparse_group_rows.s)
    (remedy,) = audit_scores(pa.concat_tables([rows, pa.table(sparse_group_rows, schema=rows.schema)])).remedies
    assert "thin" not in remedy.thresholds
    assert any("thin kept the common threshold: fewer than 5 frauds" in note for note in remedy.notes)
    assert remedy.fairness["g"].groups[3] == remedy.before["g"].groups[3]


@pytest.mark.parametrize("seed", range(4))
def test_group_thresholds_include_tied_scores(seed):
    rows = generate_score_gap_rows(seed, "both", 10_000).to_pandas().round(2)
    result = audit_scores(rows)
    row_thresholds = rows.g.map(dict(result.remedies[0].thresholds))
    assert (rows.s >= row_thresholds).sum() == (rows.s >= row_thresholds - 1e-9).sum() >= result.model.alerts


@pytest.fixture(scope="module")
def baseline():
    with run_audit_stages(generate_score_gap_rows(0, "both"), score="s") as stages:
        return stages


def assess_alert_changes(baseline, changes, trial_count=1, target=("recall", 1), sample=None):
    """Assess a remedy that adds `count` alerts (removes, if negative) per (group, label, count) in `changes`."""
    sample = baseline.sample if sample is None else sample
    alerts = sample.alert.copy()
    for group, label, count in changes:
        is_eligible = (
            (sample.groups[:, 0] == "abc".index(group)) & (sample.fraud == label) & (sample.alert == (count < 0))
        )
        alerts[np.flatnonzero(is_eligible)[: abs(count)]] = count > 0
    trial = Trial("x", "", TargetGap("g", 0, METRICS[target[0]], target[1]), sample, alerts)
    return assess_trials(baseline.evaluation, [trial] * trial_count)[0]


@pytest.mark.parametrize(
    ("changes", "outcome", "reason"),
    [
        ([("b", 1, 60), ("a", 0, -60)], "helps", "It surely narrows the gap in frauds caught"),
        ([("a", 1, -150), ("c", 1, -90), ("a", 0, 240)], "no-help", "only because others are served worse"),
        ([("b", 1, 2), ("a", 0, -2)], "no-help", "b is not shown to gain"),
        ([("b", 1, -40), ("a", 0, 40)], "no-help", "b is surely served worse"),
        ([("b", 1, 20), ("a", 1, 50), ("a", 0, -70)], "helps", "no group is surely worse off"),
        ([("b", 1, 20), ("a", 1, 50), ("c", 1, -40)], "no-help", "the gap is not shown to narrow"),
        ([("b", 1, 40), ("a", 1, -100), ("b", 0, 60)], "trade-off", "frauds caught falls by"),
        ([("b", 1, 60), ("b", 0, 30), ("a", 0, -90)], "helps", "As both error rates even out, false alarms in b"),
        ([("b", 1, 60), ("a", 0, 200)], "no-help", "cannot keep to the same number of alerts"),
    ],
)
def test_remedy_assessment_returns_expected_outcome_and_reason(baseline, changes, outcome, reason):
    remedy = assess_alert_changes(baseline, changes)
    assert (reason in remedy.reason, remedy.outcome, remedy.helps) == (True, outcome, outcome == "helps"), remedy.reason


def test_gain_matched_by_random_alerts_does_not_help(baseline):
    noisy_alerts = baseline.sample.alert | ((baseline.sample.groups[:, 0] == 0) & ~baseline.sample.fraud)
    remedy = assess_alert_changes(
        baseline, [("b", 1, 60), ("b", 0, 1_200), ("a", 0, -1_260)], sample=replace(baseline.sample, alert=noisy_alerts)
    )
    assert (remedy.helps, "random alerts" in remedy.reason) == (False, True)


def test_gain_interval_is_adjusted_for_trial_count_and_group_selection(baseline):
    single_trial_gain, four_trial_gain = (
        assess_alert_changes(baseline, [("b", 1, 60)], trial_count).gain for trial_count in (1, 4)
    )
    assert (four_trial_gain.high - four_trial_gain.low) / (single_trial_gain.high - single_trial_gain.low) == approx(
        2.865 / 2.394, abs=1e-3
    )


def test_duplicate_entity_rows_do_not_narrow_remedy_intervals():
    rows = generate_score_gap_rows(0, "both", 5_000).append_column("entity_id", pa.array(range(5_000)))
    original, duplicated = (
        audit_scores(
            rows.take(np.repeat(np.arange(5_000), copy_count)), spec={"data": {"entity": "entity_id"}}
        ).remedies[0]
        for copy_count in (1, 6)
    )
    assert duplicated.gain.high - duplicated.gain.low > 0.8 * (original.gain.high - original.gain.low)
    assert duplicated.before["g"].checks.recall_gap.low == approx(original.before["g"].checks.recall_gap.low, abs=0.01)


def test_remedy_alert_budget_uses_weighted_counts():
    result = audit_scores(generate_score_gap_rows(0, "both"), legit_weight=10)
    (remedy,) = result.remedies
    assert remedy.weighted_alerts == approx(result.model.weighted_alerts, abs=10)
    assert remedy.gain.low > 0


def test_weighted_subsample_preserves_counts_and_widens_intervals(baseline):
    full, subsampled = (
        assess_alert_changes(baseline, [], sample=sample).before["g"].groups[0]
        for sample in (baseline.sample, baseline.sample.subsample_rows(np.full(len(baseline.sample), 0.25)))
    )
    assert (subsampled.tp, subsampled.tn) == approx((full.tp, full.tn), rel=0.15)
    assert subsampled.recall.high - subsampled.recall.low > 1.7 * (full.recall.high - full.recall.low)


def test_remedy_notes_report_newly_failing_check():
    (remedy,) = audit_scores(generate_score_gap_rows(0, "frauds")).remedies
    assert "With it the false-alarm ratio of g fails, which it did not before." in remedy.notes


def test_remedies_target_gated_checks():
    (remedy,) = audit_scores(
        generate_score_gap_rows(0, "both"), spec={"limits": {"gates": ["false_alarm_ratio"]}}
    ).remedies
    assert (remedy.measure, remedy.outcome) == ("false_alarm_rate", "helps")
    assert not audit_scores(
        generate_score_gap_rows(0, "frauds"), spec={"limits": {"gates": ["statistical_parity_difference"]}}
    ).remedies


def test_fold_thresholds_are_fitted_without_fold_labels(baseline):
    sample = baseline.sample
    ((target, *_),) = find_targets(baseline.evaluation)
    flipped = replace(sample, fraud=sample.fraud ^ ((sample.fold == 2) & (sample.sampling_key < 0.3)))
    before, after = (
        GroupThresholdRemedy(baseline.dataset, variant, ScoreScale(False), target).fit_held_out_offsets(sample.score)
        for variant in (sample, flipped)
    )
    assert (before == after)[sample.fold == 2].all() and not (before == after).all()


def test_remedies_are_listed_in_recommendation_order():
    spec = {"features": {"noise": {}, "signal": {}, "tell": {}}}
    result = faircatch.audit(planted.generate_weak_signal_rows(row_count=4_000), spec=spec, label="y", groups=["g"])
    assert [remedy.name for remedy in result.remedies] == ["reweight", "drop-features", "group-blind", "thresholds"]
    assert all(remedy.alerts == approx(result.model.alerts, rel=0.05) for remedy in result.remedies)


@pytest.mark.slow
def test_thresholds_reproduce_reported_ratio_on_large_table():
    random = np.random.default_rng(5)
    group = random.integers(0, 3, 4_000_000)
    is_fraud = random.random(4_000_000) < 0.0005
    scores = random.normal(size=len(group)) + 0.4 * group + 5 * is_fraud
    spec = {"limits": {"gates": ["false_alarm_ratio"]}}
    (remedy,) = audit_scores(pa.table({"g": group, "y": is_fraud, "s": scores}), spec=spec, alert_rate=0.001).remedies
    alerts = scores >= np.array(list(remedy.thresholds.values()))[group]
    false_alarm_rates = [alerts[~is_fraud & (group == code)].mean() for code in range(3)]
    assert min(false_alarm_rates) / max(false_alarm_rates) == approx(
        remedy.fairness["g"].checks.false_alarm_ratio.value, abs=0.04
    )


def test_no_remedy_helps_paysim_gap(paysim_audit):
    assert not any(remedy.helps for remedy in paysim_audit.remedies)
    recall_remedies = [remedy for remedy in paysim_audit.remedies if remedy.measure == "recall"]
    findings = generate_remedy_findings(recall_remedies, paysim_audit.operating_points, paysim_audit.data)
    assert [(finding.code, finding.subject) for finding in findings] == [("no-remedy-helps", "balance_group")]
