"""Tests that `evaluate_fairness` equals `audit` on given decisions, accepts common arrays and rejects invalid ones."""

import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate

import faircatch
from faircatch import DataError, evaluate_fairness


def generate_rows(seed, *, row_count=4_000, names=("north", "south", "west"), fraud_rate=0.3, false_alarm_rate=0.2):
    """Return rows with the label y, the decision d, the groups g and h, the weight w and the entity `customer`.

    The first group of g has a lower recall for odd `seed` values.
    """
    random = np.random.default_rng(seed)
    customers = random.integers(0, row_count // 4, row_count)
    group_codes = np.where(random.random(row_count) < 0.9, customers, customers + 1) % len(names)
    labels = random.random(row_count) < fraud_rate
    recall = 0.9 - 0.3 * (seed % 2) * (group_codes == 0)
    draws = np.where(random.random(row_count) < 0.3, random.random(row_count)[customers], random.random(row_count))
    columns = {
        "y": labels.astype(int),
        "d": (draws < np.where(labels, recall, false_alarm_rate)).astype(int),
        "g": np.array(names)[group_codes],
        "h": random.choice(["app", "agent"], row_count),
        "w": np.where(labels, 1, random.choice([1, 2.5, 10.1], row_count)),
        "customer": [f"C{customer}" for customer in customers],
    }
    return pd.DataFrame(columns)


def replace_values(rows, column, values, share):
    """Return `rows` with one of `values` in a random `share` of `column`."""
    random = np.random.default_rng(len(column))
    replacements = random.choice(np.array(values, object), len(rows))
    return rows.assign(**{column: np.where(random.random(len(rows)) < share, replacements, rows[column])})


def add_tiny_groups(rows):
    """Return `rows` with a group of two rows, and a group of one customer's eight rows."""
    rows = rows.copy()
    rows.loc[:1, "g"] = "Ama Mensah"
    rows.loc[2:9, ["g", "customer"]] = ["Kofi Boateng", "C1"]
    return rows


def evaluate_rows(rows, columns=("g",), *, weight=None, entity=None):
    return evaluate_fairness(
        rows.y,
        rows.d,
        sensitive_features=rows[list(columns)],
        sample_weight=weight and rows[weight],
        entity=entity and rows[entity],
    )


def assert_equals_audit(rows, columns=("g",), *, weight=None, entity=None):
    """Assert that `evaluate_fairness` and `audit` give the same record for `rows`, and return it."""
    grouping = "+".join(columns)
    table = rows[["y", "d", *columns, *filter(None, [weight, entity])]]
    options = {"label": "y", "decision": "d", "groups": [grouping], "weight": weight, "entity": entity or False}
    expected = faircatch.audit(table, **options, threads=1).fairness[grouping]
    fairness = evaluate_rows(rows, columns, weight=weight, entity=entity)
    assert fairness.to_dict() == expected.to_dict()
    return fairness


DESIGNS = {
    "plain": generate_rows,
    "rare-fraud": lambda seed: generate_rows(seed, fraud_rate=0.004, false_alarm_rate=0.01),
    "one-group": lambda seed: generate_rows(seed, names=["north"]),
    "many-groups": lambda seed: generate_rows(seed, names=[f"district {index}" for index in range(30)]),
    "numeric-groups": lambda seed: replace_values(generate_rows(seed, names=[10, 2, 1.5]), "g", [np.nan], 0.005),
    "numeric-text": lambda seed: replace_values(generate_rows(seed, names=["10", "2", "1.0"]), "g", ["N/A"], 0.03),
    "float32-groups": lambda seed: generate_rows(seed, names=np.float32([0.1, 0.7])),
    "date-groups": lambda seed: generate_rows(seed, names=pd.to_datetime(["2025-01-01", "2025-02-01"])),
    "boolean-groups": lambda seed: generate_rows(seed, names=[True, False]),
    "tiny-groups": lambda seed: add_tiny_groups(generate_rows(seed)),
    "null-groups": lambda seed: replace_values(generate_rows(seed), "g", [None, " "], 0.2),
    "spellings": lambda seed: replace_values(generate_rows(seed), "g", ["North ", "SOUTH", "west."], 0.2),
    "null-entities": lambda seed: replace_values(generate_rows(seed), "customer", [None, "GUEST", "-1", " C1"], 0.3),
    "zero-weights": lambda seed: replace_values(generate_rows(seed), "w", [0.0], 0.3),
    "mostly-alerts": lambda seed: generate_rows(seed, false_alarm_rate=0.8),
    "no-false-alarm": lambda seed: generate_rows(seed, false_alarm_rate=0),
    "no-true-positive": lambda seed: generate_rows(seed).assign(d=lambda rows: rows.d * (1 - rows.y)),
    "no-alert": lambda seed: generate_rows(seed).assign(d=0),
}
ROLE_OPTIONS = [{}, {"weight": "w"}, {"entity": "customer"}, {"weight": "w", "entity": "customer"}]


@pytest.mark.parametrize("seed", range(len(ROLE_OPTIONS)))
@pytest.mark.parametrize("design", DESIGNS)
def test_result_equals_audit(design, seed):
    assert_equals_audit(DESIGNS[design](seed + list(DESIGNS).index(design)), **ROLE_OPTIONS[seed])


@pytest.mark.parametrize("seed", range(len(ROLE_OPTIONS)))
@pytest.mark.parametrize("design", ["plain", "tiny-groups", "null-groups"])
def test_crossed_result_equals_audit(design, seed):
    fairness = assert_equals_audit(DESIGNS[design](seed), ("g", "h"), **ROLE_OPTIONS[seed])
    assert "north × agent" in [group.name for group in fairness.groups]


@pytest.fixture(scope="module")
def fair_rows():
    rows = generate_rows(0, row_count=20_000)
    assert evaluate_rows(rows).verdict == "pass"
    return rows


@pytest.mark.parametrize(
    ("change_rows", "obstacle"),
    [
        (lambda rows: replace_values(rows, "g", [None], 0.3), "missing-group"),
        (lambda rows: rows[(rows.d == 1) | (rows.index % 5 == 0)], "mostly-alerts"),
        (lambda rows: rows.assign(d=rows.d * rows.y), "censored"),
    ],
)
def test_unevaluated_rows_block_pass(fair_rows, change_rows, obstacle):
    fairness = assert_equals_audit(change_rows(fair_rows))
    assert fairness.verdict == "inconclusive"
    assert obstacle in {fairness.checks.recall_gap.obstacle, fairness.checks.false_alarm_ratio.obstacle}


def test_random_decisions_do_not_pass(fair_rows):
    fairness = assert_equals_audit(fair_rows.assign(d=(fair_rows.index % 3 == 0).astype(int)))
    assert (fairness.checks.recall_gap.verdict, fairness.checks.false_alarm_ratio.verdict) == ("pass", "pass")
    assert fairness.verdict == "inconclusive"


@pytest.mark.parametrize("entities", [None, "C1", np.arange(4_000) * 10**10])
def test_degenerate_entities_equal_audit(entities):
    assert_equals_audit(generate_rows(1).assign(customer=entities), entity="customer")


@pytest.mark.parametrize(("build_key", "dtype"), [(lambda index: uuid.UUID(int=index), pl.Object), (int, pl.Int128)])
def test_polars_column_without_arrow_type_equals_list(build_key, dtype):
    customers = np.repeat(np.arange(120), 25)
    labels = customers % 3 == 0
    alerts = labels & (customers % 60 < np.where(customers < 60, 48, 27))
    keys = [build_key(int(customer)) for customer in customers]
    groups = [build_key(int(customer // 60)) for customer in customers]
    expected = evaluate_fairness(labels, alerts, sensitive_features={"g": groups}, entity=keys)
    frame = pl.Series("g", groups, dtype).to_frame()
    assert evaluate_fairness(labels, alerts, sensitive_features=frame, entity=pl.Series(keys, dtype=dtype)) == expected
    assert expected.verdict == "inconclusive"


def test_rates_equal_fairlearn():
    rows = generate_rows(1)
    fairness = evaluate_rows(rows, weight="w")
    metrics = {"recall": true_positive_rate, "false_alarm_rate": false_positive_rate}
    weights = {name: {"sample_weight": rows.w} for name in metrics}
    frame = MetricFrame(metrics=metrics, y_true=rows.y, y_pred=rows.d, sensitive_features=rows.g, sample_params=weights)
    assert fairness.groups.to_pandas()[list(metrics)].to_numpy() == pytest.approx(frame.by_group.to_numpy())
    assert (fairness.verdict, fairness.checks.recall_gap.worst_group) == ("fail", "north")


def test_result_is_independent_of_row_order():
    rows = DESIGNS["spellings"](1)
    options = {"weight": "w", "entity": "customer"}
    assert evaluate_rows(rows.sample(frac=1, random_state=0), **options) == evaluate_rows(rows, **options)


def test_every_integer_is_a_group():
    fairness = evaluate_rows(generate_rows(0, names=range(30)))
    assert [group.name for group in fairness.groups] == list(map(str, range(30)))


def split_into_chunks(values):
    """Return the list `values` as two dictionary-encoded chunks that have different dictionaries."""
    return pa.chunked_array([pa.array(chunk).dictionary_encode() for chunk in (values[:3], values[3:])])


# Each converts a list, with None for a null.
CONVERTERS = {
    "tuple": tuple,
    "nested-list": lambda values: [[value] for value in values],
    "list-with-nan": lambda values: [np.nan if value is None else value for value in values],
    "list-with-pandas-na": lambda values: [pd.NA if value is None else value for value in values],
    "numpy": np.array,
    "numpy-column": lambda values: np.array(values)[:, None],
    "numpy-masked": lambda values: np.ma.array([value or 0 for value in values], mask=pd.isna(values)),
    "pandas": pd.Series,
    "pandas-object": lambda values: pd.Series(values, dtype=object),
    "pandas-nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas-arrow": lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    "pandas-categorical": lambda values: pd.Categorical(values).add_categories([-7]),
    "pandas-array": pd.array,
    "pandas-index": pd.Index,
    "pandas-frame": lambda values: pd.DataFrame({"g": values}),
    "polars": pl.Series,
    "polars-frame": lambda values: pl.DataFrame({"g": values}),
    "arrow": pa.array,
    "arrow-chunks": split_into_chunks,
    "arrow-table": lambda values: pa.table({"g": values}),
    "dict": lambda values: {"g": values},
}


@pytest.fixture(scope="module")
def list_arguments():
    """The arguments of `evaluate_fairness` as lists, with a few null groups and entities."""
    rows = generate_rows(1, row_count=1_000)
    return {
        "y_true": rows.y.tolist(),
        "y_pred": rows.d.astype(bool).tolist(),
        "sensitive_features": [None, *rows.g[1:]],
        "sample_weight": rows.w.tolist(),
        "entity": [*(int(key[1:]) for key in rows.customer[:-50]), *[None] * 50],
    }


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_container_does_not_change_result(list_arguments, convert):
    converted = {name: convert(values) for name, values in list_arguments.items()}
    assert evaluate_fairness(**converted) == evaluate_fairness(**list_arguments)


@pytest.mark.parametrize("parameter", ["y_true", "y_pred", "sample_weight"])
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_null_value_is_rejected(list_arguments, convert, parameter):
    values = convert([*list_arguments[parameter][:-1], None])
    with pytest.raises(DataError, match=rf"{parameter} is null.* in 1 row\. .* call audit"):
        evaluate_fairness(**list_arguments | {parameter: values})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy(str),
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: frame.astype("category"),
        lambda frame: pl.from_pandas(frame).cast(pl.Categorical),
        pd.MultiIndex.from_frame,
        pa.record_batch,
    ],
)
def test_container_of_crossed_columns_does_not_change_result(convert):
    rows = generate_rows(1)
    fairness = evaluate_fairness(rows.y, rows.d, sensitive_features=convert(rows[["g", "h"]]))
    assert fairness == evaluate_rows(rows, ("g", "h"))


@pytest.mark.parametrize("values", [(False, True), (0.0, 1.0), (-1, 1), ("No", " YES"), ("f", "t"), ("0", "1.0")])
def test_label_encoding_does_not_change_result(values):
    rows = generate_rows(1)
    encoded = rows.assign(y=np.take(values, rows.y), d=np.take(values, rows.d))
    assert evaluate_rows(encoded) == evaluate_rows(rows)


@pytest.mark.parametrize(
    ("build_arguments", "message"),
    [
        (lambda rows: {"y_pred": np.linspace(0, 1, len(rows))}, "y_pred .* 6,000 different values.* threshold"),
        (lambda rows: {"y_pred": rows.d * 0.8}, 'y_pred .* "0.8".* threshold'),
        (lambda rows: {"y_pred": np.ones((len(rows), 2))}, "y_pred takes one column, got 2"),
        (lambda rows: {"y_pred": 1 - 2 * rows.d}, "outlier detector"),
        (lambda rows: {"y_pred": rows.d[1:]}, "y_true has 6,000, y_pred has 5,999"),
        (lambda rows: {"y_pred": rows.d[::-1]}, "y_true and y_pred have different pandas indexes"),
        (lambda rows: {"y_pred": None}, "y_pred takes an array"),
        (lambda rows: {"y_true": rows.y.mask(rows.index < 9, -1)}, "a row with no label"),
        (lambda rows: {"y_true": np.take(["ok", "fraud"], rows.y)}, 'y_true .* "fraud" and "ok". Pass a comparison'),
        (lambda rows: {"y_true": np.take(["N/A", "yes"], rows.y)}, "y_true is null"),
        (lambda rows: {"y_true": rows.y * 0}, "no frauds among 6,000 rows"),
        (lambda rows: {"y_true": [], "y_pred": [], "sensitive_features": []}, "y_true has no rows"),
        (lambda rows: {"sample_weight": -rows.w}, "sample_weight is negative in 6,000 rows"),
        (lambda rows: {"sample_weight": rows.w * 0}, "sample_weight is 0 in every row"),
        (lambda rows: {"sample_weight": rows.w * rows.y}, "no legitimate rows"),
        (lambda rows: {"sample_weight": rows.g != "west"}, "0 in every row of 1 group of g"),
        (lambda rows: {"sample_weight": rows.g}, "sample_weight takes one number per row"),
        (lambda rows: {"sensitive_features": "g"}, "sensitive_features takes an array .* got a str"),
        (lambda rows: {"sensitive_features": {}}, "sensitive_features has no columns"),
        (lambda rows: {"sensitive_features": {"g": rows.g, "h": rows.h[::-1]}}, "different pandas indexes"),
        (lambda rows: {"sensitive_features": rows.customer}, "customer has more than 1,000 different values"),
        (lambda rows: {"sensitive_features": rows.index}, "6,000 different values, which is too many groups"),
        (lambda rows: {"sensitive_features": rows.index % 50 / 7}, "50 different values.* bins"),
        (lambda rows: {"sensitive_features": rows.g.str.split()}, "one number, boolean or string per row"),
        (lambda rows: {"sensitive_features": rows.g.mask(rows.index < 9, "north*")}, "only in symbols"),
        (lambda rows: {"entity": rows.index * 1e17}, "entity .* rounded"),
    ],
)
def test_invalid_argument_is_rejected(build_arguments, message):
    rows = generate_rows(0, row_count=6_000)
    arguments = {"y_true": rows.y, "y_pred": rows.d, "sensitive_features": rows.g}
    with pytest.raises(DataError, match=message):
        evaluate_fairness(**arguments | build_arguments(rows))


def test_call_on_lists_imports_no_table_library():
    program = (
        "import sys, faircatch\n"
        "faircatch.evaluate_fairness([0, 1], [0, 1], sensitive_features=['a', 'b'], entity=[1, 2])\n"
        "print(sorted(sys.modules.keys() & {'duckdb', 'pandas', 'pyarrow', 'sqlglot', 'xgboost', 'jinja2'}))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
