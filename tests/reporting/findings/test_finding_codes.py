import json
import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest

import faircatch
from faircatch.reporting.findings.summary import sort_findings
from faircatch.schema import finding_codes
from faircatch.schema.document import Finding
from faircatch.schema.finding_codes import FINDING_DEFINITIONS, ReportSection, Topic

PACKAGE = Path(faircatch.__file__).parent
TESTS = Path(__file__).parents[2]


def test_docs_list_registered_codes_in_rank_order():
    page = (TESTS.parent / "docs" / "findings.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE) == list(FINDING_DEFINITIONS)


def test_constants_are_named_after_their_codes():
    for code, definition in FINDING_DEFINITIONS.items():
        assert getattr(finding_codes, code.upper().replace("-", "_")) is definition


def test_topics_and_sections_exist():
    regulation = tomllib.loads(next(PACKAGE.rglob("regulation.toml")).read_text(encoding="utf-8"))
    assert set(get_args(Topic.__value__)) <= {topic["section"] for topic in regulation["topics"]}
    assert set(get_args(ReportSection.__value__)) <= {path.stem for path in PACKAGE.rglob("sections/*.html")}


def test_unregistered_code_is_rejected_when_sorted():
    with pytest.raises(KeyError, match="recall-gpa"):
        sort_findings([Finding("recall-gpa", "high", "g", "Message.", "Action.")])


@pytest.mark.parametrize("fixture", ["result-v1.json", "result-v2/audit.json"])
def test_stored_result_renders_registered_and_unregistered_codes(tmp_path, fixture):
    codes = [*FINDING_DEFINITIONS, "retired-code"]
    stored = json.loads((TESTS / "fixtures" / fixture).read_text(encoding="utf-8"))
    stored["findings"] = [stored["findings"][0] | {"code": code} for code in codes]
    (tmp_path / "result.json").write_text(json.dumps(stored), encoding="utf-8")
    result = faircatch.load_result(tmp_path)
    page = result.to_html()
    assert all(f"{number}. {code}" in page for number, code in enumerate(codes, 1))
    assert set(re.findall('href="#([^"]+)"', page)) <= set(re.findall(' id="([^"]+)"', page))
    assert "Every finding" in result.details()
