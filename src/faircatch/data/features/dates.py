"""Selects the event time among a table's date columns, and derives features from each date column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from faircatch.data.parsing.columns import Column, ColumnReader
from faircatch.spec.model import Feature
from faircatch.spec.names import quote_name
from faircatch.spec.times import DAY, YEAR
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import normalise_text

# A date column that spans at least this many years contains birth dates, not event times.
_MIN_BIRTH_SPAN_YEARS = 20
_MIN_NON_NULL_FRACTION = 0.9
# Thresholds on the dispersion of daily fraud counts relative to the binomial, and on the F-ratio between weekdays.
_MIN_OVERDISPERSION = 2.0
_MIN_WEEKDAY_F_RATIO = 3.0


@dataclass(frozen=True)
class DateColumns:
    """A table's event time column, and the span in years of each date column by name.

    `event` is the spec's time column, or else the mostly non-null date column with the shortest span.
    """

    event: Column | None
    years_spanned: Mapping[str, float]

    @classmethod
    def from_table(cls, table: Relation, columns: Sequence[Column], time: str | None) -> DateColumns:
        """Return the event column and the spans of the date `columns` of `table`. `time` is the spec's data.time."""
        span_sql = [f"(max({column.sql}) - min({column.sql})) / {YEAR}" for column in columns]
        count_sql = [f"count({column.sql})" for column in columns]
        row_count, *aggregates = table.fetch_aggregates(["count(*)", *span_sql, *count_sql])
        years_spanned = {column.name: span or 0.0 for column, span in zip(columns, aggregates, strict=False)}
        dense_columns = [
            column
            for column, non_null_count in zip(columns, aggregates[len(columns) :], strict=True)
            if non_null_count >= _MIN_NON_NULL_FRACTION * row_count
        ]
        candidates = [column for column in columns if normalise_text(column.name) == normalise_text(time or "")]
        if not candidates:
            candidates = [column for column in dense_columns if years_spanned[column.name] < _MIN_BIRTH_SPAN_YEARS]
        # A constant date is the export date, so it ranks last.
        event = min(candidates, key=lambda column: years_spanned[column.name] or math.inf, default=None)
        return cls(event, years_spanned)

    def build_age_sql(self, name: str) -> str:
        """Return spec SQL for the years from the column `name` to `event`, or for its year if there is no `event`."""
        return _build_years_sql(name, self.event.name if self.event else None)

    def is_birth_date(self, name: str) -> bool:
        """Return whether the column `name` spans at least _MIN_BIRTH_SPAN_YEARS and is not `event`."""
        return self.years_spanned[name] >= _MIN_BIRTH_SPAN_YEARS and (self.event is None or self.event.name != name)

    def derive_features(self, table: Relation, column: Column) -> dict[str, Feature]:
        """Return the features of the date `column` by name suffix. Day and month are omitted: a model overfits them."""
        name = column.name
        if self.event is None:
            return {"year": Feature(sql=self.build_age_sql(name), why=f"The year of {name}.")}
        if column != self.event:
            return {"age": Feature(sql=self.build_age_sql(name), why=f"Years from {name} to {self.event.name}.")}
        features = {}
        if table.has_rows(f"{column.sql} % {DAY} <> 0"):
            reason = f"Hour of the day ({column.timezone or 'UTC'}), from {name}."
            features["hour"] = Feature(sql=f"hour({quote_name(name)})", why=reason)
        if not _is_weekday_effect_spurious(table, column):
            features["weekday"] = Feature(sql=f"isodow({quote_name(name)})", why=f"Day of the week, from {name}.")
        return features


def _build_years_sql(name: str, event: str | None) -> str:
    """Return spec SQL for the years from the column `name` to the column `event`, or for its year if that is None."""
    if event is None:
        return f"1970 + epoch({quote_name(name)}) / {YEAR}"
    return f"(epoch({quote_name(event)}) - epoch({quote_name(name)})) / {YEAR}"


def build_whole_years_sql(name: str, event: str | None) -> str:
    """Return spec SQL for the years from the column `name` to `event` (or for its year), rounded down."""
    return f"floor({_build_years_sql(name, event)})"


def scan_date_columns(reader: ColumnReader, time: str | None) -> DateColumns:
    """Return the date columns of `reader` before the table is loaded, with an extra scan. `time` is data.time."""
    names = [name for name in reader.names.names if not reader.names.is_duplicate(name)]
    reader.profile_columns(names)
    columns = [reader.read_time(name) for name in names if reader.infer_kind(name) == "time"]
    return DateColumns.from_table(reader.build_relation(), columns, time)


def _is_weekday_effect_spurious(table: Relation, column: Column) -> bool:
    """Return whether fraud counts per day of `column` are overdispersed enough to explain the weekday differences."""
    if not table.has_column("y"):
        return False
    daily_totals = table.fetch_grouped(
        [f"floor({column.sql} / {DAY})"], ["count(*)", "sum(y)"], f"{column.sql} IS NOT NULL"
    )
    if len(daily_totals) <= 14:
        return False
    days, row_counts, fraud_counts = np.array(sorted(daily_totals), float).T
    weekdays = (days % 7).astype(int)
    overall_rate = fraud_counts.sum() / row_counts.sum()
    weekday_rates = np.bincount(weekdays, fraud_counts) / np.maximum(np.bincount(weekdays, row_counts), 1)
    expected_rates = weekday_rates[weekdays]
    within_variance = ((fraud_counts - row_counts * expected_rates) ** 2 / row_counts).sum() / (len(daily_totals) - 7)
    between_variance = (row_counts * (expected_rates - overall_rate) ** 2).sum() / 6
    is_overdispersed = within_variance > _MIN_OVERDISPERSION * overall_rate * (1 - overall_rate)
    return bool(is_overdispersed and between_variance < _MIN_WEEKDAY_F_RATIO * within_variance)
