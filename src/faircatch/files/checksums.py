"""The hidden checksum file beside an output, which records the command that wrote it and detects edits."""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from faircatch.files.file_lock import lock_file

_HEADER = "# faircatch replaces only outputs that match these checksums. Safe to delete."
_CHUNK_BYTES = 1 << 20


def compute_checksum(path: Path, kind: str) -> str:
    """Return `kind` with the size and CRC-32 of the file at `path`, or of all files in the directory at `path`."""
    files = [path]
    if path.is_dir():
        files = sorted(entry for entry in path.rglob("*") if entry.is_file())
    byte_count = 0
    crc = 0
    for file in files:
        crc = zlib.crc32(os.fsencode(file.relative_to(path)), crc)
        with file.open("rb") as content:
            while chunk := content.read(_CHUNK_BYTES):
                byte_count += len(chunk)
                crc = zlib.crc32(chunk, crc)
    return f"{kind}:{byte_count}:{crc:08x}"


class ChecksumFile:
    """The accepted checksums of each output, by name. Without a `file` there are none."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        lines = os.fsdecode(file.read()).split("\n")[1:] if file else []
        entries = (line.partition(" ") for line in lines if line)
        self.checksums = {name: checksums.split(",") for checksums, _, name in entries}

    def update(self, checksums: Mapping[str, list[str]]) -> None:
        """Store `checksums`, and keep the entries of other names."""
        assert self._file is not None
        self.checksums |= checksums
        lines = [f"{','.join(values)} {name}" for name, values in self.checksums.items()]
        # Rewritten in place, because other processes wait for the lock on this inode.
        self._file.seek(0)
        self._file.write(os.fsencode("\n".join([_HEADER, *lines, ""])))
        self._file.truncate()
        self._file.flush()


@contextmanager
def lock_checksum_file(path: Path, *, create: bool) -> Iterator[ChecksumFile]:
    """Yield the checksum file at `path`, locked against other runs. An absent one is made only with `create`."""
    if not create and not path.exists():
        yield ChecksumFile(None)
        return
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    with os.fdopen(os.open(path, flags, 0o666), "r+b") as file:
        lock_file(file, blocking=True)
        yield ChecksumFile(file)
