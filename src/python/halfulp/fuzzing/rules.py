"""Fuzzing derivative rules, with the engine's fuzzer. docs/fuzz.md lists the properties."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import TypeVar, Unpack

from .. import _core
from ..arrays import DTypeLike, dtype_name
from ..errors import DTypeError, RangeError
from ..network import Path
from ..numerics import Execution
from ..value import Value

_Choice = TypeVar("_Choice")


class Draw:
    """Seeded choices for one use of an operation in a random graph.

    `low` and `high` say where an operand's elements must lie. Cases that probe special values overstep them.
    """

    def __init__(self, handle: _core.Draw) -> None:
        self._handle = handle

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        _require_order(low, high)
        return self._handle.between(low, high)

    def one_of(self, choices: Sequence[_Choice]) -> _Choice:
        return choices[self.between(0, len(choices) - 1)]

    def floats(
        self,
        least_rank: int = 0,
        *,
        low: float = -math.inf,
        high: float = math.inf,
        may_be_empty: bool = False,
    ) -> Value:
        """Of any floating-point dtype and any shape: an earlier result if one fits, else a new input."""
        _require_order(low, high)
        return Value(self._handle.floats(least_rank, low, high, may_be_empty))

    def of_type(
        self, shape: Sequence[int], dtype: DTypeLike, *, low: float = -math.inf, high: float = math.inf
    ) -> Value:
        _require_order(low, high)
        return Value(self._handle.of_type(dtype_name(dtype), shape, low, high))

    def like(self, value: Value, *, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.of_type(value.shape, value.dtype, low=low, high=high)


def _require_order(low: float, high: float) -> None:
    if not low <= high:
        raise RangeError(f"there is nothing to draw from {low} to {high}")


class FuzzFailure(SimpleNamespace):
    """Its fields are those of the same structure in halfulp/fuzz.hpp."""


@dataclasses.dataclass(frozen=True, repr=False)
class FuzzReport:
    #: Fewer than asked for if failures ended the campaign.
    cases: int
    failures: list[FuzzFailure]
    #: The number of cases that reached each operation.
    coverage: dict[str, int]
    text: str

    def __bool__(self) -> bool:
        """Whether nothing failed."""
        return not self.failures

    def __repr__(self) -> str:
        return self.text.rstrip("\n")


def _callback(name: str, record: Callable[[Draw], Value]) -> Callable[[_core.Draw], _core.Value]:
    def call(handle: _core.Draw) -> _core.Value:
        result = record(Draw(handle))
        if not isinstance(result, Value):
            raise DTypeError(f"{name} must return one Value, but returned {result!r}")
        return result._handle

    return call


def fuzz(
    operations: Callable[[Draw], Value] | Mapping[str, Callable[[Draw], Value]] | None = None,
    *,
    seed: int = 0,
    cases: int = 1000,
    first: int = 0,
    out: Path | None = None,
    **execution: Unpack[Execution],
) -> FuzzReport:
    """Tests an operation's derivatives, up to the third, in the middle of random graphs.

    Each function draws its arguments, and applies the operation: `lambda draw: mine(draw.floats())`.
    With none, the built-in operations take turns. Each distinct failure is shrunk, and saved under `out`.
    """
    named = {"operation": operations} if callable(operations) else operations or {}
    callbacks = {name: _callback(name, record) for name, record in named.items()}
    text, report = _core.fuzz(callbacks, seed, first, cases, os.fsencode(out or ""), execution)
    failures = [FuzzFailure(**vars(failure)) for failure in report.failures]
    return FuzzReport(report.cases, failures, {row.operation: row.cases for row in report.coverage}, text)
