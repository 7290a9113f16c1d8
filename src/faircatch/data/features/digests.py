"""Truncated digests that replace withheld categories.

A digest is an integer below a modulus that is proportional to the number of categories. The categories have distinct
digests, and any other value matches one of them with probability `1 / FALSE_MATCH_ODDS`, so a match confirms no guess.
"""

import hashlib
import itertools
from collections.abc import Collection

from faircatch.sql.expressions import format_literal

FALSE_MATCH_ODDS = 200
_HEX_DIGITS = 12


def compute_digest(key: str, salt: str, modulus: int) -> int:
    """Return the digest of `key`, in [0, `modulus`)."""
    return int(hashlib.sha256((salt + key).encode()).hexdigest()[:_HEX_DIGITS], 16) % modulus


def build_digest_sql(key: str, salt: str, modulus: int) -> str:
    """Return the SQL equivalent of `compute_digest` for the SQL expression `key`."""
    return f"fc_parse_hex(left(fc_sha256({format_literal(salt)} || {key}), {_HEX_DIGITS})) % {modulus}"


def choose_digest_parameters(keys: Collection[str]) -> tuple[str, int]:
    """Return a salt and a modulus under which the distinct `keys` have distinct digests.

    The salt is a counter: one derived from `keys` would confirm a guess at the whole list.
    """
    # The quadratic term applies above 2,000 keys, and keeps the expected number of attempts below e^5.
    modulus = max(FALSE_MATCH_ODDS * len(keys), len(keys) ** 2 // 10, 1)
    salts = (f"{attempt}:" for attempt in itertools.count())
    salt = next(salt for salt in salts if len({compute_digest(key, salt, modulus) for key in keys}) == len(keys))
    return salt, modulus
