"""Findings on data quality and on the distribution of fraud over groups."""

from collections.abc import Iterator, Mapping

from faircatch.reporting.findings.phrases import DataRequestFinding, describe_group, format_ratio
from faircatch.schema import finding_codes as codes
from faircatch.schema.data import INTENTIONAL_EXCLUSIONS, DataSummary, Proxy
from faircatch.schema.deciding_check import MAX_SAMPLE_MULTIPLE
from faircatch.schema.document import Finding, Severity
from faircatch.schema.outcome import OutcomeTerms
from faircatch.utils.formatting import format_count, format_list, format_percent, quote_value, upper_first

_MIN_RATE_RATIO = 1.25
_MIN_AFFECTED_SHARE = 0.05


def generate_data_findings(data: DataSummary) -> Iterator[Finding]:
    """Yield findings for the excluded rows, missing values, duplicate rows and unseen categories in `data`."""
    for exclusion in data.left_out:
        is_intentional = exclusion.reason in INTENTIONAL_EXCLUSIONS
        group_counts = [
            f"{row_count:,} in {group}" for groups in exclusion.by_group.values() for group, row_count in groups.items()
        ]
        yield codes.ROWS_LEFT_OUT.create_finding(
            "low" if is_intentional or exclusion.rows < 0.01 * data.rows_read else "medium",
            "data",
            f"{exclusion.rows:,} of {data.rows_read:,} rows were left out: {exclusion.reason}"
            + (f" ({format_list(group_counts)})." if group_counts else "."),
            "Check that the condition for leaving rows out is the one you meant."
            if is_intentional
            else "Look into the rows left out: they may not be like the rest.",
        )
    for column in data.columns:
        unusable_count = column.missing + column.non_finite
        if column.non_finite or unusable_count >= _MIN_AFFECTED_SHARE * data.rows:
            infinite_note = f", {column.non_finite:,} of them infinite" if column.non_finite else ""
            message = (
                f"{column.name} has no usable value on {format_count(unusable_count, 'row')} "
                f"({format_percent(unusable_count / data.rows)}){infinite_note}."
            )
            action = f"Check whether the gaps in {column.name} fall on one group."
            yield codes.MISSING_VALUES.create_finding("low", column.name, message, action)
    if data.duplicates and data.duplicates >= 0.01 * data.rows:
        yield codes.DUPLICATE_ROWS.create_finding(
            "low",
            "data",
            f"{data.duplicates:,} of {data.rows:,} rows repeat another in every column. "
            "They are counted as separate cases.",
            "Remove the repeated rows if they are copies, because copies make every interval too narrow.",
        )
    for unseen in data.unseen:
        examples = f" ({format_list(map(quote_value, unseen.values))})" if unseen.values else ""
        yield codes.UNSEEN_CATEGORY.create_finding(
            "high" if unseen.rows >= _MIN_AFFECTED_SHARE * data.rows else "medium",
            unseen.feature,
            f"{unseen.feature} has {format_count(unseen.rows, 'row')} outside its categories{examples}; "
            "the model sees them as missing.",
            f"Add the values to the categories of {unseen.feature} and retrain, or correct them.",
        )


def generate_proxy_findings(
    proxies: Mapping[str, Proxy], data: DataSummary, *, is_audit: bool = False
) -> Iterator[Finding]:
    """Yield findings on the fraud distribution of each grouping in `proxies`.

    If `is_audit`, the sample size needed to verify the recall gap is not reported, because the checks report it.
    """
    if not proxies:
        message = "No grouping was named, so there is nothing to compare."
        yield codes.NOTHING_TO_COMPARE.create_finding("high", "groups", message, "Name one with --group.")
    for grouping, proxy in proxies.items():
        if len(proxy.groups) < 2:
            message = f"{grouping} has one group only ({proxy.groups[0].name}): there is nothing to compare."
            action = "Check the grouping, or use data that holds the other groups."
            yield codes.NOTHING_TO_COMPARE.create_finding("high", grouping, message, action)
            continue
        yield from _generate_rate_ratio_findings(grouping, proxy, data)
        yield from _generate_sample_size_findings(grouping, proxy, data, is_audit=is_audit)
        yield from _generate_pooled_group_findings(grouping, proxy, data.terms)
        yield from _generate_reversal_findings(grouping, proxy, data.terms)


def _generate_pooled_group_findings(grouping: str, proxy: Proxy, terms: OutcomeTerms) -> Iterator[Finding]:
    for pooled in proxy.pooled:
        highest = pooled.values[0]
        lowest = pooled.values[-1]
        lowest_count_text = (
            f"{lowest.frauds:,} ({format_percent(lowest.fraud_rate.value)})" if lowest.frauds else "none"
        )
        yield codes.POOLED_GROUP.create_finding(
            "medium",
            grouping,
            f"{pooled.group} pools unlike values: {highest.value} has {terms.format_count(highest.frauds)} "
            f"(a rate of {format_percent(highest.fraud_rate.value)}), while {lowest.value} has {lowest_count_text}.",
            f"Give {highest.value} a group of its own (it is in {pooled.group}): its {terms.fraud} rate is far higher.",
        )


