"""Tests of the PostgreSQL source against a real server, started on loopback."""

import csv
import math
import os
import shutil
import socket
import subprocess
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pyarrow.parquet
import pytest
from adbc_driver_postgresql import dbapi
from loading import COUNTING_PLAN, load_table

import faircatch
from faircatch.pipeline.job import open_job

PASSWORD = "hunter2-secret"
FLAGS = ["--label", "y", "--group", "region", "--score", "s", "--amount", "paid", "--time", "at", "--no-remedies"]
SETUP_SQL = """CREATE TYPE region_name AS ENUM ('north', 'south');
CREATE DOMAIN price AS money;
CREATE DOMAIN unit_price AS price;
CREATE DOMAIN expiry AS date NOT NULL;
CREATE TABLE payments AS SELECT (n % 10 = 0)::int AS y, (n % 97 + 40 * (n % 10 = 0)::int) / 200.0::float8 AS s,
  (CASE n % 7 WHEN 0 THEN NULL WHEN 1 THEN 'north' ELSE 'south' END)::region_name AS region,
  (CASE WHEN n % 11 > 0 THEN 1 + n % 500 / 1000.0 END)::numeric(12, 3) AS paid,
  (4000000000000000000 + n % 301)::numeric(19) AS card_number, gen_random_uuid() AS id,
  timestamptz '2025-01-01 00:00+09' + n * interval '1 hour' AS at FROM generate_series(1, 5000) AS n"""


