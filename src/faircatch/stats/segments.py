"""Subgroup discovery: a beam search for short conjunctive rules that select rows with an elevated error rate."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import xlogy

from faircatch.stats.intervals import Floats, Ints, Mask, safe_divide

MAX_CONDITIONS = 3
_BEAM_WIDTH = 6
_MIN_ERROR_COUNT = 5
_MIN_LOG_LIKELIHOOD_RATIO = 2.0
# A condition is pruned unless it contributes this fraction of its rule's log-likelihood ratio.
_MIN_CONDITION_SHARE = 0.1
# A rule that covers a larger fraction of the rows describes the whole model, not a blind spot.
_MAX_COVERAGE = 2 / 3
type Operator = Literal["<=", ">", "="]


@dataclass(frozen=True)
class BinnedColumn:
    """A column encoded as bin codes, where 0 means missing.

    `is_ordered` allows the operators <= and >, and `allows_equality` allows = on any code not in `excluded_codes`.
    """

    codes: Ints
    bin_count: int
    is_ordered: bool
    allows_equality: bool
    excluded_codes: Collection[int] = ()


@dataclass(frozen=True, order=True)
class Condition:
    """A comparison of the column at index `column` with the bin `code`."""

    column: int
    operator: Operator
    code: int

    def compute_mask(self, columns: Sequence[BinnedColumn]) -> Mask:
        """Return the mask of the rows of `columns` that satisfy this condition."""
        codes = columns[self.column].codes
        if self.operator == "=":
            return np.asarray(codes == self.code)
        return codes > self.code if self.operator == ">" else (codes <= self.code) & (codes > 0)


type Rule = tuple[Condition, ...]


def find_rules(columns: Sequence[BinnedColumn], errors: Mask, weight: Floats, max_rules: int) -> list[Rule]:
    """Return up to `max_rules` rules on `columns` whose rows have a high rate of `errors`, by sequential covering.

    A rule above `_MAX_COVERAGE` is not returned, and the search continues within its rows.
    """
    search = _BeamSearch(columns, errors, weight)
    remaining_mask = np.ones(len(errors), bool)
    rules: list[Rule] = []
    for _ in range(max_rules):
        rule = search.prune_rule(search.find_best_rule(remaining_mask), remaining_mask)
        if not rule:
            break
        rule_mask = search.compute_mask(rule)
        if weight[rule_mask].sum() > _MAX_COVERAGE * weight.sum():
            remaining_mask &= rule_mask
        else:
            rules.append(rule)
            remaining_mask &= ~rule_mask
    return rules


class _BeamSearch:
    """Scores every candidate condition at once, as a range in one histogram over the bins of all the columns."""

    def __init__(self, columns: Sequence[BinnedColumn], errors: Mask, weight: Floats) -> None:
        self.columns = columns
        self.errors = errors
        # As in a case-control study, the weights of errors and of non-errors each sum to their sample count.
        self.weight = weight * safe_divide(np.bincount(errors), np.bincount(errors, weight))[errors.astype(int)]
        offsets = np.cumsum([0, *(column.bin_count for column in columns)])
        offset_codes = [column.codes + offset for column, offset in zip(columns, offsets, strict=False)]
        self.bin_indexes = np.array(offset_codes).T.copy()
        self.total_bin_count = int(offsets[-1])
        self.conditions: list[Condition] = []
        bin_ranges = []
        for column_index, (column, offset) in enumerate(zip(columns, offsets, strict=False)):
            for code in range(column.bin_count):
                if code == 0 or (column.allows_equality and code not in column.excluded_codes):
                    self.conditions.append(Condition(column_index, "=", code))
                    bin_ranges.append((offset + code, offset + code + 1))
                if column.is_ordered and 0 < code < column.bin_count - 1:
                    self.conditions += [Condition(column_index, "<=", code), Condition(column_index, ">", code)]
                    bin_ranges += [(offset + 1, offset + code + 1), (offset + code + 1, offset + column.bin_count)]
        self.bin_ranges = np.array(bin_ranges).T
        # The approximate gain of the best of these conditions under the null hypothesis.
        self.penalty = math.log(len(self.conditions) + 1)

    def compute_mask(self, rule: Rule) -> Mask:
        """Return the mask of the rows that satisfy every condition of `rule`."""
        mask = np.ones(len(self.errors), bool)
        for condition in rule:
            mask &= condition.compute_mask(self.columns)
        return mask

    def prune_rule(self, rule: Rule, row_mask: Mask) -> Rule:
        """Return `rule` without the conditions whose gain within `row_mask` is below `penalty` or the minimum share."""

        def score_rule(candidate: Rule) -> float:
            covered_sums = self._sum_weights(row_mask & self.compute_mask(candidate))
            return float(_compute_log_likelihood_ratio(*covered_sums, *self._sum_weights(row_mask)))

        while len(rule) > 1:
            score = score_rule(rule)
            shorter_rule = max(combinations(rule, len(rule) - 1), key=score_rule)
            if score - score_rule(shorter_rule) >= max(self.penalty, _MIN_CONDITION_SHARE * score):
                break
            rule = shorter_rule
        return rule

    def find_best_rule(self, row_mask: Mask) -> Rule:
        """Return the rule with the highest penalised log-likelihood ratio within `row_mask`, or () if none passes."""
        totals = self._sum_weights(row_mask)
        beam: list[tuple[Rule, Mask]] = [((), row_mask)]
        best_rule: Rule = ()
        best_score = _MIN_LOG_LIKELIHOOD_RATIO - self.penalty / 2
        for length in range(1, MAX_CONDITIONS + 1):
            candidates = []
            for rule, parent_mask in beam:
                error_sums = self._sum_by_condition(parent_mask & self.errors)
                row_sums = error_sums + self._sum_by_condition(parent_mask & ~self.errors)
                scores = _compute_log_likelihood_ratio(error_sums, row_sums, *totals)
                for index in self._select_best_per_column(scores):
                    extended_rule = tuple(sorted({*rule, self.conditions[index]}))
                    candidates.append((-scores[index], extended_rule, parent_mask, index))
            beam = []
            for loss, rule, parent_mask, index in sorted(candidates, key=lambda candidate: candidate[:2]):
                if len(beam) < _BEAM_WIDTH and len(rule) == length and all(rule != other for other, _ in beam):
                    beam.append((rule, parent_mask & self.conditions[index].compute_mask(self.columns)))
                    penalised_score = -loss - length * self.penalty
                    if penalised_score > best_score:
                        best_rule = rule
                        best_score = penalised_score
        return best_rule

    def _select_best_per_column(self, scores: Floats) -> list[int]:
        """Return the indexes of up to `_BEAM_WIDTH` conditions with the highest positive `scores`, one per column."""
        index_by_column: dict[int, int] = {}
        for index in np.argsort(-scores, kind="stable"):
            if scores[index] <= 0 or len(index_by_column) == _BEAM_WIDTH:
                break
            index_by_column.setdefault(self.conditions[index].column, int(index))
        return list(index_by_column.values())

    def _sum_weights(self, row_mask: Mask) -> tuple[Floats, Floats]:
        """Return the total weight of the errors in `row_mask`, and of all its rows."""
        return np.asarray(self.weight[row_mask & self.errors].sum()), np.asarray(self.weight[row_mask].sum())

    def _sum_by_condition(self, row_mask: Mask) -> Floats:
        """Return, for every condition, the total weight of the rows in `row_mask` that satisfy it."""
        weights = np.repeat(self.weight[row_mask], len(self.columns))
        histogram = np.bincount(self.bin_indexes[row_mask].ravel(), weights, self.total_bin_count)
        prefix_sums = np.append(0.0, histogram.cumsum())
        return np.asarray(prefix_sums[self.bin_ranges[1]] - prefix_sums[self.bin_ranges[0]])


def _compute_log_likelihood_ratio(errors: Floats, rows: Floats, total_errors: Floats, total_rows: Floats) -> Floats:
    """Return the log-likelihood ratio for a separate rate of `errors` in `rows`, or 0 if that rate is not higher."""
    is_elevated = (errors >= _MIN_ERROR_COUNT) & (errors * total_rows > total_errors * rows * (1 + 1e-9))
    subgroup_term = _compute_log_likelihood(errors, rows)
    complement_term = _compute_log_likelihood(total_errors - errors, total_rows - rows)
    null_term = _compute_log_likelihood(total_errors, total_rows)
    return np.where(is_elevated, np.nan_to_num(subgroup_term + complement_term - null_term), 0.0)


def _compute_log_likelihood(errors: Floats, rows: Floats) -> Floats:
    rate = np.clip(np.nan_to_num(safe_divide(errors, rows)), 1e-12, 1 - 1e-12)
    return np.asarray(xlogy(errors, rate) + xlogy(rows - errors, 1 - rate))
