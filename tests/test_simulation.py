import pytest
from planted import get_finding_codes
from pytest import approx

import faircatch
from faircatch.errors import SpecError
from faircatch.simulation import DISGUISED_SHARE, RETAINED_FRAUD_SHARE


def compute_zero_balance_ratios(plant):
    """Return the ratios, zero-balance senders to others, of the fraud rate and the mule-account rate under `plant`."""
    rows = faircatch.simulate(200_000, plant=plant, fraud_rate=0.1).to_pandas()
    is_zero_balance = rows.oldbalanceOrg == 0
    frauds = rows[rows.isFraud == 1]
    assert set(frauds.type) == {"CASH_OUT", "TRANSFER"}
    rates = rows.isFraud.groupby(is_zero_balance).mean(), (frauds.newbalanceDest < 10).groupby(is_zero_balance).mean()
    return [rate[True] / rate[False] for rate in rates]


@pytest.mark.parametrize(
    ("plant", "ratios"),
    [([], [1, 1]), (["starved-group"], [RETAINED_FRAUD_SHARE, 1]), (["recall-gap"], [1, 1 - DISGUISED_SHARE])],
)
def test_simulated_rows_have_planted_ratios(plant, ratios):
    assert compute_zero_balance_ratios(plant) == approx(ratios, rel=0.1)


def test_fraud_like_legitimate_rows_are_independent_of_group():
    rows = faircatch.simulate(1_000_000).to_pandas().query("isFraud == 0")
    resembles_fraud = rows.newbalanceDest < 10
    for group in (rows.type == "CASH_OUT", rows.oldbalanceOrg == 0):
        assert resembles_fraud[group].mean() == approx(resembles_fraud[~group].mean(), rel=0.2)


def test_audit_detects_planted_recall_gap(simulated_audit):
    check = simulated_audit.fairness["balance_group"].checks.recall_gap
    assert (check.verdict, check.worst_group) == ("fail", "Low-Balance")


@pytest.mark.parametrize("starved", [True, False])
def test_proxy_analysis_detects_planted_starved_group(starved):
    finding_codes = get_finding_codes(
        faircatch.detect_proxies(faircatch.simulate(150_000, plant=["starved-group"] * starved))
    )
    assert (("too-few-frauds", "balance_group") in finding_codes) == starved
    assert (("uneven-fraud-rate", "balance_group") in finding_codes) == starved


def test_audit_passes_without_planted_bias():
    result = faircatch.audit(faircatch.simulate(fraud_rate=0.03), remedies=False)
    assert {fairness.checks.recall_gap.verdict for fairness in result.fairness.values()} == {"pass"}
    assert not [finding for finding in result.findings if finding.severity == "high"]


def test_simulation_is_deterministic_per_seed():
    assert faircatch.simulate(500, seed=1) == faircatch.simulate(500, seed=1) != faircatch.simulate(500, seed=2)


@pytest.mark.parametrize("options", [{"plant": ["bias"]}, {"rows": 0}, {"fraud_rate": 1}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(SpecError):
        faircatch.simulate(**options)
