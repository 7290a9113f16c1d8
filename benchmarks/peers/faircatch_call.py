"""Times a faircatch function on a loaded pandas frame: `faircatch_call.py FUNCTION FILE OPTIONS_AS_JSON`."""

import json
import sys

from recipe import read_table
from timing import time_call

import faircatch

if __name__ == "__main__":
    function_name = sys.argv[1]
    path = sys.argv[2]
    options = json.loads(sys.argv[3])
    table = read_table(path)
    receiver = faircatch.load_model(options.pop("model")) if function_name == "write_scores" else faircatch
    time_call(lambda: getattr(receiver, function_name)(table, **options))
