"""Joining other tables with --join and --on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import faircatch

OPTIONS = {"label": "y", "groups": ["sex"], "remedies": False}


@pytest.fixture(scope="module")
def tables():
    generator = np.random.default_rng(0)
    keys = np.array([f"{index:04}" for index in range(300)] + ["7", "07"])
    customers = pd.DataFrame(
        {"customer": keys, "sex": generator.choice(["F", "M"], 302), "risk": generator.normal(size=302)}
    )
    rows = pd.DataFrame({"customer": generator.choice(keys, 6_000), "x": generator.normal(size=6_000)})
    return rows.assign(y=(rows.x + generator.normal(size=6_000) > 2).astype(int)), customers[10:]


def test_join_matches_result_on_premerged_table(tables, cli, tmp_path):
    rows, customers = tables
    rows.to_csv(tmp_path / "rows.csv", index=False)
    customers.rename(columns={"customer": "id"}).to_csv(tmp_path / "people.csv", index=False)
    flags = ["--join", tmp_path / "people.csv", "--on", "customer=id", "--label", "y", "--group", "sex", "--json"]
    actual = cli("audit", tmp_path / "rows.csv", *flags, "--no-remedies", "--out", tmp_path / "out").json
    expected = faircatch.audit(rows.merge(customers, how="left"), **OPTIONS).to_dict()
    assert (actual["fairness"], actual["model"]) == (expected["fairness"], expected["model"])
    unmatched_count = (~rows.customer.isin(customers.customer)).sum()
    assert f"{unmatched_count} of 6,000 rows have no match" in str(actual["data"]["notes"])
    assert "people.csv" in str(actual["provenance"]["inputs"])
    assert cli("proxies", tmp_path / "rows.csv", *flags).json["proxies"] == expected["proxies"]


def test_join_preserves_row_order_for_scoring_and_external_models(tables, tmp_path):
    rows, customers = tables
    merged = rows.merge(customers, how="left")
    join_options = {"join": customers, "on": "customer"}
    faircatch.audit(rows, out=tmp_path, **join_options, **OPTIONS)
    model = faircatch.load_model(tmp_path / "model")
    assert model.score(rows, **join_options).select(["x", "score"]) == model.score(merged).select(["x", "score"])
    external_model = LogisticRegression().fit(rows[["x"]], rows.y)
    actual = faircatch.audit(rows, model=external_model, **join_options, **OPTIONS)
    expected = faircatch.audit(merged, model=external_model, **OPTIONS)
    assert actual.fairness == expected.fairness


def test_numeric_keys_match_text_keys_in_multiple_joins():
    rows = pd.DataFrame({"a": [1, 2, 3, 4], "b": [10.0, 20.0, None, 10.0], "y": [0, 1, 0, 1]})
    right_tables = [
        pd.DataFrame({"a": ["1", "2.0", "03", " 4"], "p": list("uuvv")}),
        pd.DataFrame({"b": [10, 20], "q": ["s", "t"]}),
    ]
    proxies = faircatch.detect_proxies(rows, label="y", groups=["p", "q"], join=right_tables, on=["a", "b"]).proxies
    assert {group.name: group.rows for group in proxies["p"].groups} == {"u": 2, "v": 1, "(missing)": 1}
    assert {group.name: group.rows for group in proxies["q"].groups} == {"s": 2, "t": 1, "(missing)": 1}


@pytest.mark.parametrize(
    ("transform_table", "on", "message"),
    [
        (lambda table: pd.concat([table, table[:2]]), "customer", '"customer" is repeated on 2 rows'),
        (lambda table: table.assign(customer="x" + table.customer), "customer", "No value of"),
        (lambda table: table, "client", 'No column "client".*--on OURS=THEIRS'),
        (lambda table: table, None, "needs its key"),
    ],
)
def test_invalid_join_is_rejected(tables, transform_table, on, message):
    with pytest.raises(faircatch.FaircatchError, match=message):
        faircatch.audit(tables[0], join=transform_table(tables[1]), on=on, **OPTIONS)


def test_missing_column_error_suggests_join(tables):
    with pytest.raises(faircatch.DataError, match="give --join and --on"):
        faircatch.audit(tables[0], **OPTIONS)
