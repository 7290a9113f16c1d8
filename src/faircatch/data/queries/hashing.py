"""The hash function for folds and samples. It runs in NumPy on typed values, so it is engine-independent."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Words = NDArray[np.uint64]
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MISSING = np.uint64(0x7FF8_0000_0000_0000)


def hash_rows(
    columns: Iterable[pa.Array], row_count: int, seed: int, *, normalise_text: bool = True
) -> NDArray[np.int64]:
    """Return a 63-bit hash of each row of `columns` under `seed`.

    Text is trimmed. With `normalise_text`, it is also lowercased and an integer's zero decimals are removed.
    """
    state = np.full(row_count, _mix_bits(np.array([seed], np.uint64) + _GOLDEN_GAMMA)[0])
    for column in columns:
        state ^= _encode_column(column, normalise_text)
        state += _GOLDEN_GAMMA
        _mix_bits(state)
    return np.asarray(state >> np.uint64(1)).view(np.int64)


def hash_keys(keys: pa.Array, seed: int) -> pa.Array:
    """Return a case-sensitive hash of each of `keys` under `seed`. A null key has a null hash."""
    return pa.array(hash_rows([keys], len(keys), seed, normalise_text=False), mask=np.asarray(keys.is_null()))


def _mix_bits(words: Words) -> Words:
    """Apply the SplitMix64 finaliser to `words` in place, and return them."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _encode_column(column: pa.Array, normalise_text: bool) -> Words:
    """Return one 64-bit word per value of `column`: the bits of a number, or the hash of a string."""
    if pa.types.is_int64(column.type):
        return np.asarray(column.to_numpy()).view(np.uint64)
    if pa.types.is_floating(column.type):
        # Adding zero turns -0.0 into 0.0.
        words = np.asarray(column.to_numpy(zero_copy_only=False) + 0.0).view(np.uint64)
        return np.where(column.is_null(), _MISSING, words) if column.null_count else words
    encoded = column.cast(pa.string()).dictionary_encode()
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    if normalise_text:
        texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"^([+-]?[0-9]+)[.,]0+$", r"\1")
    dictionary_hashes = np.append(_hash_texts(texts), _MISSING)
    return np.asarray(dictionary_hashes[encoded.indices.fill_null(len(texts)).to_numpy()])


def _hash_texts(texts: pa.StringArray) -> Words:
    """Return a hash of each of `texts`: the sum of one mixed word per (byte index, byte) pair."""
    if not len(texts):
        return np.empty(0, np.uint64)
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)
    utf8_bytes = np.frombuffer(texts.buffers()[2] or b"", np.uint8, offsets[-1])
    byte_indexes = np.arange(len(utf8_bytes)) - np.repeat(offsets[:-1], np.diff(offsets))
    prefix_sums = np.append(np.uint64(0), np.cumsum(_mix_bits((byte_indexes * 256 + utf8_bytes + 1).view(np.uint64))))
    return np.asarray(prefix_sums[offsets[1:]] - prefix_sums[offsets[:-1]])
