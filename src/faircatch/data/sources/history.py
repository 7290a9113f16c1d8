"""Appends historical rows to a table, so that its window features can include them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from faircatch.data.sources.source import Source, StackedTable, align_columns
from faircatch.sql.engine import Engine

# Auxiliary columns: the row's position in the input, and whether it is a history row.
ORDER_COLUMNS = {"position": "position", "is_history": "is_history"}


@dataclass(frozen=True)
class History:
    """The earlier rows for window features. If `rows` is None, the windows read only the table itself.

    `required_columns` are the columns that the windows read. `is_partial` is the user's statement that no other
    earlier rows exist.
    """

    required_columns: Sequence[str]
    rows: Source | None = None
    is_partial: bool = False

    def append_to(self, engine: Engine, source: Source) -> Source:
        """Return the union of `source` and the history rows, with ORDER_COLUMNS added."""
        history = self.rows
        history_indexes = {
            source.names.get_index(name): history.names.get_index(name, "the history")
            for name in self.required_columns
            if history
        }
        source_columns, history_columns, storage = align_columns(source, history, history_indexes)
        position = engine.build_position_sql()
        query = f"SELECT {source_columns}, {position} AS position, false AS is_history FROM {source.relation}"
        if history is None:
            return replace(source, storage=storage, relation=f"({query})")
        query += f" UNION ALL SELECT {history_columns}, 0, true FROM {history.relation}"
        stacked_tables = [
            StackedTable(source, "NOT is_history", {index: index for index in range(len(storage))}),
            StackedTable(history, "is_history", history_indexes),
        ]
        return replace(source, storage=storage, relation=f"({query})", stacked=stacked_tables)
