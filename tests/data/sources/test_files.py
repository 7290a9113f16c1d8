"""No file or row is silently skipped, merged or read twice."""

import bz2
import csv
import gzip
import lzma
import os
import zipfile
from decimal import Decimal

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from loading import load_table, write_file
from tables import FLAGS, ROLES, ROW_COUNT, generate_payments, write_csv

import faircatch
from faircatch import DataError

CSV_BYTES = generate_payments().to_csv(index=False).encode()
HEADER, *LINES = CSV_BYTES.splitlines(keepends=True)


def load_rows(data, **options):
    """Return the group counts and the sorted rows of `data`, loaded with `options`."""
    table = load_table(data, **ROLES | options)
    return table.groups, sorted(zip(*table.features.values(), table.labels, strict=True))


@pytest.fixture(scope="module")
def expected_rows():
    return load_rows(generate_payments())


def build_csv(start, end):
    """Return a CSV file with the header and the rows from index `start` to `end`."""
    return HEADER + b"".join(LINES[start:end])


@pytest.mark.parametrize(
    ("name", "write_table"),
    [
        ("t.jsonl", lambda path: generate_payments().to_json(path, orient="records", lines=True, date_format="iso")),
        ("t.jsonl.gz", lambda path: generate_payments().to_json(path, orient="records", lines=True, date_format="iso")),
        ("t.json", lambda path: generate_payments().to_json(path, orient="records", date_format="iso")),
        ("t.feather", generate_payments().to_feather),
        ("t.orc", lambda path: pyarrow.orc.write_table(pa.Table.from_pandas(generate_payments()), path)),
        ("t.parquet.gzip", lambda path: generate_payments().to_parquet(path, compression="gzip")),
        ("t.parquet.gz", lambda path: path.write_bytes(gzip.compress(generate_payments().to_parquet()))),
        ("000000_0", generate_payments().to_parquet),
        ("t.csv.bz2", lambda path: path.write_bytes(bz2.compress(CSV_BYTES))),
        ("t.csv.xz", lambda path: path.write_bytes(lzma.compress(CSV_BYTES))),
        ("t.csv.zst", lambda path: path.write_bytes(pa.compress(CSV_BYTES, "zstd", asbytes=True))),
        ("t.CSV.GZ", lambda path: path.write_bytes(gzip.compress(CSV_BYTES[:999]) + gzip.compress(CSV_BYTES[999:]))),
        ("~t.csv", lambda path: path.write_bytes(CSV_BYTES)),
        (os.fsdecode(b"r\xe9gion.csv"), lambda path: path.write_bytes(CSV_BYTES)),
        (os.fsdecode(b"r\xe9gion.parquet"), lambda path: path.write_bytes(generate_payments().to_parquet())),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else "",
)
def test_supported_formats_and_file_names_give_identical_rows(tmp_path, monkeypatch, expected_rows, name, write_table):
    write_table(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert load_rows(name) == expected_rows
    assert faircatch.detect_proxies(name, **ROLES, out="out") == faircatch.load_result("out")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.sas7bdat", b"\0\0\xc2\xea", "a SAS file"),
        ("t.sav", b"$FL2\xff", "an SPSS file"),
        ("t.arff", b"@relation t\n@data\n1,2\n", "an ARFF file"),
        ("t.tar.gz", gzip.compress(CSV_BYTES), "not a zip"),
        ("t.json", generate_payments().to_json(date_format="iso").encode(), "one JSON object"),
        ("t.jsonl", b'{"region": "a", "is_fraud": 1}\n{"region": ', "JSON"),
        ("t.feather", CSV_BYTES, "is not Feather"),
        ("t.bin", b"\0\1\2" * 9, "such as --encoding utf-16. If it is in another format"),
    ],
    ids=range(8),
)
def test_unsupported_or_malformed_format_is_named_in_error(cli, tmp_path, name, content, message):
    run = cli("proxies", write_file(tmp_path, content, name), *FLAGS, "--encoding", "cp1252")
    assert (run.code, message in run.err) == (2, True), run.err


def test_json_reads_key_of_last_record_and_rejects_ambiguous_date(tmp_path):
    rows = '{"y": 0, "x": 1}\n' * 30_000 + '{"y": 1, "late": 2.5}\n'
    assert load_table(write_file(tmp_path, rows, "t.jsonl")).features["late"][-1] == 2.5
    with pytest.raises(DataError, match="ambiguous"):
        load_table(write_file(tmp_path, '{"y": 0, "x": "03/04/2025"}\n{"y": 1, "x": "05/04/2025"}', "t.jsonl"))


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("column_index", [0, 2, 4])
@pytest.mark.parametrize("closing_index", [11, 3_900])
def test_unescaped_quotes_that_merge_rows_are_rejected(tmp_path, delimiter, column_index, closing_index):
    rows = generate_payments()
    rows.insert(column_index, "note", "x")
    rows.loc[[10, closing_index], "note"] = ['"big tv', 'screen 32"']
    path = write_csv(rows, tmp_path / "t.csv", sep=delimiter, quoting=csv.QUOTE_NONE, quotechar="~")
    with pytest.raises(DataError, match=r"line 12: (an unescaped quote|a quoted value)"):
        faircatch.detect_proxies(path, **ROLES)


