import html
import json
import re
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

import faircatch
from faircatch.reporting.renderers import charts, scales
from faircatch.schema.base import Estimate

MARKUP_NAMES = ["<script>alert(1)</script>", "=1+1", "[red]x", "$a_$", '"><img src=x>', "{{ 7 * 7 }}"]
LONG_NAMES = [f"Metropolitan Assembly of the Upper Eastern District number {index}" for index in range(39)] + ["W" * 90]
FIND_OVERFLOW_SCRIPT = """() => [...document.querySelectorAll('main *:not(thead, thead *)')]
    .filter(element => {
        const box = element.getBoundingClientRect();
        const overflows = element.matches('th, td') && element.scrollWidth > element.clientWidth + 1;
        return overflows || box.left < -1 || box.right > document.documentElement.clientWidth + 1;
    })
    .map(element => element.outerHTML.slice(0, 120))"""


def audit_scores(groups, row_count, recall=0.8, **options):
    """Return an audit of `row_count` rows whose scores have `recall` and a 5% false-alarm rate in each of `groups`."""
    rng = np.random.default_rng(0)
    group_codes = np.arange(row_count) % len(groups)
    labels = rng.random(row_count) < 0.2
    flagged = rng.random(row_count) < np.where(labels, np.broadcast_to(recall, len(groups))[group_codes], 0.05)
    table = pa.table({"g": np.array(groups)[group_codes], "y": labels, "s": (flagged + rng.random(row_count)) / 2})
    return faircatch.audit(table, label="y", score="s", groups=["g"], **{"threshold": 0.5} | options)


def extract_text(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL))


def list_sections(result):
    return re.findall(r'<section id="(\w+)"', result.to_html())


@pytest.fixture(scope="module")
def results(simulated_audit):
    table = faircatch.simulate(5_000, fraud_rate=0.05)
    no_frauds = pa.table({"g": list("aabb") * 9, "y": [1, 0, 0, 0] * 9, "d": [1, 0, 0, 0] * 9})
    return {
        "trained": simulated_audit,
        "pass": audit_scores(["North", "South"], 80_000),
        "inconclusive": audit_scores(["North", "South"], 300),
        "long names": audit_scores(LONG_NAMES, 8_000, np.linspace(0.2, 0.95, 40)),
        "markup names": audit_scores(MARKUP_NAMES, 6_000, np.linspace(0.3, 0.9, 6)),
        "one group": audit_scores(["All"], 300),
        "no alerts": audit_scores(["North", "South"], 300, threshold=2),
        "no frauds in a group": faircatch.audit(no_frauds, label="y", decision="d", groups=["g"]),
        "proxies": faircatch.detect_proxies(table, within="type"),
        "features": faircatch.audit_features(table),
    }


@pytest.fixture(scope="module")
def browser(require):
    require(executable := shutil.which("chromium"), "install chromium to run the browser tests")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def test_report_header_contains_verdict_findings_and_next_steps(simulated_audit):
    header_text = extract_text(simulated_audit.to_html().partition("</header>")[0])
    summary = simulated_audit.summary
    assert "Verdict: fail" in header_text
    for sentence in [summary.headline, summary.about, *summary.next_steps]:
        assert sentence in header_text
    assert all(finding.message in header_text for finding in summary.key_findings)


def test_report_sections_depend_on_command(results):
    common_sections = ["regulation", "methods", "provenance", "glossary"]
    assert list_sections(results["proxies"]) == ["proxies", "risks", "quality", *common_sections]
    assert list_sections(results["features"]) == ["reveals", "risks", "quality", "register", *common_sections]
    assert len(list_sections(results["trained"])) == 16
    assert "strata of type" in results["proxies"].to_html()


def test_undefined_values_never_render_as_none_or_nan(results):
    for name, result in results.items():
        assert not re.search(r"\b(None|nan|null|inf)\b", extract_text(result.to_html())), name
    assert re.search(r"<span>b</span><div><p></p><span>n/a", results["no frauds in a group"].to_html())


