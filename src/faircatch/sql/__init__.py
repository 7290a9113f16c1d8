"""DuckDB and Spark behind one protocol."""
