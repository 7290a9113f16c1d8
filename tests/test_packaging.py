"""Tests that dependency lower bounds equal the versions pinned for CI."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

import faircatch

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PINS = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#")


def test_lower_bounds_equal_pinned_versions():
    project = PYPROJECT["project"]
    extras = [text for texts in project["optional-dependencies"].values() for text in texts]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        lower_bounds = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        assert lower_bounds == [PINS[requirement.name]], requirement.name


def test_development_tools_are_pinned():
    names = {name for group in PYPROJECT["dependency-groups"].values() for name in group if isinstance(name, str)}
    assert names and names <= PINS.keys()


def test_changelog_starts_with_the_current_version():
    headings = [line for line in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").splitlines() if line[:3] == "## "]
    assert headings[0] == f"## {faircatch.__version__}"
