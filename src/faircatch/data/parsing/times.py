"""Builds the SQL that parses a text column as seconds since 1970, and infers the column's date format."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from faircatch.data.parsing.text_formats import (
    DATE_PART_PATTERN,
    ISO_PATTERN,
    LENIENT_ZONED_PATTERN,
    TIME_FORMATS,
    ZONED_PATTERN,
    FormatProfile,
    build_is_missing_sql,
)
from faircatch.data.parsing.type_inference import TypeInference
from faircatch.errors import DataError
from faircatch.sql.engine import Engine
from faircatch.sql.expressions import convert_local_to_utc, convert_utc_to_local, format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, quote_value

_YEAR_1000_SECONDS = "-3.06e10"
_TIME_OF_DAY_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f")
_FIELD_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DATE_FORMATS = [order.replace("/", separator) for separator in "/-." for order in _FIELD_ORDERS]
_DATE_FORMATS += ["%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]


@dataclass(frozen=True)
class ParsedTimes:
    """A parsed time column. `sql` evaluates to Unix times for zoned values, and to wall-clock times for naive ones.

    `zoned` is None for a column with no values or with both kinds; the SQL `is_zoned` then distinguishes them.
    `date_format` is set if the order of day, month and year had to be inferred.
    """

    sql: str
    zoned: bool | None
    is_zoned: str = "false"
    date_format: str | None = None

    def convert_zone(self, seconds: str, source_zone: str, target_zone: str) -> str:
        """Return SQL for the parsed column `seconds` in `target_zone`. Naive values are local to `source_zone`."""
        from_zoned = convert_utc_to_local(seconds, target_zone) if target_zone != "UTC" else seconds
        from_naive = seconds
        if source_zone != target_zone:
            from_naive = convert_local_to_utc(seconds, source_zone)
            from_naive = convert_utc_to_local(from_naive, target_zone) if target_zone != "UTC" else from_naive
        if self.zoned is None:
            return f"CASE WHEN {self.is_zoned} THEN {from_zoned} ELSE {from_naive} END"
        return from_zoned if self.zoned else from_naive


def parse_times(inference: TypeInference, index: int) -> ParsedTimes:
    """Return the SQL and zone awareness of the text column at `index`. Raise DataError for unparsable values."""
    name = inference.source.names.names[index]
    text = f"trim(c{index})"
    declared_format = inference.data.date_format
    profile = inference.profile_expecting(index, {"iso", "zoned"})
    has_zone_directive = any(directive in (declared_format or "") for directive in ("%z", "%Z"))
    if len(profile.formats) != 1 or has_zone_directive or (declared_format and "zoned" in profile.formats):
        profile = inference.get_full_profile(index)
    inferred_format = None
    if declared_format is None:
        profile.require_formats(name, TIME_FORMATS, "dates")
        if "date" in profile.formats:
            dates = _fetch_date_parts(inference, index)
            inferred_format = _infer_date_format(name, dates, inference.get_trained_format(index).date_format)
    date_format = declared_format or inferred_format
    zoned_formats = profile.formats - {"iso"} if has_zone_directive else profile.formats & {"zoned"}
    naive_formats = profile.formats - zoned_formats
    # A later row with the other zone awareness becomes NULL, which restarts the job with a full scan.
    seconds = _build_time_sql(
        inference.engine, text, date_format, parses_iso=bool(naive_formats), parses_offsets=bool(zoned_formats)
    )
    if profile.is_complete:
        is_invalid = f"({seconds}) IS NULL AND NOT {build_is_missing_sql(f'c{index}', inference.missing_values)}"
        table = Relation(inference.engine, inference.relation)
        invalid_count, example = table.fetch_aggregates(["count(*)", f"min(c{index})"], is_invalid)
        if invalid_count:
            raise DataError(
                f"{name}: {format_count(invalid_count, 'value')} cannot be read as dates in the format "
                f"{date_format or '%Y-%m-%d'} (such as {quote_value(example)}). "
                "Correct them, give --date-format, or list them under data.missing."
            )
    if zoned_formats and naive_formats:
        _validate_mixed_times(inference, index, profile, zoned_formats)
    elif profile.formats:
        return ParsedTimes(seconds, bool(zoned_formats), date_format=inferred_format)
    is_zoned = f"fc_matches({text}, {format_literal(LENIENT_ZONED_PATTERN)})"
    if has_zone_directive:
        is_zoned = f"NOT fc_matches({text}, {format_literal(ISO_PATTERN)})"
    return ParsedTimes(seconds, None, is_zoned, inferred_format)


def _fetch_date_parts(inference: TypeInference, index: int) -> list[str]:
    """Return the distinct date parts in the column at `index`, including a joined column's unmatched rows."""
    if origin := inference.get_joined_origin(index):
        return _fetch_date_parts(origin.inference, origin.column_index)
    pattern = format_literal(DATE_PART_PATTERN)
    query = f"SELECT DISTINCT fc_extract(trim(c{index}), {pattern}) FROM {inference.relation} LIMIT 100000"
    return [date_part for (date_part,) in inference.engine.fetch_rows(query) if date_part]


