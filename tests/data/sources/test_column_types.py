"""Column types whose storage differs from their values: extension types, Python objects, and rare numeric types."""

import subprocess
import sys
import uuid
import zipfile
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from loading import COUNTING_PLAN, EVALUATION_PLAN, build_table, load_table
from tables import ROLES, ROW_COUNT, add_risk_score, generate_payments

import faircatch
from faircatch import DataError
from faircatch.pipeline.job import open_job

INPUT_TYPES = ["arrow", "stream", "polars", "parquet", "feather"]
LONG_FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-MAR", "Q-JAN", "M", "2M", "W", "W-MON", "W-SAT"]
SHORT_FREQUENCIES = ["D", "3D", "h", "15min", "s", "ms", "us", "ns"]
TIMESTAMPS = pd.Series(pd.to_datetime(["1931-02-03 04:05:06", "1969-12-31 23:59:59", "2024-02-29 12:00:00", None]))


def convert_table(rows, input_type, directory):
    """Return the Arrow table `rows` as the `input_type`, written to `directory` if that is a file format."""
    if input_type in ("parquet", "feather"):
        path = directory / f"rows.{input_type}"
        (pq.write_table if input_type == "parquet" else pyarrow.feather.write_feather)(rows, path)
        return path
    converters = {"arrow": pa.table, "stream": pa.Table.to_reader, "polars": pl.from_arrow}
    return converters[input_type](rows)


def read_columns(data, **options):
    """Return the unparsed values of each column of `data`, opened with `options`."""
    with open_job(data, None, options) as job:
        rows = job.engine.fetch_frame(f"SELECT * FROM {job.source.relation}")
        return dict(zip(job.source.names.names, rows.to_pydict().values(), strict=True))


def format_values(column):
    return [None if pd.isna(value) else str(value) for value in column]


def get_start_times(periods):
    return pd.to_datetime(periods.dt.start_time).astype("datetime64[us]").tolist()


@pytest.mark.parametrize("input_type", ["pandas", *INPUT_TYPES])
def test_periods_decode_to_labels_or_start_times(input_type, tmp_path):
    frame = pd.DataFrame({name: TIMESTAMPS.dt.to_period(name) for name in [*LONG_FREQUENCIES, *SHORT_FREQUENCIES]})
    columns = read_columns(frame if input_type == "pandas" else convert_table(pa.table(frame), input_type, tmp_path))
    for name in LONG_FREQUENCIES:
        assert columns[name] == format_values(frame[name]), name
    for name in SHORT_FREQUENCIES:
        assert pd.to_datetime(columns[name]).tolist() == get_start_times(frame[name]), name


@pytest.mark.parametrize("frequency", LONG_FREQUENCIES)
def test_period_time_column_decodes_to_start_date(frequency):
    frame = pd.DataFrame({"when": TIMESTAMPS.dt.to_period(frequency)})
    assert pd.to_datetime(read_columns(frame, time="WHEN")["when"]).tolist() == get_start_times(frame["when"])


@pytest.mark.parametrize(
    ("frequency", "ordinal", "expected"),
    [
        ("A-DEC", 55, "2025"),
        ("H", 25, datetime(1970, 1, 2, 1)),
        ("B", 2, date(1970, 1, 5)),
        ("B", -4, date(1969, 12, 26)),
    ],
)
def test_legacy_pandas_period_frequencies_are_decoded(frequency, ordinal, expected):
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": f'{{"freq": "{frequency}"}}'}
    rows = pa.table([[ordinal]], pa.schema([pa.field("when", pa.int64(), metadata=metadata)]))
    assert read_columns(rows) == {"when": [expected]}


@pytest.mark.parametrize("dtype", ["category", object])
def test_periods_are_decoded_in_categoricals_objects_and_indexes(dtype):
    months = TIMESTAMPS.dt.to_period("M")
    frame = pd.DataFrame({"month": months.astype(dtype)}).set_index(pd.PeriodIndex(months, name="level"))
    assert read_columns(frame) == {"month": format_values(months), "level": format_values(months)}
    assert read_columns(frame, time="month")["month"][0] == date(1931, 2, 1)


