"""Prints the calibration of the forward split, of joint label leaks and of copies of a grouping, as table rows.

Usage: python benchmarks/feature_calibration.py [SEED_COUNT]
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import faircatch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import feature_designs as designs

FIRST_SEED = 1_000
CAMPAIGNS = {
    "Trained; half of one group's fraud comes in 30-day campaigns": {},
    "Trained; a fifth of it comes in 20-day campaigns at new merchants": {
        "row_count": 15_000,
        "campaign_share": 0.2,
        "campaign_days": 20,
        "is_by_merchant": True,
    },
    "Trained on a fair, stationary table with times": {"row_count": 15_000, "campaign_share": 0},
}


def measure_forward_split(seeds: range) -> Iterator[tuple[str, str]]:
    """Yield each design of `CAMPAIGNS` with its verdicts over `seeds`, and how many the forward split decided."""
    for title, parameters in CAMPAIGNS.items():
        counts = Counter()
        for seed in seeds:
            result = faircatch.audit(designs.generate_campaigns(seed, **parameters), **designs.FORWARD_OPTIONS)
            counts[result.verdict] += 1
            checks = result.fairness["g"].checks.get_computed().values()
            counts["forward"] += any(check.obstacle == "forward-split" for check in checks)
        template = "{0[pass]} pass, {0[inconclusive]} inconclusive ({0[forward]} by the forward split), {0[fail]} fail"
        yield title, template.format(counts)


def measure_joint_leaks(seeds: range) -> Iterator[tuple[str, str]]:
    """Yield each leak and each good model with the number of `seeds` in which a joint leak is reported."""
    for name in designs.LEAKS | designs.GOOD_MODELS:
        tables = (designs.generate_label_design(name, seed, row_count=4_000)[0] for seed in seeds)
        results = (faircatch.audit_features(rows, label="y", groups=["g"], threads=1) for rows in tables)
        report_count = sum(bool(result.features.joint_leak) for result in results)
        kind = "A leak" if name in designs.LEAKS else "A good model"
        yield f"{kind}: {name}", f"a joint leak is reported in {report_count} of {len(seeds)} seeds"


def measure_group_copies(seeds: range) -> Iterator[tuple[str, str]]:
    """Yield each set of columns with the number of `seeds` in which exactly the copies in it are excluded."""
    correct_counts = Counter()
    for seed in seeds:
        rows, column_sets = designs.generate_group_copies(seed)
        for name, columns in column_sets.items():
            features = faircatch.audit(rows.assign(**columns), score="risk", **designs.OPTIONS).features
            copies = {column.name for column in features.excluded if "determines" in column.why}
            correct_counts[name] += copies == (set() if name == "correlated" else set(columns))
    for name, count in correct_counts.items():
        yield f"Columns beside a grouping: {name}", f"exactly the copies are excluded in {count} of {len(seeds)} seeds"


if __name__ == "__main__":
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    for measure in (measure_forward_split, measure_joint_leaks, measure_group_copies):
        for title, figure in measure(range(FIRST_SEED, FIRST_SEED + seed_count)):
            print(f"| {title} | {figure} |", flush=True)
