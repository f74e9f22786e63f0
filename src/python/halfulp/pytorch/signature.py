"""An ATen operator at fixed types and numbers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_aggregate

from ..arrays import DTYPES, dtype_name
from ..errors import UnsupportedError
from ..value import Value


@dataclasses.dataclass(frozen=True)
class Type:
    """What is known of a tensor before a run."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def example(self, device: str = "cpu") -> torch.Tensor:
        """Its elements are arbitrary, and take no memory until they are written."""
        return torch.empty(self.shape, dtype=getattr(torch, self.dtype.name), device=device)


class Unknown:
    """A result that only PyTorch's own kernels can read. Whatever uses it is refused."""


def leaves(structure: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    replaced(structure, kind, found.append)
    return found


def replaced(structure: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    return map_aggregate(structure, lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf)


def filled(structure: Any, items: Sequence[Any]) -> Any:
    """With the items, in order, in the places of the types. Any places that are left are `Unknown`."""
    given = iter(items)
    return replaced(structure, Type, lambda _: next(given, Unknown()))


def _described(leaf: Any) -> Any:
    if isinstance(leaf, Unknown):
        raise UnsupportedError("it reads a result that is private to another operator")
    if isinstance(leaf, complex):
        raise UnsupportedError("halfulp has no complex numbers")
    if isinstance(leaf, Value):
        return Type(leaf.dtype, leaf.shape)
    if isinstance(leaf, torch.Tensor):
        if leaf.is_complex() or leaf.layout is not torch.strided:
            raise UnsupportedError(f"halfulp has no {'complex' if leaf.is_complex() else 'sparse'} tensors")
        if all(isinstance(extent, int) for extent in leaf.shape):
            return Type(DTYPES[dtype_name(leaf.dtype)], tuple(leaf.shape))
    elif not isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool):
        return leaf
    raise UnsupportedError("a shape or a number would depend on the values of tensors")


class Signature:
    """Each tensor among the arguments and the results is held as its `Type`."""

    def __init__(self, target: Any, arguments: Any, keywords: Any, result: Any) -> None:
        self.target = target
        self.arguments, self.result = map_aggregate(((tuple(arguments), dict(keywords)), result), _described)
        self.operands: list[Type] = leaves(self.arguments, Type)
        self.results: list[Type] = leaves(self.result, Type)
        # As text, since 1, 1.0 and True are equal, and so are the two zeros.
        self._key = repr((target, self.arguments, self.result))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
