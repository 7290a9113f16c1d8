"""Loads a table as the spec describes it, in a sequence of stages."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from faircatch.data.dataset.dataset import Dataset, EncodedRows
from faircatch.data.dataset.encoding import encode_rows
from faircatch.data.dataset.entities import resolve_entity
from faircatch.data.dataset.exclusions import find_exclusions
from faircatch.data.dataset.feature_building import build_features
from faircatch.data.dataset.filtering import filter_rows, select_unscored_rows
from faircatch.data.dataset.grouping_components import build_frozen_rule
from faircatch.data.dataset.label_maturity import (
    LabelMaturity,
    derive_label_status,
    validate_reference_split,
    validate_saved_filter,
)
from faircatch.data.dataset.plan import LoadPlan
from faircatch.data.dataset.reading import read_rows
from faircatch.data.dataset.requested_columns import RequestedColumns, request_columns
from faircatch.data.dataset.summary import summarise_data
from faircatch.data.dataset.weights import Weights
from faircatch.data.dataset.withholding import withhold_rare_names
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.retry import read_with_retry
from faircatch.data.sources.history import History
from faircatch.data.sources.source import Source
from faircatch.errors import SpecError
from faircatch.spec.model import Spec
from faircatch.sql.engine import Engine
from faircatch.utils.formatting import format_list, normalise_text

if TYPE_CHECKING:
    from faircatch.data.features.category_encoding import BuiltFeatures


def load_dataset(engine: Engine, source: Source, spec: Spec, plan: LoadPlan, history: History | None = None) -> Dataset:
    """Return the audited rows of `source`. `history` has earlier rows for window features."""
    if spec.data.label is None and not plan.is_monitoring:
        column_names = format_list(source.names.names, 40)
        raise SpecError(f"Say which column marks fraud, with --label or a spec. The table has: {column_names}.")
    for name in spec.data.text:
        if name not in source.names:
            raise source.names.build_missing_error(name, "data.text")
    formats = plan.features.training_schema.formats if plan.features else None
    run_stages = partial(_run_stages, spec=spec, plan=plan, history=history)
    return read_with_retry(engine, source, spec.data, run_stages, formats=formats, history=history)


def _run_stages(reader: ColumnReader, spec: Spec, plan: LoadPlan, history: History | None) -> Dataset:
    columns = request_columns(reader, spec, plan)
    table = read_rows(columns, history)
    table, maturity = derive_label_status(table, spec, columns.time, plan)
    if plan.has_saved_filter:
        validate_saved_filter(table, str(spec.data.where))
    if plan.is_monitoring:
        validate_reference_split(table)
    rows = encode_rows(table, columns)
    rows = filter_rows(rows, columns)
    rows = resolve_entity(rows, reader, columns.candidates, plan)
    rows = withhold_rare_names(rows, columns.candidates)
    rows = find_exclusions(rows, columns.candidates)
    spec, features = build_features(rows, columns)
    dataset = _build_dataset(spec, rows, columns, features, maturity)
    return _add_model_inputs(dataset, columns, features) if features else dataset


def _build_dataset(
    spec: Spec,
    rows: EncodedRows,
    columns: RequestedColumns,
    features: BuiltFeatures | None,
    maturity: LabelMaturity | None,
) -> Dataset:
    table = features.table if features else rows.table
    groups = {
        grouping.name: build_frozen_rule(columns.spec.groups[grouping.name], grouping.groups.components)
        for grouping in rows.groupings
    }
    time_columns = [*filter(None, [columns.time]), *(columns.selector.ordering_columns if columns.selector else ())]
    return Dataset(
        spec=spec.copy_with(data=columns.data, groups=groups),
        table=table,
        summary=summarise_data(rows, columns, features),
        groupings=rows.groupings,
        strata=rows.strata,
        weights=Weights.from_data(columns.data),
        chosen_automatically=columns.selector is not None,
        time=columns.time,
        time_columns=list(dict.fromkeys(time_columns)),
        order_by_sql=" ORDER BY position" if columns.has_windows else "",
        unlabelled=replace(table, stored=rows.stored_unlabelled) if rows.stored_unlabelled else None,
        maturity=maturity,
        ring_keys=rows.ring_keys,
        unscored=select_unscored_rows(rows, table),
    )


def _add_model_inputs(dataset: Dataset, columns: RequestedColumns, features: BuiltFeatures) -> Dataset:
    """Return `dataset` with `features`, their source columns, and the formats that a saved model must record."""
    reader = columns.reader
    # A column that was read both as text and as a number or time is an input as the latter.
    text_first = sorted(reader.columns.values(), key=lambda column: column.kind != "text")
    columns_by_name = {column.name: column for column in text_first}
    source_names = {source for feature in features.columns for source in feature.sources}
    # Per-group thresholds depend on the time zone of a grouping's time columns.
    formats = {name: reader.get_format(name) for component in columns.all_components for name in component.sources}
    time_formats = {name: column_format for name, column_format in formats.items() if column_format.kind == "time"}
    dataset = replace(
        dataset,
        features=features.columns,
        inputs=[columns_by_name[name] for name in sorted(source_names, key=normalise_text)],
        trained_on=replace(features.training_schema, formats=time_formats | dict(features.training_schema.formats)),
    )
    if columns.plan.originals is None:
        return dataset
    from faircatch.data.dataset.input_frame import InputFrameBuilder

    return replace(
        dataset,
        input_builder=InputFrameBuilder.from_table(reader, features.table, features.columns, columns.plan.originals),
    )
