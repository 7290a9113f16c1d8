"""Recognises variant spellings of a label, a decision or a group.

`to_category_key` is the key of a feature's category. Saved models depend on it, so it cannot change. The key here is
coarser, and is computed from a column's distinct values only, so it needs no SQL equivalent.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

from faircatch.utils.formatting import to_category_key

_LETTER = r"[^\W\d_]"
# Invisible characters outside the categories Cf and Cc: the grapheme joiner, fillers and variation selectors.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f]")
# Terminal colour codes and inline HTML tags, in lower case.
_MARKUP = re.compile(r"\x1b\[[0-9;]*m|</?(?:br|div|em|font|span|strong|td|[abipu])(?: [^<>]*|/)?>")
# NFKC would turn 10² into 102.
_SIGNIFICANT_DECOMPOSITIONS = ("<super>", "<sub>", "<fraction>")
_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("`\u00b4\u02bc\u2018\u2019\u201a\u2039\u203a", "'")
    | dict.fromkeys("“”„«»「」『』", '"')
    | dict.fromkeys("。।\u06d4", ".")
    | dict.fromkeys("、،؛", ",")
    | {"_": " ", "【": "[", "】": "]"}
)
# Cyrillic and Greek letters that are rendered like Latin ones in either case.
_HOMOGLYPHS = str.maketrans(
    "\u0430\u0432\u0435\u043a\u043c\u043d\u043e\u0440\u0441\u0442\u0443\u0445\u0456\u03bf", "abekmhopctyxio"
)
_OUTER_PUNCTUATION = " .,;:|/\\•·¡'\""
_BRACKETS = "()[]{}"
# Signs, comparisons and units distinguish values: A+, fraud?, <25, 5%. So does punctuation before a digit: -1, 1.5.
_SIGNIFICANT_SYMBOLS = "+?<>≤≥=%"
_NUMERIC_PUNCTUATION = re.compile(r"(?<=\d)[^\d]+(?=\d)|[-.,](?=\d)")
# A grade or a number, which any symbol may qualify: A*, C#, BBB-, 25-.
_CODE = re.compile(rf"[a-z]{{0,2}}\d*|([a-z])\1+|(?:(?!{_LETTER}).)*")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s_-]+")
_MIN_LETTERS_TO_TRANSPOSE = 3
_MIN_LETTERS_FOR_ANY_EDIT = 5


class SpellingIndex[T]:
    """A lookup from spellings to the `known` values. `compute_key` defaults to `compute_variant_key`."""

    def __init__(self, known: Iterable[T], compute_key: Callable[[object], Hashable] | None = None) -> None:
        self._compute_key = compute_key or compute_variant_key
        self._by_exact_key = {to_category_key(value): value for value in known}
        self._by_variant_key: dict[Hashable, T | None] = {}
        for value in self._by_exact_key.values():
            key = self._compute_key(value)
            self._by_variant_key[key] = None if key in self._by_variant_key else value

    def find_value(self, cell: object) -> T | None:
        """Return the known value with the category key of `cell`, else the only one with its variant key, else None."""
        if (key := to_category_key(cell)) in self._by_exact_key:
            return self._by_exact_key[key]
        return self._by_variant_key.get(self._compute_key(cell)) if self._by_variant_key else None


def compute_variant_key(value: object) -> str:
    """Return the key that all spellings of `value` share. It is empty if `value` has no visible character."""
    return _compute_text_key(to_category_key(value))


def remove_symbols(value: object) -> str:
    """Return the variant key of `value` without the spaces and symbols that are unlikely to carry meaning."""
    key = compute_variant_key(value)
    protected_indexes = {index for match in _NUMERIC_PUNCTUATION.finditer(key) for index in range(*match.span())}
    return "".join(
        character
        for index, character in enumerate(key)
        if index in protected_indexes or character in _SIGNIFICANT_SYMBOLS or not _is_symbol(character)
    )


def is_code(value: object) -> bool:
    """Return whether `value` is a grade or a number, so that an added symbol gives another value."""
    return _CODE.fullmatch(remove_symbols(value)) is not None


def is_typo(value: object, expected: object) -> bool:
    """Return whether `value` differs from `expected` in accents only, or by one edit within one word."""
    key = _remove_accents(compute_variant_key(value))
    expected_key = _remove_accents(compute_variant_key(expected))
    if key == expected_key:
        return True
    words = _split_words(value)
    expected_words = _split_words(expected)
    if len(words) != len(expected_words):
        return _is_one_edit_apart(key, expected_key)
    differing_pairs = [pair for pair in zip(words, expected_words, strict=True) if pair[0] != pair[1]]
    return len(differing_pairs) == 1 and _is_one_edit_apart(*differing_pairs[0])


@lru_cache(maxsize=8192)
def _compute_text_key(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    text = _remove_markup(text)
    if not (text.isascii() and text.isprintable()):
        text = _fold_characters(text)
    text = " ".join(text.translate(_ASCII_PUNCTUATION).split())
    stripped = _strip_punctuation(text)
    if not any(character.isalnum() for character in stripped):
        return text
    text = re.sub(rf"(?<={_LETTER})[.](?!\d)", "", stripped)
    text = re.sub(rf"(?<={_LETTER}{{2}})[ -]+(?={_LETTER}{{2}})", "", text)
    return to_category_key(re.sub(r"(?<=[^\w\s]) | (?=[^\w\s])", "", text))


def _remove_markup(text: str) -> str:
    """Return `text` without markup and with HTML entities decoded. Text that is all markup, like <a>, is unchanged."""
    text = _MARKUP.sub("", text) or text
    if "&" not in text:
        return text
    import html  # Its entity table is loaded only where needed.

    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def _fold_characters(text: str) -> str:
    """Return `text` without invisible characters, compatibility forms, non-ASCII digits and homoglyphs."""
    characters = []
    for character in _INVISIBLE.sub("", text.translate(_ASCII_PUNCTUATION)):
        if character.isdecimal():
            characters.append(str(unicodedata.decimal(character)))
        elif unicodedata.decomposition(character).startswith(_SIGNIFICANT_DECOMPOSITIONS):
            characters.append(character)
        elif character.isspace() or unicodedata.category(character) not in ("Cf", "Cc"):
            characters.append(unicodedata.normalize("NFKC", character))
    folded = unicodedata.normalize("NFC", "".join(characters).casefold())
    latin = folded.translate(_HOMOGLYPHS)
    return latin if latin.isascii() and re.search("[a-z]", folded) else folded


def _strip_punctuation(text: str) -> str:
    """Return `text` without outer punctuation. That of a number is preserved: .5, 5', 25.. and (0, 5]."""
    punctuation = _OUTER_PUNCTUATION if re.search(r"\d", text) else _OUTER_PUNCTUATION + _BRACKETS
    if re.match("['\"]", text):
        text = text.strip(" '\"")
    without_prefix = text.lstrip(punctuation)
    if not re.match(r"[-+]?\d", without_prefix):
        text = without_prefix
    without_suffix = text.rstrip(punctuation + "!")
    suffix = text[len(without_suffix) :].strip()
    qualifies_number = without_suffix[-1:].isdigit() and suffix.startswith(("'", '"', ".."))
    return text if qualifies_number else without_suffix


