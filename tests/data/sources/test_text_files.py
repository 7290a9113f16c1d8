"""Tests of CSV dialects, encodings, number and date formats, and malformed text files."""

import gzip

import pytest
from loading import CLEAN_CSV, CLEAN_ROW_COUNT, EVALUATION_PLAN, build_feature_spec, load_table, write_file

from faircatch import DataError

BASIC_CSV = "g,x,y\na,1.5,1\nb,2000,0\na,,0\n"


@pytest.mark.parametrize(
    "text",
    [
        BASIC_CSV,
        "g;x;y\na;1,5;1\nb;2.000,0;0\na;;0\n",
        "g\tx\ty\na\t1.5\t1\nb\t2.00E+03\t0\na\tN/A\t0",
        "g|x|y\na|1.5|1\nb|2 000|0\na|null|0\n",
        'g,x,y\na,$1.50,1\nb,"$2,000.00",0\na,-,0\n',
        "g;x;y\na;1,50 €;1\nb;2000 €;0\na;;0\n",
        '\ufeff"g","x","y"\r\n"a","1.5","1"\r\n"b","2000","0"\r\n"a","","0"\r\n',
        BASIC_CSV.replace("\n", "\r"),
        "g,x,y\r\na,1.5,1\nb,2000,0\ra,,0\r\n\x1a",
        "\n\ng,x,y\n\na,1.5,1\n,,\nb,2000,0\n  \na,,0\n,,\n",
        "Claims, March\nExported 2025,,\n\n" + BASIC_CSV,
        "sep=,\n" + BASIC_CSV,
        " G , x, Y \na, 1.5 , 1\nb,2000,0\n A ,,0\na,,\n",
        "g,x,y\na,1.5,1,\nb,2000,0,\na,,0,\n",
        "g,x,y,\na,1.5,1\nb,2000,0\na,,0\n",
    ],
)
def test_csv_dialects_give_identical_result(tmp_path, text):
    table = load_table(write_file(tmp_path, text), groups=["g"])
    assert list(table.groups.values()) == [{"a": (2, 1), "b": (1, 0)}]
    assert table.features == {"x": [1.5, 2000, None]}


@pytest.mark.parametrize(
    ("line", "expected_group", "expected_value"),
    [
        ("a,0.4,1", "a", 0.4),
        ('a,"2,25",1', "a", 2.25),
        ('a,"1,234.5",1', "a", 1234.5),
        ("a,-$3,1", "a", -3),
        ("a,NaN,1", "a", None),
        ("a,1e400,1", "a", None),
        ("#c,1,1", "#c", 1),
        ("o'b,1,1\r", "o'b", 1),
        ('"c\nd",1,1', "c\nd", 1),
    ],
)
def test_irregular_row_after_inference_sample_is_parsed(tmp_path, line, expected_group, expected_value):
    table = load_table(write_file(tmp_path, f"{CLEAN_CSV}{line}\n"), groups=["g"])
    assert table.data.rows == CLEAN_ROW_COUNT + 1
    assert expected_group in table.groups["g"]
    assert table.features["x"][-1] == expected_value


def test_leading_zero_after_inference_sample_is_preserved(tmp_path):
    assert load_table(write_file(tmp_path, CLEAN_CSV + "a,007,1\n"), groups=["x"]).groups["x"]["007"] == (1, 1)


