"""Evaluates shallow boosted trees by column, with XGBoost's exact result in about a third of its time.

XGBoost traverses every tree for every row. Here each distinct split is compared once with a whole column, and the
outcomes are packed eight rows to a byte, so that choosing a branch is a bitwise operation on all trees and rows.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy.special import logit

from faircatch.data.queries.samples import Matrix
from faircatch.stats.intervals import Ints

type _Bits = NDArray[np.uint8]
# The intermediate arrays of a chunk fit in a core's cache.
_CHUNK_ROWS = 8_192
# A leaf index is one byte.
_MAX_DEPTH = 8


class _SplitGroup(NamedTuple):
    """The splits on `feature_index` that send a row to the non-default child if `comparison(value, threshold)`."""

    feature_index: int
    comparison: np.ufunc
    thresholds: Matrix


@dataclass(frozen=True)
class TreeTables:
    """The trees of a binary classifier with numeric splits, each padded to a complete tree of the greatest depth.

    Bit d of a node's index in its level is 1 if its path takes the non-default child at depth d. NaN fails every
    comparison, and so takes the default child.

    Attributes:
        split_groups: The distinct splits.
        split_indices: For each level, the index among the distinct splits by node and tree.
        leaf_values: The leaf values by tree and node of the last level.
    """

    split_groups: Sequence[_SplitGroup]
    split_indices: Sequence[Ints]
    leaf_values: Matrix
    base_margin: np.float32

    @classmethod
    def from_booster(cls, booster: xgboost.Booster) -> Self:
        """Return the tables of `booster`. Raise ValueError if it is deeper than `_MAX_DEPTH`."""
        learner = json.loads(booster.save_raw("json"))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]

        def concatenate_field(name: str, dtype: type) -> NDArray[Any]:
            return np.array([value for tree in trees for value in tree[name]], dtype)

        node_counts = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *node_counts[:-1]])
        children = np.array([concatenate_field("left_children", int), concatenate_field("right_children", int)])
        is_leaf = children[0] < 0
        is_default_left = concatenate_field("default_left", bool)
        children = np.where(is_default_left, children, children[::-1]) + np.repeat(roots, node_counts)
        children[:, is_leaf] = np.flatnonzero(is_leaf)
        levels = [roots[None]]
        while len(levels) == 1 or not is_leaf[levels[-1]].all():
            if len(levels) > _MAX_DEPTH:
                raise ValueError(f"The booster has a tree of depth over {_MAX_DEPTH}.")
            levels.append(np.concatenate(children[:, levels[-1]]))
        # XGBoost stores a leaf's value as its split condition. Both children of a leaf are itself, so any split serves.
        conditions = concatenate_field("split_conditions", np.float32)
        group_keys = np.where(is_leaf, 0, 2 * concatenate_field("split_indices", int) + is_default_left)
        split_groups, split_indices = _group_splits(group_keys, np.where(is_leaf, 0, conditions))
        base_score = float(learner["learner_model_param"]["base_score"].strip("[]"))
        leaf_values = np.ascontiguousarray(conditions[levels[-1]].T)
        return cls(
            split_groups, [split_indices[nodes] for nodes in levels[:-1]], leaf_values, np.float32(logit(base_score))
        )

    def predict_margins(self, x: Matrix) -> Matrix:
        """Return the log-odds of each row of `x`. It is fastest if `x` is in column-major order."""
        margins = np.empty(len(x), np.float32)
        for start in range(0, len(x), _CHUNK_ROWS):
            columns = np.ascontiguousarray(x[start : start + _CHUNK_ROWS].T, np.float32)
            leaf_indices = self._find_leaves(self._evaluate_splits(columns))
            margins[start : start + _CHUNK_ROWS] = self._sum_leaves(leaf_indices)[: columns.shape[1]]
        return margins

    def _evaluate_splits(self, columns: Matrix) -> _Bits:
        """Return the packed outcomes of the distinct splits on `columns`, which is indexed by feature and row."""
        outcomes = np.empty((sum(len(group.thresholds) for group in self.split_groups), columns.shape[1]), bool)
        start = 0
        for feature_index, comparison, thresholds in self.split_groups:
            comparison(columns[feature_index], thresholds, out=outcomes[start : start + len(thresholds)])
            start += len(thresholds)
        return np.packbits(outcomes, axis=1)

    def _find_leaves(self, outcomes: _Bits) -> _Bits:
        """Return the leaf index by tree and row, given the packed `outcomes` of the distinct splits."""
        branches: list[_Bits] = []
        for split_indices in self.split_indices:
            candidates = outcomes[split_indices]
            # Each branch taken so far selects one half of the level's nodes.
            for branch in reversed(branches):
                candidates, alternatives = candidates.reshape(2, -1, *branch.shape)
                alternatives ^= candidates
                alternatives &= branch
                candidates ^= alternatives
            branches.append(candidates[0])
        leaf_indices = np.unpackbits(branches.pop(), axis=1)
        for branch in reversed(branches):
            leaf_indices += leaf_indices
            leaf_indices |= np.unpackbits(branch, axis=1)
        return leaf_indices

    def _sum_leaves(self, leaf_indices: _Bits) -> Matrix:
        """Return each row's sum of leaf values, added in float32 and in tree order, as XGBoost adds them."""
        margins = np.full(leaf_indices.shape[1], self.base_margin)
        for values, indices in zip(self.leaf_values, leaf_indices, strict=True):
            margins += values.take(indices, mode="clip")
        return margins


def _group_splits(group_keys: Ints, thresholds: Matrix) -> tuple[list[_SplitGroup], Ints]:
    """Return the distinct splits of all nodes, and each node's index among them.

    A node's entry in `group_keys` is twice its feature index, plus 1 if its default child is the left one.
    """
    split_keys = group_keys << 32 | thresholds.view(np.uint32)
    _, first_nodes, split_indices = np.unique(split_keys, return_index=True, return_inverse=True)
    keys, starts = np.unique(group_keys[first_nodes], return_index=True)
    groups = [
        _SplitGroup(key // 2, np.greater_equal if key % 2 else np.less, group_thresholds[:, None])
        for key, group_thresholds in zip(keys.tolist(), np.split(thresholds[first_nodes], starts[1:]), strict=True)
    ]
    return groups, split_indices
