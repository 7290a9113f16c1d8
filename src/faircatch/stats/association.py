"""Association between the label and a grouping: tests of independence, Cramér's V and its attainable maximum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, gammaln, log_ndtr, logsumexp

from faircatch.stats.intervals import Floats

STRENGTHS = ("negligible", "weak", "moderate", "strong")
_MIN_EXPECTED_COUNT = 5
_SIMULATION_COUNT = 9_999
_MAX_PARTIAL_GROUPS = 40
_MAX_SUBSET_SUMS = 512


@dataclass(frozen=True)
class IndependenceTest:
    """The result of a test of independence. `name` is the method, and `log10_p` is finite if `p_value` underflows."""

    chi_square: float
    p_value: float
    log10_p: float
    name: str


def compute_chi_square(table: Floats, *, yates: bool = False) -> float:
    """Return Pearson's chi-square statistic of `table`, with the continuity correction if `yates`."""
    expected = _compute_expected_counts(table)
    deviations = np.abs(table - expected)
    return float((np.maximum(deviations - 0.5 * yates, 0) ** 2 / expected).sum())


def run_independence_test(
    frauds: Floats, legitimate: Floats, seed: int, design_effect: Floats | float = 1.0
) -> IndependenceTest:
    """Return the test of independence of label and group, from the per-group counts `frauds` and `legitimate`.

    If rows share entities, the p-value comes from chi-square divided by the mean `design_effect` (the first-order
    Rao-Scott correction). `seed` is for the Monte Carlo test of sparse tables.
    """
    uncorrected = _test_independent_rows(frauds, legitimate, seed)
    degrees_of_freedom = len(frauds) - 1
    row_counts = frauds + legitimate
    design_effects = np.broadcast_to(design_effect, row_counts.shape)
    mean_design_effect = float(np.average(design_effects, weights=1 - row_counts / row_counts.sum()))
    corrected_statistic = uncorrected.chi_square / mean_design_effect
    log10_p = compute_log10_chi_square_tail(corrected_statistic, degrees_of_freedom)
    if mean_design_effect < 1 + 1e-9 or log10_p <= uncorrected.log10_p:
        return uncorrected
    p_value = float(chdtrc(degrees_of_freedom, corrected_statistic))
    return IndependenceTest(uncorrected.chi_square, p_value, log10_p, "chi-square, allowing for entities")


def _test_independent_rows(frauds: Floats, legitimate: Floats, seed: int) -> IndependenceTest:
    """Return the chi-square test or, if an expected count is small, Fisher's exact test or a Monte Carlo test."""
    table = np.column_stack([frauds, legitimate])
    statistic = compute_chi_square(table, yates=len(frauds) == 2)
    degrees_of_freedom = len(frauds) - 1
    if _compute_expected_counts(table).min() >= _MIN_EXPECTED_COUNT:
        name = "chi-square with Yates' correction" if degrees_of_freedom == 1 else "chi-square"
        p_value = float(chdtrc(degrees_of_freedom, statistic))
        return IndependenceTest(statistic, p_value, compute_log10_chi_square_tail(statistic, degrees_of_freedom), name)
    if degrees_of_freedom == 1:
        log_pmf, observed_index = _compute_hypergeometric_log_pmf(table)
        is_as_extreme = log_pmf <= log_pmf[observed_index] + 1e-7
        log_p = min(float(logsumexp(log_pmf[is_as_extreme])), 0.0)
        return IndependenceTest(statistic, math.exp(log_p), log_p / math.log(10), "Fisher's exact test")
    p_value = _simulate_p_value(table, seed)
    return IndependenceTest(statistic, p_value, math.log10(p_value), f"Monte Carlo, {_SIMULATION_COUNT:,} tables")


def compute_fisher_upper_p(table: Floats) -> float:
    """Return the upper-tail p-value of Fisher's exact test for the first cell of the 2×2 `table`."""
    log_pmf, observed_index = _compute_hypergeometric_log_pmf(table)
    return min(math.exp(logsumexp(log_pmf[observed_index:])), 1.0)


