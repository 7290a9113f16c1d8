"""The first stage of a load: requests every column from the reader, so that the source is scanned once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from faircatch.data.dataset.entities import KeyColumn, read_candidates
from faircatch.data.dataset.grouping_components import GroupingComponent, read_components
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.dataset.roles import read_challenger_roles, read_roles
from faircatch.data.features.selection import FeatureSelector
from faircatch.data.parsing.columns import Column, ColumnReader
from faircatch.errors import SpecError
from faircatch.spec.model import Data, Grouping, Spec
from faircatch.utils.formatting import normalise_text, quote_value

if TYPE_CHECKING:
    from faircatch.data.features.plan import FeaturePlan


@dataclass(frozen=True)
class RequestedColumns:
    """The columns that `reader` will read for `spec` and `plan`.

    Attributes:
        data: `spec.data`, with the time column and the split that window features imply.
        roles: SQL by role name.
        components: The components of each grouping of `spec`, followed by those of `plan.within`.
        features: The features that `spec` lists, if `plan` builds any.
        selector: Selects the features, if `plan` builds any and `spec` lists none.
        candidates: The columns that could be the entity.
        auxiliary_names: The columns that are read only as `candidates` or as a challenger's output.
    """

    reader: ColumnReader
    spec: Spec
    plan: LoadPlan
    data: Data
    roles: Mapping[str, str]
    time: Column | None
    components: Sequence[Sequence[GroupingComponent]]
    features: FeaturePlan | None
    selector: FeatureSelector | None
    candidates: Sequence[KeyColumn]
    auxiliary_names: frozenset[str]

    @property
    def all_components(self) -> list[GroupingComponent]:
        return [component for components in self.components for component in components]

    @property
    def has_windows(self) -> bool:
        return self.features is not None and self.features.has_windows

    @property
    def needs_rows(self) -> bool:
        """Whether any query reads the rows after the base counts."""
        if self.plan.features or self.plan.reads_outcomes:
            return True
        return bool(self.data.entity or self.data.weight or self.candidates or self.time)


def request_columns(reader: ColumnReader, spec: Spec, plan: LoadPlan) -> RequestedColumns:
    """Request from `reader` the label, the features, the groupings, the other roles and the entity candidates."""
    data = spec.data
    label = reader.read_as_stored(data.label, "the label").sql if data.label else "CAST(NULL AS INTEGER)"
    features = None
    selector = None
    if plan.features and spec.features:
        from faircatch.data.features.plan import FeaturePlan  # Imports SQLGlot, which counting does not need.

        features = FeaturePlan(reader, spec, plan.features)
    elif plan.features:
        # A monitor that dropped a column for one invalid cell would lose its earlier alarms.
        selector = FeatureSelector(reader, spec, lenient=plan.features.describe_only and not plan.is_monitoring)
    if features and features.has_windows:
        default_split = "time" if plan.purpose in (Purpose.TRAINING, Purpose.FEATURE_ANALYSIS) else None
        data = data.copy_with(time=features.time_column, split=data.split or default_split)
    components_by_grouping = _read_groupings(reader, spec, plan.within)
    roles, time = read_roles(reader, data, plan)
    used_names = {column.name for column in reader.columns.values()}
    candidates = read_candidates(reader, spec)
    roles |= read_challenger_roles(reader, plan)
    return RequestedColumns(
        reader=reader,
        spec=spec,
        plan=plan,
        data=data,
        roles={"label": label} | roles,
        time=time,
        components=components_by_grouping,
        features=features,
        selector=selector,
        candidates=candidates,
        auxiliary_names=frozenset(column.name for column in reader.columns.values()) - used_names,
    )


def _read_groupings(reader: ColumnReader, spec: Spec, within: str | None) -> list[list[GroupingComponent]]:
    groupings = list(spec.groups.items())
    if within:
        groupings.append((within, spec.groups.get(within) or Grouping(column=within)))
    reader.profile_columns(grouping.column for _, grouping in groupings if grouping.column)
    components_by_grouping = [read_components(reader, name, grouping) for name, grouping in groupings]
    label = normalise_text(str(spec.data.label))
    for (name, _), components in zip(groupings, components_by_grouping, strict=True):
        if any(normalise_text(source) == label for component in components for source in component.sources):
            raise SpecError(f"The grouping {quote_value(name)} reads the label. Group by another column.")
    return components_by_grouping
