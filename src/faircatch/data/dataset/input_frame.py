"""Builds a Python model's input DataFrame, from the user's original columns if available, or else parsed values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from faircatch.data.parsing.columns import ColumnReader
from faircatch.sql.expressions import build_count_sql, format_literals
from faircatch.sql.relation import Relation

if TYPE_CHECKING:
    from faircatch.data.features.plan import FeatureColumn

# Saved models store these type names, in addition to Arrow's.
CATEGORY = "category"
_ARROW_TYPES = {
    "digits": pa.int64(),
    "time": pa.timestamp("us"),
    "zoned": pa.timestamp("us", "UTC"),
    "object_bool": pa.bool_(),
    "nullable_bool": pa.bool_(),
    "string_with_na": pa.string(),
}
_TEXT_TYPES = ("string", "string_with_na", "digits", CATEGORY)
# Text that pandas.read_csv takes as missing.
_NA_VALUES = ("#N/A", "#NA", "-NaN", "-nan", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null")


@dataclass(frozen=True)
class TypeCandidates:
    """The `types` in which a model may have been trained on a feature, the default first.

    Attributes:
        condition: SQL for the rows on which the types differ most.
        error: The message to raise if the model fails on every type.
        is_default_safe: Whether the default may be used if the model accepts several types.
    """

    types: tuple[str, ...]
    condition: str | None = None
    error: str | None = None
    is_default_safe: bool = True


@dataclass(frozen=True)
class InputFrameBuilder:
    """A builder of a model's input frame. The scorer sets `selected_types` once, to override the default types."""

    features: Mapping[str, FeatureColumn]
    originals: Mapping[str, Any]
    list_types: Callable[[str], TypeCandidates]
    selected_types: dict[str, str] = field(default_factory=dict)
    is_final: bool = False

    @classmethod
    def from_table(
        cls, reader: ColumnReader, table: Relation, features: Sequence[FeatureColumn], originals: Mapping[str, Any]
    ) -> InputFrameBuilder:
        """Return a builder for `features`, whose candidate types are inferred lazily from `table` and `reader`."""
        by_name = {feature.name: feature for feature in features}
        return cls(by_name, originals, cache(lambda name: _list_types(reader, table, by_name[name])))

    @classmethod
    def from_types(cls, features: Sequence[FeatureColumn], types: Mapping[str, str]) -> InputFrameBuilder:
        """Return a builder for `features` with the fixed `types`, keyed by feature name."""
        return cls({feature.name: feature for feature in features}, {}, _list_fixed_types(types), is_final=True)

    @property
    def names(self) -> list[str]:
        return list(self.features)

    @property
    def inputs(self) -> dict[str, str]:
        """The SQL columns that `build_frame` reads: for the selected types if `is_final`, or else for all types."""
        inputs = {"model_input_row": "position"} if self.originals else {}
        for name, feature in self.features.items():
            if name not in self.originals:
                types = [self.get_type(name)] if self.is_final else ["double", "string", "zoned"]
                inputs |= dict(_get_input(feature, type_name) for type_name in types)
        return inputs

    def get_type(self, name: str) -> str:
        """Return the selected type of the feature `name`, or its default type."""
        return self.selected_types.get(name) or self.list_types(name).types[0]

    def detach_engine(self) -> InputFrameBuilder:
        """Return a copy with fixed types and no reference to the engine, which can be pickled for Spark workers."""
        types = {name: self.get_type(name) for name in self.features if name not in self.originals}
        return replace(self, list_types=_list_fixed_types(types), is_final=True)

    def build_frame(self, rows: pa.RecordBatch | pa.Table, types: Mapping[str, str] | None = None) -> Any:
        """Return the model's input for `rows` of `inputs`, in the selected types or in `types`."""
        import pandas as pd

        types = types or self.selected_types
        has_categories = CATEGORY in types.values()
        columns = {}
        for name in self.features:
            column = self.build_column(rows, name, types.get(name))
            # Where categories are selected, the dtype marks those columns and no others.
            is_unselected = has_categories and column.dtype == CATEGORY and types.get(name) != CATEGORY
            columns[name] = column.astype(object) if is_unselected else column
        return pd.DataFrame(columns, copy=False)

    def build_column(self, rows: pa.RecordBatch | pa.Table, name: str, type_name: str | None) -> Any:
        """Return the feature `name` of `rows` as a Series of `type_name`, or of its default type.

        A column in `originals` retains its values.
        """
        import pandas as pd

        if name in self.originals:
            original = self.originals[name]
            values = original.array.take(rows["model_input_row"].to_numpy() - 1)
            column = pd.Series(values, dtype=original.dtype, copy=False)
        else:
            type_name = type_name or self.get_type(name)
            feature = self.features[name]
            column = _convert_array(rows[_get_input(feature, type_name)[0]], type_name, is_time=feature.type == "time")
        return column.astype(CATEGORY) if type_name == CATEGORY else column


