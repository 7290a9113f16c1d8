"""Tests of which derived columns a query computes, and whether before or after a filter."""

import pytest

from faircatch.sql.derived_column import Expression
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation


@pytest.fixture
def numbers():
    with DuckDBEngine() as engine:
        yield Relation(engine, "(SELECT unnest([1, 2, 3, 4]) AS n)", ("n",))


@pytest.mark.parametrize("text", ["a OVER b", "it's", "''", '"', "-- x", "/* x", "\\", "a\nb", "a\0b"])
def test_literal_neither_adds_nor_hides_names(text):
    expression = Expression(f"left_column || {format_literal(text)} || right_column || {format_literal(text)}")
    assert expression.names - {"chr", "0"} == {"left_column", "right_column"}
    assert not expression.is_window


@pytest.mark.parametrize("sql", ["a /* it's */ + b /* it's */", "a -- it's\n + b -- it's", '"a" + B'])
def test_comments_quotes_and_case_do_not_hide_names(sql):
    assert Expression(sql).names == {"a", "b"}


def test_query_omits_column_that_only_a_literal_names(numbers):
    table = numbers.derive_columns({"unused": "n + 1"}, {"text": "'unused OVER ()'"})
    assert table.prune_columns("text").names == ("n", "text")
    assert table.filter_rows("n > 2").columns == ("n",)


@pytest.mark.parametrize("window", ["count(*) OVER ()", "count(*) over()", "count(*)\nOVER\n()"])
def test_window_is_computed_before_filter(numbers, window):
    assert numbers.derive_columns({"total": window}).fetch_aggregates(["max(total)", "count(*)"], "n > 2") == (4, 2)


def test_transformed_column_is_read_by_later_layers(numbers):
    table = numbers.derive_columns({"code": "n + 1"}, {"doubled": "2 * code"})
    table = table.transform_column("code", lambda original: f"-{original}")
    assert table.fetch_aggregates(["min(code)", "min(doubled)"]) == (-5, -10)
