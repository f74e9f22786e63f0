"""What the body of a reduction, a scatter or a sort computes, told by its steps and never by a name."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...arrays import Array, is_floating
from ...errors import Error
from ...network import Tape
from ...value import Value

#: Elementwise, so it is called on whole arrays. It makes its constants with `argument.constant`.
Body: TypeAlias = Callable[..., Sequence[Value]]
#: A step, as its operation, its attributes and digests of its operands. An argument is its position.
Formula: TypeAlias = Hashable
#: The dtype and the shape of each argument.
Types: TypeAlias = Sequence[tuple[np.dtype[Any], tuple[int, ...]]]

_COMMUTING = {
    "add",
    "mul",
    "maximum",
    "minimum",
    "bit_and",
    "bit_or",
    "bit_xor",
    "logaddexp",
    "equal",
    "not_equal",
}
_KINDS = {
    "add": "sum", "mul": "prod", "maximum": "max", "minimum": "min", "bit_and": "and", "bit_or": "or",
    "bit_xor": "xor", "logaddexp": "logsumexp",
}  # fmt: skip


def formula_on_tape(
    record: Callable[[Tape, list[Value]], Sequence[Value]], types: Types
) -> tuple[Formula, ...] | None:
    """Of each result. None if it reads a value from outside."""
    tape = Tape(kinks="jax")
    inputs = [tape.input(str(at), shape, dtype) for at, (dtype, shape) in enumerate(types)]
    try:
        results = [tape[each] for each in record(tape, inputs)]
    except Error:
        return None
    network = tape.seal()
    formulas: list[Formula] = list(range(len(inputs)))
    numbers: set[int] = set()
    for node in network.nodes[len(inputs) :]:
        # A number is the same however it is spread.
        if (number := _repeated(node.value)) is not None:
            numbers.add(node.number)
            formulas.append(("number", (number, node.dtype.name)))
            continue
        if node.operation in ("broadcast", "reshape") and node.operands[0] in numbers:
            numbers.add(node.number)
            formulas.append(formulas[node.operands[0]])
            continue
        operands = [_digest(formulas[each]) for each in node.operands]
        if node.operation in _COMMUTING:
            operands.sort(key=repr)
        held = repr(node.attributes) if node.value is None else hashlib.sha256(node.value.tobytes()).digest()
        formulas.append((node.operation, (held, node.dtype.name, node.shape), *operands))
    return tuple(formulas[network.node(each).number] for each in results)


def _repeated(array: Array | None) -> bytes | None:
    """The bits of its elements, if all have the same."""
    if array is None or array.size == 0:
        return None
    first = array.flat[:1].tobytes()
    return first if array.tobytes() == first * array.size else None


def _digest(formula: Formula) -> int | bytes:
    """Written out, a formula could be exponentially larger than its graph."""
    return formula if isinstance(formula, int) else hashlib.sha256(repr(formula).encode()).digest()


def formula_of(body: Body, arguments: Sequence[Value]) -> tuple[Formula, ...] | None:
    return formula_on_tape(lambda _, inputs: body(*inputs), [(each.dtype, ()) for each in arguments])


def _kind(formula: Any, old: int, new: int, dtype: np.dtype[Any]) -> str | None:
    if isinstance(formula, int):
        return {old: "first", new: "second"}.get(formula)
    operation, _, *operands = formula
    if operation == "sub" and operands == [old, new] and is_floating(dtype):
        return "difference"
    kind = _KINDS.get(operation) if operands in ([old, new], [new, old]) else None
    return {"and": "min", "or": "max"}.get(kind or "", kind) if dtype == np.bool_ else kind


def kinds_of(body: Body, operands: Sequence[Value]) -> list[str] | None:
    """How a body of (*old, *new) combines each operand, if each by itself and by one operation."""
    formulas = formula_of(body, [*operands, *operands]) or [None]
    kinds = [
        formula is not None and _kind(formula, at, at + len(operands), operand.dtype)
        for at, (formula, operand) in enumerate(zip(formulas, operands, strict=False))
    ]
    return [kind for kind in kinds if kind] if all(kinds) else None
