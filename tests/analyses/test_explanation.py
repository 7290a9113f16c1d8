import numpy as np
import pytest
import shap
from loading import run_audit_stages
from planted import generate_weak_signal_rows
from pytest import approx
from scipy.special import logit

import faircatch
from faircatch.analyses import explanation
from faircatch.models import training
from faircatch.schema.outcome import OutcomeTerms


@pytest.fixture(scope="module")
def trained_audit():
    table = generate_weak_signal_rows(row_count=20_000, fraud_rate=0.3)
    # `tell` determines the group, so it is a feature only if it is listed.
    spec = {"features": {"noise": {}, "signal": {}, "tell": {}}}
    with run_audit_stages(table, trains=True, legit_weight=3) as stages:
        return (
            faircatch.audit(table, spec=spec, label="y", groups=["g"], remedies=False, legit_weight=3),
            stages.scorer,
            stages.sample,
        )


def test_contributions_sum_to_row_margin(trained_audit):
    _, models, sample = trained_audit
    rows = sample[sample.fold == 2][:500]
    margins = np.log(rows.score / (1 - rows.score))
    baseline = models.models[2].compute_contributions(rows.x[:1])[0, -1]
    assert models.compute_contributions(rows, None).values.sum(axis=1) + baseline == approx(margins, abs=1e-4)


def test_contributions_match_shap(trained_audit):
    _, models, sample = trained_audit
    trees = models.models[0]
    x = sample.x[:200]
    assert trees.compute_contributions(x)[:, :-1] == approx(shap.TreeExplainer(trees.booster).shap_values(x), abs=1e-5)


def test_scores_are_calibrated_for_legit_weight(trained_audit):
    _, _, sample = trained_audit
    weight = np.where(sample.fraud, 1, 3)
    assert np.average(sample.score, weights=weight) == approx(np.average(sample.fraud, weights=weight), rel=0.05)


def test_scores_are_calibrated_after_downsampling_legitimate_rows(monkeypatch):
    monkeypatch.setattr(training, "_MAX_LEGITIMATE_ROWS", 2_000)
    with run_audit_stages(generate_weak_signal_rows(), trains=True) as stages:
        assert stages.sample.score.mean() == approx(stages.sample.fraud.mean(), rel=0.1)


def test_margin_gap_is_decomposed_by_feature(trained_audit):
    gap_explanation = trained_audit[0].explanation["g"]
    assert (gap_explanation.best_group, gap_explanation.worst_group) == ("a", "b")
    assert sum(gap_explanation.gap_by_feature.values()) == approx(gap_explanation.margin_gap)
    assert sum(gap_explanation.legit_gap_by_feature.values()) == approx(gap_explanation.legit_margin_gap)
    assert gap_explanation.gap_by_feature["signal"] > 0.7 * gap_explanation.margin_gap
    assert abs(gap_explanation.gap_by_feature["noise"]) < 0.1
    assert gap_explanation.caught["signal"] > gap_explanation.missed["signal"]


def test_sampled_margin_gaps_match_full_data(trained_audit):
    result, models, sample = trained_audit
    gap_explanation = result.explanation["g"]
    margins = logit(models.predict_scores(sample.x, sample.fold))
    assert gap_explanation.frauds_sampled < sample.fraud.sum()
    for label, gap, first_group in [
        (1, gap_explanation.margin_gap, "a"),
        (0, gap_explanation.legit_margin_gap, gap_explanation.most_alarmed_group),
    ]:
        rows = sample.fraud == label
        in_first_group = sample.groups[:, 0] == "ab".index(first_group)
        assert gap == approx(margins[rows & in_first_group].mean() - margins[rows & ~in_first_group].mean(), abs=0.15)


def test_watched_feature_reports_share_of_gap(trained_audit):
    (watched,) = trained_audit[0].explanation["g"].watched
    gap_explanation = trained_audit[0].explanation["g"]
    assert (watched.feature, watched.share_of_gap) == (
        "tell",
        approx(gap_explanation.gap_by_feature["tell"] / gap_explanation.margin_gap),
    )
    assert "another feature may take over" in watched.answer


def test_opposite_margin_gap_is_reported_as_opposite():
    split = explanation._GapDecomposition("a", "b", np.array([-2.0, 0.1]))
    assert "runs opposite" in explanation._describe_contribution(
        0, split, explanation._GapDecomposition(), OutcomeTerms()
    )


def test_paysim_margin_gap_is_decomposed_by_feature(paysim_audit):
    gap_explanation = paysim_audit.explanation["balance_group"]
    assert gap_explanation.worst_group == "Low-Balance"
    assert sum(gap_explanation.gap_by_feature.values()) == approx(gap_explanation.margin_gap)
    assert "amount_to_orig_balance" in [feature.feature for feature in gap_explanation.watched]
