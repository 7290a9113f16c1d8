"""Per-group counts of in-memory arrays: the sums that `counts.py`, `clusters.py` and `harm.py` fetch with SQL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircatch.data.dataset.array_rows import ArrayRows
from faircatch.data.queries.counts import impute_max_weights
from faircatch.data.queries.harm import Harm
from faircatch.data.sources.arrays import Codes, encode_integers
from faircatch.schema.base import round_sum
from faircatch.stats.clusters import ALERT_RATES, MOMENT_EXPONENTS, estimate_design_effect, sum_by_code
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats, Rate, safe_divide

# The label and the alert of each outcome code, which is 2 * label + alert.
_OUTCOME_COLUMNS = {"y": np.array([0, 0, 1, 1]), "alert": np.array([0, 1, 0, 1])}
_OUTCOME_COUNT = 4


def count_array_rows(rows: ArrayRows) -> tuple[Confusion, Confusion, Harm]:
    """Return the confusion counts of all `rows`, those of each group, and the groups' outcomes in entities."""
    names = rows.groups.names
    outcomes = 2 * rows.labels + rows.alerts
    sums = _sum_cells(rows.group_codes * _OUTCOME_COUNT + outcomes, len(names), rows.weights)
    overall_sums = np.concatenate([sums[:3].sum(axis=1), sums[3:].max(axis=1)])[:, None]
    if rows.entities is None:
        return _build_confusion(["all"], overall_sums, {}), _build_confusion(names, sums, {}), Harm({})
    overall_clusters = _Clusters(np.zeros_like(rows.group_codes), 1, rows.entities, outcomes)
    clusters = _Clusters(rows.group_codes, len(names), rows.entities, outcomes)
    return (
        _build_confusion(["all"], overall_sums, overall_clusters.compute_design_effects()),
        _build_confusion(names, sums, clusters.compute_design_effects()),
        # Entity-level rates need all rows of each entity, which a sample lacks.
        Harm(clusters.compute_entity_rates() if rows.weights is None else {}),
    )


def _sum_cells(cells: Codes, group_count: int, weights: Floats | None) -> Floats:
    """Return the row count by group and outcome of `cells`, and any sum, sum of squares and maximum of `weights`."""
    cell_count = group_count * _OUTCOME_COUNT
    cells = cells.astype(np.int64)
    sums = [np.bincount(cells, minlength=cell_count).astype(float)]
    if weights is not None:
        maxima = np.zeros(cell_count)
        np.maximum.at(maxima, cells, weights)
        sums += [sum_by_code(cells, weights, cell_count), sum_by_code(cells, weights**2, cell_count), maxima]
    return np.reshape(sums, (len(sums), group_count, _OUTCOME_COUNT))


def _build_confusion(names: Sequence[str], sums: Floats, design_effects: Mapping[str, Floats]) -> Confusion:
    """Return the confusion counts of the groups `names`, from their `sums` in the layout of `_sum_cells`."""
    # Indexed by label, group and alert.
    row_counts, *weight_sums = sums.reshape(len(sums), len(names), 2, 2).swapaxes(1, 2)
    counts = Counts.from_row_counts(row_counts)
    if weight_sums:
        weighted, squared, max_weights = np.vectorize(round_sum)(weight_sums)
        counts = Counts(row_counts, weighted, squared, impute_max_weights(max_weights))
    return Confusion(names, counts[1, :, 1], counts[1, :, 0], counts[0, :, 1], counts[0, :, 0], design_effects)


def _find_distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[Codes, Codes]:
    """Return the index of one instance of each distinct row of the non-negative integer `columns`, and its count."""
    codes: Codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, _ = encode_integers(codes * (int(column.max()) + 1) + column)
    frequencies = np.bincount(codes)
    indexes = np.zeros_like(frequencies)
    indexes[codes] = np.arange(len(codes))
    return indexes[frequencies > 0], frequencies[frequencies > 0]


