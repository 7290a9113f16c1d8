"""Records of the per-period monitoring of a live model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from faircatch.schema.base import Estimate, Record, Rows
from faircatch.schema.fairness import GroupRates

# In descending order of priority.
AlarmKind = Literal["recall", "limit", "false-alarms", "alert-rate", "labels", "volume", "drift"]
ALARM_KINDS = get_args(AlarmKind)
# The kinds that test the alerts, and so are tested at each action level.
RATE_KINDS: tuple[AlarmKind, ...] = ("recall", "limit", "false-alarms", "alert-rate")
AlarmMeasure = Literal[
    "recall",
    "false_alarm_rate",
    "alert_rate",
    "rows",
    "new_group",
    "higher_values",
    "lower_values",
    "missing_values",
    "new_categories",
    "categories",
    "labelled_rows",
    "labelled_non_alerts",
    "labelled_alerts",
    "labelled_frauds",
]
SkipReason = Literal[
    "no-label-column",
    "missing-output",
    "excluded-rows",
    "no-complete-period",
    "immature-labels",
    "missing-labels",
    "no-cases",
    "no-reference",
    "censored",
]


@dataclass(frozen=True, kw_only=True)
class Alarm(Record):
    """A detected change, raised in `period` and ended in `closed`. A null `group` means all rows.

    `now` is the `measure` from `since` to `period`. `before` is its value in the reference or, for a `limit`, the
    nearest value that satisfies it. For drift both are shares of the rows. `moved` lists the features that had drifted
    in the same group when the alarm was raised. `action` is the mildest action that counts as an alert, if the spec
    has `actions`. `values` lists the new values of a decision. `earliest_since` is the earliest start that fits the
    rows so far, so later rows can change it. An alarm that is not `confirmed` may be noise or seasonality.
    """

    period: str
    grouping: str | None
    group: str | None
    feature: str | None = None
    kind: AlarmKind
    measure: AlarmMeasure
    limit: str | None = None
    since: str
    closed: str | None
    before: float | None
    now: Estimate
    moved: Rows[str] = field(default_factory=Rows)
    message: str = ""
    action: str | None = None
    values: Rows[str] = field(default_factory=Rows)
    earliest_since: str | None = field(default=None, compare=False)
    confirmed: bool = True


@dataclass(frozen=True, kw_only=True)
class Incident(Record):
    """The alarms that one fault explains. It is `closed` once all of them are.

    `alarms` holds indexes into the result's alarms: source columns first, then derived features, the model's output
    and its rates. `root_features` lists the drifted inputs that no other drifted input explains. `groups` is empty
    if every alarm is for all rows.
    """

    since: str
    closed: str | None
    groups: Rows[str]
    root_features: Rows[str]
    alarms: Rows[int]
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class SkippedCheck(Record):
    """An alarm `kind` that was not evaluated for `groups`, or for all rows if `grouping` is null.

    `gates` is whether it makes the run inconclusive. It is false if the groups have a negligible share of the rows.
    """

    grouping: str | None
    groups: Rows[str]
    kind: AlarmKind
    action: str | None
    reason: SkipReason
    gates: bool
    message: str = ""


@dataclass(frozen=True)
class UnmonitoredColumn(Record):
    """A column or feature whose values are not tested for drift, and the reason."""

    name: str
    why: str


@dataclass(frozen=True)
class Rates(Record):
    """The rates over all rows and per group. `groups` is keyed by grouping."""

    overall: GroupRates
    groups: Mapping[str, Rows[GroupRates]]


@dataclass(frozen=True)
class WatchedPeriod(Rates):
    """The rates of one monitored period.

    A period that is not `whole` is tested on recall only. `young_rows` counts the rows with immature labels, which are
    used only for alert rates and drift.
    """

    start: str
    in_reference: bool
    whole: bool
    young_rows: int


@dataclass(frozen=True)
class ActionRates(Record):
    """The reference and per-period rates with `action`, and any more severe action, as alerts."""

    action: str
    reference: Rates
    periods: Rows[WatchedPeriod]


@dataclass(frozen=True)
class Monitoring(Record):
    """The monitor's settings, reference rates and per-period rates.

    `reference_periods` counts the complete periods of the reference. If it is below `periods_needed`, spurious alarms
    may be more frequent. If the spec has `actions`, the rates are those of `action`, the mildest alert, and `steps`
    has those of each more severe one.
    """

    model: str
    operating_point: str
    threshold: float | None
    period: str
    since: str
    as_of: str
    features: Rows[str]
    reference_periods: int
    periods_needed: int
    reference: Rates
    periods: Rows[WatchedPeriod]
    action: str | None = None
    steps: Rows[ActionRates] = field(default_factory=Rows)
    skipped: Rows[SkippedCheck] = field(default_factory=Rows)
    unmonitored: Rows[UnmonitoredColumn] = field(default_factory=Rows)
    unconfirmed_changes: Rows[Alarm] = field(default_factory=Rows)

    def list_action_levels(self) -> list[Monitoring]:
        """Return this record, followed by a copy with the action and rates of each of `steps`."""
        return [self, *(replace(self, **vars(step)) for step in self.steps)]

    def select_action_level(self, action: str | None) -> Monitoring:
        """Return the entry of `list_action_levels` for `action`, or this record if `action` is None."""
        return next((level for level in self.list_action_levels() if level.action == action), self)

    @property
    def is_inconclusive(self) -> bool:
        """Whether a check was skipped or a change is unconfirmed, so that the absence of alarms is not a pass."""
        return bool(self.unconfirmed_changes) or any(check.gates for check in self.skipped)


def format_level_suffix(action: str | None) -> str:
    """Return the suffix that names the level `action` in a heading, or "" if it is None."""
    return f", from {action}" if action else ""


def sort_alarms(alarms: Iterable[Alarm]) -> list[Alarm]:
    """Return `alarms` with the open ones first, and then in the order of `ALARM_KINDS`."""
    return sorted(alarms, key=lambda alarm: (alarm.closed is not None, ALARM_KINDS.index(alarm.kind)))


def list_incidents(incidents: Sequence[Incident] | None, alarms: Sequence[Alarm]) -> list[Incident]:
    """Return `incidents` or, for a stored result that predates them, one incident for each of `alarms`."""
    if incidents is not None:
        return list(incidents)
    return [
        Incident(
            since=alarm.since,
            closed=alarm.closed,
            groups=Rows(filter(None, [alarm.group])),
            root_features=Rows(),
            alarms=Rows([alarms.index(alarm)]),
            message=alarm.message,
        )
        for alarm in sort_alarms(alarms)
    ]


def find_top_alarm(incident: Incident, alarms: Sequence[Alarm]) -> Alarm:
    """Return the most urgent of the `alarms` of `incident`."""
    return sort_alarms(alarms[index] for index in incident.alarms)[0]


def find_lead_alarm(incidents: Sequence[Incident] | None, alarms: Sequence[Alarm]) -> Alarm | None:
    """Return the most urgent alarm of the first of `incidents`, or None if none of `alarms` is open."""
    open_incidents = (incident for incident in list_incidents(incidents, alarms) if incident.closed is None)
    return next((find_top_alarm(incident, alarms) for incident in open_incidents), None)


def get_alarm_rates(rates: Rates, alarm: Alarm | None) -> GroupRates:
    """Return the entry of `rates` for the group of `alarm`, or the overall entry if it has no group."""
    groups = rates.groups[alarm.grouping] if alarm and alarm.grouping else ()
    return next((group for group in groups if alarm and group.name == alarm.group), rates.overall)


def find_latest_rate(monitoring: Monitoring, alarm: Alarm) -> tuple[str, Estimate] | None:
    """Return the start and rate of the last period of `monitoring` in which the rate of `alarm` is defined.

    Return None for an alarm whose kind is not in `RATE_KINDS`.
    """
    if alarm.measure not in ("recall", "false_alarm_rate", "alert_rate"):
        return None
    for period in reversed(monitoring.select_action_level(alarm.action).periods):
        if (rate := getattr(get_alarm_rates(period, alarm), alarm.measure)).value is not None:
            return period.start, rate
    return None
