"""Value counts and codebooks of text columns, and the split of their categories into listable and withheld ones."""

import hashlib
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from faircatch.data.features.digests import FALSE_MATCH_ODDS, build_digest_sql, choose_digest_parameters, compute_digest
from faircatch.schema.base import Rows
from faircatch.schema.data import Merged
from faircatch.spec.model import MAX_CATEGORIES
from faircatch.sql.expressions import format_literal, format_literals
from faircatch.sql.relation import Relation
from faircatch.utils.concurrency import map_concurrently
from faircatch.utils.disclosure import may_list_value
from faircatch.utils.formatting import to_category_key, to_cell_text

# Allows several spellings per category.
_MAX_SPELLINGS = 3 * MAX_CATEGORIES
_NORMALIZATION_FORMS: Final = ("NFC", "NFD")
_VERSION_2_DIGEST_LENGTH = 16
_LISTED_PREFIX = "="
# The order of this many values reveals about one bit of each.
_MAX_SORTED_WITHHELD = 4
type ValueCounts = Mapping[str, int] | None


@dataclass(frozen=True)
class Codebook:
    """A feature's categories in code order.

    With a `salt` and a `modulus`, an entry is a truncated digest, or "=" and the key of a category that may be listed.
    `has_accents` is whether keys need Unicode normalization. With a `salt` alone, as in format version 2, an entry is
    the long digests of a category's spellings.
    `cut_short` maps the code of each truncated entry to the entry's full length.
    """

    entries: tuple[str, ...]
    salt: str | None = None
    cut_short: Mapping[int, int] = field(default_factory=dict)
    modulus: int | None = None
    has_accents: bool = False

    def complete_entries(self, values: Iterable[str]) -> Codebook | None:
        """Return a codebook with each truncated entry replaced by its match in `values`, or None if ambiguous."""
        entries = list(self.entries)
        full_entries = {entry for code, entry in enumerate(self.entries) if code not in self.cut_short}
        candidates = set(values) - full_entries
        for code, length in self.cut_short.items():
            matches = [value for value in candidates if len(value) == length and value.startswith(entries[code])]
            if len(matches) > 1 or (matches and matches[0] in entries):
                return None
            entries[code] = matches[0] if matches else f"{entries[code]}… ({code})"
        return Codebook(tuple(entries))

    @classmethod
    def from_spellings(cls, spellings: Mapping[str, str], listed_keys: Collection[str]) -> Codebook:
        """Return the codebook of `spellings`, by key: `listed_keys` in sorted order, then the rest in digest order.

        Sorted codes would give each withheld value's rank, which identifies it among the matches of its digest.
        """
        withheld_keys = sorted(key for key in spellings if key not in listed_keys)
        if len(withheld_keys) > _MAX_SORTED_WITHHELD:
            salt, modulus = choose_digest_parameters(set(map(_to_nfc, withheld_keys)))
            withheld_keys.sort(key=lambda key: compute_digest(_to_nfc(key), salt, modulus))
        return cls(tuple(spellings[key] for key in [*sorted(spellings.keys() & listed_keys), *withheld_keys]))

    def hash_withheld(self, listed_codes: Collection[int]) -> Codebook:
        """Return a codebook in which a truncated digest replaces each entry whose code is not in `listed_codes`."""
        if self.salt is not None:
            return self
        keys = [_to_nfc(to_category_key(entry)) for entry in self.entries]
        salt, modulus = choose_digest_parameters({key for code, key in enumerate(keys) if code not in listed_codes})
        entries = tuple(
            _LISTED_PREFIX + key if code in listed_codes else str(compute_digest(key, salt, modulus))
            for code, key in enumerate(keys)
        )
        has_accents = not all(unicodedata.is_normalized("NFD", key) for key in keys)
        return Codebook(entries, salt, modulus=modulus, has_accents=has_accents)

    @property
    def codes(self) -> dict[str, int]:
        """The code of each lookup value that `build_match_sql` can evaluate to."""
        if self.modulus is not None:
            return {entry: code for code, entry in enumerate(self.entries)}
        list_keys = _list_key_variants if self.salt is None else str.split
        return {key: code for code, entry in enumerate(self.entries) for key in list_keys(entry)}

    def build_match_sql(self, key: str) -> str:
        """Return SQL that converts `key`, the SQL for a category key, to its lookup value in `codes`."""
        if self.salt is None:
            return key
        if self.modulus is None:
            return f"left(fc_sha256({format_literal(self.salt)} || {key}), {_VERSION_2_DIGEST_LENGTH})"
        key = f"nfc_normalize({key})" if self.has_accents else key
        digest = f"CAST({build_digest_sql(key, self.salt, self.modulus)} AS VARCHAR)"
        listed_keys = [entry.removeprefix(_LISTED_PREFIX) for entry in self.entries if entry.startswith(_LISTED_PREFIX)]
        if not listed_keys:
            return digest
        return f"CASE WHEN {key} IN ({format_literals(listed_keys)}) THEN '{_LISTED_PREFIX}' || {key} ELSE {digest} END"

    def find_codes(self, keys: Iterable[str]) -> dict[str, int]:
        """Return the code of each of `keys` that is in the codebook."""
        codes = self.codes
        entries_by_key = {key: self._compute_entry(key, codes) for key in keys}
        return {key: codes[entry] for key, entry in entries_by_key.items() if entry in codes}

    def has_known_key(self, keys: Collection[str]) -> bool:
        """Return whether more of the distinct `keys` have a code than false digest matches would explain."""
        expected_false_matches = 0 if self.modulus is None else len(keys) / FALSE_MATCH_ODDS
        return len(self.find_codes(keys)) > expected_false_matches + 4 * math.sqrt(expected_false_matches)

    def _compute_entry(self, key: str, codes: Collection[str]) -> str:
        """Return the Python equivalent of `build_match_sql` for `key`."""
        if self.salt is None:
            return key
        if self.modulus is None:
            return hashlib.sha256((self.salt + key).encode()).hexdigest()[:_VERSION_2_DIGEST_LENGTH]
        listed_entry = _LISTED_PREFIX + _to_nfc(key)
        return listed_entry if listed_entry in codes else str(compute_digest(_to_nfc(key), self.salt, self.modulus))


