"""Horizontal bar and dot charts. They are drawn in CSS, so that long labels wrap and remain selectable text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from faircatch.reporting.renderers import scales
from faircatch.reporting.renderers.scales import Scale
from faircatch.reporting.renderers.tables import Formatter, truncate_text
from faircatch.schema.base import Estimate
from faircatch.utils.formatting import format_percent

_ROWS_IN_ALT_TEXT = 4
_LONG_LABEL_LENGTH = 32


@dataclass(frozen=True)
class Marker:
    """A bar, or a dot with its interval. `span` is (left, width); positions are percentages of the chart's width.

    `is_hollow` is true for the first of two series.
    """

    text: str
    is_hollow: bool
    span: tuple[float, float] | None
    dot_position: float | None


@dataclass(frozen=True)
class Chart:
    """A bar or dot chart with one labelled row of markers per item.

    `limit_line` is a (position, label) pair, and `failing_side` its shaded side. `failing_label` is the label of the
    highlighted row.
    """

    title: str
    kind: str
    alt_text: str
    rows: Sequence[tuple[str, Sequence[Marker]]]
    ticks: Sequence[tuple[float, str]]
    is_log: bool
    has_long_labels: bool
    series: Sequence[str]
    limit_line: tuple[float, str] | None
    failing_side: Literal["below", "above"] | None = None
    failing_label: str | None = None


def build_dot_chart(
    title: str,
    rows: Sequence[tuple[str, Sequence[Estimate]]],
    *,
    formatter: Formatter = format_percent,
    series: Sequence[str] = (),
    limit_line: tuple[float, str] | None = None,
    allow_log_scale: bool = True,
) -> Chart:
    """Return a chart of the estimates in `rows`, with their intervals. `limit_line` is a (value, label) pair."""
    estimates = [estimate for _, row in rows for estimate in row]
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    bounds = [
        bound
        for estimate in estimates
        for bound in (estimate.low, estimate.high, limit_line and limit_line[0])
        if bound is not None
    ]
    scale = (
        scales.build_rate_scale(values, bounds) if allow_log_scale else scales.build_linear_scale([*values, *bounds])
    )

    def build_marker(estimate: Estimate, is_hollow: bool) -> Marker:
        dot_position = None if estimate.value is None else scale.to_position(estimate.value)
        span = (
            None if estimate.low is None or estimate.high is None else _compute_span(scale, estimate.low, estimate.high)
        )
        return Marker(formatter(estimate.value), is_hollow, span, dot_position)

    marker_rows = [
        (label, [build_marker(estimate, index < len(row) - 1) for index, estimate in enumerate(row)])
        for label, row in rows
    ]
    return _build_chart(title, "dots", marker_rows, scale, formatter, series, limit_line)


def build_bar_chart(
    title: str,
    rows: Sequence[tuple[str, Sequence[float]]],
    *,
    formatter: Formatter = format_percent,
    series: Sequence[str] = (),
    limit_line: tuple[float, str] | None = None,
) -> Chart:
    """Return a bar chart of the values in `rows`. `limit_line` is a (value, label) pair."""
    scale = scales.build_linear_scale(
        [*(value for _, row in rows for value in row), limit_line[0] if limit_line else 0]
    )

    def build_marker(value: float, is_hollow: bool) -> Marker:
        return Marker(formatter(value), is_hollow, _compute_span(scale, min(value, 0), max(value, 0)), None)

    marker_rows = [
        (label, [build_marker(value, index < len(row) - 1) for index, value in enumerate(row)]) for label, row in rows
    ]
    return _build_chart(title, "bars", marker_rows, scale, formatter, series, limit_line)


def _compute_span(scale: Scale, low: float, high: float) -> tuple[float, float]:
    return scale.to_position(low), round(scale.to_position(high) - scale.to_position(low), 1)


def _build_chart(
    title: str,
    kind: str,
    rows: Sequence[tuple[str, Sequence[Marker]]],
    scale: Scale,
    formatter: Formatter,
    series: Sequence[str],
    limit_line: tuple[float, str] | None,
) -> Chart:
    rows = [(truncate_text(label), markers) for label, markers in rows]
    row_descriptions = "; ".join(
        f"{label}: {' and '.join(marker.text for marker in markers)}" for label, markers in rows[:_ROWS_IN_ALT_TEXT]
    )
    series_note = f" ({', then '.join(series)})" if series else ""
    ticks = [
        (scale.to_position(tick), format_tick(tick, as_percent=formatter is format_percent)) for tick in scale.ticks
    ]
    has_long_labels = any(len(label) > _LONG_LABEL_LENGTH for label, _ in rows)
    alt_text = f"{title}{series_note}. {row_descriptions}."
    return Chart(
        title,
        kind,
        alt_text,
        rows,
        ticks,
        scale.is_log,
        has_long_labels,
        series,
        limit_line and (scale.to_position(limit_line[0]), limit_line[1]),
    )


def format_tick(value: float, *, as_percent: bool) -> str:
    """Return `value` without trailing zeros, as a percentage if `as_percent`."""
    digits = f"{value * (100 if as_percent else 1):z,.10f}".rstrip("0").rstrip(".")
    return digits.replace("-", "−") + ("%" if as_percent else "")
