"""Stratifies rows by their probability of being labelled, as set by a review queue's score or amount threshold."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from faircatch.sql.expressions import format_literal
from faircatch.sql.relation import Relation

_MAX_DISTINCT_ROWS = 200_000
# A split needs a chi-square statistic of `gamma`, which noise does not reach even over thousands of split points.
_TREE_PARAMETERS = {
    "tree_method": "exact",
    "max_depth": 4,
    "gamma": 30,
    "min_child_weight": 30,
    "reg_lambda": 0,
    "base_score": 0,
    "nthread": 1,
}


@dataclass(frozen=True)
class Stratum:
    """The rows that satisfy the SQL `condition`. `predictors` are the columns on which it was split."""

    condition: str
    predictors: frozenset[str] = frozenset()

    def with_condition(self, condition: str, predictor: str) -> Stratum:
        """Return the subset of this stratum that also satisfies `condition`, which reads the column `predictor`."""
        return Stratum(f"{self.condition} AND {condition}", self.predictors | {predictor})


def find_strata(rows: Relation, predictors: Sequence[str], parent: Stratum) -> list[Stratum]:
    """Return the leaves of a regression tree that predicts `has_label` from `predictors` on the `rows` in `parent`.

    Within a leaf, the probability of being labelled is approximately constant.
    """
    from faircatch.data.queries.samples import build_matrix

    projections = [f"CAST({predictor} AS FLOAT) AS v{index}" for index, predictor in enumerate(predictors)]
    aliases = [f"v{index}" for index in range(len(predictors))]
    counts_sql = (
        f"SELECT {', '.join(projections)}, count(*) AS n, avg(has_label) AS labelled "
        f"FROM {rows.filter_rows(parent.condition).sql}"
    )
    hash_sql = f"sin(1e4 * ({' + '.join(f'coalesce(CAST({alias} AS DOUBLE), 0)' for alias in aliases)}))"
    result = rows.engine.fetch_arrow(
        f"SELECT * FROM ({counts_sql} GROUP BY ALL) "
        f"ORDER BY {hash_sql}, {', '.join(aliases)} LIMIT {_MAX_DISTINCT_ROWS}"
    )
    row_counts, label_rates = (np.asarray(result[name].to_numpy(), float) for name in ("n", "labelled"))
    overall_rate = row_counts @ label_rates / max(row_counts.sum(), 1)
    if not 0 < overall_rate < 1:
        return [parent]
    import xgboost

    x = np.clip(build_matrix([result[alias] for alias in aliases], result.num_rows), -1e38, 1e38)
    target = (label_rates - overall_rate) / np.sqrt(overall_rate * (1 - overall_rate))
    tree = xgboost.train(_TREE_PARAMETERS, xgboost.DMatrix(x, target, weight=row_counts, nthread=1), 1)
    return _collect_leaves(json.loads(tree.get_dump(dump_format="json")[0]), predictors, parent)


def _collect_leaves(node: Mapping[str, Any], predictors: Sequence[str], stratum: Stratum) -> list[Stratum]:
    """Return a stratum for each leaf under `node`, a node of an XGBoost JSON dump whose rows are `stratum`."""
    if "leaf" in node:
        return [stratum]
    predictor = predictors[int(node["split"][1:])]
    threshold_sql = format_literal(float(node["split_condition"]))
    default_sql = format_literal(node["missing"] == node["yes"])
    is_below_sql = f"coalesce(CAST({predictor} AS FLOAT) < CAST({threshold_sql} AS FLOAT), {default_sql})"
    leaves = []
    for child in node["children"]:
        condition = is_below_sql if child["nodeid"] == node["yes"] else f"NOT {is_below_sql}"
        leaves += _collect_leaves(child, predictors, stratum.with_condition(condition, predictor))
    return leaves
