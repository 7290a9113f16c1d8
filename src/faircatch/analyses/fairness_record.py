"""Builds the `Fairness` record of one grouping."""

from collections.abc import Mapping, Sequence

from faircatch.analyses.counted_outcomes import CountedOutcomes
from faircatch.analyses.label_bounds import compute_rate_bounds
from faircatch.schema.base import UNDEFINED, Rows, Verdict
from faircatch.schema.fairness import Check, Checks, Fairness, GroupOutcome
from faircatch.stats.checks import find_small_groups


def build_fairness(
    outcomes: CountedOutcomes,
    grouping: str,
    checks: Mapping[str, Check],
    verdict: Verdict,
    absent_names: Sequence[str] = (),
) -> Fairness:
    """Return the record of `grouping` in `outcomes`, with its decided `checks` and `verdict`.

    `absent_names` are the groups none of whose rows could be evaluated.
    """
    counts = outcomes.counts[grouping]
    harm = outcomes.harm[grouping]
    intervals = compute_rate_bounds(outcomes, grouping) | {"alert_rate": counts.compute_alert_rate()}
    groups = [
        GroupOutcome(
            name=name,
            tp=round(counts.tp.rows[code]),
            fn=round(counts.fn.rows[code]),
            fp=round(counts.fp.rows[code]),
            tn=round(counts.tn.rows[code]),
            money_missed=None if harm.money_missed is None else harm.money_missed[code],
            **{metric: interval[code].to_estimate() for metric, interval in intervals.items()},
        )
        for code, name in enumerate(counts.names)
    ]
    undefined_rates = dict.fromkeys(intervals, UNDEFINED)
    groups += [GroupOutcome(name, 0, 0, 0, 0, money_missed=None, **undefined_rates) for name in absent_names]
    small_groups = Rows(counts.names[code] for code in find_small_groups(counts))
    return Fairness(Rows(groups), Checks(**checks), verdict, small_groups)
