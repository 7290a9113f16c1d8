"""Design effects of rows that are clustered by entity or have sampling weights."""

from collections.abc import Sequence

import numpy as np

from faircatch.data.dataset.weights import FREQUENCY, Weights
from faircatch.schema.base import round_sum
from faircatch.sql.relation import Relation, format_ordinals
from faircatch.stats.clusters import MOMENT_EXPONENTS, RateDefinitions, estimate_design_effect
from faircatch.stats.intervals import Floats


def aggregate_by_entity(table: Relation, columns: Sequence[str]) -> Relation:
    """Return `table` grouped by entity and `columns`, with each group's row count in `FREQUENCY`.

    Grouping by millions of entities is slow, so several queries share this materialized result.
    """
    if not table.has_column("entity"):
        return table
    weights = Weights().bind_table(table)
    keys = [*columns, *filter(None, [weights.sampling])]
    row_count = f"sum({weights.frequency})" if weights.frequency else "count(*)"
    query = table.build_select(*keys, f"{table.entity_column} AS entity", f"{row_count} AS {FREQUENCY}")
    stored = table.engine.materialize_query(f"{query} GROUP BY {format_ordinals(len(keys) + 1)}")
    return Relation(table.engine, stored, (*keys, "entity", FREQUENCY))


def compute_design_effects(table: Relation, key: str, group_count: int, rates: RateDefinitions) -> dict[str, Floats]:
    """Return the design effect of each of `rates`, for each of the `group_count` codes of the SQL `key`.

    A cluster is an entity, or a single row that has no entity.
    """
    clusters = _build_cluster_counts(table, key, rates)
    residuals = {}
    sums = []
    for index in range(0, 2 * len(rates), 2):
        successes = f"k{index}"
        trials = f"k{index + 1}"
        residual = f"r{index}"
        group_rate = (
            f"sum(cluster_count * {successes}) OVER (PARTITION BY group_code) "
            f"/ nullif(sum(cluster_count * {trials}) OVER (PARTITION BY group_code), 0)"
        )
        residuals[residual] = f"abs({successes} - {trials} * {group_rate})"
        for success_exponent, trial_exponent in MOMENT_EXPONENTS:
            factors = [f"cluster_count * sign({trials})", *[successes] * success_exponent, *[trials] * trial_exponent]
            sums.append(f"fc_sum({' * '.join(factors)})")
        sums.append(f"sum(CASE WHEN {successes} > 0 AND {successes} < {trials} THEN cluster_count ELSE 0 END)")
        sums.append(f"coalesce(max({residual}), 0)")
    moments = np.zeros((group_count, len(sums)))
    for group_code, *values in clusters.derive_columns(residuals).fetch_grouped(["group_code"], sums):
        moments[group_code] = [value if float(value).is_integer() else round_sum(value) for value in values]
    moments_by_rate = moments.T.reshape(len(rates), -1, group_count)
    return dict(zip(rates, map(estimate_design_effect, moments_by_rate), strict=True))


def _build_cluster_counts(table: Relation, key: str, rates: RateDefinitions) -> Relation:
    """Return one row per `group_code` and distinct vector of counts, with the `cluster_count` that has that vector.

    Columns `k0` and `k1` are a cluster's successes and trials for the first of `rates`, `k2` and `k3` for the next.
    """
    entity = table.entity_column if table.has_column("entity") else "CAST(NULL AS INTEGER)"
    weights = Weights().bind_table(table)
    conditions = []
    rate_columns = []
    for success_column, trial_filter in rates.values():
        rate_columns += [success_column, *trial_filter]
        for row_filter in ({**trial_filter, success_column: 1}, trial_filter):
            equalities = (f"{name} = {value}" for name, value in sorted(row_filter.items()))
            conditions.append(" AND ".join(equalities) or "true")
    # Identical rows with no entity are aggregated together, and `cluster_count` is their number.
    singleton_columns = dict.fromkeys([weights.sampling or "1", *rate_columns])
    singleton_keys = ", ".join(f"CASE WHEN {entity} IS NULL THEN {column} END" for column in singleton_columns)
    cluster_count = f"CASE WHEN count({entity}) = 0 THEN sum({weights.frequency or 1}) ELSE 1 END"
    unique_conditions = list(dict.fromkeys(conditions))
    totals = (f"sum(CASE WHEN {condition} THEN {weights.case_count_sql} ELSE 0 END)" for condition in unique_conditions)
    counts = [f"{total} / {cluster_count} AS d{index}" for index, total in enumerate(totals)]
    cluster_query = table.build_select(f"{key} AS group_code", f"{cluster_count} AS cluster_count", *counts)
    cluster_query += f" GROUP BY 1, {entity}, {singleton_keys}"
    # Millions of entities have only a few distinct vectors of counts.
    aliases = ", ".join(
        f"d{unique_conditions.index(condition)} AS k{index}" for index, condition in enumerate(conditions)
    )
    count_columns = ", ".join(f"d{index}" for index in range(len(unique_conditions)))
    return Relation(
        table.engine,
        f"(SELECT group_code, CAST(sum(cluster_count) AS DOUBLE) AS cluster_count, {aliases} "
        f"FROM ({cluster_query}) GROUP BY group_code, {count_columns})",
    )
