"""Simulated pairs of models in which the challenger narrows the recall gap, with and without a known cost."""

import numpy as np
import pandas as pd
from scipy.special import expit

import faircatch


def generate_decision_pair(
    generator,
    recalls=((0.85, 0.65), (0.85, 0.80)),
    false_alarm_rates=(0.03, 0.03),
    *,
    group_shares=None,
    fraud_rate=0.05,
    row_count=30_000,
    correlation=0.7,
    large_amount_recalls=None,
    amount_sigma=1.3,
):
    """Return rows with the decisions `old` and `new`, of which the share `correlation` use the same random draw.

    `recalls` and `false_alarm_rates` are for (old, new), each by group. `large_amount_recalls`, also for (old, new),
    replaces the recall of the top tenth of amounts.
    """
    group_count = len(recalls[0])
    group = generator.choice(group_count, row_count, p=group_shares)
    is_fraud = generator.random(row_count) < fraud_rate
    amount = generator.lognormal(4, amount_sigma, row_count).round(2)
    is_large = amount > np.quantile(amount, 0.9)
    draws = generator.random((2, row_count))
    draws[1] = np.where(generator.random(row_count) < correlation, *draws)
    columns = {"g": np.array(list("ABCDEF"))[group], "y": is_fraud * 1, "amount": amount}
    for index, name in enumerate(("old", "new")):
        recall = np.array(recalls[index])[group]
        if large_amount_recalls:
            recall = np.where(is_large, large_amount_recalls[index], recall)
        false_alarm_rate = np.broadcast_to(false_alarm_rates[index], group_count)[group]
        columns[name] = (draws[index] < np.where(is_fraud, recall, false_alarm_rate)) * 1
    return pd.DataFrame(columns)


def compare_decisions(rows, **options):
    """Return the result of comparing the decisions `old` and `new` in `rows`. `options` override the defaults."""
    defaults = {"label": "y", "groups": ["g"], "decision": ["old", "new"], "amount": "amount", "threads": 1}
    return faircatch.compare(rows, **defaults | options)


# By label, the arguments of `generate_decision_pair` for a challenger that is not fairer.
COSTLY_DESIGNS = {
    "Money missed doubles": {"recalls": ((0.84, 0.62), (0.79, 0.79)), "large_amount_recalls": (0.95, 0.5)},
    "Money missed rises, heavier tail": {
        "recalls": ((0.85, 0.6), (0.85, 0.85)),
        "large_amount_recalls": (0.9, 0.6),
        "amount_sigma": 1.8,
    },
    "Only the best group gets worse": {
        "recalls": ((0.9, 0.65), (0.72, 0.65)),
        "group_shares": (0.08, 0.92),
        "fraud_rate": 0.08,
        "correlation": 0.95,
    },
    "The false-alarm ratio goes from 0.87 to 0.62, and the best group loses": {
        "recalls": ((0.85, 0.65), (0.78, 0.74)),
        "false_alarm_rates": ((0.00372, 0.00428), (0.00306, 0.00494)),
        "fraud_rate": 0.04,
    },
    "The same ratio alone, 115 false alarms": {
        "false_alarm_rates": ((0.00372, 0.00428), (0.00306, 0.00494)),
    },
    "The same ratio alone, 290 false alarms": {
        "false_alarm_rates": ((0.0093, 0.0107), (0.00765, 0.01235)),
    },
    "A third group loses 12 points": {"recalls": ((0.85, 0.55, 0.85), (0.85, 0.78, 0.73))},
    "False alarms even out only by rising in the best group": {
        "recalls": ((0.8, 0.8), (0.8, 0.8)),
        "false_alarm_rates": ((0.015, 0.04), (0.036, 0.04)),
        "group_shares": (0.08, 0.92),
    },
}
# The same, for a challenger that is fairer.
COST_FREE_DESIGNS = {
    "The worst group gains 15 points": {},
    "The same with heavy-tailed amounts": {"amount_sigma": 1.8},
    "The worst of four groups gains 25 points": {"recalls": ((0.85, 0.6, 0.85, 0.85), (0.85,) * 4)},
    "The worst group gains 15 points, 115 false alarms": {"false_alarm_rates": (0.004, 0.004)},
}


def generate_rule_gap_rows(generator, row_count=20_000, score_shift=0.0):
    """Return scores `s` and decisions `d`, in which a rule exempts 40% of group B from alerts.

    The log-odds of group B are lower by `score_shift`; at 0 the rule alone causes the gap.
    """
    is_group_b = generator.random(row_count) < 0.4
    is_fraud = generator.random(row_count) < 0.06
    log_odds = generator.normal(size=row_count) + 3 * is_fraud - score_shift * is_group_b
    is_exempt = is_group_b & (generator.random(row_count) < 0.4)
    decision = (log_odds > 1.8) & ~is_exempt
    return pd.DataFrame(
        {"g": np.where(is_group_b, "B", "A"), "y": is_fraud * 1, "s": expit(log_odds - 3), "d": decision * 1}
    )


def audit_rule_gap(rows):
    """Return the remedies for the decisions and scores in `rows`, by name."""
    result = faircatch.audit(rows, label="y", groups=["g"], score="s", decision="d", threads=1)
    return {remedy.name: remedy for remedy in result.remedies}
