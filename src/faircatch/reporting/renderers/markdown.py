"""Renders summary.md, the summary page in Markdown for a pull request comment."""

import re
from collections.abc import Iterator

from faircatch.files.output_directory import SUMMARY_MARKER
from faircatch.reporting.renderers.html import get_report_title
from faircatch.reporting.renderers.junit import list_cases
from faircatch.reporting.renderers.summary import build_summary_page, describe_outcome
from faircatch.reporting.renderers.tables import truncate_text
from faircatch.schema.document import Document
from faircatch.utils.formatting import escape_controls, replace_surrogates

_MAX_CASES = 40
_MAX_TEXT_BYTES = 1_500
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# A zero-width space after each match prevents a name from rendering as a link, a mention or an emoji.
_AUTOLINK_TRIGGERS = re.compile(r"@|#|:(?=\S)|(?<=www)\.|(?<=GH)-", re.I)


def render_markdown(document: Document) -> str:
    """Return the content of summary.md for `document`."""
    return replace_surrogates("\n".join([*_generate_lines(document), ""]))


def _generate_lines(document: Document) -> Iterator[str]:
    summary = document.summary
    outcome = describe_outcome(document)
    outcome_suffix = f" · {outcome[0]}" if outcome else ""
    yield from [
        SUMMARY_MARKER,
        f"## {_escape_markdown(get_report_title(document))}{outcome_suffix}",
        "",
    ]
    yield from [_escape_markdown(_describe_run(document)), "", f"**{_escape_markdown(summary.headline)}**", ""]
    yield from (f"- {_escape_markdown(sentence)}" for sentence in summary.also)
    for figure in build_summary_page(document).figures:
        note = _escape_markdown(f" ({figure.note})") if figure.note else ""
        yield f"- {_escape_markdown(figure.title)}: **{_escape_markdown(figure.value)}**{note}"
    simulation_note = "The data is simulated. " if document.provenance.simulated else ""
    for label, content in (
        ("How sure", summary.certainty),
        ("Why", summary.reason),
        ("About", simulation_note + summary.about),
    ):
        yield from ["", f"**{label}.** {_escape_markdown(content)}"] if content else ()
    if gate_cases := sorted(
        (case for case in list_cases(document) if case.gates), key=lambda case: case.verdict == "pass"
    ):
        yield from ["", "| Grouping | Check | Result | Evidence |", "|---|---|---|---|"]
        for case in gate_cases[:_MAX_CASES]:
            subject = _escape_markdown(case.subject)
            yield f"| {subject} | {_escape_markdown(case.name)} | {case.verdict} | {_escape_markdown(case.message)} |"
    if summary.next_steps:
        yield from ["", "### What to do next", "", *(f"- {_escape_markdown(step)}" for step in summary.next_steps)]


def _describe_run(document: Document) -> str:
    """Return sentences with the run time of `document` and, for a monitor run, the start of its latest period."""
    description = "The date of the run was not recorded."
    if audited_at := document.provenance.audited_at:
        description = f"Run on {audited_at[:10]} at {audited_at[11:16]} UTC."
    if document.monitoring:
        description += f" The latest period starts at {document.monitoring.periods[-1].start}."
    return description


def _escape_markdown(content: str) -> str:
    """Return `content` as one truncated line, with Markdown, HTML and autolinks escaped."""
    escaped = _MARKUP.sub(r"\\\g<0>", escape_controls(truncate_text(content, _MAX_TEXT_BYTES)).replace("\n", " "))
    escaped = _AUTOLINK_TRIGGERS.sub("\\g<0>\u200b", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
