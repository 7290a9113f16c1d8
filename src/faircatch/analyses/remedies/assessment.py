"""Evaluates each remedy against the baseline with the paired comparison that `compare` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from faircatch.analyses.comparison import PairedComparison, negate_estimate
from faircatch.analyses.effects import Effects
from faircatch.analyses.evaluation import Evaluation, evaluate_outcomes
from faircatch.analyses.outcomes import count_outcomes
from faircatch.analyses.remedies.trials import Trial
from faircatch.data.queries.paired import Population
from faircatch.data.queries.samples import Sample, register_sample
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ModelOrigin, ScoredRows
from faircatch.schema.base import Estimate, Rows
from faircatch.schema.causes import Remedy, RemedyOutcome, Totals
from faircatch.schema.fairness import Check
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.relation import Relation
from faircatch.stats.tolerance import exceeds_tolerance
from faircatch.stats.verdict import Scenario, block_pass
from faircatch.utils.concurrency import map_concurrently
from faircatch.utils.formatting import format_percent

_DECISION_POLICY = AlertPolicy("as decided")
# A remedy is evaluated on the labelled, scored rows alone, so it cannot be shown to close a gap that has one of these.
_DATA_OBSTACLES = ("unlabelled", "missing-output", "missing-weight", "missing-time", "missing-group")


def assess_trials(baseline: Evaluation, trials: Sequence[Trial]) -> list[Remedy]:
    """Return the result record of each of `trials`, allowing for the training noise of `baseline`.

    The samples are in local memory, so they are queried with DuckDB regardless of the audit's engine.
    """
    dataset = baseline.outcomes.rows.dataset
    scenarios = list(_build_omitted_row_scenarios(baseline))
    threads = dataset.table.engine.threads
    samples_by_id = {
        id(sample): sample for trial in trials for sample in (trial.sample, trial.decision_sample) if sample is not None
    }
    with DuckDBEngine(threads=threads) as engine:

        def evaluate_alerts(table: Relation, column: str, *, is_equalized: bool = False) -> Evaluation:
            rows = ScoredRows(dataset, table, ModelOrigin("supplied", "a remedy"), decision=column)
            outcomes = count_outcomes(rows, _DECISION_POLICY)
            return evaluate_outcomes(outcomes, noise=baseline.noise, is_equalized=is_equalized, scenarios=scenarios)

        def evaluate_baseline(sample: Sample) -> Evaluation:
            table = register_sample(sample, dataset, engine, {"alert_before": sample.alert.astype(np.int8)})
            return evaluate_alerts(table, "alert_before")

        baselines = map_concurrently(evaluate_baseline, samples_by_id.values(), threads)
        baselines_by_id = dict(zip(samples_by_id, baselines, strict=True))

        def compare_with(trial: Trial, sample: Sample) -> PairedComparison:
            alerts = {"alert_before": sample.alert.astype(np.int8), "alert_after": trial.alerts.astype(np.int8)}
            table = register_sample(sample, dataset, engine, alerts)
            before = after = baselines_by_id[id(sample)]
            if (trial.alerts != sample.alert).any():
                after = evaluate_alerts(table, "alert_after", is_equalized=trial.is_equalized)
            return PairedComparison(before, after, table, len(trials) * trial.selection_count)

        def assess_trial(trial: Trial) -> Remedy:
            target = trial.target
            assessment = _Assessment(
                trial,
                compare_with(trial, trial.sample),
                None if trial.decision_sample is None else compare_with(trial, trial.decision_sample),
                baseline.fairness[target.grouping].checks.get_computed()[PRIMARY_CHECKS[target.metric].name],
            )
            if trial.trainers and assessment.decide_outcome()[0] != "no-help":
                assessment = assessment.with_training_noise(scenarios)
            return assessment.build_remedy()

        return list(map_concurrently(assess_trial, trials, threads))


def _build_omitted_row_scenarios(baseline: Evaluation) -> Iterator[Scenario]:
    """Yield scenarios that block a remedy's pass if `baseline` has censored labels, or many rows with no score."""
    outcomes = baseline.outcomes
    checks = {name: fairness.checks.get_computed() for name, fairness in baseline.fairness.items()}
    if outcomes.censored_counts:
        yield block_pass(checks, "censored", "the remedy was not evaluated under other labels for the censored rows")
    for filled in outcomes.if_filled[:1]:
        for name, counts in filled.counts.items():
            null_weights = np.maximum(counts.total.weighted - outcomes.counts[name].total.weighted, 0)
            if exceeds_tolerance(null_weights, counts.total.weighted, counts.total.rows):
                reason = "the remedy was not evaluated on the rows with no score"
                yield block_pass({name: checks[name]}, "missing-output", reason)


