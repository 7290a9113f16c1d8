"""Detects significant breaches of the spec's recall floors and check limits, regardless of the reference rates."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from faircatch.analyses.monitoring.context import MonitorContext, estimate_alarm_rate
from faircatch.analyses.monitoring.outcomes import GroupOutcomes
from faircatch.schema.monitoring import Alarm, AlarmMeasure
from faircatch.schema.registry import CHECKS, METRICS
from faircatch.stats.change_detection import RateHistory, find_episodes
from faircatch.stats.intervals import Floats, Interval, divide_intervals, safe_divide, subtract_intervals
from faircatch.stats.overdispersion import compute_dispersion_quantile


class _Breach(NamedTuple):
    """By window, how far the confidence bound exceeds a limit, and the highest error rate that satisfies the limit."""

    excess: Floats
    acceptable_rates: Floats


def detect_limit_breaches(context: MonitorContext, outcomes: GroupOutcomes) -> Iterator[Alarm]:
    """Yield an alarm for each episode in which a group of `outcomes` breaches a monitored limit."""
    limits = _list_monitored_limits(context, has_groups=outcomes.grouping is not None)
    for name, measure, limit in limits:
        histories = outcomes.tested_histories[measure]
        is_complement = METRICS[measure].higher_is_better
        alpha = 2 * context.compute_alpha("limit", len(limits))
        breaches = [_measure_breach(history, name, limit, alpha) for history in histories]
        acceptable_rates = breaches[0].acceptable_rates
        excess = np.min([breach.excess for breach in breaches], axis=0)
        for episode in find_episodes(histories[0], excess, excess, acceptable_rates[..., -1]):
            acceptable_rate = acceptable_rates[episode.series_index, episode.alarm_period, episode.window_index]
            yield context.build_alarm(
                episode,
                "limit",
                measure,
                limit=name,
                before=1 - acceptable_rate if is_complement else acceptable_rate,
                now=estimate_alarm_rate(histories[0], episode, as_complement=is_complement),
                **outcomes.get_group_fields(episode.series_index),
            )


def _list_monitored_limits(context: MonitorContext, *, has_groups: bool) -> list[tuple[str, AlarmMeasure, float]]:
    """Return the (name, measure, limit) of each limit to test: per group with `has_groups`, and otherwise overall."""
    settings = context.spec.monitor
    limits: list[tuple[str, AlarmMeasure, float]] = []
    if has_groups:
        limits += [
            (name, measure, getattr(context.spec.limits, name))
            for name in settings.limits or ()
            for measure in cast(list[AlarmMeasure], [metric.name for metric in CHECKS[name].metrics])
        ]
    floor_name = "group_recall_floor" if has_groups else "recall_floor"
    if recall_floor := getattr(settings, floor_name):
        limits.append((floor_name, "recall", recall_floor))
    return limits


def _measure_breach(history: RateHistory, name: str, limit: float, alpha: float) -> _Breach:
    """Return how far each window of `history` breaches `limit`, at significance level `alpha`.

    If `name` is a check, each group is compared with the group that has the lowest upper confidence bound.
    """
    dispersion = compute_dispersion_quantile(history.dispersion_posterior, 0.9)[:, None, None]
    rates = history.windows.compute_interval(alpha, dispersion)
    if name not in CHECKS:
        excess = rates.low - (1 - limit)
        acceptable_rates = np.asarray(1 - limit)
    else:
        best_codes = np.nan_to_num(rates.high, nan=np.inf).argmin(axis=0)[None]
        best_rates = Interval(*(np.take_along_axis(values, best_codes, 0) for values in vars(rates).values()))
        if CHECKS[name].is_ratio:
            excess = limit - divide_intervals(best_rates, rates).high
            acceptable_rates = safe_divide(best_rates.value, limit)
        else:
            excess = subtract_intervals(rates, best_rates).low - limit
            acceptable_rates = best_rates.value + limit
    has_trials = history.trials[:, history.reference_period_count :, None] > 0
    return _Breach(np.where(has_trials & (excess > 0), excess, 0), np.broadcast_to(acceptable_rates, excess.shape))
