"""Exhibits for the distribution of fraud over groups, and for data quality."""

from collections.abc import Iterator, Mapping

from faircatch.reporting.renderers.charts import Chart, build_bar_chart, build_dot_chart
from faircatch.reporting.renderers.tables import (
    Table,
    Weighting,
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    compute_row_limit,
    format_yes_no,
    interleave_rankings,
    truncate_text,
)
from faircatch.schema.data import DataSummary, Proxy, Within
from faircatch.schema.document import Document
from faircatch.schema.outcome import OutcomeTerms
from faircatch.utils.formatting import (
    format_list,
    format_number,
    format_percent,
    make_formatter,
    quote_value,
    upper_first,
)

_MAX_ROWS = 30


def build_distribution_exhibits(document: Document, grouping: str) -> Iterator[Chart | Table]:
    """Yield charts and tables of the distribution of fraud over the groups of `grouping` in `document`.

    An audit omits the sample size needed to verify the recall gap, because its checks report that.
    """
    proxies = document.proxies or {}
    weighting = Weighting.from_data(document.data)
    is_audit = document.model is not None
    terms = document.data.terms
    rate_title = f"{upper_first(terms.fraud)} rate"
    proxy = proxies[grouping]
    max_rows = compute_row_limit(len(proxies))
    extremes = (proxy.highest_group, proxy.lowest_group)
    by_representation = sorted(proxy.groups, key=lambda group: group.share_of_frauds - group.share_of_rows)
    extremes_first = sorted(by_representation, key=lambda group: group.name not in extremes)
    selected_names = {group.name for group in interleave_rankings(max_rows, extremes_first, by_representation[::-1])}
    displayed = [group for group in proxy.groups if group.name in selected_names]
    yield build_bar_chart(
        f"Share of rows against share of {terms.frauds}",
        [(group.name, [group.share_of_rows, group.share_of_frauds]) for group in displayed],
        series=["share of rows", f"share of {terms.frauds}"],
    )
    yield build_dot_chart(rate_title, [(group.name, [group.fraud_rate]) for group in displayed])
    verification_note = "" if is_audit else f", and verifying the recall gap about {proxy.frauds_to_verify:,}"
    titles = [
        grouping,
        *map(weighting.label_unweighted, ["Rows", upper_first(terms.frauds)]),
        *map(weighting.label_weighted, ["Of rows", f"Of {terms.frauds}", rate_title]),
    ]
    yield build_table(
        f"{upper_first(terms.fraud)} by {truncate_text(grouping)}. "
        f"Learning takes about {proxy.frauds_to_learn:,} {terms.frauds} in a group{verification_note}",
        [*titles, "Enough to learn", *([] if is_audit else ["Enough to verify"])],
        (
            [
                truncate_text(group.name),
                build_count_cell(group.rows),
                build_count_cell(group.frauds),
                build_number_cell(format_percent(group.share_of_rows)),
                build_number_cell(format_percent(group.share_of_frauds)),
                build_estimate_cell(group.fraud_rate),
                build_number_cell(format_yes_no(group.enough_to_learn)),
                *([] if is_audit else [build_number_cell(format_yes_no(group.enough_to_verify))]),
            ]
            for group in displayed
        ),
        total_row_count=len(proxy.groups),
    )
    pooled = [(group.group, value) for group in proxy.pooled for value in group.values]
    if pooled:
        yield build_table(
            f"Groups of {truncate_text(grouping)} that pool values with unlike {terms.fraud} rates",
            [
                grouping,
                "Value",
                *map(weighting.label_unweighted, ["Rows", upper_first(terms.frauds)]),
                weighting.label_weighted(rate_title),
            ],
            (
                [
                    truncate_text(group_name),
                    truncate_text(value.value),
                    build_count_cell(value.rows),
                    build_count_cell(value.frauds),
                    build_estimate_cell(value.fraud_rate),
                ]
                for group_name, value in pooled[:max_rows]
            ),
            total_row_count=len(pooled),
        )
    if proxy.within and proxy.within.comparisons:
        yield _build_stratified_table(grouping, proxy.within, max_rows, terms)


