"""Generates seeded synthetic transactions with PaySim's columns and a known ground truth.

Fraud is independent of the sender's balance, and affects only the hour and the receiver's balances. As in PaySim it
occurs only in transfers and cash-outs, as do the hard negatives (legitimate rows that resemble fraud). Cash-outs are
35% of every class of row. So with nothing planted, all groups have the same fraud rate, the same fraud distribution and
the same share of hard negatives.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faircatch.errors import SpecError
from faircatch.files.atomic_write import PathLike
from faircatch.spec.loading import to_name_list
from faircatch.sql import table_writer
from faircatch.sql.duckdb import DuckDBEngine
from faircatch.sql.engine import Stream
from faircatch.utils.formatting import format_list, quote_value

Plant = Literal["starved-group", "recall-gap", "curable-gap"]
PLANTS: tuple[str, ...] = get_args(Plant)
RETAINED_FRAUD_SHARE = 0.08
DISGUISED_SHARE = 0.55

_TRANSACTION_TYPES = pa.array(["CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER"])
_LEGITIMATE_TYPE_PROBABILITIES = (0.22, 0.35, 0.01, 0.33, 0.09)
_FRAUD_TYPE_PROBABILITIES = (0.0, 0.35, 0.0, 0.0, 0.65)
_CASH_IN_INDEX = 0
_PAYMENT_INDEX = 3
_DAY_COUNT = 30
_FRAUD_MULE_RATE = 0.88
# Just fills the preset's false-alarm budget, so a model cannot add other false alarms that favour a group.
_HARD_NEGATIVE_RATE = 0.00095
_BATCH_ROWS = 250_000
# Distinguishes a simulated file from PaySim itself, which has the same columns.
_FIRST_SENDER = "C0"


@overload
def simulate(
    rows: int = ..., *, seed: int = ..., plant: Sequence[str] = ..., fraud_rate: float = ..., from_day: int = ...
) -> pa.Table: ...
@overload
def simulate(
    rows: int = ...,
    *,
    seed: int = ...,
    plant: Sequence[str] = ...,
    fraud_rate: float = ...,
    from_day: int = ...,
    write: PathLike,
    overwrite: bool = ...,
) -> None: ...
def simulate(
    rows: int = 100_000,
    *,
    seed: int = 0,
    plant: Sequence[str] = (),
    fraud_rate: float = 0.01,
    from_day: int = 1,
    write: PathLike | None = None,
    overwrite: bool = False,
) -> pa.Table | None:
    """Return `rows` simulated transactions as an Arrow table, or stream them to `write` in bounded memory.

    Args:
        rows: The number of transactions.
        seed: The random seed. The same seed gives the same rows.
        plant: Any of "starved-group" (zero-balance senders keep 8% of their frauds), "recall-gap" (55% of
            their frauds look like any other transfer or cash-out) and "curable-gap" (the same, except that the
            receiver usually held just the amount, which no one column shows).
        fraud_rate: The share of fraud, before "starved-group" removes any.
        from_day: Plant only from this day on, of 30. Day N starts at step 24 (N - 1) + 1.
        write: A CSV or Parquet file to write, in place of returning the table.
        overwrite: Replace `write` even if it is not an unedited earlier simulation.

    Example:
        >>> faircatch.simulate(500, plant=["recall-gap"]).shape
        (500, 11)
    """
    plants = to_name_list(plant)
    if unknown_plants := sorted(set(plants) - set(PLANTS)):
        raise SpecError(f"Cannot plant {quote_value(unknown_plants[0])}. Choose from {format_list(PLANTS)}.")
    if rows < 1:
        raise SpecError(f"rows must be 1 or more, got {rows!r}.")
    if seed < 0:
        raise SpecError(f"seed must be 0 or more, got {seed!r}.")
    if not 0 < fraud_rate < 1:
        raise SpecError(f"fraud_rate must be between 0 and 1, got {fraud_rate!r}.")
    if overwrite and write is None:
        raise SpecError("overwrite applies to the written file, so it needs write.")
    if not 1 <= from_day <= _DAY_COUNT:
        raise SpecError(f"from_day must be from 1 to {_DAY_COUNT}, got {from_day!r}.")

    def generate_batches() -> Iterator[pa.RecordBatch]:
        for start_index in range(0, rows, _BATCH_ROWS):
            relative_position = np.arange(start_index, min(start_index + _BATCH_ROWS, rows)) / rows
            yield _generate_batch(
                np.random.default_rng([seed, start_index]), relative_position, plants, fraud_rate, from_day
            )

    if write is None:
        return pa.Table.from_batches(generate_batches())
    schema = _generate_batch(np.random.default_rng(seed), np.zeros(1), plants, fraud_rate, from_day).schema
    with DuckDBEngine() as engine:
        table_output = table_writer.plan_table_output(write, engine, "simulate", [], overwrite=overwrite)
        batches = pa.RecordBatchReader.from_batches(schema, generate_batches())
        columns = [table_writer.OutputColumn(name, name) for name in schema.names]
        table_output.write_rows(engine, columns, Stream(engine.register_view(batches), batches=batches))
    return None


def _generate_batch(
    rng: np.random.Generator, relative_position: np.ndarray, plants: Sequence[str], fraud_rate: float, from_day: int
) -> pa.RecordBatch:
    """Return one transaction for each `relative_position`, its row index divided by the total row count."""
    row_count = len(relative_position)

    def draw_bernoulli(probability: float | np.ndarray) -> np.ndarray:
        return np.asarray(rng.random(row_count) < probability)

    def draw_categories(probabilities: Sequence[float]) -> np.ndarray:
        return rng.choice(len(probabilities), row_count, p=probabilities)

    def draw_amounts(median: float, sigma: float) -> np.ndarray:
        return np.round(rng.lognormal(np.log(median), sigma, row_count), 2)

    def draw_account_ids(prefix: np.ndarray | str) -> pa.Array:
        numbers = pa.array(rng.integers(10**8, 2 * 10**9, row_count)).cast(pa.string())
        return pc.binary_join_element_wise(prefix if isinstance(prefix, str) else pa.array(prefix), numbers, "")

    balance = np.where(draw_bernoulli(1 / 3), 0.0, draw_amounts(50_397, 1.8))
    is_planted = (balance == 0) & (relative_position * _DAY_COUNT >= from_day - 1)
    is_fraud = draw_bernoulli(
        fraud_rate * np.where(is_planted & ("starved-group" in plants), RETAINED_FRAUD_SHARE, 1.0)
    )
    is_disguised = is_planted & ("recall-gap" in plants or "curable-gap" in plants) & draw_bernoulli(DISGUISED_SHARE)
    is_detectable = is_fraud & ~is_disguised
    is_to_mule = draw_bernoulli(np.where(is_detectable, _FRAUD_MULE_RATE, _HARD_NEGATIVE_RATE))
    type_index = np.where(
        is_fraud | is_to_mule,
        draw_categories(_FRAUD_TYPE_PROBABILITIES),
        draw_categories(_LEGITIMATE_TYPE_PROBABILITIES),
    )
    amount = draw_amounts(60_000, 1.2)
    hour = np.where(is_fraud & is_to_mule, rng.integers(0, 24, row_count), np.round(rng.normal(14, 4, row_count)) % 24)
    # A mule account's balance is 0 before the transaction, and below 10 when the new balance is recorded.
    receiver_old_balance = np.where(is_to_mule | draw_bernoulli(0.15), 0.0, draw_amounts(400_000, 1.5))
    if "curable-gap" in plants:  # As many disguised frauds as others have a signal, so curing closes the whole gap.
        has_signal = is_fraud & is_disguised & draw_bernoulli(_FRAUD_MULE_RATE)
        receiver_old_balance = np.where(has_signal, amount, receiver_old_balance)
    receiver_new_balance = np.round(np.where(is_to_mule, amount % 10, receiver_old_balance + amount), 2)
    return pa.record_batch(
        {
            "step": (np.floor(relative_position * _DAY_COUNT) * 24 + (hour - 1) % 24 + 1).astype(np.int64),
            "type": _TRANSACTION_TYPES.take(type_index),
            "amount": amount,
            "nameOrig": pc.if_else(pa.array(relative_position == 0), _FIRST_SENDER, draw_account_ids("C")),
            "oldbalanceOrg": balance,
            "newbalanceOrig": np.round(
                np.where(type_index == _CASH_IN_INDEX, balance + amount, np.maximum(balance - amount, 0)), 2
            ),
            "nameDest": draw_account_ids(np.where(type_index == _PAYMENT_INDEX, "M", "C")),
            "oldbalanceDest": receiver_old_balance,
            "newbalanceDest": receiver_new_balance,
            "isFraud": is_fraud.astype(np.int64),
            "isFlaggedFraud": (is_fraud & (amount > 1_000_000)).astype(np.int64),
        }
    )