def test_period_file_is_grouped_by_month_without_pandas(tmp_path):
    rows = generate_payments()
    rows.assign(month=rows.day.dt.to_period("M")).to_parquet(tmp_path / "rows.parquet")
    program = """
import sys
sys.modules["pandas"] = None
import faircatch
print(faircatch.detect_proxies("rows.parquet", label="is_fraud", groups=["month"]).to_dict())
"""
    output = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert all(f"'2025-0{month}'" in output.stdout for month in (1, 2, 3))


def test_period_columns_score_identically_from_parquet_and_csv(tmp_path):
    rows = generate_payments()
    rows = rows.assign(month=rows.day.dt.to_period("M"), day=rows.day.dt.to_period("D"))
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    faircatch.audit(tmp_path / "rows.parquet", **ROLES, remedies=False, out=tmp_path / "out")
    model = faircatch.load_model(tmp_path / "out/model")
    scored = model.score(tmp_path / "rows.parquet")
    assert "month" in model.features
    assert scored["score"] == model.score(tmp_path / "rows.csv")["score"]
    assert scored["month"].to_pylist() == format_values(rows.month)
    assert format_values(scored["day"].to_pylist()) == format_values(rows.day)


def test_files_with_different_period_frequencies_are_rejected(tmp_path):
    for frequency in "MQ":
        pd.DataFrame({"when": TIMESTAMPS.dt.to_period(frequency)}).to_parquet(tmp_path / f"{frequency}.parquet")
    with pytest.raises(DataError, match="period when in different units"):
        read_columns(tmp_path)


@pytest.mark.parametrize("input_type", ["arrow", "stream", "parquet", "feather"])
def test_extension_type_values_are_preserved(input_type, tmp_path):
    key = uuid.UUID(int=7)
    intervals = pd.Series(pd.arrays.IntervalArray.from_tuples([(0.5, 2.0), None], closed="left"))
    columns = {
        "bin": pa.array(intervals),
        "key": pa.array([key.bytes, None], pa.uuid()),
        "flag": pa.array([2, None], pa.bool8()),
        "payload": pa.array(['{"a": 1}', None], pa.json_()),
    }
    expected = {"bin": ["[0.5, 2.0)", None], "key": [str(key), None], "flag": [True, None]}
    assert read_columns(convert_table(pa.table(columns), input_type, tmp_path)) == expected | {
        "payload": ['{"a": 1}', None]
    }


def test_timestamp_with_offset_decodes_to_utc_instant():
    instant = datetime(2025, 1, 1, 6, tzinfo=UTC)
    values = pa.array([{"timestamp": instant, "offset_minutes": 180}])
    field = pa.field("when", values.type, metadata={"ARROW:extension:name": "arrow.timestamp_with_offset"})
    assert read_columns(pa.table([values], pa.schema([field]))) == {"when": [instant]}


@pytest.mark.parametrize("input_type", ["pandas", "arrow", "stream"])
def test_pandas_cut_intervals_become_group_names(input_type, tmp_path):
    frame = pd.DataFrame(build_table(bin=pd.cut([5, 5, 500, np.nan], [1, 200, 900])))
    data = frame if input_type == "pandas" else convert_table(pa.table(frame), input_type, tmp_path)
    groups = load_table(data, groups=["bin"], plan=COUNTING_PLAN).groups["bin"]
    assert groups == {"(1, 200]": (2, 1), "(200, 900]": (1, 0), "(missing)": (1, 1)}


@pytest.mark.parametrize("input_type", ["frame", "parquet", "ipc"])
def test_polars_enum_and_128_bit_integer_values_are_preserved(input_type, tmp_path):
    data = pl.DataFrame(
        [
            pl.Series("kind", ["b", None], pl.Enum(["a", "b"])),
            pl.Series("wide", [-(2**100), None], pl.Int128),
            pl.Series("unsigned", [5, None], pl.UInt128),
            pl.Series("nested", [[5], None], pl.List(pl.Int128)),
        ]
    )
    if input_type != "frame":
        getattr(data, f"write_{input_type}")(tmp_path / f"rows.{input_type}")
        data = tmp_path / f"rows.{input_type}"
    expected = {"kind": ["b", None], "wide": [str(-(2**100)), None], "unsigned": ["5", None], "nested": [[5], None]}
    assert read_columns(data) == expected


