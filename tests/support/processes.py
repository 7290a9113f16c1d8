"""Helpers for tests that run the command in a subprocess and inspect its output files."""

import sys

COMMAND = [sys.executable, "-m", "faircatch"]


def read_directory(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
