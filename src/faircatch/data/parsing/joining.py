"""Left-joins a table that has one row per key, such as customers or chargebacks, to the main table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.retry import read_with_retry
from faircatch.data.parsing.text_formats import build_normalised_key_sql
from faircatch.data.sources.dispatch import open_source
from faircatch.data.sources.source import JoinedTable, Source
from faircatch.errors import DataError, SpecError
from faircatch.spec.model import Data
from faircatch.spec.names import ColumnIndex
from faircatch.sql.engine import Engine
from faircatch.sql.expressions import build_count_sql, build_finite_sql, build_number_text_sql
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, quote_value


@dataclass(frozen=True)
class Join:
    """A many-to-one left join. `left_key` is the key column of the main table, and `right_key` that of `data`."""

    data: object
    left_key: str
    right_key: str


def parse_joins(tables: object, keys: Sequence[str]) -> list[Join]:
    """Return a join for each of `tables`. `keys` has one KEY or LEFT=RIGHT entry per table, or one for all."""
    if tables is None:
        right_tables = []
    elif isinstance(tables, list | tuple):
        right_tables = list(tables)
    else:
        right_tables = [tables]
    if bool(right_tables) != bool(keys) or len(keys) not in (0, 1, len(right_tables)):
        raise SpecError("Each --join needs its key: pass --on once for all joins, or once per join.")
    table_keys = (list(keys) * len(right_tables))[: len(right_tables)]
    joins = []
    for table, key in zip(right_tables, table_keys, strict=True):
        left_key, _, right_key = key.partition("=")
        joins.append(Join(table, left_key, right_key or left_key))
    return joins


def apply_join(engine: Engine, source: Source, join: Join, data_spec: Data, *, preserve_order: bool) -> Source:
    """Return `source` left-joined to `join.data`. `preserve_order` retains the row order, which requires a sort."""
    right_spec = Data().copy_with(encoding=data_spec.encoding, time=data_spec.time)
    right = open_source(engine, join.data, right_spec, [[join.right_key]])
    right_name = right.paths[0].name if len(right.paths) == 1 else "the joined table"
    sides = ((source.names, join.left_key, "the main table"), (right.names, join.right_key, right_name))
    for names, key, table_name in sides:
        if key not in names:
            raise names.build_missing_error(
                key, f"the join, in {table_name}", "If the key has two names, give --on OURS=THEIRS."
            )
    right_key_index = right.names.get_index(join.right_key, f"the join, in {right_name}")
    right_indexes = [index for index in range(len(right.storage)) if index != right_key_index]
    added_columns = {f"c{len(source.storage) + offset}": f"c{index}" for offset, index in enumerate(right_indexes)}

    def materialize_right(reader: ColumnReader) -> tuple[str, Source]:
        reader.read_key(join.right_key)
        columns = added_columns | {
            "join_key": _build_key_sql(right, right_key_index),
            "join_row": engine.build_position_sql() if preserve_order else "0",
        }
        query = f"SELECT {', '.join(columns)} FROM {reader.build_relation(columns).sql} WHERE join_key IS NOT NULL"
        return engine.materialize_query(query), reader.source

    right_relation, right = read_with_retry(engine, right, right_spec, materialize_right)
    (duplicate_count,) = Relation(engine, right_relation).fetch_aggregates(["count(*) - count(DISTINCT join_key)"])
    if duplicate_count:
        raise DataError(
            f"{quote_value(join.right_key)} is repeated on {format_count(duplicate_count, 'row')} of {right_name}, "
            "so the join would count some transactions twice. Keep one row for each key."
        )
    left_key_sql = _build_key_sql(source, source.names.get_index(join.left_key, "the join"))

    def count_unmatched(reader: ColumnReader) -> tuple[int, ...]:
        reader.read_key(join.left_key)
        left_relation = reader.build_relation({"left_key": left_key_sql}).sql
        query = f"(SELECT join_key FROM {left_relation} LEFT JOIN {right_relation} ON left_key = join_key)"
        return Relation(engine, query).fetch_aggregates(["count(*)", build_count_sql("join_key IS NULL")])

    row_count, unmatched_count = read_with_retry(engine, source, data_spec, count_unmatched)
    if row_count and unmatched_count == row_count:
        raise DataError(
            f"No value of {quote_value(join.left_key)} is in {right_name}. "
            "Check the key, and that both tables keep its leading zeros."
        )
    note = (
        f"Joined {right_name} on {join.left_key}: {unmatched_count:,} of {row_count:,} rows have no match, "
        "and are kept with blanks."
    )

    def build_joined_source(left: Source) -> Source:
        columns = ", ".join([*(f"c{index}" for index in range(len(left.storage))), *added_columns])
        position = f", {engine.build_position_sql()} AS join_position" if preserve_order else ""
        left_relation = f"(SELECT *, {left_key_sql} AS left_key{position} FROM {left.relation})"
        order_clause = " ORDER BY join_position" if preserve_order else ""
        join_clause = f"{left_relation} LEFT JOIN {right_relation} ON left_key = join_key{order_clause}"
        index_mapping = dict(enumerate(right_indexes, len(left.storage)))
        joined_table = JoinedTable(join.data, right, index_mapping, f"SELECT join_row FROM {join_clause}")
        repair_left = left.repair
        return replace(
            left,
            names=ColumnIndex([*left.names.raw_names, *(right.names.raw_names[index] for index in right_indexes)]),
            storage=[*left.storage, *(right.storage[index] for index in right_indexes)],
            relation=f"(SELECT {columns} FROM {join_clause})",
            joined=[*left.joined, joined_table],
            notes=[*left.notes, *right.notes, note],
            repair=None if repair_left is None else lambda: build_joined_source(repair_left()),
        )

    return build_joined_source(source)


def _build_key_sql(source: Source, index: int) -> str:
    """Return SQL for the key column at `index` as text, so that 7 and 7.0 match "7", and "007" matches only itself."""
    cell = f"c{index}"
    storage = source.storage[index]
    if storage == "integer":
        return f"CAST({cell} AS VARCHAR)"
    if storage in ("float", "float32"):
        return build_number_text_sql(f"({build_finite_sql(f'CAST({cell} AS DOUBLE)')})")
    if storage == "time":  # A date equals the timestamp of its midnight.
        return f"replace(CAST({cell} AS VARCHAR), ' 00:00:00', '')"
    text = f"CAST({cell} AS VARCHAR)"
    key = build_normalised_key_sql(text, f"{text} LIKE '%.%0%'")
    return f"CASE WHEN {text} >= '!' AND {text} < '~' THEN {key} ELSE nullif({key}, '') END"
