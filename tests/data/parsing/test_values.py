"""Type inference and parsing: no column is silently coerced or dropped, regardless of row order."""

import json
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from loading import CLEAN_CSV, COUNTING_PLAN, EVALUATION_PLAN, build_feature_spec, build_table, load_table, write_file
from tables import FIXTURES, FLAGS, ROLES, ROW_COUNT, WORDS, add_risk_score, generate_payments, write_csv

import faircatch
from faircatch import DataError

AMOUNTS = generate_payments().amount
TIMESTAMPS = generate_payments().day + pd.to_timedelta(np.arange(ROW_COUNT) * 17, "s")


def load_features(cells, **options):
    return load_table(build_table(x=list(cells)), **options).features


@pytest.mark.parametrize(
    ("cell_format", "factor"),
    [
        *(
            (cell_format, 1)
            for cell_format in ("GHS {:.2f}", "GHS{:,.2f}", "R$ {:.2f}", "GH₵{:.2f}", "{:.2f} KES", "Ksh. {:,.2f}")
        ),
        *(
            (cell_format, -1)
            for cell_format in ("({:.2f})", "{:.2f}-", "($ {:,.2f})", "-GHS {:.2f}", "₦-{:.2f}", "−{:.2f} €")
        ),
        ("{:.2f}%", 0.01),
        ("-{:.2f} %", -0.01),
    ],
)
def test_currency_and_percent_values_are_parsed_as_numbers(cell_format, factor):
    assert load_features(AMOUNTS.map(cell_format.format))["x"] == pytest.approx(list(AMOUNTS * factor))


@pytest.mark.parametrize("zone", [" GMT", " +0000", " +00:00", "UTC", " Z"])
def test_nonstandard_zone_suffix_is_parsed(zone):
    assert load_features(TIMESTAMPS.dt.strftime("%Y-%m-%d %H:%M:%S" + zone)) == load_features(TIMESTAMPS)


def test_times_of_day_and_durations_are_parsed_as_seconds():
    expected = {"x": list((TIMESTAMPS - TIMESTAMPS.dt.normalize()).dt.total_seconds())}
    for cells in (TIMESTAMPS.dt.strftime("%H:%M:%S"), TIMESTAMPS.dt.strftime("%I:%M:%S %p"), TIMESTAMPS.dt.time):
        assert load_features(cells) == expected
    assert load_features(TIMESTAMPS - TIMESTAMPS.dt.normalize()) == expected


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_durations_in_any_unit_are_parsed_as_seconds(unit, tmp_path):
    durations = TIMESTAMPS - TIMESTAMPS.min()
    pd.DataFrame(build_table(x=list(durations))).astype({"x": f"timedelta64[{unit}]"}).to_parquet(
        tmp_path / "rows.parquet"
    )
    assert load_table(tmp_path / "rows.parquet").features == {"x": list(durations.dt.total_seconds())}


def test_files_with_different_duration_units_are_rejected(tmp_path):
    rows = pd.DataFrame(build_table(x=list(TIMESTAMPS - TIMESTAMPS.min())))
    for unit in ("us", "ns"):
        rows.astype({"x": f"timedelta64[{unit}]"}).to_parquet(tmp_path / f"{unit}.parquet")
    with pytest.raises(DataError, match="duration x in different units"):
        load_table(tmp_path)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (AMOUNTS.map("R {:.2f}".format), "unit or a sign"),
        (AMOUNTS.map("{:.1f} kg".format), "unit or a sign"),
        (AMOUNTS.map("{:.2f} CR".format), "unit or a sign"),
        (AMOUNTS.map("{:.0f}%".format).mask(AMOUNTS > 900, "12"), "no unit"),
        (AMOUNTS.map("GHS {:.2f}".format).mask(AMOUNTS > 900, "USD 5.00"), "GHS and USD"),
        *(
            (TIMESTAMPS.dt.strftime(cell_format), "--date-format")
            for cell_format in (
                "%a, %d %b %Y %H:%M:%S GMT",
                "%d%b%Y:%H:%M:%S",
                "%Y-%m-%d %H:%M:%S EAT",
                "%Y%m%dT%H%M%S",
                "%c",
            )
        ),
    ],
)
def test_unparsable_amounts_and_times_are_rejected_or_listed_as_unusable(cells, message):
    with pytest.raises(DataError, match=message):
        load_features(cells)
    loaded = load_table(build_table(x=list(cells), s=list(AMOUNTS)), plan=EVALUATION_PLAN, score="s")
    assert loaded.excluded == {"x": "unusable"}


