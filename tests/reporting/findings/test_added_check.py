"""A check added to the registry needs no change in findings/ or renderers/."""

from dataclasses import dataclass, replace

import pytest
from planted import audit_counts

from faircatch.reporting.findings.model import generate_fairness_findings
from faircatch.reporting.findings.verdict import build_audit_headline, describe_certainty
from faircatch.reporting.renderers.summary import build_summary_page
from faircatch.schema.fairness import Check, Checks
from faircatch.schema.registry import CHECKS, RECALL, CheckDefinition


@dataclass(frozen=True)
class ExtendedChecks(Checks):
    catch_ratio: Check | None = None


@pytest.fixture
def result(monkeypatch):
    """Return an audit with recalls of 6% and 12% that fails only on an added ratio of recalls."""
    audit = audit_counts({"a": (300, 4_700, 900, 90_000), "b": (600, 4_400, 900, 90_000)})
    definition = CheckDefinition(
        "catch_ratio", (RECALL,), is_ratio=True, title="catch ratio", plain_title="ratio of {frauds} caught"
    )
    monkeypatch.setitem(CHECKS, definition.name, definition)
    fairness = audit.fairness["g"]
    check = replace(fairness.checks.recall_gap, value=0.5, low=0.43, high=0.58, limit=0.8, verdict="fail")
    checks = ExtendedChecks(**vars(fairness.checks), catch_ratio=check)
    return replace(audit, verdict="fail", fairness={"g": replace(fairness, checks=checks, verdict="fail")})


def test_added_check_is_listed_in_every_output(result):
    assert "Catch ratio" in result.to_html()
    assert "The catch ratio is 0.500 (0.430–0.580) and must be at least 0.8: fail." in result.to_html()
    assert "catch ratio 0.5000" in result.details()
    assert "| g | catch_ratio | fail |" in result.to_markdown()
    assert 'name="catch_ratio"' in result.to_junit()


def test_added_check_raises_finding_of_its_metric(result):
    [finding] = generate_fairness_findings(result.fairness, result.data)
    assert (finding.code, finding.severity) == ("recall-gap", "high")
    assert finding.message.endswith("The catch ratio is 0.50, plausibly 0.43–0.58, against a limit of 0.8.")


def test_added_check_decides_summary_page(result):
    headline = build_audit_headline("fail", result.fairness, result.model, result.data, None)
    assert headline == "The model catches 6.0% of frauds where g is a, against 12% where g is b."
    assert "The lower rate is 50% of the higher." in describe_certainty("fail", result.fairness, result.data.terms)
    page = build_summary_page(result)
    assert [figure.value for figure in page.figures] == ["6.0%", "12%", "50%"]
    assert (page.chart.failing_side, page.chart.failing_label) == ("below", "a")
