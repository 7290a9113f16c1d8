"""Tests that startup optimisations apply to the CLI process only, not to library callers."""

import subprocess
import sys

import pytest

PRINT_STATE = "print(gc.get_threshold()[0] > 100_000, bool(importlib.util.find_spec('numpy')), can_import('pandas'))"
PREAMBLE = """
import gc, importlib.util, sys
def can_import(name):
    try:
        return bool(importlib.import_module(name))
    except ModuleNotFoundError:
        return False
"""


def run_program(program):
    return subprocess.run(
        [sys.executable, "-c", PREAMBLE + program], capture_output=True, text=True, check=True
    ).stdout.split()


@pytest.mark.parametrize(
    ("arguments", "has_pandas"), [(["audit"], "False"), (["--engine", "spark"], "True"), (["--engine=spark"], "True")]
)
def test_cli_startup_allows_pandas_only_for_spark(arguments, has_pandas):
    assert run_program(
        f"from faircatch.utils.startup import optimise_startup\nwith optimise_startup({arguments}): {PRINT_STATE}"
    ) == [
        "True",
        "True",
        has_pandas,
    ]


def test_cli_startup_defers_unused_numpy_modules_until_first_use():
    assert run_program(
        "from faircatch.utils.startup import optimise_startup\n"
        "with optimise_startup([]):\n"
        "    import numpy, scipy.special\n"
        "    print('numpy.f2py.crackfortran' in sys.modules, 'numpy.testing._private' in sys.modules)\n"
        "    print(callable(numpy.testing.assert_equal))"
    ) == ["False", "False", "True"]


def test_library_call_does_not_apply_startup_optimisations():
    assert run_program(f"import faircatch\nfaircatch.detect_proxies(faircatch.simulate(900))\n{PRINT_STATE}") == [
        "False",
        "True",
        "True",
    ]


BLOCKING_MODULE = """
import threading, __main__
__main__.import_started.set()
WAS_RELEASED = __main__.caller_resumed.wait(timeout=10)
THREAD = threading.current_thread()
"""
EARLY_IMPORT = """
import threading
from faircatch.utils.startup import import_in_background
import_started = threading.Event()
caller_resumed = threading.Event()
import_in_background("blocking_module")
has_started = import_started.wait(timeout=10)
caller_resumed.set()
import blocking_module
print(has_started, blocking_module.WAS_RELEASED, blocking_module.THREAD is not threading.main_thread())
"""


def test_import_in_background_does_not_block_caller(tmp_path):
    (tmp_path / "blocking_module.py").write_text(BLOCKING_MODULE)
    assert run_program(f"sys.path.insert(0, {str(tmp_path)!r})\n{EARLY_IMPORT}") == ["True", "True", "True"]
