"""Version 2 of result.json and of the saved model, as release 0.2.0 wrote them with XGBoost 3.2 and LightGBM 4.7."""

import json

import jsonschema
import pandas as pd
import pytest
from tables import FIXTURES, assert_fields_preserved

import faircatch

MODEL_DIRECTORY = FIXTURES / "model-v2"
MODEL_NAMES = [
    "plain",
    "thresholds",
    "group-blind",
    "group-blind-column",
    "group-blind-lightgbm",
    "group-blind-xgboost",
]


@pytest.mark.parametrize("command", ["audit", "compare", "monitor"])
def test_version_2_result_loads_every_field_and_renders(command):
    path = FIXTURES / "result-v2" / f"{command}.json"
    stored = json.loads(path.read_bytes())
    result = faircatch.load_result(path)

    assert (stored["schema_version"], stored["command"]) == (2, command)
    assert_fields_preserved(result.to_dict(), stored)
    jsonschema.validate(stored, faircatch.result_schema())
    assert "</html>" in result.to_html()
    assert stored["summary"]["headline"].split()[0] in result.to_markdown()
    assert "<testsuites" in result.to_junit()
    assert result.metrics()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_version_2_model_gives_released_scores_and_alerts(name):
    expected = pd.read_csv(MODEL_DIRECTORY / "expected.csv")
    scored = faircatch.load_model(MODEL_DIRECTORY / name).score(MODEL_DIRECTORY / "rows.csv")

    assert scored["score"].to_pylist() == pytest.approx(expected[f"{name}.score"].tolist(), rel=1e-5)
    assert scored["alert"].to_pylist() == expected[f"{name}.alert"].tolist()
    assert 0 < sum(scored["alert"].to_pylist()) < scored.num_rows


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_version_2_model_keeps_every_manifest_field(name):
    stored = json.loads((MODEL_DIRECTORY / name / "manifest.json").read_bytes())
    rewritten = json.loads(faircatch.load_model(MODEL_DIRECTORY / name).saved.serialize_files()["manifest.json"])

    assert stored["format_version"] == 2
    # These depend on the versions of faircatch and XGBoost that write the files.
    for key in ("format_version", "faircatch_version", "booster_sha256", "inputs_sha256"):
        del stored[key]
    if stored.get("tilt", {}).get("base") == "trained":
        del stored["tilt"]["base_model"]
    assert_fields_preserved(rewritten, stored)
