"""Where alerts have no usable labels, the alert rate alone detects a rise in false positives."""

from dataclasses import replace

import pytest
from noisy_logs import NoisyLogConfig

LOW_RATE = NoisyLogConfig(fraud_count=10, legitimate_count=490, false_alarm_rate=0.012, noise_sd=0.0)


def monitor_unlabelled_alerts(config, rows):
    return config.run_monitor(rows.assign(y=rows.y.mask(rows.d == 1)))


@pytest.mark.parametrize("seed", range(3))
def test_tripled_rate_of_unlabelled_alerts_raises_alarm(seed):
    config = replace(LOW_RATE, reference_periods=14, monitored_periods=16)
    rows = config.generate_rows(seed)
    is_changed = (rows.g == "g0") & (rows.when >= config.format_monitored_start(5)) & (rows.index % 18 == 0)
    result = monitor_unlabelled_alerts(config, rows.assign(d=rows.d.mask(is_changed, 1)))
    assert ("alert-rate", "g0") in [(alarm.kind, alarm.group) for alarm in result.open_alarms]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [{"autocorrelation": 0.8}, {"amplitude": 0.6}], ids=["autocorrelated", "seasonal"])
def test_unchanged_years_with_unlabelled_alerts_rarely_raise_alarm(noise):
    config = replace(LOW_RATE, noise_sd=0.4, **noise)
    assert sum(bool(monitor_unlabelled_alerts(config, config.generate_rows(seed)).alarms) for seed in range(10)) <= 1
