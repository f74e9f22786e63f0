"""Which results no order of operations can round.

A tensor's *step* is a power of two of which all its terms are multiples. If the magnitudes of a sum's terms
add up to at most 2^p steps, each partial sum is a whole number of steps below that, which a float of p bits
holds. Here p is that of the narrowest dtype, so nothing rounds even in a kernel that adds in it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...arrays import Array, array, is_floating
from ...backends import GRADIENT
from ...backends.walk import ancestors
from ...cotangents import one_target
from ...errors import Error
from ...graph import Node
from ...network import Network
from ..trial import Results, Trial, digits
from .bench import wide

#: Each element of their results is one of an operand's, but for its sign.
MOVES = {*"reshape permute broadcast slice pad concat gather unfold where neg stop_gradient cast".split()}
_SUMS = ("add", "sub", "add_all")
_ARITHMETIC = {*_SUMS, "mul", "div", "matmul", "sum", "cumsum", "scatter"}


class Exactness(NamedTuple):
    #: Of the tensors that are free of rounding.
    steps: dict[str, float]
    values: dict[str, Array]
    #: Whether others would be, if their sums had fewer terms.
    has_long_sums: bool


def _step_of(x: Array) -> float:
    """Infinite for zeros, which are multiples of anything."""
    fractions, exponents = np.frexp(x[x != 0])
    whole = (fractions * 2.0**53).astype(np.int64)
    return float(np.ldexp((whole & -whole).astype(np.float64), exponents - 53).min(initial=math.inf))


def _terms(node: Node, steps: Sequence[float], operands: Sequence[Array]) -> tuple[float, Array] | None:
    """The step of an operation's terms, and the sums of their magnitudes. None if it may round anyway."""
    name, sizes = node.operation, [np.abs(wide(each)) for each in operands]
    if name in _SUMS:
        return min(steps), sum(sizes[1:], sizes[0])
    if name == "mul":
        return steps[0] * steps[1], sizes[0] * sizes[1]
    if name == "div" and np.all(np.frexp(sizes[1])[0] == 0.5):
        return steps[0] / sizes[1].max(initial=0), sizes[0] / sizes[1]
    if name == "matmul":
        return min([steps[0] * steps[1], *steps[2:]]), sum(sizes[2:], sizes[0] @ sizes[1])
    if name == "sum":
        return steps[0], sizes[0].sum(tuple(node.attributes["axes"]))
    if name == "cumsum":
        return steps[0], sizes[0].sum(node.attributes["axis"])
    if name == "scatter" and node.attributes["kind"] == "sum":
        axis, totals = node.attributes["axis"], sizes[0].copy()
        places = list(np.indices(operands[1].shape))
        places[axis] = operands[1]
        np.add.at(totals, tuple(places), sizes[2])
        return min(steps[0], steps[2]), totals
    return None


def _never_exact(network: Network) -> set[int]:
    """The nodes that may round whatever the inputs, or that compare whole numbers, which tie."""
    found: set[int] = set()
    for node in network.nodes:
        reads_floats = any(is_floating(network.nodes[each].dtype) for each in node.operands)
        is_plain = is_floating(node.dtype) and node.operation in MOVES | _ARITHMETIC
        if found.intersection(node.operands) or (reads_floats and not is_plain):
            found.add(node.number)
    return found


def _step(
    node: Node, value: Array, operands: Sequence[Array], steps: Sequence[float], storage: Any, bits: int
) -> float | None:
    """0 if it may round only because a sum is long, and None if it may round anyway."""
    of_floats = [step for step, each in zip(steps, operands, strict=True) if is_floating(each.dtype)]
    if not is_floating(node.dtype):
        return 1
    if not of_floats:
        # A kernel may round it on loading it.
        x = wide(value)
        return _step_of(x) if np.isfinite(x).all() and _holds(storage, x) else None
    if node.operation in MOVES:
        return 0 if node.operation == "cast" and not _holds(node.dtype, operands[0]) else min(of_floats)
    if (terms := _terms(node, steps, operands)) is None:
        return None
    step, total, limits = terms[0], float(np.max(terms[1], initial=0)), ml_dtypes.finfo(storage)
    is_in_range = float(limits.tiny) <= step and total <= float(limits.max)
    return step if all(steps) and is_in_range and total <= step * 2 ** min(bits, digits(node.dtype)) else 0


def _holds(dtype: Any, values: Array) -> bool:
    return np.array_equal(wide(array(values, dtype)), wide(values))


def _with_gradients(network: Network, names: Sequence[str], cotangents: Mapping[str, Array]) -> Network:
    seeds = {name: array(each, network.node(name).dtype) for name, each in cotangents.items()}
    target = one_target(network, seeds)
    tape, wrt = target.network.reopen(), [name.removeprefix(GRADIENT) for name in names]
    for name, each in zip(names, tape.vjp(target.name, tape.constant(target.cotangent), wrt), strict=True):
        tape.name(each, name)
    return tape.seal()


def exactness(trial: Trial, like: Results, cotangents: Mapping[str, Array]) -> Exactness:
    """Of the tensors in `like`, under those cotangents."""
    nothing, network, profile = Exactness({}, {}, False), trial.network, trial.options.profile
    # A profile may allow a narrower format than any tensor has. TF32 has the bits of f16.
    if profile not in (None, "tf32"):
        return nothing
    storage = trial.storage(like)
    bits = min(digits(storage), 11) if profile else digits(storage)
    try:
        network = _with_gradients(network, list(like.gradients), cotangents) if like.gradients else network
    except Error:
        return nothing
    network = network.decompose()
    never = _never_exact(network)
    numbers = {
        name: network.node(name).number for name, each in like.tensors.items() if is_floating(each.dtype)
    }
    numbers = {name: number for name, number in numbers.items() if number not in never}
    if not numbers:
        return nothing
    run = network.interpret(list(numbers), trial.feeds)
    steps: dict[int, float | None] = {}
    for node in ancestors(network, numbers.values()):
        known = [step for each in node.operands if (step := steps[each]) is not None]
        operands = [run[network.nodes[each].symbol] for each in node.operands]
        is_known = len(known) == len(operands)
        steps[node.number] = (
            _step(node, run[node.symbol], operands, known, storage, bits) if is_known else None
        )
    found = {name: steps[number] for name, number in numbers.items()}
    exact = {
        name: step if step < math.inf else float(ml_dtypes.finfo(storage).tiny)
        for name, step in found.items()
        if step and _holds(like.tensors[name].dtype, run[name])
    }
    return Exactness(exact, {name: run[name] for name in exact}, 0 in found.values())
