"""Prints the seconds that an external model takes to score a frame: `models.py LIBRARY faircatch|native FILE`."""

import importlib
import sys
import time

import pandas as pd

from faircatch.models.external import load_external_model
from faircatch.pipeline import models
from faircatch.pipeline.audit import AuditRequest, build_load_plan
from faircatch.pipeline.job import open_job

CLASSIFIER_NAMES = {"xgboost": "XGBClassifier", "lightgbm": "LGBMClassifier", "catboost": "CatBoostClassifier"}
FEATURE_NAMES = ["type", "amount", "oldbalanceOrg", "newbalanceOrig", "oldbalanceDest", "newbalanceDest"]

if __name__ == "__main__":
    library, mode, path = sys.argv[1:]
    rows = pd.read_parquet(path, columns=[*FEATURE_NAMES, "isFraud"])[:2_000_000].astype({"type": "category"})
    parameters = {"xgboost": {"enable_categorical": True}, "catboost": {"cat_features": ["type"]}}.get(library, {})
    model = getattr(importlib.import_module(library), CLASSIFIER_NAMES[library])(n_estimators=100, **parameters)
    model.fit(rows[FEATURE_NAMES][::40], rows.isFraud[::40])
    external_model = load_external_model(model)
    with open_job(rows, None, {"label": "isFraud"}, model=external_model) as job:
        dataset = job.load_dataset(build_load_plan(job.spec, AuditRequest(external_model)))
        start_time = time.perf_counter()
        if mode == "faircatch":
            models.score_with_model(dataset.table, dataset, external_model)
        else:
            model.predict_proba(rows[FEATURE_NAMES])
        print(time.perf_counter() - start_time)
