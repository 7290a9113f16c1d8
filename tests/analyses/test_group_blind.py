import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from improvements import check_saved_interval_coverage, compute_gate_values, generate_proxy_rows
from lightgbm import LGBMClassifier
from pytest import approx
from sklearn.linear_model import LogisticRegression

import faircatch

OPTIONS = {"label": "y", "groups": ["g"]}
INPUTS = ["signal", "tell0", "tell1", "tell2"]


def get_group_blind_remedy(result):
    return next(remedy for remedy in result.remedies if remedy.name == "group-blind")


@pytest.fixture(scope="module")
def rows():
    return generate_proxy_rows(np.random.default_rng(0))


@pytest.fixture(scope="module")
def holdout_rows():
    return generate_proxy_rows(np.random.default_rng(1), 150_000)


def score_with_saved_model(output_directory, rows):
    return faircatch.load_model(output_directory / "model").score(rows.drop(columns=["g", "y"])).to_pandas()


@pytest.mark.parametrize("scale", ["probability", "points"])
def test_external_scores_are_adjusted_and_saved(rows, holdout_rows, scale, tmp_path):
    if scale == "points":
        rows, holdout_rows = (frame.assign(s=500 + 100 * frame.signal) for frame in (rows, holdout_rows))
    result = faircatch.audit(rows, score="s", remedy="group-blind", out=tmp_path, **OPTIONS)
    remedy = get_group_blind_remedy(result)
    (chosen,) = [point for point in result.frontier if point.chosen]
    assert (remedy.outcome, remedy.alerts) == ("helps", result.model.alerts)
    assert chosen.false_alarm_ratio == approx(remedy.fairness["g"].checks.false_alarm_ratio.value)
    assert result.frontier[0].recall == approx(result.model.recall.value)
    assert result.frontier[0].recall - chosen.recall <= 0.02
    assert "fitted with knowledge of the groups" in remedy.notes[0] and "What a group-blind" in result.to_html()
    (degraded_group,) = (group.name for group in remedy.changes["g"].groups if group.recall_change.high < 0)
    assert f"where g is {degraded_group}, frauds caught fall from" in result.summary.next_steps[0]
    alerts = score_with_saved_model(tmp_path, holdout_rows).alert
    assert (
        compute_gate_values(holdout_rows, alerts)["false_alarm_ratio"]
        > 0.7
        > 0.4
        > result.frontier[0].false_alarm_ratio
    )
    assert alerts.mean() == approx(result.model.alert_rate.value, rel=0.1)
    assert (
        faircatch.compare(holdout_rows, score="s", model=tmp_path / "model", **OPTIONS).comparison.outcome == "fairer"
    )


def test_remedy_narrows_recall_gap_across_many_groups():
    rows = generate_proxy_rows(np.random.default_rng(2), 90_000, group_count=9, lower_for="frauds")
    remedy = get_group_blind_remedy(
        faircatch.audit(rows, score="s", spec={"limits": {"gates": ["recall_gap"]}}, **OPTIONS)
    )
    assert (remedy.measure, remedy.worst_group) == ("recall", "0")
    assert remedy.fairness["g"].checks.recall_gap.value < 0.75 * remedy.before["g"].checks.recall_gap.value


def test_outcome_is_no_help_when_no_frontier_point_meets_limit(rows):
    rows_without_proxies = rows.assign(s=rows.s * np.where(rows.g == 0, 3, 1) / 3)[["g", "y", "s"]].assign(
        noise=rows.index % 2
    )
    remedy = get_group_blind_remedy(faircatch.audit(rows_without_proxies, score="s", **OPTIONS))
    assert (remedy.outcome, remedy.gain.value) == ("no-help", approx(0, abs=0.003))


def test_chosen_frontier_point_respects_zero_recall_loss(rows):
    baseline, *points = faircatch.audit(rows, score="s", spec={"limits": {"recall_loss": 0}}, **OPTIONS).frontier
    assert min(point.recall for point in points) < baseline.recall
    assert all(point.recall >= baseline.recall for point in points if point.chosen)


def test_frontier_does_not_overfit_noise_features():
    random = np.random.default_rng(0)
    rows = generate_proxy_rows(random, 4_000)[["g", "y", "s"]].join(
        pd.DataFrame(random.random((4_000, 40))).add_prefix("x")
    )
    baseline, *points = faircatch.audit(rows, score="s", **OPTIONS).frontier
    assert max(point.false_alarm_ratio for point in points) < baseline.false_alarm_ratio + 0.25


def test_score_adjustment_excludes_grouping_source_column(rows, tmp_path):
    rows_with_age = rows.assign(age=20 + 20 * rows.g + rows.index % 10).drop(columns="g")
    spec = {"groups": {"band": {"column": "age", "edges": [35, 55]}}}
    faircatch.audit(rows_with_age, label="y", spec=spec, score="s", remedy="group-blind", out=tmp_path)
    assert "age" not in faircatch.load_model(tmp_path / "model").features


