"""Sealed networks, their nodes and their plans."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from . import _core
from .arrays import DTYPES, Array, ArrayLike, is_floating, is_literal, to_array, to_tensor, type_text
from .display import Row, Tabular, counted
from .errors import DTypeError, Error
from .numerics import Execution, Numerics, to_numerics
from .run import Parameters, Run
from .value import Key, Keys, Symbol, to_key, to_keys

if TYPE_CHECKING:
    from .tape import Tape

#: Arrays by name, symbol or value.
Feeds: TypeAlias = Mapping[Any, ArrayLike]
#: A whole set, or arrays that replace some of the initial values.
GivenParameters: TypeAlias = Parameters | Feeds | None
Path: TypeAlias = str | os.PathLike[str]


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
    recipe: "Network | None"
    #: Where it came from: an ONNX node's name and operator, or a module's path and class.
    label: str
    label_kind: str

    def __repr__(self) -> str:
        operands = ", ".join(f"%{number}" for number in self.operands)
        return f"%{self.number} = {self.operation}({operands}): {type_text(self.dtype, self.shape)}"


class Network(Tabular):
    """A sealed tape. Immutable, safe to share, and it pickles."""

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
        """Of the floating-point parameters and inputs."""
        return [
            name for name in self.parameter_names + self.input_names if is_floating(self.node(name).dtype)
        ]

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

    def parameters(self) -> Parameters:
        """The initial values."""
        return Parameters(self._handle.parameters(), self)

    def reopen(self) -> "Tape":
        """A tape that goes on from here. This network, and its runs, plans and symbols, stay as they are."""
        from .tape import Tape

        return Tape._adopt(self._handle.reopen())

    def decompose(self) -> "Network":
        """The same network in primitives, with the same names and `exact` values. Custom gradients stay."""
        return Network(self._handle.decompose())

    def forward(
        self,
        inputs: Feeds | None = None,
        numerics: Numerics = "exact",
        *,
        parameters: GivenParameters = None,
        **execution: Unpack[Execution],
    ) -> Run:
        """A complete run: every value."""
        given, feeds = self._given(parameters), self._pairs(inputs)
        return Run(self._handle.forward(given, feeds, to_numerics(numerics), execution), self, execution)

    #: So that a network serves wherever a model does.
    run = forward

    def interpret(
        self,
        roots: Keys,
        inputs: Feeds | None = None,
        numerics: Numerics = "exact",
        *,
        observed: Keys = (),
        parameters: GivenParameters = None,
        **execution: Unpack[Execution],
    ) -> Run:
        """A sliced run: the roots, the observed values, and all that they are computed from."""
        given, feeds = self._given(parameters), self._pairs(inputs)
        entry = to_keys(roots), to_keys(observed), to_numerics(numerics)
        return Run(self._handle.interpret(given, feeds, *entry, execution), self, execution)

    def plan(
        self,
        roots: Keys | None = None,
        numerics: Numerics = "exact",
        *,
        observed: Keys = (),
        backward: bool = False,
        wrt: Keys = (),
    ) -> "Plan":
        """A schedule for the roots, by default the outputs, that frees each value after its last use.

        With `backward` its runs keep what the rules read, and with `wrt` only what those gradients read.
        """
        keys = to_keys(self.output_names if roots is None else roots)
        return Plan(
            self._handle.plan(keys, to_keys(observed), backward, to_keys(wrt), to_numerics(numerics)), self
        )

    def save(self, path: Path, parameters: GivenParameters = None) -> None:
        """The extension chooses: .halfulp or .onnx."""
        _core.save(os.fsencode(path), self._handle, self._given(parameters))

    def __reduce__(self) -> tuple[Callable[[bytes], "Network"], tuple[bytes]]:
        return _from_bytes, (_core.to_bytes(self._handle),)

    def _node(self, number: int) -> Node:
        fields = _core.node(self._handle, number)
        for name in ("shape", "operands", "passes_cotangent"):
            fields[name] = tuple(fields[name])
        fields["dtype"] = DTYPES[fields["dtype"]]
        fields["value"] = None if fields["value"] is None else to_array(fields["value"])
        fields["recipe"] = None if fields["recipe"] is None else Network(fields["recipe"])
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

    def _given(self, parameters: GivenParameters) -> _core.Parameters | None:
        if parameters is None:
            return None
        whole = parameters if isinstance(parameters, Parameters) else self.parameters().replace(parameters)
        return whole._handle

    def _table(self) -> tuple[str, Iterable[Row]]:
        groups = {"input": self.input_names, "output": self.output_names, "parameter": self.parameter_names}
        weights = sum(math.prod(self.node(name).shape) for name in groups["parameter"])
        heading = f"Network: {counted(_core.node_count(self._handle), 'node')}, {counted(weights, 'weight')}"
        named = itertools.chain.from_iterable(
            ((role, name) for name in names) for role, names in groups.items()
        )
        return heading, (
            (role, name, type_text(self.node(name).dtype, self.node(name).shape)) for role, name in named
        )


def _from_bytes(file: bytes) -> Network:
    return Network(_core.from_bytes(file))


class Plan:
    """A schedule that frees each value after its last use. Stateless, and safe to share."""

    def __init__(self, handle: _core.Plan, network: Network) -> None:
        self._handle = handle
        self.network = network

    @property
    def peak_bytes(self) -> int:
        """The most bytes that computed values hold at once."""
        return self._handle.peak_bytes()

    def run(
        self,
        inputs: Feeds | None = None,
        *,
        parameters: GivenParameters = None,
        **execution: Unpack[Execution],
    ) -> Run:
        network = self.network
        handle = self._handle.run(
            network._handle, network._given(parameters), network._pairs(inputs), execution
        )
        return Run(handle, network, execution)

    def __repr__(self) -> str:
        return f"<Plan of {counted(self._handle.step_count(), 'step')}, peak {self.peak_bytes:,} bytes>"
