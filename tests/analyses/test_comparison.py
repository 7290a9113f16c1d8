import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from improvements import (
    EQUAL_MODELS,
    compare_planted_improvement,
    compute_gate_values,
    downsample_legitimate,
    generate_score_pair,
    run_comparison,
)
from lightgbm import LGBMClassifier
from pytest import approx
from scipy.stats import norm

import faircatch


@pytest.fixture(scope="module")
def rows():
    return generate_score_pair(np.random.default_rng(0), improvement=0.8)


def select_top_scores(scores, count):
    return scores >= scores.nlargest(count).min()


def test_comparison_metrics_are_computed_at_equal_alert_counts(rows):
    comparison = run_comparison(rows, alert_rate=0.06)
    old, new = (select_top_scores(rows[name], 1_200) for name in ("old", "new"))
    before = compute_gate_values(rows, old)
    after = compute_gate_values(rows, new)
    changes = comparison.groupings["g"]
    assert (comparison.outcome, comparison.equal_alerts, comparison.challenger.model.alerts) == ("fairer", True, 1_200)
    assert changes.recall_gap_change.value == approx(after["recall_gap"] - before["recall_gap"])
    assert changes.false_alarm_ratio_change.value == approx(after["false_alarm_ratio"] - before["false_alarm_ratio"])
    assert comparison.recall_change.value == approx(new[rows.y == 1].mean() - old[rows.y == 1].mean())
    assert (changes.groups[0].standing, changes.narrowed) == ("gains", ("recall_gap",))


def test_comparison_classifies_challenger_outcomes(rows):
    assert run_comparison(rows, score=["new", "old"]).outcome == "worse"
    assert run_comparison(rows, score=["old", "old"]).outcome == "no-difference"
    random_challenger = run_comparison(rows.assign(new=np.random.default_rng(1).random(len(rows))))
    assert (random_challenger.outcome, "frauds caught falls" in random_challenger.reason) == ("worse", True)
    shifted = run_comparison(rows.assign(new=rows.old * np.where(rows.g == 0, 2.2, 1)))
    assert (shifted.outcome, shifted.groupings["g"].widened) == ("trade-off", ("false_alarm_ratio",))


def test_only_gated_checks_determine_outcome(rows):
    shifted = rows.assign(new=rows.old * np.where(rows.g == 0, 2.2, 1))
    assert run_comparison(shifted, spec={"limits": {"gates": ["recall_gap"], "recall_loss": 0.3}}).outcome == "fairer"


@pytest.mark.parametrize("gate", ["money_recall_gap", "victims_protected_gap", "equalized_odds_difference"])
def test_comparison_supports_non_default_gates(gate):
    rows = generate_score_pair(np.random.default_rng(2), improvement=1, customer_count=8_000).assign(
        paid=lambda frame: 1 + frame.index % 9
    )
    comparison = run_comparison(rows, amount="paid", spec={"limits": {"gates": [gate]}})
    before, after = (
        audited_model.fairness["g"].checks.get_computed()[gate].value
        for audited_model in (comparison.incumbent, comparison.challenger)
    )
    assert (comparison.outcome, comparison.groupings["g"].other_changes[gate].value) == (
        "fairer",
        approx(after - before),
    )


def test_duplicate_customer_rows_do_not_narrow_intervals(rows):
    def compute_interval_width(table):
        change = run_comparison(table).groupings["g"].recall_gap_change
        return change.high - change.low

    keyed = rows.assign(customer_id=rows.index)
    assert compute_interval_width(pd.concat([keyed] * 5)) == approx(compute_interval_width(keyed), rel=0.1)


def test_rows_with_missing_entity_count_as_separate_entities():
    def list_confidence_bounds(table):
        comparison = run_comparison(table, entity="customer_id")
        changes = comparison.groupings["g"]
        checks = comparison.challenger.fairness["g"].checks
        gaps = (
            changes.recall_gap_change,
            changes.false_alarm_ratio_change,
            checks.recall_gap,
            checks.false_alarm_ratio,
        )
        return [bound for gap in gaps for bound in (gap.low, gap.high)]

    rows = generate_score_pair(np.random.default_rng(4), improvement=0.5, customer_count=300)
    is_guest = rows.customer_id < 150
    numbered = rows.assign(customer_id=rows.customer_id.mask(is_guest, 1_000 + np.arange(len(rows))))
    assert list_confidence_bounds(rows.assign(customer_id=rows.customer_id.mask(is_guest))) == approx(
        list_confidence_bounds(numbered)
    )


def test_weights_affect_alert_counts_and_interval_width(rows):
    full = run_comparison(rows)
    downsampled = run_comparison(downsample_legitimate(np.random.default_rng(3), rows, 0.05), legit_weight=20)
    assert downsampled.challenger.model.weighted_alerts == approx(downsampled.incumbent.model.weighted_alerts, abs=20)
    assert downsampled.recall_change.high - downsampled.recall_change.low > 1.3 * (
        full.recall_change.high - full.recall_change.low
    )


def test_decisions_are_used_unchanged_and_unequal_alerts_are_reported(rows):
    decision_rows = rows.assign(
        a=np.where(select_top_scores(rows.old, 800), "yes", "no"), b=select_top_scores(rows.new, 1_600)
    )
    result = faircatch.compare(decision_rows, label="y", groups=["g"], decision=["a", "b"])
    assert (result.comparison.equal_alerts, result.findings[0].code) == (False, "unequal-alerts")
    assert "1,600 alerts, against 800" in result.summary.headline
    assert run_comparison(decision_rows, decision="a", score="new").challenger.model.alerts == 800


