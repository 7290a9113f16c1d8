"""Bins each monitored feature, with bins fitted on the reference rows only."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from faircatch.analyses.monitoring.time_functions import has_calendar_name, is_calendar_label, is_function_of_time
from faircatch.data.dataset.dataset import Dataset
from faircatch.data.features.categories import find_listable_keys
from faircatch.data.parsing.spellings import compute_variant_key
from faircatch.models.scorer import ScoredRows
from faircatch.schema.monitoring import AlarmMeasure
from faircatch.spec.name_heuristics import is_identifier_name, is_outlet_name, is_possible_identifier_name
from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation
from faircatch.stats.intervals import Floats
from faircatch.utils.formatting import to_category_key, to_cell_text

VALUE_BIN_COUNT = 31
MISSING_BIN = VALUE_BIN_COUNT
NEW_CATEGORY_BIN = VALUE_BIN_COUNT + 1
BIN_COUNT = VALUE_BIN_COUNT + 2
_SAMPLE_SIZE = 4_000
# A prime that bounds the category codes of a numeric feature. Collisions only merge a few categories.
_NUMERIC_CODE_MODULUS = 4_093


@dataclass(frozen=True)
class MonitoredFeature:
    """A feature that is monitored for drift.

    Attributes:
        bin_sql: Computes a row's bin index. Numeric bins are in ascending order. Category bins are in descending
            frequency, and the last holds the remainder.
        sources: The columns that it reads.
        depth: 0 for a column, and otherwise the length of its longest chain of expressions.
        category_sql: Computes a row's category code, if some categories have no bin of their own.
        new_values: The values of a decision that the reference lacks, if they may be disclosed.
        is_time_function: Whether the time determines its values, so that only its nulls are monitored.
    """

    name: str
    bin_sql: str
    is_text: bool
    sources: tuple[str, ...] = ()
    depth: int = 0
    role: Literal["input", "score", "decision"] = "input"
    category_sql: str | None = None
    new_values: tuple[str, ...] = ()
    is_time_function: bool = False

    @cached_property
    def bin_sets(self) -> tuple[Floats, list[AlarmMeasure]]:
        """The monitored sets of bins, as rows of an indicator matrix, and the alarm measure of each set."""
        single_bins = np.eye(BIN_COUNT)
        upper_tails = np.zeros((VALUE_BIN_COUNT - 1, BIN_COUNT))
        upper_tails[:, :VALUE_BIN_COUNT] = np.triu(np.ones((VALUE_BIN_COUNT, VALUE_BIN_COUNT)))[1:]
        if self.is_text:
            category_measures: list[AlarmMeasure] = ["categories"] * (2 * VALUE_BIN_COUNT - 1)
            sets = [single_bins[MISSING_BIN], single_bins[NEW_CATEGORY_BIN], single_bins[:VALUE_BIN_COUNT], upper_tails]
            return np.vstack(sets), ["missing_values", "new_categories", *category_measures]
        lower_tails = np.where(np.arange(BIN_COUNT) < VALUE_BIN_COUNT, 1 - upper_tails, 0)
        upper_measures: list[AlarmMeasure] = ["higher_values"] * len(upper_tails)
        lower_measures: list[AlarmMeasure] = ["lower_values"] * len(lower_tails)
        sets = [single_bins[MISSING_BIN], upper_tails, lower_tails]
        return np.vstack(sets), ["missing_values", *upper_measures, *lower_measures]


@dataclass(frozen=True)
class _Candidate:
    """A `feature` whose bins are not yet fitted, with SQL for its numeric `value` and its unencoded `raw` value."""

    feature: MonitoredFeature
    value: str
    raw: str


def fit_bins(rows: ScoredRows) -> list[MonitoredFeature]:
    """Return the binned decision, source columns, features and score of `rows`."""
    dataset = rows.dataset
    candidates = [*_generate_source_candidates(dataset), *_generate_feature_candidates(dataset)]
    if rows.score:
        name = dataset.spec.data.score or "score"
        if any(candidate.feature.name == name for candidate in candidates):
            name = f"{name} (the model's)"
        candidates.append(_Candidate(MonitoredFeature(name, "", False, role="score"), rows.score, rows.score))
    times, *samples = _sample_reference(rows.table, [candidate.value for candidate in candidates])
    monitored = [_fit_decision_bins(rows)] if rows.decision else []
    for candidate, sample in zip(candidates, samples, strict=True):
        monitored.append(_fit_candidate_bins(rows, candidate, sample, times))
    return monitored


def _generate_source_candidates(dataset: Dataset) -> Iterator[_Candidate]:
    """Yield the columns that only derived features of `dataset` read. Keys, text and times are tested for nulls."""
    known_names = {name for feature in dataset.features for name in (feature.name, feature.lineage.column)}
    value_names = {name for feature in dataset.features for name in feature.lineage.values}
    for column in dataset.inputs:
        if column.name not in known_names and dataset.time and column.name != dataset.time.name:
            is_measure = column.kind == "number" and column.name in value_names
            value_sql = column.sql if is_measure else f"CASE WHEN {column.sql} IS NOT NULL THEN 0 END"
            yield _Candidate(MonitoredFeature(column.name, "", False, (column.name,)), value_sql, value_sql)


def _generate_feature_candidates(dataset: Dataset) -> Iterator[_Candidate]:
    time_name = dataset.time and dataset.time.name
    for feature in dataset.features:
        lineage = feature.lineage
        monitored = MonitoredFeature(
            feature.name,
            "",
            feature.type == "text",
            feature.sources,
            0 if lineage.column else lineage.depth + 1,
            is_time_function=time_name in feature.sources and not lineage.has_window,
        )
        if feature.codebook and len(feature.codebook.entries) >= VALUE_BIN_COUNT:
            monitored = replace(monitored, category_sql=feature.column)
        yield _Candidate(monitored, feature.column, feature.raw if monitored.is_text else feature.column)


def _fit_candidate_bins(rows: ScoredRows, candidate: _Candidate, sample: Floats, times: Floats) -> MonitoredFeature:
    """Return the feature of `candidate`, with bins fitted to its values in the reference `sample` at `times`."""
    feature = candidate.feature
    is_present = ~np.isnan(sample)
    values = sample[is_present]
    is_time_function = feature.role == "input" and (
        feature.is_time_function
        or has_calendar_name(feature.name)
        or is_calendar_label(rows, candidate.raw, values)
        or is_function_of_time(rows, candidate.raw, values, times[is_present], is_text=feature.is_text)
    )
    if is_time_function:
        # If the reference has nulls, the time may determine them too, as with the name of a holiday.
        bin_sql = f"CASE WHEN {candidate.raw} IS NULL THEN {MISSING_BIN} ELSE 0 END" if is_present.all() else "0"
        return replace(feature, bin_sql=bin_sql, category_sql=None, is_time_function=True)
    if feature.is_text:
        return replace(feature, bin_sql=_build_category_bin_sql(rows.table, candidate.value, candidate.raw, values))
    if _is_numeric_code(feature.name, values):
        feature = replace(feature, category_sql=f"floor(abs({candidate.value}) % {_NUMERIC_CODE_MODULUS})")
    return replace(feature, bin_sql=f"coalesce({_build_numeric_bin_sql(candidate.value, values)}, {MISSING_BIN})")


def _is_numeric_code(name: str, values: Floats) -> bool:
    """Return whether `values` are integers that, by the feature's `name`, stand for categories such as merchants."""
    has_code_name = is_identifier_name(name) or is_possible_identifier_name(name) or is_outlet_name(name)
    return has_code_name and len(np.unique(values)) >= VALUE_BIN_COUNT and not (values % 1).any()


