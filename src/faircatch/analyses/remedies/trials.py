"""Data classes for a remedy trial and for the model update that saving it requires."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from faircatch.analyses.remedies.targets import TargetGap
from faircatch.schema.causes import FrontierPoint, NewFeature, Remedy
from faircatch.stats.intervals import Floats, Mask
from faircatch.stats.thresholds import find_threshold

if TYPE_CHECKING:
    from faircatch.data.queries.samples import Sample
    from faircatch.models.score_adjustment import ScoreAdjustment
    from faircatch.models.training import Trainer


@dataclass(frozen=True)
class ModelUpdate:
    """The changes that a remedy makes to the saved model.

    If `trainer` or `threshold` is None, the baseline's is used. `fit_adjustment` is called only when saving.
    """

    trainer: Trainer | None = None
    threshold: float | None = None
    group_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    fit_adjustment: Callable[[], ScoreAdjustment] | None = None


@dataclass(frozen=True)
class Trial:
    """A fitted remedy before its assessment.

    Attributes:
        alerts: The held-out alerts for the rows of `sample`.
        trainers: The trainers of the baseline and of the remedy, if it retrains the model.
        rejection_reason: The reason that the search produced no usable remedy, if so.
        selection_count: The multiple-comparison factor of a remedy that was selected on the evaluation rows.
        is_equalized: Whether `alerts` were fitted to equalize the group rates.
        decision_sample: `sample` with the audited decisions as alerts, if those of `sample` are a common threshold's.
    """

    name: str
    description: str
    target: TargetGap
    sample: Sample
    alerts: Mask
    model_update: ModelUpdate | None = None
    notes: Sequence[str] = ()
    trainers: tuple[Trainer, Trainer] | None = None
    features: Sequence[NewFeature] = ()
    spec_lines: str | None = None
    rejection_reason: str | None = None
    selection_count: int = 1
    is_equalized: bool = False
    decision_sample: Sample | None = None


@dataclass(frozen=True)
class Remedies:
    """The result of the remedy search. `model_updates` is keyed by remedy name."""

    tried: Sequence[Remedy] = ()
    frontier: Sequence[FrontierPoint] = ()
    model_updates: Mapping[str, ModelUpdate | None] = field(default_factory=dict)


def match_alert_budget(sample: Sample, scores: Floats, is_adjustable: Mask | None = None) -> tuple[Mask, float]:
    """Return the alerts and the threshold on `scores` that preserve the weighted alert count of `sample`.

    Rows outside `is_adjustable` retain their alerts.
    """
    is_adjustable = np.ones(len(sample), bool) if is_adjustable is None else is_adjustable
    weights = sample.population_weight[is_adjustable]
    threshold = find_threshold(scores[is_adjustable], weights, weights[sample.alert[is_adjustable]].sum())
    return np.where(is_adjustable, scores >= threshold, sample.alert), threshold
