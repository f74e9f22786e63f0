"""Operations on the bits of numbers. halfulp computes on values, so those of a float are worked out.

No operation tells one NaN from another. Unless it is a constant, a NaN has the positive quiet one's bits.
"""

import dataclasses
import functools
from typing import Any

import ml_dtypes
import numpy as np

from ... import ops
from ...arrays import DTYPES, DTypeLike, dtype_name, is_floating
from ...gradients import CUSTOM_GRADIENT
from ...recipe import Recipe
from ...value import Value
from .known import Known

DType = np.dtype[Any]
#: Up to this width, a table holds every float.
_TABULATED = 16


def width_of(dtype: DType) -> int:
    if dtype == np.bool_:
        return 1
    return int((ml_dtypes.finfo if is_floating(dtype) else ml_dtypes.iinfo)(dtype).bits)


def is_signed(dtype: DType) -> bool:
    return dtype.name.startswith("int")


def _holder(dtype: DType) -> DType:
    """The unsigned integers that take up as much memory."""
    return np.dtype(f"u{dtype.itemsize}")


@dataclasses.dataclass(frozen=True)
class _Format:
    width: int
    fraction_bits: int
    least_exponent: int
    #: 2^e for each exponent of the finite numbers.
    powers: np.ndarray[Any, Any]
    #: The bits of the smallest normal number, of +inf, of the quiet NaN, and of a minus sign.
    one_normal: int
    infinity: int
    nan: int
    sign: int


@functools.cache
def _format(dtype: DType) -> _Format:
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        special = np.array([float(info.smallest_normal), np.inf, np.nan]).astype(dtype)
    normal, infinity, nan = map(int, special.view(_holder(dtype)))
    powers = np.ldexp(1.0, np.arange(info.minexp, info.maxexp))
    sign = 1 << (info.bits - 1) if float(info.min) < 0 else 0
    return _Format(info.bits, info.nmant, info.minexp, powers, normal, infinity, nan, sign)


def has_sign_bit(x: Value) -> Value:
    return (x < 0) | ((x == 0) & (ops.recip(x.astype("f32")) < 0))


def _bits_of_float(x: Value) -> Value:
    form, wide = _format(x.dtype), ops.stop_gradient(x).astype("f64")
    size, powers = ops.where(ops.isfinite(wide), abs(wide), 0), wide.constant(form.powers)
    # The logarithm is within 1 of the exponent under any numerics, and the comparisons are exact.
    estimate = ops.floor(ops.log(ops.maximum(size, form.powers[0])) * (1 / np.log(2))) - form.least_exponent
    binade = ops.clip(estimate.astype("i64"), 1, len(form.powers) - 2)
    below, above = size < ops.gather(powers, binade), size >= ops.gather(powers, binade + 1)
    binade = binade - below.astype("i64") + above.astype("i64")
    significand = (size / ops.gather(powers, binade) * 2.0**form.fraction_bits).astype("i64")
    bits = (binade << form.fraction_bits) + significand + (form.one_normal - (1 << form.fraction_bits))
    bits = ops.where(ops.isinf(wide), form.infinity, bits.astype("u64"))
    return ops.where(ops.isnan(wide), form.nan, ops.where(has_sign_bit(wide), bits | form.sign, bits))


def _float_of_bits(bits: Value, dtype: DType) -> Value:
    form = _format(dtype)
    if form.width <= _TABULATED:
        every = np.arange(1 << form.width, dtype=_holder(dtype)).view(dtype)
        return ops.gather(bits.constant(every), bits)
    size = (bits & (form.sign - 1)).astype("i64")
    binade = ops.clip((size >> form.fraction_bits) - 1, 0, len(form.powers) - 1)
    significand = (size - (binade << form.fraction_bits)).astype("f64") * 2.0**-form.fraction_bits
    number = significand * ops.gather(bits.constant(form.powers), binade)
    number = ops.where(size > form.infinity, np.nan, ops.where(size == form.infinity, np.inf, number))
    return ops.where(bits >= form.sign, -number, number).astype(dtype)


def bits_of(x: Value) -> Value:
    """As u64."""
    if is_floating(x.dtype):
        return _bits_of_float(x)
    return x.astype("u64") & (2 ** width_of(x.dtype) - 1) if is_signed(x.dtype) else x.astype("u64")


def from_bits(bits: Value, dtype: DType) -> Value:
    return _float_of_bits(bits, dtype) if is_floating(dtype) else bits.astype(dtype)


