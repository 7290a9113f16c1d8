import pickle

import numpy as np
import pandas as pd
import pytest
from loading import build_feature_spec
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import faircatch
from faircatch import FeatureTransformer, SpecError

SPEC = {"data": {"label": "y"}} | build_feature_spec(kind="kind", double="amount * 2")
TRAIN = pd.DataFrame({"amount": [1.0, 2, 3, 4], "note": "-", "kind": list("CABC"), "y": [0, 0, 1, 1]}, [9, 8, 7, 6])


def test_transformed_values_match_written_features(tmp_path):
    rows = faircatch.simulate(1_000, fraud_rate=0.05)
    faircatch.audit_features(rows, write=tmp_path / "features.parquet")
    written = pd.read_parquet(tmp_path / "features.parquet").drop(columns="isFraud")
    transformer = FeatureTransformer("paysim")
    np.testing.assert_array_equal(transformer.fit_transform(rows), written)
    assert list(transformer.get_feature_names_out()) == list(written)


def test_transformer_works_in_cloned_and_pickled_pipeline():
    pipeline = clone(make_pipeline(FeatureTransformer(SPEC), LogisticRegression())).fit(TRAIN, TRAIN.y)
    assert list(pipeline.feature_names_in_) == ["amount", "kind"]
    assert list(pickle.loads(pickle.dumps(pipeline)).predict(TRAIN[["kind", "amount"]])) == [0, 0, 1, 1]


def test_transform_preserves_fitted_encodings_and_index():
    transformer = FeatureTransformer(SPEC).set_output(transform="pandas").fit(TRAIN)
    transformed = transformer.transform(pd.DataFrame({"kind": ["c", "D"], "amount": [5, None]}, [3, 1]))
    pd.testing.assert_frame_equal(transformed, pd.DataFrame({"kind": [2, np.nan], "double": [10, np.nan]}, [3, 1]))


def test_transform_accepts_single_row_of_missing_values():
    transformed = FeatureTransformer(SPEC).fit(TRAIN).transform(pd.DataFrame({"kind": [None], "amount": [None]}))
    np.testing.assert_array_equal(transformed, [[np.nan, np.nan]])


def test_features_are_selected_when_spec_has_none():
    transformer = FeatureTransformer({"data": {"label": "y"}}).fit(TRAIN)
    assert list(transformer.get_feature_names_out()) == ["amount", "kind"]


def test_window_features_are_rejected():
    spec = build_feature_spec(f="count(*) OVER (ORDER BY amount RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)")
    with pytest.raises(SpecError, match="history"):
        FeatureTransformer(spec).fit(TRAIN)


def test_transformer_passes_scikit_learn_estimator_checks():
    outcomes = check_estimator(faircatch.FeatureTransformer({"features": {"x0": {}}}), on_fail=None, on_skip=None)
    assert {outcome["status"] for outcome in outcomes} - {"skipped"} == {"passed"}
