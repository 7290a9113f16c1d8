"""The representation of an opened table, before its cells are parsed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from faircatch.data.sources.typed_csv import TypedCsv
from faircatch.errors import DataError
from faircatch.spec.model import MAX_COLUMNS
from faircatch.spec.names import ColumnIndex

# The physical type of a column. An "opaque" column has no usable values, such as Python objects whose text is a
# memory address.
type Storage = Literal[
    "text", "integer", "decimal", "float", "float32", "flag", "time", "zoned", "duration", "other", "opaque"
]
# Alternative sets of column names, one of which is expected in the header.
type HeaderCandidates = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Source:
    """An opened table, as a relation with columns c0, c1, ….

    `from_sheet` is true for CSV files and workbooks. `repair` reopens text files from normalised copies, after a
    parse error. `arrow_types` are the column types of a table that was read through Arrow.
    `float16_indexes` are the columns that were widened from 16-bit floats, and `infinite_indexes` the dates and
    timestamps that are known to contain an infinity, which Arrow and Parquet cannot represent.
    `typed_csv` is a faster reader of the relation that it names, which a derived source no longer has.
    """

    names: ColumnIndex
    storage: Sequence[Storage]
    relation: str
    paths: Sequence[Path] = ()
    notes: Sequence[str] = ()
    delimiter: str | None = None
    from_sheet: bool = False
    repair: Callable[[], Source] | None = None
    joined: Sequence[JoinedTable] = ()
    arrow_types: Sequence[Any] = ()
    stacked: Sequence[StackedTable] = ()
    float16_indexes: Collection[int] = ()
    infinite_indexes: Collection[int] = ()
    typed_csv: TypedCsv | None = None

    def __post_init__(self) -> None:
        check_column_count(len(self.storage))

    def check_readable(self, index: int) -> None:
        """Raise DataError if the column at `index` is opaque."""
        if self.storage[index] == "opaque":
            raise DataError(
                f"{self.names.names[index]} holds objects that have no text representation, or an unsupported "
                "extension type. Convert the column to strings, numbers or dates."
            )

    def get_narrow_float_type(self, index: int) -> Literal["float16", "float32"] | None:
        """Return the NumPy type of the column at `index` if it was stored as a float of fewer than 64 bits."""
        for table in self.joined:
            if index in table.indexes:
                return table.source.get_narrow_float_type(table.indexes[index])
        if index in self.float16_indexes:
            return "float16"
        return "float32" if self.storage[index] == "float32" else None


@dataclass(frozen=True)
class JoinedTable:
    """The right-hand table of a join, where `source` is the opened `data`.

    `indexes` maps each added column's index to its index in `source`. `match_query` is SQL that selects, for each
    joined row, the 1-based number of its matching row in `source`.
    """

    data: object
    source: Source
    indexes: Mapping[int, int]
    match_query: str


@dataclass(frozen=True)
class StackedTable:
    """One table of a union.

    `condition` is SQL that selects its rows. `indexes` maps the union's column indexes to those of `source`.
    """

    source: Source
    condition: str
    indexes: Mapping[int, int]


def check_column_count(column_count: int) -> None:
    """Raise DataError if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"The table has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Select only the required columns."
        )


def align_columns(
    source: Source, other: Source | None, other_indexes: Mapping[int, int]
) -> tuple[str, str, list[Storage]]:
    """Return the SELECT lists of `source` and `other` for their union, and the storage of its columns.

    `other_indexes` maps column indexes of `source` to those of `other`, in which any unmapped column is NULL.
    A column whose storage differs between the two is cast to text.
    """
    source_cells = []
    other_cells = []
    union_storage: list[Storage] = []
    for index, storage in enumerate(source.storage):
        source_cell = f"c{index}"
        other_cell = f"c{other_indexes[index]}" if index in other_indexes else "NULL"
        other_storage = other.storage[other_indexes[index]] if other and index in other_indexes else storage
        if other_storage != storage:
            source_cell = cast_to_text(source_cell, storage)
            other_cell = cast_to_text(other_cell, other_storage)
            storage = "opaque" if "opaque" in (storage, other_storage) else "text"
        source_cells.append(f"{source_cell} AS c{index}")
        other_cells.append(other_cell)
        union_storage.append(storage)
    return ", ".join(source_cells), ", ".join(other_cells), union_storage


def cast_to_text(cell: str, storage: Storage) -> str:
    """Return SQL for `cell` as text. A zoned timestamp keeps its offset on both engines."""
    return f"fc_zoned_text({cell})" if storage == "zoned" else f"CAST({cell} AS VARCHAR)"
