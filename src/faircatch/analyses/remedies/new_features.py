"""The remedy `new-features`: candidate features are selected on one split of the rows and evaluated on the other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from faircatch.analyses.features import measure_predictability
from faircatch.analyses.outcomes import Outcomes
from faircatch.analyses.remedies.candidates import CandidateFeature, generate_candidate_features
from faircatch.analyses.remedies.targets import TargetGap
from faircatch.analyses.remedies.trials import Trial, match_alert_budget
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.features.plan import MAX_FEATURE_VALUE
from faircatch.data.queries.folds import FOLD_COUNT, LATEST_FOLD
from faircatch.data.queries.samples import Sample, compute_sample_scale, draw_sample
from faircatch.models.training import Trainer, compute_sampling_rates
from faircatch.schema.base import Rows
from faircatch.schema.causes import NewFeature
from faircatch.spec.model import Feature
from faircatch.spec.writing import format_toml_key, format_toml_lines
from faircatch.sql.expressions import build_finite_sql, format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.clusters import sum_by_code
from faircatch.stats.intervals import safe_divide
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log_step

_MAX_LEGITIMATE_ROWS = 400_000
_MAX_SELECTED_FEATURES = 6
_MAX_CONTRIBUTION_ROWS = 1_000
_PREDICTABILITY_SAMPLE_SIZE = 20_000
# A selected candidate's minimum contribution: in log-odds, and as a fraction of the largest contribution.
_MIN_CONTRIBUTION = 0.05
_MIN_RELATIVE_CONTRIBUTION = 0.08


def try_new_features(baseline: Outcomes, trainer: Trainer, target: TargetGap) -> Trial | None:
    """Return a trial that retrains with the best candidate features for `target`, or None if there are none."""
    dataset = baseline.rows.dataset
    if not (candidates := generate_candidate_features(dataset)):
        return None
    log_step("Trying new features")
    sample = _draw_candidate_sample(trainer.table, dataset, candidates)
    base_count = len(dataset.features)
    selected_indices = _select_candidates(_build_trainer(trainer, sample, dataset), base_count, target)
    if not selected_indices:
        return None
    candidates_by_column = {base_count + index: candidates[index] for index in selected_indices}
    features = _describe_candidates(dataset, sample, candidates_by_column)
    sample = replace(sample, x=sample.x.take([*range(base_count), *sorted(candidates_by_column)], axis=1))
    extended_trainer = _build_trainer(trainer, sample, dataset)
    is_time_split = dataset.spec.data.split == "time"
    if is_time_split:
        test_sample = sample[sample.fold == LATEST_FOLD]
    else:
        test_sample = _reweight_to_totals(sample[sample.split_index == 1], dataset, target)
    if len(set(test_sample.fraud)) < 2:
        return None
    folds = [LATEST_FOLD] if is_time_split else range(FOLD_COUNT)
    base_scores = trainer.fit_out_of_fold(folds).predict_scores(test_sample.x[:, :base_count], test_sample.fold)
    test_sample = replace(test_sample, score=base_scores, alert=base_scores >= (baseline.policy.threshold or 0))
    extended_scores = extended_trainer.fit_out_of_fold(folds).predict_scores(test_sample.x, test_sample.fold)
    alerts, _ = match_alert_budget(test_sample, extended_scores)
    return Trial(
        "new-features",
        f"Retraining with {format_list([feature.name for feature in features], _MAX_SELECTED_FEATURES)}",
        target,
        test_sample,
        alerts,
        trainers=(trainer, extended_trainer),
        features=features,
        spec_lines=_format_spec_lines(dataset, features),
    )


def _draw_candidate_sample(table: Relation, dataset: Dataset, candidates: Sequence[CandidateFeature]) -> Sample:
    """Return the training rows of `table` and extra legitimate test rows, with `candidates` as additional columns."""
    columns = {f"candidate_{index}": candidate.table_sql for index, candidate in enumerate(candidates)}
    finite_columns = {f"{name}_finite": build_finite_sql(name, MAX_FEATURE_VALUE) for name in columns}
    table = table.derive_columns(columns, finite_columns)
    fraud_rate, legitimate_rate = compute_sampling_rates(dataset)
    legitimate_count = dataset.summary.rows - dataset.summary.frauds
    test_rate = min(compute_sample_scale(dataset) * _MAX_LEGITIMATE_ROWS / legitimate_count, 1.0)
    legitimate_rate_sql = (
        f"CASE WHEN split_index = 1 OR fold = {LATEST_FOLD} "
        f"THEN {format_literal(test_rate)} ELSE {format_literal(legitimate_rate)} END"
    )
    rate_sql = f"CASE WHEN y = 1 THEN {format_literal(fraud_rate)} ELSE {legitimate_rate_sql} END"
    return draw_sample(table, dataset, rate_sql, extra_columns=list(finite_columns))


def _build_trainer(baseline_trainer: Trainer, sample: Sample, dataset: Dataset) -> Trainer:
    """Return a trainer with the columns of `sample` and the same rows as `baseline_trainer`."""
    training_sample = sample.subsample_rows(np.where(sample.fraud, *compute_sampling_rates(dataset)))
    return Trainer.from_sample(training_sample, baseline_trainer.table)


def _reweight_to_totals(sample: Sample, dataset: Dataset, target: TargetGap) -> Sample:
    """Return `sample` post-stratified to the fraud and legitimate counts of each group of `target.grouping`."""
    cell_indices = 2 * sample.groups[:, target.grouping_index] + sample.fraud
    totals = dataset.groupings[target.grouping_index].counts.ravel()
    factors = safe_divide(totals, sum_by_code(cell_indices, sample.sampling_weight, len(totals)))
    return replace(sample, sampling_weight=sample.sampling_weight * factors[cell_indices])


def _select_candidates(trainer: Trainer, base_count: int, target: TargetGap) -> list[int]:
    """Return the indices of the candidates whose SHAP values best separate the labels in the worst group of `target`.

    The candidates are the columns of `trainer.sample` after the first `base_count`.
    """
    sample = trainer.sample
    is_selection_row = (sample.fold != LATEST_FOLD) & ((sample.split_index == 0) | (sample.fold.max() == LATEST_FOLD))
    in_group = is_selection_row & (sample.groups[:, target.grouping_index] == target.worst_code)
    fraud_rows, legitimate_rows = (
        np.flatnonzero(in_group & (sample.fraud == label))[:_MAX_CONTRIBUTION_ROWS] for label in (True, False)
    )
    if not (len(fraud_rows) and len(legitimate_rows)):
        return []
    trees = trainer.fit_rows(is_selection_row)
    fraud_means = trees.compute_contributions(sample.x[fraud_rows]).mean(0)
    legitimate_means = trees.compute_contributions(sample.x[legitimate_rows]).mean(0)
    contributions = (fraud_means - legitimate_means)[base_count:-1]
    top_indices = np.argsort(-contributions, kind="stable")[:_MAX_SELECTED_FEATURES]
    min_contribution = max(_MIN_CONTRIBUTION, _MIN_RELATIVE_CONTRIBUTION * contributions.max())
    return [int(index) for index in top_indices if contributions[index] >= min_contribution]


def _describe_candidates(
    dataset: Dataset, sample: Sample, candidates_by_column: dict[int, CandidateFeature]
) -> list[NewFeature]:
    """Return the result record of each of `candidates_by_column`, with its accuracy at predicting each grouping."""
    sample = sample.subsample_rows(np.where(sample.fraud, 1, _PREDICTABILITY_SAMPLE_SIZE / dataset.summary.rows))
    _, *targets = measure_predictability(replace(sample, x=sample.x[:, list(candidates_by_column)]))
    grouping_targets = dict(zip(dataset.spec.groups, targets, strict=True))
    return [
        NewFeature(
            candidate.name,
            candidate.sql,
            candidate.why,
            reveals={name: target.accuracies[index] for name, target in grouping_targets.items()},
            revealed=Rows(name for name, target in grouping_targets.items() if target.is_revealed_by(index)),
        )
        for index, candidate in enumerate(candidates_by_column.values())
    ]


def _format_spec_lines(dataset: Dataset, features: Sequence[NewFeature]) -> str:
    """Return the TOML that adds `features` to the spec.

    A spec that lists any feature must list all, so the automatically selected features of `dataset` are included.
    """
    definitions = dict(dataset.spec.features) if dataset.chosen_automatically else {}
    for feature in features:
        risk = f"It reveals {format_list(feature.revealed)}." if feature.revealed else None
        definitions[feature.name] = Feature(sql=feature.sql, why=feature.why, risk=risk)
    lines = []
    for name, definition in definitions.items():
        fields = definition.model_dump(exclude_none=True, exclude={"categories"})
        lines += [f"[features.{format_toml_key(name)}]", *format_toml_lines(fields), ""]
    return "\n".join(lines)
