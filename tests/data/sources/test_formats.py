"""The same rows give the same result in every file format and frame type."""

import zipfile
from datetime import datetime

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlwt
from loading import build_feature_spec, build_table, load_table

import faircatch
from faircatch import DataError


def generate_claims():
    random = np.random.default_rng(0)
    row_count = 120
    frame = pd.DataFrame(
        {
            "region": np.repeat(["East, far", "North", "Süd"], row_count // 3),
            "code": random.integers(1, 4, row_count),
            "amount": (random.random(row_count) * 5_000).round(2),
            "online": random.random(row_count) < 0.5,
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 3, row_count), "D"),
            "timestamp": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 9_000, row_count), "h"),
            "y": (random.random(row_count) < 0.3).astype(int),
        }
    )
    frame.loc[3, "amount"] = np.nan
    return frame


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    sheet = workbook.add_sheet("claims")
    for row_index, cells in enumerate([list(frame), *frame.astype(object).to_numpy().tolist()]):
        for column_index, cell in enumerate(cells):
            if not pd.isna(cell):
                styles = [date_style] if isinstance(cell, datetime) else []
                sheet.write(row_index, column_index, cell, *styles)
    workbook.save(path)


def write_parts(frame, path):
    for start in (0, 50, 100):
        frame[start : start + 50].to_csv(path.with_name(f"part{start:03}.csv"), index=False)


FILE_WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "directory": lambda frame, path: frame.to_parquet(path, partition_cols=["region"]),
    "part*.csv": write_parts,
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.xls": write_xls,
}
FRAME_CONVERTERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "duckdb": duckdb.from_df,
    "categorical": lambda frame: frame.astype({"region": "category", "code": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
}


def compute_result(data):
    document = faircatch.audit_features(data, label="y", groups=["region", "day"]).to_dict()
    return document["data"], document["features"], document["findings"]


@pytest.fixture(scope="module")
def expected_result():
    frame = generate_claims()
    result = compute_result(frame)
    pd.testing.assert_frame_equal(frame, generate_claims())
    return result


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_every_file_format_gives_identical_result(tmp_path, expected_result, name):
    FILE_WRITERS[name](generate_claims(), tmp_path / name)
    assert compute_result(tmp_path / name) == expected_result


@pytest.mark.parametrize("name", FRAME_CONVERTERS)
def test_every_frame_type_gives_identical_result_and_is_not_mutated(expected_result, name):
    frame = FRAME_CONVERTERS[name](generate_claims())
    original_repr = repr(frame)
    assert compute_result(frame) == expected_result
    assert repr(frame) == original_repr


def test_zip_note_lists_concatenated_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("train.csv", "test.csv", "__MACOSX/._test.csv", "README.md"):
            archive.writestr(name, "x,y\n1,0\n2,1\n")
    data = load_table(tmp_path / "t.zip").data
    assert (data.rows, data.notes[-1]) == (4, "Read as one table: test.csv and train.csv.")


def test_float_after_integers_in_object_column_is_not_rounded():
    frame = pd.DataFrame(build_table(x=pd.Series([1] * 3_000 + [2.6], dtype=object)))
    assert load_table(frame).features["x"][-1] == 2.6


def test_small_unsigned_integers_do_not_overflow():
    rows = build_table(a=pa.array([1, 200], pa.uint8()), b=pa.array([2, 100], pa.uint8()))
    assert load_table(rows, build_feature_spec(gap="a - b", total="a + b")).features == {
        "gap": [-1, 100],
        "total": [3, 300],
    }


@pytest.mark.parametrize("create_frame", [pa.table, pl.DataFrame, pd.DataFrame])
def test_nan_and_infinity_are_binned_as_missing(create_frame):
    table = load_table(
        create_frame(build_table(x=[1.0, 9.0, np.nan, np.inf])), {"groups": {"g": {"column": "x", "edges": [5]}}}
    )
    assert table.groups["g"] == {"≤ 5": (1, 0), "> 5": (1, 1), "(missing)": (2, 1)}


def test_zoned_timestamps_are_read_in_utc():
    frame = pd.DataFrame(build_table(x=pd.to_datetime(["2025-01-01 09:00"] * 2).tz_localize("Asia/Tokyo")))
    assert load_table(frame, build_feature_spec(h="hour(x)")).features == {"h": [0, 0]}


def write_workbook(directory, **sheets):
    """Return the path of a new workbook in `directory`. `sheets` maps each sheet name to its rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "t.xlsx")
    return directory / "t.xlsx"


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!"])
def test_invalid_workbook_cell_in_last_row_is_reported(tmp_path, cell):
    path = write_workbook(tmp_path, a=[["x", "y"], *([index / 8, index % 2] for index in range(2_600)), [cell, 1]])
    with pytest.raises(DataError, match=f'1 of 2,601 values are not numbers .such as "{cell}"'):
        load_table(path)


def test_workbook_cell_values_are_preserved(tmp_path):
    rows = [["Claims"], [], ["g", "x", "z", "y"], [1, 1.23456789e-7, True, 1], [2, "-", "NA", 0], [1, 3, False, 0]]
    table = load_table(write_workbook(tmp_path, notes=[["Read me"]], claims=rows), groups=["g"])
    assert table.groups == {"g": {"1": (2, 1), "2": (1, 0)}}
    assert table.features == {"x": [1.23456789e-7, None, 3], "z": [1, None, 0]}


def test_ambiguous_worksheets_require_sheet_option(tmp_path):
    path = write_workbook(tmp_path, a=[["x", "y"], [1, 0], [2, 1]], b=[["x", "y"], [3, 0], [4, 1]])
    with pytest.raises(DataError, match="--sheet"):
        load_table(path)
    assert load_table(path, sheet="B").features == {"x": [3, 4]}
