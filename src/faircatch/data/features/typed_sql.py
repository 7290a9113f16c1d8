"""The result of translating an expression."""

from typing import Literal, NamedTuple

type ValueType = Literal["number", "time", "instant", "text", "condition", "null"]


class TypedSql(NamedTuple):
    """An SQL expression and the type of its value."""

    sql: str
    type: ValueType
