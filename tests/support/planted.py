"""Seeded tables with planted effects, and simulation trials on them. Tests run a few seeds; calibration runs many."""

from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtr, ndtri

import faircatch
from faircatch.schema.registry import NEGLIGIBLE_FALSE_ALARM_GAP
from faircatch.stats.clusters import MOMENT_EXPONENTS, estimate_design_effect, sum_by_code
from faircatch.stats.gaps import compute_fail_alpha, evaluate_gap, evaluate_ratio
from faircatch.stats.intervals import Rate
from faircatch.stats.paired import ClusterSums, PairedRates

# The criterion and the limit of each check.
CHECKS = {
    "recall_gap": (evaluate_gap, 0.10),
    "false_alarm_ratio": (partial(evaluate_ratio, negligible_gap=NEGLIGIBLE_FALSE_ALARM_GAP), 0.8),
}
# By distribution name, functions that return the row counts of `count` entities.
CLUSTER_SIZES = {
    "constant": lambda generator, count: np.full(count, 5),
    "lognormal": lambda generator, count: np.ceil(generator.lognormal(1, 1.2, count)).astype(int),
    "one dominant": lambda generator, count: np.append(2 * count, np.full(count - 1, 2)),
}


def build_confusion_rows(**groups):
    """Return a table with the (TP, FN, FP, TN) counts that `groups` has for each group name."""
    counts = np.ravel(list(groups.values()))
    cell_indexes = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return pa.table(
        {
            "g": pa.array(list(groups)).take(cell_indexes // 4),
            "y": (cell_indexes % 4 < 2).astype(np.int8),
            "d": (cell_indexes % 2 == 0).astype(np.int8),
        }
    )


def audit_counts(groups, **options):
    """Return the audit of decisions with the (TP, FN, FP, TN) counts in `groups`."""
    return faircatch.audit(build_confusion_rows(**groups), label="y", groups=["g"], decision="d", **options)


def audit_scores(table, **options):
    """Return the audit of the score column `s` of `table`, with label `y` and grouping `g`."""
    return faircatch.audit(table, label="y", groups=["g"], score="s", **options)


def get_finding_codes(result):
    """Return the (code, subject) pairs of the findings in `result`."""
    return {(finding.code, finding.subject) for finding in result.findings}


def build_rates_at_limit(check, max_rate, group_count, low_group_count=1):
    """Return true rates up to `max_rate` that put `check` exactly at its limit, where a pass and a fail are wrong."""
    min_rate = max_rate - 0.10 if check == "recall_gap" else max_rate * 0.8
    return np.array([min_rate] * low_group_count + [max_rate] * (group_count - low_group_count))


def compute_verdict_shares(check, draws):
    """Return the fractions of `draws` that fail and that pass `check`. Its rows are trials and its columns groups."""
    criterion, limit = CHECKS[check]
    trial_count, group_count = draws.successes.shape
    alpha = compute_fail_alpha(group_count, check_count=1)
    verdicts = np.array(
        [criterion(draws[index].compute_interval, limit, alpha).verdict for index in range(trial_count)]
    )
    return (verdicts == "fail").mean(), (verdicts == "pass").mean()


def draw_independent_rates(rates, sizes, trial_count, seed=0):
    """Return `trial_count` binomial draws for groups with true `rates` and `sizes` cases."""
    return Rate.from_counts(np.random.default_rng(seed).binomial(sizes, rates, (trial_count, len(rates))), sizes)


def draw_clustered_successes(generator, rate, sizes, correlation, trial_count):
    """Return beta-binomial success counts by trial and entity, with mean `rate` and intraclass `correlation`."""
    shape = (trial_count, len(sizes))
    if correlation == 1:
        return (generator.random(shape) < rate) * sizes
    concentration = 1 / correlation - 1
    return generator.binomial(sizes, generator.beta(rate * concentration, (1 - rate) * concentration, shape))


def draw_clustered_rates(rates, entity_counts, size_distribution, correlation, trial_count, seed=0):
    """Return `trial_count` clustered draws with design effects. `size_distribution` is a key of `CLUSTER_SIZES`."""
    generator = np.random.default_rng(seed)
    columns = []
    for rate, entity_count in zip(rates, entity_counts, strict=True):
        sizes = CLUSTER_SIZES[size_distribution](generator, entity_count)
        successes = draw_clustered_successes(generator, rate, sizes, correlation, trial_count)
        trial_indexes = np.repeat(np.arange(trial_count), entity_count)
        design_effect = estimate_cluster_design_effect(
            successes.ravel() * 1.0, np.tile(sizes * 1.0, trial_count), trial_indexes, trial_count
        )
        columns.append(np.broadcast_arrays(successes.sum(axis=1), sizes.sum(), design_effect))
    return Rate.from_counts(*np.transpose(columns, (1, 2, 0)))


def generate_blind_spot_rows(seed, *, planted, legitimate_count=6_000):
    """Return rows with 3,000 frauds at recall 0.9. If `planted`, the 100 with channel ussd and age > 60 have 0.3."""
    generator = np.random.default_rng(seed)
    row_count = 3_000 + legitimate_count
    is_fraud = np.arange(row_count) < 3_000
    channel = generator.choice(["app", "web", "ussd", "agent", "card"], row_count)
    age = generator.uniform(18, 68, row_count)
    is_in_segment = np.arange(row_count) < 100
    if planted:
        is_accidental_match = is_fraud & ~is_in_segment & (channel == "ussd") & (age > 60)
        age[is_accidental_match] = generator.uniform(18, 60, is_accidental_match.sum())
        channel[is_in_segment] = "ussd"
        age[is_in_segment] = generator.uniform(60, 68, 100)
    recall = np.where(is_in_segment & planted, 0.3, 0.9)
    is_alert = generator.random(row_count) < np.where(is_fraud, recall, 0.05)
    return pa.table(
        {
            "g": generator.choice(["a", "b", "c"], row_count),
            "channel": channel,
            "age": age,
            "amount": generator.lognormal(5, 1, row_count).round(2),
            "hour": generator.integers(0, 24, row_count),
            "tenure": generator.normal(size=row_count),
            "y": is_fraud.astype(int),
            "s": (is_alert + generator.random(row_count)) / 2,
        }
    )


def detect_blind_spots(seed, *, planted):
    """Return the blind spots that an audit reports for `generate_blind_spot_rows(seed, planted=planted)`."""
    return audit_scores(generate_blind_spot_rows(seed, planted=planted), threshold=0.5, remedies=False).blind_spots


def is_planted_spot(spot):
    """Return whether `spot` matches the segment that `generate_blind_spot_rows` plants."""
    return spot.measure == "recall" and set(spot.columns) == {"channel", "age"} and 60 <= spot.frauds <= 160


def generate_score_gap_rows(seed, kind, row_count=30_000):
    """Return scored rows of three groups with 5% fraud. `kind` selects the bias in the scores of group b.

    "both" shifts all its scores down, and "frauds" only those of its frauds. "disguised" removes the signal from half
    of its frauds, and "hidden" from all of them. "none" adds no bias.
    """
    generator = np.random.default_rng(seed)
    group = generator.choice(["a", "b", "c"], row_count, p=[0.5, 0.2, 0.3])
    is_fraud = generator.random(row_count) < 0.05
    is_group_b = group == "b"
    no_signal_rate = {"disguised": 0.5, "hidden": 1}.get(kind, 0)
    has_signal = is_fraud & ~(is_group_b & (generator.random(row_count) < no_signal_rate))
    shift = {"both": 1.5 * is_group_b, "frauds": 1.0 * (is_group_b & is_fraud)}.get(kind, 0)
    log_odds = generator.normal(size=row_count) + 4 * has_signal - shift - 4
    return pa.table({"g": group, "y": is_fraud.astype(int), "s": expit(log_odds)})


def measure_holdout_gaps(result, kind, seed):
    """Return the recall gaps before and after the first remedy of `result`, and its alert ratio, on held-out rows.

    The gap before uses one threshold with the remedy's alert count. The ratio is the remedy's alert count divided by
    that of the audited threshold.
    """
    holdout = generate_score_gap_rows(seed + 10**6, kind, 300_000)
    group, label, score = (column.to_numpy() for column in holdout.columns)
    thresholds = result.remedies[0].thresholds
    row_thresholds = np.select(
        [group == name for name in thresholds], list(thresholds.values()), result.model.threshold
    )
    remedy_alerts = score >= row_thresholds
    baseline_alerts = score >= np.sort(score)[-remedy_alerts.sum()]

    def compute_recall_gap(alerts):
        return np.ptp([alerts[(label == 1) & (group == name)].mean() for name in "abc"])

    alert_ratio = remedy_alerts.sum() / (score >= result.model.threshold).sum()
    return compute_recall_gap(baseline_alerts), compute_recall_gap(remedy_alerts), alert_ratio


def measure_paired_coverage(fraud_count, cluster_size, trial_count, seed=0):
    """Return the coverage of the 95% intervals for a recall change and for the gap change, at fixed thresholds.

    Each of three groups has `fraud_count` clusters of `cluster_size` identical frauds.
    """
    generator = np.random.default_rng(seed)
    means = np.array([0.0, 1.0, 0.8])
    shifts = np.array([0.5, -0.1, 0.0])
    true_before = ndtr(means)
    true_after = ndtr(means + shifts)
    true_changes = [true_after[0] - true_before[0], np.ptp(true_after) - np.ptp(true_before)]
    cluster_ids = np.repeat(np.arange(3 * fraud_count), cluster_size)
    group = cluster_ids % 3
    covered_counts = np.zeros(2)
    for _ in range(trial_count):
        scores = ndtri(generator.random(3 * fraud_count))[cluster_ids] + means[group]
        # a, b and n are named as in ClusterSums.
        a, b = (np.bincount(cluster_ids, alerts) for alerts in (scores > 0, scores + shifts[group] > 0))
        n = np.full(len(a), cluster_size)
        cluster_terms = [n, a, b, n * n, a * n, b * n, a * a, b * b, a * b, abs(a - b), 0 * n]
        sums = ClusterSums(*(sum_by_code(np.arange(len(a)) % 3, terms) for terms in cluster_terms), np.ones(3))
        paired = PairedRates.from_sums(sums)
        estimates = [paired.estimate_change(0, 0.05), paired.estimate_gap_change(np.arange(3), 0.05, 0.05)]
        covered_counts += [
            estimate.low <= change <= estimate.high for estimate, change in zip(estimates, true_changes, strict=True)
        ]
    return covered_counts / trial_count


def generate_joint_proxy_rows(kind, seed=0, row_count=20_000):
    """Return rows whose group is predictable from `u` and `v` jointly, but from neither alone.

    `kind` is their interaction: "xor", "sum" or "difference". Any other value makes `v` pure noise.
    """
    generator = np.random.default_rng(seed)
    u = generator.normal(size=row_count)
    is_group_a = generator.random(row_count) < 0.5
    noise = generator.normal(size=row_count)
    offset = np.where(is_group_a, 0.15, -0.15) + 0.05 * noise
    v_by_kind = {
        "xor": np.abs(noise) * np.where(is_group_a == (u > 0), 1, -1),
        "sum": offset - u,
        "difference": u - offset,
    }
    columns = {"g": np.where(is_group_a, "a", "b"), "u": u, "v": v_by_kind.get(kind, noise)}
    columns |= {f"noise{index}": generator.normal(size=row_count) for index in range(6)}
    return pa.table(columns | {"y": (generator.random(row_count) < 0.05).astype(int)})


def generate_weak_signal_rows(seed=0, row_count=12_000, fraud_rate=0.1):
    """Return rows in which `signal` predicts fraud only weakly in group b, for which `tell` is a proxy."""
    generator = np.random.default_rng(seed)
    is_group_b = generator.random(row_count) < 0.25
    is_fraud = generator.random(row_count) < fraud_rate
    signal = generator.normal(is_fraud * np.where(is_group_b, 1.5, 4))
    proxy = generator.normal(6 * is_group_b)
    noise = generator.normal(size=row_count)
    return pa.table(
        {"g": np.where(is_group_b, "b", "a"), "y": is_fraud, "noise": noise, "signal": signal, "tell": proxy}
    )


def estimate_cluster_design_effect(successes, trials, group, group_count):
    """Return the design effect of each group, from every cluster's `successes`, `trials` and `group`."""
    has_trials = trials > 0
    successes, trials, group = (values[has_trials] for values in (successes, trials, group))
    moments = [
        sum_by_code(group, successes**success_exponent * trials**trial_exponent, group_count)
        for success_exponent, trial_exponent in MOMENT_EXPONENTS
    ]
    mixed_count = sum_by_code(group, (successes > 0) & (successes < trials), group_count)
    max_residual = np.zeros(group_count)
    np.maximum.at(max_residual, group, np.abs(successes - (moments[1] / moments[2])[group] * trials))
    return estimate_design_effect(np.array([*moments, mixed_count, max_residual]))
