from planted import audit_counts

from faircatch.reporting.findings.phrases import DataRequestFinding
from faircatch.reporting.findings.summary import SummaryIntro, build_summary, sort_findings
from faircatch.schema.document import Finding
from faircatch.schema.finding_codes import FINDING_DEFINITIONS
from faircatch.schema.outcome import OutcomeTerms

CODES = list(FINDING_DEFINITIONS)


def make_finding(code, severity="high", subject="g", message="Message.", action="Act."):
    finding_class = DataRequestFinding if "more frauds" in action else Finding
    return finding_class(code, severity, subject, message, action)


def summarize_findings(*findings):
    return build_summary(SummaryIntro("Headline.", "About."), sort_findings(findings), OutcomeTerms())


def test_recall_gap_finding_reports_counts_and_interval():
    result = audit_counts({"Low": (22, 19, 50, 950), "High": (999, 1, 50, 950)})
    assert result.summary.headline == "The model catches 54% of frauds where g is Low, against 99.9% where g is High."
    assert result.summary.key_findings[0].message == (
        "The model catches 22 of the 41 frauds where g is Low (54%, plausibly 37–69%) "
        "and 99.9% of those where g is High."
    )


def test_summary_lists_second_failure_after_headline():
    summary = audit_counts({"A": (50, 150, 10, 990), "B": (190, 10, 200, 800)}).summary
    assert summary.also == ("It also wrongly flags 20% of legitimate rows where g is B, against 1.0% where g is A.",)


def test_summary_reports_both_inconclusive_checks_with_one_data_request():
    summary = audit_counts({"A": (63, 27, 10, 200), "B": (63, 21, 14, 200)}).summary
    assert "recall gap of g" in summary.key_findings[0].message
    assert "false-alarm ratio of g" in summary.key_findings[0].message
    assert sum("more frauds" in step for step in summary.next_steps) == 1


def test_findings_sort_by_severity_then_code_rank():
    findings = [make_finding("recall-gap", "medium"), make_finding("label-leak"), make_finding("degenerate-policy")]
    assert [finding.code for finding in sort_findings(findings)] == ["degenerate-policy", "label-leak", "recall-gap"]


def test_summary_merges_findings_with_same_code():
    summary = summarize_findings(*(make_finding("label-leak", subject=name) for name in "abc"))
    assert [finding.message for finding in summary.key_findings] == ["Message. The label also leaks through b and c."]
    assert summary.next_steps == ("Act.",)


def test_key_findings_are_capped_at_five_and_include_remedy():
    key_findings = summarize_findings(
        *map(make_finding, CODES[:8]), make_finding("no-remedy-helps", "medium")
    ).key_findings
    assert [finding.code for finding in key_findings] == [*CODES[:4], "no-remedy-helps"]


def test_low_severity_findings_pad_key_findings_only_to_three():
    low_severity_findings = [make_finding(code, "low") for code in CODES[-3:]]
    assert len(summarize_findings(make_finding("recall-gap"), *low_severity_findings).key_findings) == 3
    assert {
        finding.severity
        for finding in summarize_findings(*map(make_finding, CODES[:3]), *low_severity_findings).key_findings
    } == {"high"}


def test_next_steps_start_with_effective_remedy():
    steps = summarize_findings(
        make_finding("recall-gap", action="Review."), make_finding("remedy-helps", "medium", action="Try.")
    ).next_steps
    assert steps == ("Try.", "Review.")


def test_constant_grouping_source_finding_has_low_severity(simulated_audit):
    findings_by_subject = {
        finding.subject: finding for finding in simulated_audit.findings if finding.code == "feature-constant-in-group"
    }
    assert findings_by_subject["type_encoded"].severity == "low"
