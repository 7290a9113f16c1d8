"""Parity tests that run the same jobs on DuckDB and on a local Spark session."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from datetime import date, datetime

import faults
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from censoring_designs import generate_declines
from group_designs import generate_rings
from improvements import generate_score_pair
from loading import CLEAN_CSV, TRAINING_PLAN, write_file
from logs import LogConfig, format_week_start, run_monitor
from tables import ROLES, ROW_COUNT, WORDS, generate_payments, write_csv
from trade_offs import generate_decision_pair

import faircatch
from faircatch.data.features import functions
from faircatch.data.queries.folds import assign_folds
from faircatch.models.training import Trainer
from faircatch.pipeline.features import FEATURE_ANALYSIS_PLAN
from faircatch.pipeline.job import open_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spark(require, tmp_path_factory):
    require(shutil.which("java") or os.environ.get("JAVA_HOME"), "Spark needs Java 17 or later, which is not installed")
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.driver.memory": "2g",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # Not UTC, to verify that results are independent of the session time zone.
        "spark.sql.session.timeZone": "America/New_York",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="module")
def transactions(tmp_path_factory):
    path = tmp_path_factory.mktemp("engines") / "transactions.parquet"
    pq.write_table(faircatch.simulate(12_000, plant=["recall-gap"], fraud_rate=0.05), path, row_group_size=3_000)
    return path


def assert_results_equal(left, right, json_path=""):
    if isinstance(left, dict):
        assert list(left) == list(right), json_path
        for key in left.keys() - {"provenance"}:
            assert_results_equal(left[key], right[key], f"{json_path}.{key}")
    elif isinstance(left, list):
        assert len(left) == len(right), json_path
        for index, pair in enumerate(zip(left, right, strict=True)):
            assert_results_equal(*pair, f"{json_path}[{index}]")
    else:
        assert left == (pytest.approx(right, rel=1e-8, abs=1e-12) if isinstance(left, float) else right), json_path


def run_on_both_engines(function, data, **options):
    return [function(data, engine=engine, **options).to_dict() for engine in ("duckdb", "spark")]


def write_features_on_both_engines(data, spec, output_directory):
    tables = []
    for engine in ("duckdb", "spark"):
        faircatch.audit_features(data, spec=spec, engine=engine, write=output_directory / f"{engine}.parquet")
        tables.append(pq.read_table(output_directory / f"{engine}.parquet").sort_by("row_index"))
    return tables


def test_proxies_agree_on_parquet_csv_frames_and_catalogue_tables(spark, transactions, tmp_path):
    expected, on_spark = run_on_both_engines(faircatch.detect_proxies, transactions, within="type")
    assert expected["data"]["rows"] == 12_000
    assert_results_equal(expected, on_spark)

    pyarrow.csv.write_csv(pq.read_table(transactions), tmp_path / "rows.csv")
    frame = spark.read.parquet(str(transactions))
    frame.write.saveAsTable("audited")
    assert_results_equal(
        expected, faircatch.detect_proxies(tmp_path / "rows.csv", engine="spark", within="type").to_dict()
    )
    assert_results_equal(expected, faircatch.detect_proxies(frame, within="type").to_dict())
    assert_results_equal(expected, faircatch.detect_proxies("audited", engine="spark", within="type").to_dict())
    assert [table.name for table in spark.catalog.listTables()] == ["audited"]


@pytest.mark.parametrize(("output", "recorded_as"), [("actions", "null"), ("score", "null"), ("score", "fraud")])
def test_censored_labels_agree(spark, tmp_path, output, recorded_as):
    rows, options = generate_declines(0, output, recorded_as)
    rows[:8_000].to_parquet(tmp_path / "rows.parquet")
    options |= {"label": "y", "groups": ["g"], "remedies": False, "unlabelled": "legitimate"}
    assert_results_equal(*run_on_both_engines(faircatch.audit, tmp_path / "rows.parquet", **options))


def test_ring_keys_and_strata_agree(spark):
    rows, options = generate_rings(np.random.default_rng(0))
    rows["channel"] = rows.index % 3
    expected, on_spark = run_on_both_engines(
        faircatch.audit, rows, label="y", groups=["g"], within="channel", **options
    )
    assert "payee_id" in expected["fairness"]["g"]["checks"]["recall_gap"]["reason"]
    assert_results_equal(expected["fairness"], on_spark["fairness"])


def test_score_audit_agrees_with_entities_bins_and_missing_values(spark, tmp_path):
    generator = np.random.default_rng(1)
    row_count = 6_000
    is_fraud = generator.random(row_count) < 0.2
    region = generator.choice(["north", " North", "it's ${x}\\", None], row_count)
    score = generator.random(row_count) * 0.6 + is_fraud * np.where(region == "north", 0.2, 0.4)
    columns = {"y": is_fraud, "region": region, "age": generator.integers(18, 90, row_count), "score": score.round(3)}
    columns |= {"customer": generator.integers(0, 2_000, row_count), "paid": generator.gamma(2, 50, row_count).round(2)}
    columns["score"][:7] = np.nan
    pq.write_table(pa.table(columns), tmp_path / "scored.parquet")
    options = {"label": "y", "score": "score", "groups": ["region+age"], "entity": "customer", "amount": "paid"}
    expected, on_spark = run_on_both_engines(faircatch.audit, tmp_path / "scored.parquet", **options)
    assert (expected["verdict"], expected["data"]["rows_left_out"]) == ("fail", 7)
    assert_results_equal(expected, on_spark)


def test_folds_and_training_sample_are_identical(spark, transactions, monkeypatch):
    monkeypatch.setattr("faircatch.models.training._MAX_LEGITIMATE_ROWS", 2_000)
    samples = []
    for engine in ("duckdb", "spark"):
        with open_job(transactions, None, {"engine": engine}) as job:
            dataset = job.load_dataset(TRAINING_PLAN)
            samples.append(Trainer.from_table(assign_folds(dataset).table, dataset).sample)
    assert 2_000 < len(samples[0]) < 3_000
    for field in ("x", "fraud", "fold", "split_index", "sampling_weight"):
        np.testing.assert_array_equal(getattr(samples[0], field), getattr(samples[1], field))


def test_full_audit_and_scoring_agree_across_engines(spark, transactions, tmp_path):
    expected = faircatch.audit(transactions, out=tmp_path)
    assert expected.explanation and expected.blind_spots and expected.remedies
    assert_results_equal(expected.to_dict(), faircatch.audit(transactions, engine="spark").to_dict())

    model = faircatch.load_model(tmp_path / "model")
    on_duckdb = model.score(transactions, reasons=1).sort_by("nameOrig")
    on_spark = model.score(spark.read.parquet(str(transactions)), reasons=1).toArrow().sort_by("nameOrig")
    assert on_duckdb.to_pydict() == on_spark.to_pydict()
    scored = model.write_scores(transactions, tmp_path / "scored.csv", engine="spark")
    assert (scored.rows, scored.alerts) == (12_000, None)
    assert (
        sum(pyarrow.csv.read_csv(part_file).num_rows for part_file in (tmp_path / "scored.csv").glob("part-*"))
        == 12_000
    )


EXPRESSIONS = [
    *("a + b", "a - b", "a * b", "a / b", "a // b", "a % b", "-a", "n / 3.0", "n / 0", "pow(a, b)", "abs(a)"),
    *("sign(a)", "floor(a)", "ceil(a)", "round(a)", "round(a, 1)", "sqrt(a)", "exp(a)", "ln(a)", "log10(a)"),
    *("log2(a)", "sin(a)", "cos(a)", "pi() * a", "greatest(a, b)", "least(a, b, 1)", "coalesce(a, b, 9)"),
    *("nullif(a, 0)", "if(a > b, a, b)", "a::INTEGER", "n::DOUBLE", "a BETWEEN 0 AND 3", "n IN (1, 7)"),
    *("a IS NULL", "a IS DISTINCT FROM b", "a > 0 AND NOT b > 0 OR flag", "flag IS TRUE", "n::VARCHAR", "s"),
    *("CASE s WHEN 'cash_out' THEN 1 ELSE 2 END", "lower(s)", "upper(s) = 'CASH_OUT'", "trim(s)", "length(s)"),
    *("left(s, 2)", "right(s, 2)", "substr(s, 2, 3)", "replace(s, 'a', 'b')", "concat(s, 'x')", "s || 'x'"),
    *("starts_with(s, 'ca')", "ends_with(s, 'UT')", "contains(s, 'h_')", "s LIKE 'c%'", "s = 'istanbul'"),
    *("s LIKE '%\\%'", "year(t)", "quarter(t)", "month(t)", "day(t)", "dayofweek(t)", "isodow(t)", "hour(t)"),
    *("minute(t)", "epoch(t)", "date_diff('day', d, t)", "date_trunc('hour', t)", "t - INTERVAL 1 DAY", "t::DATE"),
    *("t > '2024-03-10'", "hour(zoned)", "epoch(iso)", "epoch(day_first)", "epoch(d)", "commas"),
]
WINDOW_FRAME = "OVER (PARTITION BY key ORDER BY n RANGE BETWEEN 6 PRECEDING AND 1 PRECEDING)"
EXPRESSIONS += [f"{name}(a) {WINDOW_FRAME}" for name in ("count", "sum", "avg", "min", "max", "stddev")]
EXPRESSIONS += [f"count(*) FILTER (WHERE b > 0) {WINDOW_FRAME}"]


def test_expression_list_covers_every_allowed_function():
    allowed = functions.ALLOWED_FUNCTIONS.replace(" and ", ", ").split(", ")
    assert [name for name in allowed if not any(f"{name}(" in sql for sql in EXPRESSIONS)] == []


def test_every_allowed_function_agrees_across_engines(spark, tmp_path):
    times = [datetime(2024, 3, 10, 2, 30), datetime(1969, 12, 31, 23, 59, 30), None, datetime(2024, 11, 3, 1, 15)]
    columns = {
        "a": [2.5, -2.7, 0.0, None, float("nan"), 800.0, -0.25, 1.0],
        "b": [0.0, 2.0, 0.0, 1.0, 3.0, None, -0.5, float("inf")],
        "n": [1, 2, 2, 7, 7, None, 8, 9],
        "key": ["k", "k", "k", "k", "K", "k", None, "k"],
        "s": ["CASH_OUT", " cash_out", "İstanbul", None, "", "a\\b", "payment", "ΟΔΟΣ"],
        "flag": [True, False, None, True] * 2,
        "t": times * 2,
        "zoned": pa.array(times * 2, pa.timestamp("us", "UTC")),
        "d": [date(2024, 2, 29), None] * 4,
        "iso": ["2024-03-10 02:30:00", "2024-03-10T02:30:00+02:00", "2024-03-10", "NA"] * 2,
        "day_first": ["31/01/2024", "10/03/2024 02:30", "1/2/2024", None] * 2,
        "commas": ["1.234,5", "-0,25", "1 000", "n/a"] * 2,
        "row_index": list(range(8)),
        "y": [0, 1] * 4,
    }
    pq.write_table(pa.table(columns), tmp_path / "edge_cases.parquet")
    features = {"row_index": {}} | {f"e{index}": {"sql": sql} for index, sql in enumerate(EXPRESSIONS)}
    spec = {"data": {"label": "y", "timezone": "UTC"}, "features": features}
    on_duckdb, on_spark = write_features_on_both_engines(tmp_path / "edge_cases.parquet", spec, tmp_path)
    for index, sql in enumerate(EXPRESSIONS):
        assert_results_equal(on_duckdb[f"e{index}"].to_pylist(), on_spark[f"e{index}"].to_pylist(), sql)
    assert on_duckdb[f"e{EXPRESSIONS.index('a / b')}"].to_pylist() == [None, -1.35, None, None, None, None, 0.5, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [("g,y,x\na,1,2\nb,0\n", "ragged"), ("Title\ng,y\na,1\nb,0\n", "first line"), ("g,y\na,1\n", "no legitimate")],
)
def test_invalid_csv_raises_descriptive_error_on_spark(spark, tmp_path, content, message):
    (tmp_path / "bad.csv").write_text(content)
    with pytest.raises(faircatch.DataError, match=message):
        faircatch.detect_proxies(tmp_path / "bad.csv", label="y", groups=["g"], engine="spark")


def test_cli_starts_spark_session(spark, transactions, tmp_path):
    command = [sys.executable, "-m", "faircatch", "features", transactions, "--engine", "spark", "--json"]
    process = subprocess.run([*command, "--write", "f.parquet"], capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert_results_equal(faircatch.audit_features(transactions).to_dict(), json.loads(process.stdout))
    assert pq.read_table(tmp_path / "f.parquet").num_rows == 12_000


def test_pyspark_is_imported_lazily_and_error_names_missing_extra():
    program = """
