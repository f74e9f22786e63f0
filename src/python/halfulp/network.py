"""Tapes and networks, each of which makes the other, and plans."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias, Unpack

from . import _core
from .arrays import ArrayLike, DTypeLike, dtype_name, to_tensor, type_text
from .display import Row, Tabular, counted
from .errors import ShapeError, UsageError
from .files import Path as Path
from .files import load_tensors, require_whole
from .graph import Feeds, Graph
from .numerics import Execution, Kinks, Numerics, to_conventions, to_numerics
from .run import Adjoints, Parameters, Run
from .value import Key, Keys, Value, to_key, to_keys

#: A whole set; or arrays that replace some of the initial values, or a file or a folder of them.
GivenParameters: TypeAlias = Parameters | Feeds | Path | None


def opened(parameters: GivenParameters) -> Parameters | Feeds | None:
    """With a file's arrays, which stay in it, in the place of its path."""
    if parameters is None or not isinstance(parameters, str | os.PathLike):
        return parameters
    arrays = load_tensors(parameters, mapped=True)
    require_whole(arrays)
    return arrays


class Network(Graph, Tabular):
    """A sealed tape. Immutable, safe to share, and it pickles."""

    def parameters(self) -> Parameters:
        """The initial values."""
        return Parameters(self._handle.parameters(), self)

    def reopen(self) -> "Tape":
        """A tape that goes on from here. This network, and its runs, plans and symbols, stay as they are."""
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

    def _given(self, parameters: GivenParameters) -> _core.Parameters | None:
        parameters = opened(parameters)
        if parameters is None:
            return None
        if isinstance(parameters, Parameters) and not parameters._by_name:
            return parameters._handle
        return self.parameters().replace(parameters)._handle

    def _table(self) -> tuple[str, Iterable[Row]]:
        groups = {"input": self.input_names, "output": self.output_names, "parameter": self.parameter_names}
        weights = sum(math.prod(self.node(name).shape) for name in groups["parameter"])
        heading = f"Network: {counted(_core.node_count(self._handle), 'node')}, {counted(weights, 'weight')}"
        nodes = ((role, name, self.node(name)) for role, names in groups.items() for name in names)
        return heading, ((role, name, type_text(node.dtype, node.shape)) for role, name, node in nodes)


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


class Tape:
    """Records a network. It only appends. For one thread at a time.

    `kinks` says whose gradients to give where no derivative exists. With `zero_annihilates`, a zero
    cotangent times an infinite or NaN slope is zero, so that an unselected branch cannot leak a NaN.
    """

    def __init__(self, *, kinks: Kinks = "pytorch", zero_annihilates: bool = False) -> None:
        self._handle = _core.Tape(to_conventions(kinks, zero_annihilates))

    @classmethod
    def _adopt(cls, handle: _core.Tape) -> Self:
        tape = cls.__new__(cls)
        tape._handle = handle
        return tape

    def constant(self, data: ArrayLike, dtype: DTypeLike = None) -> Value:
        return Value(self._handle.constant(to_tensor(data, dtype)))

    def parameter(self, name: str, initial: ArrayLike, dtype: DTypeLike = None) -> Value:
        return Value(self._handle.parameter(name, to_tensor(initial, dtype)))

    def input(
        self,
        name: str,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = None,
        *,
        default: ArrayLike = None,
    ) -> Value:
        """Of a shape and a dtype (f32 if none is given), or of those of its `default`."""
        if default is not None:
            tensor = to_tensor(default, dtype)
            if shape is not None and list(shape) != tensor.shape:
                raise ShapeError(
                    f"input {name!r} has shape {list(shape)}, but its default has {tensor.shape}"
                )
            return Value(self._handle.input_with_default(name, tensor))
        if not isinstance(shape, list | tuple):
            raise UsageError(f"input {name!r} needs a shape, as a tuple of integers, or default=ARRAY")
        return Value(self._handle.input(name, shape, "f32" if dtype is None else dtype_name(dtype)))

    def name(self, value: Key, name: str) -> Value:
        """Gives the value one more name. No two values share one."""
        self._handle.name(to_key(value), name)
        return self[name]

    def output(self, value: Key, name: str) -> Value:
        """Names the value, and lists it among the results."""
        self._handle.output(to_key(value), name)
        return self[name]

    def __getitem__(self, key: Key) -> Value:
        """The value of a name or a symbol, such as one recorded before a reopening."""
        return Value(self._handle.value(to_key(key)))

    def __contains__(self, name: str) -> bool:
        return self._handle.has_name(name)

    @contextlib.contextmanager
    def label(self, name: str, kind: str = "") -> Iterator[None]:
        """The nodes recorded in this scope carry the label, and errors about them name it."""
        with contextlib.closing(self._handle.label(name, kind)):
            yield

    @contextlib.contextmanager
    def no_grad(self) -> Iterator[None]:
        """The nodes recorded in this scope pass no cotangent to their operands."""
        with contextlib.closing(self._handle.no_grad()):
            yield

    def differentiate(self, target: Key, wrt: Keys) -> Adjoints:
        """Records the gradients of a rank-0 target. Replaying them gives the bits of `Run.backward`."""
        return Adjoints(self._handle.differentiate(to_key(target), to_keys(wrt)), self._handle)

    def vjp(self, target: Key, seed: Key, wrt: Keys) -> Adjoints:
        """The same for a target of any shape, from a `seed` of that shape."""
        return Adjoints(self._handle.vjp(to_key(target), to_key(seed), to_keys(wrt)), self._handle)

    def jvp(self, outputs: Keys, wrt: Keys, tangents: Keys) -> list[Value]:
        """The change of each output when each of `wrt` changes by its tangent."""
        return [
            Value(handle) for handle in self._handle.jvp(to_keys(outputs), to_keys(wrt), to_keys(tangents))
        ]

    def hvp(self, target: Key, wrt: Keys, vectors: Keys) -> Adjoints:
        """The Hessian of a rank-0 target times `vectors`, one for each of `wrt`."""
        return Adjoints(self._handle.hvp(to_key(target), to_keys(wrt), to_keys(vectors)), self._handle)

    def jacobian(self, output: Key, wrt: Key) -> Value:
        """Of shape [output's extents..., wrt's extents...]."""
        return Value(self._handle.jacobian(to_key(output), to_key(wrt)))

    def hessian(self, target: Key, wrt: Key) -> Value:
        return Value(self._handle.hessian(to_key(target), to_key(wrt)))

    def seal(self) -> Network:
        """Ends the recording. The values still name their nodes in the network and its runs."""
        return Network(self._handle.seal())

    def __repr__(self) -> str:
        try:
            return f"<Tape of {self._handle.size()} nodes>"
        except UsageError:
            return "<Tape, sealed>"
