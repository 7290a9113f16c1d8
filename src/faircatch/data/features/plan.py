"""Builds a spec's features as the derived columns f0, f1, …, and encodes their categories."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from faircatch.data.features.categories import Codebook
from faircatch.data.features.config import FeatureConfig
from faircatch.data.features.typed_sql import TypedSql
from faircatch.data.parsing.columns import ColumnReader
from faircatch.data.parsing.text_formats import build_category_key_sql
from faircatch.data.sources.history import History
from faircatch.data.sources.source import Source
from faircatch.errors import DataError, SpecError
from faircatch.spec.lineage import Lineage, build_standalone_sql, enforce_exclusions, trace_lineages
from faircatch.spec.model import MAX_CATEGORIES, Spec
from faircatch.sql.engine import Engine
from faircatch.sql.expressions import build_finite_sql, build_number_text_sql
from faircatch.sql.relation import Relation
from faircatch.utils.formatting import normalise_text, quote_value, to_category_key, to_cell_text

# XGBoost stores features as 32-bit floats.
MAX_FEATURE_VALUE = "3.4e38"


@dataclass(frozen=True)
class FeatureColumn:
    """A planned feature. `raw` is the SQL alias of its value before encoding, and `column` that of the model input.

    `listed_categories` maps codes to the categories that an output may disclose. A non-empty `known_text` is the
    set of categories that the model encodes itself.
    `source_text` is SQL for the unparsed cell, for a number or time that an external model may take as text.
    `unguarded` is SQL for a number before its infinities become NULL, and `instant` for a time as a Unix time.
    `encoded_count` is the number of rows that have a category code, if the value counts of all rows are known.
    """

    name: str
    lineage: Lineage
    sources: tuple[str, ...]
    standalone_sql: str
    raw: str
    column: str
    type: str
    codebook: Codebook | None
    is_declared: bool
    listed_categories: Mapping[int, str]
    known_text: frozenset[str]
    source_text: str | None = None
    unguarded: str | None = None
    instant: str | None = None
    is_categorical_input: bool = False
    encoded_count: int | None = None

    @property
    def sql_with_infinities(self) -> str:
        """SQL for `column` as an external model's input, in which infinities are not replaced by NULL."""
        if self.unguarded is None:
            return self.column
        return f"CASE WHEN abs({self.unguarded}) >= {MAX_FEATURE_VALUE} THEN {self.unguarded} ELSE {self.column} END"

    @property
    def withheld_count(self) -> int:
        """The number of categories that an output may not disclose."""
        return len(self.codebook.entries) - len(self.listed_categories) if self.codebook else 0

    @property
    def is_code(self) -> bool:
        """Whether the model input is always a small integer: a category code or a boolean."""
        return self.type in ("text", "condition")


