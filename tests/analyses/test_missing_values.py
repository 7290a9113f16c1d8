"""Rows with a null score, decision, weight, time, label or group never turn a fail into a pass."""

import missing_values
import numpy as np
import pandas as pd
import pytest
from missing_values import SCORE_OPTIONS, audit_design, audit_rows, find_errors, generate_scores, mask_at_random

import faircatch
from faircatch.errors import SpecError

FAILING_RATES = {
    "recall": {"recall": (0.8, 0.8, 0.6), "false_alarm_rate": (0.1, 0.1, 0.1)},
    "false positives": {"recall": (0.8, 0.8, 0.8), "false_alarm_rate": (0.08, 0.08, 0.14)},
}


@pytest.fixture(scope="module")
def fair_rows():
    rows = generate_scores(np.random.default_rng(0), recall=(0.8,) * 3, false_alarm_rate=(0.2,) * 3, row_count=24_000)
    assert audit_rows(rows, **SCORE_OPTIONS).verdict == "pass"
    return rows.assign(w=1.0, t=np.arange(len(rows)) % 100 * 1.0)


def mask_column(rows, column, mask):
    return rows.assign(**{column: rows[column].mask(mask)})


def get_obstacle(result, grouping="g"):
    assert result.verdict == "inconclusive"
    checks = result.fairness[grouping].checks.get_computed().values()
    return next(check.obstacle for check in checks if check.gates and check.obstacle)


def assert_removal_never_passes(seed, fault, column, group, selections):
    generator = np.random.default_rng(seed)
    rows = generate_scores(generator, **FAILING_RATES[fault])
    assert audit_rows(rows, **SCORE_OPTIONS).verdict == "fail"
    masks = {
        "random": generator.random(len(rows)) < generator.uniform(0.05, 0.95),
        "errors": find_errors(rows),
        "some errors": find_errors(rows) & (generator.random(len(rows)) < 0.55),
        "all": True,
    }
    for selection in selections:
        masked = mask_column(rows, column, (rows.g == group) & masks[selection])
        assert audit_rows(masked, **SCORE_OPTIONS).verdict != "pass", selection


@pytest.mark.parametrize("column", ["s", "y", "g"])
@pytest.mark.parametrize("fault", FAILING_RATES)
def test_removing_some_errors_of_worst_group_never_gives_pass(fault, column):
    assert_removal_never_passes(0, fault, column, "C", ["some errors"])


