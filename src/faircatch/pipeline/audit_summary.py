"""Builds an audit's summary introduction and model findings from its analyses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from faircatch.analyses.evaluation import Evaluation
from faircatch.reporting.findings import model as model_findings
from faircatch.reporting.findings.reason import Evidence
from faircatch.reporting.findings.summary import SummaryIntro
from faircatch.reporting.findings.verdict import (
    build_audit_headline,
    describe_certainty,
    describe_model_origin,
    describe_other_failures,
)
from faircatch.schema.base import Verdict
from faircatch.schema.causes import BlindSpot, Explanation
from faircatch.schema.data import DataSummary, Features, Proxy
from faircatch.schema.deciding_check import find_deciding_check, find_deciding_step
from faircatch.schema.document import Finding
from faircatch.schema.fairness import Model, Step
from faircatch.schema.finding_codes import UNSETTLED_CHECK


@dataclass(frozen=True)
class AuditOutcome:
    """The verdict of an audit and the analyses that its summary describes."""

    verdict: Verdict
    evaluation: Evaluation
    model: Model
    steps: Sequence[Step]
    data: DataSummary
    proxies: Mapping[str, Proxy]
    features: Features
    explanation: Mapping[str, Explanation]

    def build_intro(self) -> SummaryIntro:
        """Return the summary's headline, model origin, certainty, reason and other failed checks."""
        verdict = self.verdict
        data = self.data
        step = find_deciding_step(verdict, self.steps)
        fairness = step.fairness if step else self.evaluation.fairness
        headline = build_audit_headline(verdict, fairness, self.model, data, self.evaluation.leak)
        if step and verdict == "pass":
            headline += " That holds at every step."
        elif step:
            headline += f" That is with {step.action} or harsher as alerts."
        reason = None
        if verdict == "fail" and (contrast := find_deciding_check(verdict, fairness)):
            evidence = Evidence(
                contrast,
                data,
                self.proxies[contrast.grouping],
                self.features,
                self.explanation.get(contrast.grouping),
                is_trained=self.model.origin == "trained",
            )
            reason = evidence.explain_gap()
        elif verdict == "inconclusive":
            reason = "No unfair gap is established, so no reason is given for one."
        model_origin = describe_model_origin(self.model, is_precomputed=self.evaluation.outcomes.rows.scorer is None)
        data_spec = self.evaluation.outcomes.rows.dataset.spec.data
        model_origin += model_findings.describe_label_assumption(verdict, self.model, data_spec.verified_labels)
        model_origin += model_findings.describe_selection_assumption(verdict, self.model, bool(data_spec.weight))
        model_origin += model_findings.describe_null_scores(self.evaluation.outcomes.rows.null_score_count)
        has_certainty = (self.model.better_than_chance and not self.evaluation.leak) or verdict == "fail"
        return SummaryIntro(
            headline,
            model_origin,
            describe_certainty(verdict, fairness, data.terms) if has_certainty else None,
            reason,
            describe_other_failures(fairness, data),
        )

    def generate_model_findings(self, blind_spots: Sequence[BlindSpot]) -> Iterator[Finding]:
        """Yield the findings on performance, fairness, action levels, thresholds and `blind_spots`."""
        evaluation = self.evaluation
        model = self.model
        terms = self.data.terms
        yield from model_findings.generate_model_findings(model, terms)
        # If all rows or none are alerts, no sample size makes a check conclusive.
        if model.alerts not in (0, model.rows):
            findings = model_findings.generate_fairness_findings(evaluation.fairness, self.data)
            # With a leak, more rows would not allow a pass either.
            yield from (finding for finding in findings if not evaluation.leak or finding.code != UNSETTLED_CHECK.code)
        yield from model_findings.generate_step_findings(self.steps, self.data)
        yield from model_findings.generate_threshold_findings(evaluation.operating_points, evaluation.fairness, terms)
        if self.verdict == "pass":
            yield from model_findings.generate_reporting_findings(evaluation.fairness, terms)
        yield from model_findings.generate_blind_spot_findings(blind_spots, terms)
