"""Measures how `monitor` reports planted faults. Usage: python benchmarks/monitor_faults.py [SEED_COUNT]"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import faults

# No test uses these seeds.
_FIRST_SEED = 1_000
_MERCHANT_CHANGES = {
    "Half of 300 merchants vanish": {"changed_share": 0.5},
    "A third of 800 unequal merchants grow fivefold, in one group": {
        "merchant_count": 800,
        "exponent": 0.5,
        "changed_share": 1 / 3,
        "factor": 5,
        "region": "north",
    },
}


def measure_incidents(seeds):
    """Yield, for each design, the number of `seeds` with exactly one incident per fault and the right root feature."""
    for design in faults.FAULTS:
        correct_count = sum(faults.has_expected_incidents(design, seed) for seed in seeds)
        yield f"Incidents: {design}", f"one for each fault, with its column, in {correct_count} of {len(seeds)}"


def measure_category_drift(seeds):
    """Yield, for each change of merchants, the number of `seeds` in which it raises an alarm within six weeks."""
    for title, change in _MERCHANT_CHANGES.items():
        detected_count = 0
        for seed in seeds:
            rows = faults.add_outputs(faults.generate_log(seed))[["when", "region", "y", "s"]]
            alarms = faults.monitor_log(faults.add_merchants(rows, seed, **change)).alarms
            detected_count += any(alarm.feature == "merchant" for alarm in alarms)
        yield title, f"an alarm within 6 weeks in {detected_count} of {len(seeds)}"


def measure_action_level_false_positives(seeds):
    """Yield the number of `seeds` whose unchanged year raises an alarm at any action level."""
    kinds_by_year = [set(faults.list_stationary_alarms(seed)) for seed in seeds]
    kind_counts = Counter(kind for kinds in kinds_by_year for kind in kinds)
    summary = ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common()) or "none"
    yield (
        "Nothing changed: three actions, 300 merchants, a month's name, 14 reference weeks",
        f"an alarm in {sum(map(bool, kinds_by_year))} of {len(seeds)} years ({summary})",
    )


if __name__ == "__main__":
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for measure in (measure_incidents, measure_category_drift, measure_action_level_false_positives):
        for row in measure(range(_FIRST_SEED, _FIRST_SEED + seed_count)):
            print("| {} | {} |".format(*row), flush=True)
