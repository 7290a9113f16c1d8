"""The range of the scores that a group-blind model was fitted on, and the check that new scores share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scipy.special import bdtr

from faircatch.errors import DataError
from faircatch.models.scale import ScoreScale
from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_exact

# The upper bounds of common score scales.
_SCALE_MAXIMA = (1, 10, 100, 1_000)
_ROUNDING_TOLERANCE = 1e-6
_SIGNIFICANCE_LEVEL = 1e-6
_MAX_LOG_ODDS_ABOVE_THRESHOLD = 30


@dataclass(frozen=True)
class ScoreRange:
    """The range of the fitted scores: from `low`, which is None if unknown, to `high`.

    `shares_within` holds, for each of `_SCALE_MAXIMA`, an upper estimate of the share of scores up to that maximum.
    """

    low: float | None
    high: float
    shares_within: Sequence[float] = (1.0,) * len(_SCALE_MAXIMA)

    @classmethod
    def from_table(cls, table: Relation, score: str, scale: ScoreScale) -> Self:
        """Return the range of the column `score` of `table`, widened and rounded to disclose no row's score."""
        if scale.are_probabilities:
            return cls(0.0, 1.0)
        counts = [build_count_sql(_build_within_sql(score, maximum)) for maximum in _SCALE_MAXIMA]
        by_label = table.fetch_grouped(["y"], [f"min({score})", f"max({score})", f"count({score})", *counts])
        _, minima, maxima, row_counts, *counts_within = zip(*by_label, strict=True)
        margin = (max(maxima) - min(minima)) / 2 or 1.0
        unit = 10 ** math.floor(math.log10(margin))
        low = math.floor((min(minima) - margin) / unit) * unit
        high = math.ceil((max(maxima) + margin) / unit) * unit
        # A batch may hold rows of one label only.
        shares = [
            round(max(count / max(row_count, 1) for count, row_count in zip(counts, row_counts, strict=True)), 3)
            for counts in counts_within
        ]
        return cls(max(low, 0.0) if min(minima) >= 0 else low, high, shares)

    @classmethod
    def from_threshold(cls, scale: ScoreScale, threshold: float, alert_rate: float) -> Self:
        """Return the range that `scale`, `threshold` and `alert_rate` imply. Format version 2 stores no range."""
        if scale.are_probabilities:
            return cls(0.0, 1.0)
        shares = [1 - alert_rate if threshold > 1.5 * maximum else 1.0 for maximum in _SCALE_MAXIMA]
        # If [0, 1] spans few log-odds, the fitted scores were spread well beyond it.
        if scale.slope < 3:
            shares[0] = min(shares[0], 0.9)
        return cls(None, threshold + _MAX_LOG_ODDS_ABOVE_THRESHOLD / scale.slope, shares)

    def require_same_scale(self, table: Relation, score: str, name: str) -> None:
        """Raise DataError if the column `score` of `table`, which the user calls `name`, is on another scale."""
        is_outside = f"{score} > {format_literal(self.high + _ROUNDING_TOLERANCE)}"
        if self.low is not None:
            is_outside += f" OR {score} < {format_literal(self.low - _ROUNDING_TOLERANCE)}"
        conditions = [is_outside, *(_build_within_sql(score, maximum) for maximum in _SCALE_MAXIMA)]
        aggregates = [f"count({score})", *map(build_count_sql, conditions)]
        row_count, outside_count, *counts_within = table.fetch_aggregates(aggregates)
        problem = None
        if self._has_too_many_outside(outside_count, row_count):
            problem = f"{outside_count:,} of its {row_count:,} values are {self._describe_outside()}"
        for maximum, fitted_share, count in zip(_SCALE_MAXIMA, self.shares_within, counts_within, strict=True):
            if problem is None and _is_compressed(table, score, row_count, row_count - count, fitted_share):
                interval = f"between {_get_minimum(maximum):,} and {maximum:,}"
                problem = f"{count:,} of its {row_count:,} values are {interval}, and the fitted scores exceeded that"
        if problem:
            raise DataError(
                f"{name} is not on the scale of the scores that the group-blind model was fitted on: {problem}. "
                "Convert it to that scale, or audit these scores with --remedy group-blind to fit a new model."
            )

    @property
    def _is_unit_interval(self) -> bool:
        return (self.low, self.high) == (0, 1)

    def _has_too_many_outside(self, outside_count: int, row_count: int) -> bool:
        if self._is_unit_interval:
            # When fraud is rare, few percentages exceed 1.
            return outside_count >= max(2, 0.001 * row_count) or outside_count == row_count > 0
        return outside_count >= max(3, 0.01 * row_count)

    def _describe_outside(self) -> str:
        if self._is_unit_interval:
            return "outside 0 to 1, and it was fitted on probabilities"
        bounds = [("below", self.low), ("above", self.high)]
        return " or ".join(
            f"{side} {format_exact(float(f'{bound:.4g}'))}" for side, bound in bounds if bound is not None
        )


def _build_within_sql(score: str, maximum: int) -> str:
    return f"{score} BETWEEN {_get_minimum(maximum)} AND {maximum}"


def _get_minimum(maximum: int) -> int:
    """Return the lower end of the interval up to `maximum`. All but [0, 1] are symmetric, so as to hold log-odds."""
    return 0 if maximum == 1 else -maximum


def _is_compressed(table: Relation, score: str, row_count: int, outside_count: int, fitted_share: float) -> bool:
    """Return whether `outside_count` is implausibly low for an interval that held `fitted_share` of the scores."""
    if 20 * outside_count >= (1 - fitted_share) * row_count:
        return False
    # Equal scores are not independent evidence, and the square root allows for a batch of low-risk rows.
    (distinct_count,) = table.fetch_aggregates([f"count(DISTINCT {score})"])
    outside_probability = 1 - math.sqrt(max(fitted_share, 0.001))
    scaled_outside_count = outside_count * distinct_count // row_count
    return bool(bdtr(scaled_outside_count, distinct_count, outside_probability) < _SIGNIFICANCE_LEVEL)
