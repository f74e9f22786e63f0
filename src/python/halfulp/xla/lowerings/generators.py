"""Counter-based random bits, which are functions of their state.

Both are from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...arrays import DTYPES, DTypeLike, dtype_name
from ...errors import UnsupportedError
from ...value import Value
from .bits import from_bits, width_of

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def threefry2x32(key0: Value, key1: Value, x0: Value, x1: Value) -> list[Value]:
    """20 rounds, on u32."""
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    x0, x1 = x0 + key0, x1 + key1
    for turn in range(20):
        x0, places = x0 + x1, _ROTATIONS[turn % 8]
        x1 = ((x1 << places) | (x1 >> (32 - places))) ^ x0
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x0, x1 = x0 + keys[injection % 3], x1 + keys[(injection + 1) % 3] + injection
    return [x0, x1]


def _halves(x: Value) -> list[Value]:
    return [x.astype("u32"), (x >> 32).astype("u32")]


def _joined(low: Value, high: Value) -> Value:
    return low.astype("u64") | (high.astype("u64") << 32)


def _philox4x32(keys: Sequence[Value], words: Sequence[Value]) -> Sequence[Value]:
    """10 rounds."""
    for _ in range(10):
        low0, high0 = _halves(words[0].astype("u64") * _MULTIPLIERS[0])
        low1, high1 = _halves(words[2].astype("u64") * _MULTIPLIERS[1])
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return words


def _by_threefry(state: Value, shape: Sequence[int], is_wide: bool) -> tuple[Value, Value]:
    shape = list(shape) or [1]
    # Narrow results come in pairs along one axis: the first of even extent, or else the longest.
    axis = next((at for at, extent in enumerate(shape) if extent % 2 == 0), shape.index(max(shape)))
    blocks = [-(-extent // 2) if at == axis and not is_wide else extent for at, extent in enumerate(shape)]
    count = math.prod(blocks)
    counters = state[1] + np.arange(count, dtype=np.uint64).reshape(blocks)
    words = threefry2x32(*_halves(state[0]), *_halves(counters))
    after = ops.concat([state[:1], state[1:2] + count, state[2:]])
    if is_wide:
        return after, _joined(*words)
    blocks[axis] *= 2
    return after, ops.slice(ops.stack(words, axis + 1).reshape(blocks), axis, 0, shape[axis])


def _by_philox(state: Value, shape: Sequence[int], is_wide: bool) -> tuple[Value, Value]:
    count = -(-math.prod(shape) // (2 if is_wide else 4))
    # A state of two words has its key as the upper half of the counter too.
    low = state[1] + np.arange(count + 1, dtype=np.uint64)
    high = state[2 if state.shape[0] == 3 else 0] + (low < state[1]).astype("u64")
    words = _philox4x32(_halves(state[0]), [*_halves(low[:count]), *_halves(high[:count])])
    words = [_joined(*words[:2]), _joined(*words[2:])] if is_wide else words
    after = ops.concat([state[:1], low[count:], high[count:]])[: state.shape[0]]
    return after, ops.stack(list(words), 1).reshape(count * len(words))[: math.prod(shape)]


def rng_bit_generator(state: Value, algorithm: str, dtype: DTypeLike, shape: Sequence[int]) -> list[Value]:
    """The next state and the bits, laid out as XLA does. "DEFAULT" is "PHILOX", as on its CPU and GPU."""
    dtype = DTYPES[dtype_name(dtype)]
    if state.dtype != np.uint64 or state.shape not in ((2,), (3,)):
        raise UnsupportedError(f"rng_bit_generator: its state is {state!r}, but must be two or three u64")
    width = width_of(dtype)
    after, words = (_by_threefry if algorithm == "THREE_FRY" else _by_philox)(state, shape, width == 64)
    return [after, from_bits(words.astype("u64") & (2**width - 1), dtype).reshape(shape)]
