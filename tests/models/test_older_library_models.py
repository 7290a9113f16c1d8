"""Model files from older releases of XGBoost, LightGBM and CatBoost reproduce the scores of those releases."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from external_models import assert_scores, run_audit
from tables import FIXTURES
from write_library_models import CATEGORIES

import faircatch

DIRECTORY = FIXTURES / "library-models"
ROWS_PATH = DIRECTORY / "rows.csv"
MODEL_PATHS = sorted(path for path in DIRECTORY.iterdir() if path.suffix not in (".csv", ".scores"))
SPEC = {"features": {name: {"categories": categories} for name, categories in CATEGORIES.items()}}


def assert_released_scores(model, path, **options):
    assert_scores(ROWS_PATH, model, pd.read_csv(ROWS_PATH), np.loadtxt(path.with_suffix(".scores")), **options)


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, id=path.name, marks=pytest.mark.slow if path.suffix == ".ubj" else ()) for path in MODEL_PATHS],
)
def test_file_gives_released_scores(path):
    if path.suffix == ".cbm":
        pytest.importorskip("catboost")
    # XGBoost stores categories from 3.1.
    if path.name.startswith(("xgboost-2.", "xgboost-3.0")):
        with pytest.raises(faircatch.ModelError, match="Declare their order"):
            run_audit(ROWS_PATH, path)
        assert_released_scores(path, path, spec=SPEC)
    else:
        assert_released_scores(path, path)


@pytest.mark.filterwarnings("ignore:.*old encoding")
def test_legacy_xgboost_categories_are_decoded_by_installed_release():
    path = DIRECTORY / "xgboost-3.2.0.ubj"
    assert_released_scores(xgboost.Booster(model_file=path), path)
    assert_released_scores(path, path, spec=SPEC)
