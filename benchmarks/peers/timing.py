"""Lets one script be timed both as a whole process and as a call on loaded data."""

import os
import time

_MAX_WARMUP_SECONDS = 20


def time_call(call):
    """Run `call`. If BENCHMARK_CALL is set, print the seconds of a second run, which excludes the imports.

    If the first run exceeds _MAX_WARMUP_SECONDS, its seconds are printed instead.
    """
    seconds = _measure_seconds(call)
    if os.environ.get("BENCHMARK_CALL"):
        print(seconds if seconds > _MAX_WARMUP_SECONDS else _measure_seconds(call))


def _measure_seconds(call):
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time
