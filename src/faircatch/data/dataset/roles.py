"""Requests the columns that have a role in the spec, such as the score or the weight."""

from faircatch.data.dataset.entities import build_entity_key_sql
from faircatch.data.dataset.plan import LoadPlan
from faircatch.data.dataset.weights import GIVEN_WEIGHT
from faircatch.data.parsing.columns import Column, ColumnReader
from faircatch.data.sources.reference import IN_REFERENCE
from faircatch.errors import SpecError
from faircatch.spec.model import Data


def read_roles(reader: ColumnReader, data: Data, plan: LoadPlan) -> tuple[dict[str, str], Column | None]:
    """Return the SQL for each role in `data` that `plan` needs, keyed by role name, and the time column if any."""
    roles = {"passes_filter": "true", "decision": "0"}
    roles |= dict.fromkeys(("no_score", "no_time", "no_weight", "null_weight"), "false")
    time = None
    if data.where:
        from faircatch.data.features.expressions import Translator
        from faircatch.spec.lineage import parse_expression

        condition = Translator(reader, "where", is_local=True).translate_condition(
            parse_expression(data.where, "where", reader.names)
        )
        roles["passes_filter"] = f"coalesce({condition}, false)"
    if data.entity:
        roles["entity"] = build_entity_key_sql(reader, data.entity, "data.entity")
    if data.weight:
        weight = reader.read_number(data.weight, "the weight").sql
        roles |= {GIVEN_WEIGHT: weight, "no_weight": f"coalesce({weight}, 0) = 0", "null_weight": f"{weight} IS NULL"}
    has_cutoff = data.maturity or data.as_of
    if has_cutoff and not data.time:
        raise SpecError("maturity and as_of need the time of each row. Name its column with --time (data.time).")
    if data.time and (plan.features or has_cutoff):
        is_date = reader.infer_kind(data.time, "data.time") != "number"
        read_column = reader.read_local_time if is_date else reader.read_inferred
        time = read_column(data.time, "data.time")
        roles["time"] = time.sql
        if has_cutoff or plan.is_monitoring:
            roles["no_time"] = f"{time.sql} IS NULL"
    if plan.is_monitoring and IN_REFERENCE in reader.names:
        roles["in_reference"] = f"{reader.read_number(IN_REFERENCE).sql} = 1"
    if not plan.reads_outcomes:
        return roles, time
    if data.amount:
        roles["amount"] = reader.read_number(data.amount, "data.amount").sql
    if data.score:
        roles["given_score"] = reader.read_number(data.score, "the score").sql
        roles["no_score"] = f"{roles['given_score']} IS NULL"
    if data.decision:
        roles["decision"] = reader.read_as_stored(data.decision, "the decision").sql
    if data.split == "time" and plan.is_training:
        if time is None:
            raise SpecError('split = "time" needs the time column. Name it with --time (data.time).')
        roles["no_time"] = f"{time.sql} IS NULL"
    return roles, time


def read_challenger_roles(reader: ColumnReader, plan: LoadPlan) -> dict[str, str]:
    """Return the SQL for the challenger's score or decision column, if `plan` has one, keyed by role name."""
    if plan.challenger_score:
        return {"challenger_score": reader.read_number(plan.challenger_score, "the score").sql}
    if plan.challenger_decision:
        return {"challenger_decision": reader.read_as_stored(plan.challenger_decision, "the decision").sql}
    return {}