def test_custom_time_format_is_parsed_with_date_format():
    cell_format = "%a, %d %b %Y %H:%M:%S GMT"
    assert load_features(TIMESTAMPS.dt.strftime(cell_format), date_format=cell_format) == load_features(TIMESTAMPS)


def test_low_cardinality_values_with_digits_are_categorical():
    for cells in (["1 year", "2 years"], ["v1.10", "v1.20"], ["Jan 2025", "Feb 2025"], ["17-", "18-25", "65+"]):
        assert set(load_features(cells * 50)["x"]) == set(range(len(cells)))
    assert list(load_table(build_table(x=["5%", "10%"] * 9, z=[1] * 18), groups=["x"]).groups["x"]) == ["10%", "5%"]


def test_text_column_of_mostly_zeros_is_categorical():
    assert (
        len(set(load_features(WORDS[index % 75] if index % 4 == 0 else "0" for index in range(ROW_COUNT))["x"])) == 76
    )


def load_or_get_error(rows, path, delimiter):
    try:
        loaded = load_table(write_csv(rows, path, sep=delimiter))
    except DataError as error:
        return str(error)
    return loaded.excluded, loaded.data, sorted(map(str, loaded.features.get("x", ())))


HEAD_CELLS = {
    "text": ["unknown"],
    "high-cardinality text": WORDS,
    "integers": ["1", "2"],
    "blank": [""],
    "booleans": ["true"],
    "dates": ["2025-01-01"],
}
TAIL_CELLS = {
    "amounts": AMOUNTS.astype(str)[:1_400],
    "currency": AMOUNTS.map("GHS {:.2f}".format)[:1_400],
    "times": TIMESTAMPS.astype(str)[:1_400],
    "ambiguous decimal mark": ["12.500"],
    "underscore": ["2025_01"],
    "long code": ["4000000000000001"],
    "invalid value": ["oops"],
    "padded leading zero": [" 0123"],
}


@pytest.mark.parametrize("head", HEAD_CELLS)
@pytest.mark.parametrize("tail", TAIL_CELLS)
def test_type_inference_is_independent_of_row_order(tmp_path, head, tail):
    cells = [*np.resize(HEAD_CELLS[head], 2_600), *TAIL_CELLS[tail]]
    rows = pd.DataFrame(build_table(x=cells, z=[1] * len(cells)))
    actual = load_or_get_error(rows, tmp_path / "t.tsv", "\t")
    assert actual == load_or_get_error(rows[::-1], tmp_path / "t.tsv", "\t")
    if head == "text" and tail in ("amounts", "currency", "times"):
        assert '(such as "unknown")' in actual


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("threshold", [0.7, 0.3, float(np.float32(0.3))])
def test_low_precision_scores_compare_with_threshold_as_in_pandas(dtype, threshold):
    rows = add_risk_score(generate_payments()).round({"risk": 1})
    options = {"score": "risk", "threshold": threshold if dtype == "float32" else round(threshold, 1)}
    result = faircatch.audit(rows.astype({"risk": dtype}), **ROLES, **options, remedies=False)
    assert result.model.alerts == (rows.risk >= round(threshold, 1)).sum()


def test_float32_values_equal_decimal_bin_edges_and_filter_literals():
    rows = build_table(x=pa.array([0.1, 0.3, 0.7, 0.7], pa.float32()), z=[1] * 4)
    assert load_table(rows, {"groups": {"g": {"column": "x", "edges": [0.3]}}}).groups["g"]["≤ 0.3"][0] == 2
    assert load_table(rows, where="x >= 0.7").data.rows == 2


@pytest.mark.parametrize("arrow_type", [pa.decimal128(38, 0), pa.decimal128(38, 2), pa.decimal256(50, 0), pa.int64()])
def test_long_numeric_keys_remain_distinct(arrow_type):
    cards = pa.array([Decimal(10**18 + index % 400) for index in range(800)]).cast(arrow_type)
    rows = build_table(card=cards, t=list(range(800)))
    window_sql = "count(*) OVER (PARTITION BY card ORDER BY t RANGE BETWEEN 999 PRECEDING AND 1 PRECEDING)"
    assert load_table(rows, build_feature_spec(n=window_sql), entity="card").features["n"] == [0] * 400 + [1] * 400
    row_filter = f"card IN ({10**18}, {10**18 + 1})"
    assert load_table(rows, where=row_filter, exclude=["card"], groups=["t"], plan=COUNTING_PLAN).data.rows == 4


