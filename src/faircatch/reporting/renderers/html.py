"""Renders the report as one self-contained HTML file, from the result document alone."""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from faircatch.command_registry import COMMANDS
from faircatch.reporting.renderers import summary
from faircatch.reporting.renderers.links import FindingIndex, Glossary
from faircatch.reporting.renderers.sections import (
    causes,
    comparison,
    data,
    features,
    monitoring,
    outcomes,
    records,
    remedies,
    stability,
)
from faircatch.reporting.renderers.tables import Weighting, truncate_text
from faircatch.schema.document import Document
from faircatch.utils import formatting

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_MAX_TEXT_BYTES = 30_000
# The other sections hold supporting evidence, and are collapsed on screen but not in print.
_EXPANDED_SECTIONS = {"risks", "alarms", "monitoring", "comparison", "outcomes", "blind_spots", "remedies"}


def get_report_title(document: Document) -> str:
    """Return the report title for the command and outcome terms of `document`."""
    return document.data.terms.format_heading(COMMANDS[document.command].title)


def render_html(document: Document) -> str:
    """Return the content of report.html for `document`."""
    sections = _list_sections(document)
    inputs = document.provenance.inputs
    page_title = (
        f"{get_report_title(document)}: {truncate_text(inputs[0].name, 80)}" if inputs else get_report_title(document)
    )
    glossary = Glossary(document.data.terms)
    html = (
        _get_environment()
        .get_template("page.html")
        .render(
            document=document,
            terms=document.data.terms,
            page_title=page_title,
            sections=sections,
            expanded_sections=_EXPANDED_SECTIONS | {COMMANDS[document.command].main_section},
            finding_index=FindingIndex(document, sections),
            weighting=Weighting.from_data(document.data),
            glossary=glossary,
            link_term=glossary.link_term,
            styles=Markup(
                (_TEMPLATE_DIRECTORY / "report.css").read_text(encoding="utf-8") + _build_page_footer_css(page_title)
            ),
        )
    )
    return formatting.replace_surrogates(html)


def render_iframe(document: Document) -> str:
    """Return the report for `document` in a sandboxed iframe, which isolates its styles from a notebook's.

    Fragment links are removed, because they would load the notebook's URL inside the iframe.
    """
    frame = Markup(
        '<iframe sandbox title="faircatch report" style="width:100%;height:46rem;border:1px solid #ccc" srcdoc="{}">'
        "</iframe>"
    )
    return str(frame.format(re.sub(r'(<a [^<>]*?)href="#[^"]*"', r"\1", render_html(document))))


def _build_page_footer_css(page_title: str) -> str:
    """Return the CSS rule that prints `page_title` in the footer, with punctuation escaped to prevent injection."""
    escaped_title = re.sub(
        "[^A-Za-z0-9 ]", lambda match: f"\\{ord(match[0]):06x} ", formatting.replace_surrogates(page_title)
    )
    return f'@page {{ @bottom-left {{ content: "{escaped_title}"; font: 8pt sans-serif; color: #566170; }} }}'


def _list_sections(document: Document) -> dict[str, str]:
    """Return the heading of each section for which `document` has content, by section name, in report order."""
    candidates = [
        ("alarms", "Incidents and alarms", document.monitoring),
        ("monitoring", "Each group over time", document.monitoring),
        ("comparison", "Who gains and who loses", document.comparison),
        ("outcomes", "Whom the model fails", document.fairness),
        ("remedies", "What would help", document.remedies is not None),
        ("blind_spots", "Blind spots", document.blind_spots is not None),
        ("proxies", f"Where the {document.data.terms.fraud} is", document.proxies),
        ("reveals", "What the features give away", document.features and document.features.used),
        ("risks", "Risk register: every finding", True),
        ("explanation", "Why the scores differ", document.explanation),
        ("stability", "Calibration and time", document.calibration or document.periods),
        ("quality", "Data quality", True),
        ("scorecard", "Scorecard", document.model),
        ("register", "Feature register", document.features),
        ("card", "Model card", document.model),
        ("regulation", "Regulation map", True),
        ("methods", "Methods and limits", True),
        ("provenance", "Provenance", True),
        ("glossary", "Glossary", True),
    ]
    return {name: title for name, title, content in candidates if content}


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize_value,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.globals.update(
        formatting=formatting,
        summary_page=summary,
        causes=causes,
        comparison=comparison,
        data=data,
        features=features,
        monitoring=monitoring,
        outcomes=outcomes,
        records=records,
        remedies=remedies,
        stability=stability,
    )
    environment.globals["macros"] = environment.get_template("macros.html").module
    return environment


def _finalize_value(value: object) -> object:
    """Return `value` for template output: Markup unchanged, None as "n/a", and other text truncated and escaped."""
    if isinstance(value, Markup):
        return value
    return "n/a" if value is None else formatting.escape_controls(truncate_text(str(value), _MAX_TEXT_BYTES))
