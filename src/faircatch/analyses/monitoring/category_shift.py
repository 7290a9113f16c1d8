"""Reduces the counts of many categories to a few rates that rise when their distribution changes.

No single category of a high-cardinality feature has enough rows to show drift. So each period is tested on the sets of
categories that were most over-represented in the periods before it. A period never selects its own sets, and reference
periods are treated like monitored ones, so selection does not bias the test.
"""

import numpy as np

from faircatch.stats.intervals import Floats, Ints, Mask

# Each set has this share of the reference rows.
REFERENCE_SHARES = np.arange(1, 10) / 10
# The weights of the preceding periods in the selection, latest first.
_LAG_WEIGHTS = 0.6 ** np.arange(4)


def count_rising_categories(counts: Floats, reference_count: int) -> Floats:
    """Return the row counts by entry of `REFERENCE_SHARES` and period.

    `counts` is indexed by period and category. Its first `reference_count` periods are the reference.
    """
    events = np.outer(REFERENCE_SHARES, counts.sum(1))
    periods = np.flatnonzero(counts.any(1))[:, None]
    lagged_periods = periods - 1 - np.arange(len(_LAG_WEIGHTS))
    lagged_periods = np.where(periods < reference_count, lagged_periods % reference_count, lagged_periods)
    counts = counts[:, counts[:reference_count].any(0)]

    # A period's baseline is the reference without that period and its lagged periods, each subtracted once.
    used_periods = np.sort(np.hstack([periods, lagged_periods]))
    is_subtracted = (used_periods < reference_count) & (np.diff(used_periods, prepend=-1) > 0)
    baselines = counts[:reference_count].sum(0) - _sum_periods(counts, used_periods, is_subtracted)
    baselines[baselines <= 0.5] = 0
    is_selectable = (used_periods[:, 0] >= 0) & baselines.any(1)
    periods = periods[is_selectable, 0]
    shares = baselines[is_selectable] / baselines[is_selectable].sum(1, keepdims=True)

    recent_counts = _sum_periods(counts, lagged_periods[is_selectable], _LAG_WEIGHTS) * (shares > 0)
    expected_counts = shares * recent_counts.sum(1, keepdims=True)
    order = np.argsort((expected_counts - recent_counts) / np.sqrt(expected_counts + 1), kind="stable")
    shares, period_counts = (np.take_along_axis(values, order, 1) for values in (shares, counts[periods]))
    rows, ranks = np.nonzero(period_counts * shares)
    preceding_shares = (shares.cumsum(1) - shares)[rows, ranks]
    for set_events, reference_share in zip(events, REFERENCE_SHARES, strict=True):
        fractions = np.clip((reference_share - preceding_shares) / shares[rows, ranks], 0, 1)
        set_events[periods] = np.bincount(rows, fractions * period_counts[rows, ranks], len(periods))
    return events


def _sum_periods(counts: Floats, periods: Ints, weights: Floats | Mask) -> Floats:
    """Return, for each row of `periods`, the sum of those rows of `counts` times `weights`."""
    totals = np.zeros((len(periods), counts.shape[1]))
    for indexes, factors in zip(periods.T, np.broadcast_to(weights, periods.shape).T, strict=True):
        totals += factors[:, None] * counts[np.maximum(indexes, 0)]
    return totals
