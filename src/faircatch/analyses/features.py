"""Documents each feature, and tests whether it predicts a grouping or leaks the label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from faircatch.analyses.coverage import measure_feature_coverage
from faircatch.analyses.group_copies import find_group_copies
from faircatch.analyses.joint_leaks import find_joint_leak
from faircatch.analyses.pure_values import find_pure_values
from faircatch.analyses.temporal_checks import find_fraud_only_ranges
from faircatch.data.dataset.dataset import Dataset, EncodedGrouping
from faircatch.data.features.selection import PROTECTED_COLUMN
from faircatch.data.queries.samples import Sample, compute_stratum_rates, draw_stratified_sample
from faircatch.schema.base import Rows
from faircatch.schema.data import ExcludedColumn, Features, Reveal, UsedFeature
from faircatch.spec.model import Excluded, Spec
from faircatch.spec.name_heuristics import is_protected_trait_name
from faircatch.sql.relation import Relation
from faircatch.stats.separability import BalancedClasses, compute_histogram_accuracy, rank_values
from faircatch.utils.formatting import format_list, normalise_text

LEAK_ACCURACY = 0.95
# Sample sizes for legitimate rows and frauds.
_QUOTAS = (24_000, 6_000)
_MAX_CLASSES = 12
# No joint model is trained if a single feature reaches this accuracy.
_SATURATED_ACCURACY = 0.995
_MAX_TRAINING_ROWS = 8_000
type Accuracies = list[float | None]


@dataclass(frozen=True)
class PredictionTarget:
    """The label or a grouping as `classes` to predict, with each feature's balanced accuracy in `accuracies`."""

    classes: BalancedClasses
    accuracies: Accuracies

    def is_revealed_by(self, feature_index: int, min_accuracy: float | None = None) -> bool:
        """Return whether the feature at `feature_index` predicts the target, as `is_significant` defines it."""
        return self.is_significant(self.accuracies[feature_index], min_accuracy)

    def is_significant(self, accuracy: float | None, min_accuracy: float | None = None) -> bool:
        """Return whether `accuracy` reaches `min_accuracy` and exceeds random guessing by three standard errors.

        `min_accuracy` defaults to the midpoint between random guessing and 1.
        """
        if accuracy is None:
            return False
        random_accuracy = 1 / len(self.classes)
        return (
            accuracy >= (min_accuracy or (1 + random_accuracy) / 2)
            and accuracy - 3 * self.classes.compute_max_standard_error() > random_accuracy
        )


def analyse_features(table: Relation, dataset: Dataset, *, model_inputs: bool) -> Features:
    """Return the feature report of `dataset`, measured on a sample of `table`.

    `model_inputs` is whether the features are known to be the inputs of the audited model.
    """
    used_features: list[UsedFeature] = []
    joint_predictability: dict[str, Reveal] = {}
    joint_leak: list[str] = []
    sample_size = 0
    if dataset.features:
        dataset = replace(dataset, table=table)  # It stores the label and group codes, which every scan reads.
        sample = _draw_feature_sample(table, dataset)
        sample_size = len(sample)
        label_target, *targets = measure_predictability(sample)
        grouping_targets = dict(zip(dataset.spec.groups, targets, strict=True))
        used_features = _describe_features(dataset, sample, label_target, grouping_targets)
        joint_predictability = {
            grouping.name: _measure_joint_predictability(
                dataset, grouping, sample, grouping_targets[grouping.name], fit_model=model_inputs
            )
            for grouping in dataset.groupings
        }
        if model_inputs and not any(feature.leaks for feature in used_features):
            joint_leak = [used_features[index].name for index in find_joint_leak(dataset, sample)]
    spec = dataset.spec
    if dataset.chosen_automatically and not model_inputs:
        # No model is known to read them, so they stay in `dataset`, where only the blind-spot search reads them.
        spec = spec.copy_with(excluded=spec.excluded | build_sensitive_exclusions(used_features))
        used_features = [feature for feature in used_features if not feature.is_sensitive]
    excluded = _list_excluded_columns(spec, dataset.summary.entity, used_features if model_inputs else None)
    used_names = {feature.name for feature in used_features}
    columns = [feature for feature in dataset.features if feature.name in used_names]
    return Features(
        chosen_automatically=dataset.chosen_automatically,
        model_inputs=model_inputs,
        used=Rows(used_features),
        excluded=Rows(excluded),
        encodings={
            feature.name: {category: code for code, category in feature.listed_categories.items()}
            for feature in columns
            if feature.listed_categories
        },
        categories_withheld={feature.name: feature.withheld_count for feature in columns if feature.withheld_count},
        together=joint_predictability,
        fraud_only_stretches=Rows(find_fraud_only_ranges(dataset)),
        rows_sampled=sample_size,
        joint_leak=Rows(joint_leak),
    )


