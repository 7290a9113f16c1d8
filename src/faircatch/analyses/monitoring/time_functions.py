"""Identifies features that the time determines, such as a month's name. They always drift, so they are not tested."""

import re

import numpy as np

from faircatch.models.scorer import ScoredRows
from faircatch.spec.name_heuristics import split_name
from faircatch.spec.times import DAY
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats

_MIN_SAMPLE_SIZE = 30
_MAX_TIME_CORRELATION = 0.95
# Upper bounds on the variation between consecutive rows, as fractions of its expectation in a random order.
_MAX_STEP_VARIATION = 0.25
_MAX_SMOOTH_VARIATION = 0.02
_CALENDAR_NAME_PATTERN = re.compile(
    "((tx|txn|trans|transaction|event|created)_)?(year|quarter|month|week|day|weekday|date)(_of_(year|month|week))?"
)
_CALENDAR_UNIT_MONTHS = (1, 3, 6, 12)


def has_calendar_name(name: str) -> bool:
    """Return whether `name` is that of a calendar unit, such as txn_month."""
    return bool(_CALENDAR_NAME_PATTERN.fullmatch("_".join(split_name(name))))


def is_function_of_time(rows: ScoredRows, column: str, values: Floats, times: Floats, *, is_text: bool) -> bool:
    """Return whether `column` is a trend, a step function or a smooth function of the time in the reference of `rows`.

    `values` and `times` are a sample of its non-null rows. With `is_text`, the values are unordered codes.
    """
    if len(values) <= _MIN_SAMPLE_SIZE or not np.ptp(values) or not np.ptp(times):
        return False
    if not is_text and abs(np.corrcoef(values, times)[0, 1]) > _MAX_TIME_CORRELATION:
        return True
    _, codes, counts = np.unique(values[np.argsort(times, kind="stable")], return_inverse=True, return_counts=True)
    change_count = np.count_nonzero(np.diff(codes))
    expected_change_count = len(codes) - (counts**2).sum() / len(codes)
    is_step = change_count < _MAX_STEP_VARIATION * expected_change_count
    if _has_dates(rows):  # More frequent steps are the runs of one customer's rows.
        is_step &= change_count <= np.ptp(times) / DAY + 1
    is_smooth = not is_text and np.mean(np.diff(codes) ** 2) < _MAX_SMOOTH_VARIATION * 2 * codes.var()
    # The sample's order within one time is not random, so ties are checked on all the reference rows.
    return bool(is_step or is_smooth) and not _has_conflicting_values(rows.table.filter_rows("in_reference"), column)


def is_calendar_label(rows: ScoredRows, column: str, values: Floats) -> bool:
    """Return whether `column` is constant in the reference sample `values` because it names a longer calendar unit.

    It must then have exactly one value, not used before, in each month, quarter, half-year or year of `rows`.
    """
    if not (len(values) and not np.ptp(values) and _has_dates(rows)):
        return False
    month_sql = "year(fc_date(time)) * 12 + month(fc_date(time)) - 1"
    months = rows.table.fetch_grouped([month_sql], [f"min({column})", f"max({column})"], f"{column} IS NOT NULL")
    value_count = len({value for _, *bounds in months for value in bounds})
    for unit_months in _CALENDAR_UNIT_MONTHS:
        pairs = {(month // unit_months, value) for month, *bounds in months for value in bounds}
        if 1 < value_count == len(pairs) == len({unit for unit, _ in pairs}):
            return True
    return False


def _has_dates(rows: ScoredRows) -> bool:
    return rows.dataset.time is not None and rows.dataset.time.kind == "time"


def _has_conflicting_values(table: Relation, column: str) -> bool:
    """Return whether `column` has several values at any one time of `table`."""
    by_time = f"(SELECT min({column}) <> max({column}) AS has_conflict FROM {table.sql} GROUP BY time)"
    return Relation(table.engine, by_time).has_rows("has_conflict")
