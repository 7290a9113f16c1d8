import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from logs import (
    STATIONARY_LOGS,
    LogConfig,
    detect_planted_drift,
    format_week_start,
    list_stationary_alarms,
    measure_detection_delay,
    run_monitor,
)
from pytest import approx

import faircatch


@pytest.fixture(scope="module")
def stationary_log():
    return LogConfig(group_count=3, row_count=600, fraud_count=40, monitored_weeks=14, false_alarms=0.03).generate_rows(
        np.random.default_rng(0)
    )


def build_window_mask(rows, first_week, last_week=99, group="g1"):
    return (
        (rows.when >= format_week_start(first_week))
        & (rows.when < format_week_start(last_week + 1))
        & (rows.g == group)
    )


def inject_false_negatives(rows, *weeks, **group):
    return rows.assign(
        d=rows.d.mask(build_window_mask(rows, *weeks, **group) & (rows.y == 1) & (rows.index % 4 > 0), 0)
    )


def list_alarm_keys(result, *kinds):
    return [(alarm.kind, alarm.group, alarm.period) for alarm in result.alarms if alarm.kind in kinds or not kinds]


def test_period_metrics_are_computed_per_group(stationary_log):
    result = run_monitor(stationary_log)
    assert not result.alarms and result.monitoring.reference_periods == 26
    period = result.monitoring.periods[30]
    rows = stationary_log[build_window_mask(stationary_log, 30, 30)]
    group = period.groups["g"][1]
    assert (period.start, group.rows, group.frauds) == (format_week_start(30), len(rows), rows.y.sum())
    expected = [rows.d.mean(), rows.d[rows.y == 1].mean(), rows.d[rows.y == 0].mean()]
    assert [rate.value for rate in (group.alert_rate, group.recall, group.false_alarm_rate)] == approx(expected)


def test_alarm_reports_metric_group_start_and_recovery(stationary_log):
    rows = inject_false_negatives(stationary_log, 29, 32)
    rows.loc[build_window_mask(rows, 29, 32), "x2"] = np.nan
    result = run_monitor(rows)
    (alarm,) = (alarm for alarm in result.alarms if alarm.kind == "recall")
    assert (alarm.group, alarm.since, alarm.period, alarm.closed) == (
        "g1",
        format_week_start(29),
        format_week_start(29),
        format_week_start(33),
    )
    assert (alarm.before, alarm.moved) == (approx(0.8, abs=0.04), ("x2",))
    assert alarm.now.value == approx(rows.d[build_window_mask(rows, 29, 29) & (rows.y == 1)].mean())
    assert not result.open_alarms and {alarm.group for alarm in result.alarms} == {"g1"}
    assert [alarm.kind for alarm in run_monitor(inject_false_negatives(stationary_log, 29)).open_alarms][:1] == [
        "recall"
    ]


def test_headline_reports_degradation_after_alarm(stationary_log):
    rows = inject_false_negatives(stationary_log, 29)
    result = run_monitor(rows.assign(d=rows.d.mask(build_window_mask(rows, 35), 0)))
    assert " at the alarm " in result.summary.headline
    assert f"In the latest period, from {format_week_start(39)}, it is 0%, plausibly" in result.summary.headline


def test_alarm_reason_reports_row_count_spike(stationary_log):
    rows = inject_false_negatives(stationary_log, 29)
    assert "rows" not in run_monitor(rows).summary.reason
    reason = run_monitor(pd.concat([rows, *[rows[build_window_mask(rows, 29, group="g0")]] * 3])).summary.reason
    assert "rows, against at most" in reason and "67% of the rows are where g is g0, against 33%" in reason


