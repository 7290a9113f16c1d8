"""The summary and findings must be consistent with the computed result, on randomly generated audits."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from planted import audit_counts
from tables import FIXTURES

import faircatch
from faircatch.schema.deciding_check import find_document_contrast

NUMBER_PATTERN = r"(?<![\w.])\d[\d,]*(?:\.\d+)?"


def run_random_audit(seed):
    """Return an audit of a table whose size, groups, signal strength and model type are drawn from `seed`."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([150, 1_500, 12_000]))
    group_count = int(rng.integers(2, 7))
    group_codes = rng.choice(group_count, row_count, p=rng.dirichlet(np.full(group_count, 1.5)))
    labels = rng.random(row_count) < rng.uniform(0.03, 0.3, group_count)[group_codes]
    strength = rng.choice([0, 2, 3]) + rng.choice([0, 1]) * rng.uniform(-1, 1, group_count)[group_codes]
    signal = rng.normal(size=row_count) + labels * strength
    table = pd.DataFrame(
        {"g": np.array(list("abcdef"))[group_codes], "y": labels, "x": signal, "w": rng.normal(size=row_count)}
    )
    table["paid"] = rng.lognormal(4, 1, row_count).round(2)
    options = [{"score": "x"}, {"score": "x", "legit_weight": 8}, {"decision": "d"}, {}][seed % 4]
    table = table.assign(d=signal > 1.2) if "decision" in options else table
    return faircatch.audit(table, label="y", groups=["g"], amount="paid", **options)


@pytest.fixture(scope="module", params=range(20))
def result(request):
    return run_random_audit(request.param)


def iterate_sentences(result):
    """Yield every sentence in the summary and findings of `result`."""
    summary = result.summary
    yield from filter(None, [summary.headline, summary.certainty, summary.reason, *summary.also, *summary.next_steps])
    yield from (text for finding in result.findings for text in (finding.message, finding.action))


def iterate_numbers(value):
    """Yield the absolute numbers in the JSON `value`, and counts derived from them, skipping summary and findings."""
    if isinstance(value, dict):
        counts = [value[key] for key in ("tp", "fn", "fp", "tn") if key in value]
        yield from [sum(counts[:2]), sum(counts[2:])] if counts else ()
        yield from [value["frauds"] - value["errors"], value["rows"] - value["frauds"]] if "errors" in value else ()
        value = [item for key, item in value.items() if key not in ("summary", "findings")]
    if isinstance(value, list):
        yield from (number for item in value for number in iterate_numbers(item))
    elif isinstance(value, str):
        yield from (float(item.replace(",", "")) for item in re.findall(NUMBER_PATTERN, value))
    elif value is not None:
        yield abs(value)


def test_numbers_in_messages_match_result_values(result):
    result_numbers = np.array(list(iterate_numbers(result.to_dict())), float)
    for sentence in iterate_sentences(result):
        for number_text in re.findall(
            NUMBER_PATTERN, re.sub(r"\d+ (more|other) (blind|finding|change)\w*|and \d+ more", "", sentence)
        ):
            number = float(number_text.replace(",", ""))
            rounding_tolerance = 0.5001 * 10.0 ** -len(number_text.partition(".")[2])
            assert (
                np.minimum(abs(result_numbers - number), abs(100 * result_numbers - number)) <= rounding_tolerance
            ).any(), (number_text, sentence)


def test_findings_match_verdict_and_request_feasible_sample_sizes(result):
    codes = {finding.code for finding in result.findings}
    text = " ".join(iterate_sentences(result))
    assert bool(codes & {"recall-gap", "false-alarm-gap"}) == (result.verdict == "fail")
    assert not (result.verdict == "pass" and (codes & {"unsettled-check", "degenerate-policy"} or result.remedies))
    assert not ({"remedy-helps", "no-remedy-helps"} <= codes or re.search("verify|test split", text))
    requested_counts = {int(count.replace(",", "")) for count in re.findall(r"about ([\d,]+) more frauds", text)}
    assert len(requested_counts) <= 1 and all(count <= 10 * result.data.frauds for count in requested_counts)
    assert all(
        int(count.replace(",", "")) <= 10 * result.data.rows for count in re.findall(r"([\d,]+) more legit", text)
    )
    assert ("higher score" if result.model.origin == "trained" else "never a feature") not in text + result.to_html()


