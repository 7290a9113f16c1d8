import numpy as np
import pyarrow as pa
import pytest
from planted import get_finding_codes
from pytest import approx

import faircatch


def build_table(*cells):
    """Return a table built from `cells`, each a tuple of (group, stratum, fraud count, row count)."""
    rows = [
        {"g": group, "k": stratum, "y": int(index < fraud_count)}
        for group, stratum, fraud_count, row_count in cells
        for index in range(row_count)
    ]
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize("weight", [1, 3])
def test_simpsons_paradox_is_reported_as_reversal(weight):
    rows = build_table(("a", "x", 10, 1_000), ("a", "z", 400, 4_000), ("b", "x", 80, 4_000), ("b", "z", 160, 800))
    result = faircatch.detect_proxies(rows, label="y", groups=["g"], within="k", legit_weight=weight)
    (comparison,) = result.proxies["g"].within.comparisons
    assert (comparison.group, comparison.reference, comparison.reversal) == ("b", "a", True)
    assert comparison.crude_ratio.high < 1 < comparison.adjusted_ratio.low
    assert comparison.adjusted_ratio.value == approx(2, abs=1e-9 if weight == 1 else 0.2)
    assert ("reversal-within-strata", "g") in get_finding_codes(result)


def test_gap_absent_within_strata_is_not_reversal():
    rows = build_table(("a", "x", 10, 1_000), ("a", "z", 400, 4_000), ("b", "x", 41, 4_000), ("b", "z", 81, 800))
    (comparison,) = faircatch.detect_proxies(rows, label="y", groups=["g"], within="k").proxies["g"].within.comparisons
    assert (comparison.crude_ratio.high < 1, comparison.reversal) == (True, False)


@pytest.mark.parametrize(("fraud_count", "expected_groups"), [(0, ["rest"]), (70, [])])
def test_group_pooling_heterogeneous_values_is_reported(fraud_count, expected_groups):
    rows = build_table(("a", "x", 50, 1_000), ("a", "y", 100, 1_000), ("a", "z", fraud_count, 1_000))
    spec = {"groups": {"kind": {"column": "k", "values": {"x": ["x"]}, "otherwise": "rest"}}}
    assert [
        group.group for group in faircatch.detect_proxies(rows, label="y", spec=spec).proxies["kind"].pooled
    ] == expected_groups


def test_duplicate_entity_rows_do_not_make_difference_significant():
    rows = build_table(("a", "x", 20, 200), ("b", "x", 28, 200)).append_column("entity_id", pa.array(range(400)))
    duplicated = rows.take(np.repeat(np.arange(400), 10))
    unclustered, clustered = (
        faircatch.detect_proxies(duplicated, label="y", groups=["g"], spec={"data": data}).proxies["g"]
        for data in ({}, {"entity": "entity_id"})
    )
    assert (unclustered.significant, clustered.significant) == (True, False)
    assert unclustered.rate_ratio.low > 1 > clustered.rate_ratio.low


def test_weighted_paysim_sample_reproduces_population_statistics(paysim_audit):
    balance = paysim_audit.proxies["balance_group"]
    assert [group.frauds for group in balance.groups] == [41, 1_022, 7_150]
    assert (balance.cramers_v, balance.cramers_v_ceiling) == approx((0.0406, 0.0513), abs=5e-4)
    assert balance.rate_ratio.low < 169.49 < balance.rate_ratio.high
    (pooled,) = paysim_audit.proxies["tx_type_group"].pooled
    assert (pooled.group, pooled.values[0].value, pooled.values[0].frauds) == ("OTHER", "TRANSFER", 4_097)
