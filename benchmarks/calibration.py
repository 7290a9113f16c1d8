"""Measures faircatch's error rates on tables with a known ground truth. Prints a Markdown table.

Usage: python benchmarks/calibration.py [SECTION ...]
Sections: audits power weights verdicts entities blind-spots remedies noise promises compare paired simulator
calm-years delays
"""

import itertools
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import faircatch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import designs
import improvements
import logs
import planted

VERDICTS = ("pass", "inconclusive", "fail")
# For each check, the rates that are simulated for the highest group.
MAX_RATES = {"recall_gap": (0.15, 0.55, 0.9, 0.999), "false_alarm_ratio": (0.02, 0.1, 0.5)}
# The sample size of the first group, and of every other group.
GROUP_SIZES = [(1, 1), (1, 1_000), (3, 30), (6, 1_000), (15, 15), (41, 1_000), (100, 100), (1_000, 10), (1_000, 1_000)]
ENTITY_COUNTS = [(2, 200), (5, 5), (10, 200), (200, 10), (30, 30), (200, 200), (30,) * 5]
TRIAL_COUNT = 2_000
# Full audits use seeds that no test uses.
HOLDOUT_SEEDS = range(7_000, 7_100)
# The published row titles that differ from the name of their design's generator.
DESIGN_TITLES = {
    designs.generate_downsampled_extract_at_the_limit: "Thin extract at the limit",
    designs.generate_exchangeable_groups_with_a_numeric_proxy: "Exchangeable groups with a telling number",
    designs.generate_last_month_gap: "Last month",
    designs.generate_fair_year: "A fair year",
}


def run_trials(trial, repeat_count=1):
    """Return `trial(seed)` for `repeat_count` times as many seeds as HOLDOUT_SEEDS has, starting from its first."""
    seeds = range(HOLDOUT_SEEDS.start, HOLDOUT_SEEDS.start + repeat_count * len(HOLDOUT_SEEDS))
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(trial, seeds))


def format_design_title(generate):
    default_title = generate.__name__.removeprefix("generate_").replace("_", " ").capitalize()
    return DESIGN_TITLES.get(generate, default_title)


def compute_audit_verdict(generate, seed):
    return designs.audit_design(generate, seed, threads=1).verdict


def measure_audit_verdicts():
    """Yield the verdict counts of full audits of each design, with the wrong verdicts in bold."""
    for generate, wrong_verdicts in designs.WRONG_VERDICTS.items():
        counts = Counter(run_trials(partial(compute_audit_verdict, generate)))
        cells = [
            f"**{counts[verdict]}** {verdict}" if verdict in wrong_verdicts else f"{counts[verdict]} {verdict}"
            for verdict in VERDICTS
        ]
        yield format_design_title(generate), ", ".join(cells)


def compute_fair_model_verdict(group_count, fraud_count, seed):
    rows = designs.generate_fair_decisions(np.random.default_rng(seed), group_count, fraud_count)
    return designs.run_recall_check(rows).verdict


def measure_power():
    """Yield how often a fair model passes the recall check, at fixed and at advised sample sizes."""
    for group_count, fraud_count in [(2, 300), (5, 500)]:
        verdicts = run_trials(partial(compute_fair_model_verdict, group_count, fraud_count), 3)
        title = f"A fair model, {group_count} groups of {fraud_count} frauds"
        yield title, f"recall passes in {verdicts.count('pass')} of 300"
    for group_count, fraud_count in [(2, 40), (4, 150)]:
        trial = partial(designs.recheck_with_advised_sample, group_count=group_count, fraud_count=fraud_count)
        verdicts = list(filter(None, run_trials(trial)))
        title = f"A fair model, {group_count} groups of {fraud_count} frauds, then those asked for"
        yield title, f"recall passes in {verdicts.count('pass')} of {len(verdicts)}"


def measure_weighted_coverage():
    """Yield the coverage of each rate's 95% confidence interval on weighted, stratified samples."""
    coverages = np.array(run_trials(designs.check_weighted_coverage)).mean(axis=(0, 1))
    summary = ", ".join(
        f"{name.replace('_', ' ')} {coverage:.1%}" for name, coverage in zip(designs.RATE_NAMES, coverages, strict=True)
    )
    yield "Stratified samples: 95% intervals that cover the whole table's figure", summary


def format_worst_case(title, error_rates):
    """Return a table row with the maxima of `error_rates`, which has a (fail rate, pass rate) pair per setting."""
    fail_rate, pass_rate = np.max(error_rates, axis=0)
    summary = f"{fail_rate:.1%} wrong fails, {pass_rate:.1%} wrong passes"
    return f"{title}: worst of {len(error_rates)} settings", summary