def build_sensitive_exclusions(features: Iterable[UsedFeature]) -> dict[str, Excluded]:
    """Return an exclusion for the column of each of the automatically chosen `features` that is sensitive."""
    exclusions = {}
    for feature in features:
        if feature.copies:
            why = f"It determines {format_list(feature.copies)}, alone or with other columns."
            # The age that is derived from a date also reads the event's time, which is not a copy.
            column = max(feature.reads, key=lambda name: (feature.name.startswith(name), len(name)))
            exclusions[column] = Excluded(kind="grouping", why=why)
        exclusions |= dict.fromkeys(feature.protected, PROTECTED_COLUMN)
    return exclusions


def measure_predictability(sample: Sample) -> list[PredictionTarget]:
    """Return the accuracy of each feature of `sample` at predicting the label, and then each grouping."""
    codes_by_target = [sample.fraud.astype(np.int64), *sample.groups.T]
    weights = sample.population_weight
    targets = [
        PredictionTarget(BalancedClasses.from_codes(codes, sample.split_index, weights, _MAX_CLASSES), [])
        for codes in codes_by_target
    ]
    for ranks in map(rank_values, sample.x.T):
        for target in targets:
            target.accuracies.append(compute_histogram_accuracy(ranks, target.classes))
    return targets


def _draw_feature_sample(table: Relation, dataset: Dataset) -> Sample:
    """Return a sample of `table`, stratified by label and by each grouping of `dataset`."""
    summary = dataset.summary
    counts_by_key = {"0": np.array([[summary.rows - summary.frauds, summary.frauds]], np.float64)}
    counts_by_key |= {grouping.column: grouping.counts for grouping in dataset.groupings}
    probabilities = {key: compute_stratum_rates(counts, _QUOTAS, 20) for key, counts in counts_by_key.items()}
    return draw_stratified_sample(table, dataset, probabilities, "y")


def _describe_features(
    dataset: Dataset, sample: Sample, label_target: PredictionTarget, grouping_targets: Mapping[str, PredictionTarget]
) -> list[UsedFeature]:
    """Return the result record of each feature of `dataset`."""
    pure_values = find_pure_values(dataset, sample)
    coverage = measure_feature_coverage(dataset, sample)
    copy_indices = {
        grouping.name: find_group_copies(sample, grouping, group_codes)
        for grouping, group_codes in zip(dataset.groupings, sample.groups.T, strict=True)
    }
    used_features = []
    for index, feature in enumerate(dataset.features):
        read_columns = feature.sources[: len(feature.lineage.values)]
        definition = dataset.spec.features[feature.name]
        constant_in = coverage[index].constant_in
        fraud_coverage, group_coverage = pure_values[index]
        is_leak = label_target.is_revealed_by(index, LEAK_ACCURACY) or fraud_coverage is not None
        risk_answer = None
        if definition.risk:
            risk_answer = _describe_risk(index, label_target, grouping_targets, constant_in, is_leak)
        used_features.append(
            UsedFeature(
                name=feature.name,
                sql=feature.lineage.sql,
                sources=Rows(feature.sources),
                reads=Rows(read_columns),
                why=definition.why,
                risk=definition.risk,
                missing=coverage[index].missing_count,
                reveals={name: target.accuracies[index] for name, target in grouping_targets.items()},
                revealed=Rows(
                    name
                    for name, target in grouping_targets.items()
                    if target.is_revealed_by(index) or name in group_coverage
                ),
                constant_in={name: Rows(groups) for name, groups in constant_in.items()},
                zero_in={name: Rows(filter(groups.__getitem__, groups)) for name, groups in constant_in.items()},
                label_power=label_target.accuracies[index],
                leaks=is_leak,
                risk_answer=risk_answer,
                frauds_marked=fraud_coverage,
                groups_marked=group_coverage,
                copies=Rows(name for name, indices in copy_indices.items() if index in indices),
                protected=Rows(filter(is_protected_trait_name, read_columns)),
            )
        )
    return used_features


def _describe_risk(
    feature_index: int,
    label_target: PredictionTarget,
    grouping_targets: Mapping[str, PredictionTarget],
    constant_in: Mapping[str, Iterable[str]],
    is_leak: bool,
) -> str:
    """Return the report text with the measurements for the risk that the spec declares for `feature_index`."""
    sentences = []
    for name, target in grouping_targets.items():
        if (accuracy := target.accuracies[feature_index]) is not None:
            verb = "reveals" if target.is_revealed_by(feature_index) else "does not reveal"
            sentences.append(
                f"It {verb} {name} (balanced accuracy {accuracy:.2f}; chance {1 / len(target.classes):.2f})."
            )
    sentences += [
        f"It is constant in {format_list(groups)}, so it carries no signal there." for groups in constant_in.values()
    ]
    if is_leak:
        sentences.append(f"Alone it nearly gives the label ({label_target.accuracies[feature_index]:.2f}).")
    return " ".join(sentences) or "There are too few rows to measure it."


