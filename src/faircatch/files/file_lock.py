"""An exclusive advisory lock on an open file. The operating system releases it when the process ends."""

import sys
from typing import IO

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


def lock_file(file: IO[bytes], *, blocking: bool) -> bool:
    """Lock `file` until it is closed, and return whether the lock was acquired.

    It is not acquired if the file system has no locks, or if it is held elsewhere and `blocking` is false.
    """
    try:
        if sys.platform == "win32":
            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if blocking else msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
