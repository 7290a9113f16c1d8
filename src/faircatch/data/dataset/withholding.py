"""Withholds the name of a group that too few rows or entities share, since it may be misplaced personal data.

Only the name and the sort order change. Each such value remains a group of its own, so every check sees the same
counts.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from faircatch.data.dataset.dataset import STRATUM, EncodedRows
from faircatch.data.dataset.entities import KeyColumn
from faircatch.data.dataset.grouping_components import GroupingComponent
from faircatch.data.dataset.groups import GroupKey, Groups
from faircatch.spec.name_heuristics import is_customer_key_name, is_outlet_name
from faircatch.sql.relation import Relation
from faircatch.utils.disclosure import MIN_ENTITIES

# In a table too small for FEWEST_ENTITIES, a name needs one row or entity in this many.
_SMALL_TABLE_DIVISOR = 10
_MIN_SHARED_COUNT = 2
_LARGE_TABLE_COUNT = MIN_ENTITIES * _SMALL_TABLE_DIVISOR
# Too short to identify anyone: a number of up to 4 digits, a code of up to 3 ASCII characters or a boolean.
_SHORT_VALUE = re.compile(r"[+-]?([.,]?[0-9]){1,4}|(?![A-Za-z][a-z]{2})[\x00-\x7f]{1,3}|true|false")


def withhold_rare_names(rows: EncodedRows, candidates: Sequence[KeyColumn]) -> EncodedRows:
    """Return `rows` with the rare names of its groupings and strata replaced, and group codes in the new order.

    If the entity is absent, or an outlet such as a branch, the `candidates` that identify customers are counted.
    """
    table = rows.table
    entity_columns = _find_customer_columns(rows, candidates)
    groups_by_column = {grouping.column: grouping.groups for grouping in rows.groupings}
    if rows.strata:
        groups_by_column[STRATUM] = rows.strata
    for column, groups in groups_by_column.items():
        rare_names = [_find_rare_names(table, groups, index, entity_columns) for index in range(len(groups.components))]
        if any(rare_names):
            groups_by_column[column] = groups.withhold_names(rare_names)
            new_codes = groups.map_codes_to(groups_by_column[column])
            table = table.transform_column(column, partial(table.engine.build_lookup_sql, results=new_codes))
    renamed = [replace(grouping, groups=groups_by_column[grouping.column]) for grouping in rows.groupings]
    return replace(rows, table=table, groupings=renamed, strata=groups_by_column.get(STRATUM))


def find_rare_keys(
    rows: EncodedRows, groups: Groups, keys: Collection[GroupKey], candidates: Sequence[KeyColumn]
) -> set[GroupKey]:
    """Return those of `keys` of `groups`, which occur only in excluded `rows`, whose name must be withheld."""
    relations = filter(None, [rows.table.stored, rows.stored_unlabelled, rows.stored_incomplete])
    union_sql = " UNION ALL ".join(f"SELECT * FROM {relation}" for relation in relations)
    table = replace(rows.table, stored=f"({union_sql})")
    entity_columns = _find_customer_columns(replace(rows, table=table), candidates)
    selected = groups.select_keys(keys)
    rare_keys: set[GroupKey] = set()
    for index in range(len(groups.components)):
        rare_names = _find_rare_names(table, selected, index, entity_columns)
        names_by_cell = selected.get_audited_names(index)
        rare_keys.update(cells for cells in keys if names_by_cell[cells[index]] in rare_names)
    return rare_keys


def split_names_by_row_count(groups: Groups, component_index: int) -> tuple[set[str], dict[Any, str]]:
    """Return the names of `groups.components[component_index]` that too few rows share.

    The second value has, by cell, the other names that must be withheld if too few entities share them.
    """
    component = groups.components[component_index]
    row_counts = groups.count_rows_by_name(component_index)
    min_row_count = _compute_min_count(row_counts.total())
    if min_row_count < _MIN_SHARED_COUNT:
        return set(), {}
    names_by_cell = {
        cell: name
        for cell, name in groups.get_audited_names(component_index).items()
        if not (component.is_public(name) or _SHORT_VALUE.fullmatch(name))
    }
    rare_names = {name for name in names_by_cell.values() if row_counts[name] < min_row_count}
    return rare_names, {cell: name for cell, name in names_by_cell.items() if name not in rare_names}


def compute_min_entity_count(total_count: int) -> int:
    """Return how many of a table's `total_count` entities must share a name for it to be shown."""
    return max(_compute_min_count(total_count), _MIN_SHARED_COUNT)


def _find_customer_columns(rows: EncodedRows, candidates: Sequence[KeyColumn]) -> list[str]:
    """Return SQL for the entity of `rows` if it is a person, or else for the customer keys among `candidates`.

    Entity inference skips the keys with few duplicates.
    """
    table = rows.table
    if table.has_column("entity") and not is_outlet_name(str(rows.entity)):
        return [table.entity_column]
    columns = [candidate.sql for candidate in candidates if is_customer_key_name(candidate.name)]
    return [column for column in columns if table.count_distinct(column, _LARGE_TABLE_COUNT) >= _LARGE_TABLE_COUNT]


def _find_rare_names(table: Relation, groups: Groups, component_index: int, entity_columns: Sequence[str]) -> set[str]:
    """Return the names to withhold among the audited values of `groups.components[component_index]`."""
    rare_names, undecided = split_names_by_row_count(groups, component_index)
    for entity in entity_columns:
        undecided = {cell: name for cell, name in undecided.items() if name not in rare_names}
        rare_names |= _find_names_of_few_entities(table, groups.components[component_index], undecided, entity)
    return rare_names


def _find_names_of_few_entities(
    table: Relation, component: GroupingComponent, names_by_cell: Mapping[Any, str], entity: str
) -> set[str]:
    """Return the names that too few values of the SQL `entity` share. A row with no entity counts as one."""
    entity_count = f"count(DISTINCT {entity}) + count(*) - count({entity})"

    def find_names_below(min_count: int, rows: Relation, names: set[str]) -> set[str]:
        if not names:
            return names
        name_sql = table.engine.build_lookup_sql(
            component.cell, {cell: name for cell, name in names_by_cell.items() if name in names}
        )
        named_rows = rows.derive_columns({"group_name": name_sql})
        counts = named_rows.fetch_grouped(["group_name"], [entity_count], "group_name IS NOT NULL")
        return names - {name for name, count in counts if count >= min_count}

    # The first rows usually show that every name is common enough, which avoids a scan.
    first_rows = table.prune_columns(component.cell, entity).first_rows
    undecided = find_names_below(MIN_ENTITIES, first_rows, set(names_by_cell.values()))
    if not undecided:
        return undecided
    (total_count,) = first_rows.fetch_aggregates([entity_count])
    if total_count < _LARGE_TABLE_COUNT:
        (total_count,) = table.fetch_aggregates([entity_count])
    return find_names_below(compute_min_entity_count(total_count), table, undecided)


def _compute_min_count(total: int) -> int:
    """Return how many of a table's `total` rows or entities must share a name for it to be shown."""
    return min(MIN_ENTITIES, total // _SMALL_TABLE_DIVISOR)
