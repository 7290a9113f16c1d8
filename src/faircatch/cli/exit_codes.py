"""Exit codes, and writes to streams that may be closed or full. Only a failed gate exits with 1."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from faircatch.errors import FaircatchError, OutputError
from faircatch.utils.formatting import escape_controls

GATE_FAILED = 1
BAD_INPUT = 2
INTERNAL_ERROR = 3
INTERRUPTED = 130
BROKEN_PIPE = 141


class GateFailure(SystemExit):
    """The exit of a command whose result meets its `--fail-on` condition."""

    def __init__(self) -> None:
        super().__init__(GATE_FAILED)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Print any exception of the block to stderr, and raise SystemExit with its exit code."""
    try:
        yield
    except FaircatchError as error:
        print_stderr(f"Error: {error}")
        raise SystemExit(BAD_INPUT) from error
    except MemoryError as error:
        print_stderr("Error: the machine ran out of memory. Set --memory lower, so that work spills to disk.")
        raise SystemExit(BAD_INPUT) from error
    except KeyboardInterrupt as error:
        print_stderr("Interrupted. Earlier outputs are unchanged.")
        raise SystemExit(INTERRUPTED) from error
    except Exception as error:
        print_stderr(
            f"{traceback.format_exc()}\nThis is a fault in faircatch, not in your data. Please report the lines above."
        )
        raise SystemExit(INTERNAL_ERROR) from error


@contextmanager
def normalise_exit_codes() -> Iterator[None]:
    """Reserve exit code 1 for `GateFailure`, around the whole process.

    By default Python exits with 1 on any exception, and so does Typer when it prints help to a closed pipe.
    """
    try:
        with translate_errors():
            try:
                yield
            except OSError as error:
                raise _build_stdout_error(error) from error
    except SystemExit as system_exit:
        if system_exit.code == GATE_FAILED and not isinstance(system_exit, GateFailure):
            raise SystemExit(BROKEN_PIPE) from system_exit
        raise


def print_stderr(message: str) -> None:
    """Print `message` to stderr with control characters escaped. A write error is ignored."""
    try:
        sys.stderr.write(escape_controls(message) + "\n")
    except OSError:
        _discard_stream(sys.stderr)


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Flush stdout after the block, and raise OutputError if a write fails.

    A broken pipe, as when `head` exits early, is ignored and does not change the exit code.
    """
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_stream(sys.stdout)
    except OSError as error:
        raise _build_stdout_error(error) from error


def _build_stdout_error(error: OSError) -> OutputError:
    _discard_stream(sys.stdout)
    return OutputError(f"Cannot print the output: {error.strerror}. Free disk space, or redirect stdout.")


def _discard_stream(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that a failed flush at exit cannot change the exit code."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
