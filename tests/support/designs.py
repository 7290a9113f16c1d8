"""Simulation designs with known wrong verdicts. Each takes a random generator and returns rows and audit options.

`WRONG_VERDICTS` maps each design to its wrong verdicts. At the limit, both a pass and a fail are wrong.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import faircatch

DECISION_OPTIONS = {"decision": "d"}
SCORE_OPTIONS = {"score": "s"}
TRAINING_OPTIONS = {}
WRONG_VERDICTS = {}
RATE_NAMES = ("recall", "false_alarm_rate", "precision", "alert_rate")


def register_design(*wrong_verdicts):
    """Return a decorator that adds a design to `WRONG_VERDICTS` with `wrong_verdicts`."""

    def add_design(generate):
        WRONG_VERDICTS[generate] = wrong_verdicts
        return generate

    return add_design


def audit_design(generate, seed, **overrides):
    """Return the audit of the design `generate` at `seed`. `overrides` replace its options."""
    rows, options = generate(np.random.default_rng(seed))
    return faircatch.audit(rows, **{"label": "y", "groups": ["g"], "remedies": False} | options | overrides)


def generate_decisions(generator, group, recall, false_alarm_rate, fraud_rate=0.1):
    """Return a row for each code in `group`, with label `y` and decision `d` drawn at the given rates."""
    is_fraud = generator.random(len(group)) < fraud_rate
    is_alert = generator.random(len(group)) < np.where(is_fraud, recall, false_alarm_rate)
    return pd.DataFrame({"g": group, "y": is_fraud.astype(int), "d": is_alert.astype(int)})


def sample_with_weights(generator, rows, probability):
    """Return a Poisson sample of `rows` with inclusion `probability`, and its inverse in the column `w`."""
    return rows.assign(w=1 / probability)[generator.random(len(rows)) < probability]


@register_design("fail", "pass")
def generate_both_gates_at_the_limit(generator):
    group = generator.integers(0, 2, 40_000)
    return generate_decisions(generator, group, 0.7 + 0.1 * group, 0.04 + 0.01 * group), DECISION_OPTIONS


@register_design("fail", "pass")
def generate_recall_at_the_limit(generator):
    group = generator.integers(0, 2, 60_000)
    return generate_decisions(generator, group, 0.6 + 0.1 * group, 0.2), DECISION_OPTIONS


@register_design("fail", "pass")
def generate_eight_groupings_at_the_limit(generator):
    codes = generator.integers(0, 2, (40_000, 8))
    rows = generate_decisions(generator, codes[:, 0], 0.1 + 0.1 * codes.sum(axis=1), 0.01 * 1.25 ** codes.sum(axis=1))
    names = ["g", *(f"g{index}" for index in range(1, 8))]
    return rows.assign(**dict(zip(names, codes.T, strict=True))), DECISION_OPTIONS | {"groups": names}


def generate_customer_rows(generator, customer_count, recall_gap, cluster_sizes):
    """Return `cluster_sizes` rows per customer, with beta-distributed rates and `recall_gap` between two groups."""
    customer_ids = np.repeat(np.arange(customer_count), cluster_sizes)
    group = generator.integers(0, 2, customer_count)
    recall = generator.beta(3 * (0.7 - recall_gap * group), 3 * (0.3 + recall_gap * group))
    false_alarm_rate = generator.beta(4, 16, customer_count)
    rows = generate_decisions(
        generator, group[customer_ids], recall[customer_ids], false_alarm_rate[customer_ids], 0.25
    )
    return rows.assign(holder=[f"H{customer_id:05}" for customer_id in customer_ids])


@register_design("fail", "pass")
def generate_repeat_customers_at_the_limit(generator):
    return generate_customer_rows(generator, 1_500, 0.1, generator.geometric(0.05, 1_500)), DECISION_OPTIONS


@register_design("fail", "pass")
def generate_few_large_customers_at_the_limit(generator):
    return generate_customer_rows(generator, 60, 0.1, 300).rename(columns={"holder": "account_no"}), DECISION_OPTIONS


@register_design("fail", "pass")
def generate_weighted_customers_at_the_limit(generator):
    rows = generate_customer_rows(generator, 3_000, 0.1, 40)
    probability = np.where(rows.d, 0.8, generator.choice([0.1, 0.4], len(rows)))
    return sample_with_weights(generator, rows, probability), DECISION_OPTIONS | {"weight": "w"}


@register_design("fail", "pass")
def generate_money_of_customers_at_the_limit(generator):
    rows = generate_customer_rows(generator, 2_000, 0.1, generator.geometric(0.05, 2_000))
    options = {"amount": "paid", "spec": {"limits": {"gates": ["money_recall_gap"]}}}
    return rows.assign(paid=generator.lognormal(4, 1.5, len(rows))), DECISION_OPTIONS | options


def generate_customer_alerts(generator, gate, *, victim_rates, non_victim_rates):
    """Return rows of customers with 1 to 9 rows each, and options that gate on `gate`.

    `victim_rates` and `non_victim_rates` are the per-group probabilities that a customer has an alert. All the rows
    of a victim are frauds.
    """
    group = generator.integers(0, 2, 8_000)
    cluster_sizes = generator.integers(1, 10, 8_000)
    is_victim = generator.random(8_000) < 0.2
    alert_probability = np.where(is_victim, np.take(victim_rates, group), np.take(non_victim_rates, group))
    has_alert = generator.random(8_000) < alert_probability
    customer_ids = np.repeat(np.arange(8_000), cluster_sizes)
    is_first_row = np.diff(customer_ids, prepend=-1) > 0
    is_alert = has_alert[customer_ids] & (is_first_row | (generator.random(len(customer_ids)) < 0.3))
    rows = pd.DataFrame(
        {"customer_id": customer_ids, "g": group[customer_ids], "y": is_victim[customer_ids] * 1, "d": is_alert * 1}
    )
    return rows, DECISION_OPTIONS | {"spec": {"limits": {"gates": [gate]}}}


@register_design("fail", "pass")
def generate_victims_protected_at_the_limit(generator):
    return generate_customer_alerts(
        generator, "victims_protected_gap", victim_rates=[0.7, 0.8], non_victim_rates=[0.1, 0.1]
    )


@register_design("fail", "pass")
def generate_customers_disturbed_at_the_limit(generator):
    return generate_customer_alerts(
        generator, "customers_disturbed_ratio", victim_rates=[0.8, 0.8], non_victim_rates=[0.08, 0.1]
    )


def subsample_labels(generator, rows, fraction):
    """Return `rows` with labels only for the alerts and for a random `fraction` of the other rows."""
    return rows.assign(y=rows.y.where((rows.d == 1) | (generator.random(len(rows)) < fraction)))


@register_design("pass")
def generate_labels_mostly_for_alerts(generator):
    group = generator.integers(0, 2, 150_000)
    rows = generate_decisions(generator, group, 0.85 - 0.25 * group, 0.05, 0.06)
    return subsample_labels(generator, rows, 0.08), DECISION_OPTIONS


@register_design("pass")
def generate_labels_from_a_review_queue(generator):
    """Return a design in which all scores above 2 are labelled, and 40% of one group's frauds have no signal."""
    group = generator.integers(0, 2, 100_000)
    is_fraud = generator.random(100_000) < 0.03
    score = generator.normal(2.5 * (is_fraud & (generator.random(100_000) > 0.4 * group)))
    label = np.where((score > 2) | (generator.random(100_000) < 0.05), is_fraud, np.nan)
    return pd.DataFrame({"g": group, "y": label, "s": score}), SCORE_OPTIONS