class _Clusters:
    """The row count of each outcome in each cluster: an entity's rows in one group, or a row that has no entity."""

    def __init__(self, group_codes: Codes, group_count: int, entities: Codes, outcomes: NDArray[np.int8]) -> None:
        codes, keys = encode_integers(entities * group_count + group_codes)
        cells = codes * _OUTCOME_COUNT + outcomes
        counts = np.bincount(cells, minlength=len(keys) * _OUTCOME_COUNT).reshape(-1, _OUTCOME_COUNT)
        has_entity = keys >= group_count
        # Millions of entities have only a few distinct vectors of counts.
        indexes, frequencies = _find_distinct_rows([has_entity, keys % group_count, *counts.T])
        frequencies = frequencies[has_entity[indexes]]
        indexes = indexes[has_entity[indexes]]
        # The rows of a group that have no entity and the same outcome are one cluster, with their number as frequency.
        singleton_counts = counts[~has_entity]
        singleton_groups = np.repeat(keys[~has_entity], _OUTCOME_COUNT)
        singletons = np.tile(np.eye(_OUTCOME_COUNT), (len(singleton_counts), 1))
        self._group_count = group_count
        self._entity_count = len(indexes)
        self._groups = np.concatenate([keys[indexes] % group_count, singleton_groups])
        self._counts = np.concatenate([counts[indexes], singletons])
        self._frequencies = np.concatenate([frequencies, singleton_counts.ravel()])

    def compute_design_effects(self) -> dict[str, Floats]:
        """Return each group's design effect for each of `ALERT_RATES`."""
        return {name: estimate_design_effect(self._sum_moments(*rate)) for name, rate in ALERT_RATES.items()}

    def compute_entity_rates(self) -> dict[str, Rate]:
        """Return each group's share of entities with an alert, among those with a fraud and with a legitimate row."""

        def count_entities(row_filter: Mapping[str, int]) -> Floats:
            frequencies = self._frequencies * (self._count_rows(row_filter) > 0)
            return sum_by_code(self._groups[: self._entity_count], frequencies[: self._entity_count], self._group_count)

        return {
            name: Rate.from_counts(count_entities({"y": label, "alert": 1}), count_entities({"y": label}))
            for name, label in (("victims_protected", 1), ("customers_disturbed", 0))
        }

    def _count_rows(self, row_filter: Mapping[str, int]) -> Floats:
        """Return each cluster's count of the rows that have the column values in `row_filter`."""
        is_selected = np.ones(_OUTCOME_COUNT)
        for column, value in row_filter.items():
            is_selected *= _OUTCOME_COLUMNS[column] == value
        return np.asarray(self._counts @ is_selected)

    def _sum_moments(self, success_column: str, trial_filter: Mapping[str, int]) -> Floats:
        """Return the `moments` of `estimate_design_effect`, for the mean of `success_column` where `trial_filter`."""
        trials = self._count_rows(trial_filter)
        indexes = np.flatnonzero((trials > 0) & (self._frequencies > 0))
        trials = trials[indexes]
        successes = self._count_rows({**trial_filter, success_column: 1})[indexes]
        groups = self._groups[indexes]
        frequencies = self._frequencies[indexes]

        def sum_by_group(values: NDArray[np.generic]) -> Floats:
            return sum_by_code(groups, frequencies * values, self._group_count)

        moments = [
            sum_by_group(successes**success_exponent * trials**trial_exponent)
            for success_exponent, trial_exponent in MOMENT_EXPONENTS
        ]
        mixed_count = sum_by_group((successes > 0) & (successes < trials))
        rates = safe_divide(sum_by_group(successes), sum_by_group(trials))
        max_residuals = np.zeros(self._group_count)
        np.maximum.at(max_residuals, groups, np.abs(successes - trials * rates[groups]))
        return np.array([*moments, mixed_count, np.vectorize(round_sum)(max_residuals)])
