"""Cotangents: a user's, and seeded ones, so that one reverse scan tests the gradients of every output."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import ops
from .arrays import Array, ArrayLike, DTypeLike, array, is_floating, is_storage_only, type_text
from .errors import DTypeError, ShapeError
from .network import Network

_TARGET = "weighted sum of the outputs"


class Target(NamedTuple):
    network: Network
    name: str
    cotangent: Array


def seed_of(grad: str, dtype: np.dtype[Any], shape: tuple[int, ...], cotangent: ArrayLike) -> Array:
    """For the value `grad` of that type. A scalar needs no `cotangent`, and one of rank 0 is broadcast."""
    found = type_text(dtype, shape)
    if not is_floating(dtype):
        raise DTypeError(f"{grad!r} is {found}, which has no gradient")
    if cotangent is None and math.prod(shape) != 1:
        raise ShapeError(
            f"{grad!r} is {found}, but a gradient needs a scalar; choose one, or give a cotangent"
        )
    seed = array(1 if cotangent is None else cotangent, dtype)
    if seed.shape not in ((), shape):
        raise ShapeError(f"{grad!r} is {found}, but its cotangent has shape {list(seed.shape)}")
    return np.broadcast_to(seed, shape)


def random_cotangents(
    network: Network, seed: int, held_in: Mapping[str, DTypeLike] | None = None
) -> dict[str, Array]:
    """Standard normal, for each floating-point output. They are values of any narrower dtype in `held_in`."""
    random = np.random.default_rng(seed)
    nodes = {name: network.node(name) for name in network.output_names}
    return {
        name: array(
            array(random.standard_normal(node.shape), (held_in or {}).get(name, node.dtype)), node.dtype
        )
        for name, node in nodes.items()
        if is_floating(node.dtype) and not is_storage_only(node.dtype)
    }


def one_target(network: Network, cotangents: Mapping[str, Array]) -> Target:
    """For several outputs, a new scalar whose gradient by each is exactly that output's cotangent."""
    if len(network.output_names) == 1:
        return Target(network, *next(iter(cotangents.items())))
    tape = network.reopen()
    terms = [ops.dot(tape[name], tape.constant(seed)).astype("f64") for name, seed in cotangents.items()]
    tape.name(ops.add_all(terms), _TARGET)
    return Target(tape.seal(), _TARGET, array(1.0))
