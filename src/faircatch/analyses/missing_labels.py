"""Bounds recall where one group's non-alerts lack labels more often than those of the other groups."""

from dataclasses import replace

import numpy as np

from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Rate, subtract_intervals

_EXCESS_ALPHA = 0.001


def count_excess_as_missed(counts: Confusion, all_counts: Confusion) -> Confusion | None:
    """Return `counts` with each group's significant excess of unlabelled non-alerts as false negatives.

    `counts` has the labelled rows, and `all_counts` the unlabelled ones too. The excess is over the other
    groups' share. The result is None if no group has one.
    """
    non_alerts = all_counts.fn + all_counts.tn
    unlabelled = non_alerts.rows - (counts.fn + counts.tn).rows
    own_share = Rate.from_counts(unlabelled, non_alerts.rows)
    other_share = Rate.from_counts(unlabelled.sum() - unlabelled, non_alerts.rows.sum() - non_alerts.rows)
    alpha = _EXCESS_ALPHA / len(counts.names)
    excess = subtract_intervals(own_share.compute_interval(alpha), other_share.compute_interval(alpha))
    if not (excess.low > 0).any():
        return None
    excess_rows = np.where(excess.low > 0, excess.value * non_alerts.rows, 0)
    return replace(counts, fn=counts.fn + Counts.from_row_counts(excess_rows, counts.fn.effective_weight))
