"""Objectives, column types and class orders for which an external model's output is easy to misread."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xgboost
from external_models import (
    ROW_COUNT,
    assert_scores,
    build_rows,
    create_catboost,
    run_audit,
    save_model,
    select_inputs,
    write_rows,
)
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import faircatch


def create_xgboost(**parameters):
    return xgboost.XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1, **parameters)


def create_lightgbm(**parameters):
    return LGBMClassifier(n_estimators=6, verbose=-1, n_jobs=1, **parameters)


def fit_and_score(model, rows):
    return model.fit(select_inputs(rows), rows.y).predict_proba(select_inputs(rows))[:, 1]


def build_rows_from_values(values, dtype=None):
    return build_rows(0, lambda level: pd.Series(values, dtype=dtype)[level].array)


@pytest.mark.filterwarnings("ignore:.*logitraw")
@pytest.mark.parametrize(
    "model",
    [
        create_xgboost(objective="multi:softmax", num_class=2),
        create_xgboost(objective="binary:logitraw"),
        create_lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
        create_lightgbm(sigmoid=0.25),
        create_lightgbm(objective="multiclassova", num_class=2),
    ],
    ids=["softmax", "logitraw", "random forest", "sigmoid", "multiclassova"],
)
def test_objective_gives_probabilities_and_exact_explanation(model, tmp_path):
    rows = build_rows(0)
    scores = fit_and_score(model, rows)
    explanation = assert_scores(rows, save_model(model, tmp_path), rows, scores).explanation["g"]
    assert explanation.margin_gap
    assert not explanation.gap_errors


def test_regressor_between_0_and_1_is_explained_in_log_odds():
    rows = build_rows(0)
    model = xgboost.XGBRegressor(n_estimators=3, max_depth=2, n_jobs=1).fit(select_inputs(rows), rows.y)
    assert assert_scores(rows, model, rows, model.predict(select_inputs(rows))).explanation["g"].gap_errors


def test_xgboost_treats_infinities_as_numbers(tmp_path):
    rows = build_rows(0)
    model = create_xgboost().fit(select_inputs(rows), rows.y)
    rows.loc[(rows.y == 0) & (rows.index % 4 == 0), "amount"] = -np.inf
    assert_scores(write_rows(rows, tmp_path, "csv"), model, rows, model.predict_proba(select_inputs(rows))[:, 1])


@pytest.mark.parametrize("sentinel", [-1, 9_999])
def test_xgboost_file_with_ambiguous_sentinel_names_the_missing_option(sentinel, tmp_path):
    rows = build_rows_from_values([0, sentinel, 5] if sentinel > 0 else [5, sentinel, 0])
    model = create_xgboost(missing=sentinel)
    scores = fit_and_score(model, rows)
    path = save_model(model, tmp_path)
    with pytest.raises(faircatch.ModelError, match=f"--missing={sentinel}"):
        run_audit(rows, path)
    assert_scores(rows, path, rows, scores, missing=[sentinel])


def test_xgboost_file_that_splits_at_minus_one_is_accepted(tmp_path):
    rows = build_rows_from_values([0, -1, 1])
    model = create_xgboost()
    scores = fit_and_score(model, rows)
    assert_scores(rows, save_model(model, tmp_path), rows, scores)


def test_missing_option_applies_to_numbers_in_a_frame():
    rows = build_rows_from_values([1, np.nan, 2])
    model = create_lightgbm()
    assert_scores(rows.fillna(-999), model, rows, fit_and_score(model, rows), missing=[-999])


@pytest.mark.parametrize("is_ordered", [False, True])
def test_lightgbm_integer_category_is_matched_beside_decimal_column(is_ordered, tmp_path):
    rows = build_rows_from_values([742, 5411, 5812], pd.CategoricalDtype([742, 5411, 5812], is_ordered))
    model = create_lightgbm()
    scores = fit_and_score(model, rows)
    stored_rows = rows.assign(amount=[Decimal(f"{value:.2f}") for value in rows.amount])
    assert_scores(write_rows(stored_rows, tmp_path, "parquet"), save_model(model, tmp_path), rows, scores)


def test_lightgbm_category_matching_two_columns_must_be_declared(tmp_path):
    rows = build_rows_from_values([0, 1, 2], pd.CategoricalDtype([2, 0, 1], ordered=True))
    rows["count"] = np.arange(ROW_COUNT) % 3
    model = create_lightgbm()
    scores = fit_and_score(model, rows)
    path = write_rows(rows, tmp_path, "csv")
    with pytest.raises(faircatch.ModelError, match="Declare their categories"):
        run_audit(path, model)
    assert_scores(path, model, rows, scores, spec={"features": {"kind": {"categories": [0, 1, 2]}}})


@pytest.mark.parametrize(
    ("trained_values", "written_values"),
    [
        (["05411", "5812", "0742"], None),
        (["True", "False", "False"], None),
        pytest.param([5411, 5812, 742], ["05411", "5812", "0742"], marks=pytest.mark.slow),
        pytest.param([True, False, False], None, marks=pytest.mark.slow),
        pytest.param(["1.0", "nan", "2.0"], None, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_catboost_gets_csv_categories_as_in_training(trained_values, written_values, tmp_path):
    rows = build_rows_from_values(trained_values)
    model = create_catboost(cat_features=["kind"])
    scores = fit_and_score(model, rows)
    path = write_rows(build_rows_from_values(written_values or trained_values), tmp_path, "csv")
    assert_scores(path, save_model(model, tmp_path), rows, scores)


def test_catboost_with_several_labels_is_rejected(tmp_path):
    rows = build_rows(0)
    model = create_catboost(loss_function="MultiLogloss").fit(select_inputs(rows), np.column_stack([rows.y, rows.g]))
    for model_argument in (model, save_model(model, tmp_path)):
        with pytest.raises(faircatch.ModelError, match=r"2 outputs \(MultiLogloss\).*--score"):
            run_audit(rows, model_argument)


def test_catboost_with_one_label_of_multilogloss_is_not_inverted(tmp_path):
    rows = build_rows(0)
    model = create_catboost(loss_function="MultiLogloss").fit(select_inputs(rows), rows[["y"]].to_numpy())
    assert_scores(rows, save_model(model, tmp_path), rows, model.predict_proba(select_inputs(rows))[:, 1])


@pytest.mark.parametrize("loss", ["RMSE", pytest.param("Poisson", marks=pytest.mark.slow)])
def test_catboost_regressor_gives_its_predictions(loss, tmp_path):
    rows = build_rows(0)
    model = create_catboost("CatBoostRegressor", loss_function=loss).fit(select_inputs(rows), 3 * rows.y)
    assert_scores(rows, save_model(model, tmp_path), rows, model.predict(select_inputs(rows)))


def test_catboost_scores_include_scale_and_bias(tmp_path):
    rows = build_rows(0)
    model = create_catboost().fit(select_inputs(rows), rows.y)
    model.set_scale_and_bias(0.5, [-1.0])
    assert_scores(rows, save_model(model, tmp_path), rows, model.predict_proba(select_inputs(rows))[:, 1])


def test_catboost_embedding_needs_a_column_of_lists(tmp_path):
    rows = build_rows(0)
    rows["kind"] = list(np.random.default_rng(0).normal(size=(ROW_COUNT, 3)) + rows[["y"]].to_numpy())
    model = create_catboost(embedding_features=["kind"])
    scores = fit_and_score(model, rows)
    path = save_model(model, tmp_path)
    assert_scores(write_rows(rows, tmp_path, "parquet"), path, rows, scores)
    with pytest.raises(faircatch.ModelError, match="kind as an embedding"):
        run_audit(write_rows(rows.astype({"kind": str}), tmp_path, "csv"), path)


def parse_month(rows):
    return np.column_stack([rows.kind.str[5:7].astype(int), rows.amount])


def get_month(rows):
    return np.column_stack([rows.kind.dt.month, rows.amount])


@pytest.mark.parametrize(
    ("values", "transformer", "parse_dates"),
    [
        (["2001-06-05", "1990-12-01", "1975-01-31"], FunctionTransformer(parse_month), None),
        ([True, None, False], None, None),
        pytest.param(
            ["2001-06-05", "1990-12-01", "1975-01-31"], FunctionTransformer(get_month), ["kind"], marks=pytest.mark.slow
        ),
        pytest.param(["2001-06-05T10:00:00+01:00", "1990-12-01T00:00:00Z"] * 2, None, None, marks=pytest.mark.slow),
        pytest.param(["EU", "NA", "AS"], None, None, marks=pytest.mark.slow),
        pytest.param(["05411", "5812", "0742"], None, None, marks=pytest.mark.slow),
        pytest.param(["05411", None, "0742"], None, None, marks=pytest.mark.slow),
    ],
    ids=["date strings", "booleans with nulls", "dates", "offsets", "NA", "leading zeros", "codes with nulls"],
)
def test_pipeline_trained_on_read_csv_receives_same_dtypes(values, transformer, parse_dates, tmp_path):
    path = write_rows(build_rows_from_values(values), tmp_path, "csv")
    rows = pd.read_csv(path, parse_dates=parse_dates)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind"]), remainder="passthrough")
    model = make_pipeline(transformer or encoder, LogisticRegression())
    assert_scores(path, model, rows, fit_and_score(model, rows))


def get_first_digit(rows):
    return np.column_stack([rows.kind.astype(str).str[0].astype(int), rows.amount])


def test_pipeline_accepting_text_and_integers_requires_text_option(tmp_path):
    rows = build_rows_from_values(["05411", "5812", "0742"])
    model = make_pipeline(FunctionTransformer(get_first_digit), LogisticRegression())
    scores = fit_and_score(model, rows)
    path = write_rows(rows, tmp_path, "csv")
    with pytest.raises(faircatch.ModelError, match="--text kind"):
        run_audit(path, model)
    assert_scores(path, model, rows, scores, text=["kind"])


def name_labels(rows):
    return rows.assign(y=rows.y.map({1: "fraud", 0: "legit"}))


@pytest.mark.parametrize("create_model", [create_lightgbm, pytest.param(create_xgboost, marks=pytest.mark.slow)])
def test_file_with_fraud_as_class_0_needs_fraud_class(create_model, tmp_path):
    rows = build_rows(0)
    labels = name_labels(rows).y if create_model is create_lightgbm else 1 - rows.y
    model = create_model().fit(select_inputs(rows), labels)
    scores = model.predict_proba(select_inputs(rows))[:, 0]
    path = save_model(model, tmp_path)
    with pytest.raises(faircatch.ModelError, match="--fraud-class"):
        run_audit(name_labels(rows), path, positive="fraud")
    assert_scores(name_labels(rows), path, rows, scores, positive="fraud", fraud_class=0)
    with pytest.raises(faircatch.ModelError, match="--fraud-class 0"):
        run_audit(rows, path)
    assert_scores(rows, path, rows, scores, fraud_class=0)


def test_model_with_fraud_as_class_1_needs_no_fraud_class(tmp_path):
    rows = build_rows(0)
    model = create_lightgbm()
    scores = fit_and_score(model, rows)
    assert_scores(name_labels(rows), save_model(model, tmp_path), rows, scores, positive="fraud")


def test_fraud_class_selects_among_named_classes_unless_it_contradicts_them():
    rows = build_rows(0)
    model = LogisticRegression().fit(select_inputs(rows), name_labels(rows).y)
    with pytest.raises(faircatch.ModelError, match="--fraud-class"):
        run_audit(rows, model)
    with pytest.raises(faircatch.ModelError, match=r'class 0 \("fraud"\) is fraud'):
        run_audit(name_labels(rows), model, positive="fraud", fraud_class=1)
    assert_scores(rows, model, rows, model.predict_proba(select_inputs(rows))[:, 0], fraud_class=0)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (faircatch.audit, {}),
        (faircatch.audit, {"score": "amount"}),
        (faircatch.compare, {"score": ["amount", "kind"]}),
        (faircatch.monitor, {"score": "amount", "time": "kind", "since": 10}),
    ],
)
def test_fraud_class_without_external_model_is_rejected(command, options):
    with pytest.raises(faircatch.SpecError, match="fraud_class"):
        command(build_rows(0), label="y", groups=["g"], fraud_class=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["lightgbm", "catboost", "xgboost"])
@pytest.mark.parametrize("values", [["True", "False", "False"], ["05411", "5812", "0742"], [30, 10, 20]], ids=str)
def test_saved_group_blind_model_keeps_input_types_and_fraud_class(library, values, tmp_path):
    rows = pd.concat([build_rows(seed, lambda level: pd.Series(values)[level].array) for seed in range(10)])
    inputs = select_inputs(rows).astype({"kind": "category"})
    if library == "catboost":
        model = create_catboost(cat_features=["kind"])
    elif library == "lightgbm":
        model = create_lightgbm()
    else:
        model = create_xgboost(enable_categorical=True)
    model_path = save_model(model.fit(inputs, 1 - rows.y), tmp_path)
    path = write_rows(rows, tmp_path, "csv")
    options = {"label": "y", "groups": ["g"], "fraud_class": 0, "remedy": "group-blind", "out": tmp_path / "out"}
    faircatch.audit(path, model=model_path, **options)

    fraud_model = faircatch.load_model(tmp_path / "out" / "model")
    assert list(fraud_model.features) == ["amount", "kind"]
    zero_adjustment = replace(fraud_model.saved.adjustment, weights=0 * fraud_model.saved.adjustment.weights)
    unadjusted = replace(fraud_model, saved=replace(fraud_model.saved, adjustment=zero_adjustment))
    assert unadjusted.score(path)["score"].to_pylist() == pytest.approx(model.predict_proba(inputs)[:, 0], abs=1e-6)
