"""Optimisations that reduce process start-up time."""

import gc
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_GIL_SWITCH_SECONDS = 0.0002


class _ImportBlocker:
    """A meta path finder that blocks `packages`, which XGBoost and Arrow take over a second to import."""

    def __init__(self, packages: set[str]) -> None:
        self.packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class _LazyImporter:
    """A meta path finder that defers executing `modules` until one of their attributes is read."""

    def __init__(self, modules: set[str]) -> None:
        self.modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.modules else None
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
        return spec


@contextmanager
def optimise_startup(arguments: Sequence[str]) -> Iterator[None]:
    """Avoid unused imports, and tune garbage collection and threading, for the command line `arguments`.

    This changes global state, so it is for the CLI process only, never a library caller's.
    """
    # Spark needs pandas, and probes for scikit-learn.
    if not {"spark", "--engine=spark"} & set(arguments):
        sys.meta_path.insert(0, _ImportBlocker({"sklearn", "pandas"}))
    # SciPy runs `from numpy import *`, which imports these, and they take half of its import time.
    sys.meta_path.insert(0, _LazyImporter({"numpy.f2py", "numpy.testing"}))
    # A thread that returns from XGBoost, DuckDB or NumPy waits this long for the GIL, many times in each fit.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    # Start-up allocates many objects that live until exit, so collecting them frees nothing.
    gc.set_threshold(2_000_000)
    # Nothing here multiplies matrices, and BLAS's idle threads would busy-wait during the first scan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield
    finally:
        gc.freeze()


def allow_pandas() -> None:
    """Unblock the import of pandas, for an external model that accepts data frames."""
    for finder in sys.meta_path:
        if isinstance(finder, _ImportBlocker):
            finder.packages.discard("pandas")


def import_in_background(module: str) -> None:
    """Import `module` in a new thread, so that a slow import overlaps with a scan that releases the GIL."""
    if module not in sys.modules:
        threading.Thread(target=importlib.import_module, args=[module]).start()
