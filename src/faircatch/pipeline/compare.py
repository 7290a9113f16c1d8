"""The pipeline of the `compare` command: two models on the same rows, at equal alert counts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from faircatch.analyses.comparison_scenarios import ModelPair, decide_effects
from faircatch.analyses.effects import Effects
from faircatch.analyses.evaluation import Evaluation
from faircatch.analyses.operating_point import choose_policy, get_model_policy
from faircatch.analyses.outcomes import count_outcomes
from faircatch.analyses.performance import describe_model
from faircatch.analyses.unlabelled import label_as_legitimate
from faircatch.data.dataset.dataset import EncodedGrouping
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.errors import DataError, SpecError
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import CHALLENGER_COLUMN, ScoredRows
from faircatch.pipeline import models
from faircatch.pipeline.job import Job, open_table
from faircatch.pipeline.result_builder import Conclusion, build_result
from faircatch.pipeline.spec_resolution import SpecRequest, validate_fraud_class
from faircatch.pipeline.training_overlap import require_held_out_rows
from faircatch.reporting.findings.comparison import (
    build_comparison_intro,
    generate_comparison_findings,
    generate_saved_threshold_findings,
)
from faircatch.reporting.findings.data import generate_data_findings
from faircatch.reporting.findings.obstacles import OBSTACLE_ACTIONS
from faircatch.reporting.results import ComparisonResult
from faircatch.schema.base import Rows
from faircatch.schema.comparison import Comparison, ComparisonStep, Contender
from faircatch.schema.data import DataSummary, LeftOut
from faircatch.spec.loading import SpecSource, to_name_list
from faircatch.sql.relation import Relation
from faircatch.utils.concurrency import run_concurrently
from faircatch.utils.formatting import format_list, quote_value, to_cell_text
from faircatch.utils.progress import log_step

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel


@dataclass(frozen=True)
class ComparedModel:
    """One side of a comparison. Exactly one of `decision` (a column), `score` (a column) and `model` is set."""

    decision: str | None = None
    score: str | None = None
    model: ExternalModel | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"score": self.score, "decision": self.decision}


def parse_compared_models(
    decisions: object, scores: object, external_models: Any
) -> tuple[ComparedModel, ComparedModel]:
    """Return the incumbent and the challenger, taken in the order `decisions`, `scores`, `external_models`."""
    if external_models is None:
        model_sources = []
    elif isinstance(external_models, list | tuple):
        model_sources = list(external_models)
    else:
        model_sources = [external_models]
    compared_models = [
        *(ComparedModel(decision=name) for name in to_name_list(decisions)),
        *(ComparedModel(score=name) for name in to_name_list(scores)),
    ]
    model_count = len(compared_models) + len(model_sources)
    if model_count != 2:
        raise SpecError(
            f"compare takes two models, not {model_count}: give --score, --decision or --model twice, "
            "the incumbent first."
        )
    if model_sources:
        from faircatch.models.external import load_external_model

        compared_models += [ComparedModel(model=load_external_model(source)) for source in model_sources]
    return compared_models[0], compared_models[1]


@dataclass(frozen=True, kw_only=True)
class ComparisonJob(Job):
    """The incumbent's job, with the challenger's job on the same table. `inputs` has the files of both."""

    incumbent: ComparedModel
    challenger: ComparedModel
    challenger_job: Job


@contextmanager
def open_comparison_job(
    data: object,
    spec: SpecSource | None,
    options: Mapping[str, Any],
    history: object,
    incumbent: ComparedModel,
    challenger: ComparedModel,
) -> Iterator[ComparisonJob]:
    """Yield the job that compares `incumbent` with `challenger` on `data`, which is opened once."""
    incumbent_options = {**options, **incumbent.options}
    challenger_options = {name: value for name, value in options.items() if name not in ("join", "groups")}
    # `actions` is valid only beside a decision. `_restrict_challenger_job` removes both if the challenger has none.
    challenger_options |= challenger.options | {"decision": challenger.decision or incumbent.decision}
    with open_table(
        data, spec, incumbent_options, model=incumbent.model, history=history, preserve_order=bool(challenger.model)
    ) as table:
        preset = table.request.detect_preset(table.source.names)
        challenger_request = SpecRequest.from_source(spec or preset, challenger_options, challenger.model)
        job, challenger_job = table.create_jobs((table.request, True), (challenger_request, bool(challenger.model)))
        job = replace(job, inputs=list(dict.fromkeys([*job.inputs, *challenger_job.inputs])))
        yield ComparisonJob(**vars(job), incumbent=incumbent, challenger=challenger, challenger_job=challenger_job)


def run_comparison(job: ComparisonJob) -> ComparisonResult:
    """Return the comparison of the two models of `job`."""
    incumbent = job.incumbent
    challenger = job.challenger
    validate_fraud_class(job.spec, incumbent.model, challenger.model)
    if not job.spec.groups:
        raise SpecError("compare needs a grouping. Name one with --group.")
    if job.spec.data.actions and not incumbent.decision:
        raise SpecError("actions applies to decisions. Give the incumbent's with --decision, or remove actions.")
    pair, saved_policy = _score_and_join_models(job) if challenger.model else (_read_output_columns(job), None)
    data = _summarise_joined_rows(pair)

    log_step("Counting outcomes")
    comparison = _compare_action_levels(job, pair)
    findings = [*generate_comparison_findings(comparison, data), *generate_data_findings(data)]
    if saved_policy and saved_policy.threshold is not None and pair.challenger.score:
        alert_count = _count_weighted_alerts(pair.challenger, saved_policy)
        findings += generate_saved_threshold_findings(comparison, saved_policy.threshold, alert_count)
    conclusion = Conclusion(pair.incumbent.dataset.spec, data, build_comparison_intro(comparison, data), findings)
    options = {f"challenger_{kind}": name for kind, name in challenger.options.items()}
    return build_result(job, ComparisonResult, conclusion, options, command="compare", comparison=comparison)


def _compare_action_levels(job: ComparisonJob, pair: ModelPair) -> Comparison:
    """Return the comparison of `pair` at every action level that either model uses, or at its only level."""
    actions = job.spec.data.actions
    if not actions:
        return Comparison(**vars(_compare_models(job, pair)[0]))
    steps = []
    effects_by_level = {}
    for level, action in enumerate(map(to_cell_text, actions[1:]), 1):
        level_pair = pair.select_action_level(level)
        decisions = filter(None, [level_pair.incumbent.decision, level_pair.challenger.decision])
        if level == 1 or level_pair.table.has_rows(" OR ".join(f"{column} = 1" for column in decisions)):
            step, effects_by_level[f"from {action}"] = _compare_models(job, level_pair, level)
            steps.append(replace(step, action=action))
    effects = Effects.from_action_levels(effects_by_level)
    summary = replace(steps[0], outcome=effects.outcome, reason=effects.reason, costs=effects.list_costs())
    return Comparison(**vars(summary), steps=Rows(steps))


def _compare_models(job: ComparisonJob, pair: ModelPair, level: int = 1) -> tuple[ComparisonStep, Effects]:
    """Return the comparison of `pair` at the incumbent's operating point, and its effects.

    `level` is the index in `data.actions` of the least severe action that the decisions of `pair` count as an alert.
    """
    rows = pair.incumbent
    incumbent_curve, challenger_curve = run_concurrently(
        lambda: _build_curve(rows), lambda: _build_curve(pair.challenger), job.engine.threads
    )
    policy = choose_policy(rows, incumbent_curve, _get_saved_policy(job.incumbent))
    if level > 1:
        alert_values = format_list(map(quote_value, job.spec.data.actions[level:]))
        policy = AlertPolicy(f"the decisions as given, with {alert_values} as alerts")
    baseline = count_outcomes(rows, replace(policy, is_default=False))
    if baseline.coverage.lacks_labels:
        raise DataError(
            "Some strata have no labels at all, so the challenger's recall cannot be estimated in them. "
            "Label a random sample of their rows, or give --unlabelled legitimate."
        )
    challenger_policy = _match_alert_count(rows, policy, challenger_curve, _get_saved_policy(job.challenger))
    paired = pair.compare_with(baseline, challenger_policy)
    terms = rows.dataset.summary.terms
    advice = {obstacle: terms.format(action) for obstacle, action in OBSTACLE_ACTIONS.items()}
    effects = decide_effects(pair, paired, advice)
    step = ComparisonStep(
        effects.outcome,
        effects.reason,
        paired.has_equal_alerts,
        paired.recall_change,
        paired.groupings,
        _build_contender(paired.before, None if rows.unlabelled else incumbent_curve),
        _build_contender(paired.after, None if rows.unlabelled else challenger_curve),
        effects.list_costs(),
    )
    return step, effects


def _read_output_columns(job: ComparisonJob) -> ModelPair:
    """Return the pair of models of `job` whose outputs are both columns of the table, from one scan."""
    challenger = job.challenger
    plan = LoadPlan(Purpose.EVALUATION, challenger_score=challenger.score, challenger_decision=challenger.decision)
    rows = _score_model(job, job.incumbent, plan)
    dataset = rows.dataset
    models.require_gate_columns(dataset)
    challenger_spec = dataset.spec.copy_with(data=dataset.spec.data.copy_with(**challenger.options))
    challenger_rows = models.read_given_outputs(rows.table, replace(dataset, spec=challenger_spec, unlabelled=None))
    output = next(filter(rows.table.has_column, ("challenger_score", "challenger_action", "challenger_alert")))
    return _materialize_pair(rows, challenger_rows, _build_outcome_query(rows, f"{output} AS {CHALLENGER_COLUMN}"))


def _score_and_join_models(job: ComparisonJob) -> tuple[ModelPair, AlertPolicy | None]:
    """Return the pair of models of `job` whose challenger must be run, and the challenger's own policy if it has one.

    Each model parses the table in the formats of its training, so there are two loads, joined on `position`.
    """
    challenger_job = _restrict_challenger_job(job)
    plan = LoadPlan(Purpose.COMPARISON)
    rows, challenger_rows = run_concurrently(
        lambda: _score_model(job, job.incumbent, plan),
        lambda: _score_model(challenger_job, job.challenger, plan),
        job.engine.threads,
    )
    models.require_gate_columns(rows.dataset)
    output = challenger_rows.score or challenger_rows.decision
    challenger_query = " UNION ALL ".join(
        table.build_select("position AS challenger_position", f"{output} AS {CHALLENGER_COLUMN}")
        for table in filter(None, [challenger_rows.table, challenger_rows.unlabelled])
    )
    query = (
        f"SELECT * FROM ({_build_outcome_query(rows, 'position')}) "
        f"LEFT JOIN ({challenger_query}) ON position = challenger_position"
    )
    saved_policy = _get_saved_policy(job.challenger) or get_model_policy(challenger_rows)
    return _materialize_pair(rows, challenger_rows, query), saved_policy


def _restrict_challenger_job(job: ComparisonJob) -> Job:
    """Return the challenger's job, set to read the same rows as `job` but only the columns that its scores need."""
    challenger = job.challenger
    challenger_spec = job.challenger_job.spec
    data = job.spec.data.copy_with(
        **challenger.options, entity=False, amount=None, actions=(), time=challenger_spec.data.time
    )
    thresholds = challenger.model.saved.group_thresholds if challenger.model and challenger.model.saved else {}
    if thresholds and job.spec.data.actions:
        raise SpecError("actions needs a challenger with scores or actions, not one with per-group thresholds.")
    groups = {name: challenger_spec.groups[name] for name in thresholds}
    return replace(job.challenger_job, spec=challenger_spec.copy_with(data=data, groups=groups))


