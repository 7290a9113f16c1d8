"""Table models for the HTML report, and the limits that bound its size for any result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from faircatch.schema.base import Estimate
from faircatch.schema.data import DataSummary
from faircatch.utils.formatting import format_number, format_percent

type Formatter = Callable[[float | None], str]
_MAX_NAME_BYTES = 120
_MAX_CELL_BYTES = 900
_TOTAL_GROUP_ROWS = 120


@dataclass(frozen=True)
class Cell:
    """A table cell.

    `note` is a secondary line. `kind` is a CSS class: num, code, a verdict, a severity or a shade. `links` holds (text,
    anchor) pairs.
    """

    text: str
    note: str = ""
    kind: str = ""
    links: Sequence[tuple[str, str]] = ()
    anchor: str = ""


@dataclass(frozen=True)
class Table:
    """A table whose first column holds row headings. `omitted_row_count` rows appear only in result.json."""

    caption: str
    titles: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    omitted_row_count: int


@dataclass(frozen=True)
class Weighting:
    """Labels the columns of a table that mixes unweighted sample counts with weighted estimates.

    `by_label` means that weights depend on the label, and `by_row` that they vary between rows of one label.
    """

    by_label: bool
    by_row: bool

    @classmethod
    def from_data(cls, data: DataSummary) -> Weighting:
        has_unlabelled = any(exclusion.reason == "no label" for exclusion in data.left_out)
        return cls(data.legit_weight != 1, bool(data.weight) or has_unlabelled)

    def label_unweighted(self, title: str) -> str:
        """Return `title`, marked as unweighted if any weights apply."""
        return f"{title} (as counted)" if self.by_label or self.by_row else title

    def label_weighted(self, title: str, *, within_label: bool = False) -> str:
        """Return `title`, marked as weighted if weights affect it. Label weights cancel in a `within_label` rate."""
        return f"{title} (weighted)" if self.by_row or (self.by_label and not within_label) else title


def build_table(
    caption: str, titles: Sequence[str], rows: Iterable[Sequence[Cell | str]], *, total_row_count: int = 0
) -> Table:
    """Return a table of `rows` with long text truncated. `total_row_count` includes the rows that were omitted."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    truncated_rows = [
        [
            replace(
                cell, text=truncate_text(cell.text, _MAX_CELL_BYTES), note=truncate_text(cell.note, _MAX_CELL_BYTES)
            )
            for cell in row
        ]
        for row in cells
    ]
    return Table(
        caption, [truncate_text(title) for title in titles], truncated_rows, max(total_row_count - len(cells), 0)
    )


def truncate_text(text: str, max_bytes: int = _MAX_NAME_BYTES) -> str:
    """Return `text` truncated to about `max_bytes`. The middle is removed, as long names often differ at the end."""
    byte_count = len(text.encode(errors="replace"))
    if byte_count <= max_bytes:
        return text
    tail_length = max((max_bytes - 8) * len(text) // byte_count // 4, 1)
    return f"{text[: 3 * tail_length]} … {text[-tail_length:]}"


def compute_row_limit(grouping_count: int) -> int:
    """Return the maximum number of table rows per grouping, when `grouping_count` groupings share the total."""
    return min(max(_TOTAL_GROUP_ROWS // max(grouping_count, 1), 4), 40)


def interleave_rankings[T](max_items: int, *rankings: Sequence[T]) -> list[T]:
    """Return the first `max_items` distinct items, taken round-robin from `rankings` of the same items."""
    return list({id(item): item for item in chain.from_iterable(zip(*rankings, strict=True))}.values())[:max_items]


def build_number_cell(text: str, note: str = "") -> Cell:
    return Cell(text, note, "num")


def build_count_cell(value: float) -> Cell:
    return build_number_cell(f"{value:,.0f}")


def build_badge_cell(status: str, note: str = "") -> Cell:
    return Cell(status, note, f"badge {status}")


def build_estimate_cell(value: Estimate, formatter: Formatter = format_percent) -> Cell:
    """Return a cell with `value` and its confidence interval, both formatted by `formatter`."""
    return build_number_cell(formatter(value.value), value.format_interval(formatter))


def format_signed_points(share: float | None) -> str:
    """Return `share` in percentage points, with its sign."""
    if not share:
        return "n/a" if share is None else "0"
    return ("+" if share > 0 else "−") + format_number(100 * abs(share), 2)


def format_yes_no(value: bool) -> str:
    return "yes" if value else "no"
