"""The VJP that a file of `jax.export` carries, as the rule of the whole program.

StableHLO keeps no trace of `stop_gradient` or of a custom rule, so only the VJP gives JAX's gradients. A rule
is run for each operand, and this one makes all the gradients at once. So the inputs are packed into one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import ops
from ...arrays import Array, is_floating, is_storage_only
from ...gradients import in_one_dtype, refusing, with_backward
from ...network import Network, Tape
from ...value import Value
from ..lowerings import Known, full
from .signature import Signature

#: Puts a program on a tape, from its inputs to its results.
Record: TypeAlias = Callable[[Signature, Tape, Known, Sequence[Value]], list[Value]]


def has_gradient(value: Value) -> bool:
    return is_floating(value.dtype) and not is_storage_only(value.dtype)


def _floats(values: Sequence[Value]) -> list[Value]:
    return list(filter(has_gradient, values))


def _packed(values: Sequence[Value]) -> Value:
    return ops.concat([each.reshape(math.prod(each.shape)) for each in in_one_dtype(values)])


def _in_place_of_floats(values: Sequence[Value], floats: Sequence[Value]) -> list[Value]:
    rest = iter(floats)
    return [next(rest) if has_gradient(each) else each for each in values]


class Backward(NamedTuple):
    #: As `with_backward` takes it: from the cotangents, the results, the packed inputs and the other inputs.
    network: Network
    #: The positions of the inputs whose values decided a loop or a branch in it.
    consulted: list[int]


def _packed_dtype(values: Sequence[Value]) -> np.dtype[Any]:
    return in_one_dtype([each.constant(0) for each in values])[0].dtype


def backward_of(
    vjp: Signature,
    tape: Tape,
    record: Record,
    inputs: Sequence[Value],
    results: Sequence[Value],
    given: Mapping[int, Array],
) -> Backward:
    """On the empty `tape`. `given` has values for some of the inputs."""
    seeds = [tape.input(f"cotangent {at}", x.shape, x.dtype) for at, x in enumerate(_floats(results))]
    for at, x in enumerate(_floats(results)):
        tape.input(f"result {at}", x.shape, x.dtype)
    varying = [at for at, x in enumerate(inputs) if has_gradient(x)]
    sizes, dtype = [math.prod(inputs[at].shape) for at in varying], _packed_dtype(_floats(inputs))
    packed = tape.input("packed", [sum(sizes)], dtype)
    names = ["packed" if has_gradient(x) else f"input {at}" for at, x in enumerate(inputs)]
    arguments = [
        x if has_gradient(x) else tape.input(name, x.shape, x.dtype)
        for name, x in zip(names, inputs, strict=True)
    ]
    for at, part in zip(varying, ops.split(packed, sizes), strict=True):
        arguments[at] = part.reshape(inputs[at].shape).astype(inputs[at].dtype)
    for x, wanted in zip(_in_place_of_floats(results, seeds), vjp.inputs[len(inputs) :], strict=True):
        arguments.append(x if has_gradient(x) else full(packed, 0, wanted.dtype, x.shape))

    values = {names[at]: each for at, each in given.items() if not has_gradient(inputs[at])}
    if given.keys() >= set(varying):
        values["packed"] = np.concatenate([given[at].astype(dtype).ravel() for at in varying])
    known = Known(tape, values)
    gradients = record(vjp, tape, known, arguments)
    tape.output(_packed([gradients[at] for at in varying]), "0")
    consulted = set(known.consulted)
    return Backward(tape.seal(), [at for at in given if names[at] in consulted])


def with_rule(rule: Network | str, inputs: Sequence[Value], results: Sequence[Value]) -> list[Value]:
    """The results, whose gradients go through the network, or are refused for that reason."""
    packed, others = [_packed(_floats(inputs))], [each for each in inputs if not has_gradient(each)]
    if isinstance(rule, str):
        return _in_place_of_floats(results, refusing(f"no gradient: {rule}", _floats(results), packed))
    return _in_place_of_floats(results, with_backward(rule, _floats(results), packed, others))
