"""The purpose of a load, which determines the columns that it reads and the rows that it retains."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from faircatch.data.features.config import FeatureConfig


class Purpose(Enum):
    """What the caller will do with the dataset.

    Attributes:
        COUNTING: Count labels by group.
        FEATURE_ANALYSIS: Examine the features that training would use.
        TRAINING: Train a model and evaluate it. A split by time requires a time in every row.
        EVALUATION: Evaluate given scores or decisions, or an external model.
        COMPARISON: As EVALUATION, with each row's `position` in the input, on which two loads are joined.
        MONITORING: As EVALUATION, but rows without a final label are retained. Bins, features and the entity are
            inferred from the reference alone, so that later rows cannot change an earlier result.
    """

    COUNTING = auto()
    FEATURE_ANALYSIS = auto()
    TRAINING = auto()
    EVALUATION = auto()
    COMPARISON = auto()
    MONITORING = auto()


@dataclass(frozen=True)
class LoadPlan:
    """The `purpose` of a load, and its parameters.

    Attributes:
        features: How to build the features, or None to build none.
        within: The column whose strata are counted too.
        originals: By feature, the columns to pass unconverted to a Python model. None unless the model takes a frame.
        has_saved_filter: Whether `where` comes from a saved model, and so may have selected its training period.
        challenger_score: The column of a second model's scores, to load as `challenger_score`.
        challenger_decision: The column of its decisions, to load as `challenger_alert` and any `challenger_action`.
    """

    purpose: Purpose
    features: FeatureConfig | None = None
    within: str | None = None
    originals: Mapping[str, Any] | None = None
    has_saved_filter: bool = False
    challenger_score: str | None = None
    challenger_decision: str | None = None

    @property
    def reads_outcomes(self) -> bool:
        """Whether to read the amount and any given score or decision."""
        return self.purpose not in (Purpose.COUNTING, Purpose.FEATURE_ANALYSIS)

    @property
    def is_training(self) -> bool:
        return self.purpose is Purpose.TRAINING

    @property
    def is_monitoring(self) -> bool:
        return self.purpose is Purpose.MONITORING

    @property
    def uses_ring_keys(self) -> bool:
        """Whether the caller allows for fraud rings in its intervals. A monitor and a comparison do not."""
        has_challenger = self.challenger_score or self.challenger_decision
        return not (self.purpose in (Purpose.COMPARISON, Purpose.MONITORING) or has_challenger)

    @property
    def fit_condition(self) -> str:
        """SQL for the audited rows from which the entity, the features and their categories are inferred."""
        return "in_reference" if self.is_monitoring else "true"
