"""Maps times to calendar periods. Weeks start on Monday. Times are wall-clock times in data.timezone or UTC."""

import math
from dataclasses import dataclass

import numpy as np

from faircatch.data.parsing.columns import Column
from faircatch.errors import DataError, SpecError
from faircatch.spec.times import DAY, YEAR, format_numeric_time
from faircatch.sql.expressions import format_literal
from faircatch.utils.formatting import format_datetime

MAX_PERIODS = 1_500
_FIRST_MONDAY = 4 * DAY
_WEEKS_PER_YEAR = 52


@dataclass(frozen=True)
class Calendar:
    """A partition of `time_column` into consecutively numbered periods.

    A period spans `months` calendar months or, if `months` is 0, `length` time units counted from `origin`.
    """

    name: str
    time_column: Column
    length: float
    origin: float = 0.0
    months: int = 0

    @classmethod
    def from_period(cls, period: str, time_column: Column, origin: float) -> Calendar:
        """Return the calendar for `period`, a unit name or a number. Only a numeric `period` starts at `origin`."""
        period = period.lower()
        if time_column.kind != "time" and period.isalpha():
            raise SpecError(
                f"{time_column.name} holds numbers, not dates, so it has no {period}s. "
                "Give the period length in its units, as in --period 24."
            )
        if time_column.kind != "time":
            return cls(f"{period} of {time_column.name}", time_column, float(period), origin)
        if months := {"month": 1, "quarter": 3, "year": 12}.get(period):
            return cls(period, time_column, YEAR * months / 12, months=months)
        if days := {"day": 1, "week": 7}.get(period):
            return cls(period, time_column, days * DAY, _FIRST_MONDAY)
        return cls(f"{period} days", time_column, float(period) * DAY, origin // DAY * DAY)

    @property
    def period_sql(self) -> str:
        """The SQL expression for a row's period number."""
        if self.months:
            month_sql = "(year(fc_date(time)) - 1970) * 12 + month(fc_date(time)) - 1"
            return f"CAST(floor(({month_sql}) / {self.months}e0) AS BIGINT)"
        origin_sql = format_literal(float(self.origin))
        length_sql = format_literal(float(self.length))
        return f"CAST(floor((time - {origin_sql}) / {length_sql}) AS BIGINT)"

    @property
    def periods_per_year(self) -> float:
        """The number of periods in a year. Periods of a numeric `time_column` are assumed to be weeks."""
        return YEAR / self.length if self.time_column.kind == "time" else _WEEKS_PER_YEAR

    def get_period_number(self, time: float) -> int:
        """Return the number of the period that contains `time`."""
        if self.months:
            return int(np.datetime64(int(time // 1), "s").astype("datetime64[M]").astype(int)) // self.months
        return math.floor((time - self.origin) / self.length)

    def get_period_start(self, number: int) -> float:
        """Return the start time of period `number`."""
        if self.months:
            return float(np.datetime64(number * self.months, "M").astype("datetime64[s]").astype(int))
        return self.origin + number * self.length

    def get_period_range(self, min_time: float, max_time: float) -> range:
        """Return the period numbers from `min_time` to `max_time`. Raise DataError if they exceed `MAX_PERIODS`."""
        numbers = range(self.get_period_number(min_time), self.get_period_number(max_time) + 1)
        if numbers.stop - numbers.start > MAX_PERIODS:
            raise DataError(
                f"{self.time_column.name} runs from {self.format_time(min_time)} to {self.format_time(max_time)}, "
                f"which is over {MAX_PERIODS:,} periods. "
                "Choose a longer --period, or exclude outlier times with --where."
            )
        return numbers

    def floor_time(self, time: float) -> float:
        """Return `time` rounded down to a day or an integer, so that no single row's time is disclosed."""
        return time // DAY * DAY if self.time_column.kind == "time" else time // 1

    def format_time(self, time: float) -> str:
        """Return `time` as a date, or as a number if `time_column` is numeric."""
        return format_datetime(time) if self.time_column.kind == "time" else format_numeric_time(time).replace(",", "")
