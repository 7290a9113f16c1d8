"""Describes an audit's verdict for non-statisticians: the affected groups, the gap and its uncertainty."""

from collections.abc import Iterator, Mapping

from faircatch.reporting.findings.phrases import describe_group, format_points, format_rate
from faircatch.reporting.findings.summary import MAX_SECONDARY_SENTENCES
from faircatch.schema.base import Verdict
from faircatch.schema.data import MISSING_GROUP, DataSummary
from faircatch.schema.deciding_check import Contrast, build_contrast, find_deciding_check
from faircatch.schema.fairness import Check, Fairness, Model
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, CheckDefinition
from faircatch.utils.formatting import format_list, format_percent, upper_first


def describe_contrast(contrast: Contrast, data: DataSummary) -> str:
    """Return a predicate for the subject "The model" that gives the rates of the two groups in `contrast`."""
    worst_phrase, best_phrase = (
        describe_group(data, contrast.grouping, group.name) for group in (contrast.worst, contrast.best)
    )
    predicate = data.terms.format(
        contrast.metric.verb_phrase, rate=format_percent(contrast.get_rate(contrast.worst).value)
    )
    return f"{predicate} {worst_phrase}, against {format_percent(contrast.get_rate(contrast.best).value)} {best_phrase}"


def build_audit_headline(
    verdict: Verdict, fairness: Mapping[str, Fairness], model: Model, data: DataSummary, leak: str | None
) -> str:
    """Return the headline for `verdict`. `leak` is the name of a feature that leaks the label, if any."""
    contrast = find_deciding_check(verdict, fairness)
    terms = data.terms
    if verdict == "pass":
        pass_sentence = f"By {format_list(fairness, 3)}, the model serves all groups alike, within the limits."
        return " ".join([pass_sentence, *_describe_pass_caveats(fairness, terms)])
    if verdict == "fail":
        if contrast is None:
            return f"The model fails on {_describe_gates(verdict, fairness, terms)}."
        return " ".join([f"The model {describe_contrast(contrast, data)}.", *_describe_fail_caveats(contrast, data)])
    if not model.better_than_chance and model.recall.value is not None:
        return "The model is not shown to be better than chance, so it cannot pass."
    if not any(len(grouping_fairness.groups) > 1 for grouping_fairness in fairness.values()):
        return "There is nothing to compare: no grouping has two groups."
    if leak:
        return f"The model learnt from {leak}, which gives the label away, so it cannot pass."
    if not (inconclusive_gates := _describe_gates(verdict, fairness, terms)):
        return "The alerts are not shown to be better than chance, so the model cannot pass."
    gates = [
        check
        for grouping_fairness in fairness.values()
        for check in grouping_fairness.checks.get_computed().values()
        if check.gates
    ]
    reason = next((check.reason for check in gates if check.obstacle and check.verdict == verdict), None)
    if not (reason or contrast):
        reason = next((check.reason for check in gates if check.more_needed and check.verdict == verdict), None)
    if reason or not contrast:
        return f"This data cannot settle {inconclusive_gates}{f': {reason}' if reason else ''}."
    return (
        f"It is too soon to say whether the model is fair. "
        f"It {describe_contrast(contrast, data)}, but that is uncertain."
    )


def describe_certainty(verdict: Verdict, fairness: Mapping[str, Fairness], terms: OutcomeTerms) -> str | None:
    """Return sentences on the value, bounds and limit of the check that decides `verdict`, or None if none does."""
    if (contrast := find_deciding_check(verdict, fairness)) is None:
        return None
    check = contrast.check
    value, low, high, limit = (
        _format_check_value(contrast, number) for number in (check.value, check.low, check.high, check.limit)
    )
    if contrast.definition.is_ratio:
        measurement = f"The lower rate is {value} of the higher."
        requirement = f"It should be at least {limit}."
        worst_case = f"as low as {low}"
        best_case = f"at most {high}"
    else:
        measurement = f"The gap between {'the two' if verdict == 'fail' else 'the groups'} is {value}."
        requirement = f"It should be under {limit}."
        worst_case = f"as wide as {high}"
        best_case = f"at least {low}"
    if verdict == "inconclusive":
        allowance = "chance and for what is unknown" if check.obstacle not in (None, "strata") else "chance"
        interval_sentence = f"Allowing for {allowance}, it is from {low} to {high}."
        sentences = ["Not sure, so neither a pass nor a fail.", measurement, interval_sentence, requirement]
        if check.reason and not check.obstacle:
            sentences.append(f"{upper_first(check.reason)}.")
        return " ".join([*sentences, *_describe_stratified_gap(contrast.definition, check)])
    if verdict == "fail":
        sentence = f"Sure. {measurement} Even allowing for chance, it is {best_case}. {requirement}"
        return " ".join([sentence, *_describe_stratified_gap(contrast.definition, check)])
    if contrast.definition.is_ratio and (check.low or 0) < check.limit:
        return f"The {terms.format(contrast.definition.plain_title)} is excused: {check.reason}."
    gates = _describe_gates(verdict, fairness, terms)
    return f"Sure. {measurement} Chance could make it only {worst_case}. {requirement} It passes on {gates}."


