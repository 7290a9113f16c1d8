"""Designs with tiny groups, low recall, fraud rings, strata and crossed groups.

Each takes a random generator and returns rows and audit options, as in `designs`.
"""

import numpy as np
import pandas as pd
from designs import DECISION_OPTIONS, generate_decisions
from scipy.special import betaincinv

import faircatch


def audit_variant(generate, seed, options=None, **parameters):
    """Return the audit of `generate` with `parameters` at `seed`. `options` replace its audit options."""
    rows, design_options = generate(np.random.default_rng(seed), **parameters)
    defaults = {"label": "y", "groups": ["g"], "remedies": False, "threads": 1}
    return faircatch.audit(rows, **defaults | design_options | (options or {}))


def expand_counts(counts_by_group):
    """Return the rows that have the (TP, FN, FP, TN) of each group in `counts_by_group`."""
    cells = [(group, label, alert) for group in counts_by_group for label, alert in ((1, 1), (1, 0), (0, 1), (0, 0))]
    rows = pd.DataFrame(cells, columns=["g", "y", "d"])
    return rows.loc[rows.index.repeat(np.concatenate(list(counts_by_group.values())))].reset_index(drop=True)


def generate_tiny_references(generator, gap=0.2, tiny_count=6):
    """Return a design in which group 1's recall is lower by `gap`, and `tiny_count` groups each have 1% of the rows."""
    group = generator.choice(2 + tiny_count, 15_000, p=[0.75 - tiny_count / 100, 0.25] + [0.01] * tiny_count)
    return generate_decisions(generator, group, 0.75 - gap * (group == 1), 0.05), DECISION_OPTIONS


def generate_low_recall(generator, recalls=(0.014, 0.006), fraud_count=8_000):
    """Return two groups with `recalls` and about `fraud_count` frauds each, and no false alarm gate."""
    group = generator.integers(0, 2, 4 * fraud_count)
    rows = generate_decisions(generator, group, np.take(recalls, group), 0.002, fraud_rate=0.5)
    return rows, DECISION_OPTIONS | {"spec": {"limits": {"gates": ["recall_gap"]}}}


def generate_rings(generator, gap=0.1, ring_count=50, correlation=0.3, loyalty=1.0, key="payee_id", group_count=2):
    """Return repeat customers whose frauds belong to `ring_count` rings, each with one value of `key`.

    Rings differ in recall with the intraclass `correlation`. A share `loyalty` of a ring's victims is of one group,
    and the rest of any. The recall of group 1 is lower by `gap`.
    """
    row_count = 10_000
    ring_sizes = generator.gamma(2, size=ring_count)
    ring = generator.choice(ring_count, row_count, p=ring_sizes / ring_sizes.sum())
    is_loyal = generator.random(row_count) < loyalty
    group = np.where(is_loyal, ring % group_count, generator.integers(0, group_count, row_count))
    quantile = generator.random(ring_count)[ring]
    recall = 0.75 - gap * (group == 1)
    if correlation:
        concentration = 1 / correlation - 1
        recall = betaincinv(recall * concentration, (1 - recall) * concentration, quantile)
    rows = generate_decisions(generator, group, recall, 0.2, fraud_rate=0.15)
    key_codes = np.where(rows.y == 1, ring, generator.integers(0, 3_000, row_count))
    customers = group_count * generator.integers(0, 2_000, row_count) + group
    return rows.assign(customer_id=customers, **{key: [f"K{code}" for code in key_codes]}), DECISION_OPTIONS


def generate_channels(generator, recall_gaps=(0.15, 0.15), false_alarm_ratio=1.0, card_shares=(0.35, 0.75)):
    """Return two channels, in which the recall of group 1 is lower by `recall_gaps` (transfer, card).

    Its false alarm rate is that of group 0 over `false_alarm_ratio`. Cards have the higher recall, and `card_shares` of
    each group's rows. If the ratio is not 1 they also have fewer false alarms, so that the pooled gaps nearly vanish.
    """
    group = generator.integers(0, 2, 16_000)
    is_card = (generator.random(len(group)) < np.take(card_shares, group)).astype(int)
    recall = 0.55 + 0.375 * is_card - group * np.take(recall_gaps, is_card)
    false_alarm_rate = 0.2 * np.where(is_card & (false_alarm_ratio != 1), false_alarm_ratio**2, 1)
    rows = generate_decisions(generator, group, recall, false_alarm_rate / false_alarm_ratio**group, fraud_rate=0.15)
    return rows.assign(channel=np.take(["transfer", "card"], is_card)), DECISION_OPTIONS | {"within": "channel"}


def generate_crossed_cells(generator, gap=0.3, harmed_count=1):
    """Return 30 crossed cells of unequal sizes, of which `harmed_count` have a recall lower by `gap`."""
    row_count = 15_000
    race = generator.choice(5, row_count, p=[0.12, 0.18, 0.6, 0.06, 0.04])
    age = generator.choice(3, row_count, p=[0.2, 0.55, 0.25])
    sex = generator.integers(0, 2, row_count)
    cell = 6 * race + 2 * age + sex
    rows = generate_decisions(generator, cell, 0.8 - gap * (cell < harmed_count), 0.1, fraud_rate=0.3)
    columns = {
        "sex": np.take(["F", "M"], sex),
        "race": np.take(list("cbade"), race),
        "age": np.take(["young", "middle", "old"], age),
    }
    return rows.drop(columns="g").assign(**columns), DECISION_OPTIONS | {"groups": ["sex+race+age"]}
