"""Collects or writes Arrow batches in types that pandas reads: nullable 64-bit integers, and durations."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

ROW_GROUP_SIZE = 122_880
# Trying large dictionaries on amounts and identifiers doubles the time and saves no space.
_DICTIONARY_BYTES = 1 << 14
_MICROSECONDS_PER_DAY = 86_400_000_000


def collect_batches(batches: pa.RecordBatchReader) -> pa.Table:
    """Return all `batches` as one table, with pandas metadata."""
    rows = _convert_intervals(batches.read_all())
    return rows.replace_schema_metadata(_build_pandas_metadata(_find_nullable_integers(rows)))


def write_parquet(batches: pa.RecordBatchReader, path: str) -> None:
    """Write `batches` to the file `path`. One row group is encoded while the next is read."""
    from pyarrow.parquet import ParquetWriter

    schema = _convert_intervals(batches.schema.empty_table()).schema
    nullable_dtypes: dict[str, str] = {}
    with ParquetWriter(path, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES, store_schema=False) as writer:

        def write_row_group(rows: pa.Table) -> dict[str, str]:
            writer.write_table(_convert_intervals(rows))
            return _find_nullable_integers(rows)

        with ThreadPoolExecutor(1) as pool:
            for dtypes in pool.map(write_row_group, _generate_row_groups(batches), buffersize=2):
                nullable_dtypes |= dtypes
        writer.add_key_value_metadata(_build_parquet_metadata(schema, _build_pandas_metadata(nullable_dtypes)))


def _generate_row_groups(batches: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Yield `batches` in tables of at least ROW_GROUP_SIZE rows, except for the last."""
    import pyarrow as pa

    pending = []
    row_count = 0
    for batch in batches:
        pending.append(batch)
        row_count += batch.num_rows
        if row_count >= ROW_GROUP_SIZE:
            yield pa.Table.from_batches(pending)
            pending = []
            row_count = 0
    if row_count:
        yield pa.Table.from_batches(pending)


def _convert_intervals(rows: pa.Table) -> pa.Table:
    """Return `rows` with calendar intervals, which neither pandas nor Parquet supports, as durations.

    A month is 30 days, as in DuckDB.
    """
    import numpy as np
    import pyarrow as pa

    for index, field in enumerate(rows.schema):
        if pa.types.is_interval(field.type):
            intervals = rows.column(index).combine_chunks()
            layout = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
            parts = np.frombuffer(intervals.buffers()[1] or b"", layout)[intervals.offset :][: len(intervals)]
            days = 30 * parts["months"].astype(np.int64) + parts["days"]
            microseconds = days * _MICROSECONDS_PER_DAY + parts["nanoseconds"] // 1_000
            durations = pa.array(microseconds, pa.duration("us"), mask=np.asarray(intervals.is_null()))
            rows = rows.set_column(index, field.name, durations)
    return rows


def _find_nullable_integers(rows: pa.Table) -> dict[str, str]:
    """Return the nullable pandas dtype of each 64-bit integer column of `rows` that contains nulls."""
    columns = zip(rows.column_names, rows.columns, strict=True)
    dtypes = {"int64": "Int64", "uint64": "UInt64"}
    return {
        name: dtypes[str(column.type)] for name, column in columns if column.null_count and str(column.type) in dtypes
    }


def _build_pandas_metadata(types: Mapping[str, str]) -> dict[str, str]:
    """Return schema metadata for the dtypes `types`. Without it pandas reads floats, which round long keys."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": dtype.lower(), "numpy_type": dtype, "metadata": None}
        for name, dtype in types.items()
    ]
    return {"pandas": json.dumps({"index_columns": [], "columns": columns})} if types else {}


def _build_parquet_metadata(schema: pa.Schema, metadata: Mapping[str, str]) -> dict[str, str]:
    """Return `metadata` plus the serialized `schema` that includes it.

    Readers take the metadata from the stored schema, so the schema is written last, once `metadata` is complete.
    """
    return {**metadata, "ARROW:schema": b64encode(schema.with_metadata(metadata).serialize()).decode()}
