"""The Spark engine. SQLGlot transpiles each query, which then runs in the user's Spark session."""

import os
import re
import sys
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pyarrow as pa
import sqlglot
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp
from sqlglot.generators.spark import SparkGenerator
from sqlglot.time import format_time

from faircatch.errors import DataError, SpecError
from faircatch.sql.engine import TYPE_MISMATCH_MARKER, BatchStep, Engine, Row, Stream, TypeMismatchError
from faircatch.sql.expressions import MACROS, format_literal

_SPARK_TYPES = {"int64": "bigint", "int32": "int", "double": "double", "string": "string"}
_STRPTIME_TO_JAVA = {"%Y": "yyyy", "%y": "yy", "%m": "M", "%d": "d", "%H": "H", "%I": "h", "%M": "m", "%S": "s"}
_STRPTIME_TO_JAVA |= {"%f": "SSSSSS", "%p": "a", "%b": "MMM", "%B": "MMMM", "T": "'T'"}
_UNSUPPORTED_TYPE = re.compile(
    r"\[(?:PARQUET_TYPE_ILLEGAL|UNSUPPORTED_TIME_TYPE|DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION)\] (.*?) SQLSTATE"
)
_YEAR_2069_SECONDS = "3124224000e0"
_CENTURY_SECONDS = "3155760000e0"


class SparkEngine(Engine):
    """An engine on the session of a Spark DataFrame, or on the active or a new session for other data."""

    name = "spark"
    aggregates_while_streaming = False

    def __init__(self, data: object, threads: int | None) -> None:
        self.threads = threads
        self._views: list[str] = []
        self._persisted: dict[str, DataFrame] = {}
        self.session: Any = getattr(data, "sparkSession", None) or _start_session()

    def translate_errors(self) -> AbstractContextManager[None]:
        return _translate_errors()

    def fetch_rows(self, sql: str) -> list[Row]:
        with _translate_errors():
            return [tuple(row) for row in self._build_frame(sql).collect()]

    def fetch_arrow(self, sql: str) -> pa.Table:
        with _translate_errors():
            return self._build_frame(sql).toArrow()

    def fetch_frame(self, sql: str) -> Any:
        if "connect" in type(self.session).__module__:
            # Spark Connect resolves views on every use of a frame, so they must exist until the session ends.
            self._views.clear()
        return self._build_frame(sql)

    def materialize_query(self, sql: str) -> str:
        return self._persist_frame(self._build_frame(sql))

    def release_relation(self, relation: str) -> None:
        if relation in self._persisted:
            self._persisted.pop(relation).unpersist()

    def extend_relation(
        self, stored: str, columns: Sequence[str], view: str, carried: Sequence[str], step: BatchStep
    ) -> str:
        return self._persist_frame(self._map_batches(step.build_input_query(view, [*columns, *carried]), step))

    def stream_batches(self, view: str, carried: Sequence[str], step: BatchStep, totals: Sequence[str]) -> Stream:
        """Return a lazy stream that outlives this engine. `totals` are summed in a separate scan."""
        relation = self.register_view(
            self._map_batches(step.build_input_query(view, [*carried, *(set(totals) - set(step.outputs))]), step)
        )
        totals_source = relation if set(totals) & set(step.outputs) else view
        sums = self.fetch_rows(f"SELECT {', '.join(f'sum({name})' for name in totals)} FROM {totals_source}")[0]
        return Stream(relation, {name: int(total or 0) for name, total in zip(totals, sums, strict=True)})

    def write_query(self, sql: str, path: str, delimiter: str | None, *, streamed: bool) -> None:
        writer = self._build_frame(sql).write
        if "://" not in path:
            path = f"file://{path}"
        with _translate_errors():
            if delimiter:
                whitespace_options = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
                compression = "gzip" if path.endswith(".gz") else None
                writer.csv(path, header=True, sep=delimiter, escape='"', compression=compression, **whitespace_options)
            else:
                writer.parquet(path)

    def build_hash_sql(self, columns: Sequence[str]) -> str:
        # xxhash64 skips NULL arguments, so each column's null indicator is hashed too.
        return f"xxhash64({', '.join(f'{column}, {column} IS NULL' for column in columns)})"

    def build_strptime_sql(self, text: str, pattern: str) -> str:
        java_pattern = format_time(pattern, _STRPTIME_TO_JAVA) or ""
        if "%" in java_pattern:
            raise SpecError(f"On Spark, date_format may use only {', '.join(list(_STRPTIME_TO_JAVA)[:-1])}.")
        if "%m%d" in pattern or "%d%m" in pattern:
            java_pattern = format_time(pattern, _STRPTIME_TO_JAVA | {"%m": "MM", "%d": "dd"}) or ""
        seconds = f"fc_read_pattern({text}, {format_literal(java_pattern)})"
        if "%y" not in pattern:
            return seconds
        # Spark parses every two-digit year as 20xx, whereas strptime parses 69 to 99 as 19xx.
        return f"CASE WHEN {seconds} >= {_YEAR_2069_SECONDS} THEN {seconds} - {_CENTURY_SECONDS} ELSE {seconds} END"

    def build_position_sql(self) -> str:
        return "monotonically_increasing_id()"

    def close(self) -> None:
        for relation in list(self._persisted):
            self.release_relation(relation)
        for view in self._views:
            self.session.sql(f"DROP VIEW IF EXISTS {view}")

    def _build_frame(self, sql: str) -> Any:
        if "nfc_normalize(" in sql:
            # Spark has no built-in Unicode normalization.
            self.session.udf.register("nfc_normalize", lambda text: text and unicodedata.normalize("NFC", text))
        return self.session.sql(to_spark(sql))

    def register_view(self, frame: DataFrame) -> str:
        """Register `frame` as a temporary view, and return the view's name."""
        name = f"faircatch_{uuid.uuid4().hex}"
        self._views.append(name)
        frame.createOrReplaceTempView(name)
        return name

    def _persist_frame(self, frame: DataFrame) -> str:
        name = self.register_view(frame.persist())
        self._persisted[name] = frame
        with _translate_errors():
            frame.count()
        return name

    def _map_batches(self, sql: str, step: BatchStep) -> DataFrame:
        frame = self._build_frame(sql)
        schema = frame.drop(*step.inputs).schema
        for name, type_name in step.outputs.items():
            schema = type(schema)([*schema.fields, *type(schema).fromDDL(f"{name} {_SPARK_TYPES[type_name]}").fields])
        mapped: DataFrame = frame.mapInArrow(lambda batches: map(step.transform_batch, batches), schema)
        return mapped


