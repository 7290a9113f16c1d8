"""Selects features when the spec lists none: every usable column that is not an identifier."""

import re
from collections.abc import Mapping

from faircatch.data.features.categories import ValueCounts, fetch_value_counts
from faircatch.data.features.dates import DateColumns
from faircatch.data.features.identifiers import has_digit_identifiers, has_integer_identifiers
from faircatch.data.parsing.columns import Column, ColumnReader
from faircatch.data.parsing.type_inference import HIGH_CARDINALITY
from faircatch.errors import DataError
from faircatch.schema.data import CHOSEN_AUTOMATICALLY
from faircatch.spec.binding import find_direct_grouping_columns
from faircatch.spec.model import MAX_CATEGORIES, Excluded, Feature, Spec
from faircatch.spec.name_heuristics import (
    is_customer_key_name,
    is_identifier_name,
    is_measure_name,
    is_money_or_time_name,
    is_possible_identifier_name,
    is_protected_trait_name,
    is_time_name,
    split_name,
)
from faircatch.sql.expressions import build_count_sql
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import normalise_text, quote_value, to_category_key

# Up to this cardinality, neither code-like values nor a possible identifier name suffice to exclude a column.
_MAX_CATEGORY_CARDINALITY = 50
_MIN_ROWS_PER_VALUE = 10
# A column that is constant per entity, with this many distinct values per entity, identifies the entities.
_MIN_VALUES_PER_ENTITY = 0.3
_MODEL_OUTPUT_SUFFIXES = {"decision", "alert", "prediction", "predicted", "pred", "probability", "proba", "reasons"}
_CODE_PATTERN = re.compile(r"@|\d\D{0,3}\d\D{0,3}\d")
_HIGH_CARDINALITY_TEXT = Excluded(
    kind="identifier", why="Text with a different value on most rows, or over 1,000 values."
)
_EMPTY = Excluded(kind="unusable", why="It is empty.")
_LONG_DIGITS = Excluded(kind="identifier", why="Long digit strings, such as phone, account or card numbers.")
PROTECTED_COLUMN = Excluded(kind="grouping", why="By its name, a protected trait. Audit by it with --group.")
# The parser's error message quotes a cell, so it must not be stored in a result.
_UNPARSABLE = Excluded(
    kind="unusable", why="Not all of its values can be read as numbers or as dates. `faircatch features` says which."
)


