"""Writes one library's files in tests/fixtures/library-models, with the scores that the installed release gives.

Run it in an environment with an older release: python write_library_models.py xgboost|lightgbm|catboost DIRECTORY
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd

CATEGORIES = {
    # XGBoost before 3.4 truncates these. Decoded as bytes, `country` is invalid UTF-8, and `city` valid but wrong.
    "country": ["Perú", "España", "Mali", "Cameroun"],
    "city": ["Accra", "Lima", "Zürich"],
    "code": [30, 10, 20],
}


def build_rows():
    generator = np.random.RandomState(0)
    rows = pd.DataFrame({"amount": generator.normal(size=300).round(2)})
    risk = rows.amount + generator.normal(size=300)
    for name, categories in CATEGORIES.items():
        codes = generator.randint(len(categories), size=300)
        rows[name] = pd.Categorical.from_codes(codes, categories)
        risk += 1.5 * (codes == len(categories) - 1) - (codes == 1)
    return rows.assign(g=generator.randint(2, size=300), y=(risk > 1).astype(int))


def write_model(library_name, directory):
    """Train a model with `library_name`, and write its files, its scores and the rows to `directory`."""
    library = importlib.import_module(library_name)
    stem = directory / f"{library_name}-{library.__version__}"
    rows = build_rows()
    inputs = rows.drop(columns=["g", "y"])
    if library_name == "xgboost":
        matrix = library.DMatrix(inputs, rows.y, enable_categorical=True)
        model = library.train({"objective": "binary:logistic", "max_depth": 4}, matrix, 3)
        scores = model.predict(matrix)
        suffixes = ["json", "ubj"]
    elif library_name == "lightgbm":
        parameters = {"objective": "binary", "num_leaves": 8, "min_data_per_group": 5, "verbose": -1}
        model = library.train(parameters, library.Dataset(inputs, rows.y), 3)
        scores = model.predict(inputs)
        suffixes = ["txt"]
    else:
        model = library.CatBoostClassifier(4, 0.5, 4, cat_features=list(CATEGORIES), allow_writing_files=False)
        scores = model.fit(inputs, rows.y, verbose=False).predict_proba(inputs)[:, 1]
        suffixes = ["cbm"]
    for suffix in suffixes:
        model.save_model(f"{stem}.{suffix}")
    np.savetxt(f"{stem}.scores", scores, "%.9g")
    rows.to_csv(directory / "rows.csv", index=False)


if __name__ == "__main__":
    write_model(sys.argv[1], Path(sys.argv[2]))
