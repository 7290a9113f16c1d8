"""Tests that a monitor run evaluates, or reports as skipped, every group, action level and column."""

from xml.etree import ElementTree

import numpy as np
import pytest
from faults import (
    ACTIONS,
    FAULT_WEEK,
    REFERENCE_WEEKS,
    add_merchants,
    add_outputs,
    generate_log,
    monitor_log,
    replace_score_with_action,
    select_rows,
)
from logs import format_week_start

import faircatch
from faircatch.analyses.monitoring.category_shift import REFERENCE_SHARES, count_rising_categories

FAULT_START = format_week_start(FAULT_WEEK)
_ACTION_OPTIONS = {"decision": "action", "actions": ACTIONS}


@pytest.fixture(scope="module")
def log():
    return add_outputs(generate_log(0))[["when", "region", "y", "s"]]


@pytest.fixture(scope="module")
def action_log(log):
    return replace_score_with_action(log)


def get_junit_states(result):
    """Return "failure", "skipped" or "pass" for each (class name, name) in the junit.xml of `result`."""
    return {
        (case.get("classname"), case.get("name")): case[0].tag.replace("system-out", "pass")
        for case in ElementTree.fromstring(result.to_junit()).iter("testcase")
    }


def list_alarm_keys(result):
    return [(alarm.group, alarm.feature, alarm.measure) for alarm in result.alarms]


def assert_recall_is_skipped(result):
    states = get_junit_states(result)
    assert (states["region", "recall"], states["all rows", "recall"]) == ("skipped", "skipped")
    assert "| region | recall | skipped |" in result.to_markdown()
    assert "not evaluated" in result.summary.headline + result.summary.about
    assert result.fails_gate("inconclusive")


def test_fully_labelled_log_passes_every_check(log):
    rare_group = log.region.mask(log.index % 2_000 == 0, "islands")
    result = monitor_log(log.assign(region=rare_group, s=log.s.mask(log.index % 500 == 1)))
    states = get_junit_states(result)
    assert set(states.values()) == {"pass"} and ("region", "limit") not in states
    assert not result.fails_gate("inconclusive") and result.incidents == ()


def test_log_without_label_column_skips_recall(log):
    result = monitor_log(log.drop(columns="y"), label=None, spec={"monitor": {"group_recall_floor": 0.5}})
    assert_recall_is_skipped(result)
    assert get_junit_states(result)["region", "limit"] == "skipped"
    assert get_junit_states(result)["region", "alert-rate"] == "pass"
    assert not result.fails_gate("fail") and str(result).startswith("INCONCLUSIVE")


@pytest.mark.parametrize(
    ("condition", "value", "options", "measure"),
    [
        ("y >= 0", None, {"maturity": "7d"}, "labelled_rows"),
        ("s < 2.2", None, {}, "labelled_non_alerts"),
        ("y >= 0", None, {"unlabelled": "legitimate"}, "labelled_frauds"),
        ("y >= 0", 0, {}, "labelled_frauds"),
    ],
)
def test_label_outage_raises_alarm_and_skips_recall(log, condition, value, options, measure):
    result = monitor_log(log.assign(y=log.y.mask(select_rows(log) & log.eval(condition), value)), **options)
    assert {(alarm.measure, alarm.since) for alarm in result.open_alarms if alarm.kind == "labels"} == {
        (measure, FAULT_START)
    }
    assert_recall_is_skipped(result)
    assert len(result.incidents) == 1 and "labels have stopped" in result.summary.headline


def test_label_outage_in_one_group_names_that_group(log):
    result = monitor_log(log.assign(y=log.y.mask(select_rows(log, region="south"))))
    assert list_alarm_keys(result) == [("south", None, "labelled_rows")]
    assert {check.groups for check in result.monitoring.skipped if check.grouping} == {("south",)}
    assert_recall_is_skipped(result)


