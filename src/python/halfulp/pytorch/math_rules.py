"""ATen's elementwise operators, reductions and contractions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .. import ops
from ..arrays import DTYPES, array, dtype_name, is_floating
from ..recipe import Recipe
from ..value import Over, Value
from .call import RULES, Call, rule

Operand = Value | float
Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def _unary(function: Unary, call: Call, x: Value) -> Value:
    return function(call.promoted(x))


def _rounding(function: Unary, call: Call, x: Value) -> Value:
    return function(x) if is_floating(x.dtype) else x


def _binary(function: Binary, call: Call, a: Operand, other: Operand) -> Value:
    # PyTorch keeps a number in f32 beside a narrower tensor.
    numbers = [number for number in (a, other) if not isinstance(number, Value)]
    narrow = is_floating(call.dtype) and call.dtype.itemsize < 4
    widen = narrow and any(float(array(number, call.dtype)) != number for number in numbers)
    dtype = DTYPES["f32"] if widen else call.dtype
    return call.promoted(function(call.promoted(a, dtype), call.promoted(other, dtype)))


def _comparison(function: Binary, call: Call, a: Operand, other: Operand) -> Value:
    def example(x: Operand) -> Any:
        if not isinstance(x, Value):
            return x
        return torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device="meta")

    dtype = DTYPES[dtype_name(torch.result_type(example(a), example(other)))]
    dtype = DTYPES["u8"] if dtype == np.bool_ else dtype
    return function(call.promoted(a, dtype), call.promoted(other, dtype))


def _logarithm(base: int) -> Unary:
    return Recipe(f"log{base}", lambda x: ops.log(x) / ops.log(x.constant(base)))


def _register(adapter: Callable[..., Value], functions: dict[str, Any]) -> None:
    RULES.update({name: functools.partial(adapter, function) for name, function in functions.items()})


def _named(names: str) -> dict[str, Any]:
    return {name: getattr(ops, name) for name in names.split()}


_register(_unary, _named("neg abs sqrt rsqrt exp expm1 log log1p sigmoid erf erfc sign"))
_register(_unary, _named("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"))
_register(_unary, {"reciprocal": ops.recip, "square": lambda x: x * x})
_register(_unary, {"exp2": lambda x: 2**x, "log2": _logarithm(2), "log10": _logarithm(10)})
_register(_unary, {"bitwise_not": ops.invert, "logical_not": ops.invert})
_register(_rounding, _named("floor ceil trunc") | {"round.default": ops.round})
_register(_binary, _named("pow maximum minimum fmod") | {"remainder": ops.mod, "true_divide": ops.div})
_register(_binary, {"max.other": ops.maximum, "min.other": ops.minimum})
for _name, _function in {"and": ops.bit_and, "or": ops.bit_or, "xor": ops.bit_xor}.items():
    _register(_binary, dict.fromkeys((f"__{_name}__", f"bitwise_{_name}", f"logical_{_name}"), _function))
_register(_binary, {"__lshift__": ops.shift_left, "__rshift__": ops.shift_right})
_register(_comparison, {"eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal})
_register(_comparison, {"gt": ops.greater, "ge": ops.greater_equal})
RULES["isnan"] = lambda call, x: ops.isnan(x) if is_floating(x.dtype) else call.spread(False)
RULES["isinf"] = lambda call, x: ops.isinf(x) if is_floating(x.dtype) else call.spread(False)


def _scaled(call: Call, x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return _binary(ops.mul, call, x, factor) if isinstance(x, Value) else x * factor


@rule("add")
def _add(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    return _binary(ops.bit_or if call.dtype == np.bool_ else ops.add, call, a, _scaled(call, other, alpha))


@rule("sub")
def _sub(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    return _binary(ops.sub, call, a, _scaled(call, other, alpha))


@rule("rsub")
def _rsub(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    return _sub(call, other, a, alpha)


@rule("mul")
def _mul(call: Call, a: Operand, other: Operand) -> Value:
    return _binary(ops.bit_and if call.dtype == np.bool_ else ops.mul, call, a, other)


def _floor_divide(a: Value, b: Value) -> Value:
    quotient = (a - ops.mod(a, b)) / b
    return ops.round(quotient) if is_floating(a.dtype) else quotient


@rule("div")
def _div(call: Call, a: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    quotient = _binary(_floor_divide if rounding_mode == "floor" else ops.div, call, a, other)
    return _rounding(ops.trunc, call, quotient) if rounding_mode == "trunc" else quotient


RULES["floor_divide"] = lambda call, a, other: _div(call, a, other, "floor")


@rule("clamp", "clip")
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    floating = is_floating(call.dtype)
    lowest, highest = (
        (-math.inf, math.inf) if floating else (np.iinfo(call.dtype).min, np.iinfo(call.dtype).max)
    )
    bounds = (lowest if min is None else min, highest if max is None else max)
    return ops.clip(call.promoted(x), *map(call.promoted, bounds))


RULES["clamp_min"] = lambda call, x, min: _clamp(call, x, min, None)
RULES["clamp_max"] = lambda call, x, max: _clamp(call, x, None, max)


@rule("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar")
def _where(call: Call, condition: Value, a: Operand, other: Operand) -> Value:
    return ops.where(call.promoted(condition, np.bool_), call.promoted(a), call.promoted(other))


RULES["masked_fill"] = lambda call, x, mask, value: _where(call, mask, value, x)


def _axes(x: Value, dim: Over) -> Over:
    """For ATen an empty list is every axis, and a scalar has an axis 0."""
    return None if dim is None or x.ndim == 0 or (not isinstance(dim, int) and len(dim) == 0) else dim


def _reduction(
    function: Any, call: Call, x: Value, dim: Over = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    return function(call.promoted(x), _axes(x, dim), keepdim)


def _truth(function: Any, call: Call, x: Value, dim: Over = None, keepdim: bool = False) -> Value:
    flags = call.promoted(call.promoted(x, np.bool_), np.uint8)
    return call.promoted(function(flags, _axes(x, dim), keepdim))


def _position(function: Any, call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    position: Value = function(x.reshape(-1), 0) if dim is None or x.ndim == 0 else function(x, dim, keepdim)
    return position if position.shape == call.shape else position.reshape(call.shape)


def _extreme(function: Any, call: Call, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    """All of the gradient goes to the position that is returned."""
    position = function(x, dim, True)
    return ops.gather_elements(x, position, dim).reshape(call.shape), position.reshape(call.shape)


_register(_reduction, _named("sum mean prod logsumexp") | {"amax": ops.max, "amin": ops.min})
_register(_reduction, {"max.default": ops.max, "min.default": ops.min})
_register(_truth, {"any": ops.max, "all": ops.min})
_register(_position, _named("argmax argmin"))
RULES["max.dim"] = functools.partial(_extreme, ops.argmax)
RULES["min.dim"] = functools.partial(_extreme, ops.argmin)
RULES["cumsum"] = lambda call, x, dim, dtype=None: ops.cumsum(call.promoted(x), dim)
RULES["topk"] = lambda call, x, k, dim=-1, largest=True, sorted=True: ops.top_k(x, k, dim, largest)


@rule("var.correction")
def _var(
    call: Call, x: Value, dim: Over = None, *, correction: float | None = None, keepdim: bool = False
) -> Value:
    return ops.variance(x, _axes(x, dim), keepdim, 1 if correction is None else correction)


RULES["std.correction"] = lambda call, x, dim=None, **options: ops.sqrt(_var(call, x, dim, **options))


@rule("var_mean.correction")
def _var_mean(call: Call, x: Value, dim: Over = None, **options: Any) -> tuple[Value, Value]:
    return _var(call, x, dim, **options), x.mean(_axes(x, dim)).reshape(call.shape)


@rule("linalg_vector_norm")
def _norm(
    call: Call, x: Value, ord: float = 2, dim: Over = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    x, axes = call.promoted(x), _axes(x, dim)
    if ord == 2:
        return ops.norm(x, axes, keepdim)
    if ord in (1, math.inf):
        return (ops.sum if ord == 1 else ops.max)(abs(x), axes, keepdim)
    return (
        ops.sum(abs(x) ** ord, axes, keepdim) ** (1 / ord)
        if math.isfinite(ord) and ord != 0
        else NotImplemented
    )


@rule("sort")
def _sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    order = ops.argsort(x, dim, descending)
    return ops.gather_elements(x, order, dim), order


@rule("matmul", "mm", "bmm", "mv", "dot")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


@rule("addmm", "baddbmm", "addmv")
def _addmm(call: Call, addend: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Operand:
    if beta == 0:
        return _scaled(call, a @ b, alpha)
    if alpha == 1:
        return ops.matmul_add(a, b, _scaled(call, addend, beta))
    return _add(call, _scaled(call, addend, beta), a @ b, alpha)


@rule("einsum")
def _einsum(call: Call, equation: str, tensors: Sequence[Value], path: Any = None) -> Value:
    return ops.einsum(equation, *tensors)
