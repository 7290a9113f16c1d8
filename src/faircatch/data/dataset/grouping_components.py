"""Compiles a spec's groupings to SQL, and freezes their bin edges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from faircatch.data.dataset.quantiles import compute_quantiles
from faircatch.data.features.dates import build_whole_years_sql, scan_date_columns
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.spellings import SpellingIndex, compute_variant_key
from faircatch.errors import DataError
from faircatch.schema.data import MISSING_GROUP
from faircatch.spec.binding import list_members
from faircatch.spec.model import MAX_GROUPS, Grouping
from faircatch.spec.name_heuristics import is_identifier_name
from faircatch.spec.names import quote_name
from faircatch.sql.expressions import build_bin_sql, build_finite_sql, format_literals
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import (
    format_datetime,
    format_exact,
    format_list,
    quote_value,
    to_category_key,
    to_cell_text,
)

MISSING = MISSING_GROUP
_MAX_UNBINNED_VALUES = 20
_DEFAULT_BIN_COUNT = 3


@dataclass(frozen=True)
class GroupingComponent:
    """One column or expression of a grouping. A crossed grouping has several.

    Attributes:
        user_sql: SQL for the value, in terms of the input's column names.
        sources: The names of the input columns that it reads.
        value: SQL for the value, in terms of the internal column names.
    """

    rule: Grouping
    title: str
    user_sql: str
    sources: tuple[str, ...]
    value: str
    kind: str

    @property
    def cell(self) -> str:
        """SQL for the key that determines a row's group: its bin index, or `value` if there are no bins."""
        return self.value if self.rule.edges is None else build_bin_sql(self.value, self.rule.edges)

    @property
    def needs_data(self) -> bool:
        """Whether `freeze_bins` must read the rows, to decide on bins or to compute their edges."""
        return self.kind == "number" and self.rule.edges is None and not self.rule.values

    @cached_property
    def declared(self) -> list[str]:
        """The group names that `rule` declares, in order."""
        edges = self.rule.edges
        if edges is None:
            return [*self.rule.values, *filter(None, [self.rule.otherwise])]
        return list(self.rule.labels) or [_format_bin_name(edges, bin_index) for bin_index in range(len(edges) + 1)]

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        return {to_category_key(value): name for name, values in self.rule.values.items() for value in values}

    @cached_property
    def _listed_index(self) -> SpellingIndex[Any]:
        return SpellingIndex(value for values in self.rule.values.values() for value in values)

    @property
    def stable_names(self) -> dict[str, str]:
        """For each quantile bin that is named after its edges, a name that is independent of them."""
        if self.rule.labels:
            return {}
        return {name: f"quantile_{rank}" for name, rank in zip(self.declared, self.rule.ranks, strict=False)}

    def find_listed_value(self, cell: Any) -> Any:
        """Return the entry of the rule's `values` that `cell` spells, or None."""
        return None if cell is None else self._listed_index.find_value(self._format_cell(cell))

    def is_public(self, name: str) -> bool:
        """Return whether the group `name` discloses nothing: it is MISSING, a bin, or written in the spec."""
        if name == MISSING or name in self.declared:
            return True
        is_sql_literal = f"'{name}'".lower() in (self.rule.sql or "").lower().replace("''", "'")
        return is_sql_literal or SpellingIndex(self.rule.no_fraud_expected).find_value(name) is not None

    def get_group_name(self, cell: Any) -> str:
        """Return the name of the group of `cell`, before spellings are merged or names withheld."""
        if self._is_blank(cell):
            return MISSING
        if self.rule.edges is not None:
            return self.declared[int(cell)]
        if (value := self.find_listed_value(cell)) is not None:
            return self._names_by_key[to_category_key(value)]
        return self.rule.otherwise or self._format_cell(cell)

    def is_named(self, cell: Any) -> bool:
        """Return whether `cell` is blank, listed or a group name, as opposed to pooled under `rule.otherwise`."""
        return not self.rule.otherwise or self._is_blank(cell) or self.find_listed_value(cell) is not None

    def build_membership_sql(self, cells: Sequence[Any], all_cells: Iterable[Any]) -> str:
        """Return a predicate on the input's columns for the rows that have one of `cells`, a subset of `all_cells`."""
        if not all(cell is None or self.is_named(cell) for cell in cells):
            excluded_cells = [
                cell for cell in all_cells if cell is not None and cell not in cells and self.is_named(cell)
            ]
            return f"NOT ({self._build_match_sql(excluded_cells)})"
        return self._build_match_sql(cells)

    def _is_blank(self, cell: Any) -> bool:
        return cell is None or (isinstance(cell, str) and not compute_variant_key(cell))

    def _format_cell(self, cell: Any) -> str:
        return format_datetime(cell) if self.kind == "time" else to_cell_text(cell)

    def _build_match_sql(self, cells: Sequence[Any]) -> str:
        non_null = [cell for cell in cells if cell is not None]
        edges = self.rule.edges
        if not non_null:
            return f"{self.user_sql} IS NULL"
        if len(non_null) < len(cells):
            return f"({self.user_sql} IS NULL OR {self._build_match_sql(non_null)})"
        if edges is None:
            values = [format_datetime(cell) if self.kind == "time" else cell for cell in sorted(non_null)]
            literals = format_literals(values) if self.kind != "number" else ", ".join(map(to_cell_text, values))
            return f"{self.user_sql} = {literals}" if len(non_null) == 1 else f"{self.user_sql} IN ({literals})"
        bin_index = non_null[0]
        bounds = [f"> {edge!r}" for edge in edges[:bin_index][-1:]] + [f"<= {edge!r}" for edge in edges[bin_index:][:1]]
        return " AND ".join(f"{self.user_sql} {bound}" for bound in bounds) or f"{self.user_sql} IS NOT NULL"

    def describe_groups(self) -> dict[str, str]:
        """Return a text description of the rows of each group that `rule` names."""
        rule = self.rule
        if rule.labels:
            edges = rule.edges or ()
            return {name: f"{self.title} is {_describe_bin(edges, index)}" for index, name in enumerate(rule.labels)}
        descriptions = {
            name: f"{self.title} is {format_list(map(to_cell_text, values), conjunction='or')}"
            for name, values in rule.values.items()
        }
        if rule.otherwise:
            descriptions[rule.otherwise] = f"{self.title} is anything else"
        return descriptions

    def describe_rule(self) -> str:
        """Return a text description of `rule`: the title, followed by any bins or listed values."""
        if self.rule.edges is not None:
            bin_names = [_format_bin_name(self.rule.edges, bin_index) for bin_index in range(len(self.declared))]
            labelled_bins = [
                f"{label} ({bin_name})" for label, bin_name in zip(self.rule.labels, bin_names, strict=False)
            ]
            return f"{self.title}, cut into {format_list(labelled_bins or bin_names, 12)}"
        if not self.rule.values:
            return self.title
        groups = [f"{name} ({format_list(map(to_cell_text, values))})" for name, values in self.rule.values.items()]
        fallback_group = [f"{self.rule.otherwise} (the rest)"] if self.rule.otherwise else []
        return f"{self.title}, as {format_list(groups + fallback_group, 12)}"


