"""Parses a spec's SQL, traces each feature to its source columns, and enforces the exclusions.

SQLGlot is imported lazily, since features that are plain columns do not need it.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from faircatch.errors import SpecError
from faircatch.spec.model import Spec
from faircatch.spec.names import JOIN_ADVICE, ColumnIndex, quote_name
from faircatch.utils.formatting import format_list, normalise_text, quote_value

if TYPE_CHECKING:
    from sqlglot import exp

MAX_EXPRESSION_LENGTH = 10_000
MAX_EXPRESSION_DEPTH = 100
MAX_DEPENDENCY_DEPTH = 20
_EXCLUSION_DESCRIPTIONS = {
    "label": "the label",
    "score": "the output of the model under audit",
    "weight": "the rows' weight",
    "grouping": "a grouping",
    "leak": "excluded as a leak",
    "identifier": "an identifier",
    "unusable": "excluded",
}

logging.getLogger("sqlglot").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Lineage:
    """A feature's parsed expression and its source columns.

    Attributes:
        tree: The syntax tree, or None if the feature has no SQL and so is the column of its name.
        values: The columns whose values the feature reads, each with the path of intermediate features.
        keys: The columns that partition its windows.
        dependencies: The features that it references directly.
        depth: The length of its longest chain of dependencies.
    """

    name: str
    sql: str
    tree: exp.Expr | None
    values: Mapping[str, tuple[str, ...]]
    keys: tuple[str, ...]
    dependencies: tuple[str, ...]
    depth: int

    @property
    def sources(self) -> list[str]:
        """The distinct columns in `values` and `keys`."""
        return list(dict.fromkeys([*self.values, *self.keys]))

    @property
    def column(self) -> str | None:
        """The source column if the expression is a bare column reference, and otherwise None."""
        if self.tree is None:
            return self.name
        from sqlglot import exp

        return next(iter(self.values)) if isinstance(self.tree.unnest(), exp.Column) and not self.dependencies else None

    @property
    def windows(self) -> list[exp.Window]:
        """The window function calls in the expression."""
        if self.tree is None:
            return []
        from sqlglot import exp

        return list(self.tree.find_all(exp.Window))

    @property
    def has_window(self) -> bool:
        return bool(self.windows)


def parse_expression(sql: str, owner: str, names: ColumnIndex) -> exp.Expr:
    """Return the syntax tree of the single expression `sql`, or raise SpecError that names `owner`.

    If `sql` is one of `names`, it is that column and needs no quotes.
    """
    import sqlglot
    from sqlglot import exp

    if sql in names:
        return exp.column(sql, quoted=True)
    if len(sql) > MAX_EXPRESSION_LENGTH:
        raise SpecError(f"{owner} is longer than {MAX_EXPRESSION_LENGTH:,} characters. Split it into features.")
    depth_error = SpecError(f"{owner} nests too deeply (limit {MAX_EXPRESSION_DEPTH}). Split it into features.")
    try:
        tree, *extra_statements = sqlglot.Dialect.get_or_raise("duckdb").parse_into(exp.Condition, sql)
    except (RecursionError, sqlglot.errors.SqlglotError) as error:
        if isinstance(error.__cause__ or error, RecursionError):
            raise depth_error from None
        tree = None
        extra_statements = []
    if tree is None or any(extra_statements):
        raise SpecError(
            f"{owner}: {quote_value(sql)} is not one SQL expression. Put column names with special characters in "
            "double quotes and text in single quotes."
        )
    if tree.find(exp.Query, exp.Table, exp.Dot, exp.Columns, exp.Lambda):
        raise SpecError(f"{owner} may not contain subqueries, tables, column patterns or method calls.")
    if any(column.table for column in tree.find_all(exp.Column)):
        raise SpecError(f"{owner}: put a column name that contains a dot in double quotes.")
    if any(node.depth > MAX_EXPRESSION_DEPTH for node in tree.walk()):
        raise depth_error
    return tree


def list_referenced_columns(tree: exp.Expr) -> list[str]:
    """Return the distinct column names in `tree`, in depth-first order."""
    from sqlglot import exp

    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column, bfs=False)))


def trace_lineages(spec: Spec, names: ColumnIndex) -> dict[str, Lineage]:
    """Return the lineage of every feature of `spec`, in order. A column in `names` shadows a feature's name."""
    features = {normalise_text(name): name for name in spec.features}
    lineages: dict[str, Lineage] = {}

    def visit_feature(name: str, path: tuple[str, ...]) -> Lineage:
        if name in path:
            raise SpecError(f"Features have a circular dependency: {' → '.join([*path, name])}.")
        if name not in lineages and len(path) <= MAX_DEPENDENCY_DEPTH:
            lineages[name] = build_lineage(name, (*path, name))
        if name not in lineages or lineages[name].depth > MAX_DEPENDENCY_DEPTH:
            raise SpecError(f"Feature {quote_value(name)} is in a chain of more than {MAX_DEPENDENCY_DEPTH} features.")
        return lineages[name]

    def build_lineage(name: str, path: tuple[str, ...]) -> Lineage:
        sql = spec.features[name].sql
        if sql is None:
            return Lineage(name, name, None, {name: ()}, (), (), 0)
        from sqlglot import exp

        tree = parse_expression(sql, f"Feature {quote_value(name)}", names)
        values: dict[str, tuple[str, ...]] = {}
        keys: list[str] = []
        parents: list[Lineage] = []
        for column in tree.find_all(exp.Column, bfs=False):
            feature = features.get(normalise_text(column.name), name)
            if column.name not in names and feature != name:
                parent = visit_feature(feature, path)
                parents.append(parent)
                inherited = {source: (feature, *feature_path) for source, feature_path in parent.values.items()}
                values = values | inherited | values  # Existing entries keep their order and their paths.
                keys += parent.keys
            elif column.arg_key == "partition_by":
                keys.append(column.name)
            else:
                values[column.name] = ()
        depth = max((parent.depth + 1 for parent in parents), default=0)
        dependencies = tuple(parent.name for parent in parents)
        return Lineage(name, sql or name, tree, values, tuple(dict.fromkeys(keys)), dependencies, depth)

    return {name: visit_feature(name, ()) for name in spec.features}