def _score_model(job: Job, compared_model: ComparedModel, plan: LoadPlan) -> ScoredRows:
    """Return the rows that `plan` loads from `job`, with the scores or decisions of `compared_model`."""
    model = compared_model.model
    models.require_history(job, model)
    job = replace(job, spec=job.spec.copy_with(data=job.spec.data.copy_with(**compared_model.options)))
    if model is None:
        dataset = replace(job, history=None).load_dataset(plan)
        return models.read_given_outputs(dataset.table, dataset)
    dataset = job.load_dataset(replace(plan, features=model.feature_config))
    require_held_out_rows(dataset, model)
    rows = models.score_with_model(dataset.table, dataset, model)
    if not (model.saved and model.saved.group_thresholds):
        return rows
    # Per-group thresholds cannot be moved to match an alert count, so the model's decisions are compared.
    alert_column = {"policy_alert": rows.build_alert_sql(model.saved.policy)}
    unlabelled = rows.unlabelled and rows.unlabelled.derive_columns(alert_column)
    table = rows.table.derive_columns(alert_column)
    return replace(rows, table=table, unlabelled=unlabelled, score=None, decision="policy_alert")


def _build_outcome_query(rows: ScoredRows, extra_column: str) -> str:
    """Return a query for the outcome columns and `extra_column` of `rows`, with or without a label or an output."""
    columns = _select_outcome_columns(rows)
    # The rows of a group that has no audited row have no group code.
    has_group_sql = " AND ".join(f"{grouping.column} IS NOT NULL" for grouping in rows.dataset.groupings)
    return " UNION ALL ".join(
        table.filter_rows(has_group_sql).build_select(
            extra_column, *(f"{table.entity_column} AS entity" if name == "entity" else name for name in columns)
        )
        for table in filter(None, [rows.table, rows.unlabelled, rows.unscored])
    )


