"""The two audits of the `demo` command: one detects a planted gap, and one applies the suggested features."""

import tomllib
from pathlib import Path

import pyarrow as pa

from faircatch.api import audit
from faircatch.reporting.results import AuditResult
from faircatch.simulation import simulate

_FRAUD_RATE = 0.02
# Covers the hard negatives plus one false alarm for each disguised fraud, so that a remedy can catch those frauds at
# the same alert count without taking alerts from another group.
_FALSE_ALARM_RATE = 0.0024


def audit_planted_gap(row_count: int, seed: int, out: Path, *, overwrite: bool) -> tuple[pa.Table, AuditResult]:
    """Return `row_count` simulated rows with a planted recall gap, and their audit, which is saved in `out`."""
    table = simulate(row_count, seed=seed, plant=["curable-gap"], fraud_rate=_FRAUD_RATE)
    result = audit(
        table, spec="paysim", groups=["balance_group"], false_alarm_rate=_FALSE_ALARM_RATE, out=out, overwrite=overwrite
    )
    return table, result


def audit_with_remedy(table: pa.Table, baseline: AuditResult, out: Path, *, overwrite: bool) -> AuditResult | None:
    """Return the audit of `table` with the features that `baseline` suggests, at its alert count.

    Return None if it suggests none.
    """
    spec_lines = next((remedy.spec_lines for remedy in baseline.remedies or () if remedy.spec_lines), None)
    if spec_lines is None:
        return None
    spec = baseline.provenance.to_dict()["spec"]
    spec["features"] |= tomllib.loads(spec_lines)["features"]
    spec["operating_point"] = {"alert_rate": baseline.model.alerts / table.num_rows}
    return audit(table, spec=spec, remedies=False, out=out, overwrite=overwrite)