def test_later_rows_do_not_change_earlier_results(stationary_log):
    rows = inject_false_negatives(stationary_log, 28).assign(s=lambda frame: frame.d + frame.x0 / 9, note="a")
    rows["g"] = rows.g.astype(str).mask(build_window_mask(rows, 36, group="g2"), "newcomers")
    rows.loc[rows.when >= format_week_start(36), ["x1", "note"]] = pd.DataFrame(
        {"x1": 50.0, "note": "n" + rows.index.astype(str)}
    )
    options = {"groups": ["g", "x1"], "decision": None, "score": "s"}
    prefix_result = run_monitor(rows[rows.when < format_week_start(33)], **options)
    full_result = run_monitor(rows.sample(frac=1, random_state=0), **options)
    assert prefix_result.alarms and prefix_result.alarms == full_result.alarms[: len(prefix_result.alarms)]
    assert prefix_result.monitoring.threshold == full_result.monitoring.threshold
    for before, after in zip(prefix_result.monitoring.periods, full_result.monitoring.periods, strict=False):
        assert (before.overall, before.groups["x1"], before.groups["g"]) == (
            after.overall,
            after.groups["x1"],
            after.groups["g"][:3],
        )
    assert {("new_group", "newcomers"), ("rows", "g2")} <= {
        (alarm.measure, alarm.group) for alarm in full_result.open_alarms
    }


@pytest.mark.parametrize(
    ("column", "value", "measure"),
    [
        ("x0", None, "missing_values"),
        ("x0", 4.0, "higher_values"),
        ("x0", -4.0, "lower_values"),
        ("channel", "web", "new_categories"),
        ("channel", "app", "categories"),
    ],
)
def test_drift_alarm_names_only_affected_group_and_feature(stationary_log, column, value, measure):
    rows = stationary_log.astype({"channel": str})
    rows.loc[build_window_mask(rows, 30) & (rows.index % 10 < 3), column] = value
    alarm_keys = [(alarm.group, alarm.feature, alarm.measure, alarm.since) for alarm in run_monitor(rows).alarms]
    assert alarm_keys == [("g1", column, measure, format_week_start(30))]


def test_drift_below_min_effect_size_raises_no_alarm():
    rows = LogConfig(
        group_count=2, row_count=8_000, reference_weeks=12, monitored_weeks=4, feature_count=1
    ).generate_rows(np.random.default_rng(1))
    rows["x0"] += 0.15 * build_window_mask(rows, 12)
    assert not run_monitor(rows, 12).alarms
    assert list_alarm_keys(run_monitor(rows, 12, spec={"monitor": {"drift": 0.04}}), "drift")


def test_small_recall_drop_in_all_groups_raises_overall_alarm():
    rows = LogConfig(group_count=20, row_count=100, fraud_count=3, monitored_weeks=6, feature_count=0).generate_rows(
        np.random.default_rng(3)
    )
    rows.loc[(rows.when >= format_week_start(26)) & (rows.index % 3 == 0) & (rows.y == 1), "d"] = 0
    assert ("recall", None) in [(alarm.kind, alarm.group) for alarm in run_monitor(rows).open_alarms]


def test_only_configured_floors_and_limits_raise_alarms(stationary_log):
    rows = inject_false_negatives(stationary_log, 0)
    assert not run_monitor(rows).alarms
    spec = {"limits": {"recall_gap": 0.1}, "monitor": {"recall_floor": 0.95, "group_recall_floor": 0.6}}
    result = run_monitor(rows, spec=spec)
    violations = {(alarm.limit, alarm.group) for alarm in result.open_alarms}
    assert violations == {("recall_gap", "g1"), ("group_recall_floor", "g1"), ("recall_floor", None)}
    assert run_monitor(rows, spec=result.provenance.spec).alarms == result.alarms
    assert not run_monitor(stationary_log, spec={"limits": {"recall_gap": 0.1, "false_alarm_ratio": 0.8}}).alarms


def test_floor_alarm_requires_significant_violation(stationary_log):
    assert not run_monitor(stationary_log, spec={"monitor": {"group_recall_floor": 0.78}}).alarms


def test_significant_recall_drop_below_two_points_raises_no_alarm():
    week_index, index = np.divmod(np.arange(32 * 6_000), 6_000)
    rows = pd.DataFrame(
        {"when": pd.Timestamp(format_week_start(0)) + pd.to_timedelta(week_index * 168 + index % 168, "h")}
    )
    rows = rows.assign(g=index % 2, y=index < 5_000)
    for false_negative_count, expects_alarm in ((80, False), (130, True)):
        decision_rows = rows.assign(d=index < 5_000 - np.where(week_index < 26, 10, false_negative_count))
        assert bool(list_alarm_keys(run_monitor(decision_rows), "recall")) == expects_alarm


