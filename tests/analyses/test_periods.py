import designs
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import faircatch

OPTIONS = {"label": "y", "groups": ["g"], "decision": "d", "time": "when", "remedies": False}


@pytest.fixture(scope="module")
def year_rows():
    return designs.generate_year(np.random.default_rng(0))


def list_finding_codes(result):
    return [finding.code for finding in result.findings]


def test_stationary_year_passes_with_monthly_group_metrics(year_rows):
    result = faircatch.audit(year_rows, **OPTIONS)
    assert result.verdict == "pass"
    assert [(period.start, period.end) for period in result.periods][1] == ("2025-02-01", "2025-02-28")
    march = year_rows[(year_rows.when.dt.month == 3) & (year_rows.g == 1)]
    group = result.periods[2].groups["g"][1]
    assert (group.rows, group.recall.value) == (len(march), approx(march.d[march.y == 1].mean()))
    assert len(faircatch.audit(year_rows, period="week", **OPTIONS).periods) == 53


@pytest.mark.parametrize("has_extra_day", [False, True])
def test_failure_in_latest_period_blocks_pass(has_extra_day):
    rows, _ = designs.generate_last_month_gap(np.random.default_rng(0))
    if has_extra_day:
        rows = pd.concat([rows, rows[:20].assign(when=pd.Timestamp("2026-01-01 09:00"))])
    result = faircatch.audit(rows, **OPTIONS)
    assert (result.verdict, result.fairness["g"].checks.recall_gap.obstacle) == ("inconclusive", "latest-period")
    assert "2025-12-01" in result.summary.headline and "latest-period" in list_finding_codes(result)


def test_failure_in_earlier_period_does_not_block_pass():
    rows, _ = designs.generate_last_month_gap(np.random.default_rng(0))
    time_reversed = rows.assign(when=rows.when.min() + (rows.when.max() - rows.when))
    assert faircatch.audit(time_reversed, **OPTIONS).verdict == "pass"


def test_duplicate_entity_rows_do_not_fail_a_period():
    rows = designs.generate_year(np.random.default_rng(0), december_recall=0.45, row_count=8_000)
    duplicated = pd.concat([rows.assign(entity_id=rows.index)] * 20)
    latest_periods = [
        faircatch.audit(duplicated, entity=entity, **OPTIONS).periods[-1] for entity in (False, "entity_id")
    ]
    assert [bool(period.failed) for period in latest_periods] == [True, False]


def test_label_delay_blocks_pass_unless_maturity_is_set():
    rows, _ = designs.generate_late_chargebacks(np.random.default_rng(0))
    result = faircatch.audit(rows, **OPTIONS)
    assert (result.verdict, "thin out" in result.summary.headline) == ("inconclusive", True)
    assert faircatch.audit(rows, maturity=0, **OPTIONS).verdict == "pass"
    mature_result = faircatch.audit(rows, maturity="60d", as_of="2026-01-01", **OPTIONS)
    mature_rows = rows[rows.when <= "2025-11-02"]
    assert (mature_result.verdict, mature_result.data.rows, "late-labels" in list_finding_codes(mature_result)) == (
        "pass",
        len(mature_rows),
        False,
    )
    assert mature_result.model.recall.value == approx(mature_rows.d[mature_rows.y == 1].mean())
    assert [group.alert_rate.value for group in mature_result.fairness["g"].groups] == approx(
        list(rows.d.groupby(rows.g).mean())
    )
    assert "alert rates only" in mature_result.data.left_out[0].reason


def test_immature_rows_are_excluded_from_training(year_rows):
    rows = year_rows[:6_000].assign(x=lambda frame: frame.d + frame.index % 7 / 5).drop(columns="d")
    options = OPTIONS | {"decision": None, "maturity": "90d"}
    flipped = rows.assign(y=rows.y.mask(rows.when > "2025-10-15", 1 - rows.y))
    assert faircatch.audit(flipped, **options).fairness == faircatch.audit(rows, **options).fairness


def test_maturity_requires_time_column(year_rows):
    with pytest.raises(faircatch.SpecError, match="--time"):
        faircatch.audit(year_rows[:500], **OPTIONS | {"time": None, "maturity": "60d"})


def test_time_outliers_do_not_mask_latest_period_failure():
    rows, _ = designs.generate_last_month_gap(np.random.default_rng(0))
    outliers = rows[:3].assign(when=pd.to_datetime(["1970-01-01", "2026-03-15", "2052-01-01"]))
    assert faircatch.audit(pd.concat([rows, outliers]), **OPTIONS).verdict == "inconclusive"
    mature_result = faircatch.audit(pd.concat([rows, outliers]), maturity="60d", **OPTIONS)
    assert mature_result.data.rows == approx(len(rows) * 305 / 365, rel=0.01)


def test_legitimate_volume_increase_is_not_label_delay(year_rows):
    december = year_rows[(year_rows.when.dt.month == 12) & (year_rows.y == 0)]
    assert faircatch.audit(pd.concat([year_rows, december]), **OPTIONS).verdict == "pass"
