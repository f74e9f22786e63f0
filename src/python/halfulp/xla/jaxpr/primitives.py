"""JAX's primitives on numbers. Where XLA has the operation, a rule only maps parameters onto its lowering."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from ... import ops
from ...arrays import is_floating
from ...errors import UnsupportedError
from ...value import Value
from .. import lowerings
from ..lowerings import ELEMENTWISE, IndexAxes, Window
from ..lowerings.elementwise import computable
from .call import Call, Rule

Ints = Sequence[int]

_RENAMED = {
    "neg": "negate", "exp": "exponential", "expm1": "exponential_minus_one", "log1p": "log_plus_one",
    "sin": "sine", "cos": "cosine", "div": "divide", "rem": "remainder", "sub": "subtract", "add_any": "add",
    "max": "maximum", "min": "minimum", "population_count": "popcnt", "clz": "count_leading_zeros",
    "nextafter": "next_after",
}  # fmt: skip
_ALIKE = """abs sign floor ceil is_finite sqrt rsqrt cbrt log logistic tan tanh atan2 not and or xor add asin
    acos atan sinh cosh asinh acosh atanh erf erfc erf_inv lgamma digamma bessel_i1e square
    shift_left shift_right_logical shift_right_arithmetic mulhi""".split()
#: They say where a value lies, or when it is computed.
_IDENTITIES = """device_put sharding_constraint reshard layout_constraint optimization_barrier stage
    random_clone""".split()


def _of_operands(function: Callable[..., Any], *settings: Any) -> Rule:
    return lambda call, *operands, **_: function(*operands, *settings)


def _mul(call: Call, a: Value, b: Value, **_: Any) -> Value:
    """It may have a wider result."""
    return ELEMENTWISE["multiply"](a.astype(call.dtype), b.astype(call.dtype))


def _pow(call: Call, base: Value, exponent: Value) -> Value:
    is_mixed = is_floating(base.dtype) and not is_floating(exponent.dtype)
    return ops.pow_integer(base, exponent) if is_mixed else ELEMENTWISE["power"](base, exponent)


def _round(call: Call, x: Value, rounding_method: Any) -> Value:
    is_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return ELEMENTWISE["round_nearest_even" if is_even else "round_nearest_afz"](x)


def _stopped(x: Value) -> Value:
    return ops.stop_gradient(x) if is_floating(x.dtype) else x


def _polygamma(call: Call, order: Value, x: Value) -> Value:
    orders = call.known.constant(order)
    if orders is None or len(set(orders.flat)) != 1:
        raise UnsupportedError("its order must be one constant")
    return ops.broadcast(ops.polygamma(x, n) if (n := int(orders.flat[0])) else ops.digamma(x), call.shape)


def _reshape(call: Call, x: Value, *, dimensions: Ints | None, **_: Any) -> Value:
    return (x if dimensions is None else ops.permute(x, dimensions)).reshape(call.shape)


def _pad(call: Call, x: Value, fill: Value, padding_config: Sequence[Ints]) -> Value:
    return lowerings.pad(x, fill, *zip(*padding_config, strict=True)) if padding_config else x


def unstacked(x: Value) -> list[Value]:
    """By halves, since the gradient of each slice is as large as what it is cut from."""
    count = x.shape[0]
    if count <= 4:
        return list(x)
    return [*unstacked(x[: count // 2]), *unstacked(x[count // 2 :])]


def _moved(x: Value, axis: int) -> Value:
    return ops.permute(x, [axis, *(at for at in range(x.ndim) if at != axis)])


def _reduction(function: Callable[..., Value]) -> Rule:
    def rule(call: Call, x: Value, *, axes: Ints, **_: Any) -> Value:
        return function(computable(x), axes).astype(x.dtype) if axes else x

    return rule


def _bitwise_reduction(name: str) -> Rule:
    def rule(call: Call, x: Value, *, axes: Ints, **_: Any) -> list[Value]:
        start = ~x.constant(0) if name == "and" else x.constant(0)
        return lowerings.reduce(call.known, [x], [start], axes, lambda a, b: [ELEMENTWISE[name](a, b)])

    return rule


def _place_of(function: Callable[..., Value]) -> Rule:
    return lambda call, x, axes, **_: function(computable(x), axes[0]).astype(call.dtype)


def _halves(operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _cumulative(kind: str) -> Rule:
    return lambda call, x, axis, reverse: lowerings.cumulative(x, axis, kind, reverse)


def _running_extreme(function: Callable[..., Any]) -> Rule:
    """JAX differentiates it as this tree of pairs, which decides the share of each tied element."""
    return lambda call, x, axis, reverse: call.expand(
        lambda x: lax.associative_scan(function, x, reverse, axis), x
    )


def _top_k(call: Call, x: Value, *, k: int, axis: int) -> list[Value]:
    values, places = ops.top_k(computable(x), k, axis)
    return [values.astype(x.dtype), places.astype(call.step.results[1].dtype)]


def _dot_general(call: Call, a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    contracted, batch = dimension_numbers
    return lowerings.dot_general(a, b, contracted, batch, call.dtype)


def _scaled_matmul(call: Call, a: Value, b: Value, scale_a: Value, scale_b: Value, **_: Any) -> Value:
    block_a, block_b = (a.shape[-1] // each.shape[-1] for each in (scale_a, scale_b))
    return ops.scaled_matmul(a, b.mT, scale_a, scale_b.mT, block_a=block_a, block_b=block_b, dtype=call.dtype)


def _ragged_dot(
    call: Call, a: Value, b: Value, sizes: Value, *, ragged_dot_dimension_numbers: Any, **_: Any
) -> Value:
    """Each row is multiplied by every group's matrix, and keeps its own group's product."""
    axes = ragged_dot_dimension_numbers
    form = axes.dot_dimension_numbers, tuple(axes.lhs_ragged_dimensions), tuple(axes.rhs_group_dimensions)
    if form != ((((1,), (1,)), ((), ())), (0,), (0,)) or (a.ndim, b.ndim) != (2, 3):
        raise UnsupportedError("only the form of lax.ragged_dot has a meaning here")
    rows, ends = ops.iota(a, a.shape[0])[:, None], ops.cumsum(sizes.astype("i64"), 0)
    result = lowerings.full(a, 0, call.dtype, call.shape)
    for matrix, size, end in zip(unstacked(b), sizes.astype("i64"), ends, strict=True):
        is_own = (rows >= end - size) & (rows < end)
        product = lowerings.dot_general(ops.where(is_own, a, 0), matrix, ([1], [0]), ([], []), call.dtype)
        result = ops.where(is_own, product, result)
    return result


def _convolution(call: Call, x: Value, filter: Value, **params: Any) -> Value:
    axes = lowerings.ConvolutionAxes(*params["dimension_numbers"])
    form = (params[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    window = Window([filter.shape[axis] for axis in axes.filter[2:]], *form)
    groups = params["feature_group_count"], params["batch_group_count"]
    return lowerings.convolution(x, filter, axes, window, *groups, call.dtype)


def _window(call: Call) -> Window:
    params = call.step.params
    ones = [1] * len(params["window_dimensions"])
    keys = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
    return Window(*(params.get(key, ones) for key in keys))


def _combining(name: str) -> lowerings.Body:
    return lambda a, b: [ELEMENTWISE[name](a, b)]


def _pooling(name: str) -> Rule:
    def rule(call: Call, x: Value, **_: Any) -> list[Value]:
        extreme = ops.max if name == "maximum" else ops.min
        # The extreme of nothing is the number that changes no other.
        start = x.constant(0) if name == "add" else extreme(computable(x.constant([])))
        return lowerings.reduce_window(
            call.known, [x], [start.astype(x.dtype)], _window(call), _combining(name)
        )

    return rule


def _select_and_scatter_add(call: Call, source: Value, x: Value, *, select_prim: Any, **_: Any) -> Value:
    def select(a: Value, b: Value) -> list[Value]:
        return [lowerings.compare(a, b, select_prim.name.upper())]

    return lowerings.select_and_scatter(
        x, source, source.constant(0), _window(call), select, _combining("add")
    )


def _gather(
    call: Call,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Ints,
    mode: Any,
    **params: Any,
) -> Value:
    axes = IndexAxes(*dimension_numbers)
    taken = lowerings.gather(x, indices, axes, slice_sizes)
    if mode == lax.GatherScatterMode.CLIP or mode == lax.GatherScatterMode.ONE_HOT:
        return taken
    spread = [axis for axis in range(taken.ndim) if axis not in axes.window_axes]
    fits = lowerings.in_bounds(x.shape, indices, axes, slice_sizes)
    if (always := call.known.constant(fits)) is not None and always.all():
        return taken
    # Plain indexing clamps, but its gradient is a scatter, which drops what is out of range.
    is_filled = mode == lax.GatherScatterMode.FILL_OR_DROP and params["fill_value"] is not None
    if not is_filled and not is_floating(x.dtype):
        return taken
    other = x.constant(params["fill_value"], x.dtype) if is_filled else ops.stop_gradient(taken)
    return ops.where(lowerings.broadcast_in_dim(fits, taken.shape, spread), taken, other)


def _scatter(name: str | None) -> Rule:
    def rule(call: Call, x: Value, indices: Value, updates: Value, **params: Any) -> list[Value]:
        axes = IndexAxes(*params["dimension_numbers"])
        if params["mode"] == lax.GatherScatterMode.CLIP:
            sizes = {
                kept: updates.shape[at]
                for kept, at in zip(axes.kept_axes(x.ndim), axes.window_axes, strict=True)
            }
            last = [x.shape[axis] - sizes.get(axis, 1) for axis in axes.start_axes]
            indices = ops.clip(indices.astype("i64"), 0, indices.constant(last, "i64"))
        if name is not None:
            body = _combining(name)
        else:
            body = call.body("update_jaxpr") if call.step.bodies else lambda old, new: [new]
        return lowerings.scatter([x], indices, [updates], axes, body, params["unique_indices"])

    return rule


def _lu(call: Call, a: Value) -> list[Value]:
    pivots = ops.lu_pivots(a)
    return [ops.lu(a), pivots.astype("i32"), ops.pivot_order(pivots, a.shape[-2]).astype("i32")]


def _triangular_solve(call: Call, a: Value, b: Value, **params: Any) -> Value:
    form = (params[key] for key in ("left_side", "lower", "transpose_a", "unit_diagonal"))
    return lowerings.triangular_solve(a, b, *form)


def _cholesky(call: Call, a: Value) -> Value:
    """JAX gives NaN throughout the factor of a matrix that has none."""
    factor = lowerings.cholesky(a)
    fails = ops.max((~(ops.einsum("...ii->...i", factor) > 0)).astype("u8"), -1) > 0
    return ops.tril(ops.where(fails[..., None, None], math.nan, factor))


PRIMITIVES: dict[str, Rule] = {
    **{name: _of_operands(ELEMENTWISE[name]) for name in _ALIKE},
    **{name: _of_operands(ELEMENTWISE[theirs]) for name, theirs in _RENAMED.items()},
    **{name: _of_operands(lowerings.compare, name.upper()) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{name}_to": _of_operands(lowerings.compare, name.upper(), True) for name in ("eq", "lt", "le")},
    **dict.fromkeys(_IDENTITIES, lambda call, *operands, **_: operands),
    "mul": _mul,
    "pow": _pow,
    "round": _round,
    "clamp": _of_operands(lowerings.clamp),
    "polygamma": _polygamma,
    # At its peak, JAX gives it no slope.
    "bessel_i0e": lambda call, x: ops.i0e(ops.where(x == 0, 0, x)),
    "exp2": lambda call, x, **_: 2**x,
    "integer_pow": lambda call, x, y: lowerings.integer_pow(x, y),
    "select_n": lambda call, which, *cases: lowerings.select_n(which, cases),
    "stop_gradient": _of_operands(_stopped),
    "convert_element_type": lambda call, x, **_: lowerings.convert(x, call.dtype),
    "bitcast_convert_type": lambda call, x, **_: lowerings.bitcast(call.known, x, call.dtype),
    "reduce_precision": lambda call, x, exponent_bits, mantissa_bits: lowerings.reduce_precision(
        x, exponent_bits, mantissa_bits
    ),
    "iota": lambda call, dimension, **_: lowerings.iota(call.constant(0), call.dtype, call.shape, dimension),
    **dict.fromkeys(
        ("empty", "empty2"), lambda call, **_: lowerings.full(call.constant(0), 0, call.dtype, call.shape)
    ),
    "broadcast_in_dim": lambda call, x, broadcast_dimensions, **_: lowerings.broadcast_in_dim(
        x, call.shape, broadcast_dimensions
    ),
    "reshape": _reshape,
    "squeeze": lambda call, x, dimensions: x.reshape(call.shape),
    "transpose": lambda call, x, permutation: ops.permute(x, permutation),
    "rev": lambda call, x, dimensions: ops.flip(x, dimensions) if dimensions else x,
    "tile": lambda call, x, reps: ops.tile(x, reps),
    "concatenate": lambda call, *parts, dimension: ops.concat(parts, dimension),
    "stack": lambda call, *parts, axis: ops.stack(parts, axis),
    "split": lambda call, x, sizes, axis: ops.split(x, sizes, axis),
    "unstack": lambda call, x, axis: unstacked(_moved(x, axis)),
    "pad": _pad,
    "slice": lambda call, x, start_indices, limit_indices, strides: lowerings.strided_slice(
        x, start_indices, limit_indices, strides
    ),
    "dynamic_slice": lambda call, x, *starts, slice_sizes: lowerings.dynamic_slice(
        call.known, x, starts, slice_sizes
    ),
    "dynamic_update_slice": lambda call, x, update, *starts: lowerings.dynamic_update_slice(
        call.known, x, update, starts
    ),
    "gather": _gather,
    "scatter": _scatter(None),
    **{f"scatter-{name}": _scatter(_RENAMED.get(name, name)) for name in ("add", "sub", "min", "max")},
    "scatter-mul": _scatter("multiply"),
    "reduce_sum": _reduction(lowerings.summed),
    **{f"reduce_{name}": _reduction(getattr(ops, name)) for name in ("prod", "max", "min")},
    **{f"reduce_{name}": _bitwise_reduction(name) for name in ("and", "or", "xor")},
    "reduce": lambda call, *operands, dimensions, **_: lowerings.reduce(
        call.known, *_halves(operands), dimensions, call.body("jaxpr")
    ),
    "argmax": _place_of(ops.argmax),
    "argmin": _place_of(ops.argmin),
    **{f"cum{kind}": _cumulative(kind) for kind in ("sum", "prod", "logsumexp")},
    "cummax": _running_extreme(lax.max),
    "cummin": _running_extreme(lax.min),
    "sort": lambda call, *operands, dimension, num_keys, **_: lowerings.sort_by_keys(
        operands, dimension, num_keys
    ),
    "top_k": _top_k,
    "dot_general": _dot_general,
    "scaled_matmul_wrapper": _scaled_matmul,
    "ragged_dot_general": _ragged_dot,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _pooling("add"),
    "reduce_window_max": _pooling("maximum"),
    "reduce_window_min": _pooling("minimum"),
    "reduce_window": lambda call, *operands, **_: lowerings.reduce_window(
        call.known, *_halves(operands), _window(call), call.body("jaxpr")
    ),
    "select_and_scatter_add": _select_and_scatter_add,
    "lu": _lu,
    "lu_pivots_to_permutation": lambda call, pivots, permutation_size: ops.pivot_order(
        pivots, permutation_size
    ).astype(call.dtype),
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
}
