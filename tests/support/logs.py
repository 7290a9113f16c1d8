"""Simulated production logs of a model, stationary or with a planted change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import faircatch

START_TIME = pd.Timestamp("2024-01-01")


def format_week_start(week_index):
    """Return the ISO date on which the week `week_index` starts."""
    return str((START_TIME + pd.Timedelta(weeks=week_index)).date())


@dataclass(frozen=True)
class LogConfig:
    """The parameters of a simulated log. Counts are per group and week.

    `dispersion` is the standard deviation of the weekly random effect on each rate and feature. `growth` is the
    volume of the last week relative to the first. From `change_week`, group g0 has `new_recall` and `new_false_alarms`.
    """

    group_count: int = 4
    row_count: int = 1_000
    fraud_count: float = 10
    false_alarms: float = 0.01
    reference_weeks: int = 26
    monitored_weeks: int = 52
    dispersion: float = 0.0
    has_shared_effect: bool = False
    growth: float = 1.0
    customer_count: int = 0
    feature_count: int = 3
    change_week: int = 26
    new_recall: float = 0.8
    new_false_alarms: float | None = None

    def generate_rows(self, generator):
        """Return one log drawn from `generator`."""
        week_count = self.reference_weeks + self.monitored_weeks
        volume_scale = np.geomspace(1, self.growth, week_count)
        cell_sizes = generator.poisson(self.row_count * volume_scale[:, None], (week_count, self.group_count))
        week, group = np.divmod(np.repeat(np.arange(cell_sizes.size), cell_sizes.ravel()), self.group_count)
        total_rows = len(week)
        is_changed = (group == 0) & (week >= self.change_week)
        # The customer count grows with the volume.
        customer_indexes = (generator.random(total_rows) * self.customer_count * volume_scale[week]).astype(int)
        customer_ids = group + self.group_count * customer_indexes

        def draw_random_effects(customer_scale):
            series_count = 1 if self.has_shared_effect else self.group_count
            week_effects = generator.normal(0, self.dispersion, (week_count, series_count))
            customer_effects = generator.normal(0, customer_scale * bool(self.customer_count), customer_ids.max() + 1)
            return week_effects[week, group % series_count] + customer_effects[customer_ids]

        is_fraud = generator.random(total_rows) < self.fraud_count / self.row_count
        recall = np.where(is_changed, self.new_recall, 0.8)
        false_alarm_rate = np.where(is_changed, self.new_false_alarms or self.false_alarms, self.false_alarms)
        fraud_log_odds = logit(recall) + draw_random_effects(1.0)
        legitimate_log_odds = logit(false_alarm_rate) + draw_random_effects(1.0)
        alert_probability = expit(np.where(is_fraud, fraud_log_odds, legitimate_log_odds))
        columns = {
            "when": START_TIME + pd.to_timedelta((week + generator.random(total_rows)) * 7 * 86_400 // 1, "s"),
            "g": pd.Categorical.from_codes(group, [f"g{code}" for code in range(self.group_count)]),
            "y": is_fraud.astype(np.int8),
            "d": (generator.random(total_rows) < alert_probability).astype(np.int8),
        }
        for index in range(self.feature_count):
            columns[f"x{index}"] = generator.normal(size=total_rows) + draw_random_effects(index) / 2
        if self.feature_count:
            channel_codes = generator.integers(0, 3, total_rows)
            columns["channel"] = pd.Categorical.from_codes(channel_codes, ["app", "ussd", "agent"])
        if self.customer_count:
            columns["customer_id"] = customer_ids
        return pd.DataFrame(columns)


def run_monitor(rows, reference_weeks=26, **options):
    """Return the monitoring result of `rows`, with the first `reference_weeks` as the reference."""
    defaults = {
        "label": "y",
        "groups": ["g"],
        "decision": "d",
        "time": "when",
        "since": format_week_start(reference_weeks),
    }
    return faircatch.monitor(rows, **defaults | options)


STATIONARY_LOGS = {
    "4 groups, no wobble": LogConfig(),
    "3 groups, wobble 0.4": LogConfig(group_count=3, dispersion=0.4, false_alarms=0.03),
    "20 groups, wobble 0.4": LogConfig(group_count=20, row_count=300, dispersion=0.4, false_alarms=0.05),
    "4 groups, shared wobble 0.4, 80 frauds a week": LogConfig(
        fraud_count=80, dispersion=0.4, has_shared_effect=True, false_alarms=0.1
    ),
    "8 groups, wobble 0.2, repeat customers, volume trebles": LogConfig(
        8, 300, dispersion=0.2, customer_count=60, growth=3
    ),
    "4 groups, wobble 0.4, repeat customers, 12 reference weeks": LogConfig(
        reference_weeks=12, dispersion=0.4, customer_count=300
    ),
}
CHANGED_LOGS = {
    "recall": LogConfig(row_count=300, monitored_weeks=12, feature_count=0, new_recall=0.5),
    "false-alarms": LogConfig(
        row_count=20_000, false_alarms=0.002, monitored_weeks=4, feature_count=0, new_false_alarms=0.004
    ),
}


def list_stationary_alarms(design, seed):
    """Return the kind of every alarm raised on `STATIONARY_LOGS[design]` at `seed`. Each is a false positive."""
    config = STATIONARY_LOGS[design]
    rows = config.generate_rows(np.random.default_rng(seed))
    return [alarm.kind for alarm in run_monitor(rows, config.reference_weeks, threads=1).alarms]


def measure_detection_delay(kind, seed):
    """Return the weeks until the first alarm of `kind`, counting the first changed week as 1, or infinity."""
    alarms = run_monitor(CHANGED_LOGS[kind].generate_rows(np.random.default_rng(seed)), threads=1).alarms
    alarm_periods = [alarm.period for alarm in alarms if (alarm.kind, alarm.group) == (kind, "g0")]
    return (pd.Timestamp(alarm_periods[0]) - pd.Timestamp(format_week_start(25))).days // 7 if alarm_periods else np.inf


def detect_planted_drift(seed):
    """Return the (group, feature) pairs with a drift alarm, when only feature x1 of group g2 has shifted."""
    rows = LogConfig(monitored_weeks=8, dispersion=0.1, customer_count=2_000).generate_rows(np.random.default_rng(seed))
    rows.loc[(rows.g == "g2") & (rows.when >= format_week_start(29)), "x1"] += 0.7
    return {(alarm.group, alarm.feature) for alarm in run_monitor(rows, threads=1).alarms if alarm.kind == "drift"}