def measure_independent_error_rates():
    """Yield each check's max error rates on independent rows whose true disparity equals the limit."""
    for check, max_rates in MAX_RATES.items():
        settings = itertools.product(range(2, 6), max_rates, GROUP_SIZES)
        error_rates = []
        for seed, (group_count, max_rate, (first_size, other_size)) in enumerate(settings):
            rates = planted.build_rates_at_limit(check, max_rate, group_count, low_group_count=group_count // 2)
            sizes = [first_size] + [other_size] * (group_count - 1)
            samples = planted.draw_independent_rates(rates, sizes, TRIAL_COUNT, seed)
            error_rates.append(planted.compute_verdict_shares(check, samples))
        yield format_worst_case(f"`{check}` at the limit", error_rates)
    samples = planted.draw_independent_rates([0.8] * 3, 1_000, TRIAL_COUNT)
    _, pass_rate = planted.compute_verdict_shares("recall_gap", samples)
    yield "Three groups of 1,000 frauds at recall 0.8", f"{pass_rate:.1%} pass"


def measure_clustered_error_rates():
    """Yield each check's max error rates on rows clustered by entity, whose true disparity equals the limit."""
    for check, max_rates in MAX_RATES.items():
        settings = itertools.product(max_rates[1:], ENTITY_COUNTS, planted.CLUSTER_SIZES, (0.2, 1))
        error_rates = []
        for seed, (max_rate, entity_counts, size_distribution, correlation) in enumerate(settings):
            rates = planted.build_rates_at_limit(check, max_rate, len(entity_counts))
            samples = planted.draw_clustered_rates(
                rates, entity_counts, size_distribution, correlation, TRIAL_COUNT, seed
            )
            error_rates.append(planted.compute_verdict_shares(check, samples))
        yield format_worst_case(f"`{check}` at the limit, with entities", error_rates)


def measure_blind_spot_detection():
    """Yield the true positive and false positive counts of the blind spot search."""
    detection_count = sum(
        any(map(planted.is_planted_spot, planted.detect_blind_spots(seed, planted=True))) for seed in range(50)
    )
    yield "Blind spot of 100 in 3,000 frauds, recall 0.3 against 0.9", f"found in {detection_count} of 50 seeds"
    false_positive_count = sum(bool(planted.detect_blind_spots(seed, planted=False)) for seed in range(200))
    yield "No blind spot planted", f"one reported in {false_positive_count} of 200 seeds"


def measure_remedy_effects():
    """Yield how often a remedy reduces a correctable gap, and how often one is reported to help where none can."""
    for gap_type, title in {"both": "One group's scores shifted down", "frauds": "Only its frauds' shifted"}.items():
        reduced_count = 0
        halved_count = 0
        for seed in range(30):
            result = planted.audit_scores(planted.generate_score_gap_rows(seed, gap_type))
            gap_before, gap_after, _ = planted.measure_holdout_gaps(result, gap_type, seed)
            reduced_count += result.remedies[0].outcome != "no-help"
            halved_count += gap_after <= gap_before / 2
        yield title, f"narrows in {reduced_count}, gap halved on fresh rows in {halved_count}, of 30 seeds"
    null_titles = {"hidden": "Its frauds look legitimate", "disguised": "Half of them do", "none": "No gap"}
    for gap_type, title in null_titles.items():
        results = (planted.audit_scores(planted.generate_score_gap_rows(seed, gap_type)) for seed in range(100))
        false_positive_count = sum(any(remedy.helps for remedy in result.remedies) for result in results)
        yield title, f"help claimed in {false_positive_count} of 100 seeds"


def list_effective_remedies(generate, seed):
    """Return the names of the remedies that are reported to help on the table that `generate` builds from `seed`."""
    result = designs.audit_design(generate, seed, remedies=True, threads=1)
    return [remedy.name for remedy in result.remedies if remedy.helps]


def generate_useless_new_features(random):
    return improvements.generate_customer_histories(random, has_bursts=False), {}


def measure_remedy_false_positives():
    """Yield how often any remedy is reported to help on designs in which none has an effect."""
    for generate in (designs.generate_exchangeable_groups_with_their_own_shops, generate_useless_new_features):
        false_positive_count = sum(map(bool, run_trials(partial(list_effective_remedies, generate))))
        yield format_design_title(generate), f"any remedy helps in {false_positive_count} of 100 seeds"


def measure_saved_remedy_coverage():
    """Yield how often a saved group-blind remedy's gap and ratio on holdout rows are within its reported intervals."""
    for title, is_trained in (("given scores", False), ("a trained model", True)):
        trial = partial(improvements.check_saved_interval_coverage, trained=is_trained)
        gap_count, ratio_count = np.sum(run_trials(trial), axis=0)
        yield (
            f"A saved group-blind remedy for {title}, on fresh rows",
            f"in its interval: gap {gap_count}, ratio {ratio_count}, of 100",
        )


def compute_comparison_outcome(design_name, seed):
    return improvements.EQUAL_MODELS[design_name](np.random.default_rng(seed)).outcome


def measure_comparison_outcomes():
    """Yield the outcome counts of `compare` for equally fair models, and for a planted improvement."""
    for design_name in improvements.EQUAL_MODELS:
        counts = Counter(run_trials(partial(compute_comparison_outcome, design_name)))
        yield (
            f"Equally fair models: {design_name.lower()}",
            ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())),
        )
    results = run_trials(improvements.compare_planted_improvement)
    fairer_count = sum(outcome == "fairer" for outcome, _ in results)
    overlap_count = sum(has_overlap for _, has_overlap in results)
    yield "A planted improvement", f"fairer in {fairer_count} of 100 seeds; two audits overlap in {overlap_count}"


