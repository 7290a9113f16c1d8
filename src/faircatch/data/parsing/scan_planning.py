"""Chooses how a source is scanned: a regular CSV file by the typed reader, and anything else by the engine."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from faircatch.data.parsing.text_formats import DEFAULT_MISSING_VALUES
from faircatch.data.parsing.type_inference import TypeInference
from faircatch.data.sources.typed_csv import CellType
from faircatch.sql.derived_column import Expression
from faircatch.sql.expressions import build_nonblank_sql


class Scan(NamedTuple):
    """The `relation` to read, the SQL that parses its columns by alias, and the mismatch `conditions` to test."""

    relation: str
    parsed_sql: Mapping[str, str]
    conditions: Sequence[str] = ()


def apply_typed_reader(scan: Scan, inference: TypeInference, extra_sql: Iterable[str]) -> Scan:
    """Return `scan` on the typed reader of its relation, if there is one, without the SQL that this makes redundant.

    A column is parsed as numbers if nothing but its plain cast reads its text, in `scan` or in `extra_sql`.
    """
    typed_csv = inference.source.typed_csv
    if typed_csv is None or typed_csv.relation != scan.relation:
        return scan
    parsed_sql = dict(scan.parsed_sql)
    casts = {index: checks for index, checks in inference.cast_conditions.items() if f"p{index}" in parsed_sql}
    cast_sql = {sql for index, checks in casts.items() for sql in (f"TRY_CAST(c{index} AS DOUBLE)", *checks)}
    text_sql = {*parsed_sql.values(), *scan.conditions} - cast_sql
    text_names = {name for sql in (*text_sql, *extra_sql) for name in Expression(sql).names}
    cell_types: dict[int, CellType] = {}
    redundant_conditions: set[str] = set()
    for index in range(len(typed_csv.header)):
        cell = f"c{index}"
        if parsed_sql.get(f"s{index}") == build_nonblank_sql(cell):
            cell_types[index] = "nonblank"
            parsed_sql[f"s{index}"] = cell
        elif cell in text_names:
            cell_types[index] = "text"
        elif index in casts:
            cell_types[index] = "number"
            redundant_conditions.update(casts[index])
    if not cell_types:
        return scan
    relation = typed_csv.register_scan(cell_types, [*DEFAULT_MISSING_VALUES, *inference.missing_values])
    return Scan(relation, parsed_sql, [sql for sql in scan.conditions if sql not in redundant_conditions])