def test_trained_model_is_saved_with_score_adjustment(rows, tmp_path):
    rows = rows.assign(y=rows.y | (rows.g == 0) & (rows.index % 15 == 0)).drop(columns="s")
    result = faircatch.audit(rows, remedy="group-blind", out=tmp_path, **OPTIONS)
    expected = json.loads((tmp_path / "model" / "manifest.json").read_text())["expected"]
    assert (
        expected["fairness"]["g"]["false_alarm_ratio"]["value"]
        == get_group_blind_remedy(result).fairness["g"].checks.false_alarm_ratio.value
    )
    # Held-out rows, few enough for the explanation to sample every fraud.
    rows = generate_proxy_rows(np.random.default_rng(1), 6_000)
    rows = rows.assign(y=rows.y | (rows.g == 0) & (rows.index % 15 == 0)).drop(columns="s")
    scored_rows = faircatch.load_model(tmp_path / "model").score(rows.drop(columns="g"), reasons=1).to_pandas()
    second_audit = faircatch.audit(rows, model=tmp_path / "model", remedies=False)
    assert second_audit.model.alerts == scored_rows.alert.sum() == scored_rows.reasons.notna().sum()
    is_fraud = scored_rows.y == 1
    gap_explanation = second_audit.explanation["g"]
    margins = np.log(scored_rows.score / (1 - scored_rows.score))[is_fraud].groupby(rows.g).mean()
    assert gap_explanation.margin_gap == approx(
        margins[int(gap_explanation.best_group)] - margins[int(gap_explanation.worst_group)], abs=0.02
    )


MODEL_FACTORIES = {
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=20, max_depth=3, enable_categorical=True),
    "lightgbm": lambda: LGBMClassifier(n_estimators=30, verbose=-1),
    "catboost": lambda: pytest.importorskip("catboost").CatBoostClassifier(
        n_estimators=30, verbose=0, cat_features=["kind"], allow_writing_files=False
    ),
}


def add_category_column(rows):
    """Return `rows` with a categorical `kind` and a higher fraud rate in group 0, which raises its false alarms."""
    extended_rows = rows.assign(
        y=rows.y | (rows.g == 0) & (rows.index % 12 == 0), kind=np.where(rows.tell0 > 1, "web", "app")
    )
    return extended_rows.astype({"kind": "category"}).drop(columns="s")


@pytest.mark.parametrize("library", MODEL_FACTORIES)
def test_external_model_is_embedded_in_saved_remedy(rows, holdout_rows, library, tmp_path):
    rows = add_category_column(rows)
    holdout_rows = add_category_column(holdout_rows[:60_000])
    inputs = [*INPUTS, "kind"]
    model = MODEL_FACTORIES[library]().fit(holdout_rows[inputs][:20_000], holdout_rows.y[:20_000])
    result = faircatch.audit(rows, model=model, remedy="group-blind", out=tmp_path, **OPTIONS)
    holdout_rows[20_000:].to_csv(tmp_path / "fresh.csv", index=False)
    assert "base_score" not in faircatch.load_model(tmp_path / "model").features
    assert score_with_saved_model(tmp_path, rows).alert.sum() == approx(result.model.alerts, rel=0.05)
    comparison = faircatch.compare(tmp_path / "fresh.csv", model=[model, tmp_path / "model"], **OPTIONS).comparison
    assert comparison.groupings["g"].false_alarm_ratio_change.low > 0
    if library == "lightgbm":
        uppercase_rows = rows.assign(kind=rows.kind.cat.rename_categories({"web": "WEB"}))
        summary = faircatch.load_model(tmp_path / "model").write_scores(uppercase_rows, tmp_path / "scored.csv")
        assert (summary.unseen, summary.missing) == ({"kind": (rows.kind == "web").sum()}, {})


def test_unsupported_model_type_requires_base_score_column(rows, tmp_path, caplog):
    rows = add_category_column(rows)
    model = LogisticRegression().fit(rows[INPUTS], rows.y)
    result = faircatch.audit(rows, model=model, remedy="group-blind", out=tmp_path, **OPTIONS)
    assert "give its scores as base_score" in caplog.text
    rows = rows.assign(base_score=model.predict_proba(rows[INPUTS])[:, 1])
    assert score_with_saved_model(tmp_path, rows).alert.sum() == approx(result.model.alerts, rel=0.05)
    with pytest.raises(faircatch.DataError, match="has missing values"):
        score_with_saved_model(tmp_path, rows.assign(base_score=rows.base_score.mask(rows.index == 5)))


def test_edited_score_adjustment_manifest_is_rejected(rows, tmp_path):
    faircatch.audit(rows, score="s", remedy="group-blind", out=tmp_path, **OPTIONS)
    manifest = json.loads((path := tmp_path / "model" / "manifest.json").read_text())
    manifest["tilt"]["inputs"].reverse()
    path.write_text(json.dumps(manifest))
    with pytest.raises(faircatch.ModelError, match="corrupt"):
        faircatch.load_model(tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize("trained", [False, True])
def test_saved_intervals_cover_holdout_metrics(trained):
    assert np.mean([check_saved_interval_coverage(seed, trained=trained) for seed in range(3)]) > 0.8


def test_remedy_meets_false_alarm_ratio_on_acs_income(real_data):
    rows = pd.read_parquet(real_data / "acs_income.parquet")
    remedy = get_group_blind_remedy(faircatch.audit(rows, label="PINCP", groups=["race"], alert_rate=0.05))
    assert remedy.helps and remedy.fairness["race"].checks.false_alarm_ratio.value >= 0.8
