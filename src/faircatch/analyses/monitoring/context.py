"""State that all alarm detectors share: the schedule, the spec, and the annual significance levels."""

import math
from dataclasses import dataclass
from typing import Any

from faircatch.analyses.monitoring.schedule import Schedule
from faircatch.schema.base import Estimate
from faircatch.schema.monitoring import RATE_KINDS, Alarm, AlarmKind, AlarmMeasure
from faircatch.spec.model import Spec
from faircatch.stats.change_detection import Episode, RateHistory
from faircatch.stats.intervals import ALPHA, Interval
from faircatch.stats.overdispersion import compute_dispersion_quantile

# Each level is divided among the kind's series and a year's periods. A period is tested in several windows, so the
# levels were calibrated by simulation to a false-positive probability under 5% a year. Recall has the smallest
# sample, and so the largest level.
_ANNUAL_ALPHA: dict[AlarmKind, float] = {
    "recall": 0.023,
    "false-alarms": 0.002,
    "alert-rate": 0.0005,
    "drift": 0.001,
    "limit": 0.003,
    "volume": 0.0001,
    "labels": 0.0001,
}
_MAX_BONFERRONI_GROUPS = 4


@dataclass(frozen=True)
class MonitorContext:
    """The settings of one monitor run.

    `group_count` counts only the groups in the reference, so that a new group does not change earlier alarms.
    `action` is the action level under test. The `level_count` levels share the significance level of each kind.
    If the level `hides_false_alarms`, the alert rate also takes the significance level of that test.
    """

    spec: Spec
    schedule: Schedule
    group_count: int
    action: str | None = None
    level_count: int = 1
    hides_false_alarms: bool = False

    def compute_alpha(self, kind: AlarmKind, test_count: float = 1) -> float:
        """Return the significance level of one of `test_count` tests of `kind`, for one group in one period.

        Extreme tail probabilities are less accurate, so for many groups the correction is stricter than Bonferroni's.
        """
        group_divisor = self.group_count * math.sqrt(max(self.group_count / _MAX_BONFERRONI_GROUPS, 1))
        if kind in RATE_KINDS:
            test_count *= self.level_count
        annual_alpha = _ANNUAL_ALPHA[kind]
        if kind == "alert-rate" and self.hides_false_alarms:
            annual_alpha += _ANNUAL_ALPHA["false-alarms"]
        return annual_alpha / (group_divisor * self.schedule.calendar.periods_per_year * test_count)

    def build_alarm(self, episode: Episode, kind: AlarmKind, measure: AlarmMeasure, **fields: Any) -> Alarm:
        """Return the alarm record for `episode`, with period indices converted to start times, and `fields` added."""
        get_start = self.schedule.get_monitored_start
        return Alarm(
            period=get_start(episode.alarm_period),
            since=get_start(episode.start_period),
            closed=None if episode.recovery_period is None else get_start(episode.recovery_period),
            kind=kind,
            measure=measure,
            action=self.action,
            confirmed=episode.is_confirmed,
            **fields,
        )


def estimate_alarm_rate(history: RateHistory, episode: Episode, *, as_complement: bool = False) -> Estimate:
    """Return the rate of `history` in the window that raised `episode`, or 1 minus it with `as_complement`."""
    window = history.windows[episode.series_index, episode.alarm_period, episode.window_index]
    dispersion = compute_dispersion_quantile(history.dispersion_posterior[episode.series_index], 0.5)
    interval = window.compute_interval(ALPHA, dispersion)
    return (complement_interval(interval) if as_complement else interval).to_estimate()


def complement_interval(rate: Interval) -> Interval:
    """Return the confidence interval of 1 - `rate`."""
    return Interval(1 - rate.value, 1 - rate.high, 1 - rate.low)
