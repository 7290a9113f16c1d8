"""Tests, before training, whether the label is associated with each grouping and each group has enough frauds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from faircatch.data.dataset.dataset import STRATUM, Dataset, EncodedGrouping
from faircatch.data.features.categories import find_listable_keys
from faircatch.data.parsing.spellings import compute_variant_key
from faircatch.data.queries.clusters import compute_design_effects
from faircatch.data.queries.counts import count_by_keys
from faircatch.schema.base import UNDEFINED, Estimate, Rows
from faircatch.schema.data import PooledGroup, PooledValue, Proxy, ProxyGroup, Stratified, Within
from faircatch.spec.model import Spec
from faircatch.stats import association
from faircatch.stats.clusters import FRAUD_RATE
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import ALPHA, Floats, Rate, compute_pairwise_alpha, divide_intervals
from faircatch.stats.power import estimate_required_frauds
from faircatch.stats.strata import compute_clarify_measures, estimate_mantel_haenszel_ratio
from faircatch.utils.formatting import to_category_key, to_cell_text

# A heuristic minimum: with fewer frauds, trees cannot learn a group's fraud patterns.
FRAUDS_TO_LEARN = 100
_MIN_POOLED_RATE_RATIO = 3.0
_MAX_POOLED_VALUES = 12
_MIN_POOLED_VALUE_ROWS = 20


def analyse_proxies(dataset: Dataset, counts: Mapping[str, Confusion] | None = None) -> dict[str, Proxy]:
    """Return the fraud rates and the association test of each grouping of `dataset`.

    `counts` has each grouping's outcomes on the same rows, if they are known. Their design effects save a scan.
    """
    return {
        grouping.name: _analyse_grouping(dataset, grouping, counts[grouping.name] if counts else None)
        for grouping in dataset.groupings
    }


def _analyse_grouping(dataset: Dataset, grouping: EncodedGrouping, counts: Confusion | None) -> Proxy:
    spec = dataset.spec
    groups = grouping.groups
    design_effect = np.ones(len(groups.names))
    if dataset.summary.entity and counts is not None:
        design_effect = counts.design_effects["fraud_rate"]
    elif dataset.summary.entity:
        design_effects = compute_design_effects(dataset.table, grouping.column, len(groups.names), FRAUD_RATE)
        design_effect = design_effects["fraud_rate"]
    definition = " crossed with ".join(component.describe_rule() for component in groups.components) + "."
    rationale = spec.groups[grouping.name].why
    legitimate, frauds = _count_by_stratum(dataset, grouping)
    proxy = build_proxy_from_counts(groups.names, frauds, legitimate, design_effect, spec)
    pooled_groups = _find_pooled_groups(dataset, grouping, float(design_effect.max()))
    within_strata = None
    if dataset.strata:
        within_strata = _compare_within_strata(dataset, groups.names, frauds, legitimate, design_effect)
    return replace(
        proxy,
        definition=f"{definition} {rationale}" if rationale else definition,
        pooled=Rows(pooled_groups),
        within=within_strata,
    )


def build_proxy_from_counts(
    names: list[str], fraud_strata: Counts, legitimate_strata: Counts, design_effect: Floats, spec: Spec
) -> Proxy:
    """Return the fraud rates and the association test for the groups in `names`.

    `fraud_strata` and `legitimate_strata` have a row for each group and a column for each stratum (at least one).
    """
    frauds = fraud_strata.sum(1)
    legitimate = legitimate_strata.sum(1)
    total = frauds + legitimate
    fraud_rate = frauds.compute_rate(legitimate, design_effect)
    intervals = fraud_rate.compute_interval()
    required_fraud_count = estimate_required_frauds(max(len(names), 2), spec.limits.recall_gap)
    groups = [
        ProxyGroup(
            name=name,
            rows=int(total.rows[code]),
            frauds=int(frauds.rows[code]),
            legitimate=int(legitimate.rows[code]),
            fraud_rate=intervals[code].to_estimate(),
            share_of_rows=total.weighted[code] / total.weighted.sum(),
            share_of_frauds=frauds.weighted[code] / frauds.weighted.sum(),
            enough_to_learn=frauds.rows[code] >= FRAUDS_TO_LEARN,
            enough_to_verify=frauds.effective_size[code] >= required_fraud_count * fraud_rate.design_effect[code],
            clarify=compute_clarify_measures(fraud_strata.weighted, legitimate_strata.weighted, code),
        )
        for code, name in enumerate(names)
    ]
    highest_code, lowest_code, rate_ratio = _find_extreme_pair(fraud_rate)
    test = cramers_v = max_cramers_v = None
    if len(names) > 1:
        unweighted = fraud_rate.to_unweighted()
        successes = unweighted.successes.round()
        trials = np.maximum(unweighted.trials.round(), 1)
        test = association.run_independence_test(successes, trials - successes, spec.seed, fraud_rate.design_effect)
        scale = max(total.rows.sum() / total.weighted.sum(), 1)  # Weights may be normalised to sum to 1.
        cramers_v = association.compute_cramers_v(scale * np.column_stack([frauds.weighted, legitimate.weighted]))
        max_cramers_v = association.compute_max_cramers_v(scale * frauds.weighted, scale * total.weighted)
    return Proxy(
        definition="",
        groups=Rows(groups),
        chi_square=test.chi_square if test else None,
        degrees_of_freedom=len(names) - 1,
        p_value=test.p_value if test else None,
        log10_p=test.log10_p if test else None,
        test=test.name if test else None,
        significant=test is not None and test.p_value < ALPHA,
        cramers_v=cramers_v,
        cramers_v_ceiling=None if cramers_v is None else max(max_cramers_v or 0.0, cramers_v),
        strength=None if cramers_v is None else association.classify_strength(cramers_v, spec.limits.strength_bands),
        rate_ratio=rate_ratio,
        highest_group=names[highest_code],
        lowest_group=names[lowest_code],
        frauds_to_learn=FRAUDS_TO_LEARN,
        frauds_to_verify=required_fraud_count,
        pooled=Rows(),
        within=None,
    )


def _find_extreme_pair(rate: Rate) -> tuple[int, int, Estimate]:
    """Return the codes of the groups with the highest and the lowest `rate`, and their rate ratio.

    A pair that differs significantly takes precedence over one that does not.
    """
    if len(rate.trials) < 2:
        return 0, 0, UNDEFINED
    intervals = rate.compute_interval(compute_pairwise_alpha(len(rate.trials)))
    lowest_code, *other_codes = np.lexsort((-rate.trials, intervals.value))
    highest_code = other_codes[intervals.value[other_codes].argmax()]
    lower_bounds = divide_intervals(intervals[:, None], intervals[None, :]).low
    pair_bound = lower_bounds[highest_code, lowest_code]
    max_bound = lower_bounds.max()
    if max_bound > max(1, 2 * pair_bound) or pair_bound <= 1 < max_bound:
        highest_code, lowest_code = np.unravel_index(lower_bounds.argmax(), lower_bounds.shape)
    rate_ratio = divide_intervals(intervals[highest_code], intervals[lowest_code]).to_estimate()
    return int(highest_code), int(lowest_code), rate_ratio


def _find_pooled_groups(dataset: Dataset, grouping: EncodedGrouping, design_effect: float) -> list[PooledGroup]:
    """Return the groups of `grouping` whose values have a fraud-rate ratio significantly above the minimum."""
    groups = grouping.groups
    if len(groups.components) > 1 or not groups.components[0].rule.values:
        return []
    (component,) = groups.components
    cell_counts = grouping.group_counts.audited
    counts_by_group: dict[str, dict[str, Floats]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    values_by_key: dict[str, str] = {}
    values_by_cell: dict[object, str] = {}
    cell_sizes = {cells[0]: sum(counts) for cells, counts in cell_counts.items()}
    listable_keys = (
        find_listable_keys(dataset.table, component.value, cell_sizes) if component.rule.otherwise else set()
    )
    for cells, counts in sorted(cell_counts.items(), key=lambda item: (-sum(item[1]), str(item[0]))):
        cell = cells[0]
        is_listed = component.find_listed_value(cell) is not None
        if is_listed or (cell is not None and to_category_key(cell) in listable_keys):
            key = to_category_key(component.find_listed_value(cell)) if is_listed else compute_variant_key(cell)
            values_by_cell[cell] = values_by_key.setdefault(key, to_cell_text(cell))
            counts_by_group[groups.get_name(cells)][values_by_cell[cell]] += counts
    pooled_groups = []
    for group in groups.names:
        value_counts = counts_by_group[group]
        values = [value for value, counts in value_counts.items() if counts.sum() >= _MIN_POOLED_VALUE_ROWS]
        values = values[:_MAX_POOLED_VALUES]
        if len(values) < 2:
            continue
        legitimate, frauds = dataset.weights.weight_counts(*np.array([value_counts[value] for value in values]).T)
        if dataset.weights.columns:
            indices = {value: index for index, value in enumerate(values)}
            codes = {cell: indices[value] for cell, value in values_by_cell.items() if value in indices}
            keys = {dataset.table.engine.build_lookup_sql(component.cell, codes): len(values)}
            legitimate, frauds = count_by_keys(dataset.table, dataset.weights, [keys])[0]
        fraud_rate = frauds.compute_rate(legitimate, design_effect)
        row_counts = (frauds + legitimate).rows
        if (_find_extreme_pair(fraud_rate)[2].low or 0) >= _MIN_POOLED_RATE_RATIO:
            intervals = fraud_rate.compute_interval()
            ranked_values = [
                PooledValue(
                    values[index], int(row_counts[index]), int(frauds.rows[index]), intervals[index].to_estimate()
                )
                for index in np.lexsort((row_counts, -intervals.value))
            ]
            pooled_groups.append(PooledGroup(group, Rows(ranked_values)))
    return pooled_groups


def _count_by_stratum(dataset: Dataset, grouping: EncodedGrouping) -> tuple[Counts, Counts]:
    """Return the legitimate and fraud counts of `grouping` by group and stratum. Only weighted rows need a scan."""
    groups = grouping.groups
    if dataset.weights.columns:
        stratum_key = {STRATUM: len(dataset.strata.names)} if dataset.strata else {"0 + 0": 1}
        return count_by_keys(dataset.table, dataset.weights, [{grouping.column: len(groups.names)} | stratum_key])[0]
    if dataset.strata is None or grouping.by_stratum is None:
        return dataset.weights.weight_counts(*grouping.counts.T[..., None])
    component_count = len(groups.components)
    counts = np.zeros((2, len(groups.names), len(dataset.strata.names)))
    for cells, label_counts in grouping.by_stratum.audited.items():
        group_code = groups.get_code(cells[:component_count])
        stratum_code = dataset.strata.get_code(cells[component_count:])
        counts[:, group_code, stratum_code] += label_counts
    return dataset.weights.weight_counts(*counts)


def _compare_within_strata(
    dataset: Dataset, names: list[str], frauds: Counts, legitimate: Counts, design_effect: Floats
) -> Within:
    """Return the crude and the Mantel-Haenszel fraud-rate ratio of each group in `names` to the largest group.

    A reversal (Simpson's paradox) requires both ratios to be significant, in opposite directions.
    """
    reference_code = int((frauds + legitimate).sum(1).rows.argmax())
    alpha = ALPHA / max(len(names) - 1, 1)
    crude_rates = frauds.sum(1).compute_rate(legitimate.sum(1), design_effect).compute_interval(alpha)
    comparisons = []
    for code, name in enumerate(names):
        if code != reference_code:
            pair = [code, reference_code]
            crude = divide_intervals(crude_rates[code], crude_rates[reference_code]).to_estimate()
            adjusted = estimate_mantel_haenszel_ratio(frauds[pair], legitimate[pair], alpha, design_effect[pair].max())
            is_reversed = _get_significant_direction(crude) * _get_significant_direction(adjusted) < 0
            comparisons.append(Stratified(name, names[reference_code], crude, adjusted, is_reversed))
    return Within(dataset.strata.name if dataset.strata else "", frauds.rows.shape[1], Rows(comparisons))


def _get_significant_direction(ratio: Estimate) -> int:
    """Return 1 if `ratio` is significantly above 1, -1 if it is significantly below 1, and otherwise 0."""
    if (ratio.low or 0) > 1:
        return 1
    if ratio.high is not None and ratio.high < 1:
        return -1
    return 0
