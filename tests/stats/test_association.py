import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable

from faircatch.stats import association
from faircatch.stats.counts import Counts
from faircatch.stats.strata import compute_clarify_measures, estimate_mantel_haenszel_ratio


@pytest.mark.parametrize(
    ("table", "uncorrected", "corrected"),
    [
        ([[12, 13, 14, 15, 16], [17, 16, 18, 19, 11], [9, 15, 14, 12, 11]], 0.0922241, 0),
        ([[20, 30], [35, 15]], 0.3015113, 0.2857143),
        ([[4, 0], [0, 3]], 1, 1),
    ],
)
def test_cramers_v_matches_reference_values(table, uncorrected, corrected):
    table = np.array(table, float)
    phi_squared = association.compute_chi_square(table) / table.sum()
    assert math.sqrt(phi_squared / (min(table.shape) - 1)) == approx(uncorrected, abs=1e-7)
    assert association.compute_cramers_v(table) == approx(corrected, abs=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_max_cramers_v_matches_exhaustive_search(seed):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(2, 9, generator.integers(2, 5)).astype(float)
    fraud_count = generator.integers(1, sizes.sum())
    tables = [
        np.array(counts)
        for counts in itertools.product(*(range(int(size) + 1) for size in sizes))
        if sum(counts) == fraud_count
    ]
    max_v = max(association.compute_cramers_v(np.column_stack([frauds, sizes - frauds])) for frauds in tables)
    assert association.compute_max_cramers_v(tables[0], sizes) == approx(max_v, abs=1e-7)


@pytest.mark.parametrize("group_count", [2, 3, 4, 7])
def test_chi_square_agrees_with_scipy(group_count):
    table = np.random.default_rng(group_count).integers(20, 90, (group_count, 2)).astype(float)
    actual = association.run_independence_test(*table.T, seed=0)
    expected = stats.chi2_contingency(table)
    assert (actual.chi_square, actual.p_value) == approx((expected.statistic, expected.pvalue))
    assert actual.log10_p == approx(math.log10(expected.pvalue))


@pytest.mark.parametrize("seed", range(15))
def test_sparse_2x2_table_uses_fisher_exact_test(seed):
    table = np.random.default_rng(seed).integers(1, [4, 40], (2, 2))
    actual = association.run_independence_test(*table.T.astype(float), seed=0)
    assert (actual.name, actual.p_value) == ("Fisher's exact test", approx(stats.fisher_exact(table).pvalue))
    assert association.compute_fisher_upper_p(table * 1.0) == approx(stats.fisher_exact(table, "greater").pvalue)


def test_monte_carlo_p_value_approximates_exact_p_value():
    sizes = np.array([10, 20, 30])
    frauds = np.array([3, 1, 1])
    tables = np.array([counts for counts in itertools.product(range(6), repeat=3) if sum(counts) == 5])
    extreme_tables = tables[(tables**2 / sizes).sum(axis=1) >= (frauds**2 / sizes).sum() - 1e-9]
    exact_p_value = stats.multivariate_hypergeom.pmf(extreme_tables, sizes, 5).sum()
    actual = association.run_independence_test(frauds * 1.0, (sizes - frauds) * 1.0, seed=0)
    assert actual.p_value == approx(exact_p_value, abs=0.008)


def test_strength_band_includes_its_lower_bound():
    actual = [association.classify_strength(v, (0.1, 0.2, 0.4)) for v in (0.099, 0.1, 0.2, 0.4)]
    assert actual == ["negligible", "weak", "moderate", "strong"]


@pytest.mark.parametrize("weight", [1, 20])
def test_mantel_haenszel_agrees_with_statsmodels(weight):
    frauds, legitimate = np.random.default_rng(weight).integers(5, 200, (2, 2, 6)).astype(float)
    expected = StratifiedTable(np.stack([frauds, weight * legitimate], axis=1)).riskratio_pooled
    actual = estimate_mantel_haenszel_ratio(
        Counts.from_row_counts(frauds), Counts.from_row_counts(legitimate, weight), 0.05
    )
    assert actual.value == approx(expected)


@pytest.mark.parametrize("weight", [1, 50])
def test_mantel_haenszel_interval_has_nominal_coverage(weight):
    generator = np.random.default_rng(0)
    rows = np.array([[8_000, 2_000], [3_000, 9_000]])
    is_covered = []
    for _ in range(1_000):
        frauds = generator.binomial(rows, np.outer([2, 1], [0.01, 0.03]))
        actual = estimate_mantel_haenszel_ratio(
            Counts.from_row_counts(frauds),
            Counts.from_row_counts(generator.binomial(rows - frauds, 1 / weight), weight),
            0.05,
        )
        is_covered.append(actual.low <= 2 <= actual.high)
    assert 0.93 <= np.mean(is_covered) <= 0.98


def test_clarify_measures_match_their_definitions():
    frauds = np.array([[10.0, 20], [5, 25]])
    legitimate = np.array([[40.0, 30], [145, 125]])
    other_distribution = [0.9, 0.1]
    group_distribution = [0.7, 0.3]
    assert compute_clarify_measures(frauds, legitimate, 0) == approx(
        {
            "class_imbalance": 0.5,
            "dpl": -0.2,
            "kl": stats.entropy(other_distribution, group_distribution),
            "js": (stats.entropy(other_distribution, [0.8, 0.2]) + stats.entropy(group_distribution, [0.8, 0.2])) / 2,
            "lp": 0.2 * math.sqrt(2),
            "tvd": 0.2,
            "ks": 0.2,
            "cddl": (40 / 185 - 10 / 15 + 30 / 155 - 20 / 45) / 2,
        }
    )
