"""Requests that share a scan get the same rows as separate queries."""

import pytest

from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.relation import Relation
from faircatch.sql.shared_scan import SharedScan


@pytest.fixture
def table():
    with DuckDBEngine() as engine:
        query = "SELECT n, n % 2 AS parity, nullif(n % 3, 0) AS remainder FROM range(12) t(n)"
        yield Relation(engine, engine.materialize_query(query), ("n", "parity", "remainder"))


def test_pending_requests_run_in_one_query(table, monkeypatch):
    queries = []
    fetch_rows = table.engine.fetch_rows
    monkeypatch.setattr(table.engine, "fetch_rows", lambda sql: queries.append(sql) or fetch_rows(sql))
    scan = SharedScan(table)
    fetch_by_parity = scan.request_aggregates([["parity"], []], ["count(*)"], ["max(n)"])
    fetch_by_remainder = scan.request_aggregates([["remainder"]], ["sum(n)", "count(*)"])
    assert set(fetch_by_remainder()[0]) == {(None, 18, 4), (1, 22, 4), (2, 26, 4)}
    assert list(map(set, fetch_by_parity())) == [{(0, 6, 10), (1, 6, 11)}, {(12, 11)}]
    assert len(queries) == 1


def test_request_after_scan_does_not_change_earlier_result(table):
    scan = SharedScan(table)
    fetch_counts = scan.request_aggregates([["parity"]], ["count(*)"])
    assert set(fetch_counts()[0]) == {(0, 6), (1, 6)}
    assert set(scan.request_aggregates([["parity"]], ["sum(n)"])()[0]) == {(0, 30), (1, 36)}
    assert len(fetch_counts()) == 1
