import pytest
from loading import TRAINING_PLAN, build_feature_spec, build_table, load_table, write_file

from faircatch import DataError, SpecError

ROWS = build_table(amount=[1, 2, 3, 4], sex=list("ffmm"), flagged=[0, 1, 0, 1], who=list("pqrs"), kind=list("CCDC"))
EXCLUSION_SPEC = {"groups": {"sex": {}}, "excluded": {"flagged": {"kind": "leak"}, "who": {"kind": "identifier"}}}


def test_feature_dependencies_resolve_in_any_declaration_order():
    features = load_table(ROWS, build_feature_spec(c="b + a", b="a * 10", a="amount + 1")).features
    assert features == {"c": [22, 33, 44, 55], "b": [20, 30, 40, 50], "a": [2, 3, 4, 5]}


@pytest.mark.parametrize(
    ("sql", "reason"),
    [("Y", "the label"), ("sex = 'f'", "a grouping"), ("flagged", "a leak"), ("length(who)", "an identifier")],
)
def test_indirect_read_of_forbidden_column_is_rejected(sql, reason):
    with pytest.raises(SpecError, match=f'"outer" reads .* through inner, which is .*{reason}.*"inner" reads'):
        load_table(ROWS, EXCLUSION_SPEC | {"features": {"outer": {"sql": '"inner" + 1'}, "inner": {"sql": sql}}})


def test_declared_category_codes_are_stable_when_category_is_absent():
    loaded = load_table(ROWS, {"features": {"kind": {"categories": ["A", "B", "C"]}}})
    assert loaded.features == {"kind": [2, 2, None, 2]}
    assert [(unseen.rows, list(unseen.values)) for unseen in loaded.data.unseen] == [(1, [])]
    frequent_unseen = load_table(build_table(kind=["A", "D"] * 10), {"features": {"kind": {"categories": ["A"]}}})
    assert [(unseen.rows, list(unseen.values)) for unseen in frequent_unseen.data.unseen] == [(10, ["D"])]


def test_where_filter_reports_excluded_row_count():
    loaded = load_table(ROWS, build_feature_spec(f="amount"), where="amount < 4 AND kind = 'c'")
    assert (loaded.features, loaded.data.rows_left_out) == ({"f": [1, 2]}, 2)


def test_options_override_spec():
    spec = {"data": {"label": "flagged", "legit_weight": 2}, "groups": {"sex": {}}}
    loaded = load_table(ROWS, spec, groups=["kind"])
    assert (loaded.spec.data.label, loaded.spec.data.legit_weight, list(loaded.groups)) == ("y", 2, ["kind"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[data]\nlable = "y"', 'unknown key "lable". Did you mean "label"'),
        ('label = "y"', r"belongs under \[data\]"),
        ("[group.sex]", 'Did you mean "groups"'),
        ("[groups.g]\nedge = [1]", 'groups.g: unknown key "edge". Did you mean "edges"'),
        ("[groups.amount]\nedges = [2, 1]", "edges must be strictly increasing"),
        ('[groups.amount]\nedges = [1]\nlabels = ["a"]', "2 bins need 2 labels"),
        ('[groups.kind]\nvalues = { p = ["C"], q = ["c"] }', "is duplicated"),
        ("[limits]\nrecall_gap = 10", "limits.recall_gap"),
        ("[operating_point]\nthreshold = 0.5\nalert_rate = 0.1", "one operating point"),
        ('[features.a]\nsql = "b"\n[features.b]\nsql = "a"', "a → b → a"),
        ('[features.flagged]\n[excluded.flaged]\nkind = "leak"', 'reads "flagged". Did you mean that'),
        ("[data]\nlabel = “y”", "straight quotes"),
    ],
)
def test_invalid_spec_raises_specific_error(tmp_path, text, message):
    with pytest.raises(SpecError, match=message):
        load_table(ROWS, write_file(tmp_path, text, "spec.toml"))


@pytest.mark.parametrize(
    "spec",
    [
        build_feature_spec(f="amuont * 2"),
        {"groups": {"amuont": {}}},
        {"data": {"time": "amuont"}},
        {"data": {"text": "amuont"}},
    ],
)
def test_unknown_column_error_suggests_closest_name(spec):
    with pytest.raises(DataError, match='Did you mean "amount"'):
        load_table(ROWS, spec)


def test_spec_with_bom_crlf_and_capitalised_key_loads(tmp_path):
    assert load_table(ROWS, write_file(tmp_path, "\ufeff[Features.amount]\r\n", "spec.toml")).features == {
        "amount": [1, 2, 3, 4]
    }


def test_time_split_requires_time_column():
    with pytest.raises(SpecError, match="--time"):
        load_table(ROWS, plan=TRAINING_PLAN, split="time")