def test_empty_period_raises_volume_alarm(stationary_log):
    (alarm,) = run_monitor(
        stationary_log[~stationary_log.when.between(format_week_start(30), format_week_start(31))]
    ).alarms
    assert (alarm.kind, alarm.group, alarm.period, alarm.closed) == (
        "volume",
        None,
        format_week_start(30),
        format_week_start(31),
    )
    assert list_alarm_keys(run_monitor(stationary_log, as_of=format_week_start(42))) == [
        ("volume", None, format_week_start(40))
    ]


def test_immature_rows_count_only_for_alert_rate_and_drift(stationary_log):
    delayed_labels = stationary_log.assign(y=stationary_log.y.mask(stationary_log.when >= format_week_start(36), 0))
    assert list_alarm_keys(run_monitor(delayed_labels), "false-alarms") and "late-labels" in [
        finding.code for finding in run_monitor(delayed_labels).findings
    ]
    result = run_monitor(
        delayed_labels.assign(x0=delayed_labels.x0 + build_window_mask(delayed_labels, 38)),
        maturity="4w",
        as_of=format_week_start(40),
    )
    last_period = result.monitoring.periods[-2]
    assert list_alarm_keys(result) == [("drift", "g1", format_week_start(38))] and "too young" in result.summary.about
    assert (last_period.overall.recall.value, last_period.young_rows) == (
        None,
        last_period.overall.rows,
    ) and last_period.overall.alert_rate.value


def test_change_in_label_coverage_raises_no_alarm(stationary_log):
    is_unreviewed = (
        (stationary_log.when >= format_week_start(30)) & (stationary_log.d == 0) & (stationary_log.index % 5 > 0)
    )
    rows = stationary_log.assign(y=stationary_log.y.mask(is_unreviewed))
    assert not run_monitor(rows).alarms and not run_monitor(rows, unlabelled="random").alarms
    only_frauds = inject_false_negatives(stationary_log, 30).assign(y=stationary_log.y.where(stationary_log.y == 1))
    assert list_alarm_keys(run_monitor(only_frauds, unlabelled="legitimate"), "recall") == [
        ("recall", "g1", format_week_start(30))
    ]
    with pytest.raises(faircatch.DataError, match="--unlabelled legitimate"):
        run_monitor(only_frauds)


def test_unlabelled_log_raises_alert_rate_alarm(stationary_log):
    rows = stationary_log.assign(d=stationary_log.d.mask(build_window_mask(stationary_log, 30), 0)).drop(columns="y")
    assert list_alarm_keys(run_monitor(rows, label=None)) == [("alert-rate", "g1", format_week_start(30))]


def test_single_entity_burst_raises_no_recall_alarm(stationary_log):
    rows = stationary_log.assign(customer_id=stationary_log.index % 900)
    burst = rows[build_window_mask(rows, 30, 30)][:70].assign(customer_id=1, y=1, d=0)
    assert not list_alarm_keys(run_monitor(pd.concat([rows, burst])), "recall")
    assert list_alarm_keys(run_monitor(pd.concat([rows, burst]), entity=False), "recall")


def test_weight_column_matches_legit_weight(stationary_log):
    rows = stationary_log[(stationary_log.y == 1) | (stationary_log.index % 4 == 0)]
    by_label = run_monitor(rows, legit_weight=4)
    by_column = run_monitor(rows.assign(w=(4 - 3 * rows.y) / 1e3), weight="w")
    assert by_label.monitoring.reference.overall.alert_rate.value == approx(
        stationary_log.d[stationary_log.when < format_week_start(26)].mean(), rel=0.05
    )
    assert by_column.monitoring.reference == by_label.monitoring.reference and not by_label.alarms


