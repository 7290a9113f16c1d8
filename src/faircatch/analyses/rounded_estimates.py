"""Keeps an estimate from rounded amounts consistent with the verdict computed from exact amounts."""

from faircatch.schema.base import UNDEFINED, Estimate


def align_with_exact(rounded: Estimate, exact: Estimate, limit: float) -> Estimate:
    """Return `rounded`, with each confidence bound moved to `limit` if that of `exact` is on the other side of it.

    The result reveals no more about `exact` than the verdict does.
    """
    if rounded.value is None or rounded.low is None or rounded.high is None or exact.low is None or exact.high is None:
        return UNDEFINED
    low = max(rounded.low, limit) if exact.low > limit else min(rounded.low, limit)
    high = min(rounded.high, limit) if exact.high < limit else max(rounded.high, limit)
    return Estimate(min(max(rounded.value, low), high), low, high)
