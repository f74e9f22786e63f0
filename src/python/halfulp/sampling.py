"""Seeded inputs for a model that came without any."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from .arrays import Array, array, is_floating
from .errors import RangeError, UsageError
from .graph import Graph, Node
from .model import Input, Model
from .network import Network

#: Operations whose result holds elements of these operands unchanged.
_MOVES = {
    **dict.fromkeys(("reshape", "permute", "broadcast", "slice", "pad", "gather", "stop_gradient"), (0,)),
    "where": (1, 2),
    # XLA holds each index in range.
    "clip": (0,),
}
_POSITIVE = ("log", "sqrt", "rsqrt", "log1p")
_IN_UNIT_RANGE = ("asin", "acos", "atanh", "binary_cross_entropy")
#: For a dynamic first axis, and for the others. They differ, so that a swap of axes shows.
_BATCH, _LENGTH = 2, 7


@dataclasses.dataclass
class _Use:
    node: Node
    operand: int
    network: Graph


def _uses(network: Graph, start: int) -> Iterator[_Use]:
    """The operations that read the elements of a node, after any number of moves."""
    holders = {start}
    for node in network.nodes[start + 1 :]:
        for position, operand in enumerate(node.operands):
            if operand not in holders:
                continue
            keeps_kind = is_floating(node.dtype) == is_floating(network.nodes[operand].dtype)
            converts = node.operation == "cast" and keeps_kind and node.dtype != np.bool_
            if converts or node.operation == "concat" or position in _MOVES.get(node.operation, ()):
                holders.add(node.number)
                continue
            yield _Use(node, position, network)
            if node.recipe is not None:
                yield from _uses(node.recipe, node.recipe.node(node.recipe.input_names[position]).number)


def _count_of_choices(use: _Use) -> int | None:
    """How many values an integer that is used so may have."""
    if use.node.operation == "cast" and use.node.dtype == np.bool_:
        return 2
    if use.node.operation in ("gather", "scatter") and use.operand == 1 and use.node.recipe is None:
        return int(use.network.nodes[use.node.operands[0]].shape[use.node.attributes["axis"]])
    return None


def _sample(declared: Input, network: Network, random: np.random.Generator) -> Array | None:
    node = network.node(declared.name)
    uses = list(_uses(network, node.number))
    if is_floating(node.dtype):
        operations = {use.node.operation for use in uses}
        if operations.intersection(_IN_UNIT_RANGE):
            return array(random.uniform(0.05, 0.95, node.shape), node.dtype)
        normal = random.standard_normal(node.shape)
        return array(np.abs(normal) if operations.intersection(_POSITIVE) else normal, node.dtype)
    counts = [count for use in uses if (count := _count_of_choices(use)) is not None]
    if "mask" in declared.name.lower() and min(counts, default=2) <= 2:
        # Nothing is hidden, since a row with no key left has no agreed meaning.
        return array(np.ones(node.shape), node.dtype)
    if node.dtype == np.bool_:
        return array(random.integers(0, 2, node.shape), node.dtype)
    if not counts or min(counts) == 0:
        return None
    return array(random.integers(0, min(*counts, np.iinfo(node.dtype).max + 1), node.shape), node.dtype)


def sample_inputs(model: Model | Network, seed: int = 0) -> dict[str, Array]:
    """Inputs inside the ranges that the model's own operations show, such as an embedding's rows.

    Floats are standard normal. Inputs that have a default are left out. Refuses integers whose range
    nothing shows.
    """
    if seed < 0:
        raise RangeError(f"the seed is {seed}, but cannot be negative")
    model = Model(model) if isinstance(model, Network) else model
    wanted = [declared for declared in model.inputs if not declared.has_default]
    extents = dict(model._options.dimensions)

    def sampled_extent(axis: int, declared: int | str) -> int:
        if isinstance(declared, int):
            return declared
        usual = _LENGTH if axis > 0 else _BATCH
        return usual if declared == "?" else extents.setdefault(declared, usual)

    shapes = {each.name: [sampled_extent(*axis) for axis in enumerate(each.shape)] for each in wanted}
    network, feeds = model.bind({each.name: np.ones(shapes[each.name], each.dtype) for each in wanted})
    random = np.random.default_rng(seed)
    samples = {each.name: _sample(each, network, random) if each.name in feeds else None for each in wanted}
    unknown = [name for name, sample in samples.items() if sample is None]
    if unknown:
        raise UsageError(f"the model does not show which values the inputs {unknown} may hold; give inputs")
    return {name: sample for name, sample in samples.items() if sample is not None}
