"""Simulated logs whose rates have autocorrelated noise and an annual cycle, with or without a planted change."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from logs import START_TIME
from scipy.special import expit, logit

import faircatch


@dataclass(frozen=True)
class NoisyLogConfig:
    """The parameters of a simulated log. Counts are per group and period, and effects are in log-odds.

    Recall, the false-alarm rate and each feature have AR(1) noise with `noise_sd` and `autocorrelation` in each group,
    and an annual sinusoid with `amplitude` that the groups share. From monitored period `change_period`, the log-odds
    of recall fall by `recall_drop` in the first `changed_group_count` groups, reached over `ramp_periods`.
    `phase` is the sinusoid's phase at the first period, in years, or None for a random one.
    """

    group_count: int = 2
    fraud_count: float = 60
    legitimate_count: float = 140
    recall: float = 0.7
    false_alarm_rate: float = 0.2
    reference_periods: int = 26
    monitored_periods: int = 52
    period_days: int = 7
    noise_sd: float = 0.4
    autocorrelation: float = 0.0
    has_shared_noise: bool = False
    amplitude: float = 0.0
    phase: float | None = None
    feature_count: int = 0
    recall_drop: float = 0.0
    change_period: int = 0
    changed_group_count: int = 1
    ramp_periods: int = 1

    def draw_effects(self, generator):
        """Return the noise plus the season of one series, by group and period."""
        period_count = self.reference_periods + self.monitored_periods
        noise = generator.normal(0, self.noise_sd, (1 if self.has_shared_noise else self.group_count, period_count))
        for period in range(1, period_count):
            noise[:, period] *= np.sqrt(1 - self.autocorrelation**2)
            noise[:, period] += self.autocorrelation * noise[:, period - 1]
        phase = generator.random() if self.phase is None else self.phase
        years = np.arange(period_count) * self.period_days / 365.25 + phase
        return np.broadcast_to(noise + self.amplitude * np.sin(2 * np.pi * years), (self.group_count, period_count))

    def draw_counts(self, generator):
        """Return the row counts by group, period, alert and label."""
        recall_log_odds = logit(self.recall) + self.draw_effects(generator)
        elapsed_periods = np.arange(recall_log_odds.shape[1]) + 1 - self.reference_periods - self.change_period
        recall_log_odds[: self.changed_group_count] -= self.recall_drop * np.clip(
            elapsed_periods / self.ramp_periods, 0, 1
        )
        false_alarm_log_odds = logit(self.false_alarm_rate) + self.draw_effects(generator)
        alert_rates = expit(np.stack([false_alarm_log_odds, recall_log_odds], axis=-1))
        row_counts = generator.poisson([self.legitimate_count, self.fraud_count], alert_rates.shape)
        alert_counts = generator.binomial(row_counts, alert_rates)
        return np.stack([row_counts - alert_counts, alert_counts], axis=2)

    def generate_rows(self, seed):
        """Return the log of `seed`."""
        generator = np.random.default_rng(seed)
        counts = self.draw_counts(generator)
        group, period, alert, label = np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape)
        seconds = (period + generator.random(len(period))) * self.period_days * 86_400 // 1
        columns = {
            "when": START_TIME + pd.to_timedelta(seconds, "s"),
            "g": pd.Categorical.from_codes(group, [f"g{code}" for code in range(self.group_count)]),
            "y": label,
            "d": alert,
        }
        for index in range(self.feature_count):
            columns[f"x{index}"] = generator.logistic(self.draw_effects(generator)[group, period])
        return pd.DataFrame(columns)

    def format_monitored_start(self, period):
        """Return the ISO date on which monitored `period` starts."""
        return str((START_TIME + pd.Timedelta(days=(self.reference_periods + period) * self.period_days)).date())

    def run_monitor(self, rows, **options):
        """Return the monitoring result of `rows`, which have this configuration's periods."""
        defaults = {"label": "y", "groups": ["g"], "decision": "d", "time": "when", "threads": 1}
        schedule = {"since": self.format_monitored_start(0), "period": "day" if self.period_days == 1 else "week"}
        return faircatch.monitor(rows, **defaults | schedule | options)


AUTOCORRELATED = NoisyLogConfig(autocorrelation=0.8)
SEASONAL = NoisyLogConfig(amplitude=0.6)
UNCHANGED_LOGS = {
    "AR(1) 0.8": AUTOCORRELATED,
    "AR(1) 0.5, 3 groups": NoisyLogConfig(group_count=3, autocorrelation=0.5),
    "AR(1) 0.9": NoisyLogConfig(autocorrelation=0.9),
    "AR(1) 0.8, 12 reference weeks": replace(AUTOCORRELATED, reference_periods=12),
    "AR(1) 0.8, 4 groups of 10 frauds a week": replace(AUTOCORRELATED, group_count=4, fraud_count=10),
    "annual cycle 0.6": SEASONAL,
    "annual cycle 1.0, noise 0.1, 8 groups, 2 features": NoisyLogConfig(
        8, 20, 60, noise_sd=0.1, amplitude=1.0, feature_count=2
    ),
    "AR(1) 0.8, annual cycle 0.6, 2 features": replace(AUTOCORRELATED, amplitude=0.6, feature_count=2),
    "daily, AR(1) 0.8 a week, annual cycle 0.6": NoisyLogConfig(
        2, 10, 25, reference_periods=182, monitored_periods=365, period_days=1, autocorrelation=0.97, amplitude=0.6
    ),
}
_QUIET = NoisyLogConfig(group_count=4, fraud_count=40, recall=0.8, noise_sd=0.1, recall_drop=1.386)
CHANGED_LOGS = {
    "one group's recall 0.7 to 0.05, AR(1) 0.8": replace(
        AUTOCORRELATED, monitored_periods=16, change_period=10, recall_drop=3.8
    ),
    "one group's recall 0.7 to 0.05, annual cycle 0.6": replace(
        SEASONAL, monitored_periods=16, change_period=10, recall_drop=3.8
    ),
    "all 4 groups' recall 0.8 to 0.5": replace(_QUIET, monitored_periods=12, change_period=6, changed_group_count=4),
    "one group's recall 0.8 to 0.5 over 26 weeks": replace(_QUIET, monitored_periods=39, ramp_periods=26),
    "all 4 groups' recall 0.8 to 0.5 over 26 weeks": replace(
        _QUIET, monitored_periods=39, ramp_periods=26, changed_group_count=4
    ),
}


def measure_recall_delay(config, alarms):
    """Return the periods from the change in `config` to the first recall alarm, from 1, or infinity."""
    start = config.format_monitored_start(config.change_period)
    periods = [alarm.period for alarm in alarms if alarm.kind == "recall" and alarm.period >= start]
    return (pd.Timestamp(min(periods)) - pd.Timestamp(start)).days // config.period_days + 1 if periods else np.inf
