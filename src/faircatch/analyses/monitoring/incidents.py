"""Groups alarms into incidents: the alarms that one fault explains."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from faircatch.analyses.monitoring.bins import MonitoredFeature
from faircatch.schema.base import Rows
from faircatch.schema.monitoring import ALARM_KINDS, RATE_KINDS, Alarm, Incident, find_top_alarm

# A fault that starts late in a period may show only in the next one.
_ONSET_TOLERANCE = 1
# The stages that a fault passes through, in order.
_FEED, _INPUT, _OUTPUT, _RATE = range(4)


@dataclass(frozen=True)
class _Symptom:
    """The `alarm` at `index`, with its times as period indexes.

    Attributes:
        feature: The input that drifted, if any.
        sources: The source columns of `feature`, or else a key of the series under test.
        onset: The periods in which it may have started.
        duration: The periods in which it may have held.
    """

    index: int
    alarm: Alarm
    stage: int
    feature: MonitoredFeature | None
    sources: frozenset[object]
    onset: range
    duration: range

    @property
    def depth(self) -> int:
        return self.feature.depth if self.feature else 0

    @property
    def causal_rank(self) -> tuple[int, int, bool, float]:
        """A sort key that puts causes before their effects, and then open alarms and larger changes first."""
        alarm = self.alarm
        order = ALARM_KINDS.index(alarm.kind) if self.stage == _RATE else self.depth
        return self.stage, order, alarm.closed is not None, -abs((alarm.now.value or 0) - (alarm.before or 0))


type _Cluster = list[_Symptom]


def group_alarms(
    alarms: Sequence[Alarm], features: Sequence[MonitoredFeature], period_indexes: Mapping[str, int]
) -> list[Incident]:
    """Return the incidents of `alarms`, open and most urgent first. `period_indexes` is keyed by start time.

    The alarms on one source are clustered first, and then those clusters. The alarms on the model's output are added
    last and never join two clusters, because one rate can reflect several faults.
    """
    features_by_name = {feature.name: feature for feature in features}
    symptoms = [
        _build_symptom(index, alarm, features_by_name.get(alarm.feature or ""), period_indexes)
        for index, alarm in enumerate(alarms)
    ]
    symptoms.sort(key=lambda symptom: (symptom.onset.stop, symptom.causal_rank))
    causes = ([symptom] for symptom in symptoms if symptom.stage < _OUTPUT)
    effects = [[symptom] for symptom in symptoms if symptom.stage >= _OUTPUT]
    clusters = _merge_clusters([*_merge_clusters(causes, requires_source=True), *effects], requires_source=False)
    incidents = [_build_incident(cluster, period_indexes) for cluster in clusters]
    return sorted(
        incidents,
        key=lambda incident: (incident.closed is not None, ALARM_KINDS.index(find_top_alarm(incident, alarms).kind)),
    )


def _build_symptom(
    index: int, alarm: Alarm, feature: MonitoredFeature | None, period_indexes: Mapping[str, int]
) -> _Symptom:
    start = period_indexes[alarm.earliest_since or alarm.since]
    onset = range(start, period_indexes[alarm.period] + 1 + _ONSET_TOLERANCE)
    duration = range(start, len(period_indexes) if alarm.closed is None else period_indexes[alarm.closed])
    if feature and feature.role == "input":
        return _Symptom(index, alarm, _INPUT, feature, frozenset(feature.sources), onset, duration)
    if alarm.kind in RATE_KINDS:
        return _Symptom(index, alarm, _RATE, None, frozenset([(alarm.measure,)]), onset, duration)
    stage = _OUTPUT if feature else _FEED
    return _Symptom(index, alarm, stage, None, frozenset([(alarm.kind, alarm.feature)]), onset, duration)


def _merge_clusters(candidates: Iterable[_Cluster], *, requires_source: bool) -> list[_Cluster]:
    """Return `candidates`, with each appended to the earlier cluster that matches it best, if any.

    A match needs two of the three conditions of `_compare_clusters`. With `requires_source`, the source is one.
    """
    clusters: list[_Cluster] = []
    for candidate in candidates:
        matches = []
        for cluster in clusters:
            conditions = _compare_clusters(cluster, candidate)
            if sum(conditions) >= 2 and (conditions[-1] or not requires_source):
                matches.append((conditions, cluster))
        if matches:
            # Of equal matches, the latest is the closest in time.
            max(reversed(matches), key=lambda match: match[0])[1].extend(candidate)
        else:
            clusters.append(candidate)
    return clusters


def _compare_clusters(cluster: _Cluster, candidate: _Cluster) -> tuple[bool, bool, bool]:
    """Return whether `candidate` shares the onset, the groups and a source of `cluster`, while both hold."""
    first = candidate[0]
    if not any(_has_overlap(symptom.duration, first.duration) for symptom in cluster):
        return False, False, False
    groups, candidate_groups = _collect_groups(cluster), _collect_groups(candidate)
    return (
        _has_overlap(cluster[0].onset, first.onset),
        all(groups[grouping] & candidate_groups[grouping] for grouping in groups.keys() & candidate_groups.keys()),
        any(symptom.sources <= first.sources for symptom in cluster),
    )


def _has_overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _collect_groups(cluster: _Cluster) -> dict[str, set[str]]:
    """Return the groups that have an alarm in `cluster`, by grouping."""
    groups: dict[str, set[str]] = {}
    for symptom in cluster:
        if symptom.alarm.grouping is not None:
            groups.setdefault(symptom.alarm.grouping, set()).add(str(symptom.alarm.group))
    return groups


def _build_incident(cluster: _Cluster, period_indexes: Mapping[str, int]) -> Incident:
    symptoms = sorted(cluster, key=lambda symptom: symptom.causal_rank)
    alarms = [symptom.alarm for symptom in symptoms]
    get_index = period_indexes.__getitem__
    closing_periods = [alarm.closed for alarm in alarms if alarm.closed is not None]
    root_features = []
    explained_columns: set[str] = set()
    for feature in filter(None, (symptom.feature for symptom in symptoms)):
        if explained_columns.isdisjoint(feature.sources):
            root_features.append(feature.name if feature.depth else feature.sources[0])
            explained_columns.update(feature.sources)
    return Incident(
        since=min([cluster[0].alarm.since, *(alarm.period for alarm in alarms)], key=get_index),
        closed=max(closing_periods, key=get_index) if len(closing_periods) == len(alarms) else None,
        groups=Rows(dict.fromkeys(alarm.group for alarm in alarms if alarm.group is not None)),
        root_features=Rows(root_features),
        alarms=Rows(symptom.index for symptom in symptoms),
    )
