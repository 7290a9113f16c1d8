"""Saving a model, loading it, and scoring or auditing new rows with it."""

import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xgboost
from scipy.special import expit
from tables import FIXTURES, assert_fields_preserved

import faircatch
from faircatch.spec.loading import load_spec
from faircatch.utils.formatting import format_percent

VERSION_1_DIRECTORY = FIXTURES / "model-v1"

# `years` is a copy of the grouping, so it is a feature only if it is listed.
AGE_OPTIONS = {"label": "y", "groups": ["age"], "spec": {"features": {"x": {}, "z": {}, "kind": {}, "years": {}}}}


def build_rows(row_count, seed=0):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame({"x": generator.normal(size=row_count), "z": generator.normal(size=row_count)})
    table["kind"] = generator.choice(["A", "B", "C"], row_count)
    table["age"] = generator.integers(18, 80, row_count)
    log_odds = 2.5 * table.x - table.z + 2 * (table.kind == "C") - 4 - 2.5 * (table.age <= 38)
    return table.assign(y=(generator.random(row_count) < expit(log_odds)).astype(int), years=table.age)


@pytest.fixture(scope="module")
def saved_audit(tmp_path_factory):
    """The audit result, and the directory of the model that it saved."""
    output_directory = tmp_path_factory.mktemp("saved")
    return faircatch.audit(build_rows(20_000), out=output_directory, **AGE_OPTIONS), output_directory / "model"


@pytest.fixture
def model(saved_audit):
    return faircatch.load_model(saved_audit[1])


def compute_scores(model, data, **options):
    return model.score(data, **options)["score"].to_pylist()


def test_version_1_model_gives_released_scores_and_alerts():
    rows = pd.DataFrame({"x": [2.0, -1.0, None], "z": [0.0, 1.0, 0.5], "kind": ["C", "a", "B"], "years": [50, 20, 30]})
    scored = faircatch.load_model(VERSION_1_DIRECTORY).score(rows)
    assert scored["score"].to_pylist() == pytest.approx([0.8030862, 0.0968986, 0.4292257], rel=1e-5)
    assert scored["alert"].to_pylist() == [1, 0, 1]


def test_version_1_model_keeps_every_manifest_field():
    stored = json.loads((VERSION_1_DIRECTORY / "manifest.json").read_text())
    files = faircatch.load_model(VERSION_1_DIRECTORY).saved.serialize_files()
    rewritten = json.loads(files["manifest.json"])
    assert rewritten["hashed_categories"]["kind"]["entries"] == stored["spec"]["features"]["kind"].pop("categories")
    # These depend on the versions of faircatch and XGBoost that write the files.
    for key in ("format_version", "faircatch_version", "booster_sha256"):
        del stored[key]
    assert_fields_preserved(rewritten, stored)
    trees = (
        json.loads(content)["learner"]["gradient_booster"]
        for content in (files["booster.json"], (VERSION_1_DIRECTORY / "booster.json").read_text())
    )
    assert_fields_preserved(*trees)


def test_saved_booster_is_usable_with_xgboost_alone(saved_audit, model):
    result, model_directory = saved_audit
    manifest = json.loads((model_directory / "manifest.json").read_text())
    assert sorted(path.name for path in model_directory.iterdir()) == ["booster.json", "manifest.json"]
    assert manifest["threshold"] == result.model.threshold
    assert manifest["spec"]["groups"]["age"]["edges"] == [38, 59]
    rows = build_rows(50, seed=1)
    x = rows.assign(kind=rows.kind.map({"A": 0, "B": 1, "C": 2}))[manifest["features"]].to_numpy(float)
    margins = xgboost.Booster(model_file=model_directory / "booster.json").inplace_predict(x, predict_type="margin")
    assert compute_scores(model, rows) == pytest.approx(expit(margins + manifest["log_odds_correction"]), rel=1e-6)


