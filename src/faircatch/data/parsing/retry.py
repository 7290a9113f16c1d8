"""Retries a job after a type mismatch or malformed text. No other module rereads a table.

Types are first inferred from the head rows, and cells are parsed with plain casts. A query aborts at any row that
contradicts those types, and the job restarts with a full scan. In both cases the result is independent of row order.
A file that the typed CSV reader rejects is read again by the engine, as text.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.type_inference import ColumnFormat, TypeInference
from faircatch.data.sources.history import History
from faircatch.data.sources.source import Source
from faircatch.spec.model import Data
from faircatch.sql.engine import Engine, MalformedTextError, StrictParseError, TypeMismatchError


def read_with_retry[T](
    engine: Engine,
    source: Source,
    data: Data,
    job: Callable[[ColumnReader], T],
    *,
    formats: Mapping[str, ColumnFormat] | None = None,
    history: History | None = None,
) -> T:
    """Return the result of `job` on a reader of `source`, retrying with a full scan or a repaired source.

    `job` may run several times, so it must have no side effects until it has read every row.
    `formats` are the training formats by column name. `history` adds the rows that window features need.
    """
    needs_full_scan = False
    while True:
        try:
            combined_source = history.append_to(engine, source) if history else source
            inference = TypeInference(engine, combined_source, data, formats or {}, full_scan=needs_full_scan)
            return job(ColumnReader(inference))
        except StrictParseError:
            source = replace(source, typed_csv=None)
        except TypeMismatchError:
            needs_full_scan = True
        except MalformedTextError:
            history_source = history.rows if history else None
            if source.repair:
                source = source.repair()
            elif history and history_source and history_source.repair:
                history = replace(history, rows=history_source.repair())
            else:
                raise