def describe_other_failures(fairness: Mapping[str, Fairness], data: DataSummary) -> list[str]:
    """Return a sentence for each failed gate in `fairness` after the deciding one, up to `MAX_SECONDARY_SENTENCES`."""
    deciding_contrast = find_deciding_check("fail", fairness)
    failed_contrasts = (
        build_contrast(grouping, grouping_fairness, check_name)
        for grouping, grouping_fairness in fairness.items()
        for check_name, check in grouping_fairness.checks.get_computed().items()
        if check.gates and check.verdict == "fail"
    )
    # Two checks of one metric can give the same sentence.
    phrases = dict.fromkeys(
        describe_contrast(contrast, data) for contrast in (deciding_contrast, *failed_contrasts) if contrast
    )
    sentences = [f"It also {phrase}." for phrase in list(phrases)[1:]]
    return (
        [*sentences[:MAX_SECONDARY_SENTENCES], "More checks fail too."]
        if len(sentences) > MAX_SECONDARY_SENTENCES
        else sentences
    )


def describe_model_origin(model: Model, *, is_precomputed: bool) -> str:
    """Return sentences that identify the audited `model`. `is_precomputed` means that the table held its output."""
    if model.origin == "trained":
        return (
            "This is a trial model that faircatch trained. The verdict is about what this data teaches a model, "
            "not about the one in production."
        )
    scoring_note = "" if is_precomputed else ", scored here on the given table"
    overfitting_warning = "If it learnt from these same rows, real results may be worse."
    return f"The verdict is about {model.description}{scoring_note}. {overfitting_warning}"


def _describe_stratified_gap(definition: CheckDefinition, check: Check) -> Iterator[str]:
    """Yield a sentence with the figure of `check` inside the strata of `--within`, if it has one."""
    gap = check.within
    if gap is None or gap.value is None:
        return
    figure = format_rate(gap) if definition.is_ratio else format_points(gap)
    yield f"At the same {gap.column}, between {gap.worst_group} and {gap.best_group}, it is {figure}."


def _describe_fail_caveats(contrast: Contrast, data: DataSummary) -> Iterator[str]:
    """Yield sentences if `contrast` names rows with no recorded group, or if another group's rate is worse."""
    if MISSING_GROUP in contrast.worst.name or MISSING_GROUP in contrast.best.name:
        yield f"That is not a gap between recorded values of {contrast.grouping}."
    if group := contrast.find_worse_group():
        rate = format_percent(contrast.get_rate(group).value)
        yield f"The rate is worse still {describe_group(data, contrast.grouping, group.name)}: {rate}."


def _format_check_value(contrast: Contrast, value: float | None) -> str:
    """Return `value` as a percentage or in points, with enough decimals to distinguish it from the check's limit."""
    distance = abs((value or 0) - contrast.check.limit)
    if distance > 0.01 or not distance:
        decimal_count = 0
    elif distance > 0.001:
        decimal_count = 1
    else:
        decimal_count = 2
    return f"{100 * (value or 0):.{decimal_count}f}{'%' if contrast.definition.is_ratio else ' points'}"


def _describe_gates(verdict: Verdict, fairness: Mapping[str, Fairness], terms: OutcomeTerms) -> str:
    """Return a phrase that lists the gates in `fairness` whose verdict is `verdict`, with their groupings."""
    titles_by_groupings: dict[tuple[str, ...], list[str]] = {}
    for check_name, definition in CHECKS.items():
        checks = {
            grouping: check
            for grouping, grouping_fairness in fairness.items()
            if (check := getattr(grouping_fairness.checks, check_name))
        }
        if groupings := tuple(
            grouping for grouping, check in checks.items() if check.gates and check.verdict == verdict
        ):
            titles_by_groupings.setdefault(groupings, []).append(f"the {terms.format(definition.plain_title)}")
    return ", and ".join(
        f"{format_list(titles)} by {format_list(groupings, 3)}" for groupings, titles in titles_by_groupings.items()
    )


def _describe_pass_caveats(fairness: Mapping[str, Fairness], terms: OutcomeTerms) -> Iterator[str]:
    """Yield sentences for the gates in `fairness` that pass on a negligible gap, and for groups too small to test."""
    for check_name, definition in CHECKS.items():
        checks = {
            grouping: check
            for grouping, grouping_fairness in fairness.items()
            if (check := getattr(grouping_fairness.checks, check_name))
        }
        excused_groupings = [
            grouping for grouping, check in checks.items() if check.gates and (check.low or 0) < check.limit
        ]
        if excused_groupings and definition.negligible_gap:
            title = terms.format_heading(definition.metric.short_title)
            yield f"{title} are too rare to compare by {format_list(excused_groupings, 3)}."
    if skipped_groups := [
        f"{group} in {grouping}"
        for grouping, grouping_fairness in fairness.items()
        for group in grouping_fairness.not_judged
    ]:
        yield f"Too small to judge: {format_list(skipped_groups)}."
