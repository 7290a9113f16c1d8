import dataclasses
import json
import pickle
from pathlib import Path

import jsonschema
import pytest
from tables import FIXTURES, assert_fields_preserved

import faircatch
from faircatch.schema.base import Estimate

V1_RESULT_PATH = FIXTURES / "result-v1.json"
SCHEMA_PATH = Path(__file__).parents[2] / "docs" / "result.schema.json"


@pytest.fixture(scope="module")
def results(simulated_audit):
    table = faircatch.simulate(3_000, fraud_rate=0.05)
    return [simulated_audit, faircatch.detect_proxies(table, within="type"), faircatch.audit_features(table)]


def test_v1_result_loads_and_renders():
    result = faircatch.load_result(V1_RESULT_PATH)
    assert_fields_preserved(result.to_dict(), json.loads(V1_RESULT_PATH.read_text()))
    assert isinstance(result, faircatch.AuditResult)
    assert result.summary.headline in result.to_html()
    assert f"Verdict: {result.verdict.upper()}" in str(result)


def test_published_schema_matches_generated_schema():
    assert json.loads(SCHEMA_PATH.read_text()) == faircatch.result_schema(), "rewrite it as docs/report.md shows"


def test_results_validate_against_schema(results):
    validator = jsonschema.Draft202012Validator(faircatch.result_schema())
    for document in [V1_RESULT_PATH.read_text(), *(result.to_json() for result in results)]:
        validator.validate(json.loads(document))
    assert not validator.is_valid(results[0].to_dict() | {"verdict": "fine"})


def test_result_round_trips_through_json(results, tmp_path):
    for result in results:
        (tmp_path / "result.json").write_text(result.to_json())
        assert faircatch.load_result(tmp_path) == result


@pytest.mark.parametrize(
    ("mutate", "expected_message"),
    [
        (lambda saved: json.dumps(saved)[:-40], "corrupt"),
        (lambda saved: "[]", "not a faircatch result"),
        (lambda saved: json.dumps(saved | {"schema_version": 99}), "newer schema version"),
        (lambda saved: json.dumps(saved | {"verdict": "fine"}), "verdict"),
        (lambda saved: json.dumps(saved | {"data": {}}), "data.rows"),
        (lambda saved: json.dumps(saved | {"fairness": None}), "fairness"),
    ],
)
def test_load_result_rejects_corrupt_or_newer_file(mutate, expected_message, cli, tmp_path):
    path = tmp_path / "result.json"
    path.write_text(mutate(json.loads(V1_RESULT_PATH.read_text())))
    with pytest.raises(faircatch.DataError, match=expected_message):
        faircatch.load_result(path)
    assert cli("report", path).code == 2
    assert not (tmp_path / "report.html").exists()


def test_results_are_immutable(simulated_audit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        simulated_audit.verdict = "pass"
    with pytest.raises(TypeError):
        simulated_audit.fairness["other"] = None
    with pytest.raises(TypeError):
        simulated_audit.provenance.spec["limits"].clear()
    with pytest.raises(TypeError):
        simulated_audit.findings[0] = None
    simulated_audit.to_dict()["findings"].clear()
    assert simulated_audit.findings


def test_results_can_be_pickled(results):
    for result in results:
        assert pickle.loads(pickle.dumps(result)) == result


def test_pickled_result_contains_no_rows_and_saves_model(simulated_audit, tmp_path):
    pickled = pickle.dumps(simulated_audit)
    assert b"ndarray" not in pickled and len(pickled) < 400_000
    pickle.loads(pickled).save(tmp_path)
    assert faircatch.load_model(tmp_path / "model").threshold == simulated_audit.model.threshold


def test_non_finite_numbers_serialize_as_null():
    assert Estimate(float("nan"), 0.0, float("inf")).to_dict() == {"value": None, "low": 0.0, "high": None}


@pytest.mark.parametrize("method_name", ["to_pandas", "to_polars"])
def test_tables_convert_with_flat_columns(simulated_audit, method_name):
    groups = simulated_audit.fairness["balance_group"].groups
    frame = getattr(groups, method_name)()
    assert list(frame.columns)[:8] == ["name", "tp", "fn", "fp", "tn", "recall", "recall_low", "recall_high"]
    assert list(frame["recall_low"]) == [group.recall.low for group in groups]
    assert list(getattr(simulated_audit.findings, method_name)()["code"]) == [
        finding.code for finding in simulated_audit.findings
    ]
