"""A group-blind model over a column of scores rejects scores on another scale."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from tables import FIXTURES

import faircatch
from faircatch.models.serialization import _compute_inputs_checksum

ROLES = {"label": "is_fraud", "groups": ["region"]}
SCALES = {
    "probability": expit,
    "percent": lambda log_odds: (100 * expit(log_odds)).round(2),
    "permille": lambda log_odds: (1_000 * expit(log_odds)).round(),
    "log_odds": lambda log_odds: log_odds,
}


def build_rows(scale, seed=1, row_count=3_000):
    """Return rows whose `risk`, on `scale`, is too low in North."""
    generator = np.random.default_rng(seed)
    is_north = generator.random(row_count) < 0.4
    is_fraud = generator.random(row_count) < 0.15
    return pd.DataFrame(
        {
            "region": np.where(is_north, "North", "South"),
            "tenure": generator.normal(2 * is_north),
            "risk": SCALES[scale](generator.normal(-2.5 + 4 * is_fraud - 1.5 * is_north)),
            "is_fraud": is_fraud,
        }
    )


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    """Saved model directories by scale and format version. Version 2 is the same model without `score_range`."""
    directories = {}
    for scale in SCALES:
        output_directory = tmp_path_factory.mktemp(scale)
        faircatch.audit(build_rows(scale, seed=0), **ROLES, score="risk", remedy="group-blind", out=output_directory)
        directories[scale, 3] = output_directory / "model"
        directories[scale, 2] = directories[scale, 3].copy(output_directory / "version_2")
        manifest = json.loads((directories[scale, 2] / "manifest.json").read_text())
        del manifest["score_range"]
        manifest |= {"format_version": 2, "inputs_sha256": _compute_inputs_checksum(manifest)}
        (directories[scale, 2] / "manifest.json").write_text(json.dumps(manifest))
    return directories


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fitted_scale", SCALES)
def test_score_accepts_only_the_fitted_scale(model_directories, fitted_scale, version):
    model = faircatch.load_model(model_directories[fitted_scale, version])
    alerts = model.score(build_rows(fitted_scale))["alert"].to_numpy()
    assert alerts.mean() == pytest.approx(0.15, abs=0.03)
    for scale in SCALES.keys() - {fitted_scale}:
        with pytest.raises(faircatch.DataError, match="risk is not on the scale"):
            model.score(build_rows(scale))


@pytest.mark.parametrize("scale", SCALES)
def test_small_batches_and_one_extreme_row_are_scored(model_directories, scale):
    model = faircatch.load_model(model_directories[scale, 3])
    rows = build_rows(scale)
    with_outlier = rows[:20].assign(risk=rows.risk[:20].mask(rows.index[:20] == 0, 1e6))
    lowest_rows = rows.nsmallest(5, "risk")
    for batch in (
        rows[:1],
        lowest_rows,
        rows.nlargest(50, "risk"),
        rows[~rows.is_fraud],
        rows.assign(risk=0),
        with_outlier,
    ):
        assert model.score(batch).num_rows == len(batch)


def test_every_command_rejects_percentages(cli, model_directories, tmp_path):
    build_rows("percent").assign(day=np.arange(3_000) // 30).to_csv(path := tmp_path / "percent.csv", index=False)
    model = model_directories["probability", 3]
    for arguments in (
        ["score", model, path, "--write", tmp_path / "scored.csv"],
        ["audit", path, "--model", model],
        ["compare", path, "--score", "risk", "--model", model, "--label", "is_fraud", "--group", "region"],
        ["monitor", path, "--model", model, "--time", "day", "--since", "60", "--period", "5"],
    ):
        run = cli(*arguments)
        assert run.code not in (0, 1)
        assert "fitted on probabilities" in " ".join(run.err.split())
    assert not (tmp_path / "scored.csv").exists()


def test_released_model_rejects_percentages():
    rows = pd.read_csv(FIXTURES / "model-v2" / "rows.csv")
    with pytest.raises(faircatch.DataError, match="fitted on probabilities"):
        faircatch.load_model(FIXTURES / "model-v2" / "group-blind-column").score(rows.assign(risk=100 * rows.risk))
