"""Builders of SQL fragments. Queries are written in DuckDB's dialect, and SQLGlot transpiles them for Spark.

User column names never appear in a query, because sources rename their columns c0, c1, …. User values appear only
through `format_literal`.
"""

from collections.abc import Iterable
from typing import NamedTuple

from faircatch.utils.formatting import WHITESPACE

MAX_DOUBLE = "1.7976931348623157e308"


class Macro(NamedTuple):
    """A SQL function that SQLGlot cannot translate, with a template per engine. {a} and {b} are its arguments."""

    duckdb: str
    spark: str

    def build_definition(self, name: str) -> str:
        """Return the DuckDB statement that creates this macro as `name`."""
        parameters = "a, b" if "{b}" in self.duckdb else "a"
        return f"CREATE MACRO {name}({parameters}) AS {self.duckdb.format(a='a', b='b')}"


# Spark's timestampdiff would apply the session's daylight saving even to times with no zone.
_SINCE_1970 = "CAST(CAST({} - TIMESTAMP_NTZ '1970-01-01 00:00:00' AS DECIMAL(20, 6)) AS DOUBLE)"
MACROS = {
    "fc_lower": Macro("lower({a})", "lower(translate({a}, 'İΣ', 'iσ'))"),
    "fc_matches": Macro("regexp_matches({a}, {b})", "regexp_like({a}, {b})"),
    "fc_remove": Macro("regexp_replace({a}, {b}, '', 'g')", "regexp_replace({a}, {b}, '')"),
    "fc_extract": Macro("regexp_extract({a}, {b})", "regexp_extract({a}, {b}, 0)"),
    "fc_pick": Macro("list_extract({a}, {b} + 1)", "get({a}, CAST({b} AS INT))"),
    "fc_log2": Macro("log2({a})", "log2({a})"),
    "fc_log10": Macro("log10({a})", "log10({a})"),
    "fc_sum": Macro("fsum({a})", "sum({a})"),
    "fc_quotient": Macro("{a} // {b}", "({a} DIV {b})"),
    "fc_seconds": Macro("epoch({a})", _SINCE_1970.format("CAST({a} AS TIMESTAMP_NTZ)")),
    "fc_zoned_seconds": Macro("(epoch_us(CAST({a} AS TIMESTAMPTZ)) / 1e6)", "(unix_micros({a}) / 1e6)"),
    # A zoned timestamp as text with a UTC offset. Spark's CAST returns session-local time without an offset.
    "fc_zoned_text": Macro(
        "CAST({a} AS VARCHAR)",
        "concat(CAST(TIMESTAMP_NTZ '1970-01-01 00:00:00' + "
        "make_dt_interval(0, 0, 0, 0.000001) * unix_micros({a}) AS STRING), '+00')",
    ),
    # Seconds by which the IANA zone {b} is ahead of UTC at the Unix time {a}.
    "fc_zone_offset": Macro(
        "(epoch(timezone({b}, to_timestamp(floor({a})))) - floor({a}))",
        "(unix_seconds(from_utc_timestamp(timestamp_seconds(floor({a})), {b})) - floor({a}))",
    ),
    "fc_span": Macro("to_microseconds({a})", "make_dt_interval(0, 0, 0, CAST({a} AS DECIMAL(18, 0)) / 1000000)"),
    "fc_span_seconds": Macro("epoch({a})", "CAST(CAST({a} AS DECIMAL(20, 6)) AS DOUBLE)"),
    "fc_fail": Macro("error({a})", "raise_error({a})"),
    "fc_sha256": Macro("sha256({a})", "sha2({a}, 256)"),
    "fc_parse_hex": Macro("CAST('0x' || {a} AS BIGINT)", "CAST(conv({a}, 16, 10) AS BIGINT)"),
    "fc_read_iso": Macro("epoch(TRY_CAST({a} AS TIMESTAMP))", _SINCE_1970.format("TRY_CAST({a} AS TIMESTAMP_NTZ)")),
    "fc_read_zoned": Macro(
        "(epoch_us(TRY_CAST({a} AS TIMESTAMPTZ)) / 1e6)", "(unix_micros(TRY_CAST({a} AS TIMESTAMP_LTZ)) / 1e6)"
    ),
    "fc_read_pattern": Macro(
        "(epoch_us(try_strptime({a}, {b})) / 1e6)",
        # The explicit UTC suffix overrides the session time zone.
        "(unix_micros(try_to_timestamp(concat({a}, ' Z'), concat({b}, ' X'))) / 1e6)",
    ),
    "fc_date": Macro(
        "(DATE '1970-01-01' + TRY_CAST(floor({a} / 86400) AS INTEGER))",
        "date_from_unix_date(TRY_CAST(floor({a} / 86400) AS INT))",
    ),
}