def read_components(reader: ColumnReader, name: str, grouping: Grouping) -> list[GroupingComponent]:
    """Request from `reader` and return the components of `grouping`. `name` is used in error messages."""
    return [_read_component(reader, f"the grouping {quote_value(name)}", member) for member in list_members(grouping)]


def _read_component(reader: ColumnReader, owner: str, rule: Grouping) -> GroupingComponent:
    if rule.column and not rule.values and reader.infer_kind(rule.column, owner) == "time":
        name = reader.names.resolve_name(rule.column)
        dates = scan_date_columns(reader, reader.inference.data.time)
        if dates.is_birth_date(name):  # Dates of birth are grouped by age.
            default_quantiles = None if rule.is_binned else _DEFAULT_BIN_COUNT
            age_rule = rule.copy_with(
                column=None,
                sql=build_whole_years_sql(name, dates.event.name if dates.event else None),
                quantiles=rule.quantiles or default_quantiles,
            )
            return _read_component(reader, owner, age_rule)
    if rule.column:
        if rule.is_binned:
            column = reader.read_number(rule.column, owner)
        elif reader.infer_kind(rule.column, owner) not in ("number", "time") or reader.should_group_as_text(
            rule.column, listed_in_spec=bool(rule.values)
        ):
            column = reader.read_text(rule.column, owner)
        else:
            column = reader.read_inferred(rule.column, owner)
        return GroupingComponent(rule, column.name, quote_name(column.name), (column.name,), column.sql, column.kind)
    from faircatch.data.features.expressions import Translator
    from faircatch.spec.lineage import list_referenced_columns, parse_expression

    tree = parse_expression(str(rule.sql), owner, reader.names)
    translator = Translator(reader, owner)
    sql, kind = (translator.translate_number(tree), "number") if rule.is_binned else translator.translate_node(tree)
    sql = build_finite_sql(sql) if kind in ("number", "time") else f"CAST({sql} AS VARCHAR)"
    sources = tuple(reader.names.resolve_name(column) for column in list_referenced_columns(tree))
    return GroupingComponent(rule, _build_title(str(rule.sql), sources), f"({rule.sql})", sources, sql, kind)


