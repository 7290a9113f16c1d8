"""Converts pandas, Polars, Arrow and DuckDB objects to Arrow, without mutating them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from faircatch.data.sources.arrow_types import cast_for_engine
from faircatch.data.sources.formats import detect_format
from faircatch.data.sources.parquet import build_int128_error, is_int128_error
from faircatch.data.sources.python_objects import convert_objects
from faircatch.data.sources.source import check_column_count
from faircatch.errors import DataError
from faircatch.sql.arrow_output import ROW_GROUP_SIZE


@dataclass(frozen=True)
class ArrowInput:
    """An input table in Arrow format.

    `rows` has the columns c0, c1, …, in types that DuckDB reads. `schema` has the original names and types.
    `opaque_indexes` are the columns of Python objects that have no text representation.
    """

    schema: pa.Schema
    rows: pa.Table | pa.RecordBatchReader
    opaque_indexes: Collection[int] = ()


def to_arrow(data: Any) -> ArrowInput:
    """Return the table `data` as Arrow. Lazy inputs stay streams, except those of Polars."""
    library = type(data).__module__.partition(".")[0]
    if library == "pandas" and hasattr(data, "columns"):
        return _from_pandas(data)
    if library == "polars" and hasattr(data, "collect_schema"):
        return _from_polars(data.collect() if hasattr(data, "collect") else data)
    if isinstance(data, pa.RecordBatch | dict):
        data = _from_columns(data)
    elif hasattr(data, "scanner"):
        data = data.scanner().to_reader()
    if isinstance(data, pa.Table):
        return _from_table(data)
    if not hasattr(data, "__arrow_c_stream__") or hasattr(data, "dtype"):
        raise DataError(
            f"Cannot audit a {type(data).__name__}. Pass a path, or a pandas, Polars, Arrow, DuckDB or Spark table."
        )
    reader = pa.RecordBatchReader.from_stream(data)
    empty_table = pa.Table.from_batches([], reader.schema)
    batches = pa.RecordBatchReader.from_batches(
        _prepare_for_engine(empty_table).schema, map(_prepare_for_engine, reader)
    )
    return ArrowInput(reader.schema, batches)


def read_arrow_file(path: Path, original_path: Path) -> ArrowInput:
    """Return the Feather, ORC or Parquet file at `path`. `original_path` is its path before decompression."""
    import pyarrow.dataset

    file_format = detect_format(original_path)
    try:
        return to_arrow(pyarrow.dataset.dataset(path, format=file_format.lower()))
    except (OSError, pa.ArrowException) as error:
        if is_int128_error(error):
            return _read_with_polars(path, original_path)
        raise DataError(
            f"{original_path.name} is corrupt, or is not {file_format} ({error}). Export it again."
        ) from error
    except TypeError as error:
        # Once pandas has registered its extension types, it fails on a dictionary of intervals that it wrote itself.
        raise DataError(
            f"{original_path.name} has an extension type that cannot be loaded, such as the categories of pandas.cut "
            f"({error}). Convert that column to strings."
        ) from error


def _read_with_polars(path: Path, original_path: Path) -> ArrowInput:
    """Return the Parquet or Feather file at `path` through Polars, the only reader of its 128-bit integers."""
    try:
        import polars
    except ImportError as error:
        raise build_int128_error(original_path.name, "install polars") from error
    try:
        with path.open("rb") as content:
            frame = (
                polars.read_parquet(content) if detect_format(original_path) == "Parquet" else polars.read_ipc(content)
            )
    except polars.exceptions.PolarsError as error:
        raise DataError(f"{original_path.name} is corrupt ({error}). Export it again.") from error
    return _from_polars(frame)


def _from_table(table: pa.Table, opaque_indexes: Collection[int] = ()) -> ArrowInput:
    """Return `table` with long batches split (zero-copy), because DuckDB scans each batch on one thread."""
    rows = _prepare_for_engine(table)
    return ArrowInput(table.schema, pa.Table.from_batches(rows.to_batches(ROW_GROUP_SIZE), rows.schema), opaque_indexes)


def _from_polars(frame: Any) -> ArrowInput:
    check_column_count(frame.width)
    fields = []
    arrays = []
    opaque_indexes = set()
    for index, column in enumerate(frame.iter_columns()):
        # Polars exports an Object as its memory address, and a 128-bit integer in a non-standard format.
        table = None
        if str(column.dtype) in ("Int128", "UInt128"):
            table = column.cast(str).to_frame().to_arrow()
        elif not column.dtype.is_object():
            with suppress(pa.ArrowInvalid):
                table = column.to_frame().to_arrow()
        if table is None:
            array, is_opaque = convert_objects(column.to_list())
            table = pa.table([array], [column.name])
            if is_opaque:
                opaque_indexes.add(index)
        fields.append(table.field(0))
        arrays.append(table.column(0))
    return _from_table(pa.table(arrays, schema=pa.schema(fields)), opaque_indexes)


def _from_columns(columns: Any) -> pa.Table:
    try:
        return pa.table(columns)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"The dict must have columns of equal length, each of one type ({error}).") from error


def _prepare_for_engine(rows: Any) -> Any:
    """Return the table or batch `rows` with the column names c0, c1, …, cast to types that DuckDB supports."""
    names = [f"c{index}" for index in range(rows.num_columns)]
    return type(rows).from_arrays([cast_for_engine(column) for column in rows.columns], names)


def _from_pandas(frame: Any) -> ArrowInput:
    """Return `frame` as Arrow, with its named index levels as extra columns."""
    check_column_count(frame.shape[1])
    columns = [(str(name), column) for name, column in frame.items()]
    level_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns += [(str(name), frame.index.get_level_values(name)) for name in level_names]
    conversions = [_convert_pandas_column(column) for _, column in columns]
    table = pa.table([array for array, _ in conversions], names=[name for name, _ in columns])
    return _from_table(table, {index for index, (_, is_opaque) in enumerate(conversions) if is_opaque})


def _convert_pandas_column(column: Any) -> tuple[pa.Array, bool]:
    """Return the Series or Index `column` as an array, and whether it is opaque."""
    if column.dtype != object:
        with suppress(pa.ArrowException, TypeError, OverflowError):
            return pa.array(column, from_pandas=True), False
    values = column.astype(object).to_numpy(copy=True)
    values[column.isna()] = None
    return convert_objects(values.tolist())
