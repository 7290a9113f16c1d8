"""Appends a monitor's reference rows to the monitored rows."""

from collections.abc import Iterable
from dataclasses import replace

from faircatch.data.sources.source import Source, StackedTable, align_columns
from faircatch.spec.names import ColumnIndex
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log

IN_REFERENCE = "(in the reference)"


def append_reference(source: Source, reference: Source, required_columns: Iterable[str]) -> Source:
    """Return the union by column name of `source` and `reference`, with the 0/1 column IN_REFERENCE added.

    A column that `reference` lacks is NULL in its rows, or raises an error if it is in `required_columns`.
    """
    for name in required_columns:
        if name in source.names:
            reference.names.get_index(name, "the reference")
    names = source.names.names
    reference_indexes = {
        index: reference.names.get_index(name) for index, name in enumerate(names) if name in reference.names
    }
    source_columns, reference_columns, storage = align_columns(source, reference, reference_indexes)
    query = f"SELECT {source_columns}, 0 AS c{len(names)} FROM {source.relation}"
    query += f" UNION ALL SELECT {reference_columns}, 1 FROM {reference.relation}"

    notes = [*source.notes, *(f"In the reference: {note}" for note in reference.notes)]
    if reference_only_names := [name for name in reference.names.names if name not in source.names]:
        notes.append(f"Only the reference has {format_list(reference_only_names)}, so nothing is watched there.")
        log.warning(notes[-1])

    def repair_sources() -> Source:
        repaired_source = source.repair() if source.repair else source
        repaired_reference = reference.repair() if reference.repair else reference
        return append_reference(repaired_source, repaired_reference, ())

    return replace(
        source,
        names=ColumnIndex([*source.names.raw_names, IN_REFERENCE]),
        storage=[*storage, "integer"],
        relation=f"({query})",
        paths=[*source.paths, *reference.paths, *(path for table in source.joined for path in table.source.paths)],
        notes=notes,
        from_sheet=False,
        repair=repair_sources if source.repair or reference.repair else None,
        joined=(),
        stacked=[
            StackedTable(source, f"c{len(names)} = 0", {index: index for index in range(len(names))}),
            StackedTable(reference, f"c{len(names)} = 1", reference_indexes),
        ],
    )