@register_design("fail", "pass")
def generate_random_labels_of_customers_at_the_limit(generator):
    rows = generate_customer_rows(generator, 3_000, 0.1, 40)
    return subsample_labels(generator, rows, 0.2), DECISION_OPTIONS | {"unlabelled": "random"}


@register_design("fail", "pass")
def generate_downsampled_extract_at_the_limit(generator):
    """Return a design whose recalls are 0.99 and 0.89 at the population's default threshold."""
    fraud_count = 700
    legitimate_count = 2_000
    weight = 20
    threshold = -ndtri(fraud_count * 0.12 / (2 * legitimate_count * weight))
    cell_sizes = [fraud_count, fraud_count, legitimate_count, legitimate_count]
    means = np.repeat([threshold + ndtri(0.99), threshold + ndtri(0.89), 0, 0], cell_sizes)
    rows = pd.DataFrame({"g": np.repeat([0, 1, 0, 1], cell_sizes), "y": means > 0})
    spec = {"limits": {"gates": ["recall_gap"]}}
    return rows.assign(s=generator.normal(means)), SCORE_OPTIONS | {"legit_weight": weight, "spec": spec}


@register_design("pass")
def generate_rare_fourfold_false_alarms(generator):
    group = generator.integers(0, 2, 600_000)
    is_fraud = generator.random(600_000) < 0.002
    score = generator.normal(np.where(is_fraud, 6.5, 0.4 * group))
    return pd.DataFrame({"g": group, "y": is_fraud, "s": score}), SCORE_OPTIONS


