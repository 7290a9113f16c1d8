"""The pipeline of the `features` command."""

from dataclasses import replace

from faircatch.analyses.features import analyse_features, build_sensitive_exclusions
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.features.config import FeatureConfig
from faircatch.data.queries.folds import assign_folds
from faircatch.errors import SpecError
from faircatch.files.atomic_write import PathLike
from faircatch.pipeline.job import Job
from faircatch.pipeline.result_builder import Conclusion, build_result
from faircatch.reporting.findings.data import generate_data_findings
from faircatch.reporting.findings.features import generate_feature_findings
from faircatch.reporting.findings.summary import build_feature_intro
from faircatch.reporting.results import FeatureResult
from faircatch.schema.data import DataSummary, Features
from faircatch.sql import table_writer
from faircatch.sql.relation import ROW_HASH, Relation
from faircatch.sql.table_writer import OutputColumn
from faircatch.utils.concurrency import run_concurrently
from faircatch.utils.progress import log_step

FEATURE_ANALYSIS_PLAN = LoadPlan(Purpose.FEATURE_ANALYSIS, FeatureConfig())


def run_features(job: Job, write: PathLike | None, *, with_groups: bool, overwrite: bool) -> FeatureResult:
    """Return the feature analysis of `job`, and write the feature table to `write` if it is given.

    `with_groups` adds a column for each grouping to that table. `overwrite` allows replacing any file at `write`.
    """
    table_output = None
    if write is not None:
        table_output = table_writer.plan_table_output(write, job.engine, "features", job.paths, overwrite=overwrite)
    elif with_groups:
        raise SpecError("with_groups adds the groupings to the written table, so it needs write (--write).")
    dataset = job.load_dataset(FEATURE_ANALYSIS_PLAN)

    def write_features() -> None:
        if table_output is not None:
            log_step("Writing the features")
            columns = _build_output_columns(dataset, with_groups)
            table_output.write_rows(job.engine, columns, dataset.table.sql + dataset.order_by_sql)

    def analyse_table() -> tuple[Features, DataSummary]:
        return analyse_dataset_features(assign_folds(dataset).table, dataset, model_inputs=True)

    if dataset.chosen_automatically:
        features, data = analyse_table()
        if reduced_job := exclude_sensitive_features(job, features):
            return run_features(reduced_job, write, with_groups=with_groups, overwrite=overwrite)
        write_features()
    else:
        features, data = run_concurrently(write_features, analyse_table, job.engine.threads)[1]
    findings = [*generate_feature_findings(features, data.terms), *generate_data_findings(data)]
    conclusion = Conclusion(dataset.spec, data, build_feature_intro(data, features, findings), findings)
    return build_result(job, FeatureResult, conclusion, command="features", features=features)


def analyse_dataset_features(table: Relation, dataset: Dataset, *, model_inputs: bool) -> tuple[Features, DataSummary]:
    """Return the analysis of the features in `table`, and the summary of `dataset` with its duplicate count.

    `model_inputs` is whether the features are the audited model's inputs.
    """
    log_step("Testing the features")
    duplicate_count = dataset.table.engine.count_duplicates(dataset.table.stored, ROW_HASH)
    data = replace(dataset.summary, duplicates=duplicate_count)
    return analyse_features(table, dataset, model_inputs=model_inputs), data


def exclude_sensitive_features(job: Job, features: Features) -> Job | None:
    """Return `job` without the automatically chosen `features` that copy a grouping, or None if there are none.

    Copies are found in the feature sample, which needs a loaded dataset, so the caller must load the returned job.
    """
    exclusions = build_sensitive_exclusions(features.used) if features.chosen_automatically else {}
    if not exclusions:
        return None
    return replace(job, spec=job.spec.copy_with(excluded=job.spec.excluded | exclusions))


def _build_output_columns(dataset: Dataset, with_groups: bool) -> list[OutputColumn]:
    """Return the feature and label columns of `dataset` and, if `with_groups`, a column for each grouping."""
    columns = [
        OutputColumn(feature.name, f"CAST({feature.column} AS INTEGER)" if feature.is_code else feature.column)
        for feature in dataset.features
    ]
    columns.append(OutputColumn(str(dataset.spec.data.label), "y"))
    for grouping in dataset.groupings if with_groups else ():
        group_name_sql = dataset.table.engine.build_lookup_sql(grouping.column, dict(enumerate(grouping.groups.names)))
        columns.append(OutputColumn(grouping.name, group_name_sql, is_text=True))
    return columns
