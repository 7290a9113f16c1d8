"""Indexes the periods of a monitor run: the reference periods, followed by the monitored periods."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from faircatch.analyses.calendar import Calendar
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.label_maturity import LabelMaturity
from faircatch.spec.times import DAY
from faircatch.stats.intervals import Ints, Mask

# Rates vary by hour and weekday, so a period is comparable with the reference only if this fraction is observed.
_MIN_COMPLETE_FRACTION = 0.95
type _Span = tuple[float, float]


@dataclass(frozen=True)
class Schedule:
    """The reference and monitored periods, indexed consecutively. A period that `since` splits has two indices.

    `edge_gaps` is the median time in a reference period before its first row, and after its last row.
    """

    calendar: Calendar
    reference_span: _Span
    monitored_span: _Span
    maturity: LabelMaturity
    edge_gaps: _Span

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Schedule:
        """Return the schedule of `dataset`, which must have a time column and both reference and monitored rows."""
        time_column = dataset.time
        maturity = dataset.maturity
        assert time_column is not None and maturity is not None
        time_ranges = sorted(dataset.table.fetch_grouped(["in_reference"], ["min(time)", "max(time)"]))
        (_, min_time, max_time), (_, reference_start, reference_end) = time_ranges
        start = min_time if maturity.since is None else maturity.since
        end = maturity.as_of if dataset.spec.data.as_of else max_time
        calendar = Calendar.from_period(dataset.spec.data.period or "week", time_column, start)
        calendar.get_period_range(reference_start, reference_end)  # Rejects too many periods before the query.
        periods = dataset.table.fetch_grouped([calendar.period_sql], ["min(time)", "max(time)"], "in_reference")
        edge_gaps = [
            (first_time - calendar.get_period_start(number), calendar.get_period_start(number + 1) - last_time)
            for number, first_time, last_time in periods
        ]
        leading_gap, trailing_gap = np.quantile(edge_gaps, 0.5, axis=0, method="lower")
        return cls(calendar, (reference_start, reference_end), (start, end), maturity, (leading_gap, trailing_gap))

    @cached_property
    def weekdays(self) -> Ints | None:
        """The weekday of each period, or None unless periods are one day long."""
        is_daily = self.calendar.time_column.kind == "time" and self.calendar.length == DAY
        return np.concatenate(self._period_numbers) % 7 if is_daily else None

    @cached_property
    def _period_numbers(self) -> tuple[range, range]:
        reference_numbers = self.calendar.get_period_range(*self.reference_span)
        monitored_numbers = self.calendar.get_period_range(*self.monitored_span)
        return reference_numbers, monitored_numbers

    @property
    def reference_count(self) -> int:
        """The number of reference periods."""
        return len(self._period_numbers[0])

    @cached_property
    def period_starts(self) -> list[str]:
        """The formatted start time of each period."""
        return [
            self.calendar.format_time(self.calendar.get_period_start(number))
            for numbers in self._period_numbers
            for number in numbers
        ]

    @property
    def period_index_sql(self) -> str:
        """The SQL expression for a row's period index."""
        reference_numbers, monitored_numbers = self._period_numbers
        monitored_offset = monitored_numbers.start - self.reference_count
        offset_sql = f"CASE WHEN in_reference THEN ({reference_numbers.start}) ELSE ({monitored_offset}) END"
        return f"CAST({self.calendar.period_sql} - {offset_sql} AS SMALLINT)"

    @cached_property
    def is_complete(self) -> Mask:
        """Whether each period is observed for at least `_MIN_COMPLETE_FRACTION` of its length."""
        return self._find_complete_periods(np.inf)

    @cached_property
    def is_comparable(self) -> Mask:
        """Whether each period is used in the tests that do not need labels."""
        return self._ensure_reference(self.is_complete)

    @cached_property
    def is_comparable_and_final(self) -> Mask:
        """Whether each period is comparable when only the rows with mature labels are counted."""
        return self._ensure_reference(self._find_complete_periods(self.maturity.final_until))

    def get_monitored_start(self, period_index: int) -> str:
        """Return the formatted start time of `period_index`, counted from the first monitored period."""
        return self.period_starts[self.reference_count + period_index]

    @cached_property
    def monitored_indexes(self) -> dict[str, int]:
        """The index of each monitored period, counted from the first, by its formatted start time."""
        return {start: index for index, start in enumerate(self.period_starts[self.reference_count :])}

    def _find_complete_periods(self, cutoff_time: float) -> Mask:
        """Return a mask of the periods that are complete when rows after `cutoff_time` are ignored."""
        masks = []
        for (start, end), numbers in zip((self.reference_span, self.monitored_span), self._period_numbers, strict=True):
            edges = np.array([self.calendar.get_period_start(number) for number in (*numbers, numbers.stop)])
            observed_length = np.minimum(edges[1:], min(end, cutoff_time) + self.edge_gaps[1])
            observed_length -= np.maximum(edges[:-1], start - self.edge_gaps[0])
            masks.append(observed_length >= _MIN_COMPLETE_FRACTION * np.diff(edges))
        return np.concatenate(masks)

    def _ensure_reference(self, is_complete: Mask) -> Mask:
        """Return `is_complete`, with every reference period set if it selects none of them."""
        if is_complete[: self.reference_count].any():
            return is_complete
        return is_complete | (np.arange(len(is_complete)) < self.reference_count)
