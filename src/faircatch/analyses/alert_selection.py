"""Builds the scenario for a table whose rows seem to have been selected because they were alerts."""

from collections.abc import Iterator

from faircatch.analyses.score_step import find_share_above_step
from faircatch.models.scorer import ScoredRows
from faircatch.stats.checks import mark_inconclusive
from faircatch.stats.confusion import Confusion
from faircatch.stats.verdict import ChecksByGrouping, Scenario
from faircatch.utils.formatting import format_percent

_MAX_ALERT_SHARE = 0.5
# An extract with as many frauds as legitimate rows has more alerts, but keeps the model's low false-alarm rate.
_MAX_BALANCED_ALERT_SHARE = 0.65
_MAX_BALANCED_FALSE_ALARM_RATE = 0.25
# A sample of the non-alerts has few frauds. Above this share, the rows were selected by label instead.
_MAX_MISSED_SHARE = 0.25
# The share of frauds in a table of alerts is near their precision. Below this one, the scores are not scanned.
_MIN_FRAUD_SHARE = 0.02


def build_selection_scenarios(
    overall: Confusion, checks: ChecksByGrouping, rows: ScoredRows | None = None
) -> Iterator[Scenario]:
    """Yield a scenario in which all `checks` are inconclusive, if the rows in `overall` are mostly alerts.

    Each group's other rows then have an unknown sampling rate, which can create or hide a gap of any size.
    The scores of `rows` can show that they are alerts at another threshold than the one that is audited.
    """
    alert_share = float(overall.compute_alert_rate().value[0])
    has_many_frauds = overall.frauds.weighted[0] >= _MIN_FRAUD_SHARE * overall.total.weighted[0]
    if alert_share > _get_max_alert_share(overall):
        evidence = f"{format_percent(alert_share)} of the rows are alerts"
    elif rows and has_many_frauds and (share := find_share_above_step(rows)) > _MAX_ALERT_SHARE:
        evidence = f"{format_percent(share)} of the rows are above a score below which rows are abruptly rarer"
    else:
        return
    reason = f"{evidence}, so most other cases seem to be left out; give each row's sampling weight with --weight"
    inconclusive_checks = {
        grouping: {name: mark_inconclusive(check, "mostly-alerts", reason) for name, check in grouping_checks.items()}
        for grouping, grouping_checks in checks.items()
    }
    yield Scenario(inconclusive_checks, "mostly-alerts", reason)


def _get_max_alert_share(overall: Confusion) -> float:
    """Return the share of alerts that an extract with many frauds could explain, given the counts `overall`."""
    if not overall.false_alarms.value[0] <= _MAX_BALANCED_FALSE_ALARM_RATE:
        return _MAX_ALERT_SHARE
    is_selected_by_label = overall.fn.weighted[0] > _MAX_MISSED_SHARE * (overall.fn + overall.tn).weighted[0]
    return 1 if is_selected_by_label else _MAX_BALANCED_ALERT_SHARE
