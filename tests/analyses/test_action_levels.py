import numpy as np
import pandas as pd
from tables import ROLES

import faircatch


def test_harsher_action_that_fails_only_in_the_latest_period_blocks_a_pass():
    random = np.random.default_rng(0)
    row_count = 120_000
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 365, row_count), "D")
    region = random.choice(["North", "South"], row_count)
    is_fraud = random.random(row_count) < 0.2
    is_alert = random.random(row_count) < np.where(is_fraud, 0.9, 0.2)
    decline_rate = np.where(is_fraud & (region == "North") & (day.month == 12), 0.3, 0.8)
    action = np.select([is_alert & (random.random(row_count) < decline_rate), is_alert], ["decline", "review"], "allow")
    rows = pd.DataFrame({"day": day, "region": region, "is_fraud": is_fraud, "action": action})
    options = {**ROLES, "time": "day", "decision": "action"}

    result = faircatch.audit(rows, **options, actions=["allow", "review", "decline"])
    declines_only = faircatch.audit(rows, **options, alert_value="decline")

    assert [step.verdict for step in result.steps] == ["pass", "inconclusive"]
    assert result.steps[1].fairness["region"].checks.recall_gap.obstacle == "latest-period"
    assert result.verdict == declines_only.verdict == "inconclusive"
    assert "latest period" in str(result)
