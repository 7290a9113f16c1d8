"""Detects the format and compression codec of a file, and decompresses it."""

import lzma
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from faircatch.errors import DataError

type Format = Literal["text", "Parquet", "JSON", "Feather", "ORC", "workbook", "zip"]
SUPPORTED_FORMATS = "CSV, TSV, Parquet, JSON Lines, Feather, ORC or Excel"

_SUPPORTED_SUFFIXES: dict[Format, str] = {
    "text": ".csv .tsv .tab .psv",
    "Parquet": ".parquet .pq .parq",
    "JSON": ".jsonl .ndjson .json",
    "Feather": ".feather .ftr .arrow .ipc",
    "ORC": ".orc",
    "workbook": ".xlsx .xlsm .xlsb .xls .ods",
    "zip": ".zip",
}
_UNSUPPORTED_SUFFIXES = {
    "a SAS file": ".sas7bdat .xpt .xport",
    "an SPSS file": ".sav .zsav .por",
    "a Stata file": ".dta",
    "an ARFF file": ".arff",
    "an R data file": ".rds .rda .rdata",
    "an Avro file": ".avro",
    "an HDF5 file": ".h5 .hdf .hdf5",
    "a MATLAB file": ".mat",
    "a NumPy file": ".npy .npz",
    "a pickle, which can run code": ".pkl .pickle .joblib",
    "a database file": ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf",
    "an XML file": ".xml",
    "an HTML page": ".html .htm",
    "a document": ".pdf .doc .docx .numbers",
    "an archive that is not a zip": ".tar .tgz .7z .rar",
}
_FORMAT_BY_SUFFIX = {
    suffix: file_format for file_format, suffixes in _SUPPORTED_SUFFIXES.items() for suffix in suffixes.split()
}
_UNSUPPORTED_BY_SUFFIX = {
    suffix: description for description, suffixes in _UNSUPPORTED_SUFFIXES.items() for suffix in suffixes.split()
}
_CODEC_BY_SUFFIX = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
}
# These suffixes are used for documentation and configuration as well as for tables.
_AMBIGUOUS_SUFFIXES = ("", ".txt", ".dat", ".json")


def detect_codec(file: Path) -> str | None:
    """Return the codec of `file`, or None. Parquet compresses internally, so pandas' rows.parquet.gzip has none."""
    codec = _CODEC_BY_SUFFIX.get(file.suffix.lower())
    return None if codec is None or _has_parquet_magic(file) else codec


def strip_codec_suffix(file: Path) -> Path:
    """Return `file` without its compression suffix, such as .gz."""
    return file.with_suffix("") if file.suffix.lower() in _CODEC_BY_SUFFIX else file


def detect_format(file: Path) -> Format:
    """Return the format of `file`, from its suffix or else its magic bytes. Raises DataError if unsupported."""
    suffix = strip_codec_suffix(file).suffix.lower()
    if suffix in _UNSUPPORTED_BY_SUFFIX:
        raise DataError(
            f"{file.name} is {_UNSUPPORTED_BY_SUFFIX[suffix]}; faircatch does not read it. "
            f"Save it as {SUPPORTED_FORMATS}."
        )
    return _FORMAT_BY_SUFFIX.get(suffix) or ("Parquet" if _has_parquet_magic(file) else "text")


def is_table(file: Path) -> bool:
    """Return whether `file`, discovered in a directory or a zip archive, is unambiguously a table."""
    suffix = strip_codec_suffix(file).suffix.lower()
    if suffix in _FORMAT_BY_SUFFIX:
        return suffix not in _AMBIGUOUS_SUFFIXES
    has_only_codec_suffix = not suffix and strip_codec_suffix(file) != file
    return has_only_codec_suffix or (suffix in ("", ".snappy") and _has_parquet_magic(file))


def may_be_table(file: Path) -> bool:
    """Return whether `file` has an ambiguous suffix, such as .txt or none."""
    return strip_codec_suffix(file).suffix.lower() in _AMBIGUOUS_SUFFIXES


@contextmanager
def open_decompressed(file: Path) -> Iterator[IO[bytes]]:
    """Yield a stream of the decompressed bytes of `file`. Reading it to the end verifies the checksum."""
    codec = detect_codec(file)
    with file.open("rb") as raw_stream:
        if codec is None:
            yield raw_stream
            return
        import pyarrow as pa

        try:
            with lzma.open(raw_stream) if codec == "xz" else pa.input_stream(raw_stream, compression=codec) as content:
                yield content
        except (OSError, EOFError, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # An operating system error, such as a full disk.
                raise
            raise DataError(
                f"{file.name} is corrupt, truncated or not {codec} ({error}). Download it again."
            ) from error


def _has_parquet_magic(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(4) == b"PAR1"
    return False
