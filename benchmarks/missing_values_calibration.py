"""Prints the verdicts of audits with null scores, labels or groups, as rows of the calibration table."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from missing_values import WRONG_VERDICTS, audit_design

FIRST_SEED = 1_000


def print_missing_value_rows(seed_count=100):
    """Print the count of each verdict over `seed_count` seeds of each design, with the wrong ones in bold."""
    for generate, wrong_verdicts in WRONG_VERDICTS.items():
        counts = Counter(audit_design(generate, FIRST_SEED + index).verdict for index in range(seed_count))
        cells = [
            f"**{counts[verdict]}** {verdict}" if verdict in wrong_verdicts else f"{counts[verdict]} {verdict}"
            for verdict in ("pass", "inconclusive", "fail")
        ]
        title = generate.__name__.removeprefix("generate_").replace("_", " ").capitalize()
        print(f"| {title} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_missing_value_rows(*map(int, sys.argv[1:]))
