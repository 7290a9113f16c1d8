"""Simulated score logs with planted pipeline faults, and the measurements of how a monitor reports them."""

import numpy as np
import pandas as pd
from logs import START_TIME, format_week_start

import faircatch

REFERENCE_WEEKS = 14
FAULT_WEEK = 18
ACTIONS = ["approve", "review", "decline"]


def generate_log(seed, week_count=24, weekly_rows=900):
    """Return a stationary log with two groupings and the three inputs of `add_outputs`."""
    generator = np.random.default_rng(seed)
    row_count = week_count * weekly_rows
    is_fraud = generator.random(row_count) < 0.08
    return pd.DataFrame(
        {
            "when": START_TIME + pd.to_timedelta(generator.integers(0, week_count * 7 * 86_400, row_count), "s"),
            "region": generator.choice(["east", "north", "south"], row_count),
            "sex": generator.choice(["F", "M"], row_count),
            "y": is_fraud.astype(float),
            "tenure": generator.normal(1.8 * is_fraud),
            "velocity": generator.normal(1.5 * is_fraud),
            "distance": generator.normal(0.5 * is_fraud),
        }
    )


def add_outputs(rows):
    """Return `rows` with the score `s` of a model that imputes 0 for a null input."""
    return rows.assign(s=rows[["tenure", "velocity", "distance"]].fillna(0) @ [1, 1, 0.4])


def replace_score_with_action(rows):
    """Return the scored `rows` with the column `action`, one of `ACTIONS`, in place of the score."""
    return rows.assign(action=np.select([rows.s > 3, rows.s > 2], ACTIONS[:0:-1], ACTIONS[0])).drop(columns="s")


def select_rows(rows, first_week=FAULT_WEEK, end_week=999, region=None):
    """Return a mask of `rows` from `first_week` to before `end_week`, in `region` or else in all regions."""
    in_weeks = (rows.when >= format_week_start(first_week)) & (rows.when < format_week_start(end_week))
    return in_weeks & (rows.region == region) if region else in_weeks


def monitor_log(rows, **options):
    """Return the monitoring result of `rows` by region. The default model is the score `s`, if `rows` has it."""
    defaults = {"label": "y", "groups": ["region"], "time": "when", "since": format_week_start(REFERENCE_WEEKS)}
    if "s" in getattr(rows, "columns", ()):  # `rows` may be a path.
        defaults |= {"score": "s", "threshold": 2.2}
    return faircatch.monitor(rows, threads=1, **defaults | options)


# By design, each fault as (column, shift or None for nulls, arguments of `select_rows`).
FAULTS = {
    "an outage in all groups": [("tenure", None, {})],
    "an outage in one group": [("velocity", None, {"region": "south"})],
    "an outage that ends": [("tenure", None, {"first_week": 16, "end_week": 20})],
    "a shift of half a standard deviation": [("velocity", 0.5, {"first_week": 15})],
    "two faults, four weeks apart": [("tenure", None, {"first_week": 16}), ("velocity", 1.5, {"first_week": 20})],
    "two faults at once, in two groups": [("tenure", None, {"region": "east"}), ("velocity", 1.5, {"region": "south"})],
}


def monitor_faults(design, seed):
    """Return the monitoring result, by region and sex, of a log with the faults `FAULTS[design]`."""
    rows = generate_log(seed)
    for column, shift, selection in FAULTS[design]:
        rows.loc[select_rows(rows, **selection), column] += np.nan if shift is None else shift
    return monitor_log(add_outputs(rows), groups=["region", "sex"])


def has_expected_incidents(design, seed):
    """Return whether `monitor_faults` gives exactly one incident per fault, with that fault's column as its root."""
    root_features = sorted(incident.root_features for incident in monitor_faults(design, seed).incidents)
    return root_features == sorted((column,) for column, _, _ in FAULTS[design])


def add_merchants(rows, seed, merchant_count=300, changed_share=0.0, factor=0.0, exponent=0.0, region=None):
    """Return `rows` with a `merchant` whose frequencies follow a power law with `exponent`.

    From `FAULT_WEEK`, in `region`, the frequencies of a random `changed_share` of them are multiplied by `factor`.
    """
    generator = np.random.default_rng([seed, 1])
    weights = 1 / np.arange(1, merchant_count + 1) ** exponent
    new_weights = weights * np.where(generator.random(merchant_count) < changed_share, factor, 1)
    before, after = (generator.choice(merchant_count, len(rows), p=p / p.sum()) for p in (weights, new_weights))
    names = np.array([f"shop {chr(97 + code % 26)}{chr(0x3B1 + code // 26)}" for code in range(merchant_count)])
    return rows.assign(merchant=names[np.where(select_rows(rows, region=region), after, before)])


def list_stationary_alarms(seed):
    """Return the kinds of the alarms in an unchanged year with three actions, 300 merchants and a month's name."""
    rows = add_merchants(replace_score_with_action(add_outputs(generate_log(seed, REFERENCE_WEEKS + 52, 450))), seed)
    result = monitor_log(rows.assign(billing_cycle=rows.when.dt.month_name()), decision="action", actions=ACTIONS)
    return [alarm.kind for alarm in result.alarms]
