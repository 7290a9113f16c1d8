"""Translates a spec's SQL into SQL that has the same semantics on every engine.

Only allow-listed expressions are translated, so a spec cannot read files, access the network or execute code.
Numbers are doubles, times are seconds since 1970, and text comparison ignores case and outer whitespace.
With a timezone, times are wall-clock times in that zone, but differences, comparisons and windows use Unix times.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlglot import exp

from faircatch.data.features import functions
from faircatch.data.features.typed_sql import TypedSql, ValueType
from faircatch.data.parsing.columns import Column, ColumnReader
from faircatch.errors import SpecError
from faircatch.spec.times import DAY, convert_to_local_time, convert_to_unix_time
from faircatch.sql.expressions import (
    build_normalise_sql,
    build_trim_sql,
    convert_local_to_utc,
    convert_utc_to_local,
    format_literal,
)
from faircatch.utils.formatting import normalise_text, quote_value

_MAX_SQL_LENGTH = 500_000
type _SqlByNodeClass = dict[type[exp.Expr], str]
_COMPARISONS: _SqlByNodeClass = {exp.EQ: "=", exp.NEQ: "<>", exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<="}
_COMPARISONS |= {exp.NullSafeEQ: "IS NOT DISTINCT FROM", exp.NullSafeNEQ: "IS DISTINCT FROM"}
_VARIADIC_FUNCTIONS = {exp.Coalesce: "coalesce", exp.Greatest: "greatest", exp.Least: "least"}
_AGGREGATES: _SqlByNodeClass = {exp.Count: "count", exp.Sum: "sum", exp.Avg: "avg", exp.Min: "min", exp.Max: "max"}
_AGGREGATES |= {exp.Stddev: "stddev_samp", exp.StddevSamp: "stddev_samp"}
_QUOTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.][0-9]+)?")
_FRAME_EXAMPLE = "RANGE BETWEEN 24 PRECEDING AND 1 PRECEDING (with INTERVAL 1 DAY and INTERVAL 1 SECOND for dates)"


class Translator:
    """Translates and type-checks the expressions of `owner`, the feature or rule that error messages name.

    `features` are the features that an expression may reference, by normalised name. Windows are allowed only if
    `time_column` is not None. With `is_local`, times are in data.timezone even if a model was trained in another zone.
    """

    def __init__(
        self,
        reader: ColumnReader,
        owner: str,
        features: Mapping[str, TypedSql | None] | None = None,
        time_column: str | None = None,
        *,
        is_local: bool = False,
    ) -> None:
        self._reader = reader
        self._owner = owner
        self._features = features or {}
        self._time_column = time_column
        self._translations: dict[int, TypedSql] = {}
        self._instants: dict[int, str] = {}
        self._read_time: Callable[[str, str], Column] = reader.read_local_time if is_local else reader.read_time
        timezone = reader.inference.data.timezone if is_local else reader.feature_timezone
        self._timezone = None if timezone == "UTC" else timezone

    def translate_node(self, node: exp.Expr) -> TypedSql:
        """Return the SQL and the inferred type of `node`. The result is cached per node."""
        node = node.unnest()
        if id(node) not in self._translations:
            sql, actual_type = self._dispatch_node(node)
            if len(sql) > _MAX_SQL_LENGTH:
                raise self._build_error("it nests too deeply. Split it into features")
            self._translations[id(node)] = TypedSql(f"({sql})" if not sql.isidentifier() else sql, actual_type)
        return self._translations[id(node)]

    def translate_number(self, node: exp.Expr) -> str:
        """Return SQL for `node` coerced to a number."""
        return self.translate_as(node, "number")

    def translate_condition(self, node: exp.Expr) -> str:
        """Return SQL for `node` coerced to a boolean."""
        return self.translate_as(node, "condition")

    def translate_as(self, node: exp.Expr, expected_type: ValueType) -> str:
        """Return SQL for `node` coerced to `expected_type`. Raise SpecError if there is no such coercion."""
        node = node.unnest()
        if expected_type == "instant":
            return self._translate_instant(node)
        if column := self._get_source_column(node):
            if expected_type == "text":
                return build_trim_sql(self._reader.read_text(column, self._owner).sql)
            if expected_type == "time":
                return self._read_time(column, self._owner).sql
            if self._reader.infer_kind(column, self._owner) != "time":
                number = self._reader.read_number(column, self._owner).sql
                return f"({number} <> 0)" if expected_type == "condition" else number
        if expected_type == "time" and node.is_string:
            return format_literal(convert_to_local_time(self._parse_unix_time(node.name), self._timezone))
        if expected_type == "number" and _is_quoted_number(node):
            return format_literal(float(node.name))
        sql, actual_type = self.translate_node(node)
        if actual_type == "null":
            sql_type = {"text": "VARCHAR", "condition": "BOOLEAN"}.get(expected_type, "DOUBLE")
            return f"CAST(NULL AS {sql_type})"
        if actual_type == expected_type or (actual_type, expected_type) == ("time", "number"):
            return sql
        if (actual_type, expected_type) == ("condition", "number"):
            return f"CAST({sql} AS DOUBLE)"
        if (actual_type, expected_type) == ("number", "condition"):
            return f"({sql} <> 0)"
        raise self._build_error(
            f"{quote_value(node.sql('duckdb'))} has type {actual_type} where {expected_type} is required"
        )

    def _translate_instant(self, node: exp.Expr) -> str:
        """Return SQL for the time `node` as a Unix time."""
        if self._timezone is None:
            return self.translate_as(node, "time")
        if column := self._get_source_column(node):
            return str(self._read_time(column, self._owner).instant)
        if node.is_string:
            return format_literal(self._parse_unix_time(node.name))
        local_time = self.translate_as(node, "time")
        return self._instants.get(id(node)) or convert_local_to_utc(local_time, self._timezone)

    def _translate_operand(self, node: exp.Expr) -> str:
        """Return SQL for `node` as a number, which for a time is its Unix time."""
        number = self.translate_number(node)
        if self._timezone and self.translate_node(node).type == "time":
            return self.translate_as(node, "instant")
        return number

    def _localise_instant(self, node: exp.Expr, instant: str) -> str:
        """Return SQL for the wall-clock time at `instant`, which is recorded as the Unix time of `node`."""
        if self._timezone is None:
            return instant
        self._instants[id(node)] = f"({instant})"
        return convert_utc_to_local(f"({instant})", self._timezone)

    def _dispatch_node(self, node: exp.Expr) -> tuple[str, ValueType]:
        """Return the SQL and type of `node` from the handler for its class. Raise SpecError if it has none."""
        handlers: list[tuple[Any, Callable[[Any], tuple[str, ValueType]]]] = [
            (exp.Column, self._translate_column),
            (exp.Literal | exp.Boolean | exp.Null | exp.Interval, self._translate_constant),
            (exp.Add | exp.Sub, self._translate_additive),
            (exp.And | exp.Or | exp.Not | exp.Is, self._translate_logical),
            ((*_COMPARISONS, exp.In, exp.Between, exp.Nullif), self._translate_comparison),
            (exp.Case | exp.If, self._translate_case),
            (exp.Cast, self._translate_cast),
            (exp.Window, self._translate_window),
        ]
        for node_classes, handler in handlers:
            if isinstance(node, node_classes):
                return handler(node)
        node_class = type(node)
        if node_class in _VARIADIC_FUNCTIONS:
            common_type, arguments = self._unify_types([node.this, *node.expressions])
            argument_list = ", ".join(arguments if len(arguments) > 1 else arguments * 2)
            return f"{_VARIADIC_FUNCTIONS[node_class]}({argument_list})", common_type
        if translation := functions.translate_function(node, self.translate_as, self._build_error):
            return translation
        if node_class in _AGGREGATES:
            raise self._build_error(f"{node.key} needs a window: OVER (PARTITION BY … ORDER BY … {_FRAME_EXAMPLE})")
        raise self._build_error(
            f"{quote_value(node.sql('duckdb'))} is not allowed. The allowed functions are {functions.ALLOWED_FUNCTIONS}"
        )

    def _get_source_column(self, node: exp.Expr) -> str | None:
        """Return the name of the source column that `node` references, or None for a feature or another expression."""
        if isinstance(node, exp.Column) and (
            node.name in self._reader.names or normalise_text(node.name) not in self._features
        ):
            return node.name
        return None

    def _translate_column(self, node: exp.Column) -> tuple[str, ValueType]:
        if self._get_source_column(node) is None:
            feature = self._features[normalise_text(node.name)]
            if feature is None:
                raise self._build_error(
                    f"it references {quote_value(node.name)}, whose codes are learnt. Declare its categories"
                )
            return feature
        if self._reader.infer_kind(node.name, self._owner) == "time":
            return self._read_time(node.name, self._owner).sql, "time"
        column = self._reader.read_inferred(node.name, self._owner)
        if column.kind == "text":
            return build_trim_sql(column.sql), "text"
        return column.sql, _to_value_type(column.kind)

    def _translate_constant(self, node: exp.Expr) -> tuple[str, ValueType]:
        if isinstance(node, exp.Null):
            return "NULL", "null"
        if isinstance(node, exp.Boolean):
            return str(node.this).lower(), "condition"
        if isinstance(node, exp.Interval):
            return format_literal(functions.parse_interval_seconds(node, self._build_error)), "number"
        if node.is_string:
            return format_literal(node.name), "text"
        return format_literal(functions.parse_constant(node, self._build_error)), "number"

    def _translate_additive(self, node: exp.Add | exp.Sub) -> tuple[str, ValueType]:
        operands = [node.left.unnest(), node.right.unnest()]
        operator = " + " if isinstance(node, exp.Add) else " - "
        sql = operator.join(map(self._translate_operand, operands))
        is_time = [self.translate_node(operand).type == "time" for operand in operands]
        if is_time.count(True) != 1:
            return sql, "number"
        if not isinstance(operands[is_time.index(False)], exp.Interval):
            raise self._build_error("offset a date by an interval, as in INTERVAL 1 DAY, not by a bare number")
        return self._localise_instant(node, sql), "time"

    def _translate_logical(self, node: exp.Expr) -> tuple[str, ValueType]:
        if isinstance(node, exp.Not):
            return f"NOT {self.translate_condition(node.this)}", "condition"
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            sql = f"{self.translate_node(node.this).sql} IS NULL"
        else:
            left = self.translate_condition(node.this)
            right = self.translate_condition(node.expression)
            if not isinstance(node, exp.Is):
                return f"{left} {node.key.upper()} {right}", "condition"
            sql = f"{left} IS NOT DISTINCT FROM {right}"
        return f"NOT ({sql})" if node.args.get("negate") else sql, "condition"

    def _translate_comparison(self, node: exp.Expr) -> tuple[str, ValueType]:
        if isinstance(node, exp.In | exp.EQ | exp.NEQ):
            _quote_long_codes(node)
        if isinstance(node, exp.In):
            if not node.expressions:
                raise self._build_error("IN needs a list in parentheses")
            value, *candidates = self._translate_comparands([node.this, *node.expressions])
            return f"{value} IN ({', '.join(candidates)})", "condition"
        if isinstance(node, exp.Between):
            if node.args.get("symmetric"):
                raise self._build_error("write BETWEEN with the lower bound first, without SYMMETRIC")
            value, low, high = self._translate_comparands([node.this, node.args["low"], node.args["high"]])
            return f"{value} BETWEEN {low} AND {high}", "condition"
        left, right = self._translate_comparands([node.this, node.expression])
        if isinstance(node, exp.Nullif):
            sql, value_type = self.translate_node(node.this)
            return f"CASE WHEN {left} = {right} THEN NULL ELSE {sql} END", value_type
        return f"{left} {_COMPARISONS[type(node)]} {right}", "condition"

    def _translate_case(self, node: exp.Case | exp.If) -> tuple[str, ValueType]:
        if isinstance(node, exp.Case):
            branches = node.args["ifs"]
            operand = node.this
            default = node.args.get("default")
        else:
            branches = [node]
            operand = None
            default = node.args.get("false")
        result_nodes = [*(branch.args["true"] for branch in branches), *filter(None, [default])]
        common_type, results = self._unify_types(result_nodes)
        if operand:
            conditions = [" = ".join(self._translate_comparands([operand, branch.this])) for branch in branches]
        else:
            conditions = [self.translate_condition(branch.this) for branch in branches]
        when_clauses = " ".join(
            f"WHEN {condition} THEN {result}" for condition, result in zip(conditions, results, strict=False)
        )
        else_clause = f" ELSE {results[-1]}" if default else ""
        return f"CASE {when_clauses}{else_clause} END", common_type

    def _translate_cast(self, node: exp.Cast) -> tuple[str, ValueType]:
        target_type = node.to.this
        if target_type in exp.DataType.TEXT_TYPES:
            return self.translate_as(node.this, "text"), "text"
        if target_type == exp.DType.BOOLEAN:
            return self.translate_condition(node.this), "condition"
        if target_type == exp.DType.DATE:
            return functions.build_truncation_sql(self.translate_as(node.this, "time"), DAY), "time"
        if target_type in exp.DataType.TEMPORAL_TYPES - {exp.DType.TIME, exp.DType.TIMETZ}:
            return self.translate_as(node.this, "time"), "time"
        if target_type in exp.DataType.INTEGER_TYPES:
            return f"round({self.translate_number(node.this)})", "number"
        if target_type in exp.DataType.FLOAT_TYPES:
            return self.translate_number(node.this), "number"
        raise self._build_error(f"it cannot cast to {node.to.sql('duckdb')}. Use DOUBLE, INTEGER, VARCHAR or DATE")

    def _translate_window(self, node: exp.Window) -> tuple[str, ValueType]:
        if self._time_column is None:
            raise self._build_error("only features may use windows")
        order = node.args["order"].expressions if node.args.get("order") else []
        is_ascending = len(order) == 1 and isinstance(order[0].this, exp.Column) and not order[0].args.get("desc")
        if not is_ascending or normalise_text(order[0].this.name) != normalise_text(self._time_column):
            raise self._build_error(
                f"a window must be ORDER BY {self._time_column or 'the time column'}, ascending, with no other sort key"
            )
        time = self.translate_node(order[0].this)
        frame = self._translate_frame(node.args.get("spec"), time.type)
        keys = [self._translate_partition_key(key) for key in node.args.get("partition_by") or []]
        aggregate, value_type = self._translate_aggregate(node.this)
        partition = f"PARTITION BY {', '.join(keys)} " if keys else ""
        # Rows with a NULL key or time have no known history, and must not aggregate one another.
        has_key_and_time = " AND ".join(f"{column} IS NOT NULL" for column in [*keys, time.sql])
        window = f"{aggregate} OVER ({partition}ORDER BY {self._translate_operand(order[0].this)} {frame})"
        sql = f"CASE WHEN {has_key_and_time} THEN CAST({window} AS DOUBLE) END"
        return self._localise_instant(node, sql) if value_type == "time" else sql, value_type

    def _translate_frame(self, frame: exp.WindowSpec | None, time_type: ValueType) -> str:
        """Return SQL for `frame`, which must end before the current row's time. `time_type` is that of ORDER BY."""
        args = frame.args if frame else {}
        keywords = [str(args.get(name)).lower() for name in ("kind", "start_side", "end_side")]
        if keywords != ["range", "preceding", "preceding"] or args.get("exclude") or isinstance(args["end"], str):
            raise self._build_error(f"a window may include strictly earlier times only. Use {_FRAME_EXAMPLE}")
        offsets = []
        for bound in (args["start"], args["end"]):
            if isinstance(bound, str):
                offsets.append(float("inf"))
            elif isinstance(bound, exp.Interval) != (time_type == "time"):
                raise self._build_error(f"bounds are intervals for dates and numbers otherwise, as in {_FRAME_EXAMPLE}")
            else:
                parse_bound = functions.parse_interval_seconds if time_type == "time" else functions.parse_constant
                offsets.append(parse_bound(bound, self._build_error))
        if not offsets[0] >= offsets[1] >= 1e-6:
            raise self._build_error(f"a window may include strictly earlier times only. Use {_FRAME_EXAMPLE}")
        if time_type != "time":
            resolution = self._estimate_time_resolution()
            offsets = [max(offset, resolution) for offset in offsets]
        start, end = (
            "UNBOUNDED" if offset == float("inf") else format_literal(offset).strip("()") for offset in offsets
        )
        return f"RANGE BETWEEN {start} PRECEDING AND {end} PRECEDING"

    def _estimate_time_resolution(self) -> float:
        """Return the smallest offset that changes a numeric time. For Unix nanoseconds as doubles it exceeds 1."""
        inference = self._reader.inference
        cell = f"c{self._reader.names.get_index(str(self._time_column))}"
        query = f"SELECT max(abs(TRY_CAST({cell} AS DOUBLE))) FROM {inference.head}"
        ((magnitude,),) = inference.engine.fetch_rows(query)
        return math.ulp(2 * magnitude) if magnitude and math.isfinite(magnitude) else 0.0

    def _translate_partition_key(self, node: exp.Expr) -> str:
        column = self._get_source_column(node)
        return self._reader.read_key(column, self._owner) if column else self._translate_comparands([node])[0]

    def _translate_aggregate(self, node: exp.Expr) -> tuple[str, ValueType]:
        row_filter = "true"
        if isinstance(node, exp.Filter):
            row_filter = self.translate_condition(node.expression.this)
            node = node.this
        if type(node) not in _AGGREGATES or isinstance(node.this, exp.Distinct) or len([*node.iter_expressions()]) > 1:
            raise self._build_error("a window takes count, sum, avg, min, max or stddev, without DISTINCT")
        if node.find(exp.Window):
            raise self._build_error("windows cannot be nested. Define the inner window as a feature")
        name = _AGGREGATES[type(node)]
        if node.this is None or isinstance(node.this, exp.Star):
            return f"count(CASE WHEN {row_filter} THEN 1 END)", "number"
        sql = self.translate_node(node.this).sql if name == "count" else self._translate_operand(node.this)
        is_time = name in ("min", "max", "avg") and self.translate_node(node.this).type == "time"
        return f"{name}(CASE WHEN {row_filter} THEN {sql} END)", "time" if is_time else "number"

    def _unify_types(self, nodes: Sequence[exp.Expr]) -> tuple[ValueType, list[str]]:
        """Return the common type of `nodes`, and SQL for each node coerced to that type.

        A literal determines the type of a column: `code = '007'` parses it as text, and `code = 7` as a number.
        Among numbers, '1000' is coerced to a number, since as text it would sort below 200.
        """
        nodes = [node.unnest() for node in nodes]
        other_nodes = [node for node in nodes if not _is_quoted_number(node)]
        if len(other_nodes) < len(nodes) and {self._infer_type(node) for node in other_nodes} - {"null"} == {"number"}:
            return "number", [self.translate_number(node) for node in nodes]
        fixed_types = {self.translate_node(node).type for node in nodes if not self._get_source_column(node)} - {"null"}
        column_types = {self._infer_type(node) for node in nodes if self._get_source_column(node)}
        candidate_types = column_types if "time" in column_types else fixed_types or column_types
        precedence: list[ValueType] = ["time", "text", "number", "condition"]
        common_type: ValueType = next((candidate for candidate in precedence if candidate in candidate_types), "number")
        if common_type == "condition" and column_types:
            common_type = "number"
        if not fixed_types and column_types == {"text", "number"}:
            common_type = "number"
        return common_type, [self.translate_as(node, common_type) for node in nodes]

    def _infer_type(self, node: exp.Expr) -> ValueType:
        """Return the type of `node`. Unlike `translate_node`, this does not register a source column for parsing."""
        name = self._get_source_column(node)
        return _to_value_type(self._reader.infer_kind(name, self._owner)) if name else self.translate_node(node).type

    def _translate_comparands(self, nodes: Sequence[exp.Expr]) -> list[str]:
        """Return SQL for `nodes` in a common type for comparison, with text normalised and times as Unix times."""
        common_type, operands = self._unify_types(nodes)
        if common_type == "time":
            return [self._translate_compared_time(node) for node in nodes]
        if common_type != "text":
            return operands
        return [
            format_literal(normalise_text(node.name)) if node.is_string else build_normalise_sql(operand)
            for node, operand in zip(nodes, operands, strict=True)
        ]

    def _translate_compared_time(self, node: exp.Expr) -> str:
        """Return SQL for the Unix time of `node`. An infinite time, which is NULL elsewhere, remains comparable."""
        instant = self.translate_as(node, "instant")
        column = self._get_source_column(node.unnest())
        infinity = column and self._reader.read_time_infinity(column)
        return f"coalesce({instant}, {infinity})" if infinity else instant

    def _parse_unix_time(self, text: str) -> float:
        try:
            timestamp = datetime.fromisoformat(text.strip())
        except ValueError:
            raise self._build_error(f"write the date {quote_value(text)} as 2025-03-31 or 2025-03-31 14:00") from None
        return convert_to_unix_time(timestamp, self._timezone)

    def _build_error(self, problem: str) -> SpecError:
        return SpecError(f"{self._owner[0].upper()}{self._owner[1:]}: {problem}.")


def _is_quoted_number(node: exp.Expr) -> bool:
    return node.is_string and _QUOTED_NUMBER.fullmatch(node.name) is not None


def _quote_long_codes(comparison: exp.Expr) -> None:
    """Convert the integer literals of `comparison` to strings if it compares a column with one of over 15 digits.

    As doubles, card numbers that differ in their last digits would be equal.
    """
    operands = [operand.unnest() for operand in comparison.iter_expressions()]
    literals = [operand for operand in operands if isinstance(operand, exp.Literal) and operand.name.isdecimal()]
    has_long_literal = any(len(literal.name) > 15 for literal in literals)
    if has_long_literal and any(isinstance(operand, exp.Column) for operand in operands):
        for literal in literals:
            literal.set("is_string", True)


def _to_value_type(kind: str) -> ValueType:
    """Return the expression type for the column `kind`. A boolean column is a number."""
    if kind == "text":
        return "text"
    return "time" if kind == "time" else "number"
