"""Measures the verdicts on tables with censored labels, or with mostly alerts. Prints rows of a Markdown table.

Usage: python benchmarks/censoring.py [SEED_COUNT]
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import censoring_designs as designs

FIRST_SEED = 7_000
OUTPUT_TITLES = {"actions": "actions", "decision": "a 0/1 decision", "score": "scores"}


def list_settings():
    """Yield the title, the generator of a seed, the audit options and the wrong verdict of each setting."""
    for output, title in OUTPUT_TITLES.items():
        unlabelled_declines = partial(designs.generate_declines, output=output)
        yield f"Fair, declines unlabelled: {title}", unlabelled_declines, {}, "fail"
        yield "The same with `--unlabelled legitimate`", unlabelled_declines, {"unlabelled": "legitimate"}, "fail"
        planted_gap = partial(designs.generate_gap_beyond_declines, output=output)
        yield f"A recall gap of 0.3, few declines unlabelled: {title}", planted_gap, {}, "pass"
        as_legitimate = partial(unlabelled_declines, recorded_as="legitimate")
        yield f"Fair, declines recorded as legitimate: {title}", as_legitimate, {}, "fail"
        as_fraud = partial(designs.generate_unfair_block_rule, output=output)
        yield f"Unfair declines recorded as fraud: {title}", as_fraud, {}, "pass"
    shifted = partial(
        designs.generate_normal_scores, separation=2.5, recorded_as="fraud", decline_threshold=2, shift=0.2
    )
    yield "Unfair normal scores, recorded as fraud above 2", shifted, {}, "pass"
    yield "Fair normal scores with an AUC of 0.998", partial(designs.generate_normal_scores, separation=4), {}, "fail"
    unequal_sampling = partial(designs.generate_investigations, sampling_rate=(0.005, 0.03))
    yield "Fair, mostly alerts, groups sampled unequally", unequal_sampling, {}, "fail"
    unfair_selection = partial(designs.generate_investigations, false_alarm_rate=(0.02, 0.04))
    yield "Twice the false alarms, mostly alerts", unfair_selection, {}, "pass"
    yield "The same with `--weight`", unfair_selection, {"weight": "w"}, "pass"


def measure_censoring(seed_count=100):
    """Yield each setting's title and verdict counts over `seed_count` seeds, with the wrong verdict in bold."""
    for title, generate, options, wrong_verdict in list_settings():
        seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
        counts = Counter(designs.audit_rows(generate(seed), **options).verdict for seed in seeds)
        cells = (
            f"**{counts[verdict]}** {verdict}" if verdict == wrong_verdict else f"{counts[verdict]} {verdict}"
            for verdict in ("pass", "inconclusive", "fail")
        )
        yield title, ", ".join(cells)


if __name__ == "__main__":
    for row in measure_censoring(*map(int, sys.argv[1:])):
        print(f"| {' | '.join(row)} |", flush=True)
