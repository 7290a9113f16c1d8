from functools import partial

import duckdb
import numpy as np
import planted
import pyarrow as pa
import pytest
from loading import run_audit_stages
from pytest import approx
from scipy.stats import fisher_exact

import faircatch
from faircatch.analyses.blind_spots import find_blind_spots


def find_spots_for_recall(recall, row_count=6_000, copy_count=1, **options):
    """Return the blind spots of a table where `recall(x, z)` is the probability that a fraud is alerted."""
    random = np.random.default_rng(0)
    x = random.random(row_count)
    z = random.random(row_count)
    is_fraud = np.arange(row_count) % 3 > 0
    is_alert = random.random(row_count) < np.where(is_fraud, recall(x, z), 0)
    table = pa.table(
        {
            "g": random.choice(["a", "b"], row_count),
            "x": x,
            "z": z,
            "y": is_fraud,
            "d": is_alert,
            "entity_id": range(row_count),
        }
    )
    table = table.take(np.repeat(np.arange(row_count), copy_count))
    spec = {"features": {"x": {}, "z": {}}, "data": options}
    return faircatch.audit(table, label="y", groups=["g"], decision="d", spec=spec).blind_spots


def test_blind_spot_search_detects_planted_spot():
    spots_by_seed = [planted.detect_blind_spots(seed, planted=True) for seed in range(10)]
    assert sum(any(map(planted.is_planted_spot, spots)) for spots in spots_by_seed) >= 9
    assert sum(map(len, spots_by_seed)) <= 11


@pytest.mark.slow
def test_blind_spot_search_has_low_false_positive_rate():
    assert sum(bool(planted.detect_blind_spots(seed, planted=False)) for seed in range(20)) <= 2


def test_blind_spot_rule_reproduces_reported_counts_on_input():
    table = planted.generate_blind_spot_rows(0, planted=True)
    (spot,) = planted.audit_scores(table, threshold=0.5, spec={"data": {"amount": "amount"}}).blind_spots
    missed_filter = "FILTER (y = 1 AND s < 0.5)"
    counts = (
        duckdb.from_arrow(table)
        .filter(spot.rule)
        .aggregate(f"count(*), sum(y), count(*) {missed_filter}, sum(amount) {missed_filter}")
    )
    *row_counts, money_missed = counts.fetchall()[0]
    assert [spot.rows, spot.frauds, spot.errors] == row_counts
    assert spot.money_missed == approx(money_missed, rel=0.02)
    assert spot.rate.value == approx(1 - spot.errors / spot.frauds)


def test_rules_are_searched_in_one_split_and_confirmed_in_the_other():
    with run_audit_stages(planted.generate_blind_spot_rows(0, planted=True), score="s", threshold=0.5) as stages:
        search = partial(find_blind_spots, stages.evaluation.outcomes.table, stages.dataset, has_unknown_inputs=False)
        sample = stages.sample
        spots = search(sample)
        assert search(sample[sample.split_index == 0]) == spots
    spot = spots[0]
    columns = dict(zip((feature.name for feature in stages.dataset.features), sample.x.T, strict=True))
    matches_rule = (columns["channel"] == stages.features.encodings["channel"]["ussd"]) & (
        columns["age"] > float(spot.rule.split(">")[1])
    )
    is_held_out_fraud = sample.fraud & (sample.split_index == 1)
    counts = np.bincount(2 * ~matches_rule[is_held_out_fraud] + sample.alert[is_held_out_fraud]).reshape(2, 2)
    tested_rule_count = spot.p_value / fisher_exact(counts, "greater").pvalue
    assert tested_rule_count == approx(round(tested_rule_count)) and 2 <= round(tested_rule_count) <= 8
    assert spot.confirmed_rate.value == approx(counts[0, 1] / counts[0].sum())


def test_two_bounds_on_one_column_are_described_as_range():
    (spot,) = find_spots_for_recall(lambda x, z: np.where((x > 0.4) & (x <= 0.5), 0.1, 0.9))
    low, high = map(float, spot.description.split(" < x ≤ "))
    assert (low, high) == approx((0.4, 0.5), abs=0.02)


def test_blind_spot_rule_omits_condition_with_negligible_effect():
    spots = find_spots_for_recall(lambda x, z: np.where((x > 0.7) & (z < 0.96), 0.2, 0.9), row_count=30_000)
    assert [spot.columns for spot in spots] == [("x",)]


def test_blind_spot_search_omits_superset_of_earlier_rule():
    assert len(find_spots_for_recall(lambda x, z: np.select([x > 0.9, x > 0.7], [0.05, 0.72], 0.95))) == 1


def test_blind_spot_search_ignores_rule_covering_most_frauds():
    assert find_spots_for_recall(lambda x, z: np.where(x > 0.1, 0.3, 0.95)) == ()


def test_blind_spot_search_ignores_gap_below_min_effect_size():
    assert find_spots_for_recall(lambda x, z: np.where(x > 0.7, 0.9, 0.96), row_count=30_000) == ()


def test_duplicate_entity_rows_do_not_increase_spot_significance():
    (spot,) = find_spots_for_recall(
        lambda x, z: np.where(x > 0.8, 0.3, 0.9), row_count=900, copy_count=10, entity="entity_id"
    )
    assert spot.rate.high - spot.rate.low > 0.14
    assert spot.p_value > 1e-30


@pytest.mark.parametrize("name", ["paysim_sample.csv", "fraud_oracle.csv"])
def test_real_data_rules_match_file_counts_and_are_distinct(real_data, paysim_audit, name):
    result = paysim_audit
    label = "isFraud"
    if name == "fraud_oracle.csv":
        label = "FraudFound_P"
        result = faircatch.audit(real_data / name, label=label, groups=["Sex"], remedies=False)
    rows = duckdb.read_csv(str(real_data / name))
    assert result.blind_spots
    for index, spot in enumerate(result.blind_spots):
        assert rows.filter(spot.rule).aggregate(f"count(*), sum({label})").fetchall()[0] == (spot.rows, spot.frauds)
        assert spot.measure != "recall" or spot.frauds < 0.7 * result.data.frauds
        for earlier in result.blind_spots[:index]:
            overlap_count = len(rows.filter(f"({spot.rule}) AND ({earlier.rule})"))
            assert earlier.measure != spot.measure or overlap_count < 0.8 * min(spot.rows, earlier.rows)
