import itertools

import numpy as np
import pytest
from planted import compute_verdict_shares, draw_independent_rates
from pytest import approx

from faircatch.schema.fairness import Checks
from faircatch.spec.model import Limits
from faircatch.stats.checks import CheckConfig, run_row_checks
from faircatch.stats.confusion import Confusion
from faircatch.stats.counts import Counts
from faircatch.stats.gaps import combine_verdicts, compute_fail_alpha, compute_pooled_alpha
from faircatch.stats.power import estimate_required_frauds


def run_checks(*groups):
    """Return the checks at the default limits for `groups`, each a tuple of (TP, FN, FP, TN)."""
    counts = Confusion(list("abcde")[: len(groups)], *map(Counts.from_row_counts, np.transpose(groups)))
    return Checks(**run_row_checks(counts, CheckConfig(Limits().model_dump(), Limits().gates), advise=True))


@pytest.mark.parametrize(("true_positives", "verdict"), [(8_900, "pass"), (8_000, "inconclusive"), (7_000, "fail")])
def test_recall_gap_verdict_depends_on_bounds_and_limit(true_positives, verdict):
    check = run_checks((9_000, 1_000, 5, 500), (true_positives, 10_000 - true_positives, 5, 500)).recall_gap
    assert (check.verdict, check.best_group, check.worst_group) == (verdict, "a", "b")


@pytest.mark.parametrize(("false_positives", "verdict"), [(9_500, "pass"), (8_000, "inconclusive"), (7_000, "fail")])
def test_false_alarm_ratio_verdict_depends_on_bounds_and_limit(false_positives, verdict):
    check = run_checks((9, 1, 10_000, 90_000), (9, 1, false_positives, 100_000 - false_positives)).false_alarm_ratio
    assert (check.verdict, check.value, check.worst_group) == (verdict, approx(false_positives / 10_000), "a")


@pytest.mark.parametrize(
    ("false_positives", "verdict"), [(5, "pass"), (9, "inconclusive"), (30, "fail"), (1_500, "fail")]
)
def test_negligible_false_alarm_gap_passes_only_without_evidence_of_low_ratio(false_positives, verdict):
    assert run_checks((9, 1, 3, 10**7), (9, 1, false_positives, 10**7)).false_alarm_ratio.verdict == verdict


def test_additional_group_widens_only_fail_bound():
    pair = (700, 300, 100, 900), (900, 100, 200, 800)
    two_groups = run_checks(*pair).to_dict()
    three_groups = run_checks(*pair, (8_000, 2_000, 1_500, 8_500)).to_dict()
    for name in filter(two_groups.get, two_groups):
        fail_bound, pass_bound = ("high", "low") if name.endswith("_ratio") else ("low", "high")
        before = two_groups[name]
        after = three_groups[name]
        assert (after["value"], after[pass_bound]) == approx((before["value"], before[pass_bound]))
        assert abs(after[fail_bound] - before["value"]) > abs(before[fail_bound] - before["value"])


def test_advised_sample_size_makes_check_conclusive():
    large_group = (9_000, 1_000, 5, 500)
    additional_count = run_checks((14, 6, 5, 500), large_group).recall_gap.more_needed
    sufficient, insufficient = (
        run_checks((0.7 * fraud_count, 0.3 * fraud_count, 5, 500), large_group).recall_gap
        for fraud_count in (22 + additional_count, 20 + additional_count / 2)
    )
    assert (sufficient.verdict, insufficient.verdict) == ("fail", "inconclusive")


@pytest.mark.filterwarnings("error")
def test_sample_size_is_advised_without_warning_at_recall_of_one():
    assert run_checks((12, 0, 5, 500), (20, 0, 5, 500), (7, 0, 5, 500)).recall_gap.more_needed > 0


def test_required_fraud_count_gives_80_percent_power():
    draws = draw_independent_rates([0.8] * 3, estimate_required_frauds(3, 0.1), 1_000)
    assert compute_verdict_shares("recall_gap", draws)[1] == approx(0.8, abs=0.04)


@pytest.mark.parametrize("alert_count", [1, 2, 3, 30, 57, 58, 59])
def test_parity_can_fail_only_if_an_alert_allocation_exceeds_limit(alert_count):
    sizes = np.array([15, 20, 25])
    allocations = [
        allocation for allocation in itertools.product(*map(range, sizes + 1)) if sum(allocation) == alert_count
    ]
    actual = run_checks(*((0, 0, count, size - count) for count, size in zip(allocations[0], sizes, strict=True)))
    assert actual.statistical_parity_difference.can_fail == (np.ptp(allocations / sizes, axis=1).max() > 0.1)


def test_weighted_alert_rate_interval_has_nominal_coverage():
    generator = np.random.default_rng(0)
    tp = generator.binomial(500, 0.7, 2_000)
    fp = generator.binomial(2_000, 0.02, 2_000)
    actual = Confusion(
        [],
        Counts.from_row_counts(tp),
        Counts.from_row_counts(500 - tp),
        Counts.from_row_counts(fp, 20),
        Counts.from_row_counts(2_000 - fp, 20),
    ).compute_alert_rate()
    true_rate = (500 * 0.7 + 40_000 * 0.02) / 40_500
    assert 0.94 <= np.mean((actual.low <= true_rate) & (true_rate <= actual.high)) <= 0.985


def test_combined_verdict_fails_if_any_fails_and_passes_if_all_pass():
    cases = ["pass", "pass"], ["pass", "inconclusive"], ["inconclusive", "fail"], []
    assert [combine_verdicts(verdicts) for verdicts in cases] == ["pass", "inconclusive", "fail", "inconclusive"]


@pytest.mark.parametrize(
    ("true_positive_counts", "expected_verdict"),
    [((140, 60), "fail"), ((5_000, 4_900), "pass"), ((14, 12), "inconclusive")],
)
def test_recall_ratio_is_lowest_over_highest_and_gates_only_at_low_recall(true_positive_counts, expected_verdict):
    result = run_checks(*((count, 10_000 - count, 100, 9_900) for count in true_positive_counts))
    assert result.recall_ratio.value == pytest.approx(true_positive_counts[1] / true_positive_counts[0])
    assert (result.recall_ratio.verdict, result.recall_ratio.worst_group) == (expected_verdict, "b")
    assert (result.recall_gap.verdict, result.recall_ratio.gates) == ("pass", true_positive_counts[0] < 1_000)


@pytest.mark.parametrize("group_count", [3, 4, 7, 30])
def test_pooled_and_pairwise_levels_together_keep_the_family_level(group_count):
    pair_alpha = compute_fail_alpha(group_count, check_count=1)
    pooled_alpha = compute_pooled_alpha(pair_alpha, group_count)
    levels = [count * (group_count - count) * pair_alpha + count * pooled_alpha for count in range(1, group_count)]
    assert max(levels) == approx(compute_fail_alpha(2, check_count=1))
