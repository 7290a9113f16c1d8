"""Tables with a known truth: fraud campaigns, label leaks across columns, and copies of a grouping."""

import numpy as np
import pandas as pd

OPTIONS = {"label": "y", "groups": ["g"], "remedies": False, "threads": 1}
FORWARD_OPTIONS = OPTIONS | {"time": "created_at", "alert_rate": 0.15}


def generate_campaigns(
    seed, *, row_count=30_000, campaign_share=0.5, campaign_days=30, group_count=2, is_by_merchant=False
):
    """Return 300 days of rows in which `campaign_share` of the frauds of group g0 belong to short campaigns.

    A campaign is identified only by its amount or, with `is_by_merchant`, by its merchant, so a model misses later
    ones. With a `campaign_share` of 0 the table is fair and stationary.
    """
    generator = np.random.default_rng(seed)
    group = generator.integers(0, group_count, row_count)
    is_fraud = generator.random(row_count) < 0.08
    day = generator.uniform(0, 300, row_count)
    campaign = (day // campaign_days).astype(int)
    in_campaign = is_fraud & (group == 0) & (generator.random(row_count) < campaign_share)
    amount = generator.uniform(1, 500, row_count).round(2)
    merchant = generator.integers(0, 30, row_count)
    if is_by_merchant:
        merchant = generator.permutation(31 + campaign.max())[np.where(in_campaign, 30 + campaign, merchant)]
    else:
        amount = np.where(in_campaign, generator.uniform(20, 480, campaign.max() + 1).round(2)[campaign], amount)
    return pd.DataFrame(
        {
            "g": np.char.add("g", group.astype(str)),
            "created_at": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D").round("s"),
            "amount": amount,
            "shop": np.char.add("shop ", merchant.astype(str)),
            "signal": generator.normal(2.5 * (is_fraud & ~in_campaign)),
            "y": is_fraud,
        }
    )


def _build_null_pattern(generator, row_count):
    status = generator.choice(3, row_count, p=[0.6, 0.25, 0.15])
    first = np.where(status == 0, generator.normal(7, 1, row_count), np.nan)
    return status == 1, {"a": first, "b": np.where(status == 2, np.nan, generator.integers(15, 60, row_count))}


def _build_noisy_partial_null_pattern(generator, row_count):
    is_marked, columns = _build_null_pattern(generator, row_count)
    return generator.random(row_count) < np.where(is_marked, 0.96, 0.15), columns


def _build_exclusive_or(generator, row_count):
    is_fraud = generator.random(row_count) < 0.1
    first = generator.random(row_count) < 0.5
    return is_fraud, {"a": first, "b": first ^ is_fraud}


def _build_three_codes(generator, row_count):
    codes = {name: generator.choice(["open", "closed"], row_count) for name in "abc"}
    return np.all([code == "closed" for code in codes.values()], axis=0), codes


def _build_reason_codes(generator, row_count):
    is_fraud = generator.random(row_count) < 0.1
    reason = np.where(is_fraud, generator.integers(0, 6, row_count), -1)
    return is_fraud, {name: reason == index for index, name in enumerate("abcde")}


def _build_sum_threshold(generator, row_count):
    first, second = generator.normal(size=(2, row_count))
    return first + second > 1.4, {"a": first, "b": second}


def _build_gaussian_signals(generator, row_count):
    is_fraud = generator.random(row_count) < 0.1
    return is_fraud, {name: generator.normal(2.5 * is_fraud) for name in "abcd"}


def _build_independent_flags(generator, row_count):
    is_fraud = generator.random(row_count) < 0.1
    return is_fraud, {name: generator.random(row_count) < np.where(is_fraud, 0.75, 0.04) for name in "abcde"}


def _build_informative_nulls(generator, row_count):
    is_fraud, flags = _build_independent_flags(generator, row_count)
    return is_fraud, {name: np.where(flag, np.nan, generator.normal(size=row_count)) for name, flag in flags.items()}


def _build_amount_ratio(generator, row_count):
    is_fraud = generator.random(row_count) < 0.1
    usual_amount = generator.lognormal(4, 1, row_count)
    return is_fraud, {"a": usual_amount, "b": usual_amount * generator.lognormal(is_fraud, 0.33)}


LEAKS = {
    "null pattern": _build_null_pattern,
    "noisy, partial null pattern": _build_noisy_partial_null_pattern,
    "exclusive or": _build_exclusive_or,
    "three codes": _build_three_codes,
    "reason codes": _build_reason_codes,
    "threshold on a sum": _build_sum_threshold,
}
GOOD_MODELS = {
    "four strong signals": _build_gaussian_signals,
    "five strong flags": _build_independent_flags,
    "five informative nulls": _build_informative_nulls,
    "amount over usual amount": _build_amount_ratio,
}


def generate_label_design(name, seed, row_count=6_000):
    """Return the table of the design `name` of `LEAKS` or `GOOD_MODELS`, and the names of its informative columns."""
    generator = np.random.default_rng(seed)
    is_fraud, columns = (LEAKS | GOOD_MODELS)[name](generator, row_count)
    other_columns = {
        "g": generator.choice(["north", "south"], row_count),
        "income": generator.lognormal(4, 0.5, row_count),
        "channel": generator.choice(["app", "web", "shop"], row_count),
    }
    return pd.DataFrame(columns | other_columns | {"y": is_fraud}), list(columns)


def generate_group_copies(seed, row_count=3_000):
    """Return a table whose scores are lower in one of four groups, and sets of columns to add to it, by name.

    Every set is a copy of the grouping, except "correlated".
    """
    generator = np.random.default_rng(seed)
    group = generator.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1])
    is_fraud = generator.random(row_count) < 0.2
    district = 3 * group + generator.integers(0, 3, row_count)
    table = pd.DataFrame(
        {
            "g": np.array(["north", "south", "east", "west"])[group],
            "signal": generator.normal(is_fraud),
            "is_online": generator.random(row_count) < 0.3,
            "risk": 1 / (1 + np.exp(-generator.normal(-2.5 + 4 * is_fraud - 1.5 * (group == 0)))),
            "y": is_fraud,
        }
    )

    def corrupt_codes(share):
        return np.where(generator.random(row_count) < share, generator.integers(0, 4, row_count), group)

    return table, {
        "renamed": {"area": table.g + " area"},
        "recoded, with errors": {"area": 7 * corrupt_codes(0.01) % 4},
        "partly null": {"area": np.where(generator.random(row_count) < 0.2, np.nan, group)},
        "coarser": {"is_inland": group % 2},
        "finer": {"town": generator.permutation(120)[30 * group + generator.integers(0, 30, row_count)]},
        "continuous": {"latitude": group + generator.random(row_count)},
        "one-hot": {f"area_{code}": group == code for code in range(1, 4)},
        "finer one-hot": {f"district_{code}": district == code for code in range(1, 12)},
        "correlated": {"language": corrupt_codes(0.15), "wealth": generator.normal(2.0 * (group == 0))},
    }
