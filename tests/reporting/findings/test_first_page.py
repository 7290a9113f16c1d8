"""The first page states the real obstacle, every cost of a remedy, and only the changes that occurred."""

import numpy as np
import pandas as pd
import pytest
from feature_designs import OPTIONS, generate_label_design
from planted import build_confusion_rows

import faircatch


def test_unchanged_rate_is_not_described_as_improvement():
    rows = build_confusion_rows(A=(200, 400, 50, 2_000), B=(200, 400, 50, 2_000)).to_pandas()
    rows["challenger"] = rows.d | ((rows.g == "B") & (rows.y == 1) & (rows.index % 2 == 0))
    rows["challenger"] = rows.challenger.astype(int)
    result = faircatch.compare(rows, label="y", groups="g", decision=["d", "challenger"], threads=1)
    assert "Frauds caught stay at 33% where g is A, and improve in another group." in result.summary.headline


def test_remedy_advice_states_rise_in_false_positive_rate():
    generator = np.random.default_rng(3)
    row_count = 12_000
    rows = pd.DataFrame({"g": generator.choice(["A", "B"], row_count), "y": generator.binomial(1, 0.1, row_count)})
    rows["s"] = generator.normal(2.8 * rows.y - 1.5)
    is_rule = (rows.g == "B") & (rows.y == 0) & (generator.random(row_count) < 0.06)
    rows["d"] = ((rows.s > 0) | is_rule).astype(int)
    result = faircatch.audit(rows, label="y", groups="g", score="s", decision="d", threads=1)
    remedy = result.remedies[0]
    assert (remedy.name, remedy.outcome) == ("common-threshold", "helps")
    assert "The cost: where g is A, false alarms rise from" in result.summary.next_steps[0]
    assert any(remedy.reason in finding.message for finding in result.summary.key_findings)


@pytest.mark.slow
def test_leak_replaces_request_for_more_rows():
    rows, _ = generate_label_design("null pattern", seed=1, row_count=2_000)
    result = faircatch.audit(rows, **OPTIONS)
    assert result.fairness["g"].checks.false_alarm_ratio.verdict == "inconclusive"
    assert result.summary.headline.startswith("The model learnt from the combination of a and b")
    assert "unsettled-check" not in [finding.code for finding in result.findings]
