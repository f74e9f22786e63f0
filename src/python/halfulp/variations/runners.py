"""What is studied: anything that takes arrays by name, and gives its tensors in the order of computation."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..arrays import Array, as_numpy, to_arrays
from ..backends import Backend, Job
from ..errors import BackendError, DTypeError, Error, UnsupportedError, require
from ..frameworks import is_instance
from ..model import Inputs, Model
from ..names import INPUT
from ..network import GivenParameters, Network
from ..numerics import Execution, Numerics
from ..testing.arguments import Arguments
from .tokens import Decoded
from .trace import Trace


class NotCausalError(UnsupportedError):
    """The code, or its inputs, cannot be run one token at a time."""


class Runner(abc.ABC):
    #: Those that the user gave.
    inputs: dict[str, Array]

    @abc.abstractmethod
    def run(self, inputs: Mapping[str, Array], after: int = 0) -> Trace:
        """The run comes straight `after` so many others, and sees any state that they left."""

    def batch_axes(self) -> dict[str, int]:
        """Of the inputs that may have one."""
        return dict.fromkeys(self.inputs, 0)

    def is_fixed(self, name: str, axis: int) -> bool:
        """Whether that input is known to take no other extent there."""
        return False

    def decoded(self, steps: int) -> Decoded:
        raise NotCausalError("it needs a torch module that takes a cache")

    def warnings(self) -> list[str]:
        return []


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Runs a model in a backend, or else under halfulp's numerics."""

    backend: Backend | None
    numerics: Numerics
    parameters: GivenParameters
    execution: Execution

    def __call__(self, model: Model, inputs: Mapping[str, Array]) -> Trace:
        tensors: Mapping[str, Any]
        if self.backend is None:
            run = model.run(inputs, self.numerics, parameters=self.parameters, **self.execution)
            network = run.network
            tensors = {name: run[name] for name in run if _is_computed(network, name)}
        else:
            job = Job.of(model, inputs, parameters=self.parameters)
            if not isinstance(given := self.backend(job), Mapping):
                raise DTypeError(f"a backend gives arrays by name, but this gave {type(given).__name__}")
            network, tensors = job.network, {name: _kept(each) for name, each in given.items()}
        numbers, outputs = network.names, frozenset(network.output_names)

        def order(name: str) -> tuple[float, bool, bool, int]:
            """Among the names of one value, that of the innermost module which made it is first."""
            return numbers.get(name, np.inf), name in outputs, name.endswith(INPUT), -name.count(".")

        return Trace({name: tensors[name] for name in sorted(tensors, key=order)}, outputs)


def _is_computed(network: Any, name: str) -> bool:
    return bool(network.node(name).operands) or name in network.output_names


def _kept(result: Any) -> Array:
    """A copy, since a backend may use a result's memory again."""
    return np.array(as_numpy(result))


class ModelRunner(Runner):
    def __init__(self, model: Model | Network, inputs: Inputs, evaluation: Evaluation) -> None:
        self._model = model if isinstance(model, Model) else Model(model)
        self._evaluation = evaluation
        self.inputs = to_arrays(self._model._tensors(inputs))
        self._shapes = {each.name: each.shape for each in self._model.inputs if each.name in self.inputs}
        extents = [each for shape in self._shapes.values() for each in shape]
        self._batch = next((each for each in extents if "batch" in str(each).lower()), None)

    def run(self, inputs: Mapping[str, Array], after: int = 0) -> Trace:
        return self._evaluation(self._model, inputs)

    def batch_axes(self) -> dict[str, int]:
        shapes = self._shapes.items()
        return {name: shape.index(self._batch) if self._batch in shape else 0 for name, shape in shapes}

    def is_fixed(self, name: str, axis: int) -> bool:
        return isinstance(self._shapes[name][axis], int)


class FunctionRunner(Runner):
    """A function of NumPy or JAX arrays. What it returns is all that can be seen of it."""

    def __init__(self, function: Callable[..., Any], inputs: Any) -> None:
        self._function, self._arguments = function, Arguments(inputs)
        self.inputs = {name: as_numpy(each) for name, each in self._arguments.arrays.items()}

    def batch_axes(self) -> dict[str, int]:
        """An array that is an argument by itself is likelier to hold rows than one in a tree of weights."""
        packed = self._arguments.packed({})
        bare = {id(each) for each in (packed.values() if isinstance(packed, Mapping) else packed)}
        arrays = self._arguments.arrays
        return dict.fromkeys(sorted(arrays, key=lambda name: id(arrays[name]) not in bare), 0)

    def _given(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        return {name: self._like(self._arguments.arrays[name], each) for name, each in inputs.items()}

    def _like(self, example: Any, values: Array) -> Any:
        """A copy, which the function may write to."""
        if is_instance(example, "jax", "Array"):
            return require("jax").device_put(
                np.array(values), example.sharding if example.committed else None
            )
        copy = np.empty_like(as_numpy(example), shape=values.shape)
        copy[...] = values
        return copy

    def run(self, inputs: Mapping[str, Array], after: int = 0) -> Trace:
        given = self._given(inputs)
        try:
            results = self._arguments.call(self._function, given)
        except Error:
            raise
        except Exception as error:
            raise BackendError(f"the function failed: {type(error).__name__}: {error}") from error
        tensors = {_output_name(key): _kept(each) for key, each in results.items()}
        if strange := [name for name, each in tensors.items() if each.dtype.kind in "OUS"]:
            raise DTypeError(f"the function's result {strange[0]!r} is no array; return arrays only")
        return Trace(tensors, frozenset(tensors))


def _output_name(key: str) -> str:
    """As those of a torch function."""
    return "output" if not key else f"output_{key}" if key[0].isdigit() else key
