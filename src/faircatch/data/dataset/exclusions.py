"""The stage of a load that finds the groups whose rows could not be evaluated, wholly or in a material share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from faircatch.data.dataset.dataset import EncodedGrouping, EncodedRows, GroupExclusion
from faircatch.data.dataset.entities import KeyColumn
from faircatch.data.dataset.withholding import find_rare_keys
from faircatch.schema.data import AFTER_AS_OF, NO_DECISION, NO_SCORE, NO_WEIGHT, NOT_AUDITED, OUTSIDE_WHERE

# A group with this many expected rows is absent by chance with a probability under 1%.
_MIN_EXPECTED_ROWS = 5


def find_exclusions(rows: EncodedRows, candidates: Sequence[KeyColumn]) -> EncodedRows:
    """Return `rows` with the `exclusions` of each grouping. `candidates` are as in `withhold_rare_names`."""
    # A monitor retains the rows with no output in `rows.table`.
    has_unscored_rows = rows.base_counts.overall.left_out.keys() & {NO_DECISION, NO_SCORE}
    if not (rows.stored_unlabelled or rows.stored_incomplete or has_unscored_rows):
        return rows
    groupings = [
        replace(grouping, exclusions=[*_find_absent_groups(rows, grouping, candidates), *_find_null_values(grouping)])
        for grouping in rows.groupings
    ]
    return replace(rows, groupings=groupings)


def _find_absent_groups(
    rows: EncodedRows, grouping: EncodedGrouping, candidates: Sequence[KeyColumn]
) -> Iterator[GroupExclusion]:
    """Yield the groups of `grouping` that have no audited row, unless they are so small that chance explains it."""
    from faircatch.stats.tolerance import MAX_IGNORED_SHARE

    groups = grouping.groups
    audited_names = set(groups.names)
    audited_count = rows.base_counts.fraud_count + rows.base_counts.legitimate_count
    eligible_count = audited_count
    counts_by_group: dict[str, Counter[str]] = defaultdict(Counter)
    keys = {}
    for reason, row_counts in grouping.group_counts.left_out.items():
        if reason in (OUTSIDE_WHERE, AFTER_AS_OF):
            continue
        eligible_count += row_counts.total()
        for cells, row_count in row_counts.items():
            if (name := groups.get_name(cells)) not in audited_names:
                counts_by_group[name][reason] += row_count
                keys[cells] = name
    weights = {name: sums.total() for name, sums in groups.sum_by_name(grouping.group_counts.weights).items()}
    absent_row_share = sum(counts.total() for counts in counts_by_group.values()) / eligible_count
    absent_weight_share = sum(weights[name] for name in counts_by_group) / sum(weights.values())
    if max(absent_row_share, absent_weight_share) <= MAX_IGNORED_SHARE:
        # A failed join leaves both the group and the output null, which is no evidence of a group that was skipped.
        min_row_count = _MIN_EXPECTED_ROWS * eligible_count / audited_count
        keys = {
            cells: name
            for cells, name in keys.items()
            if counts_by_group[name].total() >= min_row_count and not groups.has_missing_component(cells)
        }
    if not keys:
        return
    rare_names = {keys[cells] for cells in find_rare_keys(rows, groups, keys, candidates)}
    public_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name in set(keys.values()):
        public_counts[NOT_AUDITED if name in rare_names else name] += counts_by_group[name]
    for name, counts in sorted(public_counts.items()):
        yield GroupExclusion(name, max(sorted(counts), key=counts.__getitem__), counts.total(), is_absent=True)


def _find_null_values(grouping: EncodedGrouping) -> Iterator[GroupExclusion]:
    """Yield the audited groups of `grouping` in which too many rows were excluded for a null weight or time."""
    from faircatch.stats.tolerance import MAX_IGNORED_SHARE, exceeds_tolerance

    counts = grouping.group_counts
    groups = grouping.groups
    if not counts.null_values:
        return
    row_counts = groups.sum_by_name(counts.by_outcome)
    weights = groups.sum_by_name(counts.weights)
    for reason, null_values in sorted(counts.null_values.items()):
        # A null weight is unknown, so its share is a share of the rows.
        totals = row_counts if reason == NO_WEIGHT else weights
        min_total = MAX_IGNORED_SHARE * sum(outcomes.total() for outcomes in totals.values())
        null_counts = groups.sum_by_name(null_values)
        null_totals = null_counts if reason == NO_WEIGHT else groups.sum_by_name(counts.null_time_weights)
        for name in groups.names:
            cells = ([sums[name][outcome] for outcome in totals[name]] for sums in (null_totals, totals, row_counts))
            if totals[name].total() >= min_total and exceeds_tolerance(*cells):
                yield GroupExclusion(name, reason, null_counts[name].total(), is_absent=False)
