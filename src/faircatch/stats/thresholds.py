"""Score thresholds on weighted samples: a common one for an alert budget, and per-group offsets from it."""

from collections.abc import Collection

import numpy as np
from scipy.special import expit

from faircatch.stats.intervals import Floats, Ints, Mask

MIN_CASES_TO_FIT = 5
# The offset of a group with this many cases is shrunk by half.
_SHRINKAGE_PSEUDO_COUNT = 10
_MAX_ROWS_SORTED_WHOLE = 5_000
_OFFSET_SCALES = np.linspace(1, 0.2, 9)
_TARGET_RATES = expit(np.linspace(-14, 10, 600))


def find_threshold(scores: Floats, weight: Floats, budget: float) -> float:
    """Return the lowest of `scores` whose higher-ranked rows have a total `weight` below `budget`, or infinity.

    All rows tied at the threshold are alerts, even if they exceed `budget`.
    """
    tolerance = compute_budget_tolerance(budget)
    if len(scores) > _MAX_ROWS_SORTED_WHOLE:
        # Alerts are usually a small share of the rows, so only the top scores need sorting.
        rank = len(scores) * 7 // 8
        top_rows = np.flatnonzero(scores >= np.partition(scores, rank)[rank])
        if weight[top_rows].sum() > budget + 2 * tolerance:
            scores = scores[top_rows]
            weight = weight[top_rows]
    order = np.argsort(-scores)
    cumulative_weight = np.cumsum(weight[order])
    starts_within_budget = cumulative_weight - weight[order] < budget - tolerance
    ends_within_budget = cumulative_weight <= budget + tolerance
    alert_count = np.count_nonzero(starts_within_budget | ends_within_budget)
    return float(scores[order[alert_count - 1]]) if alert_count else np.inf


def compute_budget_tolerance(budget: float) -> float:
    """Return the floating-point tolerance for comparing a sum of weights with `budget`."""
    return 1e-10 * budget


def fit_group_offsets(
    scores: Floats,
    is_fraud: Mask,
    group_codes: Ints,
    weight: Floats,
    *,
    group_count: int,
    alert_share: float,
    rate_mask: Mask,
    recall_loss: float,
    fixed_groups: Collection[int] = (),
) -> Floats:
    """Return each group's offset from the common threshold, or NaN if it has too few cases or is in `fixed_groups`.

    The offsets equalize the alert rate of the rows in `rate_mask` (the frauds, or the legitimate rows) across groups,
    within the budget `alert_share`. An offset is shrunk if its group has few such rows, and all offsets are scaled
    down if they would cost more recall than `recall_loss` allows.
    """
    offsets = np.full(group_count, np.nan)
    if not is_fraud.any():
        return offsets
    budget = alert_share * weight.sum()
    common_threshold = min(find_threshold(scores, weight, budget), scores.max())
    order = np.lexsort((-scores, group_codes))
    rows_by_group = np.split(order, np.cumsum(np.bincount(group_codes, minlength=group_count))[:-1])
    # Rows near the threshold are oversampled, so the alerts are counted unweighted and split by the groups' weights.
    group_weights = np.bincount(group_codes[rate_mask], weight[rate_mask], group_count)
    expected_alerts = group_weights / max(weight[rate_mask].sum(), 1e-300)
    expected_alerts *= np.count_nonzero(scores[rate_mask] >= common_threshold)

    candidate_offsets = np.zeros((group_count, len(_TARGET_RATES)))
    for code, rows in enumerate(rows_by_group):
        cases = rows[rate_mask[rows]]
        case_count = len(cases) if is_fraud[cases].all() else expected_alerts[code]
        # The recall cost of an offset cannot be estimated for a group with too few frauds.
        if min(case_count, is_fraud[rows].sum()) >= MIN_CASES_TO_FIT and code not in fixed_groups:
            alert_rates = (np.cumsum(weight[cases]) - weight[cases] / 2) / weight[cases].sum()
            raw_offsets = np.interp(_TARGET_RATES, alert_rates, scores[cases]) - common_threshold
            candidate_offsets[code] = raw_offsets * case_count / (case_count + _SHRINKAGE_PSEUDO_COUNT)
            offsets[code] = 0.0

    baseline_true_positives = weight[is_fraud & (scores >= common_threshold)].sum()
    prefix_sums_by_group = [
        np.cumsum([np.append(0, weight[rows]), np.append(0, weight[rows] * is_fraud[rows])], axis=1)
        for rows in rows_by_group
    ]
    for scale in _OFFSET_SCALES:
        sums_by_group = [
            prefix_sums[:, np.searchsorted(-scores[rows], -(common_threshold + scale * candidates), side="right")]
            for rows, candidates, prefix_sums in zip(
                rows_by_group, candidate_offsets, prefix_sums_by_group, strict=True
            )
        ]
        alerts, true_positives = np.sum(sums_by_group, axis=0)
        rate_index = max(int(np.searchsorted(alerts, budget, side="right")) - 1, 0)
        # Only part of `recall_loss` is used, because the loss is evaluated on held-out rows.
        if baseline_true_positives - true_positives[rate_index] <= 0.7 * recall_loss * weight[is_fraud].sum():
            break
    return np.asarray(offsets + scale * candidate_offsets[:, rate_index])
