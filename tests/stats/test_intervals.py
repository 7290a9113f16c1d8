import numpy as np
import pytest
from planted import estimate_cluster_design_effect
from pytest import approx
from scipy.stats import binom, binomtest

from faircatch.stats.counts import Counts
from faircatch.stats.intervals import Rate, compute_pairwise_alpha, divide_intervals, subtract_intervals


@pytest.mark.parametrize(
    ("successes", "trials", "expected_bounds"), [(4, 6, (0.22278, 0.95673)), (0, 2, (0, 0.84189)), (1, 1, (0.025, 1))]
)
def test_clopper_pearson_bounds_match_reference_values(successes, trials, expected_bounds):
    interval = Rate.from_counts(successes, trials).compute_interval()
    assert (interval.low, interval.high) == approx(expected_bounds, abs=5e-6)


def test_clopper_pearson_bounds_agree_with_scipy():
    generator = np.random.default_rng(0)
    for trials in generator.integers(1, 10_000, 30):
        successes = generator.integers(0, trials + 1)
        interval = Rate.from_counts(successes, trials).compute_interval(0.01)
        assert (interval.low, interval.high) == approx(tuple(binomtest(successes, trials).proportion_ci(0.99)))


def test_rate_with_zero_trials_is_undefined():
    assert set(Rate.from_counts(0, 0).compute_interval().to_estimate().to_dict().values()) == {None}


def test_design_effect_divides_effective_counts():
    assert (
        Rate.from_counts(20, 30, 5).compute_interval().to_estimate()
        == Rate.from_counts(4, 6).compute_interval().to_estimate()
    )


def test_pairwise_alpha_is_bonferroni_corrected():
    assert [compute_pairwise_alpha(group_count) for group_count in (2, 3, 5)] == approx([0.05, 0.05 / 3, 0.005])


def test_ratio_with_zero_count_has_one_sided_interval():
    zero_rate = Rate.from_counts(0, 100).compute_interval()
    positive_rate = Rate.from_counts(20, 100).compute_interval()
    assert (divide_intervals(zero_rate, positive_rate).value, divide_intervals(zero_rate, positive_rate).low) == (0, 0)
    ratio_over_zero = divide_intervals(positive_rate, zero_rate).to_estimate()
    assert (ratio_over_zero.value, ratio_over_zero.high) == (None, None)
    assert ratio_over_zero.low == approx(1 / divide_intervals(zero_rate, positive_rate).high)


@pytest.mark.parametrize(("first_rate", "second_rate"), [(0.02, 0.3), (0.5, 0.5), (0.97, 0.6)])
@pytest.mark.parametrize(("first_size", "second_size"), [(3, 200), (40, 40), (150, 12)])
def test_difference_and_ratio_intervals_have_nominal_coverage(first_rate, second_rate, first_size, second_size):
    first_counts, second_counts = np.meshgrid(np.arange(first_size + 1), np.arange(second_size + 1))
    probability = binom.pmf(first_counts, first_size, first_rate) * binom.pmf(second_counts, second_size, second_rate)
    pair = (
        Rate.from_counts(first_counts, first_size).compute_interval(),
        Rate.from_counts(second_counts, second_size).compute_interval(),
    )
    for interval, true_value in (
        (subtract_intervals(*pair), first_rate - second_rate),
        (divide_intervals(*pair), first_rate / second_rate),
    ):
        assert probability[(interval.low <= true_value) & (true_value <= interval.high)].sum() >= 0.95


def test_weighted_rate_estimates_population_rate():
    rate = Counts.from_row_counts(10).compute_rate(Counts.from_row_counts(10, 9))
    assert rate.compute_interval().value == approx(0.1)


def compute_design_effect(successes, trials):
    """Return the design effect of one group whose clusters have these `successes` and `trials`."""
    return estimate_cluster_design_effect(
        np.array(successes, float), np.array(trials, float), np.zeros(len(successes), int), 1
    )[0]


def test_design_effect_ranges_from_one_to_cluster_size():
    assert compute_design_effect([0, 1] * 50, [1] * 100) == 1
    assert compute_design_effect([0, 5] * 50, [5] * 100) == approx(5)
    assert compute_design_effect(np.random.default_rng(0).binomial(5, 0.5, 5_000), [5] * 5_000) == approx(1, abs=0.06)


def test_design_effect_is_maximal_when_not_estimable():
    assert compute_design_effect([3], [8]) == 8
    assert compute_design_effect([0] * 100, [5] * 100) == 5
