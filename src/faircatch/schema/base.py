"""Base types of the result records, which are immutable and serialise to strict JSON."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal, NoReturn, SupportsFloat, get_args

from faircatch.utils.formatting import format_percent

Verdict = Literal["pass", "fail", "inconclusive"]
_SIGNIFICANT_DIGITS = 10
_IMMUTABLE_TYPES = frozenset({type(None), str, bool, int})


class FrozenDict[T](dict[str, T]):
    """A dict that raises TypeError on any mutation."""

    def _reject_mutation(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Results are immutable; use to_dict() for a copy that you can change.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class Rows[T](tuple[T, ...]):
    """An immutable table of records. In conversions, nested values become columns such as `recall_low`."""

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one flat dict per record."""
        return [_flatten_row(to_builtin(row)) for row in self]

    def to_pandas(self) -> Any:
        """Return the flattened records as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.to_dicts())

    def to_polars(self) -> Any:
        """Return the flattened records as a Polars DataFrame."""
        import polars

        return polars.DataFrame(self.to_dicts(), infer_schema_length=None)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler.generate_schema(list[get_args(source)[0]])  # type: ignore[misc]


@dataclass(frozen=True)
class Record:
    """The base class of result records. Containers are frozen, and non-finite floats become None."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) not in _IMMUTABLE_TYPES:
                object.__setattr__(self, name, _freeze_value(value))

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields as JSON-compatible dicts, lists and scalars."""
        return {
            field.name: to_builtin(getattr(self, field.name))
            for field in fields(self)
            if not field.name.startswith("_")
        }


@dataclass(frozen=True)
class Estimate(Record):
    """A point estimate `value` with its 95% confidence bounds. Null means undefined or unbounded, never zero."""

    value: float | None
    low: float | None
    high: float | None

    def format_interval(self, formatter: Callable[[float | None], str] = format_percent, separator: str = "–") -> str:
        """Return the confidence bounds, formatted by `formatter` and joined by `separator`, or "" if undefined."""
        if self.low is None:
            return ""
        if self.high is None:
            return f"{formatter(self.low)} or more"
        low = formatter(self.low).removesuffix("%")
        high = formatter(self.high)
        return low + (separator if low[0].isdigit() and high[0].isdigit() else " to ") + high


def round_sum(value: SupportsFloat) -> float:
    """Return the float sum `value` rounded to 10 significant digits, since the rest depend on summation order."""
    return float(f"{float(value):.{_SIGNIFICANT_DIGITS}g}")


def to_builtin(value: Any) -> Any:
    """Return `value` with its records and tuples converted recursively to dicts and lists."""
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: to_builtin(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [to_builtin(item) for item in value]
    return value


def _freeze_value(value: Any) -> Any:
    """Return an immutable copy of `value`, with NumPy scalars unwrapped and non-finite floats as None."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return FrozenDict({key: _freeze_value(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return Rows(_freeze_value(item) for item in value)
    return value


def _flatten_row(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `row` with nested dicts inlined, under keys that start with `prefix` and join with underscores."""
    flat_row: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat_row |= _flatten_row(value, f"{prefix}{key}_")
        else:
            flat_row[prefix[:-1] if prefix and key == "value" else prefix + key] = value
    return flat_row


UNDEFINED = Estimate(None, None, None)