import sys, faircatch
rows = faircatch.simulate(2000, fraud_rate=0.1)
faircatch.audit(rows, remedies=False)
assert "pyspark" not in sys.modules
sys.modules["pyspark"] = None
try:
    faircatch.detect_proxies(rows, engine="spark")
except faircatch.SpecError as error:
    print(error)
"""
    stdout = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "faircatch[spark]" in stdout


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_spark_reads_the_same_files_and_partitions(spark, tmp_path, suffix):
    rows = generate_payments().assign(note="one\ntwo")
    names = ["m=01/p", "m=1/p", "m=1/more/p [1]", "m=a%2Fb +c/p", "m=__HIVE_DEFAULT_PARTITION__/p", "_old/p"]
    for index, name in enumerate(names):
        partition = rows[index::6][rows.columns[:: (-1) ** index]]
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "csv":
            write_csv(partition, path)
        else:
            write_file(tmp_path, partition.to_parquet(coerce_timestamps="us"), path)
    shutil.copy(tmp_path / f"m=1/p.{suffix}", tmp_path / f"m=1/p.{suffix}.bak")
    expected, on_spark = run_on_both_engines(
        faircatch.detect_proxies, tmp_path, label="is_fraud", groups=["m", "region"]
    )
    assert [group["name"] for group in expected["proxies"]["m"]["groups"]] == ["01", "1", "a/b +c", "(missing)"]
    assert_results_equal(expected, on_spark)


def test_spark_lists_remote_and_local_directories_identically(spark, tmp_path):
    """A Hadoop ViewFs mount of `tmp_path` simulates a remote file system."""
    spark.conf.set("fs.viewfs.mounttable.lake.link./data", tmp_path.as_uri())
    for name in ("t/m=01/p.csv", "t/m=1/more/p.csv", "t/m=1/p.csv.bak"):
        write_csv(generate_payments(), tmp_path / name)
    options = {"label": "is_fraud", "groups": ["m"]}
    remote = faircatch.detect_proxies("viewfs://lake/data/t", engine="spark", **options)
    assert_results_equal(faircatch.detect_proxies(tmp_path / "t", **options).to_dict(), remote.to_dict())
    write_file(tmp_path, generate_payments().to_parquet(), "delta/p.parquet")
    write_file(tmp_path, "{}", "delta/_delta_log/0.json")
    with pytest.raises(faircatch.DataError, match="Delta"):
        faircatch.detect_proxies("viewfs://lake/data/delta", engine="spark", **options)


def test_text_formats_and_hashed_categories_agree_across_engines(spark, tmp_path):
    columns = {"row_index": range(4), "y": [0, 1] * 2, "old": ["25/03/85", "25/03/68", "25/03/69", None]}
    columns |= {"money": ["(GHS 1,200.50)", "GHS 3.00-", "GHS 7", "0"], "used": ["67%", "12.5 %", "-1%", None]}
    columns |= {
        "clock": ["09:30", "1:05:30 PM", "12:00 am", None],
        "zoned": ["2025-01-01 09:00:00 GMT", "2025-01-01 09:00:00 +0300"] * 2,
    }
    columns |= {"narrow": pa.array([0.7, 0.3, 1e-8, None], pa.float32())}
    columns |= {"wait": pa.array([400 * 86_400 * 10**9, 1_500_000, -(10**9), None], pa.duration("ns"))}
    pq.write_table(pa.table(columns), tmp_path / "edge_cases.parquet")
    features = {name: {} for name in ("row_index", "old", "money", "used", "clock", "zoned", "wait")}
    features |= {"n": {"sql": "narrow + 0"}}
    spec = {"data": {"label": "y", "date_format": "%d/%m/%y"}, "features": features}
    on_duckdb, on_spark = write_features_on_both_engines(tmp_path / "edge_cases.parquet", spec, tmp_path)
    assert on_duckdb.to_pydict() == on_spark.to_pydict()
    assert on_duckdb["money"].to_pylist() == [-1200.5, -3, 7, 0]
    assert on_duckdb["wait"].to_pylist() == [400 * 86_400, 0.0015, -1, None]

    rows = generate_payments().drop(columns="day").assign(shop=np.resize(WORDS[:60], ROW_COUNT), row=range(ROW_COUNT))
    faircatch.audit(rows, **ROLES, remedies=False, out=tmp_path)
    model = faircatch.load_model(tmp_path / "model")
    assert model.score(spark.createDataFrame(rows)).toArrow().sort_by("row")["score"] == model.score(rows)["score"]


def test_spark_connect_scores_are_readable_after_engine_closes(spark, tmp_path):
    faircatch.audit(generate_payments(), **ROLES, remedies=False, out=tmp_path)
    generate_payments().to_parquet(tmp_path / "rows.parquet", coerce_timestamps="us")
    program = """
