"""Learns the categories that the spec does not declare, and records merged spellings and unseen values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from faircatch.data.features.categories import (
    Codebook,
    ValueCounts,
    fetch_value_counts,
    find_common_spellings,
    find_listable_keys,
    find_merged_spellings,
)
from faircatch.data.features.config import FeatureConfig, TrainingSchema
from faircatch.data.features.identifiers import is_long_digit_string
from faircatch.data.features.plan import FeatureColumn, FeaturePlan, build_encoding_layers
from faircatch.data.features.selection import find_text_exclusion
from faircatch.errors import DataError
from faircatch.schema.base import Rows
from faircatch.schema.data import Merged, Unseen
from faircatch.spec.model import MAX_CATEGORIES, Feature
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import quote_value, to_category_key

_MAX_UNSEEN_EXAMPLES = 10


@dataclass(frozen=True)
class BuiltFeatures:
    """A table with encoded features, and their metadata.

    `definitions` include the categories that a spec may list. The codebooks of features with withheld categories are
    in `training_schema`.
    """

    table: Relation
    columns: Sequence[FeatureColumn]
    definitions: dict[str, Feature]
    training_schema: TrainingSchema
    merged: Sequence[Merged]
    unseen: Sequence[Unseen]


def learn_categories(
    plan: FeaturePlan, table: Relation, row_filter: str = "true", cached_counts: Mapping[str, ValueCounts] | None = None
) -> BuiltFeatures:
    """Return `table`, a result of `plan.derive_features`, with its text features encoded.

    Categories are learnt from the rows that satisfy the SQL `row_filter`. `cached_counts` has, by feature name, value
    counts that were already computed on those rows.
    """
    text_features = [feature for feature in plan.features if feature.type == "text"]
    value_counts = dict(cached_counts or {})
    uncounted_columns = {feature.name: feature.raw for feature in text_features if feature.name not in value_counts}
    value_counts |= fetch_value_counts(table.filter_rows(row_filter), uncounted_columns)
    features = {feature.name: feature for feature in plan.features}
    definitions = dict(plan.spec.features)
    codebooks = {}
    merged = []
    unseen = []
    for feature in text_features:
        name = feature.name
        counts = _validate_cardinality(feature, value_counts[name], plan.config)
        spellings = find_common_spellings(counts)
        frequent_keys = find_listable_keys(table.filter_rows(row_filter), feature.raw, counts)
        listable_keys = {key for key in frequent_keys if not is_long_digit_string(name, key)}
        listable_keys |= set(map(to_category_key, feature.listed_categories.values()))
        codebook = feature.codebook or Codebook.from_spellings(spellings, listable_keys)
        codes = codebook.find_codes(spellings)
        listed_categories = {code: spellings[key] for key, code in codes.items() if key in listable_keys}
        listed_categories |= feature.listed_categories
        features[name] = replace(feature, codebook=codebook, listed_categories=dict(sorted(listed_categories.items())))
        if row_filter == "true":
            encoded_count = sum(count for cell, count in counts.items() if to_category_key(cell) in codes)
            features[name] = replace(features[name], encoded_count=encoded_count)
        if features[name].withheld_count:
            codebooks[name] = codebook.hash_withheld(listed_categories)
        else:
            definitions[name] = definitions[name].copy_with(categories=tuple(features[name].listed_categories.values()))
        listable_counts = {cell: count for cell, count in counts.items() if to_category_key(cell) in listable_keys}
        merged += find_merged_spellings(feature.lineage.column or name, listable_counts)
        unseen_cells = [
            cell for cell in counts if to_category_key(cell) not in codes or _is_unknown_to_model(feature, cell)
        ]
        if unseen_cells:
            example_keys = sorted(set(map(to_category_key, unseen_cells)) & listable_keys)[:_MAX_UNSEEN_EXAMPLES]
            examples = [spellings[key] for key in example_keys]
            unseen.append(Unseen(name, sum(counts[cell] for cell in unseen_cells), Rows(examples)))
    reader = plan.reader
    formats = {
        reader.names.resolve_name(name): reader.get_format(name)
        for feature in plan.features
        for name in feature.lineage.values
    }
    learnt_features = (features[feature.name] for feature in text_features if feature.codebook is None)
    table = table.derive_columns(*build_encoding_layers(table.engine, learnt_features))
    training_schema = TrainingSchema(formats, codebooks)
    return BuiltFeatures(table, list(features.values()), definitions, training_schema, merged, unseen)


def _validate_cardinality(feature: FeatureColumn, counts: ValueCounts, config: FeatureConfig) -> Mapping[str, int]:
    """Return the `counts` to learn the categories of `feature` from. Raise DataError above MAX_CATEGORIES."""
    if config.is_external and feature.codebook is None and find_text_exclusion(feature.name, counts):
        return {}  # An external model may have identifier inputs that it ignores.
    if counts is None or (feature.codebook is None and len(set(map(to_category_key, counts))) > MAX_CATEGORIES):
        raise DataError(
            f"The feature {quote_value(feature.name)} has more than {MAX_CATEGORIES:,} categories. "
            "Is it an identifier? Exclude it, or merge its categories."
        )
    return counts


def _is_unknown_to_model(feature: FeatureColumn, cell: str) -> bool:
    """Return whether the model encodes `feature` itself and has no category for `cell`.

    Numeric codes may be passed to the model as numbers, so `cell` also matches without its leading zeros.
    """
    return bool(feature.known_text) and feature.known_text.isdisjoint([cell, cell.lstrip("0") or "0"])
