"""Opens a DataFrame, a path or a catalogue table in the user's Spark session, with the same rows as on DuckDB."""

import os
import re
import shutil
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import functions, types

from faircatch.data.sources.delimited import (
    TextFile,
    TextLayout,
    choose_delimiter,
    count_preview_rows,
    detect_layout,
    open_text_files,
)
from faircatch.data.sources.files import NULL_PARTITION, FileSet, find_files, select_table_files
from faircatch.data.sources.formats import detect_codec, is_table, may_be_table, open_decompressed
from faircatch.data.sources.local import LocalOpener
from faircatch.data.sources.logical_types import decode_columns
from faircatch.data.sources.parquet import ParquetSchemas, build_int128_error, verify_checksums
from faircatch.data.sources.quotes import check_quotes
from faircatch.data.sources.source import HeaderCandidates, Source, Storage
from faircatch.errors import DataError
from faircatch.files.atomic_write import to_local_path
from faircatch.files.temporary_directory import TemporaryDirectory
from faircatch.spec.model import Data
from faircatch.spec.names import ColumnIndex
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.utils.formatting import format_list, normalise_text

_STORAGE_BY_SPARK_TYPE: dict[str, Storage] = {"string": "text", "void": "text", "boolean": "flag", "timestamp": "zoned"}
_STORAGE_BY_SPARK_TYPE |= {"double": "float", "float": "float32", "decimal": "decimal"}
_STORAGE_BY_SPARK_TYPE |= dict.fromkeys(("byte", "short", "integer", "long"), "integer")
_STORAGE_BY_SPARK_TYPE |= dict.fromkeys(("date", "timestamp_ntz"), "time")
_STORAGE_BY_SPARK_TYPE |= dict.fromkeys(("daytimeinterval", "time"), "duration")
# Spark has no unsigned integers, and only microsecond timestamps.
_UPLOAD_TYPES = dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "BIGINT") | {"UBIGINT": "DECIMAL(20, 0)"}
_UPLOAD_TYPES |= dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP")
_UPLOAD_TYPES |= {"TIMESTAMPTZ_NS": "TIMESTAMPTZ"}
_GLOB_METACHARACTER = re.compile(r"[*?\[\]{}\\]")
_SPARK_CODECS = (".gz", ".bz2")


def open_on_spark(engine: Any, data: Any, data_spec: Data, header_candidates: HeaderCandidates) -> Source:
    """Return `data`, a Spark DataFrame, a local frame, a table name or a path, as a Source on the Spark `engine`."""
    session = engine.session

    def register_frame(frame: Any, header: list[str]) -> Source:
        frame = _cast_to_plain_strings(_with_positional_names(frame))
        storage = [_get_storage(field.dataType) for field in frame.schema.fields]
        return Source(ColumnIndex(header), storage, engine.register_view(frame))

    if hasattr(data, "sparkSession"):
        return register_frame(data, data.columns)
    if not isinstance(data, str | os.PathLike):
        return _upload_frame(engine, data, data_spec, header_candidates)
    if _is_table_name(str(data)):
        frame = session.table(str(data))
        return register_frame(frame, frame.columns)
    reader = _FileReader(session, re.sub("^file:(//)?", "", os.fspath(data)), data_spec, header_candidates)
    if reader.file_set.format not in ("text", "Parquet"):
        raise DataError("Spark reads CSV, Parquet and catalogue tables. Audit this file without --engine spark.")
    frame, header, delimiter = reader.read_text() if reader.file_set.format == "text" else reader.read_parquet()
    source = register_frame(frame, header)
    if reader.is_local and reader.file_set.format == "Parquet":
        schemas = ParquetSchemas.from_files(reader.file_set.files)
        if schemas.int128_files:
            raise build_int128_error(schemas.int128_files[0], "run without --engine spark")
        source = decode_columns(source, schemas.get_logical_types(header), data_spec.time)
    return replace(
        source,
        paths=reader.file_set.files if reader.is_local else [],
        notes=reader.file_set.notes,
        delimiter=delimiter,
        from_sheet=delimiter is not None,
    )


def _upload_frame(engine: Any, data: object, data_spec: Data, header_candidates: HeaderCandidates) -> Source:
    """Return the local frame `data` as a Spark table. DuckDB decodes it first, so both engines see the same values."""
    from pyspark.sql.pandas.types import from_arrow_schema

    with DuckDBEngine() as local_engine:
        source = LocalOpener(local_engine, data_spec, header_candidates).open_data(data)
        columns = local_engine.fetch_rows(f"DESCRIBE SELECT * FROM {source.relation}")
        cells = [
            f"CAST({name} AS {_get_upload_type(sql_type, storage)}) AS {name}"
            for (name, sql_type, *_), storage in zip(columns, source.storage, strict=True)
        ]
        table = local_engine.fetch_frame(f"SELECT {', '.join(cells)} FROM {source.relation}")
    # Without a schema, Spark would shift naive timestamps by the session's time zone.
    frame = engine.session.createDataFrame(table, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))
    return replace(source, relation=engine.register_view(frame), arrow_types=())


