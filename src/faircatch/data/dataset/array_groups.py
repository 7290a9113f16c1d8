"""Builds the groups of in-memory arrays, with the names and the order that a load gives them."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from faircatch.data.dataset.grouping_components import GroupingComponent
from faircatch.data.dataset.groups import GroupKey, Groups
from faircatch.data.dataset.withholding import compute_min_entity_count, split_names_by_row_count
from faircatch.data.parsing.text_formats import DEFAULT_MISSING_VALUES
from faircatch.data.sources.arrays import Codes, EncodedVector, Vector, encode_integers, encode_vector
from faircatch.errors import DataError
from faircatch.spec.model import MAX_GROUPS, Grouping
from faircatch.utils.formatting import format_count, to_category_key, to_cell_text

# Allows several spellings per group.
_MAX_SPELLINGS = 5 * MAX_GROUPS
_MAX_FRACTIONAL_VALUES = 20
# A leading zero or more digits make a code, which is text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.][0-9]+)?")


def encode_groups(vectors: Sequence[Vector], selection: Any, entities: Codes | None) -> tuple[Groups, Codes]:
    """Return the groups that cross `vectors`, and the group code of each row that the NumPy index `selection` selects.

    `entities` has the entity codes of those rows, by which rare names are withheld.
    """
    names = [vector.name or f"sensitive_feature_{index}" for index, vector in enumerate(vectors)]
    columns = [encode_vector(vector) for vector in vectors]
    codes, combinations, row_counts = _cross_columns(columns)
    cells_by_column = []
    components = []
    for name, column, cell_codes in zip(names, columns, combinations, strict=True):
        kind, cells = _parse_cells(name, [column.cells[code] for code in cell_codes.tolist()])
        cells_by_column.append(cells)
        components.append(GroupingComponent(Grouping.model_construct(), name, "", (name,), "", kind))
    keys: list[GroupKey] = list(zip(*cells_by_column, strict=True))
    counts_by_key: Counter[GroupKey] = Counter()
    for key, row_count in zip(keys, row_counts.tolist(), strict=True):
        counts_by_key[key] += row_count
    groups = Groups("+".join(names), components, counts_by_key, counts_by_key)
    codes = codes[selection]
    if len(codes) < row_counts.sum():
        _require_rows_in_every_group(groups, keys, codes)
    rare_names = [_find_rare_names(groups, index, keys, codes, entities) for index in range(len(components))]
    if any(rare_names):
        groups = groups.withhold_names(rare_names)
    return groups, np.array([groups.get_code(key) for key in keys], np.int16).take(codes)


def _cross_columns(columns: Sequence[EncodedVector]) -> tuple[Codes, list[Codes], Codes]:
    """Return each row's index among the combinations of `columns` that occur.

    The other values are, for each combination, its code in each column and its row count.
    """
    codes, used_codes, row_counts = _drop_unused_codes(columns[0].codes)
    combinations = [used_codes]
    for column in columns[1:]:
        crossed_codes, products = encode_integers(codes.astype(np.int64) * len(column.cells) + column.codes)
        codes, used_codes, row_counts = _drop_unused_codes(crossed_codes)
        previous_codes, cell_codes = np.divmod(products[used_codes], len(column.cells))
        combinations = [*(combination[previous_codes] for combination in combinations), cell_codes]
    return codes, combinations, row_counts


def _drop_unused_codes(codes: Codes) -> tuple[Codes, Codes, Codes]:
    """Return `codes` renumbered consecutively, and the original code and the row count of each new code."""
    row_counts = np.bincount(codes)
    used_codes = np.flatnonzero(row_counts)
    if len(used_codes) < len(row_counts):
        codes = (np.cumsum(row_counts > 0) - 1).take(codes)
    return codes, used_codes, row_counts[used_codes]


def _parse_cells(name: str, cells: Sequence[Any]) -> tuple[str, list[Any]]:
    """Return the kind of the column `name`, and its `cells` as floats if they are all numbers or else as text."""
    distinct_cells = set(cells)
    if len(distinct_cells) > _MAX_SPELLINGS:
        raise _build_cardinality_error(name, len(distinct_cells))
    texts = {cell: to_cell_text(cell) for cell in distinct_cells if cell is not None}
    numbers = {cell: float(text) for cell, text in texts.items() if _NUMBER.fullmatch(text) or isinstance(cell, float)}
    other_keys = {to_category_key(text) for cell, text in texts.items() if cell not in numbers}
    if not numbers or not other_keys <= set(DEFAULT_MISSING_VALUES):
        return "text", [None if cell is None else _format_cell(cell) for cell in cells]
    distinct_numbers = set(numbers.values())
    if len(distinct_numbers) > _MAX_FRACTIONAL_VALUES and not all(map(float.is_integer, distinct_numbers)):
        raise _build_cardinality_error(name, len(distinct_numbers))
    return "number", [numbers.get(cell) for cell in cells]


def _format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else str(cell)


def _build_cardinality_error(name: str, distinct_count: int) -> DataError:
    return DataError(
        f"sensitive_features: {name} has {distinct_count:,} different values, which is too many groups. "
        "Cut a continuous column into bins, as pandas.qcut does, and pass an identifier as entity."
    )


def _require_rows_in_every_group(groups: Groups, keys: Sequence[GroupKey], codes: Codes) -> None:
    """Raise DataError if one of `groups` has no row in `codes`, which are indexes in `keys`."""
    present_codes = {groups.get_code(keys[code]) for code in np.flatnonzero(np.bincount(codes)).tolist()}
    if absent_count := len(groups.names) - len(present_codes):
        raise DataError(
            f"sample_weight is 0 in every row of {format_count(absent_count, 'group')} of {groups.name}, which cannot "
            "be evaluated. Give those rows positive weights, or remove them to compare only the other groups."
        )


def _find_rare_names(
    groups: Groups, component_index: int, keys: Sequence[GroupKey], codes: Codes, entities: Codes | None
) -> set[str]:
    """Return the names to withhold in `groups.components[component_index]`. `codes` are the rows' indexes in `keys`."""
    rare_names, undecided = split_names_by_row_count(groups, component_index)
    if entities is None or not undecided:
        return rare_names
    indexes = {name: index for index, name in enumerate(dict.fromkeys([None, *undecided.values()]))}
    name_codes = np.array([indexes[undecided.get(key[component_index])] for key in keys]).take(codes)
    # A row with no entity counts as one.
    entities = np.where(entities > 0, entities, entities.max() + 1 + np.arange(len(entities)))
    pairs = np.sort(entities * len(indexes) + name_codes)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    entity_counts = np.bincount(distinct_pairs % len(indexes), minlength=len(indexes))
    min_count = compute_min_entity_count(int(np.count_nonzero(np.bincount(entities))))
    return rare_names | {name for name in undecided.values() if entity_counts[indexes[name]] < min_count}