def _generate_reversal_findings(grouping: str, proxy: Proxy, terms: OutcomeTerms) -> Iterator[Finding]:
    """Yield a finding for each rate ratio in `proxy` that reverses within strata (Simpson's paradox)."""
    if proxy.within is None:
        return
    column = proxy.within.column
    for comparison in proxy.within.comparisons:
        if comparison.reversal:
            yield codes.REVERSAL_WITHIN_STRATA.create_finding(
                "high",
                grouping,
                f"Overall, the {terms.fraud} rate in {comparison.group} is "
                f"{format_ratio(comparison.crude_ratio)} that in "
                f"{comparison.reference}; within each {column} the order reverses, "
                f"to {format_ratio(comparison.adjusted_ratio)}.",
                f"Do not read the overall ratio as a difference between the groups; it follows {column}.",
            )


def _generate_rate_ratio_findings(grouping: str, proxy: Proxy, data: DataSummary) -> Iterator[Finding]:
    """Yield a finding if the lower confidence bound of the rate ratio of `proxy` is at least `_MIN_RATE_RATIO`."""
    terms = data.terms
    lower_bound = proxy.rate_ratio.low or 0
    if lower_bound < _MIN_RATE_RATIO:
        return
    highest, lowest = (
        next(group for group in proxy.groups if group.name == group_name)
        for group_name in (proxy.highest_group, proxy.lowest_group)
    )
    message = (
        f"{upper_first(terms.fraud)} is {format_ratio(proxy.rate_ratio)} as common "
        f"{describe_group(data, grouping, highest.name)} ({format_percent(highest.fraud_rate.value)}) "
        f"as {describe_group(data, grouping, lowest.name)} ({format_percent(lowest.fraud_rate.value)})."
    )
    if proxy.rate_ratio.value is None:
        message = (
            f"{lowest.name} has no {terms.fraud} in {format_count(lowest.rows, 'row')}, "
            f"while {highest.name} has {highest.frauds:,} ({format_percent(highest.fraud_rate.value)})."
        )
    if proxy.strength == "negligible" and proxy.cramers_v and proxy.cramers_v_ceiling and lower_bound >= 2:
        message += (
            f" Cramér's V calls this negligible ({proxy.cramers_v:.4f}), but with {terms.fraud} this rare it "
            f"could not exceed {proxy.cramers_v_ceiling:.4f}."
        )
    severity: Severity
    if lower_bound >= 5:
        severity = "high"
    elif lower_bound >= 2:
        severity = "medium"
    else:
        severity = "low"
    group_phrase = describe_group(data, grouping, lowest.name)
    action = f"Check whether {terms.fraud} {group_phrase} is really rarer, or only less often reported."
    yield codes.UNEVEN_FRAUD_RATE.create_finding(severity, grouping, message, action)


def _generate_sample_size_findings(
    grouping: str, proxy: Proxy, data: DataSummary, *, is_audit: bool
) -> Iterator[Finding]:
    """Yield one finding for the groups of `proxy` with too few frauds to train on or, unless `is_audit`, to verify."""
    small_groups = [
        group for group in proxy.groups if not (group.enough_to_learn and (is_audit or group.enough_to_verify))
    ]
    if not small_groups:
        return
    terms = data.terms
    small_groups.sort(key=lambda group: group.frauds)
    underrepresented = [
        group for group in small_groups if not group.enough_to_learn and group.share_of_frauds < group.share_of_rows / 4
    ]
    worst_group = max(
        underrepresented, key=lambda group: group.share_of_rows - group.share_of_frauds, default=small_groups[0]
    )
    group_phrase = describe_group(data, grouping, worst_group.name)
    other_names = [group.name for group in small_groups if group is not worst_group]
    purpose = (
        "to be sure of verifying the recall gap" if worst_group.enough_to_learn else "for a model to learn much from"
    )
    message = (
        f"{format_percent(worst_group.share_of_rows)} of the rows are {group_phrase}, "
        f"with {worst_group.frauds:,} of the {data.frauds:,} {terms.frauds}. That is too few {purpose}."
        + (f" Also short of {terms.frauds}: {format_list(other_names, 2)}." if other_names else "")
    )
    action = f"Gather more confirmed {terms.frauds} {group_phrase}, for a model to learn from."
    shortfall = proxy.frauds_to_verify - worst_group.frauds
    if not is_audit and 0 < shortfall <= MAX_SAMPLE_MULTIPLE * data.frauds:
        action = (
            f"Gather confirmed {terms.frauds} {group_phrase}: an audit takes about {proxy.frauds_to_verify:,} in all."
        )
    severity: Severity
    if underrepresented:
        severity = "high"
    elif small_groups[0].enough_to_learn:
        severity = "low"
    else:
        severity = "medium"
    yield DataRequestFinding.from_finding(codes.TOO_FEW_FRAUDS.create_finding(severity, grouping, message, action))
