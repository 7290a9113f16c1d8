"""Trains the default model with cross-fitting, so that no row is scored by a model that was fitted on its label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.folds import FOLD_COUNT, LATEST_FOLD
from faircatch.data.queries.samples import Sample, compute_sample_scale, draw_sample
from faircatch.errors import DataError
from faircatch.models.boosting import BOOSTER_PARAMETERS, ROUND_COUNT, fit_classifier
from faircatch.models.trees import FoldModels, TreeEnsemble
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats, Ints, Mask
from faircatch.utils.concurrency import count_workers, map_concurrently

PARTITION_COUNT = 8
_MAX_FRAUD_ROWS = 60_000
_MAX_LEGITIMATE_ROWS = 130_000


@dataclass(frozen=True)
class Trainer:
    """Fits and caches models on subsets of `sample`, which was drawn from `table`.

    `offset` is the log-odds correction for the sampling. `dropped_features` holds the indices of features to exclude,
    and `categorical_indices` those of the features that hold category codes.
    """

    sample: Sample
    offset: float
    table: Relation
    row_weights: Floats
    dropped_features: Sequence[int] = ()
    categorical_indices: Sequence[int] = ()
    _models_by_excluded_folds: dict[frozenset[int], TreeEnsemble] = field(default_factory=dict, init=False)
    _models_by_partition: dict[int, TreeEnsemble | None] = field(default_factory=dict, init=False)

    @classmethod
    def from_table(cls, table: Relation, dataset: Dataset) -> Trainer:
        """Return a trainer on a bounded sample of `table`, stratified by label, with the features of `dataset`."""
        fraud_rate, legit_rate = map(format_literal, compute_sampling_rates(dataset))
        sample = draw_sample(table, dataset, f"CASE WHEN y = 1 THEN {fraud_rate} ELSE {legit_rate} END")
        categorical_indices = [index for index, feature in enumerate(dataset.features) if feature.codebook]
        return replace(cls.from_sample(sample, table), categorical_indices=categorical_indices)

    @classmethod
    def from_sample(cls, sample: Sample, table: Relation) -> Trainer:
        """Return a trainer on `sample`, drawn from `table`."""
        # Each label's weights are scaled to a mean of 1, and the log-odds corrected for that afterwards.
        legit_mean, fraud_mean = (sample.population_weight[mask].mean() for mask in (~sample.fraud, sample.fraud))
        weights = sample.population_weight / np.where(sample.fraud, fraud_mean, legit_mean)
        return cls(sample, math.log(fraud_mean / legit_mean), table, weights)

    @property
    def threads(self) -> int | None:
        return self.table.engine.threads

    def copy_with(self, *, dropped_features: Sequence[int] = (), row_weights: Floats | float = 1.0) -> Trainer:
        """Return an unfitted copy with `dropped_features`, and its row weights multiplied by `row_weights`."""
        return replace(self, dropped_features=dropped_features, row_weights=row_weights * self.row_weights)

    def fit_excluding_folds(self, *folds: int) -> TreeEnsemble:
        """Return the cached model fitted on the rows outside `folds`. With no `folds`, it is the final model."""
        if frozenset(folds) not in self._models_by_excluded_folds:
            mask = ~np.isin(self.sample.fold, folds)
            if len(np.unique(self.sample.fraud[mask])) < 2:
                raise DataError(
                    "Too few independent frauds or legitimate rows to train on and still have others to test on. "
                    'Add rows, use split = "folds" if they are all recent, or audit a model\'s output with --score.'
                )
            trees = self.fit_rows(mask)
            if LATEST_FOLD in folds:
                # A saved model scores a category that first occurs after its training period as missing.
                known_codes = {index: np.unique(self.sample.x[mask, index]) for index in self.categorical_indices}
                trees = replace(trees, known_codes=known_codes)
            self._models_by_excluded_folds[frozenset(folds)] = trees
        return self._models_by_excluded_folds[frozenset(folds)]

    def fit_partition(self, partition_index: int) -> TreeEnsemble | None:
        """Return the cached model fitted on the training partition `partition_index`, or None if it has one class."""
        if partition_index not in self._models_by_partition:
            mask = (assign_partitions(self.sample) == partition_index) & (self.sample.fold != LATEST_FOLD)
            has_both_classes = len(np.unique(self.sample.fraud[mask])) == 2
            trees = self.fit_rows(mask, PARTITION_COUNT) if has_both_classes else None
            self._models_by_partition[partition_index] = trees
        return self._models_by_partition[partition_index]

    def fit_rows(self, mask: Mask, partition_count: int = 1) -> TreeEnsemble:
        """Return a new model fitted on the rows in `mask`, which are one of `partition_count` partitions."""
        row_indices = np.flatnonzero(mask)
        sample = self.sample
        x = sample.x.take(row_indices, axis=0)
        # Dropped features are constant, so that no tree splits on them and every model has the same columns.
        x[:, list(self.dropped_features)] = 0
        # A sampled row's key is uniform below its sampling rate.
        keys = sample.sampling_key[row_indices] * sample.sampling_weight[row_indices]
        # Folds are fitted concurrently, so the threads are divided among them.
        thread_count = max(count_workers(self.threads) // FOLD_COUNT, 1)
        weights = self.row_weights[row_indices]
        booster = fit_classifier(x, sample.fraud[row_indices], weights, keys, thread_count, partition_count)
        return TreeEnsemble(booster, self.offset)

    def fit_out_of_fold(self, folds: Sequence[int]) -> FoldModels:
        """Return, for each of `folds`, the model fitted on the other folds."""
        models = map_concurrently(self.fit_excluding_folds, folds, self.threads)
        return FoldModels(dict(zip(folds, models, strict=True)))

    def fit_all_models(self, folds: Sequence[int]) -> FoldModels:
        """Return the out-of-fold models of `folds`, and cache the final model, which uses an otherwise idle core."""
        exclusions = [(), *((fold,) for fold in folds)]
        list(
            map_concurrently(lambda excluded_folds: self.fit_excluding_folds(*excluded_folds), exclusions, self.threads)
        )
        return self.fit_out_of_fold(folds)

    def describe_training(self) -> dict[str, float | int | str]:
        """Return the hyperparameters and sample sizes that the result reports."""
        return {
            "trees": ROUND_COUNT,
            "depth": BOOSTER_PARAMETERS["max_depth"],
            "learning_rate": BOOSTER_PARAMETERS["eta"],
            "frauds_sampled": int(self.sample.fraud.sum()),
            "legitimate_sampled": int((~self.sample.fraud).sum()),
            "log_odds_correction": self.offset,
        }


def compute_sampling_rates(dataset: Dataset) -> tuple[float, float]:
    """Return the sampling rates of the frauds and the legitimate rows of `dataset`.

    The rates are equal in all groups, since rates that differed by group would introduce spurious gaps.
    """
    summary = dataset.summary
    scale = compute_sample_scale(dataset)
    legitimate_count = summary.rows - summary.frauds
    fraud_rate = min(scale * _MAX_FRAUD_ROWS / summary.frauds, 1.0)
    legitimate_rate = min(scale * _MAX_LEGITIMATE_ROWS / legitimate_count, 1.0)
    return fraud_rate, legitimate_rate


def assign_partitions(sample: Sample) -> Ints:
    """Return the partition index of each row of `sample`.

    It uses bits of the cluster hash that the fold, the split index and the sampling key do not use.
    """
    return np.asarray((sample.cluster_hash >> 56) % PARTITION_COUNT)
