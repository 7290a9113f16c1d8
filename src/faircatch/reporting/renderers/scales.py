"""Chart scales: tick selection, and the mapping from values to positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_MAX_TICK_INTERVALS = 4
_MIN_LOG_SCALE_RATIO = 100


@dataclass(frozen=True)
class Scale:
    """A linear or logarithmic axis with evenly spaced `ticks`, of which the first and last are its edges."""

    ticks: Sequence[float]
    is_log: bool = False

    def to_position(self, value: float) -> float:
        """Return the position of `value` as a percentage of the axis, clamped so that zero fits a log scale."""
        first = self.ticks[0]
        last = self.ticks[-1]
        value = min(max(value, first), last)
        fraction = math.log(value / first) / math.log(last / first) if self.is_log else (value - first) / (last - first)
        return round(100 * fraction, 1)


def build_linear_scale(values: Sequence[float], *, from_zero: bool = True) -> Scale:
    """Return a linear scale with round ticks that covers `values`, and zero too if `from_zero`."""
    values = [0.0, *values] if from_zero else values
    low = min(values)
    high = max(values)
    if high - low < 1e-12:
        high = low + 1
    min_step = (high - low) / _MAX_TICK_INTERVALS
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = next(
        magnitude * multiple for multiple in (1, 2, 2.5, 5, 10) if magnitude * multiple >= min_step * (1 - 1e-9)
    )
    return Scale(
        [step * multiple for multiple in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    )


def build_rate_scale(rates: Sequence[float], bounds: Sequence[float]) -> Scale:
    """Return a scale that covers `rates` and `bounds`: logarithmic if the positive `rates` span a factor of 100."""
    positive = [rate for rate in rates if rate > 0]
    if not positive or max(positive) < _MIN_LOG_SCALE_RATIO * min(positive):
        return build_linear_scale([*rates, *bounds])
    plotted = [*positive, *(bound for bound in bounds if bound > 0)]
    max_exponent = math.ceil(math.log10(max(plotted)))
    decade_count = max_exponent - math.floor(math.log10(min(plotted)))
    stride = math.ceil(decade_count / _MAX_TICK_INTERVALS)
    step_count = math.ceil(decade_count / stride)
    return Scale([10.0 ** (max_exponent - stride * index) for index in range(step_count, -1, -1)], is_log=True)
