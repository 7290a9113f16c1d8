"""Internal links of the HTML report: from terms to the glossary, and between findings and their evidence."""

import re
import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from markupsafe import Markup

from faircatch.schema.document import Document, Finding
from faircatch.schema.finding_codes import FINDING_DEFINITIONS
from faircatch.schema.outcome import OutcomeTerms

MAX_FINDINGS = 80
type Link = tuple[str, str]
_PER_GROUPING_SECTIONS = ("outcomes", "proxies", "comparison")


class Glossary:
    """Builds links to glossary entries, and records which terms were linked."""

    def __init__(self, terms: OutcomeTerms) -> None:
        self._terms = terms
        self._linked_terms: set[str] = set()

    def link_term(self, term: str, link_text: str | None = None) -> Markup:
        """Return a link to the entry for `term`. `link_text` defaults to `term`."""
        self._linked_terms.add(term)
        return Markup('<a class="term" href="#{}">{}</a>').format(_build_term_anchor(term), link_text or term)

    def list_entries(self) -> list[tuple[str, str, str]]:
        """Return (anchor, term, definition) for each linked term, in alphabetical order."""
        return [
            (_build_term_anchor(term), term, self._terms.format(_load_definitions()[term]))
            for term in sorted(self._linked_terms, key=str.lower)
        ]


class FindingIndex:
    """The displayed findings, numbered from 1 in descending order of severity, and their evidence anchors."""

    def __init__(self, document: Document, sections: Collection[str]) -> None:
        self.displayed = list(document.findings[:MAX_FINDINGS])
        self._sections = sections
        groupings = document.proxies or (document.comparison.groupings if document.comparison else {})
        self._grouping_numbers = {name: number for number, name in enumerate(groupings, 1)}

    def get_grouping_anchor(self, section: str, grouping: str) -> str:
        """Return the anchor of `grouping` within `section`, or of `section` if `grouping` has none."""
        return f"{section}-{self._grouping_numbers[grouping]}" if grouping in self._grouping_numbers else section

    def get_evidence_anchor(self, finding: Finding) -> str:
        """Return the anchor of the evidence for `finding`. A stored result may have a code that is not registered."""
        definition = FINDING_DEFINITIONS.get(finding.code)
        candidates = definition.sections if definition else ()
        section = next((candidate for candidate in candidates if candidate in self._sections), "quality")
        return self.get_grouping_anchor(section, finding.subject) if section in _PER_GROUPING_SECTIONS else section

    def find_number(self, key_finding: Finding) -> int | None:
        """Return the number of the first displayed finding with the code of `key_finding`, or None."""
        return next(
            (number for number, finding in enumerate(self.displayed, 1) if finding.code == key_finding.code), None
        )

    def list_links_by_anchor(self, anchor: str) -> list[Link]:
        """Return links to the findings whose evidence is at `anchor`."""
        return [
            _build_finding_link(number)
            for number, finding in enumerate(self.displayed, 1)
            if self.get_evidence_anchor(finding) == anchor
        ]

    def list_links_by_codes(self, codes: Sequence[str]) -> list[Link]:
        """Return links to the findings whose code is in `codes`."""
        return [
            _build_finding_link(number) for number, finding in enumerate(self.displayed, 1) if finding.code in codes
        ]


def _build_finding_link(number: int) -> Link:
    return str(number), f"finding-{number}"


def _build_term_anchor(term: str) -> str:
    return "term-" + re.sub("[^a-z]+", "-", term.lower())


@cache
def _load_definitions() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8"))
