"""A value of a grouping column that few rows or entities have is in no output, and its rows are still audited."""

import numpy as np
import pandas as pd
import pytest
from loading import COUNTING_PLAN, build_table, load_table

import faircatch

EMAIL = "ama.mensah@example.com"
ROW_COUNT = 2_400
ROLES = {"label": "y", "groups": ["g"]}


def build_payments(seed=0):
    """Return rows in which `risk` and `x` both miss frauds in North."""
    generator = np.random.default_rng(seed)
    customer = generator.integers(0, 300, ROW_COUNT)
    region = np.array(["North", "South", "East"], object)[customer % 3]
    is_fraud = generator.random(ROW_COUNT) < 0.25
    signal = generator.normal(is_fraud * np.where(region == "North", 1.5, 4))
    return pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=ROW_COUNT, freq="h"),
            "customer_id": [f"c{index}" for index in customer],
            "g": region,
            "channel": generator.choice(["web", "shop"], ROW_COUNT),
            "x": signal,
            "risk": 1 / (1 + np.exp(2 - signal)),
            "y": is_fraud.astype(int),
        }
    )


def add_personal_values(rows):
    """Return `rows` with personal data in `g`: an email on 60 rows of one customer, and a name on 3 other rows."""
    rows = rows.copy()
    rows.loc[::40, "customer_id"] = "stray"
    rows.loc[::40, "g"] = EMAIL
    rows.loc[::80, "g"] = EMAIL.upper()
    rows.loc[1:3, "g"] = "Kofi Mensah"
    return rows


def read_outputs(result, output_directory):
    result.save(output_directory)
    files = [path.read_text() for path in output_directory.rglob("*.*")]
    return " ".join([str(result), str(result.details()), *result.metrics(), *files]).lower()


def get_group_sizes(cells, rule=None, **columns):
    groups = load_table(build_table(g=cells, **columns), {"groups": {"g": rule or {}}}, plan=COUNTING_PLAN).groups["g"]
    return [(name, row_count) for name, (row_count, _) in groups.items()]