def test_scores_are_independent_of_column_order_file_format_and_label(model, tmp_path):
    rows = build_rows(300_000, seed=1).drop(columns=["y", "age"])
    expected = compute_scores(model, rows)
    rows[rows.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    rows.to_parquet(tmp_path / "new.parquet")
    assert compute_scores(model, tmp_path / "new.csv") == expected
    assert model.write_scores(tmp_path / "new.parquet", tmp_path / "scored.parquet").rows == len(rows)
    written = pq.read_table(tmp_path / "scored.parquet")
    assert written.column_names == [*rows.columns, "score", "alert"]
    assert written["x"].to_pylist() == rows.x.tolist()
    assert written["score"].to_pylist() == expected


def test_alert_rate_on_new_rows_matches_audited_rate(saved_audit, model):
    alerts = model.score(build_rows(50_000, seed=2))["alert"].to_numpy()
    assert alerts.mean() == pytest.approx(saved_audit[0].model.alert_rate.value, rel=0.1)


def test_known_category_keeps_code_and_unseen_category_is_missing(cli, saved_audit, model, tmp_path):
    rows = build_rows(400, seed=1)
    is_kind_c = rows.kind == "C"
    assert compute_scores(model, rows[is_kind_c]) == list(np.array(compute_scores(model, rows))[is_kind_c])
    assert compute_scores(model, rows.assign(kind="D")) == compute_scores(model, rows.assign(kind=None))
    rows.assign(kind="D").to_csv(tmp_path / "new.csv", index=False)
    run = cli("score", saved_audit[1], tmp_path / "new.csv", "--write", tmp_path / "scored.csv", "--json")
    alert_count = pd.read_csv(tmp_path / "scored.csv").alert.sum()
    assert run.json == {
        "rows": 400,
        "unseen": {"kind": 400},
        "missing": {},
        "in_unlisted_group": 0,
        "alerts": alert_count,
    }
    assert "unseen" in run.err


def test_score_command_prints_actual_and_audited_alert_rates(cli, saved_audit, tmp_path):
    build_rows(400).assign(x=50).to_csv(tmp_path / "new.csv", index=False)
    run = cli("score", saved_audit[1], tmp_path / "new.csv", "--write", tmp_path / "scored.csv")
    alerts = pd.read_csv(tmp_path / "scored.csv").alert
    expected_rate = saved_audit[0].model.alerts / 20_000
    assert (
        f"with {alerts.sum()} alerts ({format_percent(alerts.mean())}; its audit had {format_percent(expected_rate)})"
        in run.out
    )


def test_scoring_preserves_duration_columns(model, tmp_path):
    rows = build_rows(3).assign(wait=pd.to_timedelta(["400 days 1.5s", None, "-2h"]).as_unit("ns"))
    rows.to_parquet(tmp_path / "rows.parquet")
    for data in (rows, tmp_path / "rows.parquet"):
        model.write_scores(data, tmp_path / "scored.parquet")
        for scored in (model.score(data).to_pandas(), pd.read_parquet(tmp_path / "scored.parquet")):
            pd.testing.assert_series_equal(scored.wait.dt.as_unit("ns"), rows.wait)


def test_scoring_preserves_nullable_int64_columns(model, tmp_path):
    rows = build_rows(3).assign(card=pd.array([2**62 + 1, None, 7], "Int64"))
    model.write_scores(rows, tmp_path / "scored.parquet")
    for scored in (model.score(rows).to_pandas(), pd.read_parquet(tmp_path / "scored.parquet")):
        pd.testing.assert_frame_equal(scored[["card", "age"]], rows[["card", "age"]])


def test_compare_reports_when_saved_threshold_differs(saved_audit):
    def run_comparison(**budget):
        options = {"label": "y", "groups": ["age"], "score": "x", "model": saved_audit[1]}
        result = faircatch.compare(rows, **options, **budget)
        return result.comparison, [finding.action for finding in result.findings if finding.code == "other-threshold"]

    rows = build_rows(4_000, seed=5)
    saved_alert_count = sum(faircatch.load_model(saved_audit[1]).score(rows)["alert"].to_pylist())
    assert run_comparison(alert_rate=saved_alert_count / 4_000)[1] == []
    comparison, (action,) = run_comparison(alert_rate=0.02)
    assert f"from {comparison.challenger.model.threshold:.6g}" in action
    assert f"flags {saved_alert_count} rows, not {comparison.challenger.model.alerts}" in action


def test_csv_output_preserves_cells_and_escapes_formulas(model, tmp_path):
    (tmp_path / "new.csv").write_text("ref,x,z,kind,years\n007,1,-0.50,A,30\n=1+1,2,0,B,40\n")
    model.write_scores(tmp_path / "new.csv", tmp_path / "scored.csv")
    lines = (tmp_path / "scored.csv").read_text().splitlines()
    assert [line.rsplit(",", 2)[0] for line in lines[1:]] == ["007,1,-0.50,A,30", "'=1+1,2,0,B,40"]


def test_late_formatted_number_is_parsed_and_invalid_number_keeps_previous_output(model, tmp_path):
    input_path = tmp_path / "new.csv"
    output_path = tmp_path / "scored.parquet"
    valid_text = "x,z,kind,years\n" + "0.5,1,A,30\n" * 5_000
    input_path.write_text(valid_text + '"1,234.5",1,A,30\r\n')
    model.write_scores(input_path, output_path)
    input_path.write_text(valid_text + "twelve,1,A,30\n")
    with pytest.raises(faircatch.DataError, match="twelve"):
        model.write_scores(input_path, output_path)
    assert pq.read_table(output_path)["x"][-1].as_py() == 1234.5


def test_only_alerts_have_reasons(model):
    scored = model.score(build_rows(500, seed=1), reasons=2).to_pandas()
    assert scored.reasons.notna().tolist() == (scored.alert == 1).tolist()
    assert scored[scored.alert == 1].reasons.str.contains("x (+", regex=False).mean() > 0.8


def test_existing_score_column_requires_prefix(model):
    rows = build_rows(5).assign(score=7)
    with pytest.raises(faircatch.DataError, match="--prefix"):
        model.score(rows)
    assert model.score(rows, prefix="new_").column_names[-3:] == ["score", "new_score", "new_alert"]


def test_audit_of_saved_model_uses_its_threshold_and_bin_edges(saved_audit, model):
    result, model_directory = saved_audit
    new_rows = build_rows(10_000, seed=3).query("age < 70")
    new_result = faircatch.audit(
        new_rows, model=model_directory, spec={"operating_point": {"threshold": 0.9}}, remedies=False
    )
    assert (new_result.model.origin, new_result.model.threshold) == ("supplied", result.model.threshold)
    assert new_result.model.alerts == model.score(new_rows)["alert"].to_numpy().sum()
    assert [group.name for group in new_result.fairness["age"].groups] == ["≤ 38", "> 38 to 59", "> 59"]
    assert "learnt from these same rows" in new_result.summary.about
    assert faircatch.audit(new_rows, model=model, threshold=0.9, remedies=False).model.threshold == 0.9


@pytest.mark.parametrize("remedy", ["thresholds", "reweight", "drop-features"])
def test_remedy_option_saves_remediated_model(saved_audit, model, tmp_path, remedy):
    result = faircatch.audit(build_rows(20_000), **AGE_OPTIONS, remedy=remedy, out=tmp_path)
    assert result.fairness == saved_audit[0].fairness
    new_rows = build_rows(60_000, seed=4)
    baseline, remediated = (
        fraud_model.score(new_rows).to_pandas() for fraud_model in (model, faircatch.load_model(tmp_path / "model"))
    )
    is_low_age_fraud = (new_rows.age <= 38) & (new_rows.y == 1)
    assert remediated.alert.sum() == pytest.approx(baseline.alert.sum(), rel=0.1)
    assert remediated.alert[is_low_age_fraud].mean() > baseline.alert[is_low_age_fraud].mean() + 0.05
    assert faircatch.audit(new_rows, model=tmp_path / "model", remedies=False).model.alerts == remediated.alert.sum()


def test_unknown_remedy_error_lists_evaluated_remedies():
    with pytest.raises(faircatch.SpecError, match="Tried: reweight, drop-features, group-blind and thresholds"):
        faircatch.audit(build_rows(5_000), **AGE_OPTIONS, remedy="magic")


@pytest.mark.parametrize(
    ("file_name", "edit_text", "message"),
    [
        ("manifest.json", lambda text: text.replace('"format_version": 1', '"format_version": 99'), "newer format"),
        ("manifest.json", lambda text: text[:100], "corrupt"),
        ("manifest.json", lambda text: text.replace('"threshold":', '"thresh":'), "corrupt"),
        ("manifest.json", lambda text: "[]", "corrupt"),
        ("booster.json", lambda text: text.replace("1", "2", 40), "checksum"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(tmp_path, file_name, edit_text, message):
    model_directory = shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "model")
    (model_directory / file_name).write_text(edit_text((model_directory / file_name).read_text()))
    with pytest.raises(faircatch.ModelError, match=message):
        faircatch.load_model(model_directory)


def test_version_1_spec_loads_every_field():
    path = VERSION_1_DIRECTORY.with_name("spec-v1.toml")
    expected = tomllib.loads(path.read_text())
    expected["limits"] |= {"money_recall_gap": 0.1, "victims_protected_gap": 0.1, "customers_disturbed_ratio": 0.8}
    expected["limits"]["recall_ratio"] = 0.8
    assert load_spec(path).to_dict() == expected


def test_overridden_group_thresholds_and_unlisted_groups_are_reported(tmp_path):
    faircatch.audit(build_rows(20_000), **AGE_OPTIONS, remedy="thresholds", out=tmp_path)
    new_rows = build_rows(3_000, seed=1)
    overridden = faircatch.audit(new_rows, model=tmp_path / "model", alert_rate=0.1, remedies=False).model
    assert "in place of the saved per-group thresholds" in overridden.operating_point
    rows_with_missing_age = new_rows.assign(age=new_rows.age.mask(new_rows.index < 40))
    summary = faircatch.load_model(tmp_path / "model").write_scores(rows_with_missing_age, tmp_path / "scored.parquet")
    assert summary.in_unlisted_group == 40
    assert pq.read_schema(tmp_path / "scored.parquet").names[-2:] == ["score", "alert"]


@pytest.mark.parametrize("saved_where", [None, "t >= 0"])
def test_audit_of_saved_window_model_requires_history(tmp_path, saved_where):
    rows = build_rows(3_000).assign(t=range(3_000))
    window_feature = {"sql": "avg(x) OVER (PARTITION BY kind ORDER BY t RANGE BETWEEN 9 PRECEDING AND 1 PRECEDING)"}
    spec = {"features": {"x": {}, "recent": window_feature}}
    faircatch.audit(rows[:2_000], spec=spec, label="y", groups=["age"], where=saved_where, out=tmp_path)
    with pytest.raises(faircatch.SpecError, match="--history"):
        faircatch.audit(rows[2_000:], model=tmp_path / "model")
    result_with_history = faircatch.audit(rows[2_000:], model=tmp_path / "model", history=rows[:2_000])
    assert result_with_history.fairness == faircatch.audit(rows, model=tmp_path / "model", where="t >= 2000").fairness
