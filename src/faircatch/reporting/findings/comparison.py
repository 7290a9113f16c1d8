"""Findings and summary for a paired comparison of two models."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from faircatch.analyses.comparison import BUDGET_TOLERANCE
from faircatch.reporting.findings.phrases import describe_group, describe_losses, format_points, format_rate_change
from faircatch.reporting.findings.summary import SummaryIntro
from faircatch.schema import finding_codes as codes
from faircatch.schema.comparison import Comparison, ComparisonStep
from faircatch.schema.data import DataSummary
from faircatch.schema.document import Finding
from faircatch.schema.registry import CHECKS
from faircatch.utils.formatting import format_percent, make_formatter, upper_first

_OUTCOME_HEADLINES = {
    "fairer": "The new model is fairer than the one in use.",
    "worse": "The new model is worse than the one in use.",
    "trade-off": "The new model is a trade-off.",
    "no-difference": "The new model is not shown to be fairer, or worse.",
}


def build_comparison_intro(comparison: Comparison, data: DataSummary) -> SummaryIntro:
    """Return the summary intro for `comparison`."""
    incumbent = comparison.incumbent.model
    challenger = comparison.challenger.model
    budget_phrase = "flagging as many each" if comparison.equal_alerts else "but they flag different numbers"
    if comparison.equal_alerts and challenger.threshold is not None:
        budget_phrase += f", the new one from a score of {challenger.threshold:.6g}"
    scope = f"The model in use, or incumbent, is {incumbent.description}. "
    scope += f"The new one, or challenger, is {challenger.description}. "
    scope += f"Both were judged on the same rows, {budget_phrase}. "
    scope += "One that learnt from these rows may do worse in use."
    step = comparison.find_deciding_step()
    sentences = [_OUTCOME_HEADLINES[comparison.outcome]]
    sentences += [] if step.action is None else [_describe_level(step)]
    sentences += _describe_affected_groups(step, data)
    sentences += [] if step.equal_alerts else [_describe_alert_counts(step)]
    certainty = "Not sure." if comparison.outcome == "no-difference" else "Sure."
    reason = "A comparison shows what changes, but not why. An audit of each model gives its reasons."
    return SummaryIntro(" ".join(sentences), scope, f"{certainty} {comparison.reason}", reason)


def _describe_affected_groups(comparison: ComparisonStep, data: DataSummary) -> Iterator[str]:
    """Yield a sentence on the group that gains most in a narrowed gap, and the one that loses most in a widened gap."""
    signs = {"narrowed": 1, "widened": -1} if comparison.outcome in ("fairer", "trade-off") else {"widened": -1}
    for change_kind, sign in signs.items():
        changed_checks = (
            (grouping, changes, check_name)
            for grouping, changes in comparison.groupings.items()
            for check_name in getattr(changes, change_kind)
        )
        for grouping, changes, check_name in islice(changed_checks, 1):
            metric = CHECKS[check_name].metric.error_rate
            direction = sign if metric.higher_is_better else -sign
            values = {group.name: getattr(group, f"{metric.name}_change").value for group in changes.groups}
            gains = {name: direction * value for name, value in values.items() if value is not None}
            group = max(changes.groups, key=lambda candidate: gains.get(candidate.name, -math.inf))
            before, after = (format_percent(getattr(group, f"{metric.name}_{side}")) for side in ("before", "after"))
            verb = "improve" if sign < 0 else "worsen"
            change = format_rate_change(group, metric)
            metric_title = data.terms.format(metric.short_title)
            group_phrase = describe_group(data, grouping, group.name)
            if gains.get(group.name, 0) > 0:
                yield f"It takes {metric_title} {group_phrase} {change}."
            elif before == after:
                yield f"{upper_first(metric_title)} stay at {after} {group_phrase}, and {verb} in another group."
            else:
                yield f"{upper_first(metric_title)} {verb} in every group, but least {group_phrase}: {change}."


def generate_comparison_findings(comparison: Comparison, data: DataSummary) -> Iterator[Finding]:
    """Yield the findings of every action level of `comparison`."""
    for step in comparison.list_steps():
        for finding in _generate_step_findings(step, data):
            yield replace(finding, message=f"{finding.message} {_describe_level(step)}") if step.action else finding


def _describe_level(step: ComparisonStep) -> str:
    return f"Here {step.action} and any harsher action count as alerts."


def _generate_step_findings(comparison: ComparisonStep, data: DataSummary) -> Iterator[Finding]:
    """Yield findings for unequal alert counts, changed gaps, harmed groups and lower recall in `comparison`."""
    terms = data.terms
    if not comparison.equal_alerts:
        message = f"{_describe_alert_counts(comparison)} Some of the differences come from that alone."
        yield codes.UNEQUAL_ALERTS.create_finding(
            "high", "model", message, "Compare scores without ties, in place of decisions."
        )
    for grouping, changes in comparison.groupings.items():
        before, after = (
            side.fairness[grouping].checks.get_computed() for side in (comparison.incumbent, comparison.challenger)
        )
        for check_name in (*changes.widened, *changes.narrowed):
            change = changes.get_check_change(check_name)
            formatter = make_formatter(2, "+")
            value_before = make_formatter(2)(before[check_name].value)
            value_after = make_formatter(2)(after[check_name].value)
            message = (
                f"The {terms.format(CHECKS[check_name].title)} of {grouping} goes from {value_before} to "
                f"{value_after}; the change is plausibly {change.format_interval(formatter, ' to ')}."
            )
            if check_name in changes.widened:
                yield codes.GAP_WIDENS.create_finding(
                    "high", grouping, message, "Keep the model in use, unless the gains outweigh this."
                )
            elif comparison.outcome in ("fairer", "trade-off"):
                yield codes.GAP_NARROWS.create_finding(
                    "medium",
                    grouping,
                    message,
                    "Audit the new model in full before any switch: fairer does not yet mean fair.",
                )
        for group in changes.groups:
            if group.standing in ("loses", "mixed"):
                group_phrase = describe_group(data, grouping, group.name)
                losses = describe_losses(group, terms)
                action = f"Decide whether the cost {group_phrase} is acceptable: {losses}."
                yield codes.GROUP_LOSES.create_finding(
                    "medium", grouping, f"{upper_first(group_phrase)}, {losses}.", action
                )
    if (comparison.recall_change.high or 0) < 0:
        message = f"Overall recall changes by {format_points(comparison.recall_change)}."
        yield codes.RECALL_FALLS.create_finding(
            "medium", "model", message, f"Decide whether catching fewer {terms.frauds} overall is acceptable."
        )


def generate_saved_threshold_findings(
    comparison: Comparison, threshold: float, alert_count: float
) -> Iterator[Finding]:
    """Yield a finding if the challenger's saved `threshold`, which `score` uses, gives a different alert count.

    `alert_count` is the challenger's weighted number of alerts at `threshold`.
    """
    challenger = comparison.challenger.model
    if abs(alert_count - challenger.weighted_alerts) > max(BUDGET_TOLERANCE * challenger.weighted_alerts, 1):
        message = (
            f"The new model was compared at {challenger.weighted_alerts:,.0f} alerts, but its saved threshold of "
            f"{threshold:.6g} gives {alert_count:,.0f} on these rows, and so other rates."
        )
        action = (
            f"To use the new model as it was compared, flag its scores from {challenger.threshold:.6g}: "
            f"its own alert column flags {alert_count:,.0f} rows, not {challenger.weighted_alerts:,.0f}."
        )
        yield codes.OTHER_THRESHOLD.create_finding("high", "model", message, action)


def _describe_alert_counts(comparison: ComparisonStep) -> str:
    incumbent_count, challenger_count = (
        side.model.weighted_alerts for side in (comparison.incumbent, comparison.challenger)
    )
    return f"It raises {challenger_count:,.0f} alerts, against {incumbent_count:,.0f}."
