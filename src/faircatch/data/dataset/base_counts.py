"""The first scan of every command, which counts rows by group, label and exclusion reason."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from faircatch.data.dataset.groups import GroupKey, Groups
from faircatch.data.dataset.label_maturity import AFTER_CUTOFF, FINAL, IMMATURE
from faircatch.data.dataset.weights import GIVEN_WEIGHT
from faircatch.data.parsing.columns import Column
from faircatch.data.parsing.labels import CellCodes, read_decision, read_label
from faircatch.errors import DataError
from faircatch.schema.base import round_sum
from faircatch.schema.data import (
    AFTER_AS_OF,
    NO_DECISION,
    NO_LABEL,
    NO_SCORE,
    NO_TIME,
    NO_WEIGHT,
    NOT_AUDITED,
    NOT_FINAL,
    OUTSIDE_WHERE,
    ColumnQuality,
    LeftOut,
)
from faircatch.spec.model import Data
from faircatch.sql.engine import Row
from faircatch.sql.expressions import MAX_DOUBLE, build_count_sql
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import quote_value

_MAX_CELLS = 200_000
# Columns that the table must have, as NULL or false where they do not apply.
_STATUS_COLUMNS = (
    "passes_filter",
    "label",
    "decision",
    "no_score",
    "no_time",
    "no_weight",
    "null_weight",
    "label_status",
)

# By group key, then by the codes of the label and the decision.
type OutcomeCounts = dict[GroupKey, Counter[tuple[int | None, int | None]]]


@dataclass
class GroupCounts:
    """Row counts by group key, for one key set.

    Attributes:
        read: All rows of the source.
        audited: The legitimate count and the fraud count.
        left_out: The excluded rows, by reason.
        missing: The audited rows that have no usable value, by column name.
        infinite: The audited rows that have an infinite value, by column name only.
        by_outcome: The rows that pass the filter and the cutoff, by the codes of their label and decision.
        null_values: Those of them that have a null weight or time, by exclusion reason.
        weights: The total weight of the rows of `by_outcome`.
        null_time_weights: The same for those that have a null time.
    """

    read: Counter[GroupKey] = field(default_factory=Counter)
    audited: dict[GroupKey, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    left_out: dict[str, Counter[GroupKey]] = field(default_factory=lambda: defaultdict(Counter))
    missing: dict[str, Counter[GroupKey]] = field(default_factory=lambda: defaultdict(Counter))
    infinite: Counter[str] = field(default_factory=Counter)
    by_outcome: OutcomeCounts = field(default_factory=lambda: defaultdict(Counter))
    null_values: dict[str, OutcomeCounts] = field(default_factory=lambda: defaultdict(lambda: defaultdict(Counter)))
    weights: OutcomeCounts = field(default_factory=lambda: defaultdict(Counter))
    null_time_weights: OutcomeCounts = field(default_factory=lambda: defaultdict(Counter))


class BaseCounts:
    """The row counts of `table`, overall and for each of `key_sets`, and the codes of its labels and decisions.

    Missing values are counted in `columns`. If `needs_labels`, rows without a final label are excluded and both classes
    are required.
    """

    def __init__(
        self,
        table: Relation,
        key_sets: Sequence[Sequence[str]],
        columns: Sequence[Column],
        data: Data,
        *,
        needs_labels: bool,
    ) -> None:
        self.data = data
        self._needs_labels = needs_labels
        # A column that was read both as text and as a number or time is counted as the latter.
        text_first = sorted(columns, key=lambda column: column.kind != "text")
        self._columns = list({column.name: column for column in text_first}.values())
        numeric_columns = [column for column in self._columns if column.unguarded]
        sums = ["count(*)", *(f"count({column.sql})" for column in self._columns)]
        sums += [
            build_count_sql(f"abs({column.unguarded}) > {MAX_DOUBLE} AND NOT isnan({column.unguarded})")
            for column in numeric_columns
        ]
        sums.append(f"fc_sum({GIVEN_WEIGHT})" if data.weight else "count(*)")
        self._numeric_names = [column.name for column in numeric_columns]
        results = table.fetch_grouping_sets([(), *key_sets], _STATUS_COLUMNS, sums, max_rows=_MAX_CELLS)
        if sum(map(len, results)) >= _MAX_CELLS:
            raise DataError(
                f"The label and the groupings have over {_MAX_CELLS:,} distinct values in total. "
                "Is one of them an identifier or an amount? Check --label and --group."
            )
        overall_rows = results[0]
        passing_rows = [row[1:] for row in overall_rows if row[0]]
        self.label_counts: Counter[Any] = Counter()
        for label, _, _, _, _, _, _, count, *_ in passing_rows:
            self.label_counts[label] += int(count)
        self.label = read_label(str(data.label), self.label_counts, data)
        self.unlabelled_count = sum(
            int(count)
            for label, _, _, _, _, _, label_status, count, *_ in passing_rows
            if self.label[label] is None and label_status == FINAL
        )
        self.imputed_labels = {cell: int(code is None) for cell, code in self.label.items()}
        if data.unlabelled == "legitimate":
            self.label = {cell: code or 0 for cell, code in self.label.items()}
        self.decision: CellCodes | None = None
        self.decision_counts: Counter[Any] = Counter()
        if data.decision:
            for _, decision, _, _, _, _, _, count, *_ in passing_rows:
                self.decision_counts[decision] += int(count)
            self.decision = read_decision(data.decision, self.decision_counts, self.label, data)
        self.overall, *self.by_key_set = (
            self._count_groups(rows, len(keys)) for rows, keys in zip(results, [(), *key_sets], strict=True)
        )
        self.legitimate_count, self.fraud_count = self.overall.audited[()]
        self.rows_read = self.overall.read[()]
        self._require_both_labels()

    def summarise_left_out(
        self, groupings: Sequence[tuple[Groups, GroupCounts]], absent_names: Mapping[str, Collection[str]]
    ) -> list[LeftOut]:
        """Return one record per exclusion reason, with its row count overall and by group of `groupings`.

        `absent_names` has, by grouping, the names that may be published although they have no audited row.
        """
        return [
            LeftOut(
                reason,
                row_counts[()],
                {
                    groups.name: _count_by_name(groups, counts.left_out[reason], absent_names[groups.name])
                    for groups, counts in groupings
                },
            )
            for reason, row_counts in sorted(self.overall.left_out.items())
        ]

    def summarise_missing(self, groupings: Sequence[tuple[Groups, GroupCounts]]) -> list[ColumnQuality]:
        """Return one record per column with missing or non-finite values, with its counts by group of `groupings`."""
        return [
            ColumnQuality(
                name=name,
                missing=row_counts[()] - self.overall.infinite[name],
                non_finite=self.overall.infinite[name],
                by_group={groups.name: _count_by_name(groups, counts.missing[name]) for groups, counts in groupings},
            )
            for name, row_counts in sorted(self.overall.missing.items())
        ]

    def _count_groups(self, rows: list[Row], key_count: int) -> GroupCounts:
        counts = GroupCounts()
        for row in rows:
            cells = row[:key_count]
            status = row[key_count : key_count + len(_STATUS_COLUMNS)]
            row_count, *sums = map(int, row[key_count + len(_STATUS_COLUMNS) : -1])
            counts.read[cells] += row_count
            passes_filter, label, decision, no_score, no_time, no_weight, null_weight, label_status = status
            reason = self._find_exclusion_reason(
                passes_filter, label, decision, no_score, no_time, no_weight, label_status
            )
            if reason not in (OUTSIDE_WHERE, AFTER_AS_OF):
                outcome = (self.label[label], self.decision[decision] if self.decision else None)
                counts.by_outcome[cells][outcome] += row_count
                label_weight = self.data.legit_weight if self.label[label] == 0 else 1
                weight: Any = round_sum(float(row[-1] or 0)) * label_weight  # A Counter is typed for integers only.
                counts.weights[cells][outcome] += weight
                if no_time or null_weight:
                    counts.null_values[NO_WEIGHT if null_weight else NO_TIME][cells][outcome] += row_count
                if no_time:
                    counts.null_time_weights[cells][outcome] += weight
            if reason:
                counts.left_out[reason][cells] += row_count
                continue
            is_fraud = self.label[label] == 1 and label_status == FINAL
            counts.audited[cells][int(is_fraud)] += row_count
            for column, non_null_count in zip(self._columns, sums, strict=False):
                if non_null_count < row_count:
                    counts.missing[column.name][cells] += row_count - non_null_count
            counts.infinite.update(dict(zip(self._numeric_names, sums[len(self._columns) :], strict=True)))
        return counts

    def _find_exclusion_reason(
        self,
        passes_filter: bool,
        label: Any,
        decision: Any,
        no_score: bool,
        no_time: bool,
        no_weight: bool,
        label_status: int,
    ) -> str | None:
        if not passes_filter:
            return OUTSIDE_WHERE
        if label_status == AFTER_CUTOFF:
            return AFTER_AS_OF
        if self._needs_labels and label_status == IMMATURE:
            return NOT_FINAL
        if self._needs_labels and self.label[label] is None:
            return NO_LABEL
        if self.decision is not None and self.decision[decision] is None:
            return NO_DECISION
        if self.decision is None and no_score:
            return NO_SCORE
        if no_time:
            return NO_TIME
        return NO_WEIGHT if no_weight else None

    def _require_both_labels(self) -> None:
        if not self.rows_read:
            raise DataError("The table has no rows. Check that the export finished.")
        exclusions = ", ".join(f"{row_counts[()]:,} {reason}" for reason, row_counts in self.overall.left_out.items())
        details = f" Left out: {exclusions}." if exclusions else ""
        if self.data.where:
            details += (
                f" The condition is {quote_value(self.data.where)}, from the flags, the spec or the saved model; "
                "--where true disables it."
            )
        if not self.fraud_count and not self.legitimate_count:
            raise DataError(f"No rows are left to audit.{details}")
        if self._needs_labels and not (self.fraud_count and self.legitimate_count):
            terms = self.data.terms
            absent_class = f"{terms.legitimate} rows" if self.fraud_count else terms.frauds
            present_class = terms.fraud if self.fraud_count else terms.legitimate
            raise DataError(
                f"There are no {absent_class}: {quote_value(self.data.label)} has one class only, and marks all "
                f"{self.fraud_count + self.legitimate_count:,} rows as {present_class}.{details} "
                "An audit needs both; check the label and the export."
            )


def _count_by_name(
    groups: Groups, counts: Mapping[GroupKey, int], absent_names: Collection[str] = ()
) -> dict[str, int]:
    """Return `counts` summed by their names in `groups`, and sorted by name. `absent_names` are public too."""
    counts_by_name: Counter[str] = Counter()
    for cells, row_count in counts.items():
        name = groups.get_name(cells)
        # A value that occurs only in excluded rows is not a group name, and must not be disclosed.
        counts_by_name[name if groups.has_group(name) or name in absent_names else NOT_AUDITED] += row_count
    return dict(sorted(counts_by_name.items()))
