"""Sums for comparing two columns of alerts on the same rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.clusters import aggregate_by_entity
from faircatch.data.queries.sums import build_magnitude_sql
from faircatch.schema.base import round_sum
from faircatch.schema.registry import FALSE_ALARM_RATE, MONEY_RECALL, RECALL, VICTIMS_PROTECTED, Metric
from faircatch.sql.expressions import build_count_sql
from faircatch.sql.relation import Relation
from faircatch.stats.paired import ClusterSums


@dataclass(frozen=True)
class Population:
    """The denominator of an alert rate: the rows that satisfy `where`, their amounts, or their entities.

    `row_size` is SQL for a row's unweighted contribution to it.
    """

    where: str
    row_size: str = "1"
    counts_entities: bool = False

    @classmethod
    def from_metric(cls, metric: Metric) -> Self:
        """Return the population of which `metric` is a share."""
        where = "true" if metric.label is None else f"y = {metric.label}"
        if metric.unit == "amount":
            return cls(f"{where} AND amount <> 0", "abs(amount)")
        return cls(where, counts_entities=metric.unit == "entity")

    def is_measurable(self, table: Relation, dataset: Dataset) -> bool:
        """Return whether `table` supports this population. Counting entities needs all their rows, not a sample."""
        weights = dataset.weights.bind_table(table)
        is_sampled = not weights.has_complete_entities or (weights.is_weighted and self != VICTIMS)
        return not (self.counts_entities and is_sampled)


FRAUDS = Population.from_metric(RECALL)
LEGITIMATE = Population.from_metric(FALSE_ALARM_RATE)
VICTIMS = Population.from_metric(VICTIMS_PROTECTED)
MONEY = Population.from_metric(MONEY_RECALL)
BINNED_MONEY = Population(MONEY.where, build_magnitude_sql("amount"))


def aggregate_for_pairing(table: Relation, dataset: Dataset) -> Relation:
    """Return `table` aggregated by entity, with the same result for `compute_paired_sums`.

    Distinct amounts prevent aggregation, so `amount` is retained only for frauds.
    """
    columns = ["y", "alert_before", "alert_after", *(grouping.column for grouping in dataset.groupings)]
    columns += filter(None, [dataset.weights.column])
    if table.has_column("amount") and table.has_column("entity"):
        query = table.build_select(
            *columns, f"{table.entity_column} AS entity", "CASE WHEN y = 1 THEN amount END AS amount"
        )
        columns.append("amount")
        table = Relation(table.engine, f"({query})", (*columns, "entity"))
    return aggregate_by_entity(table, columns)


def compute_paired_sums(
    table: Relation, dataset: Dataset, key: str, group_count: int, population: Population
) -> ClusterSums:
    """Return the cluster sums of `population` for each of the `group_count` codes of the SQL `key`.

    `table` must have the columns `alert_before` and `alert_after`.
    """
    weights = dataset.weights.bind_table(table)
    frequency = weights.frequency or "1"
    weight = " * ".join([weights.case_sql, weights.sampling or "1", population.row_size])
    row_terms = {"n": weight, "a": f"{weight} * alert_before", "b": f"{weight} * alert_after"}
    row_terms["changed"] = f"{weight} * abs(alert_after - alert_before)"
    max_weight = f"{weight} * greatest(alert_before, alert_after)"

    def build_select(columns: dict[str, str], cluster_count: str, condition: str) -> str:
        """Return a query for `columns` under `condition`, whose rows each represent `cluster_count` clusters."""
        projections = ", ".join(
            f"{sql} AS {name}" for name, sql in (columns | {"cluster_count": cluster_count}).items()
        )
        return f"SELECT {key} AS group_code, {projections} FROM {table.sql} WHERE {population.where} AND {condition}"

    clusters = build_select(row_terms | {"max_weight": max_weight}, frequency, "true")
    if table.has_column("entity"):
        entity = table.entity_column
        singleton_union = f" UNION ALL {clusters} AND {entity} IS NULL"
        entity_terms = {name: f"sum({sql} * {frequency})" for name, sql in row_terms.items()}
        entity_terms["max_weight"] = f"max({max_weight})"
        if population.counts_entities:
            entity_terms = dict.fromkeys(entity_terms, "1e0") | {"a": "max(alert_before)", "b": "max(alert_after)"}
            singleton_union = ""
        entity_query = build_select(entity_terms, "1", f"{entity} IS NOT NULL")
        clusters = f"{entity_query} GROUP BY 1, {entity}{singleton_union}"
    sums = [f"fc_sum(cluster_count * {' * '.join(factors)})" for factors in ClusterSums._fields[:-3]]
    sums += [
        "fc_sum(cluster_count * changed)",
        build_count_sql("a + b > 0 AND least(a, b) < n AND n > max_weight"),
        "max(max_weight)",
    ]
    totals = np.zeros((group_count, len(sums)))
    for group_code, *values in Relation(table.engine, f"({clusters})").fetch_grouped(["group_code"], sums):
        totals[group_code] = [round_sum(value) for value in values]
    return ClusterSums(*totals.T)
