"""Alarm and incident messages, and the findings and summary of a monitor run."""

from collections.abc import Iterator, Sequence

from faircatch.reporting.findings.phrases import describe_group, format_rate
from faircatch.reporting.findings.skipped_checks import (
    generate_skipped_check_findings,
    generate_unmonitored_column_findings,
)
from faircatch.reporting.findings.summary import MAX_SECONDARY_SENTENCES, SummaryIntro
from faircatch.schema import finding_codes as codes
from faircatch.schema.data import DataSummary
from faircatch.schema.document import Finding
from faircatch.schema.monitoring import (
    ALARM_KINDS,
    RATE_KINDS,
    Alarm,
    Incident,
    Monitoring,
    find_latest_rate,
    find_top_alarm,
)
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, METRICS
from faircatch.utils.formatting import format_count, format_list, format_percent, quote_value, upper_first

_DRIFT_SUBJECTS = {
    "higher_values": "{} has moved up: the share of rows with its higher values",
    "lower_values": "{} has moved down: the share of rows with its lower values",
    "missing_values": "the share of rows with no {}",
    "new_categories": "the share of rows with a {} that is new to the reference or the model",
    "categories": "the mix of {} has changed: the share of rows in the categories that moved most",
}
_LABEL_SUBJECTS = {
    "labelled_rows": "labels have stopped: the share of rows with a label",
    "labelled_non_alerts": "labels have stopped for rows with no alert: the share of them with a label",
    "labelled_alerts": "labels have stopped for alerts: the share of them with a label",
    "labelled_frauds": "{fraud} labels have stopped: the share of rows labelled as {fraud}",
}
_ALARM_ACTIONS = {
    "recall": "Review the {frauds} missed {there}, and decide what to do for that group until the cause is found.",
    "limit": "Audit the recent rows, and decide what to do {there} until the limit is kept.",
    "false-alarms": "Review the false alarms {there}.",
    "alert-rate": "Check the model's inputs and its threshold {there}.",
    "labels": "Check the feed of labels {there}. If they only arrive late, give --maturity.",
    "volume": "Check the feed of rows {there}.",
    "drift": "Check where {feature} comes from, and what changed there.",
}
_ALARM_CERTAINTY = (
    "Sure. The change is beyond chance and the usual ups and downs: a year with no change seldom has any alarm."
)
_NO_ALARM_CERTAINTY = "A small or a very recent change can go unseen, above all in a group with few {frauds}."
_UNCONFIRMED_EXPLANATION = "A season or slow ups and downs could explain that, and so could a real change."
_SHARED_CHANGE_EXPLANATION = (
    "With under a year of reference, a gradual change that all groups share cannot be told from a season."
)
_UNCONFIRMED_ACTION = (
    "Review the recent rows {there}, and keep monitoring. A longer reference, best a year or more, tells more apart."
)
_MAX_FINDINGS = 200
_MIN_VOLUME_RATIO = 1.5
_MIN_SHARE_INCREASE = 0.1


def describe_alarm(alarm: Alarm, data: DataSummary) -> str:
    """Return the message of `alarm`: its group, start, change, drifted features and, if it is closed, its end."""
    drift_sentence = f" What moved there: {format_list(alarm.moved, 3)}." if alarm.moved else ""
    closing_sentence = f" It ended in the period from {alarm.closed}." if alarm.closed else ""
    scope = upper_first(_describe_alarm_scope(alarm, data))
    return f"{scope}, since {alarm.since}, {_describe_change(alarm, data.terms)}.{drift_sentence}{closing_sentence}"


def describe_incident(incident: Incident, alarms: Sequence[Alarm], data: DataSummary) -> str:
    """Return the message of `incident`: its cause, its most urgent effect, its extent and, if it is closed, its end."""
    sentences = [_summarise_incident(incident, alarms, data)]
    if len(incident.alarms) > 1:
        groups_phrase = f", in {format_list(incident.groups, 5)}" if incident.groups else ""
        sentences.append(f"This incident has {len(incident.alarms):,} alarms{groups_phrase}.")
    if incident.closed:
        sentences.append(f"It ended in the period from {incident.closed}.")
    return " ".join(sentences)


