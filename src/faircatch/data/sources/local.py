"""Opens local files and in-memory frames as one DuckDB relation."""

import glob
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from faircatch.data.sources.delimited import TextFile, choose_delimiter, open_text_files
from faircatch.data.sources.files import FileSet, extract_archives, find_files
from faircatch.data.sources.formats import detect_codec, open_decompressed, strip_codec_suffix
from faircatch.data.sources.logical_types import decode_columns, get_extension_type
from faircatch.data.sources.parquet import ParquetSchemas, verify_checksums
from faircatch.data.sources.quotes import check_quotes
from faircatch.data.sources.source import HeaderCandidates, Source, Storage
from faircatch.data.sources.typed_csv import TypedCsv, concatenate_files
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.spec.names import ColumnIndex
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.expressions import format_literal, format_literals
from faircatch.utils.formatting import format_list, normalise_text, replace_surrogates

if TYPE_CHECKING:
    from faircatch.data.sources.frames import ArrowInput

# Smaller than DuckDB's default: a scan takes less memory and is no slower.
_CSV_BUFFER_SIZE = 8_000_000
_STORAGE_BY_SQL_TYPE: dict[str, Storage] = {"VARCHAR": "text", "BOOLEAN": "flag", "DOUBLE": "float", "FLOAT": "float32"}
_STORAGE_BY_SQL_TYPE['"NULL"'] = "text"  # An all-NULL column, which can be parsed as any type.
_STORAGE_BY_SQL_TYPE |= dict.fromkeys(("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "time")
_STORAGE_BY_SQL_TYPE |= dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"), "zoned")
_STORAGE_BY_SQL_TYPE |= dict.fromkeys(("INTERVAL", "TIME", "TIME_NS", "TIME WITH TIME ZONE"), "duration")


class LocalOpener:
    """Opens local inputs on DuckDB. `data_spec` has the read options, and `header_candidates` locate the header."""

    def __init__(self, engine: DuckDBEngine, data_spec: Data, header_candidates: HeaderCandidates) -> None:
        self._engine = engine
        self._data_spec = data_spec
        self._header_candidates = header_candidates

    def open_data(self, data: object) -> Source:
        """Return `data`, which is a path, a glob or an in-memory table, as a Source."""
        if not isinstance(data, str | os.PathLike):
            from faircatch.data.sources.frames import to_arrow

            return self._open_arrow_input(to_arrow(data))
        input_set = find_files(data)
        file_set = extract_archives(input_set, self._engine.scratch_path) if input_set.format == "zip" else input_set
        if file_set.format == "text":
            text_files, file_set = open_text_files(file_set, self._data_spec, self._header_candidates)

            def open_text_source(*, normalise: bool) -> Source:
                sources = [self._open_text_file(file, normalise) for file in text_files]
                return _with_provenance(self._concatenate_sources(sources, file_set), file_set, input_set)

            return replace(open_text_source(normalise=False), repair=lambda: open_text_source(normalise=True))
        if file_set.format == "Parquet":
            return _with_provenance(self._open_parquet_files(file_set), file_set, input_set)
        openers = {"workbook": self._open_workbook, "JSON": self._open_json_file}
        open_file = openers.get(file_set.format, self._open_arrow_file)
        sources = [open_file(file) for file in file_set.files]
        return _with_provenance(self._concatenate_sources(sources, file_set), file_set, input_set)

    def _open_text_file(self, file: TextFile, normalise: bool) -> Source:
        """Return `file` with every column as text. With `normalise`, a copy that is rewritten row by row is read."""
        layout = file.layout
        if file.is_directly_readable and not normalise:
            path = self._ensure_readable(file.path)
        else:
            path = self._create_scratch_path("copy.csv")
            write_copy = file.copy_normalised if normalise else file.copy_from_header
            write_copy(path)
        escape = None if normalise else self._data_spec.escape
        column_types = ", ".join(f"'c{index}': 'VARCHAR'" for index in range(len(layout.header)))
        relation = (
            f"read_csv({format_literal(_escape_glob(path))}, auto_detect = false, header = true, "
            f"hive_partitioning = false, delim = {format_literal(layout.delimiter)}, quote = '\"', "
            f"escape = {format_literal(escape or chr(34))}, columns = {{{column_types}}}, "
            f"compression = 'none', buffer_size = {_CSV_BUFFER_SIZE})"
        )
        typed_csv = (
            None if escape else TypedCsv.from_path(self._engine, relation, path, layout.header, layout.delimiter)
        )
        if typed_csv is None:
            check_quotes(path, replace_surrogates(file.path.name), layout.delimiter, escape, layout.header_offset)
        return Source(
            ColumnIndex(layout.header),
            ["text"] * len(layout.header),
            relation,
            notes=layout.notes,
            delimiter=layout.delimiter,
            from_sheet=True,
            typed_csv=typed_csv,
        )

    def _open_json_file(self, file: Path) -> Source:
        """Return `file` with every column as text, for the CSV type inference: DuckDB would guess date formats."""
        path_literal = format_literal(_escape_glob(self._ensure_readable(file)))
        scan = f"read_json({path_literal}, hive_partitioning = false, records = true"
        scan += ", case_insensitive_keys = true"
        all_keys = "sample_size = -1, maximum_depth = 1, field_appearance_threshold = 0, map_inference_threshold = -1"
        header = [name for name, _ in self._describe_columns(f"{scan}, {all_keys})")]
        column_types = ", ".join(f"{format_literal(name)}: 'VARCHAR'" for name in header)
        aliases = ", ".join(f"c{index}" for index in range(len(header)))
        relation = f"(SELECT * FROM {scan}, format = 'auto', columns = {{{column_types}}}) AS t({aliases}))"
        first_rows = self._engine.fetch_rows(f"SELECT * FROM {relation} LIMIT 2")
        if len(first_rows) == 1 and any(str(cell).startswith(("{", "[")) for cell in first_rows[0]):
            raise DataError(f"{file.name} is one JSON object, not a record for each row. Save it as JSON Lines.")
        return Source(ColumnIndex(header), ["text"] * len(header), relation)

    def _open_arrow_file(self, file: Path) -> Source:
        from faircatch.data.sources.frames import read_arrow_file

        return self._open_arrow_input(read_arrow_file(self._ensure_readable(file), file))

    def _open_workbook(self, file: Path) -> Source:
        from faircatch.data.sources.frames import to_arrow
        from faircatch.data.sources.workbook import read_workbook

        header, table, notes = read_workbook(self._ensure_readable(file), self._data_spec, self._header_candidates)
        if not table.num_rows:
            raise DataError(f"{file.name} has no rows below its header.")
        source = self._open_arrow_input(to_arrow(table))
        return replace(source, names=ColumnIndex(header), notes=notes, from_sheet=True)

    def _open_arrow_input(self, table: ArrowInput) -> Source:
        """Return `table` with its extension types decoded. A stream is materialized, since it is read only once."""
        from faircatch.data.sources.arrow_types import is_float16

        if not table.schema.names:
            raise DataError("The table has no columns and no rows.")
        relation = self._engine.register_view(table.rows)
        if not hasattr(table.rows, "num_rows"):
            relation = self._engine.materialize_query(f"SELECT * FROM {relation}")
        storage = [column_storage for _, column_storage in self._describe_columns(relation)]
        for index in table.opaque_indexes:
            storage[index] = "opaque"
        source = Source(
            ColumnIndex(table.schema.names),
            storage,
            relation,
            arrow_types=table.rows.schema.types,
            float16_indexes={index for index, field in enumerate(table.schema) if is_float16(field.type)},
        )
        extension_types = {
            index: extension_type
            for index, field in enumerate(table.schema)
            if (extension_type := get_extension_type(field))
        }
        return decode_columns(source, extension_types, self._data_spec.time)

    def _open_parquet_files(self, file_set: FileSet) -> Source:
        """Return `file_set` as one DuckDB scan, or through Arrow if that scan would change any value."""
        original_paths = {self._ensure_readable(file): file for file in file_set.files}
        for path in original_paths:
            verify_checksums(path)
        path_literals = format_literals(map(_escape_glob, original_paths))
        scan = f"read_parquet([{path_literals}], hive_partitioning = false, union_by_name = true"
        names, storage = map(list, zip(*self._describe_columns(f"{scan})"), strict=True))
        # DuckDB would cast these to doubles: a 32-bit 0.7 would be less than 0.7, and long decimals be rounded.
        lossy_query = f"SELECT name FROM parquet_schema([{path_literals}]) WHERE type = 'FLOAT' OR precision > 38"
        double_names = {name for name, column_storage in zip(names, storage, strict=True) if column_storage == "float"}
        schemas = ParquetSchemas.from_files(original_paths)
        logical_types = schemas.get_logical_types(names)
        # It would also read a float16 0.7 as 0.7002, a 128-bit integer as bytes, and naive timestamps as UTC.
        needs_arrow = schemas.int128_files or schemas.has_float16() or schemas.mixes_time_zones()
        if not needs_arrow and double_names:
            needs_arrow = any(name in double_names for (name,) in self._engine.fetch_rows(lossy_query))
        if needs_arrow:
            sources = [self._open_arrow_file(file) for file in file_set.files]
            return self._concatenate_sources(_add_missing_columns(sources), file_set)
        partitions = {str(path.absolute()): file_set.parse_partitions(file) for path, file in original_paths.items()}
        partition_names = [name for name in file_set.partition_names if name not in ColumnIndex(names)]
        columns = [f"c{index}" for index in range(len(names))]
        aliased_scan = f"{scan}, filename = 'faircatch file') AS t({', '.join(columns)}, file)"
        for name in partition_names:
            value_by_file = {file: values.get(name) for file, values in partitions.items()}
            lookup_sql = self._engine.build_lookup_sql("file", value_by_file)
            columns.append(f"CAST({lookup_sql} AS VARCHAR) AS c{len(columns)}")
        relation = f"(SELECT {', '.join(columns)} FROM {aliased_scan})"
        source = Source(ColumnIndex(names + partition_names), storage + ["text"] * len(partition_names), relation)
        return decode_columns(source, logical_types, self._data_spec.time)

    def _concatenate_sources(self, sources: list[Source], file_set: FileSet) -> Source:
        """Return the union by column name of `sources`, one per file of `file_set`, with the partition columns."""
        first_source = sources[0]
        partition_names = [name for name in file_set.partition_names if name not in first_source.names]
        if len(sources) == 1 and not partition_names:
            return first_source
        column_orders = [
            _match_columns(source, first_source, file, file_set)
            for source, file in zip(sources, file_set.files, strict=True)
        ]
        ordered_sources = list(zip(sources, column_orders, strict=True))
        # A column whose storage differs between files is cast to text, and its type is inferred as in a CSV.
        storage_by_file = ([source.storage[index] for index in order] for source, order in ordered_sources)
        storage_sets = map(set, zip(*storage_by_file, strict=True))
        is_mixed = [len(storage_set) > 1 and storage_set != {"integer", "float"} for storage_set in storage_sets]
        queries = []
        for (source, order), file in zip(ordered_sources, file_set.files, strict=True):
            cells = [
                f"CAST(c{index} AS VARCHAR)" if needs_cast else f"c{index}"
                for index, needs_cast in zip(order, is_mixed, strict=True)
            ]
            cells += [
                f"CAST({format_literal(file_set.parse_partitions(file).get(name))} AS VARCHAR)"
                for name in partition_names
            ]
            select_list = ", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells))
            queries.append(f"SELECT {select_list} FROM {source.relation}")
        relation = _build_union_sql(queries)
        storage = [column_storage for _, column_storage in self._describe_columns(relation)]
        # These two storage types cannot be derived from the SQL type.
        for index, column_storage in enumerate(first_source.storage):
            if column_storage in ("other", "opaque") and not is_mixed[index]:
                storage[index] = column_storage
        return replace(
            first_source,
            names=ColumnIndex(first_source.names.names + partition_names),
            storage=storage,
            relation=relation,
            typed_csv=None
            if partition_names
            else concatenate_files([source.typed_csv for source in sources], relation),
            notes=[note for source in sources for note in source.notes],
            delimiter=choose_delimiter(source.delimiter for source in sources),
            float16_indexes={
                index
                for index in first_source.float16_indexes
                if all(order[index] in source.float16_indexes for source, order in ordered_sources)
            },
        )

    def _ensure_readable(self, file: Path) -> Path:
        """Return `file`, or an uncompressed copy if it is compressed or its path is not UTF-8, as DuckDB requires."""
        if not detect_codec(file) and replace_surrogates(str(file.absolute())) == str(file.absolute()):
            return file
        copy_path = self._create_scratch_path(replace_surrogates(strip_codec_suffix(file).name))
        with open_decompressed(file) as content, copy_path.open("wb") as output:
            shutil.copyfileobj(content, output, 1 << 20)
        return copy_path

    def _create_scratch_path(self, file_name: str) -> Path:
        """Return the path of `file_name` in a new temporary directory."""
        return Path(tempfile.mkdtemp(dir=self._engine.scratch_path)) / file_name

    def _describe_columns(self, relation: str) -> list[tuple[str, Storage]]:
        """Return the name and storage of each column of `relation`."""
        columns = self._engine.fetch_rows(f"DESCRIBE SELECT * FROM {relation}")
        return [(name, _get_storage(sql_type)) for name, sql_type, *_ in columns]


def _add_missing_columns(sources: Sequence[Source]) -> list[Source]:
    """Return `sources`, each with a NULL column for every name that only others have."""
    columns: dict[str, tuple[str, Storage]] = {}
    for source in sources:
        for name, storage in zip(source.names.names, source.storage, strict=True):
            columns.setdefault(normalise_text(name), (name, storage))
    padded_sources = []
    for source in sources:
        missing_columns = {name: storage for name, storage in columns.values() if name not in source.names}
        null_columns = "".join(f", NULL AS c{len(source.storage) + offset}" for offset in range(len(missing_columns)))
        padded_source = replace(
            source,
            names=ColumnIndex([*source.names.raw_names, *missing_columns]),
            storage=[*source.storage, *missing_columns.values()],
            relation=f"(SELECT *{null_columns} FROM {source.relation})",
        )
        padded_sources.append(padded_source)
    return padded_sources


def _match_columns(source: Source, first_source: Source, file: Path, file_set: FileSet) -> Sequence[int]:
    """Return the index in `source` of each column of `first_source`. Raises DataError if the names differ."""
    names = source.names.names
    expected_names = first_source.names.names
    if unmatched_names := sorted(set(map(normalise_text, names)) ^ set(map(normalise_text, expected_names))):
        raise DataError(
            f"{file.name} and {file_set.files[0].name} have different columns ({format_list(unmatched_names)}). "
            "Pass one file, or files with the same columns."
        )
    if names == expected_names:
        return range(len(source.storage))
    return list(map(source.names.get_index, expected_names))


def _with_provenance(source: Source, file_set: FileSet, input_set: FileSet) -> Source:
    """Return `source` with its input paths and file notes. `file_set` is `input_set` after extraction and filtering."""
    is_zip = input_set.root != file_set.root
    notes = [*source.notes, *file_set.notes]
    if is_zip and len(file_set.files) > len(input_set.files):
        notes.append(f"Read as one table: {format_list(replace_surrogates(file.name) for file in file_set.files)}.")
    return replace(source, paths=input_set.files if is_zip else file_set.files, notes=notes)


def _build_union_sql(queries: list[str]) -> str:
    """Return the UNION ALL of `queries` as a balanced tree: a chain of a thousand exceeds DuckDB's depth limit."""
    if len(queries) == 1:
        return f"({queries[0]})"
    middle_index = len(queries) // 2
    return f"({_build_union_sql(queries[:middle_index])} UNION ALL {_build_union_sql(queries[middle_index:])})"


def _get_storage(sql_type: str) -> Storage:
    """Return the storage of a column with the DuckDB type `sql_type`."""
    if sql_type.endswith("]"):
        return "other"
    if sql_type.endswith(("INT", "INTEGER")):
        return "integer"
    if sql_type.startswith("DECIMAL"):
        return "integer" if sql_type.endswith(",0)") else "decimal"
    return _STORAGE_BY_SQL_TYPE.get(sql_type.partition("(")[0], "other")


def _escape_glob(path: Path) -> str:
    """Return a glob pattern that matches only `path`, since DuckDB's readers expand every path as a glob."""
    return glob.escape(str(path.absolute()))
