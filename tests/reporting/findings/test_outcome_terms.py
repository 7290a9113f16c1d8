import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import audit_counts

import faircatch
from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS

FIXTURES = Path(__file__).parents[2] / "fixtures"
COUNTS = {"a": (10, 90, 5, 500), "b": (90, 10, 5, 500)}
OPTIONS = {"label": "y", "groups": ["g"], "outcome": "default"}
# A finding code, the flag's value, and the regulation caveat, which is about fraud whatever the label is.
FIXED_REFERENCES = re.compile(r"uneven-fraud-rate|too-few-frauds|--unlabelled legitimate|excepts fraud detection")
DEFAULT_TERM = re.compile(r"\b(?:frauds?|legitimate)\b.{0,80}", re.IGNORECASE)


@pytest.fixture(scope="module")
def rows():
    """Return rows whose score `old` misses group b, and also misses group a in the last 30 days."""
    rng = np.random.default_rng(0)
    row_count = 8_000
    group = rng.choice(["a", "b"], row_count)
    label = rng.random(row_count) < np.where(group == "a", 0.3, 0.08)
    day = rng.integers(0, 180, row_count)
    signal = rng.normal(size=row_count) + 3 * label
    degraded = signal - 2.5 * label * ((group == "b") | (day >= 150))
    return pd.DataFrame(
        {
            "g": group,
            "y": label,
            "time": pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D"),
            "amount": rng.lognormal(4, 1, row_count).round(),
            "customer": rng.integers(0, 3_000, row_count),
            "x": degraded,
            "proxy": (group == "b") + rng.normal(0, 0.2, row_count),
            "old": 1 / (1 + np.exp(2 - degraded)),
            "new": 1 / (1 + np.exp(2 - signal)),
        }
    )


def iterate_strings(value):
    """Yield the strings in the JSON `value`, without its field names."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_strings(item)


def render_outputs(result):
    """Return the text of every output of `result`, by format."""
    return {
        "json": "\n".join(iterate_strings(result.to_dict())),
        "html": html.unescape(re.sub("<style>.*?</style>", "", result.to_html(), flags=re.DOTALL)),
        "terminal": " ".join(str(result).split()),
        "details": " ".join(result.details().split()),
        "markdown": result.to_markdown(),
        "junit": result.to_junit(),
    }


ALL_GATES = {"limits": {"gates": list(CHECKS)}}
RUNS = {
    "proxies": lambda rows: faircatch.detect_proxies(rows, **OPTIONS, legit_weight=2),
    "features": lambda rows: faircatch.audit_features(rows.assign(leak=rows.y), **OPTIONS),
    "trained": lambda rows: faircatch.audit(rows[["g", "y", "x", "proxy"]], **OPTIONS),
    "all gates": lambda rows: faircatch.audit(
        rows, **OPTIONS, spec=ALL_GATES, score="old", amount="amount", entity="customer", time="time", remedies=False
    ),
    "pass": lambda _: audit_counts({"a": (900, 100, 900, 9_000), "b": (900, 100, 900, 9_000)}, outcome="default"),
    "inconclusive": lambda _: audit_counts({"a": (6, 3, 2, 90), "b": (5, 4, 3, 90)}, outcome="default"),
    "one class in a group": lambda _: audit_counts({"a": (60, 30, 0, 0), "b": (0, 0, 9, 900)}, outcome="default"),
    "unlabelled": lambda rows: faircatch.audit(
        rows[["g", "new"]].assign(y=rows.y.astype(float).where(rows.y)), **OPTIONS, score="new", unlabelled="legitimate"
    ),
    "compare": lambda rows: faircatch.compare(rows, **OPTIONS, score=["old", "new"]),
    "compare worse": lambda rows: faircatch.compare(rows, **OPTIONS, score=["new", "old"]),
    "monitor": lambda rows: faircatch.monitor(rows, **OPTIONS, score="old", time="time", since="2025-05-05"),
}


@pytest.mark.parametrize("run", RUNS)
def test_outcome_replaces_default_terms_in_every_output(rows, run):
    for name, text in render_outputs(RUNS[run](rows)).items():
        # The spec is echoed, with the value of `unlabelled`.
        text = re.sub('"unlabelled": "legitimate"|^legitimate$', "", text, flags=re.MULTILINE)
        assert not DEFAULT_TERM.findall(FIXED_REFERENCES.sub("", text)), name


def test_outcome_replaces_default_terms_in_spec_draft(rows):
    assert not DEFAULT_TERM.findall(faircatch.draft_spec(rows, **OPTIONS))


def test_outcome_leaves_user_names_unchanged(rows):
    renamed = rows[["g", "y"]].replace({"g": {"b": "Fraud"}}).assign(**{"fraud score": rows.old, "{frauds}": rows.y})
    outputs = render_outputs(faircatch.audit(renamed, **OPTIONS, score="fraud score", remedies=False))
    for name in ("json", "html", "terminal", "details", "markdown"):
        assert "fraud score" in outputs[name]
        assert "of defaults where g is Fraud" in outputs[name]
    assert "{frauds}" in outputs["html"]
    assert not any("default score" in text for text in outputs.values())


def test_outcome_is_escaped_and_is_not_a_template():
    result = audit_counts(COUNTS, outcome="<late> {0} delivery")
    assert result.summary.headline.startswith("The model catches 10% of <late> {0} deliveries where g is a")
    assert "<late>" not in result.to_html() + result.to_markdown() + result.to_junit()


def test_regulation_caveats_do_not_depend_on_outcome():
    assert audit_counts(COUNTS, outcome="default").regulation.caveats == audit_counts(COUNTS).regulation.caveats


@pytest.mark.parametrize(
    ("outcome", "plural"), [("claim", "claims"), ("loss", "losses"), ("injury", "injuries"), ("delay", "delays")]
)
def test_format_count_uses_singular_only_for_one(outcome, plural):
    terms = OutcomeTerms.from_outcome(outcome)
    assert [terms.format_count(count) for count in (0, 1, 1_200)] == [f"0 {plural}", f"1 {outcome}", f"1,200 {plural}"]


def test_stored_result_without_data_outcome_takes_it_from_spec(tmp_path):
    stored = json.loads((FIXTURES / "result-v2" / "audit.json").read_text(encoding="utf-8"))
    stored["provenance"]["spec"]["data"]["outcome"] = "default"
    (tmp_path / "result.json").write_text(json.dumps(stored), encoding="utf-8")
    assert "Fairness audit of a default model" in faircatch.load_result(tmp_path).to_html()
