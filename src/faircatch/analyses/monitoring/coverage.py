"""Lists what a monitor run did not evaluate: checks without the rows or labels they need, and untested columns."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from faircatch.analyses.monitoring.bins import MonitoredFeature
from faircatch.analyses.monitoring.censored_alerts import Censoring
from faircatch.analyses.monitoring.context import MonitorContext
from faircatch.analyses.monitoring.outcomes import ActionLevel, GroupOutcomes
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.queries.period_counts import FRAUD, IMMATURE_LABEL, LEGITIMATE
from faircatch.schema.base import Rows
from faircatch.schema.data import NO_DECISION, NO_SCORE, NO_TIME, NO_WEIGHT, DataSummary
from faircatch.schema.monitoring import (
    RATE_KINDS,
    Alarm,
    AlarmKind,
    SkippedCheck,
    SkipReason,
    UnmonitoredColumn,
)
from faircatch.schema.registry import CHECKS
from faircatch.stats.intervals import Floats, Mask
from faircatch.utils.formatting import normalise_text

# Skipped groups with at most this share of the monitored rows do not make a run inconclusive.
_MAX_NEGLIGIBLE_SHARE = 0.01
# A group's rates are not representative if more than this share and count of its rows or frauds are missing.
_MAX_MISSING_SHARE = 0.05
_MAX_MISSING_COUNT = 4
# The reasons that apply to a check, in order of precedence, each with a mask of the groups.
type _Conditions = dict[SkipReason, Mask | np.bool | bool]


def find_skipped_checks(
    context: MonitorContext, levels: Sequence[ActionLevel], alarms: Sequence[Alarm], data: DataSummary
) -> Iterator[SkippedCheck]:
    """Yield the checks of `levels` that were not evaluated, by grouping, kind, action and reason."""
    monitored = slice(context.schedule.reference_count, None)
    for level in levels:
        for outcomes in (*level.by_grouping, level.overall):
            row_counts = (outcomes.row_counts + outcomes.no_output_counts.sum(-1))[:, monitored].sum(1)
            excluded_shares = _find_excluded_groups(outcomes, data)
            for kind, conditions in _list_conditions(context, outcomes, level.censoring, alarms).items():
                if kind not in RATE_KINDS and level is not levels[0]:
                    continue
                reasons = np.select([mask & (row_counts > 0) for mask in conditions.values()], list(conditions), "")
                shares = row_counts / max(row_counts.sum(), 1)
                shares_by_reason = {
                    reason: {outcomes.names[code]: shares[code] for code in np.flatnonzero(reasons == reason).tolist()}
                    for reason in conditions
                }
                if kind in RATE_KINDS:
                    shares_by_reason["excluded-rows"] = excluded_shares
                skipped_share = sum(sum(group_shares.values()) for group_shares in shares_by_reason.values())
                for reason in filter(shares_by_reason.__getitem__, shares_by_reason):
                    yield SkippedCheck(
                        grouping=outcomes.grouping,
                        groups=Rows(shares_by_reason[reason] if outcomes.grouping else ()),
                        kind=kind,
                        action=level.action if kind in RATE_KINDS else None,
                        reason=reason,
                        gates=skipped_share > _MAX_NEGLIGIBLE_SHARE,
                    )


def _find_excluded_groups(outcomes: GroupOutcomes, data: DataSummary) -> dict[str, float]:
    """Return the share of all rows in each group that has too many rows in `data` that `outcomes` does not count.

    Those rows have no time or no weight, or belong to a group in which no row has a model output.
    """
    counted = dict(zip(outcomes.names, (outcomes.row_counts + outcomes.no_output_counts.sum(-1)).sum(1), strict=True))
    totals = Counter(dict(zip(outcomes.names, outcomes.row_counts.sum(1).tolist(), strict=True)))
    for exclusion in data.left_out:
        if exclusion.reason in (NO_DECISION, NO_SCORE, NO_TIME, NO_WEIGHT):
            by_group = (
                exclusion.by_group[outcomes.grouping] if outcomes.grouping else {outcomes.names[0]: exclusion.rows}
            )
            totals.update(by_group)
    return {
        name: total / totals.total()
        for name, total in totals.items()
        if _is_excessive(total - counted.get(name, 0), total)
    }


def _is_excessive(missing_count: Floats | float, total_count: Floats | float) -> Mask:
    """Return whether `missing_count` of `total_count` rows is too many for the rest to be representative."""
    return np.asarray(missing_count > np.maximum(_MAX_MISSING_SHARE * total_count, _MAX_MISSING_COUNT))


def _list_conditions(
    context: MonitorContext, outcomes: GroupOutcomes, censoring: Censoring, alarms: Sequence[Alarm]
) -> dict[AlarmKind, _Conditions]:
    """Return, by kind, the conditions under which a group of `outcomes` is not evaluated."""
    schedule = context.schedule
    reference, monitored = slice(schedule.reference_count), slice(schedule.reference_count, None)
    label_counts = outcomes.counts[0].sum(2)
    mature_counts = label_counts[:, monitored, :IMMATURE_LABEL].sum(-1)
    reference_counts = label_counts[:, reference].sum(1)
    monitored_counts = label_counts[:, monitored].sum(1)
    has_frauds = monitored_counts[:, FRAUD] > 0

    period: _Conditions = {"no-complete-period": not schedule.is_comparable[monitored].any()}
    output: _Conditions = {"missing-output": _has_missing_output(outcomes, monitored)}
    labels: _Conditions = {"no-label-column": not context.spec.data.label, **output}
    labels["immature-labels"] = ~mature_counts.any(1)
    final_period: _Conditions = {"no-complete-period": not schedule.is_comparable_and_final[monitored].any()}
    estimable_counts = (mature_counts * outcomes.is_estimable[:, monitored]).sum(1)
    missing: _Conditions = {
        "missing-labels": _has_open_outage(outcomes, alarms) | (2 * estimable_counts < mature_counts.sum(1))
    }
    by_measure: dict[str, _Conditions] = {
        "alert_rate": output | period,
        "recall": {**labels, "censored": censoring.hides_frauds, **missing, "no-cases": not has_frauds.any()},
        "false_alarm_rate": {
            **labels,
            **final_period,
            "censored": censoring.hides_false_alarms,
            **missing,
            "no-cases": not monitored_counts[:, LEGITIMATE].any(),
        },
    }
    has_reference = {
        measure: histories[0].reference.trials > 0 for measure, histories in outcomes.tested_histories.items()
    }
    conditions: dict[AlarmKind, _Conditions] = {
        # A group with no fraud has no missed fraud, so it needs no reference.
        "recall": by_measure["recall"] | {"no-reference": has_frauds & ~has_reference["recall"]},
        "false-alarms": by_measure["false_alarm_rate"] | {"no-reference": ~has_reference["false_alarm_rate"]},
        "alert-rate": by_measure["alert_rate"] | {"no-reference": ~has_reference["alert_rate"]},
        "labels": labels | final_period | {"no-reference": ~reference_counts[:, [LEGITIMATE, FRAUD]].any(1)},
        "volume": period,
    }
    if outcomes.grouping:
        conditions["drift"] = period
    for measure in _list_limit_measures(context, has_groups=outcomes.grouping is not None):
        limit_conditions = conditions.setdefault("limit", {})
        for reason, mask in by_measure[measure].items():
            limit_conditions[reason] = limit_conditions.get(reason, False) | mask
    return conditions


def _list_limit_measures(context: MonitorContext, *, has_groups: bool) -> list[str]:
    """Return the measures that a floor or a limit of the spec tests: per group with `has_groups`, or else overall."""
    settings = context.spec.monitor
    if not has_groups:
        return ["recall"] if settings.recall_floor else []
    measures = [metric.name for name in settings.limits or () for metric in CHECKS[name].metrics]
    return [*measures, "recall"] if settings.group_recall_floor else measures


def _has_missing_output(outcomes: GroupOutcomes, periods: slice) -> Mask:
    """Return, by group of `outcomes`, whether too many of its rows or frauds in `periods` have no model output."""
    missing_counts = outcomes.no_output_counts[:, periods].sum(1)
    total_counts = missing_counts + outcomes.counts[0][:, periods].sum((1, 2))
    missing, total = (np.stack([counts.sum(1), counts[:, FRAUD]]) for counts in (missing_counts, total_counts))
    return np.asarray(_is_excessive(missing, total).any(0) | (missing[0] == total[0]))


def _has_open_outage(outcomes: GroupOutcomes, alarms: Sequence[Alarm]) -> Mask:
    """Return, by group of `outcomes`, whether one of `alarms` says that its labels have stopped."""
    outages = {(alarm.grouping, alarm.group) for alarm in alarms if alarm.kind == "labels" and alarm.closed is None}
    if outcomes.grouping is None:
        return np.array([bool(outages)])
    return np.array([bool(outages & {(None, None), (outcomes.grouping, name)}) for name in outcomes.names])


def find_unmonitored_columns(
    dataset: Dataset, features: Sequence[MonitoredFeature], column_names: Sequence[str]
) -> Iterator[UnmonitoredColumn]:
    """Yield the `features` that the time determines, and the `column_names` that no test of `dataset` reads."""
    data = dataset.spec.data
    used_names = [data.label, data.time, data.score, data.decision, data.weight]
    used_names += [source for grouping in dataset.groupings for source in grouping.groups.sources]
    used_names += [source for feature in features for source in feature.sources]
    used_keys = {normalise_text(name) for name in used_names if name}
    reasons = {normalise_text(name): exclusion.why for name, exclusion in dataset.spec.excluded.items()}
    for feature in features:
        is_derived_from_time = dataset.chosen_automatically and feature.sources == (dataset.time and dataset.time.name,)
        if feature.is_time_function and not is_derived_from_time:
            yield UnmonitoredColumn(feature.name, "It is a function of the time.")
    for name in column_names:
        if (key := normalise_text(name)) not in used_keys:
            yield UnmonitoredColumn(name, reasons.get(key, "It is not a feature of the model or the spec."))
