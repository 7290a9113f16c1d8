"""Bounds the checks of a grouping over every allocation of the rows with a null group to the recorded groups.

The bounds are sharp (Manski's worst case): a pair of groups is furthest apart when one receives every error among
those rows, and the other every correct outcome.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from faircatch.data.dataset.groups import Groups
from faircatch.data.queries.harm import Harm
from faircatch.schema.fairness import Check
from faircatch.schema.registry import CHECKS, METRICS, MONEY_RECALL
from faircatch.stats.checks import find_small_groups
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats, Mask, Rate
from faircatch.stats.tolerance import exceeds_tolerance
from faircatch.stats.verdict import Scenario, block_pass
from faircatch.utils.formatting import format_percent

# Returns the checks of one grouping, by name.
type CheckRunner = Callable[[Confusion, Harm], dict[str, Check]]
_CELLS = ("tp", "fn", "fp", "tn")
_ERROR_CELLS = ("fn", "fp")
_ALERT_CELLS = ("tp", "fp")


def check_recorded_groups(groups: Groups, counts: Confusion, harm: Harm, run_checks: CheckRunner) -> dict[str, Check]:
    """Return the checks of the `groups` with a recorded value. The other groups count only if they fail a check."""
    checks = run_checks(counts, harm)
    if not groups.missing_codes:
        return checks
    recorded_checks = run_checks(*_drop_missing_groups(groups, counts, harm))
    return {
        name: checks[name] if checks[name].verdict == "fail" != check.verdict else check
        for name, check in recorded_checks.items()
    }


def build_allocation_scenarios(
    groups: Groups, counts: Confusion, harm: Harm, run_checks: CheckRunner, checks: Mapping[str, Check]
) -> Iterator[Scenario]:
    """Yield the worst allocation for each recorded one of `groups`, until no gate of `checks` can pass.

    Nothing is yielded if null groups have little weight. Small groups, which never block a pass, receive no rows.
    """
    weights = np.array([getattr(counts, cell).weighted for cell in _CELLS])
    row_counts = [getattr(counts, cell).rows.sum() for cell in _CELLS]
    null_weights = weights[:, groups.missing_codes].sum(axis=1)
    if not exceeds_tolerance(null_weights, weights.sum(axis=1), row_counts):
        return
    null_share = format_percent(null_weights.sum() / weights.sum())
    reason = f"it depends on the {null_share} of rows with no recorded {groups.name}"
    recorded_counts, _ = _drop_missing_groups(groups, counts, harm)
    candidates = np.array(groups.list_compatible_groups())
    is_recorded = candidates.diagonal().copy()
    # Rows that match no recorded group, or that hold every group but one, belong to groups that cannot be bounded.
    unmatched_weights = weights[:, ~candidates.any(axis=0)].sum(axis=1)
    if is_recorded.sum() < 2 or exceeds_tolerance(unmatched_weights, weights.sum(axis=1), row_counts):
        yield block_pass({groups.name: checks}, "missing-group", reason)
        return
    candidates[find_small_groups(recorded_counts)] = False
    open_gates = {name for name, check in checks.items() if check.gates and check.verdict != "fail"}
    cell_sets = [_ERROR_CELLS]
    if any(CHECKS[name].metric.label is None for name in open_gates):
        cell_sets.append(_ALERT_CELLS)
    for code in np.argsort(recorded_counts.total.rows, kind="stable"):
        if not candidates[code].any():
            continue
        is_worst = (np.arange(len(candidates)) == code)[:, None]
        for adverse_cells in cell_sets:
            sources = {
                cell: np.diag(is_recorded) | (candidates & (is_worst == (cell in adverse_cells))) for cell in _CELLS
            }
            allocated = run_checks(*_allocate_rows(counts, harm, sources))
            yield Scenario({groups.name: allocated}, "missing-group", reason, preserves_fail=True)
            open_gates -= {name for name, check in allocated.items() if check.verdict != "pass"}
            if not open_gates:
                return


def _drop_missing_groups(groups: Groups, counts: Confusion, harm: Harm) -> tuple[Confusion, Harm]:
    """Return `counts` and `harm` with zero rows in the `groups` that have a null component."""
    is_recorded = ~np.isin(np.arange(len(groups.names)), groups.missing_codes)
    return _allocate_rows(counts, harm, dict.fromkeys(_CELLS, np.diag(is_recorded)))


def _allocate_rows(counts: Confusion, harm: Harm, sources: Mapping[str, Mask]) -> tuple[Confusion, Harm]:
    """Return `counts` and `harm` where group i has the rows of group j in each cell with `sources[cell][i, j]`."""
    any_source = np.logical_or.reduce(list(sources.values()))

    def sum_counts(cell_counts: Counts, source: Mask) -> Counts:
        sums = (source @ values for values in (cell_counts.rows, cell_counts.weighted, cell_counts.squared))
        rows, weighted, squared = sums
        return Counts(rows, weighted, squared, _take_maximum(cell_counts.max_weight, source))

    def sum_rates(rate: Rate, metric_name: str) -> Rate:
        alert_cell, other_cell = ("tp", "fn") if METRICS[metric_name].label == 1 else ("fp", "tn")
        successes = sources[alert_cell] @ rate.successes
        failures = sources[other_cell] @ (rate.trials - rate.successes)
        return Rate.from_counts(successes, successes + failures, _take_maximum(rate.design_effect, any_source))

    allocated = replace(
        counts,
        **{cell: sum_counts(getattr(counts, cell), source) for cell, source in sources.items()},  # type: ignore[arg-type]
        design_effects={name: _take_maximum(effects, any_source) for name, effects in counts.design_effects.items()},
    )
    if counts.immature:
        alerts, non_alerts = counts.immature
        allocated = replace(
            allocated, immature=(sum_counts(alerts, sources["fp"]), sum_counts(non_alerts, sources["tn"]))
        )
    exact = harm.exact_money_recall
    rates = {name: sum_rates(rate, name) for name, rate in harm.rates.items()}
    return allocated, Harm(rates, None, exact and sum_rates(exact, MONEY_RECALL.name))


def _take_maximum(values: Floats, source: Mask) -> Floats:
    """Return, for each group i, the maximum of its own value and the `values` of the groups j with `source[i, j]`."""
    return np.asarray(np.fmax(values, np.fmax.reduce(np.where(source, values, np.nan), axis=1)))
