"""Reads in-memory arrays of any library as NumPy arrays, with no SQL engine. No array library is imported for it."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircatch.errors import DataError
from faircatch.utils.formatting import format_list

type Codes = NDArray[np.signedinteger[Any]]
_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Vector:
    """The one-dimensional `values` of the argument `parameter`, and their column `name` if they have one."""

    parameter: str
    name: str | None
    values: Any


@dataclass(frozen=True)
class EncodedVector:
    """A dictionary encoding: each row's index in `cells`. A cell is None for a null, and may be repeated or unused."""

    codes: Codes
    cells: list[Any]


def split_columns(parameter: str, data: Any) -> list[Vector]:
    """Return the columns of `data`, an array of one or two dimensions, a table or a dict, passed as `parameter`."""
    if isinstance(data, Mapping):
        return [Vector(parameter, str(name), read_vector(parameter, values).values) for name, values in data.items()]
    if hasattr(data, "column_names"):
        return [Vector(parameter, name, values) for name, values in zip(data.column_names, data.columns, strict=True)]
    if hasattr(data, "get_columns"):
        return [read_vector(parameter, values) for values in data.get_columns()]
    if _is_pandas(data, "DataFrame"):
        return [Vector(parameter, str(name), values) for name, values in data.items()]
    if _is_pandas(data, "Series") or _is_arrow(data):
        name = getattr(data, "name", None)
        # Polars exports an Object as its memory address, and a 128-bit integer in a non-standard format.
        if str(getattr(data, "dtype", None)) in ("Object", "Int128", "UInt128"):
            data = np.fromiter(data, object, len(data))
        return [Vector(parameter, None if name in (None, "") else str(name), data)]
    if _is_pandas(data, "MultiIndex"):
        return split_columns(parameter, data.to_frame(index=False))
    if hasattr(data, "factorize"):
        return [Vector(parameter, None, data)]
    # NumPy would convert a NaN among strings to "nan".
    array = np.array(data, object) if isinstance(data, Sequence) else np.asanyarray(data)
    if array.ndim not in (1, 2):
        raise DataError(
            f"{parameter} takes an array with one value per row, got a {type(data).__name__} of {array.ndim} "
            "dimensions. Pass the values themselves; audit takes column names."
        )
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    return [Vector(parameter, None, values) for values in np.atleast_2d(array.T)]


def read_vector(parameter: str, data: Any) -> Vector:
    """Return the only column of `data`, passed as `parameter`."""
    columns = split_columns(parameter, data)
    if len(columns) != 1:
        raise DataError(f"{parameter} takes one column, got {len(columns):,}. Pass one value per row.")
    return columns[0]


def validate_alignment(vectors: Sequence[Vector]) -> None:
    """Raise DataError unless `vectors` have the same nonzero length, and those from pandas the same index."""
    lengths = dict.fromkeys((vector.parameter, len(vector.values)) for vector in vectors)
    if len({length for _, length in lengths}) > 1:
        description = format_list(f"{parameter} has {length:,}" for parameter, length in lengths)
        raise DataError(f"The arrays differ in length: {description}. Select the same rows from each.")
    if not len(vectors[0].values):
        raise DataError(f"{vectors[0].parameter} has no rows. Check the selection.")
    indexed = [vector for vector in vectors if _is_pandas(vector.values, "Series")]
    for vector in indexed[1:]:
        if not vector.values.index.equals(indexed[0].values.index):
            raise DataError(
                f"{indexed[0].parameter} and {vector.parameter} have different pandas indexes, so their rows may not "
                "correspond. Align them with .loc, or pass .to_numpy() if they are already in the same order."
            )


def encode_vector(vector: Vector) -> EncodedVector:
    """Return the dictionary encoding of `vector`, whose cells are Python scalars."""
    values = vector.values
    if _is_pandas(values, "Series") and isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        values = values.to_numpy()
    try:
        if hasattr(values, "factorize"):
            return _encode_pandas(values)
        if _is_arrow(values):
            return _encode_arrow(values)
        if values.dtype.kind in "biufmM" and not _is_masked(values):
            return _encode_numbers(values)
        return _encode_objects(values.tolist())
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{vector.parameter} takes one number, boolean or string per row: {error}.") from error


