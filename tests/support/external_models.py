"""Helpers that assert that an audit of an external model matches that model's own output."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import log_loss, roc_auc_score

import faircatch

ROW_COUNT = 600


def build_rows(seed, build_column=lambda level: level * 10):
    """Return rows whose label `y` depends on `amount` and on `kind`, which `build_column` makes from levels 0 to 2."""
    generator = np.random.default_rng(seed)
    level = generator.integers(0, 3, ROW_COUNT)
    group = generator.integers(0, 2, ROW_COUNT)
    amount = generator.normal(size=ROW_COUNT)
    is_fraud = amount + 1.2 * np.array([1, 2, 0])[level] + generator.normal(size=ROW_COUNT) > 2
    columns = {"amount": (amount - group).round(2), "kind": build_column(level), "g": group, "y": is_fraud.astype(int)}
    return pd.DataFrame(columns)


def select_inputs(rows):
    return rows.drop(columns=["g", "y"])


def create_catboost(class_name="CatBoostClassifier", **parameters):
    """Return a small untrained CatBoost model of `class_name`, or skip the test if CatBoost is not installed."""
    model_class = getattr(pytest.importorskip("catboost"), class_name)
    defaults = {"iterations": 8, "learning_rate": 0.5, "depth": 3, "thread_count": 1}
    return model_class(verbose=False, allow_writing_files=False, **defaults | parameters)


def save_model(model, directory):
    """Return the path of `model` saved in its library's own format."""
    path = directory / ("model.json" if hasattr(model, "get_booster") else "model")
    getattr(model, "booster_", model).save_model(str(path))
    return path


def write_rows(rows, directory, file_format):
    """Return `rows` as a "frame", or the path of a "csv" or "parquet" file."""
    if file_format == "frame":
        return rows
    path = directory / f"rows.{file_format}"
    getattr(rows, f"to_{file_format}")(path, index=False)
    return path


def run_audit(data, model, **options):
    return faircatch.audit(data, model=model, label="y", groups=["g"], remedies=False, **options)


def assert_alerts(result, rows, alerts):
    """Assert that each group's TP and FP counts in `result` match the mask `alerts` on `rows`."""
    for group in result.fairness["g"].groups:
        alert_labels = rows.y[(rows.g == int(group.name)) & alerts]
        assert (group.tp, group.fp) == (alert_labels.sum(), (1 - alert_labels).sum())


def assert_scores(data, model, rows, scores, **options):
    """Audit `model` on `data`, and compare alerts, ranking, log loss and explanation with `scores` for `rows`."""
    scores = np.asarray(scores, float)
    distinct_scores = np.unique(scores.round(5))
    threshold = float(distinct_scores[len(distinct_scores) // 2 - 1 :][:2].mean())
    result = run_audit(data, model, threshold=threshold, **options)

    assert_alerts(result, rows, scores >= threshold)
    assert result.model.roc_auc == pytest.approx(roc_auc_score(rows.y, scores), abs=1e-5)
    log_odds = scores
    if scores.min() > 0 and scores.max() < 1:
        assert result.model.log_loss == pytest.approx(log_loss(rows.y, scores), rel=1e-5)
        log_odds = logit(scores)
    explanation = result.explanation["g"]
    if explanation.margin_gap is not None:
        names = (explanation.best_group, explanation.worst_group)
        best_mean, worst_mean = (log_odds[(rows.y == 1) & (rows.g == int(name))].mean() for name in names)
        assert explanation.margin_gap == pytest.approx(best_mean - worst_mean, abs=1e-3)
    return result
