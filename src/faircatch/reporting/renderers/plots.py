"""Two-axis plots. Lines are SVG, scaled to fit; points and labels are HTML, so that scaling does not distort them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from faircatch.reporting.renderers import scales
from faircatch.reporting.renderers.charts import format_tick
from faircatch.schema.base import Estimate
from faircatch.utils.formatting import format_percent

type Point = tuple[float, float]
_MAX_POINTS = 200


@dataclass(frozen=True)
class Plot:
    """A two-axis plot whose positions are percentages from the left and top edges.

    Each of `shapes` and `dots` has a CSS class, and `legend` maps those classes to labels.
    """

    title: str
    alt_text: str
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    shapes: Sequence[tuple[str, Sequence[Point]]]
    dots: Sequence[tuple[str, Point]]
    legend: Sequence[tuple[str, str]]


def build_trade_off_plot(
    title: str, path: Sequence[tuple[float, float, bool]], x_title: str, limit: float, min_recall: float
) -> Plot:
    """Return a plot of recall against a fairness gap, with lines at `limit` and `min_recall`.

    `path` holds (gap, recall, is_chosen) for each point, starting with the audited model.
    """
    x_scale = scales.build_linear_scale([*(x for x, _, _ in path), limit])
    y_scale = scales.build_linear_scale([*(y for _, y, _ in path), max(min_recall, 0)], from_zero=False)
    points = [(x_scale.to_position(x), 100 - y_scale.to_position(y)) for x, y, _ in path]
    limit_x = x_scale.to_position(limit)
    min_recall_y = 100 - y_scale.to_position(min_recall)
    styles = ["hollow", *("chosen" if is_chosen else "small" for _, _, is_chosen in path[1:])]
    (first_x, first_y, _) = path[0]
    (last_x, last_y, _) = path[-1]
    return Plot(
        title,
        f"{title}. From {first_x:.2f} at {format_percent(first_y)} to {last_x:.2f} at {format_percent(last_y)}.",
        x_title,
        [(x_scale.to_position(tick), format_tick(tick, as_percent=False)) for tick in x_scale.ticks],
        [(100 - y_scale.to_position(tick), format_tick(tick, as_percent=True)) for tick in y_scale.ticks],
        [
            ("bound", [(limit_x, 0), (limit_x, 100)]),
            ("bound", [(0, min_recall_y), (100, min_recall_y)]),
            ("line", points),
        ],
        list(zip(styles, points, strict=True)),
        [
            ("key hollow", "as audited"),
            *([("key chosen", "chosen")] if "chosen" in styles else []),
            ("limit", "the limits"),
        ],
    )


def build_time_series_plot(
    title: str,
    period_starts: Sequence[str],
    rates: Sequence[Estimate],
    reference_period_count: int,
    reference_rate: float | None,
    alarm_spans: Sequence[tuple[int, int]],
) -> Plot:
    """Return a plot of `rates` by period, with a confidence band and a line at `reference_rate`.

    The first `reference_period_count` periods are shaded as the reference. `alarm_spans` holds a half-open range of
    period indexes for each alarm.
    """
    values = [estimate.value for estimate in rates if estimate.value is not None]
    upper_bounds = sorted(estimate.high for estimate in rates if estimate.high is not None)
    y_scale = scales.build_linear_scale([*values, upper_bounds[len(upper_bounds) * 9 // 10]])
    period_width = 100 / len(period_starts)

    def to_point(period_index: int, rate: float | None) -> Point:
        return (period_index + 0.5) * period_width, 100 - y_scale.to_position(rate or 0)

    def build_rectangle(start_index: int, end_index: int) -> list[Point]:
        return [
            (start_index * period_width, 0),
            (end_index * period_width, 0),
            (end_index * period_width, 100),
            (start_index * period_width, 100),
        ]

    shapes = [
        ("reference", build_rectangle(0, reference_period_count)),
        *(("alarm", build_rectangle(*span)) for span in alarm_spans),
    ]
    dots = []
    stride = math.ceil(len(rates) / _MAX_POINTS)
    sampled_rates = list(enumerate(rates))[::-stride][::-1]
    for is_defined, run in groupby(sampled_rates, lambda item: item[1].value is not None):
        if is_defined and (segment := list(run)):
            band = [to_point(period_index, estimate.high) for period_index, estimate in segment]
            band += [to_point(period_index, estimate.low) for period_index, estimate in segment[::-1]]
            shapes += [
                ("band", band),
                ("line", [to_point(period_index, estimate.value) for period_index, estimate in segment]),
            ]
            dots += [("small", to_point(segment[0][0], segment[0][1].value))] if len(segment) == 1 else []
    if reference_rate is not None:
        shapes.append(("usual", [(0, to_point(0, reference_rate)[1]), (100, to_point(0, reference_rate)[1])]))
    second_tick_index = alarm_spans[0][0] if alarm_spans else reference_period_count
    tick_indexes = [
        0,
        second_tick_index if 0.35 <= second_tick_index / len(period_starts) <= 0.9 else len(period_starts) * 3 // 4,
    ]
    latest_rate = values[-1]
    return Plot(
        title,
        f"{title} by period: {format_percent(reference_rate)} in the reference, "
        f"and most lately {format_percent(latest_rate)}.",
        "",
        [(period_index * period_width, period_starts[period_index]) for period_index in tick_indexes],
        [(100 - y_scale.to_position(tick), format_tick(tick, as_percent=True)) for tick in y_scale.ticks],
        shapes,
        dots,
        [("key reference", "reference"), *([("key alarm", "alarm open")] if alarm_spans else [])],
    )
