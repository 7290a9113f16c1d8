"""A fingerprint of a model's training rows, which detects them in bulk and discloses none of them.

A row is identified by its feature values as the model receives them, so file format, row order and other columns do not
matter. Each label has a Bloom filter that about one in five of all possible rows matches.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.queries.hashing import hash_rows
from faircatch.data.queries.samples import Matrix, Sample, build_feature_inputs, build_matrix
from faircatch.sql.engine import BatchStep
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Ints, Mask

_HASH_COLUMN = "feature_hash"
_MAX_FILTER_ROWS = 4_096
_MAX_TESTED_ROWS = 50_000
_BITS_PER_ROW = 4
_CHECKSUM_MODULUS = 2**31
_SIGNIFICANCE_LEVEL = 1e-6
# By label. Legitimate rows recur with equal values, as standing orders do, and the trees memorise few of them.
_MAX_OVERLAP_BY_LABEL = (0.2, 0.05)
# If this many distinct frauds were all training rows, the overlap would be statistically significant.
_MIN_DECISIVE_FRAUDS = 30
_LABEL_NAMES = ("legitimate rows", "frauds")
# The tolerance for a subset of the rows, such as a group. It exceeds the highest rate of coincidences, 1/e.
_MAX_SUBSET_OVERLAP = 0.5


@dataclass(frozen=True)
class RowFilter:
    """A Bloom filter of the training rows of one label whose feature values are unique.

    It covers the hashes in the lowest `sampling_rate` of their range, and `bits` is in base64. `coincidence_rate` is
    the Good-Turing estimate of the probability that a new row equals one of those rows.
    """

    bits: str
    sampling_rate: float
    coincidence_rate: float

    @classmethod
    def from_hashes(cls, hashes: Ints) -> Self:
        """Return the filter of the training rows that have these `hashes`."""
        distinct_hashes, counts = np.unique(hashes, return_counts=True)
        unique_hashes = distinct_hashes[counts == 1]
        sampling_rate = 0.5 ** math.ceil(math.log2(max(len(unique_hashes) / _MAX_FILTER_ROWS, 1)))
        sampled_hashes = unique_hashes[unique_hashes <= _get_max_hash(sampling_rate)]
        bits = np.zeros(8 * max(math.ceil(_BITS_PER_ROW * len(sampled_hashes) / 8), 1), bool)
        bits[sampled_hashes % len(bits)] = True
        coincidence_rate = round(2 * int(np.count_nonzero(counts == 2)) / len(counts), 3)
        return cls(b64encode(np.packbits(bits).tobytes()).decode(), sampling_rate, coincidence_rate)

    def __post_init__(self) -> None:
        if not (b64decode(self.bits, validate=True) and 0 < self.sampling_rate <= 1 and self.coincidence_rate >= 0):
            raise ValueError("training_fingerprint is invalid")

    def estimate_overlap(self, hashes: Ints, max_overlap: float) -> float | None:
        """Return the share of `hashes` that are training rows, or None unless significantly above `max_overlap`."""
        bits: Mask = np.unpackbits(np.frombuffer(b64decode(self.bits), np.uint8)).astype(bool)
        distinct_hashes = np.unique(hashes)
        match_count = int(bits[distinct_hashes % len(bits)].sum())
        false_match_rate = float(bits.mean())
        # Coincidences may concentrate in a subset of the rows, where their probability is still at most 1/e.
        tolerance = min(max_overlap + min(5 * self.coincidence_rate, 1 / math.e), max(max_overlap, _MAX_SUBSET_OVERLAP))
        null_rate = false_match_rate + (1 - false_match_rate) * tolerance
        if not match_count or bdtrc(match_count - 1, len(distinct_hashes), null_rate) >= _SIGNIFICANCE_LEVEL:
            return None
        return (match_count / len(distinct_hashes) - false_match_rate) / (1 - false_match_rate)


@dataclass(frozen=True)
class Overlap:
    """The estimated `share` of training rows among the rows that `description` names."""

    share: float
    description: str


@dataclass(frozen=True)
class TrainingFingerprint:
    """The Bloom `filters` of a model's training rows, by label, over the features at `feature_indices`.

    `checksum` is the sum of the hashes of all rows of the `checksum_labels`, which training did not subsample. It
    identifies the training table when too few of its rows are unique for the filters to do so.
    """

    feature_indices: Sequence[int]
    filters: Sequence[RowFilter]
    checksum_labels: Sequence[int]
    checksum: int

    @classmethod
    def from_sample(cls, sample: Sample, dataset: Dataset) -> Self:
        """Return the fingerprint of the training `sample` of `dataset`."""
        # Window features change with the history, so they are hashed only if the others do not identify rows.
        indices = [index for index, feature in enumerate(dataset.features) if not feature.lineage.has_window]
        hashes = _hash_features(sample.x, indices)
        if len(indices) < len(dataset.features) and 2 * len(np.unique(hashes)) < len(hashes):
            indices = list(range(len(dataset.features)))
            hashes = _hash_features(sample.x, indices)
        filters = [RowFilter.from_hashes(hashes[sample.fraud == label]) for label in (0, 1)]
        labels = [label for label in (0, 1) if (sample.sampling_weight[sample.fraud == label] == 1).all()]
        checksum = int((hashes[np.isin(sample.fraud, labels)] % _CHECKSUM_MODULUS).sum())
        return cls(indices, filters, labels, checksum % _CHECKSUM_MODULUS)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """Return the fingerprint that the manifest `entry` describes."""
        legitimate_filter, fraud_filter = (RowFilter(**filter_entry) for filter_entry in entry["filters"])
        return cls(**{**entry, "filters": [legitimate_filter, fraud_filter]})

    def add_hashes(self, table: Relation, dataset: Dataset) -> Relation:
        """Return `table` with the column of hashes that the other methods read."""
        indices = self.feature_indices

        def hash_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            return {_HASH_COLUMN: _hash_features(build_matrix(batch.columns, batch.num_rows), indices)}

        return table.apply_step(BatchStep(build_feature_inputs(dataset.features), {_HASH_COLUMN: "int64"}, hash_batch))

    def is_training_set(self, table: Relation) -> bool:
        """Return whether the rows of `table` are exactly the training rows."""
        if not self.checksum_labels:
            return False
        labels = ", ".join(str(int(label)) for label in self.checksum_labels)
        (total,) = table.fetch_aggregates([f"sum({_HASH_COLUMN} % {_CHECKSUM_MODULUS})"], f"y IN ({labels})")
        return total is not None and int(total) % _CHECKSUM_MODULUS == self.checksum

    def find_overlap(self, table: Relation, groupings: Sequence[EncodedGrouping]) -> Overlap | None:
        """Return the first label, or label within a group of `groupings`, with too many training rows in `table`."""
        for label in (1, 0):
            row_filter = self.filters[label]
            hashes, *group_codes = self._fetch_hashes(table, label, [grouping.column for grouping in groupings])
            if share := row_filter.estimate_overlap(hashes, _MAX_OVERLAP_BY_LABEL[label]):
                return Overlap(share, _LABEL_NAMES[label])
            for grouping, codes in zip(groupings, group_codes, strict=True):
                for code, name in enumerate(grouping.groups.names):
                    if share := row_filter.estimate_overlap(hashes[codes == code], _MAX_SUBSET_OVERLAP):
                        return Overlap(share, f"{_LABEL_NAMES[label]} where {grouping.name} is {name}")
            if len(np.unique(hashes)) >= _MIN_DECISIVE_FRAUDS:
                break  # The frauds are new, so legitimate rows that match are recurring payments.
        return None

    def estimate_shares(self, table: Relation, min_share: float) -> list[float]:
        """Return, by label, the share of training rows in `table`; 0 unless significantly above `min_share`."""
        return [
            row_filter.estimate_overlap(self._fetch_hashes(table, label, [])[0], min_share) or 0.0
            for label, row_filter in enumerate(self.filters)
        ]

    def _fetch_hashes(self, table: Relation, label: int, other_columns: Sequence[str]) -> list[Ints]:
        """Return the hashes and `other_columns` of the rows that the filter of `label` covers. A null label is 0."""
        max_hash = _get_max_hash(self.filters[label].sampling_rate)
        columns = [_HASH_COLUMN, *other_columns]
        query = table.filter_rows(f"coalesce(y, 0) = {label} AND {_HASH_COLUMN} <= {max_hash}").build_select(*columns)
        rows = table.engine.fetch_arrow(f"{query} ORDER BY {', '.join(columns)} LIMIT {_MAX_TESTED_ROWS}")
        return [np.asarray(column.to_numpy(), np.int64) for column in rows.columns]


def _get_max_hash(sampling_rate: float) -> int:
    return int(sampling_rate * 2**63) - 1


def _hash_features(x: Matrix, indices: Sequence[int]) -> Ints:
    """Return a hash of each row of `x` over the columns at `indices`. NaN is hashed as a missing value."""
    return hash_rows((pa.array(x[:, index].astype(float), from_pandas=True) for index in indices), len(x), seed=0)
