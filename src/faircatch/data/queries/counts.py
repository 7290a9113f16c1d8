"""Per-group counts of a scored table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.weights import Weights
from faircatch.data.queries.clusters import compute_design_effects
from faircatch.data.queries.rings import compute_ring_effects
from faircatch.schema.base import round_sum
from faircatch.sql.engine import Row
from faircatch.sql.expressions import build_bin_sql
from faircatch.sql.relation import Relation
from faircatch.sql.shared_scan import Deferred, SharedScan
from faircatch.stats.clusters import ALERT_RATES, FRAUD_RATE
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats
from faircatch.utils.concurrency import map_concurrently, run_concurrently

OVERALL_KEY = "0"
_OUTCOME_RATES = {**FRAUD_RATE, **ALERT_RATES}


class LabelCounts(NamedTuple):
    """The counts of legitimate rows and of frauds, as arrays indexed by the codes of a key set."""

    legitimate: Counts
    frauds: Counts


def count_by_keys(table: Relation, weights: Weights, key_sets: Sequence[Mapping[str, int]]) -> list[LabelCounts]:
    """Return the counts of `table` under `weights` for each of `key_sets`, from one scan.

    A key set maps SQL for the codes 0, 1, … to the number of codes. A row with a null code is not counted.
    """
    return request_counts(SharedScan(table), weights, key_sets)()


def request_counts(
    scan: SharedScan, weights: Weights, key_sets: Sequence[Mapping[str, int]]
) -> Deferred[list[LabelCounts]]:
    """Return the deferred result of `count_by_keys` for the table of `scan`."""
    weights = weights.bind_table(scan.table)
    sums = [weights.count_aggregate]
    maxima = []
    if weights.column:
        weighted_count = f"{weights.case_count_sql} * {weights.column}"
        sums += [f"fc_sum({weighted_count})", f"fc_sum({weighted_count} * {weights.column})"]
        maxima = [f"max({weights.column})"]
    fetch_rows = scan.request_aggregates([["y", *keys] for keys in key_sets], sums, maxima)

    def build_counts(keys: Mapping[str, int], rows: Sequence[Row]) -> LabelCounts:
        totals = np.zeros((len(sums) + len(maxima), 2, *keys.values()))
        for row in rows:
            cell = row[: len(keys) + 1]
            if None not in cell:
                totals.T[tuple(map(int, cell[::-1]))] = [_round_total(total) for total in row[len(cell) :]]
        if weights.column:
            counts = Counts(totals[0], totals[1], totals[2], impute_max_weights(totals[3]))
        else:
            counts = Counts.from_row_counts(totals[0])
        return LabelCounts(counts[0].scale_weights(weights.legitimate), counts[1])

    return lambda: list(map(build_counts, key_sets, fetch_rows(), strict=True))


def _round_total(total: Any) -> float:
    return round_sum(total) if isinstance(total, float) else float(total or 0)


def impute_max_weights(max_weights: Floats) -> Floats:
    """Return `max_weights`, indexed by label, group and any other keys, with its empty cells imputed.

    An empty cell takes the smaller of two maxima: over all groups, and over both labels. A sampling design rarely
    depends on both. If neither exists, it takes the maximum of its label and group, or else the overall maximum.
    """
    max_over_groups = max_weights.max(axis=1, keepdims=True)
    max_over_labels = max_weights.max(axis=0, keepdims=True)
    imputed = np.fmin(*(np.where(maxima > 0, maxima, np.nan) for maxima in (max_over_groups, max_over_labels)))
    max_in_group = max_weights.max(axis=tuple(range(2, max_weights.ndim)), keepdims=True)
    fallback = np.where(max_in_group > 0, max_in_group, max_weights.max())
    imputed = np.where(np.isnan(imputed), fallback, imputed)
    return np.where(max_weights > 0, max_weights, imputed)


@dataclass(frozen=True)
class ThresholdCounts:
    """Each label's counts, indexed by group, alert, and the number of alternative thresholds that the score reaches."""

    names: Sequence[str]
    legitimate: Counts
    frauds: Counts
    design_effects: Mapping[str, Floats]
    ring_key: str | None = None

    def include_ring_effects(self, effects: Mapping[str, Floats]) -> ThresholdCounts:
        """Return a copy whose design effect of recall is, in each group, at least that of every key in `effects`."""
        entity_effect = self.design_effects.get("recall", np.ones(len(self.names)))
        increases = {name: np.maximum(effect - entity_effect, 0).sum() for name, effect in effects.items()}
        if not any(increases.values()):
            return self
        design_effects = {**self.design_effects, "recall": np.max([entity_effect, *effects.values()], axis=0)}
        return replace(self, design_effects=design_effects, ring_key=max(increases, key=increases.__getitem__))

    def to_confusion(self) -> Confusion:
        """Return the confusion matrix by group for the table's `alert` column."""
        fn, tn = (counts[:, 0].sum(1) for counts in (self.frauds, self.legitimate))
        tp, fp = (counts[:, 1].sum(1) for counts in (self.frauds, self.legitimate))
        return Confusion(self.names, tp, fn, fp, tn, self.design_effects, ring_key=self.ring_key)

    def compute_confusion_at(self, threshold_index: int) -> Confusion:
        """Return the confusion matrix by group for the alternative threshold at `threshold_index`."""
        fn, tn = (counts[..., : threshold_index + 1].sum((1, 2)) for counts in (self.frauds, self.legitimate))
        tp, fp = (counts[..., threshold_index + 1 :].sum((1, 2)) for counts in (self.frauds, self.legitimate))
        return Confusion(self.names, tp, fn, fp, tn, self.design_effects, ring_key=self.ring_key)


def count_by_threshold(
    table: Relation, entity_table: Relation, dataset: Dataset, thresholds: Sequence[float]
) -> list[ThresholdCounts]:
    """Return the overall counts of `table` at the ascending `thresholds`, followed by those of each grouping.

    `entity_table` is `table` after `aggregate_by_entity`.
    """
    names_by_key = {OVERALL_KEY: ["all"]} | {grouping.column: grouping.groups.names for grouping in dataset.groupings}
    score_bin = "0 + 0"
    if thresholds:  # A row with a null score retains its alert at every threshold.
        score_bin = f"coalesce({build_bin_sql('score', thresholds, upper_inclusive=False)}, alert * {len(thresholds)})"
    key_sets = [{key: len(names), "alert": 2, score_bin: len(thresholds) + 1} for key, names in names_by_key.items()]

    def compute_effects(key: str) -> dict[str, Floats]:
        is_clustered = dataset.weights.bind_table(table).sampling or table.has_column("entity")
        return compute_design_effects(entity_table, key, len(names_by_key[key]), _OUTCOME_RATES) if is_clustered else {}

    counts_by_key_set, effects_by_key_set = run_concurrently(
        lambda: count_by_keys(table, dataset.weights, key_sets),
        lambda: list(map_concurrently(compute_effects, names_by_key, table.engine.threads)),
        table.engine.threads,
    )
    ring_effects = compute_ring_effects(table, dataset)
    return [
        ThresholdCounts(names_by_key[key], *counts, effects).include_ring_effects(ring_effects.get(key, {}))
        for key, counts, effects in zip(names_by_key, counts_by_key_set, effects_by_key_set, strict=True)
    ]
