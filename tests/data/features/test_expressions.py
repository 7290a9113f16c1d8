"""Translation of feature expressions."""

import pytest
from loading import build_feature_spec, build_table, load_table

from faircatch import FaircatchError

ROWS = build_table(x=[200, -2.7, 0], n=[1, 2, 3], s=["Ab", " ab", None], d=["2024-01-31 10:30:00", "1969-12-31", None])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("n / x", [0.005, 2 / -2.7, None]),
        ("n / 3.0", [1 / 3, 2 / 3, 1]),
        ("n // 2 + n % 2", [1, 1, 2]),
        ("n % 0", [None] * 3),
        ("ln(x) > 5", [1, None, None]),
        ("log10(x / 2)", [2, None, None]),
        ("sqrt(x * 2)", [20, None, 0]),
        ("exp(x * 10) > 0 AND x = 200", [1, 0, 0]),
        ("pow(10, x)", [None, 10**-2.7, 1]),
        ("x::int", [200, -3, 0]),
        ("round(n / 2)", [1, 1, 2]),
        ("greatest(x, n, NULL)", [200, 2, 3]),
        ("x > '1000'", [0, 0, 0]),
        ("x NOT BETWEEN -3 AND 0", [1, 0, 0]),
        ("n NOT IN (1, '2')", [0, 0, 1]),
        ("s = 'AB'", [1, 1, None]),
        ("s NOT LIKE 'a%'", [0, 0, None]),
        ("s IS NOT NULL", [1, 1, 0]),
        ("length(s || 'c')", [3, 3, None]),
        ("CASE s WHEN 'ab' THEN n ELSE -1 END", [1, 2, -1]),
        ("hour(d)", [10, 0, None]),
        ("isodow(d)", [3, 3, None]),
        ("year(d)", [2024, 1969, None]),
        ("date_diff('day', d, '2024-02-01') = 1", [1, 0, None]),
        ("d + INTERVAL 1 DAY > '2024-02-01'", [1, 0, None]),
    ],
)
def test_expression_evaluates_to_expected_values(sql, expected):
    assert load_table(ROWS, build_feature_spec(f=sql)).features["f"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("x; select 2", "not one SQL expression"),
        ("(SELECT 1)", "subqueries"),
        ("x IN (SELECT * FROM 'other.csv')", "subqueries"),
        ("COLUMNS('.*')", "column patterns"),
        ("y.abs()", "method calls"),
        ("materialized_0", 'No column "materialized_0"'),
        ("c0", 'No column "c0"'),
        ("read_text('other.csv')", "not allowed"),
        ("getenv('HOME')", "not allowed"),
        ("random()", "not allowed"),
        ("hash(x)", "not allowed"),
        ("concat_ws('-', s, s)", "not allowed"),
        ("x BETWEEN SYMMETRIC 1 AND 0", "lower bound first"),
        ("log(x)", "ln.x. or log10"),
        ("substr(s, 0, 1)", "whole numbers from 1"),
        ("date_diff('month', d, d)", "fixed length"),
        ("d + 1", "INTERVAL 1 DAY"),
        ("s + 1", "not numbers"),
        ("sum(x)", "needs a window"),
    ],
)
def test_invalid_or_disallowed_expression_is_rejected(sql, message):
    with pytest.raises(FaircatchError, match=message):
        load_table(ROWS, build_feature_spec(f=sql))
