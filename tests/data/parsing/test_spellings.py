"""Variant spellings of labels, decisions, actions and groups are merged or rejected; distinct values are not merged."""

from itertools import combinations

import pytest
from loading import EVALUATION_PLAN, build_table, load_table

import faircatch
from faircatch import DataError
from faircatch.data.parsing.spellings import compute_variant_key
from faircatch.models.policy import AlertPolicy


def to_full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


def list_variants(word):
    templates = ["{}.", "{},", "{};", "{}!", "{}...", "{}。", "'{}", '"{}"', "“{}”", "['{}']", "({})", "{}_", "{} ."]
    templates += ["{}\u200c", "\u200e{}", "{}\u3000", "\u2060{}", "{}\x00", "{}\ufe0f", "{}|"]
    templates += ["<b>{}</b>&nbsp;", "\x1b[32m{}\x1b[0m"]
    infix_variants = [word[:2] + character + word[2:] for character in "\u200b\u00ad"]
    return [*(template.format(word) for template in templates), *infix_variants, to_full_width(word)]


def get_merges(summary):
    return {(merge.column, merge.value): set(merge.spellings) for merge in summary.merged}


def get_group_sizes(cells, rule=None):
    groups = load_table(build_table(g=cells, x=[0] * len(cells)), {"groups": {"g": rule or {}}}).groups["g"]
    return {name: row_count for name, (row_count, _) in groups.items()}


@pytest.mark.parametrize(
    "spellings",
    [
        ["North East", "North-East", "north_east", "North  East", "NorthEast", "North\u202fEast", "North\u2013East"],
        ["U.S.", "US", "u.s"],
        ["18-25", "18 - 25", "18\u201325", to_full_width("18-25"), "'18-25'"],
        ["1", "1.", "1.0", "'1", to_full_width("1"), "\u0661", "1.0,"],
        ["-1", "\u22121", "'-1'"],
        ["A+", "a+.", '"A+"', to_full_width("A+"), "A +"],
        ["North", "N\u043erth"],
        ["北区", "北区。", "「北区」"],
        ["ガス", "\uff76\uff9e\uff7d"],
    ],
)
def test_variants_share_a_key(spellings):
    assert len(set(map(compute_variant_key, spellings))) == 1


def test_distinct_values_form_separate_groups():
    values = ["A+", "A-", "A", "A*", "C", "C++", "C#", "1.5", "15", "1,5", "-1", "1", ".5", "5", "5'", '5"', "5%", "$5"]
    values += ["<25", "25", "25+", "25-", ">25", "≤25", "2-5", "25..", "(0, 5]", "[0, 5)", "10²", "102", "-", "?", "."]
    values += ["fraud", "not fraud", "fraud?", "Gold", "Gold+", "Gold-", "BBB", "BBB-", "Süd", "Sud", "missing"]
    values += ["<a>", "<b>", "<unknown>", "R&D"]
    assert [pair for pair in combinations(values, 2) if len(set(map(compute_variant_key, pair))) == 1] == []
    assert get_group_sizes([*values, None] * 5) == dict.fromkeys([*values, "(missing)"], 5)


def test_label_variants_are_merged_and_reported():
    variants = ["fraud", *list_variants("fraud")]
    summary = load_table(build_table(x=[0] * (len(variants) + 2), y=[*variants, "ok", "ok"]), positive="fraud").data
    assert summary.frauds == len(variants)
    assert get_merges(summary) == {("y", "fraud"): set(variants)}


def test_misspelled_false_negatives_still_fail_the_audit():
    labels = ["fraud", "fraud."] * 200 + ["ok"] * 400 + ["fraud"] * 400 + ["ok"] * 400
    rows = {"y": labels, "g": ["North"] * 800 + ["South"] * 800, "alert": [int(label == "fraud") for label in labels]}
    result = faircatch.audit(rows, label="y", groups=["g"], decision="alert", positive="fraud")
    assert result.verdict == "fail"
    assert [(group.tp, group.fn) for group in result.fairness["g"].groups] == [(200, 200), (400, 0)]


def test_boolean_label_variants_need_no_positive_value():
    labels = ["1", "1.", to_full_width("1"), "'yes'", "0", "No.", "N/A.", "\u200c"]
    loaded = load_table(build_table(x=[0] * len(labels), y=labels))
    assert loaded.labels == [1, 1, 1, 1, 0, 0]
    assert [(left_out.reason, left_out.rows) for left_out in loaded.data.left_out] == [("no label", 2)]


@pytest.mark.parametrize(
    ("positive", "near_miss"),
    [
        *(("fraud", typo) for typo in ("fruad", "frad", "fraudd", "froud", "frauds", "fraúd", "fraud*", "#fraud")),
        ("confirmed fraud", "confirmed fruad"),
        ("fraud", "fraud\tnote"),
        ("fraud", "fraud\nnote"),
        ("bad", "bda"),
        ("1", "1*"),
        ("1", "yes-"),
    ],
)
def test_near_miss_of_the_positive_label_is_rejected_by_name(positive, near_miss):
    rows = build_table(x=[0] * 3, y=[positive, near_miss, "ok"])
    with pytest.raises(DataError, match="may be a misspelling") as raised:
        load_table(rows, positive=positive)
    assert f'"{near_miss}"' in str(raised.value)
    assert load_table(rows, positive=positive, missing=[near_miss]).labels == [1, 0]