def test_label_outage_closes_when_labels_resume(log):
    result = monitor_log(log.assign(y=log.y.mask(select_rows(log, end_week=20))))
    assert [(incident.since, incident.closed) for incident in result.incidents] == [
        (FAULT_START, format_week_start(20))
    ]
    assert not result.fails_gate("inconclusive")


@pytest.mark.parametrize(("first_week", "is_skipped"), [(FAULT_WEEK, False), (REFERENCE_WEEKS, True)])
def test_immature_rows_raise_no_label_alarm(log, first_week, is_skipped):
    result = monitor_log(
        log.assign(y=log.y.mask(select_rows(log, first_week))), maturity=f"{7 * (24 - first_week) + 1}d"
    )
    assert not result.alarms and result.fails_gate("inconclusive") == is_skipped
    assert {check.reason for check in result.monitoring.skipped} == ({"immature-labels"} if is_skipped else set())


@pytest.mark.parametrize(
    ("column", "step", "reason"), [("s", 1, "excluded-rows"), ("s", 3, "missing-output"), ("when", 3, "excluded-rows")]
)
def test_group_with_null_scores_or_times_is_skipped(log, column, step, reason):
    result = monitor_log(log.assign(**{column: log[column].mask((log.region == "south") & (log.index % step == 0))}))
    assert_recall_is_skipped(result)
    assert get_junit_states(result)["region", "alert-rate"] == "skipped"
    assert {(check.groups, check.reason) for check in result.monitoring.skipped} == {(("south",), reason), ((), reason)}


def test_incomplete_first_period_skips_all_but_recall(log):
    result = monitor_log(log[log.when < "2024-04-11"])
    assert {name for (_, name), state in get_junit_states(result).items() if state == "pass"} == {"recall"}


@pytest.mark.parametrize("options", [_ACTION_OPTIONS, {"spec": {"data": _ACTION_OPTIONS}}])
def test_every_action_level_is_monitored(action_log, options, tmp_path):
    is_escalated = select_rows(action_log, region="south") & (action_log.action == "review")
    rows = action_log.assign(action=action_log.action.mask(is_escalated, "decline"))
    result = monitor_log(rows, **options)
    assert {(alarm.group, alarm.action) for alarm in result.open_alarms} == {("south", "decline")}
    states = get_junit_states(result)
    assert (states["region", "false-alarms, from review"], states["region", "false-alarms, from decline"]) == (
        "pass",
        "failure",
    )
    metrics = result.metrics()
    assert (metrics["steps.review.alarms.open"], metrics["steps.decline.alarms.open.false-alarms"]) == (0, 1)
    is_declined = rows.action[select_rows(rows, 23)] == "decline"
    assert metrics["steps.decline.latest.alert_rate"] == pytest.approx(is_declined.mean())
    assert "from decline" in result.summary.headline and "by region, from decline" in result.details()
    assert "<h3>south (region), from decline</h3>" in result.to_html()
    assert result.save(tmp_path) == faircatch.load_result(tmp_path)


@pytest.mark.slow
def test_action_absent_from_reference_raises_alarm(action_log):
    rows = action_log.assign(
        action=action_log.action.mask(~select_rows(action_log) & (action_log.action == "decline"), "review")
    )
    result = monitor_log(rows, **_ACTION_OPTIONS)
    assert {alarm.action for alarm in result.open_alarms} == {"decline"} and len(result.incidents) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "options", "kinds"),
    [
        (None, {}, {"recall", "false-alarms"}),
        (None, {"unlabelled": "legitimate"}, {"recall", "false-alarms"}),
        (0, {}, {"recall", "false-alarms"}),
        (1, {}, {"false-alarms"}),
    ],
)
def test_censored_declines_skip_checks_that_need_their_labels(action_log, label, options, kinds):
    rows = action_log.assign(y=action_log.y.mask(action_log.action == "decline", label))
    result = monitor_log(rows, **_ACTION_OPTIONS, **options)
    assert {check.kind for check in result.monitoring.skipped if check.action == "decline"} == kinds
    assert not result.alarms and result.fails_gate("inconclusive")