def test_quoted_newlines_and_mid_value_quotes_are_read(tmp_path, expected_rows):
    rows = generate_payments().assign(note='Rang twice,\nno "answer", left a note, will retry, or visit, soon')
    assert load_rows(write_csv(rows, tmp_path / "t.csv"), exclude=["note"]) == expected_rows
    unquoted_path = write_csv(
        generate_payments().assign(note='a 32" tv'), tmp_path / "t.csv", quoting=csv.QUOTE_NONE, quotechar="~"
    )
    assert load_rows(unquoted_path, exclude=["note"]) == expected_rows


def test_backslash_escaped_quotes_require_escape_option(tmp_path, expected_rows):
    path = write_csv(
        generate_payments().assign(note='say "hi", ok'), tmp_path / "t.csv", doublequote=False, escapechar="\\"
    )
    with pytest.raises(DataError, match="--escape"):
        load_rows(path)
    assert load_rows(path, escape="\\", exclude=["note"]) == expected_rows


def test_checksum_mismatch_is_rejected(tmp_path):
    compressed_bytes = gzip.compress(CSV_BYTES, compresslevel=0)
    with pytest.raises(DataError, match="corrupt"):
        load_rows(
            write_file(tmp_path, compressed_bytes.replace(LINES[2_000], LINES[2_000].replace(b"-0", b"-1")), "t.csv.gz")
        )
    path = tmp_path / "t.parquet"
    pq.write_table(pa.Table.from_pandas(generate_payments()), path, compression="none", write_page_checksum=True)
    assert load_rows(path)
    path.write_bytes(path.read_bytes().replace(b"Hills", b"Mills", 1))
    with pytest.raises(DataError, match="corrupt"):
        load_rows(path)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_every_file_in_directory_is_read_or_listed_as_skipped(tmp_path, expected_rows, is_zipped):
    files = {
        "jan.csv": build_csv(0, 1_000),
        "feb.txt": build_csv(1_000, 2_000),
        "q1/mar.csv.bz2": bz2.compress(build_csv(2_000, ROW_COUNT)),
    }
    files |= {
        "README.txt": b"Three months, as exported.",
        "jan.csv.bak": CSV_BYTES,
        "_old/dec.csv": CSV_BYTES,
        "_SUCCESS": b"",
    }
    with zipfile.ZipFile(tmp_path / "months.zip", "w") as archive:
        for name, content in files.items():
            write_file(tmp_path / "months", content, name)
            archive.writestr(name, content)
    location = tmp_path / ("months.zip" if is_zipped else "months")
    assert load_rows(location) == expected_rows
    note = "Skipped 3 files, as not part of the table: README.txt, _old/dec.csv and jan.csv.bak."
    assert note in load_table(location, **ROLES).data.notes


def test_symlinks_and_compressed_copies_do_not_duplicate_rows(tmp_path, expected_rows):
    write_file(tmp_path, build_csv(0, 9), "t/a.csv")
    write_file(tmp_path, build_csv(9, ROW_COUNT), "elsewhere/b.csv")
    (tmp_path / "t" / "latest.csv").symlink_to("a.csv")
    (tmp_path / "t" / "more").symlink_to(tmp_path / "elsewhere")
    assert load_rows(tmp_path / "t") == expected_rows
    write_file(tmp_path, bz2.compress(build_csv(0, 9)), "t/a.csv.bz2")
    with pytest.raises(DataError, match="may contain the same rows"):
        load_rows(tmp_path / "t")


def test_recursive_glob_matches_files_at_any_depth(tmp_path, expected_rows):
    write_file(tmp_path, build_csv(0, 9), "a.csv")
    write_file(tmp_path, build_csv(9, ROW_COUNT), "deep/down/b.csv")
    assert load_rows(tmp_path / "**.csv") == expected_rows


