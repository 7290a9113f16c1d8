"""Selects the types in which a model was trained on columns of text, by scoring a bounded sample in each type."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, product
from typing import Any

import numpy as np
import pyarrow as pa

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.input_frame import InputFrameBuilder
from faircatch.errors import DataError, ModelError
from faircatch.models.scorer import fetch_inputs
from faircatch.stats.intervals import Floats, Mask

_SAMPLE_ROWS = 300
_MAX_ATTEMPTS = 300
_UNSEEN_NUMBER = 987_654_321
# Warning filters are global, and `compare` scores two models at once.
_WARNINGS_LOCK = threading.Lock()

type ScoreFunction = Callable[[Any], Floats]


def select_input_types(score_frame: ScoreFunction, dataset: Dataset, builder: InputFrameBuilder) -> dict[str, str]:
    """Return the input type of each feature of `dataset` for which `builder` lists several candidates.

    `score_frame` returns the model's scores for a frame. A type is rejected if the model raises an error on it, or
    treats its values as unseen categories while it recognises those of another type.
    """
    candidates = {name: builder.list_types(name) for name in builder.names if name not in builder.originals}
    if all(len(candidate.types) == 1 and not candidate.error for candidate in candidates.values()):
        return {}
    conditions = ["true", *(candidate.condition for candidate in candidates.values() if candidate.condition)]
    batches = [
        fetch_inputs(dataset.table.filter_rows(condition), builder.inputs, _SAMPLE_ROWS) for condition in conditions
    ]
    sample = pa.Table.from_batches(batches)
    options = {name: candidate.types for name, candidate in candidates.items()}
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        types = _find_accepted_types(score_frame, builder, sample, options)
        if types is None:
            if message := next((candidate.error for candidate in candidates.values() if candidate.error), None):
                raise DataError(message)
            return {}  # Scoring then reports the model's own error.
        rows = builder.build_frame(sample, types)
        for name, alternatives in options.items():
            for alternative in [type_name for type_name in alternatives if type_name != types[name]]:
                other_rows = rows.copy()
                other_rows[name] = builder.build_column(sample, name, alternative)
                if _is_alternative_preferred(
                    score_frame, name, rows, other_rows, is_default_safe=candidates[name].is_default_safe
                ):
                    types[name] = alternative
                    rows = other_rows
    return types


def _find_accepted_types(
    score_frame: ScoreFunction, builder: InputFrameBuilder, sample: pa.Table, options: Mapping[str, Sequence[str]]
) -> dict[str, str] | None:
    """Return the first combination of `options` on which the model raises no error."""
    defaults = {name: types[0] for name, types in options.items()}
    ambiguous = [name for name, types in options.items() if len(types) > 1]
    # Columns with the same candidates most often change together.
    column_groups = [
        [name for name in ambiguous if options[name] == types] for types in dict.fromkeys(options.values())
    ]

    def generate_changes(groups: Sequence[Sequence[str]]) -> Iterator[dict[str, str]]:
        for group_count in range(1, len(groups) + 1):
            for changed_groups in combinations(groups, group_count):
                for types in product(*(options[group[0]][1:] for group in changed_groups)):
                    yield {
                        name: type_name
                        for group, type_name in zip(changed_groups, types, strict=True)
                        for name in group
                    }

    by_group = islice(generate_changes(list(filter(None, column_groups))), _MAX_ATTEMPTS)
    by_column = islice(generate_changes([[name] for name in ambiguous]), _MAX_ATTEMPTS)
    for changes in chain([{}], by_group, by_column):
        if _try_scoring(score_frame, builder.build_frame(sample, defaults | changes)) is not None:
            return defaults | changes
    return None


def _is_alternative_preferred(
    score_frame: ScoreFunction, name: str, rows: Any, other_rows: Any, *, is_default_safe: bool
) -> bool:
    """Return whether the model recognises the values of the column `name` in `other_rows`, but not in `rows`."""
    other_scores = _try_scoring(score_frame, other_rows)
    if other_scores is None:
        return False
    scores = score_frame(rows)
    differs = ~np.isclose(scores, other_scores, rtol=1e-6, atol=1e-9)
    if not differs.any():
        return False
    is_recognised = _is_column_recognised(score_frame, name, rows, scores, differs)
    is_other_recognised = _is_column_recognised(score_frame, name, other_rows, other_scores, differs)
    if is_recognised and is_other_recognised and not is_default_safe:
        raise ModelError(
            f"The model accepts {name} both as text and parsed, and gives different scores. If it was trained on "
            f"text, give --text {name}. Otherwise give the table as it was in training, as a DataFrame or Parquet."
        )
    return is_other_recognised and not is_recognised


def _is_column_recognised(score_frame: ScoreFunction, name: str, rows: Any, scores: Floats, mask: Mask) -> bool:
    """Return whether any of the `scores` in `mask` changes when the column `name` is set to an unseen value."""
    import pandas as pd

    column = rows[name]
    unseen_rows = rows.copy()
    if pd.api.types.infer_dtype(column) == "boolean":
        unseen_rows[name] = column.map({True: False, False: True}).fillna(False).astype(column.dtype)
    elif column.dtype.kind == "M":
        unseen_rows[name] = column + pd.Timedelta(seconds=_UNSEEN_NUMBER)
    else:
        unseen_rows[name] = pd.Series(_UNSEEN_NUMBER, column.index).astype(column.dtype)
    unseen_scores = _try_scoring(score_frame, unseen_rows)
    return unseen_scores is None or not np.allclose(scores[mask], unseen_scores[mask], rtol=1e-6, atol=1e-9)


def _try_scoring(score_frame: ScoreFunction, rows: Any) -> Floats | None:
    """Return `score_frame(rows)`, or None if it raises ModelError."""
    try:
        return score_frame(rows)
    except ModelError:
        return None