def measure_min_paired_coverage():
    """Yield the min coverage of the paired 95% confidence intervals, over fraud counts and cluster sizes."""
    coverages = [
        planted.measure_paired_coverage(fraud_count, cluster_size, TRIAL_COUNT)
        for fraud_count, cluster_size in [(10, 1), (40, 1), (300, 1), (2_000, 1), (40, 5)]
    ]
    gain_coverage, gap_coverage = np.min(coverages, axis=0)
    yield (
        "Paired 95% intervals, 10 to 2,000 frauds a group: lowest coverage",
        f"gain {gain_coverage:.1%}, gap change {gap_coverage:.1%}",
    )


def measure_simulator_verdicts():
    """Yield how often the audit of a simulated table fails, with and without a planted recall gap."""
    for plant in ([], ["recall-gap"]):
        results = (faircatch.audit(faircatch.simulate(seed=seed, plant=plant), remedies=False) for seed in range(20))
        fail_count = sum(result.verdict == "fail" for result in results)
        yield (
            f"Trained on 100,000 simulated rows, {(plant or ['nothing'])[0]} planted",
            f"fails in {fail_count} of 20 seeds",
        )


def measure_monitor_false_positives():
    """Yield how many simulated years of each stationary log raise an alarm, by alarm kind."""
    for design_name in logs.STATIONARY_LOGS:
        alarms_by_year = run_trials(partial(logs.list_stationary_alarms, design_name), 2)
        kind_counts = Counter(kind for alarms in alarms_by_year for kind in set(alarms))
        summary = ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common())
        year_count = sum(map(bool, alarms_by_year))
        yield f"Nothing changed: {design_name}", f"an alarm in {year_count} of 200 years ({summary or 'none'})"


def measure_detection_delays():
    """Yield the monitor's median delay in weeks for each change, and how often it attributes a drift correctly."""
    titles = {"recall": "Recall 0.8 to 0.5, 10 frauds a week", "false-alarms": "0.2% false alarms double, 20,000 rows"}
    for alarm_kind, title in titles.items():
        repeat_count = 3 if alarm_kind == "recall" else 1
        delays = np.array(run_trials(partial(logs.measure_detection_delay, alarm_kind), repeat_count))
        median = np.median(delays)
        yield title, f"median {median:g} weeks, the first included; {(delays <= median).mean():.0%} by then"
    correct_count = run_trials(logs.detect_planted_drift).count({("g2", "x1")})
    yield "One feature drifts in one group", f"that group and feature, and no other, in {correct_count} of 100"


SECTIONS = {
    "audits": measure_audit_verdicts,
    "power": measure_power,
    "weights": measure_weighted_coverage,
    "verdicts": measure_independent_error_rates,
    "entities": measure_clustered_error_rates,
    "blind-spots": measure_blind_spot_detection,
    "remedies": measure_remedy_effects,
    "noise": measure_remedy_false_positives,
    "promises": measure_saved_remedy_coverage,
    "compare": measure_comparison_outcomes,
    "paired": measure_min_paired_coverage,
    "simulator": measure_simulator_verdicts,
    "calm-years": measure_monitor_false_positives,
    "delays": measure_detection_delays,
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(__doc__)
    print("| Truth | Measured |\n|---|---|")
    for section in sys.argv[1:] or SECTIONS:
        for ground_truth, measurement in SECTIONS[section]():
            print(f"| {ground_truth} | {measurement} |", flush=True)