class FeatureSelector:
    """Registers the candidate columns with `reader`; `select_features` then selects among them using all rows.

    With `lenient`, an unparsable column is recorded as excluded instead of raising DataError.
    After `select_features`, `value_counts` has the value counts of the text columns, by name.
    """

    def __init__(self, reader: ColumnReader, spec: Spec, *, lenient: bool) -> None:
        self._lenient = lenient
        self._spec = spec
        self._names = reader.names
        self.value_counts: dict[str, ValueCounts] = {}
        data = spec.data
        reserved_names = [data.label, data.score, data.decision, data.entity, data.weight, *spec.groups, *spec.excluded]
        reserved_keys = {normalise_text(name) for name in reserved_names if name}
        self._excluded = {
            reader.names.resolve_name(name): Excluded(kind="grouping", why="It defines a grouping.")
            for name in find_direct_grouping_columns(spec)
            if normalise_text(name) not in reserved_keys
        }
        names = [
            name
            for name in reader.names.names
            if normalise_text(name) not in reserved_keys and name not in self._excluded
        ]
        for name in filter(reader.names.is_duplicate, names):
            problem = f"Several columns are named {quote_value(name)}."
            if not lenient:
                raise DataError(f"{problem} Rename them, or omit them with --exclude.")
            self._excluded[name] = Excluded(kind="unusable", why=problem)
        if data.score or data.decision:
            for name in filter(_is_model_output_name, names):
                self._excluded[name] = Excluded(kind="unusable", why="Its name says that it is the model's output too.")
        else:
            self._excluded |= dict.fromkeys(filter(is_protected_trait_name, names), PROTECTED_COLUMN)
        for name in names:
            if name not in self._excluded and reader.source.storage[reader.names.get_index(name)] == "opaque":
                self._excluded[name] = Excluded(kind="unusable", why="It holds objects with no text representation.")
        names = [name for name in names if name not in self._excluded]
        reader.profile_columns(names)
        for name in names:
            if reader.inference.is_high_cardinality_text(reader.names.get_index(name)):
                self._excluded[name] = _HIGH_CARDINALITY_TEXT
        self._columns: dict[str, Column] = {}
        for name in names:
            try:
                if name not in self._excluded:
                    self._columns[name] = reader.read_inferred(name, exact=False)
            except DataError as error:
                if is_identifier_name(name):
                    self._excluded[name] = _build_name_exclusion()
                elif lenient and type(error) is DataError:
                    self._excluded[name] = _UNPARSABLE
                else:
                    raise type(error)(f"{error} To omit the column, use --exclude.") from error

    def select_features(
        self, table: Relation, entity: str | None = None, cached_counts: Mapping[str, ValueCounts] | None = None
    ) -> Spec:
        """Return the spec with the features and exclusions selected on `table`. The column `entity` is excluded.

        `cached_counts` has value counts of `table` that are already known, by column SQL.
        """
        features: dict[str, Feature] = {}
        exclusions = self._find_numeric_exclusions(table) | self._find_text_exclusions(table, cached_counts or {})
        if table.has_column("in_reference"):  # A monitor tests whether a column that the reference lacks gets values.
            exclusions |= {
                name: None
                for name, column in self._columns.items()
                if exclusions.get(name) is _EMPTY and column.kind != "time"
            }
        time_columns = [
            column for column in self._columns.values() if column.kind == "time" and not exclusions.get(column.name)
        ]
        dates = DateColumns.from_table(table, time_columns, self._spec.data.time) if time_columns else None
        for name, column in self._columns.items():
            if name == entity:
                self._excluded[name] = Excluded(kind="identifier", why="Names the entity that rows belong to.")
            elif exclusion := exclusions.get(name):
                self._excluded[name] = exclusion
            elif dates and column.kind == "time":
                for suffix, feature in dates.derive_features(table, column).items():
                    features[self._generate_unique_name(f"{name}_{suffix}")] = feature
                self._excluded[name] = Excluded(
                    kind="replaced", why="A date: replaced by its hour and weekday, or an age."
                )
            else:
                features[name] = Feature(why=CHOSEN_AUTOMATICALLY)
        for name in filter(is_money_or_time_name, sorted(self.identifiers - self._spec.excluded.keys())):
            if self._excluded[name] is _LONG_DIGITS:
                continue
            if not self._lenient:
                raise DataError(
                    f"{name} has many distinct values and its name indicates amounts or times, but they cannot be "
                    "parsed as such. Use a standard format, pass --date-format, or omit the column with --exclude."
                )
            self._excluded[name] = _UNPARSABLE
        return self._spec.copy_with(features=features, excluded=self._spec.excluded | self._excluded)

    @property
    def ordering_columns(self) -> list[Column]:
        """The columns that may order the rows: dates, then serial numbers. Valid after `select_features`."""
        columns = self._columns.values()
        excluded_names = {name for name, exclusion in self._excluded.items() if exclusion is not _LONG_DIGITS}
        serial_columns = [column for column in columns if column.kind == "number" and column.name in excluded_names]
        return [column for column in columns if column.kind == "time"] + serial_columns

    @property
    def identifiers(self) -> set[str]:
        """The names of the columns excluded as identifiers."""
        return {name for name, exclusion in self._excluded.items() if exclusion.kind == "identifier"}

    def _generate_unique_name(self, name: str) -> str:
        """Return `name`, with underscores appended until it differs from every column name."""
        return self._generate_unique_name(f"{name}_") if name in self._names else name

    def _find_numeric_exclusions(self, table: Relation) -> dict[str, Excluded | None]:
        """Return, by name, the reasons to exclude non-text columns of `table`. Others are absent or map to None."""
        columns = [column for column in self._columns.values() if column.kind != "text"]
        if not columns:
            return {}
        templates = ("count({0})", "min({0})", "max({0})", build_count_sql("{0} <> floor({0})"))
        aggregates = table.fetch_aggregates(
            [template.format(column.sql) for column in columns for template in templates]
        )
        exclusions: dict[str, Excluded | None] = {}
        for index, column in enumerate(columns):
            name = column.name
            non_null_count, min_value, max_value, fractional_count = aggregates[4 * index : 4 * index + 4]
            if not non_null_count:
                exclusions[name] = _EMPTY
            elif column.kind == "number" and _is_time_column(name, min_value, max_value, self._spec.data.time):
                exclusions[name] = Excluded(kind="replaced", why="The time itself, which a model would memorise.")
            elif column.kind == "number" and not fractional_count:
                exclusions[name] = _find_integer_exclusion(table, column, non_null_count, min_value, max_value)
        return exclusions

    def _find_text_exclusions(
        self, table: Relation, cached_counts: Mapping[str, ValueCounts]
    ) -> dict[str, Excluded | None]:
        """Return, by name, the reason to exclude each text column of `table`, or None. Sets `value_counts`."""
        columns = [column for column in self._columns.values() if column.kind == "text"]
        if not columns:
            return {}
        uncounted = {column.sql: column.sql for column in columns if column.sql not in cached_counts}
        counts_by_sql = {**cached_counts, **fetch_value_counts(table, uncounted)}
        self.value_counts = {column.name: counts_by_sql[column.sql] for column in columns}
        exclusions = {name: find_text_exclusion(name, counts) for name, counts in self.value_counts.items()}
        for name, counts in self.value_counts.items():
            if counts and not exclusions[name] and has_digit_identifiers(name, counts):
                exclusions[name] = _LONG_DIGITS
        if table.has_column("entity"):
            max_entity_count = HIGH_CARDINALITY / _MIN_VALUES_PER_ENTITY
            entity_count = table.count_distinct(table.entity_column, exact_up_to=max_entity_count)
            min_distinct_count = max(_MIN_VALUES_PER_ENTITY * entity_count, _MIN_ROWS_PER_VALUE)
            for column in columns:
                has_high_cardinality = len(self.value_counts[column.name] or ()) >= min_distinct_count
                if has_high_cardinality and not exclusions[column.name] and _is_constant_per_entity(table, column):
                    exclusions[column.name] = Excluded(
                        kind="identifier", why="It tells the entities apart, as a name does."
                    )
        return exclusions


