"""Pairs the names of a capture with those of a network, where the two modules' trees differ."""

import collections
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from .. import _core
from ..arrays import ArrayLike
from ..backends.job import GRADIENT
from ..names import COMPILED, INPUT, call_of, path_of
from ..network import Network

if TYPE_CHECKING:
    from .importing import Imported

#: The names of a module's submodules and weights, each with its own.
_Tree: TypeAlias = dict[str, "_Tree"]


def _value_of(name: str) -> str:
    return name.removeprefix(COMPILED).removeprefix(GRADIENT)


def _tree(names: Iterable[str]) -> _Tree:
    root: _Tree = {}
    for name in names:
        branch = root
        for step in path_of(_value_of(name)).split("."):
            branch = branch.setdefault(step, {})
    return root


def _beside(child: str, theirs: _Tree, ours: _Tree) -> _Tree:
    """What of ours they have nowhere but perhaps in that child."""
    return {name: each for name, each in ours.items() if name == child or name not in theirs}


def _wrapped(theirs: _Tree, ours: _Tree) -> str | None:
    """Their one child that is more like our module than like any child of ours of its name."""

    def is_inner(name: str) -> bool:
        child, rest = theirs[name], _beside(name, theirs, ours)
        if name in ours:
            return len(child.keys() & rest) > len(child.keys() & ours[name])
        return bool(child.keys() & rest or _wrapped(child, rest))

    inner = list(filter(is_inner, theirs))
    return inner[0] if len(inner) == 1 else None


def _paths(theirs: _Tree, ours: _Tree, their_path: str, our_path: str) -> Iterable[tuple[str, str]]:
    """From theirs to ours, each with a dot at its end."""
    yield their_path, our_path
    inner = _wrapped(theirs, ours)
    for name, child in theirs.items():
        if name == inner:
            yield from _paths(child, _beside(name, theirs, ours), f"{their_path}{name}.", our_path)
        elif name in ours:
            yield from _paths(child, ours[name], f"{their_path}{name}.", f"{our_path}{name}.")


def through_wrappers(names: Iterable[str], network: Network) -> dict[str, str]:
    """The network's name for each: mlp.up for mlp.inner.up. What a wrapper wraps, mlp.inner, is left out."""
    names = list(names)
    paths = dict(_paths(_tree(names), _tree(network.names), "", ""))
    renamed = {}
    for name in names:
        path = path_of(_value_of(name))
        ours = paths.get(f"{path}.", f"{path}.")
        if ours != paths.get(path[: path.rfind(".") + 1]):
            prefix = name.removesuffix(_value_of(name))
            renamed[name] = prefix + ours.removesuffix(".") + name.removeprefix(prefix + path)
    return renamed


def with_layers(names: Iterable[str], network: Network) -> dict[str, str]:
    """The network's name for each. Only the network knows which layer stored a tensor in a cache."""
    stored = {name.partition(":")[2]: name for name in network.output_names if ":" in name}
    # An output that has the name of an input ends in an underscore.
    stored = {key + "_" * (key in network): name for key, name in stored.items()}
    return {
        name: name.removesuffix(_value_of(name)) + stored.get(_value_of(name), _value_of(name))
        for name in names
    }


def with_unit_axes(tensors: Mapping[str, ArrayLike], network: Network) -> dict[str, ArrayLike]:
    """In the network's shapes, where they differ by unit axes alone. `unmatched` would set those aside."""
    shaped = dict(tensors)
    for name, each in tensors.items():
        if isinstance(name, str) and _value_of(name) in network and hasattr(each, "reshape"):
            shape = network.node(_value_of(name)).shape
            if tuple(each.shape) != shape and _core.differ_by_unit_axes(tuple(each.shape), shape):
                shaped[name] = each.reshape(shape)
    return shaped


def _calls(names: Iterable[str]) -> dict[str, set[str]]:
    calls = collections.defaultdict(set)
    for name in names:
        calls[path_of(name)].add(call_of(name))
    return calls


def unmatched(tensors: Mapping[str, ArrayLike], imported: "Imported | None", network: Network) -> list[str]:
    """The values between layers that mean something else in the network, and are to stay unchecked.

    Their readers are then judged from further back, so no fault is lost with them.
    """
    own = {*network.input_names, *network.output_names, *network.parameter_names}
    ours = _calls(network.names.keys() - own)
    theirs = _calls(name for name in tensors if name == _value_of(name))

    def is_kept(name: str) -> bool:
        value = _value_of(name)
        path = path_of(value)
        if value in own or path not in ours:
            return not value.endswith(INPUT)
        # Calls are matched by their count, and a result that one side lacks may be None there.
        if theirs.get(path, ours[path]) != ours[path] or value not in network:
            return False
        is_shared = imported and value in imported.module_results and value not in imported.module_gradients
        return tuple(tensors[name].shape) == network.node(value).shape and not (name != value and is_shared)

    return [name for name in tensors if not is_kept(name)]