def _summarise_incident(incident: Incident, alarms: Sequence[Alarm], data: DataSummary) -> str:
    """Return a sentence for the cause of `incident`, if one is known, and one for its most urgent alarm."""
    first_alarm = alarms[incident.alarms[0]]
    top_alarm = find_top_alarm(incident, alarms)
    has_cause = incident.root_features or first_alarm.kind in ("labels", "volume")
    lead_alarm = first_alarm if has_cause else top_alarm
    scope = upper_first(_describe_alarm_scope(lead_alarm, data))
    sentences = [f"{scope}, since {lead_alarm.since}, {_describe_change(lead_alarm, data.terms)}."]
    affected_groups = {
        (alarm.grouping, alarm.group)
        for alarm in (alarms[index] for index in incident.alarms)
        if alarm.grouping and (alarm.feature, alarm.measure) == (lead_alarm.feature, lead_alarm.measure)
    }
    if lead_alarm.grouping and len(affected_groups) > 1:
        sentences.append(f"It also changed in {format_count(len(affected_groups) - 1, 'other group')}.")
    if top_alarm.kind != lead_alarm.kind:
        top_scope = upper_first(_describe_alarm_scope(top_alarm, data))
        sentences.append(f"{top_scope}, {_describe_change(top_alarm, data.terms)}.")
    return " ".join(sentences)


def _explain_incident(monitoring: Monitoring, incident: Incident, top_alarm: Alarm, data: DataSummary) -> str | None:
    """Return the sentences on the possible causes of `incident`, whose most urgent alarm is `top_alarm`."""
    sentences = []
    if incident.root_features and (top_alarm.kind != "drift" or len(incident.alarms) > 1):
        sentences.append(f"These inputs moved, and may explain the rest: {format_list(incident.root_features, 3)}.")
    elif top_alarm.kind in RATE_KINDS:
        sentences.append("No input was seen to move there at the same time, so this watch cannot tell why.")
    return " ".join([*sentences, *_describe_volume_changes(monitoring, top_alarm, data)]) or None


def build_monitoring_intro(
    monitoring: Monitoring, alarms: Sequence[Alarm], incidents: Sequence[Incident], data: DataSummary
) -> SummaryIntro:
    """Return the summary intro of `monitoring`. The headline describes the first of `incidents`, if it is open."""
    terms = data.terms
    headline = f"Nothing has surely changed since {monitoring.since}."
    certainty = terms.format(_NO_ALARM_CERTAINTY)
    reason = None
    skipped_findings = generate_skipped_check_findings(monitoring, data)
    skipped_sentences = [finding.message for finding in skipped_findings if finding.severity != "low"]
    if open_incidents := [incident for incident in incidents if incident.closed is None]:
        top_alarm = find_top_alarm(open_incidents[0], alarms)
        headline = _summarise_incident(open_incidents[0], alarms, data)
        certainty = _ALARM_CERTAINTY
        if (latest_rate := find_latest_rate(monitoring, top_alarm)) and latest_rate[0] != top_alarm.period:
            headline += f" In the latest period, from {latest_rate[0]}, it is {format_rate(latest_rate[1])}."
        reason = _explain_incident(monitoring, open_incidents[0], top_alarm, data)
    elif monitoring.unconfirmed_changes:
        change = min(monitoring.unconfirmed_changes, key=lambda change: ALARM_KINDS.index(change.kind))
        headline = f"No alarm is open, but a change is not ruled out. {change.message}"
        certainty = f"Not sure. {_explain_unconfirmed_change(change, monitoring)}"
    elif skipped_sentences:
        headline = f"No alarm is open, but some checks were skipped. {skipped_sentences.pop(0)}"
    elif alarms:
        headline = f"No alarm is open now, but some came and went since {monitoring.since}."
    scope_sentences = [
        f"This watches {monitoring.model}. It is compared with its own earlier results, the reference. "
        "That does not show that it was fair then.",
        *(f"Skipped. {sentence}" for sentence in skipped_sentences[:MAX_SECONDARY_SENTENCES]),
        *(finding.message for finding in generate_unmonitored_column_findings(monitoring)),
    ]
    if immature_row_count := sum(period.young_rows for period in monitoring.periods):
        scope_sentences.append(
            f"{immature_row_count:,} rows are too young for a final label, so count for alert rates and drift only."
        )
    if not (latest_period := monitoring.periods[-1]).whole and latest_period.overall.rows:
        scope_sentences.append(f"The period from {latest_period.start} is not over, so only its recall is judged yet.")
    if monitoring.reference_periods < monitoring.periods_needed:
        certainty = "The reference is too short to promise that alarms raised by chance stay rare."
    secondary_sentences = [
        _summarise_incident(incident, alarms, data) for incident in open_incidents[1:][:MAX_SECONDARY_SENTENCES]
    ]
    return SummaryIntro(headline, " ".join(scope_sentences), certainty, reason, secondary_sentences)


