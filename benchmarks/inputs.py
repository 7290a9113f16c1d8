"""Generates the benchmark's input tables, and caches them in its working directory."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from adbc_driver_postgresql import dbapi

import faircatch

PAYSIM_ROW_COUNT = 6_362_620
PAYSIM_FRAUD_RATE = 0.0019


def ensure_path(path, create):
    """Return `path`, after calling `create(path)` if it does not exist."""
    if not path.exists():
        create(path)
    return path


def simulate_transactions(path, row_count, fraud_rate=PAYSIM_FRAUD_RATE):
    plant = ["starved-group", "recall-gap"]
    return ensure_path(path, lambda _: faircatch.simulate(row_count, plant=plant, fraud_rate=fraud_rate, write=path))


def convert_to_parquet(path, csv_path):
    return ensure_path(path, lambda _: duckdb.read_csv(str(csv_path)).write_parquet(str(path)))


def convert_to_csv(path, parquet_path):
    return ensure_path(path, lambda _: duckdb.read_parquet(str(parquet_path)).write_csv(str(path)))


def generate_join_tables(directory, parquet_path, customer_count=1_000_000):
    """Return three paths in `directory`: the rows of `parquet_path` with a customer key, the customers, their join."""
    keyed_path = directory / "keyed.parquet"
    customers_path = directory / "customers.csv"
    joined_path = directory / "joined.parquet"
    keyed_query = f"SELECT *, 'K' || hash(amount, step) % {customer_count} AS who FROM '{parquet_path}'"
    customers_query = (
        f"SELECT 'K' || n AS who, 'region ' || n % 5 AS region, 18 + n % 61 AS age FROM range({customer_count}) t(n)"
    )
    join_query = f"FROM '{keyed_path}' JOIN '{customers_path}' USING (who)"
    ensure_path(keyed_path, lambda _: duckdb.sql(keyed_query).write_parquet(str(keyed_path)))
    ensure_path(customers_path, lambda _: duckdb.sql(customers_query).write_csv(str(customers_path)))
    ensure_path(joined_path, lambda _: duckdb.sql(join_query).write_parquet(str(joined_path)))
    return keyed_path, customers_path, joined_path


def load_into_postgres(address, parquet_path):
    """Replace the table faircatch_benchmark in the database at `address` with the rows of `parquet_path`."""
    with dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
        batches = duckdb.read_parquet(str(parquet_path)).to_arrow_reader()
        cursor.adbc_ingest("faircatch_benchmark", batches, mode="replace")


def generate_decisions(path, row_count=1_272_524):
    """Return `path`, a CSV file of `row_count` rows with the group g, the label y and the decision d."""
    random = np.random.default_rng(0)
    is_fraud = random.random(row_count) < 0.0013
    is_flagged = random.random(row_count) < np.where(is_fraud, 0.95, 0.005)
    columns = {
        "id": np.char.add("T", random.permutation(row_count).astype(str)),
        "amount": random.lognormal(5, 1, row_count).round(2),
        "channel": random.choice(["app", "ussd", "agent", "web"], row_count),
        "g": random.choice(["low", "mid", "high"], row_count),
        "y": is_fraud.astype(int),
        "d": is_flagged.astype(int),
    }
    return _ensure_csv(path, lambda: columns)


def generate_table(path, *, row_count=500_000, numeric_count=12, text_count=0, group_count=3, fraud_rate=0.01):
    """Return `path`, a CSV file with `numeric_count` numeric and `text_count` text features, label y and group g."""

    def generate_columns():
        random = np.random.default_rng(0)
        is_fraud = random.random(row_count) < fraud_rate
        group_codes = random.integers(0, group_count, row_count)
        signal = is_fraud * np.where(group_codes == 0, 1.0, 2.0)
        columns = {"y": is_fraud.astype(int), "g": np.char.add("group ", group_codes.astype(str))}
        for index in range(numeric_count):
            columns[f"number_{index}"] = (random.normal(size=row_count) + signal / (1 + index)).round(4)
        for index in range(text_count):
            codes = (random.integers(0, 5 + index, row_count) * np.where(is_fraud & (index < 3), 0.5, 1)).astype(int)
            columns[f"text_{index}"] = pa.array([f"value {code}" for code in range(5 + index)]).take(codes)
        return columns

    return _ensure_csv(path, generate_columns)


def generate_live_log(path, row_count):
    """Return `path`, a Parquet log of `row_count` rows over 12 weeks, in which one feature drifts in one group.

    They follow a reference of 12 weeks with a quarter as many rows.
    """
    total_count = row_count * 5 // 4
    reference_count = row_count // 4

    def build_uniform_sql(salt):
        return f"(hash(n, {salt}) % 1000003 + 0.5) / 1000003"

    week_sql = (
        f"CASE WHEN n < {reference_count} THEN 12 * n / {reference_count} "
        f"ELSE 12 + 12 * (n - {reference_count}) / {row_count} END"
    )
    base_query = (
        f"SELECT n, {week_sql} AS week, hash(n) % {row_count // 10} AS customer_index, "
        f"({build_uniform_sql(99)} < 0.01)::INT AS y FROM range({total_count}) t(n)"
    )
    columns = [
        "'T' || n AS transaction_id, 'C' || customer_index AS customer_id, 'region ' || customer_index % 4 AS g, y",
        """TIMESTAMP '2025-01-06' + to_seconds(floor(week * 604800)) AS "when\"""",
        f"1 / (1 + pow({build_uniform_sql(98)} / (1 - {build_uniform_sql(98)}), 0.6) * exp(4 - 4 * y)) AS score",
        f"{build_uniform_sql(0)} + 0.3 * (customer_index % 4 = 0 AND week >= 20)::INT AS number_0",
        "'channel ' || hash(n, 20) % 4 AS text_0, 'shop ' || hash(n, 21) % 40 AS text_1",
    ]
    columns += [f"round(-ln({build_uniform_sql(index)}) * 100, 2) AS number_{index}" for index in range(1, 11)]
    query = f"SELECT {', '.join(columns)} FROM ({base_query})"
    return ensure_path(path, lambda _: duckdb.sql(query).write_parquet(str(path)))


