"""Evaluates given decisions in in-memory arrays, under the scenarios of `build_scenarios` that can apply to them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from faircatch.analyses.alert_selection import build_selection_scenarios
from faircatch.analyses.censoring import CENSORING_BY_LABEL, find_uniform_label
from faircatch.analyses.fairness_record import build_fairness
from faircatch.analyses.label_bounds import build_censoring_scenarios
from faircatch.analyses.missing_groups import build_allocation_scenarios, check_recorded_groups
from faircatch.data.dataset.array_rows import ArrayRows
from faircatch.data.queries.array_counts import count_array_rows
from faircatch.data.queries.harm import Harm
from faircatch.schema.fairness import Fairness
from faircatch.spec.model import Limits
from faircatch.stats.checks import CheckConfig, run_row_checks
from faircatch.stats.confusion import Confusion
from faircatch.stats.verdict import Scenario, decide_verdict


@dataclass(frozen=True)
class _ArrayOutcomes:
    """The `CountedOutcomes` of one grouping, in rows that all have a label."""

    overall: Confusion
    counts: Mapping[str, Confusion]
    harm: Mapping[str, Harm]
    censored_counts: Mapping[int, int] = field(default_factory=dict)
    label_extremes: Sequence[_ArrayOutcomes] = ()
    if_legitimate: None = None


def evaluate_array_rows(rows: ArrayRows) -> Fairness:
    """Return the group outcomes, checks and verdict of `rows`, under the default limits."""
    outcomes = _mark_censored_alerts(_count_outcomes(rows), rows)
    decision = decide_verdict(list(_build_scenarios(outcomes, rows)), can_pass=outcomes.overall.is_better_than_random())
    grouping = rows.groups.name
    return build_fairness(outcomes, grouping, decision.checks[grouping], decision.verdicts[grouping])


def _count_outcomes(rows: ArrayRows) -> _ArrayOutcomes:
    overall, counts, harm = count_array_rows(rows)
    return _ArrayOutcomes(overall, {rows.groups.name: counts}, {rows.groups.name: harm})


def _mark_censored_alerts(outcomes: _ArrayOutcomes, rows: ArrayRows) -> _ArrayOutcomes:
    """Return the `outcomes` of `rows`, with the alerts as censored if almost all have the same label."""
    overall = outcomes.overall
    fp, tp, tn, fn = (int(cell.rows[0]) for cell in (overall.fp, overall.tp, overall.tn, overall.fn))
    uniform_label = find_uniform_label(fp, tp, [(tn, fn)])
    if uniform_label is None:
        return outcomes
    is_censored = np.logical_and(rows.alerts, rows.labels == uniform_label)
    relabelled = (replace(rows, labels=np.where(is_censored, np.int8(label), rows.labels)) for label in (0, 1))
    return replace(
        outcomes,
        censored_counts={CENSORING_BY_LABEL[uniform_label]: (fp, tp)[uniform_label]},
        label_extremes=list(map(_count_outcomes, relabelled)),
    )


def _build_scenarios(outcomes: _ArrayOutcomes, rows: ArrayRows) -> Iterator[Scenario]:
    """Yield the scenario whose estimates are reported, and then the alternatives, for the `outcomes` of `rows`."""
    groups = rows.groups
    counts = outcomes.counts[groups.name]
    harm = outcomes.harm[groups.name]
    limits = Limits.model_construct()
    config = CheckConfig(dict(limits), limits.gates)
    checks = check_recorded_groups(groups, counts, harm, lambda cells, _: run_row_checks(cells, config, advise=True))
    yield Scenario({groups.name: checks})
    if groups.missing_codes:
        yield from build_allocation_scenarios(
            groups, counts, harm, lambda cells, _: run_row_checks(cells, config), checks
        )
    yield from build_censoring_scenarios(outcomes, [groups], {groups.name: config})
    if rows.weights is None:
        yield from build_selection_scenarios(outcomes.overall, {groups.name: checks})
