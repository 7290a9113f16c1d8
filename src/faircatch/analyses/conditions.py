"""Bins columns for the blind-spot search, and formats rule conditions as SQL and as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.queries.samples import Sample
from faircatch.sql.expressions import format_literal
from faircatch.stats.intervals import Mask
from faircatch.stats.segments import BinnedColumn
from faircatch.utils.disclosure import choose_decimals
from faircatch.utils.formatting import format_exact, normalise_text, to_cell_text

_MAX_DISCRETE_VALUES = 12
_QUANTILE_COUNT = 16


@dataclass(frozen=True)
class SearchColumn:
    """A binned feature or grouping that a rule can test.

    Code 0 is a missing value. Code k is `values[k - 1]`: a group, a category, or the upper edge of a bin.
    """

    name: str
    column: str
    standalone_sql: str
    sources: Sequence[str]
    binned: BinnedColumn
    values: Sequence[float] | Sequence[str]
    grouping: EncodedGrouping | None = None

    def build_engine_sql(self, operator: str, code: int) -> str:
        """Return the SQL predicate for `operator` and `code` on the loaded table."""
        if code == 0:
            return f"{self.column} IS NULL"
        operand = format_literal(self.values[code - 1]) if self.binned.is_ordered else code - 1
        return f"{self.column} {operator} {operand}"

    def build_user_sql(self, operator: str, code: int) -> str:
        """Return the SQL predicate for `operator` and `code` on the user's source table."""
        if code == 0:
            return f"{self.standalone_sql} IS NULL"
        value = self.values[code - 1]
        if self.grouping:
            return self.grouping.groups.build_membership_sql(str(value))
        operand = format_literal(value) if isinstance(value, str) else to_cell_text(value)
        return f"{self.standalone_sql} {operator} {operand}"

    def describe_condition(self, operator: str, code: int) -> str:
        """Return the report text for the condition with `operator` and `code`."""
        if code == 0:
            return f"{self.name} is missing"
        value = self.values[code - 1]
        if isinstance(value, str):
            return f"{self.name} is {value}"
        return f"{self.name} {operator.replace('<=', '≤')} {format_exact(value)}"


# The column, the comparison operator and the bin code.
type Condition = tuple[SearchColumn, str, int]


def describe_rule(conditions: Sequence[Condition]) -> str:
    """Return the report text for the conjunction of `conditions`. Two bounds on one column become a range."""
    phrases = []
    for _, run in groupby(conditions, lambda condition: condition[0].column):
        column_conditions = list(run)
        column, *_ = column_conditions[0]
        codes = {operator: code for _, operator, code in column_conditions}
        if len(column_conditions) == 2 and set(codes) == {">", "<="}:
            lower_bound = format_exact(float(column.values[codes[">"] - 1]))
            phrases.append(f"{lower_bound} < {column.describe_condition('<=', codes['<='])}")
        else:
            phrases += [column.describe_condition(operator, code) for _, operator, code in column_conditions]
    return " and ".join(phrases)


def build_search_columns(dataset: Dataset, sample: Sample, is_error: Mask) -> list[SearchColumn]:
    """Return the groupings and features of `dataset`, binned on `sample`, without identifiers and withheld groups.

    Groupings come first, so that ties are resolved in their favour.
    """
    columns = []
    for grouping, codes in zip(dataset.groupings, sample.groups.T, strict=True):
        groups = grouping.groups
        withheld_codes = {code + 1 for code in groups.withheld_codes}
        binned = BinnedColumn(
            codes + 1, len(groups.names) + 1, is_ordered=False, allows_equality=True, excluded_codes=withheld_codes
        )
        columns.append(SearchColumn(grouping.name, grouping.column, "", groups.sources, binned, groups.names, grouping))
    identifiers = {normalise_text(name) for name, entry in dataset.spec.excluded.items() if entry.kind == "identifier"}
    identifiers.add(normalise_text(dataset.summary.entity or ""))
    for feature, x in zip(dataset.features, sample.x.T, strict=True):
        if identifiers & set(map(normalise_text, feature.lineage.values)):
            continue
        values: Sequence[float] | Sequence[str]
        if feature.codebook is not None:
            if not feature.listed_categories:
                continue
            values = [feature.listed_categories.get(code, "") for code in range(len(feature.codebook.entries))]
            withheld_codes = {code + 1 for code in range(len(values)) if code not in feature.listed_categories}
            codes = np.nan_to_num(x + 1).astype(np.int64)
            binned = BinnedColumn(
                codes, len(values) + 1, is_ordered=False, allows_equality=True, excluded_codes=withheld_codes
            )
        else:
            values, is_discrete = _compute_bin_edges(x, is_error)
            codes = np.where(np.isnan(x), 0, np.searchsorted(np.array(values, np.float32), x) + 1)
            code_count = len(values) + (1 if is_discrete else 2)
            binned = BinnedColumn(codes, code_count, is_ordered=True, allows_equality=is_discrete)
        columns.append(
            SearchColumn(feature.name, feature.column, feature.standalone_sql, feature.sources, binned, values)
        )
    return columns


def _compute_bin_edges(x: np.ndarray[tuple[int], np.dtype[np.float32]], is_error: Mask) -> tuple[list[float], bool]:
    """Return the bin edges of `x`, and whether they are its distinct values.

    Unless `x` is a low-cardinality integer column, they are rounded quantiles of each class of `is_error`.
    """
    is_present = ~np.isnan(x)
    distinct = np.unique(x[is_present])
    is_integer = bool((distinct == np.floor(distinct)).all())
    if len(distinct) <= _MAX_DISCRETE_VALUES and is_integer and np.abs(distinct).max(initial=0) < 1e4:
        return distinct.astype(float).tolist(), True
    levels = np.linspace(0, 1, _QUANTILE_COUNT + 1)[1:-1]
    class_values = [x[is_present & mask].astype(float) for mask in (is_error, ~is_error) if (is_present & mask).any()]
    quantiles = np.concatenate([np.quantile(values, [0.02, *levels, 0.98], method="lower") for values in class_values])
    value_range = float(np.ptp(quantiles)) or float(np.ptp(distinct.astype(float))) or 1.0
    return sorted({_round_edge(float(value), value_range, is_integer) for value in quantiles}), False


def _round_edge(value: float, value_range: float, is_integer: bool) -> float:
    decimals = choose_decimals(value, value_range)
    return round(value, min(decimals, 0) if is_integer else decimals) + 0.0
