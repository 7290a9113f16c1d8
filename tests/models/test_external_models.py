"""Auditing an external model that is passed as a fitted object or a native file."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import faircatch

CHANNEL_CODES = {"web": 0, "app": 1, "agent": 2}


@pytest.fixture(scope="module")
def rows():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"x": generator.normal(size=4_000), "z": generator.normal(size=4_000)})
    table["channel"] = generator.choice(list(CHANNEL_CODES), 4_000)
    table["sex"] = generator.integers(0, 2, 4_000)
    return table.assign(y=(table.x - table.z + (table.channel == "web") + generator.normal(size=4_000) > 2).astype(int))


def train_booster(x, y, **options):
    return xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(x, y, enable_categorical=True), 8, **options)


def run_audit(rows, model, **options):
    return faircatch.audit(rows, model=model, label="y", groups=["sex"], threshold=0.5, remedies=False, **options)


def assert_scores_match(result, rows, scores):
    assert result.model.origin == "supplied"
    assert result.model.alerts == (scores >= 0.5).sum()
    assert result.model.roc_auc == pytest.approx(roc_auc_score(rows.y, scores))


def assert_margin_gap_matches(result, rows, margins):
    explanation = result.explanation["sex"]
    best_margin, worst_margin = (
        margins[(rows.y == 1) & (rows.sex == int(name))].mean()
        for name in (explanation.best_group, explanation.worst_group)
    )
    assert explanation.margin_gap == pytest.approx(best_margin - worst_margin, abs=1e-4)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_native_file_inputs_are_matched_by_name(rows, tmp_path, suffix):
    model = train_booster(rows[["z", "x"]], rows.y)
    model.save_model(tmp_path / f"model.{suffix}")
    result = run_audit(rows, tmp_path / f"model.{suffix}", out=tmp_path / "out")
    assert_scores_match(result, rows, model.inplace_predict(rows[["z", "x"]]))
    assert list(result.explanation["sex"].gap_by_feature) == ["z", "x"]
    assert not (tmp_path / "out" / "model").exists()


def test_category_codes_must_be_declared(rows):
    encoded_inputs = rows.assign(channel=rows.channel.map(CHANNEL_CODES))[["x", "channel"]]
    model = train_booster(encoded_inputs, rows.y)
    with pytest.raises(faircatch.DataError, match="never guessed"):
        run_audit(rows, model)
    spec = {"features": {"channel": {"categories": list(CHANNEL_CODES)}}}
    assert_scores_match(run_audit(rows, model, spec=spec), rows, model.inplace_predict(encoded_inputs))
    assert model.feature_names == ["x", "channel"]


def test_stored_categories_are_used_and_conflicting_declaration_is_rejected(rows):
    x = rows.assign(channel=pd.Categorical(rows.channel, list(CHANNEL_CODES)))[["x", "channel"]]
    model = train_booster(x, rows.y)
    assert_scores_match(run_audit(rows, model), rows, model.inplace_predict(x))
    with pytest.raises(faircatch.ModelError, match="differ"):
        run_audit(rows, model, spec={"features": {"channel": {"categories": sorted(CHANNEL_CODES)}}})


def test_early_stopped_model_is_scored_and_explained_at_best_iteration(rows, tmp_path):
    x = rows[["x", "z"]]
    model = xgboost.XGBClassifier(n_estimators=200, early_stopping_rounds=30)
    model.fit(x[:2_000], rows.y[:2_000], eval_set=[(x[2_000:], rows.y[2_000:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    model.save_model(tmp_path / "model.json")
    for model_argument in (model, tmp_path / "model.json"):
        assert_scores_match(run_audit(rows, model_argument), rows, model.predict_proba(x)[:, 1])
    margins = model.predict(x, output_margin=True)
    for model_argument in (model, tmp_path / "model.json"):
        assert_margin_gap_matches(run_audit(rows, model_argument), rows, margins)


def test_grouping_input_is_reported_and_label_input_is_rejected(rows):
    result = run_audit(rows, train_booster(rows[["x", "sex"]], rows.y))
    assert ("model-reads-grouping", "sex") in [(finding.code, finding.subject) for finding in result.findings]
    with pytest.raises(faircatch.SpecError, match="the label"):
        run_audit(rows, train_booster(rows[["x", "y"]], rows.y))


def test_pipeline_receives_text_and_fraud_class_is_matched_by_name(rows):
    encoder = make_column_transformer((OneHotEncoder(), ["channel"]), remainder="passthrough")
    text_label_rows = rows.assign(y=rows.y.map({1: "fraud", 0: "ok"}))
    model = make_pipeline(encoder, LogisticRegression()).fit(rows[["channel", "x", "z"]], text_label_rows.y)
    assert_scores_match(
        run_audit(text_label_rows, model, positive="fraud"),
        rows,
        model.predict_proba(rows[["channel", "x", "z"]])[:, 0],
    )


def test_model_without_feature_names_requires_declared_features(rows):
    x = rows[["z", "x"]].to_numpy()
    model = LogisticRegression().fit(x, rows.y)
    for unnamed_model in (model, train_booster(x, rows.y)):
        with pytest.raises(faircatch.ModelError, match="no feature names"):
            run_audit(rows, unnamed_model)
    assert_scores_match(
        run_audit(rows, model, spec={"features": {"z": {}, "x": {}}}), rows, model.predict_proba(x)[:, 1]
    )


def test_error_names_missing_input_column(rows):
    with pytest.raises(faircatch.DataError, match='No column "z"'):
        run_audit(rows.drop(columns="z"), train_booster(rows[["x", "z"]], rows.y))


def test_pickle_file_is_rejected_without_unpickling(rows, tmp_path):
    class TouchOnUnpickle:
        def __reduce__(self):
            return (tmp_path / "opened").touch, ()

    (tmp_path / "model.json").write_bytes(pickle.dumps(TouchOnUnpickle()))
    with pytest.raises(faircatch.ModelError, match="pickle"):
        run_audit(rows, tmp_path / "model.json")
    assert not (tmp_path / "opened").exists()


def test_identifier_inputs_of_pipeline_are_not_disclosed(rows):
    identifier_rows = rows.assign(
        txn=[f"T{index:06}" for index in range(len(rows))], who=[f"C{index % 200:06}" for index in range(len(rows))]
    )
    x = identifier_rows[["txn", "who", "x"]]
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), LogisticRegression()).fit(x, rows.y)
    result = run_audit(identifier_rows, model)
    assert_scores_match(result, rows, model.predict_proba(x)[:, 1])
    assert "C000" not in result.to_json()


def test_multiple_alert_values_are_counted_and_decision_column_is_not_a_feature(rows):
    decision_rows = rows.assign(decision=np.select([rows.x > 1.5, rows.x > 1], ["BLOCK", "review"], "allow"))
    result = faircatch.audit(
        decision_rows, label="y", groups=["sex"], decision="decision", alert_value=["block", "review"]
    )
    assert result.model.alerts == (rows.x > 1).sum()
    score_result = faircatch.audit(decision_rows, label="y", groups=["sex"], score="x", threshold=1)
    assert "decision" not in [feature.name for feature in score_result.features.used]
