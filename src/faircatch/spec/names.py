"""Looks up a table's columns by name, ignoring case and surrounding whitespace."""

from collections import defaultdict
from collections.abc import Sequence

from faircatch.errors import DataError
from faircatch.utils.formatting import WHITESPACE, format_list, normalise_text, quote_value, suggest_match

JOIN_ADVICE = "If another table has it, give --join and --on."


class ColumnIndex:
    """A case-insensitive index of a table's header.

    `raw_names` is the header as written. In `names`, whitespace is stripped and blank names are generated.
    """

    def __init__(self, header: Sequence[str]) -> None:
        self.raw_names = list(header)
        self.names = [name.strip(WHITESPACE) or f"column_{index + 1}" for index, name in enumerate(header)]
        self._indexes: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._indexes[normalise_text(name)].append(index)

    def __contains__(self, name: str) -> bool:
        return normalise_text(name) in self._indexes

    def is_duplicate(self, name: str) -> bool:
        """Return whether more than one column matches `name`."""
        return len(self._indexes.get(normalise_text(name), ())) > 1

    def get_index(self, name: str, needed_by: str = "") -> int:
        """Return the index of the column `name`, preferring an exact match among duplicates.

        Raises DataError if it is ambiguous or missing. The message for a missing column includes `needed_by`.
        """
        if name not in self:
            raise self.build_missing_error(name, needed_by)
        indexes = self._indexes[normalise_text(name)]
        if len(indexes) > 1:
            indexes = [index for index in indexes if self.names[index] == name] or indexes
        if len(indexes) > 1:
            column_numbers = format_list(str(index + 1) for index in indexes)
            raise DataError(
                f"Columns {column_numbers} are all named {quote_value(name)}. Rename or remove all but one."
            )
        return indexes[0]

    def resolve_name(self, name: str, needed_by: str = "") -> str:
        """Return the header's spelling of the column `name`. Raises DataError as `get_index` does."""
        return self.names[self.get_index(name, needed_by)]

    def build_missing_error(self, name: str, needed_by: str = "", fallback_advice: str = "") -> DataError:
        """Return the error for the missing column `name`, with a similar name or else `fallback_advice`."""
        requirement = f", needed by {needed_by}" if needed_by else ""
        advice = suggest_match(name, self.names) or f" {fallback_advice}".rstrip()
        return DataError(
            f"No column {quote_value(name)}{requirement}.{advice} The table has: {format_list(self.names, 40)}."
        )


def quote_name(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
