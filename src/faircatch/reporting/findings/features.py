"""Findings on label leakage, proxy features and excluded model inputs."""

from collections.abc import Iterator

from faircatch.schema import finding_codes as codes
from faircatch.schema.data import Features, UsedFeature
from faircatch.schema.document import Finding
from faircatch.schema.outcome import OutcomeTerms
from faircatch.utils.formatting import format_list, format_percent, normalise_text, upper_first

_STRONG_SIGNAL_ACCURACY = 0.75
_GROUPING_SOURCE_ACCURACY = 0.99
_EVALUATE_OUTCOMES_ACTION = (
    "A model can work out the groups from other inputs, so judge it by its results for each group."
)
_EXCLUSION_DESCRIPTIONS = {
    "grouping": "a grouping",
    "leak": "excluded as a leak",
    "identifier": "an identifier",
    "score": "a model's output",
    "weight": "the rows' weight",
}


def generate_feature_findings(features: Features, terms: OutcomeTerms) -> Iterator[Finding]:
    """Yield findings for the `features` that leak the label, reveal a grouping or are constant within a group."""
    for value_range in features.fraud_only_stretches:
        range_phrase = (
            f"From {value_range.column} {value_range.start} to {value_range.end}"
            if value_range.start
            else f"In one stretch of {value_range.column}"
        )
        yield codes.LABEL_LEAK.create_finding(
            "high",
            value_range.column,
            f"{range_phrase} every row is {terms.fraud}: {terms.format_count(value_range.frauds)}, "
            f"{format_percent(value_range.share_of_frauds)} of all. "
            f"{upper_first(terms.frauds)} and {terms.legitimate} rows seem to have been collected separately.",
            f"Draw both from the same period, and keep {value_range.column} out of the features.",
        )
    if not features.model_inputs:
        return
    yield from _generate_excluded_input_findings(features)
    if features.joint_leak:
        names = format_list(features.joint_leak)
        yield codes.LABEL_LEAK.create_finding(
            "high",
            names,
            f"Together, {names} give the label away, so the model may look far better here than in use.",
            f"Check that {names} are known when the decision is made, and that the outcome does not decide "
            "which of them are filled in.",
        )
    for feature in sorted(features.used, key=lambda feature: -(feature.label_power or 0)):
        if feature.leaks:
            evidence = f"alone nearly gives the label (balanced accuracy {feature.label_power or 0:.2f})"
            if feature.frauds_marked is not None:
                evidence = (
                    f"has a value that is nearly always {terms.fraud} and marks "
                    f"{format_percent(feature.frauds_marked)} of the {terms.frauds}"
                )
            message = f"{feature.name} {evidence}, so the model may look far better here than in use."
            action = (
                f"Check that {feature.name} is really known when the decision is made: it looks too good to be true."
            )
            yield codes.LABEL_LEAK.create_finding("high", feature.name, message, action)
        if feature.revealed:
            associations = [
                f"{grouping} ({_describe_association(feature, grouping, features)})" for grouping in feature.revealed
            ]
            message = f"{feature.name} reveals {format_list(associations)}."
            yield codes.FEATURE_REVEALS_GROUP.create_finding("medium", feature.name, message, _EVALUATE_OUTCOMES_ACTION)
        if feature.constant_in:
            yield _build_constant_feature_finding(feature)
    for grouping, joint_association in features.together.items():
        has_no_single_proxy = not any(grouping in feature.revealed for feature in features.used)
        if has_no_single_proxy and joint_association.revealed:
            yield codes.FEATURE_REVEALS_GROUP.create_finding(
                "medium",
                grouping,
                f"No one feature reveals {grouping}, but together they do "
                f"(balanced accuracy {joint_association.together:.2f}; chance {joint_association.chance:.2f}).",
                _EVALUATE_OUTCOMES_ACTION,
            )


def _describe_association(feature: UsedFeature, grouping: str, features: Features) -> str:
    accuracy = feature.reveals[grouping] or 0
    chance_accuracy = features.together[grouping].chance or 1
    if grouping in feature.groups_marked and accuracy < (1 + chance_accuracy) / 2:
        return (
            f"{format_percent(feature.groups_marked[grouping])} of one group hold a value that hardly anyone else does"
        )
    return f"balanced accuracy {accuracy:.2f}; chance {chance_accuracy:.2f}"


def _build_constant_feature_finding(feature: UsedFeature) -> Finding:
    """Return the finding that `feature` is constant in a group. Severity is low if it defines the grouping."""
    is_unexpected = any(
        (feature.reveals.get(grouping) or 0) < _GROUPING_SOURCE_ACCURACY for grouping in feature.constant_in
    )
    groups = format_list(group for groups in feature.constant_in.values() for group in groups)
    return codes.FEATURE_CONSTANT_IN_GROUP.create_finding(
        "medium" if is_unexpected and (feature.label_power or 0) >= _STRONG_SIGNAL_ACCURACY else "low",
        feature.name,
        f"{feature.name} has one value on every row of {groups}, so its signal is switched off there.",
        f"Find a signal for {groups}, where {feature.name} tells a model nothing.",
    )


def _generate_excluded_input_findings(features: Features) -> Iterator[Finding]:
    """Yield a finding for each excluded column, protected column and copy of a grouping that `features` read.

    Only an external model can read an excluded column, because faircatch rejects such features in its own.
    """
    exclusion_kinds = {
        normalise_text(column.name): column.kind
        for column in features.excluded
        if column.kind in _EXCLUSION_DESCRIPTIONS
    }
    protected_columns = {source for feature in features.used for source in feature.protected}
    copied_groupings = {
        source: grouping
        for feature in features.used
        for grouping in feature.copies
        # A spec that defines a grouping from a feature's column declares that dependency itself.
        if set(feature.reads).isdisjoint(features.together[grouping].sources)
        for source in feature.reads
    }
    for source in dict.fromkeys(source for feature in features.used for source in feature.reads):
        action = f"Confirm that using {source} in decisions is lawful and intended, or retrain without it."
        if kind := exclusion_kinds.get(normalise_text(source)):
            code = codes.MODEL_READS_GROUPING if kind == "grouping" else codes.MODEL_READS_EXCLUDED
            yield code.create_finding(
                "high", source, f"The model reads {source}, which is {_EXCLUSION_DESCRIPTIONS[kind]}.", action
            )
        elif source in copied_groupings:
            message = (
                f"The model reads {source}, which determines {copied_groupings[source]}, alone or with other columns."
            )
            yield codes.MODEL_READS_PROTECTED.create_finding("high", source, message, action)
        elif source in protected_columns:
            message = f"The model reads {source}, which by its name is a protected trait."
            yield codes.MODEL_READS_PROTECTED.create_finding("high", source, message, action)
