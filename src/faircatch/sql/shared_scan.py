"""Grouped aggregates that several analyses request from one relation, and that one scan computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from faircatch.sql.engine import Row
from faircatch.sql.relation import Relation

# A function that returns a requested result, and runs the scan if it has not run yet.
type Deferred[T] = Callable[[], T]


@dataclass
class _Request:
    key_sets: Sequence[Sequence[str]]
    sums: Sequence[str]
    maxima: Sequence[str]
    results: list[list[Row]] = field(default_factory=list)


class SharedScan:
    """Collects requests for aggregates of `table`. Reading one result computes all pending ones. Not thread-safe."""

    def __init__(self, table: Relation) -> None:
        self.table = table
        self._pending: list[_Request] = []

    def request_aggregates(
        self, key_sets: Sequence[Sequence[str]], sums: Sequence[str], maxima: Sequence[str] = ()
    ) -> Deferred[list[list[Row]]]:
        """Return the deferred rows of each of `key_sets`: its keys, the additive `sums`, and `maxima`."""
        request = _Request(key_sets, sums, maxima)
        self._pending.append(request)
        return partial(self._fetch_results, request)

    def _fetch_results(self, request: _Request) -> list[list[Row]]:
        if not request.results:
            self._run_pending()
        return request.results

    def _run_pending(self) -> None:
        key_sets = [keys for request in self._pending for keys in request.key_sets]
        sums = list(dict.fromkeys(sql for request in self._pending for sql in request.sums))
        maxima = list(dict.fromkeys(sql for request in self._pending for sql in request.maxima))
        aggregates = [*sums, *maxima]
        results = iter(self.table.fetch_grouping_sets(key_sets, (), sums, maxima=maxima))
        for request in self._pending:
            offsets = [aggregates.index(sql) for sql in (*request.sums, *request.maxima)]
            for keys in request.key_sets:
                indexes = [*range(len(keys)), *(len(keys) + offset for offset in offsets)]
                request.results.append([tuple(row[index] for index in indexes) for row in next(results)])
        self._pending.clear()
