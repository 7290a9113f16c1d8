"""Builds the scenarios for censored labels, in which each group's censored rows may have any share of frauds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from faircatch.analyses.censoring import NO_LABEL, RECORDED_AS_FRAUD, RECORDED_AS_LEGITIMATE
from faircatch.analyses.counted_outcomes import CountedOutcomes
from faircatch.analyses.missing_groups import check_recorded_groups
from faircatch.data.dataset.groups import Groups
from faircatch.data.queries.harm import Harm
from faircatch.schema.fairness import Check
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, METRICS, Metric
from faircatch.stats.checks import CheckConfig, run_check, run_row_checks
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Floats, Interval, Rate
from faircatch.stats.verdict import Scenario
from faircatch.utils.formatting import format_count, format_list

_BISECTION_STEPS = 25
# A precise model also has alerts that are all frauds, so at most this share of them is taken to be legitimate.
_MAX_OVERWRITTEN_SHARE = 0.5
_MIN_LIMIT_SHARE_SHIFT = 0.1
_DESCRIPTIONS = {
    NO_LABEL: "with no label",
    RECORDED_AS_LEGITIMATE: "recorded as {legitimate}",
    RECORDED_AS_FRAUD: "recorded as {fraud}",
}


@dataclass(frozen=True)
class _GroupOutcomes:
    """One grouping's confusion `counts`, and its `harm_rates` on money and entities."""

    counts: Confusion
    harm_rates: Mapping[str, Rate]

    @classmethod
    def from_outcomes(cls, outcomes: CountedOutcomes, grouping: str | None) -> _GroupOutcomes:
        """Return the outcomes of `grouping`, or of all rows if it is None."""
        if grouping is None:
            return cls(outcomes.overall, {})
        return cls(outcomes.counts[grouping], outcomes.harm[grouping].rates)

    def get_rate(self, metric: Metric) -> Rate:
        return self.counts.get_rate(metric) if metric.unit == "row" else self.harm_rates[metric.name]

    def compute_intervals(self) -> dict[str, Interval]:
        """Return the confidence interval of each rate that depends on labels, by its field name in a result."""
        counts = self.counts
        rates = {"recall": counts.recall, "false_alarm_rate": counts.false_alarms, "precision": counts.precision}
        return {name: rate.compute_interval() for name, rate in {**rates, **self.harm_rates}.items()}

    def interpolate_to(self, other: _GroupOutcomes, fractions: Floats) -> _GroupOutcomes:
        """Return the outcomes that are, for each group, its share in `fractions` of the way to `other`."""
        cells = {
            name: _interpolate_fields(getattr(self.counts, name), getattr(other.counts, name), fractions)
            for name in ("tp", "fn", "fp", "tn")
        }
        design_effects = {
            name: np.fmax(effects, other.counts.design_effects[name])
            for name, effects in self.counts.design_effects.items()
        }
        harm_rates = {
            name: _interpolate_fields(rate, other.harm_rates[name], fractions) for name, rate in self.harm_rates.items()
        }
        return _GroupOutcomes(replace(self.counts, design_effects=design_effects, **cells), harm_rates)


def build_censoring_scenarios(
    outcomes: CountedOutcomes, groupings: Sequence[Groups], configs: Mapping[str, CheckConfig]
) -> Iterator[Scenario]:
    """Yield the labellings of the censored rows of `outcomes` that give the widest and the narrowest gaps.

    `configs` are by the names of `groupings`. There are no scenarios if no row is censored.
    """
    if not outcomes.censored_counts:
        return
    for reading in filter(None, [outcomes, outcomes.if_legitimate]):
        for grouping in groupings:
            config = configs[grouping.name]
            reason = describe_censoring(outcomes.censored_counts, config.terms)
            run_checks = partial(_check_groups, groups=grouping, config=config)
            worst, best = _compute_extremes(reading, grouping.name)
            # The widest gap has one group at its worst case, and the others at their best.
            allocations = list(1 - np.eye(len(worst.counts.names)))
            allocations += [
                _find_equalizing_fractions(worst, best, metric)
                for metric in METRICS.values()
                if metric.label is not None and (metric.unit == "row" or metric.name in worst.harm_rates)
            ]
            observed_checks = run_checks(_GroupOutcomes.from_outcomes(reading, grouping.name))
            for fractions in allocations:
                checks = run_checks(worst.interpolate_to(best, fractions))
                if _may_be_precise(outcomes):
                    checks = _select_shifted_checks(checks, observed_checks)
                yield Scenario({grouping.name: checks}, "censored", reason)


