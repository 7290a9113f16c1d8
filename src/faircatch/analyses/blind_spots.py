"""Finds blind spots: undeclared segments with low recall or a high false-alarm rate.

Rules are discovered in split 0 of the rows and confirmed by exact counts in split 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from faircatch.analyses.conditions import Condition, build_search_columns, describe_rule
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.clusters import compute_design_effects
from faircatch.data.queries.counts import LabelCounts, count_by_keys
from faircatch.data.queries.samples import Sample
from faircatch.data.queries.sums import sum_rounded
from faircatch.schema.base import Rows
from faircatch.schema.causes import BlindSpot, Measure
from faircatch.schema.registry import METRICS, NEGLIGIBLE_FALSE_ALARM_GAP
from faircatch.sql.expressions import build_indicator_sql
from faircatch.sql.relation import Relation
from faircatch.stats.association import compute_fisher_upper_p
from faircatch.stats.clusters import RateDefinitions
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import ALPHA, Floats, Ints, Mask, Rate
from faircatch.stats.segments import find_rules
from faircatch.stats.separability import BalancedClasses, compute_histogram_accuracy, rank_values

_MAX_RULES = 4
# The search sample has about this many cells (rows × columns) per class, and at least `_MIN_SEARCH_ROWS` rows.
_SEARCH_CELL_COUNT = 200_000
_MIN_SEARCH_ROWS = 3_000
_MIN_FALSE_ALARM_RATIO = 2.0
_MAX_ERROR_OVERLAP = 0.5
# A column that predicts the alert with this balanced accuracy is treated as a model output.
_MODEL_OUTPUT_ACCURACY = 0.85
_MODEL_OUTPUT_TEST_ROWS = 3_000


@dataclass(frozen=True)
class _CandidateRule:
    """A conjunction of `conditions` that may select a segment with a worse `measure`."""

    measure: Measure
    conditions: Sequence[Condition]

    @property
    def label(self) -> int:
        return int(METRICS[self.measure].label == 1)

    @property
    def sql(self) -> str:
        return " AND ".join(column.build_engine_sql(operator, code) for column, operator, code in self.conditions)


def find_blind_spots(table: Relation, dataset: Dataset, sample: Sample, *, has_unknown_inputs: bool) -> list[BlindSpot]:
    """Return the blind spots that are discovered in `sample` and confirmed in `table`.

    With `has_unknown_inputs`, the feature columns may contain model outputs, which are excluded from the search.
    """
    if has_unknown_inputs:
        sample = _mask_model_outputs(sample)
    measures: list[Measure] = ["recall", "false_alarm_rate"]
    candidates = [rule for measure in measures for rule in _discover_rules(dataset, sample, measure)]
    if not candidates:
        return []
    membership_sql = " + ".join(
        f"{build_indicator_sql(candidate.sql)} * {1 << index}" for index, candidate in enumerate(candidates)
    )
    keys = {membership_sql: 1 << len(candidates), "split_index": 2, "alert": 2}
    (counts,) = count_by_keys(table, dataset.weights, [keys])
    blind_spots = []
    conditions = []
    confirmed_bits = dict.fromkeys(measures, 0)
    for index, candidate in enumerate(candidates):
        rule_bit = 1 << index
        blind_spot = _confirm_rule(
            table, dataset, candidate, counts, rule_bit, confirmed_bits[candidate.measure], len(candidates)
        )
        if blind_spot:
            blind_spots.append(blind_spot)
            conditions.append(candidate.sql)
            confirmed_bits[candidate.measure] |= rule_bit
    if not (blind_spots and table.has_column("amount")):
        return blind_spots
    amounts = _sum_money_missed(table, dataset, conditions)
    return [replace(blind_spot, money_missed=amount) for blind_spot, amount in zip(blind_spots, amounts, strict=True)]


def _mask_model_outputs(sample: Sample) -> Sample:
    """Return `sample` with zeros in each column that predicts the alert, such as a score or a risk band.

    A rule on such a column would only state that false negatives have no alert.
    """
    class_sizes = np.maximum(np.bincount(sample.alert, sample.sampling_weight, 2), 1)
    sampling_rates = np.minimum(_MODEL_OUTPUT_TEST_ROWS / class_sizes, 1)
    subsample = sample.subsample_rows(sampling_rates[sample.alert.astype(int)])
    classes = BalancedClasses.from_codes(
        subsample.alert.astype(np.int64), subsample.split_index, subsample.population_weight
    )
    accuracies = (compute_histogram_accuracy(rank_values(column), classes) for column in subsample.x.T)
    is_output = np.array([(accuracy or 0) >= _MODEL_OUTPUT_ACCURACY for accuracy in accuracies], bool)
    return replace(sample, x=np.where(is_output, np.float32(0), sample.x)) if is_output.any() else sample


def _discover_rules(dataset: Dataset, sample: Sample, measure: Measure) -> list[_CandidateRule]:
    """Return the rules that select the errors of `measure` in split 0 of `sample`."""
    rows = sample[(sample.split_index == 0) & (sample.fraud == METRICS[measure].label)]
    is_error = rows.alert != rows.fraud
    if is_error.all() or not is_error.any():
        return []
    max_rows = max(_SEARCH_CELL_COUNT / (len(dataset.features) + len(dataset.groupings)), _MIN_SEARCH_ROWS)
    sampling_rates = np.minimum(max_rows / np.bincount(is_error, rows.sampling_weight), 1)
    rows = rows.subsample_rows(sampling_rates[is_error.astype(int)])
    is_error = rows.alert != rows.fraud
    columns = build_search_columns(dataset, rows, is_error)
    if not columns:
        return []
    rules = find_rules([column.binned for column in columns], is_error, rows.population_weight, _MAX_RULES)
    return [
        _CandidateRule(measure, [(columns[clause.column], clause.operator, clause.code) for clause in rule])
        for rule in rules
    ]


def _confirm_rule(
    table: Relation,
    dataset: Dataset,
    candidate: _CandidateRule,
    counts: LabelCounts,
    rule_bit: int,
    confirmed_bits: int,
    candidate_count: int,
) -> BlindSpot | None:
    """Return `candidate` as a blind spot, or None if Fisher's exact test or the effect size does not confirm it.

    `counts` is indexed by membership bitmask, split and alert. The test uses the held-out rows outside the rules in
    `confirmed_bits`, so that a duplicate is rejected, and a Bonferroni correction for `candidate_count`.
    """
    membership = np.arange(len(counts.frauds.rows))
    in_segment = membership & rule_bit > 0
    class_counts = counts.frauds if candidate.label else counts.legitimate
    error_counts = class_counts.rows[:, :, 1 - candidate.label].sum(axis=1)
    if _overlaps_confirmed_rules(membership, error_counts, rule_bit, confirmed_bits):
        return None

    def compute_alert_rates(splits: slice, design_effect: Floats, is_included: Mask | bool = True) -> Rate:
        """Return the alert rates in `splits`: outside the segment at index 0, and inside it at index 1."""
        totals = [
            class_counts[np.flatnonzero(mask & is_included)][:, splits].sum((0, 1))
            for mask in (~in_segment, in_segment)
        ]
        stacked = Counts(*np.stack([list(vars(total).values()) for total in totals], axis=1))
        return stacked[:, 1].compute_rate(stacked[:, 0], design_effect)

    is_unconfirmed = membership & confirmed_bits == 0
    design_effect = np.ones(2)
    # The effect size does not depend on the design effect, which takes a scan.
    if not (
        _has_min_effect_size(compute_alert_rates(slice(1, 2), design_effect, is_unconfirmed), candidate, dataset)
        and _has_min_effect_size(compute_alert_rates(slice(None), design_effect), candidate, dataset)
    ):
        return None
    if dataset.summary.entity:
        class_rows = table.filter_rows(f"y = {candidate.label}")
        definitions: RateDefinitions = {"rate": ("alert", {})}
        design_effect = compute_design_effects(class_rows, build_indicator_sql(candidate.sql), 2, definitions)["rate"]
    held_out_rates = compute_alert_rates(slice(1, 2), design_effect, is_unconfirmed)
    unweighted = held_out_rates.to_unweighted()
    errors = unweighted.trials - unweighted.successes if candidate.label else unweighted.successes
    contingency_table = np.round(np.column_stack([errors, unweighted.trials - errors]) / design_effect[:, None])[::-1]
    p_value = min(compute_fisher_upper_p(contingency_table) * candidate_count, 1.0)
    if p_value >= ALPHA:
        return None
    full_rates = compute_alert_rates(slice(None), design_effect)
    return BlindSpot(
        rule=" AND ".join(column.build_user_sql(operator, code) for column, operator, code in candidate.conditions),
        description=describe_rule(candidate.conditions),
        columns=Rows(dict.fromkeys(source for column, _, _ in candidate.conditions for source in column.sources)),
        measure=candidate.measure,
        rows=int((counts.frauds + counts.legitimate).rows[in_segment].sum()),
        frauds=int(counts.frauds.rows[in_segment].sum()),
        errors=int(error_counts[in_segment].sum()),
        rate=full_rates[1].compute_interval().to_estimate(),
        rest=full_rates[0].compute_interval().to_estimate(),
        confirmed_rate=compute_alert_rates(slice(1, 2), design_effect)[1].compute_interval().to_estimate(),
        p_value=p_value,
        money_missed=None,
    )


def _sum_money_missed(table: Relation, dataset: Dataset, conditions: Sequence[str]) -> list[float]:
    """Return the rounded amount of the missed frauds that meet each of `conditions`, or NaN if it is withheld."""
    missed_frauds = table.filter_rows("y = 1 AND alert = 0")
    weight_sql = dataset.weights.bind_table(table).total_sql
    key_sets = [{build_indicator_sql(condition): 2} for condition in conditions]
    return [float(sums.signed[1]) for sums in sum_rounded(missed_frauds, "amount", weight_sql, key_sets)]


def _overlaps_confirmed_rules(membership: Ints, error_counts: Floats, rule_bit: int, confirmed_bits: int) -> bool:
    """Return whether most errors of rule `rule_bit` are in `confirmed_bits`, or most of one confirmed rule's in it."""
    in_segment = membership & rule_bit > 0
    confirmed_masks = [membership & confirmed_bits & (1 << index) > 0 for index in range(confirmed_bits.bit_length())]
    mask_pairs = [(in_segment, membership & confirmed_bits > 0), *((mask, in_segment) for mask in confirmed_masks)]
    return any(
        error_counts[mask & other_mask].sum() > _MAX_ERROR_OVERLAP * error_counts[mask].sum()
        for mask, other_mask in mask_pairs
    )


def _has_min_effect_size(rates: Rate, candidate: _CandidateRule, dataset: Dataset) -> bool:
    """Return whether the `rates` outside and inside the segment of `candidate` differ by the minimum effect size."""
    outside_rate, inside_rate = rates.value
    if candidate.label:
        return bool(outside_rate - inside_rate >= dataset.spec.limits.recall_gap)
    return bool(inside_rate >= max(_MIN_FALSE_ALARM_RATIO * outside_rate, outside_rate + NEGLIGIBLE_FALSE_ALARM_GAP))
