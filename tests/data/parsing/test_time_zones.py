"""Zoned and naive times, the option timezone, Unix times and calendar periods."""

import json

import numpy as np
import pandas as pd
import pytest
from loading import CLEAN_ROW_COUNT, build_feature_spec, build_table, load_table

import faircatch
from faircatch import DataError, SpecError

TOKYO = "Asia/Tokyo"
NEW_YORK = "America/New_York"
ROLES = {"label": "y", "groups": ["g"], "time": "t"}
SCORE_ROLES = ROLES | {"score": "s", "threshold": 0.5}


def build_rows(row_count=1_500, day_count=120):
    """Return rows with naive times from Monday 2025-01-06, in which the rows before 04:00 are fraud."""
    generator = np.random.default_rng(0)
    seconds = np.sort(generator.integers(0, day_count * 86_400, row_count))
    times = pd.Timestamp("2025-01-06") + pd.to_timedelta(seconds, "s")
    groups = generator.choice(["a", "b"], row_count)
    return pd.DataFrame({"t": times, "g": groups, "y": (times.hour < 4).astype(int)})


def localise_times(rows, zone=TOKYO):
    return rows.assign(t=rows.t.dt.tz_localize(zone))


def export_rows(rows, file_format, path):
    """Return `rows` as a frame, or as a file in `file_format` at `path`."""
    if file_format == "frame":
        return rows
    path = path.with_suffix(f".{file_format}")
    getattr(rows, f"to_{file_format}")(path, index=False)
    return path


def count_period_rows(monitoring):
    """Return the row count of each period after the reference."""
    return [period.overall.rows for period in monitoring.periods if not period.in_reference]


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    faircatch.audit(build_rows(), **ROLES, remedies=False, out=directory / "naive")
    faircatch.audit(localise_times(build_rows()), **ROLES, remedies=False, out=directory / "zoned")
    faircatch.audit(localise_times(build_rows()), **ROLES, timezone=TOKYO, remedies=False, out=directory / "tokyo")
    return {name: directory / name / "model" for name in ("naive", "zoned", "tokyo")}


@pytest.mark.parametrize("file_format", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("training_kind", ["naive", "zoned"])
def test_zone_awareness_mismatch_is_rejected_without_timezone(model_paths, training_kind, file_format, tmp_path):
    rows = {"naive": build_rows(), "zoned": localise_times(build_rows())}
    model = faircatch.load_model(model_paths[training_kind])
    expected = model.score(rows.pop(training_kind))["score"]
    data = export_rows(*rows.values(), file_format, tmp_path / "new")
    with pytest.raises(DataError, match="--timezone"):
        model.score(data)
    assert model.score(data, timezone=TOKYO)["score"] == expected


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (faircatch.audit, {}),
        (faircatch.compare, {"score": "s", "label": "y", "groups": ["g"]}),
        (faircatch.monitor, {"since": "2025-04-07"}),
    ],
)
def test_every_command_rejects_zoned_times_for_naive_model(model_paths, command, options):
    with pytest.raises(DataError, match=r"with a zone or offset.*--timezone"):
        command(localise_times(build_rows()).assign(s=0.5), model=model_paths["naive"], **options)


def test_saved_timezone_applies_to_any_offset_and_to_naive_times(model_paths):
    rows = build_rows()
    model = faircatch.load_model(model_paths["tokyo"])
    new_york_rows = rows.assign(t=localise_times(rows).t.dt.tz_convert(NEW_YORK).astype(str))
    assert model.score(new_york_rows)["alert"].to_pylist() == model.score(rows)["alert"].to_pylist() == rows.y.tolist()
    assert model.score(localise_times(rows), timezone=NEW_YORK)["alert"].to_pylist() == rows.y.tolist()


def test_model_that_predates_zones_reads_zoned_times_in_utc(model_paths, tmp_path):
    manifest = json.loads((model_paths["naive"] / "manifest.json").read_text())
    manifest["columns"]["t"] = {"kind": "time"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "booster.json").write_bytes((model_paths["naive"] / "booster.json").read_bytes())
    rows = build_rows()
    assert faircatch.load_model(tmp_path).score(localise_times(rows, "UTC"))["alert"].to_pylist() == rows.y.tolist()


@pytest.mark.parametrize("step", [1, -1])
def test_zone_awareness_mismatch_after_head_rows_is_rejected(step):
    head_value, tail_value = ["2025-01-06 01:00:00", "2025-01-05 16:00:00Z"][::step]
    data = build_table(t=[head_value] * CLEAN_ROW_COUNT + [tail_value])
    with pytest.raises(DataError, match="--timezone"):
        load_table(data, build_feature_spec(hour="hour(t)"))
    assert set(load_table(data, build_feature_spec(hour="hour(t)"), timezone=TOKYO).features["hour"]) == {1}


def test_offset_in_date_format_is_zoned(model_paths):
    rows = build_rows()
    data = rows.assign(t=localise_times(rows).t.dt.strftime("%d/%m/%Y %H:%M:%S %z"))
    model = faircatch.load_model(model_paths["naive"])
    with pytest.raises(DataError, match="--timezone"):
        model.score(data, date_format="%d/%m/%Y %H:%M:%S %z")
    assert model.score(data, date_format="%d/%m/%Y %H:%M:%S %z", timezone=TOKYO)["alert"].to_pylist() == list(rows.y)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_reference_with_different_zone_awareness_is_rejected(file_format, tmp_path):
    rows = build_rows().eval("s = y * 1.0")
    reference = export_rows(rows[:1_000], file_format, tmp_path / "reference")
    data = export_rows(localise_times(rows[1_000:]), file_format, tmp_path / "new")
    with pytest.raises(DataError, match=r"--reference.*--timezone"):
        faircatch.monitor(data, reference=reference, **SCORE_ROLES)
    actual = faircatch.monitor(data, reference=reference, timezone=TOKYO, **SCORE_ROLES)
    expected = faircatch.monitor(rows[1_000:], reference=reference, **SCORE_ROLES)
    assert actual.monitoring.periods == expected.monitoring.periods


