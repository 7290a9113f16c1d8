"""Window features, compared with a pandas reference implementation."""

import numpy as np
import pandas as pd
import pytest
from loading import build_feature_spec, load_table

import faircatch
from faircatch import DataError, SpecError

RECENT_WINDOW = "(PARTITION BY who ORDER BY t RANGE BETWEEN 24 PRECEDING AND 1 PRECEDING)"
UNBOUNDED_WINDOW = "(PARTITION BY who ORDER BY t RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
FEATURE_SQL = {
    "recent_count": f"count(*) OVER {RECENT_WINDOW}",
    "recent_total": f"sum(amount) OVER {RECENT_WINDOW}",
    "large_count": f"count(*) FILTER (WHERE amount > 50) OVER {RECENT_WINDOW}",
    "time_since_last": f"t - max(t) OVER {UNBOUNDED_WINDOW}",
    "mean_amount": f"avg(amount) OVER {UNBOUNDED_WINDOW}",
    "amount_ratio": "amount / mean_amount",
}
SPEC = build_feature_spec(**FEATURE_SQL) | {"excluded": {"who": {"kind": "identifier"}}}


@pytest.fixture(scope="module")
def payments():
    """Return unsorted payments with tied times and null keys."""
    generator = np.random.default_rng(0)
    row_count = 300
    amounts = generator.integers(1, 100, row_count)
    keys = generator.choice(["a", "A", "b", "c", None], row_count)
    return pd.DataFrame({"who": keys, "t": generator.integers(0, 150, row_count), "amount": amounts, "y": amounts > 70})


@pytest.fixture(scope="module")
def expected_features(payments):
    def compute_features(row):
        if pd.isna(row.who):
            return [np.nan] * 6
        prior_rows = payments[(payments.who == row.who) & (payments.t < row.t)]
        recent_amounts = prior_rows.amount[prior_rows.t >= row.t - 24]
        mean_amount = prior_rows.amount.mean()
        aggregates = [len(recent_amounts), recent_amounts.sum(min_count=1), (recent_amounts > 50).sum()]
        return [*aggregates, row.t - prior_rows.t.max(), mean_amount, row.amount / mean_amount]

    return pd.DataFrame(map(compute_features, payments.itertuples()), columns=list(FEATURE_SQL), dtype=float)


def test_written_window_features_match_pandas_in_input_order(payments, expected_features, tmp_path):
    payments.to_csv(tmp_path / "in.csv", index=False)
    faircatch.audit_features(tmp_path / "in.csv", spec=SPEC, label="y", write=tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")[list(FEATURE_SQL)], expected_features)


def test_interval_window_over_timestamps_matches_pandas(payments, expected_features):
    timestamped_rows = payments.assign(t=pd.Timestamp("2025-01-01") + pd.to_timedelta(payments.t, "h"))
    sql = FEATURE_SQL["recent_total"].replace("24 P", "INTERVAL 1 DAY P").replace("1 P", "INTERVAL 1 SECOND P")
    for rows in (timestamped_rows, timestamped_rows.astype({"t": str})):
        actual = load_table(rows, build_feature_spec(f=sql)).features["f"]
        np.testing.assert_allclose(np.array(actual, float), expected_features.recent_total)


def test_rows_excluded_by_where_are_included_in_windows(payments, expected_features):
    loaded = load_table(payments, SPEC, where="t > 50")
    np.testing.assert_allclose(
        np.array(loaded.features["recent_count"], float), expected_features.recent_count[payments.t > 50]
    )
    assert (loaded.spec.data.split, loaded.spec.data.time) == ("time", "t")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("count(*) OVER (ORDER BY t)", "strictly earlier"),
        ("count(*) OVER (ORDER BY t ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)", "strictly earlier"),
        ("count(*) OVER (ORDER BY t RANGE BETWEEN 3 PRECEDING AND CURRENT ROW)", "strictly earlier"),
        ("count(*) OVER (ORDER BY t RANGE BETWEEN 3 PRECEDING AND 0 PRECEDING)", "strictly earlier"),
        (FEATURE_SQL["recent_count"].replace("BY t", "BY t DESC"), "ascending"),
        (FEATURE_SQL["recent_count"].replace("BY t", "BY -t"), "ascending"),
        (FEATURE_SQL["recent_count"].replace("BY t", "BY amount"), "ORDER BY t"),
        (f"max(amount, 2) OVER {RECENT_WINDOW}", "a window takes"),
        (f"count(who) OVER {RECENT_WINDOW}", "an identifier"),
        (f"avg(y) OVER {RECENT_WINDOW}", "the label"),
        (FEATURE_SQL["recent_count"].replace("who", "y"), "the label"),
    ],
)
def test_invalid_window_is_rejected(payments, sql, message):
    with pytest.raises(SpecError, match=message):
        load_table(payments, SPEC | build_feature_spec(f=sql), time="t")


def test_window_features_are_rejected_for_sampled_table(payments):
    with pytest.raises(SpecError, match="this is a sample"):
        load_table(payments, SPEC, legit_weight=50)


def test_scores_with_history_match_scores_of_full_table(payments, tmp_path, cli):
    faircatch.audit(payments, spec=SPEC, label="y", entity="who", remedies=False, out=tmp_path)
    model = faircatch.load_model(tmp_path / "model")
    is_new = payments.t > 100
    payments[is_new].to_csv(tmp_path / "new.csv", index=False)
    payments[~is_new].to_parquet(tmp_path / "old.parquet", index=False)
    arguments = ["score", tmp_path / "model", tmp_path / "new.csv", "--write", tmp_path / "scores.csv"]
    assert "--history" in cli(*arguments).err
    assert cli(*arguments, "--history", tmp_path / "old.parquet").code == 0
    all_scores = model.score(payments, history=payments[:0], partial_history=True).to_pandas()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv").score, all_scores.score[is_new])
    assert all_scores.score.nunique() > 5
    with pytest.raises(DataError, match="counted twice"):
        model.score(payments[is_new], history=payments)
