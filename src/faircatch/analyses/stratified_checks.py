"""Repeats the checks inside the strata of `--within`, where a different mix of strata can hide a gap."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from faircatch.analyses.outcomes import Outcomes
from faircatch.data.dataset.dataset import STRATUM
from faircatch.data.queries.counts import count_by_keys
from faircatch.schema.fairness import Check, StratifiedGap
from faircatch.schema.registry import CHECKS, CheckDefinition, Metric
from faircatch.stats.checks import CheckConfig, run_check, select_criterion, select_deciding_groups
from faircatch.stats.confusion import Confusion
from faircatch.stats.gaps import GapTestResult
from faircatch.stats.intervals import Ints
from faircatch.stats.mantel_haenszel import standardize_pairs
from faircatch.stats.verdict import ChecksByGrouping, Scenario

_VERDICT_ORDER = ("fail", "inconclusive", "pass")


def stratify_checks(
    outcomes: Outcomes, configs: Mapping[str, CheckConfig], checks: ChecksByGrouping
) -> tuple[ChecksByGrouping, list[Scenario]]:
    """Return `checks` with their stratified figures, and the scenarios in which the strata block a pass.

    A pooled fail stands: the harm to the group is real even if its mix of strata explains it.
    """
    dataset = outcomes.rows.dataset
    strata = dataset.strata
    if strata is None or not outcomes.table.has_column(STRATUM) or outcomes.coverage.lacks_labels:
        return checks, []
    key_sets = [
        {grouping.column: len(grouping.groups.names), STRATUM: len(strata.names), "alert": 2}
        for grouping in dataset.groupings
    ]
    stratified_checks = {grouping: dict(grouping_checks) for grouping, grouping_checks in checks.items()}
    scenarios = []
    counts_by_grouping = count_by_keys(outcomes.table, dataset.weights, key_sets)
    for grouping, (legitimate, frauds) in zip(dataset.groupings, counts_by_grouping, strict=True):
        names = grouping.groups.names
        codes = np.setdiff1d(np.arange(len(names)), grouping.groups.missing_codes)
        if len(codes) < 2:
            continue
        design_effects = outcomes.counts[grouping.name].design_effects
        cells = Confusion(
            [names[code] for code in codes],
            tp=frauds[codes, :, 1],
            fn=frauds[codes, :, 0],
            fp=legitimate[codes, :, 1],
            tn=legitimate[codes, :, 0],
            design_effects={name: effect[codes] for name, effect in design_effects.items()},
        )
        stratified = _StratifiedCounts(strata.name, strata.names, cells, configs[grouping.name])
        for name, check in checks[grouping.name].items():
            definition = CHECKS[name]
            if not (definition.counts_rows and (check.gates or definition.is_primary)):
                continue
            gap = stratified.estimate_gap(definition)
            stratified_checks[grouping.name][name] = replace(check, within=gap)
            if gap and check.verdict != "fail" and (reason := stratified.describe_obstacle(definition, check, gap)):
                blocked = {grouping.name: {name: replace(check, verdict="fail")}}
                scenarios.append(Scenario(blocked, "strata", reason, widens_interval=False))
    return stratified_checks, scenarios


@dataclass(frozen=True)
class _StratifiedCounts:
    """One grouping's counts in `cells`, with a row per recorded group and a column per stratum of `column`."""

    column: str
    stratum_names: list[str]
    cells: Confusion
    config: CheckConfig

    def estimate_gap(self, definition: CheckDefinition) -> StratifiedGap | None:
        """Return the stratified figure of `definition`, or None if no two groups have cases in a common stratum."""
        gaps = (self._estimate_metric_gap(definition, metric) for metric in definition.metrics)
        return min(filter(None, gaps), key=lambda gap: _VERDICT_ORDER.index(gap.verdict), default=None)

    def describe_obstacle(self, definition: CheckDefinition, check: Check, gap: StratifiedGap) -> str | None:
        """Return the clause that says why the strata keep `check` from passing, or None if they do not."""
        if gap.verdict == "fail":
            return (
                f"at the same {self.column}, {gap.worst_group} is surely served worse than {gap.best_group} "
                f"by more than the limit"
            )
        if stratum := next(self._find_failing_strata(definition), None):
            return f"it surely fails where {self.column} is {stratum}"
        if (check.verdict, gap.verdict) == ("pass", "inconclusive"):
            return f"too few cases share a value of {self.column} to compare the groups inside its strata"
        return None

    def _estimate_metric_gap(self, definition: CheckDefinition, metric: Metric) -> StratifiedGap | None:
        names = self.cells.names
        pairs = np.array(np.triu_indices(len(names), 1))
        rates = standardize_pairs(*self.cells.get_outcomes(metric), pairs)
        is_defined = (rates.trials > 0).all(axis=0)
        if not is_defined.any():
            return None
        groups = np.unique(pairs[:, is_defined])
        alpha = self.config.compute_fail_alpha(len(groups))
        criterion = select_criterion(definition)
        limit = self.config.limits[definition.name]

        def select_pairs(codes: Ints) -> Ints:
            indexes = np.flatnonzero(is_defined & np.isin(pairs, codes).all(axis=0))
            return indexes if len(indexes) else np.flatnonzero(is_defined)

        def test_pairs(indexes: Ints) -> GapTestResult:
            return criterion(rates[:, indexes].compute_interval, limit, alpha, None)

        pooled = self._sum_strata(slice(None))
        groups, result = select_deciding_groups(pooled, groups, lambda codes: test_pairs(select_pairs(codes)))
        indexes = select_pairs(groups)
        if result.verdict == "fail":
            indexes = indexes[result.failing_pairs.any(axis=0)]
        low_rates, high_rates = np.sort(rates.value[:, indexes], axis=0)
        shortfalls = (high_rates - low_rates) / (np.maximum(high_rates, 1e-300) if definition.is_ratio else 1)
        index = indexes[shortfalls.argmax()]
        if result.verdict == "fail":
            result = test_pairs(np.array([index]))
        worst, best = pairs[np.argsort(rates.value[:, index]), index][:: 1 if metric.higher_is_better else -1]
        return StratifiedGap(
            **result.estimate.to_dict(),
            column=self.column,
            verdict=result.verdict,
            best_group=names[best],
            worst_group=names[worst],
        )

    def _find_failing_strata(self, definition: CheckDefinition) -> Iterator[str]:
        """Yield the strata in which `definition` fails. Gaps in opposite directions cancel in the stratified figure."""
        config = replace(self.config, family_size=self.config.family_size * len(self.stratum_names), replicates={})
        for index, name in enumerate(self.stratum_names):
            if run_check(definition, self._sum_strata(slice(index, index + 1)), config).verdict == "fail":
                yield name

    def _sum_strata(self, strata: slice) -> Confusion:
        """Return the counts by group of the rows in `strata`."""
        cells = self.cells
        tp, fn, fp, tn = (counts[:, strata].sum(1) for counts in (cells.tp, cells.fn, cells.fp, cells.tn))
        return replace(cells, tp=tp, fn=fn, fp=fp, tn=tn)
