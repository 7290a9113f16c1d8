"""Encodes the labels, decisions, weights and entities of in-memory arrays as a load encodes a table's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircatch.data.dataset.array_groups import encode_groups
from faircatch.data.dataset.entities import ENTITY_PLACEHOLDERS
from faircatch.data.dataset.groups import Groups
from faircatch.data.parsing.labels import read_label
from faircatch.data.sources.arrays import (
    Codes,
    EncodedVector,
    Vector,
    encode_vector,
    read_floats,
    read_vector,
    split_columns,
    validate_alignment,
)
from faircatch.errors import DataError
from faircatch.spec.model import Data
from faircatch.spec.name_heuristics import is_outlet_name
from faircatch.stats.intervals import Floats
from faircatch.utils.formatting import format_count, format_list, quote_value, to_cell_text

_MAX_LABEL_SPELLINGS = 1_000
_NULL_LABEL = -1
_MAX_EXACT_INTEGER = 2**53
_BINARY_FIXES = {
    "y_true": "Pass a comparison, such as y_true == 'fraud'.",
    "y_pred": "For probabilities or scores, pass the decisions at a threshold, such as y_pred >= 0.5.",
}
_AUDIT_ADVICE = "Dropping them could hide a gap: fill them in, or call audit, whose verdict allows for them."


@dataclass(frozen=True)
class ArrayRows:
    """The rows to evaluate, as arrays of one length.

    Attributes:
        group_codes: Each row's index in `groups.names`.
        labels: 1 for a fraud, and otherwise 0.
        alerts: 1 for an alert, and otherwise 0.
        weights: Positive sampling weights, if any were given.
        entities: Entity codes from 1, with 0 for a row that has no entity, if any were given.
    """

    groups: Groups
    group_codes: Codes
    labels: NDArray[np.int8]
    alerts: NDArray[np.int8]
    weights: Floats | None
    entities: Codes | None


def load_array_rows(
    y_true: object, y_pred: object, sensitive_features: object, sample_weight: object, entity: object
) -> ArrayRows:
    """Return the rows with a nonzero weight, from the arguments of `evaluate_fairness`. Raise DataError if invalid."""
    label_vector = read_vector("y_true", y_true)
    alert_vector = read_vector("y_pred", y_pred)
    group_vectors = split_columns("sensitive_features", sensitive_features)
    if not group_vectors:
        raise DataError("sensitive_features has no columns. Pass each row's group.")
    weight_vector = None if sample_weight is None else read_vector("sample_weight", sample_weight)
    entity_vector = None if entity is None else read_vector("entity", entity)
    validate_alignment([label_vector, alert_vector, *group_vectors, *filter(None, [weight_vector, entity_vector])])
    labels, alerts = _encode_outcomes(label_vector, alert_vector)
    weights = None
    selection: Any = slice(None)
    if weight_vector:
        weights = _read_weights(weight_vector)
        if not weights.all():
            selection = np.flatnonzero(weights)
            weights = weights[selection]
    labels = labels[selection]
    _require_both_labels(labels)
    entities = _encode_entities(entity_vector)[selection] if entity_vector else None
    is_outlet = entity_vector is not None and is_outlet_name(entity_vector.name or "")
    groups, group_codes = encode_groups(group_vectors, selection, None if is_outlet else entities)
    return ArrayRows(groups, group_codes, labels, alerts[selection], weights, entities)


def _encode_outcomes(label_vector: Vector, alert_vector: Vector) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Return `label_vector` and `alert_vector` as 0 and 1. Both may have -1 in place of 0, as in Fairlearn."""
    labels, label_texts = _encode_binary(label_vector)
    alerts, alert_texts = _encode_binary(alert_vector)
    has_minus_one = "-1" in label_texts | alert_texts
    if has_minus_one and not label_texts | alert_texts <= {"-1", "1"}:
        raise DataError(
            f"y_true holds {_format_values(label_texts)}, and y_pred holds {_format_values(alert_texts)}. -1 is the "
            "negative class only if both hold -1 and 1; it could also mark an outlier or a row with no label. "
            "Pass booleans, such as y_pred == -1 for an outlier detector."
        )
    return labels, alerts


