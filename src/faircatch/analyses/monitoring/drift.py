"""Detects significant drift of a feature or a score within a group, by at least a minimum effect size.

The fraction of rows in each set of bins is tested as a rate, with its own between-period dispersion.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import batched

import numpy as np

from faircatch.analyses.monitoring.bins import BIN_COUNT, MonitoredFeature
from faircatch.analyses.monitoring.category_shift import REFERENCE_SHARES, count_rising_categories
from faircatch.analyses.monitoring.confirmation import ChangeConfirmer
from faircatch.analyses.monitoring.context import MonitorContext, estimate_alarm_rate
from faircatch.analyses.monitoring.onset import find_earliest_start
from faircatch.analyses.monitoring.outcomes import GroupOutcomes
from faircatch.schema.base import Rows
from faircatch.schema.monitoring import Alarm, AlarmMeasure
from faircatch.stats.change_detection import MAX_WINDOW_LENGTH, RateHistory, find_sequential_episodes
from faircatch.stats.change_screening import WindowScreen
from faircatch.stats.intervals import Floats, Ints, Mask, safe_divide
from faircatch.utils.concurrency import map_concurrently

# These indicate a data-pipeline fault, not behaviour or seasonality, so their minimum effect size is halved.
_DATA_QUALITY_MEASURES = ("missing_values", "new_categories")
# Nobody has declared whether a new decision value is an alert, so a very small share of the rows matters.
_MIN_NEW_DECISION_SHARE = 0.001
# The effective number of tests per feature, over all bin sets and windows.
_TESTS_PER_FEATURE = 20
# The alpha of the confirmation, as a multiple of the alpha of the first test.
_CONFIRMATION_ALPHA_FACTOR = 30
# The limit on the histogram cells that one scan counts, unless a single feature has more.
_MAX_HISTOGRAM_CELLS = 8_000_000


def detect_drift(context: MonitorContext, outcomes: GroupOutcomes, features: Sequence[MonitoredFeature]) -> list[Alarm]:
    """Return the drift alarms of `features` in the groups of `outcomes`, in order of feature and group."""
    schedule = context.schedule
    aggregator = outcomes.aggregator
    alpha = context.compute_alpha("drift", len(features) * _TESTS_PER_FEATURE)
    batch_size = max(_MAX_HISTOGRAM_CELLS // (outcomes.row_counts.size * BIN_COUNT), 1)
    screens: list[WindowScreen] = []
    alarms: list[Alarm] = []
    for batch in batched(features, batch_size, strict=False):
        histograms = aggregator.compute_histograms([feature.bin_sql for feature in batch], BIN_COUNT)
        histograms *= schedule.is_comparable[:, None]
        # Every feature has the same rows.
        screens = screens or [WindowScreen(trials, schedule.reference_count, alpha) for trials in histograms[0].sum(2)]
        detectors = [
            _DriftDetector(context, outcomes, feature, feature_histograms, screens, alpha)
            for feature, feature_histograms in zip(batch, histograms, strict=True)
        ]
        for feature_alarms in map_concurrently(_DriftDetector.detect_drift, detectors, aggregator.table.engine.threads):
            alarms += feature_alarms
    return alarms


@dataclass(frozen=True)
class _DriftDetector:
    """The drift tests of one feature in one grouping, each at the level `alpha`.

    `histograms` is indexed by group, period and bin, and `screens` by group.
    """

    context: MonitorContext
    outcomes: GroupOutcomes
    feature: MonitoredFeature
    histograms: Floats
    screens: Sequence[WindowScreen]
    alpha: float

    def detect_drift(self) -> list[Alarm]:
        """Return the drift alarms of all groups."""
        schedule = self.context.schedule
        bin_sets = self.feature.bin_sets[0]

        @lru_cache(maxsize=4)
        def build_confirmer(set_index: int) -> ChangeConfirmer:
            """Return the confirmer of the bin set at `set_index`, whose series are the groups."""
            return self._build_confirmer(slice(None), self.histograms @ bin_sets[set_index], self.histograms.sum(2))

        alarms: list[Alarm] = []
        for code, (histogram, screen) in enumerate(zip(self.histograms, self.screens, strict=True)):
            if not screen.has_windows:
                continue
            events = bin_sets @ histogram.T
            if self.feature.category_sql:
                counts = self._build_category_counts(code) * schedule.is_comparable[:, None]
                events = np.vstack([events, count_rising_categories(counts, schedule.reference_count)])
            set_indexes = screen.find_series(events, self._min_effects, self._is_one_sided)
            if len(set_indexes):
                history = self._build_history(code, events, histogram.sum(1)).select_series(set_indexes)
                alarms += self._generate_alarms(code, history, set_indexes, build_confirmer)
        return alarms

    @cached_property
    def _measures(self) -> list[AlarmMeasure]:
        """The measure of each bin set, and then of any sets of rising categories."""
        rising_measures: list[AlarmMeasure] = ["categories"] * len(REFERENCE_SHARES)
        return self.feature.bin_sets[1] + (rising_measures if self.feature.category_sql else [])

    @cached_property
    def _min_effects(self) -> Floats:
        return np.array([self._get_min_effect(measure) for measure in self._measures])

    @cached_property
    def _is_rising_set(self) -> Mask:
        return np.arange(len(self._measures)) >= len(self.feature.bin_sets[1])

    @cached_property
    def _is_one_sided(self) -> Mask:
        """By set, whether only an increase is tested. The upper and lower tails are separate sets."""
        return np.isin(self._measures, ("higher_values", "lower_values")) | self._is_rising_set

    @cached_property
    def _build_category_counts(self) -> Callable[[int], Floats]:
        return self.outcomes.aggregator.count_categories(str(self.feature.category_sql))

    @cached_property
    def _intraclass_correlation(self) -> tuple[Floats, Floats]:
        return self.outcomes.aggregator.estimate_intraclass_correlation(self.feature.bin_sql)

    def _build_confirmer(self, code: int | slice, events: Floats, trials: Floats) -> ChangeConfirmer:
        """Return the confirmer of one bin set, given its `events` and `trials` in `code`."""
        history = self._build_history(code, events, trials)
        return ChangeConfirmer(history, self.context.schedule, _CONFIRMATION_ALPHA_FACTOR * self.alpha)

    def _get_min_effect(self, measure: AlarmMeasure) -> float:
        """Return the smallest change in the share of rows that raises an alarm for `measure`."""
        if self.feature.role == "decision" and measure == "new_categories":
            return _MIN_NEW_DECISION_SHARE
        return self.context.spec.monitor.drift / (2 if measure in _DATA_QUALITY_MEASURES else 1)

    def _build_history(self, code: int | slice, events: Floats, trials: Floats) -> RateHistory:
        """Return the history of each bin set in group `code`, or of one set in a slice of groups.

        Its design effect comes from the weights and the intraclass correlation, assuming that every entity recurs.
        """
        schedule = self.context.schedule
        reference_count = schedule.reference_count
        _, weight_sums, squared_weight_sums = self.outcomes.counts[:, code].sum((-2, -1))
        weight_effect = np.nan_to_num(safe_divide(squared_weight_sums, weight_sums), nan=1)
        products = np.zeros((*events.shape, MAX_WINDOW_LENGTH))
        products[..., 0] = events * weight_effect
        squares = products[:, :reference_count, 0].sum(1)
        aggregator = self.outcomes.aggregator
        if aggregator.table.has_column("entity"):
            correlation, reference_cluster_size = (values[code, None] for values in self._intraclass_correlation)
            cluster_size, burst_size = (values[code] for values in aggregator.rows_per_entity)
            products[..., 1:] = (events * weight_effect * correlation * cluster_size)[..., None]
            products[..., 0] *= 1 + correlation * (cluster_size - 1) + (1 - correlation) * burst_size
            squares *= 1 + (correlation * (reference_cluster_size - 1))[..., 0]
        trials = np.broadcast_to(trials, events.shape)
        return RateHistory(events, trials, products, squares, reference_count, schedule.weekdays)

    def _generate_alarms(
        self, code: int, history: RateHistory, set_indexes: Ints, build_confirmer: Callable[[int], ChangeConfirmer]
    ) -> Iterator[Alarm]:
        """Yield the alarms of group `code`, each for the bin set with the largest effect.

        The series of `history` are the sets at `set_indexes`. `build_confirmer` returns the confirmer of a bin set
        that all groups have.
        """
        change = np.nan_to_num(history.rate_change)
        effect = np.where(self._is_one_sided[set_indexes, None, None], change, np.abs(change))
        relative_effect = effect / self._min_effects[set_indexes, None, None]
        has_min_effect = relative_effect >= 1
        excess = history.compute_excess(has_min_effect, self.alpha)
        if not excess.any():
            return
        deviance = history.compute_deviances(has_min_effect & excess.any(axis=2, keepdims=True))
        series_indexes = np.where(deviance > 0, relative_effect, 0).argmax(axis=0)
        is_rising_set = self._is_rising_set[set_indexes]
        reference_rates = history.reference.rate
        acceptable_rates = np.broadcast_to(reference_rates[:, None], excess.shape[:2])

        def confirm_windows(period: int, is_candidate: Mask) -> bool:
            """Return whether the bin set that is most significant in the `is_candidate` windows is confirmed."""
            series_index = int(excess[:, period, is_candidate].max(axis=1).argmax())
            is_significant = is_candidate & (excess[series_index, period] > 0)
            if is_rising_set[series_index]:  # Its categories differ by group, so it has no peers.
                counts = (history.events[series_index, None], history.trials[series_index, None])
                return self._build_confirmer(code, *counts).confirm_windows(0, period, is_significant)
            return build_confirmer(int(set_indexes[series_index])).confirm_windows(code, period, is_significant)

        episodes = find_sequential_episodes(
            history, excess.max(axis=0), deviance.max(axis=0), acceptable_rates, series_indexes, confirm_windows
        )
        for episode in episodes:
            measure = self._measures[set_indexes[episode.series_index]]
            if is_rising_set[episode.series_index]:  # Earlier periods selected the set, so the change began in them.
                episode = episode._replace(start_period=max(episode.start_period - 1, 0))
            earliest_start = find_earliest_start(
                history, episode.series_index, episode.start_period, episode.recovery_period
            )
            yield self.context.build_alarm(
                episode,
                "drift",
                measure,
                before=reference_rates[episode.series_index],
                now=estimate_alarm_rate(history, episode),
                feature=self.feature.name,
                values=Rows(self.feature.new_values if measure == "new_categories" else ()),
                earliest_since=self.context.schedule.get_monitored_start(earliest_start),
                **self.outcomes.get_group_fields(code),
            )
