"""What the rule of a primitive is given."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from ...network import Tape
from ...value import Value
from ..lowerings import Body, Known
from .programs import Program, Step


class Recorder(abc.ABC):
    """Puts programs on one tape."""

    tape: Tape
    known: Known

    @abc.abstractmethod
    def run(self, program: Program, inputs: Sequence[Value]) -> list[Value]: ...

    @abc.abstractmethod
    def run_body(self, program: Program, *inputs: Value) -> list[Value]:
        """A program of scalars, on whole arrays of any tape."""

    @abc.abstractmethod
    def expansion(self, step: Step, function: Callable[..., Any], types: Sequence[Any]) -> Program:
        """`function`, traced once for this step."""


@dataclasses.dataclass(frozen=True)
class Call:
    recorder: Recorder
    step: Step

    @property
    def known(self) -> Known:
        return self.recorder.known

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of its first result, as is `shape`."""
        dtype: np.dtype[Any] = self.step.results[0].dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.step.results[0].shape

    def constant(self, data: Any, dtype: Any = None) -> Value:
        return self.recorder.tape.constant(data, dtype)

    def body(self, key: str) -> Body:
        return lambda *inputs: self.recorder.run_body(self.step.bodies[key][0], *inputs)

    def expand(self, function: Callable[..., Any], *operands: Value) -> list[Value]:
        """By a function of JAX that computes the same from simpler primitives."""
        types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in operands]
        return self.recorder.run(self.recorder.expansion(self.step, function, types), operands)


#: `rule(call, *operands, **params)`. It need not name the parameters that it does not read.
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
Rules: TypeAlias = Mapping[str, Rule]