@pytest.mark.parametrize("command", ["proxies", "features", "audit"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "No such file"),
        ("t.csv", "", "is empty"),
        ("t.csv", "g,x,y\n", "no rows"),
        ("t.csv", "g,xx,y\na,1,0\nb,2,1\n", 'No column "x"'),
        ("t.csv", "g,x,y\na,1,0\nb,2,0\n", "no frauds"),
        ("t.csv", CLEAN_CSV + "a,twelve,1\n", 'x: 1 of 3,001 values are not numbers (such as "twelve")'),
        ("t.csv", CLEAN_CSV + "a,GHS 12,1\n", "have no unit, while others have GHS"),
        ("t.csv", CLEAN_CSV + "a,1", "line 3,002: 2 fields where the header has 3"),
        ("t.csv.gz", gzip.compress((CLEAN_CSV * 20).replace("\ng,x,y", "").encode())[:-20], "truncated"),
    ],
    ids=[
        "missing file",
        "empty",
        "no rows",
        "no column",
        "one class",
        "non-number",
        "other unit",
        "truncated line",
        "truncated gzip",
    ],
)
def test_bad_input_exits_2_with_the_cause(cli, tmp_path, command, name, content, message):
    path = tmp_path / name if content is None else write_file(tmp_path, content, name)
    run = cli(command, path, "--label", "y", "--group", "x")
    assert run.code == 2
    assert message in run.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV + "a,1,1,9\n", "line 3,002: 4 fields"),
        (CLEAN_CSV + 'a,1,"1', "line 3,002: a quoted value is truncated"),
        (CLEAN_CSV + 'a,"1,234",1\n', '"1,234" is ambiguous.*--decimal'),
        ("g;x;y\na;12.500;1\nb;3;0\n", '"12.500" is ambiguous.*--decimal'),
        ('g,x,y\n"1.234,5",1.054,1\n"2,5",3,0\n', '"1.054" is ambiguous'),
        ("g;x;y\na;1,5;1\nb;2.5;0\n", "other decimal mark"),
        ("x,y\n$1,1\n€2,0\n", r"mixes the currencies \$ and €"),
        ("x,y\n03/04/2025,1\n05/04/2025,0\n", "ambiguous.*--date-format"),
        ("x,y\n03/04/25,1\n25/04/25,0\n", "ambiguous.*--date-format"),
        ("x,y\n2025-02-30,1\n2025-01-01,0\n", "2025-02-30"),
        ("x,x,y\n1,2,1\n3,4,0\n", 'named "x"'),
        ("g,y\na,1\ng,y\nb,0\n", "header rows that repeat"),
        ((CLEAN_CSV + "é,1,1\n").encode("cp1252"), "not UTF-8.*--encoding"),
        (BASIC_CSV.encode("utf-16-be"), "not UTF-8.*--encoding"),
    ],
    ids=range(14),
)
def test_ambiguous_or_malformed_file_is_rejected(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_table(write_file(tmp_path, text))


@pytest.mark.parametrize(
    ("cell", "options", "expected_value"),
    [
        ("1,234", {"decimal": "."}, 1234),
        ("1,234", {"decimal": ","}, 1.234),
        ("12.500", {"decimal": ","}, 12500),
        ("unknown", {"missing": ["Unknown"]}, None),
        ("-999.0", {"missing": [-999]}, None),
        ("7", {"delimiter": "\\t"}, 7),
    ],
)
def test_parsing_options_resolve_ambiguous_numbers(tmp_path, cell, options, expected_value):
    assert load_table(write_file(tmp_path, f"x\ty\n{cell}\t1\n3\t0\n"), **options).features["x"] == [expected_value, 3]


@pytest.mark.parametrize(
    ("cell", "date_format", "month_day_hour"),
    [
        ("03/04/2025", "%m/%d/%Y", [3, 4, 0]),
        ("03/04/25 09:30", "%d/%m/%y", [4, 3, 9]),
        ("13.04.2025 10:00", None, [4, 13, 10]),
        ("4/13/2025 1:00 PM", None, [4, 13, 13]),
        ("13-Apr-25", None, [4, 13, 0]),
        ("2025-04-13T01:00:00+02:00", None, [4, 12, 23]),
        ("20250413", "%Y%m%d", [4, 13, 0]),
    ],
)
def test_date_formats_are_parsed(tmp_path, cell, date_format, month_day_hour):
    spec = build_feature_spec(m="month(x)", d="day(x)", h="hour(x)")
    features = load_table(write_file(tmp_path, f"x,y\n{cell},1\n,0\n"), spec, date_format=date_format).features
    assert list(features.values()) == [[component, None] for component in month_day_hour]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_encoding_option_decodes_file(tmp_path, encoding):
    path = write_file(tmp_path, "g,x,y\né,1,1\nb,2,0\n".encode(encoding))
    assert list(load_table(path, groups=["g"], encoding=encoding).groups["g"]) == ["b", "é"]


def test_text_column_treats_only_empty_cells_as_missing(tmp_path):
    path = write_file(tmp_path, "g,x,y\nNA,1,1\nEU,2,0\nNone,1,0\n,1,1\n")
    assert list(load_table(path, groups=["g"]).groups["g"]) == ["EU", "NA", "None", "(missing)"]
    assert list(load_table(path, groups=["g"], missing=["none"]).groups["g"]) == ["EU", "NA", "(missing)"]


def test_low_cardinality_codes_are_inferred_as_text(tmp_path):
    path = write_file(tmp_path, "g,x,y\n" + "1,1,0\n2,1,1\n2,1,0\n3+,1,0\n" * 30)
    assert list(load_table(path, groups=["g"]).groups["g"]) == ["1", "2", "3+"]


def test_existing_file_path_is_not_expanded_as_glob_or_partition(tmp_path):
    write_file(tmp_path, "g,x,y\nwrong,1,1\nwrong,1,0\n", "g=9/d1.csv")
    assert list(load_table(write_file(tmp_path, BASIC_CSV, "g=9/d[1].csv"), groups=["g"]).groups["g"]) == ["a", "b"]


def test_files_are_matched_by_column_name(tmp_path):
    write_file(tmp_path, "x,z,y\n1,2,1\n", "a.csv")
    write_file(tmp_path, "z,x,y\n4,3,0\n", "b.csv")
    assert load_table(tmp_path).features == {"x": [1, 3], "z": [2, 4]}
    write_file(tmp_path, "x,y\n1,1\n", "c.csv")
    with pytest.raises(DataError, match=r"different columns \(z\)"):
        load_table(tmp_path)


def test_duplicate_column_names_are_accepted_if_unused(tmp_path):
    path = write_file(tmp_path, "x,x,z,y\n1,2,3,1\n3,4,5,0\n")
    assert list(load_table(path, exclude=["x"]).features) == ["z"]
    assert load_table(path, plan=EVALUATION_PLAN, score="z").excluded == {"x": "unusable"}