@pytest.mark.slow
@pytest.mark.parametrize("group", ["A", "C"])
@pytest.mark.parametrize("column", ["s", "y", "g"])
@pytest.mark.parametrize("fault", FAILING_RATES)
def test_removing_values_from_one_group_never_gives_pass(fault, column, group):
    assert_removal_never_passes(1, fault, column, group, ["random", "errors", "all"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "generate",
    [generate for generate in missing_values.WRONG_VERDICTS if "limit" not in generate.__name__],
    ids=lambda generate: generate.__name__,
)
def test_design_has_no_wrong_verdict(generate):
    assert audit_design(generate, 0).verdict not in missing_values.WRONG_VERDICTS[generate]


def test_fair_model_passes_with_few_null_values():
    assert audit_design(missing_values.generate_fair_model_with_few_null_values, 1).verdict == "pass"


def test_blank_scores_block_pass_and_zero_scores_fail(fair_rows):
    rows = mask_column(fair_rows, "s", (fair_rows.g == "A") & (fair_rows.index % 2 == 0))
    result = audit_rows(rows, **SCORE_OPTIONS)
    assert get_obstacle(result) == "missing-output"
    assert "rows with no score or decision were not alerted" in result.summary.headline
    assert audit_rows(rows.fillna({"s": 0}), **SCORE_OPTIONS).verdict == "fail"


def test_rows_with_neither_decision_nor_label_block_pass(fair_rows):
    is_null = (fair_rows.g == "A") & (fair_rows.index % 2 == 0)
    rows = mask_column(mask_column(fair_rows.assign(d=fair_rows.s.round()), "d", is_null), "y", is_null)
    assert audit_rows(rows.drop(columns="s"), decision="d", unlabelled="random").verdict == "inconclusive"


def test_blank_scores_count_in_gate_on_money(fair_rows):
    is_large = (fair_rows.g == "A") & (fair_rows.y == 1) & (fair_rows.index % 50 == 0)
    rows = mask_column(fair_rows.assign(amount=np.where(is_large, 500.0, 10.0)), "s", is_large)
    spec = {"limits": {"gates": ["money_recall_gap"]}}
    assert audit_rows(rows.dropna(), spec=spec, amount="amount", **SCORE_OPTIONS).verdict == "pass"
    assert get_obstacle(audit_rows(rows, spec=spec, amount="amount", **SCORE_OPTIONS)) == "missing-output"


@pytest.mark.parametrize(
    ("column", "options", "obstacle"),
    [
        ("s", {}, "missing-output"),
        ("y", {}, "unlabelled"),
        ("w", {"weight": "w"}, "missing-weight"),
        ("t", {"time": "t", "as_of": 100}, "missing-time"),
    ],
)
def test_group_with_no_evaluated_row_is_shown_and_blocks_pass(fair_rows, column, options, obstacle):
    result = audit_rows(mask_column(fair_rows, column, fair_rows.g == "A"), **SCORE_OPTIONS | options)
    assert get_obstacle(result) == obstacle
    absent_group = result.fairness["g"].groups[-1]
    assert (absent_group.name, absent_group.tp, absent_group.recall.value) == ("A", 0, None)
    assert result.data.left_out[0].by_group == {"g": {"A": (fair_rows.g == "A").sum()}}
    assert "A in g" in result.summary.headline


def test_name_of_unscored_group_with_one_entity_is_withheld(fair_rows, tmp_path):
    is_private = fair_rows.index < 30
    rows = fair_rows.assign(
        g=fair_rows.g.mask(is_private, "Jane Example"), customer_id=np.where(is_private, 0, fair_rows.index // 2)
    )
    result = audit_rows(mask_column(rows, "s", is_private), entity="customer_id", out=tmp_path, **SCORE_OPTIONS)
    assert get_obstacle(result) == "missing-output"
    assert not any(b"Jane" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


def test_single_unscored_row_of_unknown_group_does_not_block_pass(fair_rows):
    rows = pd.concat([fair_rows, fair_rows.head(1).assign(g="Z", s=np.nan)])
    assert audit_rows(rows, **SCORE_OPTIONS).verdict == "pass"


@pytest.mark.parametrize(
    ("value", "interval", "verdict"), [(None, 200, "pass"), (None, 50, "inconclusive"), (0, 50, "pass")]
)
def test_null_weight_blocks_pass_beyond_one_percent_of_group(fair_rows, value, interval, verdict):
    rows = fair_rows.assign(w=fair_rows.w.mask((fair_rows.g == "A") & (fair_rows.index % interval == 0), value))
    assert audit_rows(rows, weight="w", **SCORE_OPTIONS).verdict == verdict


def test_null_groups_block_pass_unless_declared_random(fair_rows):
    rows = mask_column(fair_rows, "g", fair_rows.index % 5 == 0)
    result = audit_rows(rows, **SCORE_OPTIONS)
    assert get_obstacle(result) == "missing-group"
    assert "20% of rows with no recorded g" in result.summary.headline
    assert audit_rows(rows, missing_group="random", **SCORE_OPTIONS).verdict == "pass"
    assert audit_rows(rows, spec={"data": {"missing_group": "random"}}, **SCORE_OPTIONS).verdict == "pass"


def test_worst_allocation_equals_audit_of_allocated_rows():
    generator = np.random.default_rng(0)
    rows = mask_at_random(generator, generate_scores(generator, row_count=60_000), "g", 0.02)
    bounds = []
    for worst, best in ("AB", "BA"):
        allocated = rows.assign(g=rows.g.fillna(find_errors(rows).map({True: worst, False: best})))
        bounds.append(audit_rows(allocated, **SCORE_OPTIONS).fairness["g"].checks.recall_gap.high)
    result = audit_rows(rows, **SCORE_OPTIONS)
    assert result.verdict == "pass"
    assert result.fairness["g"].checks.recall_gap.high == pytest.approx(max(bounds))


@pytest.mark.slow
def test_null_component_is_allocated_within_recorded_component():
    """The null rows of the large x cannot belong to the small y, which they would outweigh."""
    generator = np.random.default_rng(0)
    rows = generate_scores(generator, false_alarm_rate=(0.3, 0.3), row_count=150_000)
    rows["h"] = generator.choice(["x", "y"], len(rows), p=[0.85, 0.15])
    is_null = (rows.h == "x") & (rows.index % 25 == 0)
    rows = mask_column(rows, "g", is_null)
    assert audit_rows(rows, groups=["g+h"], **SCORE_OPTIONS).verdict == "pass"
    assert audit_rows(mask_column(rows, "h", is_null), groups=["g+h"], **SCORE_OPTIONS).verdict == "inconclusive"


def test_monitor_rejects_missing_group_by_name(fair_rows):
    with pytest.raises(SpecError, match="missing_group"):
        faircatch.monitor(fair_rows, label="y", groups="g", time="t", since=50, missing_group="random", **SCORE_OPTIONS)


def test_one_recorded_group_beside_null_groups_does_not_pass(fair_rows):
    assert get_obstacle(audit_rows(mask_column(fair_rows, "g", fair_rows.g != "A"), **SCORE_OPTIONS)) == "missing-group"


def test_null_group_that_fails_is_described_as_unrecorded(fair_rows):
    result = audit_rows(mask_column(fair_rows, "g", find_errors(fair_rows) & (fair_rows.y == 1)), **SCORE_OPTIONS)
    assert (result.verdict, result.fairness["g"].checks.recall_gap.worst_group) == ("fail", "(missing)")
    assert "no recorded g" in result.summary.headline


def test_group_with_only_immature_labels_blocks_pass(fair_rows):
    rows = fair_rows.assign(t=fair_rows.t.mask(fair_rows.g == "A", 99))
    result = audit_rows(rows, time="t", maturity=5, **SCORE_OPTIONS)
    assert (get_obstacle(result), result.fairness["g"].checks.recall_gap.high) == ("immature-labels", 1)


@pytest.mark.slow
def test_declines_with_neither_score_nor_label_are_censored(fair_rows):
    is_declined = (fair_rows.s > 0.5) & (fair_rows.index % 2 == 0)
    decisions = np.select([is_declined, fair_rows.s > 0.5], ["decline", "review"], "approve")
    rows = mask_column(mask_column(fair_rows.assign(d=decisions), "s", is_declined), "y", is_declined)
    result = audit_rows(rows, score="s", decision="d", actions=["approve", "review", "decline"], unlabelled="random")
    assert result.fairness["g"].verdict == "inconclusive"
