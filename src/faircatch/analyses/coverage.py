"""Measures where each feature carries no signal: its missing values, and the groups in which it is constant."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.queries.samples import Matrix, Sample
from faircatch.stats.intervals import Ints

_MIN_GROUP_ROWS = 30


@dataclass(frozen=True)
class FeatureCoverage:
    """The missing and constant values of one feature.

    `constant_in` maps a grouping and a group in which the feature is constant to whether the constant is 0.
    """

    missing_count: int
    constant_in: dict[str, dict[str, bool]] = field(default_factory=dict)


def measure_feature_coverage(dataset: Dataset, sample: Sample) -> list[FeatureCoverage]:
    """Return the coverage of each feature of `dataset`. A full scan verifies the constants found in `sample`."""
    x = np.nan_to_num(sample.x, nan=np.inf, posinf=np.inf)
    candidates_by_grouping = [
        (grouping, candidates)
        for grouping, codes in zip(dataset.groupings, sample.groups.T, strict=True)
        if (candidates := _find_constant_candidates(x, codes))
    ]
    candidate_indices = {index for _, candidates in candidates_by_grouping for _, index in candidates}
    # A count without GROUP BY is several times as fast, so only the candidates are counted by group.
    other_features = {
        index: feature for index, feature in enumerate(dataset.features) if index not in candidate_indices
    }
    counts = {
        index: feature.encoded_count for index, feature in other_features.items() if feature.encoded_count is not None
    }
    if count_sqls := {
        index: f"count({feature.column})" for index, feature in other_features.items() if index not in counts
    }:
        counts |= zip(count_sqls, dataset.table.fetch_aggregates(list(count_sqls.values())), strict=True)
    coverage = {index: FeatureCoverage(dataset.summary.rows - int(count)) for index, count in counts.items()}
    if candidate_indices:
        coverage |= _measure_candidates(dataset, candidates_by_grouping, sorted(candidate_indices))
    return [coverage[index] for index in range(len(dataset.features))]


def _measure_candidates(
    dataset: Dataset,
    candidates_by_grouping: Sequence[tuple[EncodedGrouping, Sequence[tuple[int, int]]]],
    feature_indices: Sequence[int],
) -> dict[int, FeatureCoverage]:
    """Return the coverage of each of `feature_indices`, the features in `candidates_by_grouping`."""
    columns = [dataset.features[index].column for index in feature_indices]
    count_sqls = [*(f"count({column})" for column in columns), "count(*)"]
    max_sqls = [f"max({sign}{column})" for column in columns for sign in ("", "-")]
    keys = [[grouping.column] for grouping, _ in candidates_by_grouping]
    (overall,), *grouping_results = dataset.table.fetch_grouping_sets([[], *keys], (), count_sqls, maxima=max_sqls)
    coverage = {
        index: FeatureCoverage(dataset.summary.rows - int(count))
        for index, count in zip(feature_indices, overall, strict=False)
    }
    for (grouping, candidates), result_rows in zip(candidates_by_grouping, grouping_results, strict=True):
        aggregates = {code: values for code, *values in result_rows}
        for code, index in candidates:
            position = feature_indices.index(index)
            non_null_count = aggregates[code][position]
            row_count = aggregates[code][len(columns)]
            max_value, negated_min_value = aggregates[code][len(count_sqls) + 2 * position :][:2]
            if not non_null_count or (non_null_count == row_count and max_value == -negated_min_value):
                is_zero = max_value == 0 and dataset.features[index].type != "text"
                coverage[index].constant_in.setdefault(grouping.name, {})[grouping.groups.names[code]] = is_zero
    return coverage


def _find_constant_candidates(x: Matrix, group_codes: Ints) -> list[tuple[int, int]]:
    """Return the (group code, feature index) pairs for which `x` is constant in the group but varies outside it."""
    candidates = []
    for code in np.flatnonzero(np.bincount(group_codes) >= _MIN_GROUP_ROWS).tolist():
        group_x = x[group_codes == code]
        for index in np.flatnonzero((group_x == group_x[0]).all(axis=0)).tolist():
            differing_count = (x[group_codes != code, index] != group_x[0, index]).sum()
            if differing_count / max(len(x) - len(group_x), 1) >= max(0.1, 20 / len(group_x)):
                candidates.append((code, index))
    return candidates
