"""A saved model's training rows affect no verdict and no monitoring alarm."""

import json
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest

import faircatch
from faircatch.models.fingerprint import RowFilter

ROLES = {"label": "is_fraud", "groups": ["region"]}
TRAINING_END = "2025-05-01"


def build_rows(row_count=1_500, seed=0, north_signal=0.0, south_signal=5.0):
    """Return rows whose noise columns let trees memorise the frauds that have no signal."""
    generator = np.random.default_rng(seed)
    is_north = np.arange(row_count) % 2 == 0
    is_fraud = generator.random(row_count) < 0.2
    rows = pd.DataFrame(generator.random((row_count, 10)).round(3)).add_prefix("x")
    return rows.assign(
        region=np.where(is_north, "North", "South"),
        signal=generator.normal(is_fraud * np.where(is_north, north_signal, south_signal)).round(3),
        channel=generator.choice(["web", "app", None], row_count),
        is_fraud=is_fraud.astype(int),
    )


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("memorised")
    build_rows().to_csv(directory / "memorised.csv", index=False)
    assert (
        faircatch.audit(directory / "memorised.csv", **ROLES, remedies=False, out=directory / "out").verdict == "fail"
    )
    return directory / "out" / "model"


def test_audit_command_rejects_training_file(cli, model_directory):
    run = cli("audit", model_directory.parents[1] / "memorised.csv", "--model", model_directory)
    message = " ".join(run.err.split())
    assert run.code not in (0, 1)
    assert "rows that the saved model was trained on" in message
    assert "without --model" in message


@pytest.mark.parametrize(
    "transform",
    [
        lambda rows: rows.sample(frac=1, random_state=0)[rows.columns[::-1]].assign(extra=1),
        lambda rows: rows.astype({"signal": "float32", "x0": "float32"}),
        lambda rows: rows[:200],
        lambda rows: pd.concat([rows, rows]),
        lambda rows: pd.concat([rows, build_rows(3_000, seed=1)]),
        lambda rows: pd.concat([rows[rows.is_fraud == 1], build_rows(seed=1).query("is_fraud == 0")]),
        lambda rows: pd.concat(
            [rows.query("region == 'North'")[:300], build_rows(30_000, 1).query("region == 'South'")]
        ),
    ],
    ids=["shuffled", "float32", "subset", "duplicated", "one_third", "frauds_only", "one_small_group"],
)
def test_audit_rejects_training_rows_in_any_form(model_directory, transform, tmp_path):
    transform(build_rows()).to_parquet(tmp_path / "rows.parquet", index=False)
    with pytest.raises(faircatch.DataError, match="trained on"):
        faircatch.audit(tmp_path / "rows.parquet", model=model_directory)


def test_compare_rejects_training_rows_of_either_model(model_directory, tmp_path):
    faircatch.audit(build_rows(seed=1), **ROLES, remedies=False, out=tmp_path)
    for models in ([model_directory, tmp_path / "model"], [tmp_path / "model", faircatch.load_model(model_directory)]):
        with pytest.raises(faircatch.DataError, match="trained on"):
            faircatch.compare(build_rows(), model=models, **ROLES)


def test_held_out_rows_are_audited_and_training_rows_are_scored(model_directory):
    rows = pd.concat([build_rows().assign(batch=0), build_rows(seed=1).assign(batch=1)])
    result = faircatch.audit(rows, model=model_directory, where="batch = 1", remedies=False)
    assert (result.verdict, result.model.rows) == ("fail", 1_500)
    assert faircatch.load_model(model_directory).score(build_rows()).num_rows == 1_500


def test_remedy_over_saved_model_keeps_its_fingerprint(model_directory, tmp_path):
    faircatch.audit(build_rows(seed=1), model=model_directory, remedy="group-blind", out=tmp_path)
    with pytest.raises(faircatch.DataError, match="trained on"):
        faircatch.audit(build_rows(), model=tmp_path / "model")


