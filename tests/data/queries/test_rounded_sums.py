"""No combination of a result's sums gives one row's amount or score, and sums of many rows stay accurate."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import faircatch
from faircatch.analyses.remedies import search

GROUPINGS = ["region", "sex", "region+sex", "district"]
ROLES = {"label": "is_fraud", "amount": "amount", "entity": False}
MONEY_GATE = {"limits": {"gates": ["recall_gap", "money_recall_gap"]}}
ACTIONS = ["approve", "review", "decline"]


def build_rows(seed, row_count=1_200):
    """Return a table in which many pairs of published sums differ by one fraud, such as each row of `planted`."""
    generator = np.random.default_rng(seed)
    is_fraud = np.arange(row_count) < row_count // 2
    district = generator.integers(0, 6, row_count)
    rows = pd.DataFrame({"is_fraud": is_fraud * 1, "district": [f"d{code}" for code in district]})
    rows["region"] = np.array(["North", "South", "West"])[district // 2]
    rows["sex"] = generator.choice(["F", "M"], row_count)
    rows["channel"] = np.where(district == 2, "ussd", "app")
    rows["amount"] = generator.lognormal(5, 1, row_count).round(4)
    rows["weight"] = generator.choice([1.0, 2.5, 4.0], row_count)
    is_north_female = (rows.region == "North") & (rows.sex == "F")
    recall = np.select([is_north_female, district == 2], [1.0, 0.25], 0.85)
    is_alert = generator.random(row_count) < np.where(is_fraud, recall, 0.1)
    rows["score"] = (is_alert + generator.uniform(0.21, 0.99, row_count)) / 2
    rows["planted"] = False

    def plant_row(condition, **values):
        index = generator.choice(rows.index[condition & is_fraud & ~rows.planted])
        rows.loc[index, ["planted", *values]] = [True, *values.values()]

    plant_row(is_north_female, score=0.3)
    plant_row(district == 4, score=0.2, channel="ussd")
    plant_row((district == 5) & (rows.score > 0.5), score=0.55)
    rows["action"] = np.select([rows.score < 0.5, rows.score < 0.6], ACTIONS[:2], ACTIONS[2])
    rows["challenger"] = (rows.score >= 0.6) * 1
    rows["incumbent"] = (rows.score >= 0.5) * 1
    return rows


def select_group(rows, grouping, name):
    values = name.split(" × ")
    return np.all([rows[column] == value for column, value in zip(grouping.split("+"), values, strict=True)], axis=0)


def select_rule(rows, rule):
    return duckdb.from_df(rows).project(f"coalesce({rule}, false) AS inside").fetchnumpy()["inside"]


class LinearSystem:
    """The published sums of one column of `rows`, each with its coefficient for every row."""

    def __init__(self, rows, column):
        self.rows = rows
        self.true_values = rows[column].to_numpy()
        self.coefficients = []
        self.sums = []
        self.money_field_count = 0

    def add_sum(self, coefficients, published):
        if published:
            self.coefficients.append(np.asarray(coefficients, float))
            self.sums.append(published)

    def add_money_missed(self, record, weights, is_alert):
        self.money_field_count += 1
        self.add_sum(weights * self.rows.is_fraud * ~is_alert, record.money_missed)

    def add_fairness(self, fairness, weights, is_alert):
        """Add each group's money missed, and the money caught that follows from it and `money_recall`."""
        for grouping, outcomes in fairness.items():
            for group in outcomes.groups:
                group_weights = weights * select_group(self.rows, grouping, group.name)
                self.add_money_missed(group, group_weights, is_alert)
                if group.money_missed and (recall := group.money_recall and group.money_recall.value):
                    caught = group.money_missed * recall / (1 - recall)
                    self.add_sum(group_weights * self.rows.is_fraud * is_alert, caught)

    def add_remedy(self, remedy, trial):
        """Add the sums of `remedy`. `trial` holds its evaluation sample, whose frauds are identified by amount."""
        sample = trial.sample
        sampled = pd.DataFrame(
            {"weight": sample.sampling_weight * sample.row_weight, "before": sample.alert, "after": trial.alerts},
            sample.amount,
        )
        sampled = sampled[sample.fraud].astype(float).reindex(self.rows.amount, fill_value=0)
        for side, fairness in (("before", remedy.before), ("after", remedy.fairness)):
            is_alert = sampled[side].to_numpy(bool)
            self.add_money_missed(remedy.totals[side], sampled.weight.to_numpy(), is_alert)
            self.add_fairness(fairness, sampled.weight.to_numpy(), is_alert)

    def solve_single_rows(self):
        """Return the relative error of the weighted least-squares value of each row that the system determines."""
        matrix = np.array(self.coefficients) / np.array(self.sums)[:, None]
        inverse = np.linalg.pinv(matrix, rcond=1e-10)
        is_determined = np.einsum("ij,ji->i", inverse, matrix) > 1 - 1e-6
        return np.abs(inverse.sum(axis=1) / self.true_values - 1)[is_determined]


