"""Times `evaluate_fairness` on the columns g, y and d of a loaded pandas frame: `faircatch_arrays.py FILE`."""

import sys

import pandas as pd
from timing import time_call

import faircatch

if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1], usecols=["g", "y", "d"])
    time_call(lambda: faircatch.evaluate_fairness(table["y"], table["d"], sensitive_features=table["g"]))
