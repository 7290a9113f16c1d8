"""Trains other tools' group-blind models with equal false-alarm rates: `mitigation.py TOOL SPLIT.npz OUT.npz`.

OUT.npz has the scores of the test rows for each hyperparameter setting, and the CPU seconds of the whole search.
"""

import sys
import time

import numpy as np

TREE_PARAMETERS = {"n_estimators": 100, "max_depth": 4, "learning_rate": 0.1, "n_jobs": 1}


def create_classifier():
    from xgboost import XGBClassifier

    return XGBClassifier(**TREE_PARAMETERS)


def train_fairgbm(x, y, group, alert_rate):
    """Yield a scoring function for each of ten learning rates of FairGBM's Lagrange multipliers."""
    from fairgbm import FairGBMClassifier

    constraints = {"global_constraint_type": "FPR,FNR", "global_target_fpr": 0.8 * alert_rate, "global_target_fnr": 0.6}
    for learning_rate in np.geomspace(0.01, 5, 10):
        model = FairGBMClassifier(
            constraint_type="FPR", multiplier_learning_rate=learning_rate, verbose=-1, **constraints, **TREE_PARAMETERS
        )
        model.fit(x, y, constraint_group=group)
        yield lambda rows, model=model: model.predict_proba(rows)[:, -1]


def train_fairlearn(x, y, group, alert_rate):
    """Yield the scoring function of ExponentiatedGradient, with the error costs that `alert_rate` implies.

    The score is the ensemble's weighted vote, with ties broken by the unconstrained model.
    """
    from fairlearn.reductions import ErrorRate, ExponentiatedGradient, FalsePositiveRateParity

    baseline = create_classifier().fit(x, y)
    threshold = float(np.quantile(baseline.predict_proba(x)[:, 1], 1 - alert_rate))
    constraint = FalsePositiveRateParity(difference_bound=alert_rate / 20)
    objective = ErrorRate(costs={"fp": threshold, "fn": 1 - threshold})
    model = ExponentiatedGradient(create_classifier(), constraint, objective=objective)
    model.fit(x, y, sensitive_features=group)
    yield lambda rows: model._pmf_predict(rows)[:, 1] + 1e-6 * baseline.predict_proba(rows)[:, 1]


def train_oxonfair(x, y, group, alert_rate):
    """Yield the scoring function of OxonFair with inferred groups, with the error costs that `alert_rate` implies."""
    from oxonfair import FairPredictor, group_metrics
    from oxonfair.utils.group_metric_classes import Utility

    baseline = create_classifier().fit(x, y)
    group_classifier = create_classifier().fit(x, group)
    threshold = float(np.quantile(baseline.predict_proba(x)[:, 1], 1 - alert_rate))
    model = FairPredictor(baseline, {"data": x, "target": y, "groups": group}, inferred_groups=group_classifier)
    model.fit(Utility([0, threshold, 1 - threshold, 0], "cost"), group_metrics.false_pos_rate.ratio, 0.95)
    yield lambda rows: model.predict_proba({"data": rows})[:, 1]


# The keys are also module names.
TRAINERS = {"fairgbm": train_fairgbm, "fairlearn": train_fairlearn, "oxonfair": train_oxonfair}

if __name__ == "__main__":
    train_models = TRAINERS[sys.argv[1]]
    split = np.load(sys.argv[2])
    training_arrays = [split[name] for name in ("x", "y", "group")]
    alert_rate = float(split["alert_rate"])
    __import__(sys.argv[1])  # Excludes the import from the timing.
    start_time = time.process_time()
    scorers = list(train_models(*training_arrays, alert_rate))
    seconds = time.process_time() - start_time
    np.savez(sys.argv[3], scores=[scorer(split["test_x"]) for scorer in scorers], seconds=seconds)
