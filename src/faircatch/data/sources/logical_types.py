"""Decodes Arrow types that the engines read as their storage type: extension types, and durations in Parquet."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from faircatch.data.sources.periods import decode_period
from faircatch.data.sources.source import Source, Storage
from faircatch.utils.formatting import normalise_text

if TYPE_CHECKING:
    import pyarrow as pa

_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "/ 1000"}
_INTERVAL_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}
# The extension types that need decoding, each with the key of its parameter in the type's metadata.
_PARAMETER_KEYS = {
    "pandas.period": "freq",
    "pandas.interval": "closed",
    "arrow.bool8": None,
    "arrow.timestamp_with_offset": None,
}


@dataclass(frozen=True)
class LogicalType:
    """A type that must be decoded from its storage type.

    `name` is "duration" or an extension type's name. `parameter` is its unit, frequency or closed side.
    """

    name: str
    parameter: str = ""

    def build_decode_sql(self, cell: str, *, as_time: bool) -> tuple[str, Storage]:
        """Return SQL for the value that `cell` stores, and its storage. `as_time` is true for the time column."""
        match self.name:
            case "duration":
                return f"fc_span(CAST({cell} {_TO_MICROSECONDS[self.parameter]} AS BIGINT))", "duration"
            case "pandas.period":
                return decode_period(cell, self.parameter, as_time=as_time)
            case "pandas.interval" if self.parameter in _INTERVAL_BRACKETS:
                brackets = _INTERVAL_BRACKETS[self.parameter]
                bounds = f"""CAST({cell}."left" AS VARCHAR) || ', ' || CAST({cell}."right" AS VARCHAR)"""
                # Not "text", in which a label such as (1, 200) could be parsed as a negative amount.
                return f"'{brackets[0]}' || {bounds} || '{brackets[1]}'", "other"
            case "arrow.bool8":
                return f"CAST({cell} AS BOOLEAN)", "flag"
            case "arrow.timestamp_with_offset":
                return f'{cell}."timestamp"', "zoned"
        return cell, "opaque"


def get_extension_type(field: pa.Field) -> LogicalType | None:
    """Return the extension type of `field` if it needs decoding, whether or not this process has registered it."""
    import pyarrow as pa

    arrow_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    metadata = field.metadata or {}
    name = getattr(arrow_type, "extension_name", None) or metadata.get(b"ARROW:extension:name", b"").decode()
    if name not in _PARAMETER_KEYS:
        return None
    key = _PARAMETER_KEYS[name]
    if key is None:
        return LogicalType(name)
    if isinstance(arrow_type, pa.ExtensionType):
        serialized = arrow_type.__arrow_ext_serialize__()
    else:
        serialized = metadata.get(b"ARROW:extension:metadata", b"")
    try:
        return LogicalType(name, str(json.loads(serialized)[key]))
    except ValueError, KeyError, TypeError:
        return LogicalType(name)


def decode_columns(source: Source, logical_types: Mapping[int, LogicalType], time_column: str | None) -> Source:
    """Return `source` with the columns at the indexes in `logical_types` decoded."""
    if not logical_types:
        return source
    cells = [f"c{index}" for index in range(len(source.storage))]
    storage = list(source.storage)
    for index, logical_type in logical_types.items():
        as_time = normalise_text(source.names.names[index]) == normalise_text(time_column or "")
        sql, storage[index] = logical_type.build_decode_sql(cells[index], as_time=as_time)
        cells[index] = f"{sql} AS c{index}"
    return replace(source, storage=storage, relation=f"(SELECT {', '.join(cells)} FROM {source.relation})")
