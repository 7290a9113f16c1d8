"""The optimism of a model's scores on its training rows, relative to held-out rows, and its correction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from faircatch.data.queries.samples import Matrix
from faircatch.models.scale import ScoreScale
from faircatch.models.score_adjustment import ScoreAdjustment
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Floats

if TYPE_CHECKING:
    from faircatch.models.training import Trainer

_MAX_ROWS_PER_LABEL = 30_000
_QUANTILE_COUNT = 25
_MIN_TAIL_ROWS = 3
_PROBABILITY_SCALE = ScoreScale(are_probabilities=True)


@dataclass(frozen=True)
class Optimism:
    """By label, paired quantiles of the training rows' log-odds: `in_sample`, and `held_out` (out-of-fold)."""

    in_sample: Sequence[Sequence[float]]
    held_out: Sequence[Sequence[float]]

    @classmethod
    def from_trainer(cls, trainer: Trainer, folds: Sequence[int], adjustment: ScoreAdjustment | None) -> Self:
        """Return the optimism of the final model of `trainer`, after `adjustment`, on the rows of `folds`."""
        sample = trainer.sample
        fold_models = trainer.fit_out_of_fold(folds)
        in_sample = []
        held_out = []
        for label in (0, 1):
            # The sample is in hash order, so its first rows are a random subset.
            indices = np.flatnonzero((sample.fraud == label) & np.isin(sample.fold, folds))[:_MAX_ROWS_PER_LABEL]
            x = sample.x[indices]
            in_sample.append(_compute_quantiles(trainer.fit_excluding_folds().predict_scores(x), x, adjustment))
            held_out.append(_compute_quantiles(fold_models.predict_scores(x, sample.fold[indices]), x, adjustment))
        return cls(in_sample, held_out)

    def build_correction_step(self, score: str, condition: str, shares: Sequence[float], output: str) -> BatchStep:
        """Return the step that adds `output`: the column `score`, mapped to its held-out distribution.

        Only labelled rows that meet the SQL `condition` change. `shares` are, by label, their training-row shares.
        """

        def correct_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            scores = np.array(batch["uncorrected"].to_numpy(zero_copy_only=False))
            labels = batch["corrected_label"].to_numpy()
            for label, share in enumerate(shares):
                if share and self.in_sample[label]:
                    margins = _PROBABILITY_SCALE.to_log_odds(scores[labels == label])
                    offsets = np.subtract(self.held_out[label], self.in_sample[label])
                    margins += share * np.interp(margins, self.in_sample[label], offsets)
                    scores[labels == label] = _PROBABILITY_SCALE.to_scores(margins)
            return {output: scores}

        inputs = {"uncorrected": score, "corrected_label": f"coalesce(CASE WHEN {condition} THEN y END, -1)"}
        return BatchStep(inputs, {output: "double"}, correct_batch)


def _compute_quantiles(scores: Floats, x: Matrix, adjustment: ScoreAdjustment | None) -> list[float]:
    """Return rounded quantiles of the log-odds of `scores`, dense in the tails; none if there are too few rows."""
    if len(scores) <= 2 * _MIN_TAIL_ROWS:
        return []
    margins = _PROBABILITY_SCALE.to_log_odds(adjustment.adjust_scores(scores, x) if adjustment else scores)
    max_log_odds = -logit(_MIN_TAIL_ROWS / len(scores))
    levels = expit(np.linspace(-max_log_odds, max_log_odds, _QUANTILE_COUNT))
    return [round(float(value), 2) for value in np.quantile(margins, levels)]