def build_association_exhibits(document: Document) -> Iterator[Chart | Table]:
    """Yield a chart of Cramér's V and a table of association statistics for the groupings in `document`."""
    proxies = document.proxies or {}
    weighting = Weighting.from_data(document.data)
    chart_rows = [
        (grouping, [proxy.cramers_v_ceiling, proxy.cramers_v])
        for grouping, proxy in proxies.items()
        if proxy.cramers_v is not None and proxy.cramers_v_ceiling is not None
    ]
    if chart_rows:
        bands = document.provenance.spec.get("limits", {}).get("strength_bands")
        yield build_bar_chart(
            "Cramér's V against its ceiling",
            chart_rows,
            formatter=make_formatter(4),
            series=["the most that V could be here", "V as measured"],
            limit_line=(bands[0], f"called negligible below {bands[0]:g}") if bands else None,
        )
    yield build_table(
        f"Association between each grouping and {document.data.terms.fraud}",
        [
            "Grouping",
            *map(weighting.label_unweighted, ["Chi-square", "p-value"]),
            *map(weighting.label_weighted, ["Cramér's V", "Ceiling", "Rate ratio"]),
            "Of",
        ],
        (
            [
                truncate_text(grouping),
                build_number_cell(
                    "n/a" if proxy.chi_square is None else f"{proxy.chi_square:,.2f}",
                    f"{proxy.degrees_of_freedom} d.f.",
                ),
                build_number_cell(
                    _format_p_value(proxy),
                    _describe_significance(proxy),
                ),
                build_number_cell(make_formatter(4)(proxy.cramers_v), proxy.strength or ""),
                build_number_cell(make_formatter(4)(proxy.cramers_v_ceiling)),
                build_estimate_cell(proxy.rate_ratio, format_number),
                f"{truncate_text(proxy.highest_group)} over {truncate_text(proxy.lowest_group)}",
            ]
            for grouping, proxy in proxies.items()
        ),
    )


def build_quality_tables(data: DataSummary) -> Iterator[Table]:
    """Yield tables of the row counts, quality problems and merged spellings in `data`."""
    totals = (data.rows_read, data.rows_left_out, data.rows, data.frauds)
    duplicates_cell = (
        build_number_cell("not looked for") if data.duplicates is None else build_count_cell(data.duplicates)
    )
    yield build_table(
        "Rows",
        ["Read", "Left out", "Audited", upper_first(data.terms.frauds), "Repeats, all kept"],
        [[*map(build_count_cell, totals), duplicates_cell]],
    )
    issues = [
        ("Left out", exclusion.reason, exclusion.rows, _format_group_counts(exclusion.by_group))
        for exclusion in data.left_out
    ]
    issues += [
        ("Unknown category", unseen.feature, unseen.rows, format_list(map(quote_value, unseen.values)))
        for unseen in data.unseen
    ]
    issues += [
        ("Missing or infinite", column.name, column.missing + column.non_finite, _format_group_counts(column.by_group))
        for column in sorted(data.columns, key=lambda column: -column.missing - column.non_finite)
    ]
    if issues:
        yield build_table(
            "Problems in the table",
            ["Problem", "Column or reason", "Rows", "Groups or values"],
            (
                [kind, subject, build_count_cell(row_count), details]
                for kind, subject, row_count, details in issues[:_MAX_ROWS]
            ),
            total_row_count=len(issues),
        )
    if data.merged:
        yield build_table(
            "Spellings read as one value",
            ["Column", "Value", "Spellings"],
            (
                [merged.column, merged.value, format_list(map(quote_value, merged.spellings))]
                for merged in data.merged[:_MAX_ROWS]
            ),
            total_row_count=len(data.merged),
        )


def _build_stratified_table(grouping: str, within: Within, max_rows: int, terms: OutcomeTerms) -> Table:
    return build_table(
        f"Ratios of {terms.fraud} rates, overall and "
        f"within the {within.strata:,} strata of {truncate_text(within.column)}",
        [grouping, "Against", "Overall", "Within strata", "Order reverses"],
        (
            [
                truncate_text(comparison.group),
                truncate_text(comparison.reference),
                build_estimate_cell(comparison.crude_ratio, format_number),
                build_estimate_cell(comparison.adjusted_ratio, format_number),
                build_number_cell(format_yes_no(comparison.reversal)),
            ]
            for comparison in sorted(within.comparisons, key=lambda comparison: not comparison.reversal)[:max_rows]
        ),
        total_row_count=len(within.comparisons),
    )


def _describe_significance(proxy: Proxy) -> str:
    if proxy.test is None:
        return ""
    return "significant" if proxy.significant else "not significant"


def _format_p_value(proxy: Proxy) -> str:
    if proxy.p_value:
        return f"{proxy.p_value:.3g}"
    return "n/a" if proxy.log10_p is None else f"about 1e{proxy.log10_p:.0f}"


def _format_group_counts(by_group: Mapping[str, Mapping[str, int]]) -> str:
    def format_largest_groups(groups: Mapping[str, int]) -> str:
        ranked = sorted(groups.items(), key=lambda item: -item[1])
        return format_list((f"{truncate_text(group)} ({row_count:,})" for group, row_count in ranked if row_count), 3)

    return " ".join(
        f"By {truncate_text(grouping)}: {format_largest_groups(groups)}."
        for grouping, groups in by_group.items()
        if any(groups.values())
    )
