"""Translates DuckDB exceptions into errors that name the cause and the fix."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from faircatch.errors import DataError, FaircatchError, OutputError, SpecError
from faircatch.sql.engine import (
    STRICT_PARSE_MARKER,
    TYPE_MISMATCH_MARKER,
    MalformedTextError,
    StrictParseError,
    TypeMismatchError,
)

_FULL_DISK = re.compile(r"No space left|quota exceeded|File too large|max_temp_directory_size|Could not write", re.I)


class ErrorTranslator:
    """A translator of DuckDB exceptions. It records those that Python streams raise, because DuckDB wraps them."""

    def __init__(self) -> None:
        self._stream_error: BaseException | None = None

    def record_stream_errors[T](self, batches: Iterable[T]) -> Iterator[T]:
        """Yield `batches`, and record any exception that the iteration raises, unless it wraps a recorded one."""
        try:
            yield from batches
        except StrictParseError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self._stream_error = self._stream_error or error
            raise

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translate an exception raised in the block. A recorded stream exception takes precedence over it."""
        try:
            yield
        except (duckdb.Error, OSError, RuntimeError, ValueError) as error:
            cause = self._stream_error or error
            self._stream_error = None
            translation = _translate_error(cause)
            if translation is None:
                raise cause from cause.__cause__
            raise translation from cause


def _translate_error(error: BaseException) -> BaseException | None:
    """Return the exception to raise instead of `error`, or None to re-raise `error`."""
    if isinstance(error, FaircatchError):
        return None
    message = str(error)
    if TYPE_MISMATCH_MARKER in message:
        return TypeMismatchError()
    if STRICT_PARSE_MARKER in message:
        return StrictParseError()
    first_line = message.partition("\n")[0]
    if isinstance(error, duckdb.InterruptException) or first_line.startswith("Query interrupted"):
        return KeyboardInterrupt()
    if "JSON" in first_line:
        return DataError(f"The file cannot be read as JSON with a record for each row. ({first_line})")
    if "CSV" in first_line:
        return MalformedTextError(f"The file cannot be read as a table. {first_line}")
    if _FULL_DISK.search(message):
        return OutputError(
            "The disk is full. Earlier outputs are unchanged. Free some space, or set TMPDIR to a larger disk "
            f"for the temporary files. ({first_line})"
        )
    if isinstance(error, duckdb.ConversionException):
        return DataError(
            f"A column holds values beyond its type's range, or differs in type between files. ({first_line})"
        )
    if "Out of Memory" in first_line:
        return OutputError(f"The memory limit is too low for this table. Raise --memory. ({first_line})")
    if "strptime" in message or "format specifier" in first_line:
        return SpecError(f"date_format is not a strptime pattern such as %d/%m/%Y. ({first_line})")
    if isinstance(error, duckdb.IOException | OSError) or re.search(r"parquet|thrift|TProtocol", first_line, re.I):
        return DataError(f"The file cannot be read; it may be corrupt or truncated. ({first_line})")
    return None
