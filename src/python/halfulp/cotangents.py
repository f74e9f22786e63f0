"""Seeded cotangents, so that one reverse scan tests the gradients of every output."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from . import ops
from .arrays import Array, DTypeLike, array, is_floating
from .network import Network

_TARGET = "weighted sum of the outputs"


class Target(NamedTuple):
    network: Network
    name: str
    cotangent: Array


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
        if is_floating(node.dtype)
    }


def one_target(network: Network, cotangents: Mapping[str, Array]) -> Target:
    """For several outputs, a new scalar whose gradient by each is exactly that output's cotangent."""
    if len(network.output_names) == 1:
        return Target(network, *next(iter(cotangents.items())))
    tape = network.reopen()
    terms = [ops.dot(tape[name], tape.constant(seed)).astype("f64") for name, seed in cotangents.items()]
    tape.name(ops.add_all(terms), _TARGET)
    return Target(tape.seal(), _TARGET, array(1.0))
