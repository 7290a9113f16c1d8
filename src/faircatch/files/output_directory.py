"""The files of an `--out` directory, and the tests that recognise each as written by faircatch."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from faircatch.errors import OutputError
from faircatch.files.atomic_write import OutputSet

RESULT = "result.json"
REPORT = "report.html"
MODEL = "model"
SUMMARY = "summary.md"
JUNIT = "junit.xml"
SUMMARY_MARKER = "<!-- Written by faircatch -->"
MANIFEST = "manifest.json"
BOOSTER = "booster.json"
_MODEL_FILES = (f"{MODEL}/{MANIFEST}", f"{MODEL}/{BOOSTER}")
_CHECKSUM_FILE_NAME = ".faircatch"
_OUTPUT_KIND = "result"
_TITLE_SUFFIX = " · faircatch</title>".encode()
_MAX_DOCUMENT_BYTES = 500_000_000


def plan_result_outputs(
    directory: Path, inputs: Sequence[Path], *, with_model: bool, overwrite: bool, keeps_model: bool = False
) -> OutputSet:
    """Return the checked set of files that a result saves in `directory`.

    `with_model` says whether it has a model. If not, an earlier model there must be one of `inputs`, or belong to
    the result, as `keeps_model` says.
    """
    model_directory = directory / MODEL
    if with_model and (model_directory.is_symlink() or model_directory.is_file()):
        raise OutputError(
            f"{model_directory} is a link or a file, and was not replaced. Remove it, or choose another path."
        )
    if (
        with_model
        and not overwrite
        and any(model_directory.glob("[!.]*"))
        and not (model_directory / MANIFEST).exists()
    ):
        raise OutputError(
            f"{model_directory} contains other files, and was not replaced. Choose another path, or give --overwrite."
        )
    names = [RESULT, REPORT, SUMMARY, JUNIT]
    obsolete: Sequence[str] = ()
    if with_model:
        names += _MODEL_FILES
    elif not (keeps_model or model_directory.is_symlink() or _contains_input(model_directory, inputs)):
        obsolete = _MODEL_FILES
    outputs = OutputSet(directory, names, _OUTPUT_KIND, _CHECKSUM_FILE_NAME, inputs, overwrite, _RECOGNISERS, obsolete)
    outputs.check_writable()
    return outputs


def plan_report_output(path: Path, inputs: Sequence[Path], *, overwrite: bool) -> OutputSet:
    """Return the checked set that holds only the HTML report at `path`."""
    outputs = OutputSet(
        path.parent, [path.name], _OUTPUT_KIND, _CHECKSUM_FILE_NAME, inputs, overwrite, {path.name: _is_report}
    )
    outputs.check_writable()
    return outputs


def _contains_input(directory: Path, inputs: Sequence[Path]) -> bool:
    return any(path.resolve().parent == directory.resolve() for path in inputs)


def _is_report(path: Path) -> bool:
    return _TITLE_SUFFIX in _read_head(path)


def _is_summary(path: Path) -> bool:
    return _read_head(path).startswith(SUMMARY_MARKER.encode())


def _is_junit(path: Path) -> bool:
    return b'<testsuites name="faircatch">' in _read_head(path)


def _read_head(path: Path) -> bytes:
    with path.open("rb") as content:
        return content.read(2_000)


def _is_result(path: Path) -> bool:
    return _has_keys(path, "schema_version", "command", "findings", "provenance")


def _is_manifest(path: Path) -> bool:
    return _has_keys(path, "format_version", "faircatch_version")


def _is_booster(path: Path) -> bool:
    checksum: object = json.loads(path.with_name(MANIFEST).read_bytes())["booster_sha256"]
    return hashlib.sha256(path.read_bytes()).hexdigest() == checksum


def _has_keys(path: Path, *keys: str) -> bool:
    document = json.loads(path.read_bytes()) if path.stat().st_size < _MAX_DOCUMENT_BYTES else None
    return isinstance(document, dict) and document.keys() >= set(keys)


_RECOGNISERS = {RESULT: _is_result, REPORT: _is_report, SUMMARY: _is_summary, JUNIT: _is_junit}
_RECOGNISERS |= zip(_MODEL_FILES, (_is_manifest, _is_booster), strict=True)
