"""Explains gaps with SHAP values: feature importance by group, and each gap decomposed by feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faircatch.analyses.evaluation import Evaluation
from faircatch.data.queries.samples import Sample, compute_outcome_rates
from faircatch.models.scorer import Scorer
from faircatch.schema.base import Rows
from faircatch.schema.causes import Explanation, Watched
from faircatch.schema.data import UsedFeature
from faircatch.schema.deciding_check import OTHER_GROUPS
from faircatch.schema.fairness import Check, Checks
from faircatch.schema.outcome import OutcomeTerms
from faircatch.stats.confusion import Confusion
from faircatch.stats.intervals import Floats, Ints, Mask

# Sample sizes for true negatives, false positives, false negatives and true positives, divided among the groups.
_QUOTAS = (2_400, 900, 1_500, 1_500)
_MIN_GROUP_ROWS = 8
# In log-odds. A smaller gap is not attributed to features.
_MIN_ATTRIBUTED_GAP = 0.1
_MAX_LISTED_GROUPS = 50


@dataclass(frozen=True)
class _GapDecomposition:
    """A gap decomposed by feature: the mean contributions in `first_group` minus those in `second_group`."""

    first_group: str | None = None
    second_group: str | None = None
    by_feature: Floats | None = None
    standard_errors: Floats | None = None

    @property
    def total(self) -> float | None:
        return None if self.by_feature is None else float(self.by_feature.sum())

    def get_contribution(self, feature_index: int) -> float | None:
        return None if self.by_feature is None else float(self.by_feature[feature_index])

    def compute_share(self, feature_index: int) -> float | None:
        """Return the fraction of `total` due to `feature_index`, or None below `_MIN_ATTRIBUTED_GAP`."""
        total = self.total or 0.0
        return (self.get_contribution(feature_index) or 0.0) / total if abs(total) >= _MIN_ATTRIBUTED_GAP else None


def explain_gaps(
    scorer: Scorer, evaluation: Evaluation, evaluation_sample: Sample, features: Sequence[UsedFeature]
) -> dict[str, Explanation] | None:
    """Return an explanation for each grouping of `evaluation`, or None if `scorer` provides no contributions.

    Each gap is between the best and the worst group of its check.
    """
    counts_by_grouping = evaluation.outcomes.counts
    dataset = evaluation.outcomes.rows.dataset
    if not counts_by_grouping:
        return {}
    row_probabilities = []
    for index, counts in enumerate(counts_by_grouping.values()):
        probabilities = compute_outcome_rates(counts, _QUOTAS, _MIN_GROUP_ROWS)
        row_probabilities.append(probabilities[evaluation_sample.groups[:, index], evaluation_sample.outcome])
    sample = evaluation_sample.subsample_rows(np.max(row_probabilities, axis=0))
    contributions = scorer.compute_contributions(sample, dataset)
    if contributions is None:
        return None
    explanations = {}
    for index, (grouping, counts) in enumerate(counts_by_grouping.items()):
        explainer = _Explainer(
            sample,
            contributions.values,
            contributions.standard_errors,
            sample.groups[:, index],
            counts,
            features,
            dataset.summary.terms,
        )
        explanations[grouping] = explainer.build_explanation(grouping, evaluation.fairness[grouping].checks)
    return explanations


@dataclass(frozen=True)
class _Explainer:
    """Aggregates the per-row feature contributions of a sample over the groups of one grouping."""

    _sample: Sample
    _contributions: Floats
    _standard_errors: Floats | None
    _group_codes: Ints
    _counts: Confusion
    _features: Sequence[UsedFeature]
    _terms: OutcomeTerms

    def build_explanation(self, grouping: str, checks: Checks) -> Explanation:
        """Return the feature importances of `grouping`, and the decomposition of the primary gaps in `checks`."""
        sample = self._sample
        magnitudes = np.abs(self._contributions)
        fraud_gap = self._decompose_gap(sample.fraud, _get_reference(checks.recall_gap), checks.recall_gap.worst_group)
        legitimate_gap = self._decompose_gap(
            ~sample.fraud, checks.false_alarm_ratio.worst_group, _get_reference(checks.false_alarm_ratio)
        )
        overall_importance = self._compute_mean(magnitudes, sample.fraud)
        if overall_importance is None:
            overall_importance = np.zeros(magnitudes.shape[1])
        ranks = np.argsort(np.argsort(-overall_importance, kind="stable")) + 1
        largest_codes = np.sort(np.argsort(-self._counts.recall.trials, kind="stable")[:_MAX_LISTED_GROUPS])
        importance = {}
        for code in largest_codes:
            mean_magnitudes = self._compute_mean(magnitudes, sample.fraud & (self._group_codes == code))
            importance[self._counts.names[code]] = self._to_feature_dict(mean_magnitudes)
        return Explanation(
            best_group=fraud_gap.first_group,
            worst_group=fraud_gap.second_group,
            margin_gap=fraud_gap.total,
            gap_by_feature=self._to_feature_dict(fraud_gap.by_feature),
            most_alarmed_group=legitimate_gap.first_group,
            least_alarmed_group=legitimate_gap.second_group,
            legit_margin_gap=legitimate_gap.total,
            legit_gap_by_feature=self._to_feature_dict(legitimate_gap.by_feature),
            importance={group: values for group, values in importance.items() if values},
            caught=self._to_feature_dict(self._compute_mean(self._contributions, sample.fraud & sample.alert)),
            missed=self._to_feature_dict(self._compute_mean(self._contributions, sample.fraud & ~sample.alert)),
            watched=Rows(
                Watched(
                    feature=feature.name,
                    rank=ranks[index],
                    gap=fraud_gap.get_contribution(index),
                    share_of_gap=fraud_gap.compute_share(index),
                    legit_gap=legitimate_gap.get_contribution(index),
                    share_of_legit_gap=legitimate_gap.compute_share(index),
                    answer=_describe_contribution(index, fraud_gap, legitimate_gap, self._terms),
                )
                for index, feature in enumerate(self._features)
                if feature.is_watched(grouping)
            ),
            frauds_sampled=int(sample.fraud.sum()),
            legitimate_sampled=int((~sample.fraud).sum()),
            gap_errors=self._to_feature_dict(fraud_gap.standard_errors),
            legit_gap_errors=self._to_feature_dict(legitimate_gap.standard_errors),
        )

    def _decompose_gap(self, mask: Mask, *group_names: str | None) -> _GapDecomposition:
        """Return the gap between two `group_names` on the rows in `mask`, or an empty one if either has no rows.

        One of the names may be `OTHER_GROUPS`.
        """
        if None in group_names:
            return _GapDecomposition()
        codes = {name: code for code, name in enumerate(self._counts.names) if name in group_names}
        is_other = ~np.isin(self._group_codes, list(codes.values()))
        group_masks = [mask & (self._group_codes == codes[name] if name in codes else is_other) for name in group_names]
        first_mean, second_mean = (self._compute_mean(self._contributions, group_mask) for group_mask in group_masks)
        if first_mean is None or second_mean is None:
            return _GapDecomposition()
        standard_errors = None
        if self._standard_errors is not None:
            variances = [self._compute_variance(self._standard_errors, group_mask) for group_mask in group_masks]
            standard_errors = np.sqrt(variances[0] + variances[1])
        return _GapDecomposition(group_names[0], group_names[1], first_mean - second_mean, standard_errors)

    def _compute_variance(self, standard_errors: Floats, mask: Mask) -> Floats:
        """Return the variance of the weighted mean, over the rows in `mask`, of estimates with `standard_errors`."""
        weights = self._sample.population_weight[mask]
        normalised_weights = weights / weights.sum()
        return np.asarray(normalised_weights**2 @ standard_errors[mask] ** 2)

    def _compute_mean(self, values: Floats, mask: Mask) -> Floats | None:
        """Return the weighted column means of `values` over the rows in `mask`, or None if it selects no row."""
        if not mask.any():
            return None
        return np.asarray(np.average(values[mask], axis=0, weights=self._sample.population_weight[mask]))

    def _to_feature_dict(self, values: Floats | None) -> dict[str, float]:
        if values is None:
            return {}
        return {feature.name: float(value) for feature, value in zip(self._features, values, strict=True)}


def _get_reference(check: Check) -> str | None:
    """Return the name of the group or pooled groups that `check` compares its worst group with."""
    return OTHER_GROUPS if check.pooled_rate else check.best_group


def _describe_contribution(
    feature_index: int, fraud_gap: _GapDecomposition, legitimate_gap: _GapDecomposition, terms: OutcomeTerms
) -> str:
    """Return the report text on the contribution of `feature_index` to `fraud_gap` and `legitimate_gap`."""
    sentences = []
    for population, gap in ((terms.frauds, fraud_gap), (f"{terms.legitimate} rows", legitimate_gap)):
        share = gap.compute_share(feature_index)
        if share is None:
            reason = "are not two groups to compare" if gap.total is None else "is no gap in mean score to attribute"
            sentences.append(f"Among {population} there {reason}.")
            continue
        # Alerts come from the upper tail of the scores, so the gap in means can have the opposite sign.
        sign_note = ", which runs opposite to their gap in alerts" if (gap.total or 0) < 0 else ""
        sentences.append(
            f"Among {population} it {_describe_share(share)} the gap in mean score between {gap.first_group} and "
            f"{gap.second_group} ({gap.get_contribution(feature_index):+.2f} of {gap.total:.2f} log-odds){sign_note}."
        )
    return " ".join([*sentences, "This is how the model uses it; another feature may take over if it is removed."])


def _describe_share(share: float) -> str:
    """Return the verb phrase for a feature that contributes the fraction `share` of a gap."""
    if share >= 0.5:
        return "accounts for most of"
    if share >= 0.2:
        return "accounts for part of"
    if share <= -0.2:
        return "works against"
    return "accounts for little of"