@pytest.fixture(scope="module")
def server_url(require):
    """Yield the connection URL of a temporary PostgreSQL server that has the table `payments`."""
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    require(bin_directory, "PostgreSQL is not installed: apt-get install postgresql")
    # The server cannot run as root, and the postgres user has no access to pytest's temporary directories.
    directory = Path(tempfile.mkdtemp())
    user = "postgres" if os.geteuid() == 0 else None
    (directory / "password").write_text(PASSWORD)
    if user:
        shutil.chown(directory, user)
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]

    def run_program(program, *arguments):
        command = [bin_directory / program, "-D", "data", *arguments]
        subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

    run_program("initdb", "-U", "auditor", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
    run_program("pg_ctl", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k ''", "start")
    try:
        with dbapi.connect(f"postgresql://auditor:{PASSWORD}@127.0.0.1:{port}/postgres", autocommit=True) as connection:
            for statement in SETUP_SQL.split(";"):
                with connection.cursor() as cursor:
                    cursor.execute(statement)
        yield f"postgresql://auditor:{PASSWORD}@127.0.0.1:{port}/postgres"
    finally:
        run_program("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(directory)


def test_postgres_audit_matches_parquet_audit(server_url, cli, tmp_path, monkeypatch):
    cast_query = "SELECT y, s, region::text, paid::float8, card_number::int8, id::text, at FROM payments"
    with dbapi.connect(server_url) as connection, connection.cursor() as cursor:
        cursor.execute(cast_query)
        pyarrow.parquet.write_table(cursor.fetch_arrow_table(), tmp_path / "rows.parquet")
    expected = cli("audit", tmp_path / "rows.parquet", *FLAGS, "--json").json
    actual = cli(
        "audit", server_url, "--query", "SELECT * FROM payments;", *FLAGS, "--json", "--out", tmp_path / "out"
    ).json
    for section in ("fairness", "model", "periods", "features", "proxies"):
        assert actual[section] == expected[section]
    assert actual["data"]["entity"] == "card_number"
    assert not any(PASSWORD in path.read_text() for path in (tmp_path / "out").iterdir())
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    address = server_url.replace(f":{PASSWORD}", "").replace(":/", "+psycopg:/")
    assert faircatch.detect_proxies(address, query=cast_query, label="y").data.rows == 5_000


INTERRUPTED_QUERY = """SELECT *, CASE WHEN row_number() OVER () = 300000 THEN pg_terminate_backend(pg_backend_pid()) END
FROM generate_series(1, 99) AS n, payments"""


@pytest.mark.parametrize(
    ("password", "query", "message"),
    [
        ("hunter2-wrong", "SELECT * FROM payments", "authentication failed"),
        ("hunter2-%zz", "SELECT * FROM payments", "percent"),
        (PASSWORD, "SELECT * FROM nowhere", "nowhere"),
        (PASSWORD, "SELECT * FROM payments FOR UPDATE", "read-only"),
        (PASSWORD, INTERRUPTED_QUERY, "Could not read"),
    ],
)
def test_database_error_exits_2_and_preserves_existing_outputs(server_url, cli, tmp_path, password, query, message):
    assert cli("audit", server_url, "--query", "SELECT * FROM payments", *FLAGS, "--out", tmp_path).code == 0
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = cli("audit", server_url.replace(PASSWORD, password), "--query", query, *FLAGS, "--out", tmp_path)
    assert (run.code, message in " ".join(run.err.split()), "hunter2" in run.out + run.err) == (2, True, False), run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents
    assert ("password" in run.err) == (password == "hunter2-wrong")


@pytest.mark.parametrize(
    "address", ["postgresql://a:{}@127.0.0.1/b", "postgresql+psycopg://a:{}@127.0.0.1/b", "user=a password={}"]
)
def test_address_without_query_is_rejected(cli, address):
    run = cli("proxies", address.format(PASSWORD), "--label", "y")
    assert (run.code, "--query" in run.err, PASSWORD in run.err) == (2, True, False)


TYPED_VALUES = [
    ("1234.56::money", 1234.56),
    ("(-0.05)::money::unit_price", -0.05),
    ("'-Infinity'::numeric", -math.inf),
    ("12345678901234567890123::numeric", 12345678901234567890123),
    ("date '2025-03-01'::expiry", date(2025, 3, 1)),
    ("timestamp '1969-12-31 23:59:59.999999'", datetime(1969, 12, 31, 23, 59, 59, 999_999)),
    ("timestamptz '2025-01-01 09:00:00.000001+09'", datetime(2025, 1, 1, 0, 0, 0, 1, UTC)),
    ("interval '1 year 1 month -2 days 3.5 seconds'", timedelta(days=365.25 + 30 - 2, seconds=3.5)),
    ("time '13:05:30'", time(13, 5, 30)),
    ("timetz '13:05:30+03'", time(10, 5, 30)),
    ("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("'north'::region_name", "north"),
    ("'192.0.2.1'::inet", "192.0.2.1"),
    ("'192.0.2.0/24'::cidr", "192.0.2.0/24"),
    ("""'{"a":1}'::json""", '{"a":1}'),
    ("""'{"a":1}'::jsonb""", '{"a": 1}'),
    ("ARRAY[[1, 2], [3, NULL]]", "{{1,2},{3,NULL}}"),
    ("ARRAY[1.50, 2]", "{1.50,2}"),
    ("ARRAY[date 'infinity']", "{infinity}"),
    ("'GH'::char(5)", "GH"),
    ("'ab'::bytea", "\\x6162"),
    ("int4range(1, 5)", "[1,5)"),
    ("ROW(1, 'a')", "(1,a)"),
    ("4000000000::oid", "4000000000"),
    ("7::smallint", 7),
    ("true", True),
]


def read_rows(server_url, query):
    with open_job(server_url, None, {"query": query}) as job:
        return [
            list(row.values()) for row in job.engine.fetch_frame(f"SELECT * FROM {job.source.relation}").to_pylist()
        ]


def test_values_and_nulls_of_every_type_are_preserved(server_url):
    cells = ", ".join(f"CASE WHEN n = 1 THEN {sql} END" for sql, _ in TYPED_VALUES)
    values, nulls = read_rows(server_url, f"SELECT {cells} FROM generate_series(1, 2) AS n")
    assert values == [expected for _, expected in TYPED_VALUES]
    assert nulls == [None] * len(TYPED_VALUES)


def test_domains_are_read_as_their_base_type(server_url):
    assert read_rows(server_url, "SELECT 1.25::money::unit_price, date '2025-03-01'::expiry") == [
        [1.25, date(2025, 3, 1)]
    ]


def test_money_interval_and_nan_columns_become_numeric_features(server_url):
    query = """SELECT n % 2 AS y, (n * 1.25)::money AS paid, n * interval '36 hours' AS age, 0.7::real AS risk,
        CASE n WHEN 1 THEN 'NaN' ELSE n::numeric END AS ratio FROM generate_series(1, 2) AS n"""
    spec = {"features": {"paid": {}, "age": {}, "ratio": {}}}
    features = load_table(server_url, spec, query=query, where="risk >= 0.7").features
    assert features == {"paid": [1.25, 2.5], "age": [129_600, 259_200], "ratio": [None, 2]}


@pytest.mark.parametrize("type_name", ["date", "timestamp", "timestamptz"])
def test_infinite_times_are_missing_and_noted(server_url, type_name):
    values = "(0, 'infinity'), (1, '-infinity'), (0, '2025-03-01'), (1, NULL)"
    query = f"SELECT y, valid_to::{type_name} FROM (VALUES {values}) AS t(y, valid_to)"
    table = load_table(server_url, query=query, groups=["valid_to"], plan=COUNTING_PLAN)
    assert table.groups["valid_to"] == {"2025-03-01": (1, 0), "(missing)": (3, 2)}
    assert any("valid_to is infinite in 2 rows" in note for note in table.data.notes)


@pytest.mark.parametrize("type_name", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize(("operator", "expected_count"), [(">", 3), ("<", 2)])
def test_infinite_times_preserve_order_in_comparisons(server_url, type_name, operator, expected_count):
    values = "(0, 'infinity'), (1, 'infinity'), (0, '2025-03-01'), (0, '-infinity'), (1, '2024-01-01'), (1, NULL)"
    query = f"SELECT y, valid_to::{type_name} FROM (VALUES {values}) AS t(y, valid_to)"
    table = load_table(server_url, query=query, where=f"valid_to {operator} '2025-01-01'")
    assert table.data.rows == expected_count


def test_score_output_preserves_postgres_values(server_url, tmp_path):
    query = """SELECT y, region, paid::money, at - '2025-01-01 00:00+09' AS age, date 'infinity' AS valid_to,
        timestamp '-infinity' AS valid_from FROM payments ORDER BY at"""
    faircatch.audit(server_url, query=query, label="y", groups=["region"], remedies=False, out=tmp_path / "out")
    faircatch.load_model(tmp_path / "out/model").write_scores(server_url, tmp_path / "scored.csv", query=query)
    scored_table = faircatch.load_model(tmp_path / "out/model").score(server_url, query=query)
    assert (scored_table["valid_to"][0].as_py(), scored_table["valid_from"][0].as_py()) == ("infinity", "-infinity")
    row = next(csv.DictReader((tmp_path / "scored.csv").read_text().splitlines()))
    assert [row[name] for name in ("paid", "age", "valid_to", "valid_from")] == [
        "1.0",
        "01:00:00",
        "infinity",
        "-infinity",
    ]


@pytest.mark.parametrize(
    "suffix", [" -- note", "; -- note", ";\n-- it's; done\n", " ; /* a /* b; */ */ ;\n", " -- a; b\n;", " /* ; */"]
)
def test_query_may_end_in_comments_and_semicolons(server_url, suffix):
    query = """-- first; line\nSELECT '; --' AS "a;", $x$;'$x$, E'\\';é'"""
    assert read_rows(server_url, query + suffix) == [["; --", ";'", "';é"]]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1; SELECT 2", "several statements"),
        ("SELECT 'a;", "unterminated"),
        ("SELECT regio FROM payments", "Perhaps you meant"),
        ("SELECT 1 / (y - 1) FROM payments", "division by zero"),
        ("SELECT FROM payments", "no columns"),
        ("-- nothing", "syntax error"),
    ],
)
def test_query_error_does_not_mention_the_password(server_url, query, message):
    with pytest.raises(faircatch.FaircatchError, match=message) as exc_info:
        read_rows(server_url, query)
    assert "password" not in str(exc_info.value)


def test_unknown_database_error_does_not_mention_the_password(server_url):
    with pytest.raises(faircatch.DataError, match="does not exist") as exc_info:
        read_rows(server_url + "_other", "SELECT 1")
    assert "password" not in str(exc_info.value)
