"""Compares the `group-blind` remedy with other tools, using the same trees and splits. Prints a Markdown table.

Usage: python benchmarks/frontier.py DIRECTORY, which contains the public data sets that `load_datasets` reads.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from environments import SCRIPT_DIRECTORY, ensure_environment
from peers.mitigation import create_classifier
from sklearn.model_selection import train_test_split

import faircatch
from faircatch.analyses.remedies.group_blind import GroupBlindRemedy

SPLIT_COUNT = 3
PEER_ENVIRONMENTS = {"FairGBM": "fairgbm", "ExponentiatedGradient": "recipe", "OxonFair": "oxonfair"}


def load_datasets(directory):
    """Yield the name, features, labels, group codes and alert rate of each data set in `directory`."""
    claims = pd.read_csv(directory / "fraud_oracle.csv").query("Age > 0")
    features = claims.drop(columns=["FraudFound_P", "Age", "AgeOfPolicyHolder", "Sex", "PolicyNumber"])
    yield "Vehicle claims", features, claims.FraudFound_P, np.digitize(claims.Age, [31, 50]), 0.10
    credit = pd.read_csv(directory / "wild" / "taiwan_bom_two_header_rows.csv", header=1)
    education_codes = credit.EDUCATION.map({1: 0, 2: 1}).fillna(2).astype(int)
    features = credit.iloc[:, :-1].drop(columns=["ID", "EDUCATION"], errors="ignore")
    yield "Taiwan credit", features, credit.iloc[:, -1], education_codes, 0.15
    income = pd.read_parquet(directory / "acs_income.parquet")
    yield "ACS income", income.drop(columns=["PINCP", "race"]), income.PINCP, pd.factorize(income.race)[0], 0.05


def encode_features(features):
    """Return `features` as a float matrix, with ordinal codes for the non-numeric columns."""
    text_columns = features.select_dtypes(exclude="number")
    codes = {name: pd.factorize(text_columns[name], sort=True)[0] for name in text_columns}
    return features.assign(**codes).to_numpy(float)


def measure_cpu_time(call):
    """Return the result of `call` and its CPU seconds."""
    start_time = time.process_time()
    result = call()
    return result, time.process_time() - start_time


def run_faircatch(x, y, group, alert_rate, test_x):
    """Return (score arrays for `test_x`, CPU seconds) for the baseline and for the saved remedy, by model name.

    The remedy's time covers only its frontier search.
    """
    create_classifier().fit(x[:500], y[:500])  # Warm-up.
    baseline, fit_seconds = measure_cpu_time(lambda: create_classifier().fit(x, y))

    def build_scored_frame(matrix):
        return pd.DataFrame(matrix).add_prefix("x").assign(s=baseline.predict_proba(matrix)[:, 1])

    train_rows = build_scored_frame(x)
    test_rows = build_scored_frame(test_x)
    build_trial = GroupBlindRemedy.build_trial
    trial_seconds = []

    def build_timed_trial(*arguments):
        trial, seconds = measure_cpu_time(lambda: build_trial(*arguments))
        trial_seconds.append(seconds)
        return trial

    options = {"label": "y", "groups": ["g"], "score": "s", "alert_rate": alert_rate, "entity": False, "threads": 1}
    options["spec"] = {"limits": {"gates": ["false_alarm_ratio"]}}
    with tempfile.TemporaryDirectory() as directory, patch.object(GroupBlindRemedy, "build_trial", build_timed_trial):
        faircatch.audit(train_rows.assign(y=y, g=group.astype(str)), remedy="group-blind", out=directory, **options)
        adjusted_scores = faircatch.load_model(Path(directory, "model")).score(test_rows)["score"].to_numpy()
    return {"The plain model": ([test_rows.s], fit_seconds), "`group-blind`": ([adjusted_scores], sum(trial_seconds))}


def run_peer(peer, **split):
    """Return the test scores of `peer` on `split` for each hyperparameter setting, and its CPU seconds."""
    environment = PEER_ENVIRONMENTS[peer]
    tool = {"recipe": "fairlearn"}.get(environment, environment)
    with tempfile.TemporaryDirectory() as directory:
        split_path = Path(directory, "split.npz")
        scores_path = Path(directory, "scores.npz")
        np.savez(split_path, **split)
        interpreter = ensure_environment(environment, Path(".benchmarks"))
        command = [interpreter, SCRIPT_DIRECTORY / "mitigation.py", tool, split_path, scores_path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return np.load(scores_path)["scores"], float(np.load(scores_path)["seconds"])


def evaluate_scores(scores, y, group, alert_rate):
    """Return the recall and the min/max ratio of group false-alarm rates if the top `alert_rate` of `scores` alert."""
    alerts = pd.Series(scores).rank(method="first", ascending=False).to_numpy() <= alert_rate * len(y)
    false_alarm_rates = pd.Series(alerts[y == 0]).groupby(group[y == 0]).mean()
    return alerts[y == 1].mean(), false_alarm_rates.min() / false_alarm_rates.max()


def benchmark_dataset(name, features, labels, groups, alert_rate):
    """Print one table row per model for the data set `name`, averaged over SPLIT_COUNT train/test splits."""
    metrics_by_model = {}
    seconds_by_model = {}
    for seed in range(SPLIT_COUNT):
        arrays = encode_features(features), np.asarray(labels, int), np.asarray(groups)
        x, test_x, y, test_y, group, test_group = train_test_split(*arrays, test_size=0.4, random_state=seed)
        split = {"x": x, "y": y, "group": group, "alert_rate": alert_rate, "test_x": test_x}
        # With four groups, OxonFair's search had not finished after five minutes.
        peers = [peer for peer in PEER_ENVIRONMENTS if peer != "OxonFair" or group.max() < 3]
        results = run_faircatch(**split) | {peer: run_peer(peer, **split) for peer in peers}
        for model, (score_arrays, seconds) in results.items():
            metrics = [evaluate_scores(scores, test_y, test_group, alert_rate) for scores in score_arrays]
            metrics_by_model.setdefault(model, []).append(metrics)
            seconds_by_model.setdefault(model, []).append(seconds)
    for model, metrics in metrics_by_model.items():
        # Oracle selection on the test rows: the setting with the max recall that meets the limit, else the max ratio.
        recall, ratio = max(np.mean(metrics, axis=0), key=lambda means: (min(means[1], 0.8), means[0]))
        median_seconds = np.median(seconds_by_model[model])
        print(f"| {name} | {model} | {recall:.3f} | {ratio:.2f} | {median_seconds:.2f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("| Table | Model | Recall | False-alarm ratio | CPU seconds |\n|---|---|---|---|---|")
    for dataset in load_datasets(Path(sys.argv[1])):
        benchmark_dataset(*dataset)