@pytest.mark.parametrize("step", [3, 25])
def test_unseen_decision_value_raises_alarm_that_names_it(action_log, step):
    is_blocked = (
        select_rows(action_log, region="south") & (action_log.action == "approve") & (action_log.index % step == 0)
    )
    rows = action_log.assign(action=action_log.action.mask(is_blocked, "block"))
    result = monitor_log(rows, decision="action", alert_value=ACTIONS[1:])
    assert list_alarm_keys(result) == [("south", "action", "new_categories")] and '"block"' in result.summary.headline


@pytest.mark.parametrize("is_text", [False, True])
def test_column_that_is_null_in_reference_raises_alarm(log, is_text):
    values = log.region.str.upper() if is_text else log.s * 2
    result = monitor_log(log.assign(device=values.where(select_rows(log))))
    assert [(incident.root_features, incident.since) for incident in result.incidents] == [(("device",), FAULT_START)]


@pytest.mark.parametrize(
    ("change", "groups"),
    [
        ({}, set()),
        ({"changed_share": 0.5}, {"east", "north", "south"}),
        ({"changed_share": 0.3, "factor": 6, "region": "north"}, {"north"}),
    ],
)
def test_high_cardinality_drift_raises_alarm_in_changed_groups(log, change, groups):
    result = monitor_log(add_merchants(log, 0, **change))
    assert set(list_alarm_keys(result)) == {(group, "merchant", "categories") for group in groups}


@pytest.mark.slow
def test_integer_merchant_codes_are_tested_as_categories(log):
    codes = np.random.default_rng(0).integers(1_000, 1_300, len(log))
    result = monitor_log(log.assign(merchant_id=codes - codes % 2 * select_rows(log, region="east")))
    assert list_alarm_keys(result) == [("east", "merchant_id", "categories")]


def test_rising_category_counts_are_unbiased_without_change():
    counts = np.random.default_rng(0).poisson(2 / np.arange(1, 501) ** 0.3, (200, 500)).astype(float)
    shares = count_rising_categories(counts, 50) / counts.sum(1)
    assert shares[:, 50:].mean(1) == pytest.approx(shares[:, :50].mean(1), abs=0.02)
    assert shares.mean(1) == pytest.approx(REFERENCE_SHARES, abs=0.06)


def test_functions_of_time_raise_no_alarm_and_are_named(log):
    times = log.when.dt
    columns = {
        "cycle": times.month_name(),
        "cycle_index": times.month * 7 % 12,
        "local_cycle": (log.when + np.timedelta64(5, "h")).dt.strftime("%Y-%m"),
        "pay_run": times.isocalendar().week.astype(int) % 20,
        "season": np.cos((log.when - log.when.min()) / np.timedelta64(15, "D")),
        "term": "Q" + times.quarter.astype(str),
    }
    result = monitor_log(log.assign(**columns, note="n" + log.index.astype(str)), since=format_week_start(13))
    assert not result.alarms
    assert [column.name for column in result.monitoring.unmonitored] == [*columns, "note"]
    assert "Not monitored for drift: cycle, cycle_index" in result.summary.about


@pytest.mark.slow
def test_constant_column_and_null_time_function_raise_alarms(log):
    rows = log.assign(
        currency=np.where(select_rows(log), "EUR", "USD"), cycle=log.when.dt.month_name().mask(select_rows(log, 22))
    )
    assert {incident.root_features for incident in monitor_log(rows).incidents} == {("currency",), ("cycle",)}


def test_column_is_monitored_when_many_rows_share_a_timestamp(log):
    rows = log.assign(when=log.when.dt.to_period("W").dt.start_time, is_abroad=(log.index % 2 == 0) | select_rows(log))
    result = monitor_log(rows.assign(d=rows.s > 2.2).drop(columns="s"), decision="d")
    assert [incident.root_features for incident in result.incidents] == [("is_abroad",)]
