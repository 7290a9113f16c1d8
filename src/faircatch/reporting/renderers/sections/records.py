"""Exhibits for the audit records: scorecard, risk register, model card, regulation map and provenance."""

import json
from collections.abc import Iterator

from faircatch.reporting.renderers.links import FindingIndex
from faircatch.reporting.renderers.sections.outcomes import generate_caveats, sort_groupings_by_verdict
from faircatch.reporting.renderers.tables import (
    Cell,
    Table,
    Weighting,
    build_badge_cell,
    build_estimate_cell,
    build_number_cell,
    build_table,
    truncate_text,
)
from faircatch.schema.base import Estimate
from faircatch.schema.deciding_check import get_feasible_sample_size
from faircatch.schema.document import Document, Provenance, Regulation
from faircatch.schema.fairness import MEASURE_TITLES, Fairness, Model
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS
from faircatch.utils.formatting import (
    format_count,
    format_exact,
    format_list,
    format_number,
    format_percent,
    make_formatter,
    upper_first,
)

_MAX_SPEC_LENGTH = 20_000
_MEASURE_DESCRIPTIONS = {
    "average_precision": "The share of alerts that are {fraud}, averaged over every level of recall.",
    "roc_auc": "How often a {fraud} outscores a {legitimate} row. It flatters when {fraud} is rare.",
    "mcc": "The correlation between alerts and {frauds}: 0 is chance and 1 is perfect.",
    "ks": "The widest margin of recall over the false-alarm rate, at any threshold.",
    "log_loss": "The error of the scores as probabilities. It must also beat guessing the base rate.",
}
_TRAINING_TITLES = {"frauds_sampled": "{frauds} sampled", "legitimate_sampled": "{legitimate} sampled"}
_TARGET_CELLS = {True: Cell("met", kind="badge pass"), False: Cell("missed", kind="badge fail"), None: Cell("")}
type DescriptionList = list[tuple[str, str]]


def build_scorecard_tables(document: Document, model: Model) -> Iterator[Table]:
    """Yield a table of checks for each grouping in `document`, then one of the overall performance of `model`."""
    terms = document.data.terms
    for grouping in sort_groupings_by_verdict(document):
        yield _build_check_table(grouping, (document.fairness or {})[grouping], terms)
    targets = {target.measure: target for target in model.marks}
    rows: list[list[Cell | str]] = []
    for measure, title in MEASURE_TITLES.items():
        target = targets.get(measure)
        value = getattr(model, measure)
        target_text = f"{'≥' if target.higher_is_better else '≤'} {format_number(target.mark, 2)}" if target else ""
        status_cell = _TARGET_CELLS[target.met if target else None]
        rows.append(
            [
                upper_first(title),
                build_number_cell(format_number(value, 4)),
                build_number_cell(target_text),
                status_cell,
                f"Undefined: {model.undefined[measure]}."
                if measure in model.undefined
                else terms.format(_MEASURE_DESCRIPTIONS[measure]),
            ]
        )
    yield build_table(
        "Overall performance. The marks do not gate the verdict",
        ["Measure", "Value", "Mark", "Result", "Meaning"],
        rows,
    )


def build_risk_table(finding_index: FindingIndex, finding_count: int) -> Table:
    """Return the table of the findings in `finding_index`. `finding_count` includes those not displayed."""
    rows = (
        [
            Cell(f"{number}. {finding.code}", truncate_text(finding.subject), anchor=f"finding-{number}"),
            build_badge_cell(finding.severity),
            Cell(finding.message, links=[("See the evidence", finding_index.get_evidence_anchor(finding))]),
            Cell(finding.action),
        ]
        for number, finding in enumerate(finding_index.displayed, 1)
    )
    return build_table(
        "Findings, most serious first",
        ["Finding", "Severity", "What was found", "Action"],
        rows,
        total_row_count=finding_count,
    )


