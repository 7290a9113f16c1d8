"""Thread pools for work that releases the GIL: DuckDB queries, XGBoost and NumPy."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_MAX_WORKERS = 16


def count_workers(threads: int | None) -> int:
    """Return `threads` if it is set, or else the number of CPU cores available to this process."""
    if threads:
        return threads
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T], threads: int | None) -> Iterator[R]:
    """Yield `function` of each of `items` in order, on up to `threads` threads, with a bounded task buffer."""
    worker_count = min(count_workers(threads), _MAX_WORKERS)
    if worker_count == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(function, items, buffersize=2 * worker_count)
    finally:
        # After an error, closing the engine stops whatever still runs; waiting here would delay Ctrl-C.
        pool.shutdown(wait=False, cancel_futures=True)


def run_concurrently[T, R](first: Callable[[], T], second: Callable[[], R], threads: int | None) -> tuple[T, R]:
    """Return the results of `first` and `second`, run concurrently unless `threads` allows only one worker.

    Many steps use a single core. `first` runs in the caller's thread.
    """
    if count_workers(threads) == 1:
        return first(), second()
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(second)
        return first(), future.result()
    finally:
        pool.shutdown(wait=False)