def _list_fixed_types(types: Mapping[str, str]) -> Callable[[str], TypeCandidates]:
    return {name: TypeCandidates((type_name,)) for name, type_name in types.items()}.__getitem__


def _get_input(feature: FeatureColumn, type_name: str) -> tuple[str, str]:
    """Return the name and the SQL of the input from which the type `type_name` is made."""
    text = feature.raw if feature.type == "text" else feature.source_text
    if text and (type_name in _TEXT_TYPES or not feature.is_declared):
        return f"model_input_text_{feature.column}", text
    if type_name == "zoned" and feature.instant:
        return f"model_input_instant_{feature.column}", feature.instant
    return f"model_input_{feature.column}", feature.sql_with_infinities


def _list_types(reader: ColumnReader, table: Relation, feature: FeatureColumn) -> TypeCandidates:
    """Return the candidate types of `feature`. As in pandas, integers default to int64 unless a value is null."""
    column = feature.lineage.column
    storage = reader.source.storage[reader.names.get_index(column)] if column else None
    if feature.type == "time":
        return _list_time_types(reader, feature, storage)
    if not feature.is_declared:
        return _list_text_types(reader, table, feature)
    if feature.type == "text":  # The spec declares its codes.
        return TypeCandidates(("string", "int64") if feature.is_categorical_input else ("double",))
    if column is None or storage not in ("integer", "text", "flag"):
        return TypeCandidates(("double",))
    is_integer = f"{feature.column} = floor({feature.column}) AND abs({feature.column}) < 9e15"
    row_count, value_count, integer_count = table.fetch_aggregates(
        ["count(*)", f"count({feature.column})", build_count_sql(is_integer)]
    )
    has_nulls = value_count < row_count
    if reader.infer_kind(column) == "flag":
        types = ["double", "object_bool", "nullable_bool"] if has_nulls else ["bool"]
    else:
        types = ["int64" if integer_count == row_count else "double"]
    if storage == "text" and feature.is_categorical_input:
        types.insert(0, "string")
    elif storage == "text" and (feature.source_text or integer_count == value_count):
        types.append("string")
    return TypeCandidates(tuple(types), f"{feature.column} IS NULL" if "object_bool" in types else None)


def _list_time_types(reader: ColumnReader, feature: FeatureColumn, storage: str | None) -> TypeCandidates:
    column = feature.lineage.column
    if column is None or storage != "text":
        return TypeCandidates(("zoned" if storage == "zoned" else "time",))
    if "zoned" in reader.inference.profiles[reader.names.get_index(column)].formats:
        error = (
            f"The model reads {column}, whose times have offsets, but text does not say which time zone the model "
            "had them in. Pass the table as it was in training, as a DataFrame or Parquet."
        )
        return TypeCandidates(("string",), error=error)
    types = ("string", "time") if feature.is_categorical_input else ("time", "string")
    return TypeCandidates(types, is_default_safe=False)


def _list_text_types(reader: ColumnReader, table: Relation, feature: FeatureColumn) -> TypeCandidates:
    column = feature.lineage.column
    if column is None or not reader.source.from_sheet or column in reader.inference.data.text:
        return TypeCandidates(("string",))
    is_digits = f"fc_matches({feature.raw}, '^[0-9]{{1,18}}$')"
    is_na = f"{feature.raw} IN ({format_literals(_NA_VALUES)})"
    aggregates = ["count(*)", f"count({feature.raw})", build_count_sql(is_digits), build_count_sql(is_na)]
    row_count, value_count, digit_count, na_count = table.fetch_aggregates(aggregates)
    if digit_count and digit_count + na_count == value_count:
        prefers_digits = digit_count == row_count and not feature.is_categorical_input
        types = ("digits", "string") if prefers_digits else ("string", "digits")
        return TypeCandidates(types, f"{feature.raw} LIKE '0%'", is_default_safe=False)
    return TypeCandidates(("string", "string_with_na"), is_na) if na_count else TypeCandidates(("string",))


def _convert_array(values: Any, type_name: str, *, is_time: bool) -> Any:
    """Return the Arrow array `values`, of text or of doubles, as a Series of the type `type_name`."""
    import pyarrow.compute as pc

    is_text = not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type))
    if is_time and not is_text:
        microseconds = np.round(values.to_numpy(zero_copy_only=False) * 1e6)
        values = pa.array(microseconds, from_pandas=True).cast(pa.int64())
        type_name = "zoned" if type_name == "zoned" else "time"
    elif type_name == "string" and not is_text:
        values = values.cast(pa.int64())
    elif type_name in ("string_with_na", "digits") and is_text:
        values = pc.if_else(pc.is_in(values, pa.array(_NA_VALUES, values.type)), None, values)
    column = (values if type_name == CATEGORY else values.cast(_ARROW_TYPES.get(type_name, type_name))).to_pandas()
    if type_name == "object_bool":
        return column.astype(object).where(column.notna(), np.nan)
    return column.astype("boolean") if type_name == "nullable_bool" else column
