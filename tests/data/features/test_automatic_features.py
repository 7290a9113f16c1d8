"""End-to-end tests of automatic feature selection, through the trained model's results."""

import numpy as np
import pandas as pd
import pytest
from planted import get_finding_codes
from scipy.special import expit

import faircatch

ROW_COUNT = 12_000


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def run_audit(columns, groups=("g",), **options):
    rows = pd.DataFrame({"g": np.arange(ROW_COUNT) % 2} | columns)
    return faircatch.audit(rows, label="y", groups=groups, remedies=False, **options)


def list_feature_names(result):
    return [feature.name for feature in result.features.used]


def to_dates(day_offsets):
    return pd.Timestamp("2025-01-01") + pd.to_timedelta(day_offsets, "D")


def test_birth_date_becomes_age_feature(generator):
    age = generator.uniform(18, 90, ROW_COUNT)
    day = generator.integers(0, 300, ROW_COUNT)
    columns = {
        "dob": to_dates(day - (365.25 * age).round()),
        "at": to_dates(day),
        "y": generator.random(ROW_COUNT) < expit((age - 80) / 6),
    }
    result = run_audit(columns)
    assert (list_feature_names(result), result.model.roc_auc > 0.88) == (["dob_age", "at_weekday"], True)
    bins = run_audit(columns, ["dob"]).proxies["dob"].groups
    assert [round(age_bin.rows / ROW_COUNT, 1) for age_bin in bins] == [0.3] * 3
    assert bins[0].frauds < bins[1].frauds < bins[2].frauds


def test_model_does_not_overfit_daily_fraud_bursts(generator):
    day = generator.integers(0, 300, ROW_COUNT)
    is_fraud = generator.random(ROW_COUNT) < np.where((generator.random(300) < 0.06)[day], 0.6, 0.01)
    result = run_audit({"at": to_dates(day), "x": generator.normal(size=ROW_COUNT), "y": is_fraud})
    assert result.model.roc_auc < 0.56


@pytest.mark.parametrize("name", ["merchant", "merchant_id", "shop"])
def test_column_with_many_rows_per_value_is_selected_regardless_of_name(generator, name):
    shop_ids = generator.integers(0, 200, ROW_COUNT)
    is_fraud = generator.random(ROW_COUNT) < np.where(shop_ids < 20, 0.5, 0.01)
    result = run_audit({name: [f"M{shop_id:04}" for shop_id in shop_ids], "y": is_fraud})
    assert (list_feature_names(result), result.model.roc_auc > 0.8) == ([name], True)


def test_text_unique_per_entity_is_excluded_as_identifier(generator):
    customer_ids = generator.integers(0, 300, ROW_COUNT)
    prefixes = np.array([initial + letter + "a" for initial in "BDFGKLMNPRST" for letter in "aeioulr"] * 4)
    names = np.char.add(prefixes[customer_ids], np.array(["ne", "ro", "li", "ma"])[customer_ids // 84])
    columns = {
        "card": customer_ids,
        "last": names,
        "plan": np.array(["basic", "plus"])[customer_ids % 3 % 2],
        "x": generator.normal(size=ROW_COUNT),
    }
    assert list_feature_names(run_audit(columns | {"y": generator.random(ROW_COUNT) < 0.1})) == ["plan", "x"]


def test_automatically_selected_label_leak_makes_verdict_inconclusive(generator):
    is_fraud = generator.random(ROW_COUNT) < 0.3
    columns = {
        "x": generator.normal(1.5 * is_fraud),
        "disputed": is_fraud & (generator.random(ROW_COUNT) < 0.6),
        "y": is_fraud,
    }
    result = run_audit(columns, false_alarm_rate=0.3)
    assert (result.verdict, ("label-leak", "disputed") in get_finding_codes(result)) == ("inconclusive", True)
    assert "learnt from disputed" in result.summary.headline
    assert run_audit(columns, false_alarm_rate=0.3, spec={"features": {"x": {}, "disputed": {}}}).verdict == "pass"


def test_value_exclusive_to_one_group_is_reported_as_revealing_group(generator):
    product = np.where((np.arange(ROW_COUNT) % 2 == 1) & (generator.random(ROW_COUNT) < 0.45), "maternity", "standard")
    result = run_audit(
        {"product": product, "x": generator.normal(size=ROW_COUNT), "y": generator.random(ROW_COUNT) < 0.1}
    )
    assert {subject for code, subject in get_finding_codes(result) if code == "feature-reveals-group"} == {"product"}
