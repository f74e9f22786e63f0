"""The functions that JAX leaves whole in a module, such as @relu, each as the one operation that it is.

A name only proposes an operation. It is taken if the function's steps are those that JAX writes for it.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ... import ops
from ...value import Value
from .. import lowerings as xla

_Function = Callable[..., Value]


class Candidate(NamedTuple):
    #: As JAX spells it, and as one operation.
    steps: _Function
    operation: _Function


def _relu(x: Value) -> Value:
    return ops.maximum(x, 0)


def _relu6(x: Value) -> Value:
    return ops.minimum(_relu(x), 6)


def _relu6_at_once(x: Value) -> Value:
    """JAX gives it no slope at either corner."""
    return ops.where(x >= 6, 6, ops.relu(x))


def _logaddexp(a: Value, b: Value) -> Value:
    gap = a - b
    return ops.where(gap != gap, a + b, ops.maximum(a, b) + ops.log1p(ops.exp(-abs(gap))))


def _softplus(x: Value) -> Value:
    return _logaddexp(x, x.constant(0))


def _elu(x: Value) -> Value:
    return ops.where(x > 0, x, 1 * ops.expm1(ops.where(x > 0, 0, x)))


def _log_softmax(axis: int, x: Value) -> Value:
    kept = [1 if at == axis else extent for at, extent in enumerate(x.shape)]
    shifted = x - ops.maximum(ops.max(x, axis), -math.inf).reshape(kept)
    return shifted - ops.log(ops.exp(shifted).sum(axis).reshape(kept))


_OF_ELEMENTS = {
    "relu": Candidate(_relu, ops.relu),
    "relu6": Candidate(_relu6, _relu6_at_once),
    "silu": Candidate(lambda x: x * (1 / (1 + ops.exp(-x))), ops.silu),
    "sigmoid": Candidate(lambda x: 1 / (1 + ops.exp(-x)), ops.sigmoid),
    "softplus": Candidate(_softplus, ops.softplus),
    "elu": Candidate(_elu, ops.elu),
    "soft_sign": Candidate(lambda x: x / (abs(x) + 1), ops.softsign),
    # These call the ones above, which are one operation by then.
    "log_sigmoid": Candidate(lambda x: -ops.softplus(-x), ops.log_sigmoid),
    "mish": Candidate(lambda x: x * ops.tanh(ops.softplus(x)), ops.mish),
    "hard_sigmoid": Candidate(lambda x: _relu6_at_once(x + 3) / 6, ops.hard_sigmoid),
}


def candidates(function: str, *arguments: Value) -> Iterator[Candidate]:
    name = re.sub(r"_\d+$", "", function)
    if len(arguments) == 1 and name in _OF_ELEMENTS:
        yield _OF_ELEMENTS[name]
    if len(arguments) == 2 and name == "logaddexp":
        yield Candidate(_logaddexp, ops.logaddexp)
    if len(arguments) == 1 and name == "log_softmax":
        for axis in reversed(range(arguments[0].ndim)):
            yield Candidate(
                functools.partial(_log_softmax, axis), functools.partial(ops.log_softmax, axis=axis)
            )


def chlo_module(composite: str, types: list[str]) -> str | None:
    """A module of the one CHLO operation that a composite is named after, if that is of one elementwise type."""
    if composite.removeprefix("chlo.") not in xla.ELEMENTWISE or not composite.startswith("chlo."):
        return None
    arguments = ", ".join(f"%x{at}: {each}" for at, each in enumerate(types))
    operands = ", ".join(f"%x{at}" for at in range(len(types)))
    step = f'%y = "{composite}"({operands}) : ({", ".join(types)}) -> {types[0]}'
    return f"func.func @main({arguments}) -> {types[0]} {{\n{step}\nreturn %y : {types[0]}\n}}"
