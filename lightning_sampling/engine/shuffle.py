"""Randomness as pure functions of a key and a position.

Nothing here has state, so any draw can be computed alone, in any order, on any NumPy version.
"""

import hashlib
from collections.abc import Callable

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints

GOLDEN_RATIO = (5**0.5 - 1) / 2

# A Feistel network on a handful of values is visibly uneven, so those are ranked by hash.
_SMALL = 16
_ROUND_MULTIPLIERS = np.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F], np.uint32)
_Map = Callable[[Array, Array, Array], Array]
# Typed once: NumPy converts a Python int anew in every operation.
_ONE, _FIFTEEN, _SIXTEEN, _MIX_A, _MIX_B = (
    np.array(value, np.uint32) for value in (1, 15, 16, 0x7FEB352D, 0x846CA68B)
)


def derive_key(*parts: int | str) -> int:
    """A 32-bit key. Unlike `seed + epoch`, neighbouring inputs give unrelated keys."""
    digest = hashlib.blake2s("/".join(map(str, parts)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little")


def hashed(key: Ints | int, numbers: Ints) -> Ints:
    """Unrelated 32-bit values, distinct for distinct numbers under one key.

    The multipliers are those of Chris Wellons's `lowbias32`.
    """
    value: Array = numbers.astype(np.uint32, copy=False) * _ROUND_MULTIPLIERS[0] + _words(key)
    value ^= value >> _SIXTEEN
    value *= _MIX_A
    value ^= value >> _FIFTEEN
    value *= _MIX_B
    value ^= value >> _SIXTEEN
    return value


def uniform(key: Ints | int, numbers: Ints) -> Floats:
    """Values strictly between 0 and 1."""
    return (hashed(key, numbers) + 0.5) / 2**32


def shuffled_range(size: int, keys: Ints | int) -> Ints:
    """A whole permutation of `range(size)` for each key, along the last axis."""
    numbers = np.arange(size, dtype=np.uint32)
    # Sorting hashes with the number in their low bits is several times faster than argsort.
    word = np.uint32 if size <= 1024 else np.uint64
    bits = size.bit_length()
    packed: Array = hashed(_words(keys)[..., None], numbers).astype(word, copy=False)
    packed <<= bits
    packed |= numbers
    packed.sort()
    return (packed & ((1 << bits) - 1)).astype(np.intp)


def permute(positions: Ints, sizes: Ints | int, keys: Ints | int) -> Ints:
    """Where a keyed shuffle of `range(size)` sends each position.

    Sizes and keys broadcast against the positions.

    >>> sorted(permute(np.arange(5), 5, keys=7).tolist())
    [0, 1, 2, 3, 4]
    """
    return _by_size(_feistel, _rank_by_hash, positions, sizes, keys)


def unpermute(places: Ints, sizes: Ints | int, keys: Ints | int) -> Ints:
    """The inverse of `permute`."""
    return _by_size(_feistel_undone, _with_rank, places, sizes, keys)


def _by_size(large: _Map, small: _Map, values: Ints, sizes: Ints | int, keys: Ints | int) -> Ints:
    values = _words(values)
    sizes, keys = np.atleast_1d(_words(sizes), _words(keys))
    moved = large(values, sizes, keys)
    if sizes.min() <= _SMALL:
        values, sizes, keys = np.broadcast_arrays(values, sizes, keys)
        few = sizes <= _SMALL
        moved[few] = small(values[few], sizes[few], keys[few])
    return moved


def _words(values: Ints | int) -> Array:
    return np.asarray(values).astype(np.uint32, copy=False)


def _rank_by_hash(positions: Array, sizes: Array, keys: Array) -> Array:
    others = np.arange(sizes.max(), dtype=np.uint32)[:, None]
    ahead = (hashed(keys, others) < hashed(keys, positions)) & (others < sizes)
    ranks: Array = ahead.sum(axis=0, dtype=np.uint8)
    return ranks


def _with_rank(ranks: Array, sizes: Array, keys: Array) -> Array:
    others = np.arange(sizes.max(), dtype=np.uint32)
    hashes = np.where(others < sizes[:, None], hashed(keys[:, None], others), np.inf)
    positions: Array = hashes.argsort()[np.arange(len(ranks)), ranks]
    return positions


def _feistel(positions: Array, sizes: Array, keys: Array) -> Array:
    """Write `range(size)` in a near-square grid, then rotate its rows and columns by turns.

    The last row is short, so every step stays inside the range and no cycle walking is needed.
    """
    bits, width, rounded_up = _grid(sizes)
    row, column = positions >> bits, positions & (width - _ONE)
    for first, second in _ROUND_MULTIPLIERS.reshape(-1, 2):
        row = _rotate(row, (rounded_up - column) >> bits, column + keys, first)
        column = _rotate(column, np.minimum(width, sizes - (row << bits)), row + keys, second)
    # The short row mixes less than the others; one last rotation makes every place equally likely.
    row <<= bits
    row += column
    row += _offset(sizes, keys)
    moved: Array = np.minimum(row, row - sizes)
    return moved


def _feistel_undone(places: Array, sizes: Array, keys: Array) -> Array:
    bits, width, rounded_up = _grid(sizes)
    places = places - _offset(sizes, keys)
    places = np.minimum(places, places + sizes)
    row, column = places >> bits, places & (width - _ONE)
    for first, second in _ROUND_MULTIPLIERS.reshape(-1, 2)[::-1]:
        column = _rotate_back(column, np.minimum(width, sizes - (row << bits)), row + keys, second)
        row = _rotate_back(row, (rounded_up - column) >> bits, column + keys, first)
    positions: Array = (row << bits) + column
    return positions


def _grid(sizes: Array) -> tuple[Array, Array, Array]:
    """The bits and the length of a row, and the size rounded up for division by that length."""
    log2 = (sizes.astype(np.float32).view(np.uint32) >> 23) - 127
    bits = (log2 + _ONE) >> _ONE
    width = _ONE << bits
    return bits, width, sizes + width - _ONE


def _offset(sizes: Array, keys: Array) -> Array:
    offset: Array = ((keys * _MIX_A).astype(np.uint64) * sizes >> 32).astype(np.uint32)
    return offset


def _rotate(values: Array, length: Array, noise: Array, multiplier: np.uint32) -> Array:
    moved = _hash_below(length, noise, multiplier)
    moved += values
    # Unsigned subtraction wraps, so the smaller of the two is the remainder.
    rotated: Array = np.minimum(moved, moved - length, out=moved)
    return rotated


def _rotate_back(values: Array, length: Array, noise: Array, multiplier: np.uint32) -> Array:
    moved = values - _hash_below(length, noise, multiplier)
    rotated: Array = np.minimum(moved, moved + length, out=moved)
    return rotated


def _hash_below(length: Array, noise: Array, multiplier: np.uint32) -> Array:
    """Overwrite `noise` with a hash of it, below a length of at most 2**16."""
    noise *= multiplier
    noise ^= noise >> _FIFTEEN
    noise *= _MIX_B
    noise >>= _SIXTEEN
    noise *= length
    noise >>= _SIXTEEN
    return noise
