"""Exclusion of long digit strings from automatic features, and truncated digests of withheld categories."""

import json

import numpy as np
import pandas as pd
import pytest
from loading import build_table, load_table
from scipy.stats import spearmanr
from tables import ROLES, generate_payments

import faircatch
from faircatch.data.features.categories import Codebook

ROW_COUNT = 600
SUBSCRIBER_NUMBERS = np.random.default_rng(0).choice(10**6, 30, replace=False)


@pytest.mark.parametrize("name", ["payee_phone", "v1", "value"])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_phone_numbers_in_any_format_are_excluded_as_identifiers(name, extension, tmp_path):
    numbers = pd.Series(np.resize(SUBSCRIBER_NUMBERS, ROW_COUNT))
    digits = numbers.map("{:06}".format)
    values_by_format = {
        "leading_zero": "0244" + digits,
        "plus": "+233244" + digits,
        "spaces": "+233 244 " + digits.str[:3] + " " + digits.str[3:],
        "grouped": "244 " + digits.str[:3] + " " + digits.str[3:],
        "dashes": "0244-" + digits,
        "parentheses": "(024) 4" + digits.str[:2] + "-" + digits.str[2:],
        "with_words": ("0244" + digits).mask(numbers.index % 3 == 0, "cash"),
        "integer": 244_000_000 + numbers,
        "nullable": (233_244_000_000 + numbers).mask(numbers.index % 7 == 0),
        "with_zeros": (244_000_000 + numbers).mask(numbers.index % 2 == 0, 0),
        "mixed_prefixes": numbers + np.where(numbers % 2, 244_000_000, 233_244_000_000),
        "card": 4_000_000_000_000_000 + 7_919 * numbers,
    }
    # A numeric suffix does not affect the name heuristics.
    columns = {f"{name}_{index}": values for index, values in enumerate(values_by_format.values())}
    rows = generate_payments()[:ROW_COUNT].drop(columns="day").assign(**columns)
    getattr(rows, f"to_{extension}")(tmp_path / f"rows.{extension}", index=False)
    features = faircatch.audit_features(tmp_path / f"rows.{extension}", **ROLES).features
    assert [feature.name for feature in features.used] == ["amount"]
    assert {column.name for column in features.excluded if column.kind == "identifier"} == set(columns)


def test_quantities_times_and_short_codes_are_features():
    generator = np.random.default_rng(0)
    columns = {
        "amount": generator.integers(1e8, 9e8, ROW_COUNT),
        "monto": generator.lognormal(18, 1.5, ROW_COUNT).astype(int),
        "gmv_30d": generator.lognormal(16.6, 0.25, ROW_COUNT).astype(int),
        "turnover": generator.lognormal(23, 1, ROW_COUNT).astype(int),
        "memory": generator.choice([2**31, 2**32, 2**33], ROW_COUNT),
        "net": generator.normal(0, 1e9, ROW_COUNT).astype(int),
        "plafond": generator.choice([10**7, 5 * 10**7, 10**9], ROW_COUNT),
        "mobile_balance": generator.lognormal(22, 2, ROW_COUNT).astype(int),
        "signup": np.resize(generator.integers(1.5e9, 1.7e9, 200), ROW_COUNT),
        "opened": np.resize(generator.integers(1.5e12, 1.7e12, 200), ROW_COUNT),
        "renewal": generator.choice([20250131, 20250228, 20250331], ROW_COUNT),
        "mcc": generator.choice(["0742", "5411", "5812"], ROW_COUNT),
        "card_bin": generator.choice([41111234, 52221234, 53331234], ROW_COUNT),
        "band": generator.choice(["10000-19999", "20000-50000", "2024/2025"], ROW_COUNT),
        "tenure": np.where(np.arange(ROW_COUNT) % 9, generator.integers(0, 3, ROW_COUNT), 99_999_999),
    }
    assert list(load_table(build_table(**columns)).features) == list(columns)


@pytest.mark.parametrize("phone_count", [5, 30])
def test_declared_phone_numbers_cannot_be_enumerated_from_saved_model(phone_count, tmp_path):
    phones = [f"0244{number:06}" for number in SUBSCRIBER_NUMBERS[:phone_count]]
    rows = generate_payments()
    rows = rows.assign(payee=np.resize(phones, len(rows)))
    faircatch.audit(rows, **ROLES, spec={"features": {"amount": {}, "payee": {}}}, remedies=False, out=tmp_path)
    outputs = "".join(path.read_text() for path in tmp_path.rglob("*.*"))
    assert not any(phone[1:] in outputs for phone in phones)
    assert json.loads((tmp_path / "model" / "manifest.json").read_text())["format_version"] == 3

    model = faircatch.load_model(tmp_path / "model")
    codebook = model.saved.training_schema.codebooks["payee"]
    guesses = [f"0244{number:06}" for number in range(0, 10**6, 20)]
    false_matches = codebook.find_codes(guesses)
    assert sorted(codebook.find_codes(phones).values()) == list(range(phone_count))
    assert len(false_matches) / len(guesses) == pytest.approx(1 / 200, rel=0.2)
    summary = model.write_scores(pd.DataFrame({"amount": 1.0, "payee": [*phones, *guesses]}), tmp_path / "scored.csv")
    assert summary.unseen == {"payee": len(guesses) - len(false_matches)}


def test_codebook_reveals_neither_rank_nor_accent_forms():
    spellings = {f"café {number:04}": f"Café {number:04}" for number in range(1_000)}
    codebook = Codebook.from_spellings(spellings, ())
    hashed_codebook = codebook.hash_withheld(())
    assert codebook == Codebook.from_spellings(dict(reversed(spellings.items())), ())
    assert hashed_codebook.find_codes(spellings) == codebook.find_codes(spellings)
    assert abs(spearmanr(range(1_000), list(hashed_codebook.find_codes(spellings).values())).statistic) < 0.1
    assert len(hashed_codebook.codes) == 1_000
    assert not hashed_codebook.has_known_key([f"shop {number}" for number in range(1_000)])
    assert hashed_codebook.has_known_key(["café 0001", "elsewhere"])
