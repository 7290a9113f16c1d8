"""Runs hand-written Polars, with no validation, on a PaySim file: `polars_jobs.py JOB FILE [OUT] [MODEL]`."""

import json
import sys
from pathlib import Path

import polars as pl

TRANSACTION_TYPES = ["CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER"]
OLD_BALANCE = pl.col("oldbalanceOrg")
GROUPINGS = {
    "tx_type_group": pl.col("type") == "CASH_OUT",
    "balance_group": (OLD_BALANCE > 0).cast(pl.Int8) + (OLD_BALANCE > 50_397).cast(pl.Int8),
}
RAW_FEATURES = ["step", "amount", "oldbalanceOrg", "newbalanceOrig", "oldbalanceDest", "newbalanceDest"]
FEATURES = {name: pl.col(name) for name in RAW_FEATURES} | {
    "type_encoded": pl.col("type").cast(pl.Enum(TRANSACTION_TYPES)).to_physical(),
    "hour_of_day": pl.col("step") % 24,
    "balance_diff_orig": OLD_BALANCE - pl.col("newbalanceOrig"),
    "balance_diff_dest": pl.col("newbalanceDest") - pl.col("oldbalanceDest"),
    "amount_to_orig_balance": pl.when(OLD_BALANCE > 0).then(pl.col("amount") / (OLD_BALANCE + 1e-6)).otherwise(0),
    "orig_balance_zeroed": (pl.col("newbalanceOrig") == 0).cast(pl.Int8),
    "dest_balance_zeroed": (pl.col("oldbalanceDest") == 0).cast(pl.Int8),
}


def detect_proxies(table):
    from scipy.stats import chi2_contingency

    counts = table.group_by("isFraud", **GROUPINGS).len().collect(engine="streaming")
    for name in GROUPINGS:
        contingency_table = counts.pivot("isFraud", index=name, values="len", aggregate_function="sum")
        chi2_contingency(contingency_table.drop(name).fill_null(0).to_numpy())


def write_features(table, output_path):
    table.select("isFraud", **FEATURES, **GROUPINGS).sink_parquet(output_path, compression="snappy")


def write_scores(table, output_path, model_directory):
    """Write `table` to `output_path` with the scores and alerts of the faircatch model in `model_directory`."""
    from xgboost import Booster

    manifest = json.loads(Path(model_directory, "manifest.json").read_text())
    rows = table.collect()
    inputs = rows.select(FEATURES[name].cast(pl.Float32).alias(name) for name in manifest["features"])
    scores = Booster(model_file=Path(model_directory, "booster.json")).inplace_predict(inputs.to_numpy(order="c"))
    scored_rows = rows.with_columns(score=scores, alert=scores >= manifest["threshold"])
    if output_path.endswith(".parquet"):
        scored_rows.write_parquet(output_path, compression="snappy")
    else:
        scored_rows.write_csv(output_path)


JOBS = {"proxies": detect_proxies, "features": write_features, "score": write_scores}

if __name__ == "__main__":
    job_name, input_path, *job_arguments = sys.argv[1:]
    scan_table = pl.scan_parquet if input_path.endswith(".parquet") else pl.scan_csv
    JOBS[job_name](scan_table(input_path), *job_arguments)
