"""Serializes spec entries as TOML."""

import json
from collections.abc import Mapping
from typing import Any


def format_toml_lines(entries: Mapping[str, Any]) -> list[str]:
    """Return one `key = value` line for each of `entries`."""
    return [f"{format_toml_key(key)} = {format_toml_value(value)}" for key, value in entries.items()]


def format_toml_key(name: str) -> str:
    """Return `name` as a bare TOML key if possible, and otherwise as a quoted key."""
    return name if name.isascii() and name.replace("_", "").isalnum() else format_toml_value(name)


def format_toml_value(value: Any) -> str:
    """Return `value` as a TOML literal. A dict becomes an inline table."""
    if isinstance(value, dict):
        return "{ " + ", ".join(format_toml_lines(value)) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml_value, value)) + "]"
    # JSON strings, numbers and booleans are valid TOML once control characters are escaped.
    literal = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in literal)