def format_literal(value: object) -> str:
    """Return `value` as an escaped SQL literal."""
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    if isinstance(value, float):
        text = repr(float(value))
        # An exponent makes it a double on both engines, where 0.1 alone is a decimal.
        return f"({text})" if "e" in text else f"({text}e0)"
    return str(value)


def format_literals(values: Iterable[object]) -> str:
    """Return `values` as comma-separated SQL literals."""
    return ", ".join(map(format_literal, values))


def build_trim_sql(text: str) -> str:
    """Return SQL for `text` without leading and trailing whitespace."""
    return f"trim({text}, {format_literal(WHITESPACE)})"


def build_nonblank_sql(text: str) -> str:
    """Return SQL for `text`, or NULL if it is only whitespace. A range test skips the slow trim for most values."""
    return f"CASE WHEN ({text} >= '!' AND {text} < '~') OR {build_trim_sql(text)} <> '' THEN {text} END"


def build_normalise_sql(text: str) -> str:
    """Return SQL for `text` trimmed and in lower case, the equivalent of `normalise_text`."""
    return f"fc_lower({build_trim_sql(text)})"


def build_finite_sql(number: str, max_magnitude: str = MAX_DOUBLE) -> str:
    """Return SQL for `number`, or NULL if its absolute value exceeds `max_magnitude`.

    NaN compares greater than every number on both engines, so one comparison excludes NaN and the infinities.
    """
    return f"CASE WHEN abs({number}) <= {max_magnitude} THEN {number} END"


def convert_utc_to_local(seconds: str, timezone: str) -> str:
    """Return SQL for the wall-clock time in `timezone` at the Unix time `seconds`, as seconds since 1970."""
    return f"({seconds} + fc_zone_offset({seconds}, {format_literal(timezone)}))"


def convert_local_to_utc(seconds: str, timezone: str) -> str:
    """Return SQL for the Unix time of the wall-clock time `seconds`. A time that occurs twice is the earlier one.

    The engines' own functions resolve that ambiguity differently, so this starts from the previous day's offset.
    """
    estimate = f"{seconds} - fc_zone_offset({seconds} - 86400, {format_literal(timezone)})"
    return f"({seconds} - fc_zone_offset({estimate}, {format_literal(timezone)}))"


def build_number_text_sql(number: str) -> str:
    """Return SQL that casts `number` to text, without a decimal point if it is an integer."""
    is_integer = f"{number} = floor({number}) AND abs({number}) < 1e18"
    return f"CASE WHEN {is_integer} THEN CAST(CAST({number} AS BIGINT) AS VARCHAR) ELSE CAST({number} AS VARCHAR) END"


def build_bin_sql(number: str, edges: Iterable[float], *, upper_inclusive: bool = True) -> str:
    """Return SQL for the bin index of `number` among the ascending `edges`, or NULL if `number` is NULL."""
    operator = "<=" if upper_inclusive else "<"
    branches = [
        f"WHEN {number} {operator} {format_literal(float(edge))} THEN {index}" for index, edge in enumerate(edges)
    ]
    return f"CASE {' '.join(branches)} WHEN {number} IS NOT NULL THEN {len(branches)} END"


def build_count_sql(condition: str) -> str:
    """Return a SQL aggregate that counts the rows that satisfy `condition`."""
    return f"count(CASE WHEN {condition} THEN 1 END)"


def build_indicator_sql(condition: str) -> str:
    """Return SQL that is 1 if `condition` is true, and 0 if it is false or NULL."""
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def build_unpivot_sql(relation: str, columns: Iterable[str]) -> str:
    """Return a FROM item with one row per non-null value of `columns`: its column name `source`, and its `cell`."""
    names = ", ".join(columns)
    return f"(SELECT {names} FROM {relation}) UNPIVOT (cell FOR source IN ({names}))"
