import numpy as np
import pytest

from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.engine import Engine

ROW_COUNT = 70_000


@pytest.mark.parametrize("compute_histograms", [Engine.compute_histograms, DuckDBEngine.compute_histograms])
@pytest.mark.parametrize("weight", [None, "w"])
def test_histograms_match_bincount(compute_histograms, weight):
    relation = f"(SELECT n % 7 AS a, floor(n / 9000) AS b, 0.5e0 + n % 3 AS w FROM range({ROW_COUNT}) t(n))"
    with DuckDBEngine() as engine:
        histograms = compute_histograms(engine, relation, ["a", "b"], 10, weight)
    indexes = np.arange(ROW_COUNT)
    weights = 0.5 + indexes % 3 if weight else None
    np.testing.assert_array_equal(
        histograms, [np.bincount(bins, weights, 10) for bins in (indexes % 7, indexes // 9000)]
    )
