"""Outputs replace only what faircatch wrote, and each exit code has a single meaning."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import COMMAND, read_directory
from tables import FLAGS, ROLES, add_risk_score, generate_payments, write_csv

import faircatch
from faircatch import OutputError, SpecError


@pytest.fixture(scope="module")
def trained_result():
    return faircatch.audit(generate_payments(), **ROLES, remedies=False)


@pytest.fixture
def score_arguments(tmp_path):
    return [write_csv(add_risk_score(generate_payments()), tmp_path / "scored.csv"), *FLAGS, "--score", "risk"]


def write_user_file(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", [".git/HEAD", "_train.py", "booster.json-approved", "notes/why.md"])
def test_repeated_save_preserves_user_files_in_model_directory(trained_result, tmp_path, name):
    trained_result.save(tmp_path)
    user_file = write_user_file(tmp_path / "model" / name)
    trained_result.save(tmp_path)
    assert user_file.read_text() == "mine"
    assert faircatch.load_model(tmp_path / "model").threshold == trained_result.model.threshold


@pytest.mark.parametrize("text", ["mine", '{"mine": 1}'])
@pytest.mark.parametrize(
    "name", ["model", "result.json", "report.html", "model/manifest.json", "model/booster.json", "report.html/x"]
)
def test_conflicting_output_file_is_rejected_before_reading_rows(tmp_path, name, text):
    write_user_file(tmp_path / name, text)
    before = read_directory(tmp_path)
    with pytest.raises(OutputError, match="was not replaced"):
        faircatch.audit(generate_payments().assign(is_fraud="unreadable"), **ROLES, out=tmp_path)
    assert read_directory(tmp_path) == before


def test_user_replaced_booster_is_not_overwritten(trained_result, tmp_path):
    trained_result.save(tmp_path)
    write_user_file(tmp_path / "model" / "booster.json")
    with pytest.raises(OutputError, match=r"booster\.json was changed"):
        trained_result.save(tmp_path)


@pytest.mark.parametrize("name", ["model", "result.json"])
def test_symlink_output_is_rejected(trained_result, tmp_path, name):
    trained_result.save(tmp_path / "live")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).symlink_to(tmp_path / "live" / name)
    with pytest.raises(OutputError, match="link"):
        trained_result.save(tmp_path / "out")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_table_output_replaces_only_faircatch_output(trained_result, tmp_path, name):
    trained_result.save(tmp_path)
    model = faircatch.load_model(tmp_path / "model")
    target = tmp_path / name
    writers = [
        lambda: model.write_scores(generate_payments(), target),
        lambda: faircatch.audit_features(generate_payments(), **ROLES, write=target),
        lambda: faircatch.simulate(100, write=target),
    ]
    for user_table in (generate_payments(), faircatch.simulate(100).to_pandas()[1:]):
        for write_output in writers:
            user_table.to_parquet(target) if name.endswith("parquet") else write_csv(user_table, target)
            before = target.read_bytes()
            with pytest.raises(OutputError, match="was not replaced"):
                write_output()
            assert target.read_bytes() == before
            target.write_bytes(b"")
            write_output()
            write_output()
            assert target.stat().st_size


def test_report_does_not_overwrite_unrelated_html(cli, trained_result, tmp_path):
    trained_result.save(tmp_path)
    page = write_user_file(tmp_path / "index.html")
    assert cli("report", tmp_path, "--out", page).code == 2
    assert (page.read_text(), cli("report", tmp_path).code) == ("mine", 0)


def test_gate_without_evaluated_checks_exits_2(cli, score_arguments):
    path = score_arguments[0]
    for arguments in (
        [path, "--label", "is_fraud", "--score", "risk"],
        [*score_arguments, "--threshold", "2"],
        [*score_arguments, "--threshold", "-1"],
        [*score_arguments, "--where", "region = 'Coast'"],
    ):
        run = cli("audit", *arguments, "--fail-on", "fail")
        assert (run.code, "checked nothing" in run.err) == (2, True)
        assert cli("audit", *arguments, "--fail-on", "inconclusive").code == 1


@pytest.mark.parametrize(("flag", "advice"), [("--score", "compare"), ("--label", "Give it only once")])
def test_repeated_single_value_flag_is_rejected(cli, score_arguments, flag, advice):
    run = cli("audit", *score_arguments, flag, "amount")
    assert (run.code, advice in run.err) == (2, True)


@pytest.mark.parametrize(
    ("extra_flags", "exit_code"), [([], 0), (["--json"], 0), (["--help"], 141), (["--fail-on", "inconclusive"], 1)]
)
def test_broken_pipe_exit_code_differs_from_gate_failure(score_arguments, extra_flags, exit_code):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    assert (
        subprocess.run(
            [*COMMAND, "audit", *score_arguments, *extra_flags], stdout=write_descriptor, stderr=write_descriptor
        ).returncode
        == exit_code
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("extra_flags", [[], ["--json"], ["--help"]])
def test_printing_to_full_disk_exits_2(score_arguments, extra_flags):
    with Path("/dev/full").open("w") as full_device:
        run = subprocess.run(
            [*COMMAND, "audit", *score_arguments, *extra_flags], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert (run.returncode, "No space" in run.stderr) == (2, True)


def test_equivalent_option_types_are_coerced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    rows = generate_payments()
    expected = faircatch.detect_proxies(rows, **ROLES).proxies
    for groups in (rows.columns[1:2], np.array(["region"]), "region", {"region"}):
        assert faircatch.detect_proxies(rows, label=rows.columns[3:], groups=groups, threads="2").proxies == expected
    faircatch.detect_proxies(rows, **ROLES, out="~/x")
    assert faircatch.load_result("~/x").proxies == expected == faircatch.load_result(tmp_path / "x").proxies


@pytest.mark.parametrize(
    "options",
    [
        {"label": generate_payments().is_fraud},
        {"label": np.zeros(50)},
        {"groups": generate_payments().region},
        {"groups": [generate_payments().region]},
        {"groups": generate_payments().region.to_numpy()[:50]},
        {"exclude": generate_payments()},
        {"within": pd.Series(["a", "b"])},
        {"score": ["amount", "day"]},
        {"threads": "two"},
        {"threads": 1.5},
        {"memory": "99999999TB"},
        {"out": 3},
    ],
    ids=lambda options: next(iter(options)),
)
def test_invalid_option_value_raises_spec_error(options):
    with pytest.raises(SpecError):
        faircatch.audit(generate_payments(), **ROLES | options)


def test_user_edited_score_file_is_not_overwritten(trained_result, tmp_path):
    trained_result.save(tmp_path)
    model = faircatch.load_model(tmp_path / "model")
    target = tmp_path / "scored.csv"
    model.write_scores(generate_payments(), target)
    model.write_scores(generate_payments(), target, reasons=1)
    write_csv(pd.read_csv(target).assign(note="checked").iloc[:, ::-1], target)
    with pytest.raises(OutputError, match="was not replaced"):
        model.write_scores(generate_payments(), target)
