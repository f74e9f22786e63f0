"""What the rule for an ATen operator works from."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .. import ops
from ..arrays import DTypeLike
from ..tape import Tape
from ..value import Value

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: By "name.overload", or by "name" for every overload. A rule takes a `Call` and then the operator's
#: arguments, under ATen's names. One that gives NotImplemented leaves the call to PyTorch's decomposition.
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclasses.dataclass(frozen=True)
class Call:
    tape: Tape
    #: Of the first result, as PyTorch worked them out.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def promoted(self, operand: Value | float, dtype: DTypeLike = None) -> Value:
        """A tensor or a number in the result's dtype, or in `dtype`."""
        value = operand if isinstance(operand, Value) else self.tape.constant(operand)
        wanted = self.dtype if dtype is None else dtype
        return value if value.dtype == wanted else ops.cast(value, wanted)

    def spread(self, operand: Value | float) -> Value:
        """In the result's dtype and shape."""
        value = self.promoted(operand)
        return value if value.shape == self.shape else ops.broadcast(value, self.shape)
