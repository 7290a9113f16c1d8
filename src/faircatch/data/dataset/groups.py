"""Maps the distinct values of a grouping to named, ordered groups."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any

from faircatch.data.dataset.grouping_components import MISSING, GroupingComponent, build_group_limit_error
from faircatch.data.features.categories import find_common_spellings
from faircatch.data.parsing.spellings import SpellingIndex, compute_variant_key, is_code, remove_symbols
from faircatch.errors import DataError
from faircatch.schema.base import Rows
from faircatch.schema.data import Legend, Merged
from faircatch.spec.model import MAX_GROUPS
from faircatch.spec.names import quote_name
from faircatch.sql.engine import Engine
from faircatch.utils.formatting import quote_value, to_category_key, to_cell_text

type GroupKey = tuple[Any, ...]
_CROSS_SEPARATOR = " × "


def join_crossed_names(names: Sequence[str]) -> str:
    """Return the name of the crossed group of `names`. A name that would make it ambiguous is quoted."""
    if len(names) == 1:
        return names[0]
    return _CROSS_SEPARATOR.join(quote_name(name) if "×" in name or '"' in name else name for name in names)


def compute_group_key(name: object) -> tuple[str, ...]:
    """Return the key that all spellings of the group `name`, crossed or not, share."""
    names = str(name).split(_CROSS_SEPARATOR)
    return tuple(
        MISSING if to_category_key(component_name) == MISSING else compute_variant_key(component_name)
        for component_name in names
    )


def choose_spellings(row_counts: Mapping[Any, int], declared: Iterable[Any] = ()) -> dict[Any, str]:
    """Return a name for each value in `row_counts`: its match in `declared`, or else its most frequent spelling."""
    declared_index = SpellingIndex(declared, compute_group_key)
    counts_by_key: Counter[str] = Counter()
    for value, row_count in row_counts.items():
        counts_by_key[to_category_key(value)] += row_count
    spellings = find_common_spellings(row_counts)
    ranked_keys = sorted(counts_by_key, key=lambda key: (counts_by_key[key], -len(key), key.isascii(), key))
    most_frequent = {compute_group_key(key): spellings[key] for key in ranked_keys}
    names = {}
    for value in row_counts:
        declared_value = declared_index.find_value(value)
        if declared_value is None:
            names[value] = most_frequent[compute_group_key(to_category_key(value))]
        else:
            names[value] = str(declared_value)
    return names


def list_merges(column: str, names_by_cell: Mapping[Any, str]) -> list[Merged]:
    """Return a record for each name in `names_by_cell` that has several spellings, or one unlike its own."""
    spellings = defaultdict(list)
    for cell, name in names_by_cell.items():
        spellings[name].append(str(cell))
    return [
        Merged(column, name, Rows(sorted(cells)))
        for name, cells in sorted(spellings.items(), key=lambda item: to_category_key(item[0]))
        if len(cells) > 1 or to_category_key(cells[0]) != to_category_key(name)
    ]


class Groups:
    """The groups of one grouping that occur in the audited rows, in a deterministic order.

    `names` may be published. `unmasked_names` has the real values of withheld names, and is for lookups only.
    """

    def __init__(
        self,
        name: str,
        components: Sequence[GroupingComponent],
        row_counts: Mapping[GroupKey, int],
        audited: Iterable[GroupKey],
        withheld: Sequence[Collection[str]] = (),
    ) -> None:
        """Build the groups of the `audited` keys.

        `row_counts` covers every row read, so that excluded rows can be reported by group too. `withheld` has, for each
        of `components`, the names to replace with placeholders.
        """
        self.name = name
        self.components = components
        self.sources = list(dict.fromkeys(source for component in components for source in component.sources))
        self._row_counts = row_counts
        self._audited = list(audited)
        self._unmasked = [self._name_cells(index) for index in range(len(components))]
        self._placeholders = [
            self._number_withheld(index, withheld[index] if withheld else ()) for index in range(len(components))
        ]
        self._component_names = [
            {cell: placeholders.get(component_name, component_name) for cell, component_name in names.items()}
            for names, placeholders in zip(self._unmasked, self._placeholders, strict=True)
        ]
        self._cells: dict[str, list[GroupKey]] = defaultdict(list)
        for cells in self._audited:
            self._cells[self.get_name(cells)].append(cells)
        if len(self._cells) > MAX_GROUPS:
            raise build_group_limit_error(name)
        self.names = sorted(self._cells, key=lambda group: self._compute_sort_key(self._cells[group][0]))
        self._codes = {group: code for code, group in enumerate(self.names)}
        self.unmasked_names = [_join_names(self._unmasked, self._cells[group][0]) for group in self.names]
        self.withheld_codes = [code for code, group in enumerate(self.names) if group != self.unmasked_names[code]]
        for index, component in enumerate(components):
            if component.kind == "text":
                _reject_symbol_variants(component, self.get_audited_names(index))

    @property
    def merged(self) -> list[Merged]:
        """The spellings that were merged into one value, for the values that are group names or listed in the spec."""
        merged = []
        for index, component in enumerate(self.components):
            if component.kind != "text":
                continue
            public_names = set(self.get_audited_names(index).values()) - self._placeholders[index].keys()
            names_by_cell = {}
            for cell, name in self._unmasked[index].items():
                if (listed_value := component.find_listed_value(cell)) is not None:
                    names_by_cell[cell] = to_cell_text(listed_value)
                elif cell is not None and component.is_named(cell) and name in public_names:
                    names_by_cell[cell] = name
            merged += list_merges(component.title, names_by_cell)
        return merged

    @property
    def legend(self) -> Legend:
        """The title, group descriptions, stable bin names and withheld names that a result records."""
        descriptions: dict[str, str] = {}
        for component in self.components:
            descriptions |= component.describe_groups()
        bin_names = [component.stable_names for component in self.components]
        stable_names = {}
        if any(bin_names):
            for group in self.names:
                columns = zip(bin_names, self._component_names, self._cells[group][0], strict=True)
                stable_names[group] = join_crossed_names(
                    [aliases.get(names[cell], names[cell]) for aliases, names, cell in columns]
                )
        title = self.components[0].title if len(self.components) == 1 else None
        withheld = Rows(self.names[code] for code in self.withheld_codes)
        return Legend(title, descriptions, stable_names, withheld)

    def get_audited_names(self, component_index: int) -> dict[Any, str]:
        """Return the unmasked name of each audited cell of `components[component_index]`."""
        return {
            cells[component_index]: self._unmasked[component_index][cells[component_index]] for cells in self._audited
        }

    def count_rows_by_name(self, component_index: int) -> Counter[str]:
        """Return the rows read for each unmasked name of `components[component_index]`."""
        row_counts: Counter[str] = Counter()
        for cells, row_count in self._row_counts.items():
            row_counts[self._unmasked[component_index][cells[component_index]]] += row_count
        return row_counts

    def withhold_names(self, withheld: Sequence[Collection[str]]) -> Groups:
        """Return the same groups with placeholders for the `withheld` names of each component."""
        return Groups(self.name, self.components, self._row_counts, self._audited, withheld)

    def select_keys(self, keys: Iterable[GroupKey]) -> Groups:
        """Return the unmasked groups of `keys`, which may occur only in excluded rows."""
        return Groups(self.name, self.components, self._row_counts, keys)

    def has_missing_component(self, cells: GroupKey) -> bool:
        """Return whether a component of the group that has the component values `cells` is `MISSING`."""
        return MISSING in self._list_component_names(cells)

    @cached_property
    def missing_codes(self) -> list[int]:
        """The codes of the groups that have a `MISSING` component."""
        return [code for group, code in self._codes.items() if self.has_missing_component(self._cells[group][0])]

    def list_compatible_groups(self) -> list[list[bool]]:
        """Return a matrix that is true at [i][j] if group i is fully recorded, and rows of group j may belong to it."""
        components = [self._list_component_names(self._cells[group][0]) for group in self.names]
        return [
            [
                MISSING not in target
                and all(name in (MISSING, other) for name, other in zip(source, target, strict=True))
                for source in components
            ]
            for target in components
        ]

    def sum_by_name[T](self, counts: Mapping[GroupKey, Counter[T]]) -> dict[str, Counter[T]]:
        """Return `counts` summed by group name. Any other name maps to an empty counter."""
        sums: dict[str, Counter[T]] = defaultdict(Counter)
        for cells, counter in counts.items():
            sums[self.get_name(cells)].update(counter)
        return sums

    def map_codes_to(self, other: Groups) -> dict[int, int]:
        """Return, for each code, the code of the same group in `other`."""
        return {code: other.get_code(self._cells[group][0]) for group, code in self._codes.items()}

    def get_name(self, cells: GroupKey) -> str:
        """Return the publishable name of the group that has the component values `cells`."""
        return _join_names(self._component_names, cells)

    def get_code(self, cells: GroupKey) -> int:
        """Return the index in `names` of the group that has the component values `cells`."""
        return self._codes[self.get_name(cells)]

    def has_group(self, group: str) -> bool:
        """Return whether `group` is an audited group, `MISSING`, or a name that the spec declares."""
        return (
            group in self._codes
            or group == MISSING
            or any(group in component.declared for component in self.components)
        )

    def match_names(self, requested: Iterable[Any]) -> list[str]:
        """Return the `names` of the groups whose unmasked name matches one of `requested`, in any spelling."""
        name_index = SpellingIndex(self.unmasked_names, compute_group_key)
        matches = set(map(name_index.find_value, requested))
        return [group for group, unmasked in zip(self.names, self.unmasked_names, strict=True) if unmasked in matches]

    def build_membership_sql(self, group: str) -> str:
        """Return SQL for the rows of `group`. It quotes the values, so `group` must not be a withheld one."""
        columns = zip(self.components, zip(*self._cells[group], strict=True), self._component_names, strict=True)
        return " AND ".join(
            component.build_membership_sql(list(set(cells)), all_cells) for component, cells, all_cells in columns
        )

    def build_code_layers(self, engine: Engine, cell_columns: Sequence[str], target: str) -> list[dict[str, str]]:
        """Return layers that derive the column `target`, a row's index in `names`, from `cell_columns`."""
        # An excluded row may have a value or a spelling that no audited row of its group has.
        audited = [cells for cells in self._row_counts if self.get_name(cells) in self._codes]
        if len(self.components) == 1:
            codes_by_cell = {cells[0]: self.get_code(cells) for cells in audited}
            return [{target: engine.build_lookup_sql(cell_columns[0], codes_by_cell)}]
        # The components' name indexes are combined into one mixed-radix integer.
        terms = []
        stride = 1
        crossed_codes = dict.fromkeys(audited, 0)
        for component_index, column in enumerate(cell_columns):
            names = self._component_names[component_index]
            name_indexes = {name: index for index, name in enumerate(sorted(set(names.values())))}
            lookup = engine.build_lookup_sql(column, {cell: name_indexes[name] for cell, name in names.items()})
            terms.append(f"CAST({lookup} AS BIGINT) * {stride}")
            for cells in audited:
                crossed_codes[cells] += name_indexes[names[cells[component_index]]] * stride
            stride *= len(name_indexes)
        codes = {crossed_code: self.get_code(cells) for cells, crossed_code in crossed_codes.items()}
        return [{f"{target}_crossed": " + ".join(terms)}, {target: engine.build_lookup_sql(f"{target}_crossed", codes)}]

    def _list_component_names(self, cells: GroupKey) -> list[str]:
        return [names[cell] for names, cell in zip(self._component_names, cells, strict=True)]

    def _name_cells(self, component_index: int) -> dict[Any, str]:
        component = self.components[component_index]
        names = {
            cell: component.get_group_name(cell) for cell in {cells[component_index] for cells in self._row_counts}
        }
        row_counts: Counter[str] = Counter()
        for cells, row_count in self._row_counts.items():
            row_counts[names[cells[component_index]]] += row_count
        spellings = choose_spellings(row_counts, [MISSING, *component.declared])
        return {cell: spellings[name] for cell, name in names.items()}

    def _number_withheld(self, component_index: int, withheld: Collection[str]) -> dict[str, str]:
        """Return a placeholder for each of the `withheld` names, largest group first."""
        if not withheld:
            return {}
        row_counts = self.count_rows_by_name(component_index)
        # A table that faircatch wrote may already have values that look like placeholders.
        placeholders = (f"(withheld {number})" for number in count(1))
        unused = (placeholder for placeholder in placeholders if placeholder not in row_counts)
        return dict(zip(sorted(withheld, key=lambda name: (-row_counts[name], name)), unused, strict=False))

    def _compute_sort_key(self, cells: GroupKey) -> list[tuple[int, float, str]]:
        """Return the sort key of the group `cells`: declared names first, then others, withheld ones and `MISSING`.

        Sorting a withheld name among the others would disclose its initial letters.
        """
        sort_key = []
        columns = zip(self.components, self._unmasked, self._placeholders, cells, strict=True)
        for component, names, placeholders, cell in columns:
            name = names[cell]
            declared = component.declared
            if name in placeholders:
                sort_key.append((len(declared) + 1, float(list(placeholders).index(name)), ""))
                continue
            rank = declared.index(name) if name in declared else len(declared) + 2 * (name == MISSING)
            numeric_value = cell if isinstance(cell, float) and rank == len(declared) else 0.0
            sort_key.append((rank, numeric_value, to_category_key(name)))
        return sort_key


