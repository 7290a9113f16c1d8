"""Exhibits for score gap explanations and blind spots."""

from collections.abc import Iterator, Mapping, Sequence

from faircatch.reporting.renderers.charts import Chart, build_bar_chart, build_dot_chart
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    truncate_text,
)
from faircatch.schema.causes import BlindSpot, Explanation
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import PRIMARY_CHECKS, Metric
from faircatch.utils.formatting import format_money, make_formatter, upper_first

_MAX_FEATURES = 8
_MAX_WATCHED_FEATURES = 8
_format_signed = make_formatter(2, "+")


def build_gap_exhibits(grouping: str, explanation: Explanation, terms: OutcomeTerms) -> Iterator[Chart | Table]:
    """Yield charts and tables of each feature's contribution to the score gaps in the `explanation` of `grouping`."""
    fraud_gaps = explanation.gap_by_feature
    legitimate_gaps = explanation.legit_gap_by_feature
    decompositions = [
        (
            upper_first(terms.frauds),
            explanation.best_group,
            explanation.worst_group,
            explanation.margin_gap,
            fraud_gaps,
        ),
        (
            f"{upper_first(terms.legitimate)} rows",
            explanation.most_alarmed_group,
            explanation.least_alarmed_group,
            explanation.legit_margin_gap,
            legitimate_gaps,
        ),
    ]
    plotted_features: list[str] = []
    for population, higher_group, lower_group, total_gap, contributions in decompositions:
        if total_gap is not None and contributions and higher_group and lower_group:
            top_features = sorted(contributions, key=lambda name: -abs(contributions[name]))[:_MAX_FEATURES]
            plotted_features += top_features
            title = f"{population}: bars to the right raise the scores in {truncate_text(higher_group)} "
            title += f"above those in {truncate_text(lower_group)}"
            title += f". In all, {_format_signed(total_gap)} log-odds"
            yield build_bar_chart(
                title, [(name, [contributions[name]]) for name in top_features], formatter=_format_signed
            )
    columns = [(fraud_gaps, explanation.gap_errors), (legitimate_gaps, explanation.legit_gap_errors)]
    columns += [(explanation.caught, {}), (explanation.missed, {})]
    if plotted_features:
        titles = ["Gap among {frauds}", "Gap among {legitimate} rows", "In {frauds} caught", "In {frauds} missed"]
        yield build_table(
            f"Mean contribution of each feature by {truncate_text(grouping)}, in log-odds",
            ["Feature", *map(terms.format, titles)],
            (
                [truncate_text(name), *(_build_contribution_cell(name, *column) for column in columns)]
                for name in dict.fromkeys(plotted_features)
            ),
            total_row_count=len(fraud_gaps or legitimate_gaps),
        )
    if explanation.watched:
        yield build_table(
            f"Watched features for {truncate_text(grouping)}: "
            "those with a declared risk, a leak or a revealed grouping",
            ["Feature", f"Rank in {terms.frauds}' scores", "What it does here"],
            (
                [truncate_text(feature.feature), build_count_cell(feature.rank), feature.answer]
                for feature in sorted(explanation.watched, key=lambda feature: feature.rank)[:_MAX_WATCHED_FEATURES]
            ),
            total_row_count=len(explanation.watched),
        )


def build_blind_spot_exhibits(spots: Sequence[BlindSpot], terms: OutcomeTerms) -> Iterator[Chart | Table]:
    """Yield a chart and a table of `spots` for each primary metric that has any."""
    for metric in PRIMARY_CHECKS:
        if metric_spots := [spot for spot in spots if spot.measure == metric.name]:
            yield build_dot_chart(
                f"{terms.format_heading(metric.title)} in each blind spot",
                [(spot.description, [spot.rest, spot.rate]) for spot in metric_spots],
                series=["elsewhere", "in the blind spot"],
            )
            yield _build_blind_spot_table(metric_spots, metric, terms)


def _build_blind_spot_table(spots: Sequence[BlindSpot], metric: Metric, terms: OutcomeTerms) -> Table:
    title = terms.format_heading(metric.title)
    has_money = metric.label == 1 and any(spot.money_missed is not None for spot in spots)
    rows = [
        [
            Cell(spot.rule, spot.description, "code"),
            build_number_cell(f"{spot.frauds - spot.errors:,}", f"of {spot.frauds:,}")
            if metric.label == 1
            else build_number_cell(f"{spot.errors:,}", f"of {spot.rows - spot.frauds:,}"),
            *map(build_estimate_cell, (spot.rate, spot.rest, spot.confirmed_rate)),
            *([build_number_cell(format_money(spot.money_missed))] if has_money else []),
        ]
        for spot in spots
    ]
    titles = [
        "Rule, as SQL",
        f"{terms.format_heading(metric.plain_title)} (as counted)",
        title,
        f"{title} elsewhere",
        f"{title} in the unseen half",
    ]
    return build_table(
        f"Blind spots in {terms.format(metric.title)}", [*titles, *(["Amount missed"] if has_money else [])], rows
    )


def _build_contribution_cell(
    feature: str, contributions: Mapping[str, float], standard_errors: Mapping[str, float]
) -> Cell:
    return build_number_cell(
        _format_signed(contributions.get(feature)),
        f"estimated, ±{2 * standard_errors[feature]:.2f}" if feature in standard_errors else "",
    )