import faircatch
from pyspark.sql import SparkSession
loopback = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
session = SparkSession.builder.remote("local[1]").config(map=loopback).getOrCreate()
scored = faircatch.load_model("model").score(session.read.parquet("rows.parquet"))
print(scored.where("alert = 1").count())
session.stop()
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr[-2_000:]
    assert (
        int(process.stdout)
        == faircatch.load_model(tmp_path / "model").score(generate_payments())["alert"].to_numpy().sum()
    )


def test_type_mismatch_after_head_rows_triggers_retry_on_spark(spark, tmp_path):
    path = write_file(tmp_path, CLEAN_CSV + 'a,"1,234.5",1\n')
    assert_results_equal(*run_on_both_engines(faircatch.detect_proxies, path, label="y", groups=["x"]))


def test_joins_weights_and_missing_labels_agree(spark, tmp_path):
    generator = np.random.default_rng(0)
    user_ids = generator.integers(0, 220, 6_000)
    score = generator.random(6_000)
    is_fraud = generator.random(6_000) < score**3
    is_labelled = (score > 0.6) | (generator.random(6_000) < 0.4)
    rows = {"user_id": user_ids, "s": score, "paid": generator.lognormal(3, 1, 6_000).round(2), "w": 1.0 + user_ids % 3}
    pq.write_table(pa.table(rows | {"y": pa.array(is_fraud * 1, mask=~is_labelled)}), tmp_path / "rows.parquet")
    pyarrow.csv.write_csv(pa.table({"user_id": range(200), "sex": ["F", "M"] * 100}), tmp_path / "users.csv")
    options = {"label": "y", "groups": ["sex"], "score": "s", "threshold": 0.8, "amount": "paid", "remedies": False}
    options |= {"join": tmp_path / "users.csv", "on": "user_id", "weight": "w", "unlabelled": "random"}
    assert_results_equal(*run_on_both_engines(faircatch.audit, tmp_path / "rows.parquet", **options))


