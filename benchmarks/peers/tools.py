"""Times other fairness tools on the most similar job: `tools.py JOB FILE`. Decision files have columns g, y and d."""

import sys

import pandas as pd
from timing import time_call


def build_oxonfair_proxies_call(path):
    from oxonfair import group_metrics
    from recipe import BIN_EDGES

    table = pd.read_csv(path, usecols=["type", "oldbalanceOrg", "isFraud"])
    label = table["isFraud"].to_numpy()

    def compute_metrics():
        balance_bins = pd.cut(table["oldbalanceOrg"], BIN_EDGES, labels=False)
        for codes in (balance_bins, (table["type"] == "CASH_OUT").astype(int)):
            group_metrics.pos_data_rate.per_group(label, label, codes.to_numpy())

    return compute_metrics


def build_oxonfair_decisions_call(path):
    from oxonfair import group_metrics

    table = pd.read_csv(path, usecols=["g", "y", "d"])

    def compute_metrics():
        columns = table["y"].to_numpy(), table["d"].to_numpy(), pd.factorize(table["g"])[0]
        for metric in (group_metrics.recall, group_metrics.false_pos_rate, group_metrics.pos_pred_rate):
            metric.per_group(*columns)

    return compute_metrics


def build_aequitas_decisions_call(path):
    from aequitas import Audit

    table = pd.read_csv(path, usecols=["g", "y", "d"]).rename(columns={"y": "label"})
    return lambda: Audit(table, score_column="d").audit()


def build_fairlearn_decisions_call(path):
    table = pd.read_csv(path, usecols=["g", "y", "d"])
    return lambda: _build_metric_frame(table)


def build_fairlearn_replicate_call(path):
    """Return a callable that computes one bootstrap replicate on the file at `path`. An interval needs hundreds."""
    table = pd.read_csv(path, usecols=["g", "y", "d"])
    return lambda: _build_metric_frame(table.sample(frac=1, replace=True, random_state=0))


def _build_metric_frame(table):
    from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate

    metrics = {"recall": true_positive_rate, "false_alarms": false_positive_rate, "alerts": selection_rate}
    return MetricFrame(metrics=metrics, y_true=table["y"], y_pred=table["d"], sensitive_features=table["g"])


CALL_BUILDERS = {
    "oxonfair_proxies": build_oxonfair_proxies_call,
    "oxonfair_decisions": build_oxonfair_decisions_call,
    "aequitas_decisions": build_aequitas_decisions_call,
    "fairlearn_decisions": build_fairlearn_decisions_call,
    "fairlearn_replicate": build_fairlearn_replicate_call,
}

if __name__ == "__main__":
    time_call(CALL_BUILDERS[sys.argv[1]](sys.argv[2]))
