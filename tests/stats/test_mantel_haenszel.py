import numpy as np
import pytest
from pytest import approx

from faircatch.stats.counts import Counts
from faircatch.stats.intervals import divide_intervals, subtract_intervals
from faircatch.stats.mantel_haenszel import standardize_pairs

SUCCESSES = np.array([[330, 290, 12, 5], [550, 70, 0, 0]])
FAILURES = np.array([[30, 250, 30, 5], [170, 110, 9, 0]])
PAIR = np.array([[0], [1]])


def standardize_counts(successes, failures, design_effect=1.0):
    return standardize_pairs(successes, failures, np.full(2, design_effect), PAIR)[:, 0].compute_interval()


def test_ratio_and_difference_agree_with_statsmodels():
    contingency_tables = pytest.importorskip("statsmodels.stats.contingency_tables")
    linear_model = pytest.importorskip("statsmodels.regression.linear_model")
    rates = standardize_counts(Counts.from_row_counts(SUCCESSES), Counts.from_row_counts(FAILURES))
    tables = contingency_tables.StratifiedTable(np.stack([SUCCESSES, FAILURES], axis=1))
    assert divide_intervals(rates[0], rates[1]).value == approx(tables.riskratio_pooled)

    # The Mantel-Haenszel difference is the group's coefficient in a linear model with stratum effects.
    counts = np.stack([FAILURES, SUCCESSES])
    outcome, group, stratum = np.repeat(np.indices(counts.shape).reshape(3, -1), counts.ravel(), axis=1)
    fit = linear_model.OLS(outcome, np.column_stack([1 - group, np.eye(4)[stratum]])).fit(cov_type="HC1")
    difference = subtract_intervals(rates[0], rates[1])
    assert difference.value == approx(fit.params[0])
    assert 1 <= (difference.high - difference.low) / np.ptp(fit.conf_int()[0]) < 1.2


def test_weights_restore_the_estimate_and_widen_the_interval_as_a_design_effect_does():
    successes = Counts.from_row_counts(SUCCESSES)
    full = standardize_counts(successes, Counts.from_row_counts(FAILURES))
    weighted = standardize_counts(successes, Counts.from_row_counts(FAILURES / 5, 5))
    clustered = standardize_counts(successes, Counts.from_row_counts(FAILURES), design_effect=4)
    assert weighted.value == approx(full.value)
    assert (weighted.high - weighted.low > 1.5 * (full.high - full.low)).all()
    assert clustered.high - clustered.low == approx(2 * (full.high - full.low), rel=0.06)


@pytest.mark.filterwarnings("error")
def test_pair_with_no_common_stratum_is_undefined():
    counts = Counts.from_row_counts([[5, 0], [0, 5]])
    assert np.isnan(standardize_counts(counts, counts).value).all()


def test_interval_covers_the_difference_in_sparse_strata():
    generator = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        sizes = generator.poisson([[1], [4]], (2, 80))
        successes = generator.binomial(sizes, generator.uniform(0.2, 1, 80) - np.array([[0], [0.15]]))
        rates = standardize_counts(Counts.from_row_counts(successes), Counts.from_row_counts(sizes - successes))
        difference = subtract_intervals(rates[0], rates[1])
        covered.append(difference.low <= 0.15 <= difference.high)
    assert np.mean(covered) >= 0.95
