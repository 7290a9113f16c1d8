"""Finds the header among the first rows of a text file or a worksheet."""

import re
from collections.abc import Sequence

from faircatch.data.sources.source import HeaderCandidates
from faircatch.errors import DataError
from faircatch.utils.formatting import WHITESPACE, normalise_text, quote_value

HEADER_SEARCH_ROWS = 60
_NUMBER_PATTERN = re.compile(r"[+-]?(\d[\d,]*\.?\d*|\.\d+)([eE][+-]?\d+)?")

type Row = Sequence[str]


def count_expected_names(row: Row, header_candidates: HeaderCandidates) -> int:
    """Return the max, over `header_candidates`, of the number of a candidate's column names that are in `row`."""
    cells = {normalise_text(cell) for cell in row}
    return max((sum(normalise_text(name) in cells for name in names) for names in header_candidates), default=0)


def find_header(
    rows: Sequence[Row], header_candidates: HeaderCandidates, header_row: int | None, file_name: str
) -> int:
    """Return the index of the header in `rows`. The 1-based `header_row` overrides the search.

    The header is the row with the most names from `header_candidates`. Ties go to the first row that has more than
    half of the max count of non-empty cells.
    """
    cell_counts = [len(_get_nonempty_cells(row)) for row in rows]
    if not any(cell_counts):
        raise DataError(f"{file_name} is empty: it has no header and no rows.")
    if header_row is not None:
        if header_row > len(rows) or not cell_counts[header_row - 1]:
            raise DataError(
                f"{file_name}: row {header_row} is empty, so it cannot be the header. Correct --header-row."
            )
        return header_row - 1
    dense_indexes = [index for index, count in enumerate(cell_counts) if count > max(cell_counts) / 2]
    ranks = [(count_expected_names(row, header_candidates), index in dense_indexes) for index, row in enumerate(rows)]
    header_index = ranks.index(max(ranks))
    if not ranks[header_index][0]:
        _reject_non_header(rows[header_index], max(cell_counts), file_name)
    data_rows = [(index, rows[index]) for index in range(header_index + 1, len(rows)) if cell_counts[index]]
    _reject_second_header(data_rows, file_name)
    return header_index


def build_preamble_notes(rows: Sequence[Row], header_index: int, file_name: str) -> list[str]:
    """Return a note if any of the `rows` before `header_index` has text, and otherwise an empty list."""
    if not any(_get_nonempty_cells(row) for row in rows[:header_index]):
        return []
    return [f"{file_name}: the header is row {header_index + 1}; the text above it was skipped."]


def _reject_non_header(row: Row, column_count: int, file_name: str) -> None:
    """Raise DataError if `column_count` is under 2, or if a third or more of the cells in `row` are numbers."""
    line = quote_value(",".join(row), 120)
    if column_count < 2:
        raise DataError(f"{file_name} does not look like a table. Its first line is {line}. Check the file path.")
    cells = _get_nonempty_cells(row)
    # pandas names unnamed columns 0, 1, 2, …
    has_positional_names = [cell.strip() for cell in cells][:2] == ["0", "1"] and len(set(row)) == len(row)
    if _count_numbers(row) * 3 >= len(cells) and not has_positional_names:
        raise DataError(
            f"{file_name}: the first line is data, not column names: {line}. Add a header row, "
            "or specify it with --header-row."
        )


def _reject_second_header(data_rows: Sequence[tuple[int, Row]], file_name: str) -> None:
    """Raise DataError if the first of `data_rows`, which are (index, row) pairs, has text above numeric columns."""
    if len(data_rows) < 3:
        return
    row_index, first_row = data_rows[0]
    later_rows = [row for _, row in data_rows[1:]]
    numeric_indexes = [
        index for index in range(len(first_row)) if all(_count_numbers(row[index : index + 1]) for row in later_rows)
    ]
    words = {normalise_text(first_row[index]) for index in numeric_indexes} - {""}
    if len(words) >= 2 and not _count_numbers(first_row) and any(len(word) > 4 for word in words):
        line = quote_value(",".join(first_row), 60)
        raise DataError(
            f"{file_name}: row {row_index + 1} looks like a second header row ({line}). "
            f"Use it as the header with --header-row {row_index + 1}, or delete it."
        )


def _get_nonempty_cells(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip(WHITESPACE)]


def _count_numbers(row: Row) -> int:
    return sum(bool(_NUMBER_PATTERN.fullmatch(cell.strip())) for cell in row)