def build_model_card(document: Document, model: Model) -> DescriptionList:
    """Return the non-empty (title, text) entries of the model card for `model`."""
    data = document.data
    features = document.features
    input_features = features.used if features and features.model_inputs else None
    threshold_note = "" if model.threshold is None else f"; an alert is a score of {model.threshold:.6g} or more"
    group_thresholds = [
        f"{truncate_text(group)} {group_threshold:.6g}"
        for thresholds in model.group_thresholds.values()
        for group, group_threshold in thresholds.items()
    ]
    titles = {key: data.terms.format(title) for key, title in _TRAINING_TITLES.items()}
    settings = []
    for key, value in model.training.items():
        value_text = value if isinstance(value, str) else format_exact(round(value, 4))
        settings.append(f"{titles.get(key, key.replace('_', ' '))} {value_text}")
    weighting = Weighting.from_data(data)
    rates = {
        weighting.label_weighted("Recall", within_label=True): model.recall,
        weighting.label_weighted("False-alarm rate", within_label=True): model.false_alarm_rate,
        weighting.label_weighted("Precision"): model.precision,
    }
    amount_note = f", amounting to about {model.money_missed:,.0f}" if model.money_missed else ""
    entries = [
        ("Model", f"{upper_first(model.description)}."),
        ("Scope", document.summary.about),
        (
            "Data",
            f"{format_count(data.rows, 'row')} with {data.terms.format_count(data.frauds)}; "
            f"{model.rows:,} rows were judged.",
        ),
        (
            "Inputs",
            format_list((truncate_text(feature.name) for feature in input_features), 40)
            if input_features
            else "Unknown: only its output was given.",
        ),
        ("Training", "; ".join(settings)),
        ("Evaluation", model.evaluation),
        ("Operating point", f"{upper_first(model.operating_point)}{threshold_note}."),
        ("Thresholds by group", format_list(group_thresholds, 20)),
        (
            weighting.label_unweighted("Alerts"),
            f"{model.alerts:,}, of which {model.tp:,} are catches and {model.fp:,} false alarms",
        ),
        (f"{upper_first(data.terms.frauds)} missed", f"{model.fn:,}{amount_note}"),
        *((title, _format_rate(rate)) for title, rate in rates.items()),
        (
            "Fairness",
            "; ".join(
                f"{truncate_text(name)}: {fairness.verdict}" for name, fairness in (document.fairness or {}).items()
            ),
        ),
    ]
    return [(title, text) for title, text in entries if text]


def build_regulation_table(regulation: Regulation, finding_index: FindingIndex) -> Table:
    """Return a table of the topics in `regulation`, with their clauses and links into `finding_index`."""
    frameworks = list(dict.fromkeys(name for topic in regulation.topics for name in topic.clauses))
    return build_table(
        "Evidence by topic and clause",
        ["Topic", *frameworks, "Evidence and findings"],
        (
            [
                topic.topic,
                *(topic.clauses.get(name, "") for name in frameworks),
                Cell(topic.evidence, links=finding_index.list_links_by_codes(topic.finding_codes)),
            ]
            for topic in regulation.topics
        ),
    )


def describe_provenance(provenance: Provenance) -> DescriptionList:
    """Return (title, text) entries for the inputs, versions, seed and options in `provenance`."""
    inputs = [
        (
            "Input",
            truncate_text(input_file.name)
            + (f", SHA-256 {input_file.sha256}" if input_file.sha256 else ", with no checksum"),
        )
        for input_file in provenance.inputs[:20]
    ]
    if omitted_inputs := provenance.inputs[20:]:
        inputs.append(("More inputs", f"{len(omitted_inputs):,}, in result.json"))
    options = ", ".join(f"{name} = {json.dumps(value)}" for name, value in provenance.options.items())
    return [
        *(inputs or [("Input", "No file is recorded: the table was in memory, or the result has not been saved.")]),
        ("Software", f"faircatch {provenance.version}, on {provenance.engine}"),
        ("Libraries", ", ".join(f"{name} {version}" for name, version in provenance.libraries.items())),
        ("Seed", str(provenance.seed)),
        *([("Options", options)] if options else []),
    ]


def format_spec(provenance: Provenance) -> str | None:
    """Return the spec in `provenance` with one line per entry, or None if it exceeds `_MAX_SPEC_LENGTH`."""
    lines = []
    for section, content in provenance.spec.items():
        is_nested = isinstance(content, dict) and content and all(isinstance(value, dict) for value in content.values())
        entries = {f"{section}.{name}": value for name, value in content.items()} if is_nested else {section: content}
        lines += [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items() if key != "notes"
        ]
    text = "\n".join(lines)
    return text if len(text) <= _MAX_SPEC_LENGTH else None


def _build_check_table(grouping: str, fairness: Fairness, terms: OutcomeTerms) -> Table:
    checks = fairness.checks.get_computed()
    return build_table(
        f"Fairness checks for {truncate_text(grouping)}",
        ["Check", "Value", "Limit", "Result", "Remarks"],
        (
            [
                terms.format_heading(CHECKS[check_name].title),
                build_estimate_cell(check, make_formatter(4)),
                build_number_cell(f"{'≥' if CHECKS[check_name].is_ratio else '<'} {check.limit:g}"),
                build_badge_cell(check.verdict),
                " ".join(_generate_remarks(check_name, fairness, terms)),
            ]
            for check_name, check in checks.items()
        ),
    )


def _generate_remarks(check_name: str, fairness: Fairness, terms: OutcomeTerms) -> Iterator[str]:
    check = fairness.checks.get_computed()[check_name]
    yield "Gates the verdict." if check.gates else "For information."
    yield from generate_caveats(CHECKS[check_name], check, terms)
    if not check.can_fail and check.value is not None:
        yield "It could not have failed with this many alerts."
    if sample_size := get_feasible_sample_size(fairness, check_name):
        yield f"About {sample_size:,} more {terms.format(CHECKS[check_name].population_title)} would settle it."


def _format_rate(rate: Estimate) -> str:
    return format_percent(rate.value) + (f" (95% interval {rate.format_interval()})" if rate.low is not None else "")
