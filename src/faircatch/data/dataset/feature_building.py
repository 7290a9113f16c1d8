"""The stage of a load that selects any automatic features, and learns the categories of all of them."""

import difflib
from typing import TYPE_CHECKING

from faircatch.data.dataset.dataset import EncodedRows
from faircatch.data.dataset.requested_columns import RequestedColumns
from faircatch.errors import DataError, SpecError
from faircatch.spec.model import Spec
from faircatch.utils.formatting import normalise_text, quote_value

if TYPE_CHECKING:
    from faircatch.data.features.category_encoding import BuiltFeatures
    from faircatch.data.features.plan import FeaturePlan


def build_features(rows: EncodedRows, columns: RequestedColumns) -> tuple[Spec, BuiltFeatures | None]:
    """Return the spec with the final features and exclusions, and the features of `rows` if there are any."""
    plan = columns.plan
    selector = columns.selector
    if plan.features is None:
        return columns.spec, None
    spec = columns.spec
    if selector:
        spec = selector.select_features(rows.table.filter_rows(plan.fit_condition), rows.entity, rows.value_counts)
    if not spec.features:
        if plan.features.describe_only:
            return spec, None
        raise DataError("No column can be a feature. Add some, or audit a model's output with --score or --decision.")
    # Counting does not need these imports.
    from faircatch.data.features.category_encoding import learn_categories
    from faircatch.data.features.plan import FeaturePlan

    table = rows.table
    features = columns.features
    if features is None:
        features = FeaturePlan(columns.reader, spec, plan.features)
        table = features.derive_features(table)
    _validate_exclusions(features, is_automatic=selector is not None)
    built_features = learn_categories(features, table, plan.fit_condition, selector.value_counts if selector else None)
    return spec.copy_with(features=built_features.definitions), built_features


def _validate_exclusions(features: FeaturePlan, *, is_automatic: bool) -> None:
    """Raise an error if an excluded column is absent and its name is probably misspelled."""
    names = features.reader.names
    sources = {normalise_text(source): source for feature in features.features for source in feature.sources}
    for name, entry in features.spec.excluded.items():
        if name in names or entry.kind in ("replaced", "grouping") or features.config.frozen:
            continue
        if is_automatic and entry.kind == "unusable":
            raise names.build_missing_error(name, "the exclusions")
        if matches := difflib.get_close_matches(normalise_text(name), sources, n=1, cutoff=0.8):
            raise SpecError(
                f"The excluded column {quote_value(name)} is not in the table, but a feature reads "
                f"{quote_value(sources[matches[0]])}. Did you mean that? Correct or remove the exclusion."
            )
