import hashlib
import json
import os
import resource
import signal
import stat
import subprocess
import sys
import time

import pytest
from processes import COMMAND, read_directory

import faircatch
from faircatch.files.atomic_write import OutputSet


@pytest.fixture(scope="module")
def transactions(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands") / "transactions.csv"
    faircatch.simulate(200_000, plant=["recall-gap"], write=path)
    return path


def write_decisions(path, *groups):
    """Write a CSV of decisions to `path`, and return the arguments that audit it.

    Each of `groups` is a name followed by its TP, FN, FP and TN counts.
    """
    cells = ("1,1", "1,0", "0,1", "0,0")
    rows = [f"{name},{cell}\n" * count for name, *counts in groups for cell, count in zip(cells, counts, strict=True)]
    path.write_text("g,y,d\n" + "".join(rows))
    return [path, "--label", "y", "--group", "g", "--decision", "d"]


@pytest.mark.parametrize(
    ("second_group", "verdict", "expected_exit_codes"),
    [
        (("b", 900, 100, 2_000, 8_000), "pass", [0, 0, 0]),
        (("b", 9, 1, 20, 80), "inconclusive", [0, 0, 1]),
        (("b", 500, 500, 2_000, 8_000), "fail", [0, 1, 1]),
    ],
)
def test_fail_on_sets_exit_code_by_verdict(cli, tmp_path, second_group, verdict, expected_exit_codes):
    arguments = write_decisions(tmp_path / "d.csv", ("a", 900, 100, 2_000, 8_000), second_group)
    gates = ([], ["--fail-on", "fail"], ["--fail-on", "inconclusive"])
    runs = [cli("audit", *arguments, *gate) for gate in gates]
    assert [run.code for run in runs] == expected_exit_codes
    assert all(f"Verdict: {verdict.upper()}" in run.out for run in runs)


def test_result_has_only_sections_of_its_command(cli, tmp_path):
    faircatch.simulate(3_000, fraud_rate=0.1, write=tmp_path / "rows.parquet")
    sections = {"proxies", "features", "model", "fairness", "verdict"}
    actual_sections = [
        sections & cli(name, tmp_path / "rows.parquet", "--json").json.keys()
        for name in ("proxies", "features", "audit")
    ]
    assert actual_sections == [{"proxies"}, {"features"}, sections]


def test_json_output_matches_saved_document_and_has_input_checksum(cli, transactions, tmp_path):
    printed_document = cli("proxies", transactions, "--json", "--out", tmp_path).json
    assert printed_document == json.loads((tmp_path / "result.json").read_text())
    digest = hashlib.sha256(transactions.read_bytes()).hexdigest()
    assert printed_document["provenance"]["inputs"] == [{"name": "transactions.csv", "sha256": digest}]
    assert "paysim preset" in printed_document["data"]["notes"][0]


def test_resolved_spec_reproduces_result():
    rows = faircatch.simulate(5_000, fraud_rate=0.1)
    first_result = faircatch.audit(rows, label="isFraud", groups=["oldbalanceOrg"], seed=3, remedies=False).to_dict()
    second_result = faircatch.audit(rows, spec=first_result["provenance"]["spec"], remedies=False).to_dict()
    assert (second_result["model"], second_result["fairness"]) == (first_result["model"], first_result["fairness"])


@pytest.mark.slow
def test_demo_reports_simulated_data_and_detects_planted_gap(cli, tmp_path):
    run = cli("demo", "--out", tmp_path)
    baseline, remedied = (faircatch.load_result(path) for path in (tmp_path, tmp_path / "after"))
    assert baseline.provenance.simulated and "simulated" in run.out
    verdicts = [result.fairness["balance_group"].checks.recall_gap.verdict for result in (baseline, remedied)]
    assert verdicts == ["fail", "pass"]
    assert (baseline.remedies[0].name, baseline.remedies[0].outcome) == ("new-features", "helps")
    assert remedied.model.alerts == pytest.approx(baseline.model.alerts, rel=0.002)
    assert {path.name for path in tmp_path.glob("[!.]*.*")} == {"junit.xml", "report.html", "result.json", "summary.md"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threshold", "0.5", "--alert-rate", "0.1"], "one operating point"),
        (["--legit-weight", "0"], "legit_weight"),
        (["--memory", "lots"], "such as 2GB"),
        (["--threads", "0"], "threads"),
        (["--engine", "dask"], "duckdb or spark"),
        (["--remedy", "reweight"], "--out"),
    ],
)
def test_invalid_option_exits_with_code_2(cli, transactions, arguments, message):
    run = cli("audit", transactions, *arguments)
    assert (run.code, run.out) == (2, "")
    assert message in run.err


