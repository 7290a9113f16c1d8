"""The `Scorer` protocol that every audited model implements, and the table of scored rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.label_maturity import FINAL, IMMATURE
from faircatch.models.policy import AlertPolicy
from faircatch.sql.engine import BatchStep
from faircatch.sql.expressions import build_indicator_sql, format_literal, format_literals
from faircatch.sql.relation import Relation

if TYPE_CHECKING:
    import pyarrow as pa

    from faircatch.data.features.plan import FeatureColumn
    from faircatch.data.queries.samples import Sample
    from faircatch.spec.model import Spec
    from faircatch.stats.intervals import Floats


# The column of the challenger's scores or decisions.
CHALLENGER_COLUMN = "challenger_output"


@dataclass(frozen=True)
class Contributions:
    """The contribution of each feature to each row's log-odds. `standard_errors` is None if `values` are exact."""

    values: Floats
    standard_errors: Floats | None = None


class ModelInputs(Protocol):
    """The spec and features that a scorer reads, from a `Dataset` or from new rows to score."""

    @property
    def spec(self) -> Spec: ...

    @property
    def features(self) -> Sequence[FeatureColumn]: ...


class Scorer(Protocol):
    """A model that scores rows and attributes its scores to features."""

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        """Return the batch step that scores the rows of `dataset` into the column `output`."""

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions | None:
        """Return the feature contributions for the rows of `sample`, or None if they are unavailable."""


@runtime_checkable
class ScorerWithThreshold(Protocol):
    """A scorer whose model may define its own decision threshold."""

    def get_policy(self, spec: Spec) -> AlertPolicy | None:
        """Return the model's own decision threshold, or None if it has none or `spec` sets an operating point."""


def fetch_inputs(table: Relation, inputs: Mapping[str, str], max_rows: int) -> pa.RecordBatch:
    """Return the SQL expressions in `inputs`, by name, for up to `max_rows` rows of `table`."""
    import pyarrow as pa

    query = table.build_select(*(f"{sql} AS {name}" for name, sql in inputs.items()))
    rows = table.engine.fetch_arrow(f"{query} LIMIT {max_rows}")
    return pa.record_batch([column.combine_chunks() for column in rows.columns], schema=rows.schema)


@dataclass(frozen=True)
class ModelOrigin:
    """A model's provenance, as the result reports it. `training` holds the training settings, if it was trained."""

    origin: Literal["trained", "supplied"]
    description: str
    evaluation: str = "Every row with a label was judged."
    training: Mapping[str, float | int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredRows:
    """The rows to evaluate, with one model's output.

    `score` and `decision` name columns of `table`, which may also hold the output of other models. `unlabelled`,
    `immature` and `unscored` hold the rows with no label, with a label that is not final, and with no output.
    """

    dataset: Dataset
    table: Relation
    origin: ModelOrigin
    score: str | None = None
    decision: str | None = None
    scorer: Scorer | None = None
    unlabelled: Relation | None = None
    immature: Relation | None = None
    unscored: Relation | None = None

    def split_immature_rows(self) -> ScoredRows:
        """Return a copy with the rows whose label is immature moved from `unlabelled` to `immature`.

        They are scored together with the unlabelled rows, but their labels are never imputed.
        """
        if self.unlabelled is None or not self.dataset.spec.data.maturity:
            return self
        subsets = (self.unlabelled.filter_rows(f"label_status = {status}") for status in (FINAL, IMMATURE))
        unlabelled, immature = (subset if subset.has_rows() else None for subset in subsets)
        return replace(self, unlabelled=unlabelled, immature=immature)

    @cached_property
    def null_score_count(self) -> int:
        """The number of rows of `table` that have a decision and a null score."""
        if not (self.score and self.decision):
            return 0
        return int(self.table.fetch_aggregates(["count(*)"], f"{self.score} IS NULL")[0])

    def drop_unusable_score(self) -> ScoredRows:
        """Return a copy without `score` if every row of one label has a null score, and otherwise these rows."""
        has_scores = (self.table.has_rows(f"y = {label} AND {self.score} IS NOT NULL") for label in (0, 1))
        return replace(self, score=None) if self.null_score_count and not all(has_scores) else self

    @property
    def score_table(self) -> Relation:
        """`table` with this model's score in the column `score`, which queries read."""
        return self.table.derive_columns({"score": self.score or "0e0"})

    def with_alerts(self, policy: AlertPolicy) -> Relation:
        """Return `score_table` with the column `alert` that `policy` produces."""
        return self.score_table.derive_columns({"alert": self.build_alert_sql(policy)})

    @property
    def has_output_sql(self) -> str:
        """The SQL predicate for rows that have a decision or, if there is no decision column, a score."""
        return f"{self.decision or self.score} IS NOT NULL"

    def build_alert_sql(self, policy: AlertPolicy) -> str:
        """Return the SQL expression that is 1 for a row that `policy` alerts on, and 0 otherwise."""
        if policy.threshold is None:
            return str(self.decision)
        threshold = format_literal(policy.threshold)
        for grouping in self.dataset.groupings:
            if grouping.name in policy.group_thresholds:
                thresholds = policy.resolve_thresholds(grouping.groups.unmasked_names)
                threshold = f"fc_pick([{format_literals(thresholds)}], {grouping.column})"
        return build_indicator_sql(f"{self.score} >= {threshold}")
