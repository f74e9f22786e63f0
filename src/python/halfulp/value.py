"""Values on a tape, and their operators."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import _core
from .arrays import DTYPES, ArrayLike, DTypeLike, dtype_name, is_literal, to_tensor, type_text
from .errors import DTypeError, RangeError, ShapeError, UsageError, expect

Symbol = _core.Symbol
#: One axis, several, or None for all.
Over: TypeAlias = int | Sequence[int] | None
#: A value, an array that becomes a constant, or a number that is rounded to the dtype of the value beside it.
Operand: TypeAlias = "Value | float | ArrayLike"

_EXACT_IN_A_DOUBLE = 2**53


def _binary(name: str, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        return elementwise(name, other, self) if reflected else elementwise(name, self, other)

    return method


class Value:
    """A recorded value: what operations take and give. Its numbers are in a run, under its name or itself."""

    __slots__ = ("_handle",)
    # NumPy then leaves `array * value` to the reflected operator.
    __array_ufunc__ = None

    def __init__(self, handle: _core.Value) -> None:
        self._handle = handle

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._handle.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._handle.shape)

    @property
    def ndim(self) -> int:
        return len(self._handle.shape)

    @property
    def symbol(self) -> Symbol:
        return self._handle.symbol

    def constant(self, data: ArrayLike, dtype: DTypeLike = None) -> "Value":
        """A constant on this value's tape. Python's numbers and lists take this value's dtype by default."""
        wanted = self.dtype if dtype is None and is_literal(data) else dtype
        return Value(self._handle.constant(to_tensor(data, wanted)))

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __and__, __rand__ = _binary("bit_and"), _binary("bit_and", True)
    __or__, __ror__ = _binary("bit_or"), _binary("bit_or", True)
    __xor__, __rxor__ = _binary("bit_xor"), _binary("bit_xor", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]

    def __hash__(self) -> int:
        return id(self)

    def __matmul__(self, other: Operand) -> "Value":
        return record("matmul", self, as_value(other, self), False, False)

    def __rmatmul__(self, other: Operand) -> "Value":
        return record("matmul", as_value(other, self), self, False, False)

    def __neg__(self) -> "Value":
        return record("neg", self)

    def __abs__(self) -> "Value":
        return record("abs", self)

    def __invert__(self) -> "Value":
        return record("invert", self)

    def __bool__(self) -> NoReturn:
        raise UsageError("a recorded value is neither true nor false; choose with halfulp.where")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise DTypeError("a recorded value has no numbers yet; seal its tape and read it from a run")

    def __iter__(self) -> Iterator["Value"]:
        if not self.shape:
            raise ShapeError("a value of rank 0 has no rows to iterate over")
        return (self[row] for row in range(self.shape[0]))

    def __getitem__(self, index: Any) -> "Value":
        """By integers, slices, None and ..., and at most one array of indices, whose axes stay in place."""
        parts = list(index) if isinstance(index, tuple) else [index]
        ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
        used = sum(part is not None and part is not Ellipsis for part in parts)
        arrays = sum(isinstance(part, Value | list) or getattr(part, "ndim", 0) > 0 for part in parts)
        if used > self.ndim or len(ellipses) > 1 or arrays > 1:
            raise ShapeError(f"{self!r} takes up to {self.ndim} indices, one ... and one array of indices")
        if ellipses:
            parts[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (self.ndim - used)
        result, axis = self, 0
        for part in parts:
            rank = result.ndim
            result = result._index_axis(axis, part)
            axis += 1 if part is None else 1 + result.ndim - rank
        return result

    def _index_axis(self, axis: int, part: Any) -> "Value":
        if part is None:
            return record("unsqueeze", self, axis)
        extent = self.shape[axis]
        if isinstance(part, slice):
            start, stop, step = part.indices(extent)
            if (start, stop, step) == (0, extent, 1):
                return self
            # `indices` gives -1 for "before the first", which the engine would count from the end.
            start, stop = (bound if bound >= 0 else -extent - 1 for bound in (start, stop))
            return record("slice", self, axis, start, stop, step)
        if isinstance(part, Value | list) or getattr(part, "ndim", 0) > 0:
            return record("gather", self, np.asarray(part) if isinstance(part, list) else part, axis)
        position = operator.index(part)
        if not -extent <= position < extent:
            raise RangeError(f"index {position} is outside axis {axis} of {self!r}")
        position %= extent
        return record("squeeze", record("slice", self, axis, position, position + 1, 1), axis)

    @property
    def T(self) -> "Value":
        """With the axes reversed."""
        return record("permute", self, list(range(self.ndim))[::-1])

    @property
    def mT(self) -> "Value":
        """With the last two axes swapped."""
        return record("transpose", self, -2, -1)

    def astype(self, dtype: DTypeLike) -> "Value":
        return record("cast", self, dtype_name(dtype), 0)

    def reshape(self, *shape: int | Sequence[int]) -> "Value":
        return record("reshape", self, shape[0] if len(shape) == 1 else shape)

    def sum(self, axes: Over = None, keep: bool = False) -> "Value":
        return record("sum", self, axes, keep)

    def mean(self, axes: Over = None, keep: bool = False) -> "Value":
        return record("mean", self, axes, keep)

    def __repr__(self) -> str:
        return f"Value({type_text(self.dtype, self.shape)})"


#: How a call is told which value is meant.
Key: TypeAlias = str | Symbol | Value
Keys: TypeAlias = Key | Sequence[Key]


def _first_value(arguments: Sequence[Any]) -> Value | None:
    for argument in arguments:
        found = _first_value(argument) if isinstance(argument, list | tuple) else argument
        if isinstance(found, Value):
            return found
    return None


def _unwrap(argument: Any, beside: Value | None) -> Any:
    if isinstance(argument, Value):
        return argument._handle
    if isinstance(argument, list | tuple | range):
        return [_unwrap(item, beside) for item in argument]
    if isinstance(argument, np.generic):
        return argument.item()
    if beside is not None and hasattr(argument, "__dlpack__"):
        return beside.constant(argument)._handle
    return argument


def record_all(name: str, *arguments: Any) -> list[Value]:
    """Calls the engine's operation. Arrays among the arguments become constants."""
    return [Value(handle) for handle in _core.record(name, _unwrap(arguments, _first_value(arguments)))]


def record(name: str, *arguments: Any) -> Value:
    return record_all(name, *arguments)[0]


def apply(name: str, *operands: Operand, **attributes: float | Sequence[int]) -> Value:
    """Records a composite of docs/operations.md. Numbers and arrays among the operands become constants."""
    beside = _first_value(operands)
    handles = _unwrap(as_values(operands), beside)
    for operand, handle in zip(operands, handles, strict=True):
        if not isinstance(handle, _core.Value):
            raise DTypeError(f"{name}: expected a Value of halfulp, but got {repr(operand)[:80]}")
    return Value(_core.apply(name, handles, {key: _attribute(each) for key, each in attributes.items()}))


def _attribute(value: Any) -> Any:
    plain = _unwrap(value, None)
    return int(plain) if isinstance(plain, bool) else plain


def widen_literal(operand: Operand, beside: Operand) -> Operand:
    """A list, or an integer that a double would round, becomes a constant."""
    if isinstance(operand, np.integer):
        operand = int(operand)
    is_long = type(operand) is int and abs(operand) > _EXACT_IN_A_DOUBLE
    if not isinstance(beside, Value) or not (is_long or isinstance(operand, list | tuple)):
        return operand
    return beside.constant(operand)


def _is_written_out(operand: Operand) -> bool:
    return isinstance(operand, int | float | np.generic | list | tuple | range)


def as_value(operand: Operand, beside: Value) -> Operand:
    """A number or a list becomes a constant of the dtype beside it."""
    return beside.constant(operand) if isinstance(beside, Value) and _is_written_out(operand) else operand


def as_values(operands: Sequence[Operand]) -> list[Operand]:
    beside = _first_value(operands)
    return [operand if beside is None else as_value(operand, beside) for operand in operands]


def as_indices(operand: Operand, beside: Value) -> Operand:
    """Whole numbers become an i64 constant. Others are as for `as_value`."""
    if isinstance(beside, Value) and _is_written_out(operand):
        numbers = np.asarray(operand, object)
        if all(isinstance(number, int | np.integer) for number in numbers.flat):
            return beside.constant(operand, "i64")
    return as_value(operand, beside)


def elementwise(name: str, a: Operand, b: Operand) -> Value:
    return record(name, widen_literal(a, b), widen_literal(b, a))


def to_key(key: Key) -> str | Symbol:
    return key if isinstance(key, str | Symbol) else expect(key, Value, "a name, a Symbol or a Value").symbol


def to_keys(keys: Keys) -> list[str | Symbol]:
    if isinstance(keys, str | Value) or not isinstance(keys, Iterable):
        return [to_key(keys)]
    return [to_key(key) for key in keys]
