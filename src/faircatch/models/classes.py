"""Determines which of a model's two classes is fraud."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.parsing.labels import is_positive
from faircatch.errors import ModelError
from faircatch.models.scorer import fetch_inputs
from faircatch.spec.model import Data
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Floats
from faircatch.utils.formatting import format_list, quote_value, to_category_key, to_cell_text

UNNAMED_CLASSES = (0, 1)
_ROWS_PER_LABEL = 1_000
_MIN_Z_SCORE = 3


def find_fraud_index(classes: Sequence[Any], data: Data) -> int:
    """Return the index of fraud in `classes`, from `data.fraud_class`, `data.positive` or the class names."""
    if len(classes) > 2:
        if data.fraud_class is not None:
            raise ModelError(f"fraud_class is for a model with two classes, and this one has {len(classes)}.")
    elif data.fraud_class is not None and _are_unnamed(classes):
        return data.fraud_class
    matches = [index for index, value in enumerate(classes) if is_positive(value, data)]
    if len(matches) == 1:
        if data.fraud_class not in (None, matches[0]):
            raise ModelError(
                f"fraud_class is {data.fraud_class}, but the model names its classes, and class {matches[0]} "
                f"({quote_value(classes[matches[0]])}) is fraud. Remove fraud_class."
            )
        return matches[0]
    if data.fraud_class is not None:
        return data.fraud_class
    if _are_unnamed(classes):
        return 1
    raise ModelError(
        f"Cannot determine which of the model's classes ({format_list(map(str, classes))}) is fraud. Give its index "
        "with --fraud-class (data.fraud_class) or, if the labels use the same names, its name with --positive."
    )


def verify_fraud_index(classes: Sequence[Any], step: BatchStep, dataset: Dataset) -> None:
    """Raise ModelError if the labels of `dataset` leave the order of unnamed `classes` ambiguous.

    Libraries and LabelEncoder number labels in sorted order, so "fraud" is class 0 beside "legit", whereas a user's
    own mapping makes it class 1. Where the two disagree, the scores of `step` must rank frauds significantly higher.
    With labels of 0 and 1, they must not rank frauds significantly lower.
    """
    data = dataset.spec.data
    if data.fraud_class is not None or not _are_unnamed(classes):
        return
    if data.positive is None:
        if _compute_rank_z_score(step, dataset) < -_MIN_Z_SCORE:
            raise ModelError(
                "The model's class 1 ranks frauds significantly lower than other rows, as when a model is fitted on "
                'the labels "fraud" and "legit", which it numbers in sorted order. Give --fraud-class 0 '
                "(data.fraud_class), or --fraud-class 1 to audit it as it is."
            )
        return
    fraud_index = find_fraud_index(classes, data)
    labels = dataset.table.fetch_grouped(["label", "y"], ["count(*)"], "y IS NOT NULL")
    fraud_labels = [label for label, is_fraud, _ in labels if is_fraud]
    legitimate_labels = [label for label, is_fraud, _ in labels if not is_fraud]
    if not (fraud_labels and legitimate_labels):
        if any(is_positive(value, data) for value in classes):
            return
    else:
        keys = [[_get_sort_key(label) for label in class_labels] for class_labels in (legitimate_labels, fraud_labels)]
        if max(keys[1 - fraud_index]) < min(keys[fraud_index]) or _compute_rank_z_score(step, dataset) > _MIN_Z_SCORE:
            return
    raise ModelError(
        f"The model's classes are unnamed, so the index of {quote_value(data.positive)} is ambiguous. Give "
        "--fraud-class 0 or 1 (data.fraud_class). A model that was fitted on the labels themselves, or through "
        "LabelEncoder, numbers them in sorted order."
    )


def extract_fraud_scores(predicted: Any, fraud_index: int, class_count: int = 2) -> Floats:
    """Return the fraud scores in `predicted`, which has a column for each class, or the score of class 1 alone."""
    scores = np.asarray(predicted, float)
    if scores.ndim > 1 and scores.shape[1] > class_count:
        raise ModelError("The model has more than two classes. Pass its fraud score with --score.")
    if not np.isfinite(scores).all():
        raise ModelError("The model returned missing or infinite scores. Check its inputs.")
    if scores.ndim > 1:
        return scores[:, fraud_index]
    return scores if fraud_index else 1 - scores


def _are_unnamed(classes: Sequence[Any]) -> bool:
    return list(map(to_category_key, classes)) in (["0", "1"], ["false", "true"])


def _get_sort_key(label: object) -> tuple[float, str]:
    """Return the sort key of `label`: integers in numeric order, then text."""
    text = to_cell_text(label)
    return (int(text) if text.removeprefix("-").isdecimal() else np.inf), text


def _compute_rank_z_score(step: BatchStep, dataset: Dataset) -> float:
    """Return the Mann-Whitney z of the scores of `step` on a bounded number of rows: positive if frauds rank higher."""
    batches = [
        fetch_inputs(dataset.table.filter_rows(f"y = {label}"), step.inputs, _ROWS_PER_LABEL) for label in (1, 0)
    ]
    fraud_count, legitimate_count = (batch.num_rows for batch in batches)
    if not (fraud_count and legitimate_count):
        return 0.0
    (output,) = step.outputs
    scores = np.concatenate([step.function(batch)[output] for batch in batches])
    _, codes, tie_counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (tie_counts.cumsum() - tie_counts / 2)[codes]
    variance = ranks.var(ddof=1) * fraud_count * legitimate_count / len(ranks)
    return float((ranks[:fraud_count] - ranks.mean()).sum() / np.sqrt(variance)) if variance else 0.0
