"""Values on a tape, and their operators."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
        return apply(name, other, self) if reflected else apply(name, self, other)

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
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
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

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __invert__(self) -> "Value":
        return apply("invert", self)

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
            return apply("unsqueeze", self, axes=axis)
        extent = self.shape[axis]
        if isinstance(part, slice):
            start, stop, step = part.indices(extent)
            if (start, stop, step) == (0, extent, 1):
                return self
            # `indices` gives -1 for "before the first", which the engine would count from the end.
            start, stop = (bound if bound >= 0 else -extent - 1 for bound in (start, stop))
            return apply("slice", self, axis=axis, start=start, stop=stop, step=step)
        if isinstance(part, Value | list) or getattr(part, "ndim", 0) > 0:
            return apply("gather", self, np.asarray(part) if isinstance(part, list) else part, axis=axis)
        position = operator.index(part)
        if not -extent <= position < extent:
            raise RangeError(f"index {position} is outside axis {axis} of {self!r}")
        position %= extent
        return apply("squeeze", apply("slice", self, axis=axis, start=position, stop=position + 1), axes=axis)

    @property
    def T(self) -> "Value":
        """With the axes reversed."""
        return apply("permute", self, order=range(self.ndim)[::-1])

    @property
    def mT(self) -> "Value":
        """With the last two axes swapped."""
        return apply("transpose", self)

    def astype(self, dtype: DTypeLike) -> "Value":
        return apply("cast", self, dtype=dtype)

    def reshape(self, *shape: int | Sequence[int]) -> "Value":
        return apply("reshape", self, shape=shape[0] if len(shape) == 1 else shape)

    def sum(self, axes: Over = None, keep: bool = False) -> "Value":
        return apply("sum", self, axes=axes, keep=keep)

    def mean(self, axes: Over = None, keep: bool = False) -> "Value":
        return apply("mean", self, axes=axes, keep=keep)

    def __repr__(self) -> str:
        return f"Value({type_text(self.dtype, self.shape)})"


#: How a call is told which value is meant.
Key: TypeAlias = str | Symbol | Value
Keys: TypeAlias = Key | Sequence[Key]


_PARAMETERS = {definition.name: definition.parameters for definition in _core.definitions()}
_OPERAND_KINDS = {
    name: dict(enumerate(each.kind for each in all if each.is_operand)) for name, all in _PARAMETERS.items()
}
_DTYPE_ATTRIBUTES = {
    (name, each.name) for name, all in _PARAMETERS.items() for each in all if each.kind == "dtype"
}


def apply(name: str, /, *operands: Operand, **attributes: Any) -> Value:
    """Records an operation of docs/operations.md. Arrays and numbers among the operands become constants."""
    results = apply_all(name, operands, attributes)
    if len(results) != 1:
        raise UsageError(f"{name}: it has several results; call halfulp.{name}")
    return results[0]


def apply_all(name: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> list[Value]:
    """None stands for an argument that is left out."""
    handles = [
        each._handle if isinstance(each, Value) else None if each is None else _operand(name, operands, at)
        for at, each in enumerate(operands)
    ]
    settings = {
        key: dtype_name(each) if (name, key) in _DTYPE_ATTRIBUTES else _setting(each)
        for key, each in attributes.items()
        if each is not None
    }
    return list(map(Value, _core.record(name, handles, settings)))


def _operand(name: str, operands: Sequence[Any], at: int) -> _core.Value | float:
    """One that is no Value. What Python writes out takes the dtype of the first Value that is no index."""
    kinds = _OPERAND_KINDS.get(name, {})
    operand, kind = operands[at], kinds.get(at)
    if kind == "operand":
        operand = operand.item() if isinstance(operand, np.generic) else operand
        if isinstance(operand, float) or (isinstance(operand, int) and abs(operand) <= _EXACT_IN_A_DOUBLE):
            return float(operand)
    values = [(each, kinds.get(place)) for place, each in enumerate(operands) if isinstance(each, Value)]
    lead = next((value for value, role in values if role != "indices"), None)
    if lead is not None and isinstance(operand, int | float | np.generic | list | tuple | range):
        numbers = np.asarray(operand, object).flat if kind == "indices" else [None]
        is_index = all(isinstance(number, int | np.integer) for number in numbers)
        return lead.constant(operand, "i64" if is_index else None)._handle
    if values and hasattr(operand, "__dlpack__"):
        return values[0][0].constant(operand)._handle
    expected = "a Value or a number" if kind == "operand" else "a Value of halfulp"
    raise DTypeError(f"{name}: expected {expected}, but got {repr(operand)[:80]}")


def _setting(setting: Any) -> Any:
    if type(setting) is int:
        return setting
    if isinstance(setting, list | tuple | range):
        return list(map(_setting, setting))
    if isinstance(setting, np.generic | np.ndarray):
        return _setting(setting.tolist())
    return int(setting) if isinstance(setting, bool) else setting


def to_key(key: Key) -> str | Symbol:
    return key if isinstance(key, str | Symbol) else expect(key, Value, "a name, a Symbol or a Value").symbol


def to_keys(keys: Keys) -> list[str | Symbol]:
    if isinstance(keys, str | Value) or not isinstance(keys, Iterable):
        return [to_key(keys)]
    return [to_key(key) for key in keys]
