"""Assigns each row its fold, split index and sampling key, independently of row order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.quantiles import compute_quantiles
from faircatch.data.dataset.weights import GIVEN_WEIGHT
from faircatch.errors import DataError
from faircatch.sql.engine import BatchStep
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import ENTITY_HASH, Relation
from faircatch.utils.concurrency import run_concurrently

FOLD_COUNT = 5
# The fold of the latest period, in a time-ordered split.
LATEST_FOLD = FOLD_COUNT
_SAMPLING_KEY_RANGE = 2**31
_MIN_DISTINCT_INPUTS = 50
_MAX_LABEL_CONFLICT_SHARE = 0.1
_CONFLICT_SAMPLE_SIZE = 20_000
_BUCKET_COUNT = 4_096
_MAX_DUPLICATES_PER_KEY = 1_000


@dataclass(frozen=True)
class FoldAssignment:
    """The rows of a dataset with the columns `cluster_hash`, `fold`, `split_index` and `sampling_key`.

    Attributes:
        is_coarse: Whether rows with equal inputs may be in different folds.
        time_cutoff: The time after which rows are in `LATEST_FOLD`, if the split is by time.
        unlabelled: The unlabelled rows, with the same added columns.
    """

    table: Relation
    is_coarse: bool
    time_cutoff: float | None
    unlabelled: Relation | None


def assign_folds(dataset: Dataset, *, by_time: bool = False) -> FoldAssignment:
    """Return the folds of `dataset`. With `by_time`, the latest period is a separate fold.

    Rows with equal inputs, and rows of one entity, form a cluster and share a fold. The exception is a coarse table,
    in which equal inputs recur with both labels. Such rows are distinct cases, and holding out all of them together
    would bias the evaluation against the model.
    """
    spec = dataset.spec
    inputs = [column.sql for column in dataset.inputs]
    if dataset.table.has_column("given_score"):
        inputs.append("given_score")
    has_entity = dataset.table.has_column("entity")
    hash_step = _build_hash_step("input_hash", inputs or ["0e0"], spec.seed, with_entity=has_entity)
    table = dataset.table.apply_step(hash_step, codes=["y", *(grouping.column for grouping in dataset.groupings)])
    row_count = dataset.summary.rows
    # Counting rows per hash bucket detects few or very frequent inputs much faster than counting them per hash.
    buckets, conflict_share = run_concurrently(
        lambda: table.fetch_grouped([f"CAST(input_hash & {_BUCKET_COUNT - 1} AS SMALLINT)"], ["count(*)"]),
        lambda: _estimate_label_conflict_share(table, dataset.summary.frauds),
        table.engine.threads,
    )
    bucket_sizes = [count for _, count in buckets]
    has_few_inputs = len(bucket_sizes) < min(_MIN_DISTINCT_INPUTS, row_count / 2)
    is_coarse = has_few_inputs or conflict_share > _MAX_LABEL_CONFLICT_SHARE
    is_skewed = max(bucket_sizes) > 1.2 * row_count / _BUCKET_COUNT + _MAX_DUPLICATES_PER_KEY
    sampling_hash = "input_hash"
    if is_coarse or is_skewed:
        table = _number_duplicates(table, dataset)
        sampling_hash = "occurrence_hash"
    time_cutoff = _compute_time_cutoff(dataset) if by_time else None
    table = _derive_folds(table, sampling_hash if is_coarse else "input_hash", sampling_hash, time_cutoff)
    unlabelled = dataset.unlabelled
    if unlabelled:
        unlabelled = _derive_folds(unlabelled.apply_step(hash_step), "input_hash", "input_hash", time_cutoff)
    return FoldAssignment(table, is_coarse, time_cutoff, unlabelled)


def _derive_folds(table: Relation, cluster_hash: str, sampling_hash: str, time_cutoff: float | None) -> Relation:
    if table.has_column("entity"):
        cluster_hash = f"coalesce({ENTITY_HASH}, {cluster_hash})"
    fold = f"fc_quotient(cluster_hash, {2**32}) % {FOLD_COUNT}"
    if time_cutoff is not None:
        fold = f"CASE WHEN time > {format_literal(time_cutoff)} THEN {LATEST_FOLD} ELSE {fold} END"
    sampling_key = f"({sampling_hash} & {_SAMPLING_KEY_RANGE - 1}) / {_SAMPLING_KEY_RANGE}e0"
    table = table.derive_columns({"cluster_hash": cluster_hash, "sampling_key": sampling_key})
    return table.derive_columns({"fold": fold, "split_index": f"fc_quotient(cluster_hash, {_SAMPLING_KEY_RANGE}) % 2"})


def _compute_time_cutoff(dataset: Dataset) -> float:
    (cutoff,) = compute_quantiles(dataset.table, "time", [1 - dataset.spec.data.test_share])
    if cutoff is None:
        raise DataError('Every row has the same time, so there is no later period to test on. Use split = "folds".')
    return cutoff


def _estimate_label_conflict_share(table: Relation, fraud_count: int) -> float:
    """Return the share of a bounded sample of the frauds in `table` whose inputs equal those of a legitimate row."""
    key_limit = _SAMPLING_KEY_RANGE * _CONFLICT_SAMPLE_SIZE // fraud_count
    sampled_frauds = table.filter_rows(f"y = 1 AND input_hash % {_SAMPLING_KEY_RANGE} < {key_limit}")
    matches = table.prune_columns("y").filter_rows(f"input_hash IN ({sampled_frauds.build_select('input_hash')})")
    counts = f"({matches.build_select('count(*) AS row_count', 'sum(y) AS fraud_count')} GROUP BY input_hash)"
    aggregates = ["sum(CASE WHEN fraud_count < row_count THEN fraud_count ELSE 0 END)", "sum(fraud_count)"]
    conflict_count, sampled_count = Relation(table.engine, counts).fetch_aggregates(aggregates)
    # With many frauds and few distinct inputs, the sample can be empty.
    return float(conflict_count / sampled_count) if sampled_count else 1.0


def _number_duplicates(table: Relation, dataset: Dataset) -> Relation:
    """Return `table` with `occurrence_hash`, which differs between rows that have equal inputs.

    Duplicates are ordered by every other column that the audit reads, so rows that still tie are interchangeable.
    """
    order_columns = ["y", *(grouping.column for grouping in dataset.groupings)]
    order_columns += [
        name for name in ("given_alert", "time", "amount", "entity", GIVEN_WEIGHT) if table.has_column(name)
    ]
    window = f"PARTITION BY input_hash ORDER BY {', '.join(order_columns)}"
    occurrence_index = f"CAST(row_number() OVER ({window}) AS BIGINT)"
    return table.apply_step(_build_hash_step("occurrence_hash", ["input_hash", occurrence_index], dataset.spec.seed))


def _build_hash_step(name: str, columns: list[str], seed: int, *, with_entity: bool = False) -> BatchStep:
    """Return a step that hashes `columns` into the column `name`, and the entity too if `with_entity`."""
    from faircatch.data.queries.hashing import hash_keys, hash_rows

    def hash_batch(batch: Any) -> Mapping[str, Any]:
        hashes = {name: hash_rows(batch.columns[: len(columns)], batch.num_rows, seed)}
        return {**hashes, ENTITY_HASH: hash_keys(batch["key"], seed)} if with_entity else hashes

    inputs = {f"in{index}": column for index, column in enumerate(columns)}
    outputs = {name: "int64"}
    if with_entity:
        inputs["key"] = "entity"
        outputs[ENTITY_HASH] = "int64"
    return BatchStep(inputs, outputs, hash_batch)
