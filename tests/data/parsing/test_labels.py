"""Parsing of the label column."""

import pytest
from loading import load_table, write_file

from faircatch import DataError


def load_labels(directory, cells, **options):
    return load_table(write_file(directory, "x,y\n" + "".join(f"1,{cell}\n" for cell in cells)), **options)


def test_unlabelled_row_is_excluded(tmp_path):
    summary = load_labels(tmp_path, [1, 0, 1, "", 0]).data
    assert (summary.frauds, summary.rows, summary.rows_left_out) == (2, 4, 1)
    assert [(entry.reason, entry.rows) for entry in summary.left_out] == [("no label", 1)]


@pytest.mark.parametrize("cells", ["TRUE false", "Yes NO", "y N", "1.0 0.0", "t f", "1.000000e+00 0.000000e+00"])
def test_boolean_spellings_are_parsed_as_labels(tmp_path, cells):
    assert load_labels(tmp_path, cells.split()).labels == [1, 0]


@pytest.mark.parametrize("cells", [[True, False, None], [1.0, 0.0, float("nan")], [1, 0, None]])
def test_boolean_and_numeric_columns_are_parsed_as_labels(cells):
    assert load_table({"x": [1, 2, 3], "y": cells}).labels == [1, 0]


@pytest.mark.parametrize(
    ("cells", "listed_values", "positive", "expected_labels"),
    [
        (["fraud", "ok"], '"fraud" and "ok"', "Fraud", [1, 0]),
        ([1, 2], '"1" and "2"', 2, [0, 1]),
        ([0, 1, 2], '"0", "1" and "2"', "1", [0, 1, 0]),
    ],
)
def test_non_boolean_labels_require_positive_value(tmp_path, cells, listed_values, positive, expected_labels):
    with pytest.raises(DataError, match=f"holds {listed_values}.*--positive"):
        load_labels(tmp_path, cells)
    assert load_labels(tmp_path, cells, positive=positive).labels == expected_labels


def test_absent_positive_value_is_rejected(tmp_path):
    with pytest.raises(DataError, match='never holds "bad"'):
        load_labels(tmp_path, ["fraud", "ok"], positive="bad")
