"""The policy that converts scores to alerts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from faircatch.data.dataset.groups import compute_group_key
from faircatch.data.parsing.spellings import SpellingIndex


@dataclass(frozen=True)
class AlertPolicy:
    """The thresholds at which scores become alerts. If `threshold` is None, the decision column is used instead.

    `group_thresholds` holds at most one grouping; a group that it does not list uses `threshold`.
    `budget` is the number of alerts or false alarms, according to `budget_unit`.
    `plausible_thresholds` are those that sampling variation could have produced for the same `budget`.
    `is_default` is true if the user set no operating point.
    """

    description: str
    threshold: float | None = None
    group_thresholds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    budget: float | None = None
    budget_unit: Literal["false_alarms", "alerts"] = "alerts"
    plausible_thresholds: Sequence[float] = ()
    is_default: bool = False

    def get_group_thresholds(self, groups: Iterable[str]) -> list[float | None]:
        """Return the threshold listed for each of `groups` under any spelling, or None."""
        thresholds = {
            group: threshold for by_group in self.group_thresholds.values() for group, threshold in by_group.items()
        }
        name_index = SpellingIndex(thresholds, compute_group_key)
        return [None if name is None else thresholds[name] for name in map(name_index.find_value, groups)]

    def resolve_thresholds(self, groups: Iterable[str]) -> list[float | None]:
        """Return the effective threshold of each of `groups`: its listed one, or the common `threshold`."""
        return [
            self.threshold if group_threshold is None else group_threshold
            for group_threshold in self.get_group_thresholds(groups)
        ]