COMMANDS = {
    "audit": lambda rows: faircatch.audit(rows, label="y", groups=["g", "g+channel"], score="risk", remedies=False),
    "proxies": lambda rows: faircatch.detect_proxies(rows, label="y", groups=["channel+g"], within="g"),
    "features": lambda rows: faircatch.audit_features(rows, **ROLES),
    "compare": lambda rows: faircatch.compare(rows, **ROLES, score=["risk", "x"]),
    "monitor": lambda rows: faircatch.monitor(rows, **ROLES, score="risk", time="time", since="2025-03-01"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_rare_personal_values_are_absent_from_all_outputs(command, tmp_path):
    result = COMMANDS[command](add_personal_values(build_payments()))
    outputs = read_outputs(result, tmp_path)
    assert "mensah" not in outputs
    assert "(withheld 2)" in outputs
    assert result.data.rows == ROW_COUNT


def test_rare_personal_values_are_absent_from_draft_spec():
    assert "mensah" not in faircatch.draft_spec(add_personal_values(build_payments()), label="y").lower()


@pytest.mark.slow
def test_saved_thresholds_omit_withheld_groups_and_match_other_groups(tmp_path):
    rows = add_personal_values(build_payments()).drop(columns=["risk", "time"])
    result = faircatch.audit(rows, **ROLES, remedy="thresholds", out=tmp_path)
    assert "mensah" not in read_outputs(result, tmp_path)
    model = faircatch.load_model(tmp_path / "model")
    thresholds = model.saved.group_thresholds["g"]
    assert set(thresholds) == {"East", "North", "South"}

    rows = add_personal_values(build_payments(seed=1)).drop(columns=["risk", "time"])
    respelled = model.score(rows.assign(g=rows.g + ".")).to_pandas()
    expected = respelled.score >= rows.g.map(thresholds).fillna(model.threshold)
    assert respelled.alert.tolist() == expected.tolist()

    # North is rare in this table, so its name is withheld, but its own threshold applies.
    is_between_thresholds = respelled.score.between(thresholds["North"], model.threshold, inclusive="left") & (
        rows.g == "North"
    )
    rare_north_rows = pd.concat([rows[rows.g.isin(["South", "East"])], rows[is_between_thresholds].head(2)])
    group = faircatch.audit(rare_north_rows, model=tmp_path / "model", remedies=False).fairness["g"].groups[-1]
    assert (group.name, group.tp + group.fp) == ("(withheld 1)", 2)


def test_withholding_changes_no_count_and_no_verdict():
    rows = build_payments().assign(alert=lambda rows: rows.y)
    rows.loc[::20, ["customer_id", "g", "alert"]] = ["stray", EMAIL, 0]
    rows.loc[10::20, ["customer_id", "g"]] = ["other", "Kofi Mensah"]
    spec = {"groups": {"g": {"values": {EMAIL: [EMAIL], "Kofi Mensah": ["Kofi Mensah"]}}}}
    withheld = faircatch.audit(rows, **ROLES, decision="alert")
    named = faircatch.audit(rows, label="y", spec=spec, decision="alert")

    def list_counts(result):
        return sorted((group.tp, group.fn, group.fp, group.tn) for group in result.fairness["g"].groups)

    assert withheld.verdict == named.verdict != "pass"
    assert list_counts(withheld) == list_counts(named)
    for key, check in withheld.fairness["g"].checks.get_computed().items():
        expected = named.fairness["g"].checks.get_computed()[key]
        assert (check.verdict, check.value, check.low) == (expected.verdict, expected.value, expected.low)
    assert "mensah" not in withheld.to_json().lower()
    assert EMAIL in named.to_json()


def test_withheld_groups_sort_by_size_after_the_named_ones():
    cells = ["Bono"] * 50 + ["Volta"] * 8 + ["Ama"] + ["Kofi"] * 4 + [None]
    expected = [("Bono", 50), ("Volta", 8), ("(withheld 1)", 4), ("(withheld 2)", 1), ("(missing)", 1)]
    assert get_group_sizes(cells) == expected


def test_phone_number_is_withheld_and_short_codes_are_not():
    assert get_group_sizes([0] * 60 + [1, 244123456]) == [("0", 60), ("1", 1), ("(withheld 1)", 1)]
    assert get_group_sizes(["F", "M"] * 30 + ["X"]) == [("F", 30), ("M", 30), ("X", 1)]


def test_single_customer_value_is_withheld_without_inferred_entity():
    customers = [f"c{index}" for index in range(1_000)] + ["stray"] * 12
    rows = build_table(g=["North"] * 1_000 + [EMAIL] * 12, customer_id=customers)
    loaded = load_table(rows, groups=["g"], plan=COUNTING_PLAN)
    assert loaded.data.entity is None
    assert list(loaded.groups["g"]) == ["North", "(withheld 1)"]


def test_table_of_few_entities_withholds_only_single_entity_values():
    cells = ["North"] * 40 + ["South"] * 40 + [EMAIL] * 20
    rows = build_table(g=cells, owner=[index // 20 for index in range(100)])
    assert list(load_table(rows, groups=["g"], entity="owner", plan=COUNTING_PLAN).groups["g"]) == [
        "North",
        "South",
        "(withheld 1)",
    ]


def test_entities_are_counted_beyond_the_first_rows():
    cells = ["North"] * 25_000 + ["Volta"] * 8
    rows = build_table(g=cells, owner=[index % 500 for index in range(len(cells))])
    assert list(load_table(rows, groups=["g"], entity="owner", plan=COUNTING_PLAN).groups["g"]) == ["North", "Volta"]


def test_small_table_withholds_no_name():
    cells = ["PAYMENT"] * 3 + ["TRANSFER", "CASH_OUT"]
    assert get_group_sizes(cells) == [("CASH_OUT", 1), ("PAYMENT", 3), ("TRANSFER", 1)]


@pytest.mark.parametrize(
    "rule",
    [
        {"values": {"Volta": ["Volta"]}},
        {"no_fraud_expected": ["volta"]},
        {"sql": "CASE WHEN g LIKE 'V%' THEN 'Volta' ELSE g END"},
    ],
)
def test_name_declared_in_spec_is_not_withheld(rule):
    assert dict(get_group_sizes(["Bono"] * 60 + ["Volta"], rule)) == {"Bono": 60, "Volta": 1}


def test_spellings_of_a_value_that_is_not_audited_are_not_listed():
    rows = {"g": ["North"] * 60 + [EMAIL, EMAIL.upper()], "y": [0, 1] * 30 + [None, None]}
    assert "mensah" not in faircatch.detect_proxies(rows, **ROLES).to_json().lower()


def test_group_of_few_branches_is_not_withheld():
    rows = build_payments().drop(columns="customer_id")
    rows = rows.assign(
        g=[f"city {index % 15}" for index in rows.index], branch_id=[f"b{index % 60}" for index in rows.index]
    )
    result = faircatch.audit(rows, **ROLES, score="risk", remedies=False)
    assert result.data.entity == "branch_id"
    assert {group.name for group in result.fairness["g"].groups} == set(rows.g)