def find_forbidden_columns(spec: Spec) -> dict[str, str]:
    """Return the exclusion kind of each column that no feature of `spec` may read, by normalised name."""
    forbidden = {normalise_text(name): entry.kind for name, entry in spec.excluded.items() if entry.kind != "replaced"}
    columns_by_kind: dict[str, list[str | None]] = {
        "identifier": [spec.data.entity or None],
        "grouping": list(spec.groups),
        "score": [spec.data.score, spec.data.decision],
        "label": [spec.data.label],
        "weight": [spec.data.weight],
    }
    return forbidden | {
        normalise_text(name): kind for kind, columns in columns_by_kind.items() for name in columns if name
    }


def find_forbidden_reads(lineage: Lineage, forbidden: Mapping[str, str]) -> dict[str, str]:
    """Return the kind of each `forbidden` column that `lineage` reads. An identifier may partition a window."""
    reads = {name: forbidden[normalise_text(name)] for name in lineage.sources if normalise_text(name) in forbidden}
    return {name: kind for name, kind in reads.items() if name in lineage.values or kind != "identifier"}


def enforce_exclusions(
    spec: Spec, lineages: Mapping[str, Lineage], names: ColumnIndex, *, only_label: bool = False
) -> None:
    """Raise SpecError if any of `lineages` violates an exclusion, or DataError if it reads a column not in `names`.

    With `only_label`, the label is the only exclusion that is enforced.
    """
    forbidden = find_forbidden_columns(spec)
    replaced_columns = {normalise_text(name) for name, entry in spec.excluded.items() if entry.kind == "replaced"}
    violations = []
    features_by_missing_column = defaultdict(list)
    for name, lineage in lineages.items():
        for column, kind in find_forbidden_reads(lineage, forbidden).items():
            if kind == "label" or not only_label:
                feature_path = lineage.values.get(column)
                path_text = f" through {format_list(feature_path)}" if feature_path else ""
                description = _EXCLUSION_DESCRIPTIONS[kind]
                violations.append(
                    f"Feature {quote_value(name)} reads {quote_value(column)}{path_text}, which is {description}."
                )
        is_same_column = normalise_text(lineage.column or "") == normalise_text(name)
        if not only_label and normalise_text(name) in forbidden and not violations:
            description = _EXCLUSION_DESCRIPTIONS[forbidden[normalise_text(name)]]
            violations.append(f"Feature {quote_value(name)} has the name of {description}.")
        elif not only_label and normalise_text(name) in replaced_columns and is_same_column:
            violations.append(f"Feature {quote_value(name)} is a column that the spec excludes as replaced.")
        for column in lineage.sources:
            if column not in names:
                features_by_missing_column[column].append(name)
    if violations:
        raise SpecError(" ".join(violations[:5]) + " Remove the feature or change what it reads.")
    for column, feature_names in features_by_missing_column.items():
        other_columns = [quote_value(other) for other in features_by_missing_column if other != column]
        suffix = f" (also absent: {format_list(other_columns)})" if other_columns else ""
        raise names.build_missing_error(column, f"the features {format_list(feature_names, 12)}{suffix}", JOIN_ADVICE)


def build_standalone_sql(name: str, lineages: Mapping[str, Lineage], names: ColumnIndex) -> str:
    """Return the SQL of the feature `name` with its dependencies inlined, or its quoted name if that is too long."""
    lineage = lineages[name]
    if lineage.column:
        return quote_name(names.resolve_name(lineage.column))
    from sqlglot import exp

    assert lineage.tree is not None
    dependency_sql = {
        normalise_text(parent): build_standalone_sql(parent, lineages, names) for parent in set(lineage.dependencies)
    }

    def inline_dependency(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column) and normalise_text(node.name) in dependency_sql:
            return exp.var(dependency_sql[normalise_text(node.name)])
        return node

    sql = lineage.tree.transform(inline_dependency).sql("duckdb")
    return f"({sql})" if len(sql) <= MAX_EXPRESSION_LENGTH else quote_name(name)
