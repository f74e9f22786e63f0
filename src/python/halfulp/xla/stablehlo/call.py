"""What a rule is given: one operation of a program, at one place in a recording."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from ...arrays import ArrayLike, DTypeLike
from ...errors import ShapeError
from ...value import Value
from ..lowerings import Body, Known
from .program import Block, Operation
from .stacks import Stacks


class Recorder(Protocol):
    known: Known
    stacks: Stacks

    @property
    def is_body(self) -> bool:
        """Whether it records a body, whose scalars stand for whole arrays."""

    def constant(self, data: ArrayLike, dtype: DTypeLike = None) -> Value: ...
    def region(self, block: Block, *arguments: Any) -> list[Any]: ...
    def body(self, block: Block | str) -> Body: ...


@dataclasses.dataclass(frozen=True)
class Call:
    operation: Operation
    recorder: Recorder

    def __getitem__(self, attribute: str) -> Any:
        return self.operation.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.operation.attributes.get(attribute, default)

    @property
    def known(self) -> Known:
        return self.recorder.known

    @property
    def title(self) -> str:
        return f"{self.operation.name} at {self.operation.place}".removesuffix(" at ")

    def dtype(self, result: int = 0) -> np.dtype[Any]:
        dtype = self.operation.results[result].type.dtype
        assert dtype is not None
        return dtype

    def shape(self, result: int = 0) -> list[int]:
        """For an operation whose attributes do not give it."""
        shape = self.operation.results[result].type.shape
        if None in shape:
            raise ShapeError(f"{self.title}: nothing gives the dynamic extents of its result")
        return [extent or 0 for extent in shape]

    def integers(self, value: Value) -> Any:
        """Of an operand that gives a shape, as nested lists."""
        return self.known.decide(value, self.title).tolist()

    def body(self, region: int = 0) -> Body:
        return self.recorder.body(self.operation.regions[region])

    def promoted(self, values: Sequence[Value], region: int = 0) -> list[Value]:
        """In the dtypes of a body's arguments, which may be wider."""
        arguments = self.operation.regions[region].arguments
        return [value.astype(each.type.dtype) for value, each in zip(values, arguments, strict=False)]


#: From a call and its operands, to a value or a list of them.
Rule: TypeAlias = Callable[..., Any]
