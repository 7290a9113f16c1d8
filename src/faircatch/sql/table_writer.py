"""Writes a query's rows as Parquet or CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from faircatch.errors import OutputError
from faircatch.files.atomic_write import OutputSet, PathLike, to_local_path
from faircatch.spec.names import quote_name
from faircatch.sql.arrow_output import collect_batches, write_parquet
from faircatch.sql.engine import Engine, Stream
from faircatch.sql.expressions import format_literal
from faircatch.utils.formatting import normalise_text, quote_value, replace_surrogates

if TYPE_CHECKING:
    import pyarrow as pa

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".parquet": None, ".pq": None}
_FORMULA_PATTERN = re.compile(r"^ *[=+@\t\r-]")
_NUMBER_PATTERN = "^[+-]([0-9.,% $€£¥₵₦₹]*([eE][+-]?[0-9]+)?|(?i:inf|infinity|nan))$"


class OutputColumn(NamedTuple):
    """A column to write: its header `name` and its `sql`. If `is_text`, formulas are escaped in delimited files."""

    name: str
    sql: str
    is_text: bool = False


def infer_delimiter(path: Path) -> str | None:
    """Return the delimiter that the suffix of `path` implies, or None for Parquet."""
    suffix = path.suffix.lower()
    if path.suffix == ".gz" and _DELIMITERS.get(Path(path.stem).suffix.lower()):
        suffix = Path(path.stem).suffix.lower()
    if suffix not in _DELIMITERS:
        raise OutputError(f"Cannot infer the output format of {path.name}. End it in .parquet, .csv, .tsv or .csv.gz.")
    return _DELIMITERS[suffix]


def collect_stream(engine: Engine, outputs: Sequence[OutputColumn], stream: Stream) -> Any:
    """Return the columns `outputs` of `stream`, as the native frame type of `engine`."""
    if stream.batches is None:
        return engine.fetch_frame(_build_output_query(outputs, stream.relation))
    with engine.translate_errors():
        return collect_batches(_select_columns(outputs, stream.batches))


def _validate_names(outputs: Sequence[OutputColumn]) -> None:
    """Raise `OutputError` if the names of two `outputs` collide."""
    used_names = set()
    for output in outputs:
        if normalise_text(output.name) in used_names:
            raise OutputError(f"Two output columns would be named {quote_value(output.name)}. Rename one of them.")
        used_names.add(normalise_text(output.name))


def _build_output_query(outputs: Sequence[OutputColumn], rows: str) -> str:
    """Return a SELECT of `outputs` from the FROM item `rows`."""
    _validate_names(outputs)
    return f"SELECT {', '.join(f'{output.sql} AS {quote_name(output.name)}' for output in outputs)} FROM {rows}"


def _select_columns(outputs: Sequence[OutputColumn], batches: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Return `batches` with only the `outputs`, whose `sql` must be column names."""
    import pyarrow as pa

    _validate_names(outputs)
    schema = pa.schema(batches.schema.field(output.sql).with_name(output.name) for output in outputs)
    selected = (pa.record_batch([batch[output.sql] for output in outputs], schema=schema) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, selected)


@dataclass(frozen=True)
class TableTarget:
    """The destination of an output table. `local` is None if `location` is a URL."""

    location: str
    delimiter: str | None
    local: OutputSet | None

    def write_rows(self, engine: Engine, outputs: Sequence[OutputColumn], rows: str | Stream) -> None:
        """Write the columns `outputs` of `rows`, a FROM item or a stream. A local file is created atomically."""
        if self.local is None:
            self._write_to_path(engine, outputs, rows, self.location)
            return
        with self.local.stage_files() as staging:
            self._write_to_path(engine, outputs, rows, str(staging.absolute() / self.local.names[0]))

    def _write_to_path(self, engine: Engine, outputs: Sequence[OutputColumn], rows: str | Stream, path: str) -> None:
        if isinstance(rows, Stream) and rows.batches is not None and not self.delimiter:
            with engine.translate_errors():
                write_parquet(_select_columns(outputs, rows.batches), path)
            return
        relation = rows.relation if isinstance(rows, Stream) else rows
        query = _build_output_query(list(map(_escape_formulas, outputs)) if self.delimiter else outputs, relation)
        engine.write_query(query, path, self.delimiter, streamed=isinstance(rows, Stream))


def plan_table_output(
    location: PathLike, engine: Engine, kind: str, inputs: Sequence[Path], *, overwrite: bool
) -> TableTarget:
    """Return the target at `location` for the command `kind`. Raise `OutputError` now if it cannot be written."""
    path = to_local_path(location)
    delimiter = infer_delimiter(path)
    if "://" in str(location):
        if engine.name != "spark":
            raise OutputError(f"{location} is not a local path. Write there with --engine spark.")
        if overwrite:
            raise OutputError(f"--overwrite applies only to local paths. Remove {location}, or choose another path.")
        return TableTarget(str(location), delimiter, None)
    if replace_surrogates(str(path.absolute())) != str(path.absolute()):
        raise OutputError(
            f"The path {replace_surrogates(str(path))} is not UTF-8, so it cannot be written. Choose another."
        )
    local = OutputSet.from_path(path, kind, inputs, overwrite=overwrite)
    local.check_writable()
    return TableTarget(str(location), delimiter, local)


def _escape_formulas(output: OutputColumn) -> OutputColumn:
    """Return `output` with an apostrophe before any name or value that a spreadsheet would evaluate as a formula."""
    name = "'" + output.name if _FORMULA_PATTERN.match(output.name) else output.name
    if not output.is_text:
        return output._replace(name=name)
    text = f"CAST({output.sql} AS VARCHAR)"
    is_number = f"fc_matches(trim({text}), {format_literal(_NUMBER_PATTERN)})"
    is_formula = f"fc_matches({text}, {format_literal(_FORMULA_PATTERN.pattern)}) AND NOT {is_number}"
    has_safe_prefix = f"{text} >= 'A' OR ({text} >= '0' AND {text} < ':')"
    return OutputColumn(
        name, f"CASE WHEN {has_safe_prefix} THEN {text} WHEN {is_formula} THEN '''' || {text} ELSE {text} END"
    )
