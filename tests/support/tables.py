"""Small synthetic tables and helpers that several test files share."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

FIXTURES = Path(__file__).parents[1] / "fixtures"
PAYSIM_WEIGHT = 50.3108
ROW_COUNT = 4_000
WORDS = ["".join(letters).title() for letters in product("bfgp", "aeiou", "lmnrz", "ei")]
ROLES = {"label": "is_fraud", "groups": ["region"]}
FLAGS = ["--label", "is_fraud", "--group", "region"]


def generate_payments(seed=0):
    """Return payments drawn at `seed`, whose fraud probability increases with the amount and in the last month."""
    generator = np.random.default_rng(seed)
    amount = generator.lognormal(5, 1.5, ROW_COUNT).round(2)
    day = generator.integers(0, 90, ROW_COUNT)
    fraud_probability = amount / (amount + np.where(day > 60, 400, 3_000))
    return pd.DataFrame(
        {
            "amount": amount,
            "region": generator.choice(["Coast", "Hills", "Plain"], ROW_COUNT),
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "is_fraud": (generator.random(ROW_COUNT) < fraud_probability).astype(int),
        }
    )


def add_risk_score(table):
    """Return `table` with a score column `risk` that increases with the amount."""
    return table.assign(risk=(table.amount / (table.amount + 1_000)).round(4))


def write_csv(table, path, **options):
    """Write `table` to `path` with the `to_csv` `options`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, **options)
    return path


def assert_fields_preserved(loaded, stored, key_path=""):
    """Assert that `loaded` has every field of `stored` unchanged. It may have extra fields of later formats."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_fields_preserved(loaded[key], value, f"{key_path}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(loaded, stored, strict=True)):
            assert_fields_preserved(*pair, f"{key_path}[{index}]")
    else:
        assert loaded == stored, key_path
