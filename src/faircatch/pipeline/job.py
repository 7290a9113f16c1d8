"""Opens a command's engine and input table, and resolves its spec."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.dataset.loading import load_dataset
from faircatch.data.dataset.plan import LoadPlan
from faircatch.data.parsing.joining import apply_join, parse_joins
from faircatch.data.sources.dispatch import open_source
from faircatch.data.sources.history import History
from faircatch.data.sources.reference import append_reference
from faircatch.data.sources.source import Source
from faircatch.errors import SpecError
from faircatch.files.input_files import InputSnapshot
from faircatch.pipeline.spec_resolution import SpecRequest
from faircatch.spec.binding import list_members
from faircatch.spec.loading import SpecSource, resolve_spec_path, to_name_list
from faircatch.spec.model import Spec
from faircatch.sql.engine import Engine
from faircatch.sql.factory import start_engine
from faircatch.utils.progress import log, log_step

if TYPE_CHECKING:
    from faircatch.models.external import ExternalModel


@dataclass(frozen=True)
class Job:
    """The open inputs of one command.

    Attributes:
        history: The history that window features need. None if there are no window features.
        preset: The name of the preset in use, if any.
        notes: Messages to add to the result's data notes.
        inputs: Every file that is read, for the provenance and so that no output replaces one.
        originals: Columns in their original types, for an external model that accepts data frames.
    """

    engine: Engine
    source: Source
    spec: Spec
    history: History | None
    preset: str | None
    notes: Sequence[str]
    inputs: Sequence[InputSnapshot]
    request: SpecRequest
    originals: Mapping[str, Any] | None = None

    @property
    def paths(self) -> list[Path]:
        return [snapshot.path for snapshot in self.inputs]

    def load_dataset(self, plan: LoadPlan) -> Dataset:
        """Return the dataset that `plan` loads from `source`."""
        log_step("Reading the table")
        return load_dataset(self.engine, self.source, self.spec, replace(plan, originals=self.originals), self.history)


@contextmanager
def open_job(
    data: object,
    spec: SpecSource | None,
    options: Mapping[str, Any],
    *,
    model: ExternalModel | None = None,
    history: object = None,
    with_features: bool = True,
    columns: Sequence[str] = (),
    preserve_order: bool = False,
    reference: object = None,
) -> Iterator[Job]:
    """Yield the job of a command that has one model or none. See `open_table` for the parameters."""
    with open_table(
        data,
        spec,
        options,
        model=model,
        history=history,
        columns=columns,
        preserve_order=preserve_order,
        reference=reference,
    ) as table:
        yield table.create_jobs((table.request, with_features))[0]


@contextmanager
def open_table(
    data: object,
    spec: SpecSource | None,
    options: Mapping[str, Any],
    *,
    model: ExternalModel | None,
    history: object,
    columns: Sequence[str] = (),
    preserve_order: bool = False,
    reference: object = None,
) -> Iterator[OpenTable]:
    """Yield `data`, opened on its engine with its joins and `reference`.

    `columns` are extra names for header detection. `preserve_order` keeps the row order through a join.
    """
    spec_options = {name: value for name, value in options.items() if name != "join"}
    request = SpecRequest.from_source(spec, spec_options, model)
    is_history_partial = bool(options.get("partial_history"))
    if is_history_partial and history is None:
        raise SpecError("partial_history (--partial-history) applies to --history, which was not given.")
    with start_engine(data, options.get("engine"), options.get("memory"), options.get("threads")) as engine:

        def open_with_joins(table: object, query: str | None) -> Source:
            source = open_source(engine, table, request.spec.data, request.list_layouts(columns), query)
            for join in parse_joins(options.get("join"), to_name_list(options.get("on"))):
                is_ordered = preserve_order or bool(model and model.accepts_frames)
                source = apply_join(engine, source, join, request.spec.data, preserve_order=is_ordered)
            return source

        source = open_with_joins(data, options.get("query"))
        input_tables = [(data, source)]
        if reference is not None:
            reference_source = open_with_joins(reference, None)
            input_tables.append((reference, reference_source))
            source = append_reference(source, reference_source, _list_required_columns(request, source))
        yield OpenTable(engine, input_tables, source, spec, request, history, is_history_partial)


def _list_required_columns(request: SpecRequest, source: Source) -> list[str]:
    """Return the columns of `source` that the spec of `request` reads, which a reference table must also have."""
    spec = request.resolve_spec(source, with_features=True)
    data = spec.data
    grouping_columns = (member.column for grouping in spec.groups.values() for member in list_members(grouping))
    names = (data.label, data.time, data.score, data.decision, *grouping_columns, *spec.features)
    return [name for name in names if name]


@dataclass(frozen=True)
class OpenTable:
    """An open input table with the command's arguments, from which each model creates its own `Job`.

    `input_tables` has an (argument, opened source) pair for each table in `source`: the data, and any reference.
    """

    engine: Engine
    input_tables: Sequence[tuple[object, Source]]
    source: Source
    spec: SpecSource | None
    request: SpecRequest
    history: object
    is_history_partial: bool = False

    def create_jobs(self, *requests: tuple[SpecRequest, bool]) -> list[Job]:
        """Return a job for each (request, with_features) in `requests`, with a note if none uses the history."""
        jobs = [self._create_job(request, with_features) for request, with_features in requests]
        if self.history is None or any(job.history for job in jobs):
            return jobs
        note = "The history was not used: no feature is a window over earlier rows."
        log.warning(note)
        return [replace(job, notes=[*job.notes, note]) for job in jobs]

    def _create_job(self, request: SpecRequest, with_features: bool) -> Job:
        source = self.source
        model = request.model
        spec = request.resolve_spec(source, with_features=with_features)
        preset = request.detect_preset(source.names)
        history, notes = _open_history(self, spec) if with_features else (None, [])
        if self.is_history_partial:
            notes.append("The history is declared partial, so window features may see less past than in training.")
        if preset != request.preset:
            notes.insert(0, f"The table has the layout of the {preset} preset, so that preset was used.")
        paths = [*source.paths, *(path for table in source.joined for path in table.source.paths)]
        if not preset and (spec_path := resolve_spec_path(self.spec)):
            paths.append(spec_path)
        if model:
            paths += model.files
        if history and history.rows:
            paths += history.rows.paths
        original_columns = None
        if model and model.accepts_frames:
            original_columns = _collect_original_columns(self.input_tables, spec, self.engine)
        inputs = [InputSnapshot.from_path(path) for path in paths]
        return Job(self.engine, source, spec, history, preset, notes, inputs, request, original_columns)


def _collect_original_columns(
    input_tables: Sequence[tuple[object, Source]], spec: Spec, engine: Engine
) -> dict[str, Any]:
    """Return the original column of `input_tables` for each feature of `spec` that has no SQL or categories.

    A column that contains a value of `data.missing` is omitted, because it must be parsed first.
    """
    from faircatch.data.sources.original_columns import concatenate_columns, contains_any, read_original_columns

    feature_names = [
        name for name, feature in spec.features.items() if feature.sql is None and feature.categories is None
    ]
    columns_by_table = [
        read_original_columns(
            engine, data, source, {name: source.names.get_index(name) for name in feature_names if name in source.names}
        )
        for data, source in (() if engine.name == "spark" else input_tables)
    ]
    return {
        name: column
        for name, column in concatenate_columns(columns_by_table).items()
        if not contains_any(column, spec.data.missing)
    }


def _open_history(table: OpenTable, spec: Spec) -> tuple[History | None, list[str]]:
    """Return the history that `spec` needs, or None if it has no window features, and the warnings logged."""
    if table.history is None and not spec.features:
        return None, []
    from faircatch.data.features.plan import plan_history

    history = plan_history(spec, table.source)
    warnings = []
    if table.history is not None and history is not None:
        history_source = open_source(table.engine, table.history, spec.data, [table.source.names.names])
        history = replace(history, rows=history_source, is_partial=table.is_history_partial)
        warnings = list(history_source.notes)
    for warning in warnings:
        log.warning(warning)
    return history, warnings