def _join_names(names_by_component: Sequence[Mapping[Any, str]], cells: GroupKey) -> str:
    return join_crossed_names([names[cell] for names, cell in zip(names_by_component, cells, strict=True)])


def _reject_symbol_variants(component: GroupingComponent, cells: Iterable[Any]) -> None:
    """Raise DataError if one of `cells` is a group's value with a symbol that may carry meaning, as in North*."""
    unlisted = sorted(
        to_cell_text(cell) for cell in cells if cell is not None and component.find_listed_value(cell) is None
    )
    listed = [value for values in component.rule.values.values() for value in values]
    values = listed if component.rule.otherwise else [*listed, *unlisted]
    values_by_key = {compute_variant_key(value): value for value in values}
    for value in unlisted:
        key = compute_variant_key(value)
        bare_key = key if key.isalnum() else remove_symbols(value)
        if bare_key == key or bare_key not in values_by_key:
            continue
        # Where there is a plus sign, other symbols are likely to be grades too: Gold+, Gold, Gold-.
        if not (is_code(value) or f"{bare_key}+" in values_by_key or component.is_public(value)):
            bare_value = quote_value(values_by_key[bare_key])
            raise DataError(
                f"{component.title} holds {quote_value(value)}, which differs from {bare_value} only in symbols. "
                f"Correct the cells, or list it under the grouping's values in a spec: "
                f"with {bare_value} to merge them, or under its own name to keep them apart."
            )