@pytest.mark.parametrize("card", [4.1e18, "4.10000E+15", "4,1E+15", "4.1e+18", "4e+18", "4.1E18", "9100000000000000.0"])
def test_keys_rounded_as_floats_are_rejected(card):
    with pytest.raises(DataError, match="Export the column as text"):
        load_table(build_table(card=[type(card)(7), card], x=[1, 2]), entity="card")


def test_unrounded_keys_with_float_syntax_are_accepted():
    cards = ["12e34", "4100000000000000.0", "a.b+c@example.com", "+254700000001"]
    assert load_table(build_table(card=cards, x=[1, 2, 3, 4]), entity="card").data.entity == "card"


def test_zoned_nanosecond_timestamps_are_parsed():
    zoned = TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")
    assert load_table(pd.DataFrame(build_table(x=zoned))).features == load_features(TIMESTAMPS)


def test_parenthesised_negative_after_head_rows_is_parsed(tmp_path):
    assert load_table(write_file(tmp_path, CLEAN_CSV + "a,(12),1\n")).features["x"][-1] == -12


def train_model(rows, directory, **options):
    faircatch.audit(write_csv(rows, directory / "train.csv"), **ROLES, **options, remedies=False, out=directory)
    return faircatch.load_model(directory / "model")


SERIAL_DATES = (generate_payments().day - pd.Timestamp("1899-12-30")).dt.days


@pytest.mark.parametrize(
    ("training_values", "scoring_values", "message"),
    [
        (SERIAL_DATES, generate_payments().day, "holds dates, but the model was trained on numbers"),
        (TIMESTAMPS, SERIAL_DATES, "holds numbers, but the model was trained on dates"),
        (
            np.resize(["web", "shop"], ROW_COUNT),
            np.resize([1, 2], ROW_COUNT),
            "holds numbers, but the model was trained on words",
        ),
        (SERIAL_DATES, np.resize(["web", "shop"], ROW_COUNT), "not numbers"),
        (AMOUNTS.map("GHS {:.2f}".format), AMOUNTS.map("${:.2f}".format), "trained on GHS"),
        (SERIAL_DATES.mod(99).map("{}%".format), SERIAL_DATES.mod(99), "trained on %"),
        (AMOUNTS, TIMESTAMPS.dt.strftime("%H:%M"), "in clock times"),
        (AMOUNTS > 99, AMOUNTS, "true and false"),
        (np.resize(["01", "02"], ROW_COUNT), np.resize([1, 2], ROW_COUNT), "none of the codes"),
    ],
)
def test_scoring_rejects_column_whose_kind_differs_from_training(tmp_path, training_values, scoring_values, message):
    model = train_model(generate_payments().assign(day=training_values), tmp_path)
    new_rows = generate_payments().assign(day=scoring_values)
    for data in (new_rows, write_csv(new_rows, tmp_path / "new.csv")):
        with pytest.raises(DataError, match=message):
            model.score(data)
        with pytest.raises(DataError, match=message):
            faircatch.audit(data, model=model)
    assert model.score(write_csv(new_rows.assign(day=None), tmp_path / "empty.csv")).num_rows == ROW_COUNT


def test_version_1_model_rejects_dates_for_numeric_feature():
    rows = pd.DataFrame({"x": [pd.Timestamp("2025-01-01")], "z": [0.0], "kind": ["C"], "years": [50]})
    with pytest.raises(DataError, match="trained on numbers"):
        faircatch.load_model(FIXTURES / "model-v1").score(rows)


def test_version_1_model_rejects_durations_for_declared_numeric_feature(tmp_path):
    path = shutil.copytree(FIXTURES / "model-v1", tmp_path / "model") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["spec"]["features"]["x"] = {"why": "The account's age."}
    path.write_text(json.dumps(manifest))
    rows = pd.DataFrame({"x": [pd.Timedelta("3 days")], "z": [0.0], "kind": ["C"], "years": [50]})
    with pytest.raises(DataError, match="x holds durations"):
        faircatch.load_model(path.parent).score(rows)


