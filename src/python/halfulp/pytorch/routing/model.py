"""The model of a source that reads values. It binds again where other inputs give other values."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Unpack

from torch import Tensor

from ...arrays import ArrayLike, array, to_tensor, to_torch
from ...errors import RangeError, UsageError
from ...model import Bound, Inputs, Model
from ...network import GivenParameters, Path
from ...numerics import Execution, Numerics
from ...run import Parameters, Run
from ...value import Keys
from ..imported_model import ImportedModel
from ..recording.isolation import Snapshot, isolated
from .binding import Importer, Routed
from .shadow import Answers


@contextlib.contextmanager
def holding(weights: list[tuple[Tensor, ArrayLike]], state: Snapshot) -> Iterator[None]:
    """The tensors have those values, and the objects that `state` kept are as they were then."""
    with isolated(), Snapshot() as now:
        now.revert_to(state)
        for tensor, values in weights:
            if not to_tensor(tensor).identical(to_tensor(values)):
                now.lend(tensor, to_torch(values).to(tensor.device))
        yield


def weights_of(imported: Routed, parameters: Parameters) -> list[tuple[Tensor, ArrayLike]]:
    leaves = (each for each in imported.recording.leaves if each.role == "parameter")
    return [(tensor, parameters[leaf.names[0]]) for leaf in leaves for tensor in leaf.originals]


class BoundModel(ImportedModel):
    """It keeps the source, as that was at the import. What it saves or pickles is one binding."""

    def __init__(self, imported: Routed) -> None:
        first = imported.answering(Answers(numerics="exact"))
        super().__init__(first.network, first.source.form)
        self._imported, self._first, self._last = first, Model(first.network), Model(first.network)
        self._state = Snapshot()
        self._state.keep((first.source.function, first.source.arguments, first.recording.modules))
        fixed = (each.originals[0] for each in first.recording.leaves if each.role in ("buffer", "constant"))
        self._constants = [(each, array(each)) for each in fixed]

    def _importer(self, inputs: Inputs, parameters: GivenParameters) -> Importer:
        """Of the source as it was, on those inputs."""
        network, feeds = self._first.bind(self._named(inputs))
        if missing := [name for name in self.input_names if name not in feeds]:
            raise UsageError(f"the model depends on the values of its inputs; give it {missing}")
        given = network._given(parameters)
        whole = network.parameters() if given is None else Parameters(given, network)
        source = copy.copy(self._imported.source)
        source.arguments = list(source.arguments)
        for name, position in source.inputs.items():
            example = source.arguments[position]
            source.arguments[position] = _like(example, to_torch(feeds[name]))
        weights = [*weights_of(self._imported, whole), *self._constants]
        setting = functools.partial(holding, weights, self._state)
        return dataclasses.replace(self._imported.importer, source=source, setting=setting)

    def traced(self, inputs: Inputs, parameters: GivenParameters) -> Routed:
        return self._importer(inputs, self._by_name(parameters)).run(Answers())

    def _bound_again(
        self, inputs: Inputs, parameters: GivenParameters, numerics: Numerics = "exact"
    ) -> Model:
        model = Model(self._importer(inputs, parameters).run(Answers(numerics=numerics)).network)
        if parameters is None:
            self._last = model
        return model

    def _by_name(self, parameters: GivenParameters) -> Mapping[str, ArrayLike] | None:
        """Each binding is a network of its own."""
        network = self._imported.network
        given = network._given(parameters)
        return None if given is None else dict(Parameters(given, network))

    def _at(self, inputs: Inputs, parameters: GivenParameters) -> Model:
        if inputs is None:
            return self._first
        last = self._last
        try:
            last.network.plan().run(last.bind(inputs).feeds, parameters=parameters)
        except RangeError:
            return self._bound_again(inputs, parameters)
        return last

    def bind(self, inputs: Inputs = None, parameters: GivenParameters = None) -> Bound:
        inputs = None if inputs is None else self._named(inputs)
        return self._at(inputs, self._by_name(parameters)).bind(inputs)

    def run(
        self,
        inputs: Inputs = None,
        numerics: Numerics = "exact",
        *,
        outputs: Keys | None = None,
        parameters: GivenParameters = None,
        **execution: Unpack[Execution],
    ) -> Run:
        inputs, parameters = self._named(inputs), self._by_name(parameters)
        try:
            return self._last.run(inputs, numerics, outputs=outputs, parameters=parameters, **execution)
        except RangeError:
            model = self._bound_again(inputs, parameters, numerics)
        return model.run(inputs, numerics, outputs=outputs, parameters=parameters, **execution)

    def save(self, path: Path, inputs: Inputs = None, parameters: GivenParameters = None) -> None:
        super().save(path, inputs, self._by_name(parameters))


def _like(example: Tensor, values: Tensor) -> Tensor:
    """With the example's device and strides, unless its elements overlap."""
    return example.detach().clone().copy_(values)
