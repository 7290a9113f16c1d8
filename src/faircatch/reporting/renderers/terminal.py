"""Renders the terminal summary, which fits one screen and starts with the verdict."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

from rich.console import Console, RenderableType
from rich.text import Text

from faircatch.reporting.renderers import terminal_details
from faircatch.reporting.renderers.links import FindingIndex
from faircatch.reporting.renderers.sections.outcomes import select_worst_groups, sort_groupings_by_verdict
from faircatch.reporting.renderers.summary import describe_outcome
from faircatch.reporting.renderers.tables import Weighting
from faircatch.reporting.renderers.terminal_layout import (
    STYLES,
    Grid,
    HangingIndent,
    build_heading,
    build_line,
    build_text,
)
from faircatch.schema.deciding_check import find_deciding_step, find_document_contrast
from faircatch.schema.document import Document
from faircatch.schema.monitoring import format_level_suffix, list_incidents
from faircatch.utils.formatting import format_percent

# The command prints one more line, which lists its output files.
MAX_OUTPUT_LINES = 39
_PIPED_WIDTH = 120
_MAX_GROUPS = 6
_MAX_BLOCKS = 6
_FOOTER = "More with --details, or in the report that --out writes."


class _Block(NamedTuple):
    """A unit of output that is printed whole or omitted.

    Blocks of lower `rank` have priority. A block with `is_continuation` is printed only if the previous one is.
    """

    rank: int
    renderables: Iterable[RenderableType]
    is_continuation: bool = False


def render_text(document: Document, stream: TextIO | None = None, *, details: bool = False) -> str:
    """Return `document` as text, with the width and colours that `stream` supports, or plain if `stream` is None.

    If `details`, all the evidence is included and the length is not limited.
    """
    console = Console(file=stream or io.StringIO(), force_jupyter=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)

    def render_lines(renderables: Iterable[RenderableType]) -> list[str]:
        with console.capture() as capture:
            for renderable in renderables:
                console.print(renderable)
        return capture.get().splitlines()

    if details:
        lines = render_lines(
            [
                *_render_verdict(document),
                *_render_summary_fields(document),
                *_render_next_steps(document),
                *terminal_details.render_details(document),
            ]
        )
    else:
        blocks = [(block, render_lines(block.renderables)) for block in _generate_blocks(document)]
        footer = render_lines([Text(), build_text(_FOOTER, "dim")])
        lines = [*_fit_blocks(blocks, MAX_OUTPUT_LINES - len(footer)), *footer]
    return "\n".join([*lines, ""])


def _fit_blocks(blocks: list[tuple[_Block, list[str]]], max_lines: int) -> list[str]:
    """Return the lines of the highest-priority `blocks` that fit in `max_lines`. The first block may be truncated."""
    selected = {0: blocks[0][1][:max_lines]}
    for index in sorted(range(1, len(blocks)), key=lambda index: blocks[index][0].rank):
        block, lines = blocks[index]
        if sum(map(len, selected.values())) + len(lines) <= max_lines and (
            index - 1 in selected or not block.is_continuation
        ):
            selected[index] = lines
    return [line for index in sorted(selected) for line in selected[index]]


def _generate_blocks(document: Document) -> Iterator[_Block]:
    yield _Block(0, _render_verdict(document))
    yield _Block(1, _render_summary_fields(document))
    yield from _generate_table_blocks(document)
    finding_index = FindingIndex(document, ())
    for index, finding in enumerate(document.summary.key_findings if document.alarms is None else ()):
        title = [] if index else [build_heading("Main findings")]
        yield _Block(
            5 + index,
            [*title, terminal_details.render_numbered_findings([(finding_index.find_number(finding) or 1, finding)])],
            index > 0,
        )
    yield _Block(2, _render_next_steps(document))
    counts_heading, *notes = terminal_details.render_data_summary(document.data)
    yield _Block(1, [counts_heading, *_render_excluded_rows(document)])
    yield from (_Block(6, [note]) for note in notes[: len(document.data.notes)][:_MAX_BLOCKS])


def _render_verdict(document: Document) -> terminal_details.Renderables:
    prefix = Text()
    if outcome := describe_outcome(document):
        label, colon, word = outcome[0].rpartition(": ")
        prefix = build_text(f"{label}{colon}{word.upper()}. ", STYLES[outcome[1]])
    yield HangingIndent([(Text(), prefix + build_text(document.summary.headline, "bold"))], indent=0)


def _render_summary_fields(document: Document) -> terminal_details.Renderables:
    summary = document.summary
    simulation_note = "The data is simulated. " if document.provenance.simulated else ""
    fields = {
        "Also": " ".join(summary.also if document.alarms is None else ()),
        "How sure": summary.certainty,
        "Why": summary.reason,
        "About": simulation_note + summary.about,
    }
    yield HangingIndent((build_text(label, "dim"), content) for label, content in fields.items() if content)


def _render_next_steps(document: Document) -> terminal_details.Renderables:
    if document.summary.next_steps:
        yield build_heading("What to do next")
        yield HangingIndent((build_text("-"), action) for action in document.summary.next_steps)


def _render_excluded_rows(document: Document) -> terminal_details.Renderables:
    yield from (build_line(f"Left out {exclusion.rows:,}: {exclusion.reason}.") for exclusion in document.data.left_out)


def _generate_table_blocks(document: Document) -> Iterator[_Block]:
    if document.fairness:
        contrast = find_document_contrast(document)
        groupings = list(
            dict.fromkeys([*([contrast.grouping] if contrast else []), *sort_groupings_by_verdict(document)])
        )
        yield from (
            _Block(9 if index else 3, _render_outcomes(document, grouping))
            for index, grouping in enumerate(groupings[:3])
        )
    elif document.proxies:
        for grouping, proxy in list(document.proxies.items())[:_MAX_BLOCKS]:
            yield _Block(3, terminal_details.render_proxy(grouping, proxy, document.data))
    elif document.features:
        yield _Block(3, terminal_details.render_feature_list(document.features))
    elif comparison := document.comparison:
        yield from (
            _Block(3, terminal_details.render_changes(step, grouping, document.data.terms))
            for step in comparison.list_steps()
            for grouping in step.groupings
        )
    for index, incident in enumerate(list_incidents(document.incidents, document.alarms or ())[: 2 * _MAX_BLOCKS]):
        title = [] if index else [build_heading("Incidents")]
        yield _Block(3, [*title, terminal_details.render_states([incident])], index > 0)


def _render_outcomes(document: Document, grouping: str) -> terminal_details.Renderables:
    step = find_deciding_step(document.verdict, document.steps) if document.verdict else None
    fairness = (step.fairness if step else document.fairness or {})[grouping]
    groups = select_worst_groups(fairness, _MAX_GROUPS)
    weighting_note = " (weighted)" if Weighting.from_data(document.data).by_row else ""
    subset_note = f", {len(groups)} of {len(fairness.groups):,} groups" if len(groups) < len(fairness.groups) else ""
    title = f"By {grouping}{format_level_suffix(step.action if step else None)}{subset_note}: "
    yield build_heading(title) + build_text(fairness.verdict, STYLES[fairness.verdict])
    yield Grid(
        [
            "Group",
            document.data.terms.format_heading("{frauds} caught"),
            f"Recall{weighting_note}",
            "False alarms",
            f"Their rate{weighting_note}",
        ],
        (
            [
                group.name,
                f"{group.tp:,} of {group.tp + group.fn:,}",
                format_percent(group.recall.value),
                f"{group.fp:,}",
                format_percent(group.false_alarm_rate.value),
            ]
            for group in groups
        ),
    )
