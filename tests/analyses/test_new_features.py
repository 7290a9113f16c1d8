import tomllib

import numpy as np
import pyarrow.parquet as pq
import pytest
from improvements import generate_customer_histories
from loading import TRAINING_PLAN
from pytest import approx

import faircatch
from faircatch.analyses.remedies import new_features
from faircatch.analyses.remedies.candidates import generate_candidate_features
from faircatch.analyses.remedies.trials import match_alert_budget
from faircatch.pipeline.job import open_job

OPTIONS = {"label": "y", "groups": ["g"]}


@pytest.fixture(scope="module")
def rows():
    return generate_customer_histories(np.random.default_rng(0), has_bursts=True)


def compute_candidate_values(rows, **options):
    """Return a mapping from each candidate feature to its values, sorted by the last feature of `rows`."""
    with open_job(rows, None, OPTIONS | options) as job:
        dataset = job.load_dataset(TRAINING_PLAN)
        features = generate_candidate_features(dataset)
        columns = "".join(f", CAST({feature.table_sql} AS DOUBLE) AS {feature.name}" for feature in features)
        values = dataset.table.engine.fetch_arrow(
            f"SELECT {dataset.features[-1].column}{columns} FROM {dataset.table.sql} ORDER BY 1"
        )
        return {feature: values[feature.name].to_numpy() for feature in features}


def test_features_are_selected_and_evaluated_on_different_splits(rows, monkeypatch):
    trials = []
    monkeypatch.setattr(
        new_features,
        "match_alert_budget",
        lambda *arguments: trials.append(arguments[0]) or match_alert_budget(*arguments),
    )
    faircatch.audit(rows, spec={"limits": {"gates": ["recall_gap"]}}, **OPTIONS)
    assert [set(trial.split_index) for trial in trials] == [{1}]


def test_suggested_spec_lines_reproduce_recall_gain(rows):
    result = faircatch.audit(rows, spec={"limits": {"gates": ["recall_gap"]}}, **OPTIONS)
    remedy = result.remedies[0]
    assert (remedy.name, remedy.outcome, remedy.worst_group) == ("new-features", "helps", "1")
    assert "time_since_last_row" in [feature.name for feature in remedy.features] and remedy.gain.low > 0.1
    assert all(feature.why and feature.reveals["g"] < 0.6 for feature in remedy.features)
    assert next(finding for finding in result.findings if finding.code == "remedy-helps").action.startswith(
        "Have the model retrained"
    )
    second_audit = faircatch.audit(
        rows, spec=tomllib.loads(remedy.spec_lines), split="folds", remedies=False, **OPTIONS
    )
    assert second_audit.fairness["g"].groups[1].recall.value == approx(
        remedy.fairness["g"].groups[1].recall.value, abs=0.06
    )


@pytest.mark.parametrize("time_format", ["dates", "steps"])
def test_candidate_values_match_their_spec_sql(rows, time_format, tmp_path):
    rows = rows[:4_000].assign(balance=lambda frame: frame.index % 50 * 10.5)
    rows = rows[[*rows.columns.drop("signal"), "signal"]].sort_values("signal")
    if time_format == "steps":
        rows = rows.assign(when=(rows.when - rows.when.min()).dt.total_seconds() // 3_600)
    values_by_candidate = compute_candidate_values(rows, time="when")
    spec = {"features": {candidate.name: {"sql": candidate.sql} for candidate in values_by_candidate}}
    faircatch.audit_features(rows, spec=spec, write=tmp_path / "f.parquet", **OPTIONS)
    assert len(values_by_candidate) == 10
    for candidate, values in values_by_candidate.items():
        assert pq.read_table(tmp_path / "f.parquet")[candidate.name].to_numpy() == approx(values, nan_ok=True), (
            candidate.name
        )


def test_candidates_respect_excluded_columns_and_downsampling(rows):
    assert not any(
        "amount" in candidate.sql
        for candidate in compute_candidate_values(rows[:4_000], amount="amount", exclude=["amount"])
    )
    assert not compute_candidate_values(rows[:4_000], exclude=["when"])
    assert not compute_candidate_values(rows[:4_000], legit_weight=5)


def test_no_features_are_suggested_when_history_is_uninformative():
    result = faircatch.audit(generate_customer_histories(np.random.default_rng(1), has_bursts=False), **OPTIONS)
    assert not any(remedy.spec_lines for remedy in result.remedies)


def test_saving_new_features_remedy_as_model_is_rejected(rows, tmp_path):
    with pytest.raises(faircatch.SpecError, match="lines for the spec"):
        faircatch.audit(rows, remedy="new-features", out=tmp_path, **OPTIONS)


@pytest.mark.slow
def test_new_features_improve_worst_age_band_of_cards_data(real_data):
    cards_directory = real_data / "cards"
    join_options = {"join": cards_directory / "customers.csv", "on": "cc_num"}
    remedy = faircatch.audit(
        cards_directory / "transactions.parquet", label="is_fraud", groups=["dob"], **join_options
    ).remedies[0]
    assert remedy.name == "new-features" and remedy.gain.value >= 0.1
    assert {group.standing for group in remedy.changes["dob"].groups} <= {"gains", "unchanged"}
