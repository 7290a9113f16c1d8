"""For random combinations of library, objective, column type and format, the audit has the model's own scores."""

import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xgboost
from external_models import (
    ROW_COUNT,
    assert_alerts,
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
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

NUMERIC_VALUES = {
    "floats": pd.array([0.5, np.nan, 2.25], "float64"),
    "integers": pd.array([1, 2, 0], "int64"),
    "nullable booleans": pd.array([True, False, None], "boolean"),
    "decimals": pd.array([1.25, 2.5, 0.1], "float64"),
}
CATEGORY_VALUES = {
    "text": ["web", "Côte", "app"],
    "integer categories": [30, 10, 20],
    "small integer categories": [3, 1, 2],
    "leading zeros": ["05411", "5812", "0742"],
    "digit strings": ["7", "300", "12"],
    "boolean strings": ["True", "False", "False"],
    "yes and no": ["yes", "no", "no"],
    "date strings": ["2001-01-05", "1990-03-01", "1975-12-31"],
}
OBJECTIVES = {
    "xgboost": [
        {},
        {"objective": "binary:logitraw"},
        {"objective": "multi:softmax", "num_class": 2},
        {"objective": "multi:softprob", "num_class": 2},
    ],
    "lightgbm": [
        {},
        {"sigmoid": 0.25},
        {"objective": "cross_entropy"},
        {"objective": "multiclass", "num_class": 2},
        {"objective": "multiclassova", "num_class": 2},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
    ],
    "catboost": [{"loss_function": name} for name in ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")],
    "pipeline": [{"handle_unknown": "error"}, {"handle_unknown": "ignore"}],
}
CASES = [(library, column_type) for library in OBJECTIVES for column_type in (*NUMERIC_VALUES, *CATEGORY_VALUES)]
FILE_FORMATS = ["csv", "parquet", "frame"]


def create_model(library, parameters, categorical):
    if library == "xgboost":
        return xgboost.XGBClassifier(n_estimators=6, max_depth=3, enable_categorical=True, n_jobs=1, **parameters)
    if library == "lightgbm":
        return LGBMClassifier(n_estimators=6, num_leaves=6, min_data_per_group=5, verbose=-1, n_jobs=1, **parameters)
    if library == "catboost":
        return create_catboost(cat_features=categorical, **parameters)
    encoder = make_column_transformer((OneHotEncoder(**parameters), categorical), remainder=SimpleImputer())
    return make_pipeline(encoder, LogisticRegression())


def check_random_case(seed, library, column_type, file_format, directory):
    generator = random.Random(f"{seed} {library} {column_type} {file_format}")
    is_category = column_type in CATEGORY_VALUES
    values = pd.Series(CATEGORY_VALUES[column_type] if is_category else NUMERIC_VALUES[column_type])
    rows = build_rows(generator.randrange(2**32), lambda level: values[level].array)
    # A numeric column of small integers is ambiguous with category codes.
    rows.insert(generator.randrange(3), "count", np.arange(ROW_COUNT) % 3)
    training_rows = rows
    if is_category and library in ("xgboost", "lightgbm"):
        dtype = pd.CategoricalDtype(values.unique(), ordered=generator.random() < 0.5)
        training_rows = rows.astype({"kind": dtype})
        rows = generator.choice([rows, training_rows])
    elif column_type == "nullable booleans" and library == "catboost":
        training_rows = rows = rows.astype({"kind": float})
    inputs = select_inputs(training_rows)
    model = create_model(library, generator.choice(OBJECTIVES[library]), ["kind"] if is_category else [])
    scores = model.fit(inputs, rows.y).predict_proba(inputs)[:, 1]
    if column_type == "decimals":
        rows = rows.assign(kind=[Decimal(f"{value:.2f}") for value in rows.kind])
    data = write_rows(rows, directory, file_format)

    model_form = generator.choice(
        ["object", "threshold"] if library == "pipeline" else ["object", "threshold", "file"] * 2
    )
    if model_form == "threshold":
        model = FixedThresholdClassifier(model, threshold=float(scores[0]))
        assert_alerts(run_audit(data, model), rows, model.predict(inputs) == 1)
    assert_scores(data, save_model(model, directory) if model_form == "file" else model, rows, scores)


@pytest.mark.filterwarnings("ignore:.*logitraw")
@pytest.mark.parametrize(("library", "column_type"), CASES[4::11])
def test_audit_of_csv_matches_model_output(library, column_type, tmp_path):
    check_random_case(0, library, column_type, "csv", tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*logitraw")
@pytest.mark.parametrize("file_format", FILE_FORMATS)
@pytest.mark.parametrize(("library", "column_type"), CASES)
def test_audit_matches_model_output(library, column_type, file_format, tmp_path):
    check_random_case(1, library, column_type, file_format, tmp_path)
