"""Finds a top band of scores with almost one label value, if it starts too abruptly to be due to a precise model."""

import math
from typing import NamedTuple

import numpy as np

from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats

# By overwritten label, the largest share of rows with the other one. True labels are often almost all frauds.
MAX_EXCEPTION_SHARES = (0.05, 0.005)
_MAX_EXCEPTION_COUNT = 2_000
# Just below a band with exceptions, their label has at least this share of the rows.
_MIN_SHARE_BELOW_BAND = 0.2
# The rows of the other label, from the band down, that measure its share and the density of scores.
_SHARE_ROW_COUNT = 20
_DENSITY_ROW_COUNT = 100
# The rows of the other label that the band would hold at their share just below it.
_MIN_EXPECTED_COUNT = 20
# A precise model's legitimate rows become rare gradually, so the odds of fraud rise by more just below its band.
_MAX_ODDS_RATIO = 3
_MIN_Z_SCORE = 3


class UniformBand(NamedTuple):
    """The rows with a score above `threshold`, which almost all have `label`."""

    threshold: float
    label: int


class _OtherScores(NamedTuple):
    """The descending distinct `scores` of the label that a band lacks.

    `other_counts` and `row_counts` count that label's rows and all rows above a score (row 0), and from it up (row 1).
    """

    scores: Floats
    other_counts: Floats
    row_counts: Floats

    def count_window(self, start: int, min_other_count: int) -> tuple[float, float, float]:
        """Return the last score, other-label count and row count of `min_other_count` such rows from index `start`."""
        end = int(np.searchsorted(self.other_counts[1, :-1], self.other_counts[0, start] + min_other_count))
        other_count, row_count = (counts[1, end] - counts[0, start] for counts in (self.other_counts, self.row_counts))
        return float(self.scores[end]), other_count, row_count


def find_uniform_band(table: Relation, score: str) -> UniformBand | None:
    """Return the top band of the column `score` of `table` whose labels seem to have been overwritten, or None."""
    table = table.filter_rows(f"y IS NOT NULL AND {score} IS NOT NULL")
    top_rows = table.engine.fetch_rows(f"{table.build_select(score, 'y')} ORDER BY 1 DESC, 2 LIMIT {_SHARE_ROW_COUNT}")
    label = int(2 * sum(row[1] for row in top_rows) > len(top_rows))
    others = _count_other_scores(table, score, 1 - label)
    if others is None:
        return None
    start = _find_band_end(others, MAX_EXCEPTION_SHARES[label])
    threshold = float(others.scores[start])
    _, nearby_other_count, nearby_count = others.count_window(start, _SHARE_ROW_COUNT)
    band_count = others.row_counts[0, start]
    if label == 1 and start:  # A precise model's exceptions are near the threshold, so only the rows below them count.
        band_count -= others.row_counts[1, start - 1]
    expected_count = band_count * nearby_other_count / nearby_count
    if nearby_other_count < _SHARE_ROW_COUNT or expected_count < _MIN_EXPECTED_COUNT:
        return None
    if label == 0:
        return UniformBand(threshold, label)
    window_start, window_other_count, window_count = others.count_window(start, _DENSITY_ROW_COUNT)
    count_below = window_count - window_other_count
    if nearby_count / nearby_other_count - 1 > _MAX_ODDS_RATIO * count_below / window_other_count:
        return None
    in_window = f"{score} > {format_literal(threshold)} AND {score} <= {format_literal(2 * threshold - window_start)}"
    (count_above,) = table.fetch_aggregates(["count(*)"], f"y = 1 AND {in_window}")
    # Overwriting labels makes the density of frauds jump at the threshold. Without it, only legitimate rows end there.
    is_continuous = abs(count_above - count_below) <= _MIN_Z_SCORE * math.sqrt(count_above + count_below)
    return None if is_continuous else UniformBand(threshold, label)


def _count_other_scores(table: Relation, score: str, other_label: int) -> _OtherScores | None:
    """Return the highest values of `score` among the rows of `table` with `other_label`, or None if there are none."""
    is_other = f"y = {other_label}"
    limit = _MAX_EXCEPTION_COUNT + _DENSITY_ROW_COUNT
    top_sql = f"{table.filter_rows(is_other).build_select(f'{score} AS s')} ORDER BY 1 DESC LIMIT {limit}"
    ((min_score,),) = table.engine.fetch_rows(f"SELECT min(s) FROM ({top_sql})")
    if min_score is None:
        return None
    counts_sql = table.filter_rows(f"{score} >= {format_literal(min_score)}").build_select(
        f"{score} AS s", f"{build_count_sql(is_other)} AS other_count", "count(*) AS row_count"
    )
    totals_sql = f"SELECT *, sum(row_count) OVER (ORDER BY s DESC) AS total FROM ({counts_sql} GROUP BY 1)"
    results = table.engine.fetch_rows(f"SELECT * FROM ({totals_sql}) WHERE other_count > 0 ORDER BY s DESC")
    scores, other_counts, row_counts, totals = np.array(results, float).T
    other_totals = other_counts.cumsum()
    return _OtherScores(
        scores, np.array([other_totals - other_counts, other_totals]), np.array([totals - row_counts, totals])
    )


def _find_band_end(others: _OtherScores, max_share: float) -> int:
    """Return the index in `others` at which their share jumps from under `max_share` to far above it, or else 0."""
    # A CUSUM test: the change point is the maximum before the first significant drop.
    sums = _MIN_SHARE_BELOW_BAND / 2 * others.row_counts[0] - others.other_counts[0]
    has_dropped = np.maximum.accumulate(sums) - sums >= _SHARE_ROW_COUNT / 2
    index = int(np.argmax(sums[: np.append(has_dropped, True).argmax()]))
    _, other_count, row_count = others.count_window(index, _SHARE_ROW_COUNT)
    is_uniform = others.other_counts[0, index] <= max_share * others.row_counts[0, index]
    return index if is_uniform and other_count >= max(_MIN_SHARE_BELOW_BAND * row_count, _SHARE_ROW_COUNT) else 0
