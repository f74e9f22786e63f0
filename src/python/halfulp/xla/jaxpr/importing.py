"""From a source to a network: its leaves, its outputs and their names."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax

from ...arrays import Array, array, dtype_name, is_floating, is_storage_only
from ...errors import UnsupportedError, UsageError
from ...names import unused
from ...network import Network, Tape
from ...value import Symbol, Value
from .layers import layers_of
from .planning import Operation
from .programs import Term
from .recording import TapeRecorder, Translation
from .source import Source


@dataclasses.dataclass(frozen=True)
class Binding:
    """A network, for some values of the inputs."""

    network: Network
    #: The inputs and weights whose values decided a loop or a branch.
    consulted: list[str]
    #: The names from `layers_of` that it has, and whether the gradient by each is that of its very term.
    layers: dict[str, bool]
    log: list[tuple[Operation, list[Value]]]


class Imported:
    def __init__(
        self, source: Source, output_names: Sequence[str] | None = None, is_judged: bool = False
    ) -> None:
        """If it `is_judged`, the rules that its author wrote are not believed."""
        self.source, self.translation = source, Translation(is_judged)
        #: With what the function itself calls each output.
        self.program, self.keys = source.trace()
        if not self.keys:
            raise UnsupportedError("the function returns no array")
        if output_names is not None and (
            isinstance(output_names, str) or len(output_names) != len(self.keys)
        ):
            raise UsageError(f"output_names is {output_names!r}, but the function's outputs are {self.keys}")
        self._output_names = output_names
        with jax.enable_x64(source.has_x64):
            self.translation.planner.require_supported(self.program)
        self.examples = {name: array(source.arrays[name]) for name in source.inputs}
        self.first = self.bind(self.examples)
        self.network = self.first.network

    def _leaf(self, tape: Tape, name: str) -> Value:
        example = self.source.arrays[name]
        if name in self.source.inputs:
            return tape.input(name, example.shape, dtype_name(example.dtype))
        if is_floating(example.dtype) and not is_storage_only(example.dtype):
            return tape.parameter(name, example)
        return tape.name(tape.constant(example), name)

    def bind(self, given: Mapping[str, Array]) -> Binding:
        recorder = TapeRecorder(self.translation, given)
        tape = recorder.tape
        with jax.enable_x64(self.source.has_x64):
            values = recorder.values(self.program, [self._leaf(tape, name) for name in self.source.arrays])
        for at, (key, term) in enumerate(zip(self.keys, self.program.outputs, strict=True)):
            name = unused(key, tape) if self._output_names is None else self._output_names[at]
            tape.output(values[term], name)
        layers = self._name_layers(tape, values)
        consulted = recorder.known.consulted
        return Binding(tape.seal(), consulted, layers, recorder.log)

    def _name_layers(self, tape: Tape, values: Mapping[Term, Value]) -> dict[str, bool]:
        # A step that changes nothing gives its operand's value, which has more readers than its result.
        holders: dict[Symbol, Term] = {}
        for term, value in values.items():
            holders.setdefault(value.symbol, term)
        # A function that is one operation reads none of the values inside it.
        plan = self.translation.planner.plan(self.program)
        kept = {each.step for each in plan if not each.function}
        bypassed = {term for step in self.program.steps if step not in kept for term in step.operands}
        bypassed -= {term for each in plan if each.function for term in each.operands}
        layers = {}
        for name, term in layers_of(self.program).items():
            if term in values and name not in tape:
                tape.name(values[term], name)
                layers[name] = holders[values[term].symbol] is term and term not in bypassed
        return layers
