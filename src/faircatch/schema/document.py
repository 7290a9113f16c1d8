"""The result document, from which every output is rendered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from faircatch.command_registry import COMMANDS
from faircatch.schema.base import Record, Rows, Verdict
from faircatch.schema.causes import BlindSpot, Explanation, FrontierPoint, Remedy
from faircatch.schema.comparison import Comparison
from faircatch.schema.data import DataSummary, Features, Proxy
from faircatch.schema.fairness import CalibrationBand, Fairness, Model, OperatingPoint, Period, Step, Thinning
from faircatch.schema.monitoring import Alarm, Incident, Monitoring

SCHEMA_VERSION = 2
Severity = Literal["high", "medium", "low"]
if TYPE_CHECKING:
    CommandName = str
else:
    CommandName = Literal[*COMMANDS]  # Validated on loading, and an enum in the JSON Schema.


@dataclass(frozen=True)
class Finding(Record):
    """One reported problem or observation, with its registered `code` and a recommended `action`."""

    code: str
    severity: Severity
    subject: str
    message: str
    action: str


@dataclass(frozen=True)
class Summary(Record):
    """The report's summary: the headline, its certainty and reason, the ranked key findings, and next steps.

    `also` lists the other failures that are as severe as the headline.
    """

    headline: str
    about: str
    key_findings: Rows[Finding]
    next_steps: Rows[str]
    certainty: str | None = None
    reason: str | None = None
    also: Rows[str] = field(default_factory=Rows)


@dataclass(frozen=True)
class Clause(Record):
    """One topic of the regulation map, with its clause in each framework and the evidence in this result."""

    topic: str
    clauses: Mapping[str, str]
    evidence: str
    finding_codes: Rows[str]


@dataclass(frozen=True)
class Regulation(Record):
    """The map from the result's evidence to regulatory clauses, with its caveats."""

    topics: Rows[Clause]
    caveats: Rows[str]


@dataclass(frozen=True)
class InputFile(Record):
    """The name and SHA-256 of an input file. `sha256` is null if the file changed after it was read."""

    name: str
    sha256: str | None


@dataclass(frozen=True)
class Provenance(Record):
    """The versions, spec and inputs that produced a result. `inputs` is set on saving. `audited_at` is in UTC."""

    version: str
    libraries: Mapping[str, str]
    engine: str
    seed: int
    simulated: bool
    spec: Mapping[str, Any]
    options: Mapping[str, str | bool]
    inputs: Rows[InputFile]
    audited_at: str | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Document(Record):
    """The result of one command. Sections that the command does not compute are absent."""

    schema_version: int
    command: CommandName
    verdict: Verdict | None = None
    summary: Summary
    data: DataSummary
    proxies: Mapping[str, Proxy] | None = None
    features: Features | None = None
    model: Model | None = None
    fairness: Mapping[str, Fairness] | None = None
    operating_points: Rows[OperatingPoint] | None = None
    calibration: Mapping[str, Rows[CalibrationBand]] | None = None
    periods: Rows[Period] | None = None
    explanation: Mapping[str, Explanation] | None = None
    blind_spots: Rows[BlindSpot] | None = None
    remedies: Rows[Remedy] | None = None
    frontier: Rows[FrontierPoint] | None = None
    steps: Rows[Step] | None = None
    comparison: Comparison | None = None
    thinning: Thinning | None = None
    incidents: Rows[Incident] | None = None
    alarms: Rows[Alarm] | None = None
    monitoring: Monitoring | None = None
    findings: Rows[Finding]
    regulation: Regulation
    provenance: Provenance

    def to_dict(self) -> dict[str, Any]:
        """Return the computed sections as JSON-compatible values."""
        return {name: section for name, section in super().to_dict().items() if section is not None}
