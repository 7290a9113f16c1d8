"""Formats estimates and group names for the text of findings."""

from faircatch.schema.base import Estimate
from faircatch.schema.comparison import GroupChange
from faircatch.schema.data import MISSING_GROUP, DataSummary
from faircatch.schema.deciding_check import OTHER_GROUPS
from faircatch.schema.document import Finding
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import PRIMARY_CHECKS, Metric
from faircatch.utils.formatting import format_number, format_percent


class DataRequestFinding(Finding):
    """A finding whose action requests more labelled frauds."""

    @classmethod
    def from_finding(cls, finding: Finding) -> DataRequestFinding:
        return cls(**vars(finding))


def describe_group(data: DataSummary, grouping: str, group: str) -> str:
    """Return a phrase that identifies `group` of `grouping`, such as "in Low-Balance" or "where sex is F".

    A name defined in the spec is unambiguous; a raw value such as F or 2 needs its column name.
    """
    if group == OTHER_GROUPS:
        return "in all other groups together"
    if group == MISSING_GROUP:
        return f"in rows with no recorded {grouping}"
    if MISSING_GROUP in group.split(" × "):
        return f"in {group}, whose {grouping} is not fully recorded"
    legend = data.groupings.get(grouping)
    if legend is None or legend.source is None or group in legend.meanings:
        return f"in {group}"
    return f"where {legend.source} is {group}"


def format_rate(estimate: Estimate) -> str:
    """Return `estimate` as a percentage with its confidence interval."""
    return f"{format_percent(estimate.value)}, plausibly {estimate.format_interval()}"


def format_ratio(estimate: Estimate) -> str:
    """Return `estimate` as a multiple with its confidence interval."""
    return f"{format_number(estimate.value)} times (plausibly {estimate.format_interval(format_number)})"


def format_points(estimate: Estimate) -> str:
    """Return `estimate` in percentage points with its confidence interval. Smaller values get more decimals."""
    magnitude = abs(100 * (estimate.value or 0.0))
    if magnitude >= 5:
        decimal_count = 0
    elif magnitude >= 0.5:
        decimal_count = 1
    else:
        decimal_count = 3

    def format_value(share: float | None) -> str:
        return f"{100 * (share or 0.0):z.{decimal_count}f}"

    return f"{format_value(estimate.value)} points (plausibly {estimate.format_interval(format_value, ' to ')})"


def format_rate_change(group: GroupChange, metric: Metric) -> str:
    """Return `metric` in `group` before and after a change of model, as in "from 40% to 65%"."""
    before = getattr(group, f"{metric.name}_before")
    after = getattr(group, f"{metric.name}_after")
    return f"from {format_percent(before)} to {format_percent(after)}"


def describe_losses(group: GroupChange, terms: OutcomeTerms) -> str:
    """Return a phrase for the error rates of `group` that worsen significantly, or "" if none does."""
    losses = []
    for metric in PRIMARY_CHECKS:
        change = getattr(group, f"{metric.name}_change")
        is_worse = (change.high or 0) < 0 if metric.higher_is_better else (change.low or 0) > 0
        if is_worse:
            verb = "fall" if metric.higher_is_better else "rise"
            losses.append(f"{terms.format(metric.short_title)} {verb} {format_rate_change(group, metric)}")
    return " and ".join(losses)
