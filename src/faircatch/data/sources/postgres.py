"""Streams a PostgreSQL query into the scratch directory, in a read-only transaction."""

import errno
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet
import sqlglot
from sqlglot.tokenizer_core import TokenType

from faircatch.data.sources.local import LocalOpener
from faircatch.data.sources.postgres_types import build_transfer_expression, parse_decimals, restore_temporal_type
from faircatch.data.sources.source import Source, check_column_count
from faircatch.errors import DataError, OutputError, SpecError
from faircatch.spec.names import ColumnIndex
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.utils.formatting import format_count, format_missing_extra

_BATCH_BYTES = 4 << 20
# The driver appends the statement that failed, which is the user's query inside this module's wrapper.
_STATEMENT_IN_ERROR = re.compile(r"\s(LINE \d+:|Query was:).*?(?=HINT:|$)", re.S)


def open_postgres(engine: DuckDBEngine, address: str, query: str, opener: LocalOpener) -> Source:
    """Return the result of `query` on the server at `address`, copied to a Parquet file that `opener` opens.

    The driver takes the password from `address`, from PGPASSWORD or from ~/.pgpass.
    """
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError as error:
        raise DataError(format_missing_extra("PostgreSQL", "postgres")) from error
    subquery = f"({_strip_terminator(query)}\n)"
    copy_path = engine.scratch_path / "query.parquet"
    # No cause is chained, since the driver may quote the address.
    try:
        connection = dbapi.connect(re.sub(r"^(\w+)\+\w+://", r"\1://", address))
    except dbapi.Error as error:
        message = _redact_secrets(str(error), address)
        raise DataError(f"Could not connect to PostgreSQL: {message} {_get_advice(str(error), address)}") from None
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            names, type_names = _describe_query(cursor, subquery)
            infinity_counts = _copy_rows(cursor, subquery, type_names, copy_path)
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise OutputError("The working directory is full. Free some space, or set TMPDIR.") from None
        message = _redact_secrets(_STATEMENT_IN_ERROR.sub(" ", str(error)), address)
        raise DataError(f"Could not read from PostgreSQL: {message} Check --query.") from None
    notes = ["Read from PostgreSQL."]
    notes += [
        f"{name} is infinite in {format_count(count, 'row')}. It counts as missing, except in a comparison of dates."
        for name, count in zip(names, infinity_counts, strict=True)
        if count
    ]
    infinite_indexes = {
        index for index, count in enumerate(infinity_counts) if count and type_names[index] != "interval"
    }
    source = replace(
        opener.open_data(copy_path), names=ColumnIndex(names), paths=(), notes=notes, infinite_indexes=infinite_indexes
    )
    return parse_decimals(engine, source, type_names)


def _strip_terminator(query: str) -> str:
    """Return `query` without its final semicolons and any comments after them, so that it can be a subquery."""
    if ";" not in query:
        return query
    try:
        tokens = sqlglot.tokenize(query, "postgres")
    except sqlglot.TokenError:
        return query  # The server reports the syntax error.
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        query = query[: tokens.pop().start]
    if any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise SpecError("--query has several statements. Pass one SELECT statement.")
    return query


def _describe_query(cursor: Any, subquery: str) -> tuple[list[str], list[str]]:
    """Return the column names of `subquery` and their PostgreSQL types, without running it."""
    cursor.execute(f"SELECT * FROM {subquery} AS user_query LIMIT 0")
    names = cursor.fetch_arrow_table().column_names
    check_column_count(len(names))
    if not names:
        raise DataError("--query selects no columns.")
    columns = [f"c{index}" for index in range(len(names))]
    # COALESCE resolves a domain to its base type. The outer join gives pg_typeof one row of NULLs.
    type_expressions = ", ".join(f"CAST(pg_typeof(COALESCE({column}, NULL)) AS text)" for column in columns)
    empty_query = f"(SELECT * FROM {subquery} AS user_query({', '.join(columns)}) LIMIT 0) AS empty"
    cursor.execute(f"SELECT {type_expressions} FROM (SELECT) AS one_row LEFT JOIN {empty_query} ON true")
    return names, [column[0].as_py() for column in cursor.fetch_arrow_table().columns]


def _copy_rows(cursor: Any, subquery: str, type_names: Sequence[str], path: Path) -> list[int]:
    """Write the rows of `subquery` to the Parquet file `path`. Return each column's count of infinite times."""
    columns = [f"c{index}" for index in range(len(type_names))]
    cells = [
        f"{build_transfer_expression(column, type_name)} AS {column}"
        for column, type_name in zip(columns, type_names, strict=True)
    ]
    infinity_counts = [0] * len(columns)

    def restore_types(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = []
        for index, type_name in enumerate(type_names):
            array, infinity_count = restore_temporal_type(batch.column(index), type_name)
            arrays.append(array)
            infinity_counts[index] += infinity_count
        return pa.record_batch(arrays, columns)

    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": _BATCH_BYTES})
    # OFFSET 0 keeps the server from evaluating a column's expression again for each reference to it.
    evaluated_query = f"(SELECT * FROM {subquery} AS user_query({', '.join(columns)}) OFFSET 0) AS evaluated"
    cursor.execute(f"SELECT {', '.join(cells)} FROM {evaluated_query}")
    batches = cursor.fetch_record_batch()
    schema = restore_types(pa.RecordBatch.from_pylist([], batches.schema)).schema
    writer_options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pyarrow.parquet.ParquetWriter(path, schema, **writer_options) as writer:
        for batch in batches:
            writer.write_batch(restore_types(batch))
    return infinity_counts


def _get_advice(message: str, address: str) -> str:
    """Return what to check after the connection error `message`."""
    if "password authentication" in message or "no password" in message:
        return "Check the user name, and the password in PGPASSWORD, ~/.pgpass or the address."
    if "percent-encoded" in message or re.search(r"://[^@]*[@/?].*@", address):
        return "Percent-encode any @, /, ? or % that is part of a value in the address."
    return "Check the address, and that the server is running."


def _redact_secrets(message: str, address: str) -> str:
    """Return `message` on one line, with `address` and its password masked.

    A password with an unescaped @ or / is parsed partly as a host or a database, so its fragments are masked too.
    """
    passwords = re.findall(r"://[^:/]*:(.*)@", address) + re.findall(r"password=([^&]*)", address)
    secrets = [address]
    for password in passwords:
        for variant in (password, unquote(password)):
            secrets += [variant, *re.split("[@/:? ]", variant)]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "***")
    return " ".join(message.split())