def compute_rate_bounds(outcomes: CountedOutcomes, grouping: str | None) -> dict[str, Interval]:
    """Return, by name, the rates of `grouping`, or of all rows if it is None, that depend on labels.

    Their confidence intervals cover every labelling of the censored rows of `outcomes`.
    """
    intervals = _GroupOutcomes.from_outcomes(outcomes, grouping).compute_intervals()
    for extreme in _compute_extremes(outcomes, grouping) if outcomes.censored_counts else ():
        for name, other in extreme.compute_intervals().items():
            interval = intervals[name]
            low = np.minimum(interval.low, np.nan_to_num(other.low, nan=0))
            high = np.maximum(interval.high, np.nan_to_num(other.high, nan=1))
            intervals[name] = Interval(interval.value, low, high)
    return intervals


def describe_censoring(censored_counts: Mapping[int, int], terms: OutcomeTerms) -> str:
    """Return the reason for an inconclusive check, from `censored_counts`, the row count of each kind of censoring."""
    descriptions = [
        f"{format_count(row_count, 'row')} {terms.format(_DESCRIPTIONS[code])}"
        for code, row_count in sorted(censored_counts.items())
    ]
    return f"it depends on the true labels of {format_list(descriptions)}, which a decline may have hidden"


def _may_be_precise(outcomes: CountedOutcomes) -> bool:
    """Return whether all censored rows of `outcomes` are recorded as fraud, as those of a precise model would be."""
    return outcomes.censored_counts.keys() == {RECORDED_AS_FRAUD}


def _select_shifted_checks(checks: Mapping[str, Check], observed_checks: Mapping[str, Check]) -> dict[str, Check]:
    """Return the `checks` whose value differs from that in `observed_checks`. The others only have fewer trials."""

    def is_shifted(name: str) -> bool:
        values = (checks[name].value, observed_checks[name].value)
        shares = [CHECKS[name].compute_limit_share(value, checks[name].limit) for value in values if value is not None]
        return len(shares) < 2 or abs(shares[0] - shares[1]) > _MIN_LIMIT_SHARE_SHIFT

    return {name: check for name, check in checks.items() if is_shifted(name)}


def _check_groups(outcomes: _GroupOutcomes, *, groups: Groups, config: CheckConfig) -> dict[str, Check]:
    harm = Harm(dict(outcomes.harm_rates))
    return check_recorded_groups(groups, outcomes.counts, harm, partial(_run_checks, config=config))


def _run_checks(counts: Confusion, harm: Harm, *, config: CheckConfig) -> dict[str, Check]:
    """Return the checks on rows, and the gates of `config` on money and entities."""
    harm_gates = (CHECKS[name] for name in config.gates if not CHECKS[name].counts_rows)
    harm_checks = {gate.name: run_check(gate, counts, config, rates=harm.rates) for gate in harm_gates}
    return run_row_checks(counts, config) | harm_checks


def _compute_extremes(outcomes: CountedOutcomes, grouping: str | None) -> tuple[_GroupOutcomes, _GroupOutcomes]:
    """Return the worst and the best case for each group of `grouping`, over the labels of the censored rows."""
    observed = _GroupOutcomes.from_outcomes(outcomes, grouping)
    share = _MAX_OVERWRITTEN_SHARE if _may_be_precise(outcomes) else 1.0
    worst, best = (
        observed.interpolate_to(_GroupOutcomes.from_outcomes(extreme, grouping), np.array(share))
        for extreme in outcomes.label_extremes
    )
    return worst, best


def _find_equalizing_fractions(worst: _GroupOutcomes, best: _GroupOutcomes, metric: Metric) -> Floats:
    """Return each group's fraction of the way from `worst` to `best` that leaves the least significant gap in `metric`.

    The target is the best rate that some group significantly reaches even in its worst case.
    """
    sign = 1 if metric.higher_is_better else -1
    worst_rate = worst.get_rate(metric).compute_interval()
    target = np.fmax.reduce(worst_rate.low if metric.higher_is_better else -worst_rate.high)
    low = np.zeros_like(worst_rate.value)
    high = np.ones_like(low)
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        reaches_target = sign * worst.interpolate_to(best, middle).get_rate(metric).value >= target
        low = np.where(reaches_target, low, middle)
        high = np.where(reaches_target, middle, high)
    return np.where(high < 1, low, high)


def _interpolate_fields[T: (Counts, Rate)](start: T, end: T, fractions: Floats) -> T:
    """Return the linear interpolation of every field from `start` to `end`, at `fractions`."""
    pairs = zip(vars(start).values(), vars(end).values(), strict=True)
    return type(start)(*(first + fractions * (second - first) for first, second in pairs))
