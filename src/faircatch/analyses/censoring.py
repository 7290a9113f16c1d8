"""Finds the rows whose label is censored: the action taken on them, such as a decline, hid it or overwrote it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from faircatch.analyses.review_strata import Stratum, find_strata
from faircatch.analyses.uniform_band import MAX_EXCEPTION_SHARES, find_uniform_band
from faircatch.data.dataset.weights import SAMPLING_WEIGHT
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import CHALLENGER_COLUMN, ScoredRows
from faircatch.sql.expressions import build_count_sql, build_indicator_sql, format_literal
from faircatch.sql.relation import Relation, concatenate_relations

CENSORING_COLUMN = "censoring"
# The values of `CENSORING_COLUMN`.
NOT_CENSORED = 0
NO_LABEL = 1
RECORDED_AS_LEGITIMATE = 2
RECORDED_AS_FRAUD = 3
CENSORING_BY_LABEL = (RECORDED_AS_LEGITIMATE, RECORDED_AS_FRAUD)
# The number of labels from which an action counts as sampled, or one label value in it as suspicious.
_MIN_LABEL_COUNT = 30
# A level has almost no labels below the first rate, and below the second if they are under `_MIN_LABEL_COUNT`.
_NEGLIGIBLE_LABEL_RATE = 0.002
_LOW_LABEL_RATE = 0.1
_MIN_Z_SCORE = 3
_RELATIVE_TOLERANCE = 0.1


@dataclass(frozen=True)
class _Level:
    """The row counts of an action or a score band, whose rows satisfy the SQL `condition`."""

    condition: str
    alert_count: int
    fraud_count: int
    legitimate_count: int
    unlabelled_count: int

    @property
    def label_count(self) -> int:
        return self.fraud_count + self.legitimate_count

    @property
    def label_rate(self) -> float:
        return self.label_count / (self.label_count + self.unlabelled_count)

    @property
    def lacks_labels(self) -> bool:
        """Whether almost none of the rows have a label."""
        max_rate = _LOW_LABEL_RATE if self.label_count < _MIN_LABEL_COUNT else _NEGLIGIBLE_LABEL_RATE
        return self.label_rate < max_rate

    def is_labelled_unlike(self, other: _Level) -> bool:
        """Return whether neither a random sample of all rows nor reports of frauds explain the labels of both."""
        counts = (self.unlabelled_count, other.unlabelled_count)
        return _are_rates_different(counts, (self.label_count, other.label_count)) and _are_rates_different(
            counts, (self.legitimate_count, other.legitimate_count)
        )


def mark_censored_rows(rows: ScoredRows, policy: AlertPolicy) -> ScoredRows:
    """Return `rows` with `CENSORING_COLUMN`, or unchanged if no row is censored or they are already marked.

    Censored rows that have no label are moved into `table` as frauds, so that `data.unlabelled` does not apply to them.
    """
    if rows.table.has_column(CENSORING_COLUMN) or rows.table.has_column(SAMPLING_WEIGHT):
        return rows
    all_rows = concatenate_relations([rows.table, rows.unlabelled]) if rows.unlabelled else rows.table
    may_lack_labels = rows.unlabelled is not None or rows.table.has_column("is_imputed")
    censoring_sql = build_censoring_sql(all_rows, rows, policy, may_lack_labels=may_lack_labels)
    if censoring_sql is None:
        return rows
    marked = all_rows.derive_columns({CENSORING_COLUMN: censoring_sql})
    # The rows of a group that has no labelled row have no group code.
    conditions = [f"{grouping.column} IS NOT NULL" for grouping in rows.dataset.groupings]
    is_imputed_sql = " AND ".join([f"{CENSORING_COLUMN} = {NO_LABEL}", *conditions])
    marked = _replace_labels(marked, f"CASE WHEN {is_imputed_sql} THEN 1 ELSE y END")
    if rows.unlabelled is None:
        return replace(rows, table=marked)
    unlabelled = marked.filter_rows("y IS NULL")
    return replace(
        rows, table=marked.filter_rows("y IS NOT NULL"), unlabelled=unlabelled if unlabelled.has_rows() else None
    )


def build_censoring_sql(table: Relation, rows: ScoredRows, policy: AlertPolicy, *, may_lack_labels: bool) -> str | None:
    """Return SQL for `CENSORING_COLUMN`, or None if no row of `table` is censored.

    `table` has the columns of `rows.table`, and a null `y` for a row with no label, if `may_lack_labels`.
    """
    has_label_sql = "y IS NOT NULL AND is_imputed = 0" if table.has_column("is_imputed") else "y IS NOT NULL"
    table = table.derive_columns({"has_label": build_indicator_sql(has_label_sql)})
    is_verified = rows.dataset.spec.data.verified_labels
    has_imputed_labels = table.has_column("is_imputed")
    score = None if rows.score == CHALLENGER_COLUMN else rows.score
    unlabelled_levels: list[_Level] = []
    uniform_labels: dict[str, int] = {}
    if table.has_column("given_alert"):
        levels = _count_actions(table)
        unlabelled_levels += _find_unlabelled_actions(levels, rows)
        uniform_labels |= _find_uniform_actions(
            list(map(_impute_legitimate, levels)) if has_imputed_labels else levels,
            is_ordered=bool(rows.dataset.spec.data.actions),
        )
    elif score and may_lack_labels:
        unlabelled_levels += _find_unlabelled_bands(
            _count_score_bands(table, score, rows.build_alert_sql(policy)), rows
        )
    # The scores of a model that was trained on these labels cannot have set them.
    may_set_labels = rows.origin.origin != "trained" and (has_imputed_labels or not is_verified)
    if score and may_set_labels and (band := find_uniform_band(table, score)):
        uniform_labels[f"{score} > {format_literal(band.threshold)}"] = band.label
    branches = [f"WHEN {level.condition} AND NOT ({has_label_sql}) THEN {NO_LABEL}" for level in unlabelled_levels]
    for condition, label in uniform_labels.items():
        # An imputed label is never a verified one.
        if not is_verified or (has_imputed_labels and label == 0):
            branches.append(f"WHEN {condition} AND NOT ({has_label_sql}) THEN {NO_LABEL}")
        if not is_verified:
            branches.append(f"WHEN {condition} AND y = {label} THEN {CENSORING_BY_LABEL[label]}")
    return f"CASE {' '.join(branches)} ELSE {NOT_CENSORED} END" if branches else None


def relabel_censored_rows(rows: ScoredRows, label_sql: str) -> ScoredRows:
    """Return the marked `rows` with the SQL `label_sql` as the label of every censored row."""
    label_sql = f"CASE WHEN {CENSORING_COLUMN} = {NOT_CENSORED} THEN y ELSE {label_sql} END"
    return replace(rows, table=_replace_labels(rows.table, label_sql))


def count_censored_rows(table: Relation) -> dict[int, int]:
    """Return the number of rows of `table` with each value of `CENSORING_COLUMN`, other than `NOT_CENSORED`."""
    if not table.has_column(CENSORING_COLUMN):
        return {}
    row_counts = table.fetch_grouped([CENSORING_COLUMN], ["count(*)"], f"{CENSORING_COLUMN} <> {NOT_CENSORED}")
    return {int(code): int(row_count) for code, row_count in row_counts}


def find_uniform_label(legitimate_count: int, fraud_count: int, references: Iterable[tuple[int, int]]) -> int | None:
    """Return the label of almost all of an action's `legitimate_count` and `fraud_count` rows, if suspicious, or None.

    `references` has the same two counts for each less severe action. However low the precision of an action with true
    labels is, it is not far below theirs.
    """
    if max(legitimate_count, fraud_count) < _MIN_LABEL_COUNT:
        return None
    label_count = legitimate_count + fraud_count
    fraud_shares = (counts[1] / sum(counts) for counts in references if sum(counts) >= _MIN_LABEL_COUNT)
    if fraud_count <= label_count * min(MAX_EXCEPTION_SHARES[0], max(fraud_shares, default=0) / 2):
        return 0
    return 1 if legitimate_count <= label_count * MAX_EXCEPTION_SHARES[1] else None


def _replace_labels(table: Relation, label_sql: str) -> Relation:
    """Return `table` with the SQL `label_sql` as its column `y`."""
    projection = (f"{label_sql} AS y" if name == "y" else name for name in table.names)
    return Relation(table.engine, f"({table.build_select(*projection)})", table.names)


def _count_levels(table: Relation, key_sql: str, order_sql: str, alert_sql: str) -> list[_Level]:
    """Return a level for each value of `key_sql` in `table`, in ascending order of the minimum of `order_sql`."""
    conditions = [f"{alert_sql} = 1", "has_label = 1 AND y = 1", "has_label = 1 AND y = 0", "has_label = 0"]
    aggregates = [f"min({order_sql})", *map(build_count_sql, conditions)]
    results = table.fetch_grouped([key_sql], aggregates, f"{order_sql} IS NOT NULL")
    return [
        _Level(f"{key_sql} = {key}", *map(int, counts)) for key, _, *counts in sorted(results, key=lambda row: row[1])
    ]


def _count_actions(table: Relation) -> list[_Level]:
    """Return the levels of the given decision in `table`, from the one that is no alert."""
    action = "given_action" if table.has_column("given_action") else "given_alert"
    return _count_levels(table, action, action, "given_alert")


def _count_score_bands(table: Relation, score: str, alert_sql: str) -> list[_Level]:
    """Return the ascending bands of `score` that differ in label rate, or none if every alert has a label."""
    if not table.has_rows(f"has_label = 0 AND {alert_sql} = 1"):
        return []
    bands = find_strata(table, [score], Stratum(f"{score} IS NOT NULL"))
    when_clauses = " ".join(f"WHEN {band.condition} THEN {code}" for code, band in enumerate(bands))
    return _count_levels(table, f"CASE {when_clauses} END", score, alert_sql)


def _find_unlabelled_actions(levels: Sequence[_Level], rows: ScoredRows) -> Iterator[_Level]:
    """Yield the alert actions in `levels` that have almost no labels, or are labelled unlike the least severe one.

    A 0/1 decision may pool declines with reviews, so its labelled alerts are never taken as a random sample.
    """
    data = rows.dataset.spec.data
    is_sampled = data.unlabelled == "random" and len(data.actions or data.alert_value) > 1
    for level in levels:
        if not (level.alert_count and level.unlabelled_count):
            continue
        if level.lacks_labels or (not is_sampled and level.is_labelled_unlike(levels[0])):
            yield level


def _find_unlabelled_bands(levels: Sequence[_Level], rows: ScoredRows) -> Iterator[_Level]:
    """Yield the score bands in `levels` that hold alerts, and are labelled less often than a lower band."""
    is_sampled = rows.dataset.spec.data.unlabelled == "random"
    for index, level in enumerate(levels):
        reference = max(levels[: index + 1], key=lambda lower: lower.label_rate)
        if not level.alert_count or reference.label_rate == level.label_rate:
            continue
        if level.lacks_labels or (not is_sampled and level.is_labelled_unlike(reference)):
            yield level


def _impute_legitimate(level: _Level) -> _Level:
    """Return `level` with its unlabelled rows counted as legitimate."""
    return replace(level, legitimate_count=level.legitimate_count + level.unlabelled_count, unlabelled_count=0)


def _find_uniform_actions(levels: Sequence[_Level], *, is_ordered: bool) -> Iterator[tuple[str, int]]:
    """Yield the condition and the label of each alert action in `levels` whose labels have almost all one value.

    Unless `is_ordered`, any other action may be the less severe one.
    """
    counts = [(level.legitimate_count, level.fraud_count) for level in levels]
    for index, level in enumerate(levels):
        label = find_uniform_label(*counts[index], references=counts[:index] if is_ordered else counts)
        if level.alert_count and label is not None:
            yield level.condition, label


def _are_rates_different(successes: tuple[int, int], failures: tuple[int, int]) -> bool:
    """Return whether two rates differ by more than sampling error and `_RELATIVE_TOLERANCE`."""
    trials = [
        max(success_count + failure_count, 1) for success_count, failure_count in zip(successes, failures, strict=True)
    ]
    first, second = (success_count / trial_count for success_count, trial_count in zip(successes, trials, strict=True))
    standard_error = math.sqrt(first * (1 - first) / trials[0] + second * (1 - second) / trials[1])
    return abs(first - second) > _MIN_Z_SCORE * standard_error + _RELATIVE_TOLERANCE * min(second, 1 - second)