def test_separate_reference_with_external_model_matches_single_log(stationary_log, tmp_path):
    rows = stationary_log.assign(x0=stationary_log.x0 + 3 * stationary_log.y * ~build_window_mask(stationary_log, 31))
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(rows[["x0", "channel"]][:20_000], rows.y[:20_000])
    before = rows[rows.when < format_week_start(26)]
    after = rows[rows.when >= format_week_start(26)]
    single_log = run_monitor(
        rows.assign(s=model.predict_proba(rows[["x0", "channel"]])[:, 1]), decision=None, score="s"
    )
    separate_reference = run_monitor(
        after, decision=None, model=model, since=None, reference=before[before.columns[::-1]]
    )
    assert (
        list_alarm_keys(separate_reference, "recall")
        == list_alarm_keys(single_log, "recall")
        == [("recall", "g1", format_week_start(31))]
    )
    assert separate_reference.monitoring.periods == single_log.monitoring.periods


@pytest.mark.parametrize(
    ("period", "starts"),
    [
        ("month", ["2024-07-01", "2024-08-01"]),
        ("day", ["2024-07-03", "2024-07-04"]),
        (14, ["2024-07-03", "2024-07-17"]),
    ],
)
def test_periods_align_with_calendar(stationary_log, period, starts):
    result = run_monitor(stationary_log, period=period, since=date(2024, 7, 3))
    periods = [period for period in result.monitoring.periods if not period.in_reference]
    assert [period.start for period in periods[:2]] == starts and periods[0].whole == (period != "month")
    assert ("short-reference" in [finding.code for finding in result.findings]) == (period == "month")


def test_partial_week_is_not_compared_with_complete_weeks(stationary_log):
    rows = stationary_log.assign(
        x0=stationary_log.x0 + 3 * (stationary_log.when.dt.day_of_week == 0),
        d=stationary_log.d | (stationary_log.when.dt.day_of_week == 0),
    )
    assert not list_alarm_keys(
        run_monitor(rows[rows.when < pd.Timestamp(format_week_start(35)) + pd.Timedelta(days=1)]),
        "drift",
        "false-alarms",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": None}, "--since TIME or --reference"),
        ({"since": "last spring"}, "write one as 2026-07-01"),
        ({"since": "2031-01-01"}, "0 are left to monitor"),
        ({"decision": None}, "takes one model"),
        ({"period": "fortnight"}, "day, week, month, quarter, year or a number"),
        ({"period": "0.01"}, "over 1,500 periods"),
        ({"maturity": 60}, "give a unit"),
        ({"time": "x0", "since": 0}, "holds numbers, not dates"),
    ],
)
def test_invalid_option_error_names_cause(stationary_log, options, message):
    with pytest.raises(faircatch.FaircatchError, match=message):
        run_monitor(stationary_log[::20], **options)


def test_header_only_log_is_reported_as_empty(stationary_log, tmp_path):
    stationary_log[:0].to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(faircatch.DataError, match="export finished"):
        run_monitor(tmp_path / "log.csv")


def test_monitor_command_applies_gate_and_writes_escaped_report(cli, stationary_log, tmp_path):
    rows = inject_false_negatives(stationary_log, 36).assign(g=stationary_log.g.astype(str).replace("g1", "<b>x"))
    flags = [
        "--label",
        "y",
        "--group",
        "g",
        "--decision",
        "d",
        "--time",
        "when",
        "--since",
        format_week_start(26),
        "--fail-on",
        "fail",
    ]
    (log_directory := tmp_path / "log").mkdir()
    rows[rows.when < format_week_start(36)].to_csv(log_directory / "a.csv", index=False)
    assert cli("monitor", log_directory, *flags).code == 0
    rows[rows.when >= format_week_start(36)].to_csv(log_directory / "b.csv", index=False)
    run = cli("monitor", log_directory, *flags, "--out", tmp_path / "out", "--json")
    assert (run.code, json.loads(run.out)["alarms"][0]["period"]) == (1, format_week_start(36))
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;b&gt;x" in page and "<b>x" not in page and 'class="alarm"' in page
    assert faircatch.load_result(tmp_path / "out").open_alarms[0].message[:40] in " ".join(
        cli("monitor", log_directory, *flags).out.split()
    )


