"""Designs in which declines hide or overwrite labels, or alerts select the rows. Each returns rows and options."""

import numpy as np
import pandas as pd

import faircatch

ACTIONS = ["approve", "review", "decline"]
ROW_COUNT = 30_000
_RECORDED_LABELS = {"null": np.nan, "legitimate": 0, "fraud": 1}


def audit_rows(design, **overrides):
    """Return the audit of `design`, which is rows and options. `overrides` replace its options."""
    rows, options = design
    return faircatch.audit(
        rows, **{"label": "y", "groups": ["g"], "remedies": False, "threads": 1} | options | overrides
    )


def generate_declines(
    seed,
    output="actions",
    recorded_as="null",
    *,
    recall=(0.75, 0.75),
    false_alarm_rate=(0.05, 0.05),
    fraud_rate=(0.04, 0.12),
    declined_frauds=(0.65, 0.65),
    declined_false_alarms=(0.08, 0.08),
    control_share=0.0,
):
    """Return rows whose declines have the label `recorded_as`: "null", "legitimate", "fraud" or "true".

    `output` is "actions", "decision" or "score". The pairs are by group, and `declined_…` are shares of the alerts.
    A random `control_share` of the declines keep their true label.
    """
    generator = np.random.default_rng(seed)
    group = generator.integers(0, 2, ROW_COUNT)

    def draw_by_label(fraud_rates, legitimate_rates):
        rates = np.where(is_fraud, np.take(fraud_rates, group), np.take(legitimate_rates, group))
        return generator.random(ROW_COUNT) < rates

    is_fraud = generator.random(ROW_COUNT) < np.take(fraud_rate, group)
    is_alert = draw_by_label(recall, false_alarm_rate)
    is_declined = is_alert & draw_by_label(declined_frauds, declined_false_alarms)
    is_censored = is_declined & (generator.random(ROW_COUNT) >= control_share)
    rows = pd.DataFrame(
        {"g": group, "y": np.where(is_censored, _RECORDED_LABELS.get(recorded_as, is_fraud), is_fraud * 1.0)}
    )
    level = is_alert.astype(int) + is_declined
    if output == "score":
        score = generator.uniform(np.take([0, 0.5, 0.85], level), np.take([0.5, 0.85, 1], level))
        return rows.assign(s=score), {"score": "s", "threshold": 0.5}
    if output == "decision":
        return rows.assign(d=is_alert * 1), {"decision": "d"}
    return rows.assign(d=np.take(ACTIONS, level)), {"decision": "d", "actions": ACTIONS}


def generate_unfair_block_rule(seed, output="actions", recorded_as="fraud"):
    """Return rows whose false-alarm ratio is 0.6, because of declines alone."""
    return generate_declines(
        seed,
        output,
        recorded_as,
        false_alarm_rate=(0.06, 0.1),
        fraud_rate=(0.08, 0.08),
        declined_frauds=(0.5, 0.5),
        declined_false_alarms=(0.1, 0.46),
    )


def generate_gap_beyond_declines(seed, output="actions", recorded_as="null"):
    """Return rows with recalls of 0.85 and 0.55, of which the few declines explain little."""
    return generate_declines(
        seed, output, recorded_as, recall=(0.85, 0.55), declined_frauds=(0.2, 0.2), declined_false_alarms=(0.02, 0.02)
    )


def generate_normal_scores(seed, separation, recorded_as="true", decline_threshold=2.5, shift=0.0):
    """Return normal scores, with frauds `separation` higher, and legitimate rows of one group `shift` higher.

    Rows above `decline_threshold` have the label `recorded_as`.
    """
    generator = np.random.default_rng(seed)
    group = generator.integers(0, 2, ROW_COUNT)
    is_fraud = generator.random(ROW_COUNT) < np.take((0.04, 0.1), group)
    score = generator.normal(np.where(is_fraud, separation, shift * group))
    label = np.where(score > decline_threshold, _RECORDED_LABELS.get(recorded_as, is_fraud), is_fraud * 1.0)
    return pd.DataFrame({"g": group, "y": label, "s": score}), {"score": "s", "threshold": 1.5}


def flip_labels(design, is_candidate, share):
    """Return `design` with the opposite label in an evenly spaced `share` of the rows where `is_candidate` is true."""
    rows, options = design
    is_flipped = rows.index.isin(rows.index[is_candidate][:: round(1 / share)])
    return rows.assign(y=rows.y.mask(is_flipped, 1 - rows.y)), options


def generate_score_selection(seed, sampling_rate=0.03):
    """Return the rows with a score of 0.5 or more, and the others at `sampling_rate`. One group's recall is 20% lower.

    The column `w` has the sampling weights. The options name neither it nor a threshold.
    """
    generator = np.random.default_rng(seed)
    group = generator.integers(0, 2, 150_000)
    is_fraud = generator.random(len(group)) < 0.1
    score = 1 / (1 + np.exp(-generator.normal(2.8 * is_fraud - 1.5)))
    score[is_fraud & (group == 1) & (generator.random(len(group)) < 0.2)] = 0.1
    probability = np.where(score >= 0.5, 1, sampling_rate)
    rows = pd.DataFrame({"g": group, "y": is_fraud * 1, "s": score, "w": 1 / probability})
    return rows[generator.random(len(group)) < probability], {"score": "s"}


def generate_investigations(seed, false_alarm_rate=(0.02, 0.02), sampling_rate=(0.01, 0.01)):
    """Return all alerts of a population with a recall of 0.3, and the other rows at `sampling_rate`, by group.

    The column `w` has the sampling weights, which the options do not name.
    """
    generator = np.random.default_rng(seed)
    group = generator.integers(0, 2, 200_000)
    is_fraud = generator.random(len(group)) < 0.1
    is_alert = generator.random(len(group)) < np.where(is_fraud, 0.3, np.take(false_alarm_rate, group))
    probability = np.where(is_alert, 1, np.take(sampling_rate, group))
    rows = pd.DataFrame({"g": group, "y": is_fraud * 1, "d": is_alert * 1, "w": 1 / probability})
    is_sampled = generator.random(len(group)) < probability
    return rows[is_sampled], {"decision": "d"}