def _build_title(sql: str, sources: Sequence[str]) -> str:
    """Return `sql` as the title, or a description if `sql` is the generated age expression of one of `sources`."""
    for name in sources:
        if sql == build_whole_years_sql(name, None):
            return f"year of {name}"
        if any(sql == build_whole_years_sql(name, event) for event in sources):
            return f"age from {name}"
    return sql


def freeze_bins(component: GroupingComponent, table: Relation, where: str) -> GroupingComponent:
    """Return `component` with quantile edges computed from the rows of `table` that satisfy `where`.

    A numeric column with more than `_MAX_UNBINNED_VALUES` distinct values is binned even if its rule has no
    `quantiles`.
    """
    if not component.needs_data:
        return component
    bin_count = component.rule.quantiles
    if bin_count is None:
        is_identifier = is_identifier_name(component.title)
        max_distinct = MAX_GROUPS if is_identifier else _MAX_UNBINNED_VALUES
        if table.filter_rows(where).count_distinct(component.value, exact_up_to=max_distinct) <= max_distinct:
            return component
        if is_identifier:
            raise build_group_limit_error(component.title)
        bin_count = _DEFAULT_BIN_COUNT
    quantiles = compute_quantiles(table, component.value, [index / bin_count for index in range(1, bin_count)], where)
    # Two equal edges enclose an empty bin, which is dropped with its label.
    edge_indexes = [index for index, edge in enumerate(quantiles) if edge is not None and edge not in quantiles[:index]]
    labels = tuple(component.rule.labels[index] for index in [*edge_indexes, -1]) if component.rule.labels else ()
    ranks = () if labels else (*(index + 1 for index in edge_indexes), bin_count)
    edges = tuple(quantiles[index] for index in edge_indexes)
    return replace(component, rule=component.rule.copy_with(edges=edges, quantiles=None, labels=labels, ranks=ranks))


def build_frozen_rule(grouping: Grouping, components: Sequence[GroupingComponent]) -> Grouping:
    """Return `grouping` with the rules of `components`, whose bin edges are frozen."""
    return (
        grouping.copy_with(cross=tuple(component.rule for component in components))
        if grouping.cross
        else components[0].rule
    )


def build_group_limit_error(name: str) -> DataError:
    """Return the error for the grouping `name` exceeding `MAX_GROUPS`."""
    return DataError(
        f"{name} has more than {MAX_GROUPS:,} different values, the limit for a grouping. Is it an identifier? "
        "Group by a coarser column, or pool its values in a spec."
    )


def _format_bin_name(edges: Sequence[float], bin_index: int) -> str:
    if not edges:
        return "all"
    if bin_index == 0:
        return f"≤ {format_exact(edges[0])}"
    lower_bound = f"> {format_exact(edges[bin_index - 1])}"
    return f"{lower_bound} to {format_exact(edges[bin_index])}" if bin_index < len(edges) else lower_bound


def _describe_bin(edges: Sequence[float], bin_index: int) -> str:
    bounds = [
        *(f"over {format_exact(edge)}" for edge in edges[:bin_index][-1:]),
        *(f"at most {format_exact(edge)}" for edge in edges[bin_index:][:1]),
    ]
    return " and ".join(bounds) or "anything"