def count_money_fields(result):
    return result.to_json().count('"money_missed":')


def assert_no_row_is_recovered(errors):
    assert len(errors) >= 3, "The sums must isolate some rows, or the test shows nothing."
    assert errors.min() > 1e-4, f"Recovered {(errors <= 1e-4).sum()} of {len(errors)} isolated rows."
    assert np.median(errors) > 0.03


@pytest.mark.parametrize(("seed", "weight"), [pytest.param(0, None, marks=pytest.mark.slow), (1, "weight")])
def test_linear_system_of_all_money_sums_recovers_no_row(seed, weight, monkeypatch):
    """The sums of an audit, its action levels and a comparison are combined into one linear system."""
    trials = []
    assess_trials = search.assess_trials

    def record_trials(audited, new_trials):
        trials.extend(new_trials)
        return assess_trials(audited, new_trials)

    monkeypatch.setattr(search, "assess_trials", record_trials)
    rows = build_rows(seed)
    weights = rows.weight if weight else np.ones(len(rows))
    options = ROLES | {"groups": GROUPINGS, "weight": weight}
    table = rows[["is_fraud", "region", "sex", "district", "channel", "amount", "weight"]]
    audit = faircatch.audit(table.assign(score=rows.score), score="score", threshold=0.5, **options)
    action_audit = faircatch.audit(
        table.drop(columns="channel").assign(action=rows.action), decision="action", actions=ACTIONS, **options
    )
    comparison_result = faircatch.compare(rows, decision=["incumbent", "challenger"], **options)

    system = LinearSystem(rows, "amount")
    is_alert = rows.score >= 0.5
    for result in (audit, action_audit):
        system.add_money_missed(result.model, weights, is_alert)
        system.add_fairness(result.fairness, weights, is_alert)
        for blind_spot in result.blind_spots:
            system.add_money_missed(blind_spot, weights * select_rule(rows, blind_spot.rule), is_alert)
    for remedy, trial in zip(audit.remedies, trials, strict=True):
        system.add_remedy(remedy, trial)
    for step in action_audit.steps:
        system.add_fairness(step.fairness, weights, rows.action.map(ACTIONS.index) >= ACTIONS.index(step.action))
    for side in ("incumbent", "challenger"):
        compared_model = getattr(comparison_result.comparison, side)
        system.add_money_missed(compared_model.model, weights, rows[side] == 1)
        system.add_fairness(compared_model.fairness, weights, rows[side] == 1)

    assert audit.blind_spots and audit.remedies and audit.operating_points and len(action_audit.steps) == 2
    assert system.money_field_count == sum(map(count_money_fields, (audit, action_audit, comparison_result)))
    assert_no_row_is_recovered(system.solve_single_rows())


@pytest.mark.parametrize(("seed", "weight"), [(2, None), (3, "weight")])
def test_linear_system_of_mean_scores_recovers_no_row(seed, weight):
    rows = build_rows(seed)
    generator = np.random.default_rng(seed)
    # In each of three score bands, North has one F row and five M rows.
    for index, lower_edge in enumerate((0.0001, 0.001, 0.01)):
        for sex, count in (("F", 1), ("M", 5)):
            members = rows.index[(rows.region == "North") & (rows.sex == sex)][index * count : (index + 1) * count]
            rows.loc[members, "score"] = lower_edge * generator.uniform(1.1, 9.9, count)
    weights = rows.weight if weight else np.ones(len(rows))
    table = rows[["is_fraud", "region", "sex", "amount", "weight", "score"]]
    options = ROLES | {"groups": ["region", "region+sex"], "weight": weight, "remedies": False}
    result = faircatch.audit(table, score="score", threshold=0.5, **options)
    system = LinearSystem(rows, "score")
    for grouping, bands in result.calibration.items():
        for band in bands:
            is_in_band = (rows.score >= band.score_from) & (rows.score < band.score_to)
            band_weights = weights * is_in_band * select_group(rows, grouping, band.group)
            system.add_sum(band_weights / band_weights.sum(), band.mean_score)
    assert_no_row_is_recovered(system.solve_single_rows())


def test_dominant_amounts_within_same_grid_interval_give_identical_results():
    """Non-linear outputs are identical too: confidence bounds, the money check and its change."""

    def compare_with_amounts(amounts):
        rows = build_rows(4)
        rows.loc[rows.planted, "amount"] = amounts
        options = ROLES | {"groups": GROUPINGS, "weight": "weight", "spec": MONEY_GATE}
        return faircatch.compare(rows, decision=["incumbent", "challenger"], **options).to_dict()

    lower_result = compare_with_amounts([12_300, 16_400, 49_200])
    upper_result = compare_with_amounts([16_300, 24_500, 65_500])
    assert lower_result["comparison"]["groupings"]["sex"]["other_changes"]["money_recall_gap"]["value"]
    for section in ("comparison", "findings", "summary"):
        assert lower_result[section] == upper_result[section]