def _measure_joint_predictability(
    dataset: Dataset, grouping: EncodedGrouping, sample: Sample, target: PredictionTarget, *, fit_model: bool
) -> Reveal:
    """Return the accuracy of all features at predicting `grouping`, with and without those that read its sources.

    The accuracies are None unless `fit_model` is set.
    """
    class_count = len(target.classes)
    sources = Rows(grouping.groups.sources)
    if class_count < 2:
        return Reveal(None, class_count, None, None, sources)
    if not fit_model:
        return Reveal(1 / class_count, class_count, None, None, sources)
    all_indices = list(range(len(dataset.features)))
    indirect_indices = [index for index in all_indices if not set(dataset.features[index].sources) & set(sources)]
    full_accuracy = _measure_joint_accuracy(sample, target, all_indices)
    indirect_accuracy = full_accuracy
    if indirect_indices != all_indices:
        indirect_accuracy = _measure_joint_accuracy(sample, target, indirect_indices)
    accuracy = max(full_accuracy, indirect_accuracy)
    return Reveal(1 / class_count, class_count, accuracy, indirect_accuracy, sources, target.is_significant(accuracy))


def _measure_joint_accuracy(sample: Sample, target: PredictionTarget, feature_indices: list[int]) -> float:
    """Return the held-out balanced accuracy of boosted trees that predict `target` from `feature_indices`.

    The result is at least the accuracy of the best single feature.
    """
    from faircatch.models.trees import train_booster

    classes = target.classes
    class_count = len(classes)
    max_single_accuracy = max((target.accuracies[index] or 0.0 for index in feature_indices), default=1 / class_count)
    train_rows = np.flatnonzero(classes.split_index == 0)
    test_rows = np.flatnonzero(classes.split_index == 1)
    if (
        len(feature_indices) < 2
        or max_single_accuracy >= _SATURATED_ACCURACY
        or min(len(set(classes.codes[rows])) for rows in (train_rows, test_rows)) < class_count
    ):
        return max_single_accuracy
    # The sample is in hash order, so the first rows of a class are a uniform subsample of it.
    rows_per_class = _MAX_TRAINING_ROWS // class_count
    train_rows = np.concatenate(
        [train_rows[classes.codes[train_rows] == code][:rows_per_class] for code in range(class_count)]
    )
    x = sample.x[classes.rows][:, feature_indices]
    train_codes = classes.codes[train_rows]
    train_weights = classes.weight[train_rows]
    balanced_weights = train_weights / np.bincount(train_codes, train_weights)[train_codes]
    parameters: dict[str, object] = {"max_depth": 6, "eta": 0.5, "max_bin": 64, "nthread": 1}
    if class_count > 2:
        parameters |= {"objective": "multi:softmax", "num_class": class_count}
    else:
        parameters |= {"objective": "binary:logistic"}
    round_count = max(60 // class_count, 8)
    booster = train_booster(
        x[train_rows], train_codes, balanced_weights / balanced_weights.mean(), parameters, round_count
    )
    test_codes = classes.codes[test_rows]
    test_weights = classes.weight[test_rows]
    is_correct = np.round(booster.inplace_predict(x[test_rows])) == test_codes
    class_accuracies = np.bincount(test_codes, test_weights * is_correct) / np.bincount(test_codes, test_weights)
    return max(float(class_accuracies.mean()), max_single_accuracy)


def _list_excluded_columns(
    spec: Spec, entity: str | None, model_inputs: Sequence[UsedFeature] | None
) -> list[ExcludedColumn]:
    """Return each column of `spec` that is not a feature, with its first reason. `model_inputs` is None if unknown."""

    def describe_grouping(name: str) -> str:
        if model_inputs is None:
            return "For fairness testing. Whether the model reads it is unknown."
        if copy_names := [feature.name for feature in model_inputs if name in feature.copies]:
            return f"For fairness testing; the model can read it from {format_list(copy_names)}."
        is_read = any(
            normalise_text(name) == normalise_text(source) for feature in model_inputs for source in feature.sources
        )
        return f"For fairness testing; {'a' if is_read else 'no'} feature reads a column of this name."

    data = spec.data
    columns = [ExcludedColumn(name, entry.kind, entry.why) for name, entry in spec.excluded.items()]
    columns += [ExcludedColumn(name, "grouping", describe_grouping(name)) for name in spec.groups]
    columns += [
        ExcludedColumn(name, "score", "The output of the model under audit.")
        for name in (data.score, data.decision)
        if name
    ]
    if entity:
        columns.append(ExcludedColumn(entity, "identifier", "Names the entity that rows belong to."))
    if data.weight:
        columns.append(ExcludedColumn(data.weight, "weight", "Says how many rows each stands for."))
    first_by_name = {normalise_text(column.name): column for column in reversed(columns)}
    return [column for column in columns if first_by_name[normalise_text(column.name)] is column]
