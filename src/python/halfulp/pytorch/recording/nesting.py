"""The leaves of nested arguments and results, and copies of the nesting around other leaves.

Beside PyTorch's pytrees it opens any mapping or plain object that holds tensors, such as a tokenizer's batch
or a cache of keys and values.
"""

import copy
import sys
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

#: How many objects deep to look: a pair of caches, a cache, its layer, and that layer's quantised keys.
DEEPEST_OBJECT = 4

#: Makes a part anew from the next leaves. The dict has the objects that were made so far, by their originals.
_Builder: TypeAlias = Callable[[Iterator[Any], dict[int, Any]], Any]


class Part(NamedTuple):
    #: Its keys, fields and positions, from the outermost.
    path: tuple[str, ...]
    value: Any
    #: Whether an object holds it, and not only containers.
    is_attribute: bool


def holds_state(held: Any) -> bool:
    """Loggers, queues and files belong to the whole program."""
    is_standard = type(held).__module__.partition(".")[0] in sys.stdlib_module_names
    return isinstance(held, types.SimpleNamespace) or not (is_standard or isinstance(held, type))


def _attributes(held: Any) -> dict[str, Any] | None:
    """Of an object that consists of nothing else, and that is data: a module or a function is code."""
    kind: Any = type(held)
    is_plain = kind.__new__ in (object.__new__, types.SimpleNamespace.__new__)
    if not is_plain or isinstance(held, torch.nn.Module) or not holds_state(held):
        return None
    state: Any = object.__getstate__(held)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _key_text(key: Any) -> str:
    return str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))


class Nesting:
    def __init__(self, structure: Any, opens_objects: bool = True) -> None:
        self._deepest = DEEPEST_OBJECT if opens_objects else 0
        self.leaves: list[Part] = []
        #: By `id`. An object that is met again is the same object in a copy too.
        self._opened: dict[int, Any] = {}
        self._build = self._tree(structure, (), 0)

    @property
    def held(self) -> list[Part]:
        """The tensors that are in objects."""
        return [each for each in self.leaves if each.is_attribute and isinstance(each.value, Tensor)]

    @torch.compiler.disable
    def rebuilt(self, leaves: Sequence[Any]) -> Any:
        """Each object that holds tensors is a new one, so code may change it."""
        return self._build(iter(leaves), {})

    def _tree(self, tree: Any, path: tuple[str, ...], depth: int) -> _Builder:
        found, shape = pytree.tree_flatten_with_path(tree)
        parts = [self._part(each, (*path, *map(_key_text, keys)), depth) for keys, each in found]
        return lambda leaves, made: shape.unflatten([part(leaves, made) for part in parts])

    def _part(self, held: Any, path: tuple[str, ...], depth: int) -> _Builder:
        if id(held) in self._opened:
            return lambda _, made: made[id(held)]
        counts = len(self.leaves), len(self._opened)
        builder = self._object(held, path, depth)
        if builder and any(isinstance(each.value, Tensor) for each in self.leaves[counts[0] :]):
            return builder
        del self.leaves[counts[0] :]
        while len(self._opened) > counts[1]:
            self._opened.popitem()
        self.leaves.append(Part(path, held, depth > 0))
        return lambda leaves, _: next(leaves)

    def _object(self, held: Any, path: tuple[str, ...], depth: int) -> _Builder | None:
        is_mapping = isinstance(held, Mapping)
        members = held if is_mapping else _attributes(held) if depth < self._deepest else None
        if members is None:
            return None
        self._opened[id(held)] = held
        inner = depth if is_mapping else depth + 1
        parts = {key: self._tree(each, (*path, str(key)), inner) for key, each in members.items()}

        def build(leaves: Iterator[Any], made: dict[int, Any]) -> Any:
            if is_mapping:
                new: Any = copy.copy(held) if isinstance(held, MutableMapping) else {}
            else:
                kind: Any = type(held)
                new = kind.__new__(kind)
            made[id(held)] = new
            for key, part in parts.items():
                if is_mapping:
                    new[key] = part(leaves, made)
                else:
                    # A frozen dataclass refuses `setattr`.
                    object.__setattr__(new, key, part(leaves, made))
            return new

        return build
