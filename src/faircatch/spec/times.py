"""Parses timestamps, ages and periods. Dates become Unix seconds; numeric time columns keep their units."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cache

from faircatch.errors import SpecError
from faircatch.utils.formatting import format_exact, quote_value, suggest_match, to_cell_text

HOUR = 3_600
DAY = 86_400
WEEK = 604_800
YEAR = 31_557_600
CALENDAR_UNITS = ("day", "week", "month", "quarter", "year")
# Unix times in nanoseconds have 19 digits.
_NUMBER_PATTERN = r"\d{1,19}(?:\.\d+)?"
# Files in the tz database directory that are not zones.
_PSEUDO_ZONES = {"localtime", "posixrules", "Factory"}
_AGE_PATTERN = re.compile(rf"({_NUMBER_PATTERN}) ?(h|d|w|hours?|days?|weeks?)?", re.I)
_SECONDS_PER_UNIT = {"h": HOUR, "d": DAY, "w": WEEK}


def format_time_option(value: object) -> object:
    """Return a duration, date, number or string `value` as text. Other types are returned unchanged."""
    if isinstance(value, timedelta):
        return f"{to_cell_text(value / timedelta(days=1))}d"
    if isinstance(value, date):
        return value.isoformat()
    return to_cell_text(value) if isinstance(value, str | int | float) else value


def is_age(text: str) -> bool:
    """Return whether `text` is a number with an optional unit of hours, days or weeks."""
    return bool(_AGE_PATTERN.fullmatch(text))


def is_period(text: str) -> bool:
    """Return whether `text` is a calendar unit or a positive number."""
    return text.lower() in CALENDAR_UNITS or bool(re.fullmatch(_NUMBER_PATTERN, text) and float(text))


def parse_age(text: str, time_column: str, *, is_datetime: bool) -> float:
    """Return the age `text` in seconds if `is_datetime`, and otherwise in the units of `time_column`."""
    ((number, unit),) = _AGE_PATTERN.findall(text)
    if float(number) and bool(unit) != is_datetime:
        advice = (
            "dates, so give a unit, as in 60d, 8w or 36h" if is_datetime else "numbers, so give a number with no unit"
        )
        raise SpecError(f"maturity is {quote_value(text)}, but {time_column} holds {advice}.")
    return float(number) * _SECONDS_PER_UNIT.get(unit[:1].lower(), 1)


def parse_timestamp(
    text: str, option: str, time_column: str, *, is_datetime: bool, timezone: str | None = None
) -> float:
    """Return the number in `text` or, if `is_datetime`, its Unix time. A time with no offset is local to `timezone`."""
    try:
        if not is_datetime:
            return float(re.findall(rf"^-?{_NUMBER_PATTERN}$", text)[0])
        if text.lower() == "now":
            return time.time()
        timestamp = datetime.fromisoformat(text)
    except (ValueError, IndexError) as error:
        advice = "dates, so write one as 2026-07-01 or 2026-07-01T09:30" if is_datetime else "numbers, so give a number"
        raise SpecError(f"{option} is {quote_value(text)}, but {time_column} holds {advice}.") from error
    return convert_to_unix_time(timestamp, timezone)


def format_numeric_time(value: float) -> str:
    """Return `value` with thousands separators and no exponent, which Unix microseconds would otherwise get."""
    return f"{int(Decimal(str(value))):,}" if abs(value) >= 1e15 else format_exact(value)


def convert_to_unix_time(timestamp: datetime, timezone: str | None) -> float:
    """Return the Unix time of `timestamp`. If it is naive, it is local to `timezone`, or to UTC if that is None."""
    return timestamp.replace(tzinfo=timestamp.tzinfo or _load_zone(timezone)).timestamp()


def convert_to_local_time(unix_time: float, timezone: str | None) -> float:
    """Return the wall-clock time in `timezone` at `unix_time`, as seconds since 1970."""
    if timezone is None:
        return unix_time
    return datetime.fromtimestamp(unix_time, _load_zone(timezone)).replace(tzinfo=UTC).timestamp()


@cache
def validate_timezone(name: str) -> None:
    """Raise ValueError unless `name` is an IANA time zone name."""
    from zoneinfo import available_timezones

    names = available_timezones() - _PSEUDO_ZONES
    if name not in names:
        suggestion = suggest_match(name, sorted(names))
        raise ValueError(
            f"unknown timezone {quote_value(name)}.{suggestion} Give an IANA name, such as Africa/Accra or UTC"
        )


def _load_zone(timezone: str | None) -> tzinfo:
    if timezone is None:
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(timezone)