class FeaturePlan:
    """The SQL for the features of `spec`, in layers ordered by dependency.

    The constructor registers every source column with `reader`, so it must run before `reader.build_relation`.
    """

    def __init__(self, reader: ColumnReader, spec: Spec, config: FeatureConfig) -> None:
        self.reader = reader
        self.spec = spec
        self.config = config
        self._lineages = trace_lineages(spec, reader.names)
        enforce_exclusions(spec, self._lineages, reader.names, only_label=config.is_external)
        reader.profile_columns(source for lineage in self._lineages.values() for source in lineage.sources)
        if config.training_schema.predates_durations:
            _reject_durations(reader, self._lineages.values())
        self.time_column = _resolve_time_column(spec, self._lineages.values())
        self._layers: list[dict[str, str]] = []
        features_by_name: dict[str, FeatureColumn] = {}
        for depth in sorted({lineage.depth for lineage in self._lineages.values()}):
            references = {normalise_text(name): _to_reference(feature) for name, feature in features_by_name.items()}
            layer = [
                self._build_feature(index, lineage, references)
                for index, lineage in enumerate(self._lineages.values())
                if lineage.depth == depth
            ]
            self._layers.append({feature.raw: sql for feature, sql in layer})
            encodable_features = (feature for feature, _ in layer if _to_reference(feature))
            self._layers += build_encoding_layers(reader.engine, encodable_features)
            features_by_name |= {feature.name: feature for feature, _ in layer}
        self.features = [features_by_name[name] for name in self._lineages]

    @property
    def has_windows(self) -> bool:
        """Whether any feature uses a window function."""
        return any(feature.lineage.has_window for feature in self.features)

    def derive_features(self, table: Relation) -> Relation:
        """Return `table` with the feature columns, materialized if any of them uses a window function."""
        table = table.derive_columns(*self._layers)
        return table.materialize_derived() if self.has_windows else table

    def _build_feature(
        self, index: int, lineage: Lineage, references: Mapping[str, TypedSql | None]
    ) -> tuple[FeatureColumn, str]:
        """Return the feature at `index` and SQL for its raw value. `references` are the features that it may use."""
        name = lineage.name
        names = self.reader.names
        categories = self.spec.features[name].categories
        declared_categories = tuple(map(to_cell_text, categories or ()))
        if categories is None:
            codebook = self.config.training_schema.codebooks.get(name)
            legacy_codebook = self.config.training_schema.legacy_codebooks.get(name)
        else:
            codebook = Codebook(declared_categories)
            legacy_codebook = None
        if codebook and (codebook.cut_short or legacy_codebook):
            codebook = self._select_codebook([codebook, *filter(None, [legacy_codebook])], lineage)
        if codebook and lineage.column and self.config.frozen:
            self._require_known_codes(lineage.column, codebook)
        is_categorical_input = index in self.config.categorical_indices or name in self.config.text_inputs
        is_text = codebook is not None or (is_categorical_input and self._has_text_cells(lineage.column))
        source_text = None if is_text else self._read_source_text(lineage.column, is_categorical_input)
        sql, value_type = self._build_raw_sql(lineage, references, is_text=is_text, frozen=self.config.frozen)
        is_number_column = self.config.is_external and lineage.column and value_type == "number"
        feature = FeatureColumn(
            name=name,
            lineage=lineage,
            sources=tuple(dict.fromkeys(map(names.resolve_name, lineage.sources))),
            standalone_sql=build_standalone_sql(name, self._lineages, names),
            raw=f"r{index}",
            column=f"f{index}",
            type=value_type,
            codebook=codebook,
            is_declared=codebook is not None or value_type != "text",
            listed_categories=dict(enumerate(declared_categories)),
            known_text=self.config.get_known_text(name, has_codes=codebook is not None),
            source_text=source_text,
            unguarded=self.reader.read_number(str(lineage.column), exact=False).unguarded if is_number_column else None,
            instant=self.reader.read_time(lineage.column).instant if lineage.column and value_type == "time" else None,
            is_categorical_input=is_categorical_input,
        )
        return feature, sql

    def _has_text_cells(self, column: str | None) -> bool:
        """Return whether `column` has text cells among its numbers or dates, as a categorical column may."""
        if column is None or self.config.frozen or self.reader.infer_kind(column) == "text":
            return False
        index = self.reader.names.get_index(column)
        return (
            index in self.reader.inference.profiles and "text" in self.reader.inference.get_full_profile(index).formats
        )

    def _read_source_text(self, column: str | None, is_categorical_input: bool) -> str | None:
        """Return SQL for the source text of `column` if the model may need it and parsing loses it, else None."""
        if column is None or not (is_categorical_input or self.config.accepts_frames or self.config.known_text):
            return None
        kind = self.reader.infer_kind(column)
        is_stored_as_text = self.reader.source.storage[self.reader.names.get_index(column)] == "text"
        if kind == "flag" and not is_stored_as_text:
            flag = self.reader.read_number(column).sql
            return f"CASE {flag} WHEN 1 THEN 'True' WHEN 0 THEN 'False' END" if is_categorical_input else None
        if kind != "text" and (is_categorical_input or (is_stored_as_text and kind != "number")):
            return self.reader.read_text(column).sql
        return None

    def _select_codebook(self, decodings: Sequence[Codebook], lineage: Lineage) -> Codebook:
        """Return the one of `decodings` that matches most of the column's values, with truncated entries completed."""
        values = set()
        if lineage.column:
            cell = f"CAST(c{self.reader.names.get_index(lineage.column)} AS VARCHAR)"
            query = f"SELECT DISTINCT {cell} FROM {self.reader.inference.relation} LIMIT {10 * MAX_CATEGORIES}"
            values = {value for (value,) in self.reader.engine.fetch_rows(query) if value}

        def count_matches(codebook: Codebook) -> int:
            return len(values.intersection((codebook.complete_entries(values) or codebook).entries))

        best_codebook = max(decodings, key=count_matches)
        completed_codebook = (
            best_codebook.complete_entries(values) if lineage.column or not best_codebook.cut_short else None
        )
        if completed_codebook is None:
            raise SpecError(
                f"XGBoost before 3.4 does not preserve all the non-ASCII categories of {quote_value(lineage.name)}. "
                "Declare them, in the model's order, as its categories in a spec."
            )
        return completed_codebook

    def _require_known_codes(self, column: str, codebook: Codebook) -> None:
        """Raise DataError if `column` contains numbers or dates and none is in `codebook`.

        Unseen categories are otherwise scored as missing.
        """
        inference = self.reader.inference
        index = self.reader.names.get_index(column)
        if index in inference.trained_formats and inference.infer_kind(index) != "text":
            keys = set(map(to_category_key, inference.fetch_distinct_values(index, MAX_CATEGORIES)))
            if len(keys) > 1 and not codebook.has_known_key(keys):
                raise DataError(
                    f"{column} holds none of the codes that the model was trained on. Write the column as it was in "
                    "training, with any leading zeros."
                )

    def _build_raw_sql(
        self, lineage: Lineage, references: Mapping[str, TypedSql | None], *, is_text: bool, frozen: bool
    ) -> TypedSql:
        """Return the value of `lineage` before encoding: text if `is_text`, and otherwise never text if `frozen`."""
        column = lineage.column
        owner = f"the feature {quote_value(lineage.name)}"
        if column and (is_text or (not frozen and self.reader.infer_kind(column) == "text")):
            return TypedSql(self.reader.read_text(column, owner).sql, "text")
        if column and frozen:
            return self._read_frozen_column(column, lineage.name)
        if column:
            return self._read_numeric_column(column)
        from faircatch.data.features.expressions import Translator  # Imports SQLGlot, which columns do not need.

        assert lineage.tree is not None
        translator = Translator(self.reader, owner, references, self.time_column or "")
        sql, value_type = translator.translate_node(lineage.tree)
        if is_text:
            return TypedSql(build_number_text_sql(sql) if value_type == "number" else f"CAST({sql} AS VARCHAR)", "text")
        if value_type == "text" and not frozen:
            return TypedSql(f"nullif({sql}, '')", "text")
        number = translator.translate_number(lineage.tree)
        return TypedSql(number, value_type if value_type in ("time", "condition") else "number")

    def _read_numeric_column(self, column: str) -> TypedSql:
        """Return the non-text `column` as a time or a number."""
        if self.reader.infer_kind(column) == "time":
            return TypedSql(self.reader.read_time(column).sql, "time")
        return TypedSql(self.reader.read_inferred(column, exact=False).sql, "number")

    def _read_frozen_column(self, column: str, feature_name: str) -> TypedSql:
        """Return `column` as a time or a number. If it is text, the error asks for the categories of `feature_name`."""
        kind = self.reader.infer_kind(column)
        try:
            if kind == "time":
                return self._read_numeric_column(column)
            return TypedSql(self.reader.read_number(column, exact=False).sql, "number")
        except DataError as error:
            if kind != "text" or type(error) is not DataError:
                raise
            raise DataError(
                f"{error} If the model takes {quote_value(feature_name)} as codes, they are never guessed: "
                "declare its categories, in code order, in a spec."
            ) from error