def _materialize_pair(rows: ScoredRows, challenger_rows: ScoredRows, query: str) -> ModelPair:
    """Return the pair on `query`, which has the outcome columns of `rows` and the output of `challenger_rows`."""
    columns = (*_select_outcome_columns(rows), CHALLENGER_COLUMN)
    engine = rows.table.engine
    challenger_rows = replace(
        challenger_rows,
        score=challenger_rows.score and CHALLENGER_COLUMN,
        decision=None if challenger_rows.score else CHALLENGER_COLUMN,
    )
    table = Relation(engine, engine.materialize_query(f"SELECT {', '.join(columns)} FROM ({query})"), columns)
    return ModelPair.from_table(table, replace(rows, dataset=replace(rows.dataset, features=())), challenger_rows)


def _summarise_joined_rows(pair: ModelPair) -> DataSummary:
    """Return the summary of the labelled rows of `pair` that have both outputs. Raise DataError if a label has none."""
    table = pair.incumbent.table
    dataset = pair.incumbent.dataset
    data = dataset.summary
    row_count, fraud_count = table.fetch_aggregates(["count(*)", "coalesce(sum(y), 0)"])
    if fraud_count in (0, row_count):
        raise DataError(
            f"The rows that have an output from both models lack {data.terms.frauds} or {data.terms.legitimate} rows. "
            "Check the score and decision columns for blank cells."
        )
    dropped_count = data.rows - row_count
    if not dropped_count:
        return data
    by_group = {grouping.name: _count_dropped_rows(table, grouping) for grouping in dataset.groupings}
    return replace(
        data,
        rows=row_count,
        frauds=int(fraud_count),
        rows_left_out=data.rows_left_out + dropped_count,
        left_out=Rows([*data.left_out, LeftOut("not judged by the challenger", dropped_count, by_group)]),
    )


