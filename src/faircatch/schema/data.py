"""Records of data quality, fraud rates by group, and features."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from faircatch.schema.base import Estimate, Record, Rows
from faircatch.schema.outcome import DEFAULT_OUTCOME, OutcomeTerms

OUTSIDE_WHERE = "outside the where condition"
NOT_FINAL = "too young for a final label, so counted in alert rates only"
AFTER_AS_OF = "later than as_of"
NO_LABEL = "no label"
NO_DECISION = "no decision"
NO_SCORE = "no score"
NO_TIME = "no time"
NO_WEIGHT = "no weight"
# The names of the group of rows with a null value, and of the excluded groups whose values are not disclosed.
MISSING_GROUP = "(missing)"
NOT_AUDITED = "(not audited)"
CHOSEN_AUTOMATICALLY = "A column of the table, chosen automatically."
MODEL_INPUT = "An input of the supplied model."
INTENTIONAL_EXCLUSIONS = (OUTSIDE_WHERE, NOT_FINAL, AFTER_AS_OF)


@dataclass(frozen=True)
class LeftOut(Record):
    """The rows excluded from the audit for one `reason`. `by_group` has their count by grouping and group."""

    reason: str
    rows: int
    by_group: Mapping[str, Mapping[str, int]]


@dataclass(frozen=True)
class ColumnQuality(Record):
    """The missing and non-finite value counts of a column in use. `by_group` has their sum for each group."""

    name: str
    missing: int
    non_finite: int
    by_group: Mapping[str, Mapping[str, int]]


@dataclass(frozen=True)
class Merged(Record):
    """The `spellings` that were read as one `value`, differing only in case, spaces, punctuation or Unicode form."""

    column: str
    value: str
    spellings: Rows[str]


@dataclass(frozen=True)
class Unseen(Record):
    """The values outside a feature's fixed categories, which the model treats as missing. `values` may be partial."""

    feature: str
    rows: int
    values: Rows[str]


@dataclass(frozen=True)
class Legend(Record):
    """The definitions of a grouping's groups: the raw values of the column `source`, or else `meanings`.

    `stable_names` has, for quantile bins, names that do not depend on the edges. `withheld` lists the groups that are
    shown under a placeholder.
    """

    source: str | None
    meanings: Mapping[str, str]
    stable_names: Mapping[str, str] = field(default_factory=dict)
    withheld: Rows[str] = field(default_factory=Rows)


@dataclass(frozen=True)
class DataSummary(Record):
    """The row counts and data quality of the input table.

    `rows` counts the audited rows. `duplicates` counts exact duplicate rows, and is null if they were not counted.
    """

    rows: int
    frauds: int
    rows_left_out: int
    rows_read: int
    legit_weight: float
    left_out: Rows[LeftOut]
    columns: Rows[ColumnQuality]
    duplicates: int | None
    merged: Rows[Merged]
    unseen: Rows[Unseen]
    notes: Rows[str]
    entity: str | None = None
    weight: str | None = None
    groupings: Mapping[str, Legend] = field(default_factory=dict)
    outcome: str = DEFAULT_OUTCOME

    @property
    def terms(self) -> OutcomeTerms:
        """The terms for `outcome`, which is what the label marks."""
        return OutcomeTerms.from_outcome(self.outcome)


@dataclass(frozen=True)
class ProxyGroup(Record):
    """One group's fraud counts. `clarify` has SageMaker Clarify's eight pre-training bias metrics, one versus rest."""

    name: str
    rows: int
    frauds: int
    legitimate: int
    fraud_rate: Estimate
    share_of_rows: float
    share_of_frauds: float
    enough_to_learn: bool
    enough_to_verify: bool
    clarify: Mapping[str, float | None]


@dataclass(frozen=True)
class PooledValue(Record):
    """The fraud rate of one column value within a pooled group."""

    value: str
    rows: int
    frauds: int
    fraud_rate: Estimate


@dataclass(frozen=True)
class PooledGroup(Record):
    """A group that pools `values` with different fraud rates, in descending order of rate."""

    group: str
    values: Rows[PooledValue]


@dataclass(frozen=True)
class Stratified(Record):
    """The ratio of the fraud rate of `group` to that of `reference`: crude, and Mantel–Haenszel adjusted."""

    group: str
    reference: str
    crude_ratio: Estimate
    adjusted_ratio: Estimate
    reversal: bool