def build_crossed_rows(single_amount):
    """Return a table in which North × F has one false negative, of `single_amount`."""
    generator = np.random.default_rng(0)
    records = []
    for region, sex, miss_count in (("North", "F", 1), ("North", "M", 9), ("South", "F", 4), ("South", "M", 8)):
        for index in range(300):
            is_alert = index >= miss_count if index < 50 else index % 25 == 0
            amount = round(generator.uniform(10, 500), 2)
            records.append((region, sex, amount, int(is_alert), int(index < 50)))
    rows = pd.DataFrame(records, columns=["region", "sex", "amount", "alert", "is_fraud"])
    rows.loc[0, "amount"] = single_amount
    return rows


def test_crossed_group_subtraction_does_not_reveal_single_amount():
    options = ROLES | {"groups": ["region", "region+sex"], "decision": "alert"}
    result = faircatch.audit(build_crossed_rows(7777.77), **options)
    money_missed = {
        group.name: group.money_missed for outcomes in result.fairness.values() for group in outcomes.groups
    }
    assert money_missed["North × F"] is None
    assert money_missed["North"] - money_missed["North × M"] != approx(7777.77, rel=0.05)
    other_result = faircatch.audit(build_crossed_rows(6200.0), **options)
    assert (other_result.model, other_result.fairness, other_result.metrics()) == (
        result.model,
        result.fairness,
        result.metrics(),
    )


def audit_missed_amounts(amounts_by_group):
    """Return `money_missed` by group, for groups with the given missed amounts and ten true positives each."""
    records = []
    for name, amounts in amounts_by_group.items():
        records += [(name, amount, 0, 1) for amount in amounts]
        records += [(name, 5.0, 1, 1), (name, 5.0, 0, 0)] * 10
    rows = pd.DataFrame(records, columns=["kind", "amount", "alert", "is_fraud"])
    result = faircatch.audit(rows, groups=["kind"], decision="alert", **ROLES)
    return {group.name: group.money_missed for group in result.fairness["kind"].groups}


def test_sums_of_few_nonzero_amounts_are_withheld():
    amounts = {"no_misses": [], "one_zero": [0.0], "two": [7.0, 9.0], "padded": [7.0] + [0.0] * 20}
    amounts |= {"few_zeros": [0.0] * 4, "blank": [np.nan] * 3, "many_zeros": [0.0] * 10}
    assert audit_missed_amounts(amounts) == dict.fromkeys(amounts) | {"no_misses": 0, "many_zeros": 0}


def test_sums_of_many_rows_are_within_two_percent():
    generator = np.random.default_rng(5)
    amounts = {
        "lognormal": generator.lognormal(4, 1, 300),
        "capped": np.minimum(generator.lognormal(13, 1.7, 1_000), 1e7),
        "one_price": np.full(100, 49.99),
        "powers_of_two": np.full(100, 64.0),
        "tiny": generator.uniform(1e-9, 1e-8, 100),
        "negative": -generator.uniform(10, 500, 100),
        "with_refunds": generator.uniform(-100, 500, 200),
    }
    expected = {name: values.sum() for name, values in amounts.items()}
    assert audit_missed_amounts(amounts) == approx(expected, rel=0.02, abs=0)


@pytest.mark.parametrize("limit", [0.405, 0.409])
def test_money_gate_uses_exact_amounts_and_its_bounds_agree(limit):
    """Amounts of 1,030 and 1,530 are in one interval, and give exact lower bounds of 0.411 and 0.402.

    The rounded lower bound, 0.407 for both, lies between the two values of `limit`.
    """

    def check_money_gap(large_amount):
        records = [("a", 10.0, 1, 1)] * 800 + [("a", 10.0, 0, 1)] * 800 + [("a", large_amount, 0, 1)]
        records += [("b", 10.0, 1, 1)] * 1_500 + [("b", 10.0, 0, 1)] * 100
        records += [("a", 10.0, 0, 0), ("b", 10.0, 0, 0)] * 500
        rows = pd.DataFrame(records, columns=["kind", "amount", "alert", "is_fraud"])
        spec = {"limits": {"gates": ["money_recall_gap"], "money_recall_gap": limit}}
        result = faircatch.audit(rows, groups=["kind"], decision="alert", spec=spec, verified_labels=True, **ROLES)
        return result.fairness["kind"].checks.money_recall_gap

    checks = [check_money_gap(amount) for amount in (1_030.0, 1_530.0)]
    assert checks[0].value == checks[1].value
    assert [check.verdict for check in checks] == ["fail", "inconclusive"]
    assert checks[1].low <= limit <= checks[0].low
