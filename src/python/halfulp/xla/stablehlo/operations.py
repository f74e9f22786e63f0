"""A rule for each operation of StableHLO and CHLO. It maps attributes to the arguments of a lowering."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...arrays import is_floating
from ...errors import UnsupportedError
from ...value import Value
from .. import lowerings as xla
from ..lowerings.indexing import clamped_starts
from ..lowerings.layout import along, other_axes
from .call import Call, Rule
from .program import dtype_called
from .stacks import Written, settled


def _constant(call: Call) -> Value:
    return ops.broadcast(call.recorder.constant(call["value"]), call.shape())


def _compare(call: Call, a: Value, b: Value) -> Value:
    return xla.compare(a, b, call["comparison_direction"], call.get("compare_type") == "TOTALORDER")


def _polygamma(call: Call, n: Value, x: Value) -> Value:
    orders = np.broadcast_to(call.known.decide(n, call.title).astype(np.float64), n.shape)
    result = xla.full(x, math.nan, x.dtype, np.broadcast_shapes(n.shape, x.shape))
    for order in np.unique(orders[(orders >= 0) & (orders == np.floor(orders))]).tolist():
        term = ops.polygamma(x, int(order)) if order > 0 else ops.digamma(x)
        result = ops.where(x.constant(orders == order), term, result)
    return result


def _plainly(function: Any) -> Rule:
    return lambda _, *operands: function(*operands)


def _with_broadcast(rule: Rule) -> Rule:
    """CHLO's form of a binary operation. Without its attribute it broadcasts as NumPy does."""

    def broadcasting(call: Call, a: Value, b: Value) -> Any:
        if (axes := call.get("broadcast_dimensions")) and a.ndim != b.ndim:
            lower, rank = (a, b.ndim) if a.ndim < b.ndim else (b, a.ndim)
            raised = ops.unsqueeze(lower, other_axes(rank, axes))
            a, b = (raised, b) if lower is a else (a, raised)
        return rule(call, a, b)

    return broadcasting


#: By the name after "stablehlo." or "chlo.", as are all the tables here.
_ELEMENTWISE: dict[str, Rule] = {
    **{name: _plainly(function) for name, function in xla.ELEMENTWISE.items()},
    "constant": _constant,
    "constant_like": lambda call, x: xla.full(x, call["value"], x.dtype, x.shape),
    "compare": _compare,
    "polygamma": _polygamma,
    "select": _plainly(ops.where),
    "clamp": _plainly(xla.clamp),
    "convert": lambda call, x: xla.convert(x, call.dtype()),
    "bitcast_convert": lambda call, x: xla.bitcast(call.known, x, call.dtype()),
    "reduce_precision": lambda call, x: xla.reduce_precision(x, call["exponent_bits"], call["mantissa_bits"]),
    "real": lambda _, x: x,
    "conj": lambda _, x: x,
    "imag": lambda _, x: xla.full(x, 0, x.dtype, x.shape),
    "optimization_barrier": lambda _, *operands: list(operands),
    "reshape": lambda call, x: x if call.recorder.is_body else x.reshape(call.shape()),
    "broadcast_in_dim": lambda call, x: (
        x if call.recorder.is_body else xla.broadcast_in_dim(x, call.shape(), call["broadcast_dimensions"])
    ),
}


def _dynamic_slice(call: Call, x: Value, *starts: Value) -> Value:
    sizes = call["slice_sizes"]
    if x.ndim and sizes == [1, *x.shape[1:]]:
        first = (
            clamped_starts(call.known, x.shape, starts, sizes)[0]
            if call.known.is_constant(starts[0])
            else None
        )
        if isinstance(first, int):
            return call.recorder.stacks.row(x, first)
    return xla.dynamic_slice(call.known, x, starts, sizes)


def _dynamic_update_slice(call: Call, x: Value | Written, update: Value | Written, *starts: Value) -> Any:
    row = settled(update)
    if x.shape and row.shape == (1, *x.shape[1:]) and call.known.is_constant(starts[0]):
        first = clamped_starts(call.known, x.shape, starts, row.shape)[0]
        if isinstance(first, int):
            return Written(x, first, row, x.shape)
    return xla.dynamic_update_slice(call.known, settled(x), row, starts)


def _with_starts_last(indices: Value, axis: int, batch_axes: Sequence[int]) -> tuple[Value, list[int]]:
    batch = [each - (each > axis) for each in batch_axes]
    if axis == indices.ndim:
        return indices[..., None], batch
    return ops.permute(indices, [*other_axes(indices.ndim, [axis]), axis]), batch


