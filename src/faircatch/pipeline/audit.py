"""The pipeline of the `audit` command."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from faircatch.analyses.action_levels import evaluate_action_levels
from faircatch.analyses.check_config import TrainingNoise
from faircatch.analyses.evaluation import Evaluation, evaluate_outcomes
from faircatch.analyses.operating_point import choose_policy, list_nearby_thresholds
from faircatch.analyses.outcomes import Outcomes, count_outcomes
from faircatch.analyses.performance import describe_model, request_calibration
from faircatch.analyses.periods import TemporalEvidence, request_temporal_evidence
from faircatch.analyses.proxies import analyse_proxies
from faircatch.analyses.remedies.targets import find_targets
from faircatch.analyses.remedies.trials import Remedies
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.features.config import FeatureConfig
from faircatch.data.queries.folds import assign_folds
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.errors import SpecError
from faircatch.models.scorer import ScoredRows
from faircatch.pipeline import models
from faircatch.pipeline.audit_summary import AuditOutcome
from faircatch.pipeline.features import analyse_dataset_features, exclude_sensitive_features
from faircatch.pipeline.job import Job
from faircatch.pipeline.result_builder import Conclusion, build_result
from faircatch.pipeline.spec_resolution import validate_fraud_class
from faircatch.pipeline.training_overlap import require_held_out_rows
from faircatch.reporting.findings.data import generate_data_findings, generate_proxy_findings
from faircatch.reporting.findings.features import generate_feature_findings
from faircatch.reporting.findings.remedies import generate_remedy_findings
from faircatch.reporting.findings.timing import generate_label_delay_findings, generate_latest_period_findings
from faircatch.reporting.results import AuditResult
from faircatch.schema.base import Rows
from faircatch.schema.causes import BlindSpot, Explanation
from faircatch.schema.data import DataSummary, Features, Proxy
from faircatch.schema.fairness import CalibrationBand, Model
from faircatch.spec.model import Spec
from faircatch.sql.shared_scan import SharedScan
from faircatch.stats.gaps import combine_verdicts
from faircatch.utils.concurrency import run_concurrently
from faircatch.utils.formatting import format_list
from faircatch.utils.progress import log_step

if TYPE_CHECKING:
    from faircatch.data.queries.samples import Sample
    from faircatch.models.external import ExternalModel
    from faircatch.models.training import Trainer


class _Causes(NamedTuple):
    proxies: dict[str, Proxy]
    blind_spots: list[BlindSpot]
    explanation: Mapping[str, Explanation] | None


@dataclass(frozen=True)
class AuditRequest:
    """The arguments of `audit` that are not part of the spec. `will_save` is whether `out` was given."""

    external_model: ExternalModel | None = None
    within: str | None = None
    remedies: bool = True
    remedy: str | None = None
    will_save: bool = False


def build_load_plan(spec: Spec, request: AuditRequest) -> LoadPlan:
    """Return the plan for loading the dataset. Raise SpecError if `spec` and `request` conflict."""
    validate_fraud_class(spec, request.external_model)
    is_precomputed = bool(spec.data.score or spec.data.decision)
    if request.external_model and is_precomputed:
        raise SpecError("Give a model, or its scores or decisions, not both.")
    is_training = not (is_precomputed or request.external_model)
    if request.remedy and not request.remedies:
        raise SpecError(
            f"remedy={request.remedy!r} selects a remedy to save, so it cannot be used with remedies=False "
            "(--no-remedies)."
        )
    if request.remedy == "new-features":
        raise SpecError("new-features produces lines for the spec, not a model. Add them, and audit again with --out.")
    if request.remedy and not is_training and not request.remedy.startswith("group-blind"):
        raise SpecError("For a model that faircatch did not train, the only remedy that can be saved is group-blind.")
    if request.external_model:
        feature_config = request.external_model.feature_config
    else:
        feature_config = FeatureConfig(describe_only=is_precomputed)
    return LoadPlan(Purpose.TRAINING if is_training else Purpose.EVALUATION, feature_config, within=request.within)


def run_audit(job: Job, request: AuditRequest) -> AuditResult:
    """Return the audit of the model that `request` or the spec of `job` names, or else of a newly trained one."""
    plan = build_load_plan(job.spec, request)
    if job.request.options.get("split") and not plan.is_training:
        raise SpecError("split (--split) applies to a model that faircatch trains. Select later rows with --where.")
    threads = job.engine.threads
    models.require_history(job, request.external_model)
    dataset = job.load_dataset(plan)
    models.require_gate_columns(dataset)
    require_held_out_rows(dataset, request.external_model)
    rows, trainer, analyse_features = score_dataset(dataset, request, is_training=plan.is_training)
    if trainer and (reduced_job := exclude_sensitive_features(job, analyse_features()[0])):
        return run_audit(reduced_job, request)

    def hash_and_analyse_features() -> tuple[Features, DataSummary]:
        _hash_inputs(job, request)
        return analyse_features()

    (outcomes, model, curve), (features, data) = run_concurrently(
        partial(_count_outcomes, rows, request), hash_and_analyse_features, threads
    )
    (sample, noise), (calibration, temporal) = run_concurrently(
        partial(_draw_sample_and_noise, outcomes, curve, request, trainer),
        partial(_analyse_stability, outcomes, model),
        threads,
    )
    leak = _describe_leak(features) if trainer and features.chosen_automatically else None
    evaluate = partial(evaluate_outcomes, outcomes, noise=noise, leak=leak, temporal=temporal)
    evaluation = evaluate()
    if trainer and evaluation.verdict == "pass" and dataset.spec.data.split != "time":
        from faircatch.analyses.forward_split import build_forward_scenarios

        if forward_scenarios := list(build_forward_scenarios(rows, outcomes.policy)):
            evaluation = evaluate(scenarios=forward_scenarios)
    find_proxies = partial(analyse_proxies, dataset)
    if model.rows == data.rows:
        # Every row was evaluated, so the proxy analysis uses the same correction for unlabelled rows.
        find_proxies = partial(analyse_proxies, replace(outcomes.rows.dataset, table=outcomes.table), outcomes.counts)
    try_remedies = partial(_try_remedies, evaluation, model, sample, trainer, features)
    analyse_causes = partial(_analyse_causes, evaluation, find_proxies, sample, features)
    remedies, causes = run_concurrently(try_remedies if request.remedies else Remedies, analyse_causes, threads)
    proxies, blind_spots, explanation = causes
    steps = evaluate_action_levels(rows, evaluation)
    verdict = combine_verdicts(step.verdict for step in steps) if len(steps) > 1 else evaluation.verdict
    audit_outcome = AuditOutcome(verdict, evaluation, model, steps, data, proxies, features, explanation or {})
    findings = [
        *audit_outcome.generate_model_findings(blind_spots),
        *generate_latest_period_findings(temporal.periods or (), evaluation.fairness, data.terms),
        *generate_label_delay_findings(temporal.label_delay, dataset.spec.data.maturity, data.terms),
        *generate_remedy_findings(remedies.tried, evaluation.operating_points, data),
        *generate_proxy_findings(proxies, data, is_audit=True),
        *generate_feature_findings(features, data.terms),
        *generate_data_findings(data),
    ]
    model_files = {}
    if trainer or request.remedy:
        from faircatch.pipeline.saving import build_saved_model

        saved_model = build_saved_model(evaluation, trainer or request.external_model, request.remedy, remedies)
        model_files = saved_model.serialize_files()
    options = {"remedies": request.remedies, "remedy": request.remedy, "within": request.within}
    return build_result(
        job,
        AuditResult,
        Conclusion(dataset.spec, data, audit_outcome.build_intro(), findings),
        options,
        model_files,
        command="audit",
        verdict=verdict,
        proxies=proxies,
        features=features,
        model=model,
        fairness=evaluation.fairness,
        operating_points=Rows(evaluation.operating_points) or None,
        calibration=calibration,
        periods=temporal.periods,
        thinning=temporal.label_delay,
        explanation=explanation,
        blind_spots=Rows(blind_spots),
        remedies=Rows(remedies.tried) if request.remedies else None,
        frontier=Rows(remedies.frontier) or None,
        steps=steps or None,
    )


def score_dataset(
    dataset: Dataset, request: AuditRequest, *, is_training: bool
) -> tuple[ScoredRows, Trainer | None, Callable[[], tuple[Features, DataSummary]]]:
    """Return the scored rows of `dataset`, the trainer, and a cached function for its feature analysis and summary.

    The analysis runs concurrently with any training or scoring. The trainer is None unless `is_training`.
    """
    if not _needs_sample(dataset, request):
        analyse_features = partial(analyse_dataset_features, dataset.table, dataset, model_inputs=False)
        return models.read_given_outputs(dataset.table, dataset), None, cache(analyse_features)
    folds = assign_folds(dataset, by_time=is_training and dataset.spec.data.split == "time")
    dataset = replace(dataset, unlabelled=folds.unlabelled)
    has_model = is_training or request.external_model is not None
    analyse_once = cache(partial(analyse_dataset_features, folds.table, dataset, model_inputs=has_model))
    if not has_model:
        return models.read_given_outputs(folds.table, dataset), None, analyse_once

    def score_rows() -> tuple[ScoredRows, Trainer | None]:
        if request.external_model:
            return models.score_with_model(folds.table, dataset, request.external_model), None
        return models.train_and_score(folds, dataset)

    scoring_results, _ = run_concurrently(score_rows, analyse_once, dataset.table.engine.threads)
    return *scoring_results, analyse_once


def _describe_leak(features: Features) -> str | None:
    """Return the first of `features` that leaks the label, or else the combination that does, or None."""
    if features.joint_leak:
        return f"the combination of {format_list(features.joint_leak)}"
    return next((feature.name for feature in features.used if feature.leaks), None)


def _can_search_blind_spots(dataset: Dataset) -> bool:
    return bool(dataset.features) or len(dataset.groupings) > 1


def _needs_sample(dataset: Dataset, request: AuditRequest) -> bool:
    return _can_search_blind_spots(dataset) or bool(dataset.spec.data.score and request.remedies)


def _count_outcomes(rows: ScoredRows, request: AuditRequest) -> tuple[Outcomes, Model, ThresholdCurve | None]:
    """Return the outcomes of `rows` under the alert policy, the overall metrics, and the curve of any scores."""
    log_step("Counting outcomes")
    rows = rows.drop_unusable_score()
    curve = ThresholdCurve(rows.score_table, rows.dataset) if rows.score else None
    saved_model = request.external_model.saved if request.external_model else None
    policy = choose_policy(rows, curve, saved_model.policy if saved_model else None)
    outcomes = count_outcomes(rows, policy, list_nearby_thresholds(curve, policy) if curve else ())
    if curve and rows.unlabelled:
        curve = ThresholdCurve(outcomes.table, outcomes.rows.dataset)
    ranking_metrics = curve.compute_ranking_metrics() if curve else None
    return outcomes, describe_model(outcomes, ranking_metrics), curve


def _draw_sample_and_noise(
    outcomes: Outcomes, curve: ThresholdCurve | None, request: AuditRequest, trainer: Trainer | None
) -> tuple[Sample | None, TrainingNoise | None]:
    """Return the evaluation sample if one is needed and, with a `trainer`, the training noise that it shows."""
    if not _needs_sample(outcomes.rows.dataset, request):
        return None, None
    from faircatch.analyses.evaluation_sample import draw_evaluation_sample

    sample = draw_evaluation_sample(outcomes, curve if request.remedies else None)
    if trainer is None:
        return sample, None
    from faircatch.analyses.training_noise import measure_training_noise

    log_step("Measuring how much depends on the training rows")
    return sample, measure_training_noise(outcomes, sample, trainer)


def _hash_inputs(job: Job, request: AuditRequest) -> None:
    """Cache the SHA-256 of each input of `job` if `request.will_save`, on the core that counting leaves idle."""
    if request.will_save:
        for snapshot in job.inputs:
            snapshot.to_record()


def _analyse_causes(
    evaluation: Evaluation, find_proxies: Callable[[], dict[str, Proxy]], sample: Sample | None, features: Features
) -> _Causes:
    """Return the result of `find_proxies`, and the blind spots and explanations from `sample`."""
    outcomes = evaluation.outcomes
    rows = outcomes.rows
    scorer = rows.scorer
    if sample is None or not _can_search_blind_spots(rows.dataset):
        return _Causes(find_proxies(), [], None)
    from faircatch.analyses.blind_spots import find_blind_spots
    from faircatch.analyses.evaluation_sample import subsample_by_outcome
    from faircatch.analyses.explanation import explain_gaps

    log_step("Seeking causes and blind spots")
    subsample = subsample_by_outcome(sample, outcomes)

    def search_blind_spots() -> list[BlindSpot]:
        if outcomes.coverage.has_unlabelled_strata or outcomes.has_hidden_labels:
            return []
        return find_blind_spots(outcomes.table, rows.dataset, subsample, has_unknown_inputs=scorer is None)

    def explain_and_analyse_proxies() -> tuple[Mapping[str, Explanation] | None, dict[str, Proxy]]:
        explanation = explain_gaps(scorer, evaluation, subsample, features.used) if scorer else None
        return explanation, find_proxies()

    blind_spots, analysis_results = run_concurrently(
        search_blind_spots, explain_and_analyse_proxies, rows.table.engine.threads
    )
    explanation, proxies = analysis_results
    return _Causes(proxies, blind_spots, explanation)


def _analyse_stability(
    outcomes: Outcomes, model: Model
) -> tuple[Mapping[str, Rows[CalibrationBand]] | None, TemporalEvidence]:
    """Return the calibration of `outcomes`, or None if it is undefined for `model`, and the temporal evidence."""
    has_calibration = model.log_loss is not None and not outcomes.coverage.has_unlabelled_strata
    scan = SharedScan(outcomes.table)
    fetch_calibration = request_calibration(scan, outcomes) if has_calibration else None
    temporal = request_temporal_evidence(scan, outcomes)()
    return fetch_calibration() if fetch_calibration else None, temporal


def _try_remedies(
    evaluation: Evaluation, model: Model, sample: Sample | None, trainer: Trainer | None, features: Features
) -> Remedies:
    """Return the remedies tried on `sample`, which are empty if `evaluation` has no gap that a remedy can target."""
    outcomes = evaluation.outcomes
    lacks_labels = outcomes.coverage.lacks_labels or outcomes.has_hidden_labels
    can_apply_remedies = outcomes.rows.score and model.better_than_chance and not lacks_labels
    if sample is None or not can_apply_remedies or not (targets := find_targets(evaluation)):
        return Remedies()
    from faircatch.analyses.remedies.search import try_remedies
    from faircatch.models.scale import ScoreScale

    return try_remedies(evaluation, sample, ScoreScale(model.log_loss is not None), trainer, features, targets)