def _fit_decision_bins(rows: ScoredRows) -> MonitoredFeature:
    """Return the binned decision of `rows`.

    Only `data.alert_value` accepts undeclared values, so without it the alert rates already cover every value.
    """
    data = rows.dataset.spec.data
    bin_sql = "0"
    new_values: set[str] = set()
    if data.alert_value:
        cells = rows.table.fetch_grouped(["decision", "in_reference"], ["count(*)"], f"{rows.decision} IS NOT NULL")
        row_counts = Counter[object]()
        reference_counts = Counter(dict.fromkeys(map(compute_variant_key, data.alert_value), 0))
        for cell, in_reference, row_count in cells:
            row_counts[cell] += row_count
            if in_reference:
                reference_counts[compute_variant_key(cell)] += row_count
        keys = sorted(reference_counts, key=lambda key: (-reference_counts[key], key))
        max_rank = VALUE_BIN_COUNT - 1 if len(keys) > 2 else 0
        ranks = {key: min(rank, max_rank) for rank, key in enumerate(keys)}
        bins = {cell: ranks.get(compute_variant_key(cell), NEW_CATEGORY_BIN) for cell in row_counts}
        bin_sql = rows.table.engine.build_lookup_sql("decision", bins)
        if new_cells := [cell for cell, bin_index in bins.items() if bin_index == NEW_CATEGORY_BIN]:
            listable_keys = find_listable_keys(rows.table, "decision", row_counts)
            new_values = {to_cell_text(cell) for cell in new_cells if to_category_key(cell) in listable_keys}
    bin_sql = f"CASE WHEN {rows.decision} IS NULL THEN {MISSING_BIN} ELSE {bin_sql} END"
    return MonitoredFeature(str(data.decision), bin_sql, True, role="decision", new_values=tuple(sorted(new_values)))


