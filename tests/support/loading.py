"""Helpers that build small tables and run the loading stages that every command shares."""

from contextlib import contextmanager
from types import SimpleNamespace

from faircatch.analyses.evaluation import evaluate_outcomes
from faircatch.analyses.evaluation_sample import draw_evaluation_sample
from faircatch.analyses.operating_point import choose_policy
from faircatch.analyses.outcomes import count_outcomes
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.features.config import FeatureConfig
from faircatch.data.parsing.type_inference import HEAD_ROW_COUNT
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.pipeline.audit import AuditRequest, score_dataset
from faircatch.pipeline.features import FEATURE_ANALYSIS_PLAN
from faircatch.pipeline.job import open_job

# Rows appended after this many are outside the sample that type inference reads.
CLEAN_ROW_COUNT = HEAD_ROW_COUNT + 500
CLEAN_CSV = "g,x,y\n" + "".join(f"{'ab'[row % 2]},{row % 7},{int(row % 5 == 0)}\n" for row in range(CLEAN_ROW_COUNT))


COUNTING_PLAN = LoadPlan(Purpose.COUNTING)
EVALUATION_PLAN = LoadPlan(Purpose.EVALUATION, FeatureConfig(describe_only=True))
TRAINING_PLAN = LoadPlan(Purpose.TRAINING, FeatureConfig())


def load_table(data, spec=None, *, plan=FEATURE_ANALYSIS_PLAN, label="y", **options):
    """Return the contents of `data` as loaded with `spec` and `plan`.

    In the result, `groups` has each group's row count and fraud count, and `features` each feature's values in input
    order.
    """
    with open_job(data, spec, {"label": label, **options}) as job:
        dataset = job.load_dataset(plan)
        columns = ", ".join(["y", *(feature.column for feature in dataset.features)])
        rows = job.engine.fetch_rows(f"SELECT {columns} FROM {dataset.table.sql}{dataset.order_by_sql}")
    labels, *values = map(list, zip(*rows, strict=True))
    return SimpleNamespace(
        data=dataset.summary,
        spec=dataset.spec,
        labels=labels,
        features={feature.name: column for feature, column in zip(dataset.features, values, strict=True)},
        excluded={name: entry.kind for name, entry in dataset.spec.excluded.items()},
        groups={
            grouping.name: {
                name: (legitimate_count + fraud_count, fraud_count)
                for name, (legitimate_count, fraud_count) in zip(
                    grouping.groups.names, grouping.counts.tolist(), strict=True
                )
            }
            for grouping in dataset.groupings
        },
    )


def write_file(directory, content, name="table.csv"):
    """Write the text or bytes `content` to `name` in `directory`, and return the path."""
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def build_table(**columns):
    """Return `columns` with an alternating 0/1 label `y`, unless `columns` has its own."""
    row_count = len(next(iter(columns.values())))
    return {"y": [index % 2 for index in range(row_count)]} | columns


def build_feature_spec(**expressions):
    """Return a spec with one feature for each name and SQL in `expressions`."""
    return {"features": {name: {"sql": sql} for name, sql in expressions.items()}}


@contextmanager
def run_audit_stages(table, *, trains=False, **options):
    """Yield the outputs of an audit's stages on `table`, up to the evaluation. `trains` trains a model."""
    with open_job(table, None, {"label": "y", "groups": ["g"], **options}) as job:
        dataset = job.load_dataset(TRAINING_PLAN if trains else EVALUATION_PLAN)
        rows, trainer, analyse_features = score_dataset(dataset, AuditRequest(), is_training=trains)
        outcomes = count_outcomes(rows, choose_policy(rows, ThresholdCurve(rows.score_table, dataset), None))
        sample = draw_evaluation_sample(outcomes)
        yield SimpleNamespace(
            dataset=dataset,
            scorer=rows.scorer,
            trainer=trainer,
            features=analyse_features()[0],
            evaluation=evaluate_outcomes(outcomes),
            sample=sample,
        )
