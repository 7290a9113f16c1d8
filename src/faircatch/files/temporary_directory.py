"""A private directory for users' rows, which the next run removes if this process is killed."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from faircatch.files.file_lock import lock_file

_LOCK_FILE_NAME = ".faircatch-owner"


class TemporaryDirectory:
    """A new directory in `parent`, by default the system's, that holds a lock for as long as it is in use.

    Creating one removes the others with the same `prefix` whose lock is free.
    """

    def __init__(self, prefix: str, parent: Path | None = None) -> None:
        parent = parent or Path(tempfile.gettempdir())
        for sibling in parent.glob(f"{prefix}*"):
            if _is_abandoned(sibling):
                _remove_directory(sibling)
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        try:
            self._lock = (self.path / _LOCK_FILE_NAME).open("wb", buffering=0)
            if lock_file(self._lock, blocking=True):
                # An empty lock file belongs to a process that has yet to lock it.
                self._lock.write(b"locked\n")
        except OSError:
            _remove_directory(self.path)
            raise

    def cleanup(self) -> None:
        """Remove the directory and its contents."""
        self._lock.close()
        _remove_directory(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()


def _is_abandoned(directory: Path) -> bool:
    """Return whether `directory` is a `TemporaryDirectory` whose process has ended."""
    lock_path = directory / _LOCK_FILE_NAME
    with suppress(OSError):
        if not directory.is_symlink() and lock_path.is_file() and lock_path.stat().st_size:
            with lock_path.open("r+b") as lock:
                return lock_file(lock, blocking=False)
    return False


def _remove_directory(directory: Path) -> None:
    """Remove `directory`, its lock file last, so that the next run resumes an interrupted removal."""
    with suppress(OSError):
        for entry in directory.iterdir():
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != _LOCK_FILE_NAME:
                entry.unlink()
    shutil.rmtree(directory, ignore_errors=True)
