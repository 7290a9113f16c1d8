"""Sorts the findings and builds the summary."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from faircatch.reporting.findings.phrases import DataRequestFinding, describe_group
from faircatch.schema import finding_codes as codes
from faircatch.schema.base import Rows
from faircatch.schema.data import DataSummary, Features, Proxy
from faircatch.schema.deciding_check import find_most_uneven_grouping
from faircatch.schema.document import Finding, Summary
from faircatch.schema.finding_codes import FINDING_DEFINITIONS
from faircatch.schema.outcome import OutcomeTerms
from faircatch.utils.formatting import format_count, format_list, format_number, format_percent

_SEVERITIES = ("high", "medium", "low")
_MIN_KEY_FINDINGS = 3
_MAX_KEY_FINDINGS = 5
MAX_SECONDARY_SENTENCES = 3


class SummaryIntro(NamedTuple):
    """The introductory sentences of a summary. Each field becomes the `Summary` field of the same name."""

    headline: str
    about: str
    certainty: str | None = None
    reason: str | None = None
    also: Sequence[str] = ()


def to_base_finding(finding: Finding) -> Finding:
    """Return `finding` as an instance of `Finding` itself, so that it equals its deserialized copy."""
    return Finding(**vars(finding))


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return `findings` sorted by severity and then by rank. Raises KeyError for a code that is not registered."""
    return sorted(
        findings, key=lambda finding: (_SEVERITIES.index(finding.severity), FINDING_DEFINITIONS[finding.code].rank)
    )


def build_summary(intro: SummaryIntro, findings: Sequence[Finding], terms: OutcomeTerms) -> Summary:
    """Return the summary of `intro` and the sorted `findings`, with at most one key finding per code.

    One remedy finding is always included. Low-severity findings only pad the list to `_MIN_KEY_FINDINGS`.
    """
    findings_by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        findings_by_code.setdefault(finding.code, []).append(finding)
    remedy_codes = [code for code in findings_by_code if FINDING_DEFINITIONS[code].topic == "remedies"][:1]
    other_codes = [code for code in findings_by_code if FINDING_DEFINITIONS[code].topic != "remedies"]
    major_count = sum(related[0].severity != "low" for related in findings_by_code.values())
    other_count = min(max(major_count, _MIN_KEY_FINDINGS), _MAX_KEY_FINDINGS) - len(remedy_codes)
    key_findings = sort_findings(
        _merge_findings(findings_by_code[code], terms) for code in other_codes[:other_count] + remedy_codes
    )
    alarms = findings_by_code.get(codes.OPEN_ALARM.code, [])[:_MAX_KEY_FINDINGS]  # Actions differ by alarm kind.
    steps = Rows(_list_next_steps([*alarms, *key_findings]))
    return Summary(key_findings=Rows(map(to_base_finding, key_findings)), next_steps=steps, **intro._asdict())


def _merge_findings(related: Sequence[Finding], terms: OutcomeTerms) -> Finding:
    """Return the first of the `related` findings, with a sentence appended that summarises the others."""
    first_finding, *other_findings = related
    if not other_findings:
        return first_finding
    subjects = list(
        dict.fromkeys(finding.subject for finding in other_findings if finding.subject != first_finding.subject)
    )
    definition = FINDING_DEFINITIONS[first_finding.code]
    if definition in (codes.OPEN_ALARM, codes.CLOSED_ALARM):
        verb = "is" if len(other_findings) == 1 else "are"
        suffix = f"There {verb} {format_count(len(other_findings), 'more such incident')}."
    elif definition is codes.BLIND_SPOT:
        suffix = f"The search confirmed {format_count(len(other_findings), 'more blind spot')}."
    elif subjects:
        suffix = terms.format_heading(definition.merge_template, subjects=format_list(subjects, 3))
    elif definition.topic == "remedies":
        suffix = f"{format_count(len(other_findings), 'other change')} came out the same way."
    elif len(other_findings) == 1:
        suffix = other_findings[0].message
    else:
        suffix = f"There are {len(other_findings):,} more findings like this for {first_finding.subject}."
    return replace(first_finding, message=f"{first_finding.message} {suffix}")


def _list_next_steps(key_findings: Sequence[Finding]) -> list[str]:
    """Return the distinct actions of `key_findings`, starting with any remedy that helps.

    Each grouping gets at most one data request, because several different sample sizes would appear contradictory.
    """
    steps = []
    requested_subjects = set()
    for finding in sorted(key_findings, key=lambda finding: finding.code != codes.REMEDY_HELPS.code):
        is_data_request = isinstance(finding, DataRequestFinding)
        if not (is_data_request and finding.subject in requested_subjects):
            steps.append(finding.action)
        if is_data_request:
            requested_subjects.add(finding.subject)
    return list(dict.fromkeys(steps))


def build_proxy_intro(data: DataSummary, proxies: Mapping[str, Proxy], findings: Sequence[Finding]) -> SummaryIntro:
    """Return the summary intro for the most uneven grouping in `proxies`, or for `findings` if none is uneven."""
    terms = data.terms
    scope = f"No model is involved: this shows whose {terms.fraud} a model would learn from."
    if (grouping := find_most_uneven_grouping(proxies)) is None:
        return _build_findings_intro(
            f"Checked {data.rows:,} rows with {terms.format_count(data.frauds)}", scope, findings
        )
    proxy = proxies[grouping]
    group = next(candidate for candidate in proxy.groups if candidate.name == proxy.lowest_group)
    lowest_phrase, highest_phrase = (
        describe_group(data, grouping, group_name) for group_name in (group.name, proxy.highest_group)
    )
    headline = (
        f"{format_percent(group.share_of_rows)} of the rows are {lowest_phrase}, but only {group.frauds:,} of the "
        f"{data.frauds:,} known {terms.frauds}. A model may not learn to protect that group."
    )
    ratio_phrase = f"at least {format_number(proxy.rate_ratio.low)} times as common {highest_phrase}"
    certainty = f"Sure. Even allowing for chance, known {terms.fraud} is {ratio_phrase}."
    return SummaryIntro(
        headline,
        scope,
        certainty,
        f"This data cannot tell whether {terms.fraud} is rarer there, or less often reported.",
    )


def build_feature_intro(data: DataSummary, features: Features, findings: Sequence[Finding]) -> SummaryIntro:
    """Return the summary intro for an audit of `features`, which counts the high-severity `findings`."""
    headline_prefix = f"Checked {format_count(len(features.used), 'feature')} on {data.rows:,} rows"
    scope = f"No {data.terms.fraud} model is involved. A feature is one of the inputs that a model would be given."
    return _build_findings_intro(headline_prefix, scope, findings)


def _build_findings_intro(headline_prefix: str, scope: str, findings: Sequence[Finding]) -> SummaryIntro:
    severe_messages = [finding.message for finding in findings if finding.severity == "high"]
    count_phrase = format_count(len(severe_messages), "serious finding") if severe_messages else "no serious finding"
    return SummaryIntro(f"{headline_prefix}: {count_phrase}.", scope, also=severe_messages[:MAX_SECONDARY_SENTENCES])
