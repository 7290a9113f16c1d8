"""Draws the evaluation sample, which the blind-spot search, the explanations and the remedies share."""

import numpy as np

from faircatch.analyses.outcomes import Outcomes
from faircatch.data.queries.counts import OVERALL_KEY
from faircatch.data.queries.ranking import ThresholdCurve
from faircatch.data.queries.samples import Sample, compute_outcome_rates, compute_sample_scale, draw_stratified_sample
from faircatch.sql.expressions import build_count_sql, format_literal
from faircatch.stats.intervals import Floats

# Sample sizes for true negatives, false positives, false negatives and true positives.
_QUOTAS = (200_000, 60_000, 60_000, 60_000)
# Score bands of the rows that a remedy might flag, as multiples of the alert count, and the sample size of each.
_BAND_MULTIPLES = (2, 5, 25)
_BAND_QUOTA = 30_000


def draw_evaluation_sample(outcomes: Outcomes, curve: ThresholdCurve | None = None) -> Sample:
    """Return a sample of `outcomes.table`, stratified by group and outcome so that it includes every rare case.

    With a `curve`, it is also stratified by score.
    """
    probabilities = _compute_inclusion_probabilities(outcomes)
    min_rate_sql = "0e0"
    if curve and probabilities[OVERALL_KEY][0, 0] < 1:
        min_rate_sql = _build_score_probability_sql(outcomes, curve)
    return draw_stratified_sample(
        outcomes.table, outcomes.rows.dataset, probabilities, "2 * y + alert", scored=True, min_rate=min_rate_sql
    )


def subsample_by_outcome(sample: Sample, outcomes: Outcomes) -> Sample:
    """Return `sample` without the rows that only the stratification by score included."""
    codes_by_key = [np.zeros(len(sample), int), *sample.groups.T]
    probabilities_by_key = _compute_inclusion_probabilities(outcomes).values()
    row_probabilities = [
        probabilities[codes, sample.outcome]
        for probabilities, codes in zip(probabilities_by_key, codes_by_key, strict=True)
    ]
    return sample.subsample_rows(np.max(row_probabilities, axis=0))


def _compute_inclusion_probabilities(outcomes: Outcomes) -> dict[str, Floats]:
    """Return, by grouping column, the inclusion probability of each group and outcome in `outcomes`."""
    dataset = outcomes.rows.dataset
    quotas = [quota * compute_sample_scale(dataset) for quota in _QUOTAS]
    counts_by_key = {OVERALL_KEY: outcomes.overall}
    counts_by_key |= {grouping.column: outcomes.counts[grouping.name] for grouping in dataset.groupings}
    return {key: compute_outcome_rates(counts, quotas, 30) for key, counts in counts_by_key.items()}


def _build_score_probability_sql(outcomes: Outcomes, curve: ThresholdCurve) -> str:
    """Return SQL for a true negative's inclusion probability, given its score band on `curve`."""
    alert_count = outcomes.overall.alerts.weighted[0]
    quota = _BAND_QUOTA * compute_sample_scale(outcomes.rows.dataset)
    thresholds = curve.find_alert_thresholds([alert_count * multiple for multiple in _BAND_MULTIPLES])
    conditions = [f"score >= {format_literal(threshold)}" for threshold in thresholds]
    cumulative_counts = outcomes.table.fetch_aggregates(list(map(build_count_sql, conditions)), "y = 0 AND alert = 0")
    when_clauses = (
        f"WHEN {condition} THEN {format_literal(min(quota / max(int(row_count), 1), 1.0))}"
        for condition, row_count in zip(conditions, np.diff(cumulative_counts, prepend=0), strict=True)
    )
    return f"CASE WHEN y = 1 OR alert = 1 THEN 0e0 {' '.join(when_clauses)} ELSE 0e0 END"
