"""Parameters on their way through training, and their checkpoints."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Unpack

from .. import _core, pickling
from ..arrays import ArrayLike, to_tensors
from ..display import Row, Tabular, counted
from ..files import Path
from ..graph import Feeds, Graph
from ..numerics import Execution
from ..run import Parameters
from .arguments import Trainable, require_mapping, to_gradients, to_parameters, to_trainable, types_of
from .optimizers import Optimizer, to_optimizer


class Training(Tabular):
    """Parameters, with what an optimiser remembers. Immutable, safe to share, and it pickles."""

    def __init__(self, initial: Trainable) -> None:
        """Of all the parameters of a model or a network, or of those in a dict."""
        tensors, network = to_trainable(initial)
        self._start(_core.TrainingState(tensors, {}, 0), tensors, network)

    def _start(self, state: _core.TrainingState, order: Iterable[str], network: Graph | None) -> "Training":
        tensors = state.parameters
        self._state = state
        self._tensors = {name: tensors[name] for name in order}
        self._network = network
        return self

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return Parameters._named(self._tensors, self._network)

    def parameters(self) -> Parameters:
        """They go by name, so any network or model with these names takes them as its `parameters`."""
        return self._parameters

    @property
    def steps(self) -> int:
        return self._state.steps

    def step(self, optimizer: Optimizer, gradients: Feeds, **execution: Unpack[Execution]) -> "Training":
        """The next training. It runs in f64, and rounds each parameter and moment once."""
        chosen = to_optimizer(optimizer)
        tensors = to_gradients(gradients, types_of(self._tensors), self._network)
        state = self._state.stepped(chosen, tensors, execution)
        return Training.__new__(Training)._start(state, self._tensors, self._network)

    def save(self, path: Path) -> None:
        """A checkpoint in safetensors, written whole or not at all."""
        self._state.save(os.fsencode(path))

    @staticmethod
    def load(path: Path, like: Trainable) -> "Training":
        """Goes on from a checkpoint. `like` is what the training was started from."""
        parameters = to_parameters(like)
        tensors, network = to_trainable(parameters)
        state = _core.load_checkpoint(os.fsencode(path), parameters.network._handle)
        return Training.__new__(Training)._start(state, tensors, network)

    def __reduce__(self) -> tuple[Callable[[bytes], "Training"], tuple[bytes]]:
        groups = {"parameters": self._tensors, "moments": self._state.moments}
        return _training_from, (pickling.write_tensors("Training", {"steps": self.steps}, **groups),)

    def _table(self) -> tuple[str, Iterable[Row]]:
        heading = f"Training: {counted(self.steps, 'step')}, {counted(len(self._tensors), 'tensor')}"
        return heading, ((name, repr(tensor)) for name, tensor in self._tensors.items())


# Stored pickles name this function.
def _training_from(content: bytes) -> Training:
    header, groups = pickling.read_tensors("Training", content)
    state = _core.TrainingState(groups["parameters"], groups["moments"], header["steps"])
    return Training.__new__(Training)._start(state, groups["parameters"], None)


def digest(parameters: Mapping[str, ArrayLike]) -> str:
    """The SHA-256 of the names, types and bits, as in C++."""
    require_mapping(parameters, "parameters() or a dict of arrays")
    return _core.digest(to_tensors(parameters))
