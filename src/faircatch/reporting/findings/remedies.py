"""Findings on the evaluated remedies."""

from collections.abc import Iterator, Sequence

from faircatch.reporting.findings.phrases import describe_group, describe_losses, format_points, format_rate_change
from faircatch.schema import finding_codes as codes
from faircatch.schema.causes import Remedy
from faircatch.schema.data import DataSummary
from faircatch.schema.document import Finding
from faircatch.schema.fairness import OperatingPoint
from faircatch.schema.registry import METRICS
from faircatch.utils.formatting import format_list, format_number, format_percent

_REMEDY_LABELS = {
    "new-features": "new features",
    "group-blind": "a group-blind adjustment",
    "common-threshold": "one threshold on the scores",
    "thresholds": "a threshold for each group",
    "reweight": "reweighting",
    "drop-features": "dropping features",
}


def generate_remedy_findings(
    remedies: Sequence[Remedy], operating_points: Sequence[OperatingPoint], data: DataSummary
) -> Iterator[Finding]:
    """Yield a finding for each of `remedies` that helps or is a trade-off, or one finding if none does.

    That finding quotes the lowest recall at a larger alert budget, from `operating_points`.
    """
    # `remedies` is in order of recommendation; the stable sort moves those that harm no group to the front.
    for remedy in sorted(remedies, key=lambda remedy: not _improves_recall_without_harm(remedy)):
        if remedy.outcome != "no-help":
            yield _build_remedy_finding(remedy, data)
    if not remedies or any(remedy.outcome != "no-help" for remedy in remedies):
        return
    top_remedy = remedies[0]
    group_phrase = describe_group(data, top_remedy.grouping, top_remedy.worst_group)
    remedy_labels = format_list(dict.fromkeys(map(_get_remedy_label, remedies)))
    message = f"Nothing that was tried was shown to help {group_phrase} at this number of alerts ({remedy_labels})."
    larger_budgets = [point for point in operating_points if 1.4 <= (point.budget or 0) <= 2.5]
    if METRICS[top_remedy.measure].label == 1 and larger_budgets:
        message += (
            f" With {format_number(larger_budgets[-1].budget, 2)} times the alerts, the lowest group's recall would be "
            f"{format_percent(larger_budgets[-1].gaps[top_remedy.grouping].lowest_recall)}."
        )
    action = (
        f"Look for new signals that tell {data.terms.fraud} from ordinary use {group_phrase}: "
        "no change that was tried is shown to help."
    )
    yield codes.NO_REMEDY_HELPS.create_finding("medium", top_remedy.grouping, message, action)


def _get_remedy_label(remedy: Remedy) -> str:
    return _REMEDY_LABELS.get(remedy.name.partition(":")[0], remedy.name)


def _improves_recall_without_harm(remedy: Remedy) -> bool:
    standings = {group.standing for changes in remedy.changes.values() for group in changes.groups}
    return remedy.recall_change > 0 and not remedy.thresholds and standings.isdisjoint({"loses", "mixed"})


def _build_remedy_finding(remedy: Remedy, data: DataSummary) -> Finding:
    group = next(
        candidate for candidate in remedy.changes[remedy.grouping].groups if candidate.name == remedy.worst_group
    )
    metric = METRICS[remedy.measure]
    group_phrase = describe_group(data, remedy.grouping, group.name)
    group_effect = f"{data.terms.format(metric.short_title)} {group_phrase} {format_rate_change(group, metric)}"
    before = remedy.totals["before"]
    after = remedy.totals["after"]
    overall_effect = (
        f"{data.terms.frauds} caught overall from {format_percent(before.recall)} to {format_percent(after.recall)}"
    )
    if before.money_missed is not None and after.money_missed is not None:
        overall_effect += f", and the amount missed from about {before.money_missed:,.0f} to {after.money_missed:,.0f}"
    message = (
        f"{remedy.description}: with the same number of alerts, this takes {group_effect}, "
        f"a gain of {format_points(remedy.gain)}. "
        f"It takes {overall_effect}. {remedy.reason}"
    )
    if not remedy.helps:
        action = (
            f"Weigh the remedy {remedy.name} ({_get_remedy_label(remedy)}): "
            f"it takes {group_effect}, but does harm elsewhere.{_describe_costs(remedy, data)}"
        )
        return codes.REMEDY_TRADE_OFF.create_finding("medium", remedy.grouping, message, action)
    recommendation = f"Trial {_get_remedy_label(remedy)} (the remedy {remedy.name}) on new data."
    if remedy.spec_lines:
        recommendation = (
            "Have the model retrained with the new inputs that this report lists (the remedy new-features)."
        )
    action = f"{recommendation} On the rows kept for its trial, it took {group_effect}; and {overall_effect}."
    action += _describe_costs(remedy, data)
    legal_notes = remedy.notes[:1] if remedy.thresholds else ()
    return codes.REMEDY_HELPS.create_finding(
        "medium", remedy.grouping, " ".join([message, *remedy.notes]), " ".join([action, *legal_notes])
    )


def _describe_costs(remedy: Remedy, data: DataSummary) -> str:
    """Return a sentence to append on every error rate of a group that `remedy` worsens significantly, or ""."""
    clauses = [
        f"{describe_group(data, grouping, group.name)}, {losses}"
        for grouping, changes in remedy.changes.items()
        for group in changes.groups
        if (losses := describe_losses(group, data.terms))
    ]
    return f" The cost: {'; '.join(clauses)}." if clauses else ""