def test_sections_report_same_worst_and_best_groups(result):
    contrast = find_document_contrast(result)
    if result.verdict == "fail":
        assert re.findall(r"g is (\w)", result.summary.headline) == [
            contrast.check.worst_group,
            contrast.check.best_group,
        ]
    check = result.fairness["g"].checks.recall_gap
    if explanation := (result.explanation or {}).get("g"):
        assert explanation.worst_group in (check.worst_group, None)
    assert all(remedy.worst_group == check.worst_group for remedy in result.remedies if remedy.measure == "recall")
    assert result.model.origin == "trained" or result.verdict != "fail" or "cannot tell why" in result.summary.reason


def test_links_resolve_and_every_finding_has_one_backlink(result):
    page = result.to_html()
    anchors = re.findall(r' id="([^"]+)"', page)
    links = re.findall(r'href="#([^"]+)"', page)
    assert len(anchors) == len(set(anchors)) and set(links) <= set(anchors)
    backlinks = re.findall(r"#finding-(\d+)", " ".join(re.findall(r"Evidence for finding.*", page)))
    assert sorted(map(int, backlinks)) == list(range(1, len(result.findings) + 1))


def test_terminal_output_starts_with_verdict_and_is_under_40_lines(result):
    lines = str(result).splitlines()
    assert len(lines) < 40 and lines[0].startswith(f"Verdict: {result.verdict.upper()}")
    assert len(result.details().splitlines()) > len(lines)
    assert ("Main findings" in lines) == any(re.match(r" +\d+\. (high|medium|low) ", line) for line in lines)


def test_junit_markdown_and_metrics_match_verdict(result):
    suite = ElementTree.fromstring(result.to_junit())[0]
    checks = result.fairness["g"].checks.get_computed()
    assert [case.get("name") for case in suite][: len(checks)] == list(checks)
    assert (suite.get("failures") != "0") == (result.verdict == "fail") == bool(result.metrics()["verdict.fail"])
    assert f"Verdict: {result.verdict}" in result.to_markdown()
    assert all(re.fullmatch(r"[\w.-]+", key) and np.isfinite(value) for key, value in result.metrics().items())


def test_markdown_and_junit_escape_group_names():
    names = ["<img src=x>|*a*\x01", "[x](http://e.test) @all\n# `b`"]
    result = audit_counts(dict(zip(names, [(10, 90, 5, 500), (90, 10, 5, 500)], strict=True)))
    assert not re.search(r"<img|(?<!\\)[\[`]|@all|http://|^# ", result.to_markdown(), re.M)
    assert "<img src=x>|*a*" in ElementTree.fromstring(result.to_junit()).find(".//failure").get("message")


def test_failed_check_does_not_select_tiny_group_as_worst():
    result = audit_counts({"few": (0, 2, 1, 300), "low": (100, 100, 9, 900), "high": (190, 10, 9, 900)})
    check = result.fairness["g"].checks.recall_gap
    assert (check.worst_group, check.best_group, check.value) == ("low", "high", pytest.approx(0.45))


def test_gap_near_limit_produces_no_data_request():
    summary = audit_counts({"a": (1_396, 604, 400, 9_000), "b": (1_600, 400, 400, 9_000)}).summary
    assert any("sits at the limit" in step for step in summary.next_steps)


def test_blind_spot_search_ignores_rule_equivalent_to_decision():
    rng = np.random.default_rng(0)
    fraud = rng.random(9_000) < 0.2
    risk = rng.normal(size=9_000) + 1.5 * fraud
    rows = pd.DataFrame({"g": np.arange(9_000) % 2, "y": fraud, "d": risk > 1, "points": risk, "band": np.ceil(risk)})
    assert not faircatch.audit(rows, label="y", groups=["g"], decision="d").blind_spots
    assert not faircatch.audit(rows.assign(s=fraud + risk / 99), label="y", groups=["g"], score="s").remedies


def test_column_titles_distinguish_weighted_from_unweighted():
    page = audit_counts({"a": (10, 90, 5, 500), "b": (90, 10, 5, 500)}, legit_weight=50).to_html()
    assert "Precision (weighted)" in page and "False alarms (as counted)" in page


def test_v1_result_renders_summary_page():
    result = faircatch.load_result(FIXTURES / "result-v1.json")
    assert "should be" in result.to_html().partition("</header>")[0] and result.to_markdown() and result.to_junit()


def test_paysim_gap_is_attributed_to_constant_feature(paysim_audit):
    # These two features are near duplicates, and which has the larger part depends on XGBoost's random numbers.
    gaps = paysim_audit.explanation["balance_group"].gap_by_feature
    main_features = sorted(gaps, key=gaps.get, reverse=True)[:2]
    assert set(main_features) == {"amount_to_orig_balance", "balance_diff_orig"}
    assert main_features[0] in paysim_audit.summary.reason
    assert "Low-Balance" in paysim_audit.summary.reason
