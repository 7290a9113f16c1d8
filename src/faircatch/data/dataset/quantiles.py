"""Exact quantiles, from cumulative counts over a column's distinct values."""

import math
from collections.abc import Sequence

from faircatch.sql.relation import Relation


def compute_quantiles(table: Relation, value: str, shares: Sequence[float], where: str = "true") -> list[float | None]:
    """Return the quantile (inverse empirical CDF) of the SQL `value` at each of `shares`, over the rows in `where`.

    A quantile is capped at the second-largest distinct value, so some rows always exceed it. It is None if all values
    are equal.
    """
    non_null = table.filter_rows(f"{where} AND {value} IS NOT NULL")
    counts = f"SELECT {value} AS v, count(*) AS n FROM {non_null.sql} GROUP BY 1"
    cumulative = f"(SELECT v, sum(n) OVER (ORDER BY v ROWS UNBOUNDED PRECEDING) AS cumulative_count FROM ({counts}))"
    (row_count,) = table.fetch_aggregates([f"count({value})"], where)
    aggregates = [
        f"min(CASE WHEN cumulative_count >= {math.ceil(share * row_count - 1e-9)} THEN v END)" for share in shares
    ]
    below_max = f"cumulative_count < {row_count}"
    *quantiles, max_quantile = Relation(table.engine, cumulative).fetch_aggregates([*aggregates, "max(v)"], below_max)
    return [max_quantile if quantile is None else quantile for quantile in quantiles]
