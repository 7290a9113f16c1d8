"""Amount-level and entity-level outcomes by group, which can differ from row-level outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.dataset.weights import SAMPLING_WEIGHT
from faircatch.data.queries.clusters import compute_design_effects
from faircatch.data.queries.counts import OVERALL_KEY
from faircatch.data.queries.sums import build_magnitude_sql, sum_rounded
from faircatch.schema.base import round_sum
from faircatch.sql.expressions import build_count_sql
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats, Rate, safe_divide

# Each fraud counts as a million identical trials per unit of amount. The design effect corrects the variance.
_TRIALS_PER_UNIT = "1e6"


@dataclass(frozen=True)
class Harm:
    """One grouping's arrays by group. `rates` are keyed by the field names of `GroupOutcome`.

    `rates` and `money_missed` are rounded for publication. `exact_money_recall` is set only if a gate reads it, and
    must not be published.
    """

    rates: dict[str, Rate]
    money_missed: Floats | None = None
    exact_money_recall: Rate | None = None


def measure_harm(table: Relation, entity_table: Relation, dataset: Dataset) -> tuple[float | None, dict[str, Harm]]:
    """Return the rounded total of money missed in `table`, and the harm by grouping name.

    `entity_table` is `table` after `aggregate_by_entity`.
    """
    total_missed = None
    harms = {grouping.name: Harm({}) for grouping in dataset.groupings}
    if table.has_column("amount"):
        total_missed, harms = _measure_money(table, dataset)
    # Entity-level rates need all rows of each entity, which a sample lacks.
    if table.has_column("entity") and dataset.weights.bind_table(table).has_complete_entities:
        for grouping in dataset.groupings:
            rates = harms[grouping.name].rates
            customer_counts, disturbed_counts, victim_counts, protected_counts = _count_entities(entity_table, grouping)
            rates["victims_protected"] = Rate.from_counts(protected_counts, victim_counts)
            if not dataset.weights.is_weighted:
                rates["customers_disturbed"] = Rate.from_counts(disturbed_counts, customer_counts)
    return total_missed, harms


def _measure_money(table: Relation, dataset: Dataset) -> tuple[float, dict[str, Harm]]:
    columns = [grouping.column for grouping in dataset.groupings]
    columns += ["alert", "amount", *filter(table.has_column, ["entity"])]
    weight_sql = dataset.weights.bind_table(table).total_sql
    query = table.filter_rows("y = 1").build_select(*columns, f"{weight_sql} AS fraud_weight")
    frauds = Relation(table.engine, table.engine.materialize_query(query), (*columns, "fraud_weight"))
    group_keys = [{OVERALL_KEY: 1}, *({grouping.column: len(grouping.groups.names)} for grouping in dataset.groupings)]
    total, *by_grouping = sum_rounded(frauds, "amount", "fraud_weight", [keys | {"alert": 2} for keys in group_keys])
    is_gated = dataset.spec.limits.gates_on_money
    harms = {}
    for grouping, sums in zip(dataset.groupings, by_grouping, strict=True):
        # Confidence bounds from exact amounts would publish the sum of their squares.
        binned = _compute_money_recall(frauds, grouping, build_magnitude_sql("amount"))
        recall = np.nan_to_num(safe_divide(sums.absolute[:, 1], sums.absolute.sum(axis=1)))
        harms[grouping.name] = Harm(
            rates={"money_recall": replace(binned, successes=recall * binned.trials)},
            money_missed=sums.signed[:, 0],
            exact_money_recall=_compute_money_recall(frauds, grouping, "abs(amount)") if is_gated else None,
        )
    table.engine.release_relation(frauds.stored)
    return total.signed[0, 0], harms


def _compute_money_recall(frauds: Relation, grouping: EncodedGrouping, magnitude: str) -> Rate:
    """Return each group's recall of `frauds` weighted by `magnitude`, which is SQL for a fraud's absolute amount."""
    frauds = frauds.derive_columns({SAMPLING_WEIGHT: f"{_TRIALS_PER_UNIT} * {magnitude} * fraud_weight"})
    frauds = frauds.filter_rows(f"{SAMPLING_WEIGHT} > 0")
    group_count = len(grouping.groups.names)
    caught_amounts, total_amounts = np.zeros((2, group_count))
    aggregates = [f"fc_sum({SAMPLING_WEIGHT} * alert)", f"fc_sum({SAMPLING_WEIGHT})"]
    for code, *sums in frauds.fetch_grouped([grouping.column], aggregates):
        caught_amounts[code], total_amounts[code] = map(round_sum, sums)
    design_effects = compute_design_effects(frauds, grouping.column, group_count, {"money": ("alert", {})})
    return Rate.from_counts(caught_amounts, total_amounts, design_effects["money"])


def _count_entities(table: Relation, grouping: EncodedGrouping) -> np.ndarray:
    """Return four arrays by group: the entities with a legitimate row, a false alarm, a fraud and a true positive."""
    conditions = ["y = 0", "y = 0 AND alert = 1", "y = 1", "y = 1 AND alert = 1"]
    counts = ", ".join(f"{build_count_sql(condition)} AS k{index}" for index, condition in enumerate(conditions))
    entity = table.entity_column
    rows = table.filter_rows(f"{entity} IS NOT NULL")
    entities = Relation(table.engine, f"(SELECT {grouping.column}, {counts} FROM {rows.sql} GROUP BY 1, {entity})")
    aggregates = [build_count_sql(f"k{index} > 0") for index in range(len(conditions))]
    entity_counts = np.zeros((len(grouping.groups.names), len(conditions)))
    for code, *sums in entities.fetch_grouped([grouping.column], aggregates):
        entity_counts[code] = sums
    return entity_counts.T