@pytest.mark.parametrize("zone", [NEW_YORK, "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_daylight_saving_affects_calendar_fields_but_not_durations(zone):
    times = pd.Series(pd.date_range("2025-03-08", "2025-11-04", freq="50min", tz="UTC"))
    window = "OVER (ORDER BY t RANGE BETWEEN INTERVAL 2 HOUR PRECEDING AND INTERVAL 1 SECOND PRECEDING)"
    spec = build_feature_spec(
        hour="hour(t)",
        weekday="isodow(t)",
        month="month(t)",
        unix="epoch(t)",
        gap=f"t - max(t) {window}",
        recent=f"count(*) {window}",
        is_summer="t >= '2025-07-01'",
        next_hour="hour(t + INTERVAL 1 HOUR)",
    )
    features = load_table(pd.DataFrame(build_table(t=times)), spec, timezone=zone).features
    local_times = times.dt.tz_convert(zone)
    assert features["hour"] == local_times.dt.hour.tolist()
    assert features["weekday"] == (local_times.dt.day_of_week + 1).tolist()
    assert features["month"] == local_times.dt.month.tolist()
    assert features["unix"] == [time.timestamp() for time in times]
    assert features["is_summer"] == (local_times.dt.month >= 7).tolist()
    assert features["next_hour"] == (local_times + pd.Timedelta(hours=1)).dt.hour.tolist()
    assert set(features["gap"][1:]) == {3_000}
    assert set(features["recent"][2:]) == {2}


@pytest.mark.slow
def test_periods_since_and_as_of_use_timezone(model_paths):
    rows = build_rows().eval("s = y * 1.0")
    rows = rows[(rows.t.dt.day_of_year != 68) | (rows.t.dt.hour != 2)]  # New York skipped this hour.
    utc_rows = rows.assign(t=localise_times(rows, NEW_YORK).t.dt.tz_convert("UTC"))
    options = {"since": "2025-03-03", "as_of": "2025-04-28", "period": "day"}
    expected = faircatch.monitor(rows, **SCORE_ROLES, **options).monitoring
    assert faircatch.monitor(utc_rows, **SCORE_ROLES, **options, timezone=NEW_YORK).monitoring == expected
    offset_options = options | {"since": "2025-03-03T05:00Z"}
    assert faircatch.monitor(utc_rows, **SCORE_ROLES, **offset_options, timezone=NEW_YORK).monitoring == expected
    model_monitoring = faircatch.monitor(utc_rows, model=model_paths["zoned"], **options, timezone=NEW_YORK).monitoring
    assert count_period_rows(model_monitoring) == count_period_rows(expected)
    audit = faircatch.audit(utc_rows, **SCORE_ROLES, period="month", timezone=NEW_YORK, where="t >= '2025-02-01'")
    assert [period.rows for period in audit.periods] == rows.groupby(rows.t.dt.month).size().tolist()[1:]


@pytest.mark.parametrize("name", ["Africa/Acra", "+09:00", "localtime", "../UTC", ""])
def test_unknown_timezone_is_rejected(name):
    with pytest.raises(SpecError, match="IANA"):
        load_table(build_table(x=[1, 2]), timezone=name)


@pytest.mark.parametrize("file_format", ["csv", pytest.param("parquet", marks=pytest.mark.slow)])
@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**6, 10**9])
def test_monitor_and_audit_accept_unix_times(units_per_second, file_format, tmp_path):
    rows = build_rows(day_count=24 * 7).eval("s = y * 1.0")
    rows["t"] = rows.t.astype("datetime64[s]").astype("int64") * units_per_second
    data = export_rows(rows, file_format, tmp_path / "log")
    since = int(pd.Timestamp("2025-04-14").timestamp()) * units_per_second
    week = 604_800 * units_per_second
    result = faircatch.monitor(data, **SCORE_ROLES, since=since, period=week)
    period_count = len(count_period_rows(result.monitoring))
    assert (result.monitoring.reference_periods, period_count, len(result.alarms)) == (14, 10, 0)
    assert result.monitoring.since == str(since)
    audit = faircatch.audit(data, **SCORE_ROLES, period=4 * week, as_of=since, maturity=week, remedies=False)
    assert audit.data.rows == (rows.t <= since - week).sum()


def test_window_over_nanoseconds_excludes_current_row():
    times = [str(1_736_121_600 * 10**9 + index * 10**9) for index in range(4)]
    spec = build_feature_spec(earlier="count(*) OVER (ORDER BY t RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)")
    assert load_table(build_table(t=times), spec, time="t").features["earlier"] == [0, 1, 2, 3]


@pytest.mark.parametrize(("period", "frequency"), [("quarter", "Q"), ("year", "Y")])
def test_quarters_and_years_are_periods(period, frequency):
    rows = build_rows(day_count=1_080).eval("s = y * 1.0")
    expected = rows.groupby(rows.t.dt.to_period(frequency)).size()
    assert [
        outcome.rows for outcome in faircatch.audit(rows, **SCORE_ROLES, period=period).periods
    ] == expected.tolist()
    monitoring = faircatch.monitor(rows, **SCORE_ROLES, period=period, since="2027-01-01").monitoring
    assert count_period_rows(monitoring) == expected["2027":].tolist()
