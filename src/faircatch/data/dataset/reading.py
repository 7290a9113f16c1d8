"""The stage of a load that scans the source, and materializes its rows if later queries read them."""

from faircatch.data.dataset.grouping_components import build_group_limit_error
from faircatch.data.dataset.plan import Purpose
from faircatch.data.dataset.requested_columns import RequestedColumns
from faircatch.data.dataset.weights import GIVEN_WEIGHT
from faircatch.data.sources.history import ORDER_COLUMNS, History
from faircatch.errors import DataError
from faircatch.spec.model import MAX_GROUPS
from faircatch.sql.relation import ROW_HASH, Relation
from faircatch.utils.formatting import format_count


def read_rows(columns: RequestedColumns, history: History | None) -> Relation:
    """Return every row of the source with `columns`. The rows of `history` are dropped once windows have read them."""
    _reject_identifier_groupings(columns)
    table = _scan_source(columns)
    if columns.features:
        table = columns.features.derive_features(table)
    if columns.features and history and history.rows:
        from faircatch.data.features.history_validation import validate_history

        validate_history(columns.features, table, history)
        table = table.materialize_and_release("NOT is_history")
    if columns.data.weight:
        _reject_negative_weights(table, columns.data.weight)
    return table


def _scan_source(columns: RequestedColumns) -> Relation:
    plan = columns.plan
    extra_columns = {}
    if plan.features and not plan.is_monitoring:
        extra_columns[ROW_HASH] = columns.reader.build_row_hash_sql()
    if columns.has_windows:
        extra_columns |= ORDER_COLUMNS
    table = columns.reader.build_relation(extra_columns).derive_columns(columns.roles)
    if (plan.originals or plan.purpose is Purpose.COMPARISON) and not columns.has_windows:
        return table.materialize_numbered()
    if columns.needs_rows or any(component.needs_data for component in columns.all_components):
        return table.materialize_rows()
    return table


def _reject_identifier_groupings(columns: RequestedColumns) -> None:
    """Raise DataError if a grouping has too many values in the first rows, before a scan that could take minutes."""
    text_components = [
        component for component in columns.all_components if component.kind == "text" and not component.rule.otherwise
    ]
    if not text_components:
        return
    aggregates = [f"count(DISTINCT lower(trim({component.value})))" for component in text_components]
    distinct_counts = columns.reader.build_relation(head_only=True).fetch_aggregates(
        aggregates, columns.roles["passes_filter"]
    )
    for component, distinct_count in zip(text_components, distinct_counts, strict=True):
        if distinct_count > 1.2 * MAX_GROUPS:
            raise build_group_limit_error(component.title)


def _reject_negative_weights(table: Relation, column_name: str) -> None:
    (negative_count,) = table.fetch_aggregates(["count(*)"], f"passes_filter AND {GIVEN_WEIGHT} < 0")
    if negative_count:
        raise DataError(
            f"{column_name}: {format_count(negative_count, 'weight')} below 0. A weight is the number of cases per row."
        )
