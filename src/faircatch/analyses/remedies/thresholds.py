"""The remedy `thresholds`: a separate threshold for each group."""

from dataclasses import dataclass

import numpy as np

from faircatch.analyses.remedies.targets import TargetGap
from faircatch.analyses.remedies.trials import ModelUpdate, Trial, match_alert_budget
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Sample
from faircatch.models.scale import ScoreScale
from faircatch.stats.intervals import Floats, Mask
from faircatch.stats.thresholds import MIN_CASES_TO_FIT, fit_group_offsets
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log_step

_LEGAL_NOTICE = (
    "Per-group thresholds use a row's group at decision time, which some laws forbid. "
    "Take legal advice before using them."
)


@dataclass(frozen=True)
class GroupThresholdRemedy:
    """The search for per-group thresholds that narrow the gap `target` on `sample`."""

    dataset: Dataset
    sample: Sample
    scale: ScoreScale
    target: TargetGap

    def build_trial(self, name: str) -> Trial:
        """Return a trial called `name`, with cross-fitted alerts and with thresholds fitted on all of `sample`."""
        grouping = self.target.grouping
        log_step(f"Trying per-group thresholds for {grouping}")
        log_odds = self.scale.to_log_odds(self.sample.score)
        offsets = self.fit_held_out_offsets(log_odds)
        alerts, _ = match_alert_budget(self.sample, log_odds - offsets, ~np.isnan(offsets))
        groups = self.dataset.groupings[self.target.grouping_index].groups
        thresholds = {
            group: float(threshold)
            for group, threshold in zip(groups.names, self._fit_final_thresholds(log_odds), strict=True)
            if np.isfinite(threshold)
        }
        notes = [_LEGAL_NOTICE]
        if withheld_groups := [groups.names[code] for code in groups.withheld_codes]:
            notes.append(
                f"{format_list(withheld_groups)} kept the common threshold: a saved model holds no withheld name."
            )
        if small_groups := [
            group for group in groups.names if group not in thresholds and group not in withheld_groups
        ]:
            frauds = self.dataset.summary.terms.frauds
            cases = frauds if self.target.is_fraud_metric else f"{frauds} or false alarms"
            notes.append(
                f"{format_list(small_groups)} kept the common threshold: "
                f"fewer than {MIN_CASES_TO_FIT} {cases} to fit on."
            )
        description = f"A threshold for each group of {grouping}"
        update = ModelUpdate(group_thresholds={grouping: thresholds})
        return Trial(name, description, self.target, self.sample, alerts, update, notes, is_equalized=True)

    def fit_held_out_offsets(self, log_odds: Floats) -> Floats:
        """Return each row's threshold offset, fitted on the `log_odds` of the other folds, or NaN if it has none."""
        sample = self.sample
        offsets = np.zeros(len(sample))
        # A time split has a single fold, so the split index is used instead.
        folds = sample.fold if np.ptp(sample.fold) else sample.split_index
        for fold in np.unique(folds):
            in_fold = folds == fold
            offsets[in_fold] = self._fit_offsets(log_odds, ~in_fold)[sample.groups[in_fold, self.target.grouping_index]]
        return offsets

    def _fit_final_thresholds(self, log_odds: Floats) -> Floats:
        """Return each group's score threshold for new rows, fitted on the `log_odds` of all rows."""
        sample = self.sample
        group_codes = sample.groups[:, self.target.grouping_index]
        offsets = self._fit_offsets(log_odds, np.ones(len(sample), bool))
        is_adjustable = ~np.isnan(offsets[group_codes])
        alerts, common_threshold = match_alert_budget(sample, log_odds - offsets[group_codes], is_adjustable)
        thresholds = self.scale.to_scores(common_threshold + offsets)
        # Rounding error in the conversion from log-odds must not raise a threshold above the scores tied at it.
        np.minimum.at(thresholds, group_codes[alerts & is_adjustable], sample.score[alerts & is_adjustable])
        return thresholds

    def _fit_offsets(self, log_odds: Floats, mask: Mask) -> Floats:
        """Return each group's threshold offset, fitted on the `log_odds` of the rows in `mask`."""
        sample = self.sample
        weights = sample.population_weight
        groups = self.dataset.groupings[self.target.grouping_index].groups
        return fit_group_offsets(
            log_odds[mask],
            sample.fraud[mask],
            sample.groups[mask, self.target.grouping_index],
            weights[mask],
            group_count=len(groups.names),
            alert_share=weights[sample.alert].sum() / weights.sum(),
            rate_mask=sample.fraud[mask] == self.target.is_fraud_metric,
            recall_loss=self.dataset.spec.limits.recall_loss,
            fixed_groups=groups.withheld_codes,
        )
