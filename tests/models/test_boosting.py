"""Importance sampling and histogram bins of the default model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from loading import TRAINING_PLAN
from scipy.special import expit

from faircatch.data.queries.folds import assign_folds
from faircatch.models import boosting
from faircatch.models.training import Trainer
from faircatch.pipeline.job import open_job


def generate_rows(row_count, intercept, slope):
    """Return features, labels and true probabilities from a logistic model of the first feature."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(row_count, 3)).astype(np.float32)
    probabilities = expit(intercept + slope * x[:, 0])
    return x, generator.random(row_count) < probabilities, probabilities


def fit_classifier(x, fraud, weights=None):
    weights = np.ones(len(x)) if weights is None else weights
    return boosting.fit_classifier(x, fraud, weights, np.random.default_rng(1).random(len(x)), 1)


@pytest.fixture
def training_calls(monkeypatch):
    """The labels and weights of each call of `train_booster`."""
    calls = []
    train_booster = boosting.train_booster

    def record_call(x, fraud, weights, *arguments, **options):
        calls.append((fraud, weights))
        return train_booster(x, fraud, weights, *arguments, **options)

    monkeypatch.setattr(boosting, "train_booster", record_call)
    return calls


@pytest.mark.parametrize("case_weights", [(1.0,), (0.0, 0.2, 0.2, 3.6)])
def test_importance_sample_keeps_every_fraud_and_the_legitimate_weight(training_calls, case_weights):
    x, fraud, probabilities = generate_rows(60_000, -8, 3.5)
    weights = np.where(fraud, 1, np.resize(case_weights, len(x)))
    scores = fit_classifier(x, fraud, weights).inplace_predict(x)
    sampled_fraud, sampled_weights = training_calls[-1]
    assert len(sampled_fraud) < len(x) / 3
    assert sampled_fraud.sum() == fraud.sum()
    assert sampled_weights[~sampled_fraud].sum() == pytest.approx(weights[~fraud].sum(), rel=0.05)
    assert scores.mean() == pytest.approx(probabilities.mean(), rel=0.08)


@pytest.mark.parametrize(("row_count", "intercept", "slope"), [(10_000, -8, 3.5), (30_000, -3, 0.5), (30_000, 0, 9)])
def test_small_noisy_or_balanced_sample_is_not_subsampled(training_calls, row_count, intercept, slope):
    x, fraud, _ = generate_rows(row_count, intercept, slope)
    fit_classifier(x, fraud)
    np.testing.assert_array_equal(training_calls[-1][1], np.ones(row_count))


def test_partition_is_subsampled_at_the_rates_of_the_whole_sample(training_calls):
    x, fraud, _ = generate_rows(8_000, -8, 3.5)
    boosting.fit_classifier(x, fraud, np.ones(len(x)), np.random.default_rng(1).random(len(x)), 1, partition_count=8)
    assert training_calls[-1][1].max() == pytest.approx(1 / boosting._MIN_INCLUSION_PROBABILITY)


def test_fold_model_is_independent_of_held_out_labels_and_features(training_calls):
    x, fraud, _ = generate_rows(40_000, -9, 3.5)
    rows = pd.DataFrame(x, columns=list("abc")).assign(y=fraud, g=np.resize(["p", "q"], len(x)))
    with open_job(rows, None, {"label": "y", "groups": ["g"]}) as job:
        dataset = job.load_dataset(TRAINING_PLAN)
        trainer = Trainer.from_table(assign_folds(dataset).table, dataset)
    sample = trainer.sample
    is_held_out = sample.fold == 0
    changed_sample = replace(sample, fraud=sample.fraud ^ is_held_out, x=sample.x + np.float32(is_held_out)[:, None])
    scores = replace(trainer, sample=changed_sample).fit_excluding_folds(0).predict_scores(x)
    assert len(training_calls[-1][0]) < len(x) / 3
    np.testing.assert_array_equal(scores, trainer.fit_excluding_folds(0).predict_scores(x))


def test_discrete_columns_have_one_bin_per_value_and_continuous_columns_are_bounded():
    codes = np.resize(np.arange(600), 20_000)
    rare_flag = np.arange(20_000) == 7
    x = np.column_stack([codes, rare_flag, np.arange(20_000), np.full(20_000, np.nan)]).astype(np.float32)
    edge_counts = np.isfinite(boosting.compute_bin_edges(x, 256)).sum(axis=0)
    assert edge_counts.tolist() == [600, 2, 256, 0]


def test_frequent_value_is_separated_from_its_nearest_neighbours():
    values = np.random.default_rng(0).normal(size=8_000).astype(np.float32)
    values[:200] = 0
    x = values[:, None]
    np.testing.assert_array_equal(fit_classifier(x, values == 0).inplace_predict(x) > 0.5, values == 0)


def test_features_that_are_always_missing_give_the_base_rate():
    x = np.full((400, 2), np.nan, np.float32)
    assert fit_classifier(x, np.arange(400) < 100).inplace_predict(x) == pytest.approx(0.25, abs=0.01)