def _describe_volume_changes(monitoring: Monitoring, alarm: Alarm, data: DataSummary) -> Iterator[str]:
    """Yield a sentence for each large rise in the row count, or in a group's share of rows, since `alarm` began."""
    periods = monitoring.periods
    reference = monitoring.reference
    start_index = next(
        index for index, period in enumerate(periods) if period.start == alarm.since and not period.in_reference
    )
    recent_periods = periods[start_index:]
    reference_row_counts = [period.overall.rows for period in periods if period.in_reference and period.whole]
    if not (recent_row_count := sum(period.overall.rows for period in recent_periods)):
        return
    peak_period = max(recent_periods, key=lambda period: period.overall.rows)
    if reference_row_counts and peak_period.overall.rows >= _MIN_VOLUME_RATIO * max(reference_row_counts):
        reference_phrase = f"against at most {max(reference_row_counts):,} in the reference"
        yield f"The period from {peak_period.start} had {peak_period.overall.rows:,} rows, {reference_phrase}."
    for grouping, groups in reference.groups.items():
        for index, group in enumerate(groups):
            reference_share = group.rows / reference.overall.rows
            recent_share = sum(period.groups[grouping][index].rows for period in recent_periods) / recent_row_count
            if recent_share >= max(_MIN_VOLUME_RATIO * reference_share, reference_share + _MIN_SHARE_INCREASE):
                share_phrase = (
                    f"{format_percent(recent_share)} of the rows are {describe_group(data, grouping, group.name)}"
                )
                yield (
                    f"Since {alarm.since}, {share_phrase}, against {format_percent(reference_share)} in the reference."
                )


def generate_monitoring_findings(
    monitoring: Monitoring, alarms: Sequence[Alarm], incidents: Sequence[Incident], data: DataSummary
) -> Iterator[Finding]:
    """Yield a finding for each of `incidents`, and for whatever `monitoring` could not evaluate."""
    for incident in incidents[:_MAX_FINDINGS]:
        top_alarm = find_top_alarm(incident, alarms)
        subject = top_alarm.grouping or "model"
        if incident.closed:
            action = "Check that the cause of each closed incident is known."
            yield codes.CLOSED_ALARM.create_finding("low", subject, incident.message, action)
        else:
            actions = (_recommend_action(alarm, incident, data) for alarm in (alarms[incident.alarms[0]], top_alarm))
            yield codes.OPEN_ALARM.create_finding("high", subject, incident.message, " ".join(dict.fromkeys(actions)))
    yield from _generate_unconfirmed_change_findings(monitoring, alarms, data)
    yield from generate_skipped_check_findings(monitoring, data)
    yield from generate_unmonitored_column_findings(monitoring)
    if monitoring.reference_periods < monitoring.periods_needed:
        message = (
            f"The reference is too short: it has {format_count(monitoring.reference_periods, 'whole period')}, "
            "and it takes "
            f"{monitoring.periods_needed} to learn how much rates wobble. False alarms may come in over 5% of years."
        )
        yield codes.SHORT_REFERENCE.create_finding(
            "medium", "data", message, "Give a longer reference, or a shorter --period."
        )
    yield from _generate_sparse_row_findings(monitoring, alarms)


def _generate_unconfirmed_change_findings(
    monitoring: Monitoring, alarms: Sequence[Alarm], data: DataSummary
) -> Iterator[Finding]:
    """Yield a finding for the most urgent unconfirmed change of each group that has none of `alarms` open."""
    reported_groups = {(alarm.grouping, alarm.group) for alarm in alarms if alarm.closed is None}
    changes = sorted(monitoring.unconfirmed_changes, key=lambda change: ALARM_KINDS.index(change.kind))
    for change in changes[:_MAX_FINDINGS]:
        if (change.grouping, change.group) not in reported_groups:
            reported_groups.add((change.grouping, change.group))
            message = f"{change.message} {_explain_unconfirmed_change(change, monitoring)}"
            action = _UNCONFIRMED_ACTION.format(there=_describe_alarm_scope(change, data))
            yield codes.UNCONFIRMED_CHANGE.create_finding("medium", change.grouping or "model", message, action)


