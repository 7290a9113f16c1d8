"""Parses regular CSV files with Arrow, in parallel and straight to numbers.

It accepts only text that DuckDB's reader would parse identically, and raises StrictParseError on anything else.
"""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from faircatch.sql.engine import StrictParseError
from faircatch.utils.concurrency import map_concurrently
from faircatch.utils.formatting import WHITESPACE

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.csv import ConvertOptions

    from faircatch.sql.duckdb import DuckDBEngine

# "nonblank" is text in which no cell may consist of whitespace alone.
type CellType = Literal["number", "text", "nonblank"]
_BLOCK_SIZE = 1 << 22
_QUOTE = ord('"')
_NEWLINE = ord("\n")


class Block(NamedTuple):
    """Whole lines of the file at `path`: `size` bytes from `offset`. The block at offset 0 starts with the header."""

    path: Path
    offset: int
    size: int

    def read_buffer(self) -> pa.Buffer:
        """Return the bytes of the block, in Arrow's memory pool, which reuses its pages."""
        import pyarrow as pa

        with pa.OSFile(str(self.path)) as file:
            file.seek(self.offset)
            return file.read_buffer(self.size)


@dataclass(frozen=True)
class TypedCsv:
    """The `blocks` of one or more files with the same `header`. `relation` is the equivalent scan by DuckDB."""

    engine: DuckDBEngine
    relation: str
    blocks: Sequence[Block]
    header: Sequence[str]
    delimiter: str

    @classmethod
    def from_path(
        cls, engine: DuckDBEngine, relation: str, path: Path, header: Sequence[str], delimiter: str
    ) -> TypedCsv | None:
        """Return the reader of the UTF-8 file at `path`, or None if the file is not regular.

        A regular file has several columns, a one-byte delimiter, RFC 4180 quoting and no value that spans lines.
        """
        if len(header) < 2 or len(delimiter.encode()) > 1:
            return None
        blocks = list(_split_blocks(path))
        if not all(map_concurrently(partial(_has_regular_quotes, delimiter=delimiter), blocks, engine.threads)):
            return None
        return cls(engine, relation, blocks, header, delimiter)

    def register_scan(self, cell_types: Mapping[int, CellType], missing: Sequence[str]) -> str:
        """Return a relation of the columns in `cell_types`, which is keyed by column index.

        Empty text is NULL. So is a number that is one of the values `missing`, in lower, upper or title case.
        """
        import pyarrow as pa
        from pyarrow.csv import ConvertOptions

        schema = pa.schema(
            (f"c{index}", pa.float64() if cell_type == "number" else pa.string())
            for index, cell_type in cell_types.items()
        )
        spellings = {spelling for value in missing for spelling in (value, value.upper(), value.title())}
        null_values = [spelling for spelling in spellings if spelling.lower() in missing and not is_float(spelling)]
        options = ConvertOptions(column_types=schema, include_columns=schema.names, null_values=null_values)

        def read_batches(block: Block) -> list[pa.RecordBatch]:
            return [
                pa.record_batch(list(map(_convert_cells, batch.columns, cell_types.values(), strict=True)), schema)
                for batch in self._parse_block(block, options).to_batches()
            ]

        return self.engine.register_batches(
            schema, lambda: chain.from_iterable(map_concurrently(read_batches, self.blocks, self.engine.threads))
        )

    def _parse_block(self, block: Block, options: ConvertOptions) -> pa.Table:
        """Return the rows of `block`, converted with `options`."""
        import pyarrow as pa
        from pyarrow.csv import ParseOptions, ReadOptions, read_csv

        read_options = ReadOptions(
            column_names=[f"c{index}" for index in range(len(self.header))],
            skip_rows=int(block.offset == 0),
            block_size=block.size + 1,
            use_threads=False,
        )
        try:
            return read_csv(block.read_buffer(), read_options, ParseOptions(delimiter=self.delimiter), options)
        except pa.ArrowInvalid:
            raise StrictParseError from None


def concatenate_files(readers: Sequence[TypedCsv | None], relation: str) -> TypedCsv | None:
    """Return one reader for `relation`, the union of `readers`, or None unless all exist and have one layout."""
    typed_readers = list(filter(None, readers))
    layouts = {(reader.delimiter, *reader.header) for reader in typed_readers}
    if len(typed_readers) < len(readers) or len(layouts) > 1:
        return None
    blocks = [block for reader in typed_readers for block in reader.blocks]
    return replace(typed_readers[0], relation=relation, blocks=blocks)


def is_float(text: str) -> bool:
    """Return whether `text` parses as a float, which includes NaN and the infinities."""
    with suppress(ValueError):
        float(text)
        return True
    return False


def _convert_cells(cells: pa.Array, cell_type: CellType) -> pa.Array:
    """Return the parsed `cells` with null for empty text. Raise StrictParseError if they violate `cell_type`."""
    import numpy as np
    import pyarrow as pa

    if cell_type == "number":
        return cells
    _, offset_buffer, byte_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1)
    has_text = offsets[1:] > offsets[:-1]
    if not has_text.all():
        validity = pa.py_buffer(np.packbits(has_text, bitorder="little"))
        cells = pa.StringArray.from_buffers(len(cells), offset_buffer, byte_buffer, validity)
    if cell_type == "nonblank" and offsets[-1]:
        first_bytes = np.frombuffer(byte_buffer, np.int8)[offsets[:-1][has_text]]
        if first_bytes.min() <= ord(" "):  # Bytes of non-ASCII characters are negative.
            import pyarrow.compute as pc

            if pc.min(pc.binary_length(pc.utf8_trim(cells, WHITESPACE))).as_py() == 0:
                raise StrictParseError
    return cells


def _split_blocks(path: Path) -> Iterator[Block]:
    """Yield the file at `path` as blocks of about `_BLOCK_SIZE` bytes."""
    file_size = path.stat().st_size
    offset = 0
    with path.open("rb") as file:
        while offset < file_size:
            file.seek(offset + _BLOCK_SIZE)
            file.readline()
            end_offset = min(file.tell(), file_size)
            yield Block(path, offset, end_offset - offset)
            offset = end_offset


def _has_regular_quotes(block: Block, delimiter: str) -> bool:
    """Return whether every quote in `block` opens a value, closes it on the same line, or is doubled inside it."""
    import numpy as np

    byte_values = np.frombuffer(block.read_buffer(), np.uint8)
    if byte_values[:3].tobytes() == codecs.BOM_UTF8:
        byte_values = byte_values[3:]
    quote_offsets = np.flatnonzero(byte_values == _QUOTE)
    if not len(quote_offsets):
        return True
    # The added newline follows the last byte and, at index -1, precedes the first.
    byte_values = np.append(byte_values, np.uint8(_NEWLINE))
    if (np.searchsorted(quote_offsets, np.flatnonzero(byte_values == _NEWLINE)) % 2).any():
        return False
    is_boundary = np.isin(np.arange(256), [ord(delimiter), _NEWLINE, _QUOTE, ord("\r")])
    opening_offsets = quote_offsets[::2]
    closing_offsets = quote_offsets[1::2]
    return bool((is_boundary[byte_values[opening_offsets - 1]] & is_boundary[byte_values[closing_offsets + 1]]).all())
