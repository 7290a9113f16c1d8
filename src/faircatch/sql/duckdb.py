"""The single-machine engine: DuckDB, which spills to a private temporary directory."""

import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import duckdb

from faircatch.errors import OutputError, SpecError
from faircatch.files.temporary_directory import TemporaryDirectory
from faircatch.sql.arrow_output import ROW_GROUP_SIZE, collect_batches
from faircatch.sql.derived_column import Expression
from faircatch.sql.duckdb_errors import ErrorTranslator
from faircatch.sql.engine import BatchStep, Engine, Row, Stream
from faircatch.sql.expressions import MACROS, format_literal, format_literals
from faircatch.utils.concurrency import count_workers, map_concurrently
from faircatch.utils.formatting import quote_value

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_BATCH_CELLS = 2_000_000
_MAX_BATCH_ROWS = 1 << 15
_MAX_CASE_BRANCHES = 10
_HASHES_PER_PASS = 2_000_000
_MAX_PASSES = 16
_SIZE_PATTERN = r"\s*(\d{1,12}(\.\d+)?\s*Ki?B|\d{1,9}(\.\d+)?\s*Mi?B|\d{1,6}(\.\d+)?\s*Gi?B|\d{1,3}(\.\d+)?\s*Ti?B)\s*"
# Trying large dictionaries and Bloom filters on amounts and identifiers doubles the time and saves no space.
_PARQUET_OPTIONS = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 2048, WRITE_BLOOM_FILTER false"


@dataclass(frozen=True)
class _RepeatableStream:
    """An Arrow PyCapsule stream of `schema` that starts again, from `generate_batches`, whenever it is exported."""

    schema: pa.Schema
    generate_batches: Callable[[], Iterable[pa.RecordBatch]]

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(self.schema, self.generate_batches()).__arrow_c_stream__()


