"""Findings on label delay and on the latest period."""

from collections.abc import Iterator, Mapping, Sequence

from faircatch.schema import finding_codes as codes
from faircatch.schema.document import Finding
from faircatch.schema.fairness import Fairness, Period, Thinning
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS
from faircatch.utils.formatting import format_percent, make_formatter

SET_MATURITY_ACTION = "Say how long labels take to become final, as in --maturity 60d; or give --maturity 0 if all are."
RUN_MONITOR_ACTION = "Find out what changed, and when, with faircatch monitor."


def generate_label_delay_findings(
    label_delay: Thinning | None, maturity: str | None, terms: OutcomeTerms
) -> Iterator[Finding]:
    """Yield a finding if `label_delay` was detected, unless `maturity` is "0", which declares all labels final."""
    if label_delay is None or maturity == "0":
        return
    message = (
        f"Missed {terms.frauds} thin out from {label_delay.since}: "
        f"{format_percent(label_delay.after)} of the rows, "
        f"against {format_percent(label_delay.before)} before. "
        "That is how a table looks before its chargebacks have arrived, and it "
        "flatters recall."
    )
    if maturity:
        yield codes.LATE_LABELS.create_finding(
            "medium", "data", message, f"Check that a maturity of {maturity} is long enough."
        )
    else:
        yield codes.LATE_LABELS.create_finding("high", "data", message, SET_MATURITY_ACTION)


def generate_latest_period_findings(
    periods: Sequence[Period], fairness: Mapping[str, Fairness], terms: OutcomeTerms
) -> Iterator[Finding]:
    """Yield a finding for each check that fails in `periods`, unless it already fails overall in `fairness`."""
    latest_failures = {
        (grouping, check_name): (period, check)
        for period in periods
        for grouping, checks in period.failed.items()
        for check_name, check in checks.items()
    }
    for (grouping, check_name), (period, check) in latest_failures.items():
        if fairness[grouping].checks.get_computed()[check_name].verdict != "fail":
            worst_group_note = f"; {check.worst_group} fares worst" if check.worst_group else ""
            message = (
                f"From {period.start} to {period.end}, the {terms.format(CHECKS[check_name].title)} of {grouping} is "
                f"{make_formatter(2)(check.value)} (plausibly {check.format_interval(make_formatter(2))}), "
                f"beyond the limit of {check.limit:g}{worst_group_note}."
            )
            yield codes.LATEST_PERIOD.create_finding("high", grouping, message, RUN_MONITOR_ACTION)
