import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from tables import PAYSIM_WEIGHT
from typer.testing import CliRunner

# Two test processes share the machine, and OpenMP's idle threads would compete by busy-waiting.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import faircatch
from faircatch.cli.commands import app


@dataclass
class CommandResult:
    """The exit code, stdout and stderr of one command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs the command in this process, as in `cli("proxies", path, "--json").json`."""

    def run_command(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    return run_command


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("FAIRCATCH_DATA")
    if not directory:
        pytest.skip("set FAIRCATCH_DATA to the directory of real data sets to run this test")
    return Path(directory)


@pytest.fixture(scope="session")
def paysim_audit(real_data):
    return faircatch.audit(real_data / "paysim_sample.csv", legit_weight=PAYSIM_WEIGHT)


@pytest.fixture(scope="session")
def simulated_audit():
    return faircatch.audit(faircatch.simulate(60_000, plant=["recall-gap"], fraud_rate=0.02))


@pytest.fixture(scope="session")
def require():
    """Return a function that skips the test with `reason` unless `is_available`. In CI it fails the test."""

    def require_dependency(is_available, reason):
        if not is_available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return require_dependency