def test_128_bit_integer_file_without_polars_is_rejected(tmp_path, monkeypatch):
    pl.DataFrame(pl.Series("wide", [1], pl.Int128)).write_parquet(tmp_path / "rows.parquet")
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(DataError, match=r"Int128.*install polars"):
        read_columns(tmp_path / "rows.parquet")


def add_objects(frame, library, **columns):
    """Return the pandas `frame` with `columns` of Python objects, as a frame of `library`."""
    if library == "pandas":
        return frame.assign(**{name: pd.Series(values, dtype=object) for name, values in columns.items()})
    result = pl.from_pandas(frame).with_columns(pl.Series(name, values, pl.Object) for name, values in columns.items())
    return result.lazy() if library == "lazy" else result


@pytest.mark.parametrize("library", ["pandas", "polars", "lazy"])
def test_uuid_entity_and_join_keys_match_string_keys(library):
    rows = add_risk_score(generate_payments())
    # Equal UUIDs are distinct objects.
    keys = [uuid.UUID(int=index % 40) for index in range(ROW_COUNT)]
    customers = pd.DataFrame({"segment": ["a", "b"] * 20})
    options = {"label": "is_fraud", "groups": ["segment"], "score": "risk", "entity": "customer", "on": "customer"}
    options |= {"remedies": False}
    string_keys = list(map(str, keys))
    expected = faircatch.audit(
        rows.assign(customer=string_keys), join=customers.assign(customer=string_keys[:40]), **options
    )
    customers = add_objects(customers, library, customer=[uuid.UUID(text) for text in string_keys[:40]])
    result = faircatch.audit(add_objects(rows, library, customer=keys), join=customers, **options)
    assert result.to_dict()["fairness"] == expected.to_dict()["fairness"]


@dataclass
class Account:
    number: object


class Unprintable:
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_python_object_values_are_preserved(library):
    cases = {
        "decimal": ([Decimal("1.5"), None], [Decimal("1.5"), None]),
        "number": ([2, 2.5], [2, 2.5]),
        "mixed": ([7, "x"], ["7", "x"]),
        "nan": (["x", float("nan")], ["x", None]),
        "long": ([2**70, 1], [str(2**70), "1"]),
        "day": ([date(2025, 1, 1), datetime(2025, 1, 1, 3)], ["2025-01-01", "2025-01-01 03:00:00"]),
        "zone": (
            [datetime(2025, 1, 1), datetime(2025, 1, 1, tzinfo=UTC)],
            ["2025-01-01 00:00:00", "2025-01-01 00:00:00+00:00"],
        ),
        "record": ([Account(1), None], ["Account(number=1)", None]),
        "set": ([{8, 0}, {0, 8}], ["[0, 8]", "[0, 8]"]),
        "narrow": ([np.float16(0.7), None], [0.7, None]),
    }
    frame = add_objects(pd.DataFrame({"y": [0, 1]}), library, **{name: values for name, (values, _) in cases.items()})
    assert read_columns(frame) == {"y": [0, 1]} | {name: expected for name, (_, expected) in cases.items()}


@pytest.mark.parametrize("library", ["pandas", "lazy"])
@pytest.mark.parametrize("create_object", [object, Unprintable, lambda: Account(object())])
def test_opaque_object_column_is_rejected_only_if_used(library, create_object):
    rows = pd.DataFrame(build_table(x=[1.5, 2.5] * 10, s=[0.1, 0.9] * 10))
    frame = add_objects(rows, library, handle=[create_object() for _ in range(20)])
    for options in ({"entity": "handle"}, {"groups": ["handle"]}, {"join": frame, "on": "handle"}):
        with pytest.raises(DataError, match="handle holds objects that have no text"):
            load_table(frame, **options)
    assert load_table(frame).excluded == {"handle": "unusable"}
    assert load_table(frame, score="s", plan=EVALUATION_PLAN).data.rows == 20


