"""Reads and scores an external XGBoost `Booster`, which stores less metadata than its scikit-learn wrapper."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy.special import expit, softmax

from faircatch.data.dataset.dataset import Dataset
from faircatch.data.features.categories import Codebook
from faircatch.data.queries.samples import Matrix, Sample, build_matrix
from faircatch.errors import ModelError
from faircatch.models.classes import UNNAMED_CLASSES, extract_fraud_scores, find_fraud_index, verify_fraud_index
from faircatch.models.permutations import estimate_contributions
from faircatch.models.scorer import Contributions, ModelInputs
from faircatch.models.sentinels import Splits, reject_ambiguous_sentinels
from faircatch.models.tree_shap import rescale_shap_values
from faircatch.spec.model import Data
from faircatch.sql.engine import BatchStep
from faircatch.stats.intervals import Floats, Ints
from faircatch.utils.formatting import to_cell_text


@dataclass(frozen=True)
class BoosterScorer:
    """A `Scorer` that reproduces `XGBClassifier.predict_proba` with a `Booster`.

    `missing` is XGBoost's parameter of that name. If it is unknown, `splits` holds the splits by feature index.
    `saved_data` holds the label settings of the audit that saved the model, which later options do not override.
    """

    booster: xgboost.Booster
    objective: str | None
    is_linear: bool
    splits: Mapping[int, Splits] = field(default_factory=dict)
    missing: float = np.nan
    saved_data: Data | None = None

    def build_step(self, dataset: ModelInputs, output: str) -> BatchStep:
        fraud_index = find_fraud_index(UNNAMED_CLASSES, self.saved_data or dataset.spec.data)

        def score_batch(batch: pa.RecordBatch) -> Mapping[str, Any]:
            with np.errstate(over="ignore"):
                x = build_matrix(batch.columns, batch.num_rows)
            return {output: self._predict_scores(x, fraud_index) if len(x) else []}

        # Trees accept infinite values. A linear model rejects them.
        columns = [feature.column if self.is_linear else feature.sql_with_infinities for feature in dataset.features]
        inputs = {f"booster_input_{index}": f"CAST({sql} AS DOUBLE)" for index, sql in enumerate(columns)}
        step = BatchStep(inputs, {output: "double"}, score_batch, thread_safe=not self.is_linear)
        if isinstance(dataset, Dataset) and self.saved_data is None:
            reject_ambiguous_sentinels(self.splits, dataset)
            verify_fraud_index(UNNAMED_CLASSES, step, dataset)
        return step

    def compute_contributions(self, sample: Sample, dataset: Dataset) -> Contributions | None:
        fraud_index = find_fraud_index(UNNAMED_CLASSES, self.saved_data or dataset.spec.data)
        shap_values = self.booster.predict(self._build_dmatrix(sample.x), pred_contribs=True)
        if contributions := rescale_shap_values(shap_values, self._predict_scores(sample.x, fraud_index), fraud_index):
            return contributions

        def score_cells(source_rows: Ints) -> Floats:
            return self._predict_scores(np.take_along_axis(sample.x, source_rows, axis=0), fraud_index)

        return estimate_contributions(score_cells, sample.x.shape[1], sample.population_weight, dataset.spec.seed)

    def _predict_scores(self, x: Matrix, fraud_index: int) -> Floats:
        """Return the score of the class at `fraud_index` for each row of `x`."""
        needs_margin = self.objective == "multi:softmax"
        if self.is_linear:
            predicted = self.booster.predict(self._build_dmatrix(x), output_margin=needs_margin)
        else:
            predict_type = "margin" if needs_margin else "value"
            predicted = self.booster.inplace_predict(x, predict_type=predict_type, missing=self.missing)
        if needs_margin:
            predicted = softmax(predicted, axis=1)
        elif self.objective == "binary:logitraw":
            predicted = expit(predicted)
        return extract_fraud_scores(predicted, fraud_index)

    def _build_dmatrix(self, x: Matrix) -> xgboost.DMatrix:
        types = self.booster.feature_types
        return xgboost.DMatrix(x, missing=self.missing, feature_types=types, enable_categorical=True, nthread=1)


# Silences deprecation warnings about the file, which faircatch's user may not have written.
@xgboost.config_context(verbosity=0)
def read_booster(content: bytes) -> tuple[BoosterScorer, Sequence[str], dict[str, list[Codebook]]]:
    """Return the scorer of the model file in `content`, its feature names, and its categorical features.

    Each categorical feature has the possible decodings of its stored categories: none if the model stores none.
    """
    booster = xgboost.Booster(model_file=bytearray(content))
    learner = json.loads(booster.save_raw("json"))["learner"]
    parameters = learner["learner_model_param"]
    if int(parameters["num_class"]) > 2 or int(parameters["num_target"]) > 1:
        raise ModelError("The model has several outputs. Pass a binary model, or its fraud score with --score.")
    names = booster.feature_names
    if not names:
        raise ModelError(
            "The model stores no feature names, so its inputs cannot be matched to columns. "
            "Set booster.feature_names to its inputs, in order, and save it again."
        )
    model = _get_model(learner)
    trees = model.get("trees", ())
    for tree in trees:
        _validate_tree(tree, len(names))
    encodings = dict(zip(names, model.get("cats", {}).get("enc", ()), strict=False))
    categories = {
        name: _decode_categories(encodings.get(name, {}))
        for name, feature_type in zip(names, booster.feature_types or (), strict=False)
        if feature_type == "c"
    }
    if (best_iteration := booster.attr("best_iteration")) is not None and "trees" in model:
        booster = booster[: int(best_iteration) + 1]
    booster.feature_names = None
    # The engines score batches concurrently, which is faster than several threads per batch.
    booster.set_param({"nthread": 1})
    scorer = BoosterScorer(booster, learner["objective"]["name"], "trees" not in model, _collect_splits(trees))
    return scorer, names, categories


def read_stored_categories(booster: xgboost.Booster) -> dict[int, Sequence[Any]]:
    """Return the categories that `booster` stores, by feature index, as the installed XGBoost decodes them."""
    encodings = _get_model(json.loads(booster.save_raw("json"))["learner"]).get("cats", {}).get("enc", ())
    return {
        index: encoding.get("values") or _decode_categories(encoding)[0].entries
        for index, encoding in enumerate(encodings)
        if encoding.get("values") or encoding.get("offsets")
    }


def _get_model(learner: Mapping[str, Any]) -> Any:
    gradient_booster = learner["gradient_booster"]
    return gradient_booster.get("gbtree", gradient_booster)["model"]


def _validate_tree(tree: Mapping[str, Any], feature_count: int) -> None:
    """Raise ModelError if `tree` has an invalid node or feature index, since XGBoost does no bounds checking."""
    left, right, split_indices = (np.array(tree[key]) for key in ("left_children", "right_children", "split_indices"))
    is_split = left != -1
    children = np.append(left[is_split], right[is_split])
    feature_indices = split_indices[is_split]
    is_tree = len(set(children)) == len(children) and ((children > 0) & (children < len(left))).all()
    if not is_tree or ((feature_indices < 0) | (feature_indices >= feature_count)).any():
        raise ModelError("The model is corrupt: a tree has an invalid node or feature index. Save it again.")


def _collect_splits(trees: Sequence[Mapping[str, Any]]) -> dict[int, Splits]:
    """Return the numeric splits of `trees`, by feature index."""
    keys = ("split_indices", "left_children", "split_type", "split_conditions", "default_left")
    thresholds = defaultdict(list)
    directions = defaultdict(list)
    for tree in trees:
        for feature_index, child, is_categorical, threshold, goes_left in zip(
            *(tree[key] for key in keys), strict=True
        ):
            if child != -1 and not is_categorical:
                thresholds[feature_index].append(threshold)
                directions[feature_index].append(goes_left)
    return {
        index: Splits(np.array(thresholds[index]), np.array(directions[index], bool)) for index in sorted(thresholds)
    }


def _decode_categories(encoding: Mapping[str, Any]) -> list[Codebook]:
    """Return the possible decodings of one feature's category `encoding`, the current format first.

    Before 3.4, XGBoost counted offsets in characters but stored that many bytes, which truncates the last categories.
    A model's version does not identify the format, since loading and saving it again updates only the version.
    """
    if not encoding.get("offsets"):
        return [Codebook(tuple(map(to_cell_text, encoding["values"])))] if encoding.get("values") else []
    content = bytes(encoding["utf8_bytes"])
    spans = list(pairwise(encoding["offsets"]))
    codebooks = []
    with suppress(UnicodeDecodeError):
        codebooks.append(Codebook(tuple(content[start:end].decode() for start, end in spans)))
    if not content.isascii():
        text = content.decode(errors="ignore")
        truncated_lengths = {code: end - start for code, (start, end) in enumerate(spans) if end > len(text)}
        codebooks.append(Codebook(tuple(text[start:end] for start, end in spans), cut_short=truncated_lengths))
    return codebooks
