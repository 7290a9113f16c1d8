"""Tests on unmodified public data sets."""

import numpy as np
import pandas as pd
import pytest
from loading import load_table

import faircatch


@pytest.mark.parametrize(
    ("name", "options", "expected_counts"),
    [
        ("excel_sci_numbers_crlf.csv", {}, (7_557, 617, 0)),
        ("paysim_course.xlsx", {}, (11_142, 1_142, 0)),
        ("unnamed_empty_first_column.csv", {}, (1_000, 282, 0)),
        ("blanks_and_altered_labels.csv", {}, (1_904, 477, 96)),
        ("semicolon_word_labels.csv", {"label": "is_fradulent", "positive": "fraudulent"}, (3_075, 448, 0)),
        ("taiwan_bom_two_header_rows.csv", {"label": "default payment next month"}, (30_000, 6_636, 0)),
    ],
)
def test_row_and_fraud_counts_match_expected(real_data, name, options, expected_counts):
    data = load_table(real_data / "wild" / name, **{"label": None} | options).data
    assert (data.rows, data.frauds, data.rows_left_out) == expected_counts


def test_blank_balances_form_missing_group(real_data):
    groups = load_table(real_data / "wild/blanks_and_altered_labels.csv", label=None).groups
    assert groups["balance_group"]["(missing)"][0] == 4


def test_proxy_detection_does_not_require_feature_columns(real_data):
    data = faircatch.detect_proxies(real_data / "wild/missing_newbalanceOrig_tiny.csv").data
    assert (data.rows, data.frauds) == (5, 2)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("semicolon_word_labels.csv", ["--label", "is_fradulent"], '"fraudulent" and "non-fraudulent"'),
        ("taiwan_bom_two_header_rows.csv", ["--label", "Y"], "--header-row 2"),
        ("missing_newbalanceOrig_tiny.csv", [], "newbalanceOrig, balance_diff_orig and orig_balance_zeroed"),
        ("fraud_only_one_class.csv", [], "no legitimate rows"),
        ("no_header.csv", [], "the first line is data, not column names"),
        ("lfs_pointer.csv", [], "version https://git-lfs.github.com/spec/v1"),
    ],
)
def test_invalid_dataset_exits_2_with_cause(real_data, cli, name, flags, message):
    run = cli("features", real_data / "wild" / name, *flags)
    assert run.code == 2
    assert message in run.err


def test_claims_dataset_excludes_only_identifier_column(real_data):
    table = load_table(real_data / "fraud_oracle.csv", label="FraudFound_P", groups=["Sex"])
    assert table.groups == {"Sex": {"Female": (2_420, 105), "Male": (13_000, 818)}}
    assert table.excluded == {"PolicyNumber": "identifier"}
    assert len(table.features) == 30


def test_paysim_features_equal_pandas_and_the_published_sums(real_data, tmp_path):
    faircatch.audit_features(real_data / "paysim_sample.csv", write=tmp_path / "features.parquet")
    features = pd.read_parquet(tmp_path / "features.parquet")
    rows = pd.read_csv(real_data / "paysim_sample.csv")
    type_codes = {"CASH_IN": 0, "CASH_OUT": 1, "DEBIT": 2, "PAYMENT": 3, "TRANSFER": 4}
    amount_ratio = (rows.amount / (rows.oldbalanceOrg + 1e-6)).where(rows.oldbalanceOrg > 0, 0)
    expected = {
        "step": (rows.step, 33_813_042),
        "type_encoded": (rows.type.map(type_codes), 236_764),
        "amount": (rows.amount, 34_740_267_880.49),
        "hour_of_day": (rows.step % 24, 2_031_522),
        "oldbalanceOrg": (rows.oldbalanceOrg, 117_865_725_542.05),
        "newbalanceOrig": (rows.newbalanceOrig, 108_842_660_253.16),
        "oldbalanceDest": (rows.oldbalanceDest, 143_621_572_599.96),
        "newbalanceDest": (rows.newbalanceDest, 165_451_651_783.01),
        "balance_diff_orig": (rows.oldbalanceOrg - rows.newbalanceOrig, 9_023_065_288.89),
        "balance_diff_dest": (rows.newbalanceDest - rows.oldbalanceDest, 21_830_079_183.05),
        "amount_to_orig_balance": (amount_ratio, 9_344_840.43),
        "orig_balance_zeroed": (rows.newbalanceOrig == 0, 79_807),
        "dest_balance_zeroed": (rows.oldbalanceDest == 0, 58_807),
        "isFraud": (rows.isFraud, 8_213),
    }
    assert list(features) == list(expected)
    for name, (expected_values, expected_sum) in expected.items():
        np.testing.assert_array_equal(features[name].to_numpy(float), expected_values.to_numpy(float), err_msg=name)
        assert features[name].sum() == pytest.approx(expected_sum, abs=0.01)
