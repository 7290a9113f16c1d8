"""Copies of a grouping and protected columns are not automatic features, and are reported where a model reads them."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from feature_designs import OPTIONS, generate_group_copies
from sklearn.linear_model import LogisticRegression

import faircatch

SCORED_ROWS, COLUMN_SETS = generate_group_copies(0, row_count=2_000)
ROWS = SCORED_ROWS.drop(columns="risk")
OTHER_FEATURES = ["signal", "is_online"]


def audit_features(rows, groups=("g",), **options):
    return faircatch.audit_features(rows, label="y", groups=list(groups), threads=1, **options)


def list_feature_names(result):
    return [feature.name for feature in result.features.used]


def list_protected_subjects(result):
    return [finding.subject for finding in result.findings if finding.code == "model-reads-protected"]


@pytest.mark.parametrize("name", COLUMN_SETS)
def test_only_copies_are_excluded(name):
    columns = COLUMN_SETS[name]
    result = faircatch.audit(SCORED_ROWS.assign(**columns), score="risk", **OPTIONS)
    copies = [column.name for column in result.features.excluded if "determines g" in column.why]
    assert copies == ([] if name == "correlated" else list(columns))
    assert list_feature_names(result) == [*OTHER_FEATURES, *(column for column in columns if column not in copies)]


def test_indicators_that_determine_a_grouping_only_together_are_excluded_by_every_command(tmp_path):
    origin = np.random.default_rng(0).choice(3, len(ROWS), p=[0.25, 0.6, 0.15])
    rows = ROWS.assign(g=origin == 0, white=origin == 1, asian=origin == 2)
    assert list_feature_names(faircatch.audit(rows, **OPTIONS)) == OTHER_FEATURES
    assert list_feature_names(audit_features(rows, write=tmp_path / "features.csv")) == OTHER_FEATURES
    assert list(pd.read_csv(tmp_path / "features.csv")) == [*OTHER_FEATURES, "y"]
    assert list(tomllib.loads(faircatch.draft_spec(rows, label="y", groups=["g"]))["features"]) == OTHER_FEATURES


def test_copy_of_one_component_of_a_crossed_grouping_is_excluded():
    assert list_feature_names(audit_features(ROWS.assign(**COLUMN_SETS["finer"]), ["g+is_online"])) == ["signal"]


def test_feature_that_is_null_with_the_group_is_not_a_copy():
    is_guest = np.arange(len(ROWS)) % 3 == 0
    rows = ROWS.assign(g=ROWS.g.mask(is_guest), signal=ROWS.signal.mask(is_guest))
    assert list_feature_names(audit_features(rows)) == OTHER_FEATURES


def test_protected_columns_are_excluded_by_name():
    columns = dict.fromkeys(["Gender", "race_white", "is_female", "race_bet_amount"], np.arange(len(ROWS)) % 2)
    assert list_feature_names(audit_features(ROWS.assign(**columns))) == [*OTHER_FEATURES, "race_bet_amount"]


def test_copy_that_a_spec_or_an_external_model_reads_is_reported():
    rows = ROWS.assign(**COLUMN_SETS["coarser"])
    model = LogisticRegression().fit(rows[["signal", "is_inland"]], rows.y)
    listed = audit_features(rows, spec={"features": {"signal": {}, "is_inland": {}}})
    for result in (listed, faircatch.audit(rows, model=model, **OPTIONS)):
        assert list_protected_subjects(result) == ["is_inland"]
        (grouping_column,) = (column for column in result.features.excluded if column.name == "g")
        assert grouping_column.why == "For fairness testing; the model can read it from is_inland."


def test_declared_source_of_a_grouping_is_not_reported_as_a_copy():
    spec = {"groups": {"tier": {"column": "signal", "edges": [0]}}, "features": {"signal": {}}}
    assert list_protected_subjects(audit_features(ROWS, ["tier"], spec=spec)) == []


@pytest.mark.slow
@pytest.mark.parametrize("is_listed", [False, True])
def test_group_blind_remedy_reads_neither_copies_nor_protected_columns(is_listed, tmp_path):
    columns = COLUMN_SETS["renamed"] | {"gender": COLUMN_SETS["correlated"]["language"] == 0}
    columns["wealth"] = COLUMN_SETS["correlated"]["wealth"]
    spec = {"features": {name: {} for name in [*OTHER_FEATURES, *columns]}} if is_listed else None
    options = OPTIONS | {"remedies": True, "remedy": "group-blind"}
    faircatch.audit(SCORED_ROWS.assign(**columns), spec=spec, score="risk", out=tmp_path, **options)
    assert faircatch.load_model(tmp_path / "model").features == [*OTHER_FEATURES, "wealth", "risk"]