def bitcast(known: Known, x: Value, dtype: DTypeLike) -> Value:
    """Between two widths, a last axis comes or goes, with the lowest bits first. There is no gradient."""
    dtype = DTYPES[dtype_name(dtype)]
    old, new = width_of(x.dtype), width_of(dtype)
    if x.dtype == dtype:
        return ops.stop_gradient(x) if is_floating(dtype) else x
    has_floats = is_floating(x.dtype) or is_floating(dtype)
    if old == new and not has_floats:
        return x.astype(dtype)
    if has_floats and min(old, new) >= 8 and (array := known.constant(x)) is not None:
        shape = x.shape if old == new else x.shape[:-1] if old < new else (*x.shape, old // new)
        return x.constant(np.ascontiguousarray(array).reshape(-1).view(dtype).reshape(shape))
    bits, places = bits_of(x), np.arange(0, max(old, new), min(old, new), dtype=np.uint64)
    if old < new:
        bits = (bits << places).sum(-1)
    elif old > new:
        bits = (bits[..., None] >> places) & (2**new - 1)
    return from_bits(bits, dtype)


def _rounded_bits(x: Value, exponent_bits: int, fraction_bits: int) -> Value:
    form, bits = _format(x.dtype), bits_of(x)
    if (dropped := form.fraction_bits - fraction_bits) > 0:
        bits = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped << dropped
    own_bits = form.width - 1 - form.fraction_bits
    if exponent_bits < own_bits:
        bias, reach = 2 ** (own_bits - 1) - 1, 2 ** (exponent_bits - 1) - 1
        exponent, sign = (bits & (form.sign - 1)) >> form.fraction_bits, bits & form.sign
        bits = ops.where(exponent > bias + reach, sign | form.infinity, bits)
        bits = ops.where(exponent <= bias - reach, sign, bits)
    return ops.where(ops.isnan(x), ops.stop_gradient(x), from_bits(bits, x.dtype))


def reduce_precision(x: Value, exponent_bits: int, fraction_bits: int) -> Value:
    """To nearest even. A narrower exponent has no subnormal numbers. As in JAX, the cotangent is rounded."""
    form = _format(x.dtype)
    own = (form.width - 1 - form.fraction_bits, form.fraction_bits)
    if exponent_bits >= own[0] and fraction_bits >= own[1]:
        return x
    if (*own, fraction_bits) == (8, 23, 7) and exponent_bits >= 8:
        return x.astype("bf16").astype("f32")
    rounded = _rounded_bits(x, exponent_bits, fraction_bits)
    return _ROUNDING_COTANGENT(rounded, x, own=dtype_name(x.dtype), reduced=[exponent_bits, fraction_bits])


def _rounded_cotangent(cotangent: Value, *_: Value, own: str, reduced: list[int]) -> Value:
    return reduce_precision(cotangent.astype(own), *reduced).astype("f64")


_ROUNDING_COTANGENT = Recipe(CUSTOM_GRADIENT, lambda value, *_, **__: value, [False, _rounded_cotangent])


def next_after(x: Value, toward: Value) -> Value:
    x, toward = ops.stop_gradient(x), ops.stop_gradient(toward)
    bits, sign = bits_of(x), _format(x.dtype).sign
    moved = ops.where((toward > x) == (x > 0), bits + 1, bits - 1)
    moved = ops.where(x == 0, (toward < 0).astype("u64") * sign + 1, moved)
    result = ops.where(x == toward, toward, from_bits(moved & (2 * sign - 1), x.dtype))
    return ops.where(ops.isnan(x) | ops.isnan(toward), x + toward, result)


def _ones_in(bits: Value) -> Value:
    """Adds up ever wider fields, and the product then adds the bytes in the top one."""
    for field, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + ((bits >> field) & mask)
    return (bits * 0x0101010101010101) >> 56


def population_count(x: Value) -> Value:
    return _ones_in(bits_of(x)).astype(x.dtype)


def count_leading_zeros(x: Value) -> Value:
    bits = bits_of(x)
    for places in (1, 2, 4, 8, 16, 32):
        bits = bits | (bits >> places)
    return (width_of(x.dtype) - _ones_in(bits)).astype(x.dtype)


def multiply_high(a: Value, b: Value) -> Value:
    """The upper half of the product of two integers."""
    width, wide = width_of(a.dtype), "i64" if is_signed(a.dtype) else "u64"
    if width < 64:
        return ((a.astype(wide) * b.astype(wide)) >> width).astype(a.dtype)
    (a1, a0), (b1, b0) = ((x.astype("u64") >> 32, x.astype("u64") & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    high = (a1 * b1 + (middle >> 32) + (((middle & 0xFFFFFFFF) + a0 * b1) >> 32)).astype(wide)
    # A negative factor was read as 2^64 more than it is.
    return high - ops.where(a < 0, b, 0) - ops.where(b < 0, a, 0)


def shift_right(x: Value, places: Value, is_arithmetic: bool) -> Value:
    """Either kind, whether the dtype is signed or not."""
    carrier = f"{'i' if is_arithmetic else 'u'}{width_of(x.dtype)}"
    return (x.astype(carrier) >> places.astype(carrier)).astype(x.dtype)
