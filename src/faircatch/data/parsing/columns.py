"""Parses the requested columns as numbers, times or text. All cell parsing goes through `ColumnReader`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from faircatch.data.parsing.numbers import build_number_sql
from faircatch.data.parsing.scan_planning import Scan, apply_typed_reader
from faircatch.data.parsing.schema_validation import validate_trained_kind, validate_zone_awareness
from faircatch.data.parsing.text_formats import (
    DEFAULT_MISSING_VALUES,
    NON_TEXT_PATTERN,
    NON_TEXT_PREFILTER,
    build_normalised_key_sql,
)
from faircatch.data.parsing.times import ParsedTimes, parse_times
from faircatch.data.parsing.type_inference import LOW_CARDINALITY, SCALING_UNITS, ColumnFormat, Kind, TypeInference
from faircatch.data.sources.row_filters import build_header_predicates
from faircatch.data.sources.typed_csv import is_float
from faircatch.errors import DataError
from faircatch.sql.engine import build_type_guard_sql
from faircatch.sql.expressions import (
    build_finite_sql,
    build_nonblank_sql,
    build_normalise_sql,
    build_number_text_sql,
    build_trim_sql,
    format_literal,
    format_literals,
)
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, normalise_text

_NUMERIC_STORAGE_TYPES = ("integer", "decimal", "float", "float32")
# Floats too large to be exact, as Excel, Python and Java write them: 4.1E+15, 4e+18, 9100000000000000.0 and 4.1E18.
_ROUNDED_KEY = "^([0-9]([.,][0-9]+)?[eE][+][0-9]{2}|9(0[1-9]|[1-9][0-9])[0-9]{13}[.]0|[0-9][.][0-9]+E[1-9][0-9])$"
# By float type, the bound above which not every integer is representable.
_MAX_EXACT_INTEGER = {"float": 2**53, "float32": 2**24}


@dataclass(frozen=True)
class Column:
    """A parsed column: its source `name`, its SQL alias and its kind.

    `unguarded` is the alias of a numeric column before its infinities and missing-value sentinels become NULL.
    Times are wall-clock seconds since 1970 in `timezone`, and `instant` is then the alias of their Unix times. With no
    `timezone`, zoned times are in UTC and naive ones are not converted.
    """

    name: str
    sql: str
    kind: Kind
    unguarded: str | None = None
    timezone: str | None = None
    instant: str | None = None


class ColumnReader:
    """Registers each requested column, so that `build_relation` parses them all in one scan.

    In every method, `needed_by` names the consumer of the column for error messages.
    """

    def __init__(self, inference: TypeInference) -> None:
        self.inference = inference
        self.engine = inference.engine
        self.source = inference.source
        self.names = inference.source.names
        self.columns: dict[str, Column] = {}
        self._parsed_sql: dict[str, str] = {}
        self._converted_sql: dict[str, str] = {}
        self._local_times: dict[int, Column] = {}
        self._formats: dict[int, ColumnFormat] = {}
        self._unseen_text_sql: list[str] = []
        declared_text_indexes = [self.names.get_index(name) for name in inference.data.text if name in self.names]
        inference.profile_as_needed(inference.trained_formats)
        self._kinds: dict[int, Kind] = dict.fromkeys(declared_text_indexes, "text")
        self._kinds |= {index: validate_trained_kind(inference, index) for index in inference.trained_formats}

    @property
    def feature_timezone(self) -> str | None:
        """The time zone of the features: the training zone if the model has time inputs, else data.timezone."""
        zones = [trained.timezone for trained in self.inference.trained_formats.values() if trained.kind == "time"]
        return next(filter(None, zones), None) if zones else self.inference.data.timezone

    def profile_columns(self, names: Iterable[str], *, head_only: bool = False) -> None:
        """Profile the columns `names` in one batched query. `head_only` prevents a full scan."""
        indexes = [self.names.get_index(name) for name in names if name in self.names]
        if head_only:
            self.inference.profile_head(indexes)
        else:
            self.inference.profile_as_needed(indexes)

    def infer_kind(self, name: str, needed_by: str = "") -> Kind:
        """Return the declared, trained or inferred kind of the column `name`, without registering the column."""
        index = self.names.get_index(name, needed_by)
        if index not in self._kinds:
            self._kinds[index] = self.inference.infer_kind(index)
            if self._kinds[index] == "text" and index in self.inference.profiles:
                self._add_unseen_text_check(index)
        return self._kinds[index]

    def should_group_as_text(self, name: str, *, listed_in_spec: bool) -> bool:
        """Return whether groups should use the text of the numeric column `name`.

        10% and 06:00 are clearer group names than 0.1 and 21600, and a double would merge long integer codes.
        `listed_in_spec` waives the cardinality limit for percentages and times of day.
        """
        index = self.names.get_index(name)
        if self.source.storage[index] == "integer":
            is_long_code = f"abs(CAST(c{index} AS DOUBLE)) >= 1e15"
            return Relation(self.engine, self.inference.relation).has_rows(is_long_code)
        if self.inference.get_unit(index) not in SCALING_UNITS:
            return False
        if listed_in_spec:
            return True
        return len(self.inference.fetch_distinct_values(index, LOW_CARDINALITY + 1)) <= LOW_CARDINALITY

    def read_inferred(self, name: str, needed_by: str = "", *, exact: bool = True) -> Column:
        """Return the column `name`, parsed as its inferred kind. `exact` is passed to `read_number`."""
        kind = self.infer_kind(name, needed_by)
        if kind == "text":
            return self.read_text(name)
        if kind == "time":
            return self.read_time(name)
        column = self.read_number(name, exact=exact)
        index = self.names.get_index(name)
        if (
            kind == "number"
            and column.unguarded
            and index in self.inference.profiles
            and not self.inference.profiles[index].get_decimal_marks()
        ):
            has_leading_zero = f"CASE WHEN c{index} < '0:' THEN ltrim(c{index}) BETWEEN '00' AND '0:' END"
            self.inference.add_mismatch_check(index, f"{has_leading_zero} OR p{index} >= 1e15")
        return column

    def get_format(self, name: str) -> ColumnFormat:
        """Return the format with which the column `name` was parsed."""
        index = self.names.get_index(name)
        parsed_format = self._formats.get(index)
        if parsed_format and self._kinds.get(index, parsed_format.kind) == parsed_format.kind:
            return parsed_format
        profile = self.inference.profiles.get(index)
        is_plain_text = profile and profile.formats == {"text"} and index not in self._formats
        return ColumnFormat("text" if is_plain_text else "code")

    def read_as_stored(self, name: str, needed_by: str = "") -> Column:
        """Return the column `name` with the cheapest lossless parsing, for values that are only tested for equality."""
        storage = self.source.storage[self.names.get_index(name, needed_by)]
        return self.read_number(name) if storage in ("integer", "float") else self.read_text(name)

    def read_text(self, name: str, needed_by: str = "") -> Column:
        """Return the column `name` as text, with NULL for blank cells and for the values in data.missing."""
        index = self.names.get_index(name, needed_by)
        self.source.check_readable(index)
        cell = f"c{index}"
        storage = self.source.storage[index]
        text = f"CAST({cell} AS VARCHAR)"
        if storage == "text":
            text = cell
        elif storage == "decimal":
            text = f"fc_remove({text}, '[.]?0+$')"
        elif storage in _MAX_EXACT_INTEGER:
            text = build_number_text_sql(f"({build_finite_sql(self._build_double_sql(index, exact=True))})")
        if self.inference.missing_values:
            missing_literals = format_literals(["", *self.inference.missing_values])
            sql = f"CASE WHEN {build_normalise_sql(text)} NOT IN ({missing_literals}) THEN {text} END"
        else:
            sql = build_nonblank_sql(text)
        return self._register_column(Column(self.names.names[index], f"s{index}", "text"), sql)

    def read_key(self, name: str, needed_by: str = "", *, check_rounding: bool = True) -> str:
        """Return SQL for the identifier column `name` as text. `check_rounding` rejects keys rounded as floats.

        Case is preserved, since two customers' keys may differ only in case.
        """
        text = self.read_text(name, needed_by).sql
        index = self.names.get_index(name)
        storage = self.source.storage[index]
        if check_rounding and storage in _MAX_EXACT_INTEGER:
            self._reject_rounded_keys(index, f"abs(c{index}) BETWEEN {_MAX_EXACT_INTEGER[storage]} AND 1e300")
        if storage != "text":
            return text
        if check_rounding:
            may_be_float = f"contains(c{index}, '.') OR contains(c{index}, '+')"
            is_float = f"fc_matches(c{index}, {format_literal(_ROUNDED_KEY)})"
            self._reject_rounded_keys(index, f"CASE WHEN {may_be_float} THEN {is_float} ELSE false END")
        return build_normalised_key_sql(text, f"{text} LIKE '%.0'")

    def read_number(self, name: str, needed_by: str = "", *, exact: bool = True) -> Column:
        """Return the column `name` as doubles. `exact` preserves the decimal digits of float32 and decimal values.

        Only a model input may disable `exact`, since the model rounds it to 32 bits again.
        """
        index = self.names.get_index(name, needed_by)
        name = self.names.names[index]
        storage = self.source.storage[index]
        if f"n{index}" in self.columns and not (exact and storage in _NUMERIC_STORAGE_TYPES):
            return self.columns[f"n{index}"]
        decimal_mark = None
        if storage in (*_NUMERIC_STORAGE_TYPES, "flag"):
            sql = self._build_double_sql(index, exact=exact)
        elif storage == "duration":
            sql = f"fc_span_seconds(c{index})"
        elif storage == "text":
            sql, decimal_mark = build_number_sql(self.inference, index)
            if self.inference.is_long_unix_time(index):
                # With no `unguarded` column, outputs preserve the text: a double would round nanoseconds.
                self._formats[index] = ColumnFormat("number")
                return self._register_column(Column(name, f"n{index}", "number"), self._build_guard_sql(f"({sql})"))
            self._add_parse_failure_check(index, f"p{index}")
        else:
            raise DataError(f"{name} does not contain numbers, which {needed_by or 'the audit'} requires.")
        profile = self.inference.profiles.get(index)
        kind: Kind = "flag" if storage == "flag" or (profile and profile.formats == {"flag"}) else "number"
        self._formats[index] = ColumnFormat(kind, self.inference.get_unit(index), decimal_mark)
        return self._register_column(Column(name, f"n{index}", kind, f"p{index}"), sql)

    def read_time(self, name: str, needed_by: str = "") -> Column:
        """Return the column `name` as seconds since 1970, in the training time zone if it has one."""
        index = self.names.get_index(name, needed_by)
        if f"t{index}" in self.columns:
            return self.columns[f"t{index}"]
        storage = self.source.storage[index]
        column = Column(self.names.names[index], f"t{index}", "time")
        if storage in ("time", "zoned"):
            macro = "fc_seconds" if storage == "time" else "fc_zoned_seconds"
            times = ParsedTimes(build_finite_sql(f"{macro}(c{index})", "1e12"), zoned=storage == "zoned")
        elif storage == "text":
            times = parse_times(self.inference, index)
            self._add_parse_failure_check(index, f"w{index}" if self.inference.data.timezone else column.sql)
        else:
            raise DataError(f"{column.name} does not contain dates, which {needed_by or 'the audit'} requires.")
        validate_zone_awareness(self.inference, index, times.zoned)
        timezone = self.inference.data.timezone
        inferred_format = ColumnFormat("time", zoned=times.zoned, timezone=timezone or ("UTC" if times.zoned else None))
        trained_format = self.inference.get_trained_format(index)
        base_format = trained_format if trained_format.kind == "time" else inferred_format
        self._formats[index] = replace(base_format, date_format=times.date_format)
        if timezone is None:
            return self._register_column(column, times.sql)
        return self._add_converted_times(index, times, timezone, trained_format.timezone or timezone)

    def read_time_infinity(self, name: str) -> str | None:
        """Return SQL for an extreme sentinel time where the column `name` is infinite, or None if it never is."""
        index = self.names.get_index(name)
        if index not in self.source.infinite_indexes:
            return None
        self._parsed_sql[f"infinity{index}"] = f"CASE WHEN isinf(c{index}) THEN if(c{index} > 'epoch', 1e18, -1e18) END"
        return f"infinity{index}"

    def read_local_time(self, name: str, needed_by: str = "") -> Column:
        """Return the column `name` in data.timezone. `read_time` differs for a model trained in another zone."""
        column = self.read_time(name, needed_by)
        return self._local_times.get(self.names.get_index(name), column)

    def _add_converted_times(self, index: int, times: ParsedTimes, timezone: str, feature_timezone: str) -> Column:
        """Add the column at `index` in UTC and in both zones, and return the one in `feature_timezone`."""
        parsed_alias = f"w{index}"
        column = Column(self.names.names[index], f"t{index}", "time", timezone=feature_timezone, instant=f"u{index}")
        self._parsed_sql[parsed_alias] = times.sql
        self._converted_sql[f"u{index}"] = times.convert_zone(parsed_alias, timezone, "UTC")
        self._converted_sql[column.sql] = times.convert_zone(parsed_alias, timezone, feature_timezone)
        if feature_timezone != timezone:
            self._local_times[index] = replace(column, sql=f"l{index}", timezone=timezone)
            self._converted_sql[f"l{index}"] = times.convert_zone(parsed_alias, timezone, timezone)
        return self.columns.setdefault(column.sql, column)

    def build_relation(self, extra_columns: Mapping[str, str] | None = None, *, head_only: bool = False) -> Relation:
        """Return a relation of every registered column, plus `extra_columns` (SQL by alias).

        With `head_only`, it has only the head rows and no type mismatch checks.
        """
        scan = Scan(self.inference.head, self._parsed_sql)
        if not head_only:
            scan = Scan(self.inference.relation, self._parsed_sql, self._build_mismatch_conditions())
            scan = apply_typed_reader(scan, self.inference, (extra_columns or {}).values())
        parsed = Relation(self.engine, scan.relation).derive_columns(scan.parsed_sql)
        if scan.conditions:
            has_mismatch = " OR ".join(f"({condition})" for condition in scan.conditions)
            parsed = parsed.filter_rows(build_type_guard_sql(has_mismatch))
        extra_projections = [f"{sql} AS {alias}" for alias, sql in (extra_columns or {}).items()]
        aliases = [*self._parsed_sql, *self._converted_sql]
        converted = parsed.derive_columns(self._converted_sql)
        query = f"(SELECT {', '.join([*aliases, *extra_projections])} FROM {converted.sql})"
        guarded_sql = {
            alias: self._build_guard_sql(column.unguarded) for alias, column in self.columns.items() if column.unguarded
        }
        return Relation(self.engine, query, (*aliases, *(extra_columns or ()))).derive_columns(guarded_sql)

    def build_row_hash_sql(self) -> str:
        """Return SQL for a hash of every column of a row, using the parsed value of each registered column."""
        aliases_by_index = {int(alias[1:]): alias for alias in self._parsed_sql if alias[1:].isdecimal()}
        # Spark cannot hash maps and variants.
        cells = (
            f"CAST(c{index} AS VARCHAR)" if storage == "other" else f"c{index}"
            for index, storage in enumerate(self.source.storage)
        )
        return self.engine.build_hash_sql([aliases_by_index.get(index, cell) for index, cell in enumerate(cells)])

    def _register_column(self, column: Column, sql: str) -> Column:
        self._parsed_sql[column.unguarded or column.sql] = sql
        return self.columns.setdefault(column.sql, column)

    def _build_guard_sql(self, number: str) -> str:
        """Return SQL for `number` with NULL for non-finite values and for the numeric sentinels in data.missing."""
        sentinels = []
        for value in self.inference.missing_values:
            with suppress(ValueError):
                if abs(float(value)) < float("inf"):
                    sentinels.append(float(value))
        if not sentinels:
            return build_finite_sql(number)
        return f"CASE WHEN {number} NOT IN ({format_literals(sentinels)}) THEN {build_finite_sql(number)} END"

    def _build_mismatch_conditions(self) -> list[str]:
        """Return the SQL conditions under which a row contradicts the types inferred from the head rows."""
        conditions = list(self.inference.mismatch_conditions)
        if self._unseen_text_sql:  # One match for all columns, since the long pattern is slow to compile.
            has_unseen_text = f"coalesce({', '.join(self._unseen_text_sql)}, NULL) IS NOT NULL"
            lines = f"concat_ws(chr(10), {', '.join(self._unseen_text_sql)})"
            pattern = format_literal(NON_TEXT_PATTERN)
            conditions.append(f"CASE WHEN {has_unseen_text} THEN fc_matches({lines}, {pattern}) END")
        if self.source.from_sheet and not self.inference.full_scan and self._parsed_sql:
            conditions.append(" AND ".join(f"{alias} IS NULL" for alias in self._parsed_sql))
            indexes = sorted({self.names.get_index(column.name) for column in self.columns.values()})
            header_predicates = build_header_predicates(self.source, indexes)
            if len(header_predicates) > 1 and not self._has_unparsable_name():
                # The last columns are tested, since a repeated header may begin with a byte-order mark.
                conditions.append(" AND ".join(header_predicates[-2:]))
        return conditions

    def _has_unparsable_name(self) -> bool:
        """Return whether the name of a column of plain numbers would be a parse failure, as in a repeated header."""
        missing_values = {*DEFAULT_MISSING_VALUES, *self.inference.missing_values}
        names = (normalise_text(self.names.raw_names[index]) for index in self.inference.cast_conditions)
        return any(name not in missing_values and not is_float(name) for name in names)

    def _add_parse_failure_check(self, index: int, parsed_alias: str) -> None:
        """Add a mismatch check for non-missing cells of the column at `index` for which `parsed_alias` is NULL."""
        self.inference.add_mismatch_check(index, self.inference.build_parse_failure_sql(index, parsed_alias))

    def _add_unseen_text_check(self, index: int) -> None:
        """Add a mismatch check for numbers or times in the column at `index`, whose head has low-cardinality text."""
        profile = self.inference.profiles[index]
        if profile.is_complete or self.inference.is_high_cardinality_text(index):
            return
        cell = f"c{index}"
        conditions = []
        if profile.distinct_cells:
            conditions.append(f"{self.engine.build_lookup_sql(cell, dict.fromkeys(profile.distinct_cells, 1))} IS NULL")
        if len(profile.distinct_cells) < sum(profile.distinct_counts.values()):
            conditions.append(f"fc_matches({cell}, {format_literal(NON_TEXT_PREFILTER)})")
        self._unseen_text_sql.append(f"CASE WHEN {' AND '.join(conditions)} THEN {build_trim_sql(cell)} END")

    def _reject_rounded_keys(self, index: int, is_rounded: str) -> None:
        """Raise DataError if a row satisfies the SQL `is_rounded`. Without a full scan, add it as a mismatch check."""
        if not self.inference.full_scan:
            self.inference.mismatch_conditions[is_rounded] = None
            return
        (rounded_count,) = Relation(self.engine, self.inference.relation).fetch_aggregates(["count(*)"], is_rounded)
        if rounded_count:
            raise DataError(
                f"{self.names.names[index]}: {format_count(rounded_count, 'key')} were rounded, as floats or to forms "
                "like 4.1E+15, so different keys may have collided. Export the column as text."
            )

    def _build_double_sql(self, index: int, *, exact: bool) -> str:
        """Return SQL that casts the column at `index` to DOUBLE.

        With `exact` the cast goes through text, so that a float32 0.7 equals the 0.7 of a threshold or a bin edge.
        """
        if exact and self.source.storage[index] in ("float32", "decimal"):
            return f"CAST(CAST(c{index} AS VARCHAR) AS DOUBLE)"
        return f"CAST(c{index} AS DOUBLE)"
