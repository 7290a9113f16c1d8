"""Detects periods in which labels have stopped arriving, for all rows or for one part of them."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy.special import pdtr

from faircatch.analyses.monitoring.context import MonitorContext
from faircatch.analyses.monitoring.outcomes import GroupOutcomes
from faircatch.data.queries.period_counts import FRAUD, IMMATURE_LABEL, LEGITIMATE
from faircatch.schema.base import Estimate
from faircatch.schema.monitoring import Alarm, AlarmMeasure
from faircatch.stats.change_detection import Episode
from faircatch.stats.intervals import Floats, safe_divide

# The low baseline is this quantile of the reference periods' rates.
_LOW_QUANTILE = 0.1
# An outage is a run of periods with at most this fraction of the low baseline's labels.
_OUTAGE_FRACTION = 0.1
# It raises an alarm once its label count is significantly below this fraction of the low baseline.
_NULL_FRACTION = 0.25
# By measure, the alert states and the labels that are counted. The last covers labels that default to legitimate.
_SERIES: dict[AlarmMeasure, tuple[list[int], list[int]]] = {
    "labelled_rows": ([0, 1], [LEGITIMATE, FRAUD]),
    "labelled_non_alerts": ([0], [LEGITIMATE, FRAUD]),
    "labelled_alerts": ([1], [LEGITIMATE, FRAUD]),
    "labelled_frauds": ([0, 1], [FRAUD]),
}


def detect_label_outages(context: MonitorContext, outcomes: GroupOutcomes) -> Iterator[Alarm]:
    """Yield an alarm for each label outage in a group of `outcomes`. Rows with an immature label are not counted."""
    schedule = context.schedule
    mature_counts = outcomes.counts[..., :IMMATURE_LABEL] * schedule.is_comparable_and_final[:, None, None]
    alpha = context.compute_alpha("labels", len(_SERIES))
    for code in range(len(outcomes.names)):
        is_reported = np.zeros(len(schedule.monitored_indexes), bool)
        for measure, (alert_states, labels) in _SERIES.items():
            counts = mature_counts[:, code][:, :, alert_states].sum(2)
            _, events, squared_weights = counts[..., labels].sum(-1)
            trials = counts[1].sum(-1)
            reference_events = events[: schedule.reference_count].sum()
            if not reference_events:
                continue
            mean_weight = squared_weights[: schedule.reference_count].sum() / reference_events
            for episode in _find_outages(events / mean_weight, trials / mean_weight, schedule.reference_count, alpha):
                if is_reported[episode.alarm_period]:
                    continue
                is_reported[episode.start_period : episode.recovery_period] = True
                window = schedule.reference_count + np.arange(episode.start_period, episode.alarm_period + 1)
                yield context.build_alarm(
                    episode,
                    "labels",
                    measure,
                    before=reference_events / trials[: schedule.reference_count].sum(),
                    now=Estimate(events[window].sum() / trials[window].sum(), None, None),
                    **outcomes.get_group_fields(code),
                )


def _find_outages(events: Floats, trials: Floats, reference_count: int, alpha: float) -> Iterator[Episode]:
    """Yield the outages of `events` / `trials`, by period, that are significant at `alpha`.

    The first `reference_count` periods are the reference. A period with no trials neither starts nor ends an outage.
    """
    low_rate = np.nanquantile(safe_divide(events, trials)[:reference_count], _LOW_QUANTILE, method="lower")
    observed_counts = events[reference_count:]
    low_counts = low_rate * trials[reference_count:]
    periods = np.flatnonzero(low_counts).tolist()
    is_outage = observed_counts <= _OUTAGE_FRACTION * low_counts
    for is_outage_run, run_periods in groupby(periods, key=lambda period: is_outage[period]):
        run = list(run_periods)
        p_values = pdtr(observed_counts[run].cumsum(), _NULL_FRACTION * low_counts[run].cumsum())
        if is_outage_run and (p_values < alpha).any():
            recovery_period = next((period for period in periods if period > run[-1]), None)
            yield Episode(0, run[0], run[np.argmax(p_values < alpha)], 0, recovery_period)
