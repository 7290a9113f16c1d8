"""No output other than the scored rows contains a value that identifies a row or a person."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost
from tables import FIXTURES, ROLES, ROW_COUNT, WORDS, add_risk_score, generate_payments

import faircatch

CANARY = "zqx"


def read_all_outputs(result, output_directory):
    """Save `result` to `output_directory`, and return its text and that of every file there, in lower case."""
    result.save(output_directory)
    return " ".join([str(result), *(path.read_text() for path in output_directory.rglob("*.*"))]).lower()


def build_canary_table(generator):
    """Return a table whose private values contain CANARY, and a numeric text column with rare canaries.

    Most of the private values predict fraud, so that every analysis selects them.
    """
    row_count = int(generator.integers(600, 3_000))
    person_count = int(generator.integers(25, 200))
    person_indices = generator.integers(0, person_count, row_count)
    is_fraud = generator.random(row_count) < np.where(person_indices < person_count / 5, 0.6, 0.1)

    def insert_canaries(base_values, share):
        canaries = [f"{CANARY}{generator.choice(WORDS)}{row_index}" for row_index in range(row_count)]
        return np.where(generator.random(row_count) < share, canaries, np.asarray(base_values, object))

    table = pd.DataFrame(
        {"y": is_fraud.astype(int), "g": generator.choice(["a", "b"], row_count), "x": generator.normal(is_fraud)}
    )
    columns = {
        "per_person": [f"{CANARY} {WORDS[person_index]}" for person_index in person_indices],
        "spelling_variants": [
            f"{CANARY}{WORDS[person_index]}".swapcase() if row_index % 3 else f" {CANARY}{WORDS[person_index]}"
            for row_index, person_index in enumerate(person_indices)
        ],
        "per_person_for_few": np.where(
            person_indices < 4, [f"{CANARY}{WORDS[person_index]}" for person_index in person_indices], "usual"
        ),
        "rare_canaries": insert_canaries(generator.choice(["web", "shop"], row_count), 0.005),
        "frequent_canaries": insert_canaries("ok", 0.3),
        "unique": [f"{CANARY}{row_index}@example.org" for row_index in range(row_count)],
    }
    # The outcome must not depend on a column's name or text format.
    for name, values in zip(
        generator.permutation(["type", "colour", "v1", "status", "channel", "kind"]), columns.values(), strict=True
    ):
        table[str(name)] = values
    table["pooled"] = np.where(
        person_indices % 2, [f"{CANARY}{person_index}" for person_index in person_indices], "plain"
    )
    table["risk"] = generator.random(row_count) + is_fraud * np.where(person_indices < person_count / 10, 0, 0.8)
    return table.assign(person=[f"{CANARY}-{person_index}" for person_index in person_indices]), insert_canaries(
        table.x.round(2).astype(str), 0.002
    )


@pytest.mark.parametrize("seed", range(4))
def test_canaries_appear_in_no_output(seed, tmp_path):
    table, mostly_numeric_column = build_canary_table(np.random.default_rng(seed))
    groups = {"g": {}, "pool": {"column": "pooled", "values": {"Plain": ["plain"]}, "otherwise": "Rest"}}
    spec = {"data": {"label": "y", "entity": "person"}, "groups": groups}
    unscored_table = table.drop(columns="risk")
    text_labels = table.y.map({1: "fraud", 0: "ok"}).mask(table.index == 0, CANARY)
    declared_spec = spec | {"features": {"type": {"categories": ["web"]}, "kind": {"categories": ["ok"]}}}
    results = {
        "trained": faircatch.audit(unscored_table, spec=spec, out=tmp_path / "trained"),
        "saved": faircatch.audit(
            unscored_table.assign(x=unscored_table.x + 0.001), model=tmp_path / "trained" / "model"
        ),
        "score_column": faircatch.audit(
            table.assign(n=mostly_numeric_column, y=text_labels), spec=spec, score="risk", positive="fraud"
        ),
        "features": faircatch.audit_features(
            unscored_table.drop(columns=["type", "kind"]).assign(type=table.pooled, kind=table.pooled),
            spec=declared_spec,
        ),
        "proxies": faircatch.detect_proxies(table, spec=spec, within="pooled"),
    }
    for name, result in results.items():
        assert CANARY not in read_all_outputs(result, tmp_path / name), name
    assert CANARY not in faircatch.draft_spec(table, label="y", entity="person").lower()
    model = faircatch.load_model(tmp_path / "trained" / "model")
    assert model.write_scores(unscored_table, tmp_path / "scored.csv").unseen == {}
    assert CANARY in (tmp_path / "scored.csv").read_text()


@pytest.fixture(scope="module")
def shop_rows():
    generator = np.random.default_rng(0)
    shop_indices = generator.integers(0, 120, ROW_COUNT)
    is_fraud = generator.random(ROW_COUNT) < np.where(shop_indices % 10 == 0, 0.7, 0.02)
    return generate_payments().assign(
        shop=[f"Café {WORDS[shop_index]}" for shop_index in shop_indices], is_fraud=is_fraud.astype(int)
    )


def test_saved_model_scores_hashed_categories_without_listing_them(shop_rows, tmp_path):
    result = faircatch.audit(shop_rows, **ROLES, remedies=False, out=tmp_path / "hashed")
    assert (result.features.encodings, result.features.categories_withheld) == ({}, {"shop": 120})
    assert "caf" not in read_all_outputs(result, tmp_path / "hashed")
    codebook = faircatch.load_model(tmp_path / "hashed" / "model").saved.training_schema.codebooks["shop"]
    codes = codebook.find_codes(shop_rows.shop.str.lower())
    assert sorted(codes.values()) == list(range(120))
    categories = sorted(set(shop_rows.shop), key=lambda shop: codes[shop.lower()])
    features = result.provenance.to_dict()["spec"]["features"] | {"shop": {"categories": categories}}
    declared_result = faircatch.audit(
        shop_rows, **ROLES, spec={"features": features}, remedies=False, out=tmp_path / "listed"
    )
    assert len(declared_result.features.encodings["shop"]) == 120

    new_rows = shop_rows.assign(
        shop=shop_rows.shop.str.upper().str.normalize("NFD").mask(shop_rows.index < 7, "Elsewhere")
    )
    hashed_model, listed_model = (faircatch.load_model(tmp_path / name / "model") for name in ("hashed", "listed"))
    assert hashed_model.score(new_rows) == listed_model.score(new_rows)
    assert hashed_model.write_scores(new_rows, tmp_path / "scored.csv").unseen == {"shop": 7}


def test_low_cardinality_categories_are_listed_except_rare_values():
    channel = ["web"] * 2_000 + ["Agent"] * 1_990 + ["agent"] * 7 + ["Kofi"] * 3
    result = faircatch.audit_features(generate_payments().assign(channel=channel), **ROLES)
    assert result.features.encodings == {"channel": {"Agent": 0, "web": 1}}
    assert [merged.value for merged in result.data.merged] == ["Agent"]
    paysim = faircatch.audit_features(faircatch.simulate(5_000, fraud_rate=0.05), label="isFraud")
    assert len(paysim.features.encodings["type"]) == 5


def test_categories_of_version_1_or_external_model_are_not_disclosed(shop_rows, tmp_path):
    x = shop_rows.assign(shop=shop_rows.shop.str.removeprefix("Café ").radd(CANARY).astype("category"))[
        ["amount", "shop"]
    ]
    booster = xgboost.train({}, xgboost.DMatrix(x, shop_rows.is_fraud, enable_categorical=True), 3)
    result = faircatch.audit(shop_rows.assign(shop=x.shop), model=booster, **ROLES)
    assert result.model.roc_auc > 0.8
    assert CANARY not in read_all_outputs(result, tmp_path)

    manifest_path = shutil.copytree(FIXTURES / "model-v1", tmp_path / "old") / "manifest.json"
    manifest_path.write_text(manifest_path.read_text().replace('"C"', f'"{CANARY}"'))
    rows = generate_payments().assign(
        x=0.5, z=1, kind="A", years=30, age=[20, 60] * (ROW_COUNT // 2), y=lambda rows: rows.is_fraud
    )
    assert CANARY not in faircatch.audit(rows, model=manifest_path.parent).to_json()


def test_individual_scores_times_and_numbers_are_not_disclosed():
    rows = add_risk_score(generate_payments())
    rows["day"] += pd.to_timedelta(np.arange(ROW_COUNT) % 59 + 3_601, "s")
    rows["phone"] = 233_200_000_101 + np.arange(ROW_COUNT) % 40
    rows["risk"] = rows.risk.clip(0.2, 0.8).mask(rows.phone % 100 < 12, 0.15).mask(rows.index == 0, 0.000123457)
    result = faircatch.audit(rows.rename(columns={"phone": "v"}), **ROLES, score="risk", time="day", threshold=0.3)
    assert [band.mean_score for band in result.calibration["region"] if band.rows == 1] == [None]
    assert (result.periods[0].start, result.periods[-1].end) == ("2024-12-30", "2025-04-06")
    assert "2332000001" not in json.dumps(result.to_dict()).replace(",", "")


def test_group_value_occurring_only_in_excluded_rows_is_not_disclosed():
    rows = generate_payments().assign(region=generate_payments().region.mask(generate_payments().index == 0, CANARY))
    result = faircatch.detect_proxies(rows, **ROLES, where="length(region) = 5")
    assert result.data.left_out[0].by_group == {"region": {"(not audited)": 1}}
