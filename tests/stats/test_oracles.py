"""Compares audits of random tables, with and without ties and weights, with Fairlearn, scikit-learn and SciPy."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from fairlearn import metrics as fairlearn_metrics
from planted import audit_scores
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn import metrics


@pytest.fixture(scope="module", params=range(8))
def case(request):
    generator = np.random.default_rng(request.param)
    row_count = 1_500
    group = generator.integers(0, 2 + request.param % 4, row_count)
    y = (generator.random(row_count) < 0.1 + 0.05 * group).astype(int)
    score = expit(generator.normal(size=row_count) + 2 * y - 0.3 * group - 1)
    score = score.round(1).clip(0.05, 0.95) if request.param % 2 else score
    legit_weight = 1 if request.param < 4 else 7.5
    table = pa.table({"g": group, "y": y, "s": score})
    result = audit_scores(table, threshold=0.5, legit_weight=legit_weight, remedies=False)
    weight = np.where(y, 1, legit_weight)
    return SimpleNamespace(group=group, y=y, score=score, alert=score >= 0.5, weight=weight, result=result)


def test_overall_metrics_agree_with_scikit_learn_and_scipy(case):
    model = case.result.model
    weight_option = {"sample_weight": case.weight}
    assert model.average_precision == approx(metrics.average_precision_score(case.y, case.score, **weight_option))
    assert model.roc_auc == approx(metrics.roc_auc_score(case.y, case.score, **weight_option))
    assert model.log_loss == approx(metrics.log_loss(case.y, case.score, **weight_option))
    assert model.mcc == approx(metrics.matthews_corrcoef(case.y, case.alert, **weight_option))
    assert model.ks == approx(stats.ks_2samp(case.score[case.y == 1], case.score[case.y == 0]).statistic)


def test_check_values_agree_with_fairlearn(case):
    checks = case.result.fairness["g"].checks
    for check, oracle in [
        (checks.recall_gap, fairlearn_metrics.true_positive_rate_difference),
        (checks.false_alarm_ratio, fairlearn_metrics.false_positive_rate_ratio),
        (checks.statistical_parity_difference, fairlearn_metrics.demographic_parity_difference),
        (checks.equalized_odds_difference, fairlearn_metrics.equalized_odds_difference),
    ]:
        group = case.group.astype(str)
        if check.excess_errors is not None:  # A failed check compares its worst group with one reference.
            is_reference = group == check.best_group if check.best_group else group != check.worst_group
            group = np.select([group == check.worst_group, is_reference], ["worst", "reference"], "")
        y, alert, weight, group = (values[group != ""] for values in (case.y, case.alert, case.weight, group))
        assert check.value == approx(oracle(y, alert.astype(int), sensitive_features=group, sample_weight=weight))
        assert check.low <= check.value <= check.high


def test_group_rates_agree_with_scikit_learn(case):
    for outcome, proxy in zip(case.result.fairness["g"].groups, case.result.proxies["g"].groups, strict=True):
        y, alert, weight = (values[case.group == int(outcome.name)] for values in (case.y, case.alert, case.weight))
        assert [outcome.tn, outcome.fp, outcome.fn, outcome.tp] == metrics.confusion_matrix(y, alert).ravel().tolist()
        assert outcome.precision.value == approx(metrics.precision_score(y, alert, sample_weight=weight))
        assert outcome.alert_rate.value == approx(np.average(alert, weights=weight))
        assert proxy.fraud_rate.value == approx(np.average(y, weights=weight))
        assert proxy.share_of_rows == approx(weight.sum() / case.weight.sum())


def test_chi_square_is_unweighted_and_cramers_v_is_weighted(case):
    proxy = case.result.proxies["g"]
    raw_table, weighted_table = (
        np.bincount(2 * case.group + case.y, values).reshape(-1, 2) for values in (None, case.weight)
    )
    assert (proxy.chi_square, proxy.p_value) == approx(stats.chi2_contingency(raw_table)[:2])
    row_count = weighted_table.sum()
    uncorrected_v = stats.contingency.association((2 * weighted_table).astype(int))
    assert proxy.cramers_v**2 == approx(
        max(uncorrected_v**2 - (len(raw_table) - 1) / (row_count - 1), 0) / (1 - 1 / (row_count - 1))
    )
