"""Profiles the formats of text columns, and infers whether each contains numbers, booleans, times or text.

The result never depends on row order. A profile of the head rows is used only where the caller can validate it
cheaply on every other row.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from faircatch.data.parsing.text_formats import (
    NUMBER_FORMATS,
    PLAIN_NUMBER_FORMATS,
    TIME_FORMATS,
    FormatProfile,
    build_format_query,
    build_is_missing_sql,
)
from faircatch.data.sources.row_filters import filter_blank_rows
from faircatch.data.sources.source import Source
from faircatch.spec.model import MAX_CATEGORIES, Data
from faircatch.sql.engine import Engine
from faircatch.sql.expressions import build_unpivot_sql
from faircatch.utils.formatting import normalise_text, to_cell_text

type Kind = Literal["number", "flag", "time", "text"]
HEAD_ROW_COUNT = 2_500
# Units that change the scale of the parsed number.
SCALING_UNITS = ("%", "clock times")
_MAX_DISTINCT_UNITS = 3
LOW_CARDINALITY = 20
# A column with more distinct text values than this is text, regardless of its other values.
HIGH_CARDINALITY = round(1.2 * MAX_CATEGORIES)
# Values in an unsupported format, such as "3 years", are categories up to this cardinality.
_MAX_UNPARSABLE_CATEGORIES = 50
_MAX_INVALID_CELLS = 4
_MAX_DISTINCT_CELLS = 32
_PARSABLE_FORMATS: dict[Kind, set[str]] = {"number": NUMBER_FORMATS - {"code"} | {"clock"}, "time": TIME_FORMATS}
_STORAGE_KINDS: dict[str, Kind] = {"flag": "flag", "time": "time", "zoned": "time", "other": "text", "opaque": "text"}


@dataclass(frozen=True)
class ColumnFormat:
    """The format with which a column was parsed in training. The `kind` "code" is text with some numeric values.

    `zoned` is whether times had a zone or an offset; it is None in models that did not record this.
    `timezone` is the zone of the features' wall-clock times; it is None for naive times in an unspecified zone.
    """

    kind: Literal[Kind, "code"]
    unit: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    zoned: bool | None = None
    timezone: str | None = None


class Origin(NamedTuple):
    """An input table of a column. `column_index` is the index in that table, and `condition` selects its rows."""

    inference: TypeInference
    column_index: int
    condition: str = "true"
    is_joined: bool = False


class _FormatSummary(NamedTuple):
    """A row of the profiling query: the aggregates of one column's cells in one format."""

    format_name: str
    cell_count: int
    distinct_count: int
    example: str
    min_unit: str | None
    max_unit: str | None
    distinct_cells: Sequence[str] | None
    unitless_count: int


