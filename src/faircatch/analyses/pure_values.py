"""Finds high-purity feature values, which identify the label or a group for a subset of the rows.

Overall accuracy does not detect them, because it averages over all rows.
"""

from typing import Any

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.counts import count_by_keys
from faircatch.data.queries.samples import Sample
from faircatch.sql.expressions import build_indicator_sql, format_literal
from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, Mask

MIN_FRAUD_PURITY = 0.9
_MIN_GROUP_PURITY = 0.95
MIN_COVERAGE = 0.25
MIN_ROWS = 20
_MAX_GROUPS = 12


def find_pure_values(dataset: Dataset, sample: Sample) -> list[tuple[float | None, dict[str, float]]]:
    """Return, for each feature in `sample`, the fractions that a high-purity value covers.

    Each item holds the fraction of the frauds and, by grouping, the largest fraction of a group.
    """
    weights = sample.population_weight
    results = []
    for feature, x in zip(dataset.features, sample.x.T, strict=True):
        values, value_codes = np.unique(x, return_inverse=True)
        group_coverage = {}
        for grouping, group_codes in zip(dataset.groupings, sample.groups.T, strict=True):
            if coverage := _measure_group_coverage(value_codes, group_codes, weights):
                group_coverage[grouping.name] = coverage
        fraud_coverage = _measure_fraud_coverage(dataset, feature.column, values, value_codes, sample.fraud, weights)
        results.append((fraud_coverage, group_coverage))
    return results


def _measure_group_coverage(value_codes: Ints, group_codes: Ints, weights: Floats) -> float | None:
    """Return the largest fraction of a group that one high-purity value covers, or None below `MIN_COVERAGE`.

    Purity compares the frequencies of `value_codes` inside and outside the group, so it is independent of group size.
    """
    frequent_codes = np.flatnonzero(np.bincount(value_codes) >= MIN_ROWS)
    if not len(frequent_codes):
        return None
    max_coverage = 0.0
    for code in np.argsort(-np.bincount(group_codes), kind="stable")[:_MAX_GROUPS]:
        in_group = group_codes == code
        if MIN_ROWS <= in_group.sum() <= len(group_codes) - 10 * MIN_ROWS:
            value_count = int(value_codes.max()) + 1
            group_frequencies, other_frequencies = (
                sum_by_code(value_codes[mask], weights[mask], value_count)[frequent_codes] / weights[mask].sum()
                for mask in (in_group, ~in_group)
            )
            is_pure = group_frequencies >= _MIN_GROUP_PURITY * (group_frequencies + other_frequencies)
            max_coverage = max(max_coverage, group_frequencies[is_pure].max(initial=0))
    return max_coverage if max_coverage >= MIN_COVERAGE else None


def _measure_fraud_coverage(
    dataset: Dataset, column: str, values: Any, value_codes: Ints, is_fraud: Mask, weights: Floats
) -> float | None:
    """Return the fraction of frauds that a high-purity condition on `column` covers, or None if there is none.

    The condition selects one of `values`, or all but the mode of the legitimate rows. A full scan verifies it.
    """
    frauds, legitimate = (sum_by_code(value_codes[mask], weights[mask], len(values)) for mask in (is_fraud, ~is_fraud))
    if frauds.sum() > legitimate.sum():
        return None
    is_pure = frauds >= MIN_FRAUD_PURITY * (frauds + legitimate)
    pure_code = int((frauds * is_pure).argmax())
    mode_code = int(legitimate.argmax())
    for code, is_equality in ((pure_code, True), (mode_code, False)):
        fraud_weight, legitimate_weight = (
            totals[code] if is_equality else totals.sum() - totals[code] for totals in (frauds, legitimate)
        )
        if fraud_weight < max(MIN_COVERAGE * frauds.sum(), MIN_FRAUD_PURITY * (fraud_weight + legitimate_weight)):
            continue
        if coverage := verify_coverage(dataset, build_value_sql(column, values[code], is_equality=is_equality)):
            return coverage
    return None


def build_value_sql(column: str, value: float, *, is_equality: bool) -> str:
    """Return the SQL condition that the feature `column` equals `value`, or differs from it. NaN stands for null."""
    value_sql = "NULL" if np.isnan(value) else f"CAST({format_literal(float(value))} AS FLOAT)"
    return f"(CAST({column} AS FLOAT) IS {'NOT ' if is_equality else ''}DISTINCT FROM {value_sql})"


def verify_coverage(dataset: Dataset, condition_sql: str) -> float | None:
    """Return the fraction of all frauds of `dataset` that meet `condition_sql`, or None if it is small or impure."""
    (counts,) = count_by_keys(dataset.table, dataset.weights, [{build_indicator_sql(condition_sql): 2}])
    coverage = counts.frauds.weighted[1] / counts.frauds.weighted.sum()
    purity = counts.frauds.compute_rate(counts.legitimate).value[1]
    is_verified = counts.frauds.rows[1] >= MIN_ROWS and coverage >= MIN_COVERAGE and purity >= MIN_FRAUD_PURITY
    return float(coverage) if is_verified else None
