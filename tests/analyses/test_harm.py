"""Tests of amount-weighted metrics, per-entity metrics and the action levels of an ordered decision."""

import designs
import numpy as np
import pandas as pd
import pytest
from planted import get_finding_codes

import faircatch

OPTIONS = {"label": "y", "groups": ["g"], "decision": "d", "amount": "paid"}


def generate_payments(seed, customer_count=1_500):
    """Return rows with equal recall per group, where the false negatives of group 1 have 3 times the amount."""
    random = np.random.default_rng(seed)
    rows = designs.generate_customer_rows(random, customer_count, 0, 20)
    return rows.assign(paid=random.lognormal(4, 1, len(rows)) * np.where((rows.g == 1) & (rows.d == 0), 3, 1))


def assert_metrics_match_pandas(groups, rows):
    for group in groups:
        group_rows = rows[rows.g.astype(str) == group.name]
        frauds = group_rows[group_rows.y == 1]
        legitimate = group_rows[group_rows.y == 0]
        money_recall = frauds.paid[frauds.d == 1].sum() / frauds.paid.sum()
        assert group.money_recall.value == pytest.approx(money_recall, abs=0.005)
        assert group.victims_protected.value == pytest.approx(frauds.groupby("holder").d.max().mean())
        assert group.customers_disturbed.value == pytest.approx(legitimate.groupby("holder").d.max().mean())


def test_harm_metrics_match_pandas():
    result = faircatch.audit(generate_payments(0), **OPTIONS)
    assert_metrics_match_pandas(result.fairness["g"].groups, generate_payments(0))
    assert "Victims with a catch" in result.to_html() and "Fraud money caught" in result.details()


def test_audit_command_joins_cards_data_and_omits_identifiers(real_data, cli, tmp_path):
    rows = pd.read_parquet(real_data / "cards/transactions.parquet")
    customer_rows = pd.read_csv(real_data / "cards/customers.csv")
    flags = ["--join", real_data / "cards/customers.csv", "--on", "cc_num", "--label", "is_fraud", "--amount", "amt"]
    flags += ["--group", "gender", "--group", "dob", "--score", "amt", "--threshold", 300, "--no-remedies"]
    assert cli("audit", real_data / "cards/transactions.parquet", *flags, "--out", tmp_path).code == 0
    result = faircatch.load_result(tmp_path)
    rows = rows.merge(customer_rows).rename(columns={"gender": "g", "is_fraud": "y", "amt": "paid", "cc_num": "holder"})
    assert_metrics_match_pandas(result.fairness["gender"].groups, rows.assign(d=(rows.paid >= 300) * 1))
    assert len(result.fairness["dob"].groups) == 3
    output_text = (tmp_path / "report.html").read_text() + (tmp_path / "result.json").read_text()
    assert not [
        identifier
        for identifier in [*customer_rows.cc_num.astype(str), *customer_rows["last"]]
        if len(identifier) > 7 and identifier in output_text
    ]


def test_harm_checks_can_be_gates():
    rows = generate_payments(1)
    assert faircatch.audit(rows, **OPTIONS).verdict == "pass"
    gates = {"limits": {"gates": ["money_recall_gap", "victims_protected_gap", "customers_disturbed_ratio"]}}
    result = faircatch.audit(rows, spec=gates, **OPTIONS)
    checks = result.fairness["g"].checks
    assert (result.verdict, checks.money_recall_gap.worst_group, ("harm-gap", "g") in get_finding_codes(result)) == (
        "fail",
        "1",
        True,
    )
    assert (checks.victims_protected_gap.verdict, checks.customers_disturbed_ratio.verdict) == ("pass", "pass")
    assert "fraud money" in result.summary.headline and "fraud money" in result.to_html()
    with pytest.raises(faircatch.SpecError, match="--amount"):
        faircatch.audit(rows, spec=gates, **OPTIONS | {"amount": None})


def test_downsampled_rows_have_no_customers_disturbed_metric():
    group = faircatch.audit(generate_payments(2), legit_weight=5, **OPTIONS).fairness["g"].groups[0]
    assert (group.customers_disturbed, group.victims_protected is None) == (None, False)


def generate_ordered_decisions():
    """Return rows with equal alert rates per group, but a higher decline rate for legitimate rows of group 1."""
    random = np.random.default_rng(3)
    rows = designs.generate_decisions(random, random.integers(0, 2, 60_000), 0.8, 0.1)
    is_declined = random.random(len(rows)) < np.where(rows.y, 0.7, 0.1 + 0.3 * rows.g)
    return rows.assign(d=np.where(rows.d == 0, "approve", np.where(is_declined, "Decline", "review")))


def test_all_action_levels_are_evaluated(cli, tmp_path):
    rows = generate_ordered_decisions()
    options = OPTIONS | {"amount": None}
    result = faircatch.audit(rows, actions=["approve", "review", "decline"], out=tmp_path, **options)
    assert [(step.action, step.verdict) for step in result.steps] == [("review", "pass"), ("decline", "fail")]
    assert (result.verdict, "decline" in result.summary.headline) == ("fail", True)
    declines_only = faircatch.audit(rows, alert_value=["decline"], **options)
    assert result.steps[1].fairness["g"].groups == declines_only.fairness["g"].groups
    assert faircatch.load_result(tmp_path).steps == result.steps and "Each step" in result.to_html()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--label", "y", "--group", "g", "--decision", "d", "--fail-on", "fail", "--actions"]
    assert cli("audit", tmp_path / "rows.csv", *flags, "approve,review,decline").code == 1
    assert '"review"' in cli("audit", tmp_path / "rows.csv", *flags, "approve,decline").err


def test_action_level_without_labels_makes_verdict_inconclusive():
    rows = generate_ordered_decisions()
    rows = rows.assign(d=rows.d.where((rows.d != "Decline") | (rows.index < 2_000), "review"))
    partly_labelled = rows.assign(y=rows.y.where(rows.d != "Decline"))
    result = faircatch.audit(partly_labelled, actions=["approve", "review", "decline"], **OPTIONS | {"amount": None})
    assert (result.verdict, [step.action for step in result.steps]) == ("inconclusive", ["review", "decline"])
