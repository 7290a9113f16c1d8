from dataclasses import replace

import numpy as np
import pytest
from noisy_logs import AUTOCORRELATED, CHANGED_LOGS, SEASONAL, UNCHANGED_LOGS, NoisyLogConfig, measure_recall_delay

import faircatch

QUIET = NoisyLogConfig(group_count=3, fraud_count=60, legitimate_count=60, noise_sd=0.0, monitored_periods=12)


def list_changes(changes, kind):
    return [(change.group, change.period) for change in changes if change.kind == kind]


def test_autocorrelated_excursion_is_unconfirmed_and_not_a_pass(tmp_path):
    result = AUTOCORRELATED.run_monitor(AUTOCORRELATED.generate_rows(20))
    assert not result.alarms and result.monitoring.unconfirmed_changes
    assert result.fails_gate("inconclusive") and not result.fails_gate("fail")
    assert result.summary.headline.startswith("No alarm is open, but a change is not ruled out.")
    assert "all groups share" not in result.summary.certainty
    assert "unconfirmed-change" in [finding.code for finding in result.findings]
    result.save(tmp_path)
    assert faircatch.load_result(tmp_path).monitoring.unconfirmed_changes == result.monitoring.unconfirmed_changes


def test_annual_cycle_is_unconfirmed_at_its_extreme_and_clears_after_a_year():
    config = replace(QUIET, fraud_count=200, amplitude=0.8, phase=0, feature_count=1, monitored_periods=52)
    rows = config.generate_rows(1)
    at_extreme = config.run_monitor(rows[rows.when < config.format_monitored_start(16)])
    assert not at_extreme.alarms
    assert {"recall", "drift"} <= {change.kind for change in at_extreme.monitoring.unconfirmed_changes}
    assert "cannot be told from a season" in at_extreme.summary.certainty
    after_a_year = config.run_monitor(rows[rows.when < config.format_monitored_start(42)])
    assert not after_a_year.alarms and not after_a_year.fails_gate("inconclusive")


@pytest.mark.parametrize("config", [AUTOCORRELATED, SEASONAL], ids=["autocorrelated", "seasonal"])
def test_collapse_in_one_group_raises_alarm_in_first_period(config):
    config = replace(config, monitored_periods=12, change_period=10, recall_drop=6)
    alarms = config.run_monitor(config.generate_rows(0)).alarms
    assert list_changes(alarms, "recall") == [("g0", config.format_monitored_start(10))]


def test_abrupt_shared_change_raises_alarm_in_every_group_despite_season():
    config = replace(QUIET, amplitude=0.6, feature_count=2, change_period=10, recall_drop=3, changed_group_count=3)
    rows = config.generate_rows(0)
    start = config.format_monitored_start(10)
    is_changed = rows.when >= start
    result = config.run_monitor(rows.assign(x0=rows.x0.mask(is_changed), x1=rows.x1 + 3 * is_changed))
    for feature in (None, "x0", "x1"):
        alarms = [alarm for alarm in result.alarms if alarm.feature == feature and alarm.kind in ("recall", "drift")]
        assert [(alarm.group, alarm.period) for alarm in alarms] == [("g0", start), ("g1", start), ("g2", start)]


def test_year_of_reference_confirms_gradual_shared_decline():
    config = replace(
        QUIET, reference_periods=52, monitored_periods=26, recall_drop=1, ramp_periods=26, changed_group_count=3
    )
    assert "recall" in [alarm.kind for alarm in config.run_monitor(config.generate_rows(0)).open_alarms]


def test_gap_after_separate_reference_keeps_seasonal_phase():
    config = replace(QUIET, fraud_count=200, amplitude=0.8, phase=0, monitored_periods=20)
    rows = config.generate_rows(1)
    reference = rows[rows.when < config.format_monitored_start(0)]
    result = config.run_monitor(rows[rows.when >= config.format_monitored_start(12)], since=None, reference=reference)
    assert not result.alarms and list_changes(result.monitoring.unconfirmed_changes, "recall")


def test_saturated_bin_set_at_seasonal_peak_raises_no_drift_alarm():
    config = UNCHANGED_LOGS["annual cycle 1.0, noise 0.1, 8 groups, 2 features"]
    rows = config.generate_rows(7_004)
    assert not config.run_monitor(rows[rows.when < config.format_monitored_start(14)]).alarms


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [AUTOCORRELATED, replace(SEASONAL, noise_sd=0.1)], ids=["autocorrelated", "seasonal"]
)
def test_unchanged_years_rarely_raise_alarm(config):
    config = replace(config, feature_count=1)
    assert sum(bool(config.run_monitor(config.generate_rows(seed)).alarms) for seed in range(15)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("design", CHANGED_LOGS)
def test_planted_change_raises_alarm(design):
    config = CHANGED_LOGS[design]
    delays = [measure_recall_delay(config, config.run_monitor(config.generate_rows(seed)).alarms) for seed in range(3)]
    assert np.median(delays) <= config.ramp_periods + 1
