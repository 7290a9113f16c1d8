"""Reads the Parquet metadata that the engines ignore: page checksums, and the types in the stored Arrow schema."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from faircatch.data.sources.logical_types import LogicalType, get_extension_type
from faircatch.errors import DataError
from faircatch.utils.formatting import normalise_text

if TYPE_CHECKING:
    import pyarrow as pa

# A Thrift page header: the page type, the two sizes and then the optional checksum.
_FIRST_PAGE_WITH_CHECKSUM = re.compile(rb"PAR1(\x15[\x80-\xff]*[\x00-\x7f]){3}\x15")


def verify_checksums(path: Path) -> None:
    """Raise DataError if the Parquet file at `path` has page checksums and one does not match."""
    with path.open("rb") as content:
        if not _FIRST_PAGE_WITH_CHECKSUM.match(content.read(32)):
            return
        import pyarrow as pa
        import pyarrow.parquet

        try:
            for _ in pyarrow.parquet.ParquetFile(content, page_checksum_verification=True).iter_batches():
                pass
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{path.name} is corrupt ({error}). Export or download it again.") from error


@dataclass(frozen=True)
class ParquetSchemas:
    """The Arrow fields of a set of Parquet files, by normalised column name.

    `int128_files` names the files whose schema Arrow cannot read, because it has a 128-bit integer.
    """

    fields: Mapping[str, Sequence[pa.Field]]
    int128_files: Sequence[str]

    @classmethod
    def from_files(cls, files: Iterable[Path]) -> ParquetSchemas:
        """Return the schemas of `files`, without their all-null columns."""
        import pyarrow as pa
        import pyarrow.parquet

        fields = defaultdict(list)
        int128_files = []
        for file in files:
            try:
                with file.open("rb") as content:
                    schema = pyarrow.parquet.read_schema(content)
            except (OSError, pa.ArrowException) as error:
                # After any other error the engine reports the corruption, or Arrow did not write the file.
                if is_int128_error(error):
                    int128_files.append(file.name)
                continue
            for field in schema:
                if not pa.types.is_null(field.type):
                    fields[normalise_text(field.name)].append(field)
        return cls(fields, int128_files)

    def has_float16(self) -> bool:
        import pyarrow as pa

        return any(pa.types.is_float16(field.type) for fields in self.fields.values() for field in fields)

    def mixes_time_zones(self) -> bool:
        """Return whether a column is a zoned timestamp in some files and not in others."""
        return any(
            len({getattr(field.type, "tz", None) is None for field in fields}) > 1 for fields in self.fields.values()
        )

    def get_logical_types(self, names: Sequence[str]) -> dict[int, LogicalType]:
        """Return, by index in `names`, the types that only the Arrow schema records. The files must agree on them."""
        logical_types = {}
        for index, name in enumerate(names):
            file_types = set(map(_get_logical_type, self.fields.get(normalise_text(name), ())))
            logical_type = min(filter(None, file_types), key=str, default=None)
            if logical_type is None:
                continue
            if len(file_types) > 1:
                raise DataError(
                    f"The files store the {logical_type.name} {name} in different units or types. "
                    "Save them all with the same type and unit."
                )
            logical_types[index] = logical_type
        return logical_types


def is_int128_error(error: Exception) -> bool:
    """Return whether Arrow raised `error` for a schema with a 128-bit integer."""
    return "more than 64 bits" in str(error)


def build_int128_error(file_name: str, alternative: str) -> DataError:
    """Return the error for a file with a 128-bit integer. `alternative` is the advice on how else to read it."""
    return DataError(
        f"{file_name} has a Polars Int128 or UInt128 column. Cast it to Int64 or String, or {alternative}."
    )


def _get_logical_type(field: pa.Field) -> LogicalType | None:
    import pyarrow as pa

    return LogicalType("duration", field.type.unit) if pa.types.is_duration(field.type) else get_extension_type(field)
