"""Maps the distinct values of a label, decision or action column to integer codes, with None for missing values."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from faircatch.data.parsing.spellings import SpellingIndex, compute_variant_key, is_code, is_typo, remove_symbols
from faircatch.data.parsing.text_formats import DEFAULT_MISSING_VALUES
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.spec.options import Scalar
from faircatch.utils.formatting import format_list, quote_value, to_category_key, to_cell_text

_TRUE_KEYS = {"1", "true", "yes", "y"}
_FALSE_KEYS = {"0", "false", "no", "n"}
_MISSING_KEYS = set(DEFAULT_MISSING_VALUES) - {"none", "nil"}
type CellCodes = dict[Any, int | None]


def read_label(name: str, cells: Iterable[Any], data: Data) -> CellCodes:
    """Return 1 (fraud), 0 (legitimate) or None (unlabelled) for each of the `cells` of the label column `name`."""
    codes = _encode_binary(name, set(cells), data.positive, "means fraud with --positive (data.positive)")
    if data.positive is not None:
        fix = "Correct the cells, or read them as unlabelled with --missing."
        _reject_near_misses(name, codes, [data.positive], f"would count as legitimate. {fix}")
    return codes


def read_decision(name: str, cells: Iterable[Any], label: CellCodes, data: Data) -> CellCodes:
    """Return 1 (alert), 0 (no alert) or None for each of the `cells` of the decision column `name`.

    Without `data.alert_value`, cells that are all values of `label` are encoded as the label is.
    """
    if data.actions:
        return {cell: action_index and 1 for cell, action_index in read_actions(name, cells, data).items()}
    cells = set(cells)
    alert_values = data.alert_value
    keys = {compute_variant_key(cell) for cell in cells if not _is_missing(cell)}
    uses_label_values = keys <= {compute_variant_key(cell) for cell in label}
    option_text = "is an alert with --alert-value (data.alert_value)"
    if not alert_values and data.positive is not None and uses_label_values:
        if compute_variant_key(data.positive) in _FALSE_KEYS:
            raise DataError(
                f"{name}: fraud is labelled {quote_value(data.positive)}, so specify which value {option_text}."
            )
        return {cell: None if _is_missing(cell) else int(_is_equivalent(cell, data.positive)) for cell in cells}
    if not alert_values:
        return _encode_binary(name, cells, None, option_text)
    if len(keys) > 1:
        for alert_value in alert_values:
            _encode_binary(name, cells, alert_value, option_text)  # Rejects a value that never occurs.
    codes = {
        cell: None if _is_missing(cell) else int(any(_is_equivalent(cell, value) for value in alert_values))
        for cell in cells
    }
    fix = "Correct the cells, add the value to --alert-value, or list every decision in --actions."
    _reject_near_misses(name, codes, alert_values, f"would count as no alert. {fix}")
    return codes


def read_actions(name: str, cells: Iterable[Any], data: Data) -> CellCodes:
    """Return the index in `data.actions` of each of the `cells` of the column `name`, with None for a missing value."""
    spelling_index = SpellingIndex(data.actions)
    actions = {cell: None if cell is None else spelling_index.find_value(cell) for cell in cells}
    unknown_values = sorted({to_cell_text(cell) for cell in actions if actions[cell] is None and not _is_missing(cell)})
    if unknown_values:
        raise DataError(
            f"{name} also holds {format_list(map(quote_value, unknown_values), 8)}. List every decision in --actions."
        )
    return {cell: None if action is None else data.actions.index(action) for cell, action in actions.items()}


def index_alert_values(alerts: CellCodes, alert_values: Sequence[Scalar]) -> CellCodes:
    """Return `alerts` with the code of each alert replaced by the 1-based index of its cell in `alert_values`."""
    return {
        cell: alert and next(index for index, value in enumerate(alert_values, 1) if _is_equivalent(cell, value))
        for cell, alert in alerts.items()
    }


def is_positive(value: Any, data: Data) -> bool:
    """Return whether `value` is the positive label: `data.positive` or, by default, a spelling of true."""
    return compute_variant_key(value) in _TRUE_KEYS if data.positive is None else _is_equivalent(value, data.positive)


def _encode_binary(name: str, cells: set[Any], positive: Scalar | None, option_text: str) -> CellCodes:
    """Return 1 for the `cells` equivalent to `positive` (default: true), None for missing ones and 0 for the rest.

    `option_text` describes, in error messages, the option that sets `positive`.
    """
    non_missing = [cell for cell in cells if not _is_missing(cell)]
    spellings = {compute_variant_key(cell): to_cell_text(cell) for cell in sorted(non_missing, key=str, reverse=True)}
    keys = set(spellings)
    value_list = format_list((quote_value(spellings[key]) for key in sorted(keys)), 8)
    if compute_variant_key(name) in keys and len(keys) > 2 and (positive is None or not _is_equivalent(name, positive)):
        raise DataError(
            f"{name} holds its own name among {value_list}. Delete the header rows that repeat in the table."
        )
    if positive is None and keys == {"t", "f"}:
        positive = "t"
    if positive is None and not keys <= _TRUE_KEYS | _FALSE_KEYS:
        raise DataError(f"{name} holds {value_list}. Specify which value {option_text}, or correct the invalid values.")
    if positive is not None and non_missing and not any(_is_equivalent(cell, positive) for cell in non_missing):
        raise DataError(
            f"{name} never holds {quote_value(positive)}; it holds {value_list}. Specify which value {option_text}."
        )
    positive_cells = {cell for cell in non_missing if _is_equivalent(cell, 1 if positive is None else positive)}
    return {cell: None if _is_missing(cell) else int(cell in positive_cells) for cell in cells}


def _reject_near_misses(name: str, codes: CellCodes, positives: Sequence[Scalar], consequence: str) -> None:
    """Raise DataError if a cell that `codes` maps to 0 may be a misspelling of one of `positives`."""
    negatives = {cell for cell, code in codes.items() if code == 0}
    if 1 in codes.values() and len(set(map(compute_variant_key, negatives))) == 1:
        return  # The only other value is the negative class, however it is spelled.
    for positive in positives:
        if near_misses := _find_near_misses(negatives, positive):
            raise DataError(
                f"{name} holds {format_list(map(quote_value, near_misses), 8)}, which may be a misspelling of "
                f"{quote_value(positive)} and {consequence}"
            )


def _find_near_misses(cells: Collection[Any], positive: Scalar) -> list[str]:
    """Return the `cells` that differ from `positive` by a typo, an extra field or symbols, as sorted text."""
    is_boolean = compute_variant_key(positive) in _TRUE_KEYS | _FALSE_KEYS
    # Where there is a plus sign, other symbols are likely to be grades too: Gold+, Gold, Gold-.
    has_grades = any(remove_symbols(cell) == f"{remove_symbols(positive)}+" for cell in cells)
    ignores_symbols = is_boolean or not (is_code(positive) or has_grades)
    near_misses = {
        to_cell_text(cell)
        for cell in cells
        if is_typo(cell, positive)
        or _has_field(cell, positive)
        or (ignores_symbols and _is_equivalent(remove_symbols(cell), remove_symbols(positive)))
    }
    return sorted(near_misses)


def _has_field(cell: Any, expected: Scalar) -> bool:
    """Return whether `cell` is `expected` joined to other text by a tab or a line break."""
    return any(_is_equivalent(field, expected) for field in re.split(r"[\t\r\n]", str(cell)))


def _is_equivalent(cell: Any, expected: Scalar) -> bool:
    """Return whether `cell` and `expected` have the same variant key or spell the same boolean."""
    keys = {compute_variant_key(cell), compute_variant_key(expected)}
    return len(keys) == 1 or keys <= _TRUE_KEYS or keys <= _FALSE_KEYS


def _is_missing(cell: Any) -> bool:
    return cell is None or to_category_key(cell) in _MISSING_KEYS or compute_variant_key(cell) in _MISSING_KEYS
