"""SQL that decodes pandas Periods, which Arrow and Parquet store as ordinals counted from 1970."""

import re

from faircatch.data.sources.source import Storage

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_PER_UNIT = {"Y": 12, "Q": 3, "M": 1}
_MICROSECONDS_PER_UNIT = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1_000, "us": 1}
# Files written before pandas 2.2 use these names.
_UNIT_ALIASES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
# A multiple, as in 2M, does not change the ordinal.
_FREQUENCY = re.compile(r"\d*(?P<unit>[A-Za-z]+)(-(?P<anchor>[A-Z]{3}))?")


def decode_period(ordinal: str, frequency: str, *, as_time: bool) -> tuple[str, Storage]:
    """Return SQL for the period whose number is `ordinal`, and its storage, which is opaque for an unknown `frequency`.

    A period of a day or less becomes its start. A longer one becomes the label that pandas prints, such as 2025-01,
    or with `as_time` its first day.
    """
    match = _FREQUENCY.fullmatch(frequency)
    if match is None:
        return ordinal, "opaque"
    unit = _UNIT_ALIASES.get(match["unit"], match["unit"])
    anchor = match["anchor"]
    if unit in _MONTHS_PER_UNIT and anchor in (None, *_MONTHS):
        return _decode_months(ordinal, unit, anchor or "DEC", as_time=as_time)
    if unit == "W" and anchor in (None, *_WEEKDAYS):
        return _decode_week(ordinal, anchor or "SUN", as_time=as_time)
    if unit == "D":
        return _build_date(ordinal), "time"
    if unit == "B":
        # 1970-01-01 is a Thursday, three business days after a Monday.
        return _build_date(f"{ordinal} + 2 * floor(({ordinal} + 3) / 5)"), "time"
    if unit == "ns":
        return _build_timestamp(f"fc_quotient({ordinal}, 1000)"), "time"
    if unit in _MICROSECONDS_PER_UNIT:
        return _build_timestamp(f"{ordinal} * {_MICROSECONDS_PER_UNIT[unit]}"), "time"
    return ordinal, "opaque"


def _decode_months(ordinal: str, unit: str, last_month: str, *, as_time: bool) -> tuple[str, Storage]:
    """Decode a year, a quarter or a month. A fiscal year ends in `last_month`, and is numbered by that month's year."""
    month_count = _MONTHS_PER_UNIT[unit]
    if as_time:
        first_month = f"({ordinal} * {month_count} + ({_MONTHS.index(last_month) - 11}))"
        year, month = _split_ordinal(first_month, 12)
        return f"make_date({year}, {month}, 1)", "time"
    year, period_number = _split_ordinal(ordinal, 12 // month_count)
    label = f"CAST({year} AS VARCHAR)"
    if unit == "Q":
        label += f" || 'Q' || CAST({period_number} AS VARCHAR)"
    elif unit == "M":
        label += f" || '-' || lpad(CAST({period_number} AS VARCHAR), 2, '0')"
    return label, "text"


def _decode_week(ordinal: str, last_weekday: str, *, as_time: bool) -> tuple[str, Storage]:
    """Decode the week `ordinal` that ends on `last_weekday`, as a start/end label or with `as_time` its first day."""
    # Week 0 of the weeks that end on a Sunday starts on 1969-12-22.
    first_day = f"{ordinal} * 7 - {10 - _WEEKDAYS.index(last_weekday)}"
    start = _build_date(first_day)
    if as_time:
        return start, "time"
    end = _build_date(f"{first_day} + 6")
    return f"CAST({start} AS VARCHAR) || '/' || CAST({end} AS VARCHAR)", "text"


def _split_ordinal(ordinal: str, periods_per_year: int) -> tuple[str, str]:
    """Return SQL for the year of `ordinal`, and for its number within that year, from 1."""
    elapsed_years = f"floor({ordinal} / {periods_per_year})"
    return (
        f"CAST(1970 + {elapsed_years} AS INTEGER)",
        f"CAST({ordinal} - {periods_per_year} * {elapsed_years} + 1 AS INTEGER)",
    )


def _build_date(days: str) -> str:
    return f"(DATE '1970-01-01' + CAST({days} AS INTEGER))"


def _build_timestamp(microseconds: str) -> str:
    return f"(TIMESTAMP '1970-01-01 00:00:00' + fc_span({microseconds}))"
