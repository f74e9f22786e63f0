"""Puts a program on a tape, with its calls inlined."""

import contextlib
import dataclasses
import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...arrays import Array, ArrayLike, DTypeLike, is_floating, type_text
from ...errors import ShapeError
from ...network import Tape
from ...value import Value
from .. import lowerings as xla
from .call import Call
from .custom_calls import rule_of
from .operations import CONTROL, PASSING_STACKS
from .program import Block, Operation, Program, Variable
from .recognising import plain_name, recognised
from .stacks import Stacks, Written, settled

_Function = Callable[..., Value]
#: Their results get names, so that `check` can cut there, as do those of the functions that it recognises.
_LAYERS = ("stablehlo.dot_general", "stablehlo.convolution", "stablehlo.reduce_window")


@dataclasses.dataclass
class Recorder:
    """At one place in a program."""

    program: Program
    #: None in a body, which may be recorded on any tape: that of `beside`.
    tape: Tape | None
    known: xla.Known
    stacks: Stacks = dataclasses.field(default_factory=Stacks)
    beside: Value | None = None
    #: Each is a value, a `Written` stack, a tuple, or None for a token.
    values: ChainMap[Variable, Any] = dataclasses.field(default_factory=ChainMap)
    #: The one operation that a function was found to be for some types, if any.
    recognised: dict[Hashable, _Function | None] = dataclasses.field(default_factory=dict)
    #: The values that are to have names. None in a loop or a branch, whose values depend on the path taken.
    layers: list[tuple[str, Value]] | None = None

    @property
    def is_body(self) -> bool:
        return self.tape is None

    def constant(self, data: ArrayLike, dtype: DTypeLike = None) -> Value:
        maker = self.beside if self.tape is None else self.tape
        assert maker is not None
        return maker.constant(data, dtype)

    def function(self, block: Block, *arguments: Any) -> list[Any]:
        return dataclasses.replace(self, values=ChainMap()).region(block, *arguments)

    def region(self, block: Block, *arguments: Any) -> list[Any]:
        inner = dataclasses.replace(
            self, values=self.values.new_child(dict(zip(block.arguments, arguments, strict=True)))
        )
        for operation in block.operations:
            inner.values.update(zip(operation.results, inner._results(operation), strict=True))
        return [inner._value(each) for each in block.results]

    def body(self, block: Block | str) -> xla.Body:
        region = self.program.functions[block] if isinstance(block, str) else block
        return lambda *arguments: dataclasses.replace(self, tape=None, beside=arguments[0]).region(
            region, *arguments
        )

    def _value(self, variable: Variable) -> Any:
        value = self.values[variable]
        if self.is_body and variable not in self.values.maps[0]:
            # A constant may have been moved out of the body.
            array = self.known.constant(settled(value))
            return value if array is None else self.constant(array)
        return value

    def _results(self, operation: Operation) -> list[Any]:
        operands = [self._value(each) for each in operation.operands]
        if operation.callee is not None:
            return self._called(operation, operation.callee, operands)
        recorder = dataclasses.replace(self, layers=None) if operation.name in CONTROL else self
        call, rule = Call(operation, recorder), rule_of(operation)
        assert rule is not None
        with self._labelled(operation):
            results = rule(call, *(operands if operation.name in PASSING_STACKS else map(settled, operands)))
        results = results if isinstance(results, list) else [results]
        if not self.is_body:
            for variable, result in zip(operation.results, results, strict=True):
                _require_declared(call, variable, result)
        return self._as_layers(operation.name, results) if operation.name in _LAYERS else results

    def _as_layers(self, name: str, results: list[Value]) -> list[Value]:
        if self.layers is not None and not self.is_body:
            self.layers += [(plain_name(name), each) for each in results if is_floating(each.dtype)]
        return results

    def _labelled(self, operation: Operation) -> contextlib.AbstractContextManager[None]:
        if self.tape is None:
            return contextlib.nullcontext()
        return self.tape.label(operation.place or operation.name, operation.name)

    def _is_extent(self, operand: Any) -> bool:
        is_integer = isinstance(operand, Value) and operand.dtype.kind == "i"
        return is_integer and not operand.shape and self.known.is_constant(operand)

    def _called(self, operation: Operation, callee: str, operands: list[Any]) -> list[Any]:
        block, name = self.program.functions[callee], operation.attributes.get("name", callee)
        # With dynamic shapes, JAX passes their extents to every function, first.
        extents = [self.known.decide(each, "") for each in itertools.takewhile(self._is_extent, operands)]
        floats = operands[len(extents) :]
        if floats and all(isinstance(each, Value) and is_floating(each.dtype) for each in floats):
            types = tuple((each.dtype, () if self.is_body else each.shape) for each in floats)
            if (key := (name, callee, types, *map(int, extents))) not in self.recognised:
                record = functools.partial(_alone, extents)
                self.recognised[key] = recognised(name, self.program, block, types, record)
            if (function := self.recognised[key]) is not None:
                with self._labelled(operation):
                    return self._as_layers(name, [function(*floats)])
        return self.function(block, *operands)


def _alone(
    extents: Sequence[Array], program: Program, function: Block, tape: Tape, floats: Sequence[Value]
) -> list[Value]:
    arguments = [*map(tape.constant, extents), *floats][-len(function.arguments) :]
    return list(map(settled, Recorder(program, tape, xla.Known(tape)).function(function, *arguments)))


def _require_declared(call: Call, variable: Variable, result: Any) -> None:
    """Where shapes are dynamic, no verifier has seen those of this binding."""
    declared = variable.type
    if declared.dtype is None or isinstance(result, Written):
        return
    fits = len(declared.shape) == result.ndim and all(
        wanted in (None, extent) for wanted, extent in zip(declared.shape, result.shape, strict=True)
    )
    if not fits or result.dtype != declared.dtype:
        wanted = type_text(declared.dtype, tuple("?" if each is None else each for each in declared.shape))
        raise ShapeError(
            f"{call.title}: it gives {type_text(result.dtype, result.shape)}, but declares {wanted}"
        )
