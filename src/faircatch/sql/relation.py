"""A SQL relation with lazily derived columns, and aggregate queries over it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from faircatch.sql.derived_column import Expression
from faircatch.sql.engine import BatchStep, Engine, Row

ROW_HASH = "row_hash"
# Columns that identify entities, from the fastest GROUP BY key to the slowest.
ENTITY_HASH = "entity_hash"
ENTITY_CODE = "entity_code"
ENTITY = "entity"
_HEAD_ROW_COUNT = 20_000

type Layer = Mapping[str, str]


@dataclass(frozen=True)
class Relation:
    """The `stored` relation with its `columns`, and `layers` of derived columns.

    A derived column is computed only by the queries that read it. Each layer may read the preceding layers.
    """

    engine: Engine
    stored: str
    columns: tuple[str, ...] = ()
    layers: tuple[Mapping[str, Expression], ...] = ()

    @property
    def sql(self) -> str:
        relation = self.stored
        for layer in self.layers:
            derived = ", ".join(f"{expression.sql} AS {name}" for name, expression in layer.items())
            relation = f"(SELECT *, {derived} FROM {relation})"
        return relation

    def filter_rows(self, condition: str) -> Relation:
        """Return the rows that satisfy `condition`. Columns that it does not read are derived after the filter."""
        if condition == "true":
            return self
        window_names = (name for layer in self.layers for name, expression in layer.items() if expression.is_window)
        filter_input = self.prune_columns(condition, *window_names)  # Window functions need the unfiltered rows.
        input_names = set(filter_input.names)
        remaining_layers = ({name: layer[name] for name in layer if name not in input_names} for layer in self.layers)
        filtered = Relation(self.engine, f"(SELECT * FROM {filter_input.sql} WHERE {condition})", filter_input.names)
        return filtered._with_layers(*remaining_layers)

    def prune_columns(self, *expressions: str) -> Relation:
        """Return the relation with only the derived columns that `expressions` need, to speed up query planning."""
        required_names = {name for sql in expressions for name in Expression(sql).names}
        layers = []
        for layer in reversed(self.layers):
            required = {name: expression for name, expression in layer.items() if name.lower() in required_names}
            required_names.update(*(expression.names for expression in required.values()))
            layers.append(required)
        return self._with_layers(*reversed(layers))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.columns, *(name for layer in self.layers for name in layer))

    def has_column(self, column: str) -> bool:
        return column in self.names

    @property
    def entity_column(self) -> str:
        """The name of the entity identifier column that is the fastest GROUP BY key."""
        return next(filter(self.has_column, (ENTITY_HASH, ENTITY_CODE)), ENTITY)

    @property
    def first_rows(self) -> Relation:
        """An arbitrary subset of at most `_HEAD_ROW_COUNT` rows, which bounds a count from below without a scan."""
        return Relation(self.engine, f"(SELECT * FROM {self.sql} LIMIT {_HEAD_ROW_COUNT})", self.names)

    def has_rows(self, condition: str = "true") -> bool:
        """Return whether any row satisfies `condition`. The scan stops at the first match."""
        return bool(self.engine.fetch_rows(f"{self.filter_rows(condition).build_select('1')} LIMIT 1"))

    def count_distinct(self, column: str, exact_up_to: float) -> int:
        """Return the number of distinct values of `column`. A result above `exact_up_to` is only a lower bound."""
        aggregates = [f"count(DISTINCT {column})"]
        (head_count,) = self.prune_columns(column).first_rows.fetch_aggregates(aggregates)
        return int(head_count if head_count > exact_up_to else self.fetch_aggregates(aggregates)[0])

    def derive_columns(self, *layers: Layer) -> Relation:
        """Return the relation with `layers` appended. Each maps new column names to SQL."""
        new_layers = ({name: Expression(sql) for name, sql in layer.items()} for layer in layers)
        return self._with_layers(*self.layers, *new_layers)

    def transform_column(self, column: str, build_sql: Callable[[str], str]) -> Relation:
        """Return the relation with the derived `column` replaced by `build_sql` of a name for its previous value."""
        original = f"{column}_original"
        layers = []
        for layer in self.layers:
            layers.append({original if name == column else name: expression for name, expression in layer.items()})
            if column in layer:
                layers.append({column: Expression(build_sql(original))})
        return self._with_layers(*layers)

    def _with_layers(self, *layers: Mapping[str, Expression]) -> Relation:
        return replace(self, layers=tuple(layer for layer in layers if layer))

    def materialize_rows(self, where: str = "true") -> Relation:
        """Return a stored copy of the rows that satisfy `where`, so that later queries do not rescan the source."""
        return replace(self, stored=self.engine.materialize_query(self.filter_rows(where).build_select(*self.columns)))

    def materialize_numbered(self) -> Relation:
        """Return a stored copy of all rows with a `position` column that increases in input order."""
        stored = self.engine.materialize_numbered(self.build_select(*self.columns))
        return replace(self, stored=stored, columns=(*self.columns, "position"))

    def materialize_and_release(self, where: str = "true") -> Relation:
        """Return a stored copy of the rows that satisfy `where`, and release this materialized relation."""
        materialized = self.materialize_rows(where)
        self.engine.release_relation(self.stored)
        return materialized

    def materialize_derived(self) -> Relation:
        """Return a stored copy that includes the derived columns, so that windows run once and before any filter."""
        return replace(replace(self, columns=self.names).materialize_and_release(), layers=())

    def apply_step(self, step: BatchStep, codes: Collection[str] = ()) -> Relation:
        """Return the relation with the outputs of `step` added.

        The same scan stores the derived integer columns `codes`, which many later queries read.
        """
        carried = {f"stored_{name}": f"CAST({name} AS SMALLINT)" for name in codes}
        stored = self.engine.extend_relation(
            self.stored,
            self.columns,
            self.derive_columns(carried).prune_columns(*carried, *step.inputs.values()).sql,
            list(carried),
            step,
        )
        stored_codes = {name: Expression(f"CAST(stored_{name} AS INTEGER)") for name in codes}
        layers = tuple({name: stored_codes.get(name, layer[name]) for name in layer} for layer in self.layers)
        return Relation(self.engine, stored, (*self.columns, *carried, *step.outputs), layers)

    def build_select(self, *expressions: str) -> str:
        """Return a SELECT statement for `expressions` that derives only the columns that they read."""
        return f"SELECT {', '.join(expressions)} FROM {self.prune_columns(*expressions).sql}"

    def fetch_aggregates(self, aggregates: Sequence[str], where: str = "true") -> Row:
        """Return the values of `aggregates` over the rows that satisfy `where`."""
        return self.engine.fetch_rows(self.filter_rows(where).build_select(*aggregates))[0]

    def fetch_grouped(self, keys: Sequence[str], aggregates: Sequence[str], where: str = "true") -> list[Row]:
        """Return the `keys` and `aggregates` of each group, over the rows that satisfy `where`."""
        return self.engine.fetch_rows(
            f"{self.filter_rows(where).build_select(*keys, *aggregates)} GROUP BY {format_ordinals(len(keys))}"
        )

    def fetch_grouping_sets(
        self,
        key_sets: Sequence[Sequence[str]],
        common: Sequence[str],
        sums: Sequence[str],
        *,
        maxima: Sequence[str] = (),
        max_rows: int | None = None,
    ) -> list[list[Row]]:
        """Return, for each of `key_sets`, rows of its keys, the `common` keys, `sums` and `maxima`, from one scan.

        `sums` must be additive across groups. At most `max_rows` rows are returned in total, so a result of that size
        may be truncated.
        """
        keys = list(dict.fromkeys([*common, *(key for key_set in key_sets for key in key_set)]))
        aliases = [f"key_{index}" for index in range(len(keys))]
        projections = [f"{key} AS {alias}" for key, alias in zip(keys, aliases, strict=True)]
        projections += [f"{total} AS sum_{index}" for index, total in enumerate([*sums, *maxima])]
        cube = f"{self.build_select(*projections)} GROUP BY {format_ordinals(len(keys))}"
        # A boolean mask over `keys` identifies a grouping set. SQL's grouping() gives each result row the same mask.
        masks = [tuple(key in common or key in key_set for key in keys) for key_set in key_sets]
        grouping_sets = ", ".join(f"({', '.join(compress(aliases, mask))})" for mask in dict.fromkeys(masks))
        outputs = [*aliases, *(f"sum(sum_{index})" for index in range(len(sums)))]
        outputs += [f"max(sum_{len(sums) + index})" for index in range(len(maxima))]
        flags = [f"grouping({alias}) = 0" for alias in aliases]
        query = f"SELECT {', '.join(outputs + flags)} FROM ({cube}) GROUP BY GROUPING SETS ({grouping_sets})"
        rows_by_mask = defaultdict(list)
        for row in self.engine.fetch_rows(f"{query} LIMIT {max_rows}" if max_rows else query):
            rows_by_mask[row[len(outputs) :]].append(row)
        results = []
        for key_set, mask in zip(key_sets, masks, strict=True):
            column_indexes = [*map(keys.index, (*key_set, *common)), *range(len(keys), len(outputs))]
            results.append([tuple(row[index] for index in column_indexes) for row in rows_by_mask[mask]])
        return results


def concatenate_relations(relations: Sequence[Relation]) -> Relation:
    """Return the rows of all `relations`, with the columns that they have in common."""
    first = relations[0]
    names = [name for name in first.names if all(relation.has_column(name) for relation in relations)]
    names = [name for name in names if name not in (ENTITY_HASH, ENTITY_CODE)]
    queries = (
        relation.build_select(*(f"{relation.entity_column} AS {name}" if name == ENTITY else name for name in names))
        for relation in relations
    )
    return Relation(first.engine, f"({' UNION ALL '.join(queries)})", tuple(names))


def format_ordinals(key_count: int) -> str:
    """Return the GROUP BY ordinals "1, 2, …" of the first `key_count` columns."""
    return ", ".join(str(index + 1) for index in range(key_count))