def test_action_levels_and_external_model_agree_across_engines(spark, transactions):
    from sklearn.linear_model import LogisticRegression

    rows = pq.read_table(transactions).to_pandas()
    rows["action"] = np.select([rows.newbalanceDest < 10, rows.amount > 2e5], ["decline", "review"], "approve")
    options = {"label": "isFraud", "groups": ["type"], "amount": "amount", "remedies": False}
    path = transactions.with_name("actions.parquet")
    rows.to_parquet(path)
    action_results = run_on_both_engines(
        faircatch.audit, path, decision="action", actions="approve,review,decline", **options
    )
    assert_results_equal(*action_results)
    assert len(action_results[1]["steps"]) == 2
    model = LogisticRegression().fit(rows[["step", "newbalanceDest"]], rows.isFraud)
    assert_results_equal(*run_on_both_engines(faircatch.audit, path, model=model, **options))


def test_compare_agrees_across_engines(spark, tmp_path):
    generate_score_pair(np.random.default_rng(0), 4_000, improvement=1, customer_count=900).to_parquet(
        tmp_path / "rows.parquet"
    )
    assert_results_equal(
        *run_on_both_engines(
            faircatch.compare, tmp_path / "rows.parquet", label="y", groups=["g"], score=["old", "new"]
        )
    )


