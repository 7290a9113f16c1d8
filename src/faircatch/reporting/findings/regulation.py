"""Maps the evidence in a result to the clauses listed in regulation.toml."""

import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path

from faircatch.schema.base import Rows
from faircatch.schema.document import Clause, Finding, Regulation
from faircatch.schema.finding_codes import FINDING_DEFINITIONS
from faircatch.schema.outcome import OutcomeTerms


def map_regulation(sections: Collection[str], findings: Sequence[Finding], terms: OutcomeTerms) -> Regulation:
    """Return each topic with its evidence, if its section is among `sections`, and the codes of its `findings`."""
    config = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    definitions = [FINDING_DEFINITIONS[code] for code in dict.fromkeys(finding.code for finding in findings)]
    topics = [
        Clause(
            topic=entry["topic"],
            clauses={
                name: clause for name, clause in zip(config["frameworks"], entry["clauses"], strict=True) if clause
            },
            evidence=terms.format_heading(entry["evidence"])
            if entry["section"] in sections
            else "Not examined in this run.",
            finding_codes=Rows(definition.code for definition in definitions if definition.topic == entry["section"]),
        )
        for entry in config["topics"]
        if entry["section"] in sections or not entry.get("only_if_examined")
    ]
    return Regulation(Rows(topics), Rows(config["caveats"]))
