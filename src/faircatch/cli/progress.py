"""Prints progress to stderr while a command runs."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from faircatch.cli.exit_codes import BAD_INPUT, INTERNAL_ERROR, print_stderr, translate_errors
from faircatch.files.atomic_write import PathLike, to_local_path
from faircatch.files.output_directory import RESULT
from faircatch.utils.progress import log

_PROGRESS_DELAY_SECONDS = 1.0


class _ProgressHandler(logging.Handler):
    """A log handler that prints warnings immediately, and steps only after `_PROGRESS_DELAY_SECONDS`."""

    def __init__(self) -> None:
        super().__init__()
        self._start_time = time.monotonic()
        self._pending_message: str | None = None
        self.timer = threading.Timer(_PROGRESS_DELAY_SECONDS, self._print_pending)
        self.timer.daemon = True

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print_stderr(f"Warning: {record.getMessage()}")
            return
        self._pending_message = record.getMessage()
        if time.monotonic() - self._start_time >= _PROGRESS_DELAY_SECONDS:
            self._print_pending()

    def _print_pending(self) -> None:
        message = self._pending_message
        self._pending_message = None
        if message:
            print_stderr(f"[{time.monotonic() - self._start_time:5.1f} s] {message}")


@contextmanager
def report_progress(out: PathLike | None = None) -> Iterator[None]:
    """Print progress, and convert exceptions to exit codes. `out` is the output directory, if there is one."""
    previous_inode = _get_result_inode(out)
    handler = _ProgressHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    handler.timer.start()
    try:
        with translate_errors():
            yield
    except SystemExit as system_exit:
        has_failed = system_exit.code in (BAD_INPUT, INTERNAL_ERROR)
        if has_failed and previous_inode is not None and _get_result_inode(out) == previous_inode:
            print_stderr(f"The reports in {out} are from an earlier run, and do not describe this one.")
        raise
    finally:
        handler.timer.cancel()
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def _get_result_inode(out: PathLike | None) -> int | None:
    """Return the inode of result.json in `out`, which changes when the file is replaced, or None if it is absent."""
    with suppress(OSError):
        if out is not None:
            return (to_local_path(out) / RESULT).stat().st_ino
    return None