def test_compare_scenarios_agree_across_engines(spark, tmp_path):
    rows = generate_decision_pair(np.random.default_rng(0), row_count=8_000, fraud_rate=0.2)
    rows = rows.assign(old=rows.old.mask(rows.index % 500 == 1), g=rows.g.mask(rows.index % 40 == 0))
    rows.assign(customer_id=rows.index // 2).to_parquet(tmp_path / "rows.parquet")
    options = {"label": "y", "groups": ["g"], "decision": ["old", "new"], "amount": "amount", "actions": [0, 1]}
    assert_results_equal(*run_on_both_engines(faircatch.compare, tmp_path / "rows.parquet", **options))


def test_monitor_agrees_across_engines(spark, tmp_path):
    rows = LogConfig(3, 300, 30, monitored_weeks=8, customer_count=80, feature_count=1, new_recall=0.3).generate_rows(
        np.random.default_rng(0)
    )
    rows.loc[(rows.g == "g1") & (rows.when >= format_week_start(28)), "x0"] += 1.5
    rows.astype({"when": "datetime64[us]"}).to_parquet(tmp_path / "log.parquet")
    for period in ("week", "month"):
        expected, on_spark = run_on_both_engines(run_monitor, tmp_path / "log.parquet", period=period, maturity="7d")
        assert {"recall", "drift"} <= {alarm["kind"] for alarm in expected["alarms"]}
        assert_results_equal(expected, on_spark)


def read_as_text(data, engine, **options):
    """Return the storage of each column, and the sorted rows as text."""
    with open_job(data, None, {"engine": engine, **options}) as job:
        cells = ", ".join(f"CAST(c{index} AS VARCHAR)" for index in range(len(job.source.storage)))
        return list(job.source.storage), sorted(
            job.engine.fetch_rows(f"SELECT {cells} FROM {job.source.relation}"), key=str
        )


def test_pandas_extension_types_in_parquet_agree(spark, tmp_path):
    times = pd.Series(pd.to_datetime(["1931-02-03 04:05:06", "2025-03-09 02:30:00", None]))
    frequencies = ["Y", "Q-MAR", "M", "W-WED", "D", "h", "s", "ns"]
    frame = pd.DataFrame({frequency: times.dt.to_period(frequency) for frequency in frequencies})
    frame["tier"] = pd.arrays.IntervalArray.from_tuples([(0.5, 2.0), (2.0, 3.0), None])
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table(frame).append_column("flag", pa.array([2, 0, None], pa.bool8())), path)
    for time_column in (None, "Q-MAR", "W-WED"):
        assert read_as_text(path, "spark", time=time_column) == read_as_text(path, "duckdb", time=time_column)


