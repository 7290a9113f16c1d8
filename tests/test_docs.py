"""Tests that the documentation's examples run and its relative links resolve."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import faircatch
from faircatch.spec.loading import load_spec

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_command(cli, line):
    tokens = shlex.split(line, comments=True)
    arguments, target = (tokens[1:-2], Path(tokens[-1])) if ">" in tokens else (tokens[1:], None)
    run = cli(*arguments)
    assert run.code in ((0, 1) if "--fail-on" in arguments else (0,)), f"{line}\n{run.err}"
    assert run.out
    if target:
        target.write_text(run.out, encoding="utf-8")


def run_examples(cli, name):
    namespace = {}
    command_count = 0
    for language, code in extract_code_blocks(ROOT / name):
        lines = [line for line in code.splitlines() if language == "sh" and line.startswith("faircatch ")]
        for line in lines:
            run_command(cli, line)
        if language == "python":
            exec(code, namespace)
        command_count += len(lines)
    assert command_count > 1


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", "docs/commands.md", "docs/monitoring.md"])
def test_examples_run_in_order(cli, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = faircatch.simulate(20_000, plant=["starved-group", "recall-gap"], fraud_rate=0.1).to_pandas()
    for file_name in ("paysim.csv", "paysim_sample.csv"):
        rows.to_csv(file_name, index=False)
    renamed_rows = rows.rename(columns={"isFraud": "is_fraud", "type": "region"})
    renamed_rows.assign(risk_score=(renamed_rows.newbalanceDest < 10) * 0.5 + renamed_rows.step / 2_000).to_csv(
        "transactions.csv", index=False
    )
    run_examples(cli, name)
    if "monitoring" in name:
        alarm = next(alarm for alarm in faircatch.load_result("watch").open_alarms if alarm.kind == "recall")
        assert (alarm.group, alarm.since) == ("Low-Balance", "553")


TOML_EXAMPLES = {
    f"{page.name}-{index}": code
    for page in PAGES
    for index, (language, code) in enumerate(extract_code_blocks(page))
    if language == "toml"
}


def test_every_toml_fence_is_collected():
    fence_count = sum(page.read_text(encoding="utf-8").lower().count("```toml") for page in PAGES)
    assert len(TOML_EXAMPLES) == fence_count > 0


@pytest.mark.parametrize("name", TOML_EXAMPLES)
def test_toml_example_is_valid_spec(name):
    assert load_spec(tomllib.loads(TOML_EXAMPLES[name])) != load_spec({})


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_tutorial_remedy_table_matches_audit_result(paysim_audit):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    fairness_by_remedy = {"none": paysim_audit.fairness} | {
        f"`{remedy.name}`": remedy.fairness for remedy in paysim_audit.remedies
    }
    for name, fairness in fairness_by_remedy.items():
        groups = fairness["balance_group"].groups
        true_positives = sum(group.tp for group in groups)
        false_alarms = sum(group.fp for group in groups)
        assert f"| {name} | {groups[0].tp} of 41 | {groups[0].fp} | {true_positives:,} | {false_alarms} |" in page


@pytest.mark.slow
def test_own_model_tutorial_gives_documented_results(cli, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cards").symlink_to(real_data / "cards")
    run_examples(cli, "docs/own-model.md")
    assert faircatch.load_result("audit").verdict == "fail"
    assert faircatch.load_result("compared").comparison.groupings["dob"].narrowed == ("recall_gap",)
    alarms = faircatch.load_result("watch").open_alarms
    assert "age from dob is" in alarms[0].message
    assert not any("history" in note for note in faircatch.load_result("compared").data.notes)
    assert {"recall", "drift"} <= {alarm.kind for alarm in alarms} and len({alarm.group for alarm in alarms}) == 1
