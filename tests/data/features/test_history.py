"""Validation of the history table that window features read."""

import numpy as np
import pandas as pd
import pytest

import faircatch
from faircatch import DataError, SpecError

CUTOFF = pd.Timestamp("2025-03-01")
WINDOW_TEMPLATE = "OVER (PARTITION BY customer ORDER BY t RANGE BETWEEN {} PRECEDING AND INTERVAL 1 SECOND PRECEDING)"


def build_rows(row_count=2_000):
    generator = np.random.default_rng(0)
    seconds = np.sort(generator.integers(0, 90 * 86_400, row_count))
    amounts = generator.integers(1, 100, row_count)
    columns = {
        "t": pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s"),
        "customer": [f"{index:05d}" for index in generator.integers(0, 150, row_count)],
        "g": generator.choice(["a", "b"], row_count),
    }
    return pd.DataFrame(columns | {"amount": amounts, "y": amounts > 85})


ROWS = build_rows()
HISTORY_ROWS = ROWS[ROWS.t < CUTOFF]
NEW_ROWS = ROWS[ROWS.t >= CUTOFF]


def train_model(directory, lookback):
    spec = {"features": {"ratio": {"sql": f"amount / avg(amount) {WINDOW_TEMPLATE.format(lookback)}"}}}
    faircatch.audit(ROWS, spec=spec, label="y", groups=["g"], entity="customer", remedies=False, out=directory)
    return faircatch.load_model(directory / "model")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="module")
def model(model_directory):
    return train_model(model_directory, "INTERVAL 30 DAY")


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (HISTORY_ROWS.assign(customer=HISTORY_ROWS.customer.astype(int)), "leading zeros"),
        (HISTORY_ROWS.assign(t=None), "t is empty"),
        (HISTORY_ROWS.assign(customer=None), "customer is empty"),
        (HISTORY_ROWS.assign(t=HISTORY_ROWS.t.dt.tz_localize("UTC")), "--timezone"),
        (pd.concat([HISTORY_ROWS, HISTORY_ROWS]), "Remove the duplicates"),
    ],
)
def test_corrupt_history_is_rejected_even_if_declared_partial(model, history, message):
    with pytest.raises(DataError, match=message):
        model.score(NEW_ROWS, history=history, partial_history=True)


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (HISTORY_ROWS[:0], "no rows"),
        (HISTORY_ROWS[-1:], "looks back 30 days"),
        (HISTORY_ROWS[HISTORY_ROWS.t >= "2025-02-08"], "starts 21 days before"),
        (HISTORY_ROWS[HISTORY_ROWS.t < "2025-02-15"], "ends 14.* days before"),
        (HISTORY_ROWS.iloc[[0, -1]], "not a sample"),
        (HISTORY_ROWS[~HISTORY_ROWS.t.between("2025-02-03", "2025-02-27")], "no rows for 24"),
        (HISTORY_ROWS.assign(customer="C" + HISTORY_ROWS.customer), "none of the table's"),
        (HISTORY_ROWS.assign(amount=np.nan), "amount is empty"),
    ],
)
def test_incomplete_history_is_rejected_unless_declared_partial(model, history, message):
    with pytest.raises(DataError, match=f"{message}.*--partial-history"):
        model.score(NEW_ROWS, history=history)
    assert model.score(NEW_ROWS, history=history, partial_history=True).num_rows == len(NEW_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "options"),
    [
        (faircatch.audit, {}),
        (faircatch.compare, {"score": "s", "label": "y", "groups": ["g"]}),
        (faircatch.monitor, {"since": "2025-03-17"}),
    ],
)
def test_every_command_validates_history(model, model_directory, command, options):
    options = options | {"data": NEW_ROWS.assign(s=NEW_ROWS.amount / 100), "model": model_directory / "model"}
    with pytest.raises(DataError, match="looks back 30 days"):
        command(**options, history=HISTORY_ROWS[-1:])
    result = command(**options, history=HISTORY_ROWS[-1:], partial_history=True)
    assert any("declared partial" in note for note in result.data.notes)


def test_history_of_exactly_one_window_gives_same_scores(model):
    window_history = HISTORY_ROWS[HISTORY_ROWS.t >= NEW_ROWS.t.min() - pd.Timedelta(days=30)]
    assert (
        model.score(NEW_ROWS, history=window_history)["score"] == model.score(NEW_ROWS, history=HISTORY_ROWS)["score"]
    )


def test_small_batch_of_unseen_keys_is_scored(model):
    new_customer_rows = NEW_ROWS[-20:].assign(customer=[f"{90_000 + index}" for index in range(20)])
    assert model.score(new_customer_rows, history=HISTORY_ROWS).num_rows == 20


def test_small_number_of_reformatted_keys_is_rejected(model):
    with pytest.raises(DataError, match="leading zeros"):
        model.score(
            NEW_ROWS, history=HISTORY_ROWS.assign(customer=HISTORY_ROWS.customer.replace({"00007": "7", "00008": "8"}))
        )
    with pytest.raises(DataError, match="leading zeros"):
        model.score(NEW_ROWS[:2].astype({"customer": int}), history=HISTORY_ROWS)


@pytest.mark.slow
def test_unbounded_window_rejects_one_row_history(tmp_path):
    model = train_model(tmp_path, "UNBOUNDED")
    assert model.score(NEW_ROWS, history=HISTORY_ROWS).num_rows == len(NEW_ROWS)
    with pytest.raises(DataError, match="all earlier rows"):
        model.score(NEW_ROWS, history=HISTORY_ROWS[-1:])


def test_partial_history_without_history_is_rejected(model):
    with pytest.raises(SpecError, match="applies to --history"):
        model.score(NEW_ROWS, partial_history=True)


def test_sampled_history_is_rejected_for_a_small_batch(model):
    with pytest.raises(DataError, match="as many rows a day"):
        model.score(NEW_ROWS[:40], history=HISTORY_ROWS[::-12])


def test_single_near_match_among_exact_matches_is_treated_as_new_key(model):
    batch = NEW_ROWS[:40].copy()
    batch.loc[batch.index[0], "customer"] = "0.0001"
    assert model.score(batch, history=HISTORY_ROWS).num_rows == 40


def test_single_row_is_scored_with_only_its_own_history(model):
    expected_scores = model.score(NEW_ROWS, history=HISTORY_ROWS)["score"].to_pylist()
    for index in range(8):
        row = NEW_ROWS[index : index + 1]
        history = ROWS[(ROWS.customer == row.customer.item()) & ROWS.t.between("2025-01-29", row.t.item(), "left")]
        assert model.score(row, history=history)["score"].to_pylist() == [expected_scores[index]]
