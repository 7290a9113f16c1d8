"""The part of a model's outcomes that is the same whether they were counted in a table or in arrays."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from faircatch.data.queries.harm import Harm
from faircatch.stats.confusion import Confusion


class CountedOutcomes(Protocol):
    """Counts with no access to the rows. `Outcomes` describes the attributes."""

    @property
    def overall(self) -> Confusion: ...

    @property
    def counts(self) -> Mapping[str, Confusion]: ...

    @property
    def harm(self) -> Mapping[str, Harm]: ...

    @property
    def censored_counts(self) -> Mapping[int, int]: ...

    @property
    def label_extremes(self) -> Sequence[CountedOutcomes]: ...

    @property
    def if_legitimate(self) -> CountedOutcomes | None: ...