def fetch_value_counts(table: Relation, columns: Mapping[str, str]) -> dict[str, ValueCounts]:
    """Return the row count per value for each of `columns` (SQL by name), or None above _MAX_SPELLINGS values."""

    def count_values(column: str) -> ValueCounts:
        query = table.filter_rows(f"{column} IS NOT NULL").build_select(column, "count(*)")
        rows = table.engine.fetch_rows(f"{query} GROUP BY 1 LIMIT {_MAX_SPELLINGS + 1}")
        return dict(sorted(rows)) if len(rows) <= _MAX_SPELLINGS else None

    return dict(zip(columns, map_concurrently(count_values, columns.values(), table.engine.threads), strict=True))


class CardinalityCounter:
    """Tests the distinct counts of the columns of `table`, with at most one full scan for each column.

    `value_counts` has the result of each such scan, by the column's SQL.
    """

    def __init__(self, table: Relation) -> None:
        self.table = table
        self.value_counts: dict[str, ValueCounts] = {}
        self._head_counts: dict[str, int] = {}

    def exceeds_count(self, column: str, limit: float) -> bool:
        """Return whether the SQL `column` has more than `limit` distinct values. `limit` is below _MAX_SPELLINGS."""
        if column not in self._head_counts:
            head = self.table.prune_columns(column).first_rows
            (self._head_counts[column],) = head.fetch_aggregates([f"count(DISTINCT {column})"])
        if self._head_counts[column] > limit:
            return True
        if column not in self.value_counts:
            self.value_counts |= fetch_value_counts(self.table, {column: column})
        counts = self.value_counts[column]
        return counts is None or len(counts) > limit


def find_listable_keys(table: Relation, column: str, counts: Mapping[Any, int]) -> set[str]:
    """Return the category keys of `column` that an output may disclose. `counts` is the row count of every value."""
    row_counts: Counter[str] = Counter()
    for cell, count in counts.items():
        row_counts[to_category_key(cell)] += count

    def filter_listable(entity_counts: Mapping[str, int]) -> set[str]:
        return {
            key
            for key in row_counts
            if may_list_value(
                row_count=row_counts[key], entity_count=entity_counts[key], distinct_count=len(row_counts)
            )
        }

    def count_entities(relation: Relation) -> Counter[str]:
        entity = table.entity_column
        entity_counts = Counter[str]()
        for cell, count in relation.fetch_grouped([column], [f"count(DISTINCT {entity}) + count(*) - count({entity})"]):
            key = to_category_key(cell)
            # One entity may use several spellings, so their counts are not summed.
            entity_counts[key] = max(entity_counts[key], count)
        return entity_counts

    frequent_keys = filter_listable(row_counts)
    if not (table.has_column("entity") and frequent_keys):
        return frequent_keys
    head = table.prune_columns(column, table.entity_column).first_rows
    if filter_listable(count_entities(head)) == frequent_keys:
        return frequent_keys
    return filter_listable(count_entities(table))


def _list_key_variants(category: str) -> list[str]:
    """Return the distinct NFC and NFD forms of the key of `category`."""
    return list(dict.fromkeys(unicodedata.normalize(form, to_category_key(category)) for form in _NORMALIZATION_FORMS))


def _to_nfc(key: str) -> str:
    return unicodedata.normalize("NFC", key)


def find_common_spellings(counts: Mapping[Any, int]) -> dict[str, str]:
    """Return the most frequent spelling of each category key. `counts` is the row count per cell value."""
    spelling_counts: Counter[str] = Counter()
    for cell, count in counts.items():
        spelling_counts[to_cell_text(cell)] += count
    ascending_spellings = sorted(spelling_counts, key=lambda text: (spelling_counts[text], text.swapcase()))
    return {to_category_key(text): text for text in ascending_spellings}


def find_merged_spellings(column: str, counts: Mapping[Any, int]) -> list[Merged]:
    """Return a record for each category of `column` that has several spellings among the keys of `counts`."""
    spellings_by_key = defaultdict(list)
    for cell in counts:
        spellings_by_key[to_category_key(cell)].append(str(cell))
    if len(spellings_by_key) == len(counts):
        return []
    common_spellings = find_common_spellings(counts)
    return [
        Merged(column, common_spellings[key], Rows(sorted(spellings)))
        for key, spellings in sorted(spellings_by_key.items())
        if len(spellings) > 1
    ]
