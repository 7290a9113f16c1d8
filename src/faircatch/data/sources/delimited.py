"""Detects the layout of a CSV or TSV file, and writes a normalised copy of one that DuckDB's reader rejects."""

import codecs
import csv
import io
import itertools
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from faircatch.data.sources.files import FileSet
from faircatch.data.sources.formats import SUPPORTED_FORMATS, detect_codec, open_decompressed
from faircatch.data.sources.header import HEADER_SEARCH_ROWS, build_preamble_notes, count_expected_names, find_header
from faircatch.data.sources.source import HeaderCandidates, check_column_count
from faircatch.errors import DataError, SpecError
from faircatch.spec.model import Data
from faircatch.utils.formatting import WHITESPACE, normalise_text, quote_value, replace_surrogates

MAX_LINE_LENGTH = 2_000_000
_DELIMITERS = ",;\t|"
_ESCAPE_ADVICE = "If the file escapes quotes with a backslash, pass --escape '\\'."
# \x1a is the DOS end-of-file marker.
_BLANK_CHARACTERS = WHITESPACE + "\x1a"


@dataclass(frozen=True)
class TextLayout:
    """The header and delimiter of a text file. `header_offset` is the number of physical lines before the header."""

    header: list[str]
    delimiter: str
    header_offset: int
    notes: list[str]


@dataclass(frozen=True)
class TextFile:
    """A delimited text file with its detected `layout`. `data_spec` has the options for reading it."""

    path: Path
    data_spec: Data
    layout: TextLayout
    has_bare_carriage_returns: bool

    @classmethod
    def from_path(cls, path: Path, data_spec: Data, header_candidates: HeaderCandidates) -> TextFile:
        """Return the file at `path`, with the layout that is detected from its first lines."""
        with _open_decoded(path, data_spec.encoding) as text:
            all_lines = iter(lambda: text.readline(MAX_LINE_LENGTH), "")
            lines = list(itertools.islice(all_lines, count_preview_rows(data_spec)))
            newlines = getattr(text, "newlines", None)
        has_bare_carriage_returns = "\r" in (newlines if isinstance(newlines, tuple) else [newlines])
        layout = detect_layout(lines, data_spec, header_candidates, replace_surrogates(path.name))
        return cls(path, data_spec, layout, has_bare_carriage_returns)

    @property
    def is_directly_readable(self) -> bool:
        """Whether DuckDB needs no copy: the file is uncompressed UTF-8 with no preamble and no CR line endings."""
        is_utf8 = codecs.lookup(self.data_spec.encoding).name in ("utf-8", "utf-8-sig")
        return (
            is_utf8
            and not self.layout.header_offset
            and not self.has_bare_carriage_returns
            and not detect_codec(self.path)
        )

    def copy_from_header(self, target: Path) -> None:
        """Write the header and all later lines to `target` as UTF-8."""
        with self._open_at_header() as text, target.open("w", encoding="utf-8") as output:
            shutil.copyfileobj(text, output, 1 << 20)

    def copy_normalised(self, target: Path) -> None:
        """Write the rows to `target` with LF line endings, no blank lines, and as many fields as the header.

        Raises DataError with the line number of a ragged row or a malformed quote.
        """
        header = self.layout.header
        delimiter = self.layout.delimiter
        min_field_count = max(index for index, name in enumerate(header) if name.strip(WHITESPACE)) + 1
        with self._open_at_header() as text, target.open("w", encoding="utf-8", newline="") as output:
            reader = csv.reader(
                text, delimiter=delimiter, escapechar=self.data_spec.escape, strict=True, skipinitialspace=True
            )
            writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
            last_line_number = 0
            try:
                for row in reader:
                    if len(row) == len(header):
                        writer.writerow(row)
                    elif len(row) >= min_field_count and not "".join(row[len(header) :]).strip(_BLANK_CHARACTERS):
                        writer.writerow((row + [""] * len(header))[: len(header)])
                    elif "".join(row).strip(_BLANK_CHARACTERS):
                        raise self._build_ragged_row_error(row, last_line_number + 1)
                    last_line_number = reader.line_num
            except csv.Error as error:
                line_number = self.layout.header_offset + last_line_number + 1
                raise DataError(
                    f"{self.path.name}, line {line_number:,}: a quoted value is truncated or has an unescaped quote "
                    f"({error}). Correct that line or export the file again. {_ESCAPE_ADVICE}"
                ) from error

    def _build_ragged_row_error(self, row: list[str], line_number: int) -> DataError:
        """Return the error for a `row` whose field count is not the header's. The header has `line_number` 1."""
        column_count = len(self.layout.header)
        advice = f" {_ESCAPE_ADVICE}" if any("\\" in cell for cell in row) else ""
        cause = "It may be truncated" if len(row) < column_count else "An unquoted value may contain the delimiter"
        return DataError(
            f"{self.path.name}, line {self.layout.header_offset + line_number:,}: {len(row)} fields where the header "
            f"has {column_count} ({quote_value(self.layout.delimiter.join(row))}). {cause}. "
            f"Correct or delete that line.{advice}"
        )

    @contextmanager
    def _open_at_header(self) -> Iterator[IO[str]]:
        with _open_decoded(self.path, self.data_spec.encoding) as text:
            for _ in range(self.layout.header_offset):
                text.readline()
            yield text


