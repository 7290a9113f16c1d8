"""The stage of a load that counts the rows, and encodes their label, decision and groups as integers."""

from faircatch.data.dataset.base_counts import BaseCounts
from faircatch.data.dataset.dataset import STRATUM, EncodedGrouping, EncodedRows
from faircatch.data.dataset.grouping_components import freeze_bins
from faircatch.data.dataset.groups import Groups
from faircatch.data.dataset.label_maturity import FINAL
from faircatch.data.dataset.requested_columns import RequestedColumns
from faircatch.data.parsing.labels import CellCodes, index_alert_values, read_actions, read_decision
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.sql.engine import Engine
from faircatch.sql.relation import Relation

_MAX_DECISION_VALUES = 200_000


def encode_rows(table: Relation, columns: RequestedColumns) -> EncodedRows:
    """Return `table` with the codes of the groupings and the strata of `columns`, and the base counts."""
    plan = columns.plan
    fit_condition = "in_reference" if plan.is_monitoring else f"label IS NOT NULL AND label_status = {FINAL}"
    components_by_grouping = [
        [freeze_bins(component, table, f"passes_filter AND {fit_condition}") for component in components]
        for components in columns.components
    ]
    key_sets = []
    cells: dict[str, str] = {}
    for index, components in enumerate(components_by_grouping):
        keys = {f"v{index}_{component_index}": component.cell for component_index, component in enumerate(components)}
        key_sets.append(list(keys))
        cells |= keys
    table = table.derive_columns(cells)
    stratified_key_sets = [[*keys, *key_sets[-1]] for keys in key_sets[:-1]] if plan.within else []
    base_counts = BaseCounts(
        table,
        [*key_sets, *stratified_key_sets],
        list(columns.reader.columns.values()),
        columns.data,
        needs_labels=not plan.is_monitoring,
    )

    def build_groups(index: int, name: str) -> Groups:
        return Groups(
            name,
            components_by_grouping[index],
            base_counts.by_key_set[index].read,
            base_counts.by_key_set[index].audited,
        )

    table = table.derive_columns(_build_outcome_codes(table.engine, base_counts))
    if plan.challenger_decision:
        table = _encode_challenger_decision(table, plan.challenger_decision, base_counts)
    groupings = []
    for index, name in enumerate(columns.spec.groups):
        by_stratum = base_counts.by_key_set[len(key_sets) + index] if plan.within else None
        grouping = EncodedGrouping(build_groups(index, name), f"g{index}", base_counts.by_key_set[index], by_stratum)
        table = table.derive_columns(*grouping.groups.build_code_layers(table.engine, key_sets[index], grouping.column))
        groupings.append(grouping)
    strata = None
    if plan.within:
        strata = build_groups(len(groupings), plan.within)
        table = table.derive_columns(*strata.build_code_layers(table.engine, key_sets[-1], STRATUM))
    return EncodedRows(table, base_counts, groupings, strata)


def _build_outcome_codes(engine: Engine, base_counts: BaseCounts) -> dict[str, str]:
    """Return SQL for `y`, and for `given_alert` and `given_action` if there is a decision column.

    With several `data.alert_value`, `given_action` tells them apart, but its order is not one of severity.
    """
    data = base_counts.data
    codes = {"y": engine.build_lookup_sql("label", base_counts.label)}
    if data.unlabelled == "legitimate" and base_counts.unlabelled_count:
        codes["is_imputed"] = engine.build_lookup_sql("label", base_counts.imputed_labels)
    if data.maturity:
        codes["y"] = f"CASE WHEN label_status = {FINAL} THEN {codes['y']} END"
    if base_counts.decision is not None:
        codes |= _build_decision_codes(engine, "decision", "given", base_counts.decision, data)
        if len(data.alert_value) > 1:
            value_indexes = index_alert_values(base_counts.decision, data.alert_value)
            codes["given_action"] = engine.build_lookup_sql("decision", value_indexes)
    return codes


def _encode_challenger_decision(table: Relation, column_name: str, base_counts: BaseCounts) -> Relation:
    """Return `table` with `challenger_alert` and any `challenger_action`, from the source column `column_name`."""
    query = table.filter_rows("passes_filter").build_select("challenger_decision")
    cells = [cell for (cell,) in table.engine.fetch_rows(f"{query} GROUP BY 1 LIMIT {_MAX_DECISION_VALUES + 1}")]
    if len(cells) > _MAX_DECISION_VALUES:
        raise DataError(f"{column_name} has over {_MAX_DECISION_VALUES:,} distinct values. Give scores with --score.")
    data = base_counts.data
    alerts = read_decision(column_name, cells, base_counts.label, data)
    return table.derive_columns(_build_decision_codes(table.engine, "challenger_decision", "challenger", alerts, data))


def _build_decision_codes(engine: Engine, column: str, prefix: str, alerts: CellCodes, data: Data) -> dict[str, str]:
    """Return SQL for `{prefix}_alert`, which `alerts` maps from `column`, and for `{prefix}_action` if there is one."""
    codes = {f"{prefix}_alert": engine.build_lookup_sql(column, alerts)}
    if data.actions:
        codes[f"{prefix}_action"] = engine.build_lookup_sql(column, read_actions("", alerts, data))
    return codes
