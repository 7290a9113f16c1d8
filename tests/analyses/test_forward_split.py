"""A trained model's pass must hold on rows that are later than its training rows."""

import pytest
from feature_designs import FORWARD_OPTIONS, generate_campaigns

import faircatch
from faircatch.analyses import forward_split

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("time_column", ["created_at", None])
def test_fraud_campaigns_block_pass(time_column):
    rows = generate_campaigns(0, row_count=12_000, campaign_share=0.3, is_by_merchant=True)
    result = faircatch.audit(rows, **FORWARD_OPTIONS | {"time": time_column})
    assert (result.verdict, result.fairness["g"].checks.recall_gap.obstacle) == ("inconclusive", "forward-split")
    assert "later rows, by created_at" in result.summary.headline
    assert "--split time" in result.summary.next_steps[0]


def test_fair_stationary_table_passes():
    assert (
        faircatch.audit(generate_campaigns(0, row_count=12_000, campaign_share=0), **FORWARD_OPTIONS).verdict == "pass"
    )


def test_forward_model_is_fitted_only_for_a_pass(monkeypatch):
    monkeypatch.delattr(forward_split, "build_forward_scenarios")
    assert faircatch.audit(generate_campaigns(0, row_count=1_000), **FORWARD_OPTIONS).verdict == "inconclusive"


def test_time_split_scores_a_later_category_as_missing():
    rows = generate_campaigns(0, row_count=6_000, campaign_share=0.8, campaign_days=10, is_by_merchant=True)
    first_group, _ = faircatch.audit(rows, split="time", **FORWARD_OPTIONS).fairness["g"].groups
    # Only the 20% of frauds outside campaigns can be detected, and random alerts add about 10% of the others.
    assert first_group.recall.value < 0.4