def generate_daily_log(path, *, row_count=8_000, group_count=100, day_count=240, drifting_count=0):
    """Return `path`, a CSV log of `row_count` rows in `group_count` groups over `day_count` days, with 12 features.

    Half of the days precede 2025-05-06, and are the reference. Halfway through the rest, `drifting_count` of the ten
    numeric features shift in every group, and the score falls if any does.
    """

    def generate_columns():
        random = np.random.default_rng(0)
        days = np.sort(random.uniform(-day_count / 2, day_count / 2, row_count))
        has_changed = (days >= day_count / 4) & (drifting_count > 0)
        is_fraud = random.random(row_count) < 0.1
        columns = {
            "when": np.datetime64("2025-05-06") + (days * 86_400).astype("timedelta64[s]"),
            "g": np.char.add("group ", random.integers(0, group_count, row_count).astype(str)),
            "y": is_fraud.astype(int),
            "score": (random.normal(size=row_count) + 3 * is_fraud - 4 * has_changed).round(4),
        }
        for index in range(10):
            shift = 6 * has_changed * (index < drifting_count)
            columns[f"number_{index}"] = (random.normal(size=row_count) + shift).round(4)
        for name, category_count in {"channel": 4, "product": 40}.items():
            columns[name] = np.char.add(f"{name} ", random.integers(0, category_count, row_count).astype(str))
        return columns

    return _ensure_csv(path, generate_columns)


def _ensure_csv(path, generate_columns):
    write_options = pyarrow.csv.WriteOptions(quoting_style="none")
    return ensure_path(path, lambda _: pyarrow.csv.write_csv(pa.table(generate_columns()), path, write_options))
