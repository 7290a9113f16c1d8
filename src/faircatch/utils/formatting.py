"""Text normalisation, and formatting of numbers and lists for messages."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable

WHITESPACE = " \t\r\n\u00a0\u202f\u200b\ufeff"
# Excludes ",000", which is usually a thousands group.
ZERO_DECIMALS = "([.]0+([eE][+-]?0+)?|,(0|00|0000+))"
_INTEGER_WITH_ZERO_DECIMALS = re.compile(f"([+-]?[0-9]+){ZERO_DECIMALS}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def normalise_text(text: str) -> str:
    """Return `text` stripped and in lower case, converted one character at a time as by SQL's lower()."""
    return "".join(character.lower()[0] for character in text.strip(WHITESPACE))


def to_cell_text(value: object) -> str:
    """Return the canonical text of `value`, whether it is typed or a string: 1.0 gives "1", True gives "true"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = unicodedata.normalize("NFC", str(value).strip(WHITESPACE).replace("\u00a0", " "))
    if text.lower() in ("true", "false"):
        return text.lower()
    integer_match = _INTEGER_WITH_ZERO_DECIMALS.fullmatch(text)
    return integer_match[1] if integer_match else text


def to_category_key(value: object) -> str:
    """Return the case-insensitive key that all spellings of the category `value` share."""
    return normalise_text(to_cell_text(value))


def escape_controls(text: str) -> str:
    """Return `text` with control and bidirectional characters escaped, so that it is safe in a terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def replace_surrogates(file_name: str) -> str:
    """Return `file_name` with "?" for each surrogate, which a non-UTF-8 name contains and UTF-8 cannot encode."""
    return file_name.encode(errors="replace").decode()


def quote_value(value: object, max_length: int = 80) -> str:
    """Return `value` in double quotes, truncated to `max_length` characters."""
    text = str(value)
    return f'"{text[:max_length]}…"' if len(text) > max_length else f'"{text}"'


def format_list(items: Iterable[str], max_items: int = 6, conjunction: str = "and") -> str:
    """Return `items` joined by commas and `conjunction`. Those after `max_items` are replaced by their count."""
    names = list(items)
    if len(names) > max_items:
        names = [*names[:max_items], f"{len(names) - max_items:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def suggest_match(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean …?" with the closest match to `name` in `candidates`, or "" if none is close."""
    candidate_by_key = {normalise_text(candidate): candidate for candidate in candidates}
    matches = difflib.get_close_matches(normalise_text(name), candidate_by_key, n=1)
    return f" Did you mean {quote_value(candidate_by_key[matches[0]])}?" if matches else ""


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised unless `count` rounds to 1."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def format_percent(share: float | None) -> str:
    """Return `share` as a percentage with two significant digits, or more if it would round to 100%."""
    if share is None:
        return "n/a"
    distance = 100 * min(abs(share), abs(1 - share))
    if distance < 1e-6:
        return f"{100 * share:.0f}%"
    decimal_count = -math.floor(math.log10(float(f"{distance:.2g}"))) + (share < 0.5)
    return f"{100 * share:.{min(max(decimal_count, 0), 7)}f}%"


def format_number(value: float | None, digits: int = 3) -> str:
    """Return `value` in fixed-point notation with `digits` significant digits, or "n/a" for None."""
    if value is None:
        return "n/a"
    if value == 0:
        return "0"
    decimal_count = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{min(max(decimal_count, 0), 9)}f}"


def format_money(amount: float | None) -> str:
    """Return `amount` rounded to an integer with thousands separators, or "withheld" for None."""
    return "withheld" if amount is None else f"{amount:,.0f}"


def format_exact(value: float) -> str:
    """Return `value` with up to 15 significant digits and thousands separators, as in 50,397 or 0.25."""
    return f"{value:,.15g}"


def format_datetime(seconds: float) -> str:
    """Return the Unix time `seconds` as YYYY-MM-DD HH:MM:SS, without the time at midnight."""
    import numpy as np  # Unlike datetime, datetime64 supports years beyond 9999.

    return str(np.datetime64(int(seconds // 1), "s")).replace("T", " ").removesuffix(" 00:00:00")


def make_formatter(decimal_count: int, sign: str = "") -> Callable[[float | None], str]:
    """Return a function that formats a number with `decimal_count` decimals and the format option `sign`."""
    return lambda value: "n/a" if value is None else f"{value:{sign}z.{decimal_count}f}".replace("-", "−")


def format_missing_extra(subject: str, extra: str) -> str:
    """Return the error message for `subject`, which needs the optional dependency group `extra`."""
    return f'{subject} needs the extra faircatch[{extra}]. In the clone, run: pip install ".[{extra}]"'


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