@pytest.mark.parametrize("input_type", ["arrow", "stream", "feather"])
def test_decimals_of_every_width_and_scale_are_read(input_type, tmp_path):
    types = [pa.decimal32(5, 2), pa.decimal64(12, 2), pa.decimal256(20, 2), pa.decimal256(76, 38), pa.decimal128(3, 6)]
    types += [pa.decimal32(9, -2), pa.decimal64(5, -2), pa.decimal128(5, -2), pa.decimal128(38, -2)]
    types += [pa.decimal256(76, -2)]
    columns = {}
    for index, decimal_type in enumerate(types):
        unscaled_type = getattr(pa, f"decimal{decimal_type.bit_width}")(decimal_type.precision, 0)
        columns[f"x{index}"] = pa.array([-12, None], unscaled_type).view(decimal_type)
    data = convert_table(pa.table(build_table(**columns)), input_type, tmp_path)
    features = load_table(data, {"features": {name: {} for name in columns}}).features
    expected = [[pytest.approx(-12 * 10.0**-decimal_type.scale, rel=1e-12, abs=0), None] for decimal_type in types]
    assert list(features.values()) == expected


@pytest.mark.parametrize("input_type", INPUT_TYPES)
def test_float16_preserves_shortest_decimal_representation(input_type, tmp_path):
    rows = pa.table(build_table(x=pa.array(np.array([0.1, 0.3, 0.7, 0.7], np.float16), mask=np.arange(4) == 0)))
    assert read_columns(convert_table(rows, input_type, tmp_path))["x"] == [None, 0.3, 0.7, 0.7]
    assert (
        load_table(
            convert_table(rows, input_type, tmp_path), where="x <= 0.7", groups=["x"], plan=COUNTING_PLAN
        ).data.rows
        == 3
    )


@pytest.mark.parametrize("threshold", [0.7, 0.3, float(np.float16(0.7))])
def test_float16_parquet_threshold_comparison_matches_pandas(threshold, tmp_path):
    rows = add_risk_score(generate_payments()).round({"risk": 1}).astype({"risk": "float16"})
    rows.to_parquet(tmp_path / "rows.parquet")
    result = faircatch.audit(tmp_path / "rows.parquet", **ROLES, score="risk", threshold=threshold, remedies=False)
    assert result.model.alerts == (rows.risk >= threshold).sum()


def test_float16_parquet_files_fill_missing_columns_with_null(tmp_path):
    scores = pa.array(np.array([0.7], np.float16))
    pq.write_table(pa.table({"x": scores, "old": ["a"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"new": [1], "x": scores}), tmp_path / "2.parquet")
    assert read_columns(tmp_path) == {"x": [0.7, 0.7], "old": ["a", None], "new": [None, 1]}


def test_naive_and_zoned_timestamps_stay_distinct_across_parquet_files(tmp_path):
    for index, zone in enumerate([None, UTC]):
        pq.write_table(pa.table({"when": [datetime(2025, 1, 1, 3, tzinfo=zone)]}), tmp_path / f"{index}.parquet")
    assert read_columns(tmp_path) == {"when": ["2025-01-01 03:00:00", "2025-01-01 03:00:00+00"]}


def test_decimal_mark_stays_ambiguous_after_a_comma_separated_file(tmp_path):
    (tmp_path / "1.csv").write_text("y,x\n0,700\n")
    (tmp_path / "2.csv").write_text("y\tx\n1\t1.591\n")
    with pytest.raises(DataError, match="--decimal"):
        load_table(tmp_path, {"features": {"x": {}}})


@pytest.mark.parametrize("method", [zipfile.ZIP_ZSTANDARD, zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2])
def test_zip_compression_methods_are_read_or_reported_as_corrupt(method, tmp_path):
    path = tmp_path / "rows.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("t.csv", "y,x\n" + "0,1\n" * 500)
    assert read_columns(path)["x"] == ["1"] * 500
    content = path.read_bytes()
    path.write_bytes(content[:39] + b"\xff" * 12 + content[51:])
    with pytest.raises(DataError, match="cannot be unzipped"):
        read_columns(path)