def test_local_frames_convert_to_spark_without_value_changes(spark):
    times = pd.Series(pd.to_datetime(["2025-03-09 02:30:00", None])).astype("datetime64[ns]")
    frame = pd.DataFrame({"when": times, "month": times.dt.to_period("M"), "customer": [uuid.UUID(int=7), None]})
    frame = frame.assign(narrow=np.float16(0.7), unsigned=np.uint64(2**63), empty=None, tier=pd.cut([1, 3], [0, 2, 4]))
    frame = frame.assign(kind=pd.Categorical(["a", None]), flag=True)
    polars_frame = pl.DataFrame(pl.Series("customer", [uuid.UUID(int=7), None], pl.Object)).lazy()
    for data in (frame, polars_frame):
        assert read_as_text(data, "spark") == read_as_text(data, "duckdb")


def test_collated_and_padded_strings_are_plain_text(spark):
    rows = (
        generate_payments()
        .drop(columns="day")
        .assign(customer_id=np.resize([*WORDS[:50], *map(str.upper, WORDS[:50])], ROW_COUNT))
    )
    rows["channel"] = np.resize(["app", "ussd"], ROW_COUNT)
    columns = "amount double, region string collate UNICODE_CI_AI, is_fraud long, "
    columns += "customer_id string collate UTF8_LCASE, channel varchar(9)"
    spark.createDataFrame(rows).createOrReplaceTempView("plain")
    spark.sql(f"CREATE TABLE collated ({columns}) USING parquet")
    try:
        spark.sql("INSERT INTO collated SELECT * FROM plain")
        result = faircatch.audit_features(spark.table("collated"), **ROLES)
    finally:
        spark.sql("DROP TABLE collated")
        spark.catalog.dropTempView("plain")
    assert_results_equal(faircatch.audit_features(rows, **ROLES).to_dict(), result.to_dict())


def test_excluded_map_and_variant_columns_are_accepted(spark):
    frame = spark.createDataFrame(generate_payments().drop(columns="day"))
    frame = frame.selectExpr("*", "map('a', 1) AS tags", "parse_json('[1]') AS payload")
    result = faircatch.audit_features(frame, **ROLES, exclude=["tags", "payload"])
    assert result.data.rows == ROW_COUNT


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array(np.array([0.7], np.float16)), "FLOAT16"),
        (pa.array([bytes(16)], pa.uuid()), "UUID"),
        (pa.array([1], pa.timestamp("ns")), "NANOS"),
        (pa.array([1], pa.time64("us")), "TIME"),
        (pa.array([1], pa.decimal256(60, 2)), "precision 60"),
    ],
)
def test_unsupported_parquet_type_is_named_in_spark_error(spark, tmp_path, column, message):
    pq.write_table(pa.table({"x": column}), tmp_path / "rows.parquet")
    with pytest.raises(faircatch.DataError, match=f"{message}.*without --engine spark"):
        read_as_text(tmp_path / "rows.parquet", "spark")


