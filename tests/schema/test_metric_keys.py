"""Keys of `metrics()` and names in junit.xml are distinct, valid and stable."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import faircatch
from faircatch.schema.metric_names import build_metric_names

ROW_COUNT = 600
NAMES = [
    "北区",
    "南区",
    "Север",
    "Юг",
    "किला",
    "कुला",
    "Süd",
    "Söd",
    "A+",
    "A-",
    "A*",
    "C#",
    "C++",
    "10%",
    "10+",
    "<=25",
]
NAMES += [
    "< 25",
    "🍎",
    "🍏",
    "x" * 70 + "a",
    "x" * 70 + "b",
    "区" * 70 + "北",
    "区" * 70 + "南",
    "A/B",
    "A&B",
    "..",
    "/",
]


def audit_columns(spec=None, **columns):
    labels = np.arange(ROW_COUNT) // 50 % 2
    rows = {name: np.resize(np.array(cells), ROW_COUNT) for name, cells in columns.items()}
    groups = [] if spec else list(columns)
    return faircatch.audit(rows | {"y": labels, "alert": labels}, spec=spec, label="y", groups=groups, decision="alert")


def get_group_keys(result):
    return [key.split(".")[3] for key in result.metrics() if ".groups." in key and key.endswith(".alert_rate")]


def list_junit_names(result):
    cases = ElementTree.fromstring(result.to_junit()).iter("testcase")
    return [(case.get("classname"), case.get("name")) for case in cases]


def test_keys_are_distinct_and_valid_in_any_script():
    result = audit_columns(地区=NAMES, 渠道=["web", "shop"])
    metrics = result.metrics()
    assert len(set(get_group_keys(result))) == len(NAMES) + 2
    assert {
        "fairness.地区.recall_gap",
        "fairness.渠道.recall_gap",
        "fairness.地区.groups.北区.recall",
    } <= metrics.keys()
    assert [key for key in metrics if not re.fullmatch(r"[\w.-]+", key) or len(key.encode()) > 250] == []
    assert len(set(list_junit_names(result))) == len(list_junit_names(result))


def test_key_does_not_depend_on_the_other_names():
    assert build_metric_names(NAMES) == {name: build_metric_names([name])[name] for name in NAMES}


def test_names_that_differ_in_separators_get_distinct_keys_in_any_order():
    names = ["a b", "a_b", "a+b"]
    components = build_metric_names(names)
    assert len(set(components.values())) == 3
    assert components["a_b"] == "a_b"
    assert components == build_metric_names(reversed(names))


def test_released_keys_are_unchanged():
    expected = {
        "Native American": "Native_American",
        "African-American": "African-American",
        "Hispanic/Latino": "Hispanic_Latino",
        "region+sex": "region_sex",
        "North × F": "North___F",
        "(missing)": "_missing_",
        "≤ 1,000.5": "up_to_1_000_5",
        "> 25 to 45": "over_25_to_45",
        "65+": "65_",
    }
    assert build_metric_names(expected) == expected


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"column": "x"}, ["quantile_1", "quantile_2", "quantile_3"]),
        ({"column": "x", "quantiles": 2, "labels": ["low", "high"]}, ["low", "high"]),
        ({"column": "x", "edges": [100]}, ["up_to_100", "over_100"]),
        ({"cross": ["sex", {"column": "x", "quantiles": 2}]}, ["F___quantile_1", "F___quantile_2"]),
    ],
)
def test_bin_keys_are_stable_when_distribution_shifts(rule, expected):
    spec = {"groups": {"g": rule}}
    before = audit_columns(spec, x=np.arange(ROW_COUNT), sex=["F"])
    after = audit_columns(spec, x=np.arange(ROW_COUNT) * 1.5, sex=["F"])
    assert get_group_keys(before) == get_group_keys(after) == expected
    assert list_junit_names(before) == list_junit_names(after)


def test_bin_keys_are_stable_with_ties_and_on_rerun_with_frozen_edges():
    cells = [0] * 8 + [1, 2]
    result = audit_columns({"groups": {"x": {"quantiles": 3}}}, x=cells)
    rerun = audit_columns(result.to_dict()["provenance"]["spec"], x=cells)
    assert get_group_keys(result) == get_group_keys(rerun) == ["quantile_1", "quantile_3"]


def test_withheld_group_has_no_key():
    assert get_group_keys(audit_columns(g=["North"] * (ROW_COUNT - 1) + ["Kofi Mensah"])) == ["North"]
