"""The registry of per-group metrics, and of the checks that compare them between groups.

To add a check, define it in `CHECKS`, and give it a field in `Checks` and a default limit in `Limits`.
Titles and phrases are templates for `OutcomeTerms.format`.
"""

from dataclasses import dataclass
from typing import Literal

from faircatch.schema import finding_codes as codes
from faircatch.schema.finding_codes import FindingDefinition

_POPULATION_TITLES = {1: "{frauds}", 0: "{legitimate} rows", None: "rows"}


@dataclass(frozen=True)
class Metric:
    """The share of a population that a model alerts on.

    Attributes:
        name: The field of `GroupOutcome` that holds it.
        title: Its name in the evidence.
        plain_title: Its name for a reader who is not a statistician. It can follow "the share of".
        short_title: The name of the counted events, as in "it takes false alarms from 2% to 1%".
        verb_phrase: The predicate that follows "The model" to state a group's `{rate}`.
        finding: The finding that a failed check of this metric raises.
        label: The label of the population's rows: 1 for fraud, 0 for legitimate, None for all rows.
        higher_is_better: Whether a group benefits from a higher value.
        unit: The unit that is counted. `amount` and `entity` need the spec's column of that name.
    """

    name: str
    title: str
    plain_title: str
    short_title: str
    verb_phrase: str
    finding: FindingDefinition
    label: Literal[0, 1] | None
    higher_is_better: bool
    unit: Literal["row", "amount", "entity"] = "row"

    @property
    def error_rate(self) -> Metric:
        """The nearer of `RECALL` and `FALSE_ALARM_RATE`, which comparisons and remedies report by group."""
        return RECALL if self.label == 1 else FALSE_ALARM_RATE


@dataclass(frozen=True)
class CheckDefinition:
    """A disparity between groups that is tested against a limit.

    Attributes:
        name: The field of `Checks` that holds it, and the key of `[limits]` that holds its limit.
        metrics: The metrics compared. With several, the check is the largest of their gaps.
        is_ratio: Whether it is lowest over highest, which must reach the limit, or else highest minus lowest,
            which must stay below it.
        title: Its name in the evidence.
        plain_title: Its name for a reader who is not a statistician.
        is_primary: Whether it gates by default, is computed at every operating point and states the sample size needed.
        negligible_gap: For a ratio, the difference of two rates below which they are too close to compare.
    """

    name: str
    metrics: tuple[Metric, ...]
    is_ratio: bool
    title: str
    plain_title: str
    is_primary: bool = False
    negligible_gap: float | None = None

    @property
    def metric(self) -> Metric:
        """The first of `metrics`."""
        return self.metrics[0]

    @property
    def counts_rows(self) -> bool:
        """Whether confusion counts suffice. Any other check is computed only where it gates, and is not monitored."""
        return self.metric.unit == "row"

    @property
    def label(self) -> Literal[0, 1] | None:
        """The label of the rows whose number sets the check's precision. None unless it is one rate of rows."""
        return self.metric.label if len(self.metrics) == 1 and self.counts_rows else None

    @property
    def population_title(self) -> str:
        """The name of the rows that have `label`."""
        return _POPULATION_TITLES[self.label]

    @property
    def finding(self) -> FindingDefinition:
        """The finding that is raised when the check fails."""
        return self.metric.finding if len(self.metrics) == 1 else codes.PARITY_GAP

    def compute_limit_share(self, value: float, limit: float) -> float:
        """Return how much of `limit` the check's `value` uses: 0 for equal groups, and 1 at the limit."""
        if self.is_ratio:
            return (1 - value) / (1 - limit)
        return value / limit


