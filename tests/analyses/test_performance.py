import numpy as np
import pyarrow as pa
import pytest
from planted import audit_scores, generate_score_gap_rows, get_finding_codes
from pytest import approx


@pytest.fixture(scope="module", params=[(1, 12), (4, 12), (4, 2)], ids=["plain", "weighted", "tied"])
def scored_audit(request):
    weight, decimals = request.param
    rows = generate_score_gap_rows(0, "both", 6_000).to_pandas()
    rows = rows.assign(s=rows.s.round(decimals), t=np.arange(6_000) // 50, amount=np.arange(6_000) / 4)
    result = audit_scores(rows, legit_weight=weight, remedies=False, spec={"data": {"time": "t", "amount": "amount"}})
    return rows.assign(w=np.where(rows.y, 1, weight), alert=rows.s >= result.model.threshold), result


def test_default_alert_budget_equals_fraud_count(scored_audit):
    rows, result = scored_audit
    assert rows.w[rows.s > result.model.threshold].sum() < rows.y.sum() <= rows.w[rows.alert].sum()
    assert result.model.weighted_alerts == rows.w[rows.alert].sum()


def test_money_missed_matches_false_negative_amounts(scored_audit):
    rows, result = scored_audit
    missed_amounts = rows[(rows.y == 1) & ~rows.alert].groupby("g").amount
    for group in result.fairness["g"].groups:
        assert group.money_missed == approx(
            missed_amounts.sum()[group.name], abs=missed_amounts.max()[group.name] * 2 / 3
        )


def select_compared_rates(rates, check):
    """Return the `rates` of the two sides that a failed `check` names, and otherwise all of them."""
    if check.verdict != "fail":
        return rates
    return np.array(
        [rates[check.worst_group], rates[check.best_group] if check.best_group else check.pooled_rate.value]
    )


def test_operating_points_match_direct_computation(scored_audit):
    rows, result = scored_audit
    assert [point.threshold for point in result.operating_points if point.chosen] == [result.model.threshold]
    assert np.all(np.diff([point.alerts for point in result.operating_points]) > 0)
    for point in result.operating_points:
        is_alert = rows.s >= point.threshold
        recalls, false_alarm_rates = (is_alert[rows.y == label].groupby(rows.g).mean() for label in (1, 0))
        assert (point.alerts, point.frauds_caught) == (is_alert.sum(), rows.y[is_alert].sum())
        assert point.budget == approx(rows.w[is_alert].sum() / rows.w[rows.alert].sum())
        gaps = point.gaps["g"]
        assert gaps.lowest_recall == approx(recalls.min())
        assert gaps.recall_gap.value == approx(np.ptp(select_compared_rates(recalls, gaps.recall_gap)))
        false_alarm_rates = select_compared_rates(false_alarm_rates, gaps.false_alarm_ratio)
        assert gaps.false_alarm_ratio.value == (
            approx(false_alarm_rates.min() / false_alarm_rates.max()) if false_alarm_rates.max() else None
        )


def test_calibration_bins_match_direct_computation(scored_audit):
    rows, result = scored_audit
    assert sum(band.rows for band in result.calibration["g"]) == len(rows)
    for band in result.calibration["g"]:
        subset = rows[(rows.g == band.group) & (rows.s >= band.score_from) & (rows.s < band.score_to)]
        assert (band.rows, band.frauds) == (len(subset), subset.y.sum())
        if len(subset) > 2 and (subset.s > 0).any():
            max_error = subset.s.max() * subset.w.max() / subset.w.sum() * 2 / 3
            assert band.mean_score == approx(np.average(subset.s, weights=subset.w), abs=max_error)
        else:
            assert band.mean_score == (0 if len(subset) >= 10 else None)
        assert band.fraud_rate.value == approx(np.average(subset.y, weights=subset.w))


def test_period_metrics_match_direct_computation(scored_audit):
    rows, result = scored_audit
    assert (len(result.periods), sum(period.rows for period in result.periods)) == (12, len(rows))
    for period in result.periods:
        subset = rows[rows.t.between(int(period.start), int(period.end))]
        assert (period.rows, period.frauds) == (len(subset), subset.y.sum())
        assert period.fraud_rate.value == approx(np.average(subset.y, weights=subset.w))
        assert period.recall.value == approx(subset.alert[subset.y == 1].mean())


@pytest.mark.parametrize(
    ("point", "true_positives", "false_alarms"),
    [
        ({"false_alarm_rate": 0}, 1, 0),
        ({"false_alarm_rate": 0.25}, 2, 1),
        ({"false_alarm_rate": 0.5}, 3, 3),
        ({"false_alarm_rate": 1}, 4, 4),
        ({"alert_rate": 0}, 0, 0),
        ({"alert_rate": 0.3}, 1, 1),
        ({"alert_rate": 0.5}, 3, 3),
        ({"alert_rate": 0.25, "legit_weight": 2}, 1, 1),
    ],
)
def test_threshold_handles_alert_budgets_and_tied_scores(point, true_positives, false_alarms):
    table = pa.table({"s": [9, 8, 7, 5, 5, 5, 2, 1], "y": [1, 0, 1, 1, 0, 0, 0, 1], "g": list("abababab")})
    model = audit_scores(table, **point).model
    assert (model.tp, model.fp) == (true_positives, false_alarms)


def test_log_loss_above_base_rate_is_reported_as_weak():
    is_fraud = np.arange(2_000) < 20
    result = audit_scores(pa.table({"s": np.where(is_fraud, 0.9, 0.1), "y": is_fraud, "g": ["a", "b"] * 1_000}))
    assert result.model.base_rate_log_loss < result.model.log_loss < 0.4
    assert [benchmark.measure for benchmark in result.model.marks if not benchmark.met] == ["log_loss"]
    assert ("weak-performance", "model") in get_finding_codes(result)
