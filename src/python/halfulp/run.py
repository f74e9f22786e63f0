"""What a computation gives: runs, gradients and parameters. All are immutable, and safe to share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, NoReturn, Unpack

from . import _core, pickling
from .arrays import Array, ArrayLike, is_literal, to_array, to_tensor
from .display import Row, Tabular, counted, glimpse
from .errors import DTypeError, Error, SymbolError, expect
from .graph import Graph
from .numerics import Execution, to_conventions
from .value import Key, Keys, Symbol, Value, to_key, to_keys

Provenance = Literal["complete", "sliced", "observed", "training"]


class Enclosure(NamedTuple):
    """Under `ideal`: the elements whose rounding was not decided, and f64 bounds on their real values."""

    uncertified: Array
    lower: Array
    upper: Array


def _enclosure(tensors: tuple[_core.Tensor, ...] | None) -> Enclosure | None:
    return None if tensors is None else Enclosure(*map(to_array, tensors))


class Adjoints:
    """Recorded gradients, in the order of `wrt`: ordinary values, which can be differentiated again."""

    def __init__(self, handle: _core.Adjoints, tape: _core.Tape) -> None:
        self._handle = handle
        self._tape = tape
        self._gradients = [Value(gradient) for gradient in handle.gradients()]
        self._by_symbol = dict(zip(handle.wrt(), self._gradients, strict=True))

    def __getitem__(self, wrt: Key) -> Value:
        key = to_key(wrt)
        symbol = self._tape.value(key).symbol if isinstance(key, str) else key
        if symbol not in self._by_symbol:
            raise SymbolError(f"the gradient by {wrt!r} was not recorded; add it to wrt")
        return self._by_symbol[symbol]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._gradients)

    def __len__(self) -> int:
        return len(self._gradients)

    def __repr__(self) -> str:
        return f"Adjoints({self._gradients})"


class _Arrays(Tabular, Mapping[str, Array]):
    """Arrays of one network. It iterates over names, and is also read by symbol or by value."""

    network: Graph

    def _names(self) -> list[str]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, key: Any) -> bool:
        try:
            self[key]
        except Error:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def _table(self) -> tuple[str, Iterable[Row]]:
        return f"{type(self).__name__}: {counted(len(self), 'tensor')}", self._rows(self)

    def _rows(self, names: Iterable[str]) -> Iterable[Row]:
        return ((name, glimpse(self[name])) for name in names)


class Parameters(_Arrays):
    """One array for each parameter of a network.

    Those that were pickled, or come from a `Training` or an accumulator, go by name to any network, as a dict
    does. Another network refuses the others.
    """

    def __init__(self, handle: _core.Parameters, network: Graph, by_name: bool = False) -> None:
        self._handle = handle
        self.network = network
        self._by_name = by_name

    @classmethod
    def _named(cls, tensors: Mapping[str, _core.Tensor], network: Graph | None = None) -> "Parameters":
        """Those that go by name. Without a network they get one that has nothing else."""
        if network is not None:
            return cls(network._handle.parameters().replaced(network._handle, tensors.items()), network, True)
        tape = _core.Tape(to_conventions("pytorch", False))
        for name, tensor in tensors.items():
            tape.parameter(name, tensor)
        sealed = tape.seal()
        return cls(sealed.parameters(), Graph(sealed), True)

    def _tensors(self) -> dict[str, _core.Tensor]:
        return {name: self._handle.of(self.network.symbol(name)) for name in self}

    def __reduce__(self) -> tuple[Callable[[bytes], "Parameters"], tuple[bytes]]:
        return _parameters_from, (pickling.write_tensors("Parameters", {}, parameters=self._tensors()),)

    def __getitem__(self, key: Key) -> Array:
        return to_array(self._handle.of(self.network.symbol(key)))

    def _names(self) -> list[str]:
        return self.network.parameter_names

    def replace(self, replacements: Mapping[Any, ArrayLike]) -> "Parameters":
        """With some replaced, each at its own shape and dtype."""
        pairs = self.network._pairs(replacements)
        return Parameters(self._handle.replaced(self.network._handle, pairs), self.network, self._by_name)

    def step(
        self, gradients: "Gradients | Parameters", update: float | Callable[[Array, Array], ArrayLike]
    ) -> "Parameters":
        """Each replaced by parameter - update * gradient, or by `update(parameter, gradient)`."""
        by = gradients.parameters() if isinstance(gradients, Gradients) else expect(gradients, Parameters)
        if self._by_name or by._by_name:
            by = self.replace({name: by[name] for name in self})
        if not callable(update):
            return Parameters(self._handle.step(by._handle, update), self.network, self._by_name)
        by._handle.require_covering(self.network._handle)
        return self.replace({name: update(self[name], by[name]) for name in self})

    def carried(self, reopened: Graph) -> "Parameters":
        """These for the parameters that they cover, and initial values for those that `reopened` added."""
        expect(reopened, Graph, "Network")
        if self._by_name:
            return Parameters._named(self._tensors(), reopened)
        return Parameters(self._handle.carried(reopened._handle), reopened)


# Stored pickles name this function.
def _parameters_from(content: bytes) -> Parameters:
    _, groups = pickling.read_tensors("Parameters", content)
    return Parameters._named(groups["parameters"])


class Gradients(_Arrays):
    """The result of one reverse scan. A value that the target does not depend on reads as +0.

    Any value can be read. Iteration covers those of `wrt`, or else the floating-point parameters and inputs.
    """

    def __init__(self, handle: _core.Gradients, network: Graph, wrt: list[str | Symbol] | None) -> None:
        self._handle = handle
        self.network = network
        self._wrt = wrt

    def __getitem__(self, key: Key) -> Array:
        return to_array(self._handle.of(self.network.symbol(key)))

    def _names(self) -> list[str]:
        network = self.network
        if self._wrt is None:
            return network.differentiable_names
        return [
            name for key in self._wrt if (name := key if isinstance(key, str) else network.node(key).name)
        ]

    def enclosure(self, key: Key) -> Enclosure | None:
        """None if every element is certified, as it always is outside `ideal`."""
        return _enclosure(self._handle.enclosure(self.network.symbol(key)))

    def parameters(self) -> Parameters:
        """The gradients of the parameters; zeros for those that `wrt` left out."""
        return Parameters(self._handle.parameters(), self.network)

    def __reduce__(self) -> NoReturn:
        raise DTypeError("Gradients cannot be pickled; send their parameters(), or a GradientAccumulator")


class Run(_Arrays):
    """The values of one pass. Its scans keep its numerics, and by default its threads, kernels and trap."""

    def __init__(self, handle: _core.Run, network: Graph, execution: Execution) -> None:
        self._handle = handle
        self.network = network
        self._execution = execution

    @property
    def provenance(self) -> Provenance:
        return self._handle.provenance()

    @property
    def numerics(self) -> str:
        return self._handle.numerics()

    def __getitem__(self, key: Key) -> Array:
        return to_array(self._handle.of(to_key(key)))

    def _names(self) -> list[str]:
        return [name for name in self.network.names if self._handle.has(self.network.symbol(name))]

    @property
    def outputs(self) -> dict[str, Array]:
        """Those of the network's outputs that this run computed."""
        return {name: self[name] for name in self.network.output_names if name in self}

    def field(self) -> list[tuple[Symbol, Array]]:
        """Every readable value, named or not, in recording order."""
        return [(symbol, to_array(tensor)) for symbol, tensor in self._handle.field()]

    def enclosure(self, key: Key) -> Enclosure | None:
        """None if every element is certified, as it always is outside `ideal`."""
        return _enclosure(self._handle.enclosure(self.network.symbol(key)))

    def backward(self, target: Key, wrt: Keys | None = None, **execution: Unpack[Execution]) -> Gradients:
        """The gradient of a rank-0 target by every value, or only what those of `wrt` need."""
        return self._scan(target, None, wrt, execution)

    def vjp(
        self, target: Key, seed: ArrayLike, wrt: Keys | None = None, **execution: Unpack[Execution]
    ) -> Gradients:
        """The scan from a target of any shape, and a `seed` of its shape and dtype."""
        dtype = self.network.node(target).dtype if is_literal(seed) else None
        return self._scan(target, to_tensor(seed, dtype), wrt, execution)

    def backward_each(
        self, targets: Keys, wrt: Keys | None = None, **execution: Unpack[Execution]
    ) -> list[Gradients]:
        """One scan for each target, in parallel."""
        keys = None if wrt is None else to_keys(wrt)
        if self.numerics == "ideal":
            # Each is parallel within, and only scans that run in turn hear Ctrl-C.
            return [self.backward(target, keys, **execution) for target in to_keys(targets)]
        handles = self._handle.scan_each(to_keys(targets), keys, self._inherited(execution))
        return [Gradients(handle, self.network, keys) for handle in handles]

    def recorded_gradients(self, adjoints: Adjoints) -> Parameters:
        """The values of recorded gradients; zeros for the parameters that `adjoints` does not name."""
        return Parameters(self._handle.recorded_gradients(expect(adjoints, Adjoints)._handle), self.network)

    def _inherited(self, execution: Execution) -> Mapping[str, object]:
        if not self._execution:
            return execution
        kept = {
            name: value
            for name, value in self._execution.items()
            if name not in ("progress", "tiers") or value is False
        }
        return {**kept, **execution}

    def _scan(
        self, target: Key, seed: _core.Tensor | None, wrt: Keys | None, execution: Execution
    ) -> Gradients:
        keys = None if wrt is None else to_keys(wrt)
        handle = self._handle.scan(to_key(target), seed, keys, self._inherited(execution))
        return Gradients(handle, self.network, keys)

    def _table(self) -> tuple[str, Iterable[Row]]:
        heading = f"Run: {self.provenance}, {self.numerics}, {counted(len(self), 'named value')}"
        return heading, self._rows(self.outputs or self)
