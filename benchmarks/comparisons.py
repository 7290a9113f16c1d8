"""Prints how often `compare` and remedies claim an improvement, on the designs of tests/support/trade_offs.py."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))

import trade_offs

# No test uses these seeds.
SEEDS = range(5_000, 5_100)


def format_outcomes(outcomes):
    """Return the count of each of `outcomes`, as text."""
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(Counter(outcomes).items()))


def measure_costs(seeds=SEEDS):
    """Yield the title and the outcomes on `seeds` of each challenger with and without a cost."""
    for title, arguments in (trade_offs.COSTLY_DESIGNS | trade_offs.COST_FREE_DESIGNS).items():
        tables = (trade_offs.generate_decision_pair(np.random.default_rng(seed), **arguments) for seed in seeds)
        yield title, format_outcomes(trade_offs.compare_decisions(rows).comparison.outcome for rows in tables)


def measure_rule_gaps(seeds=SEEDS):
    """Yield the outcomes on `seeds` of each threshold remedy, where a rule causes the gap."""
    tables = (trade_offs.generate_rule_gap_rows(np.random.default_rng(seed)) for seed in seeds)
    results = list(map(trade_offs.audit_rule_gap, tables))
    for name in ("common-threshold", "thresholds"):
        yield f"A rule causes the gap: `{name}`", format_outcomes(remedies[name].outcome for remedies in results)


if __name__ == "__main__":
    for measure in (measure_costs, measure_rule_gaps):
        for title, figures in measure():
            print(f"| {title} | {figures} |", flush=True)