def to_spark(sql: str) -> str:
    """Return `sql` transpiled from DuckDB's dialect to Spark's."""
    return _MacroGenerator(dialect="spark", unsupported_level=sqlglot.ErrorLevel.IGNORE).generate(
        sqlglot.parse_one(sql, read="duckdb"), copy=False
    )


class _MacroGenerator(SparkGenerator):
    """A Spark SQL generator that expands `MACROS`, and preserves DuckDB's semantics of LIKE and of string literals."""

    def anonymous_sql(self, expression: exp.Anonymous) -> str:
        macro = MACROS.get(expression.name.lower())
        if macro is None:
            return str(super().anonymous_sql(expression))
        arguments = (f"({self.sql(argument)})" for argument in expression.expressions)
        return macro.spark.format(**dict(zip("ab", arguments, strict=False)))

    def like_sql(self, expression: exp.Like) -> str:
        # A backslash in a LIKE pattern is an escape character in Spark, but a literal in DuckDB.
        pattern = exp.Replace(
            this=expression.expression, expression=exp.Literal.string("\\"), replacement=exp.Literal.string("\\\\")
        )
        expression.set("expression", pattern)
        return str(super().like_sql(expression))

    def literal_sql(self, expression: exp.Literal) -> str:
        # Spark substitutes a setting or an environment variable for ${name}, even inside a string literal.
        return str(super().literal_sql(expression)).replace("${", "\\u0024{")


def _start_session() -> SparkSession:
    if SparkSession.getActiveSession() is None and "SPARK_HOME" not in os.environ:
        # Without a separate Spark installation, workers must use this interpreter to import faircatch.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkSession.builder.getOrCreate()
    except PySparkException as error:
        raise SpecError(f"Spark did not start. It needs Java 17 or later. ({error})") from error


def _reject_unsupported_type(error: Exception) -> None:
    """Raise `DataError` if `error` reports a column type that Spark does not support."""
    if match := _UNSUPPORTED_TYPE.search(str(error)):
        raise DataError(
            f"Spark cannot read the type of a column. {match[1]} Save timestamps in microseconds, 16-bit floats in "
            "32 bits, and UUIDs, times of day and wider decimals as strings, or run without --engine spark."
        ) from error


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except AnalysisException as error:
        if error.getCondition() in ("PATH_NOT_FOUND", "TABLE_OR_VIEW_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA"):
            raise DataError(f"Spark cannot find the table. {str(error).splitlines()[0]}") from error
        _reject_unsupported_type(error)
        raise
    except Exception as error:
        if f"] {TYPE_MISMATCH_MARKER}" in str(error):
            raise TypeMismatchError from error
        _reject_unsupported_type(error)
        if "MALFORMED_RECORD" in str(error) or "FAILED_READ_FILE" in str(error):
            raise DataError(
                "Spark cannot read the table: a line is ragged, or a file is corrupt. "
                "Run without --engine spark on that file to get the line number."
            ) from error
        raise
