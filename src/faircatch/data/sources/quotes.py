"""Finds multi-line quoted values, and rejects those that are rows merged by a pair of unescaped quotes."""

import csv
import mmap
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from faircatch.errors import DataError

_CHUNK_SIZE = 1 << 20
_NUMBER_PATTERN = re.compile(r"\s*[+-]?\d[\d.,]*\s*")
_MISSING_PATTERN = re.compile(r"\s*(|n/?a|nan|null|none|-)\s*", re.I)


def check_quotes(path: Path, file_name: str, delimiter: str, escape: str | None, header_offset: int = 0) -> bool:
    """Return whether a value in the uncompressed UTF-8 file at `path` spans lines.

    Raises DataError if such a value contains other rows. The message uses `file_name`, and adds `header_offset` to
    its line numbers.
    """
    has_multiline_value = False
    next_row_offset = 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for line_offset in _find_unbalanced_lines(path):
            if line_offset < next_row_offset:
                continue
            content.seek(line_offset)
            lines = (line.decode(errors="replace") for line in iter(content.readline, b""))
            try:
                row = next(csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=True))
            except csv.Error:
                return True  # The full scan reports the line number.
            next_row_offset = content.tell()
            for column_index in (index for index, value in enumerate(row) if "\n" in value):
                has_multiline_value = True
                if _contains_merged_rows(row, column_index, delimiter):
                    first_line = header_offset + content[:line_offset].count(b"\n") + 1
                    last_line = first_line + row[column_index].count("\n")
                    raise DataError(
                        f"{file_name}, line {first_line:,}: an unescaped quote opens a value that includes the rows up "
                        f"to line {last_line:,}. Remove that quote, or export the file again with its values quoted."
                    )
    return has_multiline_value


def _find_unbalanced_lines(path: Path) -> Iterator[int]:
    """Yield the byte offset of each line with an odd quote count. Only such a line can open a multi-line value."""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_SIZE):
            chunk_offset = file.tell() - len(chunk)
            line_remainder = file.readline()
            if b'"' not in chunk and b'"' not in line_remainder:
                continue
            import numpy as np

            byte_values = np.frombuffer(chunk + line_remainder, np.uint8)
            line_offsets = np.append(0, np.flatnonzero(byte_values[:-1] == ord("\n")) + 1)
            quote_parities = np.bitwise_xor.reduceat((byte_values == ord('"')).view(np.uint8), line_offsets)
            yield from (chunk_offset + line_offsets[quote_parities == 1]).tolist()


def _contains_merged_rows(row: Sequence[str], column_index: int, delimiter: str) -> bool:
    """Return whether the multi-line value `row[column_index]` contains other rows.

    It does if an inner line matches the types of `row`, or if its last line followed by the end of its first does.
    """
    first_line, *inner_lines, last_line = (line.split(delimiter) for line in row[column_index].split("\n"))
    if any(len(line) == len(row) and _matches_row_types(line, row, column_index) for line in inner_lines):
        return True
    trailing_count = len(row) - column_index - 1
    if len(first_line) <= trailing_count or len(last_line) <= column_index:
        return False
    reassembled_row = [*last_line[:column_index], "", *first_line[len(first_line) - trailing_count :]]
    return _matches_row_types(reassembled_row, row, column_index)


def _matches_row_types(cells: Sequence[str], row: Sequence[str], ignored_index: int) -> bool:
    """Return whether `cells` are numeric exactly where `row` is, apart from `ignored_index` and missing values.

    A cell with a leading space is a mismatch, since it indicates free text after a comma.
    """
    pairs = [pair for index, pair in enumerate(zip(cells, row, strict=True)) if index != ignored_index]
    complete_pairs = [pair for pair in pairs if not any(_MISSING_PATTERN.fullmatch(cell) for cell in pair)]
    type_matches = [
        bool(_NUMBER_PATTERN.fullmatch(row_cell)) == bool(_NUMBER_PATTERN.fullmatch(cell))
        for cell, row_cell in complete_pairs
    ]
    return bool(type_matches) and all(type_matches) and not any(cell.startswith(" ") for cell, _ in complete_pairs)
