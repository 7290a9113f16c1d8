"""Exhibits for calibration and for rates by period."""

from collections.abc import Iterator, Mapping, Sequence

from faircatch.reporting.renderers.charts import Chart, build_dot_chart
from faircatch.reporting.renderers.sections.outcomes import (
    MAX_DETAILED_GROUPINGS,
    select_detailed_groupings,
    select_worst_groups,
)
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    Weighting,
    build_count_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    truncate_text,
)
from faircatch.schema.data import DataSummary
from faircatch.schema.document import Document
from faircatch.schema.fairness import CalibrationBand, Period
from faircatch.schema.registry import PRIMARY_CHECKS
from faircatch.utils.formatting import format_percent, upper_first

_MAX_PERIODS = 26
_MAX_GROUP_COLUMNS = 4


def build_calibration_tables(document: Document) -> Iterator[Table]:
    """Yield a table of mean score and fraud rate by score band for each detailed grouping in `document`."""
    bands_by_grouping: Mapping[str, Sequence[CalibrationBand]] = document.calibration or {}
    fairness = document.fairness or {}
    terms = document.data.terms
    for grouping in filter(bands_by_grouping.__contains__, select_detailed_groupings(document)):
        group_names = {group.name for group in select_worst_groups(fairness[grouping], 4)}
        rows = (
            [
                Cell(truncate_text(band.group)),
                build_number_cell(f"{band.score_from:g}–{band.score_to:g}"),
                build_count_cell(band.rows),
                build_count_cell(band.frauds),
                build_number_cell("withheld" if band.mean_score is None else format_percent(band.mean_score)),
                build_estimate_cell(band.fraud_rate),
            ]
            for band in bands_by_grouping[grouping]
            if band.group in group_names
        )
        weighting = Weighting.from_data(document.data)
        titles = [grouping, "Score band", *map(weighting.label_unweighted, ["Rows", upper_first(terms.frauds)])]
        titles += map(weighting.label_weighted, ["Mean score", f"{upper_first(terms.fraud)} rate"])
        yield build_table(
            f"Scores against {terms.fraud} rates, by {truncate_text(grouping)}",
            titles,
            rows,
            total_row_count=len(bands_by_grouping[grouping]),
        )


def build_period_exhibits(periods: Sequence[Period], data: DataSummary) -> Iterator[Chart | Table]:
    """Yield a chart and tables of the fraud rate and error rates in the latest `periods`, overall and by group."""
    weighting = Weighting.from_data(data)
    terms = data.terms
    labelled_periods = [
        (period.start if period.start == period.end else f"{period.start} to {period.end}", period)
        for period in periods
    ]
    labelled_periods = labelled_periods[-_MAX_PERIODS:]
    yield build_dot_chart(
        f"{upper_first(terms.fraud)} rate by period",
        [(label, [period.fraud_rate]) for label, period in labelled_periods],
    )
    rows: list[list[Cell | str]] = [
        [
            label,
            build_count_cell(period.rows),
            build_count_cell(period.frauds),
            build_estimate_cell(period.fraud_rate),
            build_estimate_cell(period.recall),
        ]
        for label, period in labelled_periods
    ]
    titles = [
        "Period",
        *map(weighting.label_unweighted, ["Rows", upper_first(terms.frauds)]),
        weighting.label_weighted(f"{upper_first(terms.fraud)} rate"),
    ]
    titles.append(weighting.label_weighted("Recall", within_label=True))
    yield build_table(f"{upper_first(terms.fraud)} and recall by period", titles, rows, total_row_count=len(periods))
    for grouping in list(periods[-1].groups)[:MAX_DETAILED_GROUPINGS]:
        latest = periods[-1].groups[grouping]
        group_codes = sorted(range(len(latest)), key=lambda code: latest[code].recall.high or 1)[:_MAX_GROUP_COLUMNS]
        for metric in PRIMARY_CHECKS:
            title = terms.format_heading(metric.title)
            cells: list[list[Cell | str]] = [
                [
                    label,
                    *(
                        build_estimate_cell(getattr(period.groups[grouping][code], metric.name))
                        for code in sorted(group_codes)
                    ),
                ]
                for label, period in labelled_periods
            ]
            titles = ["Period", *(latest[code].name for code in sorted(group_codes))]
            yield build_table(
                f"{title} by period and {truncate_text(grouping)}", titles, cells, total_row_count=len(periods)
            )