def compute_log10_chi_square_tail(statistic: float, degrees_of_freedom: int) -> float:
    """Return log10 of the chi-square survival function at `statistic`.

    The finite series for integer `degrees_of_freedom` stays exact where the probability itself underflows.
    """
    if statistic <= 0:
        return 0.0
    half_statistic = statistic / 2
    exponents = np.arange(degrees_of_freedom // 2) + (degrees_of_freedom % 2) / 2
    log_terms = exponents * math.log(half_statistic) - half_statistic - gammaln(exponents + 1)
    if degrees_of_freedom % 2:
        log_terms = np.append(log_terms, math.log(2) + log_ndtr(-math.sqrt(statistic)))
    return min(float(logsumexp(log_terms)) / math.log(10), 0.0)


def compute_cramers_v(table: Floats) -> float | None:
    """Return Cramér's V of `table` with Bergsma's bias correction, or None if its total count is too small."""
    return _compute_corrected_v(compute_chi_square(table) / table.sum(), table.shape, table.sum())


def compute_max_cramers_v(frauds: Floats, group_sizes: Floats) -> float | None:
    """Return the maximum Cramér's V over the tables with these `group_sizes` and the same total of `frauds`.

    Chi-square is convex, so at its maximum all groups but one have a single label. For each choice of that partial
    group, this tries every subset sum of the other sizes.
    """
    fraud_count = float(frauds.sum())
    row_count = float(group_sizes.sum())
    minority_count = min(fraud_count, row_count - fraud_count)
    max_square_sum = 0.0
    for partial_index in np.unique(group_sizes, return_index=True)[1][:_MAX_PARTIAL_GROUPS]:
        partial_size = group_sizes[partial_index]
        subset_sums = _find_subset_sums(np.delete(group_sizes, partial_index), minority_count)
        subset_sums = subset_sums[minority_count - subset_sums <= partial_size]
        square_sums = subset_sums + (minority_count - subset_sums) ** 2 / partial_size
        max_square_sum = max(max_square_sum, float(square_sums.max(initial=0)))
    rate = minority_count / row_count
    phi_squared = (max_square_sum - minority_count * rate) / (row_count * rate * (1 - rate))
    return _compute_corrected_v(phi_squared, (len(group_sizes), 2), row_count)


def _find_subset_sums(sizes: Floats, limit: float) -> Floats:
    """Return the subset sums of `sizes` up to `limit`. Above `_MAX_SUBSET_SUMS`, only each bin's maximum is kept."""
    sums = np.zeros(1)
    for size in np.sort(sizes[sizes <= limit])[::-1]:
        sums = np.union1d(sums, sums[sums + size <= limit] + size)
        if len(sums) > _MAX_SUBSET_SUMS:
            bin_indexes = np.floor(sums / limit * _MAX_SUBSET_SUMS / 2)
            sums = sums[np.diff(bin_indexes, append=np.inf) > 0]
        if sums[-1] >= limit * (1 - 1e-5):
            break
    return sums


def classify_strength(cramers_v: float, bands: Sequence[float]) -> str:
    """Return the strength label of `cramers_v`, given the two or three increasing cut points in `bands`."""
    labels = STRENGTHS if len(bands) == 3 else ("negligible", "moderate", "strong")
    return labels[sum(cramers_v >= band for band in bands)]


def _compute_corrected_v(phi_squared: float, shape: tuple[int, ...], row_count: float) -> float | None:
    if row_count <= max(shape):
        return None
    corrected_phi_squared = max(phi_squared - (shape[0] - 1) * (shape[1] - 1) / (row_count - 1), 0.0)
    min_dimension = min(dimension - (dimension - 1) ** 2 / (row_count - 1) for dimension in shape)
    return min(math.sqrt(corrected_phi_squared / (min_dimension - 1)), 1.0)


def _compute_expected_counts(table: Floats) -> Floats:
    return np.asarray(np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum())


def _compute_hypergeometric_log_pmf(table: Floats) -> tuple[Floats, int]:
    """Return the log probability of every first cell that the margins of `table` allow, and the observed index."""
    first_total, second_total = table.sum(axis=1)
    column_total = table[:, 0].sum()
    support = np.arange(max(0, column_total - second_total), min(first_total, column_total) + 1)
    cells = (support, first_total - support, column_total - support, second_total - column_total + support)
    log_weights = -sum(gammaln(count + 1) for count in cells)
    return log_weights - logsumexp(log_weights), int(table[0, 0] - support[0])


def _simulate_p_value(table: Floats, seed: int) -> float:
    """Return the Monte Carlo p-value of chi-square among random tables with the margins of `table`."""
    group_sizes = table.sum(axis=1).astype(np.int64)
    fraud_count = int(table[:, 0].sum())
    generator = np.random.default_rng(seed)
    if group_sizes.sum() < 10**9:
        samples = generator.multivariate_hypergeometric(group_sizes, fraud_count, size=_SIMULATION_COUNT)
    else:  # Above NumPy's limit, sampling with replacement is equivalent.
        samples = generator.multinomial(fraud_count, group_sizes / group_sizes.sum(), size=_SIMULATION_COUNT)
    # With the margins fixed, chi-square is monotonic in this sum.
    is_as_extreme = (samples**2.0 / group_sizes).sum(axis=1) >= (table[:, 0] ** 2 / group_sizes).sum() * (1 - 1e-12)
    return float(is_as_extreme.sum() + 1) / (_SIMULATION_COUNT + 1)
