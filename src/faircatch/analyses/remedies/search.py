"""Runs the remedy trials, in order of recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from faircatch.analyses.evaluation import Evaluation
from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.remedies.assessment import assess_trials
from faircatch.analyses.remedies.targets import TargetGap
from faircatch.analyses.remedies.thresholds import GroupThresholdRemedy
from faircatch.analyses.remedies.trials import Remedies, Trial, match_alert_budget
from faircatch.data.queries.samples import Sample
from faircatch.models.scale import ScoreScale
from faircatch.schema.causes import FrontierPoint
from faircatch.schema.data import Features
from faircatch.utils.concurrency import run_concurrently

if TYPE_CHECKING:
    from faircatch.models.training import Trainer


def try_remedies(
    baseline: Evaluation,
    sample: Sample,
    scale: ScoreScale,
    trainer: Trainer | None,
    features: Features,
    targets: Sequence[Sequence[TargetGap]],
) -> Remedies:
    """Return the remedies for `targets`, evaluated against `baseline` on `sample`.

    Retraining comes first, since it can improve every group; then group-blind adjustment; then per-group thresholds.
    """
    outcomes = baseline.outcomes
    suffixes = ["", *(f":{gaps[0].grouping}" for gaps in targets[1:])]
    targets_by_suffix = dict(zip(suffixes, targets, strict=True))
    retraining_trials, postprocessing_result = run_concurrently(
        lambda: _run_retraining_trials(outcomes, sample, trainer, features, targets[0][0]) if trainer else [],
        lambda: _run_postprocessing_trials(outcomes, sample, scale, features, targets_by_suffix),
        outcomes.table.engine.threads,
    )
    postprocessing_trials, frontier = postprocessing_result
    trials = [*retraining_trials, *postprocessing_trials]
    return Remedies(assess_trials(baseline, trials), frontier, {trial.name: trial.model_update for trial in trials})


def _run_retraining_trials(
    baseline: Outcomes, sample: Sample, trainer: Trainer, features: Features, target: TargetGap
) -> list[Trial]:
    """Return the trials for `target` that retrain the model with `trainer`."""
    from faircatch.analyses.remedies.new_features import try_new_features
    from faircatch.analyses.remedies.retraining import try_retraining

    new_features_trial, other_trials = run_concurrently(
        lambda: try_new_features(baseline, trainer, target),
        lambda: list(try_retraining(baseline.rows.dataset, sample, trainer, features.used, target)),
        trainer.threads,
    )
    return [new_features_trial, *other_trials] if new_features_trial else other_trials


def _run_postprocessing_trials(
    baseline: Outcomes,
    sample: Sample,
    scale: ScoreScale,
    features: Features,
    targets_by_suffix: Mapping[str, Sequence[TargetGap]],
) -> tuple[list[Trial], list[FrontierPoint]]:
    """Return the trials that do not retrain, and their frontier. Keys of `targets_by_suffix` end the trial names."""
    dataset = baseline.rows.dataset
    trials = []
    frontier = []
    if dataset.features and _has_single_threshold(baseline):
        from faircatch.analyses.remedies.group_blind import GroupBlindRemedy, select_blind_inputs

        if input_indices := select_blind_inputs(dataset, features):
            for suffix, gaps in targets_by_suffix.items():
                remedy = GroupBlindRemedy(baseline, sample, scale, features, input_indices, gaps)
                trial, points = remedy.build_trial(f"group-blind{suffix}")
                trials.append(trial)
                frontier += points
    scored_sample = sample[~np.isnan(sample.score)] if baseline.rows.null_score_count else sample
    for suffix, gaps in targets_by_suffix.items():
        threshold_trials = _run_threshold_trials(baseline, scored_sample, scale, gaps[0], suffix)
        trials += [_restore_unscored_rows(trial, sample) for trial in threshold_trials]
    return trials, frontier


def _restore_unscored_rows(trial: Trial, sample: Sample) -> Trial:
    """Return `trial` on all rows of `sample`. Those with a null score, which `trial` lacks, retain their decisions."""
    if len(trial.sample) == len(sample):
        return trial
    alerts = np.tile(sample.alert, (2, 1))
    alerts[:, ~np.isnan(sample.score)] = trial.sample.alert, trial.alerts
    return replace(
        trial,
        sample=replace(sample, alert=alerts[0]),
        alerts=alerts[1],
        decision_sample=None if trial.decision_sample is None else sample,
        notes=[*trial.notes, "The rows with no score keep their decisions."],
    )


def _run_threshold_trials(
    baseline: Outcomes, sample: Sample, scale: ScoreScale, target: TargetGap, suffix: str
) -> list[Trial]:
    """Return the trials for `target` that only set thresholds. `suffix` ends their names.

    If the audited decisions are not a threshold on the scores, a rule may cause the gap. One common threshold is then a
    trial of its own, and per-group thresholds are credited only with what they add to it.
    """

    def build_group_trial(baseline_sample: Sample) -> Trial:
        remedy = GroupThresholdRemedy(baseline.rows.dataset, baseline_sample, scale, target)
        return remedy.build_trial(f"thresholds{suffix}")

    if baseline.policy.threshold is not None:
        return [build_group_trial(sample)]
    alerts, threshold = match_alert_budget(sample, sample.score)
    if (alerts == sample.alert).all():
        return [build_group_trial(sample)]
    description = f"One threshold of {threshold:.6g} on the scores, in place of the decisions"
    group_trial = build_group_trial(replace(sample, alert=alerts))
    notes = [*group_trial.notes, "It is measured against the same scores at one common threshold."]
    return [
        Trial(f"common-threshold{suffix}", description, target, sample, alerts),
        replace(group_trial, notes=notes, decision_sample=sample),
    ]


def _has_single_threshold(baseline: Outcomes) -> bool:
    return baseline.policy.threshold is not None and not baseline.policy.group_thresholds
