"""Records of the comparison of two models on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from faircatch.schema.base import Estimate, Record, Rows
from faircatch.schema.fairness import Fairness, Model

Outcome = Literal["fairer", "worse", "trade-off", "no-difference"]
Standing = Literal["gains", "loses", "mixed", "unchanged"]


@dataclass(frozen=True)
class GroupChange(Record):
    """The change in one group's error rates.

    `standing` is `gains` after a statistically significant increase in recall or decrease in false-alarm rate, `loses`
    after the opposite, and `mixed` after both.
    """

    name: str
    standing: Standing
    recall_before: float | None
    recall_after: float | None
    recall_change: Estimate
    false_alarm_rate_before: float | None
    false_alarm_rate_after: float | None
    false_alarm_rate_change: Estimate


@dataclass(frozen=True)
class GroupingChange(Record):
    """The change in one grouping's checks, as after minus before: a gap improves by falling, a ratio by rising.

    `narrowed` and `widened` are the gates with a statistically significant change. `other_changes` has the gates other
    than the recall gap and the false-alarm ratio.
    """

    recall_gap_change: Estimate
    false_alarm_ratio_change: Estimate
    other_changes: Mapping[str, Estimate]
    narrowed: Rows[str]
    widened: Rows[str]
    groups: Rows[GroupChange]

    def get_check_change(self, check: str) -> Estimate:
        """Return the change in the check named `check`."""
        primary_changes = {"recall_gap": self.recall_gap_change, "false_alarm_ratio": self.false_alarm_ratio_change}
        return {**primary_changes, **self.other_changes}[check]


@dataclass(frozen=True)
class Contender(Record):
    """The overall metrics and per-grouping fairness of one compared model."""

    model: Model
    fairness: Mapping[str, Fairness]


@dataclass(frozen=True)
class ComparisonStep(Record):
    """The challenger compared with the incumbent, with `action` and every more severe action as alerts.

    `action` is null unless the decisions have several levels. `equal_alerts` is false if alert counts differ by over
    5%. `costs` has a clause for each harm that rules out "fairer".
    """

    outcome: Outcome
    reason: str
    equal_alerts: bool
    recall_change: Estimate
    groupings: Mapping[str, GroupingChange]
    incumbent: Contender
    challenger: Contender
    costs: Rows[str] = field(default_factory=Rows)
    action: str | None = None

    @property
    def level_suffix(self) -> str:
        """The phrase that names `action` at the end of a heading, or "" without one."""
        return "" if self.action is None else f", from {self.action}"


@dataclass(frozen=True)
class Comparison(ComparisonStep):
    """The challenger compared with the incumbent.

    If the decisions have several levels, `steps` has each. `outcome`, `reason` and `costs` then cover all of them, and
    the other fields are those of the first.
    """

    steps: Rows[ComparisonStep] = field(default_factory=Rows)

    def list_steps(self) -> Sequence[ComparisonStep]:
        """Return `steps`, or this comparison alone if the decisions have one level."""
        return self.steps or [self]

    def find_deciding_step(self) -> ComparisonStep:
        """Return the first step that has `outcome`, or else the first that has a cost."""
        return min(self.list_steps(), key=lambda step: (step.outcome != self.outcome, not step.costs))
