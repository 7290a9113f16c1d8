"""A model's own decision threshold is the default operating point, so that alerts equal its `predict`."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from external_models import ROW_COUNT, assert_alerts, build_rows, create_catboost, run_audit, save_model, select_inputs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import faircatch

ROWS = build_rows(0)
INPUTS = select_inputs(ROWS)
# Ten neighbours give many scores that equal the threshold.
MODELS = {
    "fixed": FixedThresholdClassifier(KNeighborsClassifier(10), threshold=0.3),
    "legitimate pos_label": FixedThresholdClassifier(KNeighborsClassifier(10), threshold=0.7, pos_label=0),
    "tuned": TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=10),
    "nested": GridSearchCV(
        make_pipeline(StandardScaler(), FixedThresholdClassifier(LinearSVC(), pos_label=0)),
        {"fixedthresholdclassifier__threshold": [0.4]},
        cv=2,
    ),
    "auto": FixedThresholdClassifier(LogisticRegression()),
    "decision_function": FixedThresholdClassifier(
        LogisticRegression(), threshold=-0.5, response_method="decision_function"
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_alerts_equal_predict(name):
    model = MODELS[name].fit(INPUTS, ROWS.y)
    result = run_audit(ROWS, model)
    assert_alerts(result, ROWS, model.predict(INPUTS) == 1)
    assert result.model.roc_auc > 0.7


def test_alerts_equal_predict_with_named_classes():
    rows = ROWS.assign(y=ROWS.y.map({1: "fraud", 0: "legit"}))
    model = FixedThresholdClassifier(KNeighborsClassifier(10), threshold=0.7).fit(INPUTS, rows.y)
    assert_alerts(run_audit(rows, model, positive="fraud"), ROWS, model.predict(INPUTS) == "fraud")


def test_float32_ties_follow_predict():
    estimator = xgboost.XGBClassifier(n_estimators=1, max_depth=2).fit(INPUTS, ROWS.y)
    threshold = float(np.median(estimator.predict_proba(INPUTS)[:, 1])) + 1e-10
    model = FixedThresholdClassifier(FrozenEstimator(estimator), threshold=threshold)
    assert_alerts(run_audit(ROWS, model), ROWS, model.predict(INPUTS) == 1)


def test_catboost_probability_threshold_excludes_ties(tmp_path):
    model = create_catboost(iterations=1).fit(INPUTS, ROWS.y)
    model.set_probability_threshold(float(model.predict_proba(INPUTS)[0, 1]))
    for model_argument in (model, save_model(model, tmp_path)):
        assert_alerts(run_audit(ROWS, model_argument), ROWS, model.predict(INPUTS) == 1)


@pytest.mark.parametrize("name", ["fixed", "decision_function"])
def test_threshold_option_overrides_model_threshold(name):
    model = MODELS[name].fit(INPUTS, ROWS.y)
    assert_alerts(run_audit(ROWS, model, threshold=0.6), ROWS, model.predict_proba(INPUTS)[:, 1] >= 0.6)


def test_compare_uses_incumbent_threshold_and_reports_challenger_threshold():
    incumbent, challenger = (MODELS[name].fit(INPUTS, ROWS.y) for name in ("fixed", "auto"))
    result = faircatch.compare(ROWS, label="y", groups=["g"], model=[incumbent, challenger])
    assert result.comparison.incumbent.model.alerts == incumbent.predict(INPUTS).sum()
    (finding,) = (finding for finding in result.findings if finding.code == "other-threshold")
    assert f"0.5 gives {challenger.predict(INPUTS).sum()} " in finding.message


def test_monitor_uses_model_threshold():
    model = MODELS["fixed"].fit(INPUTS, ROWS.y)
    rows = ROWS.assign(time=pd.date_range("2025-01-01", periods=ROW_COUNT, freq="3h"))
    result = faircatch.monitor(rows, label="y", groups=["g"], time="time", since="2025-02-01", model=model)
    assert result.monitoring.threshold == 0.3
