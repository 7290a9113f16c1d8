"""Simulation designs with null scores, labels, weights or groups. Each returns rows and audit options.

`WRONG_VERDICTS` maps each design to its wrong verdicts.
"""

import numpy as np
import pandas as pd

import faircatch

SCORE_OPTIONS = {"score": "s", "threshold": 0.5}
WRONG_VERDICTS = {}


def register_design(*wrong_verdicts):
    """Return a decorator that adds a design to `WRONG_VERDICTS` with `wrong_verdicts`."""

    def add_design(generate):
        WRONG_VERDICTS[generate] = wrong_verdicts
        return generate

    return add_design


def audit_rows(rows, **options):
    """Return the audit of `rows` by `g`, with the label `y` and `options`."""
    return faircatch.audit(rows, **{"label": "y", "groups": ["g"], "remedies": False, "threads": 1} | options)


def audit_design(generate, seed, **overrides):
    """Return the audit of the design `generate` at `seed`. `overrides` replace its options."""
    rows, options = generate(np.random.default_rng(seed))
    return audit_rows(rows, **options | overrides)


def generate_scores(generator, recall=(0.8, 0.8), false_alarm_rate=(0.1, 0.1), shares=None, row_count=30_000):
    """Return rows with a group `g` drawn at `shares`, 10% frauds, and a score `s` that gives each group its rates."""
    group = generator.choice(len(recall), row_count, p=shares)
    is_fraud = generator.random(row_count) < 0.1
    alert_probability = np.where(is_fraud, np.take(recall, group), np.take(false_alarm_rate, group))
    is_alert = generator.random(row_count) < alert_probability
    names = np.array(list("ABCDEF"))
    return pd.DataFrame({"g": names[group], "y": is_fraud.astype(float), "s": np.where(is_alert, 0.9, 0.1)})


def find_errors(rows):
    """Return the mask of the false negatives and false positives of `rows`."""
    return (rows.s > 0.5) != (rows.y == 1)


def mask_at_random(generator, rows, column, probability):
    """Return `rows` with `column` null at `probability`, which may be one for each row."""
    return rows.assign(**{column: rows[column].mask(generator.random(len(rows)) < probability)})


@register_design("pass")
def generate_group_null_where_frauds_are_missed(generator):
    """B's recall is 0.65 against 0.8, and 30% of its rows have a null group, including the whole excess of misses."""
    rows = generate_scores(generator, shares=(0.8, 0.2))
    rows = mask_at_random(generator, rows, "g", 0.3).assign(is_b=rows.g == "B")
    is_missed = rows.g.isna() & rows.pop("is_b") & (rows.y == 1) & (generator.random(len(rows)) < 0.625)
    return rows.assign(s=rows.s.mask(is_missed, 0.1)), SCORE_OPTIONS


@register_design("pass")
def generate_crossed_group_null_where_frauds_are_missed(generator):
    rows, options = generate_group_null_where_frauds_are_missed(generator)
    return rows.assign(h=generator.choice(["x", "y"], len(rows))), options | {"groups": ["g+h"]}


@register_design("pass", "fail")
def generate_recall_at_the_limit_with_null_groups(generator):
    return mask_at_random(generator, generate_scores(generator, recall=(0.8, 0.7)), "g", 0.03), SCORE_OPTIONS


@register_design("pass")
def generate_scoring_outage_in_one_group(generator):
    rows = generate_scores(generator)
    return mask_at_random(generator, rows, "s", 0.15 * (rows.g == "B")), SCORE_OPTIONS


@register_design("pass")
def generate_false_positives_without_scores(generator):
    """B's false positive rate is 1.5% against 1%, and its excess has no score."""
    rows = generate_scores(generator, false_alarm_rate=(0.01, 0.015), row_count=100_000)
    is_hidden = (rows.g == "B") & (rows.y == 0) & find_errors(rows)
    return mask_at_random(generator, rows, "s", is_hidden / 3), SCORE_OPTIONS


@register_design("pass")
def generate_missed_frauds_without_labels(generator):
    rows = generate_scores(generator, recall=(0.8, 0.65))
    is_hidden = (rows.g == "B") & (rows.y == 1) & find_errors(rows)
    return mask_at_random(generator, rows, "y", 0.01 + 0.5 * is_hidden), SCORE_OPTIONS


@register_design("fail", "inconclusive")
def generate_fair_model_with_few_null_values(generator):
    """0.5% of groups and 0.2% of scores are null, and `merchant` is unrelated to the rest."""
    rows = mask_at_random(generator, mask_at_random(generator, generate_scores(generator), "g", 0.005), "s", 0.002)
    return rows.assign(merchant=[f"M{code}" for code in generator.integers(0, 300, len(rows))]), SCORE_OPTIONS


@register_design("fail", "inconclusive")
def generate_fair_model_with_3_percent_null_groups(generator):
    return mask_at_random(generator, generate_scores(generator, row_count=60_000), "g", 0.03), SCORE_OPTIONS


@register_design("fail", "inconclusive")
def generate_fair_model_with_groups_declared_null_at_random(generator):
    return mask_at_random(generator, generate_scores(generator), "g", 0.4), SCORE_OPTIONS | {"missing_group": "random"}


@register_design("fail", "inconclusive")
def generate_fair_model_with_10_percent_null_scores(generator):
    return mask_at_random(generator, generate_scores(generator), "s", 0.1), SCORE_OPTIONS


@register_design("pass", "inconclusive")
def generate_planted_gap_with_null_values(generator):
    rows = generate_scores(generator, recall=(0.8, 0.6))
    return mask_at_random(generator, mask_at_random(generator, rows, "g", 0.1), "s", 0.02), SCORE_OPTIONS
