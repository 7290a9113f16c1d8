"""Converts a pandas or Polars column of Python objects to Arrow."""

import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

# As in the default repr of an object or a function, also inside a container.
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+[>,;]")
_NUMBER_TYPES = (int, float, np.integer)


def convert_objects(values: Sequence[object]) -> tuple[pa.Array, bool]:
    """Return `values` as an array, and whether they are opaque: the text of one is not determined by its value.

    None is missing. Values that share no Arrow type become text, as in a CSV, so that none is rounded or lost.
    """
    value_types = set(map(type, values)) - {type(None)}
    pandas = sys.modules.get("pandas")
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        if pandas and value_types == {pandas.Period}:
            return pa.array(pandas.array(values)), False
        if _share_arrow_type(values, value_types):
            return pa.array(values, from_pandas=True), False
    texts = list(map(_format_object, values))
    is_opaque = any(
        text and not isinstance(value, str) and _MEMORY_ADDRESS.search(text)
        for value, text in zip(values, texts, strict=True)
    )
    return pa.array(texts, pa.string()), is_opaque


def _share_arrow_type(values: Sequence[object], value_types: set[type]) -> bool:
    """Return whether Arrow can infer a lossless type for `values`, whose Python types are `value_types`.

    Arrow would truncate a datetime that follows a date, and mix naive and zoned datetimes.
    """
    if value_types & {set, frozenset}:
        return False
    if value_types and all(issubclass(value_type, datetime) for value_type in value_types):
        return len({value.tzinfo is None for value in values if isinstance(value, datetime)}) == 1
    return len(value_types) <= 1 or all(issubclass(value_type, _NUMBER_TYPES) for value_type in value_types)


def _format_object(value: object) -> str | None:
    """Return the text of `value`, or None for None and NaN. Equal sets give equal text."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, set | frozenset):
        return f"[{', '.join(sorted(map(str, value)))}]"
    try:
        return str(value)
    except Exception:
        # A __str__ that fails makes the column opaque, which is an error only if the column is used.
        return object.__repr__(value)
