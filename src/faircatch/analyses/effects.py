"""Defines "fairer", for `compare` and for remedies: a disadvantaged group gains, and the change has no cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from faircatch.analyses.comparison import BUDGET_TOLERANCE, PairedComparison
from faircatch.schema.base import Rows
from faircatch.schema.comparison import GroupChange, GroupingChange, Outcome
from faircatch.schema.registry import CHECKS, FALSE_ALARM_RATE, FALSE_ALARM_RATIO, RECALL, Metric
from faircatch.utils.formatting import format_list, format_percent, make_formatter, upper_first

# The share of a gate's limit by which an estimate beyond it may worsen; twice that if the gate already failed.
_MAX_LIMIT_SHARE_INCREASE = 0.25
# A relative increase in money missed that is a cost even if it is not statistically significant.
_MAX_MONEY_INCREASE = 0.25


class Cost(NamedTuple):
    """One harm of a change, as a `clause`. With an `assumption`, it occurs only if that clause is true.

    Every cost rules out "fairer". Only one that `is_decisive` (significant and uncompensated) shows "worse".
    """

    clause: str
    is_decisive: bool
    assumption: str = ""


@dataclass(frozen=True)
class Effects:
    """The gains and costs of a change.

    Attributes:
        gains: The gaps that narrow significantly while their disadvantaged group gains.
        costs: By subject, such as a gate or a group.
        notes: Sentences on the changes that are neither.
    """

    gains: Sequence[str]
    costs: Mapping[tuple[str, ...], Cost]
    notes: Sequence[str] = ()

    @classmethod
    def from_comparison(cls, comparison: PairedComparison) -> Effects:
        """Return the effects of replacing `comparison.before` with `comparison.after`."""
        terms = comparison.dataset.summary.terms
        gains = []
        notes = []
        costs = dict(_generate_overall_costs(comparison))
        for grouping in comparison.dataset.groupings:
            changes = comparison.groupings[grouping.name]
            gained_checks = [name for name in changes.narrowed if comparison.improves_worst_group(grouping, name)]
            for check_name in changes.narrowed:
                gap = f"the {terms.format(CHECKS[check_name].plain_title)} by {grouping.name}"
                if check_name in gained_checks:
                    gains.append(gap)
                else:
                    notes.append(f"It narrows {gap}, but the worst-served group is not shown to gain.")
            gate_costs, gate_notes = _find_gate_costs(comparison, grouping.name)
            costs |= gate_costs
            notes += gate_notes
            group_costs = dict(_generate_group_costs(comparison, grouping.name))
            # At equal alerts, the false alarms that the worst-served group is spared must go to the other groups.
            moved_metric = FALSE_ALARM_RATE.name if FALSE_ALARM_RATIO.name in gained_checks else None
            exchanges = [key for key, cost in group_costs.items() if not cost.is_decisive or key[-1] == moved_metric]
            if exchanges and _narrows_both_gaps(changes):
                clauses = [group_costs.pop(key).clause for key in exchanges]
                notes.append(f"As both error rates even out, {format_list(clauses)}.")
            costs |= group_costs
        return cls(gains, costs, notes)

    @classmethod
    def from_action_levels(cls, effects_by_level: Mapping[str, Effects]) -> Effects:
        """Return the gains and costs of all `effects_by_level`, which is keyed by a phrase that names the level."""
        levels = effects_by_level.items()
        return cls(
            [f"{gain} ({level})" for level, effects in levels for gain in effects.gains],
            {
                (level, *key): cost._replace(clause=f"{cost.clause} ({level})")
                for level, effects in levels
                for key, cost in effects.costs.items()
            },
            [f"{note.removesuffix('.')} ({level})." for level, effects in levels for note in effects.notes],
        )

    def with_scenario(self, other: Effects, assumption: str, advice: str = "") -> Effects:
        """Return these effects combined with `other`, which are the effects if the clause `assumption` is true.

        A gain must hold in both. A cost in either counts, but is decisive only if both are "worse" or a "trade-off".
        `advice` says what would decide a difference.
        """
        costs = dict(self.costs)
        for key, cost in other.costs.items():
            if key not in costs or (cost.is_decisive and not costs[key].is_decisive):
                costs[key] = cost._replace(assumption=assumption)
        if not {self.outcome, other.outcome} <= {"worse", "trade-off"}:
            costs = {key: cost._replace(is_decisive=False) for key, cost in costs.items()}
        combined = replace(self, gains=self.gains if other.gains else (), costs=costs)
        if combined.outcome == self.outcome:
            return combined
        note = f"The outcome depends on whether {assumption}. {advice}"
        return replace(combined, notes=[note.strip(), *self.notes])

    @property
    def has_decisive_cost(self) -> bool:
        """Whether any of `costs` is decisive."""
        return any(cost.is_decisive for cost in self.costs.values())

    @property
    def outcome(self) -> Outcome:
        """The classification of the change."""
        if self.gains:
            return "trade-off" if self.costs else "fairer"
        return "worse" if self.has_decisive_cost else "no-difference"

    @property
    def reason(self) -> str:
        """The sentences that explain `outcome`, with every cost."""
        costs = "; ".join(self.list_costs())
        if self.gains:
            suffix = f"but {costs}" if costs else "and no cost is shown in another gap, another group or overall"
            sentence = f"It surely narrows {format_list(self.gains, 4)}, {suffix}."
        elif self.has_decisive_cost:
            sentence = f"It is not shown to be fairer, and {costs}."
        else:
            suffix = f", although {costs}" if costs else ""
            sentence = f"It is not shown to be fairer or worse{suffix}."
        return " ".join([sentence, *self.notes])

    def list_costs(self) -> Rows[str]:
        """Return a clause for each of `costs` that needs no assumption, and then one for those of each assumption."""
        clauses_by_assumption: dict[str, list[str]] = {"": []}
        for cost in self.costs.values():
            clauses_by_assumption.setdefault(cost.assumption, []).append(cost.clause)
        clauses = clauses_by_assumption.pop("")
        for assumption, assumed_clauses in clauses_by_assumption.items():
            clauses.append(f"if {assumption}, {format_list(assumed_clauses, len(assumed_clauses))}")
        return Rows(clauses)


type _Costs = dict[tuple[str, ...], Cost]
type _CostEntries = Iterator[tuple[tuple[str, ...], Cost]]


def _generate_overall_costs(comparison: PairedComparison) -> _CostEntries:
    """Yield the costs of `comparison` in overall recall, false alarms and money."""
    terms = comparison.dataset.summary.terms
    recall_change = comparison.recall_change
    if comparison.loses_recall:
        clause = f"the share of all {terms.frauds} caught falls by {-100 * (recall_change.value or 0):.1f} points"
        yield ("recall",), Cost(clause, is_decisive=(recall_change.high or 0) < 0)
    if comparison.increases_false_alarms:
        yield ("false alarms",), Cost("it surely raises more false alarms", is_decisive=(recall_change.low or 0) <= 0)
    increase = comparison.estimate_money_missed_increase()
    is_significant = (increase.low or 0) > 0
    if (increase.value or 0) > (BUDGET_TOLERANCE if is_significant else _MAX_MONEY_INCREASE):
        before, after = (side.outcomes.money_missed or 0 for side in (comparison.before, comparison.after))
        # The published totals are rounded, and NaN if withheld.
        amounts = f" from about {before:,.0f} to {after:,.0f}" if after > before else ""
        yield ("money",), Cost(f"the money missed rises{amounts}", is_significant)


def _find_gate_costs(comparison: PairedComparison, grouping: str) -> tuple[_Costs, list[str]]:
    """Return the gates of `grouping` that widen significantly or whose estimate moves beyond the limit, and notes.

    A move that is not significant is only noted if it is slight, or starts beyond the limit and harms no group.
    """
    terms = comparison.dataset.summary.terms
    changes = comparison.groupings[grouping]
    checks_before, checks_after = (
        side.fairness[grouping].checks.get_computed() for side in (comparison.before, comparison.after)
    )
    costs: _Costs = {}
    notes = []
    for name, after in checks_after.items():
        definition = CHECKS[name]
        before = checks_before[name]
        title = terms.format(definition.title)
        values = f"from {make_formatter(2)(before.value)} to {make_formatter(2)(after.value)}"
        if name in changes.widened:
            clause = f"it surely widens the {terms.format(definition.plain_title)} by {grouping} ({title} {values})"
            costs["gate", grouping, name] = Cost(clause, is_decisive=True)
        elif after.gates and after.verdict != "pass" and before.value is not None and after.value is not None:
            share_before = definition.compute_limit_share(before.value, before.limit)
            share_after = definition.compute_limit_share(after.value, after.limit)
            is_material = share_after - share_before > _MAX_LIMIT_SHARE_INCREASE * (
                2 if before.verdict == "fail" else 1
            )
            is_crossing = share_before <= 1
            if share_after <= 1 or not (is_material or is_crossing):
                continue
            clause = f"the {title} of {grouping} goes {values}, beyond its limit of {after.limit:g}"
            if is_material and (is_crossing or _worsens_any_group(changes, definition.metric.error_rate)):
                costs["gate", grouping, name] = Cost(clause, is_decisive=False)
            else:
                notes.append(f"{upper_first(clause)}, but that may be chance.")
    return costs, notes


def _worsens_any_group(changes: GroupingChange, metric: Metric) -> bool:
    """Return whether the estimate of the error rate `metric` worsens for any group in `changes`."""
    sign = -1 if metric.higher_is_better else 1
    return any(sign * (getattr(group, f"{metric.name}_change").value or 0) > 0 for group in changes.groups)


def _generate_group_costs(comparison: PairedComparison, grouping: str) -> _CostEntries:
    """Yield each group of `grouping` whose recall, or gated false-alarm rate, significantly exceeds its tolerance.

    The cost is decisive unless the group's other error rate improves significantly.
    """
    limits = comparison.dataset.spec.limits
    terms = comparison.dataset.summary.terms
    gates_false_alarms = any(metric.label != 1 for gate in limits.gates for metric in CHECKS[gate].metrics)

    def build_entry(group: GroupChange, metric: Metric, verb: str) -> tuple[tuple[str, ...], Cost]:
        before, after = (format_percent(getattr(group, f"{metric.name}_{side}")) for side in ("before", "after"))
        clause = f"{terms.format(metric.short_title)} in {group.name} ({grouping}) {verb} from {before} to {after}"
        return ("group", grouping, group.name, metric.name), Cost(clause, is_decisive=group.standing == "loses")

    for group in comparison.groupings[grouping].groups:
        if (group.recall_change.high or 0) < -limits.recall_loss:
            yield build_entry(group, RECALL, "fall")
        tolerance = (1 - limits.false_alarm_ratio) * (group.false_alarm_rate_before or 0)
        if gates_false_alarms and (group.false_alarm_rate_change.low or 0) > tolerance:
            yield build_entry(group, FALSE_ALARM_RATE, "rise")


def _narrows_both_gaps(changes: GroupingChange) -> bool:
    """Return whether `changes` narrows the estimated gaps in both error rates.

    A group that then exchanges one error for the other is moving to the operating point of the rest.
    """
    return (changes.recall_gap_change.value or 0) < 0 < (changes.false_alarm_ratio_change.value or 0)
