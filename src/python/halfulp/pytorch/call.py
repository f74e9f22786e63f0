"""What the rule for an ATen operator works from."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from .. import ops
from ..arrays import DTYPES, ArrayLike, DTypeLike, dtype_name, is_floating
from ..value import Over, Value
from .signature import Type

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
Operand = Value | float
Optional = Value | None
Ints = Sequence[int]

#: By "name.overload", by "name" for every overload, or by "library::name" outside ATen.
#: A rule takes a `Call` and then the operator's
#: arguments, under ATen's names. One that does not take them, or gives NotImplemented, leaves the call to
#: PyTorch's decomposition. It may round as often as it likes, since it then runs inside a recipe. Its results
#: may differ from PyTorch's in axes of extent 1. It may leave out the last ones, which are `Unknown`.
RULES: dict[str, Callable[..., Any]] = {}

#: By ATen's number for each.
REDUCTIONS: tuple[Literal["none", "mean", "sum"], ...] = ("none", "mean", "sum")


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rules(adapter: Callable[..., Any], functions: Mapping[str, Any]) -> None:
    """Each name's rule is the adapter, with its function as the first argument."""
    RULES.update({name: functools.partial(adapter, function) for name, function in functions.items()})


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Where an operator is being recorded."""

    constant: Callable[[ArrayLike, DTypeLike], Value]
    #: Inside a recipe, where every float is f64.
    is_wide: bool = False
    #: False where only values are wanted, because something around it has a rule of its own.
    is_differentiated: bool = True

    def held(self, dtype: DTypeLike) -> np.dtype[Any]:
        """The dtype that stands for PyTorch's."""
        given = DTYPES[dtype_name(dtype)]
        return DTYPES["f64"] if self.is_wide and is_floating(given) else given


@dataclasses.dataclass(frozen=True)
class Call:
    recorder: Recorder
    #: As PyTorch worked them out.
    results: Sequence[Type]
    #: Each operand as PyTorch has it.
    types: Mapping[Value, Type]

    @property
    def result(self) -> Type:
        """The first."""
        return self.results[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.recorder.held(self.result.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.result.shape

    @property
    def working_dtype(self) -> np.dtype[Any]:
        """What PyTorch's kernels compute the result in: f32 for a narrower float."""
        dtype = self.result.dtype
        return holding({dtype, DTYPES["f32"]}) if is_floating(dtype) else dtype

    def constant(self, data: ArrayLike, dtype: DTypeLike = None) -> Value:
        """In the result's dtype, or in `dtype`."""
        return self.recorder.constant(data, self.dtype if dtype is None else self.recorder.held(dtype))

    def promoted(self, operand: Operand, dtype: DTypeLike = None) -> Value:
        """A tensor or a number in the result's dtype, or in `dtype`."""
        wanted = self.dtype if dtype is None else self.recorder.held(dtype)
        if not isinstance(operand, Value) and is_floating(wanted):
            return self.constant(float(operand), wanted)
        value = operand if isinstance(operand, Value) else self.recorder.constant(np.asarray(operand), None)
        if is_floating(value.dtype) and wanted.kind in "iu" and wanted.itemsize < 4:
            # PyTorch goes by a wider integer, and so wraps where `cast` would saturate.
            value = ops.cast(value, np.int64)
        if wanted == DTYPES["e8m0"] and value.dtype != wanted:
            # PyTorch goes by the exponent of an f32, so it drops the sign and has no NaN for zero.
            magnitude = ops.abs(ops.cast(value, np.float32))
            value = ops.where(magnitude <= 2.0**-127, 2.0**-127, ops.maximum(magnitude, 2.0**-126))
        return value if value.dtype == wanted else ops.cast(value, wanted)

    def rounded(self, operand: Operand, dtype: DTypeLike) -> Value:
        """As `promoted`, but rounded to `dtype` even inside a recipe: for what a result jumps at."""
        if not self.recorder.is_wide or self.recorder.held(dtype) == dtype:
            return self.promoted(operand, dtype)
        if not isinstance(operand, Value):
            return self.promoted(self.recorder.constant(float(operand), dtype), dtype)
        # An operand already has its own dtype's precision, and a cast would round its cotangent.
        is_held = operand in self.types and self.types[operand].dtype == dtype
        return self.promoted(operand if is_held else ops.cast(operand, dtype), dtype)

    def spread(self, operand: Operand) -> Value:
        """In the result's dtype and shape."""
        return ops.broadcast(self.promoted(operand), self.shape)

    def widest(self, *operands: Value) -> np.dtype[Any]:
        """The least dtype that holds the result's floats and the operands'."""
        return holding({self.dtype, *(each.dtype for each in operands)})

    def in_widest(self, function: Callable[..., Value], *operands: Optional, **options: Any) -> Value:
        """PyTorch lets a narrow input have f32 weights and statistics."""
        dtype = self.widest(*(each for each in operands if each is not None))
        widened = [None if each is None else self.promoted(each, dtype) for each in operands]
        return self.promoted(function(*widened, **options))

    def common_dtype(self, a: Operand, b: Operand) -> np.dtype[Any]:
        """By PyTorch's promotion."""
        first, second = (self.types[x].example("meta") if isinstance(x, Value) else x for x in (a, b))
        return DTYPES[dtype_name(torch.result_type(first, second))]


def unary(function: Callable[[Value], Value], call: Call, x: Value) -> Value:
    return function(call.promoted(x))


def holding(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """The least dtype that holds every value of the floating-point ones."""
    floats = [dtype for dtype in dtypes if is_floating(dtype)]
    candidates = sorted([*floats, DTYPES["f32"]], key=lambda dtype: dtype.itemsize)
    return next(
        dtype
        for dtype in candidates
        if all(each == dtype or each.itemsize < dtype.itemsize for each in floats)
    )


def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if is_floating(dtype):
        return -math.inf, math.inf
    return (False, True) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def with_axis(x: Value) -> Value:
    """For ATen a tensor of rank 0 has an axis 0."""
    return x if x.ndim else x.reshape(1)


def axes_of(x: Value, dim: Over) -> Over:
    """For ATen an empty list is every axis."""
    return None if dim is None or x.ndim == 0 or (not isinstance(dim, int) and len(dim) == 0) else dim


def each_axis(amount: int | Ints, rank: int) -> list[int]:
    amounts = [amount] if isinstance(amount, int) else list(amount)
    return amounts * rank if len(amounts) == 1 else amounts


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shaped to broadcast along that axis."""
    return vector.reshape([vector.shape[0] if at == axis % rank else 1 for at in range(rank)])


def size(x: Value) -> int:
    return math.prod(x.shape)


def flat(x: Value) -> Value:
    return x if x.ndim == 1 else x.reshape(size(x))
