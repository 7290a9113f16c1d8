"""Translates the scalar functions allowed in a spec to SQL that gives the same result on DuckDB and Spark."""

import math
from collections.abc import Callable

from sqlglot import exp

from faircatch.data.features.typed_sql import ValueType
from faircatch.errors import SpecError
from faircatch.spec.times import DAY, HOUR, WEEK
from faircatch.sql.expressions import build_normalise_sql, format_literal

# No value has the type "instant": it requests a time as a Unix time, where "time" requests the wall-clock time.
type ArgumentTranslator = Callable[[exp.Expr, ValueType], str]
type ErrorFactory = Callable[[str], SpecError]

ALLOWED_FUNCTIONS = (
    "abs, sign, floor, ceil, round, sqrt, exp, ln, log10, log2, pow, sin, cos, pi, greatest, least, coalesce, "
    "nullif, if, lower, upper, trim, length, left, right, substr, replace, concat, starts_with, ends_with, "
    "contains, year, quarter, month, day, dayofweek, isodow, hour, minute, epoch, date_diff and date_trunc"
)
_SECONDS_PER_UNIT = {"SECOND": 1, "MINUTE": 60, "HOUR": HOUR, "DAY": DAY, "WEEK": WEEK}
_NUMERIC_FUNCTIONS: dict[type[exp.Expr], str] = {
    exp.Neg: "-{0}",
    exp.Mul: "{0} * {1}",
    exp.Div: "CASE WHEN {1} <> 0 THEN {0} / {1} END",
    exp.IntDiv: "CASE WHEN {1} <> 0 THEN round(({0} - {0} % {1}) / {1}) END",
    exp.Mod: "CASE WHEN {1} <> 0 THEN {0} % {1} END",
    exp.Pow: "power({0}, {1})",
    exp.Abs: "abs({0})",
    exp.Sign: "CAST(sign({0}) AS DOUBLE)",
    exp.Floor: "CAST(floor({0}) AS DOUBLE)",
    exp.Ceil: "CAST(ceil({0}) AS DOUBLE)",
    exp.Sqrt: "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    exp.Ln: "CASE WHEN {0} > 0 THEN ln({0}) END",
    exp.Exp: "exp({0})",
    exp.Sin: "CASE WHEN abs({0}) < 1e300 THEN sin({0}) END",
    exp.Cos: "CASE WHEN abs({0}) < 1e300 THEN cos({0}) END",
    exp.Pi: format_literal(math.pi),
}
_TEXT_FUNCTIONS: dict[type[exp.Expr], tuple[str, ValueType]] = {
    exp.Lower: ("fc_lower({0})", "text"),
    exp.Upper: ("upper({0})", "text"),
    exp.Trim: ("trim({0})", "text"),
    exp.DPipe: ("{0} || {1}", "text"),
    exp.Replace: ("replace({0}, {1}, {2})", "text"),
    exp.Length: ("CAST(length({0}) AS DOUBLE)", "number"),
}
_TEXT_PREDICATES: dict[type[exp.Expr], str] = {
    exp.Like: "{0} LIKE {1}",
    exp.ILike: "{0} LIKE {1}",
    exp.StartsWith: "starts_with({0}, {1})",
    exp.EndsWith: "ends_with({0}, {1})",
    exp.Contains: "contains({0}, {1})",
}
_WEEKDAY_TEMPLATE = "((floor({0} / 86400) + %d) %% 7 + 7) %% 7"
_TIME_PARTS = {
    "year": "year(fc_date({0}))",
    "quarter": "quarter(fc_date({0}))",
    "month": "month(fc_date({0}))",
    "day": "day(fc_date({0}))",
    "dayofweek": _WEEKDAY_TEMPLATE % 4,
    "isodow": _WEEKDAY_TEMPLATE % 3 + " + 1",
    "hour": "(floor({0} / 3600) % 24 + 24) % 24",
    "minute": "(floor({0} / 60) % 60 + 60) % 60",
    "epoch": "{0}",
}
_PART_ALIASES = {"dayofmonth": "day", "dow": "dayofweek", "dayofweekiso": "isodow", "timetounix": "epoch"}


def translate_function(
    node: exp.Expr, translate_as: ArgumentTranslator, build_error: ErrorFactory
) -> tuple[str, ValueType] | None:
    """Return the SQL and type of the function call `node`, or None if the function is not allowed.

    `translate_as` returns SQL for an argument as a given type. `build_error` returns the exception for a problem.
    """
    node_class = type(node)
    arguments = list(node.iter_expressions())

    def format_template(template: str, argument_type: ValueType, wrap_sql: Callable[[str], str] = str) -> str:
        if len(arguments) != sum(f"{{{index}}}" in template for index in range(3)):
            raise build_error(f"{node.sql('duckdb')} has the wrong number of arguments")
        return template.format(*(wrap_sql(translate_as(argument, argument_type)) for argument in arguments))

    if isinstance(node, exp.ConcatWs) or (node_class is exp.Trim and node.args.get("position")):
        return None
    if node_class in _NUMERIC_FUNCTIONS:
        return format_template(_NUMERIC_FUNCTIONS[node_class], "number"), "number"
    if node_class in _TEXT_FUNCTIONS:
        template, result_type = _TEXT_FUNCTIONS[node_class]
        return format_template(template, "text"), result_type
    if node_class in _TEXT_PREDICATES:
        predicate = format_template(_TEXT_PREDICATES[node_class], "text", build_normalise_sql)
        return f"NOT ({predicate})" if node.args.get("negate") else predicate, "condition"
    if isinstance(node, exp.Concat):
        return " || ".join(f"coalesce({translate_as(argument, 'text')}, '')" for argument in arguments), "text"
    if isinstance(node, exp.Round):
        return _translate_round(node, translate_as, build_error), "number"
    if isinstance(node, exp.Log):
        return _translate_log(node, translate_as, build_error), "number"
    if isinstance(node, exp.Left | exp.Right | exp.Substring):
        return _translate_substring(node, translate_as, build_error), "text"
    return _translate_time_function(node, translate_as, build_error)


