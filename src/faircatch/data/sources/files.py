"""Resolves a path, directory, glob or zip archive to the files of a table, and records the files that it skips."""

import glob
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from faircatch.data.sources.formats import (
    SUPPORTED_FORMATS,
    Format,
    detect_format,
    is_table,
    may_be_table,
    strip_codec_suffix,
)
from faircatch.errors import DataError
from faircatch.files.atomic_write import PathLike, to_local_path
from faircatch.utils.formatting import format_count, format_list, replace_surrogates, suggest_match

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These table formats retain the files of deleted rows; only the transaction log identifies the current files.
TRANSACTION_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "_spark_metadata": "the output of a Spark stream",
}
_METADATA_FILE = re.compile(r"_SUCCESS|_(common_)?metadata|_(committed|started)_\d+|\.DS_Store|\..*\.crc|\._.*|~\$.*")
_MAX_LISTED_FILES = 40


@dataclass(frozen=True)
class FileSet:
    """The files of one table. Below `root`, `name=value` directories are partition columns.

    `ambiguous` is the subset of `files` whose suffix is also used for documentation or configuration.
    `skipped` has the relative paths of the files that are not read.
    """

    files: Sequence[Path]
    root: Path
    ambiguous: Sequence[Path] = ()
    skipped: Sequence[str] = ()

    @property
    def format(self) -> Format:
        """The format of all `files`. Raises DataError if they have several."""
        formats = set(map(detect_format, self.files))
        if len(formats) > 1:
            raise DataError(f"{self.root} mixes {format_list(sorted(formats))} files. Select one format with a glob.")
        return formats.pop()

    @property
    def partition_names(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.files for name in self.parse_partitions(file)))

    @property
    def notes(self) -> list[str]:
        """A note that lists the `skipped` files, if there are any."""
        names = format_list(map(replace_surrogates, sorted(self.skipped)), _MAX_LISTED_FILES)
        if not names:
            return []
        return [f"Skipped {format_count(len(self.skipped), 'file')}, as not part of the table: {names}."]

    def parse_partitions(self, file: Path) -> dict[str, str | None]:
        """Return the Hive partition values in the path of `file`, by column name."""
        pairs = (part.split("=", 1) for part in file.relative_to(self.root).parent.parts if "=" in part)
        return {unquote(name): None if value == NULL_PARTITION else unquote(value) for name, value in pairs}

    def exclude_files(self, excluded: Sequence[Path]) -> FileSet:
        """Return a copy in which the `excluded` files are moved from `files` to `skipped`."""
        excluded_names = [str(file.relative_to(self.root)) for file in excluded]
        remaining_files = [file for file in self.files if file not in excluded]
        return replace(self, files=remaining_files, skipped=[*self.skipped, *excluded_names])


