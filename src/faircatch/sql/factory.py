"""Selects and starts the SQL engine."""

import importlib.util
import sys

from faircatch.errors import SpecError
from faircatch.sql.engine import Engine, parse_thread_count
from faircatch.utils.formatting import format_missing_extra, quote_value


def start_engine(data: object, name: str | None, memory: str | None, threads: int | None) -> Engine:
    """Return a new engine called `name`. The default is Spark if `data` is a Spark DataFrame, and DuckDB otherwise."""
    threads = parse_thread_count(threads)
    is_spark_frame = type(data).__module__.startswith("pyspark.")
    name = name or ("spark" if is_spark_frame else "duckdb")
    if name not in ("duckdb", "spark"):
        raise SpecError(f"Unknown engine {quote_value(name)}. Choose duckdb or spark.")
    if name == "duckdb":
        if is_spark_frame:
            raise SpecError("A Spark DataFrame is audited on Spark. Omit the engine option.")
        from faircatch.sql.duckdb import DuckDBEngine

        return DuckDBEngine(memory, threads)
    if sys.modules.get("pyspark") is None and importlib.util.find_spec("pyspark") is None:
        raise SpecError(format_missing_extra("Spark", "spark"))
    if memory:
        raise SpecError("The memory option applies only to DuckDB. On Spark, set memory in your Spark configuration.")
    from faircatch.sql.spark import SparkEngine

    return SparkEngine(data, threads)
