"""Reads a typed table's columns with their original pandas dtypes, as input for an external model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from faircatch.data.sources.formats import detect_codec, detect_format, open_decompressed
from faircatch.data.sources.source import Source
from faircatch.sql.engine import Engine
from faircatch.utils.formatting import to_category_key


def read_original_columns(engine: Engine, data: object, source: Source, indexes: Mapping[str, int]) -> dict[str, Any]:
    """Return a Series for each name in `indexes`, which maps it to a column of `source`, the opened `data`.

    Columns of text files and workbooks are omitted, since they have no stored types.
    """
    joined_columns: dict[str, Any] = {}
    for table in source.joined:
        table_indexes = {name: table.indexes[index] for name, index in indexes.items() if index in table.indexes}
        if columns := read_original_columns(engine, table.data, table.source, table_indexes):
            row_indexes = engine.fetch_arrow(table.match_query)["join_row"].fill_null(0).to_numpy() - 1
            joined_columns |= {
                name: column.reset_index(drop=True).reindex(row_indexes) for name, column in columns.items()
            }
    base_indexes = {
        name: index for name, index in indexes.items() if all(index not in table.indexes for table in source.joined)
    }
    base_columns = _read_base_columns(engine, data, source, base_indexes) if base_indexes else {}
    return joined_columns | base_columns


def concatenate_columns(tables: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return the concatenation of each column that is common to `tables`, of which there are at most two."""
    if len(tables) < 2:
        return tables[0] if tables else {}
    first, second = tables
    columns = {name: pd.concat([first[name], second[name]], ignore_index=True) for name in first if name in second}
    return {
        name: column.astype("category") if first[name].dtype == "category" else column
        for name, column in columns.items()
    }


def contains_any(column: Any, values: Sequence[object]) -> bool:
    """Return whether the Series `column` contains any of `values`, compared by category key."""
    keys = set(map(to_category_key, values))
    return bool(keys) and any(to_category_key(value) in keys for value in column.dropna().unique().tolist())


def _read_base_columns(engine: Engine, data: object, source: Source, indexes: Mapping[str, int]) -> dict[str, Any]:
    """Return a Series for each name in `indexes`, which are columns of `data` itself and not of a joined table."""
    raw_names = {name: source.names.raw_names[index] for name, index in indexes.items()}
    if isinstance(data, pd.DataFrame):
        return {
            name: data.iloc[:, index] if index < data.shape[1] else _get_index_level(data, raw_names[name])
            for name, index in indexes.items()
        }
    if (table := _read_stored_table(data, source, set(raw_names.values()))) is not None:
        frame = table.to_pandas()
        available_names = {*map(str, frame.columns), *map(str, frame.index.names)}
        return {
            name: frame[raw_name] if raw_name in frame else _get_index_level(frame, raw_name)
            for name, raw_name in raw_names.items()
            if raw_name in available_names
        }
    if source.from_sheet or not source.arrow_types:
        return {}
    # A stream cannot be read twice, so the original types are restored on the engine's copy.
    select_list = ", ".join(f"c{index}" for index in indexes.values())
    engine_table = engine.fetch_arrow(f"SELECT {select_list} FROM {source.relation}")
    arrow_types = [source.arrow_types[index] for index in indexes.values()]
    return {
        name: _restore_type(column, arrow_type).to_pandas()
        for name, column, arrow_type in zip(indexes, engine_table.columns, arrow_types, strict=True)
    }


def _read_stored_table(data: object, source: Source, columns: set[str]) -> pa.Table | None:
    """Return `columns` with their pandas metadata, or None unless `data` is Arrow, a dict, Parquet, Feather or ORC."""
    if isinstance(data, pa.Table | pa.RecordBatch | dict):
        return pa.table(data).select(list(columns))
    formats = {detect_format(path) for path in source.paths}
    if formats not in ({"Parquet"}, {"Feather"}, {"ORC"}):
        return None
    file_format = formats.pop().lower()
    if any(map(detect_codec, source.paths)):
        return pa.concat_tables(_read_compressed_file(path, file_format, columns) for path in source.paths)
    dataset = pyarrow.dataset.dataset(list(source.paths), format=file_format)
    return dataset.to_table(columns=list(columns & set(dataset.schema.names)))


def _read_compressed_file(path: Path, file_format: str, columns: set[str]) -> pa.Table:
    format_classes = {"parquet": pyarrow.dataset.ParquetFileFormat, "feather": pyarrow.dataset.IpcFileFormat}
    format_class = format_classes.get(file_format, pyarrow.dataset.OrcFileFormat)
    with open_decompressed(path) as content:
        fragment = format_class().make_fragment(pa.py_buffer(content.read()))
    return fragment.to_table(columns=list(columns & set(fragment.physical_schema.names)))


def _restore_type(column: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.ChunkedArray:
    """Return `column` as a dictionary or timestamp if `arrow_type` is one, and otherwise unchanged."""
    if pa.types.is_dictionary(arrow_type):
        return column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    return column.cast(arrow_type) if pa.types.is_timestamp(arrow_type) else column


def _get_index_level(frame: Any, name: str) -> Any:
    """Return the level `name` of the index of `frame`, as a Series."""
    level_index = list(map(str, frame.index.names)).index(name)
    return pd.Series(frame.index.get_level_values(level_index))
