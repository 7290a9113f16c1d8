"""Selects the group that a failed check names, and the reference that it is compared with."""

from dataclasses import dataclass

import numpy as np

from faircatch.stats.intervals import Floats, Interval, Ints, Mask, subtract_intervals

# Groups with at least this fraction of the maximum excess errors count as tied, and the widest gap is named.
_TIE_FRACTION = 0.5
# A group with more than this share of a pool's cases replaces the pool, so that the reference has a name.
_DOMINANT_SHARE = 0.75


@dataclass(frozen=True)
class HarmedPair:
    """The indexes of a harmed group and its reference, with the lower confidence bound of its excess errors."""

    group: int
    reference: int
    excess_errors: float


def compute_excess_bounds(rates: Interval, references: Interval, *, higher_is_better: bool) -> Floats:
    """Return the lower confidence bound of the error rate under `rates` minus that under `references`."""
    if higher_is_better:
        return subtract_intervals(references, rates).low
    return subtract_intervals(rates, references).low


def select_reference_pools(groups: Ints, sizes: Floats) -> Mask:
    """Return a row for each of `groups` that marks all other groups, or the one that dominates their `sizes`."""
    other_sizes = sizes * (np.arange(len(sizes)) != groups[:, None])
    is_dominant = other_sizes > _DOMINANT_SHARE * other_sizes.sum(axis=1, keepdims=True)
    return np.where(is_dominant.any(axis=1, keepdims=True), is_dominant, other_sizes > 0)


def select_harmed_pair(excess_bounds: Floats, fails: Mask, sizes: Floats) -> HarmedPair:
    """Return the pair with the most significant harm among those marked in `fails`, of which there must be one.

    `excess_bounds` and `fails` have a row per group and a column per reference. A group's reference is the one with the
    largest bound, which a small group rarely has. Its excess errors are that bound times its case count in `sizes`.
    """
    failing_bounds = np.where(fails, np.maximum(excess_bounds, 0), -1)
    group_bounds = failing_bounds.max(axis=1)
    excess_errors = sizes * group_bounds
    is_tied = excess_errors >= _TIE_FRACTION * excess_errors.max()
    group = int(np.where(is_tied, group_bounds, -1).argmax())
    return HarmedPair(group, int(failing_bounds[group].argmax()), float(excess_errors[group]))