def _is_symbol(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] in "PSZ" and category != "Sc"


def _remove_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))


def _split_words(value: object) -> list[str]:
    return [compute_variant_key(word) for word in _WORD_BOUNDARY.split(str(value)) if word]


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether `first` and `second` differ by one edit. Fewer edit types apply to shorter words."""
    shorter, longer = sorted((first, second), key=len)
    # One ideograph is a word, and may be a negation.
    is_alphabetic = all(letter.isalpha() and unicodedata.east_asian_width(letter) != "W" for letter in first + second)
    if not is_alphabetic or len(shorter) < _MIN_LETTERS_TO_TRANSPOSE or is_code(shorter):
        return False
    index = next((index for index, letter in enumerate(shorter) if letter != longer[index]), len(shorter))
    if len(shorter) < len(longer):
        is_negation = index == 0 and longer[0] in "an"
        is_doubled = index > 0 and longer[index] == longer[index - 1]
        is_long_enough = is_doubled or len(longer) >= _MIN_LETTERS_FOR_ANY_EDIT
        return shorter[index:] == longer[index + 1 :] and is_long_enough and not is_negation
    if shorter[index + 1 :] == longer[index + 1 :]:
        return len(shorter) >= _MIN_LETTERS_FOR_ANY_EDIT
    return shorter[index : index + 2] == longer[index : index + 2][::-1] and shorter[index + 2 :] == longer[index + 2 :]
