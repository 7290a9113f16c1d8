"""Selects the reader for an input: PostgreSQL, local files and frames, or Spark."""

import re

from faircatch.data.sources.local import LocalOpener
from faircatch.data.sources.source import HeaderCandidates, Source
from faircatch.errors import SpecError
from faircatch.spec.model import Data
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.engine import Engine

# A connection URL, optionally with a SQLAlchemy driver name, or a libpq keyword/value string.
_POSTGRES_ADDRESS = re.compile(r"postgres(ql)?(\+\w+)?://|(\w+=\S+ +)*password=", re.I)


def open_source(
    engine: Engine, data: object, data_spec: Data, header_candidates: HeaderCandidates, query: str | None = None
) -> Source:
    """Return `data` as a Source on `engine`. `query` is required if and only if `data` is a PostgreSQL address."""
    is_database = isinstance(data, str) and bool(_POSTGRES_ADDRESS.match(data))
    if is_database != (query is not None):
        raise SpecError("A postgresql:// address and --query must be passed together: the query selects the rows.")
    with engine.translate_errors():
        if is_database:
            from faircatch.data.sources.postgres import open_postgres

            if not isinstance(engine, DuckDBEngine):
                raise SpecError(
                    "A postgresql:// address requires the DuckDB engine. On Spark, read the table with JDBC and pass "
                    "the DataFrame."
                )
            return open_postgres(engine, str(data), str(query), LocalOpener(engine, data_spec, header_candidates))
        if isinstance(engine, DuckDBEngine):
            return LocalOpener(engine, data_spec, header_candidates).open_data(data)
        from faircatch.data.sources.spark import open_on_spark

        return open_on_spark(engine, data, data_spec, header_candidates)
