"""An audit imports only the libraries that its inputs need."""

import subprocess
import sys

PROGRAM = """
import sys, faircatch
rows = {name: [index % modulus for index in range(600)] for name, modulus in {"y": 2, "d": 3, "g": 5, "x": 7}.items()}
rows["d"] = [int(value == 0) for value in rows["d"]]
result = faircatch.audit(rows, label="y", decision="d", groups=["g"])
print([feature.name for feature in result.features.used], sorted({"sqlglot", "xgboost"} & sys.modules.keys()))
"""


def test_audit_of_decisions_and_plain_columns_imports_neither_sqlglot_nor_xgboost():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "['x'] []"