def _sample_reference(table: Relation, columns: Sequence[str]) -> list[Floats]:
    """Return the times and `columns` of a sample of the reference rows, independent of row order and later rows."""
    aliases = [f"v{index}" for index in range(len(columns))]
    projections = [f"CAST({column} AS DOUBLE) AS {alias}" for column, alias in zip(columns, aliases, strict=True)]
    hash_input_sql = " + ".join(f"coalesce(least(abs({name}), 1e10), 0)" for name in ("time", *aliases[-3:]))
    reference = Relation(table.engine, f"({table.filter_rows('in_reference').build_select('time', *projections)})")
    reference = reference.derive_columns(
        {"hash_value": f"({hash_input_sql}) * 618.0339887e0"}, {"hash_fraction": "hash_value - floor(hash_value)"}
    )
    # A sort of every column is slow, so the hashes alone first bound the rows to sort.
    lowest_hashes = f"({reference.build_select('hash_fraction')} ORDER BY 1 LIMIT {_SAMPLE_SIZE})"
    (max_hash,) = Relation(table.engine, lowest_hashes).fetch_aggregates(["max(hash_fraction)"])
    sort_keys = ["hash_fraction", "time", *aliases]
    query = reference.filter_rows(f"hash_fraction <= {format_literal(max_hash)}").build_select(*sort_keys)
    result = table.engine.fetch_arrow(f"{query} ORDER BY {', '.join(sort_keys)} LIMIT {_SAMPLE_SIZE}")
    return [result[name].to_numpy() for name in ("time", *aliases)]


def _build_category_bin_sql(table: Relation, column: str, raw_column: str, values: Floats) -> str:
    """Return SQL for the bin index of the category code in `column`: its frequency rank in `values`."""
    codes, counts = np.unique(values, return_counts=True)
    frequent_codes = codes[np.argsort(-counts, kind="stable")][: VALUE_BIN_COUNT - 1]
    ranks = {int(code): rank for rank, code in enumerate(frequent_codes)}
    lookup_sql = table.engine.build_lookup_sql(f"CAST({column} AS INTEGER)", ranks)
    null_clauses = f"WHEN {raw_column} IS NULL THEN {MISSING_BIN} WHEN {column} IS NULL THEN {NEW_CATEGORY_BIN}"
    return f"CASE {null_clauses} ELSE coalesce({lookup_sql}, {VALUE_BIN_COUNT - 1}) END"


def _build_numeric_bin_sql(column: str, values: Floats) -> str:
    """Return SQL for the bin index of `column`, as a softsign transform, which is much faster than an edge search.

    The median of `values` has its own bin, and each quartile maps to the middle of its half of the bins.
    """
    median = float(np.quantile(values, 0.5, method="lower")) if len(values) else 0.0
    upper_distances = values[values > median] - median
    lower_distances = median - values[values < median]
    upper_scale, lower_scale = (
        format_literal(float(np.median(distances)) if len(distances) else 1.0)
        for distances in (upper_distances, lower_distances)
    )
    offset_sql = f"({column} - {format_literal(median)})"
    scale_sql = f"(({upper_scale} + {lower_scale}) / 2 + sign({offset_sql}) * ({upper_scale} - {lower_scale}) / 2)"
    softsign_sql = f"({offset_sql} / (abs({offset_sql}) + {scale_sql}))"
    median_bin = VALUE_BIN_COUNT // 2
    return f"{median_bin} + sign({offset_sql}) + floor({median_bin - 1} * {softsign_sql} + 0.5e0)"
