"""Makes the network of a program for some inputs."""

import dataclasses
from collections.abc import Mapping, Sequence

from ...arrays import Array, type_text
from ...errors import ShapeError, UnsupportedError, UsageError
from ...lending import Importer
from ...model import Input
from ...names import counted
from ...network import Network, Tape
from ...value import Value
from ..lowerings import Known
from .program import Variable
from .recording import Recorder
from .signature import Signature
from .stacks import settled
from .vjps import backward_of, has_gradient, with_rule


def _shapes(
    inputs: Sequence[Input], given: Mapping[str, Array], dimensions: Mapping[str, int]
) -> list[list[int]]:
    extents = dict(dimensions)
    for each in (each for each in inputs if each.name in given):
        shape = given[each.name].shape
        pairs = list(zip(each.shape, shape, strict=False))
        if len(shape) != len(each.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ShapeError(
                f"input {each.name!r} is {type_text(each.dtype, shape)}, but the model takes "
                f"{type_text(each.dtype, each.shape)}"
            )
        extents |= {name: extent for name, extent in pairs if isinstance(name, str) and name != "?"}
    shapes = []
    for each in inputs:
        known = given[each.name].shape if each.name in given else each.shape
        if missing := [name for name in known if isinstance(name, str) and name not in extents]:
            remedy = "" if missing[0] == "?" else f", or an extent for {missing[0]!r}"
            raise UsageError(
                f"input {each.name!r} is {type_text(each.dtype, each.shape)}; give that input{remedy}"
            )
        shapes.append([extents[extent] if isinstance(extent, str) else extent for extent in known])
    return shapes


@dataclasses.dataclass
class _Binding:
    """Records a program and its VJPs, each on a tape of its own. A VJP's inputs start with the program's."""

    #: By position, as is `consulted`: those whose values decided something in a VJP.
    given: Mapping[int, Array]
    zero_annihilates: bool
    consulted: set[int] = dataclasses.field(default_factory=set)
    #: The inner values to name. With a VJP there are none, since it gives no gradients by them.
    layers: list[tuple[str, Value]] | None = None

    def tape(self) -> Tape:
        return Tape(kinks="jax", zero_annihilates=self.zero_annihilates)

    def results(self, signature: Signature, tape: Tape, known: Known, inputs: Sequence[Value]) -> list[Value]:
        arguments: dict[Variable, Value | None] = dict.fromkeys(signature.program.main.arguments)
        for argument, feed in signature.feeds.items():
            arguments[argument] = inputs[feed] if isinstance(feed, int) else tape.constant(feed)
        recorder = Recorder(signature.program, tape, known, layers=self.layers)
        results = recorder.function(signature.program.main, *arguments.values())
        results = [known.guarded(settled(each)) for each in results if each is not None]
        if signature.vjp is None or not any(map(has_gradient, results)) or not any(map(has_gradient, inputs)):
            return results
        return with_rule(self._rule(signature.vjp, inputs, results), inputs, results)

    def _rule(self, vjp: Signature | str, inputs: Sequence[Value], results: Sequence[Value]) -> Network | str:
        if isinstance(vjp, str):
            return vjp
        try:
            backward = backward_of(vjp, self.tape(), self.results, inputs, results, self.given)
        except (UnsupportedError, UsageError) as error:
            return str(error)
        self.consulted.update(backward.consulted)
        return backward.network


class ProgramImporter(Importer):
    def __init__(self, signature: Signature) -> None:
        self._signature, self.inputs, self.outputs = signature, signature.inputs, signature.outputs

    def network(
        self, given: Mapping[str, Array], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[Network, Sequence[str]]:
        by_position = {at: given[each.name] for at, each in enumerate(self.inputs) if each.name in given}
        binding = _Binding(by_position, zero_annihilates, layers=[] if self._signature.vjp is None else None)
        tape, shapes = binding.tape(), _shapes(self.inputs, given, dimensions)
        inputs = [
            tape.input(each.name, shape, each.dtype) for each, shape in zip(self.inputs, shapes, strict=True)
        ]
        known = Known(tape, given)
        results = binding.results(self._signature, tape, known, inputs)
        for name, result in zip(self.outputs, results, strict=True):
            tape.output(result, name)
        ends = {each.symbol for each in (*inputs, *results)}
        for name, value in counted(binding.layers or ()).items():
            if name not in tape and value.symbol not in ends:
                tape.name(value, name)
        return tape.seal(), [*known.consulted, *(self.inputs[at].name for at in binding.consulted)]
