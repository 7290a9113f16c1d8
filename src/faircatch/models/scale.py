"""Converts between scores and log-odds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from faircatch.stats.intervals import Floats


@dataclass(frozen=True)
class ScoreScale:
    """The mapping from scores to log-odds: the logit if `are_probabilities`, then multiplication by `slope`."""

    are_probabilities: bool
    slope: float = 1.0

    def to_log_odds(self, scores: Floats) -> Floats:
        unscaled = logit(np.clip(scores, 1e-15, 1 - 1e-15)) if self.are_probabilities else scores
        return np.asarray(self.slope * unscaled)

    def to_scores(self, log_odds: Floats) -> Floats:
        return np.asarray(expit(log_odds / self.slope) if self.are_probabilities else log_odds / self.slope)
