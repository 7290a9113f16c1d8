"""The `score` command: a saved model applied to new rows, in one pass and bounded memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from faircatch.data.dataset.grouping_components import read_components
from faircatch.data.features.history_validation import validate_history
from faircatch.data.features.plan import FeatureColumn, FeaturePlan
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.retry import read_with_retry
from faircatch.data.sources.history import ORDER_COLUMNS, History
from faircatch.errors import DataError, SpecError
from faircatch.files.atomic_write import PathLike, to_local_path
from faircatch.models.scoring import ALERT_COUNT_COLUMN, UNLISTED_COUNT_COLUMN, ScoringStep
from faircatch.models.serialization import SavedModel
from faircatch.pipeline.job import Job, open_job
from faircatch.schema.base import Record
from faircatch.spec.options import (
    HistoryOption,
    InputKeywords,
    OverwriteOption,
    PrefixOption,
    ReasonsOption,
    expand_keywords,
)
from faircatch.sql import table_writer
from faircatch.sql.engine import Engine, Stream
from faircatch.sql.expressions import build_number_text_sql
from faircatch.sql.table_writer import OutputColumn
from faircatch.utils.formatting import format_count, quote_value
from faircatch.utils.progress import log, log_step

# Consumes the output columns of the stream of scored rows.
type RowConsumer[T] = Callable[[Engine, Sequence[OutputColumn], Stream], T]


@dataclass(frozen=True)
class ScoringSummary(Record):
    """The row counts of one scoring run.

    Attributes:
        rows: The rows scored.
        unseen: By feature, the rows with a category that was absent in training.
        missing: By feature, the rows with no value.
        in_unlisted_group: The rows that got the default threshold because their group has no per-group threshold.
        alerts: The alerts raised. None on Spark, where counting them would run the model twice.
    """

    rows: int
    unseen: Mapping[str, int]
    missing: Mapping[str, int]
    in_unlisted_group: int
    alerts: int | None


@dataclass(frozen=True)
class _ScoringRequest:
    """The output options of a scoring run. With `is_typed`, text that is parsed as numbers is output as numbers."""

    reason_count: int
    prefix: str
    is_typed: bool


@dataclass(frozen=True)
class FraudModel:
    """A model saved by `audit --out`. `load_model` opens one.

    Attributes:
        threshold: The minimum score of an alert.
        features: The names of the model's inputs, in order.

    Example:
        >>> model = faircatch.load_model("audit/model")
        >>> 0 < model.threshold < 1, model.features[0]
        (True, 'step')
    """

    saved: SavedModel
    directory: Path

    @property
    def threshold(self) -> float:
        return self.saved.threshold

    @property
    def features(self) -> list[str]:
        return list(self.saved.spec.features)

    @expand_keywords
    def score(
        self,
        data: object,
        *,
        history: HistoryOption = None,
        reasons: ReasonsOption = 0,
        prefix: PrefixOption = "",
        **options: Unpack[InputKeywords],
    ) -> Any:
        """Return `data` with `score` and `alert` columns, as an Arrow table in input order or a Spark DataFrame.

        Args:
            data: The rows to score, as a path or a table. They need no label.

        Example:
            >>> faircatch.load_model("audit/model").score(rows, reasons=2).column_names[-3:]
            ['score', 'alert', 'reasons']
        """
        with open_job(
            data, self.saved.spec, options, history=history, columns=self.features, preserve_order=True
        ) as job:
            request = _ScoringRequest(reasons, prefix, is_typed=True)
            return self._run_scoring(job, request, table_writer.collect_stream)[0]

    @expand_keywords
    def write_scores(
        self,
        data: object,
        write: PathLike,
        *,
        history: HistoryOption = None,
        reasons: ReasonsOption = 0,
        prefix: PrefixOption = "",
        overwrite: OverwriteOption = False,
        **options: Unpack[InputKeywords],
    ) -> ScoringSummary:
        """Stream `data` with `score` and `alert` columns to the file `write`, and return the row counts.

        Args:
            data: The rows to score.
            write: The path of the Parquet or CSV output.

        Example:
            >>> faircatch.load_model("audit/model").write_scores(rows, "scored.parquet").rows
            3000
        """
        request = _ScoringRequest(reasons, prefix, is_typed=table_writer.infer_delimiter(to_local_path(write)) is None)
        with open_job(
            data, self.saved.spec, options, history=history, columns=self.features, preserve_order=True
        ) as job:
            inputs = [*job.paths, *self.directory.glob("*.json")]
            table_output = table_writer.plan_table_output(write, job.engine, "score", inputs, overwrite=overwrite)
            return self._run_scoring(job, request, table_output.write_rows)[1]

    def _run_scoring[T](
        self, job: Job, request: _ScoringRequest, consume_rows: RowConsumer[T]
    ) -> tuple[T, ScoringSummary]:
        """Score the rows of `job`, and return the result of `consume_rows` and the row counts."""
        log_step("Scoring the rows")
        if request.reason_count < 0:
            raise SpecError(f"reasons must be 0 or more, not {request.reason_count}.")
        if job.history and job.history.rows is None:
            raise SpecError(
                "The model has window features, which aggregate earlier rows. Give those rows with --history; "
                "without them the windows of the first new rows would be incomplete."
            )
        for note in job.source.notes:
            log.warning(note)
        score_rows = partial(self._score_rows, job, request, consume_rows)
        formats = self.saved.training_schema.formats
        return read_with_retry(job.engine, job.source, job.spec.data, score_rows, formats=formats, history=job.history)

    def _score_rows[T](
        self, job: Job, request: _ScoringRequest, consume_rows: RowConsumer[T], reader: ColumnReader
    ) -> tuple[T, ScoringSummary]:
        """Run one attempt of `_run_scoring`, with the column types that `reader` currently infers."""
        spec = self.saved.spec
        plan = FeaturePlan(reader, spec, self.saved.feature_config)
        if self.saved.score_column:
            score_sql = reader.read_number(self.saved.score_column, exact=False).sql
            self.saved.require_score_scale(reader.build_relation(), score_sql)
        components = [
            component
            for name in self.saved.group_thresholds
            for component in read_components(reader, name, spec.groups[name])
        ]
        scoring_step = ScoringStep(self.saved, plan.features, components, request.reason_count).build_step()
        added_names = [name for name in scoring_step.outputs if name not in (ALERT_COUNT_COLUMN, UNLISTED_COUNT_COLUMN)]
        added_columns = [OutputColumn(request.prefix + name, name, name == "reasons") for name in added_names]
        step_counters = [name for name in scoring_step.outputs if name not in added_names]
        if not reader.engine.aggregates_while_streaming:
            step_counters.remove(ALERT_COUNT_COLUMN)

        passthrough_columns = _build_passthrough_columns(reader, added_columns, is_typed=request.is_typed)
        column_by_alias = {f"passthrough{index}": column for index, column in enumerate(passthrough_columns)}
        passthrough_sql = {alias: column.sql for alias, column in column_by_alias.items()}
        counters = _build_counter_columns(reader.engine, plan.features)
        input_sql = _build_input_sql(plan, job.history, passthrough_sql, counters)
        stream = reader.engine.stream_batches(
            input_sql, list(column_by_alias), scoring_step, [*counters, *step_counters]
        )
        aliased_columns = [column._replace(sql=alias) for alias, column in column_by_alias.items()]
        result = consume_rows(job.engine, [*aliased_columns, *added_columns], stream)
        if blank_row_count := reader.inference.blank_row_count:
            log.warning(f"Skipped {format_count(blank_row_count, 'row')} with every cell empty.")
        return result, _summarise_counts(stream.totals, plan.features)


def load_model(path: PathLike) -> FraudModel:
    """Return the model that `audit --out` saved at `path`.

    Args:
        path: The model/ directory in the output directory.

    Example:
        >>> faircatch.load_model("audit/model").score(rows).num_rows
        3000
    """
    return FraudModel(SavedModel.from_directory(to_local_path(path)), to_local_path(path))


def _build_input_sql(
    plan: FeaturePlan, history: History | None, passthrough_sql: Mapping[str, str], counters: Mapping[str, str]
) -> str:
    """Return a subquery of the rows to score, in input order.

    It has the features of `plan`, and the columns `passthrough_sql` and `counters`. Rows of `history` are omitted.
    """
    if not plan.has_windows:
        return plan.derive_features(plan.reader.build_relation(passthrough_sql)).derive_columns(counters).sql
    table = plan.derive_features(plan.reader.build_relation({**passthrough_sql, **ORDER_COLUMNS}))
    validate_history(plan, table, history)
    return f"(SELECT * FROM {table.derive_columns(counters).sql} WHERE NOT is_history ORDER BY position)"


def _build_passthrough_columns(
    reader: ColumnReader, added_columns: Sequence[OutputColumn], *, is_typed: bool
) -> list[OutputColumn]:
    """Return an output column for each input column of `reader`.

    Raise DataError if one has the name of one of `added_columns`. For `is_typed`, see `_ScoringRequest`.
    """
    for column in added_columns:
        if column.name in reader.names:
            raise DataError(
                f"The table already has a column {quote_value(column.name)}. Name the new ones with --prefix."
            )
    columns = []
    for index, (name, storage_type) in enumerate(zip(reader.names.names, reader.source.storage, strict=True)):
        number_column = reader.columns.get(f"n{index}")
        raw_name = reader.names.raw_names[index]
        name = raw_name if raw_name.strip() else name
        if (
            is_typed
            and storage_type == "text"
            and number_column
            and number_column.unguarded
            and reader.infer_kind(name) == "number"
        ):
            columns.append(OutputColumn(name, number_column.unguarded))
        elif not is_typed and storage_type == "float" and reader.source.from_sheet:
            # A workbook displays 1001, not 1001.0.
            columns.append(OutputColumn(name, build_number_text_sql(f"c{index}")))
        elif index in reader.source.infinite_indexes:
            # Arrow and Parquet have no infinite date.
            columns.append(OutputColumn(name, f"CAST(c{index} AS VARCHAR)"))
        else:
            columns.append(OutputColumn(name, f"c{index}", is_text=storage_type in ("text", "other", "opaque")))
    return columns


def _build_counter_columns(engine: Engine, features: Sequence[FeatureColumn]) -> dict[str, str]:
    """Return the SQL of 0/1 columns whose sums count all rows, and the missing and unseen values of `features`."""
    conditions = {"all_rows": "true"}
    for feature in features:
        conditions[f"missing_{feature.column}"] = f"{feature.raw if feature.codebook else feature.column} IS NULL"
        if feature.codebook:
            unseen_conditions = [f"{feature.column} IS NULL"]
            if feature.known_text:
                lookup_sql = engine.build_lookup_sql(feature.raw, dict.fromkeys(sorted(feature.known_text), 1))
                unseen_conditions.append(f"{lookup_sql} IS NULL")
            conditions[f"unseen_{feature.column}"] = f"{feature.raw} IS NOT NULL AND ({' OR '.join(unseen_conditions)})"
    return {name: f"CAST({condition} AS TINYINT)" for name, condition in conditions.items()}


def _summarise_counts(totals: Mapping[str, int], features: Sequence[FeatureColumn]) -> ScoringSummary:
    """Return the summary of the counter `totals` for `features`, and log its warnings."""

    def count_by_feature(kind: str) -> dict[str, int]:
        return {feature.name: count for feature in features if (count := totals.get(f"{kind}_{feature.column}"))}

    unseen_counts = count_by_feature("unseen")
    missing_counts = count_by_feature("missing")
    for name, row_count in unseen_counts.items():
        log.warning(f"{name}: {format_count(row_count, 'row')} with an unseen category, scored as missing.")
    if unlisted_count := totals.get(UNLISTED_COUNT_COLUMN, 0):
        log.warning(
            f"{format_count(unlisted_count, 'row')} in a group with no threshold of its own got the default threshold."
        )
    return ScoringSummary(
        totals["all_rows"], unseen_counts, missing_counts, unlisted_count, totals.get(ALERT_COUNT_COLUMN)
    )
