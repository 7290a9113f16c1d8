"""Converts a result's checks to test cases, and renders junit.xml."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from faircatch.schema.base import Verdict
from faircatch.schema.comparison import Comparison, ComparisonStep
from faircatch.schema.document import Document
from faircatch.schema.fairness import Fairness
from faircatch.schema.monitoring import (
    ALARM_KINDS,
    RATE_KINDS,
    Alarm,
    AlarmKind,
    Monitoring,
    SkippedCheck,
    format_level_suffix,
)
from faircatch.utils.formatting import escape_controls, make_formatter, replace_surrogates

_INVALID_XML_CHARACTERS = re.compile("[\ufffe\uffff]")
_MAX_ALARM_MESSAGES = 5


@dataclass(frozen=True)
class JUnitCase:
    """One check as a test case. `subject` is its JUnit class name, and `gates` is whether it can fail the run."""

    subject: str
    name: str
    verdict: Verdict | Literal["skipped"]
    message: str
    gates: bool = True


def list_cases(document: Document) -> list[JUnitCase]:
    """Return a test case for each check, compared gate and alarm kind in `document`."""
    cases = list(_generate_audit_cases(document.fairness or {}, ""))
    for step in (document.steps or ())[1:]:
        cases += _generate_audit_cases(step.fairness, f", from {step.action}")
    if document.verdict == "inconclusive" and all(case.verdict == "pass" for case in cases if case.gates):
        cases.append(JUnitCase("model", "verdict", "inconclusive", document.summary.headline))
    if document.comparison:
        cases += _generate_comparison_cases(document.comparison, document.provenance.spec["limits"]["gates"])
    if document.monitoring:
        cases += _generate_monitoring_cases(
            document.monitoring, document.alarms or (), document.provenance.spec.get("monitor", {})
        )
    return cases


def render_junit(document: Document) -> str:
    """Return the content of junit.xml for `document`. A failed gate is a failure; any other non-pass is skipped."""
    suite = ElementTree.Element("testsuite", name=f"faircatch {document.command}")
    if audited_at := document.provenance.audited_at:
        suite.set("timestamp", audited_at.removesuffix("Z"))
    for case in list_cases(document):
        element = ElementTree.SubElement(suite, "testcase", classname=_sanitize_text(case.subject), name=case.name)
        message = _sanitize_text(case.message)
        if case.verdict == "fail" and case.gates:
            ElementTree.SubElement(element, "failure", message=message)
        elif case.verdict != "pass":
            ElementTree.SubElement(element, "skipped", message=f"{case.verdict}: {message}")
        ElementTree.SubElement(element, "system-out").text = message
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    root = ElementTree.Element("testsuites", name="faircatch")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _generate_audit_cases(fairness: Mapping[str, Fairness], step_suffix: str) -> Iterator[JUnitCase]:
    for grouping, grouping_fairness in fairness.items():
        for check_name, check in grouping_fairness.checks.get_computed().items():
            value_text = (
                "undefined"
                if check.value is None
                else f"{check.value:.3f} ({check.format_interval(make_formatter(3))})"
            )
            remarks = [f"{value_text}, limit {check.limit:g}", check.reason, None if check.gates else "does not gate"]
            remarks.append(
                f"{check.worst_group} fares worst" if check.worst_group and check.verdict != "pass" else None
            )
            yield JUnitCase(
                grouping + step_suffix, check_name, check.verdict, "; ".join(filter(None, remarks)), check.gates
            )


def _generate_comparison_cases(comparison: Comparison, gates: Sequence[str]) -> Iterator[JUnitCase]:
    cases = [case for step in comparison.list_steps() for case in _generate_gate_change_cases(step, gates)]
    yield from cases
    has_other_harm = comparison.outcome in ("worse", "trade-off") and all(case.verdict == "pass" for case in cases)
    yield JUnitCase("model", "overall", "fail" if has_other_harm else "pass", comparison.reason)


def _generate_gate_change_cases(comparison: ComparisonStep, gates: Sequence[str]) -> Iterator[JUnitCase]:
    format_plain = make_formatter(3)
    format_signed = make_formatter(3, "+")
    for grouping, changes in comparison.groupings.items():
        before, after = (
            side.fairness[grouping].checks.get_computed() for side in (comparison.incumbent, comparison.challenger)
        )
        for check_name in gates:
            change = changes.get_check_change(check_name)
            message = (
                f"goes from {format_plain(before[check_name].value)} to {format_plain(after[check_name].value)}, "
                f"by {format_signed(change.value)} ({change.format_interval(format_signed) or 'undefined'}); "
                f"the new model against its limit: {after[check_name].verdict}"
            )
            name = f"{check_name} not surely worse{comparison.level_suffix}"
            yield JUnitCase(grouping, name, "fail" if check_name in changes.widened else "pass", message)


def _generate_monitoring_cases(
    monitoring: Monitoring, alarms: Sequence[Alarm], settings: Mapping[str, Any]
) -> Iterator[JUnitCase]:
    """Yield a case for each grouping, alarm kind and action level. `settings` is the spec's [monitor] table."""
    actions = [level.action for level in monitoring.list_action_levels()]
    for grouping in (*monitoring.reference.groups, None):
        limit_keys = ("limits", "group_recall_floor") if grouping else ("recall_floor",)
        is_tested = {"drift": grouping is not None, "limit": any(map(settings.get, limit_keys))}
        for kind in (kind for kind in ALARM_KINDS if is_tested.get(kind, True)):
            for action in actions if kind in RATE_KINDS else [None]:
                yield _build_monitoring_case(monitoring, alarms, grouping, kind, action)


def _build_monitoring_case(
    monitoring: Monitoring, alarms: Sequence[Alarm], grouping: str | None, kind: AlarmKind, action: str | None
) -> JUnitCase:
    def select_records[T: (Alarm, SkippedCheck)](records: Iterable[T]) -> list[T]:
        return [
            record for record in records if (record.grouping, record.kind, record.action) == (grouping, kind, action)
        ]

    open_alarms = select_records(alarm for alarm in alarms if alarm.closed is None)
    changes = select_records(monitoring.unconfirmed_changes)
    skipped = select_records(monitoring.skipped)
    verdict: Verdict | Literal["skipped"] = "pass"
    if open_alarms:
        verdict = "fail"
    elif changes:
        verdict = "inconclusive"
    elif any(check.gates for check in skipped):
        verdict = "skipped"
    messages = [alarm.message for alarm in [*open_alarms, *changes][:_MAX_ALARM_MESSAGES]]
    message = " ".join([*messages, *(check.message for check in skipped)]) or "no open alarm"
    return JUnitCase(grouping or "all rows", kind + format_level_suffix(action), verdict, message)


def _sanitize_text(content: str) -> str:
    return _INVALID_XML_CHARACTERS.sub("?", replace_surrogates(escape_controls(content)))
