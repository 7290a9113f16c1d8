"""Casts the Arrow types that DuckDB cannot read to ones that it can, preserving their values."""

from functools import cache

import numpy as np
import pyarrow as pa

_MAX_ENGINE_PRECISION = 38
_MAX_ARROW_PRECISION = 76

type ArrowColumn = pa.Array | pa.ChunkedArray


def cast_for_engine(column: ArrowColumn) -> ArrowColumn:
    """Return `column` in a type that DuckDB reads. That type depends on the column's type alone, not on its values."""
    if pa.types.is_dictionary(column.type) and _must_decode_dictionary(column.type):
        column = _decode_dictionary(column)
    if pa.types.is_float16(column.type):
        return _build_float16_table().take(_view_as(column, pa.uint16()))
    if not _is_unsupported(column.type):
        return column
    if pa.types.is_decimal(column.type):
        scale = max(column.type.scale, 0)
        precision = max(column.type.precision - column.type.scale, 0) + scale
        if precision <= _MAX_ENGINE_PRECISION:
            return column.cast(pa.decimal128(precision, scale))
        if precision <= _MAX_ARROW_PRECISION:
            return column.cast(pa.decimal256(precision, scale)).cast(pa.string())
    return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())


def is_float16(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is float16, or a dictionary of it."""
    return bool(pa.types.is_float16(arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type))


def _is_unsupported(arrow_type: pa.DataType) -> bool:
    """Return whether DuckDB fails on `arrow_type` or on a type nested in it."""
    if pa.types.is_decimal(arrow_type):
        return bool(pa.types.is_decimal256(arrow_type) or not 0 <= arrow_type.scale <= arrow_type.precision)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _is_unsupported(arrow_type.storage_type)
    if pa.types.is_dictionary(arrow_type):
        return _is_unsupported(arrow_type.value_type)
    child_types = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return bool(pa.types.is_float16(arrow_type)) or any(map(_is_unsupported, child_types))


def _must_decode_dictionary(arrow_type: pa.DictionaryType) -> bool:
    """Return whether `arrow_type` has nested or unsupported values. DuckDB crashes on the structs of pandas.cut."""
    value_type = getattr(arrow_type.value_type, "storage_type", arrow_type.value_type)
    return bool(pa.types.is_nested(value_type)) or _is_unsupported(value_type)


def _decode_dictionary(column: ArrowColumn) -> ArrowColumn:
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_decode_dictionary, column.chunks), column.type.value_type)
    return column.dictionary_decode()


def _view_as(column: ArrowColumn, arrow_type: pa.DataType) -> ArrowColumn:
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([chunk.view(arrow_type) for chunk in column.chunks], arrow_type)
    return column.view(arrow_type)


@cache
def _build_float16_table() -> pa.Array:
    """Return, for each float16 bit pattern, the double with the same shortest digits, so that 0.7 stays 0.7."""
    return pa.array(np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(str).astype(np.float64))