@pytest.mark.parametrize(
    "labels",
    [
        ["fraud", "not fraud", "fraud?", "no_fraud", "nonfraud", "nfraud"],
        ["1", "-1", "11", "1.5"],
        ["A", "A+", "A-", "A*"],
        ["class_a", "class_b", "class_c"],
        ["gradeA", "gradeB", "gradeC"],
        ["level1", "level2", "level11"],
        ["hold", "sold", "old"],
        ["审核不通过", "审核已通过", "审核通过"],
        ["abnormal", "normal", "unknown"],
        ["stolen", "stoles"],
    ],
)
def test_labels_distinct_from_positive_are_negative(labels):
    loaded = load_table(build_table(x=[0] * len(labels), y=labels), positive=labels[0])
    assert loaded.labels == [1] + [0] * (len(labels) - 1)


def test_rare_ambiguous_label_is_listed_in_notes():
    notes = load_table(build_table(x=[0] * 22, y=["fraud", "fraud?", *["ok"] * 20]), positive="fraud").data.notes
    assert 'Labels counted as legitimate: "fraud?" and "ok".' in notes


@pytest.mark.parametrize("options", [{"alert_value": "decline"}, {"actions": "approve,decline"}])
def test_decision_variants_are_merged_and_reported(options):
    variants = ["decline", *list_variants("decline")]
    decisions = [*variants, "approve", "approve."]
    result = faircatch.audit(
        build_table(g=["a"] * len(decisions), d=decisions), label="y", groups=["g"], decision="d", **options
    )
    assert result.model.alerts == len(variants)
    assert get_merges(result.data)["d", "decline"] == set(variants)


@pytest.mark.parametrize("options", [{"alert_value": "decline"}, {"actions": "approve,decline"}])
def test_near_miss_of_a_decision_is_rejected_by_name(options):
    with pytest.raises(DataError, match='"declnie"'):
        load_table(build_table(d=["decline", "declnie", "approve"]), plan=EVALUATION_PLAN, decision="d", **options)


def test_group_variants_are_merged_and_reported():
    variants = list_variants("North")
    cells = ["North"] * 30 + ["South"] * 30 + variants
    loaded = load_table(build_table(g=cells, x=[0] * len(cells)), groups=["g"])
    assert {name: size for name, (size, _) in loaded.groups["g"].items()} == {"North": 30 + len(variants), "South": 30}
    assert get_merges(loaded.data) == {("g", "North"): {"North", *variants}}


def test_stratum_variants_are_merged_and_reported():
    rows = build_table(g=["a", "a", "b", "b"] * 10, s=["web"] * 20 + ["shop"] * 19 + ["shop."])
    result = faircatch.detect_proxies(rows, label="y", groups=["g"], within="s")
    assert result.proxies["g"].within.strata == 2
    assert get_merges(result.data) == {("s", "shop"): {"shop", "shop."}}


def test_variant_of_listed_value_maps_to_its_group():
    rule = {"values": {"Upper": ["North"]}, "otherwise": "Rest"}
    assert get_group_sizes(["North", "North.", "South"], rule) == {"Upper": 2, "Rest": 1}


def test_spec_can_map_variants_to_separate_groups():
    rule = {"values": {"North": ["North"], "North.": ["North."]}}
    assert get_group_sizes(["North", "north", "North."], rule) == {"North": 2, "North.": 1}


def test_invisible_group_value_is_missing():
    assert get_group_sizes(["a", "\u200c", None]) == {"a": 1, "(missing)": 2}


@pytest.mark.parametrize("rule", [{}, {"values": {"Upper": ["North"]}, "otherwise": "Rest"}])
@pytest.mark.parametrize("variant", ["North*", "North-", "#North"])
def test_group_with_an_ambiguous_symbol_is_rejected_by_name(variant, rule):
    with pytest.raises(DataError, match="only in symbols") as raised:
        get_group_sizes(["North", variant, "South"], rule)
    assert f'"{variant}"' in str(raised.value)
    assert get_group_sizes(["North", variant], {"values": {"North": ["North", variant]}}) == {"North": 2}
    assert get_group_sizes(["North", variant], {"values": {"Other": [variant]}}) == {"North": 1, "Other": 1}


def test_group_threshold_lookup_matches_variant_spellings():
    policy = AlertPolicy("", 0.5, {"g": {"North": 0.1, "A+": 0.2, "(missing)": 0.3}})
    assert policy.resolve_thresholds(["north.", "'A+'", "A", "missing", "(missing)"]) == [0.1, 0.2, 0.5, 0.5, 0.3]
    intersection_policy = AlertPolicy("", 0.5, {"g": {"North × F": 0.1}})
    assert intersection_policy.resolve_thresholds(["North. × F", '"""North""" × F', "North × M"]) == [0.1, 0.1, 0.5]


def test_group_threshold_lookup_prefers_exact_spelling():
    policy = AlertPolicy("", 0.5, {"g": {"North": 0.1, "North.": 0.2}})
    assert policy.resolve_thresholds(["NORTH", "North.", "North,"]) == [0.1, 0.2, 0.5]
