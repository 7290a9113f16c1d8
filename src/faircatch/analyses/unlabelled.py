"""Implements the two assumptions for unlabelled rows: missing at random within strata, or legitimate."""

from dataclasses import dataclass, replace

import numpy as np

from faircatch.analyses.censoring import CENSORING_COLUMN, NOT_CENSORED
from faircatch.analyses.review_strata import Stratum, find_strata
from faircatch.data.dataset.dataset import STRATUM
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import CHALLENGER_COLUMN, ScoredRows
from faircatch.schema.base import round_sum
from faircatch.sql.expressions import format_literals
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats, safe_divide

_ADJUSTED_WEIGHT_COLUMN = "adjusted_weight"
# Limits on the fraction of weight in cells that have no labelled row: overall, and per group.
_MAX_UNMATCHED_FRACTION = 0.01
_MAX_GROUP_UNMATCHED_FRACTION = 0.05
_MAX_FEATURES = 30


@dataclass(frozen=True)
class LabelCoverage:
    """Flags for the subsets of rows that have no labels.

    Attributes:
        has_unlabelled_strata: Whether a stratum has no labelled row, which biases per-period and per-segment estimates.
        lacks_labels: Whether such a stratum is not defined by time alone, or a group's alerts or non-alerts have none.
    """

    has_unlabelled_strata: bool
    lacks_labels: bool


def reweight_labelled_rows(
    rows: ScoredRows, unlabelled: Relation, policy: AlertPolicy
) -> tuple[ScoredRows, LabelCoverage]:
    """Return `rows` reweighted to represent `unlabelled` too, and the resulting label coverage."""
    reweighting = _Reweighting(rows, unlabelled, policy)
    return reweighting.apply_weights(), LabelCoverage(reweighting.has_unlabelled_strata, reweighting.lacks_labels)


def label_as_legitimate(rows: ScoredRows) -> ScoredRows:
    """Return `rows` with its unlabelled rows appended as legitimate, and only the columns needed for counting.

    Rows of a group that has no labelled row have no group code and are dropped.
    """
    if rows.unlabelled is None:
        return rows
    group_columns = [grouping.column for grouping in rows.dataset.groupings]
    columns = [*group_columns, *filter(None, [rows.score, rows.decision]), *rows.dataset.weights.columns]
    optional_columns = ("entity", "amount", "time", STRATUM, "given_action", CHALLENGER_COLUMN, CENSORING_COLUMN)
    columns += filter(rows.table.has_column, optional_columns)
    columns = list(dict.fromkeys(columns))
    has_group_sql = " AND ".join(f"{column} IS NOT NULL" for column in group_columns) or "true"
    unlabelled = rows.unlabelled.filter_rows(has_group_sql)
    projection = ", ".join(columns)
    union_sql = f"(SELECT y, {projection} FROM {rows.table.sql} UNION ALL SELECT 0, {projection} FROM {unlabelled.sql})"
    return replace(rows, table=Relation(rows.table.engine, union_sql, ("y", *columns)), unlabelled=None)


class _Reweighting:
    """Post-stratification weights for the labelled rows: first by review stratum, then by group and alert state.

    Censored rows represent no others, and keep their weights.
    """

    def __init__(self, rows: ScoredRows, unlabelled: Relation, policy: AlertPolicy) -> None:
        dataset = rows.dataset
        self._rows = rows
        self._base_weight_sql = dataset.weights.column or "1e0"
        self._weight_sql = self._base_weight_sql
        self._alert_column = {"alert_state": rows.build_alert_sql(policy)}
        predictors = [name for name in ("time", "amount", "given_action") if rows.table.has_column(name)]
        predictors += filter(None, [rows.score, dataset.weights.column])
        predictors += [grouping.column for grouping in dataset.groupings]
        predictors += [feature.column for feature in dataset.features[:_MAX_FEATURES]]
        projection = ", ".join(["alert_state", *predictors])
        is_marked = rows.table.has_column(CENSORING_COLUMN)
        self._is_uncensored_sql = f"{CENSORING_COLUMN} = {NOT_CENSORED}" if is_marked else "true"
        labelled_sql = rows.table.filter_rows(self._is_uncensored_sql).derive_columns(self._alert_column).sql
        unlabelled_sql = unlabelled.derive_columns(self._alert_column).sql
        self._all_rows = Relation(
            unlabelled.engine,
            f"(SELECT {projection}, 1 AS has_label FROM {labelled_sql} "
            f"UNION ALL SELECT {projection}, 0 FROM {unlabelled_sql})",
        )
        strata = [Stratum(f"alert_state = {state}") for state in (0, 1)]
        if (
            predictors
            and unlabelled.fetch_aggregates(["count(*)"])[0] >= _MAX_UNMATCHED_FRACTION * dataset.summary.rows
        ):
            strata = [leaf for stratum in strata for leaf in find_strata(self._all_rows, predictors, stratum)]
        when_clauses = " ".join(f"WHEN {stratum.condition} THEN {code}" for code, stratum in enumerate(strata))
        totals, unmatched = self._match_cell_totals(f"CASE {when_clauses} END", len(strata))
        is_time_only = np.array([stratum.predictors == {"time"} for stratum in strata])
        self.has_unlabelled_strata = bool(unmatched.sum() >= _MAX_UNMATCHED_FRACTION * totals.sum())
        self.lacks_labels = bool(unmatched[~is_time_only].sum() >= _MAX_UNMATCHED_FRACTION * totals.sum())
        for grouping in dataset.groupings:
            cell_sums = self._match_cell_totals(f"2 * {grouping.column} + alert_state", 2 * len(grouping.groups.names))
            totals, unmatched = (sums.reshape(-1, 2).sum(axis=1) for sums in cell_sums)
            self.lacks_labels |= bool((unmatched > _MAX_GROUP_UNMATCHED_FRACTION * totals).any())

    def apply_weights(self) -> ScoredRows:
        """Return the labelled rows, with the adjusted weights as their weight column."""
        weight_sql = f"CASE WHEN {self._is_uncensored_sql} THEN {self._weight_sql} ELSE {self._base_weight_sql} END"
        table = self._rows.table.derive_columns(self._alert_column, {_ADJUSTED_WEIGHT_COLUMN: weight_sql})
        dataset = self._rows.dataset
        dataset = replace(dataset, weights=replace(dataset.weights, column=_ADJUSTED_WEIGHT_COLUMN))
        return replace(self._rows, dataset=dataset, table=table, unlabelled=None)

    def _match_cell_totals(self, cell_sql: str, cell_count: int) -> tuple[Floats, Floats]:
        """Scale the weights so that the labelled rows of each cell of `cell_sql` sum to the cell's total weight.

        Return the total of each cell, and the same array with 0 for the cells that have a labelled row.
        """
        sum_sqls = [
            f"fc_sum({self._base_weight_sql})",
            f"fc_sum(CASE WHEN has_label = 1 THEN {self._weight_sql} ELSE 0 END)",
        ]
        totals, labelled_totals = np.zeros((2, cell_count))
        for code, *sums in self._all_rows.fetch_grouped([cell_sql], sum_sqls):
            if code is not None:
                totals[code], labelled_totals[code] = map(round_sum, sums)
        factors = np.nan_to_num(safe_divide(totals, labelled_totals), posinf=0)
        self._weight_sql += f" * fc_pick([{format_literals(map(float, factors))}], {cell_sql})"
        return totals, totals * (labelled_totals == 0)
