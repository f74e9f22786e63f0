"""The arguments of a kernel, and the arrays among them."""

import collections
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import UsageError
from ..frameworks import is_instance


def _opened(nested: Any) -> tuple[list[tuple[str, Any]], Any] | None:
    """The children and the structure of a class that is registered with JAX, such as a module of Equinox."""
    jax = sys.modules.get("jax")
    if jax is None or nested is None or isinstance(nested, dict | tuple | list):
        return None
    pairs, structure = jax.tree_util.tree_flatten_with_path(nested, lambda each: each is not nested)
    if structure.node_data() is None:
        return None
    return [(jax.tree_util.keystr(path, simple=True), each) for path, each in pairs], structure


def _mapped(function: Callable[[str, Any], Any], nested: Any, name: str = "") -> Any:
    """With each leaf replaced. Its name is made of its keys, fields and positions."""

    def part(key: object, each: Any) -> Any:
        return _mapped(function, each, f"{name}_{key}" if name else str(key))

    if (opened := _opened(nested)) is not None:
        return opened[1].unflatten(part(*each) for each in opened[0])
    if isinstance(nested, Mapping):
        return {key: part(key, each) for key, each in nested.items()}
    if isinstance(nested, tuple) and hasattr(nested, "_fields"):
        return type(nested)(*map(part, nested._fields, nested))
    if isinstance(nested, tuple | list):
        return (list if isinstance(nested, list) else tuple)(part(*each) for each in enumerate(nested))
    return function(name, nested)


def _leaves(nested: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    _mapped(leaves.setdefault, nested)
    return {name: leaf for name, leaf in leaves.items() if leaf is not None}


class Arguments:
    """The arguments of a call, of which some are arrays or hold them."""

    def __init__(self, inputs: Any) -> None:
        self._by_keyword = isinstance(inputs, Mapping)
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        self._given: dict[str, Any] = (
            dict(inputs) if self._by_keyword else {f"input_{at}": each for at, each in enumerate(listed)}
        )
        self.arrays = {
            name: each for name, each in _leaves(self._given).items() if hasattr(each, "__dlpack__")
        }
        if not self.arrays:
            raise UsageError("the inputs hold no array; give NumPy, torch or JAX arrays")

    def packed(self, arrays: Mapping[str, Any]) -> Any:
        merged = {
            key: _mapped(arrays.get, each, key) if _leaves({key: each}).keys() & arrays else each
            for key, each in self._given.items()
        }
        return merged if self._by_keyword else tuple(merged.values())

    def call(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
        packed = self.packed(arrays)
        return _leaves(function(**packed) if self._by_keyword else function(*packed))

    def invoke(self, function: Callable[..., Any], /, **arrays: Any) -> Mapping[str, Any]:
        """As `call`, for JAX, which would sort a plain dict."""
        return collections.OrderedDict(self.call(function, arrays))

    def replacing(self, arrays: Mapping[str, Any]) -> "Arguments":
        return Arguments(self.packed(arrays))

    @property
    def whole_numbers(self) -> set[int]:
        """Those among the arguments that are no arrays."""
        return {each for each in _leaves(self._given).values() if isinstance(each, int)}

    def are_of(self, package: str, kind: str) -> bool:
        return any(is_instance(each, package, kind) for each in self.arrays.values())
