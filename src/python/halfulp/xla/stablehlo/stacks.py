"""The rows that a loop reads and writes. StableHLO has no scan, so each turn slices or updates a whole stack.

Recorded as written, n turns would hold n copies of the stack, and as many for the gradients of its slices.
"""

import dataclasses
from typing import Any

from ... import ops
from ...value import Value

_PARTS = 8


@dataclasses.dataclass(eq=False)
class Written:
    """A stack with one more row replaced, which is not put together until something reads it."""

    before: "Written | Value"
    position: int
    row: Value
    shape: tuple[int, ...]
    whole: Value | None = None


def settled(stack: Any) -> Any:
    if not isinstance(stack, Written):
        return stack
    if stack.whole is None:
        rows: dict[int, Value] = {}
        base: Written | Value = stack
        while isinstance(base, Written):
            rows.setdefault(base.position, base.row)
            base = base.before if base.whole is None else base.whole
        parts, start = [], 0
        for position in sorted(rows):
            parts += [base[start:position], rows[position]] if start < position else [rows[position]]
            start = position + 1
        stack.whole = ops.concat([*parts, base[start:]] if start < stack.shape[0] else parts)
    return stack.whole


class Stacks:
    def __init__(self) -> None:
        self._parts: dict[tuple[int, int], tuple[Value, Value]] = {}

    def row(self, stack: Value, position: int) -> Value:
        """By way of ever smaller parts, which the rows share. Their gradients then take n log n in all."""
        while (count := stack.shape[0]) > 1:
            size = -(-count // _PARTS)
            start = position - position % size
            if (id(stack), start) not in self._parts:
                # With the stack itself, so that its id stays its own.
                self._parts[id(stack), start] = stack, stack[start : start + size]
            stack, position = self._parts[id(stack), start][1], position - start
        return stack
