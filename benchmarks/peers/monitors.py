"""Times a peer's drift detection on 13 features over 12 weeks: `monitors.py TOOL FILE`. No peer splits by group."""

import os
import sys

import pandas as pd
from timing import time_call

os.environ.update(NML_DISABLE_USAGE_LOGGING="1", DO_NOT_TRACK="1")
LIVE_START_DATE = "2025-03-31"
CATEGORICAL_COLUMNS = ["text_0", "text_1"]
NUMERIC_COLUMNS = [f"number_{index}" for index in range(11)]


def build_nannyml_call(reference_rows, live_rows):
    import nannyml as nml

    options = {"timestamp_column_name": "when", "chunk_period": "W", "treat_as_categorical": CATEGORICAL_COLUMNS}
    return lambda: (
        nml.UnivariateDriftCalculator(NUMERIC_COLUMNS + CATEGORICAL_COLUMNS, **options)
        .fit(reference_rows)
        .calculate(live_rows)
    )


def build_evidently_call(reference_rows, live_rows):
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset

    def build_dataset(rows):
        definition = DataDefinition(numerical_columns=NUMERIC_COLUMNS, categorical_columns=CATEGORICAL_COLUMNS)
        return Dataset.from_pandas(rows[NUMERIC_COLUMNS + CATEGORICAL_COLUMNS], data_definition=definition)

    def run_reports():
        reference_dataset = build_dataset(reference_rows)
        for _, week_rows in live_rows.groupby(live_rows["when"].dt.to_period("W")):
            Report([DataDriftPreset()]).run(build_dataset(week_rows), reference_dataset)

    return run_reports


if __name__ == "__main__":
    rows = pd.read_parquet(sys.argv[2], columns=["when", *NUMERIC_COLUMNS, *CATEGORICAL_COLUMNS])
    reference_rows = rows[rows["when"] < LIVE_START_DATE].reset_index(drop=True)
    live_rows = rows[rows["when"] >= LIVE_START_DATE].reset_index(drop=True)
    build_call = {"nannyml": build_nannyml_call, "evidently": build_evidently_call}[sys.argv[1]]
    time_call(build_call(reference_rows, live_rows))
