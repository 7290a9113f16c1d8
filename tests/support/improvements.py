"""Simulated tables for which the true improvement of a challenger model or a remedy is known."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import faircatch


def generate_score_pair(
    generator, row_count=20_000, *, improvement=0.0, group_count=2, correlation=0.9, customer_count=None
):
    """Return rows with the scores `old` and `new`, whose noise terms have `correlation`.

    The log-odds of group 0's frauds are lower by 1 in `old`, and by 1 - `improvement` in `new`.
    """
    customer_ids = generator.integers(0, customer_count, row_count) if customer_count else np.arange(row_count)
    group = customer_ids % group_count
    is_fraud = generator.random(row_count) < 0.05

    def draw_noise():
        customer_effects = generator.normal(size=customer_ids.max() + 1)[customer_ids]
        return (customer_effects + generator.normal(size=row_count)) / np.sqrt(2)

    shared_noise = np.sqrt(correlation) * draw_noise()
    is_underscored = is_fraud & (group == 0)
    old, new = (
        shared_noise + np.sqrt(1 - correlation) * draw_noise() + 3 * is_fraud - bias * is_underscored
        for bias in (1, 1 - improvement)
    )
    table = pd.DataFrame({"g": group, "y": is_fraud * 1, "old": expit(old - 3), "new": expit(new - 3)})
    return table.assign(customer_id=customer_ids) if customer_count else table


def run_comparison(rows, **options):
    """Return the comparison of the scores `old` and `new` in `rows`. `options` override the defaults."""
    return faircatch.compare(rows, **{"label": "y", "groups": ["g"], "score": ["old", "new"]} | options).comparison


def downsample_legitimate(generator, rows, fraction):
    """Return all the frauds in `rows` and a random `fraction` of the legitimate rows."""
    return rows[(rows.y == 1) | (generator.random(len(rows)) < fraction)]


# By label, functions that compare two equally fair models.
EQUAL_MODELS = {
    "Two groups": lambda generator: run_comparison(generate_score_pair(generator)),
    "Five groups, unlike models": lambda generator: run_comparison(
        generate_score_pair(generator, group_count=5, correlation=0.3)
    ),
    "60 large customers": lambda generator: run_comparison(generate_score_pair(generator, customer_count=60)),
    "One legitimate row in 40": lambda generator: run_comparison(
        downsample_legitimate(generator, generate_score_pair(generator, 100_000), 1 / 40), legit_weight=40
    ),
}


def compare_planted_improvement(seed):
    """Return the outcome of a comparison at `seed`, and whether the two unpaired recall gap intervals overlap."""
    comparison = run_comparison(generate_score_pair(np.random.default_rng(seed), improvement=0.2))
    old, new = (model.fairness["g"].checks.recall_gap for model in (comparison.incumbent, comparison.challenger))
    return comparison.outcome, new.high > old.low


def generate_proxy_rows(generator, row_count=30_000, group_count=3, lower_for="all"):
    """Return scored rows with a noisy proxy column `tell<code>` for each of up to six groups.

    Group 0's `signal` is shifted up if `lower_for` is "all", and otherwise down.
    """
    group = generator.integers(0, group_count, row_count)
    is_fraud = generator.random(row_count) < 0.06
    shift = 0.5 * (group == 0) if lower_for == "all" else -0.6 * (group == 0)
    signal = generator.normal(size=row_count) + 2.2 * is_fraud + shift
    proxies = {
        f"tell{code}": generator.normal(size=row_count) + 1.2 * (group == code) for code in range(min(group_count, 6))
    }
    return pd.DataFrame({"g": group, "y": is_fraud * 1, "signal": signal, **proxies, "s": expit(2 * signal - 5)})


def compute_gate_values(rows, alerts):
    """Return the recall gap and the false alarm ratio of `alerts` on `rows`, by check name."""
    rates = alerts.groupby([rows.y, rows.g]).mean()
    return {"recall_gap": np.ptp(rates[1]), "false_alarm_ratio": rates[0].min() / rates[0].max()}


def check_saved_interval_coverage(seed, *, trained):
    """Return, per gate, whether a saved group-blind model's value on held-out rows is within its manifest's interval.

    If `trained`, the audit trains the model; otherwise it adjusts the score column.
    """
    generator = np.random.default_rng(seed)
    rows = generate_proxy_rows(generator)
    holdout = generate_proxy_rows(generator, 400_000)
    options = {"exclude": ["s"]} if trained else {"score": "s"}

    def add_frauds(table):
        is_added = (table.g == 0) & (generator.random(len(table)) < 0.04)
        return table.assign(y=table.y | is_added * 1)

    if trained:  # A higher fraud rate in group 0 also raises the trained model's false alarm rate there.
        rows = add_frauds(rows)
        holdout = add_frauds(holdout)
    with tempfile.TemporaryDirectory() as directory:
        faircatch.audit(rows, label="y", groups=["g"], remedy="group-blind", out=directory, threads=1, **options)
        expected = json.loads(Path(directory, "model", "manifest.json").read_text())["expected"]["fairness"]["g"]
        alerts = faircatch.load_model(Path(directory, "model")).score(holdout.drop(columns="g"))["alert"].to_pandas()
    return [
        expected[check]["low"] <= value <= expected[check]["high"]
        for check, value in compute_gate_values(holdout, alerts).items()
    ]


def generate_customer_histories(generator, *, has_bursts, customer_count=1_500, rows_per_customer=20):
    """Return timestamped rows in which half of group 1's frauds have no `signal`.

    If `has_bursts`, a fraud follows the customer's previous row after a short interval.
    """
    customer_ids = np.repeat(np.arange(customer_count), rows_per_customer)
    row_count = customer_count * rows_per_customer
    group = customer_ids % 2
    is_fraud = generator.random(row_count) < 0.06
    interarrival_days = generator.exponential(np.where(is_fraud & has_bursts, 0.02, 3), row_count)
    elapsed_days = interarrival_days.reshape(customer_count, rows_per_customer).cumsum(axis=1)
    has_signal = is_fraud & ~((group == 1) & (generator.random(row_count) < 0.5))
    return pd.DataFrame(
        {
            "customer_id": customer_ids,
            "when": pd.Timestamp("2025-01-01") + pd.to_timedelta((elapsed_days.ravel() * 86_400).round(), "s"),
            "amount": generator.lognormal(4, 1, row_count).round(2),
            "signal": generator.normal(size=row_count) + 3 * has_signal,
            "g": group,
            "y": is_fraud * 1,
        }
    )