def _reject_durations(reader: ColumnReader, lineages: Iterable[Lineage]) -> None:
    """Raise DataError if a source column of `lineages` is stored as a duration."""
    for name in (source for lineage in lineages for source in lineage.sources):
        if reader.source.storage[reader.names.get_index(name)] == "duration":
            raise DataError(
                f"{name} holds durations, but the model was trained on plain numbers there. "
                "Write it as numbers in the unit of training, or retrain the model."
            )


def build_encoding_layers(engine: Engine, features: Iterable[FeatureColumn]) -> list[dict[str, str]]:
    """Return the layers of derived columns that encode the raw values of `features` as model inputs.

    A category is first looked up by its exact spelling, so that only the cells without an exact match are normalised.
    """
    exact_layer = {}
    key_layer = {}
    code_layer = {}
    for feature in features:
        raw = feature.raw
        if (codebook := feature.codebook) is None:
            code_layer[feature.column] = build_finite_sql(raw, MAX_FEATURE_VALUE)
            continue
        exact_codes = {} if codebook.salt else {category: code for code, category in enumerate(codebook.entries)}
        key_lookup = engine.build_lookup_sql(f"{raw}_key", codebook.codes)
        exact_layer[f"{raw}_exact"] = engine.build_lookup_sql(raw, exact_codes)
        match_sql = codebook.build_match_sql(build_category_key_sql(raw))
        key_layer[f"{raw}_key"] = f"CASE WHEN {raw}_exact IS NULL THEN {match_sql} END"
        code_layer[feature.column] = f"CAST(coalesce({raw}_exact, {key_lookup}) AS DOUBLE)"
    return [exact_layer, key_layer, code_layer]


def plan_history(spec: Spec, source: Source) -> History | None:
    """Return a `History` of the columns of `source` that the window features of `spec` read, or None without any."""
    window_lineages = [lineage for lineage in trace_lineages(spec, source.names).values() if lineage.has_window]
    required_columns = [name for lineage in window_lineages for name in lineage.sources if name in source.names]
    return History(list(dict.fromkeys(required_columns))) if required_columns else None


def _to_reference(feature: FeatureColumn) -> TypedSql | None:
    """Return the SQL by which other features reference `feature`, or None if its codebook is not yet learnt."""
    if feature.type == "text" and feature.codebook is None:
        return None
    return TypedSql(feature.column, "time" if feature.type == "time" else "number")


def _resolve_time_column(spec: Spec, lineages: Iterable[Lineage]) -> str | None:
    """Return the column that orders windows: `spec.data.time`, or else the first ORDER BY column in `lineages`."""
    trees = [lineage.tree for lineage in lineages if lineage.tree is not None]
    if not trees:
        return spec.data.time
    from sqlglot import exp

    order_keys = [order.this for tree in trees for order in tree.find_all(exp.Ordered)]
    if order_keys and (spec.data.legit_weight != 1 or spec.data.weight):
        raise SpecError(
            "Window features need every customer's full history, but weight or legit_weight indicates that "
            "this is a sample. Use the full table, or compute those features before sampling."
        )
    if spec.data.time or not order_keys or not isinstance(order_keys[0], exp.Column):
        return spec.data.time
    return str(order_keys[0].name)
