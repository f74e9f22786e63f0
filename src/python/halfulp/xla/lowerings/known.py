"""The values that are computed during an import, because a shape, a branch or a cheaper form needs them."""

from collections.abc import Mapping

from ... import _core
from ...arrays import Array, ArrayLike, to_array, to_tensors
from ...network import Tape
from ...value import Value


class Known:
    """`given` has values for the tape's inputs. Only those that decide something are needed."""

    def __init__(self, tape: Tape, given: Mapping[str, ArrayLike] | None = None) -> None:
        self._handle = _core.KnownValues(tape._handle, to_tensors(given or {}))

    def is_constant(self, value: Value) -> bool:
        """Whether it is on this tape, and no input or parameter reaches it."""
        return self._handle.is_constant(value._handle)

    def constant(self, value: Value) -> Array | None:
        return self.decide(value, "") if self.is_constant(value) else None

    def decide(self, value: Value, decider: str) -> Array:
        """Under `exact`. A test is recorded, which names `decider` and fails a run that gives another."""
        return to_array(self._handle.of(value._handle, decider))

    def guarded(self, value: Value) -> Value:
        """The same, as a value that no run computes without passing all the tests so far."""
        return Value(self._handle.guarded(value._handle))

    @property
    def consulted(self) -> list[str]:
        """The inputs and parameters whose values decided."""
        return sorted(self._handle.consulted())