RECALL = Metric(
    "recall",
    title="recall",
    plain_title="{frauds} caught",
    short_title="{frauds} caught",
    verb_phrase="catches {rate} of {frauds}",
    finding=codes.RECALL_GAP,
    label=1,
    higher_is_better=True,
)
FALSE_ALARM_RATE = Metric(
    "false_alarm_rate",
    title="false-alarm rate",
    plain_title="{legitimate} rows flagged",
    short_title="false alarms",
    verb_phrase="wrongly flags {rate} of {legitimate} rows",
    finding=codes.FALSE_ALARM_GAP,
    label=0,
    higher_is_better=False,
)
ALERT_RATE = Metric(
    "alert_rate",
    title="alert rate",
    plain_title="rows flagged",
    short_title="alerts",
    verb_phrase="flags {rate} of all rows",
    finding=codes.PARITY_GAP,
    label=None,
    higher_is_better=False,
)
MONEY_RECALL = Metric(
    "money_recall",
    title="{fraud} money caught",
    plain_title="{fraud} money caught",
    short_title="{fraud} money caught",
    verb_phrase="catches {rate} of the {fraud} money",
    finding=codes.HARM_GAP,
    label=1,
    higher_is_better=True,
    unit="amount",
)
VICTIMS_PROTECTED = Metric(
    "victims_protected",
    title="victims with a catch",
    plain_title="victims with a catch",
    short_title="victims protected",
    verb_phrase="protects {rate} of the victims",
    finding=codes.HARM_GAP,
    label=1,
    higher_is_better=True,
    unit="entity",
)
CUSTOMERS_DISTURBED = Metric(
    "customers_disturbed",
    title="customers with a false alarm",
    plain_title="customers with a false alarm",
    short_title="customers disturbed",
    verb_phrase="wrongly flags {rate} of the customers",
    finding=codes.HARM_GAP,
    label=0,
    higher_is_better=False,
    unit="entity",
)
METRICS = {
    metric.name: metric
    for metric in (RECALL, FALSE_ALARM_RATE, ALERT_RATE, MONEY_RECALL, VICTIMS_PROTECTED, CUSTOMERS_DISTURBED)
}
# The metrics that `GroupRates` holds for each period.
MONITORED_METRICS = {metric.name: metric for metric in (RECALL, FALSE_ALARM_RATE, ALERT_RATE)}
HARM_METRICS = tuple(metric for metric in METRICS.values() if metric.unit != "row")

NEGLIGIBLE_FALSE_ALARM_GAP = 1e-4
RECALL_GAP = CheckDefinition(
    "recall_gap", (RECALL,), is_ratio=False, title="recall gap", plain_title="gap in {frauds} caught", is_primary=True
)
FALSE_ALARM_RATIO = CheckDefinition(
    "false_alarm_ratio",
    (FALSE_ALARM_RATE,),
    is_ratio=True,
    title="false-alarm ratio",
    plain_title="gap in false alarms",
    is_primary=True,
    negligible_gap=NEGLIGIBLE_FALSE_ALARM_GAP,
)
RECALL_RATIO = CheckDefinition(
    "recall_ratio", (RECALL,), is_ratio=True, title="recall ratio", plain_title="ratio of {frauds} caught"
)
# In descending order of priority for the report's headline, where the excess errors do not decide it.
CHECKS = {
    definition.name: definition
    for definition in (
        RECALL_GAP,
        FALSE_ALARM_RATIO,
        CheckDefinition(
            "statistical_parity_difference",
            (ALERT_RATE,),
            is_ratio=False,
            title="statistical parity difference",
            plain_title="gap in rows flagged",
        ),
        CheckDefinition(
            "equalized_odds_difference",
            (RECALL, FALSE_ALARM_RATE),
            is_ratio=False,
            title="equalized odds difference",
            plain_title="gap in errors",
        ),
        RECALL_RATIO,
        CheckDefinition(
            "money_recall_gap",
            (MONEY_RECALL,),
            is_ratio=False,
            title="gap in {fraud} money caught",
            plain_title="gap in {fraud} money caught",
        ),
        CheckDefinition(
            "victims_protected_gap",
            (VICTIMS_PROTECTED,),
            is_ratio=False,
            title="gap in victims protected",
            plain_title="gap in victims protected",
        ),
        CheckDefinition(
            "customers_disturbed_ratio",
            (CUSTOMERS_DISTURBED,),
            is_ratio=True,
            title="ratio of customers disturbed",
            plain_title="gap in customers disturbed",
            negligible_gap=NEGLIGIBLE_FALSE_ALARM_GAP,
        ),
    )
}
# The primary check of each of the two error rates.
PRIMARY_CHECKS = {definition.metric: definition for definition in CHECKS.values() if definition.is_primary}
