"""Tests that a monitor's alarms are grouped into one incident per fault."""

import json

import numpy as np
import pytest
from faults import (
    FAULT_WEEK,
    FAULTS,
    add_outputs,
    generate_log,
    has_expected_incidents,
    list_stationary_alarms,
    monitor_faults,
    monitor_log,
    select_rows,
)
from logs import format_week_start

import faircatch


@pytest.fixture(scope="module")
def outage_result():
    return monitor_faults("an outage in all groups", 0)


def test_feature_outage_is_one_incident_with_source_first(outage_result):
    (incident,) = outage_result.incidents
    assert (incident.since, incident.closed) == (format_week_start(FAULT_WEEK), None)
    assert incident.root_features == ("tenure",) and set(incident.groups) == {"east", "north", "south", "F", "M"}
    assert sorted(incident.alarms) == list(range(len(outage_result.alarms)))
    assert list(dict.fromkeys(outage_result.alarms[index].feature for index in incident.alarms)) == [
        "tenure",
        "s",
        None,
    ]


def test_outputs_lead_with_incident(outage_result):
    (finding,) = (finding for finding in outage_result.findings if finding.code == "open-alarm")
    assert finding.message == outage_result.incidents[0].message and finding.action.startswith("Check where tenure")
    headline = outage_result.summary.headline
    assert headline.index("no tenure") < headline.index("frauds caught")
    assert str(outage_result).startswith("1 OPEN INCIDENT.") and "1 open incident" in outage_result.to_markdown()
    page = outage_result.to_html()
    assert page.index("Incidents, open ones first") < page.index("Alarms, open ones first")
    assert outage_result.metrics()["incidents.open"] == 1


def test_stored_result_without_incidents_renders(outage_result, tmp_path):
    stored = outage_result.to_dict()
    del stored["incidents"]
    (tmp_path / "result.json").write_text(json.dumps(stored))
    result = faircatch.load_result(tmp_path)
    assert result.incidents is None and f"{len(result.alarms)} open alarms" in result.to_html()
    assert result.alarms[0].message[:40] in " ".join(str(result).split())


@pytest.mark.parametrize("design", ["two faults, four weeks apart", "two faults at once, in two groups"])
def test_unrelated_faults_are_separate_incidents(design):
    assert has_expected_incidents(design, 0)


def test_later_recall_drop_is_not_attributed_to_earlier_drift():
    rows = add_outputs(generate_log(0))
    rows.loc[select_rows(rows, 15), "distance"] = np.nan
    rows.loc[select_rows(rows, 21, region="south") & (rows.y == 1), "s"] = 0
    incidents = monitor_log(rows).incidents
    assert [(incident.root_features, incident.since) for incident in incidents] == [
        ((), format_week_start(21)),
        (("distance",), format_week_start(15)),
    ]


@pytest.mark.slow
def test_source_column_of_saved_model_precedes_derived_features(tmp_path):
    features = {
        "risk": {"sql": "filled + velocity"},
        "filled": {"sql": "coalesce(tenure, 0)"},
        "ratio": {"sql": "tenure / (1 + abs(distance))"},
        "velocity": {},
    }
    options = {"label": "y", "groups": ["region"], "remedies": False, "threads": 1}
    faircatch.audit(generate_log(1, 8), spec={"features": features}, out=tmp_path, **options)
    rows = generate_log(2)
    result = monitor_log(rows.assign(tenure=rows.tenure.mask(select_rows(rows))), model=tmp_path / "model")
    (incident,) = result.incidents
    names = list(dict.fromkeys(result.alarms[index].feature for index in incident.alarms))
    assert incident.root_features == ("tenure",) and names[0] == "tenure"
    assert names.index("filled") < names.index("risk") < names.index("score")
    assert [column.name for column in result.monitoring.unmonitored] == ["sex"]


@pytest.mark.slow
@pytest.mark.parametrize("design", FAULTS)
def test_one_incident_per_fault(design):
    assert has_expected_incidents(design, 1)


def test_small_shared_shift_after_a_short_reference_is_reported_as_unconfirmed(monkeypatch):
    monkeypatch.setitem(FAULTS, "small shift", [("velocity", 0.35, {"first_week": 15})])
    result = monitor_faults("small shift", 1)
    assert "velocity" in {change.feature for change in result.monitoring.unconfirmed_changes}
    assert "a change is not ruled out" in result.summary.headline


@pytest.mark.slow
def test_stationary_year_with_action_levels_seldom_raises_alarm():
    assert sum(bool(list_stationary_alarms(seed)) for seed in range(4)) <= 1
