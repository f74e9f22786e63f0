"""A module or a function with its example arguments, and the names of what goes in and comes out."""

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...arrays import to_torch
from ...errors import DTypeError, UnsupportedError, UsageError
from ...names import unused
from ...trees import SETTINGS
from ..imported_model import CallForm
from .autocasting import Autocast
from .calls import ModuleCalls, named_state, unwrapped
from .isolation import Snapshot
from .nesting import Nesting


def _by_parameter(function: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, Any]:
    """The positional arguments under the names that the function gives them."""
    try:
        return dict(inspect.signature(function).bind_partial(*arguments).arguments)
    except (TypeError, ValueError):
        # torch's built-in functions have no signature.
        return {"input": tuple(arguments)}


def _as_tensor(leaf: Any) -> Any:
    is_array = isinstance(leaf, np.ndarray) or hasattr(leaf, "__dlpack__")
    return to_torch(leaf) if is_array and not isinstance(leaf, Tensor) else leaf


def _hides_tensors(leaf: Any) -> bool:
    with Snapshot() as snapshot:
        snapshot.keep(leaf)
        return bool(snapshot.tensors) and not isinstance(leaf, Tensor)


@torch.compiler.disable
def _versions(leaves: Sequence[Any]) -> dict[int, int]:
    """By the `id` of each tensor, how often it was written."""
    tensors = (each for each in leaves if isinstance(each, Tensor))
    return {id(each): 0 if each.is_inference() else each._version for each in tensors}


@dataclasses.dataclass(frozen=True)
class _Updated:
    result: Any
    #: The tensors that the call stored in its arguments, or wrote there, and did not return.
    updates: dict[str, Tensor]


class Source:
    #: Whether each layer's first argument gets a name, and a gradient of its own.
    names_inputs = False
    #: Whether a network may use the memory of the weights. It must then not outlive the call that made it.
    lends_weights = False
    #: Whether anyone may ask the network for gradients. If not, the import does not compare them.
    needs_gradients = True

    def __init__(self, function: Any, example_inputs: Any, opens_objects: bool = True) -> None:
        """Unless it `opens_objects`, the tensors that an argument has as attributes are constants."""
        if not callable(function):
            raise DTypeError(
                f"from_torch takes a torch module or a function, but got {type(function).__name__}"
            )
        if example_inputs is None:
            raise UsageError(
                "a torch module needs example inputs: a tensor, a tuple or a dict of keyword arguments"
            )
        if isinstance(example_inputs, Mapping):
            arguments, keywords = (), dict(example_inputs)
        else:
            arguments = (
                tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
            )
            keywords = {}
        is_module = isinstance(function, torch.nn.Module)
        self.function = function
        #: What gives parameters, buffers and submodules their names. A function has none.
        self.module = function if is_module else torch.nn.Module()
        #: As the caller had it. Each call runs under it, and no backward does.
        self.autocast = Autocast.current()
        self._opens_objects = opens_objects
        self._nesting = Nesting((arguments, keywords), opens_objects)
        self.arguments = [
            each.value if each.is_attribute else _as_tensor(each.value) for each in self._nesting.leaves
        ]
        #: The names of the tensors among `arguments`, with their positions.
        self.inputs: dict[str, int] = {}
        self._name_inputs(self._argument_names(arguments, keywords))

    def _argument_names(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[str]:
        function = unwrapped(self.module).forward if self.function is self.module else self.function
        groups = _by_parameter(function, arguments), keywords
        return ["_".join(each.path[1:]) for each in Nesting(groups, self._opens_objects).leaves]

    def _name_inputs(self, names: Sequence[str]) -> None:
        state = [*named_state(self.module, "parameter"), *named_state(self.module, "buffer")]
        taken = {name for name, _ in state}
        own = {id(tensor) for _, tensor in state}
        for position, (name, part) in enumerate(zip(names, self._nesting.leaves, strict=True)):
            # An object such as an optimiser refers to the module's own tensors, which are no inputs.
            if isinstance(self.arguments[position], Tensor) and not (
                part.is_attribute and id(part.value) in own
            ):
                name = unused(name, taken)
                taken.add(name)
                self.inputs[name] = position

    @property
    def form(self) -> CallForm:
        leaves = self._nesting.leaves
        inputs = {leaves[position].path[1:]: name for name, position in self.inputs.items()}
        settings = {
            each.path[1:]: repr(each.value) if isinstance(each.value, SETTINGS) else None
            for each in leaves
            if each.path[1:] not in inputs
        }
        return CallForm(inputs, settings)

    def calling(self, function: Any) -> Self:
        """Another module or function, with the same arguments under the same names."""
        other = copy.copy(self)
        other.function = function
        other.module = function if isinstance(function, torch.nn.Module) else torch.nn.Module()
        return other

    @property
    def examples(self) -> dict[str, Tensor]:
        return {name: self.arguments[position] for name, position in self.inputs.items()}

    def call(self, inputs: Mapping[str, Tensor], calls: ModuleCalls | None = None) -> Any:
        leaves = list(self.arguments)
        for name, position in self.inputs.items():
            leaves[position] = inputs[name]
        return self._call(leaves, calls)

    def _call(self, leaves: list[Any], calls: ModuleCalls | None) -> Any:
        arguments, keywords = self._nesting.rebuilt(leaves)
        watching = calls.watching(self.module, self.names_inputs) if calls else contextlib.nullcontext()
        with watching, self.autocast.applied():
            versions = _versions(leaves)
            result = self.function(*arguments, **keywords)
        return self._with_updates(result, arguments, keywords, versions)

    @torch.compiler.disable
    def _with_updates(self, result: Any, arguments: Any, keywords: Any, versions: Mapping[int, int]) -> Any:
        """What a call stored in an argument is a result too, as when a layer extends a cache."""
        leaves = Nesting((arguments, keywords), self._opens_objects).leaves
        parts = zip(self._argument_names(arguments, keywords), leaves, strict=True)
        held = {
            name: part.value for name, part in parts if part.is_attribute and isinstance(part.value, Tensor)
        }
        returned = {id(each.value) for each in Nesting(result).leaves} if held else set()
        now = _versions(list(held.values()))
        updates = {
            name: each
            for name, each in held.items()
            if id(each) not in returned and now[id(each)] != versions.get(id(each))
        }
        return _Updated(result, updates) if updates else result


def named_outputs(result: Any) -> dict[str, Tensor]:
    """By their keys or fields, else "output", or "output_0", "output_1" and so on."""
    result, updates = (result.result, result.updates) if isinstance(result, _Updated) else (result, {})
    outputs: dict[str, Tensor] = {}
    for keys, leaf, is_attribute in Nesting(result).leaves:
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        if isinstance(leaf, Tensor):
            outputs[unused(name, outputs)] = leaf
        elif isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool):
            raise UnsupportedError(f"the result {name!r} is a number read from a tensor; return the tensor")
        elif not is_attribute and _hides_tensors(leaf):
            raise UnsupportedError(
                f"the result {name!r} is a {type(leaf).__name__} that holds tensors; "
                "return them in a tuple or a dict, or leave it out"
            )
    for name, tensor in updates.items():
        outputs[unused(name, outputs)] = tensor
    return outputs


def held_outputs(result: Any) -> list[Tensor]:
    """Those that are in an object, such as a cache."""
    if isinstance(result, _Updated):
        return [*held_outputs(result.result), *result.updates.values()]
    return [each.value for each in Nesting(result).held]