@dataclass(frozen=True)
class Within(Record):
    """The fraud-rate ratios of a grouping, stratified by `column`."""

    column: str
    strata: int
    comparisons: Rows[Stratified]


@dataclass(frozen=True)
class Proxy(Record):
    """The association between fraud and one grouping. `rate_ratio` is `highest_group` over `lowest_group`."""

    definition: str
    groups: Rows[ProxyGroup]
    chi_square: float | None
    degrees_of_freedom: int
    p_value: float | None
    log10_p: float | None
    test: str | None
    significant: bool
    cramers_v: float | None
    cramers_v_ceiling: float | None
    strength: str | None
    rate_ratio: Estimate
    highest_group: str
    lowest_group: str
    frauds_to_learn: int
    frauds_to_verify: int
    pooled: Rows[PooledGroup]
    within: Within | None


@dataclass(frozen=True)
class UsedFeature(Record):
    """The definition and test results of one feature.

    `reveals` and `label_power` are its held-out balanced accuracies in predicting each grouping and the label. `reads`
    are the `sources` whose values it depends on; the others only partition a window. `frauds_marked` is the share of
    frauds that have a high-purity value, if that share is large; `groups_marked` is the same for a group of each
    grouping. `zero_in` has the groups of `constant_in` in which the constant is 0. `copies` has the groupings that it
    determines, alone or with other features. `protected` has the `reads` that are named as a protected trait.
    """

    name: str
    sql: str
    sources: Rows[str]
    reads: Rows[str]
    why: str | None
    risk: str | None
    missing: int
    reveals: Mapping[str, float | None]
    revealed: Rows[str]
    constant_in: Mapping[str, Rows[str]]
    label_power: float | None
    leaks: bool
    risk_answer: str | None
    frauds_marked: float | None = None
    groups_marked: Mapping[str, float] = field(default_factory=dict)
    zero_in: Mapping[str, Rows[str]] = field(default_factory=dict)
    copies: Rows[str] = field(default_factory=Rows)
    protected: Rows[str] = field(default_factory=Rows)

    @property
    def is_sensitive(self) -> bool:
        """Whether it is a copy of a grouping, or reads a protected column."""
        return bool(self.copies or self.protected)

    @property
    def is_described(self) -> bool:
        """Whether `why` was written by the user, and not generated."""
        return self.why not in (None, CHOSEN_AUTOMATICALLY, MODEL_INPUT)

    def is_watched(self, grouping: str) -> bool:
        """Return whether this feature has a declared risk, leaks the label or predicts `grouping`."""
        return bool(self.risk) or self.leaks or grouping in (*self.revealed, *self.copies)


@dataclass(frozen=True)
class ExcludedColumn(Record):
    """A column that is not used as a feature, with the `kind` of exclusion and its reason."""

    name: str
    kind: str
    why: str


@dataclass(frozen=True)
class Reveal(Record):
    """The balanced accuracy of predicting a grouping from all features, and without those that read `sources`."""

    chance: float | None
    groups_compared: int
    together: float | None
    without_sources: float | None
    sources: Rows[str]
    revealed: bool = False


@dataclass(frozen=True)
class FraudOnlyStretch(Record):
    """The longest range of a time or row-number `column` that has only frauds. An identifier's bounds are null."""

    column: str
    start: str | None
    end: str | None
    frauds: int
    share_of_frauds: float


@dataclass(frozen=True)
class Features(Record):
    """The feature analysis.

    `model_inputs` is false for precomputed scores, whose model has unknown inputs. `encodings` has the categories that
    may be disclosed; `categories_withheld` counts the others for each feature. `joint_leak` has features that leak the
    label together, if none does alone.
    """

    chosen_automatically: bool
    model_inputs: bool
    used: Rows[UsedFeature]
    excluded: Rows[ExcludedColumn]
    encodings: Mapping[str, Mapping[str, int]]
    together: Mapping[str, Reveal]
    fraud_only_stretches: Rows[FraudOnlyStretch]
    rows_sampled: int
    categories_withheld: Mapping[str, int] = field(default_factory=dict)
    joint_leak: Rows[str] = field(default_factory=Rows)
