"""Infers the entity column from repeated identifiers, if the spec declares none, and finds the keys of fraud rings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from faircatch.data.dataset.dataset import EncodedGrouping, EncodedRows
from faircatch.data.dataset.plan import LoadPlan
from faircatch.data.features.categories import CardinalityCounter
from faircatch.data.parsing.columns import ColumnReader
from faircatch.spec.binding import list_members
from faircatch.spec.model import Spec
from faircatch.spec.name_heuristics import (
    is_customer_key_name,
    is_identifier_name,
    is_measure_name,
    is_possible_identifier_name,
    is_row_identifier_name,
)
from faircatch.sql.expressions import build_count_sql, build_number_text_sql, format_literals
from faircatch.sql.relation import ENTITY_CODE, Relation
from faircatch.utils.formatting import normalise_text

# A "named" candidate has the column name of a customer key, and needs less evidence than an "unnamed" one.
_MIN_NAMED_ENTITIES = 5
_MIN_UNNAMED_ENTITIES = 50
_MIN_NAMED_DUPLICATE_SHARE = 0.05
_MIN_UNNAMED_DUPLICATE_SHARE = 0.3
# A column that determines a grouping and has more distinct values than this is not a category such as district or age.
_MAX_CATEGORY_CARDINALITY = 120
_MAX_MIXED_RATIO = 0.1
# A key that fewer of the frauds repeat cannot raise the variance of recall by much.
_MIN_RING_DUPLICATE_SHARE = 0.02
ENTITY_PLACEHOLDERS = ("guest", "anonymous", "unknown", "none", "null", "n/a", "na", "-", "?", "-1")


@dataclass(frozen=True)
class KeyColumn:
    """A candidate for the entity column. `sql` is SQL for its normalised key, and `cell` for its raw value."""

    name: str
    sql: str
    cell: str
    is_number: bool

    @property
    def as_text(self) -> str:
        return build_number_text_sql(self.sql) if self.is_number else self.sql


def read_candidates(reader: ColumnReader, spec: Spec) -> list[KeyColumn]:
    """Request from `reader` and return the columns that could be the entity or the key of a fraud ring.

    Features must be requested first.
    """
    data = spec.data
    if data.entity is False:
        return []
    roles = [data.label, data.score, data.decision, data.amount, data.time, data.weight, data.entity]
    roles += [member.column for grouping in spec.groups.values() for member in list_members(grouping)]
    role_names = {normalise_text(name) for name in roles if name}
    names = [
        name
        for name in reader.names.names
        if normalise_text(name) not in role_names and not reader.names.is_duplicate(name)
    ]
    names = [name for name in names if not (is_measure_name(name) or is_row_identifier_name(name))]
    reader.profile_columns(names, head_only=True)
    requested = {column.name: column for column in reader.columns.values()}
    profiles = reader.inference.profiles
    candidates = []
    for name in names:
        index = reader.names.get_index(name)
        distinct_counts = profiles[index].distinct_counts if index in profiles else {}
        has_many_codes = distinct_counts.get("text", 0) + distinct_counts.get("code", 0) > _MIN_UNNAMED_ENTITIES
        if name in requested and requested[name].kind == "number" and not is_customer_key_name(name):
            candidates.append(KeyColumn(name, requested[name].sql, requested[name].sql, is_number=True))
        elif is_customer_key_name(name) or has_many_codes or (name in requested and requested[name].kind == "text"):
            key = build_entity_key_sql(reader, name, check_rounding=False)
            candidates.append(KeyColumn(name, key, reader.read_text(name).sql, is_number=False))
    return candidates


def build_entity_key_sql(reader: ColumnReader, name: str, needed_by: str = "", *, check_rounding: bool = True) -> str:
    """Return SQL for the entity key in the column `name`, with NULL for placeholders such as GUEST.

    For speed, a key is compared with `ENTITY_PLACEHOLDERS` only if its first character could start one.
    """
    key = reader.read_key(name, needed_by, check_rounding=check_rounding)
    text = reader.read_text(name).sql
    initials = sorted({letter for word in (*ENTITY_PLACEHOLDERS, " ") for letter in (word[0], word[0].upper())})
    may_be_placeholder = f"{text} > '~' OR ascii({text}) IN ({format_literals(map(ord, initials))})"
    key_or_null = f"CASE WHEN lower({key}) NOT IN ({format_literals(ENTITY_PLACEHOLDERS)}) THEN {key} END"
    return f"CASE WHEN {may_be_placeholder} THEN {key_or_null} ELSE {key} END"


def resolve_entity(
    rows: EncodedRows, reader: ColumnReader, candidates: Sequence[KeyColumn], plan: LoadPlan
) -> EncodedRows:
    """Return `rows` with the declared entity, or else one of `candidates` if the fitted rows of `plan` suggest it.

    The other `candidates` that repeat among frauds become its `ring_keys`, if `plan` uses those.
    """
    fitted = CardinalityCounter(rows.table.filter_rows(plan.fit_condition))
    counter = fitted if fitted.table is rows.table else CardinalityCounter(rows.table)
    if declared := rows.base_counts.data.entity:
        rows = replace(rows, table=with_entity_codes(rows.table), entity=reader.names.resolve_name(declared))
    elif inferred := infer_entity(fitted, candidates, rows.groupings):
        table = with_entity_codes(rows.table.derive_columns({"entity": inferred.as_text}))
        rows = replace(rows, table=table, entity=inferred.name)
    other_candidates = [column for column in candidates if column.name != rows.entity]
    keys = find_ring_keys(counter, other_candidates) if plan.uses_ring_keys else []
    columns = {key.name: f"ring_key_{index}" for index, key in enumerate(keys)}
    table = rows.table.derive_columns({columns[key.name]: key.sql for key in keys})
    return replace(rows, table=table, ring_keys=columns, value_counts=fitted.value_counts)


def find_ring_keys(counter: CardinalityCounter, candidates: Sequence[KeyColumn]) -> list[KeyColumn]:
    """Return the `candidates` that are keys, not categories or measures, and repeat among the frauds of `counter`."""

    def has_many_values(key: KeyColumn) -> bool:
        min_count = _MIN_UNNAMED_ENTITIES / 2 if is_possible_identifier_name(key.name) else _MIN_UNNAMED_ENTITIES
        return counter.exceeds_count(key.cell, min_count)

    keys = [column for column in candidates if is_possible_identifier_name(column.name) or not column.is_number]
    keys = list(filter(has_many_values, keys))
    if not keys:
        return []
    aggregates = [f"count({key.sql}) - count(DISTINCT {key.sql})" for key in keys]
    fraud_count, *duplicate_counts = counter.table.fetch_aggregates(["count(*)", *aggregates], "y = 1")
    return [
        key
        for key, duplicate_count in zip(keys, duplicate_counts, strict=True)
        if duplicate_count > _MIN_RING_DUPLICATE_SHARE * fraud_count
    ]


def infer_entity(
    counter: CardinalityCounter, candidates: Sequence[KeyColumn], groupings: Sequence[EncodedGrouping]
) -> KeyColumn | None:
    """Return the one of `candidates` that identifies entities in the table of `counter`, or None.

    It is the customer key with the lowest cardinality, or else the column with the highest cardinality that determines
    one of `groupings`. In both cases a name like an identifier's takes precedence.
    """
    named_counts = {
        column: _count_named_entities(counter.table, column)
        for column in candidates
        if is_customer_key_name(column.name)
    }
    if eligible := [column for column in named_counts if named_counts[column]]:
        return max(eligible, key=lambda column: (is_possible_identifier_name(column.name), -named_counts[column]))
    unnamed_counts = {
        column: _count_unnamed_entities(counter, column, groupings)
        for column in candidates
        if column not in named_counts
    }
    return max(
        filter(unnamed_counts.get, unnamed_counts),
        key=lambda column: (is_possible_identifier_name(column.name), unnamed_counts[column]),
        default=None,
    )


def with_entity_codes(table: Relation) -> Relation:
    """Return `table` with `ENTITY_CODE`, a hash of `entity`. GROUP BY is twice as fast on integers as on text."""
    return table.derive_columns(
        {ENTITY_CODE: f"CASE WHEN entity IS NOT NULL THEN {table.engine.build_hash_sql(['entity'])} END"}
    )


def _count_named_entities(table: Relation, candidate: KeyColumn) -> int:
    """Return the distinct count of the customer key `candidate`, or 0 if it has too few values or duplicates."""
    distinct_count, duplicate_share = _measure_repetition(table, candidate.sql)
    min_count = _MIN_NAMED_ENTITIES if is_identifier_name(candidate.name) else _MIN_UNNAMED_ENTITIES / 2
    return distinct_count if distinct_count >= min_count and duplicate_share >= _MIN_NAMED_DUPLICATE_SHARE else 0


def _count_unnamed_entities(
    counter: CardinalityCounter, candidate: KeyColumn, groupings: Sequence[EncodedGrouping]
) -> int:
    """Return the distinct count of `candidate`, or 0 unless it is a repeated key that determines one of `groupings`.

    The cheapest conditions are tested first.
    """
    table = counter.table
    sql = candidate.sql
    if candidate.is_number and table.has_rows(f"{sql} <> floor({sql})"):
        return 0
    if not counter.exceeds_count(candidate.cell, _MIN_UNNAMED_ENTITIES):
        return 0
    distinct_count, duplicate_share = _measure_repetition(table, sql)
    if duplicate_share < _MIN_UNNAMED_DUPLICATE_SHARE:
        return 0
    group_columns = [grouping.column for grouping in groupings]
    mixed_flags = [f"min({column}) <> max({column}) AS mixed_{column}" for column in group_columns]
    by_value = table.filter_rows(f"{sql} IS NOT NULL").build_select(f"{sql} AS v", "count(*) AS n", *mixed_flags)
    aggregates = ["sum(n)", build_count_sql("n > 1"), "max(n)", "min(v)", "max(v)"]
    aggregates += ["0" if candidate.is_number else build_count_sql("NOT fc_matches(v, '[0-9]')")]
    aggregates += [build_count_sql(f"mixed_{column}") for column in group_columns]
    statistics = Relation(table.engine, f"({by_value} GROUP BY 1)").fetch_aggregates(aggregates)
    row_count, repeated_count, max_frequency, min_value, max_value, word_count, *mixed_counts = statistics
    if candidate.is_number:
        is_key = distinct_count > _MAX_CATEGORY_CARDINALITY and (
            max_value - min_value < 3 * distinct_count or min_value >= 1e4
        )
    else:
        is_key = distinct_count > (_MAX_CATEGORY_CARDINALITY if word_count else _MIN_UNNAMED_ENTITIES)
    is_constant = any(
        _is_grouping_constant(grouping, mixed_count, repeated_count)
        for grouping, mixed_count in zip(groupings, mixed_counts, strict=True)
    )
    return distinct_count if is_key and is_constant and max_frequency < row_count / 4 else 0


def _measure_repetition(table: Relation, sql: str) -> tuple[int, float]:
    """Return the distinct count of `sql`, and its share of duplicates among all rows or among frauds, if higher."""
    engine = table.engine
    encoded = with_entity_codes(table.derive_columns({"entity": sql}))
    hashes = engine.materialize_query(encoded.build_select(f"{ENTITY_CODE} AS v", "CAST(y AS TINYINT) AS k"))
    aggregates = ["count(*)", build_count_sql("k = 1")]
    row_count, fraud_count = Relation(engine, hashes).fetch_aggregates(aggregates, "v IS NOT NULL")
    duplicate_count = engine.count_duplicates(hashes, "v")
    fraud_duplicate_count = engine.count_duplicates(f"(SELECT v FROM {hashes} WHERE k = 1)", "v")
    engine.release_relation(hashes)
    duplicate_share = max(duplicate_count / max(row_count, 1), fraud_duplicate_count / max(fraud_count, 100))
    return row_count - duplicate_count, duplicate_share


def _is_grouping_constant(grouping: EncodedGrouping, mixed_count: int, repeated_count: int) -> bool:
    """Return whether `mixed_count` is far below its expectation if keys were independent of `grouping`.

    `repeated_count` keys have several rows, and `mixed_count` of those occur in several groups.
    """
    sizes = [sum(counts) for counts in grouping.group_counts.audited.values()]
    expected_count = repeated_count * (1 - sum(size**2 for size in sizes) / sum(sizes) ** 2)
    return expected_count >= 10 and mixed_count <= _MAX_MIXED_RATIO * expected_count
