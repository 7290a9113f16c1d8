"""Explains a failed check from the audit's results. Every sentence is conditional on supporting evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

from faircatch.reporting.findings.phrases import describe_group
from faircatch.schema.causes import Explanation
from faircatch.schema.data import DataSummary, Features, Proxy, UsedFeature
from faircatch.schema.deciding_check import Contrast
from faircatch.utils.formatting import format_list, format_percent, upper_first

_MIN_SCORE_GAP = 0.1  # In log-odds.
# Thresholds on one feature's share of the score gap.
_MIN_CONTRIBUTION_SHARE = 0.3
_MAJORITY_SHARE = 0.5
_MAX_DESCRIPTION_LENGTH = 80


@dataclass(frozen=True)
class Evidence:
    """The audit results from which the failed check in `contrast` is explained."""

    contrast: Contrast
    data: DataSummary
    proxy: Proxy
    features: Features
    explanation: Explanation | None
    is_trained: bool

    def explain_gap(self) -> str:
        """Return the explanation of the gap: evidence from the scores, followed by evidence from the labels."""
        return " ".join([*self._describe_score_evidence(), *self._describe_label_evidence()])

    @property
    def _worst_group_phrase(self) -> str:
        return describe_group(self.data, self.contrast.grouping, self.contrast.worst.name)

    def _describe_score_evidence(self) -> Iterator[str]:
        """Yield sentences that attribute the score gap to features, or that state why it cannot be attributed."""
        explanation = self.explanation
        terms = self.data.terms
        is_fraud_metric = self.contrast.metric.label == 1
        if explanation is None:
            cause = "the model could not be explained"
            if not self.features.model_inputs:
                cause = "it was given the model's output, but not the model"
            yield f"This audit cannot tell why: {cause}."
            return
        group_pair = (explanation.worst_group, explanation.best_group)
        gap = explanation.margin_gap
        contributions = explanation.gap_by_feature
        if not is_fraud_metric:
            group_pair = (explanation.most_alarmed_group, explanation.least_alarmed_group)
            gap = explanation.legit_margin_gap
            contributions = explanation.legit_gap_by_feature
        if group_pair != (self.contrast.worst.name, self.contrast.best.name) or gap is None or gap < _MIN_SCORE_GAP:
            yield "The evidence does not point to a reason: the two groups' average scores do not explain the gap."
            return
        subject = terms.format_heading(
            "{frauds} {there} look less" if is_fraud_metric else "{legitimate} rows {there} look more",
            there=self._worst_group_phrase,
        )
        top_feature, *other_features = sorted(
            self.features.used, key=lambda feature: -contributions.get(feature.name, 0)
        )
        if contributions[top_feature.name] < _MIN_CONTRIBUTION_SHARE * gap:
            top_names = format_list(feature.name for feature in (top_feature, *other_features[:2]))
            yield f"{subject} suspicious to the model, but no one input explains it."
            yield f"The largest parts come from {top_names}."
        elif is_fraud_metric and self.contrast.worst.name in top_feature.constant_in.get(self.contrast.grouping, ()):
            yield from self._describe_constant_feature(top_feature, explanation)
        else:
            qualifier = "mostly" if contributions[top_feature.name] >= _MAJORITY_SHARE * gap else "above all"
            yield f"{subject} suspicious to the model, {qualifier} because of {_describe_feature(top_feature)}."

    def _describe_constant_feature(self, feature: UsedFeature, explanation: Explanation) -> Iterator[str]:
        """Yield sentences stating that the model depends on `feature`, which is constant in the worst-served group."""
        grouping = self.contrast.grouping
        group = self.contrast.worst.name
        legend = self.data.groupings[grouping]
        source = next(
            (candidate for candidate in self.features.used if candidate.sql.strip('"') == legend.source), None
        )
        if group in legend.meanings:
            is_zero = source is not None and group in source.zero_in.get(grouping, ())
            meaning = f"{_describe_feature(source)} is zero" if source and is_zero else legend.meanings[group]
            yield f"{group} means that {meaning}."
        best_group_importance = explanation.importance.get(self.contrast.best.name, {})
        verb = (
            "leans most on"
            if best_group_importance
            and max(best_group_importance, key=best_group_importance.__getitem__) == feature.name
            else "leans on"
        )
        value_phrase = "always 0" if group in feature.zero_in.get(grouping, ()) else "always the same"
        yield f"To spot {self.data.terms.fraud}, the model {verb} {_describe_feature(feature)}."
        yield f"That is {value_phrase} {self._worst_group_phrase}, so it is no help there."

    def _describe_label_evidence(self) -> Iterator[str]:
        """Yield a sentence if the worst-served group's fraud rate or number of training frauds may explain the gap."""
        groups = {group.name: group for group in self.proxy.groups}
        worst = groups[self.contrast.worst.name]
        best = groups.get(self.contrast.best.name)
        if best is None:  # The reference is pooled.
            return
        terms = self.data.terms
        if self.contrast.metric.label != 1:
            if (worst.fraud_rate.low or 0) > (best.fraud_rate.high or 1):
                rates = (
                    f"{format_percent(worst.fraud_rate.value)} of rows, against {format_percent(best.fraud_rate.value)}"
                )
                yield (
                    f"{upper_first(terms.fraud)} is also recorded more often there ({rates}), "
                    "which tends to raise a model's scores."
                )
        elif self.is_trained and worst.frauds < best.frauds / 4 and not worst.enough_to_learn:
            yield f"It also had only {terms.format_count(worst.frauds)} there to learn from, against {best.frauds:,}."


def _describe_feature(feature: UsedFeature) -> str:
    """Return the name of `feature`, with the first sentence of its description in the spec if that is short."""
    description = (feature.why or "").partition(". ")[0].removesuffix(".")
    if not feature.is_described or len(description) > _MAX_DESCRIPTION_LENGTH:
        return feature.name
    return f"{feature.name} (“{description}”)"
