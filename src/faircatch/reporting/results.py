"""The result classes that the public functions return, with methods to render and save them."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from faircatch.command_registry import COMMANDS
from faircatch.errors import DataError
from faircatch.files.atomic_write import PathLike, to_local_path
from faircatch.files.input_files import InputSnapshot
from faircatch.files.output_directory import JUNIT, MODEL, REPORT, RESULT, SUMMARY, plan_result_outputs
from faircatch.schema.base import Rows, Verdict
from faircatch.schema.comparison import Comparison
from faircatch.schema.data import Features, Proxy
from faircatch.schema.document import SCHEMA_VERSION, Document
from faircatch.schema.fairness import Fairness, Model
from faircatch.schema.metrics import flatten_metrics
from faircatch.schema.monitoring import Alarm, Monitoring

FailOn = Literal["fail", "inconclusive"]


@dataclass(frozen=True)
class Attachments:
    """Data that `Result.save` needs besides the document. The model is held as file bytes, so no row is retained."""

    inputs: Sequence[InputSnapshot] = ()
    model_files: Mapping[str, bytes] = field(default_factory=dict)
    loaded_from: Path | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Document):
    """The result of any command. It is immutable; `print` shows the summary, and a notebook the HTML report.

    Attributes:
        summary: The headline, the key findings and the next steps.
        data: Counts of the rows read, audited and excluded.
        findings: All findings, in descending order of severity.
        provenance: Versions, the seed, the resolved spec and the inputs.

    Example:
        >>> result = faircatch.load_result("audit")
        >>> result.data.rows, result.to_dict()["command"]
        (3000, 'audit')
    """

    _attachments: Attachments = field(default=Attachments(), compare=False)

    def to_json(self) -> str:
        """Return the content of result.json."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def to_html(self) -> str:
        """Return the content of report.html."""
        from faircatch.reporting.renderers.html import render_html

        return render_html(self)

    def to_markdown(self) -> str:
        """Return the content of summary.md, for a pull request comment."""
        from faircatch.reporting.renderers.markdown import render_markdown

        return render_markdown(self)

    def to_junit(self) -> str:
        """Return the content of junit.xml, with one test case per check."""
        from faircatch.reporting.renderers.junit import render_junit

        return render_junit(self)

    def details(self) -> str:
        """Return the text that the command prints with --details."""
        from faircatch.reporting.renderers.terminal import render_text

        return render_text(self, details=True)

    def metrics(self) -> dict[str, float]:
        """Return the main metrics under flat keys, for an experiment tracker. Undefined metrics are omitted.

        Example:
            >>> faircatch.load_result("audit").metrics()["data.rows"]
            3000.0
        """
        return flatten_metrics(self)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Self:
        """Write result.json, report.html, summary.md, junit.xml and any model/, and return the saved result.

        Args:
            folder: The output directory. Only unmodified outputs of an earlier run are replaced.
            overwrite: Also replace other files of those names, and remove a model that this result lacks.

        Example:
            >>> faircatch.detect_proxies(rows).save("proxies") == faircatch.load_result("proxies")
            True
        """
        attachments = self._attachments
        output_directory = to_local_path(folder)
        input_paths = [input_file.path for input_file in attachments.inputs]
        outputs = plan_result_outputs(
            output_directory,
            input_paths,
            with_model=bool(attachments.model_files),
            overwrite=overwrite,
            keeps_model=self._is_loaded_from(output_directory),
        )
        with outputs.stage_files() as staging_directory, ThreadPoolExecutor(2) as pool:
            digests = pool.map(InputSnapshot.to_record, attachments.inputs)
            for name, content in attachments.model_files.items():
                (staging_directory / MODEL).mkdir(exist_ok=True)
                (staging_directory / MODEL / name).write_bytes(content)
            saved_result = replace(
                self, provenance=replace(self.provenance, inputs=Rows(digests) or self.provenance.inputs)
            )
            renderers = {
                RESULT: saved_result.to_json,
                REPORT: saved_result.to_html,
                SUMMARY: saved_result.to_markdown,
                JUNIT: saved_result.to_junit,
            }
            for name, render_content in renderers.items():
                (staging_directory / name).write_text(render_content(), encoding="utf-8")
        return saved_result

    def _is_loaded_from(self, directory: Path) -> bool:
        """Return whether this result was loaded from `directory`, so that any model there belongs to it."""
        source = self._attachments.loaded_from
        return source is not None and source.parent == directory.resolve()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary.headline}>"

    def __str__(self) -> str:
        from faircatch.reporting.renderers.terminal import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        from faircatch.reporting.renderers.html import render_iframe

        return render_iframe(self)


@dataclass(frozen=True, kw_only=True, repr=False)
class ProxyResult(Result):
    """The result of `detect_proxies`.

    Attributes:
        proxies: For each grouping, the distribution of fraud over its groups.

    Example:
        >>> [group.name for group in faircatch.detect_proxies(rows).proxies["balance_group"].groups]
        ['Low-Balance', 'Mid-Balance', 'High-Balance']
    """

    proxies: Mapping[str, Proxy] = field()


