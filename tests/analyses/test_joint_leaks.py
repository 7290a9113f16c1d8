"""Columns that give the label away together are a leak. Columns that are merely informative are not."""

import pytest
from feature_designs import GOOD_MODELS, LEAKS, OPTIONS, generate_label_design

import faircatch


def find_joint_leak(rows):
    return list(faircatch.audit_features(rows, label="y", groups=["g"], threads=1).features.joint_leak)


@pytest.mark.parametrize("design", LEAKS)
def test_joint_leak_names_exactly_its_columns(design):
    rows, leaking_columns = generate_label_design(design, seed=0, row_count=3_000)
    assert find_joint_leak(rows) == leaking_columns


@pytest.mark.parametrize("design", GOOD_MODELS)
def test_good_model_is_not_a_leak(design):
    assert find_joint_leak(generate_label_design(design, seed=0, row_count=3_000)[0]) == []


@pytest.mark.slow
def test_leaking_null_pattern_blocks_pass_unless_its_features_are_listed():
    rows, _ = generate_label_design("null pattern", seed=1, row_count=8_000)
    options = OPTIONS | {"alert_rate": 0.5}
    result = faircatch.audit(rows, **options)
    assert result.verdict == "inconclusive"
    assert [finding.subject for finding in result.findings if finding.code == "label-leak"] == ["a and b"]
    assert "learnt from the combination of a and b" in result.summary.headline
    listed = faircatch.audit(rows, spec={"features": {"a": {}, "b": {}, "income": {}}}, **options)
    assert (listed.verdict, list(listed.features.joint_leak)) == ("pass", ["a", "b"])
