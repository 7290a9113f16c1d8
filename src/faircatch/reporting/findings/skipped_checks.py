"""Messages and findings for the checks and columns that a monitor run did not evaluate."""

from collections.abc import Iterator, Sequence

from faircatch.reporting.findings.obstacles import OBSTACLE_ACTIONS
from faircatch.schema import finding_codes as codes
from faircatch.schema.data import DataSummary
from faircatch.schema.document import Finding
from faircatch.schema.monitoring import AlarmKind, Monitoring, SkippedCheck, SkipReason, format_level_suffix
from faircatch.utils.formatting import format_list, upper_first

_SUBJECTS: dict[AlarmKind, str] = {
    "recall": "recall",
    "limit": "the limits",
    "false-alarms": "false alarms",
    "alert-rate": "the alert rate",
    "labels": "label arrival",
    "volume": "volume",
    "drift": "drift",
}
# By reason, its explanation and the action that resolves it.
_REASONS: dict[SkipReason, tuple[str, str]] = {
    "no-label-column": ("there is no label column", "Give --label once labels have arrived."),
    "missing-output": (
        "too many monitored rows have no score or decision",
        "Find out why those rows have no score or decision, and fill in what happened to them.",
    ),
    "excluded-rows": (
        "too many rows were left out for lack of a time, a weight, a score or a decision",
        "Fill in the missing values of the rows that were left out.",
    ),
    "no-complete-period": (
        "no monitored period is complete, with final labels where they are needed",
        "Run again when a period is complete, or choose a shorter --period.",
    ),
    "immature-labels": (
        "every monitored row is too young for a final label",
        "Run again when the first monitored rows are older than --maturity.",
    ),
    "missing-labels": (
        "the monitored alerts or the other monitored rows have no labels",
        "Label a random sample of both the alerts and the other rows. If labels arrive late, give --maturity.",
    ),
    "no-cases": (
        "the monitored rows lack either {frauds} or {legitimate} rows",
        "Check that labels of both kinds still arrive.",
    ),
    "no-reference": (
        "the reference has no such rows to compare with",
        "Choose a reference with scored and labelled rows, including {frauds}, in every group.",
    ),
    "censored": (
        "some alerts have no label or all have the same one, as when a decline hides the outcome",
        OBSTACLE_ACTIONS["censored"],
    ),
}


def describe_skipped_checks(checks: Sequence[SkippedCheck], data: DataSummary) -> str:
    """Return one sentence for `checks`, which have the same reason. It names their kinds and groups."""
    subjects = format_list(dict.fromkeys(_SUBJECTS[check.kind] for check in checks))
    suffix = format_level_suffix(format_list(dict.fromkeys(check.action for check in checks if check.action)))
    reason = checks[0].reason
    groups = dict.fromkeys(f"{group} ({check.grouping})" for check in checks for group in check.groups)
    scope = f" in {format_list(groups, 4)}" if groups and reason != "no-label-column" else ""
    return f"{upper_first(subjects)}{suffix}: not evaluated{scope}, because {data.terms.format(_REASONS[reason][0])}."


def generate_skipped_check_findings(monitoring: Monitoring, data: DataSummary) -> Iterator[Finding]:
    """Yield a finding for each reason for which `monitoring` skipped checks. Those that gate come first."""
    checks_by_reason: dict[tuple[bool, SkipReason], list[SkippedCheck]] = {}
    for check in sorted(monitoring.skipped, key=lambda check: not check.gates):
        checks_by_reason.setdefault((check.gates, check.reason), []).append(check)
    for (gates, reason), checks in checks_by_reason.items():
        yield codes.SKIPPED_CHECK.create_finding(
            "medium" if gates else "low",
            checks[0].grouping or "model",
            describe_skipped_checks(checks, data),
            data.terms.format(_REASONS[reason][1]),
        )


def generate_unmonitored_column_findings(monitoring: Monitoring) -> Iterator[Finding]:
    """Yield one finding that names the columns that `monitoring` does not test for drift, if there are any."""
    if monitoring.unmonitored:
        yield codes.UNMONITORED_COLUMNS.create_finding(
            "low",
            "data",
            f"Not monitored for drift: {format_list((column.name for column in monitoring.unmonitored), 20)}.",
            "If the model reads a column that is not monitored, list it, or a feature derived from it, in the spec.",
        )
