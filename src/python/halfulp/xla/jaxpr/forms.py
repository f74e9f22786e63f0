"""How a function is called: the names of its arguments' leaves, and what in them is fixed.

A model's pickle holds a form, and may be opened where there is no JAX. So it imports JAX only to use it.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...errors import UsageError, accepts, require
from ...names import unused
from ...trees import SETTINGS
from ...value import Symbol, Value

#: The positional arguments, and the keywords.
Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def is_array(leaf: Any) -> bool:
    jax = require("jax")
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.number | np.bool_) or hasattr(
        leaf, "__dlpack__"
    )


def flattened(tree: Any) -> tuple[list[tuple[list[str], Any]], Any]:
    """Its leaves with their paths, and its structure."""
    trees = require("jax").tree_util
    pairs, structure = trees.tree_flatten_with_path(tree)
    return [([trees.keystr((key,), simple=True) for key in path], leaf) for path, leaf in pairs], structure


def _readings(inputs: Any) -> Iterator[Arguments]:
    """A tuple, a list or a dict holds the arguments, or is the only one."""
    if type(inputs) in (tuple, list):
        yield tuple(inputs), {}
    if type(inputs) is dict and all(isinstance(key, str) for key in inputs):
        yield (), inputs
    yield (inputs,), {}
    if isinstance(inputs, tuple | list):
        yield tuple(inputs), {}
    if isinstance(inputs, Mapping) and all(isinstance(key, str) for key in inputs):
        yield (), dict(inputs)


def arguments_for(function: Callable[..., Any], inputs: Any) -> Arguments:
    """The first reading that fits the function."""
    readings = list(_readings(inputs))
    try:
        return next((each for each in readings if accepts(function, *each[0], **each[1])), readings[0])
    # It has no signature.
    except ValueError:
        return readings[0]


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """For `count` arguments at least."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "input")
    return [*names, *(f"{rest}_{at}" for at in range(count - len(names)))]


def named_leaves(arguments: Arguments, positional: Sequence[str]) -> dict[str, Any]:
    """In the order of JAX's flattening."""
    leaves: dict[str, Any] = {}
    for (group, first, *rest), leaf in flattened(arguments)[0]:
        leaves[unused(".".join([positional[int(first)] if group == "0" else first, *rest]), leaves)] = leaf
    return leaves


def _static_fields(structure: Any) -> Iterator[Any]:
    node = structure.node_data()
    if node is not None and not issubclass(node[0], tuple | list | Mapping):
        yield node[1]
    for child in structure.children():
        yield from _static_fields(child)


def _fields_of(arguments: Arguments, positional: Sequence[str]) -> dict[str, list[Any]]:
    named = dict(zip(positional, arguments[0], strict=False)) | dict(arguments[1])
    return {name: list(_static_fields(flattened(each)[1])) for name, each in named.items()}


def _is_same(given: Any, fixed: Any) -> bool:
    try:
        return given is fixed or bool(given == fixed)
    # It holds arrays.
    except ValueError:
        return False


@dataclasses.dataclass(frozen=True)
class Form:
    positional: Sequence[str]
    inputs: Sequence[str]
    #: The other leaves. Those in `uncompared` were left out of a pickle.
    settings: Mapping[str, Any]
    #: What the nodes of each argument hold beside their leaves, such as a module's flags.
    fields: Mapping[str, list[Any]]
    uncompared: Sequence[str] = ()

    @classmethod
    def of(cls, arguments: Arguments, positional: Sequence[str], inputs: Sequence[str]) -> Self:
        leaves = named_leaves(arguments, positional)
        settings = {name: leaves[name] for name in leaves.keys() - inputs}
        return cls(positional, inputs, settings, _fields_of(arguments, positional))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = {name: each for name, each in self.settings.items() if isinstance(each, SETTINGS)}
        return Form, (
            self.positional,
            self.inputs,
            plain,
            {},
            [*self.uncompared, *self.settings.keys() - plain],
        )

    def arrays_in(self, inputs: Any) -> dict[str, Any] | None:
        """By name, if `inputs` are of this form."""
        if inputs is None or isinstance(inputs, str | os.PathLike):
            return None
        for arguments in _readings(inputs):
            if len(arguments[0]) > len(self.positional) or (arguments[0] and _has_keys_of_a_tape(inputs)):
                continue
            leaves = named_leaves(arguments, self.positional)
            if {*self.inputs} <= leaves.keys() <= {*self.inputs, *self.settings, *self.uncompared}:
                self._require_fixed(leaves, _fields_of(arguments, self.positional))
                return {name: leaves[name] for name in self.inputs}
        return None

    def _require_fixed(self, leaves: Mapping[str, Any], fields: Mapping[str, list[Any]]) -> None:
        for name, fixed in self.settings.items():
            if name in leaves and not _is_same(leaves[name], fixed):
                raise UsageError(
                    f"{name} is {leaves[name]!r}, but the model was imported for {fixed!r}; call from_jax "
                    "with these inputs, or give it that one as an array"
                )
        for name, given in fields.items():
            if given and name in self.fields and not _is_same(given, self.fields[name]):
                raise UsageError(
                    f"{name} has other static fields than its example; call from_jax with these inputs"
                )


def _has_keys_of_a_tape(inputs: Any) -> bool:
    """JAX would sort them."""
    return isinstance(inputs, Mapping) and any(isinstance(key, Value | Symbol) for key in inputs)
