"""Runs the published PaySim audit's method, with the libraries that it used: `recipe.py JOB FILE [OUT] [MODEL]`.

Each job does the work of the faircatch command of that name and imports only what it needs.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from timing import time_call

BIN_EDGES = [float("-inf"), 0, 50_397, float("inf")]
TRANSACTION_TYPES = ["CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER"]


def read_table(path):
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)


def build_groupings(table):
    return {
        "tx_type_group": table["type"].apply(lambda name: "CASH_OUT" if name == "CASH_OUT" else "OTHER"),
        "balance_group": pd.cut(table["oldbalanceOrg"], BIN_EDGES, labels=["Low", "Mid", "High"]),
    }


def run_chi_square_tests(groupings, labels):
    from scipy.stats import chi2_contingency

    return [chi2_contingency(pd.crosstab(grouping, labels)) for grouping in groupings.values()]


def encode_types(transaction_types):
    from sklearn.preprocessing import LabelEncoder

    return LabelEncoder().fit_transform(transaction_types)


def build_features(table, type_codes):
    """Return the published features of `table`. `type_codes` is its encoded transaction type."""
    old_balance = table["oldbalanceOrg"]
    new_balance = table["newbalanceOrig"]
    features = table[["step", "amount", "oldbalanceOrg", "newbalanceOrig", "oldbalanceDest", "newbalanceDest"]].copy()
    features["type_encoded"] = type_codes
    features["hour_of_day"] = table["step"] % 24
    features["balance_diff_orig"] = old_balance - new_balance
    features["balance_diff_dest"] = table["newbalanceDest"] - table["oldbalanceDest"]
    features["amount_to_orig_balance"] = (table["amount"] / (old_balance + 1e-6)).where(old_balance > 0, 0)
    features["orig_balance_zeroed"] = (new_balance == 0).astype(int)
    features["dest_balance_zeroed"] = (table["oldbalanceDest"] == 0).astype(int)
    return features


def detect_proxies(table):
    run_chi_square_tests(build_groupings(table), table["isFraud"])


def write_features(table, output_path):
    features = build_features(table, encode_types(table["type"]))
    features.assign(**build_groupings(table), isFraud=table["isFraud"]).to_parquet(output_path)


def write_scores(table, output_path, model_directory):
    """Write `table` to `output_path` with the scores and alerts of the faircatch model in `model_directory`."""
    import xgboost
    from scipy.special import expit

    manifest = json.loads(Path(model_directory, "manifest.json").read_text())
    features = build_features(table, pd.Categorical(table["type"], TRANSACTION_TYPES).codes)[manifest["features"]]
    booster = xgboost.Booster(model_file=Path(model_directory, "booster.json"))
    margins = booster.inplace_predict(features, predict_type="margin")
    scores = expit(margins + manifest["log_odds_correction"])
    scored_table = table.assign(score=scores, alert=(scores >= manifest["threshold"]).astype(int))
    if output_path.endswith(".parquet"):
        scored_table.to_parquet(output_path)
    else:
        scored_table.to_csv(output_path, index=False)


def run_audit(table):
    """Run the full method on `table`: chi-square tests, SMOTE, XGBoost, Fairlearn's metrics and SHAP."""
    import fairlearn.metrics
    import shap
    from imblearn.over_sampling import SMOTE
    from sklearn.model_selection import train_test_split
    from xgboost import XGBClassifier

    groupings = build_groupings(table)
    labels = table["isFraud"]
    run_chi_square_tests(groupings, labels)
    features = build_features(table, encode_types(table["type"]))
    train_features, test_features, train_labels, test_labels = train_test_split(
        features, labels, test_size=0.2, stratify=labels, random_state=42
    )
    resampled_data = SMOTE(sampling_strategy=0.1, random_state=42).fit_resample(train_features, train_labels)
    model = XGBClassifier(n_estimators=300, max_depth=6, learning_rate=0.1, scale_pos_weight=10).fit(*resampled_data)
    predictions = model.predict(test_features)
    for grouping in groupings.values():
        test_groups = grouping.loc[test_features.index].astype(str)
        fairlearn.metrics.demographic_parity_difference(test_labels, predictions, sensitive_features=test_groups)
        fairlearn.metrics.equalized_odds_difference(test_labels, predictions, sensitive_features=test_groups)
    shap.TreeExplainer(model).shap_values(test_features.sample(min(2_000, len(test_features)), random_state=42))


JOBS = {"proxies": detect_proxies, "features": write_features, "score": write_scores, "audit": run_audit}

if __name__ == "__main__":
    job_name, input_path, *job_arguments = sys.argv[1:]
    input_table = read_table(input_path)
    time_call(lambda: JOBS[job_name](input_table, *job_arguments))