def test_training_format_resolves_ambiguous_decimal_mark_and_date_order(tmp_path):
    rows = generate_payments().assign(amount=(AMOUNTS * 10 + 1_000).clip(upper=999_999).astype(int))
    formatted_rows = rows.assign(
        amount=rows.amount.map("{:,}".format).str.replace(",", "."), day=rows.day.dt.strftime("%d/%m/%Y")
    )
    model = train_model(
        formatted_rows, tmp_path, decimal=",", spec=build_feature_spec(paid="amount", weekday="isodow(day)")
    )
    for row_mask in (rows.index >= 0, rows.day == "2025-02-03"):
        expected = model.score(rows[row_mask])["score"]
        assert model.score(write_csv(formatted_rows[row_mask], tmp_path / "new.csv"))["score"] == expected
        assert (
            model.score(write_csv(rows[row_mask].astype({"amount": float}), tmp_path / "new.csv"))["score"] == expected
        )


def test_scoring_preserves_workbook_cell_values(tmp_path):
    rows = generate_payments()[:2].assign(id=[1001, 1002], msisdn=233200000001, fee=[2, 0.5])
    rows.to_excel(tmp_path / "ids.xlsx", index=False)
    train_model(generate_payments(), tmp_path).write_scores(tmp_path / "ids.xlsx", tmp_path / "scored.csv")
    lines = [line.rsplit(",", 2)[0] for line in (tmp_path / "scored.csv").read_text().splitlines()]
    assert lines == rows.assign(fee=["2", "0.5"]).to_csv(index=False).splitlines()


def test_scoring_reports_skipped_files_rows_and_history(cli, tmp_path):
    train_model(generate_payments(), tmp_path)
    write_file(tmp_path / "new", generate_payments().to_csv(index=False) + ",,,\n")
    write_file(tmp_path / "new", "notes", "notes.md")
    run = cli(
        "score",
        tmp_path / "model",
        tmp_path / "new",
        "--write",
        tmp_path / "s.csv",
        "--history",
        tmp_path / "train.csv",
    )
    assert [fragment in run.err for fragment in ("notes.md", "Skipped 1 row", "history was not used")] == [True] * 3


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (faircatch.audit, {"score": "amount", "remedies": False}),
        (faircatch.compare, {"score": ["amount", "amount"]}),
        (faircatch.monitor, {"score": "amount", "time": "day", "since": "2025-03-01"}),
    ],
)
def test_unused_history_is_reported(command, options):
    result = command(generate_payments(), label="is_fraud", groups=["region"], history=generate_payments(1), **options)
    assert any("history was not used" in note for note in result.data.notes)


def test_empty_history_is_rejected(cli, tmp_path):
    total_sql = "sum(amount) OVER (ORDER BY day RANGE BETWEEN INTERVAL 2 DAY PRECEDING AND INTERVAL 1 DAY PRECEDING)"
    train_model(generate_payments(), tmp_path, spec=build_feature_spec(total=total_sql))
    arguments = [tmp_path / "train.csv", "--history", write_csv(generate_payments()[:0], tmp_path / "none.csv")]
    assert "history has no rows" in cli("score", tmp_path / "model", *arguments, "--write", tmp_path / "s.csv").err
    assert "history has no rows" in cli("audit", *arguments, *FLAGS, "--model", tmp_path / "model").err


@pytest.mark.parametrize("version", [1, 2])
def test_manifest_loader_accepts_sorted_keys_and_rejects_reordered_features(tmp_path, version):
    if version == 1:
        shutil.copytree(FIXTURES / "model-v1", tmp_path / "model")
    else:
        train_model(generate_payments().assign(day=TIMESTAMPS), tmp_path)
    path = tmp_path / "model" / "manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest, sort_keys=True))
    assert faircatch.load_model(path.parent).features == manifest["features"]
    path.write_text(json.dumps(manifest | {"features": manifest["features"][::-1]}))
    with pytest.raises(faircatch.ModelError, match="order"):
        faircatch.load_model(path.parent)


@pytest.mark.parametrize("cell_format", ["R{:.0f}", "{:.0f}元", '="{:.2f}"', "{:08.0f}", "US ${:.2f}", "{:.2f} Cedis"])
def test_unparsable_amount_column_is_rejected_instead_of_excluded_as_identifier(cell_format):
    with pytest.raises(DataError, match="amount"):
        load_table(build_table(amount=list((AMOUNTS * 50).map(cell_format.format)), z=[1] * ROW_COUNT))


def test_digits_with_many_distinct_suffixes_are_inferred_as_text():
    seats = [f"{index % 30 + 1} {'ABCDEF'[index % 6 - index % 30 // 7]}" for index in range(600)]
    postcodes = [f"{1_000 + index} {WORDS[index % 99][1:3].upper()}" for index in range(600)]
    assert "to" in load_table(build_table(seat=seats, to=postcodes, z=[1] * 600)).excluded
