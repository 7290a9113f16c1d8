"""Fold assignment, sampling and determinism of the model that faircatch trains."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from loading import TRAINING_PLAN
from tables import PAYSIM_WEIGHT

import faircatch
from faircatch.data.queries.folds import assign_folds
from faircatch.data.queries.hashing import hash_rows
from faircatch.models.training import Trainer
from faircatch.pipeline.job import open_job


def build_noise_rows(row_count, seed=0):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(size=(row_count, 4)), columns=list("abcd"))
    return table.assign(y=generator.random(row_count) < 0.3, g=generator.choice(["p", "q"], row_count))


def compute_auc(table, **options):
    return faircatch.audit(table, label="y", groups=["g"], remedies=False, **options).model.roc_auc


def build_trainer(table, **options):
    with open_job(table, None, {"label": "y", "groups": ["g"], **options}) as job:
        dataset = job.load_dataset(TRAINING_PLAN)
        return Trainer.from_table(assign_folds(dataset).table, dataset)


def test_row_hash_values_are_pinned():
    # A different hash would change the folds and samples of every result.
    columns = [pa.array([1.5, -0.0, 0.0, None]), pa.array(["CASH_OUT", " cash_out", "Cash_Out", None])]
    assert hash_rows(columns, 4, 0).tolist() == [
        2538983359994185740,
        3726478683577891087,
        3726478683577891087,
        4212607371844175607,
    ]
    assert hash_rows(columns, 4, 1)[0] != hash_rows(columns, 4, 0)[0]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_real_paysim_evaluates_all_41_low_balance_frauds_with_high_precision(real_data, seed):
    result = faircatch.audit(real_data / "paysim_sample.csv", legit_weight=PAYSIM_WEIGHT, seed=seed, remedies=False)
    low_balance_group = result.fairness["balance_group"].groups[0]
    assert (low_balance_group.name, low_balance_group.tp + low_balance_group.fn) == ("Low-Balance", 41)
    assert result.model.average_precision >= 0.96
    assert result.model.fp == 126
    assert result.verdict == "fail"


def test_shuffled_labels_give_chance_level_auc():
    rows = faircatch.simulate(20_000, fraud_rate=0.05).to_pandas()
    result = faircatch.audit(rows.assign(isFraud=np.random.default_rng(0).permutation(rows.isFraud)))
    assert result.model.roc_auc == pytest.approx(0.5, abs=0.04)
    assert not result.model.better_than_chance
    assert result.verdict != "pass"


def test_duplicate_rows_share_a_fold_despite_different_identifiers():
    duplicated_rows = pd.concat([build_noise_rows(500)] * 12, ignore_index=True)
    assert compute_auc(duplicated_rows) < 0.57
    assert compute_auc(duplicated_rows.assign(case_id=range(len(duplicated_rows)))) < 0.57


def test_rows_of_one_entity_share_a_fold():
    rows = pd.concat([build_noise_rows(500).assign(customer_id=range(500))] * 12, ignore_index=True)
    rows["a"] += np.random.default_rng(1).normal(0, 1e-4, len(rows))
    assert compute_auc(rows, entity=False) > 0.9
    assert compute_auc(rows, entity="customer_id") < 0.57


def test_table_with_few_distinct_inputs_is_sampled_and_learned():
    generator = np.random.default_rng(0)
    kind = generator.integers(0, 4, 20_000)
    rows = pd.DataFrame({"kind": kind, "g": generator.choice(["p", "q"], 20_000)})
    assert compute_auc(rows.assign(y=generator.random(20_000) < np.array([0.02, 0.6, 0.02, 0.02])[kind])) > 0.85


@pytest.mark.slow
def test_result_is_independent_of_row_order_and_thread_count():
    rows = faircatch.simulate(30_000, plant=["recall-gap"], fraud_rate=0.03).to_pandas()
    expected = faircatch.audit(rows)
    assert expected.remedies and expected.blind_spots
    assert faircatch.audit(rows.sample(frac=1, random_state=1), threads=1) == expected
    assert faircatch.audit(rows, seed=1, remedies=False).model != expected.model


def test_result_is_independent_of_row_order_with_duplicate_rows():
    rows = build_noise_rows(5_000).round(0)
    forward_result, reversed_result = (faircatch.audit(table, label="y", groups=["g"]) for table in (rows, rows[::-1]))
    assert forward_result.data.duplicates == rows.duplicated().sum()
    assert forward_result == reversed_result


def test_sampling_is_bounded_uniform_per_label_and_corrected(monkeypatch):
    monkeypatch.setattr("faircatch.models.training._MAX_FRAUD_ROWS", 4_000)
    monkeypatch.setattr("faircatch.models.training._MAX_LEGITIMATE_ROWS", 3_000)
    rows = build_noise_rows(40_000)
    trainer = build_trainer(rows)
    sample = trainer.sample
    assert sample.fraud.sum() == pytest.approx(4_000, rel=0.06)
    assert (~sample.fraud).sum() == pytest.approx(3_000, rel=0.06)
    assert [len(set(sample.sampling_weight[sample.fraud == label])) for label in (True, False)] == [1, 1]
    new_features = build_noise_rows(5_000, seed=1)[list("abcd")].to_numpy("float32")
    assert trainer.fit_excluding_folds().predict_scores(new_features).mean() == pytest.approx(0.3, abs=0.02)
    assert build_trainer(rows, legit_weight=10).fit_excluding_folds().predict_scores(
        new_features
    ).mean() == pytest.approx(0.3 / 7.3, abs=0.01)


def test_time_split_excludes_latest_period_from_training():
    rows = build_noise_rows(6_000).assign(day=np.arange(6_000) // 60)
    rows["y"] = np.where(rows.day < 80, rows.a > 0.5, rows.a < -0.5)
    result = faircatch.audit(rows, label="y", groups=["g"], time="day", split="time", remedies=False)
    assert (result.model.rows, result.data.rows) == (1_200, 6_000)
    assert result.model.roc_auc <= 0.55


def test_training_on_one_fraud_is_rejected():
    with pytest.raises(faircatch.DataError, match="Too few"):
        compute_auc(build_noise_rows(200).assign(y=[True] + [False] * 199))


def test_protected_attribute_among_listed_features_is_reported():
    def find_protected_features(**options):
        result = faircatch.audit_features(rows, label="y", **options)
        return [finding.subject for finding in result.findings if finding.code == "model-reads-protected"]

    rows = build_noise_rows(600).assign(customer_gender=["F", "M"] * 300)
    assert find_protected_features(groups=["g"], spec={"features": {"customer_gender": {}}}) == ["customer_gender"]
    assert find_protected_features(groups=["g"]) == []
