"""Measures audits of tiny groups, low recall, fraud rings, strata and crossed groups. Prints Markdown rows.

Usage: python benchmarks/group_calibration.py [SEED_COUNT [TITLE_SUBSTRING ...]]
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import group_designs as designs

FIRST_SEED = 7_000
VERDICTS = ("pass", "inconclusive", "fail")
# By title: the generator and its parameters.
VARIANTS = {
    "Low recall: 1.4% and 0.6%": (designs.generate_low_recall, {}),
    "Low recall: 5% and 4%, at the limit": (designs.generate_low_recall, {"recalls": (0.05, 0.04)}),
    "Low recall: 6% in both groups": (designs.generate_low_recall, {"recalls": (0.06, 0.06)}),
    "Rings at the limit": (designs.generate_rings, {}),
    "Rings at the limit: 200, weakly correlated": (designs.generate_rings, {"ring_count": 200, "correlation": 0.1}),
    "Rings at the limit: 16, with mixed victims": (
        designs.generate_rings,
        {"ring_count": 16, "loyalty": 0.6, "key": "mule"},
    ),
    "Rings with a 40-point gap": (designs.generate_rings, {"gap": 0.4}),
    "Merchants that do not matter, fair": (designs.generate_rings, {"gap": 0, "correlation": 0, "loyalty": 0}),
    "Merchants that are hard for both groups, fair": (designs.generate_rings, {"gap": 0, "loyalty": 0}),
    "Strata: a 15-point gap in each channel, none pooled": (designs.generate_channels, {}),
    "Strata: at the limit in each channel": (designs.generate_channels, {"recall_gaps": (0.1, 0.1)}),
    "Strata: opposite gaps of 20 points": (
        designs.generate_channels,
        {"recall_gaps": (-0.2, 0.2), "card_shares": (0.5, 0.5)},
    ),
    "Strata: fair": (designs.generate_channels, {"recall_gaps": (0, 0), "card_shares": (0.5, 0.55)}),
    "Crossed: one of 30 cells 30 points worse": (designs.generate_crossed_cells, {}),
    "Crossed: 12 of 30 cells at the limit": (designs.generate_crossed_cells, {"gap": 0.1, "harmed_count": 12}),
}


def measure_variant_verdicts(seeds, title_filters=("",)):
    """Yield the title and verdict counts at `seeds` of the `VARIANTS` with one of `title_filters` in the title."""
    for title, (generate, parameters) in VARIANTS.items():
        if any(text in title for text in title_filters):
            counts = Counter(designs.audit_variant(generate, seed, **parameters).verdict for seed in seeds)
            yield title, ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)


def measure_named_pairs(seeds):
    """Yield how often a fail at `seeds` names the two large groups, and the mean gap that it reports."""
    results = (designs.audit_variant(designs.generate_tiny_references, seed) for seed in seeds)
    checks = [result.fairness["g"].checks.recall_gap for result in results]
    failed = [check for check in checks if check.verdict == "fail"]
    correct_count = sum((check.worst_group, check.best_group) == ("1", "0") for check in failed)
    mean_gap = np.mean([check.value for check in failed])
    yield (
        "A gap of 0.20 beside six tiny groups",
        f"the two large groups are named in {correct_count} of {len(failed)} fails; mean gap {mean_gap:.3f}",
    )


if __name__ == "__main__":
    selected_seeds = range(FIRST_SEED, FIRST_SEED + int(sys.argv[1] if len(sys.argv) > 1 else 100))
    for row in measure_variant_verdicts(selected_seeds, sys.argv[2:] or [""]):
        print("| {} | {} |".format(*row), flush=True)
    if len(sys.argv) < 3:
        for row in measure_named_pairs(selected_seeds):
            print("| {} | {} |".format(*row))