def open_text_files(
    file_set: FileSet, data_spec: Data, header_candidates: HeaderCandidates
) -> tuple[list[TextFile], FileSet]:
    """Return the text files of the table, and `file_set` without the others.

    An ambiguous file, such as a .txt, belongs to the table if it has more than half of the table's columns.
    """
    files = []
    errors = []
    for path in file_set.files:
        try:
            files.append(TextFile.from_path(path, data_spec, header_candidates))
        except DataError as error:
            if path not in file_set.ambiguous:
                raise
            errors.append(error)
    if not files:
        raise errors[0]

    def rank_file(file: TextFile) -> tuple[bool, int]:
        return file.path not in file_set.ambiguous, count_expected_names(file.layout.header, header_candidates)

    column_names = set(map(normalise_text, max(files, key=rank_file).layout.header))

    def has_majority_of_columns(file: TextFile) -> bool:
        return 2 * len(column_names & set(map(normalise_text, file.layout.header))) > len(column_names)

    files = [file for file in files if file.path not in file_set.ambiguous or has_majority_of_columns(file)]
    file_by_delimiter = {file.layout.delimiter: file.path.name for file in files}
    if ";" in file_by_delimiter and len(file_by_delimiter) > 1 and data_spec.decimal is None:
        raise DataError(
            f"{file_by_delimiter[';']} has semicolons and other files do not, so their decimal marks may differ too. "
            "Save them with one delimiter, or pass --decimal if they have the same decimal mark."
        )
    excluded_paths = sorted(set(file_set.files) - {file.path for file in files})
    return files, file_set.exclude_files(excluded_paths)


def choose_delimiter(delimiters: Iterable[str | None]) -> str | None:
    """Return the first of `delimiters` that is not a comma, if any, since only a comma implies a decimal point."""
    return max(delimiters, key=lambda delimiter: delimiter != ",")


def count_preview_rows(data_spec: Data) -> int:
    """Return how many leading rows to read in order to find the header, including `data_spec.header_row`."""
    return max(HEADER_SEARCH_ROWS, (data_spec.header_row or 0) + 1)


def detect_layout(lines: list[str], data_spec: Data, header_candidates: HeaderCandidates, file_name: str) -> TextLayout:
    """Return the delimiter and header of a file that starts with `lines`. `file_name` is used in messages."""
    if any("\0" in line for line in lines[:2]):
        reason = "it contains null bytes, as UTF-16 and binary files do"
        raise _build_encoding_error(file_name, data_spec.encoding, reason)
    if any(len(line) >= MAX_LINE_LENGTH for line in lines):
        raise DataError(f"{file_name} has a line of over {MAX_LINE_LENGTH:,} characters. Check that it is a table.")
    lines = [line.lstrip("\ufeff") for line in lines]
    parsed_by_delimiter = {
        candidate: _parse_rows(lines, candidate, data_spec.escape) for candidate in data_spec.delimiter or _DELIMITERS
    }
    delimiter = max(
        parsed_by_delimiter,
        key=lambda candidate: _score_delimiter(parsed_by_delimiter[candidate][0], header_candidates),
    )
    rows, line_offsets = parsed_by_delimiter[delimiter]
    check_column_count(max(map(len, rows), default=0))
    header_index = find_header(rows, header_candidates, data_spec.header_row, file_name)
    notes = build_preamble_notes(rows, header_index, file_name)
    return TextLayout(rows[header_index], delimiter, line_offsets[header_index], notes)


def _parse_rows(lines: list[str], delimiter: str, escape: str | None) -> tuple[list[list[str]], list[int]]:
    """Return the rows in `lines` up to the first parse error, and the index of the line on which each starts."""
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " ")
    rows: list[list[str]] = []
    line_offsets = [0]
    try:
        for row in reader:
            rows.append(row)
            line_offsets.append(reader.line_num)
    except csv.Error:
        pass  # The full scan reports the line number.
    return rows, line_offsets


def _score_delimiter(rows: list[list[str]], header_candidates: HeaderCandidates) -> tuple[int, int, int]:
    """Return a sort key for the delimiter that produced `rows`.

    The key is the max count of expected names in a row, then the frequency and the value of the modal field count.
    """
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    modal_count, modal_width = max(((count, width) for width, count in width_counts.items()), default=(0, 0))
    match_count = max((count_expected_names(row, header_candidates) for row in rows), default=0)
    return match_count, modal_count, modal_width


@contextmanager
def _open_decoded(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Yield the decompressed text of `path`. An unknown `encoding` raises SpecError, and a wrong one DataError."""
    try:
        with open_decompressed(path) as content, io.TextIOWrapper(content, encoding) as text:
            yield text
    except LookupError as error:
        raise SpecError(f"Unknown encoding {quote_value(encoding)}. Try cp1252, latin-1 or utf-16.") from error
    except UnicodeError as error:
        raise _build_encoding_error(path.name, encoding, getattr(error, "reason", str(error))) from error


def _build_encoding_error(file_name: str, encoding: str, reason: str) -> DataError:
    alternatives = " or ".join(
        f"--encoding {name}" for name in ("cp1252", "utf-16") if name != normalise_text(encoding)
    )
    return DataError(
        f"{file_name} is not {encoding.upper()} text ({reason}). If it is text, specify its encoding, such as "
        f"{alternatives}. If it is in another format, save it as {SUPPORTED_FORMATS}."
    )
