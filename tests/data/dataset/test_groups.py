import numpy as np
import pandas as pd
import pytest
from loading import build_table, load_table, write_file

import faircatch
from faircatch import SpecError


def get_group_sizes(rows, rule=None):
    groups = load_table(
        build_table(other=[0] * len(next(iter(rows.values()))), **rows), {"groups": {"g": rule or {}}}
    ).groups
    return [(name, count) for name, (count, _) in groups["g"].items()]


def detect_group_proxies(rows):
    return faircatch.detect_proxies(pd.DataFrame(rows), label="y", groups=["g"]).to_dict()["proxies"]["g"]


@pytest.mark.parametrize("missing_value", [None, np.nan, "", pd.NA])
def test_missing_values_form_one_group(missing_value):
    groups = detect_group_proxies(build_table(g=[*"aaaabb", missing_value]))["groups"]
    assert [(group["name"], group["rows"]) for group in groups] == [("a", 4), ("b", 2), ("(missing)", 1)]


def test_fairness_section_includes_missing_group():
    rows = build_table(g=[*"aaaabb", None], alert=[0, 1, 1, 0, 0, 1, 1])
    groups = faircatch.audit(rows, label="y", groups=["g"], decision="alert").to_dict()["fairness"]["g"]["groups"]
    assert [sum(group[cell] for cell in ("tp", "fn", "fp", "tn")) for group in groups] == [4, 2, 1]


@pytest.mark.parametrize("cells", [list("00011"), [0.0, 0, 0, 1, 1], pd.Categorical([0, 0, 0, 1, 1], [0, 1, 2])])
def test_proxy_result_is_independent_of_group_dtype(cells):
    assert detect_group_proxies(build_table(g=cells)) == detect_group_proxies(build_table(g=[0, 0, 0, 1, 1]))


def test_cramers_v_is_one_for_perfect_association():
    assert detect_group_proxies({"g": list("aaaabbb"), "y": [0, 0, 0, 0, 1, 1, 1]})["cramers_v"] == 1


def test_single_group_gives_inconclusive_verdict():
    rows = build_table(g=["a"] * 2_000, alert=[0, 1] * 1_000)
    document = faircatch.audit(rows, label="y", groups=["g"], decision="alert").to_dict()
    assert document["verdict"] == "inconclusive"
    assert document["fairness"]["g"]["checks"]["recall_gap"]["value"] is None


@pytest.mark.parametrize("separator", [",", " × "])
def test_crossed_groups_with_separator_in_values_are_distinct(separator):
    rows = build_table(p=[f"a{separator}b", "a"], q=["c", f"b{separator}c"], x=[1, 2])
    assert len(load_table(rows, groups=["p+q"]).groups["p+q"]) == 2


@pytest.mark.parametrize(
    ("cells", "rule", "expected"),
    [
        (["a", "B ", "c", None], {"values": {"P": ["A", "b"]}, "otherwise": "Q"}, {"P": 2, "Q": 1, "(missing)": 1}),
        ([1, 2, 3, 3], {"values": {"low": [1, 2]}}, {"low": 2, "3": 2}),
        ([0, 0.5, 10, 11], {"edges": [0, 10]}, {"≤ 0": 1, "> 0 to 10": 2, "> 10": 1}),
        ([0, 0, 0, 1, 2, 3], {"quantiles": 3}, {"≤ 0": 3, "> 0 to 1": 1, "> 1": 2}),
        ([0, 0, 0, 0, 0, 3], {"quantiles": 3, "labels": ["low", "mid", "high"]}, {"low": 5, "high": 1}),
        ([5, 5], {"quantiles": 2}, {"all": 2}),
        (list(range(30)), {}, {"≤ 9": 10, "> 9 to 19": 10, "> 19": 10}),
        ([10, 9, 10], {}, {"9": 1, "10": 2}),
        (["5", "5,000", "a", "a", "a"], {}, {"5": 1, "5,000": 1, "a": 3}),
    ],
)
def test_grouping_rule_gives_expected_group_sizes(cells, rule, expected):
    assert get_group_sizes({"g": cells}, rule) == list(expected.items())


def test_sql_and_crossed_rules_give_expected_group_sizes():
    rows = {"a": [1, 5, 9, None], "b": list("ppqq")}
    assert get_group_sizes(rows, {"sql": "a > 4"}) == [("false", 1), ("true", 2), ("(missing)", 1)]
    assert get_group_sizes(rows, {"sql": "a * 2", "edges": [10]}) == [("≤ 10", 2), ("> 10", 1), ("(missing)", 1)]
    crossed_sizes = get_group_sizes(rows, {"cross": ["b", {"column": "a", "edges": [5]}]})
    assert crossed_sizes == [("p × ≤ 5", 2), ("q × > 5", 1), ("q × (missing)", 1)]


def test_spellings_of_one_value_share_a_group_and_a_code():
    rows = build_table(x=["Süd Ost", "Süd Ost", " süd ost", "Su\u0308d\u00a0Ost", "Nord", "Nord"])
    loaded = load_table(rows, {"groups": {"g": {"column": "x"}}, "features": {"x": {}}})
    assert loaded.groups["g"] == {"Nord": (2, 1), "Süd Ost": (4, 2)}
    assert loaded.features["x"] == [1, 1, 1, 1, 0, 0]


def test_grouping_that_reads_label_is_rejected():
    with pytest.raises(SpecError, match="reads the label"):
        get_group_sizes({"a": [1, 2]}, {"sql": "a + y"})


def test_column_names_with_special_characters_are_loaded(tmp_path):
    path = write_file(tmp_path, 'age<25,a[0],order,"my ""col""",a+b,y\n1,2,p,4,u,0\n0,3,q,5,v,1\n')
    loaded = load_table(path, groups=["order", "a+b"])
    assert list(loaded.groups) == ["order", "a+b"]
    assert loaded.features == {"age<25": [1, 0], "a[0]": [2, 3], 'my "col"': [4, 5]}
    spec = {"features": {"f": {"sql": '"a[0]" + "my ""col"""'}, "h": {"sql": "age<25"}}}
    assert load_table(path, spec).features == {"f": [6, 8], "h": [1, 0]}


def test_int64_codes_beyond_float_precision_are_distinct():
    assert get_group_sizes({"g": [2**60, 2**60 + 1]}) == [("1152921504606846976", 1), ("1152921504606846977", 1)]
