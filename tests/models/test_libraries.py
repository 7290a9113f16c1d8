"""For every library and column type, the audited scores equal the model's own predictions."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from external_models import create_catboost
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import faircatch

ROW_COUNT = 1_500
COLUMN_BUILDERS = {
    "codes": lambda level: level * 10,
    "digits": lambda level: pd.Series(["7", "12", "300"])[level].reset_index(drop=True),
    "text": lambda level: pd.Series(["", "a", "A"])[level].reset_index(drop=True),
    "categories": lambda level: pd.Categorical.from_codes(level, ["web", "app", "Côte"]),
    "integer categories": lambda level: pd.Categorical.from_codes(level, [30, 10, 20]),
    "booleans": lambda level: level == 1,
    "floats": lambda level: np.where(level == 2, np.nan, level / 10).astype("float32"),
}


def build_rows(seed, build_column=COLUMN_BUILDERS["codes"]):
    generator = np.random.default_rng(seed)
    level = generator.integers(0, 3, ROW_COUNT)
    x = generator.normal(size=ROW_COUNT)
    group = generator.integers(0, 2, ROW_COUNT)
    is_fraud = x + 2 * (level == 1) + generator.normal(size=ROW_COUNT) > 2
    return pd.DataFrame({"g": group, "x value": x - group, "kind": build_column(level), "y": is_fraud.astype(int)})


def select_inputs(rows):
    return rows[["kind", "x value"]]


def run_audit(data, model, **options):
    return faircatch.audit(data, model=model, label="y", groups=["g"], threshold=0.4, remedies=False, **options)


def assert_model_scores(data, model, rows, scores, *, fraud_label=1, **options):
    """Assert that the audit of `data` with `model` matches `scores` for `rows`, and return its explanation."""
    result = run_audit(data, model, **options)
    is_fraud = rows.y == fraud_label
    for group in result.fairness["g"].groups:
        alerts = (rows.g == int(group.name)) & (scores >= 0.4)
        assert (group.tp, group.fp) == ((alerts & is_fraud).sum(), (alerts & ~is_fraud).sum())
    assert result.model.roc_auc == pytest.approx(roc_auc_score(is_fraud, scores))
    explanation = result.explanation["g"]
    best_margin, worst_margin = (
        logit(scores[is_fraud & (rows.g == int(name))]).mean()
        for name in (explanation.best_group, explanation.worst_group)
    )
    assert explanation.margin_gap == pytest.approx(best_margin - worst_margin, abs=1e-3)
    return explanation


def create_pipeline(preprocess):
    return make_pipeline(FunctionTransformer(preprocess), OneHotEncoder(), LogisticRegression())


@pytest.mark.parametrize(("seed", "column_type"), list(enumerate(COLUMN_BUILDERS)))
def test_pipeline_receives_columns_with_original_dtypes(seed, column_type, tmp_path):
    rows = build_rows(seed, COLUMN_BUILDERS[column_type])
    model = create_pipeline(lambda x: np.column_stack([list(map(repr, x["kind"])), x["x value"] > 0])).fit(
        select_inputs(rows), rows.y
    )
    rows.to_parquet(tmp_path / "rows.parquet")
    for data in (rows.set_axis(rows.index[::-1]), tmp_path / "rows.parquet", pa.table(rows)):
        assert_model_scores(data, model, rows, model.predict_proba(select_inputs(rows))[:, 1])


def test_pipeline_receives_local_times_and_only_filtered_rows():
    rows = build_rows(10, lambda level: pd.Timestamp("2025-01-01", tz="Asia/Tokyo") + pd.to_timedelta(level * 9, "h"))
    model = create_pipeline(lambda x: x["kind"].dt.hour.to_frame()).fit(select_inputs(rows), rows.y)
    unfiltered_rows = pd.concat([rows[:50].assign(kind=rows.kind + pd.Timedelta("1h"), **{"x value": 99.0}), rows])
    assert_model_scores(
        unfiltered_rows, model, rows, model.predict_proba(select_inputs(rows))[:, 1], where='"x value" < 99'
    )


def test_csv_integer_column_is_passed_as_integers(tmp_path):
    rows = build_rows(11)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = create_pipeline(lambda x: x[["kind"]].astype(str)).fit(select_inputs(rows), rows.y)
    assert_model_scores(tmp_path / "rows.csv", model, rows, model.predict_proba(select_inputs(rows))[:, 1])


@pytest.mark.parametrize(
    ("seed", "column_type"), list(enumerate(["codes", "categories", "integer categories", "booleans", "floats"]))
)
@pytest.mark.parametrize("library", ["lightgbm", "catboost", "xgboost"])
def test_library_model_gives_same_scores_as_object_and_file(library, seed, column_type, tmp_path):
    rows = build_rows(20 + seed, COLUMN_BUILDERS[column_type])
    path = tmp_path / ("model.json" if library == "xgboost" else "model")
    model = {
        "lightgbm": lambda: LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1),
        "catboost": lambda: create_catboost(cat_features=["kind"] if "categories" in column_type else None),
        "xgboost": lambda: xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1),
    }[library]().fit(select_inputs(rows), rows.y)
    getattr(model, "booster_", model).save_model(str(path))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    scores = model.predict_proba(select_inputs(rows))[:, 1]
    assert not assert_model_scores(rows, model, rows, scores, spec={"features": {"x value": {}, "kind": {}}}).gap_errors
    assert_model_scores(tmp_path / "rows.csv", path, rows, scores)


@pytest.mark.parametrize("names", [["Côte", "Mali", "Togo"], ["a", "A", "b"]])
def test_xgboost_stored_categories_keep_case_and_accents(names):
    rows = build_rows(30, lambda level: pd.Categorical.from_codes((level + 1) % 3, names))
    model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True).fit(select_inputs(rows), rows.y)
    for model_argument in (model, model.get_booster()):
        assert_model_scores(
            rows.astype({"kind": str}), model_argument, rows, model.predict_proba(select_inputs(rows))[:, 1]
        )


@pytest.mark.parametrize(
    "parameters",
    [{}, {"booster": "gblinear"}, {"objective": "multi:softprob", "num_class": 2}, {"missing": None}],
    ids=str,
)
@pytest.mark.parametrize("fraud_class", [0, 1])
def test_xgboost_variants_are_scored_for_either_fraud_class(parameters, fraud_class):
    rows = build_rows(31)
    model = xgboost.XGBClassifier(n_estimators=8, **parameters).fit(select_inputs(rows), rows.y)
    predicted = model.get_booster().predict(xgboost.DMatrix(select_inputs(rows))).astype(float)
    if predicted.ndim == 2:
        scores = predicted[:, fraud_class]
    elif fraud_class:
        scores = predicted
    else:
        scores = 1 - predicted
    for model_argument in (model, model.get_booster()):
        assert_model_scores(rows, model_argument, rows, scores, fraud_label=fraud_class, positive=fraud_class)


def test_ambiguous_sentinel_in_booster_requires_missing_option():
    rows = build_rows(32)
    rows.loc[(rows["x value"] > 0.5) & (rows.y == 1), "x value"] = -999
    sentinel_model = xgboost.XGBClassifier(n_estimators=8, missing=-999).fit(select_inputs(rows), rows.y)
    scores = sentinel_model.predict_proba(select_inputs(rows))[:, 1]
    assert_model_scores(rows, sentinel_model, rows, scores)
    with pytest.raises(faircatch.ModelError, match="--missing=-999"):
        run_audit(rows, sentinel_model.get_booster())
    assert_model_scores(rows, sentinel_model.get_booster(), rows, scores, missing=["-999"])
    numeric_model = xgboost.XGBClassifier(n_estimators=8).fit(select_inputs(rows), rows.y)
    scores = numeric_model.predict_proba(select_inputs(rows))[:, 1]
    assert_model_scores(rows, numeric_model.get_booster(), rows, scores, spec={"features": {"x value": {}}})


def test_corrupt_model_files_are_rejected(tmp_path):
    rows = build_rows(33)
    document = json.loads(
        xgboost.XGBClassifier(n_estimators=2).fit(select_inputs(rows), rows.y).get_booster().save_raw("json")
    )
    document["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][0] = 10**6
    text = LGBMClassifier(n_estimators=3, verbose=-1).fit(select_inputs(rows), rows.y).booster_.model_to_string()
    corrupt_contents = [json.dumps(document), text[:2_000], text.replace("leaf_value=", "leaf=", 1)]
    for content in map(str.encode, corrupt_contents):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(faircatch.ModelError, match="corrupt"):
            run_audit(rows, tmp_path / "model")


def test_truncated_catboost_file_is_rejected(tmp_path):
    rows = build_rows(33)
    path = tmp_path / "model"
    create_catboost().fit(select_inputs(rows), rows.y).save_model(str(path))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(faircatch.ModelError, match="corrupt"):
        run_audit(rows, path)


@pytest.mark.parametrize("seed", [40, 41])
def test_permutation_estimate_matches_treeshap_within_standard_errors(seed):
    rows = build_rows(seed)
    model = xgboost.XGBClassifier(n_estimators=20, max_depth=1).fit(select_inputs(rows), rows.y)
    scores = model.predict_proba(select_inputs(rows))[:, 1]
    wrapped_model = make_pipeline(FunctionTransformer().fit(select_inputs(rows)), model)
    exact, estimated = (assert_model_scores(rows, estimator, rows, scores) for estimator in (model, wrapped_model))
    for feature, contribution in exact.gap_by_feature.items():
        assert abs(estimated.gap_by_feature[feature] - contribution) < 3 * estimated.gap_errors[feature] < 0.1


def test_small_arrow_chunks_keep_row_alignment():
    rows = build_rows(0, lambda level: np.array(list("abcdef"))[level * 2 + np.arange(ROW_COUNT) % 2]).astype(
        {"kind": "category"}
    )
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(select_inputs(rows), rows.y)
    table = pa.table(pd.concat([rows] * 4, ignore_index=True).astype({"kind": str}))
    chunked_table = pa.concat_tables([table[:40], table[40:]])
    scores = np.tile(model.predict_proba(select_inputs(rows))[:, 1], 4)
    assert run_audit(chunked_table, model).model.roc_auc == pytest.approx(roc_auc_score(table["y"], scores))


def extract_local_hour(rows):
    return np.column_stack([rows["kind"].dt.hour, rows["x value"]])


@pytest.mark.parametrize("input_form", ["joined", "stream", "index", "rows.pq", "rows.parquet.gz", "rows.csv"])
def test_time_zone_is_preserved_or_input_is_rejected(input_form, tmp_path):
    rows = build_rows(
        1, lambda level: pd.Timestamp("2025-01-01", tz="America/New_York") + pd.to_timedelta(10 * level, "h")
    )
    model = make_pipeline(FunctionTransformer(extract_local_hour), LogisticRegression()).fit(
        select_inputs(rows), rows.y
    )
    data = tmp_path / input_form
    options = {}
    if input_form == "joined":
        keyed_rows = rows.assign(key=np.arange(ROW_COUNT))
        data = keyed_rows.drop(columns="kind")
        options = {"join": keyed_rows[["key", "kind"]][::-1], "on": "key"}
    elif input_form in ("stream", "index"):
        data = pa.table(rows).to_reader() if input_form == "stream" else rows.set_index("kind")
    elif input_form == "rows.csv":
        rows.to_csv(data, index=False)
        with pytest.raises(faircatch.DataError, match="which time zone"):
            run_audit(data, model)
        return
    else:
        data.write_bytes(gzip.compress(rows.to_parquet()) if input_form.endswith("gz") else rows.to_parquet())
    expected = roc_auc_score(rows.y, model.predict_proba(select_inputs(rows))[:, 1])
    assert run_audit(data, model, **options).model.roc_auc == pytest.approx(expected)


@pytest.mark.parametrize("values", [["01", "02", "10"], ["2001-01-05", "1990-03-01", "1975-12-31"]])
def test_lightgbm_text_categories_are_matched_in_csv(values, tmp_path):
    rows = build_rows(2, lambda level: pd.Categorical.from_codes(level, values))
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(select_inputs(rows), rows.y)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert_model_scores(tmp_path / "rows.csv", model, rows, model.predict_proba(select_inputs(rows))[:, 1])


def test_xgboost_empty_string_category_requires_sklearn_wrapper():
    rows = build_rows(3, lambda level: pd.Categorical.from_codes(level, ["a", "", "b"]))
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(select_inputs(rows), rows.y)
    assert_model_scores(rows, model, rows, model.predict_proba(select_inputs(rows))[:, 1])
    with pytest.raises(faircatch.ModelError, match="empty text"):
        run_audit(rows, model.get_booster())


@pytest.mark.parametrize("library", ["lightgbm", "catboost"])
def test_native_model_file_is_audited_in_cli_subprocess(library, tmp_path):
    rows = build_rows(0, COLUMN_BUILDERS["categories"])
    features = rows.drop(columns=["y", "g"])
    if library == "lightgbm":
        LGBMClassifier(n_estimators=5, verbose=-1).fit(features, rows.y).booster_.save_model(tmp_path / "model")
    else:
        categorical_columns = list(features.select_dtypes("category"))
        model = create_catboost(cat_features=categorical_columns)
        model.fit(features, rows.y).save_model(str(tmp_path / "model"))
    rows.to_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, "-m", "faircatch", "audit", "rows.parquet", "--label=y", "--group=g", "--model=model"]
    run = subprocess.run([*command, "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    expected = faircatch.audit(rows, label="y", groups=["g"], model=tmp_path / "model").model.roc_auc
    assert json.loads(run.stdout)["model"]["roc_auc"] == expected


def test_unseen_lightgbm_category_is_counted_and_reported():
    rows = build_rows(0, COLUMN_BUILDERS["categories"])
    model = LGBMClassifier(verbose=-1).fit(select_inputs(rows), rows.y)
    uppercased = rows.kind.cat.rename_categories({"app": "APP"})
    assert not run_audit(rows, model).data.unseen
    result = run_audit(rows.assign(kind=uppercased), model)
    assert [(unseen.feature, unseen.rows, *unseen.values) for unseen in result.data.unseen] == [
        ("kind", (uppercased == "APP").sum(), "APP")
    ]
    assert [finding.severity for finding in result.findings if finding.code == "unseen-category"] == ["high"]
