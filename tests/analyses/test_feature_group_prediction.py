import numpy as np
import pyarrow as pa
import pytest
from planted import generate_joint_proxy_rows, get_finding_codes
from pytest import approx

import faircatch


def run_feature_audit(table, **options):
    return faircatch.audit_features(table, label="y", groups=["g"], **options)


def test_paysim_features_predict_expected_groupings(paysim_audit):
    features_by_name = {feature.name: feature for feature in paysim_audit.features.used}
    assert features_by_name["oldbalanceOrg"].reveals["balance_group"] >= 0.99
    assert features_by_name["type_encoded"].reveals["tx_type_group"] == 1
    ratio = features_by_name["amount_to_orig_balance"]
    assert ratio.reveals["balance_group"] >= 0.8
    assert (ratio.constant_in["balance_group"], ratio.leaks) == (("Low-Balance",), True)
    assert "reveals balance_group" in ratio.risk_answer
    assert features_by_name["hour_of_day"].revealed == ()
    assert paysim_audit.features.fraud_only_stretches == ()


@pytest.mark.parametrize("kind", ["xor", "sum", "difference"])
def test_joint_proxy_of_two_uninformative_columns_is_detected(kind):
    result = run_feature_audit(generate_joint_proxy_rows(kind))
    assert max(feature.reveals["g"] for feature in result.features.used) < 0.6
    assert result.features.together["g"].together > 0.9
    assert get_finding_codes(result) == {("feature-reveals-group", "g")}


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_noise_features_do_not_predict_group(row_count):
    result = run_feature_audit(generate_joint_proxy_rows("none", row_count=row_count))
    accuracies = [result.features.together["g"].together, *(feature.reveals["g"] for feature in result.features.used)]
    assert accuracies == approx([0.5] * 9, abs=2 / np.sqrt(row_count))
    assert get_finding_codes(result) == set()


def test_narrow_fraud_only_value_range_is_label_leak():
    random = np.random.default_rng(0)
    is_fraud = np.arange(40_000) < 200
    spike = np.where(is_fraud, random.normal(0.3, 1e-4, 40_000), random.normal(size=40_000))
    table = pa.table({"y": is_fraud, "g": ["a", "b"] * 20_000, "spike": spike, "fair": random.normal(2 * is_fraud)})
    assert get_finding_codes(run_feature_audit(table)) == {("label-leak", "spike")}


def test_oversampled_frauds_are_reweighted_in_group_prediction():
    """Feature `x` separates the groups only among frauds, which are 1% of the weighted population."""
    random = np.random.default_rng(0)
    is_fraud = np.arange(8_000) < 6_000
    group = np.arange(8_000) % 2
    table = pa.table({"y": is_fraud, "g": group, "x": random.normal(is_fraud * (20 * group - 10))})
    assert run_feature_audit(table).features.used[0].reveals["g"] > 0.85
    assert run_feature_audit(table, legit_weight=300).features.used[0].reveals["g"] < 0.55


def test_fraud_only_time_range_is_label_leak(real_data):
    result = faircatch.audit_features(real_data / "wild" / "paysim_course.xlsx")
    assert [interval.column for interval in result.features.fraud_only_stretches] == ["step"]
    assert ("label-leak", "step") in get_finding_codes(result)


@pytest.mark.parametrize("appended", [True, False])
def test_appended_frauds_are_reported_as_fraud_only_range(appended):
    random = np.random.default_rng(0)
    is_fraud = np.arange(3_000) >= 2_700
    table = pa.table({"y": is_fraud if appended else random.permutation(is_fraud), "step": np.arange(3_000) // 10})
    intervals = run_feature_audit(table.append_column("g", pa.array(["a", "b"] * 1_500))).features.fraud_only_stretches
    assert [(interval.start, interval.end, interval.frauds) for interval in intervals] == [
        ("270", "299", 300)
    ] * appended
