"""The remedies `reweight` and `drop-features`, which retrain the model."""

from collections.abc import Iterator, Sequence

import numpy as np

from faircatch.analyses.remedies.targets import TargetGap
from faircatch.analyses.remedies.trials import ModelUpdate, Trial, match_alert_budget
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Sample
from faircatch.models.training import Trainer
from faircatch.schema.data import UsedFeature
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log_step

_MAX_WEIGHT_FACTOR = 20.0
# A group is underrepresented if its fraud count is below this fraction of the largest group's.
_UNDERREPRESENTED_FRACTION = 0.5


def try_retraining(
    dataset: Dataset, sample: Sample, trainer: Trainer, features: Sequence[UsedFeature], target: TargetGap
) -> Iterator[Trial]:
    """Yield the trials that apply to `target`: upweighting underrepresented frauds, and dropping risky `features`."""

    def run_trial(name: str, description: str, modified_trainer: Trainer) -> Trial:
        log_step(description)
        models = modified_trainer.fit_out_of_fold(np.unique(sample.fold).tolist())
        alerts, threshold = match_alert_budget(sample, models.predict_scores(sample.x, sample.fold))
        update = ModelUpdate(modified_trainer, min(threshold, 2.0))
        return Trial(name, description, target, sample, alerts, update, trainers=(trainer, modified_trainer))

    grouping = dataset.groupings[target.grouping_index]
    fraud_counts = grouping.counts[:, 1]
    is_underrepresented = (fraud_counts > 0) & (fraud_counts < _UNDERREPRESENTED_FRACTION * fraud_counts.max())
    if target.is_fraud_metric and is_underrepresented.any():
        balancing_factors = np.minimum(fraud_counts.max() / np.maximum(fraud_counts, 1), _MAX_WEIGHT_FACTOR)
        factors = np.where(is_underrepresented, balancing_factors, 1.0)
        weights = np.where(trainer.sample.fraud, factors[trainer.sample.groups[:, target.grouping_index]], 1.0)
        group_list = format_list(
            f"{grouping.groups.names[code]} ({factors[code]:.3g}×)" for code in np.flatnonzero(is_underrepresented)
        )
        description = f"Retraining with more weight on {dataset.summary.terms.frauds} in {group_list}"
        yield run_trial("reweight", description, trainer.copy_with(row_weights=weights))
    dropped_names = {
        index: feature.name for index, feature in enumerate(features) if feature.is_watched(target.grouping)
    }
    if 0 < len(dropped_names) < len(features):
        description = f"Retraining without {format_list(dropped_names.values(), 12)}"
        yield run_trial("drop-features", description, trainer.copy_with(dropped_features=list(dropped_names)))
