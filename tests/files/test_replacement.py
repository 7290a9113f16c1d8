"""Tests of output replacement: edited files, concurrent and killed runs, and stale outputs."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import COMMAND, read_directory
from tables import FLAGS, ROLES, add_risk_score, generate_payments, write_csv

import faircatch
from faircatch import OutputError, SpecError
from faircatch.files.temporary_directory import TemporaryDirectory


@pytest.fixture(scope="module")
def trained_result():
    return faircatch.audit(generate_payments(), **ROLES, remedies=False)


@pytest.fixture(scope="module")
def model_directory(trained_result, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("audit")
    trained_result.save(output_directory)
    return output_directory / "model"


@pytest.fixture(params=["score", "features", "simulate"])
def write_arguments(request, model_directory, tmp_path):
    """Return the arguments of a command that writes a table, without the output path."""
    data_path = write_csv(generate_payments(1).head(300), tmp_path / "input.csv")
    return {
        "score": ["score", model_directory, data_path, "--write"],
        "features": ["features", data_path, *FLAGS, "--write"],
        "simulate": ["simulate", "--rows", 50],
    }[request.param]


def edit_one_cell(path):
    """Change the last row's amount, and keep the columns and any Parquet metadata."""
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        amounts = pa.array([*table["amount"].to_pylist()[:-1], 1.25])
        pq.write_table(table.set_column(table.column_names.index("amount"), "amount", amounts), path)
        return
    table = pd.read_csv(path, dtype=str)
    table.loc[len(table) - 1, "amount"] = "1.25"
    table.to_csv(path, index=False)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_edited_table_is_kept_unless_overwrite_is_given(cli, write_arguments, tmp_path, name):
    target = tmp_path / name
    assert [cli(*write_arguments, target).code for _ in range(2)] == [0, 0]
    edit_one_cell(target)
    edited = target.read_bytes()

    run = cli(*write_arguments, target)
    assert run.code == 2
    assert "was changed" in run.err and "--overwrite" in run.err
    assert target.read_bytes() == edited

    assert cli(*write_arguments, target, "--overwrite").code == 0
    assert target.read_bytes() != edited
    assert cli(*write_arguments, target).code == 0


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_user_table_with_the_output_columns_is_kept(cli, write_arguments, tmp_path, suffix):
    assert cli(*write_arguments, tmp_path / f"output{suffix}").code == 0
    reviewed = (tmp_path / f"output{suffix}").copy(tmp_path / f"reviewed{suffix}")
    edit_one_cell(reviewed)
    expected = reviewed.read_bytes()

    assert cli(*write_arguments, reviewed).code == 2
    assert reviewed.read_bytes() == expected


def test_edit_that_keeps_size_and_modification_time_is_detected(tmp_path):
    target = tmp_path / "t.csv"
    faircatch.simulate(50, write=target)
    status = target.stat()
    target.write_bytes(target.read_bytes().replace(b",0\n", b",1\n", 1))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(OutputError, match="was changed"):
        faircatch.simulate(50, write=target)


def test_edit_during_the_run_is_kept(tmp_path, monkeypatch):
    target = tmp_path / "t.csv"
    faircatch.audit_features(generate_payments(), **ROLES, write=target)
    monkeypatch.setattr("faircatch.pipeline.job.log_step", lambda message: target.write_text("typed meanwhile"))
    with pytest.raises(OutputError, match="was changed"):
        faircatch.audit_features(generate_payments(), **ROLES, write=target)
    assert target.read_text() == "typed meanwhile"


@pytest.mark.parametrize("name", ["summary.md", "report.html", "junit.xml", "result.json", "model/manifest.json"])
def test_edited_result_file_is_kept_unless_overwrite_is_given(trained_result, tmp_path, name):
    trained_result.save(tmp_path)
    expected = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(expected + b"\n")
    with pytest.raises(OutputError, match="was changed"):
        trained_result.save(tmp_path)
    trained_result.save(tmp_path, overwrite=True)
    assert (tmp_path / name).read_bytes() == expected


def test_result_directory_is_replaced_after_report_and_without_checksums(cli, trained_result, tmp_path):
    trained_result.save(tmp_path)
    assert cli("report", tmp_path).code == 0
    trained_result.save(tmp_path)
    (tmp_path / ".faircatch").unlink()
    assert trained_result.save(tmp_path) == faircatch.load_result(tmp_path)