@dataclass(frozen=True)
class _Assessment:
    """A `trial` and its paired `comparison` with the baseline.

    Attributes:
        decision_comparison: The comparison with the audited decisions, if the baseline is a common threshold instead.
        audited_check: The audit's check of the targeted error rate.
    """

    trial: Trial
    comparison: PairedComparison
    decision_comparison: PairedComparison | None
    audited_check: Check

    def with_training_noise(self, scenarios: Sequence[Scenario]) -> _Assessment:
        """Return a copy that allows for the training noise of both models, so that only reproducible gains count.

        The remedy is evaluated again, under `scenarios`.
        """
        from faircatch.analyses.training_noise import measure_training_noise

        assert self.trial.trainers is not None
        noise_before, noise_after = (
            measure_training_noise(self.comparison.before.outcomes, self.trial.sample, trainer)
            for trainer in self.trial.trainers
        )
        shifts = {
            grouping: {
                Population.from_metric(metric): noise_after[grouping][metric].compute_shifts(replicates)
                for metric, replicates in replicates_by_metric.items()
            }
            for grouping, replicates_by_metric in noise_before.items()
        }
        after = evaluate_outcomes(self.comparison.after.outcomes, noise=noise_after, scenarios=scenarios)
        return replace(self, comparison=replace(self.comparison, after=after, retraining_shifts=shifts))

    def build_remedy(self) -> Remedy:
        """Return the result record of `trial`."""
        trial = self.trial
        comparison = self.comparison
        target = trial.target
        overall = comparison.after.outcomes.overall
        outcome, reason = self.decide_outcome()
        grouping = comparison.dataset.groupings[target.grouping_index]
        group_thresholds = trial.model_update.group_thresholds if trial.model_update else {}
        return Remedy(
            name=trial.name,
            description=trial.description,
            helps=outcome == "helps",
            outcome=outcome,
            reason=reason,
            grouping=target.grouping,
            measure=target.measure,
            worst_group=grouping.groups.names[target.worst_code],
            alerts=round(overall.alerts.rows[0]),
            weighted_alerts=overall.alerts.weighted[0],
            frauds_caught=round(overall.tp.rows[0]),
            gain=self._estimate_gain(),
            gap_change=comparison.estimate_gap_change(grouping, Population.from_metric(target.metric)),
            recall_change=comparison.recall_change.value or 0.0,
            before=dict(comparison.before.fairness),
            fairness=dict(comparison.after.fairness),
            changes=comparison.groupings,
            thresholds=dict(group_thresholds.get(target.grouping, {})),
            features=Rows(() if outcome == "no-help" else trial.features),
            spec_lines=None if outcome == "no-help" else trial.spec_lines,
            notes=Rows([*trial.notes, *self._generate_caveats()]),
            totals={"before": _build_totals(comparison.before), "after": _build_totals(comparison.after)},
        )

    def decide_outcome(self) -> tuple[RemedyOutcome, str]:
        """Return the outcome of `trial`, and the reason for the report."""
        comparison = self.comparison
        target = self.trial.target
        gain = self._estimate_gain()
        changes = comparison.groupings[target.grouping]
        worst_group = changes.groups[target.worst_code]
        name = worst_group.name
        has_significant_gain = (gain.low or 0) > 0
        if self.trial.rejection_reason:
            return "no-help", self.trial.rejection_reason
        if not (self.decision_comparison or comparison).has_equal_alerts:
            return "no-help", "Its scores are tied at the threshold, so it cannot keep to the same number of alerts."
        if (gain.high or 0) < 0:
            return "no-help", f"{name} is surely served worse."
        if changes.narrowed and (gain.value or 0) <= 0:
            return "no-help", f"{name} does not gain. The gap narrows only because others are served worse."
        if not has_significant_gain and (target.is_fraud_metric or not changes.narrowed):
            return "no-help", f"{name} is not shown to gain."
        false_alarm_increase = worst_group.false_alarm_rate_change.value or 0
        if target.is_fraud_metric and (gain.low or 0) <= false_alarm_increase:
            legitimate = comparison.dataset.summary.terms.legitimate
            prefix = f"It flags {format_percent(false_alarm_increase)} more of the {legitimate} rows in {name}"
            return "no-help", f"{prefix}: random alerts might gain as much."
        if self.audited_check.obstacle in _DATA_OBSTACLES:
            return "no-help", f"The gap itself is not shown: {self.audited_check.reason}."
        return self._weigh_effects(name)

    def _weigh_effects(self, worst_name: str) -> tuple[RemedyOutcome, str]:
        """Return the outcome and reason of `trial`, given that group `worst_name` gains.

        A Pareto improvement, in which overall recall increases and no group loses, helps even if no gap narrows.
        """
        comparisons = list(filter(None, [self.comparison, self.decision_comparison]))
        effects, *decision_effects = map(Effects.from_comparison, comparisons)
        for other in decision_effects:
            effects = effects.with_scenario(other, "it replaces the audited decisions")
        if effects.gains and self.comparison.groupings[self.trial.target.grouping].narrowed:
            return "trade-off" if effects.costs else "helps", effects.reason
        if not all(map(_is_pareto_improvement, comparisons)):
            return "no-help", " ".join([f"{worst_name} gains, but the gap is not shown to narrow.", *effects.notes])
        if effects.costs:
            return "trade-off", f"{worst_name} surely gains, but {'; '.join(effects.list_costs())}."
        return "helps", f"{worst_name} surely gains, overall recall surely rises, and no group is surely worse off."

    def _estimate_gain(self) -> Estimate:
        """Return the improvement in the target metric for the worst group.

        The interval is Bonferroni-corrected for the trials, and for selecting that group on the same rows.
        """
        target = self.trial.target
        comparison = self.comparison
        grouping = comparison.dataset.groupings[target.grouping_index]
        rates = comparison.compute_rates(grouping, Population.from_metric(target.metric))
        alpha = comparison.compute_group_alpha(grouping) / comparison.trial_count
        change = rates.estimate_change(target.worst_code, alpha)
        return change if target.is_fraud_metric else negate_estimate(change)

    def _generate_caveats(self) -> Iterator[str]:
        """Yield a note for each gate that `trial` makes fail, and one if its counts are estimated from a sample."""
        terms = self.comparison.dataset.summary.terms
        for grouping, fairness in self.comparison.after.fairness.items():
            baseline_checks = self.comparison.before.fairness[grouping].checks.get_computed()
            for name, check in fairness.checks.get_computed().items():
                if check.gates and check.verdict == "fail" and baseline_checks[name].verdict != "fail":
                    title = terms.format(CHECKS[name].title)
                    yield f"With it the {title} of {grouping} fails, which it did not before."
        if (self.trial.sample.sampling_weight > 1).any():
            yield "Counts are estimated from a weighted sample of the rows."


def _is_pareto_improvement(comparison: PairedComparison) -> bool:
    """Return whether overall recall increases significantly in `comparison`, and no group loses."""
    standings = {group.standing for changes in comparison.groupings.values() for group in changes.groups}
    return (comparison.recall_change.low or 0) > 0 and standings.isdisjoint({"loses", "mixed"})


def _build_totals(evaluation: Evaluation) -> Totals:
    overall = evaluation.outcomes.overall
    return Totals(overall.recall.value[0], overall.fp.weighted[0], evaluation.outcomes.money_missed)
