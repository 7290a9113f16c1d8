"""Counts a model's outcomes by group under an alert policy. No verdict is decided here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from faircatch.analyses.censoring import (
    RECORDED_AS_FRAUD,
    count_censored_rows,
    mark_censored_rows,
    relabel_censored_rows,
)
from faircatch.analyses.missing_outputs import FILLED_POLICY, fill_missing_outputs
from faircatch.analyses.unlabelled import LabelCoverage, label_as_legitimate, reweight_labelled_rows
from faircatch.data.dataset.weights import Weights
from faircatch.data.queries.clusters import aggregate_by_entity
from faircatch.data.queries.counts import OVERALL_KEY, ThresholdCounts, count_by_keys, count_by_threshold
from faircatch.data.queries.harm import Harm, measure_harm
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.sql.relation import Relation
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.utils.concurrency import run_concurrently

_FULL_COVERAGE = LabelCoverage(has_unlabelled_strata=False, lacks_labels=False)


@dataclass(frozen=True)
class Outcomes:
    """The counts of `rows` under `policy`.

    Attributes:
        table: The rows, with the columns `score` and `alert`.
        thresholds: The other operating points to report, in ascending order.
        harm: By grouping, the outcomes in money and in entities.
        money_missed: The rounded total: None without amounts, and NaN if withheld.
        coverage: The flags for subsets of rows that have no labels.
        if_legitimate: The counts with unlabelled rows as legitimate, if any exist and `data.unlabelled` is not set.
        if_filled: If some rows have no output, the counts with none of those alerted, and with all of them alerted.
    """

    rows: ScoredRows
    policy: AlertPolicy
    table: Relation
    thresholds: Sequence[float]
    harm: Mapping[str, Harm]
    money_missed: float | None
    coverage: LabelCoverage
    if_legitimate: Outcomes | None
    # Both are keyed by grouping name, with the overall counts under None.
    _by_threshold: Mapping[str | None, ThresholdCounts]
    _immature: Mapping[str | None, tuple[Counts, Counts]]
    if_filled: Sequence[Outcomes] = ()

    @cached_property
    def overall(self) -> Confusion:
        """The confusion counts of all rows."""
        return self._get_confusion(None)

    @cached_property
    def counts(self) -> dict[str, Confusion]:
        """The confusion counts by grouping."""
        return {grouping: self._get_confusion(grouping) for grouping in self.harm}

    @cached_property
    def censored_counts(self) -> dict[int, int]:
        """The row count of each kind of censored label. It is empty if no label is censored."""
        return count_censored_rows(self.rows.table)

    @property
    def has_hidden_labels(self) -> bool:
        """Whether so many alerts lack a usable label that figures without bounds, such as calibration, are biased."""
        hidden_count = sum(count for code, count in self.censored_counts.items() if code != RECORDED_AS_FRAUD)
        return bool(hidden_count > 0.05 * self.overall.alerts.rows[0])

    @cached_property
    def label_extremes(self) -> list[Outcomes]:
        """The outcomes if the model is wrong on every censored row, and if it is right. Some row must be censored."""
        alert_sql = self.rows.build_alert_sql(self.policy)
        relabelled = (relabel_censored_rows(self.rows, label_sql) for label_sql in (f"1 - {alert_sql}", alert_sql))
        return [count_outcomes(rows, self.policy) for rows in relabelled]

    def get_counts_at(self, threshold: float, grouping: str | None) -> Confusion:
        """Return the counts of `grouping`, or of all rows if it is None, at `threshold`.

        `threshold` must be in `thresholds` or in `policy.plausible_thresholds`.
        """
        index = _list_counted_thresholds(self.policy, self.thresholds).index(threshold)
        return self._by_threshold[grouping].compute_confusion_at(index)

    def _get_confusion(self, grouping: str | None) -> Confusion:
        return replace(self._by_threshold[grouping].to_confusion(), immature=self._immature.get(grouping))


def count_outcomes(rows: ScoredRows, policy: AlertPolicy, thresholds: Sequence[float] = ()) -> Outcomes:
    """Return the outcomes of `rows` under `policy`, and in the same scan at the ascending `thresholds`.

    Labelled rows are reweighted to represent any unlabelled ones.
    """
    if rows.unscored:
        filled_rows = (fill_missing_outputs(rows, policy, alert) for alert in (0, 1))
        if_filled = [count_outcomes(filled, FILLED_POLICY, thresholds) for filled in filled_rows]
        return replace(count_outcomes(replace(rows, unscored=None), policy, thresholds), if_filled=if_filled)
    rows = mark_censored_rows(rows, policy)
    if rows.unlabelled is None:
        return _count_labelled(rows, policy, thresholds, _FULL_COVERAGE, None)
    if_legitimate = None
    if not rows.dataset.spec.data.unlabelled:
        if_legitimate = count_outcomes(label_as_legitimate(rows), policy, thresholds)
    reweighted, coverage = reweight_labelled_rows(rows, rows.unlabelled, policy)
    return _count_labelled(reweighted, policy, thresholds, coverage, if_legitimate)


def _count_labelled(
    rows: ScoredRows,
    policy: AlertPolicy,
    thresholds: Sequence[float],
    coverage: LabelCoverage,
    if_legitimate: Outcomes | None,
) -> Outcomes:
    dataset = rows.dataset
    table = rows.with_alerts(policy)
    entity_table = aggregate_by_entity(table, ["y", "alert", *(grouping.column for grouping in dataset.groupings)])
    counts, harm_result = run_concurrently(
        lambda: count_by_threshold(table, entity_table, dataset, _list_counted_thresholds(policy, thresholds)),
        lambda: measure_harm(table, entity_table, dataset),
        table.engine.threads,
    )
    money_missed, harm = harm_result
    if entity_table is not table:
        table.engine.release_relation(entity_table.stored)
    by_threshold = dict(zip([None, *(grouping.name for grouping in dataset.groupings)], counts, strict=True))
    immature = _count_immature(rows, policy)
    return Outcomes(
        rows, policy, table, thresholds, harm, money_missed, coverage, if_legitimate, by_threshold, immature
    )


def _list_counted_thresholds(policy: AlertPolicy, thresholds: Sequence[float]) -> list[float]:
    return sorted({*thresholds, *policy.plausible_thresholds})


def _count_immature(rows: ScoredRows, policy: AlertPolicy) -> dict[str | None, tuple[Counts, Counts]]:
    """Return, by grouping, the alert and non-alert counts of the `rows` with an immature label.

    The result is empty if weights depend on the label, which is unknown for these rows.
    """
    if rows.immature is None or rows.dataset.weights.legitimate != 1:
        return {}
    dataset = rows.dataset
    weights = Weights.from_data(dataset.spec.data)  # Without the adjustment for unlabelled rows.
    columns = [*(grouping.column for grouping in dataset.groupings), *weights.columns]
    projection = ", ".join(["0 AS y", f"{rows.build_alert_sql(policy)} AS alert", *columns])
    immature = Relation(rows.immature.engine, f"(SELECT {projection} FROM {rows.immature.sql})")
    key_sets = [{OVERALL_KEY: 1}, *({grouping.column: len(grouping.groups.names)} for grouping in dataset.groupings)]
    label_counts = count_by_keys(immature, weights, [keys | {"alert": 2} for keys in key_sets])
    names = [None, *(grouping.name for grouping in dataset.groupings)]
    return {
        name: (counts.legitimate[:, 1], counts.legitimate[:, 0])
        for name, counts in zip(names, label_counts, strict=True)
    }
