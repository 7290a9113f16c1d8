"""Finds the action levels whose alerts have censored labels in a monitor's reference."""

from typing import NamedTuple

from faircatch.analyses.censoring import NOT_CENSORED, RECORDED_AS_FRAUD, build_censoring_sql
from faircatch.data.dataset.label_maturity import FINAL
from faircatch.models.policy import AlertPolicy
from faircatch.models.scorer import ScoredRows
from faircatch.sql.expressions import build_count_sql

_MAX_NEGLIGIBLE_SHARE = 0.05


class Censoring(NamedTuple):
    """The effects of the censored labels among the alerts of one action level.

    Attributes:
        hides_false_alarms: Whether false alarms may be unlabelled or mislabelled.
        hides_frauds: Whether caught frauds may be unlabelled or mislabelled.
        inflates_false_alarms: Whether caught frauds may be counted as false alarms.
    """

    hides_false_alarms: bool = False
    hides_frauds: bool = False
    inflates_false_alarms: bool = False


def find_censoring(rows: ScoredRows, policy: AlertPolicy, action_sql: str, level_count: int) -> list[Censoring]:
    """Return the censoring at each of `level_count` levels of `rows`. `action_sql` is a row's action index."""
    table = rows.table.filter_rows(f"in_reference AND label_status = {FINAL} AND {rows.has_output_sql}")
    code_sql = rows.dataset.spec.data.label and build_censoring_sql(table, rows, policy, may_lack_labels=True)
    if not code_sql:
        return [Censoring()] * level_count
    is_censored = f"censoring <> {NOT_CENSORED}"
    conditions = [is_censored, f"{is_censored} AND censoring <> {RECORDED_AS_FRAUD}", f"{is_censored} AND y = 0"]
    table = table.derive_columns({"censoring": code_sql})
    levels = []
    for level in range(1, level_count + 1):
        aggregates = ["count(*)", *map(build_count_sql, conditions)]
        alert_count, *counts = table.fetch_aggregates(aggregates, f"{action_sql} >= {level}")
        censored_share, hidden_share, legitimate_share = ((count or 0) / max(alert_count, 1) for count in counts)
        hides_frauds = hidden_share > _MAX_NEGLIGIBLE_SHARE
        # A precise model also has a band of frauds only, so that blocks the test only if it is all the alerts.
        hides_false_alarms = hides_frauds or censored_share > 1 - _MAX_NEGLIGIBLE_SHARE
        levels.append(Censoring(hides_false_alarms, hides_frauds, legitimate_share > _MAX_NEGLIGIBLE_SHARE))
    return levels