@pytest.mark.parametrize("location", ["", "**/*.parquet", "data/month=1"])
@pytest.mark.parametrize(
    ("log_path", "table_type"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_table_with_transaction_log_is_rejected(tmp_path, log_path, table_type, location):
    write_file(tmp_path, "{}", log_path)
    write_file(tmp_path, generate_payments().to_parquet(), "data/month=1/part-0.parquet")
    with pytest.raises(DataError, match=table_type):
        load_rows(tmp_path / location)


@pytest.mark.parametrize("label", ["is_fraud", "fraud"])
@pytest.mark.parametrize("second_header_prefix", ["", "\ufeff"])
def test_repeated_header_row_is_rejected(tmp_path, label, second_header_prefix):
    rows = generate_payments()[["region"]].assign(
        kind="a", **{label: generate_payments().is_fraud.map({1: "fraud", 0: "ok"})}
    )
    path = write_file(tmp_path, rows.to_csv(index=False) + second_header_prefix + rows.to_csv(index=False))
    with pytest.raises(DataError, match="header rows that repeat"):
        faircatch.detect_proxies(path, label=label, positive="fraud", groups=["kind"])


def test_error_cell_on_unused_sheet_is_ignored(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["x", "y"], [1, 0], [2, 1]]:
        workbook.active.append(row)
    cell = workbook.create_sheet("Pivot")["A1"]
    cell.value = "#SPILL!"
    cell.data_type = "e"
    workbook.save(tmp_path / "t.xlsx")
    table = load_table(tmp_path / "t.xlsx")
    assert table.features == {"x": [1, 2]}
    assert 'and not "Pivot"' in table.data.notes[0]


@pytest.mark.parametrize("serial_count", [1, 150, 299])
def test_dates_mixed_with_serial_numbers_are_rejected(cli, tmp_path, serial_count):
    rows = generate_payments()[:300]
    days = [45_658 + index % 50 if index < serial_count else day for index, day in enumerate(rows.day)]
    rows.assign(day=days).to_excel(tmp_path / "t.xlsx", index=False)
    run = cli("features", tmp_path / "t.xlsx", *FLAGS)
    assert (run.code, "day" in run.err) == (2, True), run.err


def test_rare_types_in_excluded_columns_are_ignored(expected_rows):
    rows = pa.Table.from_pandas(generate_payments())
    wide_decimals = pa.array([Decimal(10**50)] * ROW_COUNT, pa.decimal256(60, 0))
    extended_rows = rows.append_column("a", pa.array([0.5] * ROW_COUNT, pa.float32()).cast(pa.float16())).append_column(
        "b", wide_decimals
    )
    for data in (
        extended_rows,
        extended_rows.to_reader(),
        pl.from_arrow(rows).with_columns(a=pl.lit(1, pl.Int128), b=1),
    ):
        assert load_rows(data, exclude=["a", "b"]) == expected_rows


@pytest.mark.parametrize(
    ("opening_value", "line_end", "closing_index"), [('"big, red', "\n", 150), ('"big', "\r", 150), ('"big', "\n", 11)]
)
def test_unescaped_quotes_are_rejected_with_delimiters_cr_or_adjacent_rows(
    tmp_path, opening_value, line_end, closing_index
):
    lines = [line.decode().strip() + ",ok" for line in [HEADER, *LINES[:200]]]
    lines[11] = lines[11][:-2] + opening_value
    lines[closing_index + 1] = 'NA,Coast,2025-01-01,0,tv 5"'
    with pytest.raises(DataError, match="unescaped quote"):
        load_rows(write_file(tmp_path, line_end.join(lines)))


def test_multiline_address_with_as_many_commas_as_a_row_is_accepted(tmp_path):
    rows = generate_payments()[["region", "amount", "is_fraud"]]
    rows.insert(1, "address", "High St, 12, 3\nAccra, Ghana")
    assert load_table(write_csv(rows, tmp_path / "t.csv"), **ROLES).data.rows == ROW_COUNT


def test_mixed_comma_and_semicolon_files_require_decimal_option(tmp_path):
    write_file(tmp_path, "x,y\n1250,1\n", "a.csv")
    write_file(tmp_path, "x;y\n1.250;0\n", "b.csv")
    with pytest.raises(DataError, match="semicolons"):
        load_table(tmp_path)
    assert load_table(tmp_path, decimal=",").features == {"x": [1250, 1250]}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_mixed_float_widths_across_files_are_read_and_incompatible_types_rejected(tmp_path, suffix):
    for name, dtype in (("a", "float32"), ("b", "float64")):
        rows = generate_payments()[:50].assign(risk=0.7).astype({"risk": dtype})
        getattr(rows, f"to_{suffix}")(tmp_path / f"{name}.{suffix}")
    assert faircatch.audit(tmp_path, **ROLES, score="risk", threshold=0.7).model.alerts == 100
    getattr(rows.assign(day=45_000), f"to_{suffix}")(tmp_path / f"b.{suffix}")
    with pytest.raises(DataError):
        load_rows(tmp_path)


def test_json_keys_are_case_insensitive(tmp_path):
    assert load_table(write_file(tmp_path, '{"y": 0, "x": 1}\n{"Y": 1, "X": 2}\n', "t.jsonl")).features == {"x": [1, 2]}