def _count_dropped_rows(table: Relation, grouping: EncodedGrouping) -> dict[str, int]:
    """Return, per group of `grouping`, the count of rows absent from `table`. Raise DataError if it is over half."""
    joined_counts: dict[int, int] = dict(table.fetch_grouped([grouping.column], ["count(*)"]))
    dropped_counts = {}
    for code, (name, row_count) in enumerate(zip(grouping.groups.names, grouping.counts.sum(axis=1), strict=True)):
        dropped_count = int(row_count - joined_counts.get(code, 0))
        if dropped_count > max(row_count / 2, 10):
            raise DataError(
                f"The challenger has no output for {dropped_count:,} of the {row_count:,.0f} rows of {name} in "
                f"{grouping.name}, so that group cannot be compared. Fill in the outputs."
            )
        dropped_counts[name] = dropped_count
    return {name: count for name, count in dropped_counts.items() if count}


def _select_outcome_columns(rows: ScoredRows) -> Sequence[str]:
    """Return the columns that counting the outcomes of `rows` reads."""
    candidates = ["y", *(grouping.column for grouping in rows.dataset.groupings), rows.score, rows.decision]
    candidates += [*rows.dataset.weights.columns, "entity", "amount", "given_action", "is_imputed"]
    return [name for name in candidates if name and rows.table.has_column(name)]


def _build_curve(rows: ScoredRows) -> ThresholdCurve | None:
    return ThresholdCurve(rows.score_table, rows.dataset) if rows.score else None


def _get_saved_policy(compared_model: ComparedModel) -> AlertPolicy | None:
    return compared_model.model.saved.policy if compared_model.model and compared_model.model.saved else None


def _match_alert_count(
    incumbent_rows: ScoredRows, policy: AlertPolicy, curve: ThresholdCurve | None, saved_policy: AlertPolicy | None
) -> AlertPolicy:
    """Return the challenger's policy that raises as many alerts as `policy` does on `incumbent_rows`.

    `curve` and `saved_policy` are the challenger's. Without a `curve` it has only decisions, which are used unchanged.
    """
    if curve is None:
        return AlertPolicy(saved_policy.description if saved_policy else "the decisions as given")
    alert_count = _count_weighted_alerts(incumbent_rows, policy)
    if incumbent_rows.unlabelled:
        table = label_as_legitimate(incumbent_rows).table.derive_columns({"score": CHALLENGER_COLUMN})
        curve = ThresholdCurve(table, incumbent_rows.dataset)
    threshold = curve.find_alert_thresholds([alert_count])[0]
    return AlertPolicy("as many alerts as the incumbent", threshold, budget=alert_count)


def _count_weighted_alerts(rows: ScoredRows, policy: AlertPolicy) -> float:
    """Return the weighted count of alerts that `policy` raises on `rows`, including the unlabelled ones."""
    alert_count_sql = f"fc_sum(alert * {rows.dataset.weights.total_sql})"
    return float(label_as_legitimate(rows).with_alerts(policy).fetch_aggregates([alert_count_sql])[0])


def _build_contender(evaluation: Evaluation, curve: ThresholdCurve | None) -> Contender:
    curve = curve or _build_curve(evaluation.outcomes.rows)
    ranking_metrics = curve.compute_ranking_metrics() if curve else None
    return Contender(describe_model(evaluation.outcomes, ranking_metrics), evaluation.fairness)
