"""The interface of a SQL engine. All other data access is engine-independent and built on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from faircatch.errors import DataError, SpecError
from faircatch.sql.expressions import format_literal

if TYPE_CHECKING:
    import pyarrow as pa

type Row = tuple[Any, ...]
_MAX_THREADS = 4_096
TYPE_MISMATCH_MARKER = "faircatch_type_mismatch"
STRICT_PARSE_MARKER = "faircatch_strict_parse_error"


class MalformedTextError(DataError):
    """The engine's native reader failed on a text file. The source may still be able to repair the file."""


class TypeMismatchError(Exception):
    """A query read a row that satisfies the condition of `build_type_guard_sql`."""


class StrictParseError(Exception):
    """The typed CSV reader rejected a line or a cell. The engine's own reader may accept it, or name the fault.

    Its message identifies it inside an engine's exception, also where several scans fail concurrently.
    """

    def __init__(self) -> None:
        super().__init__(STRICT_PARSE_MARKER)


def build_type_guard_sql(condition: str) -> str:
    """Return a predicate that raises `TypeMismatchError` on a row that satisfies `condition`, and is otherwise true."""
    return f"CASE WHEN {condition} THEN fc_fail('{TYPE_MISMATCH_MARKER}') ELSE true END"


@dataclass(frozen=True)
class BatchStep:
    """A Python `function` over Arrow batches. `inputs` maps names to SQL, and `outputs` to Arrow type names."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    function: Callable[[pa.RecordBatch], Mapping[str, Any]]
    thread_safe: bool = True

    def transform_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` with the `inputs` columns replaced by the `outputs` of `function`."""
        import pyarrow as pa

        results = self.function(batch.select(list(self.inputs)))
        batch = batch.drop_columns(list(self.inputs))
        arrays = [pa.array(results[name], pa.type_for_alias(type_name)) for name, type_name in self.outputs.items()]
        return pa.record_batch([*batch.columns, *arrays], [*batch.schema.names, *self.outputs])

    def build_input_query(self, relation: str, carried: Sequence[str] = ()) -> str:
        """Return a query that selects the `carried` columns and the `inputs` from `relation`."""
        inputs = [f"{sql} AS {name}" for name, sql in self.inputs.items()]
        return f"SELECT {', '.join([*carried, *inputs])} FROM {relation}"


@dataclass
class Stream:
    """A `relation` that can be read only once. `totals` holds its column sums, which are complete after that read.

    If the rows are produced in this process, they can be read from `batches` instead.
    """

    relation: str
    totals: dict[str, int] = field(default_factory=dict)
    batches: pa.RecordBatchReader | None = None