def test_overwrite_never_replaces_an_input_a_link_or_a_user_directory(cli, tmp_path):
    data_path = write_csv(generate_payments(), tmp_path / "input.csv")
    (tmp_path / "link.csv").symlink_to(write_csv(generate_payments(), tmp_path / "directory.csv" / "own.csv"))
    expected = read_directory(tmp_path)
    for name in ("input.csv", "link.csv", "directory.csv"):
        assert cli("features", data_path, *FLAGS, "--write", tmp_path / name, "--overwrite").code == 2
    assert read_directory(tmp_path) == expected


def test_overwrite_without_an_output_is_rejected():
    for function in (faircatch.detect_proxies, faircatch.audit_features, faircatch.audit):
        with pytest.raises(SpecError, match="needs out"):
            function(generate_payments(), **ROLES, overwrite=True)


def test_concurrent_saves_leave_the_files_of_one_run(trained_result, tmp_path, monkeypatch):
    results = [trained_result, faircatch.audit(generate_payments(1), **ROLES, remedies=False)]
    replace_path = Path.replace

    def replace_slowly(path, target):
        time.sleep(0.01)
        return replace_path(path, target)

    monkeypatch.setattr(Path, "replace", replace_slowly)
    for _ in range(4):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda result: result.save(tmp_path), results))
        assert faircatch.load_model(tmp_path / "model").threshold == faircatch.load_result(tmp_path).model.threshold


def test_next_run_removes_the_rows_of_a_killed_run(model_directory, tmp_path):
    data_path = tmp_path / "large.parquet"
    pq.write_table(pa.concat_tables([pa.table(generate_payments(1))] * 300).combine_chunks(), data_path)
    output_directory = tmp_path / "out"
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch_directory)}

    arguments = ["score", model_directory, data_path, "--write", output_directory / "scored.csv"]
    with subprocess.Popen([*COMMAND, *arguments], env=environment) as process:
        while process.poll() is None and not list(output_directory.glob(".faircatch-*/new/*")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert list(scratch_directory.iterdir())

    subprocess.run([*COMMAND, "simulate", output_directory / "next.csv", "--rows", "9"], env=environment, check=True)
    assert sorted(path.name for path in output_directory.iterdir()) == [".next.csv.faircatch", "next.csv"]
    assert list(scratch_directory.iterdir()) == []


def test_cleanup_keeps_live_directories_and_user_directories(tmp_path):
    user_file = write_csv(generate_payments().head(), tmp_path / "faircatch-demo" / "own.csv")
    with TemporaryDirectory("faircatch-", tmp_path) as live:
        TemporaryDirectory("faircatch-", tmp_path).cleanup()
        assert sorted(tmp_path.iterdir()) == sorted([live.path, user_file.parent])


def test_run_without_a_model_is_rejected_beside_an_earlier_model(cli, trained_result, tmp_path):
    output_directory = tmp_path / "out"
    trained_result.save(output_directory)
    expected = read_directory(output_directory)
    data_path = write_csv(add_risk_score(generate_payments(1)), tmp_path / "scored.csv")
    arguments = ["audit", data_path, *FLAGS, "--score", "risk", "--no-remedies", "--out", output_directory]

    run = cli(*arguments)
    assert run.code == 2
    assert "from an earlier run" in run.err
    assert read_directory(output_directory) == expected

    assert cli(*arguments, "--overwrite").code == 0
    assert not (output_directory / "model").exists()


def test_model_that_belongs_to_the_result_stays(trained_result, tmp_path):
    trained_result.save(tmp_path)
    expected = read_directory(tmp_path / "model")
    faircatch.load_result(tmp_path).save(tmp_path)
    for model in (tmp_path / "model", faircatch.load_model(tmp_path / "model")):
        faircatch.audit(generate_payments(1), model=model, remedies=False, out=tmp_path, overwrite=True)
    assert read_directory(tmp_path / "model") == expected


def test_outputs_left_by_a_failed_monitor_are_dated_and_reported_as_earlier(cli, tmp_path):
    log = add_risk_score(generate_payments()).query("day < '2025-03-01'")
    options = [*FLAGS, "--time", "day", "--score", "risk", "--since", "2025-02-10", "--out", tmp_path / "out"]
    first_run = cli("monitor", write_csv(log, tmp_path / "log.csv"), *options)
    failed_run = cli("monitor", write_csv(log.head(0), tmp_path / "header_only.csv"), *options)
    assert (first_run.code, failed_run.code) == (0, 2)
    assert "earlier run" in failed_run.err and "earlier run" not in first_run.err

    audited_at = faircatch.load_result(tmp_path / "out").provenance.audited_at
    date_line = (tmp_path / "out" / "summary.md").read_text().splitlines()[3]
    assert date_line.startswith(f"Run on {audited_at[:10]}")
    assert date_line.endswith("The latest period starts at 2025-02-24.")
    assert ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite").get("timestamp") + "Z" == audited_at
