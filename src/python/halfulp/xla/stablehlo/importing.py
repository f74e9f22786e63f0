"""Makes the network of a program for some inputs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ... import ops
from ...arrays import Array, is_floating, is_storage_only, type_text
from ...errors import ShapeError, UnsupportedError, UsageError
from ...lending import Importer
from ...model import Input
from ...network import Network, Tape
from ...pytorch.gradients import in_one_dtype, refusing, with_backward
from ...value import Value
from ..lowerings import Known, full
from .recording import Recorder
from .signature import Signature
from .stacks import settled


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


def _has_gradient(value: Value) -> bool:
    return is_floating(value.dtype) and not is_storage_only(value.dtype)


def _packed(values: Sequence[Value]) -> Value:
    return ops.concat([each.reshape(math.prod(each.shape)) for each in in_one_dtype(values)])


class _Recording:
    """Of a program and its VJPs, each on a tape of its own."""

    def __init__(self, zero_annihilates: bool) -> None:
        self._zero_annihilates = zero_annihilates
        #: The positions of the inputs whose values decided a loop, a branch or a shape.
        self.consulted: set[int] = set()

    def tape(self) -> Tape:
        return Tape(kinks="jax", zero_annihilates=self._zero_annihilates)

    def results(
        self, signature: Signature, tape: Tape, known: Known, inputs: Sequence[Value], given: Mapping[int, Array],
        is_vjp: bool = False,
    ) -> list[Value]:  # fmt: skip
        main = signature.program.main
        feeds = (signature.feeds.get(each) for each in main.arguments)
        arguments = [
            None if each is None else inputs[each] if isinstance(each, int) else tape.constant(each)
            for each in feeds
        ]
        results = Recorder(signature.program, tape, known).function(main, *arguments)
        results = [known.guarded(settled(each)) for each in results if each is not None]
        vjp = signature.vjp
        if vjp is None and is_vjp:
            vjp = f"{signature.program.name} has no VJP of its own; serialise it with a higher vjp_order"
        floats = [each for each in results if _has_gradient(each)]
        if vjp is None or not floats or not any(map(_has_gradient, inputs)):
            return results
        replaced = iter(self._with_vjp(vjp, results, inputs, given))
        return [next(replaced) if _has_gradient(each) else each for each in results]

    def _with_vjp(
        self,
        vjp: Signature | str,
        results: Sequence[Value],
        inputs: Sequence[Value],
        given: Mapping[int, Array],
    ) -> list[Value]:
        """The inputs go in as one value. A rule is run for each operand, and this one makes all the gradients."""
        floats, packed = list(filter(_has_gradient, results)), _packed(list(filter(_has_gradient, inputs)))
        if isinstance(vjp, Signature):
            try:
                backward = self._backward(vjp, results, inputs, packed, given)
                return with_backward(
                    backward, floats, [packed], [each for each in inputs if not _has_gradient(each)]
                )
            except (UnsupportedError, UsageError) as error:
                vjp = str(error)
        return refusing(f"this gradient cannot be had: {vjp}", floats, [packed])

    def _backward(
        self,
        vjp: Signature,
        results: Sequence[Value],
        inputs: Sequence[Value],
        packed: Value,
        given: Mapping[int, Array],
    ) -> Network:
        """As `with_backward` takes it: the cotangents, the results, the packed inputs, and the other inputs."""
        tape, floats = self.tape(), list(filter(_has_gradient, results))
        seeds = iter([tape.input(f"cotangent {at}", x.shape, x.dtype) for at, x in enumerate(floats)])
        for at, x in enumerate(floats):
            tape.input(f"result {at}", x.shape, x.dtype)
        whole = tape.input("packed", packed.shape, packed.dtype)
        others = {
            at: tape.input(f"input {at}", x.shape, x.dtype)
            for at, x in enumerate(inputs)
            if not _has_gradient(x)
        }
        varying = [at for at in range(len(inputs)) if at not in others]
        parts = dict(
            zip(varying, ops.split(whole, [math.prod(inputs[at].shape) for at in varying]), strict=True)
        )
        arguments = [
            others[at] if at in others else parts[at].reshape(x.shape).astype(x.dtype)
            for at, x in enumerate(inputs)
        ]
        for result, wanted in zip(results, vjp.inputs[len(inputs) :], strict=True):
            arguments.append(
                next(seeds) if _has_gradient(result) else full(whole, 0, wanted.dtype, result.shape)
            )
        values = {f"input {at}": given[at] for at in others if at in given}
        if all(at in given for at in varying):
            values["packed"] = np.concatenate([given[at].astype(packed.dtype).ravel() for at in varying])
        known = Known(tape, values)
        gradients = self.results(vjp, tape, known, arguments, given, is_vjp=True)
        self.consulted.update(
            at for at in given if (f"input {at}" if at in others else "packed") in known.consulted
        )
        tape.output(_packed([gradients[at] for at in varying]), "0")
        return tape.seal()


class ProgramImporter(Importer):
    def __init__(self, signature: Signature) -> None:
        self._signature, self.inputs, self.outputs = signature, signature.inputs, signature.outputs

    def network(
        self, given: Mapping[str, Array], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[Network, Sequence[str]]:
        recording = _Recording(zero_annihilates)
        tape, shapes = recording.tape(), _shapes(self.inputs, given, dimensions)
        inputs = [
            tape.input(each.name, shape, each.dtype) for each, shape in zip(self.inputs, shapes, strict=True)
        ]
        known = Known(tape, given)
        by_position = {at: given[each.name] for at, each in enumerate(self.inputs) if each.name in given}
        results = recording.results(self._signature, tape, known, inputs, by_position)
        for name, result in zip(self.outputs, results, strict=True):
            tape.output(result, name)
        return tape.seal(), [*known.consulted, *(self.inputs[at].name for at in recording.consulted)]
