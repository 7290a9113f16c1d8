"""Validates a saved model's input columns against their training formats."""

from faircatch.data.parsing.type_inference import SCALING_UNITS, Kind, TypeInference
from faircatch.errors import DataError

_KIND_NOUNS = {"number": "numbers", "flag": "numbers", "time": "dates", "text": "words", "code": "codes"}
_MAX_FLAG_SPELLINGS = 5


def validate_trained_kind(inference: TypeInference, index: int) -> Kind:
    """Return the training kind of the column at `index`, or raise DataError if its kind or unit has changed.

    Text in a number or time column passes, so that the parser reports the invalid values.
    """
    name = inference.source.names.names[index]
    expected = inference.trained_formats[index]
    actual_kind = inference.infer_kind(index)
    expected_noun = _KIND_NOUNS[expected.kind]
    kind_differs = _KIND_NOUNS[actual_kind] != expected_noun and actual_kind != "text" and expected.kind != "code"
    if kind_differs and index in inference.profiles:
        inference.get_full_profile(index)
        actual_kind = inference.infer_kind(index)
        kind_differs = _KIND_NOUNS[actual_kind] != expected_noun
    if kind_differs and _has_values(inference, index):
        raise DataError(
            f"{name} holds {_KIND_NOUNS[actual_kind]}, but the model was trained on {expected_noun} there. "
            "Write the column as it was in training, or retrain the model."
        )
    unit = inference.get_unit(index)
    unit_differs = unit != expected.unit and (
        (unit and expected.unit) or unit in SCALING_UNITS or expected.unit in SCALING_UNITS
    )
    if actual_kind != "text" and unit_differs and _has_values(inference, index):
        raise DataError(
            f"{name} is in {unit or 'plain numbers'}, but the model was trained on {expected.unit or 'plain numbers'}. "
            "Write the column as it was in training."
        )
    if (
        expected.kind == "flag"
        and actual_kind == "number"
        and len(inference.fetch_distinct_values(index, _MAX_FLAG_SPELLINGS + 1)) > _MAX_FLAG_SPELLINGS
    ):
        raise DataError(f"{name} holds many numbers, but the model was trained on true and false there.")
    return "text" if expected.kind == "code" else expected.kind


def validate_zone_awareness(inference: TypeInference, index: int, zoned: bool | None) -> None:
    """Raise DataError if the times at `index` are `zoned` and the training times were naive, or the reverse."""
    expected = inference.get_trained_format(index).zoned
    if inference.data.timezone or None in (expected, zoned) or zoned == expected or not _has_values(inference, index):
        return
    name = inference.source.names.names[index]
    if zoned:
        problem = "holds times with a zone or offset, but the model was trained on times without one"
        fix = "Specify the zone of the training times"
    else:
        problem = "holds times without a zone or offset, but the model was trained on times with one"
        fix = "Specify the zone of these times"
    raise DataError(
        f"{name} {problem}. {fix}, as in --timezone Africa/Accra (data.timezone), or write the column as in training."
    )


def _has_values(inference: TypeInference, index: int) -> bool:
    """Return whether the column at `index` has a non-missing value."""
    if index in inference.profiles:
        return bool(inference.get_full_profile(index).formats)
    return bool(inference.fetch_distinct_values(index, 1))
