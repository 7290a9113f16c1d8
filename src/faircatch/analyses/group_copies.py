"""Finds the features that are copies of a grouping: they determine its groups, alone or as a set of indicators."""

from collections.abc import Iterator

import numpy as np

from faircatch.data.dataset.dataset import EncodedGrouping
from faircatch.data.dataset.grouping_components import MISSING
from faircatch.data.dataset.groups import compute_group_key
from faircatch.data.queries.samples import Sample
from faircatch.stats.determination import find_determining_columns
from faircatch.stats.intervals import Ints


def find_group_copies(sample: Sample, grouping: EncodedGrouping, group_codes: Ints) -> set[int]:
    """Return the indices of the features of `sample` that determine `grouping`, whose codes are `group_codes`."""
    indices: set[int] = set()
    for component_codes in _list_component_codes(grouping):
        codes = component_codes[group_codes]
        rows = sample[codes >= 0]
        indices |= find_determining_columns(rows.x, codes[codes >= 0], rows.split_index, rows.population_weight)
    return indices


def _list_component_codes(grouping: EncodedGrouping) -> Iterator[Ints]:
    """Yield, for each component of `grouping`, its value's code in each group, or -1 where the value is missing.

    A feature that is null together with the group does not tell the recorded groups apart.
    """
    keys = [compute_group_key(name) for name in grouping.groups.names]
    component_count = len(grouping.groups.components)
    if component_count == 1 or any(len(key) != component_count for key in keys):
        keys = [(name,) for name in grouping.groups.names]
    for values in map(np.array, zip(*keys, strict=True)):
        yield np.where(values == MISSING, -1, np.unique(values, return_inverse=True)[1])
