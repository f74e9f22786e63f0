"""What the fuzzer needs of PyTorch or of JAX."""

import abc
import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...arrays import Array
from ...testing.calling import Runner
from .case import Case

Function: TypeAlias = Callable[..., Any]


class Candidate(NamedTuple):
    """A case as `Trial` runs it."""

    #: Of the operands, and for second derivatives of the cotangents after them.
    function: Function
    #: None for the usual one.
    runner: Runner | None = None
    #: The operands that it has worked on in place, and said so.
    in_place: Callable[[], Sequence[str]] = tuple


class Offer(NamedTuple):
    """What a rule has derivatives of, and by what."""

    outputs: list[bool]
    operands: dict[str, bool]


class Framework(abc.ABC):
    name: str
    #: As a printed test imports it.
    imports: str
    #: What `check` allows it unless the user says otherwise.
    profile: str | None
    #: Whether its arrays have strides, and can be written to.
    has_memory: bool
    #: How many cases in a row share their shapes, so that importing and compiling do not take all the time.
    cases_per_signature: int

    @property
    @abc.abstractmethod
    def dtypes(self) -> list[str]: ...

    @abc.abstractmethod
    def array(self, values: Array, requires_grad: bool = False) -> Any: ...

    @abc.abstractmethod
    def values(self, array: Any) -> Array:
        """With its strides, and the memory around it."""

    @abc.abstractmethod
    def literal(self, elements: str, values: Array, requires_grad: bool) -> str: ...

    @abc.abstractmethod
    def written_as(self, rule: Any) -> tuple[Function, list[inspect.Parameter] | None]:
        """The function to call, and its parameters if they are known."""

    @abc.abstractmethod
    def try_out(self, function: Function, case: Case) -> Sequence[Any]:
        """Things with the outputs' shapes. Raises if the function does not take such arguments."""

    @abc.abstractmethod
    def evaluate(self, function: Function, case: Case) -> list[Array]: ...

    @abc.abstractmethod
    def offer(self, rule: Function, case: Case, count: int) -> Offer:
        """Of its first `count` outputs. Raises if the backward does."""

    def as_written(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which no compiler rearranges the rule."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def first(self, rule: Function, case: Case) -> Candidate:
        """It raises `Declined` if the forward pass raises."""

    @abc.abstractmethod
    def second(self, rule: Function, case: Case) -> Candidate:
        """It gives the outputs, which pass no gradient, and then the gradients."""


def parameters_of(function: Any) -> list[inspect.Parameter] | None:
    """The positional ones. None if any number will do, or for a built-in function of torch."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    listed = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else listed
