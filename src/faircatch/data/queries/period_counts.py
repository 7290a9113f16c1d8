"""Aggregates by group and period, for monitoring.

The input table has the columns `period_index`, `in_reference`, `y`, `is_immature`, `alert`, `w` and the group codes.
It may have `entity`, and has `relative_weight` unless `w` is always 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from faircatch.sql.relation import Relation, format_ordinals
from faircatch.stats.change_detection import MAX_WINDOW_LENGTH
from faircatch.stats.intervals import Floats, safe_divide

LEGITIMATE, FRAUD, NO_LABEL, IMMATURE_LABEL = range(4)
NO_OUTPUT = 2
_LABEL = f"CASE WHEN is_immature THEN {IMMATURE_LABEL} ELSE coalesce(y, {NO_LABEL}) END"
_MIN_ENTITIES = 20
# Later decimal places of a sum depend on the row order.
_SUM_DECIMALS = 6


@dataclass(frozen=True)
class PeriodAggregator:
    """Computes sums of `table` by period and by the code column `group`.

    `shape` is (group count, period count). The first `reference_count` periods are the reference.
    """

    table: Relation
    group: str
    shape: tuple[int, int]
    reference_count: int

    def count_outcomes(self) -> Floats:
        """Return the row counts, weights and squared weights (axis 0), indexed by group, period, alert and label.

        The alert index of a row with no model output is `NO_OUTPUT`.
        """
        keys = {f"coalesce(alert, {NO_OUTPUT})": 3, _LABEL: 4}
        return self._fetch_sums(self.table, keys, ["count(*)", "fc_sum(w)", "fc_sum(w * w)"])

    def compute_histograms(self, bin_sqls: Sequence[str], bin_count: int) -> Floats:
        """Return the weighted row counts, indexed by entry of `bin_sqls`, group, period and its `bin_count` codes."""
        offset_sql = f"(CAST({self.group} AS DOUBLE) * {self.shape[1]} + period_index) * {bin_count}"
        columns = {f"cell_{index}": f"cell_offset + {sql}" for index, sql in enumerate(bin_sqls)}
        table = self.table.derive_columns({"cell_offset": offset_sql}, columns)
        weight = "w" if table.has_column("relative_weight") else None
        cell_count = self.shape[0] * self.shape[1] * bin_count
        totals = table.engine.compute_histograms(
            f"({table.build_select(*columns, 'w')})", [*columns], cell_count, weight
        )
        return np.asarray(np.round(totals, _SUM_DECIMALS, out=totals)).reshape(-1, *self.shape, bin_count)

    def count_categories(self, code_sql: str) -> Callable[[int], Floats]:
        """Return a function from a group to its weighted row counts, by period and the non-null codes of `code_sql`.

        Unlike `compute_histograms`, it holds a dense array for only one group at a time.
        """
        weight_sql = "fc_sum(w)" if self.table.has_column("relative_weight") else "count(*)"
        groups, periods, codes, totals = self._fetch_sparse_sums(
            self.table, [f"coalesce({code_sql}, -1)"], [weight_sql]
        )

        def build_group_counts(group: int) -> Floats:
            in_group = (groups == group) & (codes >= 0)
            counts = np.zeros((self.shape[1], codes.max(initial=0) + 1))
            counts[periods[in_group], codes[in_group]] = totals[in_group]
            return counts

        return build_group_counts

    def compute_lag_products(self, events: Sequence[str]) -> tuple[Floats, Floats]:
        """Return `RateHistory.lagged_products` and `reference_squares` for each SQL condition in `events`.

        Each condition must imply an alert or a fraud, because other rows are filtered out.
        """
        source = self.table.filter_rows("alert = 1 OR (alert = 0 AND y = 1)")
        columns = {name: name for name in (self.group, "period_index", "y", "is_immature", "alert", "w")}
        if source.has_column("entity"):
            columns["entity"] = source.entity_column
        query = source.build_select(*(f"{sql} AS {name}" for name, sql in columns.items()))
        table = Relation(source.engine, source.engine.materialize_query(query), tuple(columns))
        weights = [f"CASE WHEN {event} THEN w ELSE 0 END" for event in events]
        singletons = table.filter_rows("entity IS NULL" if table.has_column("entity") else "true")
        products = np.zeros((len(events), *self.shape, MAX_WINDOW_LENGTH))
        products[..., 0] = self._fetch_sums(singletons, {}, [f"fc_sum({weight} * w)" for weight in weights])
        squares = products[:, :, : self.reference_count, 0].sum(-1)
        if not table.has_column("entity"):
            table.engine.release_relation(table.stored)
            return products, squares
        indexes = range(len(events))
        sums = ", ".join(f"sum({weight}) AS k{index}" for index, weight in enumerate(weights))
        rows = table.filter_rows("entity IS NOT NULL").sql
        clusters = table.engine.materialize_query(
            f"SELECT {self.group}, period_index, entity, {sums} FROM {rows} GROUP BY 1, 2, 3"
        )
        table.engine.release_relation(table.stored)
        pair_products = ", ".join(f"a.k{index} * b.k{index} AS k{index}" for index in indexes)
        pairs = (
            f"(SELECT a.{self.group}, a.period_index, a.period_index - b.period_index AS period_lag, {pair_products} "
            f"FROM {clusters} a JOIN {clusters} b ON a.{self.group} = b.{self.group} AND a.entity = b.entity "
            f"WHERE a.period_index - b.period_index BETWEEN 0 AND {MAX_WINDOW_LENGTH - 1})"
        )
        totals = [f"fc_sum(k{index})" for index in indexes]
        products += self._fetch_sums(Relation(table.engine, pairs), {"period_lag": MAX_WINDOW_LENGTH}, totals)
        squared_sums = ", ".join(f"pow(sum(k{index}), 2) AS k{index}" for index in indexes)
        reference_rows = f"{clusters} WHERE period_index < {self.reference_count}"
        reference_squares = (
            f"(SELECT {self.group}, 0 AS period_index, {squared_sums} FROM {reference_rows} GROUP BY 1, entity)"
        )
        squares += self._fetch_sums(Relation(table.engine, reference_squares), {}, totals)[..., 0]
        table.engine.release_relation(clusters)
        return products, squares

    @cached_property
    def rows_per_entity(self) -> tuple[Floats, Floats]:
        """The size-weighted mean row count per entity, and its excess over the reference, by group and period.

        The excess is relative to the reference's median, scaled up for any growth in the period's row count.
        """
        if not self.table.has_column("entity"):
            return np.ones(self.shape), np.zeros(self.shape)
        clusters = self._group_by_entity(self.table, "period_index", ["count(*) AS n"])
        row_counts, squares = self._fetch_sums(clusters, {}, ["sum(n)", "sum(n * n)"])
        mean_sizes = np.fmax(safe_divide(squares, row_counts), 1)
        reference_sizes = np.median(mean_sizes[:, : self.reference_count], axis=1, keepdims=True)
        reference_row_counts = np.median(row_counts[:, : self.reference_count], axis=1, keepdims=True)
        growth = np.fmax(safe_divide(row_counts, np.maximum(reference_row_counts, 1)), 1)
        return mean_sizes, np.maximum(mean_sizes - 1 - (reference_sizes - 1) * growth, 0)

    def estimate_intraclass_correlation(self, bin_sql: str) -> tuple[Floats, Floats]:
        """Return, per reference group, the ICC of `bin_sql` and the size-weighted mean row count per entity."""
        reference = self.table.filter_rows("in_reference").derive_columns({"bin_index": f"CAST({bin_sql} AS INTEGER)"})
        sums = ["count(*) AS n", "sum(bin_index) AS s", "sum(bin_index * bin_index) AS q"]
        clusters = self._group_by_entity(reference, "0", sums)
        aggregates = [f"sum({term})" for term in ("1", "n", "s", "q", "s * s / n", "n * n")]
        moments = self._fetch_sums(clusters, {}, aggregates)[..., 0]
        # A group with fewer than _MIN_ENTITIES entities uses the moments pooled over all groups.
        pooled = np.where(moments[0] >= _MIN_ENTITIES, moments, moments.sum(1, keepdims=True))
        entity_count, row_count, total, sum_of_squares, between_squares, _ = pooled
        within_variance = safe_divide(sum_of_squares - between_squares, row_count - entity_count)
        total_variance = safe_divide(sum_of_squares - safe_divide(total * total, row_count), row_count - 1)
        correlation = 1 - safe_divide(within_variance, total_variance)
        mean_sizes = np.fmax(safe_divide(moments[-1], moments[1]), 1)
        return np.clip(np.nan_to_num(correlation), 0, 1), mean_sizes

    def _group_by_entity(self, rows: Relation, period_sql: str, sums: Sequence[str]) -> Relation:
        """Return `sums` over the `rows` that have an entity, by group, entity and `period_sql` as `period_index`."""
        keys = [f"{self.group} AS group_code", f"{period_sql} AS period_code", f"{rows.entity_column} AS entity_key"]
        query = rows.build_select(*keys, *sums, f"count({rows.entity_column}) AS entity_rows")
        clusters = Relation(rows.engine, f"({query} GROUP BY 1, 2, 3)")
        # A filter on the key would be pushed down, and would derive the entity twice.
        return clusters.filter_rows("entity_rows > 0").derive_columns(
            {self.group: "group_code", "period_index": "period_code"}
        )

    def _fetch_sums(self, rows: Relation, keys: dict[str, int], sums: Sequence[str]) -> Floats:
        """Return the aggregates `sums` of `rows`, indexed by aggregate, group, period and the codes of `keys`."""
        arrays = self._fetch_sparse_sums(rows, list(keys), sums)
        totals = np.zeros((len(sums), *self.shape, *keys.values()))
        for total, values in zip(totals, arrays[-len(sums) :], strict=True):
            total[tuple(arrays[: -len(sums)])] = values
        return totals

    def _fetch_sparse_sums(self, rows: Relation, keys: Sequence[str], sums: Sequence[str]) -> list[np.ndarray]:
        """Return one array each for the group, the period, `keys` and `sums`, with an entry per non-empty cell."""
        all_keys = [self.group, "period_index", *keys]
        columns = [f"{key} AS key{index}" for index, key in enumerate(all_keys)]
        columns += [f"CAST({aggregate} AS DOUBLE) AS sum{index}" for index, aggregate in enumerate(sums)]
        ordinals = format_ordinals(len(all_keys))
        result = rows.engine.fetch_arrow(f"{rows.build_select(*columns)} GROUP BY {ordinals}")
        arrays = [column.to_numpy() for column in result.columns]
        indexes = [array.astype(int) for array in arrays[: len(all_keys)]]
        return [*indexes, *(np.round(array, _SUM_DECIMALS) for array in arrays[len(all_keys) :])]
