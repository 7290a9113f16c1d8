"""Writes outputs so that they replace only faircatch's own unedited files, and only once all of them are complete."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from faircatch.errors import OutputError, SpecError
from faircatch.files.checksums import ChecksumFile, compute_checksum, lock_checksum_file
from faircatch.files.temporary_directory import TemporaryDirectory

PathLike = str | os.PathLike[str]
# Returns whether the content of a file shows that faircatch wrote it.
type Recogniser = Callable[[Path], bool]
_OVERWRITE_ADVICE = "Choose another path, or give --overwrite"


def to_local_path(path: object) -> Path:
    """Return `path` with ~ expanded. Unlike `Path.expanduser`, this leaves a name such as ~data.csv unchanged."""
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f"A path is needed, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


@dataclass(frozen=True)
class OutputSet:
    """The entries `names` of `directory`, which one run replaces together.

    Attributes:
        kind: The type of output. An output of another kind is not replaced.
        checksum_name: The checksum file in `directory`, which is also the lock.
        inputs: The run's input files, which are never replaced.
        overwrite: Whether to replace files that faircatch did not write, or that were edited.
        recognisers: By name, the test for a file that has no stored checksum.
        obsolete: Earlier outputs that would be mistaken for this run's. The run is rejected or, with `overwrite`,
            removes them.
    """

    directory: Path
    names: Sequence[str]
    kind: str
    checksum_name: str
    inputs: Sequence[Path]
    overwrite: bool
    recognisers: Mapping[str, Recogniser] = field(default_factory=dict)
    obsolete: Sequence[str] = ()

    @classmethod
    def from_path(cls, path: Path, kind: str, inputs: Sequence[Path], *, overwrite: bool) -> Self:
        """Return the set that holds only `path`."""
        return cls(path.parent, [path.name], kind, f".{path.name}.faircatch", inputs, overwrite)

    def check_writable(self) -> None:
        """Raise `OutputError` if the entries cannot be written. Nothing is changed."""
        with self._translate_errors():
            parents = (self.directory / self.checksum_name).absolute().parents
            directory = next(parent for parent in parents if parent.exists() or parent.is_symlink())
            if not directory.is_dir():
                raise OutputError(f"{directory} is a file, and was not replaced. The output needs a directory there.")
            if not os.access(directory, os.W_OK):
                raise OutputError(f"Cannot write in {directory}: permission denied. Choose another path.")
            with lock_checksum_file(self.directory / self.checksum_name, create=False) as checksum_file:
                self._check_entries(checksum_file)

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield a staging directory. Once all `names` are written there, they replace those in `directory`."""
        with self._translate_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(".faircatch-", self.directory) as temporary_directory:
                staging_directory = temporary_directory.path / "new"
                staging_directory.mkdir()
                yield staging_directory
                checksums = {name: compute_checksum(staging_directory / name, self.kind) for name in self.names}
                with lock_checksum_file(self.directory / self.checksum_name, create=True) as checksum_file:
                    # The entries may have changed while the run was working. The checksums of those that are
                    # replaced stay valid, in case the process is killed before the swap.
                    previous_checksums = self._check_entries(checksum_file)
                    checksum_file.update({name: [checksums[name], *previous_checksums[name]] for name in self.names})
                    self._swap_entries(staging_directory, temporary_directory.path)

    def _check_entries(self, checksum_file: ChecksumFile) -> dict[str, list[str]]:
        """Return, by name, the checksum of any earlier output. Raise OutputError if an entry may not be replaced."""
        for name in self._find_obsolete():
            if not self.overwrite:
                raise OutputError(
                    f"{self.directory / name} is from an earlier run, and would be mistaken for an output of this "
                    f"one, which does not replace it. {_OVERWRITE_ADVICE} to remove it."
                )
        return {name: self._check_entry(name, checksum_file.checksums.get(name)) for name in self.names}

    def _check_entry(self, name: str, accepted_checksums: Sequence[str] | None) -> list[str]:
        target = self.directory / name
        _reject_inputs(target, self.inputs)
        if target.is_symlink():
            raise OutputError(f"{target} is a link, and was not replaced. Remove it, or choose another path.")
        if not target.exists() or _is_empty(target):
            return []
        if not (target.is_file() or (target.is_dir() and accepted_checksums)):
            raise OutputError(
                f"{target} is not a regular file, and was not replaced. Remove it, or choose another path."
            )
        if self.overwrite:
            return []
        if accepted_checksums is None and name in self.recognisers and _is_recognised(target, self.recognisers[name]):
            return [compute_checksum(target, self.kind)]
        if not any(checksum.startswith(f"{self.kind}:") for checksum in accepted_checksums or ()):
            raise OutputError(
                f"{target} is not an earlier output of this kind, and was not replaced. {_OVERWRITE_ADVICE}."
            )
        if (checksum := compute_checksum(target, self.kind)) not in (accepted_checksums or ()):
            raise OutputError(
                f"{target} was changed after faircatch wrote it, and was not replaced. {_OVERWRITE_ADVICE}."
            )
        return [checksum]

    def _find_obsolete(self) -> list[str]:
        return [name for name in self.obsolete if _is_recognised(self.directory / name, self.recognisers[name])]

    def _swap_entries(self, staging_directory: Path, backup_directory: Path) -> None:
        """Move the existing entries to `backup_directory`, then the new ones in. Roll back every move on an error."""
        obsolete_paths = [self.directory / name for name in self._find_obsolete()]
        existing_paths = [self.directory / name for name in self.names if (self.directory / name).exists()]
        moves = [
            (path, backup_directory / f"old-{index}") for index, path in enumerate([*existing_paths, *obsolete_paths])
        ]
        moves += [(staging_directory / name, self.directory / name) for name in self.names]
        completed_moves: list[tuple[Path, Path]] = []
        try:
            for source, destination in moves:
                destination.parent.mkdir(exist_ok=True)
                completed_moves.append((source, destination))
                source.replace(destination)
        except BaseException:
            for source, destination in reversed(completed_moves):
                if destination.exists() and not source.exists():
                    destination.replace(source)
            raise
        for parent in {path.parent for path in obsolete_paths}:
            with suppress(OSError):  # It also holds the user's files.
                parent.rmdir()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot write in {self.directory}: {error.strerror or error}. Earlier outputs are unchanged. "
                "Free disk space or choose another path."
            ) from error


def _is_recognised(path: Path, recogniser: Recogniser) -> bool:
    """Return whether `path` is a readable regular file that `recogniser` accepts."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return path.is_file() and recogniser(path)
    return False


def _reject_inputs(target: Path, inputs: Sequence[Path]) -> None:
    """Raise OutputError if `target` is one of `inputs`, or a directory that contains one."""
    if not target.exists():
        return
    for source in inputs:
        if source.exists() and (target.samefile(source) or source.resolve().is_relative_to(target.resolve())):
            raise OutputError(f"Writing {target} would change the input {source.name}. Choose another path.")


def _is_empty(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.is_file() and not path.stat().st_size