class TypeInference:
    """Profiles the text columns of `source` on demand, and infers their kinds.

    `mismatch_conditions` are SQL conditions for rows that contradict a head profile; a `full_scan` has none.
    `cast_conditions` has, for each column that a plain cast parses, those of them that a strict parser makes redundant.
    `trained_formats` are a saved model's column formats, which resolve what is ambiguous in this table.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source,
        data: Data,
        trained_formats: Mapping[str, ColumnFormat],
        *,
        full_scan: bool,
    ) -> None:
        self.engine = engine
        self.source = source
        self.data = data
        self.full_scan = full_scan
        self.missing_values = [normalise_text(to_cell_text(value)) for value in data.missing]
        self.trained_formats = {
            source.names.get_index(name): column_format
            for name, column_format in trained_formats.items()
            if name in source.names
        }
        self._trained_formats_by_name = trained_formats
        self.profiles: dict[int, FormatProfile] = {}
        self.mismatch_conditions: dict[str, None] = {}
        self.cast_conditions: dict[int, list[str]] = {}
        self.relation = source.relation
        self.blank_row_count = 0
        if full_scan and source.from_sheet:
            self.relation, self.blank_row_count = filter_blank_rows(engine, source)
        self.head = f"(SELECT * FROM {self.relation} LIMIT {HEAD_ROW_COUNT})"

    def get_origins(self, index: int) -> list[Origin]:
        """Return the input tables of the column at `index`: this table, a joined table, or the members of a union."""
        if self.source.stacked:
            return [
                origin._replace(condition=f"{table.condition} AND {origin.condition}")
                for table, inference in zip(self.source.stacked, self._member_inferences, strict=True)
                if index in table.indexes
                for origin in inference.get_origins(table.indexes[index])
            ]
        for table, inference in zip(self.source.joined, self._member_inferences, strict=True):
            if index in table.indexes:
                return [Origin(inference, table.indexes[index], is_joined=True)]
        return [Origin(self, index)]

    def get_joined_origin(self, index: int) -> Origin | None:
        """Return the joined table that provides every cell of the column at `index`, or None."""
        origins = self.get_origins(index)
        if not origins or not all(origin.is_joined for origin in origins):
            return None
        origin = origins[0]
        return origin if origin.inference.source.storage[origin.column_index] == self.source.storage[index] else None

    @cached_property
    def _member_inferences(self) -> list[TypeInference]:
        """A `TypeInference` for each member of the union, or for each joined table.

        A joined table gets a full scan, since no query runs the mismatch checks on its unmatched rows.
        """
        tables = self.source.stacked or self.source.joined
        full_scan = not self.source.stacked
        return [
            TypeInference(self.engine, table.source, self.data, self._trained_formats_by_name, full_scan=full_scan)
            for table in tables
        ]

    def profile_head(self, indexes: Iterable[int]) -> None:
        """Profile the head rows of the text columns at `indexes` that have no profile yet."""
        new_indexes = [index for index in set(indexes) - self.profiles.keys() if self.source.storage[index] == "text"]
        self.profile_columns(sorted(new_indexes), complete=False)

    def profile_as_needed(self, indexes: Iterable[int]) -> None:
        """Profile the head rows of the columns at `indexes`, and all rows of those for which that is insufficient."""
        indexes = sorted(set(indexes))
        self.profile_head(indexes)
        head_indexes = [index for index in indexes if index in self.profiles and not self.profiles[index].is_complete]
        self.profile_columns([index for index in head_indexes if self._needs_full_scan(index)], complete=True)

    def profile_expecting(self, index: int, expected_formats: set[str]) -> FormatProfile:
        """Return the profile of the column at `index`, over all rows if the head is not all in `expected_formats`."""
        self.profile_as_needed([index])
        profile = self.profiles[index]
        return profile if profile.formats <= expected_formats else self.get_full_profile(index)

    def add_mismatch_check(self, index: int, condition: str) -> None:
        """Make a row that satisfies the SQL `condition` trigger a full scan, unless the column at `index` had one."""
        if not self.profiles[index].is_complete:
            self.mismatch_conditions[condition] = None

    def build_parse_failure_sql(self, index: int, parsed_alias: str) -> str:
        """Return the SQL condition that the cell at `index` is not missing, although `parsed_alias` is NULL."""
        has_value = f"NOT {build_is_missing_sql(f'c{index}', self.missing_values)}"
        return f"CASE WHEN {parsed_alias} IS NULL THEN {has_value} END"

    def get_trained_format(self, index: int) -> ColumnFormat:
        """Return the training format of the column at `index`, or the unconstrained format "code" if it has none."""
        return self.trained_formats.get(index, ColumnFormat("code"))

    def profile_columns(self, indexes: Sequence[int], *, complete: bool) -> None:
        """Profile the columns at `indexes` in one query: over all rows if `complete`, else over the head rows."""
        indexes = self._profile_joined_columns(indexes, complete=complete)
        if not indexes:
            return
        cells = build_unpivot_sql(self.relation if complete else self.head, (f"c{index}" for index in indexes))
        # Deduplicating the head saves most pattern matches; a full table may have too many distinct values for that.
        cells = f"SELECT source, cell, {'1' if complete else 'count(*)'} AS cell_count FROM {cells}"
        if not complete:
            cells += " GROUP BY 1, 2"
        classified_cells = build_format_query(f"({cells})", self.missing_values)
        distinct_cells = "NULL" if complete else f"CASE WHEN count(*) <= {_MAX_DISTINCT_CELLS} THEN array_agg(cell) END"
        unitless_count = (
            "CASE WHEN unit IS NULL AND TRY_CAST(cell AS DOUBLE) IS DISTINCT FROM 0 THEN cell_count ELSE 0 END"
        )
        summaries_by_column: dict[str, list[_FormatSummary]] = defaultdict(list)
        for column, *aggregates in self.engine.fetch_rows(
            "SELECT source, format_name, sum(cell_count), count(*), min(cell), min(unit), max(unit), "
            f"{distinct_cells}, sum({unitless_count}) FROM {classified_cells} GROUP BY 1, 2"
        ):
            summaries_by_column[column].append(_FormatSummary(*aggregates))
        for index in indexes:
            self.profiles[index] = _build_profile(summaries_by_column[f"c{index}"], is_complete=complete)

    def _profile_joined_columns(self, indexes: Sequence[int], *, complete: bool) -> list[int]:
        """Profile joined columns in their own tables, including unmatched rows. Return the remaining `indexes`."""
        origins = {index: origin for index in indexes if (origin := self.get_joined_origin(index))}
        for inference in dict.fromkeys(origin.inference for origin in origins.values()):
            origin_indexes = [origin.column_index for origin in origins.values() if origin.inference is inference]
            inference.profile_columns(origin_indexes, complete=complete)
        self.profiles |= {index: origin.inference.profiles[origin.column_index] for index, origin in origins.items()}
        return [index for index in indexes if index not in origins]

    def get_full_profile(self, index: int) -> FormatProfile:
        """Return the profile of the column at `index` over all rows, scanning the column if necessary."""
        if not self.profiles[index].is_complete:
            self.profile_columns([index], complete=True)
        return self.profiles[index]

    def infer_kind(self, index: int) -> Kind:
        """Return the kind of the column at `index`, from its storage type or, for text storage, from its profile."""
        if (storage := self.source.storage[index]) != "text":
            return _STORAGE_KINDS.get(storage, "number")
        self.profile_as_needed([index])
        if origin := self.get_joined_origin(index):
            return origin.inference.infer_kind(origin.column_index)
        formats = self.profiles[index].formats
        if formats == {"flag"}:
            return "flag"
        if "code" in formats and formats <= {"code", "whole"}:
            return "number" if self.is_long_unix_time(index) else "text"
        if formats <= NUMBER_FORMATS or formats == {"clock"}:
            return "number"
        if formats <= TIME_FORMATS or (self.data.date_format and formats <= {*TIME_FORMATS, "other_time"}):
            return "time"
        if formats == {"text"} or self.is_high_cardinality_text(index):
            return "text"
        return self._infer_mixed_kind(index)

    def is_long_unix_time(self, index: int) -> bool:
        """Return whether the column at `index` is data.time in Unix micro- or nanoseconds, which profile as "code"."""
        profile = self.profiles.get(index)
        if profile is None or self.data.date_format or profile.formats - {"whole"} != {"code"}:
            return False
        is_time_column = normalise_text(self.source.names.names[index]) == normalise_text(self.data.time or "")
        return is_time_column and not profile.examples["code"].strip().startswith("0")

    def get_unit(self, index: int) -> str | None:
        """Return the unit of the column at `index`: a currency, "%", "clock times" or None."""
        profile = self.profiles.get(index)
        if self.source.storage[index] == "duration" or (profile and profile.formats == {"clock"}):
            return "clock times"
        return min(profile.units, default=None) if profile else None

    def get_delimiters(self, index: int) -> set[str | None]:
        """Return the delimiters of the input tables of the column at `index`, with None for a non-delimited table."""
        return {origin.inference.source.delimiter for origin in self.get_origins(index)}

    def is_high_cardinality_text(self, index: int) -> bool:
        """Return whether the head of the column at `index` has more than HIGH_CARDINALITY distinct text values."""
        return index in self.profiles and self.profiles[index].distinct_counts.get("text", 0) > HIGH_CARDINALITY

    def fetch_distinct_values(self, index: int, limit: int) -> list[str]:
        """Return up to `limit` distinct non-null cells of the column at `index`."""
        rows = self.engine.fetch_rows(
            f"SELECT DISTINCT c{index} FROM {self.relation} WHERE c{index} IS NOT NULL LIMIT {limit}"
        )
        return [cell for (cell,) in rows]

    def _needs_full_scan(self, index: int) -> bool:
        """Return whether the head profile of the column at `index` is insufficient to parse the column."""
        profile = self.profiles[index]
        delimiters = self.get_delimiters(index)
        formats = profile.formats
        if self.is_high_cardinality_text(index):
            return False
        if self.full_scan or profile.units or self.get_joined_origin(index):
            return True
        if formats <= NUMBER_FORMATS and "," in (self.data.decimal, self.get_trained_format(index).decimal):
            return True
        if formats <= PLAIN_NUMBER_FORMATS:
            may_use_decimal_comma = ";" in delimiters or ("point3" in formats and bool(delimiters - {",", None}))
            # In a union, one table's decimal point does not determine another table's decimal mark.
            return may_use_decimal_comma and ("point" not in formats or len(delimiters) > 1)
        return not (formats in ({"flag"}, {"text"}) or formats <= {"iso", "zoned"})

    def _infer_mixed_kind(self, index: int) -> Kind:
        """Return the kind of most distinct values of the column at `index`. The parser then rejects the other cells.

        Counting distinct values, not rows, distinguishes amounts that are often "unknown" from text that is often 0.
        """
        profile = self.get_full_profile(index)
        row_count = profile.count_cells(profile.formats)
        for kind, parsable_formats in _PARSABLE_FORMATS.items():
            if row_count - profile.count_cells(parsable_formats) <= min(_MAX_INVALID_CELLS, row_count / 50):
                return kind
        distinct_counts = self._count_distinct_by_format(index)

        def count_distinct(formats: Iterable[str]) -> int:
            return sum(distinct_counts.get(format_name, 0) for format_name in formats)

        text_count = count_distinct(["text", "flag", "code"])
        number_count = count_distinct(_PARSABLE_FORMATS["number"])
        time_count = count_distinct(TIME_FORMATS)
        unparsable_number_count = count_distinct(["other_unit"])
        unparsable_time_count = count_distinct(["other_time"])
        non_text_count = number_count + time_count + unparsable_number_count + unparsable_time_count
        is_mostly_text = non_text_count <= text_count and 2 * profile.count_cells(TIME_FORMATS) <= row_count
        if count_distinct(["text"]) > HIGH_CARDINALITY or is_mostly_text:
            return "text"
        # Low-cardinality values such as 1, 2, "3+" are categories, unless the table is too small for them to repeat.
        if 2 * (unparsable_number_count + unparsable_time_count) > non_text_count:
            max_categories = _MAX_UNPARSABLE_CATEGORIES
        elif time_count > number_count:
            max_categories = 0
        else:
            max_categories = LOW_CARDINALITY
        cardinality = non_text_count + text_count
        is_small_table = 2 * cardinality > row_count and 2 * profile.count_cells(["text", "flag", "code"]) < row_count
        if cardinality <= max_categories and not is_small_table:
            return "text"
        return "time" if 2 * (time_count + unparsable_time_count) >= non_text_count else "number"

    def _count_distinct_by_format(self, index: int) -> Counter[str]:
        """Return, by format, the number of distinct values in the column at `index`."""
        distinct_cells = f"(SELECT DISTINCT c{index} AS cell FROM {self.relation} WHERE c{index} IS NOT NULL)"
        classified_cells = build_format_query(distinct_cells, self.missing_values)
        unit_count_sql = "count(DISTINCT CASE WHEN format_name = 'other_unit' THEN fc_remove(cell, '[-0-9.,() ]') END)"
        query = f"SELECT format_name, count(*), {unit_count_sql} FROM {classified_cells} GROUP BY 1"
        distinct_counts = Counter[str]()
        for format_name, value_count, unit_count in self.engine.fetch_rows(query):
            # Digits with many distinct affixes, such as postcodes and seat numbers, are text.
            distinct_counts["text" if unit_count > _MAX_DISTINCT_UNITS else format_name] += value_count
        return distinct_counts


def _build_profile(summaries: Sequence[_FormatSummary], *, is_complete: bool) -> FormatProfile:
    """Return the profile of a column from its per-format `summaries`, which cover all rows if `is_complete`."""
    numeric_summaries = [summary for summary in summaries if summary.format_name in NUMBER_FORMATS]
    return FormatProfile(
        counts={summary.format_name: int(summary.cell_count) for summary in summaries},
        examples={summary.format_name: summary.example for summary in summaries},
        distinct_counts={} if is_complete else {summary.format_name: summary.distinct_count for summary in summaries},
        units={unit for summary in numeric_summaries for unit in (summary.min_unit, summary.max_unit) if unit},
        unitless_count=sum(int(summary.unitless_count) for summary in numeric_summaries),
        is_complete=is_complete,
        distinct_cells=[cell for summary in summaries for cell in summary.distinct_cells or ()],
    )
