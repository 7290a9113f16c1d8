"""Reads one worksheet of a workbook into Arrow."""

import logging
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from faircatch.data.sources.delimited import count_preview_rows
from faircatch.data.sources.header import build_preamble_notes, count_expected_names, find_header
from faircatch.data.sources.source import HeaderCandidates
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.utils.formatting import format_list, normalise_text, quote_value

_ERROR_CELLS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_DECIMAL_PATTERN = r"^-?[0-9]+([.][0-9]+)?$"

logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def read_workbook(
    path: Path, data_spec: Data, header_candidates: HeaderCandidates
) -> tuple[list[str], pa.Table, list[str]]:
    """Return the header and data rows of the workbook at `path`, and notes on the skipped rows and sheets."""
    try:
        workbook = fastexcel.read_excel(path)
        sheet_name, preview_rows = _choose_sheet(workbook, data_spec, header_candidates, path.name)
        header_index = find_header(preview_rows, header_candidates, data_spec.header_row, path.name)
        load_data_rows = partial(
            workbook.load_sheet, sheet_name, header_row=None, skip_rows=header_index + 1, schema_sample_rows=None
        )
        batch, cell_errors = load_data_rows().to_arrow_with_errors()
        columns = dict(enumerate(batch.columns))
        if mixed_indexes := [index for index, cells in columns.items() if _has_numbers_as_text(cells)]:
            float_batch = load_data_rows(dtypes="float").to_arrow()
            columns |= {index: _restore_precision(columns[index], float_batch.column(index)) for index in mixed_indexes}
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{path.name} cannot be read as a workbook ({str(error).splitlines()[0]}). Save it again, or as CSV."
        ) from error
    text_columns: dict[int, list[str | None]] = {}
    for cell_error in cell_errors.errors if cell_errors else ():
        row_index, column_index = cell_error.offset_position
        if column_index not in text_columns:
            text_columns[column_index] = [
                None if cell is None else str(cell).removesuffix(".0") for cell in columns[column_index].to_pylist()
            ]
        text_columns[column_index][row_index] = _parse_cell_text(cell_error.detail)
    columns |= {index: pa.array(cells, pa.string()) for index, cells in text_columns.items()}
    notes = build_preamble_notes(preview_rows, header_index, path.name)
    if len(workbook.sheet_names) > 1:
        skipped_sheets = format_list((quote_value(name) for name in workbook.sheet_names if name != sheet_name), 20)
        notes.append(f"{path.name}: read the sheet {quote_value(sheet_name)}, and not {skipped_sheets}.")
    table = pa.table({f"c{index}": _downcast_column(cells) for index, cells in columns.items()})
    return preview_rows[header_index], table, notes


def _downcast_column(cells: pa.Array) -> pa.Array:
    """Return `cells` as integers or dates if that is lossless. Workbooks store those as floats and timestamps."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_floating(cells.type):
            return cells.cast(pa.int64())
        if pa.types.is_timestamp(cells.type) and cells.cast(pa.date32()).cast(cells.type).equals(cells):
            return cells.cast(pa.date32())
    return cells


def _choose_sheet(
    workbook: fastexcel.ExcelReader, data_spec: Data, header_candidates: HeaderCandidates, file_name: str
) -> tuple[str, list[list[str]]]:
    """Return the name and first rows of `data_spec.sheet`, or else of the sheet that best fits `header_candidates`."""
    sheet_names = [
        name
        for name in workbook.sheet_names
        if data_spec.sheet is None or normalise_text(name) == normalise_text(data_spec.sheet)
    ]
    if not sheet_names:
        available_sheets = format_list(workbook.sheet_names, 20)
        raise DataError(f"{file_name} has no sheet {quote_value(data_spec.sheet)}. Its sheets: {available_sheets}.")
    previews = {}
    errors = []
    for name in sheet_names:
        try:
            previews[name] = _read_preview_rows(workbook, name, count_preview_rows(data_spec))
        except fastexcel.FastExcelError as error:
            errors.append(error)
    # An empty sheet scores 0, and one with none of the expected names 1.
    scores = {
        name: max((1 + count_expected_names(row, header_candidates) for row in rows), default=0)
        for name, rows in previews.items()
    }
    if errors and max(scores.values(), default=0) <= 1:  # The table may be on the sheet that could not be read.
        raise errors[0]
    best_names = [name for name in previews if scores[name] == max(scores.values())]
    if len(best_names) > 1 and scores[best_names[0]]:
        raise DataError(
            f"{file_name} has several sheets that could be the table: {format_list(best_names)}. Choose with --sheet."
        )
    return best_names[0], previews[best_names[0]]


def _read_preview_rows(workbook: fastexcel.ExcelReader, sheet_name: str, row_count: int) -> list[list[str]]:
    """Return the first `row_count` rows of the sheet `sheet_name`, as text."""
    batch = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, n_rows=row_count, dtypes="string").to_arrow()
    return [[cell or "" for cell in row.values()] for row in batch.to_pylist()]


def _has_numbers_as_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) and bool(pc.any(pc.match_substring_regex(cells, _DECIMAL_PATTERN)).as_py())


def _restore_precision(cells: pa.Array, numbers: pa.Array) -> pa.Array:
    """Return the text `cells` with the exact `numbers`, which fastexcel rounds to nine decimals in a mixed column."""
    rounded_numbers = pc.if_else(pc.match_substring_regex(cells, _DECIMAL_PATTERN), cells, None).cast(pa.float64())
    is_inexact = pc.not_equal(rounded_numbers, numbers).fill_null(False)
    return pc.if_else(is_inexact, numbers.cast(pa.string()), cells)


def _parse_cell_text(error_detail: str) -> str:
    """Return a cell's displayed text, parsed from fastexcel's `error_detail`, so that it is validated as in a CSV."""
    match = re.search(r"""got '(\w+)\("?(.*?)"?\)'?$""", error_detail, re.S)
    if match is None:
        return "#ERROR!"
    cell_type, value = match.groups()
    return _ERROR_CELLS.get(value, f"#{value.upper()}!") if cell_type == "Error" else value
