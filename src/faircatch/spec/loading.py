"""Loads a spec from TOML and overrides it with options."""

import os
import tomllib
from collections.abc import KeysView, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from faircatch.errors import SpecError
from faircatch.files.atomic_write import to_local_path
from faircatch.spec.model import MAX_COLUMNS, Budget, Data, Spec
from faircatch.spec.options import AUDIT_PANEL, MODEL_PANEL, AuditKeywords, get_flag, get_options, is_repeatable
from faircatch.utils.formatting import format_list, quote_value

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
_MAX_SPEC_BYTES = 5_000_000
_COLUMN_OPTIONS = [
    name
    for name, annotation in get_options(AuditKeywords, [AUDIT_PANEL, MODEL_PANEL]).items()
    if getattr(get_flag(annotation), "placeholder", "") == "COL" and not is_repeatable(annotation)
]
SpecSource = str | os.PathLike[str] | Mapping[str, Any] | Spec


def resolve_spec_path(source: SpecSource | None) -> Path | None:
    """Return the path of the preset or file that `source` names, or None if it is not a name or a path."""
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    return to_local_path(source) if isinstance(source, str | os.PathLike) else None


def load_spec(source: SpecSource) -> Spec:
    """Return the validated spec from `source`: a TOML path, a preset name, a mapping or a `Spec`."""
    path = resolve_spec_path(source)
    if path is None:
        return source if isinstance(source, Spec) else _validate_spec(source, "spec")
    try:
        if path.stat().st_size > _MAX_SPEC_BYTES:
            raise SpecError(
                f"{path} is over {_MAX_SPEC_BYTES:,} bytes, too large for a spec. Check that it is not the data file."
            )
        return _validate_spec(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.name)
    except OSError as error:
        raise SpecError(
            f"Cannot read the spec {path}: {error.strerror}. Give a TOML file or a preset ({format_list(PRESETS)})."
        ) from error
    except UnicodeDecodeError as error:
        raise SpecError(f"The spec {path} is not UTF-8, which TOML requires. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SpecError(
            f"The spec {path} is not valid TOML: {error}. Text needs straight quotes, and numbers a decimal point."
        ) from error


def apply_options(spec: Spec, options: Mapping[str, Any]) -> Spec:
    """Return `spec` overridden by the `options` that are not None. `groups` is left to `bind_groups`."""
    overrides = {name: normalise_option(name, value) for name, value in options.items() if value is not None}
    for name in _COLUMN_OPTIONS:
        if overrides.get(name, False) is not False:
            overrides[name] = to_column_name(name, overrides[name])
    merged = spec.to_dict()
    merged["data"] |= {name: overrides[name] for name in Data.model_fields if name in overrides}
    if budget := {name: overrides[name] for name in Budget.model_fields if name in overrides}:
        merged["operating_point"] = budget
    if "since" in overrides:
        merged.setdefault("monitor", {})["since"] = overrides["since"]
    if "seed" in overrides:
        merged["seed"] = overrides["seed"]
    for column in to_name_list(overrides.get("exclude")):
        merged.setdefault("excluded", {})[column] = {"kind": "unusable", "why": "Left out on request."}
    return _validate_spec(merged, "options")


def to_name_list(names: Any) -> list[str]:
    """Return `names`, which may be None, one name or a collection, as a list of strings."""
    names = normalise_option("A list of names", names)
    if names is None:
        return []
    return list(map(str, names)) if isinstance(names, list) else [str(names)]


def normalise_option(name: str, value: Any) -> Any:
    """Return `value` with NumPy scalars, arrays and other collections converted to Python scalars and lists.

    Raises SpecError if the option `name` was passed column data instead of column names.
    """
    if type(value).__name__ in ("Series", "DataFrame", "ChunkedArray", "Categorical", "Column"):
        raise SpecError(f"{name} takes the names of columns, not a {type(value).__name__} of their cells.")
    if type(value).__name__ in ("datetime64", "timedelta64"):
        value = value.astype(f"{type(value).__name__}[us]")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | set | frozenset | KeysView):
        return value
    if len(value) > MAX_COLUMNS:
        raise SpecError(f"{name} takes the names of columns, not {len(value):,} cells.")
    items = [normalise_option(name, item) for item in value]
    if any(isinstance(item, list) for item in items):
        raise SpecError(f"{name} takes the names of columns, not lists of cells.")
    return sorted(items, key=str) if isinstance(value, set | frozenset) else items


def to_column_name(option: str, value: Any) -> str:
    """Return the single column name in the `value` of `option`, as text, since frames may have numeric names."""
    value = normalise_option(option, value)
    if isinstance(value, list) and len(value) != 1:
        advice = " To compare two models, use compare." if option in ("score", "decision") else ""
        raise SpecError(f"{option} takes the name of one column, not {len(value):,} values.{advice}")
    return str(value[0] if isinstance(value, list) else value)


def _validate_spec(raw_spec: object, origin: str) -> Spec:
    """Return `raw_spec` as a `Spec`, or raise SpecError with `origin`, the key path and the first error."""
    try:
        return Spec.model_validate(dict(raw_spec) if isinstance(raw_spec, Mapping) else raw_spec)
    except ValidationError as error:
        details = error.errors(include_url=False)
        detail = next((candidate for candidate in details if candidate["type"] == "value_error"), details[0])
        key_path = ".".join(str(key) for key in detail["loc"] if "[" not in str(key))
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] not in ("value_error", "missing", "too_long"):
            message += f", not {quote_value(detail['input'])}"
        prefix = f"{key_path}: " if key_path else ""
        raise SpecError(f"{origin}: {prefix}{message}.") from error