def test_monitor_detects_simulated_recall_change():
    rows = faircatch.simulate(60_000, plant=["recall-gap"], fraud_rate=0.05, from_day=24).to_pandas()
    result = faircatch.monitor(rows.assign(d=rows.newbalanceDest < 10), decision="d", period=24, since=481)
    assert next((alarm.group, alarm.since) for alarm in result.alarms if alarm.kind == "recall") == (
        "Low-Balance",
        "553",
    )


@pytest.mark.slow
@pytest.mark.parametrize("design", STATIONARY_LOGS)
def test_stationary_log_has_low_false_positive_rate(design):
    assert sum(bool(list_stationary_alarms(design, seed)) for seed in range(4)) <= 1


@pytest.mark.slow
def test_median_detection_delay_is_bounded():
    assert np.median([measure_detection_delay("recall", seed) for seed in range(15)]) <= 6
    assert np.median([measure_detection_delay("false-alarms", seed) for seed in range(11)]) <= 3
    assert detect_planted_drift(0) == {("g2", "x1")}


def test_missing_decisions_raise_volume_or_drift_alarm(stationary_log):
    assert list_alarm_keys(
        run_monitor(stationary_log.assign(d=stationary_log.d.mask(stationary_log.when >= format_week_start(37)))),
        "volume",
    ) == [("volume", None, format_week_start(37))]
    partial_outage = run_monitor(
        stationary_log.assign(
            d=stationary_log.d.mask(build_window_mask(stationary_log, 30) & (stationary_log.index % 2 == 0))
        )
    )
    assert [(alarm.group, alarm.feature, alarm.measure) for alarm in partial_outage.alarms] == [
        ("g1", "d", "missing_values")
    ]


def test_unparseable_feature_value_raises_data_error(stationary_log):
    rows = stationary_log.assign(
        x0=stationary_log.x0.round(2).astype(str).mask(stationary_log.index == stationary_log.index[-1], "error")
    )
    with pytest.raises(faircatch.DataError, match="x0"):
        run_monitor(rows)


def test_single_entity_burst_raises_no_drift_or_alert_rate_alarm(stationary_log):
    rows = stationary_log.assign(customer_id=stationary_log.index % 900)
    burst = rows[build_window_mask(rows, 30, 31)].assign(
        customer_id=1, y=0, d=0, x0=3.0, when=pd.Timestamp(format_week_start(30))
    )
    assert not run_monitor(pd.concat([rows, burst, burst])).alarms


def test_reference_outage_does_not_mask_later_outage(stationary_log):
    rows = stationary_log[
        ~stationary_log.when.between(format_week_start(5), format_week_start(6))
        & ~stationary_log.when.between(format_week_start(30), format_week_start(31))
    ]
    time_outlier = stationary_log[:1].assign(when=pd.Timestamp("2042-01-01"))
    assert list_alarm_keys(run_monitor(pd.concat([rows, time_outlier]))) == [("volume", None, format_week_start(30))]


def test_weekday_only_log_evaluates_week_ending_on_friday(stationary_log):
    rows = stationary_log[stationary_log.when.dt.day_of_week < 5]
    rows = rows.assign(d=rows.d.mask(build_window_mask(rows, 39), 1))
    assert list_alarm_keys(run_monitor(rows), "false-alarms") == [("false-alarms", "g1", format_week_start(39))]
    assert not list_alarm_keys(run_monitor(rows, period="day"), "volume")


def test_weekday_seasonality_and_time_features_raise_no_drift():
    rows = LogConfig(
        group_count=2, row_count=4_000, reference_weeks=8, monitored_weeks=20, feature_count=1
    ).generate_rows(np.random.default_rng(3))
    is_sunday = rows.when.dt.day_of_week == 6
    rows = rows.assign(x0=rows.x0 + 1.2 * is_sunday, month=rows.when.dt.month, counter=rows.when.rank() // 900 + 0.5)
    assert not run_monitor(rows, 8, period="day").alarms
    assert list_alarm_keys(
        run_monitor(rows.assign(x0=rows.x0 + 3 * build_window_mask(rows, 20)), 8, period="day"), "drift"
    )