def test_every_chart_has_alt_text_and_table(simulated_audit):
    exhibits = [
        exhibit for exhibit in simulated_audit.to_html().split('<div class="exhibits">')[1:] if "<figure" in exhibit
    ]
    assert len(exhibits) >= 8
    for exhibit in exhibits:
        assert exhibit.count("<figure") == len(re.findall(r'role="img" aria-label="[^"]{30,}"', exhibit))
        assert "<table>" in exhibit.rpartition("</figure>")[2]


def test_report_includes_simulation_notice_and_spec_notes(simulated_audit):
    not_simulated = replace(simulated_audit, provenance=replace(simulated_audit.provenance, simulated=False))
    assert "Simulated data." in simulated_audit.to_html().partition("<h1>")[0]
    assert "Simulated data." not in not_simulated.to_html()
    assert "A zero balance is not proof of poverty." in simulated_audit.to_html().partition('id="methods"')[2]


def test_report_loads_without_requests_errors_or_overflow(results, browser, tmp_path):
    page = browser.new_page()
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda error: errors.append(str(error)))
    for name in ("trained", "pass", "inconclusive", "long names", "markup names"):
        path = tmp_path / f"{name}.html"
        path.write_text(results[name].to_html(), encoding="utf-8")
        requests.clear()
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
        # 680 pixels is the printed width of A4.
        for media, width in (*(("screen", screen_width) for screen_width in (1280, 913, 768, 320)), ("print", 680)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == [], (name, width)
        assert (requests, errors) == ([path.as_uri()], [])
    assert page.locator("script, img").count() == 0
    assert set(page.locator("#outcomes figure").first.locator(".row > span").all_inner_texts()) >= set(MARKUP_NAMES)


def test_collapsed_section_expands_when_linked_or_printed(results, browser, tmp_path):
    (path := tmp_path / "report.html").write_text(results["trained"].to_html(), encoding="utf-8")
    page = browser.new_page()
    page.goto(path.as_uri())
    term = page.locator("#term-interval")
    card = page.locator("#card dl")
    assert not term.is_visible() and not card.is_visible()
    page.locator('a[href="#term-interval"]').first.click()
    assert term.is_visible() and not card.is_visible()
    page.emulate_media(media="print")
    assert card.is_visible()


def test_notebook_html_isolates_styles_in_sandboxed_iframe(results, browser):
    page = browser.new_page()
    page.set_content("<h1>Notebook</h1>" + results["markup names"]._repr_html_())
    assert page.locator("style, script, img").count() == 0
    assert page.locator("iframe").get_attribute("sandbox") == ""
    assert page.frame_locator("iframe").locator("h1").inner_text() == results["markup names"].summary.headline


def test_markup_in_group_names_is_escaped(results):
    page = results["markup names"].to_html()
    terminal = str(results["markup names"])
    assert "<script" not in page and "<img" not in page
    for name in MARKUP_NAMES:
        assert name in extract_text(page)
        assert name in re.sub(r"\s*\n\s*", "", terminal)


def test_outputs_contain_no_identifiers_or_row_amounts(simulated_audit):
    table = faircatch.simulate(60_000, plant=["recall-gap"], fraud_rate=0.02)
    output_tokens = set(re.findall(r"[\w.]+", (simulated_audit.to_html() + simulated_audit.to_json()).replace(",", "")))
    assert not output_tokens & {*table["nameOrig"].to_pylist(), *table["nameDest"].to_pylist()}
    amounts = {f"{amount:.2f}" for amount in table["amount"].to_pylist() if amount > 10_000}
    assert len(output_tokens & amounts) <= 1  # A group's missed amount may equal that of a single fraud.


def test_output_size_is_independent_of_row_count():
    small, large = (audit_scores(["North", "South"], rows, [0.4, 0.9]) for rows in (1_000, 300_000))
    assert len(large.to_html()) == pytest.approx(len(small.to_html()), rel=0.1)
    assert len(large.to_json()) == pytest.approx(len(small.to_json()), rel=0.1)


def test_largest_report_is_under_one_megabyte_and_includes_worst_group(simulated_audit):
    names = [f"{'A long name ' * 8}{index}" for index in range(1_000)]
    recall = np.where(np.arange(1_000) == 617, 0.0, 0.95)
    many_groups_result = audit_scores(names, 100_000, recall, remedies=False)
    assert names[617] in many_groups_result.to_html().partition('id="outcomes"')[2].partition("</figure>")[0]
    assert "960 more are in result.json" in many_groups_result.to_html()

    features = simulated_audit.features
    groupings = [f"{'grouping ' * 6}{index}" for index in range(30)]

    def replicate_by_grouping(section):
        return dict.fromkeys(groupings, next(iter(section.values())))

    largest_result = replace(
        many_groups_result,
        **{
            name: replicate_by_grouping(getattr(many_groups_result, name))
            for name in ("proxies", "fairness", "calibration")
        },
        operating_points=[
            replace(point, gaps=replicate_by_grouping(point.gaps)) for point in many_groups_result.operating_points
        ],
        explanation=replicate_by_grouping(simulated_audit.explanation),
        features=replace(
            features,
            used=[replace(features.used[10], name=f"{'feature_' * 8}{index}") for index in range(2_000)],
            together=replicate_by_grouping(features.together),
        ),
        findings=many_groups_result.findings * 2_000,
    )
    assert len(largest_result.to_html().encode()) < 1_000_000


def test_report_is_deterministic(results):
    rerendered = audit_scores(["North", "South"], 300).to_html()
    assert rerendered == results["inconclusive"].to_html()
    assert rerendered.count(datetime.now(UTC).date().isoformat()) == 1


def test_report_command_renders_identical_html_from_result_json(results, cli, tmp_path):
    for name, result in results.items():
        (tmp_path / "result.json").write_text(result.to_json(), encoding="utf-8")
        assert cli("report", tmp_path / "result.json").code == 0
        assert (tmp_path / "report.html").read_text(encoding="utf-8") == result.to_html(), name


def test_recorded_spec_reproduces_result(results):
    original = json.loads(results["proxies"].to_json())
    table = faircatch.simulate(5_000, fraud_rate=0.05)
    rerun = faircatch.detect_proxies(table, spec=original["provenance"]["spec"], **original["provenance"]["options"])
    assert rerun.to_dict()["proxies"] == original["proxies"]


def test_rate_scale_is_logarithmic_from_ratio_of_100():
    assert not scales.build_rate_scale([0.001, 0.09], []).is_log
    scale = scales.build_rate_scale([0.0, 0.0001, 0.01], [])
    assert [scale.to_position(rate) for rate in (0.0, 0.0001, 0.001, 0.01)] == [0, 0, 50, 100]


def test_marker_positions_match_values():
    chart = charts.build_dot_chart("Recall", [("a", [Estimate(0.5, 0.25, 1.0)])], limit_line=(0.9, "limit"))
    assert chart.rows[0][1] == [charts.Marker("50%", is_hollow=False, span=(25, 75), dot_position=50)]
    assert chart.limit_line == (90, "limit")
    assert [text for _, text in chart.ticks] == ["0%", "25%", "50%", "75%", "100%"]
    assert [marks[0].span for _, marks in charts.build_bar_chart("Gap", [("a", [-1]), ("b", [3])]).rows] == [
        (0, 25),
        (25, 75),
    ]


def test_report_explains_pass_on_negligible_false_alarm_gap():
    rows = np.arange(400_000)
    table = pa.table({"g": np.where(rows % 2, "a", "b"), "y": rows < 1_000, "d": rows < 1_001})
    result = faircatch.audit(table, label="y", decision="d", groups=["g"])
    check = result.fairness["g"].checks.false_alarm_ratio
    assert (check.value, check.verdict) == (0, "pass")
    assert "under 1 in 10,000 apart" in result.to_html()
