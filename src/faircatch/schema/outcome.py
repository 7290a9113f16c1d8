"""The terms that sentences use for the two classes of the label."""

import re
from dataclasses import dataclass

from faircatch.utils.formatting import upper_first

DEFAULT_OUTCOME = "fraud"


@dataclass(frozen=True)
class OutcomeTerms:
    """The replacements for "fraud", "frauds" and "legitimate" when the label marks another outcome.

    Build a sentence with an f-string, or pass a constant template to `format`. Never put a user's text in a template.
    """

    fraud: str = DEFAULT_OUTCOME
    frauds: str = "frauds"
    legitimate: str = "legitimate"

    @classmethod
    def from_outcome(cls, outcome: str | None) -> OutcomeTerms:
        """Return the terms for `outcome`, a singular noun. None means fraud."""
        if outcome is None or outcome == DEFAULT_OUTCOME:
            return cls()
        return cls(outcome, _pluralize_noun(outcome), f"non-{outcome}")

    def format(self, template: str, **values: object) -> str:
        """Return `template` with `{fraud}`, `{frauds}`, `{legitimate}` and the fields in `values` filled in."""
        return template.format(**vars(self), **values)

    def format_heading(self, template: str, **values: object) -> str:
        """Return the result of `format` with its first letter in upper case."""
        return upper_first(self.format(template, **values))

    def format_count(self, count: float) -> str:
        """Return `count` with the singular or the plural, as in "1 fraud" and "1,200 frauds"."""
        return f"{count:,.0f} {self.fraud if round(count) == 1 else self.frauds}"


def _pluralize_noun(noun: str) -> str:
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{noun}es"
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}s"
