"""Casts a column to the pandas categories that a model stores."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from faircatch.utils.formatting import to_cell_text

_BOOLEANS = {"true": True, "false": False}


def cast_to_categories(column: Any, categories: Sequence[Hashable]) -> Any:
    """Return `column` as a Categorical with `categories`, and any other value as missing.

    Text matches text exactly. Where only one side is text, as after a round trip through CSV, that side is parsed.
    """
    import pandas as pd

    indices, values = column.factorize()
    codes = {category: code for code, category in enumerate(categories)}
    has_text_categories = any(isinstance(category, str) for category in categories)
    parsed_codes = {}
    if has_text_categories and not all(isinstance(value, str) for value in values):
        parsed_codes = {_parse_value(category): code for category, code in codes.items()}

    def find_code(value: Any) -> int:
        if value in codes:
            return codes[value]
        if isinstance(value, str):
            return -1 if has_text_categories else codes.get(_parse_value(value), -1)
        return codes.get(to_cell_text(value), parsed_codes.get(value, parsed_codes.get(_parse_value(value), -1)))

    return pd.Categorical.from_codes(np.array([*map(find_code, values), -1])[indices], categories)


def _parse_value(value: object) -> Hashable:
    """Return the text of `value` parsed as a boolean, number or timestamp, or the text if none applies."""
    import pandas as pd

    text = to_cell_text(value)
    for parser in (int, float, pd.Timestamp):
        with suppress(ValueError, OverflowError):
            return _BOOLEANS[text] if text in _BOOLEANS else parser(text)
    return text
