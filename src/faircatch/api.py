"""The public Python functions. Each defers its imports until it runs, so that the CLI starts quickly."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Unpack

from faircatch.errors import SpecError
from faircatch.files.atomic_write import to_local_path
from faircatch.files.output_directory import plan_result_outputs
from faircatch.spec import options as option
from faircatch.spec.options import AUDIT_PANEL, FORMAT_PANEL, MODEL_PANEL, expand_keywords, get_options
from faircatch.utils.progress import log_step

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel
    from faircatch.pipeline.job import Job
    from faircatch.reporting.results import (
        AuditResult,
        ComparisonResult,
        FeatureResult,
        MonitorResult,
        ProxyResult,
        Result,
    )
    from faircatch.schema.fairness import Fairness


@expand_keywords
def detect_proxies(
    data: object,
    *,
    spec: option.SpecOption = None,
    within: option.StrataOption = None,
    out: option.OutOption = None,
    overwrite: option.OverwriteOption = False,
    **options: Unpack[option.ProxyKeywords],
) -> ProxyResult:
    """Before training: is fraud spread unevenly over the groups, and is there enough of it?

    Args:
        data: A path, or a pandas, Polars, Arrow, DuckDB or Spark table.

    Example:
        >>> result = faircatch.detect_proxies(rows, label="isFraud", groups=["type"])
        >>> result.proxies["type"].highest_group
        'TRANSFER'
    """
    from faircatch.pipeline.job import open_job
    from faircatch.pipeline.proxies import run_proxies

    job_context = open_job(data, spec, options, with_features=False)
    return _run_command(
        job_context, lambda job: run_proxies(job, _parse_column_option("within", within)), out, overwrite=overwrite
    )


@expand_keywords
def audit_features(
    data: object,
    *,
    spec: option.SpecOption = None,
    write: option.WriteOption = None,
    with_groups: option.WithGroupsOption = False,
    out: option.OutOption = None,
    overwrite: option.OverwriteOption = False,
    **options: Unpack[option.DatasetKeywords],
) -> FeatureResult:
    """Build the features, then document and test each.

    Args:
        data: A path or a table.

    Example:
        >>> result = faircatch.audit_features(rows, label="isFraud", groups=["type"], write="features.parquet")
        >>> [column.name for column in result.features.excluded if column.kind == "identifier"]
        ['nameOrig', 'nameDest']
    """
    from faircatch.pipeline.features import run_features
    from faircatch.pipeline.job import open_job

    return _run_command(
        open_job(data, spec, options, preserve_order=write is not None),
        lambda job: run_features(job, write, with_groups=with_groups, overwrite=overwrite),
        out,
        overwrite=overwrite,
        writes_table=write is not None,
    )


@expand_keywords
def audit(
    data: object,
    *,
    spec: option.SpecOption = None,
    model: option.ModelOption = None,
    within: option.StrataOption = None,
    history: option.HistoryOption = None,
    remedies: option.RemediesOption = True,
    remedy: option.RemedyOption = None,
    out: option.OutOption = None,
    overwrite: option.OverwriteOption = False,
    **options: Unpack[option.AuditKeywords],
) -> AuditResult:
    """Say whom a model fails, how surely, why, and what would help.

    With `score`, `decision` or `model` this audits that model; otherwise it trains XGBoost out of fold.

    Args:
        data: A path or a table.

    Example:
        >>> result = faircatch.audit(rows, label="isFraud", groups=["type"], score="amount")
        >>> result.verdict, result.model.better_than_chance
        ('inconclusive', False)
    """
    from faircatch.pipeline.audit import AuditRequest, build_load_plan, run_audit
    from faircatch.pipeline.job import open_job

    external_model = _load_external_model(model)
    request = AuditRequest(
        external_model, _parse_column_option("within", within), remedies, remedy, will_save=out is not None
    )
    return _run_command(
        open_job(data, spec, options, model=external_model, history=history),
        lambda job: run_audit(job, request),
        out,
        overwrite=overwrite,
        saves_model=lambda job: build_load_plan(job.spec, request).is_training or bool(remedy),
    )


@expand_keywords
def compare(
    data: object,
    *,
    spec: option.SpecOption = None,
    score: option.ScorePairOption = None,
    decision: option.DecisionPairOption = None,
    model: option.ModelPairOption = None,
    history: option.HistoryOption = None,
    out: option.OutOption = None,
    overwrite: option.OverwriteOption = False,
    **options: Unpack[option.CompareKeywords],
) -> ComparisonResult:
    """Say whether a challenger is fairer than the incumbent, on the same rows and at equal alerts.

    Args:
        data: A path or a table.

    Example:
        >>> result = faircatch.compare(rows, label="isFraud", groups=["type"], score=["amount", "amount"])
        >>> result.comparison.outcome
        'no-difference'
    """
    from faircatch.pipeline.compare import open_comparison_job, parse_compared_models, run_comparison

    job_context = open_comparison_job(data, spec, options, history, *parse_compared_models(decision, score, model))
    return _run_command(job_context, run_comparison, out, overwrite=overwrite)


@expand_keywords
def monitor(
    data: object,
    *,
    spec: option.SpecOption = None,
    reference: option.ReferenceOption = None,
    model: option.ModelOption = None,
    history: option.HistoryOption = None,
    out: option.OutOption = None,
    overwrite: option.OverwriteOption = False,
    **options: Unpack[option.MonitorKeywords],
) -> MonitorResult:
    """Watch a live model by group and period, and raise an alarm when something has surely changed.

    It is stateless: run it again on the whole log after rows are added.

    Args:
        data: A path or a table.

    Example:
        >>> result = faircatch.monitor(
        ...     rows, label="isFraud", groups=["type"], score="amount", time="step", period=24, since=481
        ... )
        >>> result.monitoring.since, result.alarms
        ('481', ())
    """
    from faircatch.pipeline.job import open_job
    from faircatch.pipeline.monitor import run_monitor

    job_context = open_job(data, spec, options, model=_load_external_model(model), history=history, reference=reference)
    return _run_command(job_context, run_monitor, out, overwrite=overwrite)


@expand_keywords
def draft_spec(data: object, **options: Unpack[option.AuditKeywords]) -> str:
    """Return a commented draft of a spec for `data`, as TOML.

    Args:
        data: A path or a table.

    Example:
        >>> '[groups.type]' in faircatch.draft_spec(rows, label="isFraud", groups=["type"])
        True
    """
    from faircatch.pipeline import spec_draft
    from faircatch.pipeline.job import open_job

    with open_job(data, None, options) as job:
        spec_options = get_options(option.AuditKeywords, [AUDIT_PANEL, MODEL_PANEL, FORMAT_PANEL])
        flags_given = any(options.get(name) is not None for name in spec_options)
        return spec_draft.draft_spec(job, flags_given=flags_given)


def evaluate_fairness(
    y_true: object,
    y_pred: object,
    *,
    sensitive_features: object,
    sample_weight: object = None,
    entity: object = None,
) -> "Fairness":  # noqa: UP037  # Unquoted, the deferred import would fail `inspect.signature`.
    """Return the group outcomes, checks and verdict that `audit` gives for decisions in arrays, and nothing else.

    Each array is a list, or from NumPy, pandas, Polars or Arrow. Rows correspond by position.

    Args:
        y_true: The labels, with 1, true or yes for fraud, and 0, -1, false or no for legitimate rows.
        y_pred: The decisions, with the same values for an alert and no alert. Scores are rejected.
        sensitive_features: Each row's group. The columns of a table, a dict or a 2-D array are crossed.
        sample_weight: The number of cases that each row of a sample represents.
        entity: Each row's customer, so that the intervals allow for repeat customers.

    Raises:
        DataError: If the arrays are invalid or misaligned, or a label, a decision or a weight is null.

    Example:
        >>> is_large = rows["amount"].to_numpy() > 200_000
        >>> fairness = faircatch.evaluate_fairness(rows["isFraud"], is_large, sensitive_features=rows["type"])
        >>> fairness.verdict, fairness.checks.recall_gap.limit
        ('inconclusive', 0.1)
    """
    from faircatch.analyses.array_evaluation import evaluate_array_rows
    from faircatch.data.dataset.array_rows import load_array_rows

    return evaluate_array_rows(load_array_rows(y_true, y_pred, sensitive_features, sample_weight, entity))


def _load_external_model(model: object) -> ExternalModel | None:
    if model is None:
        return None
    from faircatch.models.external import load_external_model

    return load_external_model(model)


def _parse_column_option(option_name: str, value: object) -> str | None:
    from faircatch.spec.loading import to_column_name

    return None if value is None else to_column_name(option_name, value)


def _run_command[J: Job, R: Result](
    job_context: AbstractContextManager[J],
    run_pipeline: Callable[[J], R],
    out: option.OutOption,
    *,
    overwrite: bool,
    writes_table: bool = False,
    saves_model: Callable[[J], bool] = lambda _: False,
) -> R:
    """Return the result of `run_pipeline` on the job that `job_context` opens, saved in `out` if that is given.

    `out` is checked before the pipeline runs. `writes_table` says whether the pipeline writes a file of its own, and
    `saves_model` whether the result will hold a model.
    """
    from faircatch.pipeline.spec_resolution import validate_option_dependencies

    with job_context as job:
        validate_option_dependencies(job.spec, job.request.options)
        with_model = saves_model(job)
        if out is not None:
            plan_result_outputs(to_local_path(out), job.paths, with_model=with_model, overwrite=overwrite)
        elif overwrite and not writes_table:
            raise SpecError("overwrite applies to the files that are written, so it needs out (--out).")
        result = run_pipeline(job)
    if out is None:
        return result
    log_step("Saving the result")
    return result.save(out, overwrite=overwrite)
