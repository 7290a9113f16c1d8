"""Bounded samples, selected by row hash so that they are identical on every run and engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.weights import SAMPLING_WEIGHT
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.expressions import format_literal, format_literals
from faircatch.sql.relation import Relation
from faircatch.stats.confusion import Confusion
from faircatch.stats.intervals import Floats, Ints, Mask

if TYPE_CHECKING:
    from faircatch.data.features.plan import FeatureColumn

type Matrix = NDArray[np.float32]
_MAX_FULL_SIZE_FEATURES = 30


@dataclass(frozen=True)
class ModelInputRows:
    """The input `table` of an `InputFrameBuilder`, and the indexes `rows` of the sample's rows in it."""

    table: pa.Table
    rows: Ints

    def __getitem__(self, rows: Any) -> ModelInputRows:
        return ModelInputRows(self.table, self.rows[rows])


@dataclass(frozen=True)
class Sample:
    """An in-memory sample of a table, as arrays with one entry per row.

    Attributes:
        x: The feature matrix.
        groups: The group codes, with one column per grouping.
        sampling_weight: 1 / inclusion probability.
        row_weight: The case weight of the row in the table.
        sampling_key: A uniform value in [0, 1). A row is sampled if its key is below its sampling rate.
    """

    x: Matrix
    groups: Ints
    fraud: Mask
    sampling_weight: Floats
    row_weight: Floats
    cluster_hash: Ints
    fold: Ints
    split_index: Ints
    sampling_key: Floats
    score: Floats
    alert: Mask
    amount: Floats
    model_input: ModelInputRows

    def __len__(self) -> int:
        return len(self.fraud)

    def __getitem__(self, rows: Any) -> Sample:
        return Sample(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def outcome(self) -> Ints:
        """Each row's outcome code: 0 for a true negative, 1 false positive, 2 false negative and 3 true positive."""
        return np.asarray(2 * self.fraud + self.alert)

    @property
    def population_weight(self) -> Floats:
        """The number of population rows that each sampled row represents."""
        return self.sampling_weight * self.row_weight

    def subsample_rows(self, rates: Floats) -> Sample:
        """Return the subsample at the per-row sampling `rates`. A rate above a row's current rate has no effect."""
        weight = np.maximum(self.sampling_weight, 1 / rates)
        if np.array_equal(weight, self.sampling_weight):
            return self
        return replace(self, sampling_weight=weight)[(self.sampling_key < rates) | (weight == self.sampling_weight)]


def compute_sample_scale(dataset: Dataset) -> float:
    """Return the factor in (0, 1] for sample sizes that limits memory use if `dataset` has many features."""
    return min(math.sqrt(_MAX_FULL_SIZE_FEATURES / max(len(dataset.features), 1)), 1.0)


def build_feature_inputs(features: Sequence[FeatureColumn]) -> dict[str, str]:
    """Return SQL for each of `features` as a 32-bit float, keyed by the aliases x0, x1, …."""
    return {f"x{index}": f"CAST({feature.column} AS FLOAT)" for index, feature in enumerate(features)}


def build_matrix(columns: Sequence[pa.Array | pa.ChunkedArray], row_count: int) -> Matrix:
    """Return `columns` as a float32 matrix of `row_count` rows, with NaN for null."""
    stacked = np.empty((row_count, len(columns)), np.float32)
    for index, column in enumerate(columns):
        stacked[:, index] = column.to_numpy(zero_copy_only=False)
    return stacked


def compute_stratum_rates(counts: Floats, quotas: Sequence[float], min_count: float) -> Floats:
    """Return the sampling rate of each stratum of `counts`, which is indexed by group and outcome.

    Each outcome's entry in `quotas` is divided equally among the groups, with at least `min_count` rows per stratum.
    """
    target_counts = np.maximum(np.asarray(quotas) / len(counts), min_count)
    return np.asarray(np.minimum(target_counts / np.maximum(counts, 1), 1.0))


def compute_outcome_rates(counts: Confusion, quotas: Sequence[float], min_count: float) -> Floats:
    """Return `compute_stratum_rates` for the confusion matrix `counts`. `quotas` is indexed by `Sample.outcome`."""
    row_counts = np.column_stack([cell.rows for cell in (counts.tn, counts.fp, counts.fn, counts.tp)])
    return compute_stratum_rates(row_counts, quotas, min_count)


def draw_stratified_sample(
    table: Relation,
    dataset: Dataset,
    rates: Mapping[str, Floats],
    outcome: str,
    *,
    scored: bool = False,
    min_rate: str = "0e0",
) -> Sample:
    """Return a sample of `table` in which a row's rate is the maximum of its stratum rates and the SQL `min_rate`.

    `rates` maps SQL for a group code to sampling rates indexed by group and by the SQL `outcome`.
    """
    rate_lookups = [
        f"fc_pick([{format_literals(map(float, rate_grid.ravel()))}], {group} * {rate_grid.shape[1]} + {outcome})"
        for group, rate_grid in rates.items()
    ]
    # Most rows have outcome 0 and a sampling key above every group's rate, so they need no group lookup.
    max_rate = max(float(rate_grid[:, 0].max()) for rate_grid in rates.values())
    is_candidate = f"{outcome} > 0 OR sampling_key < {format_literal(max_rate)}"
    rows = table.filter_rows(f"{is_candidate} OR sampling_key < {min_rate}")
    return draw_sample(rows, dataset, f"greatest({', '.join(rate_lookups)}, {min_rate})", scored=scored)


def draw_sample(
    table: Relation, dataset: Dataset, rate: str, *, scored: bool = False, extra_columns: Sequence[str] = ()
) -> Sample:
    """Return a sample of `table` at the SQL `rate`, with `extra_columns` appended to the features.

    If `scored`, it has scores and alerts. Its rows are sorted deterministically, since their order affects training.
    """
    return _sort_sample(_fetch_sample(table, dataset, rate, scored, extra_columns))


def _fetch_sample(table: Relation, dataset: Dataset, rate: str, scored: bool, extra_columns: Sequence[str]) -> Sample:
    """Return the rows of `draw_sample` in arbitrary order."""
    features = build_feature_inputs(dataset.features) | {name: f"CAST({name} AS FLOAT)" for name in extra_columns}
    group_columns = [grouping.column for grouping in dataset.groupings]
    columns = {"score": "score", "alert": "alert"} if scored else {"score": "0e0", "alert": "0"}
    columns |= {"amount": "amount" if table.has_column("amount") else "0e0", "rate": rate}
    columns["row_weight"] = dataset.weights.case_sql
    columns |= {
        name: name for name in ("y", "cluster_hash", "fold", "split_index", "sampling_key", *group_columns)
    } | features
    model_inputs = dataset.input_builder.inputs if scored and dataset.input_builder else {}
    columns |= model_inputs
    projections = (f"{sql} AS sampled_{name}" for name, sql in columns.items())
    result = table.engine.fetch_arrow(table.filter_rows(f"sampling_key < {rate}").build_select(*projections))

    def get_column(name: str, dtype: type) -> Any:
        return np.asarray(result[f"sampled_{name}"].to_numpy(), dtype)

    feature_matrix = build_matrix([result[f"sampled_{name}"] for name in features], result.num_rows)
    feature_matrix += np.float32(0)  # Adding zero converts -0.0 to 0.0.
    group_codes = np.array([get_column(name, np.int64) for name in group_columns], np.int64)
    input_table = pa.table({name: result[f"sampled_{name}"] for name in model_inputs})
    return Sample(
        x=feature_matrix,
        groups=group_codes.reshape(len(group_columns), result.num_rows).T,
        fraud=get_column("y", bool),
        sampling_weight=1 / get_column("rate", float),
        row_weight=get_column("row_weight", float),
        cluster_hash=get_column("cluster_hash", np.int64),
        fold=get_column("fold", np.int64),
        split_index=get_column("split_index", np.int64),
        sampling_key=get_column("sampling_key", float),
        score=get_column("score", float),
        alert=get_column("alert", bool),
        amount=np.nan_to_num(get_column("amount", float)),
        model_input=ModelInputRows(input_table, np.arange(result.num_rows)),
    )


def _sort_sample(sample: Sample) -> Sample:
    """Return `sample` in order of `sampling_key`, with ties broken by the rows' values."""
    order = np.argsort(sample.sampling_key)
    tied_indexes = np.flatnonzero(np.diff(sample.sampling_key[order]) == 0)
    tied_indexes = np.union1d(tied_indexes, tied_indexes + 1)
    tied_rows = sample[order[tied_indexes]]
    outcomes = (
        tied_rows.row_weight,
        tied_rows.amount,
        tied_rows.score,
        tied_rows.alert,
        tied_rows.fold,
        tied_rows.fraud,
    )
    keys = (*tied_rows.x.T, *tied_rows.groups.T, *outcomes, tied_rows.cluster_hash, tied_rows.sampling_key)
    order[tied_indexes] = order[tied_indexes][np.lexsort(keys)]
    return sample[order]


def register_sample(
    sample: Sample, dataset: Dataset, engine: DuckDBEngine, extra_columns: Mapping[str, Any]
) -> Relation:
    """Return `sample` as a relation in `engine`, with `extra_columns` added."""
    columns: dict[str, Any] = {"y": sample.fraud.astype(np.int8), **extra_columns}
    columns |= {grouping.column: codes for grouping, codes in zip(dataset.groupings, sample.groups.T, strict=True)}
    if dataset.spec.data.amount:
        columns["amount"] = sample.amount
    if dataset.summary.entity:
        columns["entity"] = sample.cluster_hash
    if dataset.weights.column:
        columns[dataset.weights.column] = sample.row_weight / np.where(sample.fraud, 1, dataset.weights.legitimate)
    if (sample.sampling_weight > 1).any():
        columns[SAMPLING_WEIGHT] = sample.sampling_weight
    return Relation(engine, engine.register_view(pa.table(columns)), tuple(columns))
