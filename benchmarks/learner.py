"""Compares the standard model with default LightGBM on real data, and counts its verdicts over seeds.

Prints a Markdown table.
Usage: python benchmarks/learner.py DIRECTORY, which contains the public data sets that `load_datasets` reads.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, cross_val_predict

import faircatch

SEED_COUNT = 10


def load_datasets(directory):
    """Yield the name, rows, label column and audit options of each data set in `directory`."""
    paysim = pd.read_csv(directory / "paysim_sample.csv")
    yield "PaySim sample", paysim, "isFraud", {"spec": "paysim", "legit_weight": 50.3108}
    yield "Vehicle claims", pd.read_csv(directory / "fraud_oracle.csv"), "FraudFound_P", {"groups": ["Sex"]}
    compas = pd.read_csv(directory / "compas_for_aequitas.csv")
    yield "COMPAS", compas, "label_value", {"groups": ["sex"], "exclude": ["score"]}
    yield "ACS income", pd.read_parquet(directory / "acs_income.parquet"), "PINCP", {"groups": ["race"]}
    credit = pd.read_csv(directory / "wild" / "taiwan_bom_two_header_rows.csv", header=1)
    yield "Taiwan credit", credit, credit.columns[-1], {"groups": ["SEX"]}
    transactions = pd.read_parquet(directory / "cards" / "transactions.parquet")
    customers = pd.read_csv(directory / "cards" / "customers.csv")
    yield "Cards", transactions.merge(customers), "is_fraud", {"groups": ["gender"]}


def compute_lightgbm_precision(rows, label, options, entity):
    """Return LightGBM's out-of-fold average precision on faircatch's features of `rows`, with folds by `entity`."""
    with tempfile.TemporaryDirectory() as directory:
        features_path = Path(directory) / "features.parquet"
        faircatch.audit_features(rows, label=label, write=features_path, **options)
        features = pd.read_parquet(features_path)
    labels = features.pop(label)
    clusters = rows[entity] if entity else np.arange(len(rows))
    folds = GroupKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(
        LGBMClassifier(verbose=-1), features.to_numpy(float), labels, groups=clusters, cv=folds, method="predict_proba"
    )
    weights = np.where(labels, 1, options.get("legit_weight", 1))
    return average_precision_score(labels, scores[:, 1], sample_weight=weights)


def find_lowest_recall(result):
    """Return the lowest recall of any group in the audit `result`."""
    groups = [group for fairness in result.fairness.values() for group in fairness.groups]
    return min(group.recall.value for group in groups if group.recall.value is not None)


def format_range(values):
    return f"{min(values):.3f}–{max(values):.3f}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"| Table | Average precision, {SEED_COUNT} seeds | Default LightGBM | Worst group's recall | Verdicts |")
    print("|---|---|---|---|---|")
    for name, rows, label, options in load_datasets(Path(sys.argv[1])):
        results = [
            faircatch.audit(rows, label=label, seed=seed, remedies=False, **options) for seed in range(SEED_COUNT)
        ]
        precision_range = format_range([result.model.average_precision for result in results])
        recall_range = format_range([find_lowest_recall(result) for result in results])
        lightgbm_precision = compute_lightgbm_precision(rows, label, options, results[0].data.entity)
        verdict_counts = Counter(result.verdict for result in results)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts.items())
        print(f"| {name} | {precision_range} | {lightgbm_precision:.3f} | {recall_range} | {verdicts} |", flush=True)