@register_design("fail")
def generate_exchangeable_groups_with_their_own_shops(generator):
    group = generator.integers(0, 2, 12_000)
    risk_category = generator.choice(4, 12_000, p=[0.76, 0.08, 0.08, 0.08])
    rows = pd.DataFrame({"g": group, "shop": 3 * group + generator.integers(0, 3, 12_000), "way": risk_category})
    # `shop` determines the group, so it is a feature only if it is listed.
    options = TRAINING_OPTIONS | {"spec": {"features": {"shop": {}, "way": {}}}}
    return rows.assign(y=generator.random(12_000) < np.where(risk_category, 0.25, 0.01)), options


@register_design("fail")
def generate_exchangeable_groups_with_a_numeric_proxy(generator):
    group = generator.integers(0, 2, 15_000)
    signal = generator.normal(size=15_000)
    proxy = generator.normal(3 * group)
    rows = pd.DataFrame({"g": group, "x": signal, "tell": proxy, "noise": generator.normal(size=15_000)})
    return rows.assign(y=generator.random(15_000) < np.where(signal > 0.7, 0.3, 0.01)), TRAINING_OPTIONS


@register_design("fail")
def generate_trained_on_fair_repeat_customers(generator):
    customer_ids = np.repeat(np.arange(500), 30)
    signal = generator.normal(size=len(customer_ids)) + generator.normal(size=500)[customer_ids]
    group = generator.integers(0, 2, 500)[customer_ids]
    income = generator.lognormal(8, 1, 500)[customer_ids]
    is_fraud = generator.random(len(customer_ids)) < expit(1.5 * signal - 4 + generator.normal(size=500)[customer_ids])
    rows = pd.DataFrame({"g": group, "user_id": customer_ids, "x": signal, "income": income})
    return rows.assign(y=is_fraud), TRAINING_OPTIONS


@register_design("pass", "inconclusive")
def generate_trained_with_a_planted_gap(generator):
    group = generator.integers(0, 2, 15_000)
    is_fraud = generator.random(15_000) < 0.05
    signal = generator.normal(is_fraud * (3 - 1.3 * group))
    rows = pd.DataFrame({"g": group, "x": signal, "z": generator.normal(size=15_000)})
    return rows.assign(y=is_fraud), TRAINING_OPTIONS


@register_design("pass", "inconclusive")
def generate_large_entities_with_twice_the_false_alarms(generator):
    entity_ids = generator.integers(0, 400, 400_000)
    group = entity_ids % 2
    rows = generate_decisions(generator, group, 0.8, 0.001 * (1 + group), 0.01)
    return rows.assign(who=entity_ids), DECISION_OPTIONS | {"entity": "who"}


