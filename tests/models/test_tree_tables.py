"""`TreeTables` gives exactly the margins of XGBoost."""

import numpy as np
import pytest
import xgboost

from faircatch.models.tree_tables import TreeTables


def generate_features(row_count, missing_share, seed):
    """Return continuous and integer features, so that some values equal a split's threshold."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(row_count, 5)).astype(np.float32)
    x[:, 1:3] = np.round(2 * x[:, 1:3])
    x[generator.random(x.shape) < missing_share] = np.nan
    return x


def train_classifier(missing_share=0.1, **parameters):
    x = generate_features(3_000, missing_share, seed=0)
    noise = np.random.default_rng(1).normal(size=len(x))
    labels = np.nansum(x[:, :3], axis=1) + 3 * np.isnan(x[:, 3]) + 2 * noise > 1
    defaults = {"objective": "binary:logistic", "base_score": 0.5, "nthread": 1}
    return xgboost.train(defaults | parameters, xgboost.DMatrix(x, labels, nthread=1), 12)


@pytest.mark.parametrize(
    "options",
    [{"max_depth": 1}, {"max_depth": 5}, {"max_depth": 8}, {"missing_share": 0}, {"gamma": 20}, {"gamma": 1e9}],
    ids=str,
)
def test_margins_equal_those_of_xgboost(options):
    booster = train_classifier(**options)
    x = generate_features(20_003, 0.1, seed=2)
    x[:4] = np.array([np.inf, -np.inf, -0.0, np.nan])[:, None]
    expected = booster.inplace_predict(x, predict_type="margin")
    tables = TreeTables.from_booster(booster)
    np.testing.assert_array_equal(tables.predict_margins(x), expected)
    np.testing.assert_array_equal(tables.predict_margins(np.asfortranarray(x)), expected)


@pytest.mark.parametrize("row_count", [0, 1, 7, 9])
def test_margins_are_independent_of_batch_size(row_count):
    tables = TreeTables.from_booster(train_classifier())
    x = generate_features(100, 0.1, seed=2)
    np.testing.assert_array_equal(tables.predict_margins(x[:row_count]), tables.predict_margins(x)[:row_count])


def test_base_score_is_added_as_log_odds():
    booster = train_classifier(base_score=0.1)
    x = generate_features(100, 0.1, seed=2)
    expected = booster.inplace_predict(x, predict_type="margin")
    assert TreeTables.from_booster(booster).predict_margins(x) == pytest.approx(expected, abs=1e-5)


def test_tree_deeper_than_a_leaf_index_is_rejected():
    with pytest.raises(ValueError, match="depth over 8"):
        TreeTables.from_booster(train_classifier(max_depth=9))
