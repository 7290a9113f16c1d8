"""A loaded table: the audited rows, with their labels, groups and features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from faircatch.data.dataset.base_counts import BaseCounts, GroupCounts
from faircatch.data.dataset.groups import Groups
from faircatch.data.dataset.label_maturity import LabelMaturity, compute_time_span
from faircatch.data.dataset.weights import Weights
from faircatch.data.features.categories import ValueCounts
from faircatch.data.features.config import TrainingSchema
from faircatch.data.parsing.columns import Column
from faircatch.schema.data import DataSummary
from faircatch.spec.model import Spec
from faircatch.sql.relation import Relation

if TYPE_CHECKING:
    from faircatch.data.dataset.input_frame import InputFrameBuilder
    from faircatch.data.features.plan import FeatureColumn
    from faircatch.stats.intervals import Floats

STRATUM = "stratum"


@dataclass(frozen=True)
class GroupExclusion:
    """The `row_count` rows of `group` that were excluded for `reason`. `is_absent` if it has no audited row."""

    group: str
    reason: str
    row_count: int
    is_absent: bool


@dataclass(frozen=True)
class EncodedGrouping:
    """A grouping's `groups`, the `column` of their integer codes, and their base counts, also `by_stratum`.

    `exclusions` lists the excluded rows that could hide a gap of any size.
    """

    groups: Groups
    column: str
    group_counts: GroupCounts
    by_stratum: GroupCounts | None
    exclusions: Sequence[GroupExclusion] = ()

    @property
    def name(self) -> str:
        return self.groups.name

    @property
    def absent_names(self) -> list[str]:
        """The publishable names of the groups in `exclusions` that have no audited row."""
        return [exclusion.group for exclusion in self.exclusions if exclusion.is_absent]

    @property
    def counts(self) -> Floats:
        """The legitimate count and the fraud count of each group, with shape (group count, 2)."""
        import numpy as np  # Imported lazily, so that it does not delay the first scan.

        counts = np.zeros((len(self.groups.names), 2))
        for cells, label_counts in self.group_counts.audited.items():
            counts[self.groups.get_code(cells)] += label_counts
        return counts


@dataclass(frozen=True)
class EncodedRows:
    """The value that the stages of a load pass on once the rows are counted.

    Attributes:
        table: The rows, with `y` and the codes of `groupings` and `strata`.
        stored_unlabelled: The materialized relation of the rows that lack only a final label, if there are any.
        stored_incomplete: The same for the rows that lack a score, a decision, a time or a weight.
        entity: The name of the input column that identifies entities, declared or inferred.
        ring_keys: The column of `table` for each other input column whose values repeat among frauds, by its name.
        value_counts: The value counts of the rows that features are fitted on, by column SQL, where already known.
    """

    table: Relation
    base_counts: BaseCounts
    groupings: Sequence[EncodedGrouping]
    strata: Groups | None
    stored_unlabelled: str | None = None
    entity: str | None = None
    ring_keys: Mapping[str, str] = field(default_factory=dict)
    stored_incomplete: str | None = None
    value_counts: Mapping[str, ValueCounts] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """The audited rows of a source, with the resolved spec and the metadata of the load.

    Attributes:
        table: The rows, with `y`, the group codes and the features. It also has `amount`, `time`, `entity`,
            `given_score` and `given_alert` if the spec names them.
        chosen_automatically: Whether the features were selected automatically, rather than listed in the spec.
        inputs: The source columns that the features read.
        time_columns: The columns that define a chronological order of the rows.
        order_by_sql: The ORDER BY clause that restores input order after window functions, or an empty string.
        unlabelled: The rows that lack only a final label, with the same columns as `table`.
        ring_keys: As in `EncodedRows`.
        unscored: The rows that lack a score or a decision, or None. Their `y` is null if they have no label.
    """

    spec: Spec
    table: Relation
    summary: DataSummary
    groupings: Sequence[EncodedGrouping]
    strata: Groups | None
    weights: Weights
    features: Sequence[FeatureColumn] = ()
    chosen_automatically: bool = False
    inputs: Sequence[Column] = ()
    time: Column | None = None
    time_columns: Sequence[Column] = ()
    trained_on: TrainingSchema = field(default_factory=TrainingSchema)
    order_by_sql: str = ""
    unlabelled: Relation | None = None
    input_builder: InputFrameBuilder | None = None
    maturity: LabelMaturity | None = None
    ring_keys: Mapping[str, str] = field(default_factory=dict)
    unscored: Relation | None = None

    @cached_property
    def time_span(self) -> tuple[float, float] | None:
        """The minimum and maximum time without outliers, or None if there are no times."""
        return compute_time_span(self.table) if self.time else None