def _is_model_output_name(name: str) -> bool:
    return normalise_text(name) == "score" or bool(_MODEL_OUTPUT_SUFFIXES.intersection(split_name(name)[-1:]))


def _is_constant_per_entity(table: Relation, column: Column) -> bool:
    """Return whether `column` varies within fewer than 10% of the entities that have several rows."""
    is_varying = f"min({column.sql}) <> max({column.sql}) AS is_varying"
    entities = f"(SELECT {is_varying}, count(*) AS row_count FROM {table.sql} GROUP BY {table.entity_column})"
    varying_count, multirow_count = Relation(table.engine, entities).fetch_aggregates(
        [build_count_sql("is_varying"), build_count_sql("row_count > 1")]
    )
    return bool(varying_count < 0.1 * multirow_count)


def _is_time_column(name: str, min_value: float, max_value: float, time_column: str | None) -> bool:
    """Return whether `name` is `time_column`, or is a time-like name with Unix times or values such as 20250131."""
    ranges = [(9e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)] + [(1.99e7, 2.1e7), (1.99e13, 2.1e13)]
    is_timestamp = is_time_name(name) and any(low <= min_value and max_value <= high for low, high in ranges)
    return is_timestamp or normalise_text(name) == normalise_text(time_column or "")


def _find_integer_exclusion(
    table: Relation, column: Column, non_null_count: int, min_value: float, max_value: float
) -> Excluded | None:
    """Return the reason to exclude the integer `column` as an identifier, or None."""
    span = max_value - min_value + 1
    is_dense_or_long = 0.95 * non_null_count <= span and (
        span <= 3 * non_null_count or 1e7 <= min_value > max_value / 10
    )
    may_be_serial = non_null_count >= 20 and is_dense_or_long and not is_measure_name(column.name)
    if may_be_serial or is_possible_identifier_name(column.name) or is_customer_key_name(column.name):
        (distinct_count,) = table.fetch_aggregates([f"count(DISTINCT {column.sql})"])
        if may_be_serial and distinct_count >= 0.95 * non_null_count:
            return Excluded(kind="identifier", why="A whole number that is different on nearly every row.")
        if exclusion := _find_name_exclusion(column.name, distinct_count, non_null_count):
            return exclusion
    return _LONG_DIGITS if has_integer_identifiers(table, column, max_value) else None


def find_text_exclusion(name: str, counts: Mapping[str, int] | None) -> Excluded | None:
    """Return the reason to exclude the text column `name`, whose value counts are `counts`, or None."""
    if counts is None or len(counts) > HIGH_CARDINALITY:
        return _HIGH_CARDINALITY_TEXT
    keys = set(map(to_category_key, counts))
    row_count = sum(counts.values())
    if not row_count:
        return _EMPTY
    if len(keys) > MAX_CATEGORIES or len(keys) > max(row_count / 2, 10) or len(keys) == row_count > 4:
        return _HIGH_CARDINALITY_TEXT
    is_sparse = row_count < _MIN_ROWS_PER_VALUE * len(keys)
    if is_sparse and len(keys) > _MAX_CATEGORY_CARDINALITY and all(_CODE_PATTERN.search(key) for key in keys):
        return Excluded(kind="identifier", why="Many values, each on few rows, that all look like codes or addresses.")
    return _find_name_exclusion(name, len(keys), row_count)


def _find_name_exclusion(name: str, distinct_count: int, row_count: int) -> Excluded | None:
    """Return an exclusion if `name` indicates an identifier, or None.

    A column with many rows per value, such as a merchant ID, is a usable feature unless it is a customer key.
    """
    is_learnable = distinct_count <= MAX_CATEGORIES and row_count >= _MIN_ROWS_PER_VALUE * distinct_count
    if is_learnable and not is_customer_key_name(name):
        return None
    if is_identifier_name(name):
        is_identifier = distinct_count > 2
    else:
        has_key_name = is_possible_identifier_name(name) or is_customer_key_name(name)
        is_identifier = distinct_count > _MAX_CATEGORY_CARDINALITY and has_key_name
    return _build_name_exclusion() if is_identifier else None


def _build_name_exclusion() -> Excluded:
    return Excluded(kind="identifier", why="Its name says that it identifies something.")
