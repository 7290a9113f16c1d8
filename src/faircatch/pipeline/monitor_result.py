"""The second half of the `monitor` command: scores the loaded rows, tests them and builds the result."""

from dataclasses import replace

from faircatch.analyses.monitoring.alarms import MonitorOutput, monitor_rows
from faircatch.analyses.operating_point import build_threshold_policy, choose_policy, get_model_policy
from faircatch.analyses.temporal_checks import detect_label_delay
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.label_maturity import FINAL
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.data.sources.reference import IN_REFERENCE
from faircatch.errors import DataError
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.pipeline import models
from faircatch.pipeline.job import Job
from faircatch.pipeline.result_builder import Conclusion, build_result
from faircatch.pipeline.training_overlap import correct_training_reference, restore_scores
from faircatch.reporting.findings.data import generate_data_findings
from faircatch.reporting.findings.monitoring import (
    build_monitoring_intro,
    describe_alarm,
    describe_incident,
    generate_monitoring_findings,
)
from faircatch.reporting.findings.skipped_checks import describe_skipped_checks
from faircatch.reporting.findings.timing import generate_label_delay_findings
from faircatch.reporting.results import MonitorResult
from faircatch.schema.base import Rows
from faircatch.schema.data import DataSummary
from faircatch.sql.relation import Relation
from faircatch.utils.concurrency import run_concurrently

# The label-delay test does not count entities, so it assumes this design effect for false negatives.
_ENTITY_DESIGN_EFFECT = 3.0


def build_monitor_result(job: Job, dataset: Dataset) -> MonitorResult:
    """Return the result of monitoring `dataset`, which was loaded for `job`."""
    model = job.request.model
    if model:
        scored_rows = models.score_with_model(dataset.table, dataset, model)
    else:
        scored_rows = models.read_given_outputs(dataset.table, dataset)
    corrected_rows = correct_training_reference(scored_rows, model)
    saved_policy = model.saved.policy if model and model.saved else get_model_policy(corrected_rows)
    policy = _choose_monitor_policy(corrected_rows, saved_policy)
    rows = restore_scores(corrected_rows, scored_rows, policy)
    dataset = rows.dataset
    design_effect = _ENTITY_DESIGN_EFFECT if dataset.summary.entity else 1.0
    monitor_output, label_delay = run_concurrently(
        lambda: monitor_rows(rows, policy, [name for name in job.source.names.names if name != IN_REFERENCE]),
        lambda: detect_label_delay(rows.with_alerts(policy).filter_rows(rows.has_output_sql), dataset, design_effect),
        job.engine.threads,
    )
    monitoring, alarms, incidents = _add_messages(monitor_output, dataset.summary)
    findings = [
        *generate_monitoring_findings(monitoring, alarms, incidents, dataset.summary),
        *generate_label_delay_findings(label_delay, dataset.spec.data.maturity, dataset.summary.terms),
        *generate_data_findings(dataset.summary),
    ]
    excluded = {name: exclusion for name, exclusion in dataset.spec.excluded.items() if name != IN_REFERENCE}
    intro = build_monitoring_intro(monitoring, alarms, incidents, dataset.summary)
    conclusion = Conclusion(dataset.spec.copy_with(excluded=excluded), dataset.summary, intro, findings)
    sections = {"incidents": incidents, "alarms": alarms, "monitoring": monitoring, "thinning": label_delay}
    return build_result(job, MonitorResult, conclusion, None, None, command="monitor", **sections)


def _add_messages(output: MonitorOutput, data: DataSummary) -> MonitorOutput:
    """Return `output` with the message of each skipped check, alarm and incident."""
    monitoring, alarms, incidents = output
    skipped = Rows(replace(check, message=describe_skipped_checks([check], data)) for check in monitoring.skipped)
    changes = Rows(replace(change, message=describe_alarm(change, data)) for change in monitoring.unconfirmed_changes)
    return MonitorOutput(
        replace(monitoring, skipped=skipped, unconfirmed_changes=changes),
        [replace(alarm, message=describe_alarm(alarm, data)) for alarm in alarms],
        [replace(incident, message=describe_incident(incident, alarms, data)) for incident in incidents],
    )


def _choose_monitor_policy(rows: ScoredRows, saved_policy: AlertPolicy | None) -> AlertPolicy:
    """Return the alert policy for `rows`, which is `saved_policy` unless the spec sets an operating point.

    An alert budget is converted to a threshold on the reference rows. That threshold applies to all periods.
    """
    dataset = rows.dataset
    operating_point = dataset.spec.operating_point
    if dataset.spec.data.decision or (saved_policy and not operating_point.is_set):
        return choose_policy(rows, None, saved_policy)
    if operating_point.threshold is not None:
        return build_threshold_policy(operating_point.threshold)
    select_list = ", ".join(filter(None, [rows.score, *dataset.weights.columns]))
    reference_table = rows.table.filter_rows(f"in_reference AND {rows.has_output_sql}")
    if operating_point.alert_rate is None:
        reference_table = reference_table.filter_rows(f"label_status = {FINAL}")
    table = Relation(rows.table.engine, f"(SELECT coalesce(y, 0) AS y, {select_list} FROM {reference_table.sql})")
    reference_rows = replace(rows, table=table)
    curve = ThresholdCurve(reference_rows.score_table, dataset) if table.has_rows() else None
    if curve is None or not (curve.fraud_count or operating_point.is_set):
        raise DataError("The reference has no final labels to set a threshold by. Give --threshold or --alert-rate.")
    policy = choose_policy(reference_rows, curve, saved_policy)
    return replace(policy, description=f"{policy.description}, in the reference")
