"""The remedy `group-blind`: adjusts the model's scores by group propensities that are predicted from the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.remedies.targets import TargetGap
from faircatch.analyses.remedies.trials import ModelUpdate, Trial
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.samples import Sample
from faircatch.models.scale import ScoreScale
from faircatch.models.score_adjustment import ScoreAdjustment, fit_propensity_model, predict_propensities
from faircatch.schema.causes import FrontierPoint, Measure
from faircatch.schema.data import Features
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS
from faircatch.stats.checks import find_small_groups
from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import Floats, Ints, Mask, safe_divide
from faircatch.stats.score_adjustment import (
    MIN_ODDS_DIVISOR,
    CandidateRows,
    compute_log_odds_offset,
    fit_adjustment_path,
    fit_log_odds_slope,
)
from faircatch.stats.thresholds import find_threshold
from faircatch.utils.concurrency import map_concurrently
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log_step

_MAX_GROUPS = 64
# The propensity model is trained on the highest scores: this multiple of the alert count, within these sample sizes.
_TRAINING_ALERT_MULTIPLE = 8
_MIN_TRAINING_ROWS = 3_000
_MAX_TRAINING_ROWS = 40_000
# A row this far below the threshold, in log-odds, cannot become an alert.
_MAX_LOG_ODDS_DISTANCE = 1 - np.log(MIN_ODDS_DIVISOR)
# The penalty is constant below this fraction of a limit, so that no recall is traded for a smaller gap.
_MIN_PENALISED_LIMIT_SHARE = 0.3


def select_blind_inputs(dataset: Dataset, features: Features) -> list[int]:
    """Return the indices of the features of `dataset` that read no grouping, copy of one or protected column.

    Unless `features.model_inputs` is set, the source columns of label leaks are excluded too.
    """
    forbidden_sources = {source for grouping in dataset.groupings for source in grouping.groups.sources}
    if not features.model_inputs:
        forbidden_sources |= {source for feature in features.used if feature.leaks for source in feature.sources}
    allowed_names = {feature.name for feature in features.used if not feature.is_sensitive}
    return [
        index
        for index, feature in enumerate(dataset.features)
        if feature.name in allowed_names and forbidden_sources.isdisjoint(feature.sources)
    ]


@dataclass(frozen=True)
class _PathPoint:
    """One step of an adjustment path: its reported `metrics`, propensity `coefficients` and held-out `alerts`."""

    metrics: FrontierPoint
    target: TargetGap
    coefficients: Floats
    alerts: Mask
    threshold: float


@dataclass(frozen=True)
class GroupBlindRemedy:
    """The search for a score adjustment for one grouping.

    Propensities and coefficients are cross-fitted: fitted on each split of `sample` and evaluated on the other.
    """

    baseline: Outcomes
    sample: Sample
    scale: ScoreScale
    features: Features
    input_indices: Sequence[int]
    targets: Sequence[TargetGap]

    def build_trial(self, name: str) -> tuple[Trial, list[FrontierPoint]]:
        """Return the best adjustment as a trial called `name`, and the frontier from which it was selected."""
        grouping = self.targets[0].grouping
        log_step(f"Seeking a group-blind model for {grouping}")
        zero_coefficients = np.zeros(len(self._adjusted_codes))
        unadjusted = self._evaluate_point(self.targets[0], None, self.sample.alert, zero_coefficients, np.nan)
        targets_by_measure = {target.measure: target for target in reversed(self.targets)}
        points = [unadjusted]
        for target in reversed(targets_by_measure.values()):
            points += self._fit_path(target)
        best = min(points, key=partial(self._compute_sort_key, unadjusted))
        frontier = [replace(point.metrics, chosen=point is best and best is not unadjusted) for point in points]
        description = f"The same model, with a tilt that does not read {grouping}"
        threshold = None if best is unadjusted else float(self._calibrated_scale.to_scores(np.array(best.threshold)))
        update = ModelUpdate(threshold=threshold, fit_adjustment=partial(self._fit_adjustment, best.coefficients))
        notes = self._build_notes()
        trial = Trial(
            name,
            description,
            best.target,
            self.sample,
            best.alerts,
            update,
            notes,
            selection_count=2,
            is_equalized=True,
        )
        if best is unadjusted:
            reason = "No point of the frontier narrows the gap within the limit on recall."
            trial = replace(trial, rejection_reason=reason)
        return trial, frontier

    def _build_notes(self) -> list[str]:
        dataset = self.baseline.rows.dataset
        grouping = self.targets[0].grouping
        notes = [
            f"It was fitted with knowledge of the groups of {grouping}, and works through features related to them."
        ]
        sources = dataset.groupings[self.targets[0].grouping_index].groups.sources
        used_sources = [name for name in sources if any(name in feature.sources for feature in dataset.features)]
        copies = (feature for feature in self.features.used if grouping in feature.copies)
        used_sources = list(dict.fromkeys([*used_sources, *(name for feature in copies for name in feature.reads)]))
        if used_sources and self.baseline.rows.scorer:
            notes.append(f"The tilt does not read {format_list(used_sources)}, but the model under it still does.")
        return notes

    @cached_property
    def _adjusted_codes(self) -> Ints:
        """The codes of the groups whose rates are equalized."""
        counts = self.baseline.counts[self.targets[0].grouping]
        largest_codes = np.argsort(-counts.total.weighted, kind="stable")[:_MAX_GROUPS]
        return np.setdiff1d(largest_codes, find_small_groups(counts))

    @cached_property
    def _group_indices(self) -> Ints:
        """The index of each row's group in `_adjusted_codes`, or -1."""
        indices = np.full(len(self.baseline.counts[self.targets[0].grouping].names), -1)
        indices[self._adjusted_codes] = np.arange(len(self._adjusted_codes))
        return np.asarray(indices[self.sample.groups[:, self.targets[0].grouping_index]])

    @cached_property
    def _alert_budget(self) -> float:
        return float(self.sample.population_weight[self.sample.alert].sum())

    @cached_property
    def _training_rows(self) -> Ints:
        """The indices of the high-scoring rows on which the propensity model is trained."""
        scores = self.sample.score
        min_score = find_threshold(scores, self.sample.population_weight, _TRAINING_ALERT_MULTIPLE * self._alert_budget)
        min_score = min(min_score, find_threshold(scores, np.ones(len(scores)), _MIN_TRAINING_ROWS))
        return np.flatnonzero(scores >= min_score)[:_MAX_TRAINING_ROWS]

    @cached_property
    def _calibrated_scale(self) -> ScoreScale:
        """`scale`, with its slope fitted by logistic regression unless the audit trained the model."""
        if self.baseline.rows.origin.origin == "trained":
            return self.scale
        sample = self.sample
        rows = self._training_rows
        log_odds = self.scale.to_log_odds(sample.score[rows])
        slope = fit_log_odds_slope(log_odds, sample.fraud[rows], sample.population_weight[rows])
        return replace(self.scale, slope=slope)

    @cached_property
    def _log_odds(self) -> Floats:
        return self._calibrated_scale.to_log_odds(self.sample.score)

    @cached_property
    def _candidate_rows(self) -> Ints:
        """The indices of the rows that can be alerts after an adjustment."""
        return np.flatnonzero(self._log_odds >= self._log_odds[self.sample.alert].min() - _MAX_LOG_ODDS_DISTANCE)

    @cached_property
    def _propensities(self) -> Floats:
        """The held-out group propensities of `_candidate_rows`."""
        split_indices = self.sample.split_index
        propensities = np.zeros((len(self._candidate_rows), len(self._adjusted_codes)))

        def predict_split(split_index: int) -> None:
            in_split = split_indices[self._candidate_rows] == split_index
            training_rows = self._training_rows[split_indices[self._training_rows] != split_index]
            if len(training_rows):
                x = self.sample.x[self._candidate_rows[in_split]].take(self.input_indices, axis=1)
                booster = self._fit_adjustment(np.zeros(0), training_rows).booster
                propensities[in_split] = predict_propensities(booster, x, len(self._adjusted_codes))

        list(map_concurrently(predict_split, (0, 1), self.baseline.table.engine.threads))
        return propensities

    def _fit_adjustment(self, coefficients: Floats, rows: Ints | None = None) -> ScoreAdjustment:
        """Return an adjustment with `coefficients` and a propensity model fitted on `rows` or `_training_rows`."""
        rows = self._training_rows if rows is None else rows
        x = self.sample.x[rows].take(self.input_indices, axis=1)
        weights = self.sample.population_weight[rows]
        booster = fit_propensity_model(x, self._group_indices[rows], len(self._adjusted_codes), weights)
        return ScoreAdjustment(booster, self.input_indices, coefficients, self._calibrated_scale)

    def _fit_path(self, target: TargetGap) -> list[_PathPoint]:
        """Return the points of the adjustment path for `target`. Each split uses the other split's coefficients."""
        sample = self.sample
        rows = self._candidate_rows
        paths = [
            fit_adjustment_path(self._build_candidate_rows(target, sample.split_index == split_index))
            for split_index in (0, 1)
        ]
        log_odds = self._log_odds[rows]
        weights = sample.population_weight[rows]
        in_first_split = sample.split_index[rows] == 0
        points = []
        for first_coefficients, second_coefficients in zip(*paths, strict=True):
            propensity_sums = np.where(
                in_first_split, self._propensities @ second_coefficients, self._propensities @ first_coefficients
            )
            adjusted_log_odds = log_odds + compute_log_odds_offset(propensity_sums)
            threshold = find_threshold(adjusted_log_odds, weights, self._alert_budget)
            alerts = np.zeros(len(sample), bool)
            alerts[rows] = adjusted_log_odds >= threshold
            mean_coefficients = (first_coefficients + second_coefficients) / 2
            points.append(self._evaluate_point(target, target.measure, alerts, mean_coefficients, threshold))
        return points

    def _build_candidate_rows(self, target: TargetGap, mask: Mask) -> CandidateRows:
        """Return the input of `fit_adjustment_path` for `target`, restricted to the rows in `mask`."""
        sample = self.sample
        weights = sample.population_weight
        group_indices = np.where(sample.fraud == target.is_fraud_metric, self._group_indices, -1)
        totals = sum_by_code(group_indices[mask] + 1, weights[mask], len(self._adjusted_codes) + 1)[1:]
        is_selected = mask[self._candidate_rows]
        rows = self._candidate_rows[is_selected]
        alert_budget = float(weights[mask & sample.alert].sum())
        return CandidateRows(
            self._log_odds[rows],
            self._propensities[is_selected],
            weights[rows],
            group_indices[rows],
            totals,
            alert_budget,
        )

    @cached_property
    def _cells(self) -> tuple[Ints, Floats, Floats]:
        """Each row's (group, label) cell index, each row's weight, and the total weight of each cell."""
        cell_indices = 2 * (self._group_indices + 1) + self.sample.fraud
        weights = self.sample.population_weight
        totals = sum_by_code(cell_indices, weights, 2 * len(self._adjusted_codes) + 2).reshape(-1, 2)
        return cell_indices, weights, totals

    def _evaluate_point(
        self, target: TargetGap, measure: Measure | None, alerts: Mask, coefficients: Floats, threshold: float
    ) -> _PathPoint:
        """Return the point with the recall and gaps of `alerts`. `measure` is the rate that its path equalizes."""
        cell_indices, weights, totals = self._cells
        alert_totals = sum_by_code(cell_indices[alerts], weights[alerts], totals.size).reshape(-1, 2)
        false_alarm_rates, recalls = safe_divide(alert_totals, totals)[1:].T
        metrics = FrontierPoint(
            grouping=target.grouping,
            aim=measure,
            recall=alert_totals[:, 1].sum() / totals[:, 1].sum(),
            recall_gap=np.fmax.reduce(recalls) - np.fmin.reduce(recalls),
            false_alarm_ratio=float(safe_divide(np.fmin.reduce(false_alarm_rates), np.fmax.reduce(false_alarm_rates))),
        )
        return _PathPoint(metrics, target, coefficients, alerts, threshold)

    def _compute_sort_key(self, unadjusted: _PathPoint, point: _PathPoint) -> tuple[bool, int, float]:
        """Return whether `point` exceeds `limits.recall_loss`, its count of exceeded limits, and its penalty.

        The smallest key is the best. The recall loss is relative to `unadjusted`.
        """
        limits = self.baseline.rows.dataset.spec.limits
        recall_loss = unadjusted.metrics.recall - point.metrics.recall
        check_names = {PRIMARY_CHECKS[target.metric].name for target in self.targets}
        check_names |= {definition.name for definition in PRIMARY_CHECKS.values()} & {*limits.gates}
        values = {name: value for name in sorted(check_names) if (value := getattr(point.metrics, name)) is not None}
        limit_shares = [
            CHECKS[name].compute_limit_share(value, getattr(limits, name)) for name, value in values.items()
        ]
        # The penalty is quadratic up to the limit and linear above it, as in the Huber loss.
        penalty = sum(
            max(share, _MIN_PENALISED_LIMIT_SHARE) ** 2 if share < 1 else 2 * share - 1 for share in limit_shares
        )
        penalty += (max(recall_loss, 0) / (limits.recall_loss or 1)) ** 2 / 2
        return recall_loss > limits.recall_loss, sum(share > 1 for share in limit_shares), penalty
