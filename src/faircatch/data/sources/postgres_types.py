"""Transfers each PostgreSQL type in a form that preserves the value that the server displays."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from faircatch.data.sources.source import Source
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.expressions import build_count_sql
from faircatch.sql.relation import Relation

_NATIVE_TYPES = ("boolean", "smallint", "integer", "bigint", "real", "double precision", "time without time zone")
_STRING_TYPES = ("text", "character varying", "character")
_DECIMAL_TYPES = ("numeric", "money")
# These are transferred as integers, since the driver overflows on 'infinity' and Parquet cannot store its intervals.
_TEMPORAL_TYPES = {
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "interval": pa.duration("us"),
}


def build_transfer_expression(column: str, type_name: str) -> str:
    """Return the PostgreSQL expression that selects `column`, whose base type is `type_name`."""
    if type_name in _NATIVE_TYPES:
        return column
    if type_name in _STRING_TYPES:
        return f"CAST({column} AS text)"
    if type_name in _DECIMAL_TYPES:
        return f"CAST(CAST({column} AS numeric) AS text)"
    if type_name == "time with time zone":
        return f"CAST({column} AT TIME ZONE 'UTC' AS time)"
    if type_name not in _TEMPORAL_TYPES:
        # The type's output function. A cast to text may differ from it, as by the /32 of an inet.
        return f"CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END"
    infinity = _get_infinity(type_name)
    zero = "'0'" if type_name == "interval" else "'epoch'"
    offset = f"CAST(extract(epoch FROM {column}) * 1000000 AS bigint)"
    if type_name == "date":
        offset = f"{column} - DATE '1970-01-01'"
    return (
        f"CASE WHEN isfinite({column}) THEN {offset} "
        f"WHEN {column} > {zero} THEN {infinity} WHEN {column} < {zero} THEN -{infinity} END"
    )


def restore_temporal_type(column: pa.Array, type_name: str) -> tuple[pa.Array, int]:
    """Return the transferred `column` as dates, timestamps or durations if it is one, and its infinity count."""
    if type_name not in _TEMPORAL_TYPES:
        return column, 0
    is_infinite = pc.equal(pc.abs(column), _get_infinity(type_name))
    if type_name == "interval":  # DuckDB has no infinite interval.
        column = pc.if_else(is_infinite, None, column)
    return column.view(_TEMPORAL_TYPES[type_name]), is_infinite.true_count


def parse_decimals(engine: DuckDBEngine, source: Source, type_names: Sequence[str]) -> Source:
    """Return `source` with its NUMERIC and MONEY columns as numbers. Whole numbers may be keys, so they stay exact."""
    indexes = [index for index, type_name in enumerate(type_names) if type_name in _DECIMAL_TYPES]
    if not indexes:
        return source
    # NaN and Infinity sort after the digits.
    aggregates = [
        build_count_sql(f"contains(c{index}, '.') OR length(c{index}) > 38 OR ltrim(c{index}, '-') > ':'")
        for index in indexes
    ]
    cells = [f"c{index}" for index in range(len(source.storage))]
    storage = list(source.storage)
    float_counts = Relation(engine, source.relation).fetch_aggregates(aggregates)
    for index, float_count in zip(indexes, float_counts, strict=True):
        cells[index] = f"TRY_CAST(c{index} AS {'DOUBLE' if float_count else 'DECIMAL(38, 0)'}) AS c{index}"
        storage[index] = "float" if float_count else "integer"
    return replace(source, storage=storage, relation=f"(SELECT {', '.join(cells)} FROM {source.relation})")


def _get_infinity(type_name: str) -> int:
    """Return the integer sentinel for infinity in DuckDB's equivalent of the PostgreSQL type `type_name`."""
    return 2**31 - 1 if type_name == "date" else 2**63 - 1
