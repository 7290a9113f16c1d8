"""The registry of finding codes.

To add a code, register it here, yield `CODE.create_finding(...)` in `reporting/findings/`, and add its row to
docs/findings.md.
"""

from dataclasses import dataclass
from typing import Literal

from faircatch.schema.document import Finding, Severity

# The `section` of a topic in reporting/findings/regulation.toml.
type Topic = Literal["features", "data", "proxies", "model", "fairness", "comparison", "remedies", "monitoring"]
# The name of a section template of the HTML report.
type ReportSection = Literal[
    "alarms",
    "blind_spots",
    "card",
    "comparison",
    "monitoring",
    "outcomes",
    "proxies",
    "quality",
    "register",
    "remedies",
    "reveals",
    "scorecard",
    "stability",
]


@dataclass(frozen=True)
class FindingDefinition:
    """The metadata shared by all findings with one code.

    Attributes:
        code: The value of `Finding.code`.
        rank: The sort key within a severity. A lower rank is listed first.
        topic: The topic of the regulation map that lists the code.
        sections: The report's sections that hold the evidence. A finding links to the first that is present.
        merge_template: The sentence that names the other `{subjects}` when the summary merges findings.
    """

    code: str
    rank: int
    topic: Topic
    sections: tuple[ReportSection, ...]
    merge_template: str

    def create_finding(self, severity: Severity, subject: str, message: str, action: str) -> Finding:
        """Return a finding with this code."""
        return Finding(self.code, severity, subject, message, action)


FINDING_DEFINITIONS: dict[str, FindingDefinition] = {}


def _register_finding(
    code: str, topic: Topic, *sections: ReportSection, merge_template: str = "This also concerns {subjects}."
) -> FindingDefinition:
    """Return the definition of `code`, ranked after those already in `FINDING_DEFINITIONS`, and add it there."""
    if code in FINDING_DEFINITIONS:
        raise ValueError(f"Finding code {code!r} is already registered.")
    FINDING_DEFINITIONS[code] = FindingDefinition(code, len(FINDING_DEFINITIONS), topic, sections, merge_template)
    return FINDING_DEFINITIONS[code]


# In order of rank.
OPEN_ALARM = _register_finding("open-alarm", "monitoring", "monitoring")
SKIPPED_CHECK = _register_finding("skipped-check", "monitoring", "alarms")
UNCONFIRMED_CHANGE = _register_finding("unconfirmed-change", "monitoring", "alarms")
SHORT_REFERENCE = _register_finding("short-reference", "monitoring", "alarms")
CLOSED_ALARM = _register_finding("closed-alarm", "monitoring", "monitoring")
SPARSE_ROWS = _register_finding("sparse-rows", "monitoring", "monitoring")
UNMONITORED_COLUMNS = _register_finding("unmonitored-columns", "monitoring", "alarms")
UNEQUAL_ALERTS = _register_finding("unequal-alerts", "comparison", "comparison")
GAP_WIDENS = _register_finding("gap-widens", "comparison", "comparison")
OTHER_THRESHOLD = _register_finding("other-threshold", "comparison", "comparison")
GAP_NARROWS = _register_finding("gap-narrows", "comparison", "comparison")
RECALL_FALLS = _register_finding("recall-falls", "comparison", "comparison")
GROUP_LOSES = _register_finding("group-loses", "comparison", "comparison")
DEGENERATE_POLICY = _register_finding("degenerate-policy", "model", "scorecard")
NOTHING_TO_COMPARE = _register_finding("nothing-to-compare", "fairness", "proxies")
RECALL_GAP = _register_finding(
    "recall-gap", "fairness", "outcomes", merge_template="The recall gap also fails for {subjects}."
)
FALSE_ALARM_GAP = _register_finding(
    "false-alarm-gap", "fairness", "outcomes", merge_template="False alarms are also uneven by {subjects}."
)
HARM_GAP = _register_finding("harm-gap", "fairness", "outcomes")
PARITY_GAP = _register_finding("parity-gap", "fairness", "scorecard")
LATEST_PERIOD = _register_finding("latest-period", "fairness", "stability", "monitoring")
CENSORED_LABELS = _register_finding("censored-labels", "data", "outcomes")
LATE_LABELS = _register_finding("late-labels", "data", "stability", "monitoring")
MODEL_READS_GROUPING = _register_finding("model-reads-grouping", "fairness", "register")
MODEL_READS_PROTECTED = _register_finding("model-reads-protected", "fairness", "register")
MODEL_READS_EXCLUDED = _register_finding("model-reads-excluded", "features", "register")
UNSETTLED_CHECK = _register_finding(
    "unsettled-check", "fairness", "outcomes", merge_template="Checks are also unsettled for {subjects}."
)
REVERSAL_WITHIN_STRATA = _register_finding("reversal-within-strata", "proxies", "proxies")
TOO_FEW_FRAUDS = _register_finding(
    "too-few-frauds", "proxies", "proxies", merge_template="Some groups of {subjects} are short too."
)
LABEL_LEAK = _register_finding(
    "label-leak", "data", "reveals", "register", merge_template="The label also leaks through {subjects}."
)
UNEVEN_FRAUD_RATE = _register_finding(
    "uneven-fraud-rate", "proxies", "proxies", merge_template="{fraud} is also uneven by {subjects}."
)
REMEDY_HELPS = _register_finding(
    "remedy-helps", "remedies", "remedies", merge_template="A remedy also helps for {subjects}."
)
REMEDY_TRADE_OFF = _register_finding("remedy-trade-off", "remedies", "remedies")
NO_REMEDY_HELPS = _register_finding("no-remedy-helps", "remedies", "remedies")
BLIND_SPOT = _register_finding("blind-spot", "fairness", "blind_spots")
THRESHOLD_SENSITIVE = _register_finding("threshold-sensitive", "fairness", "outcomes")
TIED_SCORES = _register_finding("tied-scores", "model", "card")
ROWS_LEFT_OUT = _register_finding("rows-left-out", "data", "quality")
UNSEEN_CATEGORY = _register_finding("unseen-category", "data", "quality")
FEATURE_CONSTANT_IN_GROUP = _register_finding("feature-constant-in-group", "proxies", "register")
FEATURE_REVEALS_GROUP = _register_finding(
    "feature-reveals-group",
    "proxies",
    "reveals",
    "register",
    merge_template="A grouping also shows through {subjects}.",
)
REPORTING_MARGIN = _register_finding("reporting-margin", "fairness", "outcomes")
POOLED_GROUP = _register_finding("pooled-group", "proxies", "proxies")
WEAK_PERFORMANCE = _register_finding("weak-performance", "model", "scorecard")
MISSING_VALUES = _register_finding("missing-values", "data", "quality")
DUPLICATE_ROWS = _register_finding("duplicate-rows", "data", "quality")