def read_floats(vector: Vector) -> NDArray[np.float64]:
    """Return `vector` as floats, with NaN for a null."""
    values = vector.values
    try:
        if _is_arrow(values) and not _is_pandas(values, "Series"):
            # Without the cast, Arrow converts a null in dictionary-encoded chunks to a value.
            return np.asarray(_to_chunked_array(values).cast("float64", safe=False))
        if _is_masked(values) or np.asarray(values).dtype == object:
            return np.array(_replace_nulls(np.asanyarray(values).tolist()), float)
        return np.asarray(values).astype(float, copy=False)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(f"{vector.parameter} takes one number per row: {error}.") from error


def encode_integers(values: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    """Return each of the integer `values` as an index into the second array, which is ascending.

    If the range of `values` is at most their number, that array is the whole range, which avoids a sort.
    """
    low = int(values.min())
    high = int(values.max())
    if high - low >= len(values) or high > _MAX_INT32:
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, distinct
    codes = values.astype(np.int64, copy=False)
    return codes - low if low else codes, np.arange(low, high + 1)


def _encode_numbers(values: NDArray[Any]) -> EncodedVector:
    if values.dtype.kind == "b":
        return EncodedVector(values.astype(np.int8), [False, True])
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            integers = values.astype(np.int32)
        if np.array_equal(integers, values):
            values = integers
    if values.dtype.kind in "iu":
        codes, distinct = encode_integers(values)
        return EncodedVector(codes, distinct.tolist())
    distinct, codes = np.unique(values, return_inverse=True)
    if values.dtype.kind == "M":  # Nanoseconds would convert to integers.
        distinct = distinct.astype("datetime64[us]")
    elif values.dtype == np.float32:  # The text of a float32 0.7 converts to the float64 0.7.
        distinct = distinct.astype(str).astype(float)
    return EncodedVector(codes, _replace_nulls(distinct.tolist()))


def _encode_pandas(values: Any) -> EncodedVector:
    codes, distinct = values.factorize()
    codes += 1  # A null has the code -1.
    return EncodedVector(codes, [None, *_replace_nulls(distinct.tolist())])


def _encode_arrow(values: Any) -> EncodedVector:
    array = _to_chunked_array(values).dictionary_encode()
    codes = []
    cells: list[Any] = [None]
    dictionary = None
    for chunk in array.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            offset = len(cells)
            cells += dictionary.to_pylist()
        # Null indices convert to NaN.
        indices = np.nan_to_num(chunk.indices.to_numpy(zero_copy_only=False), nan=-offset)
        codes.append(indices.astype(np.int64) + offset)
    return EncodedVector(np.concatenate(codes), _replace_nulls(cells))


def _to_chunked_array(values: Any) -> Any:
    import pyarrow as pa

    return pa.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [pa.array(values)])


def _encode_objects(values: list[Any]) -> EncodedVector:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(values))}
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in codes]
    return EncodedVector(np.fromiter(map(codes.__getitem__, values), np.int64, len(values)), _replace_nulls(cells))


def _replace_nulls(cells: list[Any]) -> list[Any]:
    """Return `cells` with None for each non-finite float and each null scalar of pandas."""
    pandas = sys.modules.get("pandas")
    null_types = (type(pandas.NA), type(pandas.NaT)) if pandas else ()

    def is_null(cell: Any) -> bool:
        return not math.isfinite(cell) if isinstance(cell, float) else type(cell) in null_types

    return [None if is_null(cell) else cell for cell in cells]


def _is_pandas(data: Any, class_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, getattr(pandas, class_name))


def _is_masked(data: Any) -> bool:
    return isinstance(data, np.ndarray) and hasattr(data, "mask")


def _is_arrow(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")