@pytest.mark.parametrize("cardinality", [5, 40, 120])
def test_new_rows_with_coinciding_values_are_not_training_rows(cardinality, tmp_path):
    def build_discrete_rows(seed):
        generator = np.random.default_rng(seed)
        rows = pd.DataFrame(generator.integers(0, cardinality, (4_000, 2)), columns=["a", "b"])
        is_fraud = generator.random(4_000) < 0.6 * rows.a / cardinality
        return rows.assign(region=generator.choice(["North", "South"], 4_000), is_fraud=is_fraud)

    faircatch.audit(build_discrete_rows(0), **ROLES, remedies=False, out=tmp_path)
    assert faircatch.audit(build_discrete_rows(1), model=tmp_path / "model", remedies=False).model.rows == 4_000
    with pytest.raises(faircatch.DataError, match="trained on"):
        faircatch.audit(build_discrete_rows(0), model=tmp_path / "model")


@pytest.mark.parametrize("row_count", [300, 100_000])
def test_row_filter_is_small_and_matches_a_fifth_of_all_rows(row_count):
    row_filter = RowFilter.from_hashes(np.random.default_rng(0).integers(0, 2**63, row_count))
    bits = np.unpackbits(np.frombuffer(b64decode(row_filter.bits), np.uint8))
    assert len(row_filter.bits) < 3_000
    assert bits.mean() == pytest.approx(0.22, abs=0.02)


def test_edited_fingerprint_is_rejected(model_directory, tmp_path):
    manifest_path = model_directory.copy(tmp_path / "model") / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["training_fingerprint"]["feature_indices"].append(99)
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(faircatch.ModelError, match="corrupt"):
        faircatch.load_model(tmp_path / "model")


@pytest.fixture(scope="module")
def event_log():
    rows = build_rows(8_000, north_signal=1.5, south_signal=1.5)
    return rows.assign(time=pd.date_range("2025-01-06", periods=len(rows), freq="36min"))


@pytest.fixture(scope="module")
def dated_model_directory(event_log, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dated")
    where = f"time < '{TRAINING_END}' AND x0 < 0.95"
    result = faircatch.audit(event_log, **ROLES, time="time", where=where, remedies=False, out=directory)
    assert result.model.recall.value < 0.65
    return directory / "model"


def test_training_reference_raises_no_false_alarm(event_log, dated_model_directory):
    result = faircatch.monitor(event_log, model=dated_model_directory, since=TRAINING_END)
    held_out_recall = faircatch.load_model(dated_model_directory).saved.expected["recall"]
    assert list(result.alarms) == []
    assert result.monitoring.reference.overall.recall.value == pytest.approx(held_out_recall, abs=0.02)
    assert result.data.rows == (event_log.x0 < 0.95).sum()
    assert any("trained on rows of the reference" in note for note in result.data.notes)


@pytest.mark.parametrize("since", ["2025-04-01", TRAINING_END])
def test_signal_loss_after_training_period_raises_recall_alarm(event_log, dated_model_directory, since):
    degraded_log = event_log.assign(
        signal=event_log.signal.mask((event_log.region == "North") & (event_log.time >= "2025-05-05"), -1)
    )
    result = faircatch.monitor(degraded_log, model=dated_model_directory, since=since)
    assert [alarm.group for alarm in result.open_alarms if alarm.kind == "recall"] == ["North"]


def test_monitor_rejects_log_of_training_rows(event_log, dated_model_directory):
    with pytest.raises(faircatch.DataError, match=r"latest monitored rows .* --since"):
        faircatch.monitor(event_log[event_log.time < TRAINING_END], model=dated_model_directory, since="2025-03-17")


def test_recurring_legitimate_rows_beside_new_frauds_are_audited(model_directory):
    rows = pd.concat([build_rows().query("is_fraud == 0"), build_rows(seed=1).query("is_fraud == 1")])
    assert faircatch.audit(rows, model=model_directory, remedies=False).verdict == "fail"


@pytest.mark.parametrize(("where", "is_rejected"), [("month(time) <= 4", True), ("isodow(time) < 4", False)])
def test_monitor_rejects_only_a_saved_condition_that_excludes_the_latest_rows(event_log, tmp_path, where, is_rejected):
    training_rows = build_rows(len(event_log), seed=1).assign(time=event_log.time)
    faircatch.audit(training_rows, **ROLES, time="time", where=where, remedies=False, out=tmp_path)
    options = {"model": tmp_path / "model", "since": "2025-03-17"}
    if is_rejected:
        with pytest.raises(faircatch.DataError, match=r"excludes the latest .* --where true"):
            faircatch.monitor(event_log, **options)
        options["where"] = "true"
    assert faircatch.monitor(event_log, **options).monitoring.periods[-1].start >= "2025-07-14"
