"""Tests that the typed CSV reader is used on regular files, and that it reads exactly what DuckDB's reader does."""

import random
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import faircatch
from faircatch.data.parsing.retry import read_with_retry
from faircatch.data.sources import typed_csv
from faircatch.data.sources.local import LocalOpener
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.sql.duckdb import DuckDBEngine

HEAD = "g,x,note,y\n" + "a,1.5,first,0\nb,2.25,second,1\n" * 1_300
NUMBERS = ["0.1", "-0.0", "+5", "1e400", "1E-320", " 7 ", '"8.5"', "", '""', "NA", "n/a", "nan", "-inf", ".5", "5."]
NUMBERS += ["0.30000000000000004", "123456789012345678901234567890.5", "\\N", "-", "Infinity", "007.5"]
ODD_NUMBERS = ["nA", " ", "1_000", "0x10", "1,5", '"1,500.5"', "$3", "unknown", "1d5", "x", "1 2", "\u00a05", "nan(1)"]
TEXTS = ["NA", "", '""', " a", '"a,b"', '"say ""no"""', "#1", "'", "é\u200b", "a\0b", '""""', "\ufeffa", '"a\rb"']
ODD_TEXTS = [' "a"', '"a" ', '5" pipe', '"a"b', '"two\nlines"', "a,b", "a\rb", '"open', " ", "\u00a0\t", "\u200b"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(typed_csv, "_BLOCK_SIZE", 3_000)


def read_cells(path, *, is_typed):
    """Return the parsed rows of `path` or the error, and whether the last scan used the typed reader."""

    def fetch_cells(reader):
        columns = [reader.read_text("g").sql, reader.read_number("x").unguarded, reader.read_text("note").sql]
        query = reader.build_relation().build_select(*columns)
        return repr(reader.engine.fetch_rows(query)), "read_csv" not in query

    with DuckDBEngine(threads=2) as engine:
        try:
            source = LocalOpener(engine, Data(), [["g"]]).open_data(path)
            return read_with_retry(engine, source if is_typed else replace(source, typed_csv=None), Data(), fetch_cells)
        except DataError as error:
            return str(error), False


def write_table(path, rows, *, newline="\n"):
    path.write_bytes((HEAD.replace("\n", newline) + newline.join(f"a,{x},{note},0" for x, note in rows)).encode())
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_regular_cells_equal_duckdb_cells(newline, tmp_path):
    generator = random.Random(0)
    rows = [(x, note) for x in NUMBERS for note in TEXTS]
    rows += [(repr(generator.lognormvariate(0, 30)), "random") for _ in range(500)]
    path = write_table(tmp_path / "rows.csv", rows, newline=newline)
    cells, is_typed = read_cells(path, is_typed=True)
    assert is_typed
    assert cells == read_cells(path, is_typed=False)[0]


@pytest.mark.parametrize(("x", "note"), [*((x, "a") for x in ODD_NUMBERS), *(("1", note) for note in ODD_TEXTS)])
def test_late_irregular_cell_gives_duckdb_result(x, note, tmp_path):
    path = write_table(tmp_path / "rows.csv", [(x, note), ("2", "last")])
    assert read_cells(path, is_typed=True)[0] == read_cells(path, is_typed=False)[0]


@pytest.mark.parametrize("line", ["a,1.5,0", "a,1.5,note,0,extra", "g,x,note,y"])
def test_late_ragged_line_or_header_is_rejected_although_its_column_is_unused(line, tmp_path):
    (tmp_path / "rows.csv").write_text(f"{HEAD}{line}\na,1.5,note,0\n")
    with pytest.raises(DataError, match=r"line 2,602|column names are repeated"):
        faircatch.detect_proxies(tmp_path / "rows.csv", label="y", groups=["g"])


def test_files_with_one_layout_share_the_typed_reader(tmp_path):
    write_table(tmp_path / "first.csv", [("3", "a")])
    write_table(tmp_path / "second.csv", [("4", "b")])
    cells, is_typed = read_cells(tmp_path, is_typed=True)
    assert is_typed
    assert cells == read_cells(tmp_path, is_typed=False)[0]


def test_late_leading_zero_makes_an_integer_column_text(tmp_path):
    (tmp_path / "rows.csv").write_text("g,y\n" + "7,0\n8,1\n" * 1_300 + "007,0\n007,1\n" * 10)
    result = faircatch.detect_proxies(tmp_path / "rows.csv", label="y", groups=["g"])
    assert {group.name for group in result.proxies["g"].groups} == {"7", "8", "007"}


def test_rejected_cell_restarts_scoring_and_concurrent_loads(tmp_path):
    rows = faircatch.simulate(3_000, fraud_rate=0.1).to_pandas()
    faircatch.audit(rows, remedies=False, out=tmp_path / "audit")
    later_rows = faircatch.simulate(3_000, fraud_rate=0.1, seed=1).to_pandas().astype({"amount": object})
    model = faircatch.load_model(tmp_path / "audit" / "model")
    results = []
    for spelling in ("", "nULL"):
        later_rows.loc[2_990, "amount"] = spelling
        later_rows.to_csv(tmp_path / "later.csv", index=False)
        model.write_scores(tmp_path / "later.csv", tmp_path / "scores.parquet")
        comparison = faircatch.compare(tmp_path / "later.csv", model=[model, model]).comparison
        results.append((model.score(tmp_path / "later.csv"), pq.read_table(tmp_path / "scores.parquet"), comparison))
    assert results[0] == results[1]
    assert results[0][1].num_rows == 3_000
