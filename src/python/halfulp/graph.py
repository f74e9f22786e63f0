"""The nodes and names of a network, for code that inspects it and for the results that are read by them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _core
from .arrays import (
    DTYPES,
    Array,
    ArrayLike,
    is_floating,
    is_literal,
    is_storage_only,
    to_array,
    to_tensor,
    type_text,
)
from .errors import DTypeError, Error
from .value import Key, Symbol, to_key

#: Arrays by name, symbol or value.
Feeds: TypeAlias = Mapping[Any, ArrayLike]


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One node of a network, for code that inspects it."""

    #: Its place in `Network.nodes`.
    number: int
    symbol: Symbol
    #: Its first name, or "".
    name: str
    #: "constant", "parameter", "input", or the name of a primitive or a composite.
    operation: str
    attributes: Mapping[str, Any]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    #: The numbers of earlier nodes.
    operands: tuple[int, ...]
    #: For each operand.
    passes_cotangent: tuple[bool, ...]
    #: A constant's value, a parameter's initial value or an input's default.
    value: Array | None
    #: A composite's sub-network in f64. Its inputs are the operands, and its one output is the result.
    recipe: "Graph | None"
    #: Where it came from: an ONNX node's name and operator, or a module's path and class.
    label: str
    label_kind: str

    def __repr__(self) -> str:
        operands = ", ".join(f"%{number}" for number in self.operands)
        return f"%{self.number} = {self.operation}({operands}): {type_text(self.dtype, self.shape)}"


class Graph:
    """The base class of `Network`: all of it that computes nothing."""

    def __init__(self, handle: _core.Network) -> None:
        self._handle = handle

    @property
    def input_names(self) -> list[str]:
        return _core.input_names(self._handle)

    @property
    def output_names(self) -> list[str]:
        return _core.output_names(self._handle)

    @property
    def parameter_names(self) -> list[str]:
        return _core.parameter_names(self._handle)

    @property
    def differentiable_names(self) -> list[str]:
        """Of the parameters, and the floating-point inputs that can hold a gradient."""
        dtypes = {name: self.node(name).dtype for name in self.parameter_names + self.input_names}
        return [name for name, dtype in dtypes.items() if is_floating(dtype) and not is_storage_only(dtype)]

    @property
    def names(self) -> dict[str, int]:
        """Each name with its node's number, in recording order. A node may have several."""
        return dict(sorted(_core.names(self._handle).items(), key=lambda entry: entry[1]))

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        """In recording order."""
        return tuple(map(self._node, range(_core.node_count(self._handle))))

    def node(self, key: Key) -> Node:
        return self._node(_core.node_number(self._handle, to_key(key)))

    def is_builtin(self, node: Node) -> bool:
        """Whether it is the library's operation of that name. A user's recipe may have any name."""
        return _core.is_builtin(self._handle, node.number)

    def symbol(self, key: Key) -> Symbol:
        return self._handle.symbol(to_key(key))

    __getitem__ = symbol

    def __contains__(self, key: Key) -> bool:
        try:
            _core.node_number(self._handle, to_key(key))
        except Error:
            return False
        return True

    def _node(self, number: int) -> Node:
        fields = _core.node(self._handle, number)
        for name in ("shape", "operands", "passes_cotangent"):
            fields[name] = tuple(fields[name])
        fields["dtype"] = DTYPES[fields["dtype"]]
        fields["value"] = None if fields["value"] is None else to_array(fields["value"])
        fields["recipe"] = None if fields["recipe"] is None else type(self)(fields["recipe"])
        return Node(number=number, name=_core.first_name(self._handle, number), **fields)

    def _pairs(self, arrays: Feeds | None) -> list[tuple[str | Symbol, _core.Tensor]]:
        if arrays is None:
            return []
        if type(arrays) is not dict and not isinstance(arrays, Mapping):
            raise DTypeError(f"expected a dict from names to arrays, but got {type(arrays).__name__}")
        return [
            (to_key(key), to_tensor(array, self.node(key).dtype if is_literal(array) else None))
            for key, array in arrays.items()
        ]
