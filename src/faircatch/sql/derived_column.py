"""A SQL expression with the names that it reads."""

import re
from dataclasses import dataclass
from functools import cached_property

# Only identifiers and keywords are captured. An escaped quote ('') reads as two adjacent literals, which is equivalent.
_TOKEN = re.compile(
    r"""
    '[^']*' | --[^\n]* | /\*.*?\*/  # a string literal or a comment
    | "([^"]*)"                     # a quoted identifier
    | (\w+)                         # an identifier, a keyword or a number
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Expression:
    """A SQL expression in DuckDB's dialect.

    Its dependencies are parsed from the tokens of `sql` rather than declared, so that a caller cannot omit one.
    """

    sql: str

    @cached_property
    def names(self) -> frozenset[str]:
        """Every identifier and keyword outside literals and comments, in lower case: a superset of the columns read."""
        return frozenset((quoted or bare).lower() for quoted, bare in _TOKEN.findall(self.sql) if quoted or bare)

    @property
    def is_window(self) -> bool:
        """Whether `sql` calls a window function, so that its value depends on other rows."""
        return "over" in self.names
