"""The design effect on recall of the keys, other than the entity, that repeat among frauds."""

import numpy as np

from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.dataset.weights import SAMPLING_WEIGHT
from faircatch.data.queries.clusters import compute_design_effects
from faircatch.schema.base import round_sum
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats
from faircatch.stats.rings import RingSums, estimate_unshared_fraction


def compute_ring_effects(table: Relation, dataset: Dataset) -> dict[str, dict[str, Floats]]:
    """Return each group's design effect on gaps in recall in `table`, by grouping column and then by key name.

    Only the `dataset.ring_keys` that significantly cluster the outcomes are included.
    """
    keys = {name: column for name, column in dataset.ring_keys.items() if table.has_column(column)}
    groupings = [grouping for grouping in dataset.groupings if len(grouping.groups.names) > 1]
    if not (keys and groupings):
        return {}
    columns = ["alert", *keys.values(), *(grouping.column for grouping in groupings)]
    columns += filter(table.has_column, [SAMPLING_WEIGHT])
    stored = table.engine.materialize_query(table.filter_rows("y = 1").build_select(*columns))
    frauds = Relation(table.engine, stored, tuple(columns))
    effects: dict[str, dict[str, Floats]] = {grouping.column: {} for grouping in groupings}
    for name, column in keys.items():
        keyed = frauds.derive_columns({"entity": column})
        for grouping in groupings:
            fraction = estimate_unshared_fraction(_sum_residuals(keyed, grouping), len(keys))
            if fraction is not None:
                group_count = len(grouping.groups.names)
                effect = compute_design_effects(keyed, grouping.column, group_count, {"recall": ("alert", {})})
                effects[grouping.column][name] = fraction * effect["recall"]
    table.engine.release_relation(stored)
    return effects


def _sum_residuals(frauds: Relation, grouping: EncodedGrouping) -> RingSums:
    """Return the sums of `frauds` over the values of the column `entity`. A fraud with a null key is independent."""
    group_count = len(grouping.groups.names)
    cells = frauds.build_select(f"{grouping.column} AS code", "entity", "1e0 * count(*) AS n", "1e0 * sum(alert) AS s")
    size = "sum(n) OVER (PARTITION BY code)"
    recall = f"sum(s) OVER (PARTITION BY code) / {size}"
    residuals = (
        f"(SELECT code, entity, n, (s - n * {recall}) / {size} AS residual, "
        f"(s * (1 - 2 * {recall}) + n * {recall} * {recall}) / ({size} * {size}) AS squares, "
        f"{recall} * (1 - {recall}) / ({size} * {size}) AS row_variance FROM ({cells} GROUP BY 1, 2))"
    )
    aggregates = ["sum(n)", "fc_sum(squares)", "fc_sum(CASE WHEN entity IS NULL THEN squares ELSE 0 END)"]
    aggregates.append("fc_sum(CASE WHEN entity IS NULL THEN 0 ELSE 2 * n * (n - 1) * row_variance * row_variance END)")
    sums = np.zeros((group_count, len(aggregates)))
    for code, *values in Relation(frauds.engine, residuals).fetch_grouped(["code"], aggregates):
        sums[code] = [round_sum(value) for value in values]
    sizes, independent_variance, unkeyed_variance, null_variance = sums.T
    covariance = np.diag(unkeyed_variance)
    for first, second, product in frauds.engine.fetch_rows(
        f"SELECT a.code, b.code, fc_sum(a.residual * b.residual) "
        f"FROM {residuals} AS a JOIN {residuals} AS b ON a.entity = b.entity GROUP BY 1, 2"
    ):
        covariance[first, second] += round_sum(product)
    return RingSums(sizes, covariance, independent_variance, null_variance)
