"""Detects rates that are significantly worse than in the reference, by at least a minimum effect size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from faircatch.analyses.monitoring.confirmation import ChangeConfirmer
from faircatch.analyses.monitoring.context import MonitorContext, estimate_alarm_rate
from faircatch.analyses.monitoring.outcomes import GroupOutcomes
from faircatch.schema.monitoring import Alarm, AlarmKind, AlarmMeasure
from faircatch.schema.registry import METRICS
from faircatch.stats.change_detection import RateHistory, find_episodes
from faircatch.stats.intervals import Floats, Mask

_MIN_ODDS_RATIO = 1.25
# Frauds are rare, so most of recall's alpha is allocated to windows of about a month. Any window detects a large drop.
_RECALL_ALPHA_BY_WINDOW = np.array([0.2, 0.2, 0.4, 1, 1.5, 1, 0.2, 0.1, 0.1])
# Autocorrelated noise inflates the long windows most, so they get the least alpha in the confirmation.
_RECALL_CONFIRMATION_ALPHA_BY_WINDOW = np.array([1, 1, 1, 2, 4, 5, 0.5, 0.3, 0.3])
# The alpha of the overall series, as a fraction of the alpha that the groups share.
_OVERALL_ALPHA_FRACTION = 0.1
# The factor on the alpha of an abrupt change in an alert rate whose alerts have no usable labels. It was calibrated by
# simulation, and spends the false positives that the tests of the labels cannot have.
_ABRUPT_ALPHA_FACTOR = 4


class _AlarmRule(NamedTuple):
    """The test parameters of one metric. A two-sided test also detects a decrease, and allows for bursts.

    `alpha_by_window` and `confirmation_alpha_by_window` are multiples of the alpha of `kind`, calibrated by simulation.
    """

    kind: AlarmKind
    alpha_by_window: Floats | float = 1
    confirmation_alpha_by_window: Floats | float = 8
    min_difference: float = 0
    is_two_sided: bool = False


_RULES: dict[AlarmMeasure, _AlarmRule] = {
    "recall": _AlarmRule("recall", _RECALL_ALPHA_BY_WINDOW, _RECALL_CONFIRMATION_ALPHA_BY_WINDOW, min_difference=0.02),
    "false_alarm_rate": _AlarmRule("false-alarms"),
    "alert_rate": _AlarmRule("alert-rate", is_two_sided=True),
}


def detect_degradation(context: MonitorContext, outcomes: GroupOutcomes) -> Iterator[Alarm]:
    """Yield the recall, false-alarm and alert-rate alarms for each group of `outcomes`."""
    for measure, histories in outcomes.tested_histories.items():
        yield from _generate_alarms(context, outcomes, measure, _compute_excess(context, histories, measure))


def detect_overall_degradation(
    context: MonitorContext, overall: GroupOutcomes, by_grouping: Sequence[GroupOutcomes]
) -> Iterator[Alarm]:
    """Yield alarms for changes in `overall` that may be too small to detect in any one group.

    A change must stay significant when each group of `by_grouping` is left out in turn.
    """
    context = replace(context, group_count=1)
    for measure, histories in overall.tested_histories.items():
        excess = _compute_excess(context, histories, measure) + np.log(_OVERALL_ALPHA_FRACTION)
        if (excess > 0).any():
            for outcomes in by_grouping:
                leave_one_out = [
                    history.subtract_series(group_history)
                    for history, group_history in zip(histories, outcomes.tested_histories[measure], strict=True)
                ]
                excess = np.minimum(excess, _compute_excess(context, leave_one_out, measure).min(axis=0))
        yield from _generate_alarms(context, overall, measure, excess, _OVERALL_ALPHA_FRACTION)


def _compute_excess(context: MonitorContext, histories: Sequence[RateHistory], measure: AlarmMeasure) -> Floats:
    """Return the least `RateHistory.compute_excess` of each window among `histories`. Positive is significant."""
    alpha = context.compute_alpha(_RULES[measure].kind) * _RULES[measure].alpha_by_window
    excesses = [history.compute_excess(_has_min_effect_size(history, measure), alpha) for history in histories]
    return np.asarray(np.min(excesses, axis=0))


def _has_min_effect_size(history: RateHistory, measure: AlarmMeasure) -> np.ndarray:
    """Return a mask of the windows of `history` that differ from the reference by the minimum for `measure`."""
    rate = history.windows.rate
    reference_rate = history.reference.rate[:, None, None]
    has_increased = rate * (1 - reference_rate) > _MIN_ODDS_RATIO * reference_rate * (1 - rate)
    if _RULES[measure].is_two_sided:
        has_decreased = _MIN_ODDS_RATIO * rate * (1 - reference_rate) < reference_rate * (1 - rate)
        return np.asarray(has_increased | has_decreased)
    return np.asarray(has_increased & (rate - reference_rate >= _RULES[measure].min_difference))


def _generate_alarms(
    context: MonitorContext, outcomes: GroupOutcomes, measure: AlarmMeasure, excess: Floats, alpha_fraction: float = 1
) -> Iterator[Alarm]:
    """Yield an alarm for each episode of `measure` in `outcomes`, given the `excess` of each window.

    `alpha_fraction` scales the significance level of the confirmation.
    """
    history = outcomes.tested_histories[measure][0]
    is_complement = METRICS[measure].higher_is_better
    reference_rates = history.reference.rate
    if _RULES[measure].is_two_sided and (excess > 0).any():
        excess = np.minimum(excess, _compute_excess(context, [outcomes.with_bursts(history)], measure))
    deviance = history.compute_deviances(_has_min_effect_size(history, measure) & (excess > 0).any(2, keepdims=True))
    acceptable_rates = np.broadcast_to(reference_rates[:, None], excess.shape[:2])
    alpha = alpha_fraction * context.compute_alpha(_RULES[measure].kind) * _RULES[measure].confirmation_alpha_by_window
    abrupt_factor = _ABRUPT_ALPHA_FACTOR if measure == "alert_rate" and context.hides_false_alarms else 1
    histories = outcomes.tested_histories[measure]
    confirmers = [ChangeConfirmer(history, context.schedule, alpha, abrupt_factor) for history in histories]

    def confirm_windows(code: int, period: int, is_candidate: Mask) -> bool:
        return all(confirmer.confirm_windows(code, period, is_candidate) for confirmer in confirmers)

    for episode in find_episodes(history, excess, deviance, acceptable_rates, confirm_windows):
        reference_rate = reference_rates[episode.series_index]
        yield context.build_alarm(
            episode,
            _RULES[measure].kind,
            measure,
            before=1 - reference_rate if is_complement else reference_rate,
            now=estimate_alarm_rate(history, episode, as_complement=is_complement),
            **outcomes.get_group_fields(episode.series_index),
        )