def _get_upload_type(sql_type: str, storage: Storage) -> str:
    """Return the DuckDB type in which a column of `sql_type` is sent to Spark."""
    if storage == "text" or sql_type.startswith("ENUM"):
        return "VARCHAR"
    return _UPLOAD_TYPES.get(sql_type, sql_type)


def _cast_to_plain_strings(frame: Any) -> Any:
    """Return `frame` without collations, CHAR and VARCHAR, so that its strings compare by bytes, as on DuckDB."""
    string_types = (types.StringType, types.CharType, types.VarcharType)
    casts = {
        field.name: functions.col(field.name).cast("string")
        for field in frame.schema.fields
        if isinstance(field.dataType, string_types) and field.dataType != types.StringType()
    }
    return frame.withColumns(casts) if casts else frame


class _FileReader:
    """Reads the files at `location` with Spark.

    It passes an explicit file list, because Spark's own discovery skips subdirectories and casts partition values.
    """

    def __init__(self, session: Any, location: str, data_spec: Data, header_candidates: HeaderCandidates) -> None:
        self._session = session
        self._data_spec = data_spec
        self._header_candidates = header_candidates
        self.is_local = "://" not in location
        if self.is_local:
            self._uri_prefix = "file://"
            self.file_set = find_files(location)
        else:
            self._uri_prefix = re.split(r"(?<=[^:/])/|(?<=://)/", location, maxsplit=1)[0]
            self.file_set = self._list_remote_files(Path(location.removeprefix(self._uri_prefix) or "/"))

    def read_parquet(self) -> tuple[Any, list[str], None]:
        """Return the DataFrame of the Parquet files, its column names, and None for the delimiter."""
        if self.is_local:
            for file in self.file_set.files:
                verify_checksums(file)
        options = {"mergeSchema": True, "recursiveFileLookup": True, "parquet.page.verify-checksum.enabled": True}
        frame = self._session.read.options(**options).parquet(*map(self._build_uri, self.file_set.files))
        frame, partition_names = self._add_partition_columns(frame, frame.columns)
        stored_column_count = len(frame.columns) - len(partition_names)
        return frame, [*frame.columns[:stored_column_count], *partition_names], None

    def read_text(self) -> tuple[Any, list[str], str | None]:
        """Return the DataFrame of the text files in the first file's column order, its column names and delimiter."""
        paths_by_layout: dict[tuple[Any, ...], list[Path]] = {}
        layouts = self._detect_local_layouts() if self.is_local else self._detect_remote_layouts()
        for path, layout, is_multiline in layouts:
            if layout.header_offset:
                raise DataError("On Spark the header must be the first line. Remove the lines above it.")
            paths_by_layout.setdefault((tuple(layout.header), layout.delimiter, is_multiline), []).append(path)
        (first_header, _, _), *_ = paths_by_layout
        delimiter = choose_delimiter(file_delimiter for _, file_delimiter, _ in paths_by_layout)
        names = ColumnIndex(first_header)
        column_count = len(first_header)
        frames = []
        for (header, file_delimiter, is_multiline), paths in paths_by_layout.items():
            if unmatched_names := sorted(set(map(normalise_text, header)) ^ set(map(normalise_text, first_header))):
                raise DataError(
                    f"The files have different columns ({format_list(unmatched_names)}). "
                    "Pass files with the same columns."
                )
            # Without columnPruning=False Spark would not detect a ragged line; enforceSchema checks each header.
            options = {"header": True, "sep": file_delimiter, "escape": self._data_spec.escape or '"'}
            options |= {"encoding": self._data_spec.encoding, "multiLine": is_multiline, "recursiveFileLookup": True}
            options |= {"mode": "FAILFAST", "columnPruning": False, "enforceSchema": self.is_local or not all(header)}
            schema = ", ".join(f"c{index} string" for index in range(len(header))) if self.is_local else None
            frame = self._session.read.options(**options).csv(list(map(self._build_uri, paths)), schema=schema)
            frame, partition_names = self._add_partition_columns(frame, list(first_header))
            indexes = range(column_count) if header == first_header else map(ColumnIndex(header).get_index, names.names)
            column_order = [*indexes, *range(column_count, column_count + len(partition_names))]
            frames.append(_with_positional_names(frame).select(*(f"c{index}" for index in column_order)))
        return reduce(lambda left, right: left.union(right), frames), [*first_header, *partition_names], delimiter

    def _detect_local_layouts(self) -> list[tuple[Path, TextLayout, bool]]:
        """Return each text file's path and layout, and whether it has a multi-line value. Updates `file_set`."""
        files, self.file_set = open_text_files(self.file_set, self._data_spec, self._header_candidates)
        return [(file.path, file.layout, self._check_text_file(file)) for file in files]

    def _check_text_file(self, file: TextFile) -> bool:
        """Return whether `file` has a multi-line value. Raises DataError for an unsupported codec or bad quoting."""
        path = file.path
        escape = self._data_spec.escape
        if not detect_codec(path):
            return check_quotes(path, path.name, file.layout.delimiter, escape)
        if path.suffix not in _SPARK_CODECS:
            raise DataError(f"Spark reads {format_list(_SPARK_CODECS)}, not {path.name}. Omit --engine spark.")
        with TemporaryDirectory("faircatch-") as directory:
            copy_path = directory.path / "copy.csv"
            with open_decompressed(path) as content, copy_path.open("wb") as output:
                shutil.copyfileobj(content, output, 1 << 20)
            return check_quotes(copy_path, path.name, file.layout.delimiter, escape)

    def _detect_remote_layouts(self) -> list[tuple[Path, TextLayout, bool]]:
        """Return each file's path with the first file's layout. Spark validates the other headers against it."""
        if len(self.file_set.ambiguous) < len(self.file_set.files):
            self.file_set = self.file_set.exclude_files(self.file_set.ambiguous)
        first_file = self.file_set.files[0]
        rows = self._session.read.text(self._build_uri(first_file)).take(count_preview_rows(self._data_spec))
        lines = [row[0] + "\n" for row in rows]
        layout = detect_layout(lines, self._data_spec, self._header_candidates, first_file.name)
        return [(path, layout, False) for path in self.file_set.files]

    def _add_partition_columns(self, frame: Any, header: list[str]) -> tuple[Any, list[str]]:
        """Return `frame` with the partition columns that are not in `header`, and their names."""
        partition_names = [name for name in self.file_set.partition_names if name not in ColumnIndex(header)]
        file_path = _decode_url(functions.col("_metadata.file_path"))
        columns = []
        for index, name in enumerate(partition_names):
            raw_value = functions.regexp_extract(file_path, f".*/{re.escape(name)}=([^/]*)/", 1)
            value = functions.when(~raw_value.isin("", NULL_PARTITION), _decode_url(raw_value))
            columns.append(value.alias(f"faircatch partition {index}"))
        return frame.select("*", *columns), partition_names

    def _build_uri(self, file: Path) -> str:
        """Return the URI of `file`, with its glob metacharacters escaped."""
        return self._uri_prefix + _GLOB_METACHARACTER.sub(lambda match: "\\" + match[0], file.absolute().as_posix())

    def _list_remote_files(self, path: Path) -> FileSet:
        """Return the table's files at the remote `path`, which is a file, directory or glob pattern."""
        reader = self._session.read.format("binaryFile").option("recursiveFileLookup", True)
        uris = reader.load(self._uri_prefix + path.as_posix()).select("path").collect()
        files = [Path(re.sub(r"^[\w+]+:(//[^/]*)?", "", uri)) for (uri,) in uris]
        if files == [path]:
            return FileSet(files, path.parent)
        root = next(directory for directory in (path, *path.parents) if not _GLOB_METACHARACTER.search(str(directory)))
        matched_files = [file for file in files if root != path and file.match(str(path))]
        return select_table_files(root, files, matched_files, str(path), self._has_match)

    def _has_match(self, directory: Path, pattern: str) -> bool:
        """Return whether the glob `pattern` has a match in the remote `directory`."""
        try:
            self._session.read.format("binaryFile").load(f"{self._build_uri(directory)}/{pattern}").inputFiles()
        except AnalysisException:
            return False
        return True


def _get_storage(spark_type: Any) -> Storage:
    storage = _STORAGE_BY_SPARK_TYPE.get(spark_type.typeName(), "other")
    return "integer" if storage == "decimal" and spark_type.scale == 0 else storage


def _with_positional_names(frame: Any) -> Any:
    """Return `frame` with its columns renamed to c0, c1, …."""
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def _decode_url(text: Any) -> Any:
    """Return the column `text` percent-decoded, or unchanged where that fails. A plus sign in a path is literal."""
    return functions.coalesce(functions.try_url_decode(functions.regexp_replace(text, "[+]", "%2B")), text)


def _is_table_name(text: str) -> bool:
    """Return whether `text` is a catalogue table name and not a file path."""
    path = to_local_path(text)
    is_file = path.exists() or is_table(path) or (path.suffix and may_be_table(path))
    return not is_file and re.fullmatch(r"[\w.`-]+", text) is not None