def _gather(call: Call, x: Value, indices: Value, sizes: Value | None = None) -> Value:
    numbers = call["dimension_numbers"]
    indices, batch = _with_starts_last(
        indices, numbers["index_vector_dim"], numbers["start_indices_batching_dims"]
    )
    axes = xla.IndexAxes(
        numbers["offset_dims"],
        numbers["collapsed_slice_dims"],
        numbers["start_index_map"],
        numbers["operand_batching_dims"],
        batch,
    )
    return xla.gather(x, indices, axes, call["slice_sizes"] if sizes is None else call.integers(sizes))


def _scatter(call: Call, *operands: Value) -> list[Value]:
    numbers, count = call["scatter_dimension_numbers"], len(operands) // 2
    indices, batch = _with_starts_last(
        operands[count], numbers["index_vector_dim"], numbers["scatter_indices_batching_dims"]
    )
    axes = xla.IndexAxes(
        numbers["update_window_dims"],
        numbers["inserted_window_dims"],
        numbers["scattered_dims_to_operand_dims"],
        numbers["input_batching_dims"],
        batch,
    )
    old, updates = call.promoted(operands[:count]), call.promoted(operands[count + 1 :])
    return xla.scatter(old, indices, updates, axes, call.body(), call.get("unique_indices", False))


def _index_select(call: Call, x: Value, indices: Value) -> Value:
    axis, batch = call["dim"] % x.ndim, range(call["batch_dims"] % (indices.ndim + 1))
    shift = indices.ndim - len(batch) - 1
    window = [each + (shift if each > axis else 0) for each in other_axes(x.ndim, batch, [axis])]
    sizes = [1 if each in batch or each == axis else extent for each, extent in enumerate(x.shape)]
    return xla.gather(x, indices[..., None], xla.IndexAxes(window, [axis], [axis], batch, batch), sizes)


def _as_multiplied(x: Value, algorithm: dict[str, Any] | None, side: str) -> Value:
    """An algorithm of one pass rounds each operand to a dtype. Machines differ in how they make a tf32."""
    if algorithm is None or algorithm["num_primitive_operations"] > 1 or not is_floating(x.dtype):
        return x
    name = algorithm[f"{side}_precision_type"]
    if name == "tf32":
        return x
    if (dtype := dtype_called(name)) is None:
        raise UnsupportedError(f"the algorithm of a dot_general rounds to {name}, which halfulp lacks")
    return x.astype(dtype).astype(x.dtype)


def _dot_general(call: Call, a: Value, b: Value) -> Value:
    numbers, algorithm = call["dot_dimension_numbers"], call.get("algorithm")
    contracting, batch = (
        [numbers[f"{side}_{kind}_dimensions"] for side in ("lhs", "rhs")]
        for kind in ("contracting", "batching")
    )
    a, b = _as_multiplied(a, algorithm, "lhs"), _as_multiplied(b, algorithm, "rhs")
    return xla.dot_general(a, b, contracting, batch, call.dtype())


def _window(call: Call, size: Sequence[int], base: str, taps: str, padding: Any = None) -> xla.Window:
    ones = [1] * len(size)
    padding = np.broadcast_to(call.get("padding", 0) if padding is None else padding, (len(size), 2)).tolist()
    return xla.Window(
        size, call.get("window_strides") or ones, padding, call.get(base) or ones, call.get(taps) or ones
    )


def _convolution(call: Call, x: Value, filter: Value, padding: Value | None = None) -> Value:
    def axes_of(operand: str, *leading: str) -> list[int]:
        numbers = call["dimension_numbers"]
        first = [numbers[f"{operand}_{each}_dimension"] for each in leading]
        return [*first, *numbers[f"{operand}_spatial_dimensions"]]

    image, result = axes_of("input", "batch", "feature"), axes_of("output", "batch", "feature")
    taps = axes_of("kernel", "output_feature", "input_feature")
    if reversed_axes := [
        axis for axis, flag in zip(taps[2:], call.get("window_reversal", ()), strict=False) if flag
    ]:
        filter = ops.flip(filter, reversed_axes)
    size = [filter.shape[axis] for axis in taps[2:]]
    window = _window(
        call, size, "lhs_dilation", "rhs_dilation", None if padding is None else call.integers(padding)
    )
    groups = call["feature_group_count"], call["batch_group_count"]
    return xla.convolution(x, filter, xla.ConvolutionAxes(image, taps, result), window, *groups, call.dtype())


