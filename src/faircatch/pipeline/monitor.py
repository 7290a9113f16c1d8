"""The pipeline of the `monitor` command."""

from dataclasses import replace
from typing import TYPE_CHECKING

from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.features.config import FeatureConfig
from faircatch.data.sources.reference import IN_REFERENCE
from faircatch.errors import SpecError
from faircatch.pipeline import models
from faircatch.pipeline.job import Job
from faircatch.pipeline.spec_resolution import validate_fraud_class
from faircatch.spec.model import MONITORED_LIMITS, Excluded, Spec
from faircatch.utils.formatting import normalise_text
from faircatch.utils.startup import import_in_background

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel
    from faircatch.reporting.results import MonitorResult


def run_monitor(job: Job) -> MonitorResult:
    """Return the alarms for the model of `job`, or for its score or decision column."""
    model = job.request.model
    job = replace(job, spec=_resolve_monitor_spec(job, model))
    models.require_history(job, model)
    has_saved_filter = _has_saved_filter(job)
    if has_saved_filter:
        job = _drop_training_period(job)
    feature_config = model.feature_config if model else FeatureConfig(describe_only=True)
    import_in_background("faircatch.pipeline.monitor_result")
    dataset = job.load_dataset(LoadPlan(Purpose.MONITORING, feature_config, has_saved_filter=has_saved_filter))
    from faircatch.pipeline.monitor_result import build_monitor_result

    return build_monitor_result(job, dataset)


def _resolve_monitor_spec(job: Job, model: ExternalModel | None) -> Spec:
    """Return the spec of `job` with the monitored limits set. Raise SpecError if it cannot monitor `model`."""
    spec = job.spec
    data = spec.data
    has_reference_table = IN_REFERENCE in job.source.names
    if bool(model) == bool(data.score or data.decision):
        raise SpecError("monitor takes one model: give its --score or --decision column, or else the --model itself.")
    validate_fraud_class(spec, model)
    if not data.time:
        raise SpecError("monitor needs the time of each row. Name its column with --time.")
    if not spec.groups:
        raise SpecError("monitor needs a grouping. Name one with --group.")
    if has_reference_table == bool(spec.monitor.since):
        raise SpecError("Select the reference rows with either --since TIME or --reference DATA.")
    if model and model.saved and data.label == model.saved.spec.data.label and str(data.label) not in job.source.names:
        data = data.copy_with(label=None)  # A live log may have no labels yet.
    limits = spec.monitor.limits
    if limits is None:
        limits = tuple(name for name in MONITORED_LIMITS if name in job.request.user_spec.limits.model_fields_set)
    excluded = spec.excluded | ({IN_REFERENCE: Excluded(kind="replaced")} if has_reference_table else {})
    return spec.copy_with(
        data=data.copy_with(amount=None), monitor=spec.monitor.copy_with(limits=limits), excluded=excluded
    )


def _has_saved_filter(job: Job) -> bool:
    """Return whether the `where` of `job` is that of its saved model, and not one that the user gave."""
    model = job.request.model
    is_set_by_user = job.request.options.get("where") is not None or job.request.user_spec.data.where
    return bool(model and model.saved and job.spec.data.where and not is_set_by_user)


def _drop_training_period(job: Job) -> Job:
    """Return `job` without the terms of its `where` that bound the time, and so exclude new rows."""
    data = job.spec.data
    from sqlglot import exp

    from faircatch.spec.lineage import parse_expression

    def is_time_bound(term: exp.Expr) -> bool:
        """Return whether `term` compares the time column, bare or cast, with constants."""
        columns = list(term.find_all(exp.Column))
        if not isinstance(term, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between) or len(columns) != 1:
            return False
        is_bare = columns[0].parent is term or isinstance(columns[0].parent, exp.Cast)
        return is_bare and normalise_text(columns[0].name) == normalise_text(str(data.time))

    condition = parse_expression(str(data.where), "where", job.source.names).unnest()
    terms = list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
    remaining_terms = [term for term in terms if not is_time_bound(term)]
    if len(remaining_terms) == len(terms):
        return job
    where = exp.and_(*remaining_terms).sql("duckdb") if remaining_terms else None
    note = f"The saved model's condition on {data.time} chose its training period, so it was not applied."
    return replace(job, spec=job.spec.copy_with(data=data.copy_with(where=where)), notes=[*job.notes, note])
