"""Findings on model performance, fairness checks and blind spots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from faircatch.reporting.findings.obstacles import OBSTACLE_ACTIONS
from faircatch.reporting.findings.phrases import DataRequestFinding, describe_group, format_rate
from faircatch.reporting.findings.verdict import describe_contrast
from faircatch.schema import finding_codes as codes
from faircatch.schema.base import Verdict
from faircatch.schema.causes import BlindSpot
from faircatch.schema.data import DataSummary
from faircatch.schema.deciding_check import Contrast, build_contrast, get_feasible_sample_size, is_weighted
from faircatch.schema.document import Finding, Severity
from faircatch.schema.fairness import (
    MEASURE_TITLES,
    NEARBY_BUDGET_RANGE,
    Check,
    Fairness,
    GroupOutcome,
    Model,
    OperatingPoint,
    Step,
)
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, METRICS, PRIMARY_CHECKS
from faircatch.utils.formatting import (
    format_count,
    format_list,
    format_number,
    format_percent,
    make_formatter,
    upper_first,
)

_NO_SKILL_ACTIONS = {
    "trained": "Add features that tell {fraud} from ordinary use: these do not.",
    "supplied": "Check that a higher score, or the value taken as an alert, means {fraud}.",
}


def generate_model_findings(model: Model, terms: OutcomeTerms) -> Iterator[Finding]:
    """Yield findings for a degenerate alert policy, weak performance of `model`, censored labels and tied scores."""
    if model.alerts in (0, model.rows) and model.recall.value is not None:
        flagged = "every row" if model.alerts else "nothing"
        message = f"The policy is degenerate: {flagged} is flagged, so equal rates mean nothing."
        action = (
            "Check the decisions, and --alert-value." if model.threshold is None else "Choose another operating point."
        )
        yield codes.DEGENERATE_POLICY.create_finding("high", "model", message, action)
    elif not model.better_than_chance and model.recall.value is not None:
        yield codes.DEGENERATE_POLICY.create_finding(
            "high",
            "model",
            f"The model is not shown to be better than chance: it flags {format_percent(model.recall.value)} of "
            f"{terms.frauds} and {format_percent(model.false_alarm_rate.value)} of {terms.legitimate} rows.",
            "Audit more rows: a model must be shown to work before its fairness can pass."
            if (model.recall.value or 0) > 2 * (model.false_alarm_rate.value or 0)
            else f"{terms.format(_NO_SKILL_ACTIONS[model.origin])} A model has to work before its fairness can pass.",
        )
    elif missed_targets := [target for target in model.marks if target.met is False]:
        descriptions = [
            f"{MEASURE_TITLES[target.measure]} {format_number(target.value)} (mark {format_number(target.mark, 2)})"
            for target in missed_targets
        ]
        message = f"Overall performance misses its marks: {format_list(descriptions)}."
        action = (
            f"Decide whether the model is good enough, fair or not: "
            f"it catches {format_percent(model.recall.value)} of {terms.frauds}."
        )
        yield codes.WEAK_PERFORMANCE.create_finding("low", "model", message, action)
    if model.censored_rows:
        yield codes.CENSORED_LABELS.create_finding(
            "medium" if model.censored_rows >= 0.01 * model.alerts else "low",
            "data",
            f"The labels of {format_count(model.censored_rows, 'row')} may be censored: an action or a band of scores "
            f"lacks labels, or nearly all have one value. Those with no label count as {terms.frauds}, and the "
            "intervals allow for other labels.",
            terms.format(OBSTACLE_ACTIONS["censored"]),
        )
    if model.alerts_beyond_budget > max(0.05 * model.alerts, 1):
        yield codes.TIED_SCORES.create_finding(
            "medium",
            "model",
            f"Scores are tied at the threshold, "
            f"so there are {format_count(model.alerts_beyond_budget, 'alert')} more than the budget.",
            "Set --threshold yourself, or give finer scores."
            if model.origin == "supplied"
            else "Set --threshold yourself.",
        )


def describe_label_assumption(verdict: Verdict, model: Model, verified_labels: bool) -> str:
    """Return the assumption on labels behind `verdict`, as a sentence to append, or "" if there is none to state.

    Overwritten labels are undetectable unless they fill an action or a top band of scores.
    """
    is_affected = verdict == "pass" or (verdict == "fail" and model.origin == "supplied" and not model.censored_rows)
    return " It assumes that declined rows have their true labels." if is_affected and not verified_labels else ""


def describe_null_scores(row_count: int) -> str:
    """Return a sentence to append on the `row_count` rows that have a decision and no score, or "" if it is 0."""
    if not row_count:
        return ""
    return (
        f" The verdict includes the {format_count(row_count, 'row')} with a decision and no score; "
        "the measures of ranking and calibration do not."
    )


def describe_selection_assumption(verdict: Verdict, model: Model, has_weight_column: bool) -> str:
    """Return the assumption on row selection behind `verdict`, as a sentence to append, or "" if there is none.

    A selection by score is undetectable if it retains no other rows, or many of them.
    """
    is_affected = verdict == "pass" and model.origin == "supplied" and not has_weight_column
    return " It assumes that the rows were not selected by their score or alert." if is_affected else ""


def generate_fairness_findings(fairness: Mapping[str, Fairness], data: DataSummary) -> Iterator[Finding]:
    """Yield a finding for each inconclusive gate, and each failed gate or primary check, in `fairness`."""
    for grouping, grouping_fairness in fairness.items():
        for check_name, check in grouping_fairness.checks.get_computed().items():
            contrast = build_contrast(grouping, grouping_fairness, check_name)
            if check.gates and check.verdict == "inconclusive" and len(grouping_fairness.groups) > 1:
                yield _build_inconclusive_finding(grouping, check_name, grouping_fairness, data)
            elif contrast and check.verdict == "fail" and (check.gates or CHECKS[check_name].is_primary):
                yield _build_failed_check_finding(contrast, data)


def generate_step_findings(steps: Sequence[Step], data: DataSummary) -> Iterator[Finding]:
    """Yield the fairness findings of `steps` after the first, whose findings are those of the audit itself."""
    for step in steps[1:]:
        for finding in generate_fairness_findings(step.fairness, data):
            yield replace(finding, message=f"With only {step.action} or harsher as alerts: {finding.message}")


def generate_threshold_findings(
    operating_points: Sequence[OperatingPoint], fairness: Mapping[str, Fairness], terms: OutcomeTerms
) -> Iterator[Finding]:
    """Yield a finding for each primary check whose verdict reverses at a nearby one of `operating_points`."""
    nearby_points = [
        point for point in operating_points if NEARBY_BUDGET_RANGE[0] <= (point.budget or 0) <= NEARBY_BUDGET_RANGE[1]
    ]
    for grouping, grouping_fairness in fairness.items():
        for definition in PRIMARY_CHECKS.values():
            check_name = definition.name
            verdict = getattr(grouping_fairness.checks, check_name).verdict
            reversing_points = [
                point
                for point in nearby_points
                if {verdict, getattr(point.gaps[grouping], check_name).verdict} == {"pass", "fail"}
            ]
            if reversing_points:
                point = min(reversing_points, key=lambda candidate: abs((candidate.budget or 0) - 1))
                other_verdict = getattr(point.gaps[grouping], check_name).verdict
                yield codes.THRESHOLD_SENSITIVE.create_finding(
                    "medium" if verdict == "pass" else "low",
                    grouping,
                    f"The {terms.format(definition.title)} of {grouping} hangs on the threshold: "
                    f"it would {other_verdict} "
                    f"with {format_number(point.budget, 2)} times the alerts.",
                    "Audit at the threshold that is really in use, and again whenever it changes.",
                )


def generate_reporting_findings(fairness: Mapping[str, Fairness], terms: OutcomeTerms) -> Iterator[Finding]:
    """Yield a finding for each grouping in `fairness` whose recall gap would not pass under enough under-reporting.

    Unreported frauds are absent from the data, so a pass states how much under-reporting it tolerates.
    """
    for grouping, grouping_fairness in fairness.items():
        check = grouping_fairness.checks.recall_gap
        if check.reporting_margin is not None and check.reporting_margin < 0.99:
            message = (
                f"The pass of {grouping} would be lost if missed {terms.frauds} in {check.margin_group} were reported "
                f"{format_percent(check.reporting_margin)} less often than in the other groups."
            )
            action = (
                f"Check how well {terms.fraud} in {check.margin_group} is reported: "
                f"unreported {terms.fraud} could undo the pass."
            )
            yield codes.REPORTING_MARGIN.create_finding("low", grouping, message, action)


def generate_blind_spot_findings(blind_spots: Sequence[BlindSpot], terms: OutcomeTerms) -> Iterator[Finding]:
    """Yield a finding for each of `blind_spots`: medium severity for missed frauds, low for false alarms."""
    for spot in blind_spots:
        is_fraud_metric = METRICS[spot.measure].label == 1
        if is_fraud_metric:
            amount_sentence = _describe_missed_amount(spot.money_missed, terms)
            message = (
                f"Where {spot.description}, the model catches {spot.frauds - spot.errors:,} "
                f"of {spot.frauds:,} {terms.frauds} ({format_rate(spot.rate)}), "
                f"against {format_percent(spot.rest.value)} elsewhere.{amount_sentence}"
            )
        else:
            message = (
                f"Where {spot.description}, {spot.errors:,} of {spot.rows - spot.frauds:,} {terms.legitimate} rows "
                f"are flagged ({format_rate(spot.rate)}), against {format_percent(spot.rest.value)} elsewhere."
            )
        action = f"Review the cases where {spot.description}: the model does much worse there."
        yield codes.BLIND_SPOT.create_finding("medium" if is_fraud_metric else "low", spot.columns[0], message, action)


def _build_failed_check_finding(contrast: Contrast, data: DataSummary) -> Finding:
    grouping = contrast.grouping
    check = contrast.check
    worst_group = contrast.worst
    best_group = contrast.best
    worst_phrase, best_phrase = (describe_group(data, grouping, group.name) for group in (worst_group, best_group))
    severity: Severity = "high" if check.gates else "medium"
    terms = data.terms
    code = contrast.definition.finding
    if code is codes.RECALL_GAP:
        message = (
            f"{_describe_recall(worst_group, worst_phrase, terms)} "
            f"and {format_percent(best_group.recall.value)} of those {best_phrase}."
        )
        message += _describe_missed_amount(worst_group.money_missed, terms)
        action = "Review the missed {frauds} {there}, and decide what to do for that group until the gap is closed."
    elif code is codes.FALSE_ALARM_GAP:
        message = (
            f"{upper_first(terms.legitimate)} rows {worst_phrase} are flagged more often "
            f"({format_rate(worst_group.false_alarm_rate)}) "
            f"than those {best_phrase} ({format_rate(best_group.false_alarm_rate)})."
        )
        action = "Review the false alarms {there}, and what one costs the person flagged."
    else:
        message = f"The model {describe_contrast(contrast, data)}."
        action = "Review the model's errors {there}."
        if code is codes.PARITY_GAP:
            action = "Check how much of it follows from the groups' {fraud} rates."
    if not contrast.definition.is_primary:
        message += f" The {terms.format(contrast.definition.title)} is {_format_value_and_limit(check)}."
    return code.create_finding(severity, grouping, message, terms.format(action, there=worst_phrase))


def _format_value_and_limit(check: Check) -> str:
    return (
        f"{check.value:.2f}, plausibly {check.format_interval(make_formatter(2))}, against a limit of {check.limit:g}"
    )


def _describe_missed_amount(missed_amount: float | None, terms: OutcomeTerms) -> str:
    return f" The {terms.frauds} missed there amount to about {missed_amount:,.0f}." if missed_amount else ""


def _describe_recall(group: GroupOutcome, group_phrase: str, terms: OutcomeTerms) -> str:
    fraud_count_text = terms.format_count(group.tp + group.fn)
    weighting_note = "weighted, " if is_weighted(group) else ""
    return (
        f"The model catches {group.tp:,} of the {fraud_count_text} {group_phrase} "
        f"({weighting_note}{format_rate(group.recall)})"
    )


def _build_inconclusive_finding(grouping: str, check_name: str, fairness: Fairness, data: DataSummary) -> Finding:
    """Return the finding for the inconclusive check `check_name` of `grouping`, with an action to decide it."""
    terms = data.terms
    definition = CHECKS[check_name]
    check = fairness.checks.get_computed()[check_name]
    needs_frauds = definition.label == 1
    message = f"The {terms.format(definition.title)} of {grouping} cannot be settled"
    message += "" if check.value is None else f": it is {_format_value_and_limit(check)}"
    message += f" ({check.reason})." if check.reason else "."
    if needs_frauds and (contrast := build_contrast(grouping, fairness, check_name)):
        message += f" {_describe_recall(contrast.worst, describe_group(data, grouping, contrast.worst.name), terms)}."
    population = terms.format(definition.population_title)
    check_title = f"{terms.format(definition.plain_title)} by {grouping}"
    action_prefix = "Run the audit again on data with"
    action = f"{action_prefix} more {population}, to settle the {check_title}."
    if check.obstacle and not check.more_needed:
        needs_frauds = False
        action = terms.format(OBSTACLE_ACTIONS[check.obstacle])
    elif sample_size := get_feasible_sample_size(fairness, check_name):
        action = (
            f"{action_prefix} about {sample_size:,} more {population} in the groups that have fewest, "
            f"to settle the {check_title}."
        )
    elif check.more_needed and _is_near_limit(check):
        action = (
            f"The {check_title} sits at the limit, so more rows would hardly settle it. Decide if it is acceptable."
        )
    elif check.more_needed:
        action = (
            f"The {population} at hand are far too few to settle the {check_title}. Pool small groups, or gather more."
        )
    finding = codes.UNSETTLED_CHECK.create_finding("medium", grouping, message, action)
    return DataRequestFinding.from_finding(finding) if needs_frauds else finding


def _is_near_limit(check: Check) -> bool:
    """Return whether the interval of `check` is narrow and its value is within a quarter-width of its limit."""
    distance = abs((check.value or 0) - check.limit)
    interval_width = (check.high or 0) - (check.low or 0)
    return distance < interval_width / 4 < 0.06
