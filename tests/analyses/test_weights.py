import designs
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score
from statsmodels.regression.linear_model import WLS

import faircatch


def generate_population(seed, row_count=20_000):
    random = np.random.default_rng(seed)
    group = random.integers(0, 2, row_count)
    x = random.normal(size=row_count)
    is_fraud = random.random(row_count) < expit(2 * x - 3 - 0.5 * group)
    score = expit(2 * x - 3 + random.normal(size=row_count) - 0.5 * group)
    amount = random.lognormal(4, 1, row_count).round(2)
    return pd.DataFrame({"g": group, "x": x, "amount": amount, "y": is_fraud.astype(int), "s": score})


def draw_stratified_sample(rows, seed):
    inclusion_probability = np.where(rows.s > 0.3, 0.6, np.where(rows.amount > 100, 0.3, 0.1))
    return designs.sample_with_weights(np.random.default_rng(seed), rows, inclusion_probability)


def run_audit(rows, **options):
    return faircatch.audit(rows, **{"label": "y", "groups": ["g"], "amount": "amount"} | options)


def extract_metric_sections(result):
    return {
        section: result.to_dict()[section]
        for section in ("proxies", "fairness", "model", "operating_points", "remedies")
    }


@pytest.mark.parametrize("options", [{"score": "s"}, {"exclude": ["s"]}], ids=["given", "trained"])
def test_unit_weights_match_unweighted_audit(options):
    rows = generate_population(0, 8_000)
    assert extract_metric_sections(run_audit(rows.assign(w=1), weight="w", **options)) == extract_metric_sections(
        run_audit(rows, **options)
    )


def test_weight_column_matches_legit_weight():
    rows = generate_population(1)
    options = {"score": "s", "threshold": 0.3, "remedies": False}
    by_column = run_audit(rows.assign(w=np.where(rows.y, 1, 20)), weight="w", **options)
    by_scalar = run_audit(rows, legit_weight=20, **options)
    assert by_column.model.average_precision == pytest.approx(by_scalar.model.average_precision)
    for column_group, scalar_group in zip(by_column.fairness["g"].groups, by_scalar.fairness["g"].groups, strict=True):
        for rate in ("recall", "false_alarm_rate", "precision", "alert_rate"):
            assert getattr(column_group, rate).to_dict() == pytest.approx(getattr(scalar_group, rate).to_dict())


def test_weighted_metrics_match_scikit_learn():
    rows = draw_stratified_sample(generate_population(2, 200_000), 2)
    result = run_audit(rows, weight="w", score="s", threshold=0.2, remedies=False)
    assert result.model.roc_auc == pytest.approx(roc_auc_score(rows.y, rows.s, sample_weight=rows.w))
    assert result.model.average_precision == pytest.approx(
        average_precision_score(rows.y, rows.s, sample_weight=rows.w)
    )
    for group in result.fairness["g"].groups:
        frauds = rows[(rows.g == int(group.name)) & (rows.y == 1)]
        assert group.money_missed == pytest.approx((frauds.amount * frauds.w)[frauds.s < 0.2].sum(), rel=0.02)


def test_weighted_intervals_match_taylor_linearisation():
    rows = draw_stratified_sample(generate_population(3, 200_000), 3)
    for group in run_audit(rows, weight="w", score="s", threshold=0.2, remedies=False).fairness["g"].groups:
        for label, estimate in ((1, group.recall), (0, group.false_alarm_rate)):
            subset = rows[(rows.g == int(group.name)) & (rows.y == label)]
            # The sandwich variance of a weighted intercept is the linearised variance of a weighted mean.
            fit = WLS((subset.s >= 0.2).to_numpy(float), np.ones(len(subset)), subset.w).fit(cov_type="HC1")
            assert estimate.value == pytest.approx(fit.params[0])
            assert estimate.high - estimate.low == pytest.approx(np.ptp(fit.conf_int()), rel=0.05)


def test_stratified_sample_intervals_cover_population_values():
    assert np.mean([designs.check_weighted_coverage(seed) for seed in range(6)]) >= 0.9


def test_trained_model_is_population_calibrated_and_excludes_weight_column(tmp_path):
    population_rows = generate_population(4, 100_000).drop(columns="s")
    rows = designs.sample_with_weights(
        np.random.default_rng(4),
        population_rows,
        np.where(population_rows.y, np.where(population_rows.x > 1, 0.2, 1), 0.2),
    )
    result = run_audit(rows, weight="w", remedies=False)
    assert [feature.name for feature in result.features.used] == ["x", "amount"]
    result.save(tmp_path)
    scores = faircatch.load_model(tmp_path / "model").score(population_rows)["score"].to_numpy()
    for mask in (population_rows.x > 1, population_rows.x <= 1):
        assert scores[mask].mean() == pytest.approx(population_rows.y[mask].mean(), rel=0.1)
    with pytest.raises(faircatch.SpecError, match="weight"):
        run_audit(rows, weight="w", spec={"features": {"twice": {"sql": "2 * w"}}})


def test_missing_weights_are_counted_and_negative_weights_are_rejected():
    rows = generate_population(5, 2_000).assign(w=2.0)
    rows.loc[:2, "w"] = [np.nan, 0, 0]
    assert [
        (exclusion.reason, exclusion.rows) for exclusion in run_audit(rows, weight="w", score="s").data.left_out
    ] == [("no weight", 3)]
    with pytest.raises(faircatch.DataError, match="w: 2 weights below 0"):
        run_audit(rows.replace({"w": {0: -1}}), weight="w", score="s")