@pytest.mark.parametrize("zone", ["Europe/London", "Australia/Lord_Howe"])
def test_timezone_gives_same_features_on_both_engines(spark, tmp_path, zone):
    times = pa.array(range(1_741_392_000, 1_762_214_400, 3_000), pa.timestamp("s")).cast(pa.timestamp("us"))
    row_indexes = range(len(times))
    columns = {"row_index": row_indexes, "naive": times, "zoned": times.cast(pa.timestamp("us", "UTC"))}
    pq.write_table(pa.table(columns | {"y": [index % 2 for index in row_indexes]}), tmp_path / "times.parquet")
    window = "OVER (ORDER BY zoned RANGE BETWEEN INTERVAL 2 HOUR PRECEDING AND INTERVAL 1 SECOND PRECEDING)"
    expressions = ["hour(zoned)", "day(zoned)", "epoch(naive)", "zoned - naive", f"hour(max(zoned) {window})"]
    features = {"row_index": {}} | {f"e{index}": {"sql": sql} for index, sql in enumerate(expressions)}
    spec = {"data": {"label": "y", "timezone": zone}, "features": features}
    on_duckdb, on_spark = write_features_on_both_engines(tmp_path / "times.parquet", spec, tmp_path)
    assert on_duckdb.to_pydict() == on_spark.to_pydict()


def test_history_is_validated_and_parsed_separately_on_spark(spark, tmp_path):
    (tmp_path / "new.csv").write_text("k;t;x;y\n07;2025-01-03 09:00:00;1,5;0\n07;2025-01-04 09:00:00;2;1\n")
    times = pa.array([datetime(2025, 1, 1), datetime(2025, 1, 2)], pa.timestamp("us", "UTC"))
    for name, key in (("past", "07"), ("respelled", "7")):
        pq.write_table(pa.table({"k": [key] * 2, "t": times, "x": [1.125, 4.0]}), tmp_path / f"{name}.parquet")
    window = "OVER (PARTITION BY k ORDER BY t RANGE BETWEEN INTERVAL 2 DAY PRECEDING AND INTERVAL 1 DAY PRECEDING)"
    spec = {"data": {"label": "y"}, "features": {"total": {"sql": f"sum(x) {window}"}}}

    def compute_totals(history_name, **options):
        history = tmp_path / f"{history_name}.parquet"
        with open_job(tmp_path / "new.csv", spec, {"engine": "spark", **options}, history=history) as job:
            return sorted(job.engine.fetch_rows(job.load_dataset(FEATURE_ANALYSIS_PLAN).table.build_select("f0")))

    assert compute_totals("past", timezone="Asia/Tokyo") == [(5.125,), (5.5,)]
    with pytest.raises(faircatch.DataError, match="--timezone"):
        compute_totals("past")
    with pytest.raises(faircatch.DataError, match="leading zeros"):
        compute_totals("respelled", timezone="Asia/Tokyo")


def test_monitor_coverage_agrees_across_engines(spark, tmp_path):
    rows = faults.replace_score_with_action(faults.add_outputs(faults.generate_log(0))[["when", "region", "y", "s"]])
    rows = faults.add_merchants(rows, 0, changed_share=0.5)
    is_blocked = faults.select_rows(rows, 22) & (rows.action == "approve") & (rows.index % 3 == 0)
    rows.assign(
        action=rows.action.mask(is_blocked, "block"),
        merchant_id=rows.merchant.astype("category").cat.codes,
        cycle=rows.when.dt.month_name(),
        currency="USD",
    ).to_csv(tmp_path / "log.csv", index=False)
    for options in ({"alert_value": faults.ACTIONS[1:]}, {"actions": [*faults.ACTIONS, "block"]}):
        expected, on_spark = run_on_both_engines(faults.monitor_log, tmp_path / "log.csv", decision="action", **options)
        assert {"merchant", "merchant_id"} <= {alarm["feature"] for alarm in expected["alarms"]}
        assert_results_equal(expected, on_spark)