@dataclass(frozen=True, kw_only=True, repr=False)
class FeatureResult(Result):
    """The result of `audit_features`.

    Attributes:
        features: The features used, what each reveals, and the columns excluded.

    Example:
        >>> faircatch.audit_features(rows).features.used[0].name
        'step'
    """

    features: Features = field()


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditResult(ProxyResult, FeatureResult):
    """The result of `audit`. It also has the sections of `ProxyResult` and `FeatureResult`.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        model: The operating point and overall performance.
        fairness: For each grouping, its groups' outcomes, the checks and a verdict.
        explanation: For each grouping, the score gap decomposed by feature.
        blind_spots: Undeclared segments with a significantly higher error rate.
        remedies: The remedies evaluated, with the outcome of each.

    Example:
        >>> faircatch.load_result("audit").fairness["balance_group"].checks.recall_gap.limit
        0.1
    """

    verdict: Verdict = field()
    features: Features = field()
    model: Model = field()
    fairness: Mapping[str, Fairness] = field()

    def fails_gate(self, fail_on: FailOn) -> bool:
        """Return whether `--fail-on` exits 1 for `fail_on`. Raise DataError if no check could have failed."""
        if self.verdict in ("fail", fail_on):
            return True
        checks = [check for fairness in self.fairness.values() for check in fairness.checks.get_computed().values()]
        if self.verdict != "pass" and not any(check.gates and check.can_fail for check in checks):
            raise DataError(
                "The gate checked nothing: no check could have failed. It needs a grouping with two groups or more "
                "(--group), and a model that flags some rows but not all."
            )
        return False


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonResult(Result):
    """The result of `compare`.

    Attributes:
        comparison: The outcome, the change in each gap, and the change in each group's rates.

    Example:
        >>> faircatch.compare(rows, label="isFraud", groups=["type"], score=["amount", "step"]).comparison.equal_alerts
        True
    """

    comparison: Comparison = field()

    def fails_gate(self, fail_on: FailOn) -> bool:
        """Return whether `--fail-on` exits 1 for `fail_on`. Raise DataError if no grouping has two groups."""
        passing_outcomes = ("fairer", "no-difference") if fail_on == "fail" else ("fairer",)
        if self.comparison.outcome not in passing_outcomes:
            return True
        if all(len(grouping.groups) < 2 for grouping in self.comparison.groupings.values()):
            raise DataError("The gate checked nothing. It needs a grouping with two groups or more (--group).")
        return False


@dataclass(frozen=True, kw_only=True, repr=False)
class MonitorResult(Result):
    """The result of `monitor`.

    Attributes:
        incidents: The alarms grouped by fault, open and most urgent first. None in an older stored result.
        alarms: Every alarm, open or closed, in the order in which they were raised.
        monitoring: The reference, and each group's rates in each period.

    Example:
        >>> log = faircatch.simulate(3_000, fraud_rate=0.1, seed=1)
        >>> result = faircatch.monitor(log, model="audit/model", period=24, since=481)
        >>> [alarm.group for alarm in result.open_alarms if alarm.kind == "recall"]
        []
    """

    alarms: Rows[Alarm] = field()
    monitoring: Monitoring = field()

    @property
    def open_alarms(self) -> Rows[Alarm]:
        """The alarms that are still open in the latest period."""
        return Rows(alarm for alarm in self.alarms if alarm.closed is None)

    def fails_gate(self, fail_on: FailOn) -> bool:
        """Return whether `--fail-on` exits 1 for `fail_on`."""
        is_reference_short = self.monitoring.reference_periods < self.monitoring.periods_needed
        is_inconclusive = is_reference_short or self.monitoring.is_inconclusive
        return bool(self.open_alarms) or (is_inconclusive and fail_on == "inconclusive")


def load_result(path: PathLike) -> Result:
    """Return the result saved at `path`.

    Args:
        path: A result.json, or the directory that contains one.

    Example:
        >>> faircatch.load_result("audit/result.json").command
        'audit'
    """
    from pydantic import TypeAdapter, ValidationError

    path = to_local_path(path)
    path = path / RESULT if path.is_dir() else path
    try:
        stored = json.loads(path.read_bytes())
        if (
            isinstance(stored, dict)
            and isinstance(version := stored.get("schema_version"), int)
            and version > SCHEMA_VERSION
        ):
            raise DataError(
                f"{path} has a newer schema version ({version}) than this release reads. Upgrade faircatch."
            )
        document = TypeAdapter(Document).validate_python(stored)
        result_class: type[Result] = globals()[COMMANDS[document.command].result_class_name]
        sections: dict[str, Any] = {
            section_field.name: getattr(document, section_field.name) for section_field in fields(document)
        }
        # Release 0.2 stored the outcome only in the spec.
        if outcome := document.provenance.spec.get("data", {}).get("outcome"):
            sections["data"] = replace(document.data, outcome=str(outcome))
        sections["_attachments"] = Attachments(loaded_from=path.resolve())
        return result_class(**{name: section for name, section in sections.items() if section is not None})
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except DataError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        detail = str(error)
        if isinstance(error, ValidationError):
            detail = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
        raise DataError(
            f"{path} is not a faircatch result, or is corrupt ({detail}). Run the command again with --out."
        ) from error


def result_schema() -> dict[str, Any]:
    """Return the JSON Schema of result.json.

    Example:
        >>> "verdict" in faircatch.result_schema()["properties"]
        True
    """
    from pydantic import TypeAdapter

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **TypeAdapter(Document).json_schema()}
