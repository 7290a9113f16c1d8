"""Builds the data summary: row counts, exclusions, missing values, merged spellings and notes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from faircatch.data.dataset.base_counts import BaseCounts
from faircatch.data.dataset.dataset import EncodedGrouping, EncodedRows
from faircatch.data.dataset.groups import Groups, choose_spellings, list_merges
from faircatch.data.dataset.requested_columns import RequestedColumns
from faircatch.data.features.categories import find_listable_keys
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.labels import CellCodes
from faircatch.data.parsing.spellings import compute_variant_key, remove_symbols
from faircatch.schema.base import Rows
from faircatch.schema.data import DataSummary, Merged
from faircatch.spec.model import Grouping
from faircatch.spec.options import Scalar
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import format_count, format_list, normalise_text, quote_value, to_category_key

if TYPE_CHECKING:
    from faircatch.data.features.category_encoding import BuiltFeatures


def summarise_data(rows: EncodedRows, columns: RequestedColumns, features: BuiltFeatures | None) -> DataSummary:
    """Return the counts of `rows`, with the merged spellings and the notes of every stage of the load."""
    base_counts = rows.base_counts
    groupings = rows.groupings
    unused_names = {*columns.auxiliary_names, *(columns.selector.identifiers if columns.selector else ())}
    group_counts = [(grouping.groups, grouping.group_counts) for grouping in groupings]
    # A later record of the same value replaces an earlier one, and a grouping merges more spellings than a feature.
    merged = [*(features.merged if features else ()), *find_other_merges(rows.table, base_counts, rows.strata)]
    merged += [merge for grouping in groupings for merge in grouping.groups.merged]
    row_count = base_counts.fraud_count + base_counts.legitimate_count
    grouping_sources = {source for grouping in groupings for source in grouping.groups.sources}
    absent_names = {grouping.name: grouping.absent_names for grouping in groupings}
    return DataSummary(
        rows=row_count,
        frauds=base_counts.fraud_count,
        rows_left_out=base_counts.rows_read - row_count,
        rows_read=base_counts.rows_read,
        legit_weight=base_counts.data.legit_weight,
        left_out=Rows(base_counts.summarise_left_out(group_counts, absent_names)),
        columns=Rows(
            column
            for column in base_counts.summarise_missing(group_counts)
            if column.name in grouping_sources or column.name not in unused_names
        ),
        duplicates=None,
        merged=Rows({(normalise_text(merge.column), merge.value): merge for merge in merged}.values()),
        unseen=Rows(features.unseen if features else ()),
        notes=Rows(_generate_notes(rows, columns)),
        entity=rows.entity,
        weight=base_counts.data.weight,
        groupings={grouping.name: grouping.groups.legend for grouping in groupings},
        outcome=base_counts.data.terms.fraud,
    )


def _generate_notes(rows: EncodedRows, columns: RequestedColumns) -> Iterator[str]:
    yield from generate_reading_notes(columns.reader, rows.table, rows.base_counts)
    if rows.entity and not columns.data.entity:
        yield f"Rows with one {rows.entity} are taken as one entity's. --entity names another, and --no-entity none."
    for grouping in rows.groupings:
        yield from generate_grouping_notes(grouping, columns.spec.groups[grouping.name])
        if columns.data.missing_group and grouping.groups.missing_codes and not columns.plan.is_monitoring:
            yield f"{grouping.name}: rows with no recorded value are assumed to be like the others (missing_group)."


def find_other_merges(table: Relation, base_counts: BaseCounts, strata: Groups | None) -> Iterator[Merged]:
    """Yield the spellings that were read as one value in the label, the decision and the `strata`."""
    data = base_counts.data
    positives = [] if data.positive is None else [data.positive]
    yield from _find_merges(table, "label", str(data.label), base_counts.label_counts, base_counts.label, positives)
    if base_counts.decision is not None:
        declared = data.actions or data.alert_value or positives
        yield from _find_merges(
            table, "decision", str(data.decision), base_counts.decision_counts, base_counts.decision, declared
        )
    yield from strata.merged if strata else ()


def _find_merges(
    table: Relation,
    sql: str,
    column: str,
    row_counts: Mapping[Any, int],
    cell_codes: CellCodes,
    declared: Sequence[Scalar],
) -> list[Merged]:
    """Return the merges in `column`, which `sql` reads, whose value is boolean, `declared` or may be listed."""
    text_counts = {
        cell: count for cell, count in row_counts.items() if isinstance(cell, str) and cell_codes[cell] is not None
    }
    merges = list_merges(column, choose_spellings(text_counts, declared))
    if not (merges and declared):
        return merges
    shown_keys = set(map(to_category_key, declared))
    if any(to_category_key(merge.value) not in shown_keys for merge in merges):
        shown_keys |= find_listable_keys(table, sql, row_counts)
    return [merge for merge in merges if to_category_key(merge.value) in shown_keys]


def generate_reading_notes(reader: ColumnReader, table: Relation, base_counts: BaseCounts) -> Iterator[str]:
    """Yield the notes of `reader`'s source, then notes on skipped rows and on labels counted as legitimate."""
    yield from reader.source.notes
    if blank_count := reader.inference.blank_row_count:
        yield f"Skipped {format_count(blank_count, 'row')} with every cell empty."
    if base_counts.unlabelled_count and base_counts.data.unlabelled == "legitimate":
        unlabelled_rows = format_count(base_counts.unlabelled_count, "row")
        yield f"Took {unlabelled_rows} with no label as {base_counts.data.terms.legitimate}."
    row_counts = {
        cell: count
        for cell, count in base_counts.label_counts.items()
        if base_counts.label[cell] == 0 and cell is not None
    }
    legitimate = {to_category_key(name): name for name in choose_spellings(row_counts).values()}
    if base_counts.data.positive is not None and len(legitimate) > 1:
        listable_keys = find_listable_keys(table, "label", base_counts.label_counts)
        # The positive value with a question mark or a sign discloses nothing, and the user should see it.
        positive_key = compute_variant_key(base_counts.data.positive)
        shown_keys = sorted(
            key for key in legitimate if key in listable_keys or remove_symbols(key).strip("?+") == positive_key
        )
        rare_count = len(legitimate) - len(shown_keys)
        values = [quote_value(legitimate[key]) for key in shown_keys]
        if rare_count:
            values.append(format_count(rare_count, "rare value"))
        yield f"Labels counted as {base_counts.data.terms.legitimate}: {format_list(values, 21)}."


def generate_grouping_notes(grouping: EncodedGrouping, rule: Grouping) -> Iterator[str]:
    """Yield notes on the withheld names of `grouping`, and on the entries of `rule` that match no row."""
    if absent := [quote_value(name) for name in rule.no_fraud_expected if not grouping.groups.match_names([name])]:
        yield f"{grouping.name}: no_fraud_expected lists {format_list(absent)}, which no group is named."
    if withheld := [grouping.groups.names[code] for code in grouping.groups.withheld_codes]:
        yield (
            f"{grouping.name}: the value behind {format_list(withheld, 3)} is not shown, because so few rows or "
            "entities have it that it could identify someone. Its rows are audited. To show it, list it under the "
            "grouping's values in a spec."
        )
    for index, component in enumerate(grouping.groups.components):
        matched_values = {component.find_listed_value(cells[index]) for cells in grouping.group_counts.read}
        declared = [value for values in component.rule.values.values() for value in values]
        if unmatched := [quote_value(value) for value in declared if value not in matched_values]:
            yield f"{grouping.name}: no row has {format_list(unmatched)}."
