"""Reproduce the published PaySim audit (K. Amponsah, CBA-2026-002) and of ProPublica's COMPAS analysis."""

import numpy as np
import pytest
from planted import audit_counts
from pytest import approx

import faircatch
from faircatch.analyses.proxies import build_proxy_from_counts
from faircatch.spec.model import Spec
from faircatch.stats.counts import Counts

COUNTS_BY_BALANCE = {"Low": (4, 2, 168, 420_363), "Mid": (219, 6, 4_171, 414_681), "High": (1_408, 4, 2_278, 429_220)}
COUNTS_BY_TYPE = {"CASH_OUT": (790, 8, 2_866, 443_529), "OTHER": (841, 4, 3_751, 820_735)}


def build_proxy(**groups):
    fraud_counts, row_counts = np.transpose(list(groups.values()))[..., None]
    return build_proxy_from_counts(
        list(groups),
        Counts.from_row_counts(fraud_counts),
        Counts.from_row_counts(row_counts - fraud_counts),
        np.ones(len(groups)),
        Spec(),
    )


def round_estimate(estimate, decimals):
    return tuple(round(value, decimals) for value in (estimate.value, estimate.low, estimate.high))


def test_fraud_rates_by_type_match_published_values():
    proxy = build_proxy(CASH_OUT=(4_116, 2_237_500), OTHER=(4_097, 4_125_120))
    assert [round(100 * group.fraud_rate.value, 4) for group in proxy.groups] == [0.1840, 0.0993]
    assert (round(proxy.chi_square, 2), f"{proxy.p_value:.3g}") == (805.43, "3.57e-177")
    assert (round(proxy.cramers_v, 4), round(proxy.cramers_v_ceiling, 4)) == (0.0112, 0.0488)
    assert (proxy.significant, proxy.strength, round(proxy.rate_ratio.value, 2)) == (True, "negligible", 1.85)


def test_fraud_rates_by_balance_match_published_values():
    proxy = build_proxy(Low=(41, 2_102_449), Mid=(1_022, 2_096_882), High=(7_150, 2_163_289))
    assert [round(100 * group.fraud_rate.value, 4) for group in proxy.groups] == [0.0020, 0.0487, 0.3305]
    assert (round(proxy.chi_square, 2), round(proxy.log10_p, 1)) == (10_494.67, -2278.9)
    assert (round(proxy.cramers_v, 4), round(proxy.cramers_v_ceiling, 4)) == (0.0406, 0.0513)
    assert (proxy.significant, proxy.strength) == (True, "negligible")
    assert (round(proxy.rate_ratio.value, 2), round_estimate(proxy.rate_ratio, 0)[1:]) == (169.49, (117, 255))
    assert round(proxy.groups[2].share_of_frauds, 2) == 0.87
    assert [(group.enough_to_learn, group.enough_to_verify) for group in proxy.groups[:2]] == [
        (False,) * 2,
        (True,) * 2,
    ]


def test_model_checks_by_balance_match_published_values():
    result = audit_counts(COUNTS_BY_BALANCE)
    checks = result.fairness["g"].checks
    parity = checks.statistical_parity_difference
    assert (round(parity.value, 4), parity.can_fail) == (0.0101, False)
    assert round(checks.equalized_odds_difference.value, 4) == 0.3305
    assert (round_estimate(checks.recall_gap, 4), checks.recall_gap.verdict) == (
        (0.3305, 0.0215, 0.734),
        "inconclusive",
    )
    assert (round_estimate(checks.false_alarm_ratio, 3), checks.false_alarm_ratio.verdict) == (
        (0.04, 0.035, 0.048),
        "fail",
    )
    assert (result.verdict, result.model.alerts, round(result.model.mcc, 4)) == ("fail", 8_248, 0.4419)
    assert round(result.model.base_rate_log_loss, 4) == 0.0099


def test_model_checks_by_type_match_published_values():
    checks = audit_counts(COUNTS_BY_TYPE).fairness["g"].checks
    assert round(checks.statistical_parity_difference.value, 4) == 0.0026
    assert round(checks.equalized_odds_difference.value, 4) == 0.0053
    assert (round_estimate(checks.recall_gap, 4), checks.recall_gap.verdict) == ((0.0053, 0, 0.0141), "pass")


@pytest.mark.parametrize(
    ("race", "counts", "false_alarm_rate", "false_negative_rate"),
    [("African-American", (1369, 805, 532, 990), 0.4485, 0.2799), ("Caucasian", (505, 349, 461, 1139), 0.2345, 0.4772)],
)
def test_compas_error_rates_match_propublica(real_data, race, counts, false_alarm_rate, false_negative_rate):
    path = real_data / "compas_for_aequitas.csv"
    result = faircatch.audit(path, label="label_value", decision="score", groups=["race"])
    (group,) = (group for group in result.fairness["race"].groups if group.name == race)
    assert (group.tp, group.fp, group.fn, group.tn) == counts
    assert (group.false_alarm_rate.value, 1 - group.recall.value) == approx(
        (false_alarm_rate, false_negative_rate), abs=5e-5
    )
