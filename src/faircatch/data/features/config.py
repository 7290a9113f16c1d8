"""Configuration for building features, and the input schema that a model stores at training."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from faircatch.data.features.categories import Codebook
from faircatch.data.parsing.type_inference import ColumnFormat


@dataclass(frozen=True)
class TrainingSchema:
    """A model's input metadata that is not in the spec: each column's format, and the learnt codebooks.

    `predates_durations` is true for format version 1, which read Parquet durations as integers of an unknown unit.
    `legacy_codebooks` are alternative decodings of `codebooks`, for XGBoost models that may predate version 3.4.
    """

    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    codebooks: Mapping[str, Codebook] = field(default_factory=dict)
    predates_durations: bool = False
    legacy_codebooks: Mapping[str, Codebook] = field(default_factory=dict)


@dataclass(frozen=True)
class FeatureConfig:
    """Options for building features. The defaults are for a model that faircatch trains.

    `describe_only`: no model reads the features, so there may be none and unparsable columns are excluded.
    `is_external`: an external model reads the features, so only the label is forbidden as an input.
    `frozen`: no categories are learnt from the data, so a feature without declared categories must be numeric.
    `known_text`: the categories of a model that encodes text itself, and treats other text as missing. If `frozen`,
    it applies only to `text_inputs`.
    `accepts_frames`: the model may need the source text of dates, booleans and the inputs in `categorical_indices`.
    """

    describe_only: bool = False
    is_external: bool = False
    frozen: bool = False
    training_schema: TrainingSchema = field(default_factory=TrainingSchema)
    known_text: frozenset[str] = frozenset()
    text_inputs: Collection[str] = ()
    accepts_frames: bool = False
    categorical_indices: Collection[int] = ()

    def get_known_text(self, feature: str, *, has_codes: bool) -> frozenset[str]:
        """Return `known_text` if the model encodes `feature` itself, else an empty set.

        `has_codes` is whether the feature has a codebook.
        """
        is_encoded_by_model = feature in self.text_inputs if self.frozen else not has_codes
        return self.known_text if is_encoded_by_model else frozenset()