def _encode_binary(vector: Vector) -> tuple[NDArray[np.int8], set[str]]:
    """Return `vector` as 0 and 1, with 0 for -1, and the text of its distinct values."""
    encoded = encode_vector(vector)
    texts = _format_used_cells(encoded, vector.parameter)
    distinct_texts = set(filter(None, texts.values()))
    try:
        label_codes = read_label(vector.parameter, set(texts.values()) - {"-1"}, Data.model_construct()) | {"-1": 0}
    except DataError:
        raise _build_non_binary_error(vector.parameter, _format_values(distinct_texts)) from None
    lookup = np.zeros(len(encoded.cells), np.int8)
    for code, text in texts.items():
        label = label_codes[text]
        lookup[code] = _NULL_LABEL if label is None else label
    is_identity = lookup.tolist() == [0, 1]
    values = encoded.codes.astype(np.int8) if is_identity else lookup.take(encoded.codes)
    if null_count := int(np.count_nonzero(values == _NULL_LABEL)):
        raise DataError(f"{vector.parameter} is null in {format_count(null_count, 'row')}. {_AUDIT_ADVICE}")
    return values, distinct_texts


def _format_used_cells(encoded: EncodedVector, parameter: str) -> Mapping[int, str | None]:
    """Return, by code, the text of the cells that occur in `encoded`, the binary argument `parameter`."""
    cells = dict(enumerate(encoded.cells))
    if encoded.cells != [0, 1]:  # Which of these two occur changes nothing.
        cells = {code: cells[code] for code in np.flatnonzero(np.bincount(encoded.codes)).tolist()}
    if len(set(cells.values())) > _MAX_LABEL_SPELLINGS:
        raise _build_non_binary_error(parameter, f"{len(cells):,} different values")
    return {code: None if cell is None else to_cell_text(cell) for code, cell in cells.items()}


def _format_values(texts: set[str]) -> str:
    return format_list(map(quote_value, sorted(texts)), 4)


def _build_non_binary_error(parameter: str, description: str) -> DataError:
    return DataError(
        f"{parameter} takes booleans, 0 and 1, -1 and 1, or yes and no, but holds {description}. "
        f"{_BINARY_FIXES[parameter]}"
    )


def _require_both_labels(labels: NDArray[np.int8]) -> None:
    fraud_count = np.count_nonzero(labels)
    if fraud_count in (0, len(labels)):
        absent_class = "legitimate rows" if fraud_count else "frauds"
        raise DataError(
            f"y_true has one class only: there are no {absent_class} among {format_count(len(labels), 'row')}. "
            "Check the labels, or use stratified folds."
        )


def _read_weights(vector: Vector) -> Floats:
    weights = read_floats(vector)
    if null_count := int((~np.isfinite(weights)).sum()):
        raise DataError(f"sample_weight is null or infinite in {format_count(null_count, 'row')}. {_AUDIT_ADVICE}")
    if negative_count := int((weights < 0).sum()):
        raise DataError(
            f"sample_weight is negative in {format_count(negative_count, 'row')}. "
            "A weight is the number of cases per row."
        )
    if not weights.any():
        raise DataError("sample_weight is 0 in every row. A weight is the number of cases per row.")
    return weights


def _encode_entities(vector: Vector) -> Codes:
    """Return a code from 1 for each entity key in `vector`, and 0 for a null or a placeholder such as GUEST."""
    encoded = encode_vector(vector)
    if any(isinstance(cell, float) and abs(cell) >= _MAX_EXACT_INTEGER for cell in encoded.cells):
        raise DataError(
            "entity holds keys that were rounded as floats, so different keys may have collided. Pass them as text."
        )
    codes_by_key: dict[str, int] = {}
    placeholders = {"", *ENTITY_PLACEHOLDERS}
    lookup = []
    for cell in encoded.cells:
        key = "" if cell is None else str(cell)
        if not key.isalnum():
            key = to_cell_text(key)
        lookup.append(0 if key.lower() in placeholders else codes_by_key.setdefault(key, len(codes_by_key) + 1))
    return np.array(lookup).take(encoded.codes)
