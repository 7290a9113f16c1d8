"""Row weights: the number of population cases that a row of a relation represents."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from faircatch.spec.model import Data
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from faircatch.stats.counts import Counts

GIVEN_WEIGHT = "given_weight"
SAMPLING_WEIGHT = "sampling_weight"
FREQUENCY = "frequency"


@dataclass(frozen=True)
class Weights:
    """The factors of a row's weight.

    `legitimate` and `column` weight a case of the input. `sampling` and `frequency` count the cases per row.

    Attributes:
        legitimate: The weight of every legitimate case. That of a fraud is 1.
        column: The column of case weights: the user's, or those adjusted for unlabelled rows.
        sampling: The column of 1 / inclusion probability, if the relation is a sample of the input. A row is still
            one observation, so this inflates the design effect.
        frequency: The column that counts the identical observations in a row, if the relation is aggregated.
    """

    legitimate: float = 1.0
    column: str | None = None
    sampling: str | None = None
    frequency: str | None = None

    @classmethod
    def from_data(cls, data: Data) -> Self:
        """Return the weights that `data` declares."""
        return cls(data.legit_weight, GIVEN_WEIGHT if data.weight else None)

    def bind_table(self, table: Relation) -> Self:
        """Return the weights of the rows of `table`, which may be a sample or an aggregate of the input."""
        sampling = SAMPLING_WEIGHT if table.has_column(SAMPLING_WEIGHT) else None
        frequency = FREQUENCY if table.has_column(FREQUENCY) else None
        return replace(self, sampling=sampling, frequency=frequency)

    @property
    def is_weighted(self) -> bool:
        """Whether a case of the input can have a weight other than 1."""
        return self.column is not None or self.legitimate != 1

    @property
    def has_complete_entities(self) -> bool:
        """Whether each entity has all its frauds. It has all its legitimate rows too unless `is_weighted`."""
        return self.column is None and self.sampling is None

    @property
    def columns(self) -> list[str]:
        """The columns that a projection must retain for the SQL below, besides `y`."""
        return [name for name in (self.column, self.sampling, self.frequency) if name]

    @property
    def case_sql(self) -> str:
        """SQL for the weight of one case."""
        label_weight = "1e0"
        if self.legitimate != 1:
            label_weight = f"CASE WHEN y = 1 THEN 1e0 ELSE {format_literal(self.legitimate)} END"
        return f"({self.column} * {label_weight})" if self.column else label_weight

    @property
    def case_count_sql(self) -> str:
        """SQL for the number of cases of the input that a row represents."""
        return " * ".join(filter(None, [self.sampling, self.frequency])) or "1"

    @property
    def total_sql(self) -> str:
        """SQL for the total weight of a row's cases."""
        return " * ".join(filter(None, [self.case_sql, self.sampling, self.frequency]))

    @property
    def count_aggregate(self) -> str:
        """The SQL aggregate that counts cases of the input."""
        return f"fc_sum({self.case_count_sql})" if self.sampling or self.frequency else "count(*)"

    def weight_counts(self, legitimate: ArrayLike, frauds: ArrayLike) -> tuple[Counts, Counts]:
        """Return the case counts `legitimate` and `frauds` with the weights of their labels. `column` is ignored."""
        from faircatch.stats.counts import Counts

        return Counts.from_row_counts(legitimate, self.legitimate), Counts.from_row_counts(frauds)
