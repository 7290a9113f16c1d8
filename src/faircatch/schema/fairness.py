"""Records of a model's performance and fairness."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from faircatch.schema.base import Estimate, Record, Rows, Verdict

Obstacle = Literal[
    "no-cases",
    "unlabelled",
    "censored",
    "mostly-alerts",
    "missing-output",
    "missing-weight",
    "missing-time",
    "missing-group",
    "immature-labels",
    "threshold",
    "nearby-fail",
    "training",
    "forward-split",
    "late-labels",
    "latest-period",
    "strata",
]
# The range of alert budgets, as multiples of the audited budget, in which a model is likely to be deployed.
NEARBY_BUDGET_RANGE = (0.7, 2.1)
MEASURE_TITLES = {
    "average_precision": "average precision",
    "roc_auc": "ROC AUC",
    "mcc": "MCC",
    "ks": "KS",
    "log_loss": "log loss",
}


@dataclass(frozen=True)
class Mark(Record):
    """An overall metric compared with `mark`, its conventional target value."""

    measure: str
    value: float | None
    mark: float
    higher_is_better: bool
    met: bool | None


@dataclass(frozen=True)
class Model(Record):
    """The model's operating point and overall metrics.

    Counts are unweighted; rates, amounts and metrics are weighted.
    """

    origin: Literal["trained", "supplied"]
    description: str
    evaluation: str
    operating_point: str
    threshold: float | None
    group_thresholds: Mapping[str, Mapping[str, float]]
    alerts_beyond_budget: int
    rows: int
    alerts: int
    weighted_alerts: float
    tp: int
    fn: int
    fp: int
    tn: int
    recall: Estimate
    false_alarm_rate: Estimate
    precision: Estimate
    alert_rate: Estimate
    money_missed: float | None
    better_than_chance: bool
    average_precision: float | None
    roc_auc: float | None
    mcc: float | None
    ks: float | None
    log_loss: float | None
    base_rate_log_loss: float
    undefined: Mapping[str, str]
    marks: Rows[Mark]
    training: Mapping[str, float | int | str]
    censored_rows: int = 0


@dataclass(frozen=True)
class GroupOutcome(Record):
    """The confusion counts and rates of one group.

    `money_recall` is recall weighted by amount. `victims_protected` is the share of entities with a fraud that have a
    true positive. `customers_disturbed` is the share of entities with a legitimate row that have a false alarm.
    """

    name: str
    tp: int
    fn: int
    fp: int
    tn: int
    recall: Estimate
    false_alarm_rate: Estimate
    precision: Estimate
    alert_rate: Estimate
    money_missed: float | None
    money_recall: Estimate | None = None
    victims_protected: Estimate | None = None
    customers_disturbed: Estimate | None = None


@dataclass(frozen=True)
class StratifiedGap(Estimate):
    """A check's Mantel-Haenszel gap or ratio between two groups, inside the strata of `column`."""

    column: str
    verdict: Verdict
    best_group: str
    worst_group: str


@dataclass(frozen=True)
class Check(Estimate):
    """A disparity between groups, tested against `limit`.

    `low` and `high` are the confidence bounds that decide the verdict. `more_needed` estimates the additional frauds
    (or legitimate rows) that would decide an inconclusive check. `obstacle` is any cause of an inconclusive verdict
    other than sample size. A passing recall check would no longer pass if `margin_group` under-reported its missed
    frauds by `reporting_margin`.

    A failed check compares `worst_group` with `best_group`, or with all other groups pooled if their rate is in
    `pooled_rate`. `excess_errors` is the lower confidence bound of the errors that `worst_group` has beyond that
    reference's rate, and `excess_share` is that bound as a share of all frauds (or legitimate rows).
    `within` is the stratified figure under `--within`.
    """

    limit: float
    verdict: Verdict
    can_fail: bool
    gates: bool
    best_group: str | None
    worst_group: str | None
    more_needed: int | None
    reason: str | None
    obstacle: Obstacle | None = None
    reporting_margin: float | None = None
    margin_group: str | None = None
    pooled_rate: Estimate | None = None
    excess_errors: float | None = None
    excess_share: float | None = None
    within: StratifiedGap | None = None


@dataclass(frozen=True)
class Checks(Record):
    """The checks of one grouping.

    Checks on amounts and entities are computed only if they are gates. Results of 0.2.0 have no `recall_ratio`.
    """

    recall_gap: Check
    false_alarm_ratio: Check
    statistical_parity_difference: Check
    equalized_odds_difference: Check
    recall_ratio: Check | None = None
    money_recall_gap: Check | None = None
    victims_protected_gap: Check | None = None
    customers_disturbed_ratio: Check | None = None

    def get_computed(self) -> dict[str, Check]:
        """Return the checks that are not None, by name."""
        return {name: check for name, check in vars(self).items() if check is not None}


@dataclass(frozen=True)
class Fairness(Record):
    """The group outcomes, checks and verdict of one grouping.

    `not_judged` lists the groups that are too small to block a pass, although they can fail a check. `groups`
    ends with any group none of whose rows could be evaluated, with zero counts.
    """

    groups: Rows[GroupOutcome]
    checks: Checks
    verdict: Verdict
    not_judged: Rows[str] = field(default_factory=Rows)


@dataclass(frozen=True)
class Step(Record):
    """One level of an ordered decision, evaluated with `action` and every more severe action as alerts."""

    action: str
    alerts: int
    fairness: Mapping[str, Fairness]
    verdict: Verdict


@dataclass(frozen=True)
class GapAtThreshold(Record):
    """One grouping's primary checks and lowest group recall at one operating point."""

    recall_gap: Check
    false_alarm_ratio: Check
    lowest_recall: float | None


@dataclass(frozen=True)
class OperatingPoint(Record):
    """The metrics at one `threshold`. `budget` is its weighted alert count divided by that of the chosen point."""

    threshold: float
    chosen: bool
    budget: float | None
    alerts: int
    frauds_caught: int
    recall: float
    false_alarm_rate: float
    gaps: Mapping[str, GapAtThreshold]


@dataclass(frozen=True)
class CalibrationBand(Record):
    """The mean score and observed fraud rate of one group in one score bin."""

    group: str
    score_from: float
    score_to: float
    rows: int
    frauds: int
    mean_score: float | None
    fraud_rate: Estimate


@dataclass(frozen=True)
class GroupRates(Record):
    """The counts and rates of one group in one period. `frauds` counts only rows with a final label."""

    name: str
    rows: int
    frauds: int
    alert_rate: Estimate
    recall: Estimate
    false_alarm_rate: Estimate


@dataclass(frozen=True)
class Thinning(Record):
    """A label delay: the share of rows labelled as missed frauds falls from `before` to `after` at `since`."""

    since: str
    before: float
    after: float


@dataclass(frozen=True)
class Period(Record):
    """The counts and rates of one time period.

    `recall` covers the evaluated rows, so it is null in the training periods of a time split. `groups` is keyed by
    grouping. For the latest period, `failed` has each grouping's gates that fail with statistical significance.
    """

    start: str
    end: str
    rows: int
    frauds: int
    fraud_rate: Estimate
    recall: Estimate
    groups: Mapping[str, Rows[GroupRates]] = field(default_factory=dict)
    failed: Mapping[str, Mapping[str, Check]] = field(default_factory=dict)
