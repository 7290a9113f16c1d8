"""Formats are inferred independently for joined, reference and history tables."""

import pandas as pd
import pytest
from loading import CLEAN_ROW_COUNT, build_feature_spec, load_table, write_file

import faircatch
from faircatch import DataError
from faircatch.pipeline.features import FEATURE_ANALYSIS_PLAN
from faircatch.pipeline.job import open_job


def write_table(directory, name, delimiter, **columns):
    """Write `columns` with a key k = 0, 1, … and an alternating label y if `name` is "main"."""
    frame = pd.DataFrame(columns).rename_axis("k")
    if name == "main":
        frame["y"] = frame.index % 2
    return write_file(directory, frame.to_csv(sep=delimiter), f"{name}.csv")


def read_joined(main, joined, spec=None, **options):
    return load_table(main, spec or {"features": {"amount": {}, "income": {}}}, join=joined, on="k", **options).features


def test_ambiguous_semicolon_table_needs_decimal_when_joined(tmp_path):
    main = write_table(tmp_path, "main", ",", amount=["12.5", "1.250"])
    customers = write_table(tmp_path, "customers", ";", income=["700", "1.591"])
    with pytest.raises(DataError, match=r"income.*ambiguous.*--decimal"):
        read_joined(main, customers)
    assert read_joined(main, customers, decimal=",") == {"amount": [12.5, 1.25], "income": [700, 1_591]}


@pytest.mark.parametrize("decimal", [None, ","])
def test_semicolon_main_table_does_not_change_joined_decimals(tmp_path, decimal):
    main = write_table(tmp_path, "main", ";", amount=["12,5", "1.250"])
    customers = write_table(tmp_path, "customers", ",", income=["700", "1.591", "2.5" if decimal else "3"])
    assert read_joined(main, customers, decimal=decimal) == {"amount": [12.5, 1_250], "income": [700, 1.591]}


def test_joined_decimal_commas_do_not_change_main_table(tmp_path):
    main = write_table(tmp_path, "main", ",", amount=["12", "1.250"])
    customers = write_table(tmp_path, "customers", ";", income=["7,5", "1.591"])
    assert read_joined(main, customers) == {"amount": [12, 1.25], "income": [7.5, 1_591]}


@pytest.mark.parametrize(
    ("matched", "unmatched", "sql", "expected"),
    [
        (["700", "1.591"], "2,5", "income", [700, 1_591]),
        (["03/04/1980", "05/06/1980"], "04/13/1980", "month(income)", [3, 5]),
        (["30", "200"], "007", "income", [1, 0]),
    ],
)
def test_unmatched_rows_determine_format_of_joined_column(tmp_path, matched, unmatched, sql, expected):
    main = write_table(tmp_path, "main", ",", amount=[1, 2])
    customers = write_table(tmp_path, "customers", ",", income=[*matched, *matched[:1] * CLEAN_ROW_COUNT, unmatched])
    assert read_joined(main, customers, build_feature_spec(value=sql))["value"] == expected


def read_with_reference(data, reference, **options):
    """Return the distinct amounts of `data` and `reference` together."""
    spec = {"data": {"label": "y"}, "features": {"amount": {}}}
    with open_job(data, spec, options, reference=reference) as job:
        table = job.load_dataset(FEATURE_ANALYSIS_PLAN).table
        return {amount for amount, _ in table.fetch_grouped(["f0"], ["count(*)"])}


@pytest.mark.parametrize("step", [1, -1])
def test_reference_decimal_mark_is_inferred_independently(tmp_path, step):
    point_table = write_table(tmp_path / "decimal-point", "main", ",", amount=["12.5"] * CLEAN_ROW_COUNT + ["1.250"])
    comma_table = write_table(tmp_path / "decimal-comma", "main", ";", amount=["7,5", "1.591"])
    ambiguous_table = write_table(
        tmp_path / "undetermined-mark", "main", ";", amount=["7"] * CLEAN_ROW_COUNT + ["1.591"]
    )
    typed_table = pd.DataFrame({"amount": [2.125, 3.0], "y": [0, 1]})
    assert read_with_reference(*[point_table, comma_table][::step]) == {12.5, 1.25, 7.5, 1_591}
    assert read_with_reference(*[typed_table, comma_table][::step]) == {2.125, 3, 7.5, 1_591}
    assert read_with_reference(*[ambiguous_table, comma_table][::step]) == {7, 7.5, 1_591}
    assert read_with_reference(*[point_table, ambiguous_table][::step], decimal=",") == {12.5, 1.25, 7, 1_591}
    with pytest.raises(DataError, match="ambiguous"):
        read_with_reference(*[point_table, ambiguous_table][::step])


def test_joined_decimal_mark_is_preserved_with_reference(tmp_path):
    main = write_table(tmp_path, "main", ",", fee=["1.5", "2.5"])
    customers = write_table(tmp_path, "customers", ";", amount=["700", "1.591", "2,5"])
    assert read_with_reference(main, main, join=customers, on="k") == {700, 1_591}


def test_history_decimal_mark_is_inferred_independently(tmp_path):
    data = write_table(tmp_path, "main", ",", t=[3, 4], amount=["0.5", "1.5"])
    history = write_table(tmp_path, "history", ";", t=[1, 2], amount=["1.591", "9"])
    spec = build_feature_spec(total="sum(amount) OVER (ORDER BY t RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)")
    with pytest.raises(DataError, match="ambiguous"):
        faircatch.audit(data, spec=spec, label="y", groups=["k"], history=history)
    with open_job(data, spec, {"label": "y", "decimal": ","}, history=history) as job:
        query = job.load_dataset(FEATURE_ANALYSIS_PLAN).table.build_select("f0")
        assert sorted(job.engine.fetch_rows(query)) == [(9.5,), (1_600,)]