class DuckDBEngine(Engine):
    """An engine on a private DuckDB database, limited to `memory` and `threads` if they are set."""

    name = "duckdb"

    def __init__(self, memory: str | None = None, threads: int | None = None) -> None:
        self.threads = threads
        if memory is not None and not re.fullmatch(_SIZE_PATTERN, str(memory), re.I):
            raise SpecError(f"memory must be a size such as 2GB or 500MB, under 1,000TB, not {quote_value(memory)}.")
        try:
            self._scratch_directory = TemporaryDirectory("faircatch-")
        except OSError as error:
            raise OutputError(
                f"Cannot create a temporary directory: {error}. Free some space, or set TMPDIR."
            ) from error
        self.scratch_path = self._scratch_directory.path
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            # common_subexpressions takes quadratic time in the column count. in_clause rewrites a long IN list as a
            # join, which reorders small batches of rows. window_self_join runs a window's input query twice.
            "disabled_optimizers": "common_subexpressions,in_clause,window_self_join",
            "temp_directory": str(self.scratch_path / "spill"),
            "memory_limit": memory,
            "threads": threads,
        }
        self._connection = duckdb.connect(config={key: value for key, value in settings.items() if value is not None})
        self._name_counter = itertools.count()
        self._tables_by_relation: dict[str, list[str]] = {}
        self._error_translator = ErrorTranslator()
        self._cursor_condition = threading.Condition()
        self._active_cursors: set[duckdb.DuckDBPyConnection] = set()
        self._stream_cursors: list[duckdb.DuckDBPyConnection] = []
        self._closed = False
        macros = (macro.build_definition(name) for name, macro in MACROS.items())
        self._connection.execute("; ".join(["SET GLOBAL TimeZone = 'UTC'", *macros]))
        self._catalogue = "memory" if memory is None else self._attach_scratch_database()

    def _attach_scratch_database(self) -> str:
        """Attach an on-disk database for materialized tables, and return its catalogue name.

        Under a memory limit, its tables are compressed and written once. Every scan would rewrite spilled tables.
        """
        self.fetch_rows(
            "SET GLOBAL fsync_mode = 'NONE'; SET GLOBAL wal_autocheckpoint = '1TB';"
            "PRAGMA disable_checkpoint_on_shutdown;"
            f"ATTACH {format_literal(str(self.scratch_path / 'tables.db'))} AS scratch (RECOVERY_MODE no_wal_writes)"
        )
        return "scratch"

    def translate_errors(self) -> AbstractContextManager[None]:
        return self._error_translator.translate_errors()

    def fetch_rows(self, sql: str) -> list[Row]:
        with self._open_cursor() as cursor:
            return cursor.execute(sql).fetchall()

    def fetch_arrow(self, sql: str) -> pa.Table:
        with self._open_cursor() as cursor:
            return cursor.sql(sql).to_arrow_table()

    def fetch_frame(self, sql: str) -> pa.Table:
        with self._open_cursor() as cursor:
            return collect_batches(cursor.sql(sql).to_arrow_reader(ROW_GROUP_SIZE))

    def materialize_query(self, sql: str) -> str:
        name = f"{self._catalogue}.{self._generate_name()}"
        self.fetch_rows(f"CREATE TABLE {name} AS {sql}")
        self._tables_by_relation[name] = [name]
        return name

    def materialize_numbered(self, sql: str) -> str:
        """Materialize `sql` and derive `position` from `rowid`, since a window function would scan on one thread.

        A DuckDB table preserves insertion order, and its `rowid` starts at 0.
        """
        name = self.materialize_query(sql)
        assert self.fetch_rows(f"SELECT coalesce(max(rowid) + 1, 0) = count(*) FROM {name}")[0][0]
        numbered = f"(SELECT *, rowid + 1 AS position FROM {name})"
        self._tables_by_relation[numbered] = [name]
        return numbered

    def release_relation(self, relation: str) -> None:
        for name in self._tables_by_relation.pop(relation, ()):
            self.fetch_rows(f"DROP TABLE IF EXISTS {name}")

    def register_view(self, arrow_data: object) -> str:
        """Register `arrow_data` as a view, and return the view's name."""
        name = self._generate_name("given")
        with self._cursor_condition:
            self._connection.from_arrow(arrow_data).create_view(name)
        return name

    def register_batches(self, schema: pa.Schema, generate_batches: Callable[[], Iterable[pa.RecordBatch]]) -> str:
        """Register a view with `schema`, each scan of which calls `generate_batches`, and return the view's name."""
        record_errors = self._error_translator.record_stream_errors
        return self.register_view(_RepeatableStream(schema, lambda: record_errors(generate_batches())))

    def extend_relation(
        self, stored: str, columns: Sequence[str], view: str, carried: Sequence[str], step: BatchStep
    ) -> str:
        if any(Expression(sql).is_window for sql in step.inputs.values()):
            # A window function reorders the rows, and the join needs them in stored order.
            numbered = f"(SELECT *, {self.build_position_sql()} AS stored_order FROM {view})"
            view = f"({step.build_input_query(numbered, carried)} ORDER BY stored_order)"
            step = replace(step, inputs={name: name for name in step.inputs})
        new_columns = self.materialize_query(f"SELECT * FROM {self.stream_batches(view, carried, step, ()).relation}")
        joined = f"(SELECT * FROM {stored} POSITIONAL JOIN {new_columns})"
        self._tables_by_relation[joined] = [*self._tables_by_relation.get(stored, ()), new_columns]
        return joined

    def stream_batches(self, view: str, carried: Sequence[str], step: BatchStep, totals: Sequence[str]) -> Stream:
        import pyarrow as pa

        query = step.build_input_query(view, [*carried, *(name for name in totals if name not in step.outputs)])
        batch_size = min(_MAX_BATCH_CELLS // (len(carried) + len(step.inputs)), _MAX_BATCH_ROWS)
        with self._open_cursor(keep_open=True) as cursor:
            reader = cursor.sql(query).to_arrow_reader(batch_size)
        fields = [field for field in reader.schema if field.name not in (*step.inputs, *totals)]
        streamed_outputs = [(name, type_name) for name, type_name in step.outputs.items() if name not in totals]
        schema = pa.schema([*fields, *((name, pa.type_for_alias(type_name)) for name, type_name in streamed_outputs)])
        sums = dict.fromkeys(totals, 0)

        def generate_batches() -> Iterator[pa.RecordBatch]:
            for batch in map_concurrently(step.transform_batch, reader, self.threads if step.thread_safe else 1):
                for name in totals:
                    sums[name] += int(batch[name].to_numpy().sum())
                yield batch.drop_columns(list(totals))

        results = self._error_translator.record_stream_errors(generate_batches())
        batches = pa.RecordBatchReader.from_batches(schema, results)
        return Stream(self.register_view(batches), sums, batches)

    def write_query(self, sql: str, path: str, delimiter: str | None, *, streamed: bool) -> None:
        options = f"FORMAT csv, DELIMITER {format_literal(delimiter)}" if delimiter else _PARQUET_OPTIONS
        statement = f"COPY ({sql}) TO {format_literal(path)} ({options})"
        if streamed:
            # With several threads, DuckDB buffers a stream's batches faster than it writes them as text.
            statement = f"SET threads = 1; {statement}; SET threads = {count_workers(self.threads)}"
        self.fetch_rows(statement)

    def build_hash_sql(self, columns: Sequence[str]) -> str:
        return f"hash({', '.join(columns)})"

    def build_strptime_sql(self, text: str, pattern: str) -> str:
        return f"fc_read_pattern({text}, {format_literal(pattern)})"

    def build_position_sql(self) -> str:
        return "row_number() OVER ()"

    def count_duplicates(self, relation: str, column: str) -> int:
        """Return the duplicate count of the hashes in `column` of `relation`, by a NumPy sort, ten times as fast.

        Each pass sorts one range of hash values, which limits memory use.
        """
        import numpy as np

        ((row_count,),) = self.fetch_rows(f"SELECT count(*) FROM {relation}")
        pass_count = min(row_count // _HASHES_PER_PASS + 1, _MAX_PASSES)
        duplicate_count = 0
        for low, high in itertools.pairwise(2**64 * index // pass_count for index in range(pass_count + 1)):
            partition = self.fetch_arrow(f"SELECT {column} FROM {relation} WHERE {column} BETWEEN {low} AND {high - 1}")
            hashes = np.sort(partition[column].to_numpy())
            duplicate_count += int(np.count_nonzero(hashes[1:] == hashes[:-1]))
        return duplicate_count

    def compute_histograms(self, relation: str, columns: Sequence[str], bin_count: int, weight: str | None) -> Any:
        """Return the histograms of all `columns` from one scan, summed in NumPy: ten times as fast as grouping sets."""
        import numpy as np

        histograms = np.zeros((len(columns), bin_count))
        query = f"SELECT {', '.join(filter(None, [*columns, weight]))} FROM {relation}"
        with self._open_cursor() as cursor:
            for batch in cursor.sql(query).to_arrow_reader(_MAX_BATCH_ROWS):
                weights = batch[weight].to_numpy() if weight else 1.0
                for histogram, column in zip(histograms, columns, strict=True):
                    np.add.at(histogram, batch[column].to_numpy().astype(np.intp), weights)
        return histograms

    def materialize_running_totals(self, counts: str, key: str, totals: Mapping[str, str]) -> str:
        """Materialize `counts` with the cumulative sums `totals`, in NumPy: twice as fast as a window function."""
        offsets = dict.fromkeys(totals, 0.0)

        def accumulate_batch(batch: pa.RecordBatch) -> dict[str, Any]:
            sums = {}
            for total, column in zip(totals, batch.columns, strict=True):
                sums[total] = offsets[total] + column.to_numpy().cumsum()
                offsets[total] = sums[total][-1] if len(column) else offsets[total]
            return sums

        inputs = {f"for_{total}": column for total, column in totals.items()}
        step = BatchStep(inputs, dict.fromkeys(totals, "double"), accumulate_batch, thread_safe=False)
        stream = self.stream_batches(f"({counts} ORDER BY {key} DESC)", [key, *totals.values()], step, ())
        return self.materialize_query(f"SELECT * FROM {stream.relation}")

    def build_lookup_sql(self, value: str, results: Mapping[Any, object]) -> str:
        """Return SQL that maps `value` through `results`, in constant time where there are many keys.

        CASE is a linear search, whereas an ENUM cast hashes a string and a list is indexed by an integer.
        """
        keys = [key for key in results if key is not None]
        if len(keys) > _MAX_CASE_BRANCHES and all(isinstance(key, str) and "\0" not in key for key in keys):
            index_sql = f"CAST(enum_code(TRY_CAST({value} AS ENUM({format_literals(keys)}))) AS INTEGER)"
            literals = format_literals(results[key] for key in keys)
            return self._add_null_branch(value, results, f"fc_pick([{literals}], {index_sql})")
        if len(keys) > _MAX_CASE_BRANCHES and all(type(key) is int and 0 <= key < 50_000 for key in keys):
            literals = format_literals(results.get(key) for key in range(max(keys) + 1))
            return self._add_null_branch(value, results, f"fc_pick([{literals}], {value})")
        return super().build_lookup_sql(value, results)

    def close(self) -> None:
        """Close the connection and delete the temporary directory.

        After an error, other threads may still run queries. They are interrupted first, or DuckDB could not close.
        """
        try:
            with self._cursor_condition:
                self._closed = True
                while self._active_cursors:
                    for cursor in [*self._active_cursors, *self._stream_cursors]:
                        cursor.interrupt()
                    self._cursor_condition.wait(0.05)
            self._connection.close()
        finally:
            self._stream_cursors.clear()
            self._scratch_directory.cleanup()

    def _generate_name(self, prefix: str = "materialized") -> str:
        return f"{prefix}_{next(self._name_counter)}"

    @contextmanager
    def _open_cursor(self, *, keep_open: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a new cursor, so that threads can query concurrently. `keep_open` defers closing it until `close`."""
        with self._cursor_condition:
            if self._closed:
                raise CancelledError
            cursor = self._connection.cursor()
            self._active_cursors.add(cursor)
        try:
            with self._error_translator.translate_errors():
                cursor.execute("SET enable_progress_bar = false")
                yield cursor
        finally:
            with self._cursor_condition:
                self._active_cursors.remove(cursor)
                self._cursor_condition.notify_all()
                if keep_open:
                    self._stream_cursors.append(cursor)
                else:
                    cursor.close()
