"""Error rates at the limit, where both a pass and a fail are wrong. benchmarks/calibration.py runs a larger grid."""

import numpy as np
import planted
import pyarrow as pa
import pytest
from planted import estimate_cluster_design_effect
from pytest import approx

import faircatch
from faircatch.stats.intervals import Rate

CHECK_MAX_RATES = [("recall_gap", 0.55), ("recall_gap", 0.99), ("false_alarm_ratio", 0.05), ("false_alarm_ratio", 0.5)]


@pytest.mark.parametrize(("check", "max_rate"), CHECK_MAX_RATES)
@pytest.mark.parametrize("group_count", [2, 3, 4, 5])
def test_wrong_verdict_rate_is_within_alpha_for_independent_rows(check, max_rate, group_count):
    for first_size, other_size in [(1, 1), (1, 1_000), (6, 1_000), (40, 40), (1_000, 10), (1_000, 1_000)]:
        rates = planted.build_rates_at_limit(check, max_rate, group_count, low_group_count=group_count // 2)
        draws = planted.draw_independent_rates(rates, [first_size] + [other_size] * (group_count - 1), 400)
        assert max(planted.compute_verdict_shares(check, draws)) <= 0.07  # 5%, and two standard errors of 400 trials


@pytest.mark.parametrize(("check", "max_rate"), CHECK_MAX_RATES)
@pytest.mark.parametrize("size_distribution", planted.CLUSTER_SIZES)
def test_wrong_verdict_rate_is_within_alpha_for_clustered_rows(check, max_rate, size_distribution):
    for entity_counts, correlation in [((3, 200), 1), ((8, 8), 0.5), ((200, 200), 0.5), ((30, 30, 30, 30), 1)]:
        rates = planted.build_rates_at_limit(check, max_rate, len(entity_counts))
        draws = planted.draw_clustered_rates(rates, entity_counts, size_distribution, correlation, 600)
        assert max(planted.compute_verdict_shares(check, draws)) <= 0.05


def test_ignoring_design_effect_inflates_wrong_fail_rate():
    draws = planted.draw_clustered_rates([0.45, 0.55], (100, 100), "constant", 1, 600)
    assert planted.compute_verdict_shares("recall_gap", Rate.from_counts(draws.successes, draws.trials))[0] > 0.12


def test_equal_recalls_pass_with_1000_frauds_per_group():
    assert planted.compute_verdict_shares("recall_gap", planted.draw_independent_rates([0.8] * 3, 1_000, 500))[1] >= 0.9


def test_audit_intervals_use_entity_design_effects():
    generator = np.random.default_rng(0)
    entity_ids = np.repeat(np.arange(600), planted.CLUSTER_SIZES["lognormal"](generator, 600))
    group = entity_ids % 2
    is_fraud = generator.random(len(entity_ids)) < 0.5
    is_alert = generator.random(len(entity_ids)) < generator.beta(1, 1, 600)[entity_ids]
    table = pa.table({"g": group, "y": is_fraud, "d": is_alert, "who": pa.array(entity_ids, mask=entity_ids >= 550)})
    result = faircatch.audit(table, label="y", groups=["g"], decision="d", spec={"data": {"entity": "who"}})
    cluster_ids = np.where(entity_ids >= 550, 600 + np.arange(len(entity_ids)), entity_ids)
    for code, outcome in enumerate(result.fairness["g"].groups):
        for estimate, is_success, is_trial in [
            (outcome.recall, is_alert, is_fraud),
            (outcome.false_alarm_rate, is_alert, ~is_fraud),
            (outcome.precision, is_fraud, is_alert),
            (outcome.alert_rate, is_alert, True),
            (result.proxies["g"].groups[code].fraud_rate, is_fraud, True),
        ]:
            row_mask = (group == code) & is_trial
            successes = np.bincount(cluster_ids, row_mask & is_success)
            trials = np.bincount(cluster_ids, row_mask)
            (design_effect,) = estimate_cluster_design_effect(successes, trials, np.zeros(len(successes), int), 1)
            expected = Rate.from_counts(successes.sum(), trials.sum(), design_effect).compute_interval().to_estimate()
            assert estimate.to_dict() == approx(expected.to_dict())


@pytest.mark.parametrize(("fraud_count", "cluster_size"), [(10, 1), (300, 1), (40, 5)])
def test_paired_intervals_have_nominal_coverage(fraud_count, cluster_size):
    assert planted.measure_paired_coverage(fraud_count, cluster_size, 1_000).min() >= 0.93


def test_large_entities_with_independent_rows_give_conclusive_verdict():
    generator = np.random.default_rng(0)
    customer_ids = np.arange(200_000) % 2_000
    group = customer_ids < 1_000
    is_fraud = generator.random(200_000) < 0.01
    is_alert = generator.random(200_000) < np.where(is_fraud, 0.8, np.where(group, 0.001, 0.004))
    table = pa.table({"who": customer_ids, "g": group, "y": is_fraud, "d": is_alert})
    checks = faircatch.audit(table, label="y", groups=["g"], decision="d", entity="who").fairness["g"].checks
    assert checks.false_alarm_ratio.verdict == "fail"
    assert checks.false_alarm_ratio.high < 0.45