def _halves(call: Call, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    return call.promoted(operands[: len(operands) // 2]), call.promoted(operands[len(operands) // 2 :])


def _sliding(call: Call, rank: int) -> xla.Window:
    return _window(call, call.get("window_dimensions") or [1] * rank, "base_dilations", "window_dilations")


def _select_and_scatter(call: Call, x: Value, source: Value, init: Value) -> Value:
    source, init = call.promoted([source, init], 1)
    return xla.select_and_scatter(x, source, init, _sliding(call, x.ndim), call.body(0), call.body(1))


def _features_second(call: Call, x: Value) -> Value:
    """As halfulp's batch norms take it. Doing it again undoes it."""
    return x[None] if x.ndim == 1 else ops.transpose(x, 1, call["feature_index"])


def _batch_norm_inference(
    call: Call, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Value:
    normal = ops.batch_norm_inference(
        _features_second(call, x), mean, variance, scale, offset, call["epsilon"]
    )
    return normal[0] if x.ndim == 1 else _features_second(call, normal)


def _batch_norm_training(call: Call, x: Value, scale: Value, offset: Value) -> list[Value]:
    normal = ops.batch_norm(_features_second(call, x), scale, offset, call["epsilon"])
    others = other_axes(x.ndim, [call["feature_index"]])
    return [
        normal[0] if x.ndim == 1 else _features_second(call, normal),
        ops.mean(x, others),
        ops.variance(x, others),
    ]


def _batch_norm_grad(call: Call, *operands: Value) -> list[Value]:
    """In f64, as a composite with several results would be."""
    axis, rank = call["feature_index"], operands[0].ndim
    x, scale, mean, variance, cotangent = (
        each.astype("f64") if at in (0, 4) else along(each.astype("f64"), axis, rank)
        for at, each in enumerate(operands)
    )
    others, inverse = other_axes(rank, [axis]), ops.rsqrt(variance + call["epsilon"])
    normal = (x - mean) * inverse
    centred = (
        cotangent - ops.mean(cotangent, others, True) - normal * ops.mean(cotangent * normal, others, True)
    )
    results = (scale * inverse * centred, ops.dot(cotangent, normal, others), ops.sum(cotangent, others))
    return [each.astype(call.dtype(at)) for at, each in enumerate(results)]


def top_k(call: Call, x: Value, count: int) -> list[Value]:
    order = ops.argsort(xla.total_order_key(call.known, x), -1, True)[..., :count]
    return [ops.gather_elements(x, order, -1), order.astype("i32")]


def _triangular_solve(call: Call, a: Value, b: Value) -> Value:
    transposes = call["transpose_a"] != "NO_TRANSPOSE"
    return xla.triangular_solve(a, b, call["left_side"], call["lower"], transposes, call["unit_diagonal"])


def _iota(call: Call, shape: Value | None = None) -> Value:
    extents = call.shape() if shape is None else call.integers(shape)
    return xla.iota(call.recorder.constant(0), call.dtype(), extents, call["iota_dimension"])


def _while(call: Call, *carried: Any) -> list[Any]:
    condition, body = (functools.partial(call.recorder.region, each) for each in call.operation.regions)
    return xla.while_loop(call.known, lambda *now: [settled(condition(*now)[0])], body, carried, call.title)


def _branch(call: Call, index: Value) -> list[Any]:
    branches = [functools.partial(call.recorder.region, each) for each in call.operation.regions]
    return xla.branch(call.known, index, branches[::-1] if index.dtype == np.bool_ else branches, call.title)


_STRUCTURAL: dict[str, Rule] = {
    "iota": _iota,
    "dynamic_iota": _iota,
    "transpose": lambda call, x: ops.permute(x, call["permutation"]),
    "reverse": lambda call, x: ops.flip(x, call["dimensions"]) if call["dimensions"] else x,
    "concatenate": lambda call, *parts: ops.concat(list(parts), call["dimension"]),
    "broadcast": lambda call, x: ops.broadcast(x, [*call["broadcast_sizes"], *x.shape]),
    "slice": lambda call, x: xla.strided_slice(
        x, call["start_indices"], call["limit_indices"], call["strides"]
    ),
    "pad": lambda call, x, fill: xla.pad(
        x, fill, call["edge_padding_low"], call["edge_padding_high"], call["interior_padding"]
    ),
    "get_dimension_size": lambda call, x: x.constant(x.shape[call["dimension"]], call.dtype()),
    "set_dimension_size": lambda call, x, size: ops.slice(x, call["dimension"], 0, call.integers(size)),
    "dynamic_reshape": lambda call, x, shape: x.reshape(call.integers(shape)),
    "dynamic_broadcast_in_dim": lambda call, x, shape: xla.broadcast_in_dim(
        x, call.integers(shape), call["broadcast_dimensions"]
    ),
    "real_dynamic_slice": lambda call, x, *bounds: xla.strided_slice(x, *map(call.integers, bounds)),
    "dynamic_pad": lambda call, x, fill, *amounts: xla.pad(x, fill, *map(call.integers, amounts)),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "dynamic_gather": _gather,
    "torch_index_select": _index_select,
    "scatter": _scatter,
    "dot_general": _dot_general,
    "dot": lambda call, a, b: xla.dot_general(a, b, ([a.ndim - 1], [0]), ([], []), call.dtype()),
    "einsum": lambda call, a, b: ops.einsum(call["einsum_config"], a, b),
    "unary_einsum": lambda call, x: ops.einsum(call["einsum_config"], x),
    "convolution": _convolution,
    "dynamic_conv": _convolution,
    "reduce": lambda call, *operands: xla.reduce(
        call.known, *_halves(call, operands), call["dimensions"], call.body()
    ),
    "reduce_window": lambda call, *operands: xla.reduce_window(
        call.known, *_halves(call, operands), _sliding(call, operands[0].ndim), call.body()
    ),
    "select_and_scatter": _select_and_scatter,
    "map": lambda call, *operands: ops.broadcast(call.body()(*operands)[0], operands[0].shape),
    "sort": lambda call, *operands: xla.sort(operands, call.get("dimension", -1), call.body()),
    "top_k": lambda call, x: top_k(call, x, call["k"]),
    "batch_norm_inference": _batch_norm_inference,
    "batch_norm_training": _batch_norm_training,
    "batch_norm_grad": _batch_norm_grad,
    "cholesky": lambda call, a: xla.cholesky(a, call.get("lower", False)),
    "triangular_solve": _triangular_solve,
    "rng_bit_generator": lambda call, state: xla.rng_bit_generator(
        state, call["rng_algorithm"], call.dtype(1), call.shape(1)
    ),
    "while": _while,
    "if": _branch,
    "case": _branch,
    "tuple": lambda _, *parts: [parts],
    "get_tuple_element": lambda call, parts: [parts[call["index"]]],
    "create_token": lambda _: [None],
    "after_all": lambda *_: [None],
    "broadcast_select": _plainly(ops.where),
    **{
        f"broadcast_{name}": _with_broadcast(_ELEMENTWISE[name])
        for name in (
            "add and atan2 compare divide maximum minimum multiply next_after or polygamma power remainder "
            "shift_left shift_right_arithmetic shift_right_logical subtract xor"
        ).split()
    },
}


def _in_both_dialects(table: dict[str, Rule]) -> dict[str, Rule]:
    """The parser has refused each name that its dialect lacks."""
    return {f"{dialect}.{name}": rule for name, rule in table.items() for dialect in ("stablehlo", "chlo")}


#: Shardy's operations say where values live. On one machine they change none.
_SHARDING: dict[str, Rule] = {
    "sdy.sharding_constraint": lambda _, x: x,
    "sdy.reshard": lambda _, x: x,
    "sdy.propagation_barrier": lambda _, x: x,
    "sdy.sharding_group": lambda *_: [],
    "sdy.constant": _constant,
    "sdy.named_computation": lambda call, *operands: call.recorder.region(
        call.operation.regions[0], *operands
    ),
}
RULES = _in_both_dialects(_ELEMENTWISE | _STRUCTURAL) | _SHARDING | {"arith.constant": _constant}
#: Those that mean the same for a whole array as for each of its elements.
BODY_OPERATIONS = _in_both_dialects(_ELEMENTWISE).keys()
#: Those whose regions are no such bodies.
CONTROL = {"stablehlo.while", "stablehlo.if", "stablehlo.case", "sdy.named_computation"}
#: Those that take a stack that is not put together yet.
PASSING_STACKS = {"stablehlo.while", "stablehlo.dynamic_update_slice", "stablehlo.optimization_barrier"}
