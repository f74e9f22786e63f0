"""The functions that JAX leaves whole in a module, such as @relu, each as the one operation that it is.

A name only proposes an operation. It is taken if the function's steps are those that JAX writes for it.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ... import ops
from ...arrays import dtype_name
from ...errors import FileError
from ...network import Tape
from ...value import Value
from .. import lowerings as xla
from ..lowerings.bodies import Types
from .parsing import parse
from .program import Block, Program

_Function = Callable[..., Value]
#: Puts a function of a program on a tape.
Record: TypeAlias = Callable[[Program, Block, Tape, Sequence[Value]], Sequence[Value]]


class Candidate(NamedTuple):
    #: As JAX spells it, and as one operation.
    steps: _Function
    operation: _Function

    def record(self, _: Tape, arguments: Sequence[Value]) -> list[Value]:
        return [self.steps(*arguments)]


def _relu(x: Value) -> Value:
    return ops.maximum(x, 0)


def _relu6(x: Value) -> Value:
    return ops.minimum(_relu(x), 6)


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
    "relu6": Candidate(_relu6, xla.relu6),
    "silu": Candidate(lambda x: x * (1 / (1 + ops.exp(-x))), ops.silu),
    "sigmoid": Candidate(lambda x: 1 / (1 + ops.exp(-x)), ops.sigmoid),
    "softplus": Candidate(_softplus, ops.softplus),
    "elu": Candidate(_elu, ops.elu),
    "soft_sign": Candidate(lambda x: x / (abs(x) + 1), ops.softsign),
    # These call the ones above, which are one operation by then.
    "log_sigmoid": Candidate(lambda x: -ops.softplus(-x), ops.log_sigmoid),
    "mish": Candidate(lambda x: x * ops.tanh(ops.softplus(x)), ops.mish),
    "hard_sigmoid": Candidate(lambda x: xla.relu6(x + 3) / 6, ops.hard_sigmoid),
}


def plain_name(name: str) -> str:
    """JAX numbers the copies of a function, and the name of a composite or an operation has a prefix."""
    return re.sub(r"_\d+$", "", name).rpartition(".")[2]


def _candidates(function: str, types: Types) -> Iterator[Candidate]:
    name = plain_name(function)
    if len(types) == 1 and name in _OF_ELEMENTS:
        yield _OF_ELEMENTS[name]
    if len(types) == 2 and name == "logaddexp":
        yield Candidate(_logaddexp, ops.logaddexp)
    if len(types) == 1 and name == "log_softmax":
        for axis in reversed(range(len(types[0][1]))):
            steps = functools.partial(_log_softmax, axis)
            yield Candidate(steps, functools.partial(ops.log_softmax, axis=axis))


def _expansion(name: str, types: Types) -> Program | None:
    """A portable artifact has no CHLO, so jaxlib saves its operations as composites of their expansions."""
    if not name.startswith("chlo.") or name.removeprefix("chlo.") not in xla.ELEMENTWISE:
        return None
    texts = [f"tensor<{'x'.join(map(str, (*shape, dtype_name(dtype))))}>" for dtype, shape in types]
    arguments = ", ".join(f"%x{at}: {each}" for at, each in enumerate(texts))
    operands = ", ".join(f"%x{at}" for at in range(len(texts)))
    step = f'%y = "{name}"({operands}) : ({", ".join(texts)}) -> {texts[0]}'
    module = f"func.func @main({arguments}) -> {texts[0]} {{\n{step}\nreturn %y : {texts[0]}\n}}"
    try:
        return parse(module.encode(), name, expands_chlo=True)
    except FileError:
        return None


def recognised(
    name: str, program: Program, function: Block, types: Types, record: Record
) -> _Function | None:
    """The operation that a function or a composite of that name is, for those types."""
    own = functools.cache(lambda: xla.formula_on_tape(functools.partial(record, program, function), types))
    for candidate in _candidates(name, types):
        if own() is not None and own() == xla.formula_on_tape(candidate.record, types):
            return candidate.operation
    expanded = _expansion(name, types)
    if expanded is None or own() is None:
        return None
    is_that = own() == xla.formula_on_tape(functools.partial(record, expanded, expanded.main), types)
    return xla.ELEMENTWISE[name.removeprefix("chlo.")] if is_that else None
