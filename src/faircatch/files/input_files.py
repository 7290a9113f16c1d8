"""Snapshots of a result's input files, for its provenance."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from faircatch.schema.document import InputFile
from faircatch.utils.formatting import replace_surrogates


@dataclass(frozen=True)
class InputSnapshot:
    """An input file with its `state`, the size and modification time when it was read. None for a non-file."""

    path: Path
    state: tuple[int, int] | None

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(path.absolute(), _get_file_state(path))

    def to_record(self) -> InputFile:
        """Return the file's provenance record. It has no checksum if the file changed after it was read."""
        is_unchanged = self.state is not None and _get_file_state(self.path) == self.state
        return InputFile(replace_surrogates(self.path.name), self._sha256 if is_unchanged else None)

    @cached_property
    def _sha256(self) -> str:
        with self.path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


def _get_file_state(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
