"""Assembles a command's sections into a result document."""

import importlib.metadata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from faircatch.pipeline.job import Job
from faircatch.reporting.findings.regulation import map_regulation
from faircatch.reporting.findings.summary import SummaryIntro, build_summary, sort_findings, to_base_finding
from faircatch.reporting.results import Attachments, Result
from faircatch.schema.base import Rows
from faircatch.schema.data import DataSummary
from faircatch.schema.document import SCHEMA_VERSION, Finding, Provenance
from faircatch.spec.model import Spec
from faircatch.version import __version__

_LIBRARIES = ("duckdb", "numpy", "pyarrow", "scipy", "sqlglot", "xgboost")


@dataclass(frozen=True)
class Conclusion:
    """The parts of a result that every command produces. `spec` includes all values learnt from the table."""

    spec: Spec
    data: DataSummary
    intro: SummaryIntro
    findings: Sequence[Finding]


def build_result[R: Result](
    job: Job,
    result_class: type[R],
    conclusion: Conclusion,
    options: Mapping[str, str | bool | None] | None = None,
    model_files: Mapping[str, bytes] | None = None,
    **sections: Any,
) -> R:
    """Return a `result_class` with `sections`, and the summary, findings and provenance of `conclusion`.

    `options` are recorded in the provenance. `model_files` maps each file name of the saved model to its content.
    """
    findings = sort_findings(conclusion.findings)
    data = conclusion.data
    section_names = ["data", *(name for name, section in sections.items() if section)]
    libraries = [*_LIBRARIES, "pyspark"] if job.engine.name == "spark" else _LIBRARIES
    return result_class(
        schema_version=SCHEMA_VERSION,
        summary=build_summary(conclusion.intro, findings, data.terms),
        data=replace(data, notes=Rows([*job.notes, *data.notes])),
        findings=Rows(map(to_base_finding, findings)),
        regulation=map_regulation(section_names, findings, data.terms),
        provenance=Provenance(
            version=__version__,
            libraries={name: _get_library_version(name) for name in libraries},
            engine=job.engine.name,
            seed=conclusion.spec.seed,
            simulated=conclusion.spec.data.simulated,
            spec=conclusion.spec.to_dict(),
            options={name: value for name, value in (options or {}).items() if value is not None},
            inputs=Rows(),
            audited_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        ),
        _attachments=Attachments(job.inputs, model_files or {}),
        **sections,
    )


@cache
def _get_library_version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
