"""The stage of a load that drops the rows that the base counts report as left out."""

from dataclasses import replace

from faircatch.data.dataset.dataset import EncodedRows
from faircatch.data.dataset.label_maturity import AFTER_CUTOFF, FINAL, USABLE_TIME
from faircatch.data.dataset.requested_columns import RequestedColumns
from faircatch.schema.data import NO_DECISION, NO_SCORE, NO_TIME, NO_WEIGHT
from faircatch.sql.relation import Relation

_USABLE_ROW = f"passes_filter AND {USABLE_TIME} AND NOT no_weight"


def filter_rows(rows: EncodedRows, columns: RequestedColumns) -> EncodedRows:
    """Return the audited `rows`. Those that lack only a final label, or another value, are materialized separately."""
    base_counts = rows.base_counts
    if not (columns.needs_rows and base_counts.overall.left_out):
        return rows
    if columns.plan.is_monitoring:  # A monitor also reports the rows that have no model output.
        return replace(rows, table=rows.table.materialize_and_release(_USABLE_ROW))
    has_output = "NOT no_score" if base_counts.decision is None else "given_alert IS NOT NULL"
    condition = f"{_USABLE_ROW} AND {has_output}"
    is_unlabelled = f"{condition} AND y IS NULL"
    may_have_unlabelled = columns.plan.reads_outcomes and (base_counts.unlabelled_count or base_counts.data.maturity)
    if may_have_unlabelled and rows.table.has_rows(is_unlabelled):
        rows = replace(rows, stored_unlabelled=rows.table.materialize_rows(is_unlabelled).stored)
    is_incomplete = f"passes_filter AND label_status <> {AFTER_CUTOFF} AND NOT ({condition})"
    has_null_values = base_counts.overall.left_out.keys() & {NO_DECISION, NO_SCORE, NO_TIME, NO_WEIGHT}
    if columns.plan.reads_outcomes and (has_null_values or may_have_unlabelled) and rows.table.has_rows(is_incomplete):
        rows = replace(rows, stored_incomplete=rows.table.materialize_rows(is_incomplete).stored)
    return replace(rows, table=rows.table.materialize_and_release(f"{condition} AND y IS NOT NULL"))


def select_unscored_rows(rows: EncodedRows, table: Relation) -> Relation | None:
    """Return the `rows` that lack a score or a decision and nothing else but a label, with the columns of `table`."""
    if rows.stored_incomplete is None:
        return None
    incomplete = replace(table, stored=rows.stored_incomplete)
    unscored = incomplete.filter_rows(f"{_USABLE_ROW} AND label_status = {FINAL}")
    return unscored if unscored.has_rows() else None
