import numpy as np
import pytest
from loading import COUNTING_PLAN, build_feature_spec, build_table, load_table, write_file

from faircatch import DataError, SpecError


@pytest.mark.parametrize("group", ["name", "customer_id", "p+q"])
def test_grouping_above_max_groups_is_rejected(group):
    row_indexes = np.arange(20_000)
    columns = build_table(
        name=[f"C{index}" for index in row_indexes], customer_id=row_indexes, p=row_indexes % 101, q=row_indexes % 103
    )
    with pytest.raises(DataError, match="more than 1,000 different values"):
        load_table(columns, plan=COUNTING_PLAN, groups=[group], text=["p", "q"])


def test_table_above_max_columns_is_rejected(tmp_path):
    with pytest.raises(DataError, match="2,001 columns; the limit is 2,000"):
        load_table(write_file(tmp_path, ",".join(f"x{index}" for index in range(2_000)) + ",y\n"))


def test_feature_above_max_categories_is_rejected():
    with pytest.raises(DataError, match="more than 1,000 categories"):
        load_table(build_table(x=[f"v{index}" for index in range(1_001)]), build_feature_spec(x="x"))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"f": "x" + " " * 10_000 + "+ 1"}, "longer than 10,000"),
        ({"f": "(" * 3_000 + "x" + ")" * 3_000}, "nests too deeply"),
        ({"f": "+".join(["x"] * 200)}, "nests too deeply"),
        ({"f": "sqrt(" * 25 + "x" + ")" * 25}, "nests too deeply"),
        ({"f0": "x"} | {f"f{index + 1}": f"f{index} + f{index}" for index in range(25)}, "chain of more than 20"),
    ],
)
def test_expression_above_size_or_depth_limit_is_rejected(features, message):
    with pytest.raises(SpecError, match=message):
        load_table(build_table(x=[1, 2]), build_feature_spec(**features))


def test_feature_chain_at_max_depth_is_evaluated():
    chain = {"f0": "x"} | {f"f{index + 1}": f"f{index} + f{index}" for index in range(20)}
    assert load_table(build_table(x=[1, 2]), build_feature_spec(**chain)).features["f20"] == [2**20, 2**21]
