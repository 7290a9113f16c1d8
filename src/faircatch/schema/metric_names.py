"""Converts the name of a grouping or a group to one component of a metric key."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_MAX_BYTES = 60
_DIGEST_LENGTH = 8
_CROSS_SEPARATOR = " × "
# Characters that can be replaced without a key collision: a space, a plus sign, or a separator within a number.
_UNAMBIGUOUS_CHARACTER = re.compile(r"[\w +≤<>-]|(?<=\d)[.:](?=\d)|(?<=\d),(?=\d{3})")
# Between words, punctuation does not distinguish names. In a code such as A/B it may.
_WORD = re.compile(r"[A-Za-z]{3}")
_WORD_SEPARATORS = re.compile(r"[.,/&'():]")


def build_metric_names(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct key component, valid in MLflow, for each of `names`.

    A component depends on its own name alone, unless two names differ only in separators, as `a b` and `a_b` do.
    """
    components = {name: _build_component(name) for name in names}
    counts = Counter(components.values())
    return {
        name: component if counts[component] == 1 or component == name else _append_digest(component, name)
        for name, component in components.items()
    }


def _build_component(name: str) -> str:
    expanded_name = name.replace("≤", "up_to").replace(">", "over").replace("<", "under")
    component = re.sub(r"[^\w-]", "_", expanded_name)
    if len(component.encode()) > _MAX_BYTES or any(map(_is_ambiguous, name.split(_CROSS_SEPARATOR))):
        return _append_digest(component, name)
    return component


def _is_ambiguous(name: str) -> bool:
    """Return whether underscores would replace characters that distinguish `name`, as in C# or 10%."""
    replaced = _UNAMBIGUOUS_CHARACTER.sub("", name)
    return bool(_WORD_SEPARATORS.sub("", replaced) if _WORD.search(name) else replaced)


def _append_digest(component: str, name: str) -> str:
    prefix = component.encode()[: _MAX_BYTES - _DIGEST_LENGTH - 1].decode(errors="ignore")
    return f"{prefix}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:_DIGEST_LENGTH]}"
