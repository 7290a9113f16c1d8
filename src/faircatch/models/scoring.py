"""The batch step that computes a saved model's scores, alerts and reasons for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from faircatch.data.dataset.grouping_components import GroupingComponent
from faircatch.data.dataset.groups import join_crossed_names
from faircatch.data.features.plan import FeatureColumn
from faircatch.data.queries.samples import Matrix, build_matrix
from faircatch.errors import SpecError
from faircatch.models.serialization import SavedModel
from faircatch.models.trees import TreeEnsemble
from faircatch.spec.model import Spec
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Ints, Mask

# Output columns that are summed for the scoring summary, and not written.
ALERT_COUNT_COLUMN = "all_alerts"
UNLISTED_COUNT_COLUMN = "in_unlisted_group"


@dataclass(frozen=True)
class ScoringStep:
    """Builds the batch step that applies the `saved` model to `features`.

    `components` form the grouping that has per-group thresholds, and are empty if there is none.
    `reason_count` is the maximum number of reasons per alert.
    """

    saved: SavedModel
    features: Sequence[FeatureColumn]
    components: Sequence[GroupingComponent]
    reason_count: int

    @property
    def spec(self) -> Spec:
        return self.saved.spec

    def build_step(self) -> BatchStep:
        """Return the step that adds the columns `score`, `alert` and, if `reason_count` is positive, `reasons`."""
        if self.reason_count and not isinstance(self.saved.base, TreeEnsemble):
            raise SpecError("This model adjusts the scores of one that faircatch did not train, so it has no reasons.")
        score_step = self.saved.scorer.build_step(self, "score")
        group_inputs = {f"cell{index}": component.cell for index, component in enumerate(self.components)}
        outputs = {"score": "double", "alert": "int32"}
        if self.reason_count > 0:
            outputs["reasons"] = "string"
        outputs[ALERT_COUNT_COLUMN] = "int32"
        if self.components:
            outputs[UNLISTED_COUNT_COLUMN] = "int32"
        inputs = {**score_step.inputs, **group_inputs}
        return BatchStep(inputs, outputs, partial(self._score_batch, score_step), score_step.thread_safe)

    def _score_batch(self, score_step: BatchStep, batch: pa.RecordBatch) -> Mapping[str, Any]:
        """Return the output columns for `batch`, which holds the inputs of `score_step` and then the group columns."""
        inputs = batch.select(list(score_step.inputs))
        scores = score_step.function(inputs)["score"]
        group_names, group_codes = self._encode_groups(batch.columns[inputs.num_columns :], batch.num_rows)
        policy = self.saved.policy
        is_alert = scores >= np.array(policy.resolve_thresholds(group_names), float)[group_codes]
        is_unlisted = [threshold is None for threshold in policy.get_group_thresholds(group_names)]
        reasons = None
        if self.reason_count > 0:
            reasons = self._format_reasons(build_matrix(inputs.columns, batch.num_rows), is_alert)
        alerts = is_alert.astype(np.int32)
        return {
            "score": scores,
            "alert": alerts,
            "reasons": reasons,
            ALERT_COUNT_COLUMN: alerts,
            UNLISTED_COUNT_COLUMN: np.array(is_unlisted, np.int32)[group_codes],
        }

    def _encode_groups(self, columns: Sequence[pa.Array], row_count: int) -> tuple[list[str], Ints]:
        """Return the names of the groups in `columns`, one column per component, and each row's index into them."""
        if not columns or not row_count:
            return [""], np.zeros(row_count, np.int64)
        encoded_columns = [column.dictionary_encode(null_encoding="encode") for column in columns]
        cardinalities = [len(column.dictionary) for column in encoded_columns]
        crossed_codes = np.ravel_multi_index([column.indices.to_numpy() for column in encoded_columns], cardinalities)
        _, first_row_indices, group_codes = np.unique(crossed_codes, return_index=True, return_inverse=True)
        pairs = list(zip(self.components, columns, strict=True))
        group_names = [
            join_crossed_names([component.get_group_name(column[row_index].as_py()) for component, column in pairs])
            for row_index in first_row_indices
        ]
        return group_names, group_codes

    def _format_reasons(self, x: Matrix, is_alert: Mask) -> Any:
        """Return the largest positive contributions of each row of `x` as text, or None where `is_alert` is false."""
        feature_names = list(self.saved.spec.features)
        reasons = np.full(len(x), None, object)
        assert isinstance(self.saved.base, TreeEnsemble)
        contributions = self.saved.base.compute_contributions(x[is_alert])[:, :-1]
        contributions += self.saved.adjustment.compute_contributions(x[is_alert]) if self.saved.adjustment else 0
        for row_index, values in zip(np.flatnonzero(is_alert), contributions, strict=True):
            top_indices = np.argsort(-values, kind="stable")[: self.reason_count]
            reasons[row_index] = "; ".join(
                f"{feature_names[index]} ({values[index]:+.2f})" for index in top_indices if values[index] > 0
            )
        return reasons