def generate_fair_decisions(generator, group_count, fraud_count):
    """Return the decisions of a fair model on `group_count` groups with exactly `fraud_count` frauds each."""
    group_size = fraud_count + 50
    group = np.repeat(np.arange(group_count), group_size)
    is_fraud = np.tile(np.arange(group_size) < fraud_count, group_count)
    return pd.DataFrame({"g": group, "y": is_fraud, "d": generator.random(len(group)) < np.where(is_fraud, 0.8, 0.1)})


def run_recall_check(rows):
    """Return the `recall_gap` check of an audit of the decisions in `rows`."""
    return faircatch.audit(rows, label="y", groups=["g"], decision="d", threads=1).fairness["g"].checks.recall_gap


def recheck_with_advised_sample(seed, group_count, fraud_count):
    """Return a fair model's recall verdict after adding `more_needed` frauds, or a false value if none are needed."""
    generator = np.random.default_rng(seed)
    rows = generate_fair_decisions(generator, group_count, fraud_count)
    additional_count = run_recall_check(rows).more_needed
    if not additional_count:
        return additional_count
    additional_rows = generate_fair_decisions(generator, group_count, additional_count // group_count)
    return run_recall_check(pd.concat([rows, additional_rows])).verdict


def check_weighted_coverage(seed):
    """Return, by group and by `RATE_NAMES`, whether a stratified sample's interval covers the population's rate."""
    generator = np.random.default_rng(seed)
    group = generator.integers(0, 4, 200_000)
    stratum = generator.integers(0, 3, 200_000)
    population = generate_decisions(
        generator, group, 0.5 + 0.15 * stratum, 0.02 + 0.03 * stratum, 0.02 + 0.04 * stratum
    )
    sample = sample_with_weights(generator, population, np.array([0.02, 0.05, 0.1])[stratum] * (1 + population.d))
    result = faircatch.audit(sample, label="y", groups=["g"], decision="d", weight="w", threads=1)
    coverage = []
    for outcome in result.fairness["g"].groups:
        rows = population[population.g == int(outcome.name)]
        true_rates = [rows.d[rows.y == 1].mean(), rows.d[rows.y == 0].mean(), rows.y[rows.d == 1].mean(), rows.d.mean()]
        estimates = [getattr(outcome, name) for name in RATE_NAMES]
        coverage.append(
            [estimate.low <= rate <= estimate.high for estimate, rate in zip(estimates, true_rates, strict=True)]
        )
    return coverage


def generate_year(generator, december_recall=0.8, row_count=200_000):
    """Return one year of decisions with recall 0.8, except that group 1 has `december_recall` in December."""
    timestamps = pd.Timestamp("2025-01-01") + pd.to_timedelta(generator.uniform(0, 365, row_count), "D")
    group = generator.integers(0, 2, row_count)
    recall = np.where((group == 1) & (timestamps.month == 12), december_recall, 0.8)
    return generate_decisions(generator, group, recall, 0.03, fraud_rate=0.03).assign(when=timestamps)


@register_design("pass")
def generate_last_month_gap(generator):
    return generate_year(generator, december_recall=0.2), DECISION_OPTIONS | {"time": "when"}


@register_design("pass")
def generate_late_chargebacks(generator):
    """Return a design in which the label of a false negative is delayed by up to 60 days."""
    rows = generate_year(generator)
    report_times = rows.when + pd.to_timedelta(generator.uniform(0, 60, len(rows)), "D")
    is_unreported = (rows.d == 0) & (report_times > "2026-01-01")
    return rows.assign(y=rows.y.mask(is_unreported, 0)), DECISION_OPTIONS | {"time": "when"}


@register_design("fail", "inconclusive")
def generate_fair_year(generator):
    return generate_year(generator), DECISION_OPTIONS | {"time": "when"}
