"""Layout primitives for the terminal. User-supplied text is never interpreted as markup or a control sequence."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from faircatch.utils.formatting import escape_controls

MAX_ROWS = 40
STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
STYLES |= {"high": "red", "medium": "yellow", "low": "dim"}
_INDENT = 2
_MAX_LABEL_WIDTH = 32


def build_text(content: str, style: str = "") -> Text:
    """Return `content` as one line in `style`, with its control characters escaped."""
    return Text(escape_controls(content).replace("\n", "\\n"), style)


def build_heading(content: str) -> Text:
    """Return `content` in bold, preceded by a blank line."""
    return Text.assemble("\n", build_text(content, "bold"))


class HangingIndent:
    """A list of (label, paragraph) items whose paragraphs wrap at a common left margin."""

    def __init__(self, items: Iterable[tuple[Text, str | Text]], indent: int = _INDENT) -> None:
        self._items = list(items)
        self._indent = indent

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label_width = max((min(label.cell_len, _MAX_LABEL_WIDTH) for label, _ in self._items), default=0)
        margin = self._indent + label_width + bool(label_width)
        for label, content in self._items:
            paragraph = build_text(content) if isinstance(content, str) else content
            prefix = Text.assemble(
                " " * self._indent, label, " " * max(margin - self._indent - label.cell_len, bool(label))
            )
            for wrapped_line in paragraph.wrap(console, max(options.max_width - prefix.cell_len, 20), overflow="fold"):
                wrapped_line.rstrip()
                yield prefix + wrapped_line
                prefix = Text(" " * margin)


def build_line(content: str, style: str = "", indent: int = _INDENT) -> HangingIndent:
    """Return `content` as an unlabelled paragraph in `style`, indented by `indent` columns."""
    return HangingIndent([(Text(), build_text(content, style))], indent)


class Grid:
    """A table of names and numbers. Columns that do not fit move to further tables, so that no number is wrapped."""

    def __init__(self, titles: Sequence[str], rows: Iterable[Sequence[str]], max_rows: int = MAX_ROWS) -> None:
        all_rows = list(rows)
        self._rows = [titles, *all_rows[:max_rows]]
        self._hidden_row_count = len(all_rows) - max_rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [
            max(cell_len(escape_controls(cell)) for cell in column) + 2 for column in zip(*self._rows, strict=True)
        ]
        available_width = options.max_width - _INDENT - min(widths[0], _MAX_LABEL_WIDTH + 2)
        column_indexes = list(range(1, len(widths)))
        for table_count in range(1, len(widths)):
            columns_per_table = -(-len(column_indexes) // table_count)
            chunks = [
                column_indexes[start : start + columns_per_table]
                for start in range(0, len(column_indexes), columns_per_table)
            ]
            if all(sum(widths[column_index] for column_index in chunk) <= available_width for chunk in chunks):
                break
        yield from map(self._build_table, chunks)
        if self._hidden_row_count > 0:
            yield build_line(f"… and {self._hidden_row_count:,} more, in the result document.")

    def _build_table(self, column_indexes: list[int]) -> Table:
        titles, *rows = self._rows
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
        table.add_column(build_text(f" {titles[0]}"), overflow="fold", max_width=_MAX_LABEL_WIDTH + 1)
        for column_index in column_indexes:
            table.add_column(build_text(titles[column_index]), justify="right", no_wrap=True)
        for row in rows:
            table.add_row(build_text(f" {row[0]}"), *(build_text(row[column_index]) for column_index in column_indexes))
        return table
