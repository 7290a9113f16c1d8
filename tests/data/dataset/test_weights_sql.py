"""Tests of the SQL that `Weights` generates for sampled and aggregated relations."""

import pytest

from faircatch.data.dataset.weights import FREQUENCY, SAMPLING_WEIGHT, Weights
from faircatch.data.queries.counts import count_by_keys
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.relation import Relation


@pytest.mark.parametrize(
    ("columns", "case_count"),
    [({}, 1), ({SAMPLING_WEIGHT: "5"}, 5), ({FREQUENCY: "7"}, 7), ({SAMPLING_WEIGHT: "5", FREQUENCY: "7"}, 35)],
)
def test_totals_multiply_every_factor(columns, case_count):
    weights = Weights(legitimate=10.0, column="w")
    with DuckDBEngine() as engine:
        table = Relation(engine, "(SELECT * FROM (VALUES (0, 2e0), (1, 3e0)) t(y, w))", ("y", "w")).derive_columns(
            columns
        )
        (total,) = table.fetch_aggregates([f"sum({weights.bind_table(table).total_sql})"])
        ((legitimate, frauds),) = count_by_keys(table, weights, [{"0 + 0": 1}])
    assert total == 23 * case_count
    assert (legitimate.rows[0], legitimate.weighted[0]) == (case_count, 20 * case_count)
    assert (frauds.weighted[0], frauds.squared[0]) == (3 * case_count, 9 * case_count)