def test_rows_missing_either_score_are_excluded_and_counted(rows):
    incomplete_rows = rows.assign(old=rows.old.mask(rows.index < 30), new=rows.new.mask(rows.index.isin(range(20, 70))))
    result = faircatch.compare(incomplete_rows, label="y", groups=["g"], score=["old", "new"])
    assert (result.data.rows, [exclusion.rows for exclusion in result.data.left_out]) == (19_930, [30, 40])
    assert result.comparison.groupings == run_comparison(rows[70:]).groupings


def test_comparison_reweights_unlabelled_rows_and_rejects_unlabelled_stratum(rows):
    is_reviewed = select_top_scores(rows.old, 1_500) | (np.random.default_rng(4).random(len(rows)) < 0.5)
    comparison = run_comparison(rows.assign(y=rows.y.where(is_reviewed)), alert_rate=0.06, unlabelled="random")
    assert comparison.recall_change.value == approx(run_comparison(rows, alert_rate=0.06).recall_change.value, abs=0.03)
    with pytest.raises(faircatch.DataError, match="no labels at all"):
        run_comparison(rows.assign(y=rows.y.where(select_top_scores(rows.old, 1_500))))


def test_models_with_different_inputs_match_their_score_columns(rows, tmp_path):
    table = rows.assign(kind=pd.Categorical(np.where(rows.index % 3, "a", "b")))
    first = xgboost.XGBClassifier(n_estimators=5).fit(table[["old"]], table.y)
    second = LGBMClassifier(n_estimators=9, verbose=-1).fit(table[["kind", "new"]], table.y)
    scored = table.assign(
        a=first.predict_proba(table[["old"]])[:, 1], b=second.predict_proba(table[["kind", "new"]])[:, 1]
    )
    by_models = run_comparison(table, score=None, model=[first, second])
    by_scores = run_comparison(scored, score=["a", "b"])
    assert by_models.groupings == by_scores.groupings


def test_compare_command_applies_gate_and_writes_escaped_report(cli, rows, tmp_path):
    rows.assign(g=rows.g.map({0: "<b>x", 1: "y"})).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["compare", tmp_path / "rows.csv", "--label", "y", "--group", "g", "--fail-on", "fail"]
    improved_run = cli(*flags, "--score", "old", "--score", "new", "--out", tmp_path / "out")
    assert (improved_run.code, "The new model is fairer" in improved_run.out) == (0, True)
    assert faircatch.load_result(tmp_path / "out").comparison.outcome == "fairer"
    assert "&lt;b&gt;x" in (page := (tmp_path / "out" / "report.html").read_text()) and "<b>x" not in page
    gap = faircatch.load_result(tmp_path / "out").comparison.challenger.fairness["g"].checks.recall_gap
    (line,) = (text for text in (tmp_path / "out" / "summary.md").read_text().splitlines() if "recall_gap not" in text)
    assert f"to {gap.value:.3f}" in line and line.endswith(f"against its limit: {gap.verdict} |")
    degraded_run = cli(*flags, "--score", "new", "--score", "old", "--json")
    assert (degraded_run.code, json.loads(degraded_run.out)["comparison"]["outcome"]) == (1, "worse")
    single_model_run = cli(*flags, "--score", "old")
    assert (single_model_run.code, "two models, not 1" in single_model_run.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("design", EQUAL_MODELS)
def test_equivalent_models_rarely_differ_significantly(design):
    outcomes = [EQUAL_MODELS[design](np.random.default_rng(seed)).outcome for seed in range(12)]
    assert outcomes.count("no-difference") >= 9


@pytest.mark.slow
def test_paired_comparison_detects_improvement_when_audit_intervals_overlap():
    assert list(map(compare_planted_improvement, range(15))).count(("fairer", True)) >= 10


def test_alerting_on_all_rows_is_not_fairer(rows):
    assert run_comparison(rows.assign(new=0.5)).outcome == "trade-off"


def test_challenger_without_scores_for_a_group_is_rejected(rows):
    with pytest.raises(faircatch.DataError, match="rows of 0 in g"):
        run_comparison(rows.assign(new=rows.new.where(rows.g == 1)))


def test_headline_reports_widened_gap_when_all_groups_improve(rows):
    random = np.random.default_rng(3)
    is_fraud = rows.y == 1
    in_first_group = rows.g == rows.g.iloc[0]
    old = random.random(len(rows)) < np.where(is_fraud, 0.5, 0.02)
    new = random.random(len(rows)) < np.where(is_fraud, np.where(in_first_group, 0.6, 0.95), 0.02)
    result = faircatch.compare(rows.assign(old=old, new=new), label="y", groups=["g"], decision=["old", "new"])
    assert f"improve in every group, but least where g is {rows.g.iloc[0]}" in result.summary.headline


def test_intervals_are_paired_and_adjusted_for_multiple_comparisons():
    group, index = np.divmod(np.arange(12_000), 2_000)
    true_positive_count = np.array([500, 700, 700, 700, 700, 900])[group]
    old = index < true_positive_count
    new = index < true_positive_count + 4 * (group == 0)
    rows = pd.DataFrame({"g": group, "y": index < 1_000, "old": old | (index >= 1_950), "new": new | (index >= 1_950)})
    changes = run_comparison(rows, score=None, decision=["old", "new"]).groupings["g"]
    # 4 gains in 1,000 frauds, plus pseudo-counts of one gain and one loss.
    standard_error = np.sqrt(4 + 2) / 1_000
    gain = changes.groups[0].recall_change
    gap = changes.recall_gap_change
    assert gain.high - gain.value == approx(norm.isf(0.025 / 6) * standard_error, rel=0.02)
    assert gap.high - gap.value > norm.isf(0.05 / 30) * standard_error