def test_internal_error_exits_with_code_3(cli, transactions, monkeypatch):
    monkeypatch.setattr("faircatch.analyses.proxies.analyse_proxies", lambda dataset: 1 / 0)
    run = cli("proxies", transactions)
    assert run.code == 3
    assert "fault in faircatch" in run.err


def test_output_path_that_aliases_input_is_rejected(cli, transactions, tmp_path):
    original_contents = transactions.read_bytes()
    (tmp_path / "link.csv").symlink_to(transactions)
    os.link(transactions, tmp_path / "hard.csv")
    for target in (transactions, tmp_path / "link.csv", tmp_path / "hard.csv"):
        assert "would change the input" in cli("features", transactions, "--write", target).err
    assert cli("proxies", transactions, "--out", transactions).code == 2
    assert transactions.read_bytes() == original_contents


def test_save_rejects_unrecognised_model_directory(simulated_audit, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "weights.bin").write_text("precious")
    original_contents = read_directory(tmp_path)
    with pytest.raises(faircatch.OutputError, match="was not replaced"):
        simulated_audit.save(tmp_path)
    assert read_directory(tmp_path) == original_contents


def test_interrupted_save_preserves_existing_outputs(simulated_audit, tmp_path):
    simulated_audit.save(tmp_path)
    original_contents = read_directory(tmp_path)
    outputs = OutputSet.from_path(tmp_path / "result.json", "result", [], overwrite=True)
    with pytest.raises(KeyboardInterrupt), outputs.stage_files() as staging:
        (staging / "result.json").write_text("half")
        raise KeyboardInterrupt
    assert read_directory(tmp_path) == original_contents


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_temporary_directory_is_private_and_removed_on_interrupt(transactions, tmp_path, signal_number):
    temporary_directory = tmp_path / "scratch"
    temporary_directory.mkdir()
    with subprocess.Popen(
        [*COMMAND, "audit", transactions, "--out", tmp_path / "out"],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        while not list(temporary_directory.glob("faircatch-*")) and process.poll() is None:
            time.sleep(0.01)
        assert stat.S_IMODE(next(temporary_directory.glob("faircatch-*")).stat().st_mode) == 0o700
        process.stderr.readline()
        process.send_signal(signal_number)
        assert "Interrupted" in process.stderr.read()
    assert process.returncode == 130
    assert list(temporary_directory.iterdir()) == []
    assert not (tmp_path / "out").exists()


def run_with_file_size_limit(*arguments):
    """Run the CLI with `arguments` under a 500 kB file size limit, which simulates a full disk."""

    def set_file_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, preexec_fn=set_file_size_limit)


@pytest.mark.parametrize(
    ("command", "name"), [("features", "f.csv"), ("features", "f.parquet"), ("score", "s.parquet")]
)
def test_full_disk_reports_error_and_preserves_existing_file(transactions, tmp_path, command, name):
    small_table = faircatch.simulate(500, fraud_rate=0.1)
    model_arguments = [tmp_path / "model"] * (command == "score")
    if model_arguments:
        faircatch.audit(small_table, remedies=False, out=tmp_path)
        faircatch.load_model(*model_arguments).write_scores(small_table, tmp_path / name)
    else:
        faircatch.audit_features(small_table, write=tmp_path / name)
    original_contents = read_directory(tmp_path)
    run = run_with_file_size_limit(command, *model_arguments, transactions, "--write", tmp_path / name)
    assert run.returncode == 2
    assert "disk is full" in run.stderr
    assert read_directory(tmp_path) == original_contents


@pytest.mark.slow
def test_on_disk_database_gives_same_audit_and_reports_full_disk(transactions):
    assert faircatch.audit(transactions, memory="500MB") == faircatch.audit(transactions)
    run = run_with_file_size_limit("features", transactions, "--memory", "500MB")
    assert (run.returncode, "disk is full" in run.stderr) == (2, True), run.stderr


def test_spilling_preserves_result_and_low_memory_limit_raises_error(tmp_path):
    path = tmp_path / "large.parquet"
    faircatch.simulate(1_500_000, write=path)
    spilled_result, in_memory_result = (
        faircatch.audit_features(path, memory=memory, threads=2) for memory in ("120MB", None)
    )
    assert spilled_result == in_memory_result
    with pytest.raises(faircatch.OutputError, match="--memory"):
        faircatch.audit_features(path, memory="1MB")


def test_cli_import_loads_no_slow_dependency():
    program = "import sys, faircatch.cli.commands; print(*sorted(sys.modules))"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"typer"} == {"typer", "duckdb", "numpy", "scipy", "xgboost", "pydantic", "sqlglot"} & set(loaded_modules)