def _validate_mixed_times(
    inference: TypeInference, index: int, profile: FormatProfile, zoned_formats: set[str]
) -> None:
    """Raise DataError for the column at `index`, which has both zoned and naive times, unless data.timezone is set."""
    trained_format = inference.get_trained_format(index)
    predates_zones = trained_format.kind == "time" and trained_format.zoned is None
    if inference.data.timezone or (predates_zones and not inference.source.stacked):
        return
    zoned_count = profile.count_cells(zoned_formats)
    naive_count = profile.count_cells(profile.formats - zoned_formats)
    scope = ", counting the rows of --history or --reference" if inference.source.stacked else ""
    raise DataError(
        f"{inference.source.names.names[index]} has {format_count(zoned_count, 'time')} with a zone or offset and "
        f"{naive_count:,} without{scope}. Specify the zone of those without, as in "
        "--timezone Africa/Accra (data.timezone), or use one format."
    )


def _build_time_sql(
    engine: Engine, text: str, date_format: str | None, *, parses_iso: bool, parses_offsets: bool
) -> str:
    """Return SQL that parses `text` as seconds since 1970: as ISO 8601 where enabled, else with `date_format`."""
    fallback = "NULL"
    if date_format is not None:
        suffixes = [""] if "%M" in date_format else _TIME_OF_DAY_FORMATS
        candidates = (engine.build_strptime_sql(text, date_format + suffix) for suffix in suffixes)
        fallback = f"coalesce({', '.join(candidates)})"
        fallback = f"nullif(greatest({fallback}, {_YEAR_1000_SECONDS}), {_YEAR_1000_SECONDS})"
    sql_by_pattern = {}
    if not (date_format and date_format.startswith("%Y-%d")):
        sql_by_pattern[ISO_PATTERN] = f"fc_read_iso({text})" if parses_iso else "CAST(NULL AS DOUBLE)"
    if parses_offsets:
        sql_by_pattern[ZONED_PATTERN] = f"fc_read_zoned({text})"
        sql_by_pattern[LENIENT_ZONED_PATTERN] = f"fc_read_zoned({_build_canonical_zone_sql(text)})"
    branches = " ".join(
        f"WHEN fc_matches({text}, {format_literal(pattern)}) THEN {sql}" for pattern, sql in sql_by_pattern.items()
    )
    return f"CASE {branches} ELSE {fallback} END" if branches else fallback


def _build_canonical_zone_sql(text: str) -> str:
    """Return SQL that rewrites `text`, a match of LENIENT_ZONED_PATTERN, so that it matches ZONED_PATTERN."""
    return (
        f"replace(replace(replace(replace(replace({text}, 'GMT', 'Z'), 'UTC', 'Z'), ' Z', 'Z'), ' +', '+'), ' -', '-')"
    )


def _infer_date_format(name: str, dates: Collection[str], preferred_format: str | None = None) -> str:
    """Return the only format that parses all `dates`, or raise DataError. `preferred_format` breaks a tie."""
    candidates = [date_format for date_format in _DATE_FORMATS if _parse_dates(dates, date_format)]
    if (candidates and all("%b" in date_format.lower() for date_format in candidates)) or len(candidates) == 1:
        return candidates[0]
    if preferred_format in candidates:
        return str(preferred_format)
    problem = (
        "is ambiguous: it may be day first or month first"
        if candidates
        else "and the other dates match no single format"
    )
    choices = " or ".join(f'--date-format "{date_format}"' for date_format in candidates[:3] or _FIELD_ORDERS[:1])
    raise DataError(f"{name}: the date {quote_value(min(dates))} {problem}. Specify the format, as in {choices}.")


def _parse_dates(dates: Iterable[str], date_format: str) -> list[datetime]:
    """Return `dates` parsed with `date_format`, or an empty list if any of them fails to parse."""
    try:
        return [datetime.strptime(date, date_format) for date in dates]
    except ValueError:
        return []