def _explain_unconfirmed_change(change: Alarm, monitoring: Monitoring) -> str:
    """Return the possible causes of `change`. The limit for shared changes applies only if other groups have it too."""
    is_shared = change.group is None or any(
        (other.measure, other.feature) == (change.measure, change.feature)
        and other.grouping in (None, change.grouping)
        and other.group != change.group
        for other in monitoring.unconfirmed_changes
    )
    return f"{_UNCONFIRMED_EXPLANATION} {_SHARED_CHANGE_EXPLANATION}" if is_shared else _UNCONFIRMED_EXPLANATION


def _recommend_action(alarm: Alarm, incident: Incident, data: DataSummary) -> str:
    """Return the next step for `alarm`, which belongs to `incident`."""
    scope = _describe_alarm_scope(alarm, data)
    if alarm.measure == "new_group":
        return f"Audit the rows {scope}, and then choose a reference that has some."
    if alarm.values:
        return f"Find out what the new values of {alarm.feature} mean. If they are alerts, add them to --alert-value."
    feature = format_list(incident.root_features, 3) or alarm.feature
    return data.terms.format(_ALARM_ACTIONS[alarm.kind], there=scope, feature=feature)


def _generate_sparse_row_findings(monitoring: Monitoring, alarms: Sequence[Alarm]) -> Iterator[Finding]:
    """Yield findings for empty periods and for groups absent from the reference, unless `alarms` cover them."""
    groups_with_volume_alarm = {(alarm.grouping, alarm.group) for alarm in alarms if alarm.kind == "volume"}
    empty_periods = [period.start for period in monitoring.periods if period.whole and not period.overall.rows]
    if empty_periods and (None, None) not in groups_with_volume_alarm:
        message = f"There are no rows in the periods from {format_list(empty_periods)}."
        yield codes.SPARSE_ROWS.create_finding(
            "low", "data", message, "Check that no rows are missing from those periods."
        )
    for grouping, groups in monitoring.reference.groups.items():
        if new_groups := [
            group.name for group in groups if not group.rows and (grouping, group.name) not in groups_with_volume_alarm
        ]:
            message = f"The reference has no rows of {format_list(new_groups)}, so no change can be seen there."
            yield codes.SPARSE_ROWS.create_finding(
                "low", grouping, message, "Choose a reference that holds every group."
            )


def _describe_alarm_scope(alarm: Alarm, data: DataSummary) -> str:
    return describe_group(data, alarm.grouping, alarm.group) if alarm.grouping and alarm.group else "over all groups"


def _describe_change(alarm: Alarm, terms: OutcomeTerms) -> str:
    baseline = alarm.before or 0
    observed = alarm.now.value or 0
    if alarm.measure == "new_group":
        return f"there have been {format_count(observed, 'row')}, of a group that the reference lacks"
    if alarm.measure == "rows":
        return f"a period had {format_count(observed, 'row')}, where {baseline:,.0f} are usual"
    if metric := METRICS.get(alarm.measure):
        subject = f"the share of {terms.format(metric.plain_title)}"
        if alarm.action:
            subject += f", counting alerts from {alarm.action},"
    elif alarm.kind == "labels":
        subject = terms.format(_LABEL_SUBJECTS[alarm.measure])
    elif alarm.values:
        new_values = format_list(map(quote_value, alarm.values), 3, "or")
        subject = f"the share of rows whose {alarm.feature} is {new_values}, which the reference lacks,"
    else:
        subject = _DRIFT_SUBJECTS[alarm.measure].format(alarm.feature)
    if alarm.limit:
        definition = CHECKS.get(alarm.limit)
        limit = f"the limit on the {terms.format(definition.title)}" if definition else "its floor"
        return (
            f"{subject} was {format_rate(alarm.now)} at the alarm; to keep to {limit} takes {format_percent(baseline)}"
        )
    change = (
        f"{'rose' if observed > baseline else 'fell'} from {format_percent(baseline)} to {format_percent(observed)}"
    )
    interval = alarm.now.format_interval()
    return f"{subject} {change} at the alarm" + (f" (plausibly {interval})" if interval else "")