def find_files(location: PathLike) -> FileSet:
    """Return the table's files at `location`, which is a local file, directory or glob pattern."""
    # The message shows only the scheme, since the rest of a URL may contain a password.
    if scheme := re.match(r"[a-z][a-z0-9+]+://", str(location)):
        raise DataError(f"{scheme[0]}… is not a local file. Download it, or read it with --engine spark.")
    path = to_local_path(location)
    if path.is_file():
        return FileSet([path], path.parent)
    if path.is_dir():
        return select_table_files(path, _walk_files(path), [], f"The directory {path}")
    if path.exists():
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save the table to a file.")
    if not glob.has_magic(str(path)):
        suggestion = suggest_match(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise DataError(f"No such file: {path}.{suggestion}")
    root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
    # As in other tools, **.csv matches every CSV file at any depth.
    pattern = re.sub(r"\*\*+(?=[^/*])", "**/*", path.relative_to(root).as_posix())
    pattern = re.sub(r"(?<=[^/*])\*\*+", "*", pattern)
    matches = sorted(root.glob(re.sub(r"\*{3,}", "**", pattern)))
    if not matches:
        raise DataError(f"No file matches {path}.")
    discovered_files = [file for match in matches if match.is_dir() for file in _walk_files(match)]
    matched_files = [match for match in matches if not match.is_dir()]
    return select_table_files(root, discovered_files, matched_files, f"The result of the glob {path}")


def select_table_files(
    root: Path,
    discovered_files: Iterable[Path],
    matched_files: Sequence[Path],
    description: str,
    has_match: Callable[[Path, str], bool] = lambda directory, pattern: any(directory.glob(pattern)),
) -> FileSet:
    """Return the table's files: the `matched_files` of a glob, and the `discovered_files` that have a table format.

    Hidden files below `root` are skipped. `description` names the location in errors.
    `has_match(directory, pattern)` returns whether a glob has a match, which Spark tests on remote file systems.
    """
    all_files = sorted({*discovered_files, *matched_files})
    visible_files = [file for file in all_files if not _is_hidden(file.relative_to(root))]
    selected_files = {*matched_files, *filter(is_table, visible_files)}.intersection(visible_files)
    formats = set(map(detect_format, selected_files))
    ambiguous_files = [file for file in visible_files if file not in selected_files and may_be_table(file)]
    if not formats:
        formats = {"text"} if "text" in map(detect_format, ambiguous_files) else {"JSON"}
    ambiguous_files = [file for file in ambiguous_files if detect_format(file) in formats]
    selected_files.update(ambiguous_files)
    if not selected_files:
        raise DataError(f"{description} contains no {SUPPORTED_FORMATS} file.")
    if "Parquet" in formats or "ORC" in formats or any(file.suffix == ".json" for file in all_files):
        _reject_transactional_tables(selected_files, has_match)
    files = _deduplicate_files(sorted(selected_files))
    skipped_files = (file for file in set(all_files).difference(files) if not _METADATA_FILE.fullmatch(file.name))
    return FileSet(files, root, ambiguous_files, [str(file.relative_to(root)) for file in skipped_files])


def extract_archives(archives: FileSet, scratch_path: Path) -> FileSet:
    """Return the table's files in the zip `archives`, extracted into a new directory in `scratch_path`.

    Member paths are sanitised, so an archive cannot write outside that directory.
    """
    root = Path(tempfile.mkdtemp(dir=scratch_path))
    extracted_files: list[Path] = []
    for path in archives.files:
        directory = root / path.relative_to(archives.root) if len(archives.files) > 1 else root
        try:
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
                extracted_files += [_extract_member(archive, member, directory) for member in members]
        except Exception as error:  # Deflate, bzip2, LZMA and Zstandard raise unrelated exception classes.
            if getattr(error, "errno", None) and not isinstance(error, FileExistsError):  # Such as a full disk.
                raise
            raise DataError(f"{path.name} cannot be unzipped ({error}). Unzip or download it again.") from error
    archive_name = archives.files[0].name
    file_set = select_table_files(root, extracted_files, [], archive_name)
    if file_set.format == "zip":
        raise DataError(f"{archive_name} contains nested zip files. Extract the outer archive first.")
    return replace(file_set, skipped=[*archives.skipped, *file_set.skipped])


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, directory: Path) -> Path:
    """Extract `member` below `directory` and return its path. A non-table file is empty: only its name is used."""
    target = directory.joinpath(*(part for part in re.split(r"[/\\:]", member.filename) if part.strip(".")))
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as content, target.open("xb") as output:
        if is_table(target) or may_be_table(target) or target.suffix == ".snappy":
            shutil.copyfileobj(content, output, 1 << 20)
    return target


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory` recursively, following symlinks except to directories already visited."""

    def raise_data_error(error: OSError) -> None:
        raise DataError(f"Cannot list {error.filename}: {error.strerror}.") from error

    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, onerror=raise_data_error, followlinks=True):
        visited.add(Path(parent).resolve())
        subdirectories[:] = sorted(name for name in subdirectories if Path(parent, name).resolve() not in visited)
        yield from (Path(parent, name) for name in file_names)


def _is_hidden(relative_path: Path) -> bool:
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in relative_path.parts)


def _reject_transactional_tables(files: Iterable[Path], has_match: Callable[[Path, str], bool]) -> None:
    """Raise DataError if `files` belong to a table with a transaction log.

    Parent directories are searched too, because the input may be one partition of the table.
    """
    directories = set()
    for file in files:
        ancestors = [parent for parent in file.absolute().parents if "=" not in parent.name]
        directories.update(ancestors[:2])
    for directory in sorted(directories):
        for log_pattern, table_type in TRANSACTION_LOGS.items():
            if has_match(directory, log_pattern):
                raise DataError(
                    f"{directory} is {table_type}, whose files may contain deleted rows. Export its current rows as "
                    "Parquet, pass them as a frame, or pass its catalogue name with --engine spark."
                )


def _deduplicate_files(files: Sequence[Path]) -> list[Path]:
    """Return `files` without the symlinks to others of them. Raises DataError for a compressed copy of one."""
    symlinks_first = sorted(files, key=lambda file: not file.is_symlink())
    file_by_target = {os.path.realpath(file): file for file in symlinks_first}
    file_by_name: dict[Path, Path] = {}
    for file in sorted(file_by_target.values()):
        first_file = file_by_name.setdefault(strip_codec_suffix(file), file)
        if first_file != file:
            raise DataError(
                f"{first_file.name} and {file.name} may contain the same rows. Remove one, or select one with a glob."
            )
    return list(file_by_name.values())
