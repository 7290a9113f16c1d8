"""Detects the rows of a CSV file or a workbook that are not data: blank rows and repeated headers."""

from collections.abc import Iterable

from faircatch.data.sources.source import Source
from faircatch.errors import DataError
from faircatch.sql.engine import Engine
from faircatch.sql.expressions import build_count_sql, build_indicator_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count

_MAX_HEADER_PREDICATES = 50


def build_header_predicates(source: Source, indexes: Iterable[int]) -> list[str]:
    """Return, for each named text column of `source` at `indexes`, a SQL predicate that a cell equals that name."""
    names = source.names.raw_names
    return [
        f"c{index} = {format_literal(names[index])}"
        for index in indexes
        if names[index] and source.storage[index] == "text"
    ]


def filter_blank_rows(engine: Engine, source: Source) -> tuple[str, int]:
    """Return SQL for the non-blank rows of `source`, and the blank row count.

    The same scan raises DataError if the header is repeated among the rows.
    """
    indexes = range(len(source.storage))
    is_blank = " AND ".join(f"coalesce(trim(CAST(c{index} AS VARCHAR)), '') = ''" for index in indexes)
    header_predicates = build_header_predicates(source, indexes)[:_MAX_HEADER_PREDICATES]
    match_count_sql = " + ".join(map(build_indicator_sql, header_predicates)) or "0"
    aggregates = [build_count_sql(is_blank), build_count_sql(f"{match_count_sql} >= 2")]
    blank_count, header_count = Relation(engine, source.relation).fetch_aggregates(aggregates)
    if header_count:
        raise DataError(
            f"The column names are repeated in {format_count(header_count, 'row')}. Delete the header rows that "
            "repeat in the table, or save its parts as separate files in one directory."
        )
    return f"(SELECT * FROM {source.relation} WHERE NOT ({is_blank}))", blank_count