class Engine(ABC):
    """A session that runs SQL written in DuckDB's dialect, and owns the relations that it materializes."""

    name: str
    threads: int | None = None
    aggregates_while_streaming = True

    @abstractmethod
    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context manager that converts engine exceptions to errors that name the cause and the fix."""

    @abstractmethod
    def fetch_rows(self, sql: str) -> list[Row]:
        """Run `sql` and return its rows as tuples. The result must be small."""

    @abstractmethod
    def fetch_arrow(self, sql: str) -> pa.Table:
        """Run `sql` and return an Arrow table. The result must be bounded in size, such as a sample."""

    @abstractmethod
    def fetch_frame(self, sql: str) -> Any:
        """Return the full result of `sql` as the engine's native frame type. It outlives the engine."""

    @abstractmethod
    def materialize_query(self, sql: str) -> str:
        """Store the result of `sql`, and return the name of the stored relation."""

    def materialize_numbered(self, sql: str) -> str:
        """Materialize `sql` with a `position` column that increases in input order, and return the relation."""
        return self.materialize_query(f"SELECT *, {self.build_position_sql()} AS position FROM ({sql})")

    @abstractmethod
    def release_relation(self, relation: str) -> None:
        """Free the storage of the materialized `relation`, which must not be read again."""

    @abstractmethod
    def extend_relation(
        self, stored: str, columns: Sequence[str], view: str, carried: Sequence[str], step: BatchStep
    ) -> str:
        """Return a materialized relation with the `columns` of `stored`, plus `carried` and the outputs of `step`.

        `carried` and the inputs of `step` are read from `view`, which must have the same rows as `stored`.
        """

    @abstractmethod
    def stream_batches(self, view: str, carried: Sequence[str], step: BatchStep, totals: Sequence[str]) -> Stream:
        """Return a bounded-memory stream of the `carried` columns of `view` and the outputs of `step`.

        `totals` names the columns to sum into `Stream.totals`.
        """

    @abstractmethod
    def write_query(self, sql: str, path: str, delimiter: str | None, *, streamed: bool) -> None:
        """Write the result of `sql` to `path` as Parquet, or as delimited text if `delimiter` is set.

        `streamed` indicates that `sql` reads a `Stream`.
        """

    @abstractmethod
    def build_hash_sql(self, columns: Sequence[str]) -> str:
        """Return SQL for a fast hash of `columns`. It is engine-specific, so folds and samples must not use it."""

    @abstractmethod
    def build_strptime_sql(self, text: str, pattern: str) -> str:
        """Return SQL that parses `text` with the strptime `pattern` into seconds since 1970, or NULL on failure."""

    @abstractmethod
    def build_position_sql(self) -> str:
        """Return SQL for an integer that increases in input order."""

    @abstractmethod
    def close(self) -> None: ...

    def count_duplicates(self, relation: str, column: str) -> int:
        """Return the number of rows of `relation` whose non-null hash in `column` equals that of an earlier row."""
        return int(self.fetch_rows(f"SELECT count({column}) - count(DISTINCT {column}) FROM {relation}")[0][0])

    def compute_histograms(self, relation: str, columns: Sequence[str], bin_count: int, weight: str | None) -> Any:
        """Return the row counts of `relation`, or the sums of its column `weight`, as an array by column and bin.

        Each of `columns` holds non-null bin indexes below `bin_count`.
        """
        import numpy as np

        histograms = np.zeros((len(columns), bin_count))
        total = f"fc_sum({weight})" if weight else "count(*)"
        for histogram, column in zip(histograms, columns, strict=True):
            bins = self.fetch_arrow(f"SELECT {column}, CAST({total} AS DOUBLE) AS total FROM {relation} GROUP BY 1")
            histogram[bins[column].to_numpy().astype(np.intp)] = bins["total"].to_numpy()
        return histograms

    def materialize_running_totals(self, counts: str, key: str, totals: Mapping[str, str]) -> str:
        """Materialize the query `counts` with cumulative sums in descending order of `key`, and return the relation.

        `key` must be unique in `counts`. `totals` maps each new column to the column that it sums.
        """
        window = f"OVER (ORDER BY {key} DESC ROWS UNBOUNDED PRECEDING)"
        sums = (f"sum({column}) {window} AS {total}" for total, column in totals.items())
        return self.materialize_query(f"SELECT *, {', '.join(sums)} FROM ({counts})")

    def build_lookup_sql(self, value: str, results: Mapping[Any, object]) -> str:
        """Return SQL that maps the SQL `value` through `results`, in which None is a valid key. Others map to NULL."""
        branches = [
            f"WHEN {format_literal(key)} THEN {format_literal(result)}"
            for key, result in results.items()
            if key is not None
        ]
        lookup_sql = f"CASE {value} {' '.join(branches)} END" if branches else "CAST(NULL AS INTEGER)"
        return self._add_null_branch(value, results, lookup_sql)

    @staticmethod
    def _add_null_branch(value: str, results: Mapping[Any, object], lookup_sql: str) -> str:
        if results.get(None) is None:
            return lookup_sql
        return f"CASE WHEN {value} IS NULL THEN {format_literal(results[None])} ELSE {lookup_sql} END"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def parse_thread_count(threads: object) -> int | None:
    """Return `threads` as an integer, or None if it is None. Raise `SpecError` if it is invalid or out of range."""
    if threads is None:
        return None
    if not str(threads).strip().isdecimal() or not 1 <= int(str(threads)) <= _MAX_THREADS:
        raise SpecError(f"threads must be an integer from 1 to {_MAX_THREADS:,}, not {threads!r}.")
    return int(str(threads))
