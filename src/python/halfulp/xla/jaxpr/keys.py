"""Random numbers, which in JAX are functions of a key. A Threefry key's two words are held as one u64, so
that an array of keys is sliced and moved like any other.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.random import threefry_prng_impl as threefry

from ... import ops
from ...value import Value
from .. import lowerings
from .call import Call, Rule


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def is_threefry(dtype: Any) -> bool:
    return str(dtype) == f"key<{threefry.tag}>"


def packed(words: Value) -> Value:
    wide = words.astype("u64")
    return (wide[..., 0] << 32) | wide[..., 1]


def unpacked(key: Value) -> Value:
    """As `jax.random.key_data` gives it."""
    return ops.stack([key >> 32, key], -1).astype("u32")


def _for_each(call: Call, function: Callable[..., Any], rank: int, *operands: Value) -> Value:
    for _ in range(rank):
        function = jax.vmap(function)
    return call.expand(function, *operands)[0]


def _fold_in(call: Call, key: Value, number: Value) -> Value:
    key, number = (ops.broadcast(each, call.shape) for each in (key, number))
    return packed(_for_each(call, threefry.fold_in, key.ndim, unpacked(key), number))


def _counting(call: Call, shape: tuple[int, ...]) -> list[Value]:
    places = call.constant(np.arange(math.prod(shape), dtype=np.uint64).reshape(shape))
    return [(places >> 32).astype("u32"), places.astype("u32")]


KEYS: dict[str, Rule] = {
    "random_wrap": lambda call, words, impl: packed(words),
    "random_unwrap": lambda call, key: unpacked(key),
    "random_seed": lambda call, seed, impl: packed(_for_each(call, threefry.seed, seed.ndim, seed)),
    "random_split": lambda call, key, shape: packed(
        _for_each(call, lambda words: threefry.split(words, shape), key.ndim, unpacked(key))
    ),
    "random_fold_in": _fold_in,
    "random_bits": lambda call, key, bit_width, shape: _for_each(
        call, lambda words: threefry.random_bits(words, bit_width, shape), key.ndim, unpacked(key)
    ),
    "iota_2x32_shape": _counting,
    "threefry2x32": lambda call, *words: [
        ops.broadcast(each, call.shape) for each in lowerings.threefry2x32(*words)
    ],
}
