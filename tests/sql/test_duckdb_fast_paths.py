"""Batched, partitioned and head-only computations give the same result as a full scan."""

import numpy as np
import pandas as pd
import pytest
from loading import build_feature_spec, build_table, load_table
from planted import audit_scores
from sklearn.metrics import average_precision_score, roc_auc_score

import faircatch
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.engine import BatchStep
from faircatch.sql.relation import Relation


def test_window_includes_rows_excluded_by_filter():
    window_sql = "count(*) OVER (ORDER BY t RANGE BETWEEN 99 PRECEDING AND 1 PRECEDING)"
    assert load_table(build_table(t=list(range(8))), build_feature_spec(n=window_sql), where="t >= 5").features[
        "n"
    ] == [
        5,
        6,
        7,
    ]


def test_duplicates_are_counted_across_hash_partitions(monkeypatch):
    monkeypatch.setattr("faircatch.sql.duckdb._HASHES_PER_PASS", 700)
    rows = pd.DataFrame(build_table(x=np.random.default_rng(0).integers(0, 2_000, 5_000)))
    assert faircatch.audit_features(rows, label="y").data.duplicates == rows.duplicated().sum()


def test_threshold_curve_accumulates_across_batches():
    generator = np.random.default_rng(0)
    is_fraud = generator.random(120_000) < 0.4
    rows = pd.DataFrame({"y": is_fraud, "s": generator.normal(is_fraud), "g": generator.integers(0, 2, len(is_fraud))})
    model = audit_scores(rows, alert_rate=0.9, remedies=False).model
    assert model.alerts == 108_000
    assert model.roc_auc == pytest.approx(roc_auc_score(is_fraud, rows.s))
    assert model.average_precision == pytest.approx(average_precision_score(is_fraud, rows.s))


def test_category_disclosure_counts_entities_beyond_head_rows():
    row_index = np.arange(30_000)
    channel = np.select(
        [row_index >= 29_000, row_index >= 28_000, row_index % 2 == 0], ["late", "private", "web"], "app"
    )
    rows = pd.DataFrame(
        {"y": row_index % 9 == 0, "channel": channel, "owner": np.where(channel == "private", 7, row_index % 500)}
    )
    features = faircatch.audit_features(rows, label="y", groups=[], entity="owner").features
    assert set(features.encodings["channel"]) == {"app", "late", "web"}


@pytest.mark.parametrize("memory", [None, "500MB"])
def test_multithreaded_scan_preserves_row_positions(memory, tmp_path):
    class IdentityModel:
        feature_names_in_ = np.array(["x"])

        def predict_proba(self, rows):
            return np.column_stack([1 - rows.x, rows.x])

    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"x": generator.random(400_000), "g": generator.integers(0, 2, 400_000)}).eval("y = x > 0.9")
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=30_001)
    options = {"label": "y", "groups": ["g"], "score": "x", "threshold": 0.9, "memory": memory, "threads": 4}
    comparison = faircatch.compare(tmp_path / "rows.parquet", model=IdentityModel(), **options).comparison
    assert comparison.challenger.model.recall.value == 1


@pytest.mark.parametrize("memory", [None, "500MB"])
def test_step_with_window_input_aligns_with_stored_rows(memory):
    with DuckDBEngine(memory, threads=4) as engine:
        table = Relation(engine, engine.materialize_query("SELECT n FROM range(300000) t(n)"), ("n",))
        inputs = {"rank": "row_number() OVER (PARTITION BY n % 1000 ORDER BY n DESC)"}
        step = BatchStep(inputs, {"occurrence": "int64"}, lambda batch: {"occurrence": batch["rank"]})
        assert table.apply_step(step).fetch_aggregates(["count(*)"], "occurrence = 300 - n // 1000") == (300_000,)
