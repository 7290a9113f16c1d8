"""Resolves the spec from the file or preset, the options, the table's columns and any external model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from faircatch.data.sources.source import HeaderCandidates, Source
from faircatch.errors import SpecError
from faircatch.spec.binding import bind_groups, find_direct_grouping_columns, list_required_columns, load_preset_columns
from faircatch.spec.loading import PRESETS, SpecSource, apply_options, load_spec, to_name_list
from faircatch.spec.model import Budget, Excluded, Spec
from faircatch.spec.names import ColumnIndex
from faircatch.utils.formatting import normalise_text

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel


@dataclass(frozen=True)
class SpecRequest:
    """The inputs to spec resolution that are known before the table is opened.

    Attributes:
        spec: `user_spec` merged with `options` and the spec of any saved `model`.
        preset: The preset that the user named.
        presets: The required columns of each preset that may be detected from the table.
        user_spec: The user's file, preset or mapping alone.
    """

    spec: Spec
    options: Mapping[str, Any]
    preset: str | None
    presets: Mapping[str, Sequence[str]]
    model: ExternalModel | None
    user_spec: Spec

    @classmethod
    def from_source(
        cls, spec_source: SpecSource | None, options: Mapping[str, Any], model: ExternalModel | None
    ) -> SpecRequest:
        """Return the request for `spec_source` (a path, preset name or mapping) with `options` and `model` applied."""
        user_spec = Spec() if spec_source is None else load_spec(spec_source)
        if model and model.saved:
            spec = model.saved.spec
            if spec_source is not None:
                spec = _merge_saved_spec(user_spec, spec, model.saved.group_thresholds)
            return cls(apply_options(spec, options), options, None, {}, model, user_spec)
        spec = apply_options(user_spec, options)
        preset = spec_source if isinstance(spec_source, str) and spec_source in PRESETS else None
        presets = load_preset_columns() if spec_source is None and spec.data.label is None else {}
        return cls(spec, options, preset, presets, model, user_spec)

    @property
    def groups(self) -> list[str]:
        return to_name_list(self.options.get("groups"))

    def list_layouts(self, extra_columns: Sequence[str]) -> HeaderCandidates:
        """Return the column lists for header detection: the spec's plus `extra_columns`, then each preset's."""
        grouping_columns = [member for name in self.groups for member in name.split("+")]
        return [[*list_required_columns(self.spec), *grouping_columns, *extra_columns], *self.presets.values()]

    def detect_preset(self, names: ColumnIndex) -> str | None:
        """Return the first of `presets` whose columns are all in `names`, or else `preset`."""
        matches = (name for name, required in self.presets.items() if all(column in names for column in required))
        return next(matches, self.preset)

    def resolve_spec(self, source: Source, *, with_features: bool) -> Spec:
        """Return the spec bound to the columns of `source`. `with_features` is whether features will be built."""
        names = source.names
        preset = self.detect_preset(names)
        spec = self.spec if preset == self.preset else apply_options(load_spec(str(preset)), self.options)
        spec = _round_threshold_to_score_type(bind_groups(spec, self.groups, names), source)
        for name in to_name_list(self.options.get("text")):
            names.get_index(name, "data.text")
        if self.model:
            return self.model.align_spec(spec, names)
        if not with_features:  # No later step reads these columns, so their names are validated here.
            for option in ("amount", "time"):
                for name in to_name_list(self.options.get(option)):
                    names.get_index(name, option)
        return _exclude_grouping_features(spec, names) if preset and with_features else spec


def validate_fraud_class(spec: Spec, *models: ExternalModel | None) -> None:
    """Raise SpecError if `spec` sets `fraud_class` and none of `models` reads it. A saved model keeps its own."""
    fraud_class = spec.data.fraud_class
    if fraud_class is None:
        return
    if not any(model and (not model.saved or model.saved.spec.data.fraud_class == fraud_class) for model in models):
        raise SpecError(
            "fraud_class selects a class of your own model, given with --model. It does not apply to scores, "
            "decisions or a model that faircatch trains or saved. Remove it; --positive names the label for fraud."
        )


def validate_option_dependencies(spec: Spec, options: Mapping[str, Any]) -> None:
    """Raise SpecError if one of `options` can have no effect, because `spec` lacks the column that it applies to."""
    data = spec.data
    if options.get("alert_value") is not None and data.alert_value and not data.decision:
        raise SpecError("alert_value (--alert-value) names values of a decision column. Name it with --decision.")
    if options.get("period") is not None and not data.time:
        raise SpecError("period (--period) needs the time of each row. Name its column with --time.")


def _merge_saved_spec(spec: Spec, saved_spec: Spec, threshold_groupings: Collection[str]) -> Spec:
    """Return `spec` merged with `saved_spec`, whose features, threshold and frozen groupings take precedence.

    `threshold_groupings` are the groupings that have per-group thresholds, which are always retained.
    """
    frozen_groupings = {
        name: grouping for name, grouping in saved_spec.groups.items() if name in (*spec.groups, *threshold_groupings)
    }
    return spec.copy_with(
        data=saved_spec.data.copy_with(**spec.data.model_dump(exclude_defaults=True)),
        groups=spec.groups | frozen_groupings if spec.groups else saved_spec.groups,
        features=saved_spec.features,
        excluded=saved_spec.excluded | spec.excluded,
        operating_point=Budget(),
    )


def _round_threshold_to_score_type(spec: Spec, source: Source) -> Spec:
    """Return `spec` with its threshold rounded to the type of 16- or 32-bit scores, as NumPy compares them."""
    score = spec.data.score or ""
    threshold = spec.operating_point.threshold
    float_type = source.get_narrow_float_type(source.names.get_index(score)) if score in source.names else None
    if threshold is None or float_type is None:
        return spec
    import numpy as np

    if abs(threshold) > float(np.finfo(float_type).max):
        return spec
    rounded_threshold = float(str(np.dtype(float_type).type(threshold)))
    return spec.copy_with(operating_point=spec.operating_point.copy_with(threshold=rounded_threshold))


def _exclude_grouping_features(spec: Spec, names: ColumnIndex) -> Spec:
    """Return `spec` without the features that read a grouping column, so that `--group` overrides a preset."""
    grouping_columns = set(map(normalise_text, find_direct_grouping_columns(spec)))
    if not grouping_columns:
        return spec
    from faircatch.spec.lineage import trace_lineages

    excluded_names = [
        name
        for name, lineage in trace_lineages(spec, names).items()
        if grouping_columns & set(map(normalise_text, lineage.sources))
    ]
    return spec.copy_with(
        features={name: feature for name, feature in spec.features.items() if name not in excluded_names},
        excluded=spec.excluded | dict.fromkeys(excluded_names, Excluded(kind="grouping", why="It reads a grouping.")),
    )
