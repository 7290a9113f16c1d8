"""Runs a full audit on Spark with separate executor processes, on loopback: `cluster.py FILE`.

spark.driver.maxResultSize is far below the size of the data, so the run fails if rows are collected to the driver.
"""

import os
import sys
import time

import pyspark
from pyspark.sql import SparkSession

import faircatch

SPARK_CONFIG = {
    "spark.driver.maxResultSize": "64m",
    "spark.driver.memory": "2g",
    "spark.executor.memory": "3g",
    "spark.sql.shuffle.partitions": "8",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}

if __name__ == "__main__":
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, SPARK_HOME=pyspark.__path__[0])
    os.environ.setdefault("SPARK_SCALA_VERSION", "2.13")
    session = SparkSession.builder.master("local-cluster[2,1,4096]").config(map=SPARK_CONFIG).getOrCreate()
    results = {}
    for engine in ("spark", "duckdb"):
        start_time = time.perf_counter()
        result = faircatch.audit(sys.argv[1], engine=engine)
        results[engine] = result
        print(f"{engine}: {time.perf_counter() - start_time:.0f} s, {result.data.rows:,} rows, {result.verdict}")
    for section in ("proxies", "features", "model", "fairness", "explanation", "blind_spots", "remedies"):
        is_identical = getattr(results["spark"], section) == getattr(results["duckdb"], section)
        print(f"{section}: {'identical' if is_identical else 'DIFFERENT'}")
    session.stop()
