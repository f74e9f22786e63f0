"""Nested arguments, for a model whose inputs are their leaves, as those of a program from JAX are."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .arrays import ArrayLike
from .errors import UsageError

#: The arguments that are no arrays, and whose values a model remembers.
SETTINGS = bool | int | float | str | None


def is_tree(given: Any) -> bool:
    """A list of numbers is an array."""
    if isinstance(given, list | tuple):
        return bool(given) and (is_tree(given[0]) or getattr(given[0], "ndim", 0) > 0)
    return type(given) is dict or (not hasattr(given, "shape") and isinstance(given, Mapping))


def _leaves(path: str, given: Any) -> Iterator[tuple[str, ArrayLike]]:
    """In JAX's order."""
    if not is_tree(given):
        yield from [] if given is None else [(path, given)]
        return
    keys = sorted(given) if isinstance(given, Mapping) else range(len(given))
    for key, name in zip(keys, getattr(given, "_fields", keys), strict=True):
        yield from _leaves(f"{path}.{name}", given[key])


def by_name(given: Mapping[str, Any], names: Sequence[str]) -> dict[str, ArrayLike]:
    """{"params": {"w": w}} gives the input params.w."""
    flat: dict[str, ArrayLike] = {}
    for key, each in given.items():
        flat.update([(key, each)] if key in names else _leaves(key, each))
    return flat


def by_position(given: Sequence[Any], names: Sequence[str]) -> dict[str, ArrayLike] | None:
    """None if they are no trees of the inputs, but may be lists of rows."""
    # A module without locations has only the order.
    leaves = [leaf for each in given for _, leaf in _leaves("", each)]
    if list(names) == [f"arg{at}" for at in range(len(leaves))]:
        return dict(zip(names, leaves, strict=True))
    roots = list(dict.fromkeys(name.partition(".")[0] for name in names))
    named = by_name(dict(zip(roots, given, strict=False)), names)
    if len(roots) == len(given) and all(name in named and not is_tree(named[name]) for name in names):
        return {name: named[name] for name in names}
    if any(isinstance(each, Mapping) for each in given):
        raise UsageError(f"the leaves of these arguments are not the model's inputs, which are {list(names)}")
    return None