def parse_constant(node: exp.Expr, build_error: ErrorFactory) -> float:
    """Return the value of `node`, which must be a finite numeric literal."""
    node = node.unnest()
    if not node.is_number or not math.isfinite(value := float(node.to_py())):
        raise build_error(f"{node.sql('duckdb')} must be a finite numeric literal")
    return value


def parse_interval_seconds(node: exp.Expr, build_error: ErrorFactory) -> float:
    """Return the length in seconds of the INTERVAL literal `node`."""
    unit_count = node.this.unnest().name
    if not unit_count.replace(".", "", 1).isdigit():
        raise build_error("write an interval as INTERVAL 7 DAY")
    return float(unit_count) * _get_unit_seconds(node, build_error)


def build_truncation_sql(seconds: str, unit_seconds: int) -> str:
    """Return SQL for `seconds` rounded down to a multiple of `unit_seconds`."""
    return f"CAST(floor({seconds} / {unit_seconds}) AS DOUBLE) * {unit_seconds}"


def _get_unit_seconds(node: exp.Expr, build_error: ErrorFactory) -> int:
    """Return the length in seconds of the time unit of `node`. WEEK is allowed only in an interval."""
    unit = node.text("unit").upper().removesuffix("S")
    if unit not in _SECONDS_PER_UNIT or (unit == "WEEK" and not isinstance(node, exp.Interval)):
        raise build_error(f"{node.sql('duckdb')} needs a unit of fixed length: second, minute, hour or day")
    return _SECONDS_PER_UNIT[unit]


def _translate_round(node: exp.Round, translate_as: ArgumentTranslator, build_error: ErrorFactory) -> str:
    decimals = parse_constant(node.args["decimals"], build_error) if node.args.get("decimals") else 0
    scale = format_literal(10.0 ** max(min(decimals, 15), -15))
    return f"round({translate_as(node.this, 'number')} * {scale}) / {scale}"


def _translate_log(node: exp.Log, translate_as: ArgumentTranslator, build_error: ErrorFactory) -> str:
    if node.expression is None:
        raise build_error("log(x) has a different base on different engines. Write ln(x) or log10(x)")
    base = parse_constant(node.this, build_error)
    argument = translate_as(node.expression, "number")
    if base not in (2, 10):
        raise build_error("write other logarithms as ln(x) / ln(base)")
    return f"CASE WHEN {argument} > 0 THEN fc_log{base:.0f}({argument}) END"


def _translate_substring(node: exp.Expr, translate_as: ArgumentTranslator, build_error: ErrorFactory) -> str:
    """Return SQL for the left, right or substring call `node`, whose position and length must be constants."""
    text, *bound_nodes = node.iter_expressions()
    bounds = [parse_constant(bound_node, build_error) for bound_node in bound_nodes]
    if not bounds or not all(1 <= bound <= 1e6 and bound.is_integer() for bound in bounds):
        raise build_error("positions and lengths in text are whole numbers from 1")
    return f"{node.key}({translate_as(text, 'text')}, {', '.join(f'{bound:.0f}' for bound in bounds)})"


def _translate_time_function(
    node: exp.Expr, translate_as: ArgumentTranslator, build_error: ErrorFactory
) -> tuple[str, ValueType] | None:
    """Return the SQL and type of `node` if it is a date difference, truncation or part extraction, else None."""
    if isinstance(node, exp.DateDiff):
        unit_seconds = _get_unit_seconds(node, build_error)
        operand_type: ValueType = "time" if unit_seconds == DAY else "instant"
        operands = (node.this, node.expression)
        end, start = (f"floor({translate_as(operand, operand_type)} / {unit_seconds})" for operand in operands)
        return f"CAST({end} - {start} AS DOUBLE)", "number"
    if isinstance(node, exp.TimestampTrunc | exp.DateTrunc):
        return build_truncation_sql(translate_as(node.this, "time"), _get_unit_seconds(node, build_error)), "time"
    part_name = node.key
    argument = node.this
    if isinstance(node, exp.Extract):
        part_name = node.name
        argument = node.expression
    elif isinstance(node, exp.Anonymous) and node.name.lower() == "date_part" and len(node.expressions) == 2:
        part_name = node.expressions[0].name
        argument = node.expressions[1]
    part_name = _PART_ALIASES.get(part_name.lower(), part_name.lower())
    if part_name not in _TIME_PARTS:
        return None
    seconds = translate_as(argument, "instant" if part_name == "epoch" else "time")
    return f"CAST({_TIME_PARTS[part_name].format(seconds)} AS DOUBLE)", "number"
