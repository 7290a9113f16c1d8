"""Renders the evidence that a command prints with --details."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from faircatch.command_registry import COMMANDS
from faircatch.reporting.renderers.sections.comparison import list_compared_checks, sort_groups_by_standing
from faircatch.reporting.renderers.sections.outcomes import select_harm_titles
from faircatch.reporting.renderers.tables import Weighting
from faircatch.reporting.renderers.terminal_layout import (
    MAX_ROWS,
    STYLES,
    Grid,
    HangingIndent,
    build_heading,
    build_line,
    build_text,
)
from faircatch.schema.base import Estimate
from faircatch.schema.causes import Explanation, Remedy
from faircatch.schema.comparison import ComparisonStep
from faircatch.schema.data import DataSummary, Features, Proxy
from faircatch.schema.document import Document, Finding
from faircatch.schema.fairness import MEASURE_TITLES, Check, Fairness, Model
from faircatch.schema.monitoring import Alarm, Incident, Monitoring, format_level_suffix, list_incidents
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, MONITORED_METRICS
from faircatch.utils.formatting import (
    format_count,
    format_list,
    format_money,
    format_number,
    format_percent,
    make_formatter,
    quote_value,
    upper_first,
)

type Renderables = Iterator[RenderableType]


def render_details(document: Document) -> Renderables:
    """Yield the findings of `document`, followed by the tables of each section that it has."""
    data = document.data
    if document.findings:
        yield build_heading("Every finding")
        yield render_numbered_findings(enumerate(document.findings[:MAX_ROWS], 1))
    if len(document.findings) > MAX_ROWS:
        yield build_line(f"… and {len(document.findings) - MAX_ROWS} more, in the result document.")
    yield from render_data_summary(data)
    for grouping, proxy in (document.proxies or {}).items():
        yield from render_proxy(grouping, proxy, data)
    if document.features:
        is_main_section = COMMANDS[document.command].main_section == "reveals"
        yield from (_render_feature_register if is_main_section else render_feature_list)(document.features)
    if document.model:
        yield from _render_model(document.model, data)
    first_suffix = format_level_suffix(document.steps[0].action if document.steps else None)
    for grouping, fairness in (document.fairness or {}).items():
        explanation = (document.explanation or {}).get(grouping)
        yield from _render_fairness(grouping + first_suffix, fairness, explanation, data)
    for step in (document.steps or ())[1:]:
        for grouping, fairness in step.fairness.items():
            yield from _render_fairness(grouping + format_level_suffix(step.action), fairness, None, data)
    if document.remedies:
        yield from _render_remedies(document.remedies)
    for comparison_step in document.comparison.list_steps() if document.comparison else ():
        for grouping in comparison_step.groupings:
            yield from render_changes(comparison_step, grouping, data.terms)
    if document.monitoring:
        alarms = document.alarms or ()
        for number, incident in enumerate(list_incidents(document.incidents, alarms), 1):
            yield build_heading(f"The alarms of incident {number}, since {incident.since}")
            yield render_states(alarms[index] for index in incident.alarms)
        for level in document.monitoring.list_action_levels():
            yield from _render_latest_period(level, data.terms)


def render_numbered_findings(findings: Iterable[tuple[int, Finding]]) -> HangingIndent:
    """Return a list of `findings`, which are (number, finding) pairs, labelled with their severity."""
    return HangingIndent(
        (build_text(f"{number}. {finding.severity}", STYLES[finding.severity]), finding.message)
        for number, finding in findings
    )


def render_states(records: Iterable[Alarm | Incident]) -> HangingIndent:
    """Return a list of the messages of `records`, each labelled as open or closed."""
    return HangingIndent(
        (build_text("closed", "dim") if record.closed else build_text("open  ", STYLES["fail"]), record.message)
        for record in records
    )


def _render_latest_period(monitoring: Monitoring, terms: OutcomeTerms) -> Renderables:
    latest = monitoring.periods[-1]
    for grouping, groups in latest.groups.items():
        yield build_heading(
            f"The reference → the period from {latest.start}, by {grouping}{format_level_suffix(monitoring.action)}"
        )
        rows = (
            [
                current.name,
                f"{current.rows:,}",
                *(
                    f"{format_percent(getattr(reference, metric_name).value)} → "
                    f"{format_percent(getattr(current, metric_name).value)}"
                    for metric_name in MONITORED_METRICS
                ),
            ]
            for reference, current in zip(monitoring.reference.groups[grouping], groups, strict=True)
        )
        yield Grid(
            ["Group", "Rows", *(terms.format_heading(metric.title) for metric in MONITORED_METRICS.values())], rows
        )


def render_data_summary(data: DataSummary) -> Renderables:
    """Yield a heading with the counts of `data`, then its notes, then its data quality problems."""
    weighting_note = (
        f"; each {data.terms.legitimate} row stands for {data.legit_weight:g}" if data.legit_weight != 1 else ""
    )
    weighting_note += f"; rates are weighted by {data.weight}" if data.weight else ""
    yield build_heading(
        f"Data: {format_count(data.rows, 'row')}, {data.terms.format_count(data.frauds)}{weighting_note}"
    )
    yield from map(build_line, data.notes)
    yield from (
        build_line(f"Left out {format_count(exclusion.rows, 'row')}: {exclusion.reason}.")
        for exclusion in data.left_out
    )
    if missing_counts := [f"{column.name} {column.missing + column.non_finite:,}" for column in data.columns]:
        yield build_line(f"Missing or infinite: {format_list(missing_counts, 12)}.")
    if data.duplicates:
        yield build_line(f"Repeats of a whole row, all kept: {data.duplicates:,}.")
    for merged in data.merged[:MAX_ROWS]:
        spellings = format_list(map(quote_value, merged.spellings))
        yield build_line(f"{merged.column}: merged {spellings} as {quote_value(merged.value)}.")


def render_proxy(grouping: str, proxy: Proxy, data: DataSummary) -> Renderables:
    """Yield the fraud rates and association statistics in `proxy`, under a heading for `grouping`."""
    weighting = Weighting.from_data(data)
    terms = data.terms
    yield build_heading(f"{upper_first(terms.fraud)} by {grouping}")
    yield build_line(proxy.definition, "dim")
    titles = ["Group", "{legitimate}", "{fraud}", "Total", "{fraud} %", "95% interval", "Of rows", "Of {frauds}"]
    yield Grid(
        [terms.format_heading(title) for title in titles],
        (
            [
                group.name,
                *(f"{count:,}" for count in (group.legitimate, group.frauds, group.rows)),
                _format_precise_percent(group.fraud_rate.value),
                group.fraud_rate.format_interval(_format_precise_percent),
                format_percent(group.share_of_rows),
                format_percent(group.share_of_frauds),
            ]
            for group in proxy.groups
        ),
    )
    if weighting.by_label or weighting.by_row:
        yield build_line("Counts are as in the table; rates and shares are weighted.", "dim")
    if proxy.chi_square is None:
        return
    p_value_text = f"p = {proxy.p_value:.3g}" if proxy.p_value else f"log10 p = {proxy.log10_p:.1f}"
    significance = "significant" if proxy.significant else "not significant"
    yield build_line(f"Chi-square {proxy.chi_square:,.2f}; {p_value_text} by {proxy.test}: {significance}.")
    if proxy.cramers_v is not None:
        ceiling = f"the most it could be here is {proxy.cramers_v_ceiling:.4f}"
        yield build_line(f"Cramér's V {proxy.cramers_v:.4f} ({proxy.strength}); {ceiling}.")
    yield build_line(f"Rate ratio, {proxy.highest_group} over {proxy.lowest_group}: {_format_ratio(proxy.rate_ratio)}.")
    if within := proxy.within:
        for comparison in within.comparisons[:MAX_ROWS]:
            crude = _format_ratio(comparison.crude_ratio)
            adjusted = _format_ratio(comparison.adjusted_ratio)
            ratios = f"{crude} overall, {adjusted} within {within.column}"
            yield build_line(f"{comparison.group} over {comparison.reference}: {ratios}.")


def _build_features_heading(features: Features) -> Text:
    title = "Features" if features.model_inputs else "Columns searched for blind spots"
    selection_note = ", chosen automatically" if features.chosen_automatically else ""
    return build_heading(f"{title}: {len(features.used)}{selection_note}")


def render_feature_list(features: Features) -> Renderables:
    """Yield the names of the used and the excluded `features`."""
    yield _build_features_heading(features)
    if features.used:
        yield build_line(format_list((feature.name for feature in features.used), MAX_ROWS))
    if features.excluded:
        yield build_line(
            "Left out: " + format_list((f"{column.name} ({column.kind})" for column in features.excluded), MAX_ROWS)
        )


def _render_feature_register(features: Features) -> Renderables:
    yield _build_features_heading(features)
    for feature in features.used:
        yield build_line(feature.name + (f": {feature.sql}" if feature.sql != feature.name else ""), "bold")
        details = [f"{feature.why or 'No reason given.'} From {format_list(feature.sources) or 'no column'}."]
        if codes := features.encodings.get(feature.name):
            details.append("Codes: " + format_list((f"{category} = {code}" for category, code in codes.items()), 12))
        if withheld_count := features.categories_withheld.get(feature.name):
            details.append(f"Categories withheld: {withheld_count:,}. Codes follow the sorted order of the values.")
        details += [f"Risk: {feature.risk}", f"Measured: {feature.risk_answer}"] if feature.risk else []
        yield from (build_line(detail, indent=4) for detail in details)
    yield build_heading("What each feature gives away (held-out balanced accuracy)")
    joint_associations = features.together.values()
    rows = [(feature.name, [*feature.reveals.values(), feature.label_power]) for feature in features.used]
    rows.append(("(all together)", [*(association.together for association in joint_associations), None]))
    rows.append(
        (
            "(without the grouping's source)",
            [*(association.without_sources for association in joint_associations), None],
        )
    )
    rows.append(("(chance)", [*(association.chance for association in joint_associations), 0.5]))
    cells = ([name, *("" if value is None else f"{value:.2f}" for value in values)] for name, values in rows)
    yield Grid(["Feature", *features.together, "label"], cells, max_rows=len(rows))
    yield build_heading("Excluded")
    yield HangingIndent((build_text(column.name), f"{column.kind}: {column.why}") for column in features.excluded)


def _render_model(model: Model, data: DataSummary) -> Renderables:
    weighting = Weighting.from_data(data)
    terms = data.terms
    yield build_heading(f"Model: {model.description}")
    threshold = "" if model.threshold is None else f" (threshold {model.threshold:.4g})"
    yield build_line(f"{model.evaluation} Operating point: {model.operating_point}{threshold}.")
    yield build_line(
        f"{format_count(model.alerts, 'alert')}: {model.tp:,} of {model.tp + model.fn:,} {terms.frauds} caught "
        f"({format_percent(model.recall.value)}), {format_count(model.fp, 'false alarm')} "
        f"({format_percent(model.false_alarm_rate.value)}), "
        f"{weighting.label_weighted('precision')} {format_percent(model.precision.value)}."
    )
    rows = [
        [
            MEASURE_TITLES[target.measure],
            format_number(target.value, 4),
            format_number(target.mark, 2),
            "yes" if target.met else "no",
        ]
        for target in model.marks
        if target.value is not None
    ]
    rows += [["ROC AUC", format_number(model.roc_auc, 4), "", ""]] if model.roc_auc is not None else []
    if rows:
        yield Grid(["Measure", "Value", "Mark", "Met"], rows)


def _render_fairness(name: str, fairness: Fairness, explanation: Explanation | None, data: DataSummary) -> Renderables:
    weighting = Weighting.from_data(data)
    terms = data.terms
    yield build_heading(f"Outcomes by {name}: ") + build_text(fairness.verdict, STYLES[fairness.verdict])
    money_titles = ["Money missed"] if any(group.money_missed is not None for group in fairness.groups) else []
    groups = fairness.groups
    if len(groups) > MAX_ROWS:
        groups = type(groups)(sorted(groups, key=lambda group: 2 if group.recall.high is None else group.recall.high))
    yield Grid(
        [
            "Group",
            "TP",
            "FN",
            "FP",
            "TN",
            *(weighting.label_weighted(title, within_label=True) for title in ("Recall", "False alarms")),
            *map(weighting.label_weighted, ["Precision", "Alert rate"]),
            *money_titles,
        ],
        (
            [
                group.name,
                *(f"{count:,}" for count in (group.tp, group.fn, group.fp, group.tn)),
                _format_rate(group.recall),
                *(format_percent(rate.value) for rate in (group.false_alarm_rate, group.precision, group.alert_rate)),
                *(format_money(group.money_missed) for _ in money_titles),
            ]
            for group in groups
        ),
    )
    if titles := select_harm_titles(groups[0], terms):
        yield Grid(
            ["Group", *titles.values()],
            ([group.name, *(_format_rate(getattr(group, field_name)) for field_name in titles)] for group in groups),
        )
    checks = [
        (terms.format(CHECKS[field_name].title), check) for field_name, check in fairness.checks.get_computed().items()
    ]
    yield HangingIndent(
        (build_text(check.verdict, STYLES[check.verdict]), _describe_check(title, check)) for title, check in checks
    )
    if explanation and explanation.margin_gap is not None:
        contributions = sorted(explanation.gap_by_feature.items(), key=lambda item: -abs(item[1]))[:3]
        largest = format_list(f"{feature} {contribution:+.2f}" for feature, contribution in contributions)
        yield build_line(
            f"{upper_first(terms.frauds)} in {explanation.best_group} score {explanation.margin_gap:+.2f} log-odds "
            f"against those in {explanation.worst_group}; "
            f"largest parts: {largest}."
        )


def _format_estimate(estimate: Estimate) -> str:
    if estimate.value is None:
        return "undefined"
    return f"{estimate.value:.4f} ({estimate.format_interval(make_formatter(4))})"


def _describe_check(title: str, check: Check) -> str:
    remarks = [
        f"{check.worst_group} against {check.best_group or 'all other groups'}" if check.excess_errors else None,
        check.reason,
        f"within {check.within.column} {_format_estimate(check.within)}" if check.within else None,
        None if check.gates else "does not gate",
        None if check.can_fail else "could not have failed",
    ]
    return "; ".join(filter(None, [f"{title} {_format_estimate(check)}, limit {check.limit:g}", *remarks]))


def _render_remedies(remedies: Sequence[Remedy]) -> Renderables:
    yield build_heading("Remedies, judged on held-out rows at the same number of alerts")
    for remedy in remedies:
        before, after = (
            next(group for group in fairness[remedy.grouping].groups if group.name == remedy.worst_group)
            for fairness in (remedy.before, remedy.fairness)
        )
        yield build_line(
            f"{remedy.name}: {remedy.outcome.replace('no-', 'no ')}", "bold green" if remedy.helps else "bold"
        )
        effect = (
            f"In {remedy.worst_group}, catches go from {before.tp:,} to {after.tp:,} and false alarms from "
            f"{before.fp:,} to {after.fp:,}; overall recall changes by {100 * remedy.recall_change:+.2f} points."
        )
        yield build_line(" ".join([f"{remedy.description}.", effect, remedy.reason, *remedy.notes]), indent=4)
        if remedy.spec_lines:
            yield build_line("Its lines for the spec are in the report, and under spec_lines in the result.", indent=4)


def render_changes(comparison: ComparisonStep, grouping: str, terms: OutcomeTerms) -> Renderables:
    """Yield the rates and checks of `grouping` for the incumbent and the challenger in `comparison`."""
    changes = comparison.groupings[grouping]
    yield build_heading(f"Incumbent → challenger, by {grouping}{comparison.level_suffix}")
    yield Grid(
        ["Group", "Recall", "False alarms", "Standing"],
        (
            [
                group.name,
                f"{format_percent(group.recall_before)} → {format_percent(group.recall_after)}",
                f"{format_percent(group.false_alarm_rate_before)} → {format_percent(group.false_alarm_rate_after)}",
                group.standing,
            ]
            for group in sort_groups_by_standing(changes.groups)
        ),
    )
    for check_name in list_compared_checks(changes):
        before, after = (
            side.fairness[grouping].checks.get_computed()[check_name]
            for side in (comparison.incumbent, comparison.challenger)
        )
        change = changes.get_check_change(check_name).format_interval(make_formatter(3, "+")) or "undefined"
        title = terms.format(CHECKS[check_name].title)
        yield build_line(
            f"{title} {make_formatter(3)(before.value)} → {make_formatter(3)(after.value)}; change {change}"
        )


def _format_precise_percent(share: float | None) -> str:
    return f"{100 * (share or 0):.4f}"


def _format_rate(estimate: Estimate) -> str:
    return (
        "n/a"
        if estimate.value is None
        else f"{format_percent(estimate.value)} ({estimate.format_interval().removesuffix('%')})"
    )


def _format_ratio(estimate: Estimate) -> str:
    value = "undefined" if estimate.value is None else f"{estimate.value:,.2f}"
    return value if estimate.low is None else f"{value} ({estimate.format_interval(format_number)})"
