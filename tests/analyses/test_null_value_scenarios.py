"""Null values bypass no check, count by their weight, and never remove a recorded decision."""

import numpy as np
import pandas as pd
import pytest
from missing_values import SCORE_OPTIONS, audit_rows, generate_scores

import faircatch

ROW_COUNT = 24_000


@pytest.fixture(scope="module")
def fair_rows():
    generator = np.random.default_rng(0)
    rows = generate_scores(generator, recall=(0.85, 0.85), false_alarm_rate=(0.2, 0.2), row_count=ROW_COUNT)
    return rows.assign(t=np.arange(ROW_COUNT) % 12 * 1.0, u=generator.random(ROW_COUNT))


def get_recall_check(result):
    return result.fairness["g"].checks.recall_gap


def test_null_scores_do_not_bypass_latest_period(fair_rows):
    is_null = (fair_rows.t == 11) & (fair_rows.g == "B") & (fair_rows.y == 1) & (fair_rows.u < 0.55)
    result = audit_rows(fair_rows.assign(s=fair_rows.s.mask(is_null)).drop(columns="u"), time="t", **SCORE_OPTIONS)
    assert (result.verdict, get_recall_check(result).obstacle) == ("inconclusive", "missing-output")
    assert "were not alerted, it surely fails in the latest period" in result.summary.headline


@pytest.mark.parametrize(("options", "phrase"), [({"time": "t"}, "latest period"), ({"within": "k"}, "where k is")])
def test_censored_labels_do_not_bypass_subset_checks(fair_rows, options, phrase):
    """B's excess false positives in the last period have no label."""
    rows = fair_rows.assign(k=np.where(fair_rows.t == 11, "last", "earlier"), d=(fair_rows.s > 0.5).astype(int))
    extra_rows = rows[(rows.t == 11) & (rows.g == "B")].head(170).assign(y=np.nan, d=1)
    result = audit_rows(pd.concat([rows, extra_rows] * 2).drop(columns=["s", "u"]), decision="d", **options)
    assert (result.verdict, result.fairness["g"].checks.false_alarm_ratio.obstacle) == ("inconclusive", "censored")
    assert phrase in result.summary.headline


def test_null_labels_do_not_bypass_latest_period(fair_rows):
    """Most of B's alerts in the last period have no label, at random."""
    is_selected = (fair_rows.t == 11) & (fair_rows.g == "B") & (fair_rows.s > 0.5)
    rows = fair_rows.assign(y=fair_rows.y.mask(fair_rows.u < np.where(is_selected, 0.92, 0.2)))
    result = audit_rows(pd.concat([rows.drop(columns="u")] * 2), time="t", **SCORE_OPTIONS)
    assert result.verdict == "inconclusive"
    assert "no label are legitimate, it surely fails in the latest period" in result.summary.headline


def test_null_scores_do_not_bypass_nearby_thresholds():
    """B's null-score frauds are offset at the default budget by an excess of scores just above its threshold."""
    frauds = {"A": {0.9: 2_160, 0.6: 240, 0.1: 600}, "B": {0.9: 1_700, 0.6: 595, 0.1: 405, np.nan: 300}}
    legitimate = {0.9: 210, 0.6: 293, 0.1: 3_000}
    cells = [
        (group, label, score, count)
        for group in "AB"
        for label, counts in ((1, frauds[group]), (0, legitimate))
        for score, count in counts.items()
    ]
    rows = pd.DataFrame(cells, columns=["g", "y", "s", "row_count"])
    rows = rows.loc[rows.index.repeat(rows.pop("row_count"))]
    result = audit_rows(rows, score="s", spec={"limits": {"gates": ["recall_gap"]}})
    assert result.verdict == "inconclusive"
    assert "were not alerted, no operating point was given, and it fails at" in result.summary.headline


def test_fair_model_passes_with_few_null_values_and_every_check(fair_rows):
    generator = np.random.default_rng(1)
    rows = fair_rows.assign(w=generator.integers(1, 4, ROW_COUNT), k=generator.choice(["x", "y"], ROW_COUNT))
    rows = rows.assign(**{name: rows[name].mask(generator.random(ROW_COUNT) < 0.004) for name in "gsyt"})
    result = audit_rows(rows.drop(columns="u"), time="t", as_of=11, within="k", weight="w", **SCORE_OPTIONS)
    assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("values", "obstacle"),
    [
        ({"g": None, "w": 100.0}, "missing-group"),
        ({"t": np.nan, "w": 100.0}, "missing-time"),
        ({"g": "C", "s": np.nan, "w": 500.0}, "missing-output"),
    ],
)
def test_tolerance_counts_weights(fair_rows, values, obstacle):
    missed_fraud = pd.DataFrame([{"g": "B", "y": 1.0, "s": 0.1, "t": 1.0} | values])
    rows = pd.concat([fair_rows.drop(columns="u").assign(w=1.0), missed_fraud])
    result = audit_rows(rows, weight="w", time="t", as_of=11, **SCORE_OPTIONS)
    assert (result.verdict, get_recall_check(result).obstacle) == ("inconclusive", obstacle)


@pytest.fixture(scope="module")
def rule_rows(fair_rows):
    """A rule alerts on 15% of B's legitimate rows, which have no score."""
    rows = fair_rows.head(8_000)
    is_rule = (rows.g == "B") & (rows.y == 0) & (rows.u < 0.15)
    return rows.assign(d=((rows.s > 0.5) | is_rule).astype(int), s=rows.s.mask(is_rule)).drop(columns="u")


@pytest.mark.parametrize("null_query", ["s != s", "g == 'B'", "y == 1"])
def test_decision_with_null_score_counts_in_verdict(rule_rows, null_query):
    rows = rule_rows.assign(s=rule_rows.s.mask(rule_rows.eval(null_query)))
    result = audit_rows(rows, decision="d", score="s", remedies=True)
    assert result.verdict == "fail"
    assert result.fairness == audit_rows(rows.drop(columns="s"), decision="d").fairness
    assert not result.data.left_out
    assert all(remedy.alerts >= rows.d[rows.s.isna()].sum() for remedy in result.remedies)


def test_ranking_measures_omit_null_scores_and_say_so(rule_rows):
    result = audit_rows(rule_rows, decision="d", score="s")
    assert result.model.roc_auc == audit_rows(rule_rows.dropna(), decision="d", score="s").model.roc_auc
    assert f"includes the {rule_rows.s.isna().sum()} rows with a decision and no score" in result.summary.about


def test_monitor_counts_decision_with_null_score(rule_rows):
    options = {"label": "y", "groups": "g", "time": "t", "since": 8, "period": 1, "decision": "d", "threads": 1}
    result = faircatch.monitor(rule_rows, score="s", **options)
    assert result.monitoring.reference == faircatch.monitor(rule_rows, **options).monitoring.reference
