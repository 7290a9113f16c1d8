"""Detects drops in row volume, and groups that are absent from the reference."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from faircatch.analyses.monitoring.context import MonitorContext
from faircatch.analyses.monitoring.outcomes import GroupOutcomes
from faircatch.schema.base import Estimate
from faircatch.schema.monitoring import Alarm
from faircatch.stats.change_detection import Episode
from faircatch.stats.intervals import Floats, Mask

# The low baseline is this quantile of the reference row counts.
_LOW_QUANTILE = 0.1
# An empty period raises an alarm if the low baseline is at least this many rows.
_MIN_BASELINE_ROWS = 15
# A non-empty period raises one if its row count is significantly below this fraction of the low baseline.
_DROP_FRACTION = 0.25
_RECENT_PERIOD_COUNT = 13


def detect_volume_changes(
    context: MonitorContext, overall: GroupOutcomes, by_grouping: list[GroupOutcomes]
) -> Iterator[Alarm]:
    """Yield the volume alarms of `overall`, and then those of each group of `by_grouping`."""
    baseline = _VolumeBaseline(context, overall.row_counts[0] > 0)
    yield from baseline.generate_alarms(overall, context.schedule.is_complete)
    has_overall_drop, _ = baseline.find_drops(overall.row_counts)
    for outcomes in by_grouping:
        yield from baseline.generate_alarms(outcomes, context.schedule.is_complete & ~has_overall_drop[0])
        yield from _detect_new_groups(context, outcomes)


@dataclass(frozen=True)
class _VolumeBaseline:
    """A model of the expected row count. Days are compared by weekday, and `has_rows` excludes earlier outages."""

    context: MonitorContext
    has_rows: Mask

    def generate_alarms(self, outcomes: GroupOutcomes, is_tested: Mask) -> Iterator[Alarm]:
        """Yield an alarm for each volume drop in `outcomes` that starts in a period where `is_tested` is set."""
        reference_count = self.context.schedule.reference_count
        row_counts = outcomes.row_counts
        has_drop, expected_counts = self.find_drops(row_counts)
        raises_alarm = (has_drop & is_tested)[:, reference_count:]
        has_recovered = (~has_drop & (row_counts > 0))[:, reference_count:]
        for code in np.flatnonzero(raises_alarm.any(axis=1)).tolist():
            alarm_index = _find_first_index(raises_alarm[code], 0)
            while alarm_index is not None:
                recovery_index = _find_first_index(has_recovered[code], alarm_index)
                cell = (code, reference_count + alarm_index)
                yield self.context.build_alarm(
                    Episode(code, alarm_index, alarm_index, 0, recovery_index),
                    "volume",
                    "rows",
                    before=expected_counts[cell],
                    now=Estimate(row_counts[cell], None, None),
                    **outcomes.get_group_fields(code),
                )
                if recovery_index is None:
                    break
                alarm_index = _find_first_index(raises_alarm[code], recovery_index)

    def find_drops(self, row_counts: Floats) -> tuple[Mask, Floats]:
        """Return, by group and period, whether `row_counts` has dropped, and the trend-adjusted expected count."""
        schedule = self.context.schedule
        indices = np.arange(row_counts.shape[1])
        weekdays = np.zeros_like(indices) if schedule.weekdays is None else schedule.weekdays
        low_counts, expected_counts = np.zeros((2, *row_counts.shape))
        is_monitored = indices >= schedule.reference_count
        for weekday in np.unique(weekdays):
            is_comparable = schedule.is_comparable & (weekdays == weekday)
            is_reference = is_comparable & ~is_monitored
            non_empty_count = self.has_rows[is_reference][-_RECENT_PERIOD_COUNT:].sum()
            if 2 * non_empty_count <= min(int(is_reference.sum()), _RECENT_PERIOD_COUNT):
                continue
            reference_low, reference_median = np.quantile(
                row_counts[:, is_reference & self.has_rows], [_LOW_QUANTILE, 0.5], axis=1, method="lower"
            )
            for index in indices[is_monitored & (weekdays == weekday)]:
                recent_indices = indices[is_comparable & (indices < index)][-_RECENT_PERIOD_COUNT:]
                recent_median = np.median(row_counts[:, recent_indices], axis=1)
                low_counts[:, index] = np.maximum(reference_low, recent_median / 2)
                expected_counts[:, index] = np.maximum(reference_median, recent_median)
        is_significant = pdtr(row_counts, _DROP_FRACTION * low_counts) < self.context.compute_alpha("volume")
        return is_significant | ((row_counts == 0) & (low_counts >= _MIN_BASELINE_ROWS)), expected_counts


def _detect_new_groups(context: MonitorContext, outcomes: GroupOutcomes) -> Iterator[Alarm]:
    """Yield an alarm for each group of `outcomes` whose absence from the reference is statistically significant.

    A rare group can be absent through sampling variation. The alarm stays open while the group has rows.
    """
    reference_count = context.schedule.reference_count
    reference_rows = outcomes.row_counts[:, :reference_count]
    monitored_rows = outcomes.row_counts[:, reference_count:]
    cumulative_rows = monitored_rows.sum(0).cumsum()
    for code in np.flatnonzero(reference_rows.sum(1) == 0).tolist():
        group_rows = monitored_rows[code]
        p_values = (cumulative_rows / (cumulative_rows + reference_rows.sum())) ** group_rows.cumsum()
        if (alarm_index := _find_first_index(p_values < context.compute_alpha("volume"), 0)) is not None:
            non_empty_indices = np.flatnonzero(group_rows)
            is_after_last_row = np.arange(len(group_rows)) > non_empty_indices[-1]
            is_complete = context.schedule.is_complete[reference_count:]
            recovery_index = _find_first_index(is_complete & is_after_last_row, alarm_index)
            yield context.build_alarm(
                Episode(code, int(non_empty_indices[0]), alarm_index, 0, recovery_index),
                "volume",
                "new_group",
                before=0,
                now=Estimate(group_rows[: alarm_index + 1].sum(), None, None),
                **outcomes.get_group_fields(code),
            )


def _find_first_index(mask: Mask, start_index: int) -> int | None:
    """Return the first index from `start_index` on at which `mask` is set, or None."""
    return next((int(offset) + start_index for offset in np.flatnonzero(mask[start_index:])), None)
