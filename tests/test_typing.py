"""mypy accepts correct calls of the public functions, including those in the manual, and rejects wrong ones."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import faircatch

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
# A line that must be rejected ends with the expected error code.
PROGRAM = """
from datetime import date, timedelta
from pathlib import Path
from typing import assert_type

import faircatch

model = faircatch.load_model("model")
assert_type(faircatch.audit("x", label="y", groups=["g"], score="s", threshold=1), faircatch.AuditResult)
faircatch.audit(Path("x"), spec={"seed": 1}, groups="g", entity=False, positive=1, split="time", seed=None)
faircatch.audit("x", decision="d", actions=["allow", "block"], missing=-1, maturity=timedelta(days=60))
faircatch.audit("x", join=["a", "b"], on=("k",), as_of=date(2025, 1, 1), model=model, out=Path("out"))
assert_type(faircatch.compare("x", score=["a", "b"], amount="a", alert_rate=0.1), faircatch.ComparisonResult)
faircatch.compare("x", score="a", model=model)
assert_type(faircatch.monitor("x", score="s", time="t", period=24, since=481), faircatch.MonitorResult)
assert_type(faircatch.detect_proxies("x", groups={"g"}, within="c", engine="spark"), faircatch.ProxyResult)
assert_type(faircatch.audit_features("x", exclude=["id"], write="f.csv"), faircatch.FeatureResult)
assert_type(faircatch.draft_spec("x", label="y", threads=1), str)
model.score("x", reasons=2, join="a", on="k")
assert_type(model.write_scores("x", "out.csv", decimal=",", overwrite=True).rows, int)
faircatch.FeatureTransformer(spec="spec.toml")

faircatch.audit("x", lable="y")  # call-arg
faircatch.audit("x", since=481)  # call-arg
faircatch.audit("x", threshold="high")  # arg-type
faircatch.audit("x", score=["a", "b"])  # arg-type
faircatch.audit("x", split="random")  # arg-type
faircatch.audit("x", entity=True)  # arg-type
faircatch.audit("x", spec=1)  # arg-type
faircatch.compare("x", scores=["a", "b"])  # call-arg
faircatch.compare("x", split="time")  # call-arg
faircatch.compare("x", alert_rate="1%")  # arg-type
faircatch.monitor("x", snice=481)  # call-arg
faircatch.monitor("x", amount="a")  # call-arg
faircatch.monitor("x", period=["week"])  # arg-type
faircatch.detect_proxies("x", group="g")  # call-arg
faircatch.detect_proxies("x", score="s")  # call-arg
faircatch.detect_proxies("x", groups=3)  # arg-type
faircatch.audit_features("x", exclued=["id"])  # call-arg
faircatch.audit_features("x", threshold=0.5)  # call-arg
faircatch.audit_features("x", seed="1")  # arg-type
faircatch.draft_spec("x", lable="y")  # call-arg
faircatch.draft_spec("x", out="out")  # call-arg
faircatch.draft_spec("x", engine="polars")  # arg-type
model.score("x", thread=1)  # call-arg
model.score("x", threshold=0.5)  # call-arg
model.score("x", threads="2")  # arg-type
model.write_scores("x", "out.csv", delimeter=";")  # call-arg
model.write_scores("x", "out.csv", label="y")  # call-arg
model.write_scores("x", "out.csv", header_row="2")  # arg-type
faircatch.FeatureTransformer(sepc="spec.toml")  # call-arg
faircatch.FeatureTransformer(spec=1)  # arg-type
"""
# Third-party libraries are not analysed, which takes most of the time and does not affect these signatures.
MYPY_CONFIG = """
[mypy]
follow_imports = skip
ignore_missing_imports = True
no_site_packages = True
[mypy-faircatch.*]
follow_imports = silent
"""
PUBLIC_CALL = re.compile(r"faircatch\.\w+\(|model\.(score|write_scores)\(|result\.save\(")


@pytest.fixture(scope="module")
def programs():
    """Return the source of each module to check: PROGRAM, and the Python examples of each page of the manual."""
    sources = {"calls": PROGRAM}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        if examples := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
            sources["page_" + page.stem.replace("-", "_")] = "\n".join(["import faircatch", *examples])
    return sources


@pytest.fixture(scope="module")
def mypy_errors(programs, tmp_path_factory):
    """Return (module name, source line, error code) for each error that mypy reports in `programs`."""
    pytest.importorskip("mypy")
    directory = tmp_path_factory.mktemp("typing")
    (directory / "mypy.ini").write_text(MYPY_CONFIG)
    for name, source in programs.items():
        (directory / f"{name}.py").write_text(source, encoding="utf-8")
    environment = os.environ | {"MYPYPATH": str(Path(faircatch.__file__).parent.parent)}
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "."], cwd=directory, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 1, process.stdout + process.stderr
    errors = re.findall(r"^(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", process.stdout, re.M)
    return {(name, programs[name].splitlines()[int(number) - 1], code) for name, number, code in errors}


def test_mypy_rejects_exactly_the_wrong_calls(mypy_errors):
    expected = {("calls", line, line.partition("  # ")[2]) for line in PROGRAM.splitlines() if "  # " in line}
    assert {error for error in mypy_errors if error[0] == "calls"} == expected


def test_mypy_accepts_documented_calls(programs, mypy_errors):
    assert sum(len(PUBLIC_CALL.findall(source)) for name, source in programs.items() if name != "calls") >= 10
    errors = [(name, line) for name, line, code in mypy_errors if name != "calls" and code != "name-defined"]
    assert [(name, line) for name, line in errors if PUBLIC_CALL.search(line)] == []
