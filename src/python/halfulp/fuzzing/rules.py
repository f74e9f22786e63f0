"""Fuzzing derivative rules: halfulp's with the engine's fuzzer, and PyTorch's or JAX's with `custom`."""

import math
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from .. import _core
from ..arrays import DTypeLike, dtype_name
from ..errors import DTypeError, UsageError, require_order
from ..network import Path
from ..numerics import Execution
from ..value import Value
from .custom.campaign import CASES, fuzz_rule
from .custom.subject import Settings, packages_of
from .reports import FuzzFailure, FuzzReport

_Choice = TypeVar("_Choice")


class Draw:
    """Seeded choices for one use of an operation in a random graph.

    `low` and `high` say where an operand's elements must lie. Cases that probe special values overstep them.
    """

    def __init__(self, handle: _core.Draw) -> None:
        self._handle = handle

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        require_order(low, high)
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
        require_order(low, high)
        return Value(self._handle.floats(least_rank, low, high, may_be_empty))

    def of_type(
        self, shape: Sequence[int], dtype: DTypeLike, *, low: float = -math.inf, high: float = math.inf
    ) -> Value:
        require_order(low, high)
        return Value(self._handle.of_type(dtype_name(dtype), shape, low, high))

    def like(self, value: Value, *, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.of_type(value.shape, value.dtype, low=low, high=high)


def _callback(name: str, record: Callable[[Draw], Value]) -> Callable[[_core.Draw], _core.Value]:
    def call(handle: _core.Draw) -> _core.Value:
        result = record(Draw(handle))
        if not isinstance(result, Value):
            raise DTypeError(f"{name} must return one Value, but returned {result!r}")
        return result._handle

    return call


def fuzz(
    operations: Any = None,
    reference: Callable[..., Any] | type | None = None,
    inputs: Any = None,
    *,
    seed: int = 0,
    cases: int | None = None,
    first: int = 0,
    out: Path | None = None,
    wrt: Collection[int | str] | None = None,
    dtypes: DTypeLike | Sequence[DTypeLike] = None,
    second: bool = True,
    strict: bool = False,
    profile: Path | Mapping[str, Any] | None = None,
    **execution: Unpack[Execution],
) -> FuzzReport:
    """Tests a derivative rule on random cases. Each distinct failure is shrunk, and saved under `out`.

    With a `reference`, the first argument is an `autograd.Function`, a `torch.library` operator, a JAX
    `custom_vjp` or `custom_jvp`, or a function that calls one. `inputs` are example arguments, or a function
    that draws them from an `ArrayDraw`; without them, each parameter gets floats. Gradients are by the
    positions or names in `wrt`, or by the inputs with `requires_grad`, or else by all that the rule gives one
    for. `second=False` leaves second derivatives out. `strict` also fails what textbook formulas get wrong.

    Without one, it is a function that draws operands and applies an operation of halfulp's, as in
    `lambda draw: mine(draw.floats())`, or a dict of such functions. Their derivatives up to the third are
    tested in the middle of random graphs. With no function, the built-in operations take turns.
    """
    if reference is not None:
        settings = Settings(wrt, dtypes, second, strict, profile)
        caller = sys._getframe(1)
        scopes = caller.f_globals, caller.f_locals
        numbers = range(first, first + (CASES if cases is None else cases))
        return fuzz_rule(operations, reference, inputs, settings, seed, numbers, out, scopes, **execution)
    has_settings = any(each is not None for each in (inputs, wrt, dtypes, profile)) or strict or not second
    if has_settings or packages_of(operations):
        raise UsageError("a PyTorch or JAX rule needs its reference: halfulp.fuzz(rule, reference, inputs)")
    named = {"operation": operations} if callable(operations) else operations or {}
    callbacks = {name: _callback(name, record) for name, record in named.items()}
    count = 1000 if cases is None else cases
    text, report = _core.fuzz(callbacks, seed, first, count, os.fsencode(out or ""), execution)
    failures = [FuzzFailure(**vars(failure)) for failure in report.failures]
    return FuzzReport(report.cases, failures, {row.operation: row.cases for row in report.coverage}, text)
