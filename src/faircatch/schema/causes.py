"""Records of explanations, blind spots and remedies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from faircatch.schema.base import Estimate, Record, Rows
from faircatch.schema.comparison import GroupingChange
from faircatch.schema.fairness import Fairness

Measure = Literal["recall", "false_alarm_rate"]
RemedyOutcome = Literal["helps", "trade-off", "no-help"]


@dataclass(frozen=True)
class Watched(Record):
    """The SHAP attribution of a feature that has a declared risk, leaks the label or predicts a grouping.

    `rank` orders the features by their importance to the scores of frauds, starting at 1.
    """

    feature: str
    rank: int
    gap: float | None
    share_of_gap: float | None
    legit_gap: float | None
    share_of_legit_gap: float | None
    answer: str


@dataclass(frozen=True)
class Explanation(Record):
    """The SHAP decomposition of a grouping's gaps, in log-odds.

    `margin_gap` is the mean margin of the frauds of `best_group` minus that of `worst_group`. `legit_margin_gap` is the
    same for the legitimate rows of `most_alarmed_group` and `least_alarmed_group`. `importance` is the mean absolute
    contribution among a group's frauds; `caught` and `missed` are signed means. For a model without TreeSHAP the
    contributions are estimated, and `gap_errors` has their standard errors.
    """

    best_group: str | None
    worst_group: str | None
    margin_gap: float | None
    gap_by_feature: Mapping[str, float]
    most_alarmed_group: str | None
    least_alarmed_group: str | None
    legit_margin_gap: float | None
    legit_gap_by_feature: Mapping[str, float]
    importance: Mapping[str, Mapping[str, float]]
    caught: Mapping[str, float]
    missed: Mapping[str, float]
    watched: Rows[Watched]
    frauds_sampled: int
    legitimate_sampled: int
    gap_errors: Mapping[str, float] = field(default_factory=dict)
    legit_gap_errors: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class BlindSpot(Record):
    """A subset of rows with an elevated error rate, selected by the SQL condition `rule` on the input columns.

    The counts and `rate` cover all evaluated rows. `confirmed_rate` and `p_value` (adjusted for the number of rules
    tested) cover only the half that was held out from the search.
    """

    rule: str
    description: str
    columns: Rows[str]
    measure: Measure
    rows: int
    frauds: int
    errors: int
    rate: Estimate
    rest: Estimate
    confirmed_rate: Estimate
    p_value: float
    money_missed: float | None


@dataclass(frozen=True)
class NewFeature(Record):
    """A feature that a remedy adds. `reveals` has its held-out balanced accuracy in predicting each grouping."""

    name: str
    sql: str
    why: str
    reveals: Mapping[str, float | None]
    revealed: Rows[str]


@dataclass(frozen=True)
class Totals(Record):
    """The weighted recall, false-alarm count and missed amount over all groups."""

    recall: float
    false_alarms: float
    money_missed: float | None


@dataclass(frozen=True)
class Remedy(Record):
    """A mitigation for one grouping's gap in `measure`, evaluated at the baseline's alert count.

    `gain` is the increase in recall, or decrease in false-alarm rate, of `worst_group`. `gap_change` is negative when
    the gap shrinks. `before` is the baseline on the same rows as `fairness`, and `changes` compares the two as
    `compare` does. `spec_lines` is TOML that adds the `features`.
    """

    name: str
    description: str
    helps: bool
    reason: str
    grouping: str
    measure: Measure
    worst_group: str
    alerts: int
    weighted_alerts: float
    frauds_caught: int
    gain: Estimate
    gap_change: Estimate
    recall_change: float
    before: Mapping[str, Fairness]
    fairness: Mapping[str, Fairness]
    thresholds: Mapping[str, float]
    notes: Rows[str]
    outcome: RemedyOutcome = "no-help"
    changes: Mapping[str, GroupingChange] = field(default_factory=dict)
    features: Rows[NewFeature] = field(default_factory=Rows)
    spec_lines: str | None = None
    totals: Mapping[Literal["before", "after"], Totals] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.helps:  # Schema 1 had no outcome.
            object.__setattr__(self, "outcome", "helps")


@dataclass(frozen=True)
class FrontierPoint(Record):
    """The held-out metrics of a group-blind model at the audit's alert count. A null `aim` marks the baseline."""

    grouping: str
    aim: Measure | None
    recall: float
    recall_gap: float | None
    false_alarm_ratio: float | None
    chosen: bool = False
