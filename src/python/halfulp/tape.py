"""Recording a network."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Self

from . import _core
from .arrays import ArrayLike, DTypeLike, dtype_name, to_tensor
from .errors import ShapeError, UsageError
from .network import Network
from .numerics import Kinks, to_conventions
from .run import Adjoints
from .value import Key, Keys, Value, to_key, to_keys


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
