"""Reads the benchmark's table as a pandas user would: `read_sql.py ADDRESS`."""

import sys

import pandas as pd

pd.read_sql("SELECT * FROM faircatch_benchmark", sys.argv[1].replace("postgresql:", "postgresql+psycopg:"))
