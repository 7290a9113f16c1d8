"""Resolves a spec's groupings against a table's columns."""

from collections.abc import Iterator, Sequence

from faircatch.errors import SpecError
from faircatch.spec.loading import PRESETS, load_spec
from faircatch.spec.model import MAX_GROUPINGS, Grouping, Spec
from faircatch.spec.names import JOIN_ADVICE, ColumnIndex
from faircatch.utils.formatting import normalise_text, quote_value


def load_preset_columns() -> dict[str, list[str]]:
    """Return, by preset name, the columns that identify the preset's table."""
    return {name: list_required_columns(load_spec(name)) for name in PRESETS}


def list_required_columns(spec: Spec) -> list[str]:
    """Return the label column of `spec` and the source column of each of its groupings."""
    sources = [grouping.column or name for name, grouping in spec.groups.items()]
    return [name for name in (spec.data.label, *sources) if name]


def bind_groups(spec: Spec, requested: Sequence[str], names: ColumnIndex) -> Spec:
    """Return `spec` with its groupings resolved against `names`, and every crossed member as a full definition.

    If `requested` is not empty, the groupings that it names replace those of `spec`.
    """
    declared = {normalise_text(name): (name, grouping) for name, grouping in spec.groups.items()}

    def resolve_grouping(name: str) -> tuple[str, Grouping]:
        if normalise_text(name) in declared:
            return declared[normalise_text(name)]
        if name in names:
            column = names.resolve_name(name)
            return column, Grouping(column=column)
        if "+" not in name:
            raise names.build_missing_error(name, "a grouping", JOIN_ADVICE)
        return name, Grouping(cross=tuple(name.split("+")))

    def expand_grouping(name: str, grouping: Grouping) -> Grouping:
        if not grouping.cross:
            return grouping if grouping.sql or grouping.column else grouping.copy_with(column=name)
        members = [resolve_grouping(member) if isinstance(member, str) else (name, member) for member in grouping.cross]
        if any(member.cross for _, member in members):
            raise SpecError(f"Grouping {quote_value(name)} crosses a crossed grouping. List all its members instead.")
        return grouping.copy_with(cross=tuple(expand_grouping(*member) for member in members))

    if len(requested) > len(set(requested)) and not any(name in names for name in requested):
        raise SpecError(f"groups takes the names of columns, not {len(requested):,} cells.")
    groupings = dict(map(resolve_grouping, requested)) if requested else spec.groups
    if len(groupings) > MAX_GROUPINGS:
        raise SpecError(
            f"{len(groupings)} groupings are more than the limit of {MAX_GROUPINGS}. Split them across several audits."
        )
    return spec.copy_with(groups={name: expand_grouping(name, grouping) for name, grouping in groupings.items()})


def list_members(grouping: Grouping) -> list[Grouping]:
    """Return the members that the bound `grouping` crosses, or `grouping` itself if it is not crossed."""
    return [member for member in grouping.cross if isinstance(member, Grouping)] or [grouping]


def find_direct_grouping_columns(spec: Spec) -> Iterator[str]:
    """Yield the columns that a grouping of `spec` is named after, or uses without mapping or binning."""
    for name, grouping in spec.groups.items():
        for member in list_members(grouping):
            is_transformed = member.values or member.is_binned
            if member.column and (normalise_text(member.column) == normalise_text(name) or not is_transformed):
                yield member.column
