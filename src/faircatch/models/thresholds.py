"""A model's own decision threshold, as an alert policy that agrees with the model's `predict`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircatch.errors import ModelError
from faircatch.models.policy import AlertPolicy
from faircatch.stats.intervals import Floats, Mask
from faircatch.utils.formatting import format_exact

# Covers the rounding of 32-bit scores.
_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class DecisionThreshold:
    """A model's decision rule: `predict` returns `classes[positive_index]` when its response exceeds `value`.

    The response is the output of `decision_function` if that is set, and otherwise the probability of that class.
    """

    value: float
    classes: Sequence[Any]
    predict: Callable[[Any], Any]
    positive_index: int = 1
    decision_function: Callable[[Any], Any] | None = None

    def build_policy(self, fraud_index: int) -> AlertPolicy:
        """Return the alert policy that applies this threshold to the score of the class at `fraud_index`."""
        threshold = self._to_fraud_scale(fraud_index)
        return AlertPolicy(f"the model's own threshold of {format_exact(threshold)}", threshold)

    def resolve_ties(self, scores: Floats, fraud_index: int, get_rows: Callable[[Mask], Any]) -> Floats:
        """Return `scores`, with those within rounding error of the threshold on the side that `predict` chooses.

        `get_rows` returns the model's input for a mask of the rows.
        """
        threshold = self._to_fraud_scale(fraud_index)
        is_tied = np.isclose(scores, threshold, rtol=_TIE_TOLERANCE, atol=_TIE_TOLERANCE)
        if not is_tied.any():
            return scores
        is_alert = np.ravel(self.predict(get_rows(is_tied))) == self.classes[fraud_index]
        tied_scores = scores[is_tied]
        resolved_scores = scores.copy()
        max_non_alert_score = np.nextafter(threshold, -np.inf)
        resolved_scores[is_tied] = np.where(
            is_alert, np.maximum(tied_scores, threshold), np.minimum(tied_scores, max_non_alert_score)
        )
        return resolved_scores

    def _to_fraud_scale(self, fraud_index: int) -> float:
        if not np.isfinite(self.value):
            raise ModelError(f"The model's decision threshold is {self.value}. Give --threshold or --alert-rate.")
        if fraud_index == self.positive_index:
            return self.value
        return -self.value if self.decision_function else 1 - self.value


def read_sklearn_threshold(classifier: Any, model: Any) -> DecisionThreshold:
    """Return the threshold of `classifier`, a FixedThresholdClassifier or TunedThresholdClassifierCV.

    `model` is `classifier` itself, or a wrapper whose final estimator it is.
    """
    classes = list(classifier.classes_)
    if len(classes) != 2:
        raise ModelError(f"A decision threshold needs two classes, and the model has {len(classes)}.")
    method = classifier.response_method
    uses_probability = method == "predict_proba" or (method == "auto" and hasattr(classifier, "predict_proba"))
    if hasattr(classifier, "best_threshold_"):
        value = classifier.best_threshold_
        # scikit-learn has no public attribute for the label that the threshold was tuned for.
        positive_label = classifier._curve_scorer._get_pos_label()
    else:
        value = classifier.threshold
        positive_label = classifier.pos_label
    if value == "auto":
        value = 0.5 if uses_probability else 0.0
    positive_index = 1 if positive_label is None else classes.index(positive_label)
    decision_function = None if uses_probability else model.decision_function
    return DecisionThreshold(float(value), classes, model.predict, positive_index, decision_function)
