"""Confidence intervals for the change in per-group rates, and in their gaps, between two models on the same rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from faircatch.schema.base import UNDEFINED, Estimate
from faircatch.stats.intervals import Floats, Ints, safe_divide

_STUDENT_LEVEL = 0.99


class ClusterSums(NamedTuple):
    """Per-group sums over clusters, which are entities or single rows.

    A cluster has total weight `n`, and alert weight `a` before and `b` after. A two-letter field sums the product of
    its letters; the query is generated from these names.

    Attributes:
        changed: The weight of the rows whose alert differs.
        mixed: The count of clusters with both alerts and non-alerts.
        max_weight: The maximum weight of a row that is an alert before or after.
    """

    n: Floats
    a: Floats
    b: Floats
    nn: Floats
    an: Floats
    bn: Floats
    aa: Floats
    bb: Floats
    ab: Floats
    changed: Floats
    mixed: Floats
    max_weight: Floats


@dataclass(frozen=True)
class PairedRates:
    """Each group's rate before and after, with both variances and their covariance.

    `rate_resolution` is the change in a rate that one case makes. Each row of `shifts` is one standard deviation of
    an error that is shared by all the `after` rates.
    """

    before: Floats
    after: Floats
    before_variance: Floats
    after_variance: Floats
    covariance: Floats
    rate_resolution: Floats
    shifts: Floats

    @classmethod
    def from_sums(cls, sums: ClusterSums) -> PairedRates:
        """Return the rates and cluster-robust variances of `sums`.

        As in the Bonett-Price interval, each group gets one pseudo-count in each discordant cell, so that a few
        changed rows are never significant.
        """
        before = safe_divide(sums.a, sums.n)
        after = safe_divide(sums.b, sums.n)
        cluster_size = safe_divide(sums.nn, sums.n)
        rate_resolution = safe_divide(np.maximum(cluster_size / (1 + sums.mixed), sums.max_weight), sums.n)
        cluster_count = np.maximum(np.nan_to_num(safe_divide(sums.n, cluster_size)), 2)
        quantile_ratio = stdtrit(cluster_count - 1, _STUDENT_LEVEL) / ndtri(_STUDENT_LEVEL)
        t_inflation = quantile_ratio**2 * cluster_count / (cluster_count - 1)

        def compute_covariance(
            products: Floats, first_rate: Floats, first_moment: Floats, second_rate: Floats, second_moment: Floats
        ) -> Floats:
            residual_products = (
                products - first_rate * second_moment - second_rate * first_moment + first_rate * second_rate * sums.nn
            )
            return safe_divide(t_inflation * residual_products, sums.n**2)

        return cls(
            before=before,
            after=after,
            before_variance=compute_covariance(sums.aa, before, sums.an, before, sums.an) + rate_resolution**2,
            after_variance=compute_covariance(sums.bb, after, sums.bn, after, sums.bn) + rate_resolution**2,
            covariance=compute_covariance(sums.ab, before, sums.an, after, sums.bn),
            rate_resolution=rate_resolution,
            shifts=np.zeros((0, len(before))),
        )

    def with_shifts(self, shifts: Floats) -> PairedRates:
        """Return a copy with the rows of `shifts` appended. NaN counts as zero."""
        return replace(self, shifts=np.vstack([self.shifts, np.nan_to_num(shifts)]))

    @property
    def change_variance(self) -> Floats:
        """The variance of `after` minus `before`, including `shifts`."""
        return np.asarray(self.before_variance + self.after_variance - 2 * self.covariance + (self.shifts**2).sum(0))

    def estimate_change(self, group_index: int, alpha: float) -> Estimate:
        """Return `after` minus `before` for `group_index`, with its two-sided Wald interval at level `alpha`."""
        value = self.after[group_index] - self.before[group_index]
        margin = -ndtri(alpha / 2) * np.sqrt(np.maximum(self.change_variance[group_index], 0))
        return Estimate(value, np.maximum(value - margin, -1.0), np.minimum(value + margin, 1.0))

    def estimate_gap_change(
        self, groups: Ints, low_alpha: float, high_alpha: float, *, as_ratio: bool = False
    ) -> Estimate:
        """Return the maximum pairwise gap among `groups` after, minus the maximum before.

        With `as_ratio`, a gap is 1 minus the lower rate over the higher. A decrease is significant only if every gap
        after is significantly below one gap before, so `low_alpha` and `high_alpha` are Bonferroni-corrected for the
        choice of that pair.
        """
        if len(groups) < 2:
            return UNDEFINED
        first, second = (groups[indexes] for indexes in np.nonzero(~np.eye(len(groups), dtype=bool)))
        no_shifts = self.shifts[:0]
        rate_resolution = self.rate_resolution if as_ratio else None
        before = _PairwiseGaps.from_rates(self.before, self.before_variance, no_shifts, first, second, rate_resolution)
        after = _PairwiseGaps.from_rates(self.after, self.after_variance, self.shifts, first, second, rate_resolution)
        low_z, high_z = (-ndtri(alpha / len(first)) for alpha in (low_alpha, high_alpha))
        low = -before.compute_excess_bound(after, self.covariance, low_z)
        high = after.compute_excess_bound(before, self.covariance, high_z)
        return Estimate(after.value.max() - before.value.max(), max(low, -1.0), min(high, 1.0))


@dataclass(frozen=True)
class _PairwiseGaps:
    """The signed gap of every ordered pair of groups, with its variance and its derivative in each of the two rates."""

    first: Ints
    second: Ints
    value: Floats
    variance: Floats
    first_slope: Floats
    second_slope: Floats

    @classmethod
    def from_rates(
        cls, rates: Floats, variance: Floats, shifts: Floats, first: Ints, second: Ints, rate_resolution: Floats | None
    ) -> _PairwiseGaps:
        """Return the gaps between `rates[first]` and `rates[second]`, with delta-method variances.

        With `rate_resolution`, each gap is divided by the higher rate, or by the resolution if both rates are zero.
        """
        value = rates[first] - rates[second]
        first_slope = np.ones(len(first))
        second_slope = -np.ones(len(first))
        if rate_resolution is not None:
            max_rate = np.maximum(rates[first], rates[second])
            max_rate = np.where(max_rate > 0, max_rate, np.minimum(rate_resolution[first], rate_resolution[second]))
            value = value / max_rate
            first_slope = (1 - np.maximum(value, 0)) / max_rate
            second_slope = -(1 + np.minimum(value, 0)) / max_rate
        independent_variance = first_slope**2 * variance[first] + second_slope**2 * variance[second]
        shared_variance = ((first_slope * shifts[:, first] + second_slope * shifts[:, second]) ** 2).sum(axis=0)
        return cls(first, second, value, independent_variance + shared_variance, first_slope, second_slope)

    def compute_excess_bound(self, other: _PairwiseGaps, covariance: Floats, z_score: float) -> float:
        """Return the upper confidence bound, at `z_score`, of the maximum of these gaps minus that of `other`."""
        bounds = []
        for pair_index in {other.value.argmax(), (other.value - z_score * np.sqrt(other.variance)).argmax()}:
            slopes = np.zeros(len(covariance))
            slopes[other.first[pair_index]] = other.first_slope[pair_index]
            slopes[other.second[pair_index]] = other.second_slope[pair_index]
            rate_covariance = slopes * np.nan_to_num(covariance)
            gap_covariance = (
                self.first_slope * rate_covariance[self.first] + self.second_slope * rate_covariance[self.second]
            )
            variance = np.maximum(self.variance + other.variance[pair_index] - 2 * gap_covariance, 0)
            bounds.append((self.value - other.value[pair_index] + z_score * np.sqrt(variance)).max())
        return float(min(bounds))
