"""Automatic feature selection when the spec lists no features."""

import numpy as np
from loading import build_table, load_table

ROW_COUNT = 400


def test_identifier_columns_are_excluded():
    generator = np.random.default_rng(0)
    identifiers = {
        "PolicyNumber": np.arange(ROW_COUNT),
        "Unnamed: 0": np.arange(ROW_COUNT),
        "serial_in_disguise": generator.permutation(ROW_COUNT) + 5_000,
        "customer_id": generator.integers(0, 30, ROW_COUNT),
        "cc_num": generator.integers(0, 200, ROW_COUNT) + 4 * 10**15,
        "nameDest": [f"C{number}" for number in generator.integers(1_000, 1_100, ROW_COUNT)],
        "comment": [f"note {number}" for number in range(ROW_COUNT)],
    }
    loaded = load_table(build_table(amount=generator.random(ROW_COUNT), **identifiers))
    assert loaded.excluded == dict.fromkeys(identifiers, "identifier")


def test_quantity_columns_are_not_excluded_as_identifiers():
    generator = np.random.default_rng(0)
    names = ["amount", "income", "amount_per_transaction", "days_since_last_txn", "balance_sender", "price_index"]
    columns = {name: generator.integers(0, 1_000_000, ROW_COUNT) for name in [*names, "id_02", "months_at_address"]}
    columns |= {
        "amount_idr": generator.integers(2e7, 9e7, ROW_COUNT),
        "id_type": generator.choice(list("abc"), ROW_COUNT),
    }
    columns |= {"fee": [f"${value:.2f}" for value in generator.random(ROW_COUNT) * 900]}
    assert list(load_table(build_table(**columns)).features) == list(columns)


def test_dates_become_hour_and_weekday_and_text_is_encoded():
    loaded = load_table(build_table(at=["2025-03-31 14:00", "2025-04-06 00:00"], kind=["b", "A"], empty=["", ""]))
    date_features = {"at_hour": [14, 0], "at_weekday": [1, 7]}
    assert loaded.features == date_features | {"kind": [1, 0]}
    assert loaded.excluded == {"at": "replaced", "empty": "unusable"}


def test_role_and_grouping_columns_are_not_selected():
    rows = build_table(**{name: [1, 2] for name in ("a", "b", "c", "customer", "score", "excluded", "selected")})
    loaded = load_table(rows, groups=["a", "b+c"], entity="customer", score="score", exclude=["excluded"])
    assert list(loaded.features) == ["selected"]
