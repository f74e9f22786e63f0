"""ATen's reductions, scans, order statistics and searches."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..value import Over, Value
from .call import RULES, Call, Operand, along, axes_of, flat, rule, rules, size, with_axis


def _reduction(
    function: Any, call: Call, x: Value, dim: Over = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    return function(call.promoted(x), axes_of(x, dim), keepdim)


def _truth(function: Any, call: Call, x: Value, dim: Over = None, keepdim: bool = False) -> Value:
    flags = call.promoted(x, np.bool_)
    # Here an empty list is no axis.
    return call.promoted(flags if dim == [] else function(flags, axes_of(x, dim), keepdim))


def _position(function: Any, call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return function(flat(x), 0) if dim is None else function(with_axis(x), dim, keepdim)


def _taken(x: Value, position: Value, dim: int) -> tuple[Value, Value]:
    """All of the gradient goes to the position that is returned."""
    return ops.gather_elements(x, position, dim), position


def _extreme(function: Any, call: Call, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    x = with_axis(x)
    return _taken(x, function(_ordered(x), dim, True), dim)


def _ordered(x: Value) -> Value:
    return ops.cast(x, np.uint8) if x.dtype == np.bool_ else x


def _isnan(x: Value) -> Value:
    return x != x


rules(_reduction, {"sum": ops.sum, "prod": ops.prod, "logsumexp": ops.logsumexp})
rules(_reduction, {"amax": ops.max, "amin": ops.min, "max.default": ops.max, "min.default": ops.min})
rules(_truth, {"any": ops.max, "all": ops.min})
rules(_position, {"argmax": ops.argmax, "argmin": ops.argmin})
rules(_extreme, {"max.dim": ops.argmax, "min.dim": ops.argmin})


@rule("mean")
def _mean(call: Call, x: Value, dim: Over = None, keepdim: bool = False, *, dtype: Any = None) -> Value:
    """Unlike `sum`, it does not round its operand to a narrower `dtype` first."""
    return call.promoted(call.promoted(x, call.widest(x)).mean(axes_of(x, dim), keepdim))


def _spread(
    function: Any,
    call: Call,
    x: Value,
    dim: Over = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Any:
    return function(x, axes_of(x, dim), keepdim, 1 if correction is None else correction)


def _spread_and_mean(function: Any, call: Call, x: Value, dim: Over = None, **options: Any) -> Any:
    return _spread(function, call, x, dim, **options), x.mean(axes_of(x, dim))


rules(_spread, {"var.correction": ops.variance, "std.correction": ops.standard_deviation})
rules(_spread_and_mean, {"var_mean.correction": ops.variance, "std_mean.correction": ops.standard_deviation})


def _norm(x: Value, order: float, axes: Over) -> Value:
    """The axes are kept."""
    return ops.norm(x, axes, True) if order == 2 else ops.lp_norm(x, axes, True, order if size(x) else 0)


@rule("linalg_vector_norm", "norm")
def _vector_norm(
    call: Call, x: Value, ord: float | None = 2, dim: Over = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    return _norm(call.promoted(x), 2 if ord is None else ord, axes_of(x, dim))


RULES["dist"] = lambda call, a, other, p=2: _norm(call.promoted(a) - call.promoted(other), p, None)


@rule("cdist", "_cdist_forward")
def _cdist(call: Call, a: Value, b: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    by_product = compute_mode == 1 or (not compute_mode and max(a.shape[-2], b.shape[-2]) > 25)
    if p != 2 or not by_product or call.result.dtype == np.float64:
        return _norm(a[..., None, :] - b[..., None, :, :], p, -1)
    # One product holds every term of |a|^2 + |b|^2 - 2ab. Each is exact in f64, so nothing cancels.
    left = ops.concat([a * a, ops.full_like(a, 1), -2 * a], -1)
    squares = ops.matmul(left, ops.concat([ops.full_like(b, 1), b * b, b], -1), transpose_b=True)
    return ops.where(squares <= 0, 0, ops.sqrt(ops.where(squares <= 0, 1, squares)))


@rule("pdist", "_pdist_forward")
def _pdist(call: Call, x: Value, p: float = 2) -> Value:
    first, second = np.triu_indices(x.shape[0], 1)
    return _norm(ops.gather(x, first) - ops.gather(x, second), p, -1)


@rule("_weight_norm")
def _weight_norm(call: Call, v: Value, g: Value, dim: int = 0) -> Value:
    v = call.promoted(v)
    # -1 stands for the norm of the whole tensor, and not for the last axis.
    others = [axis for axis in range(v.ndim) if dim == -1 or axis != dim % v.ndim]
    return v * (call.promoted(g) / (ops.norm(v, others, True) if others else abs(v)))


@rule("cosine_similarity")
def _cosine_similarity(call: Call, a: Value, b: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    def unit(x: Value) -> Value:
        x = with_axis(ops.broadcast(call.promoted(x), np.broadcast_shapes(a.shape, b.shape)))
        length = ops.norm(x, dim, True)
        # PyTorch raises a short length to eps without telling autograd.
        return x / ops.where(length < eps, eps + (length - ops.stop_gradient(length)), length)

    return (unit(a) * unit(b)).sum(dim)


def _places(x: Value, dim: int) -> Value:
    return ops.broadcast(along(ops.iota(x, x.shape[dim]), dim, x.ndim), x.shape)


RULES["cumsum"] = lambda call, x, dim, dtype=None: ops.cumsum(with_axis(call.promoted(x)), dim)
RULES["cumprod"] = lambda call, x, dim, dtype=None: ops.cumprod(with_axis(call.promoted(x)), dim)
RULES["logcumsumexp"] = RULES["_logcumsumexp"] = lambda call, x, dim: ops.logcumsumexp(with_axis(x), dim)


def _running(holds: Callable[[Value, Value], Value], call: Call, x: Value, dim: int) -> tuple[Value, Value]:
    """Of equal values, and of NaNs, the last stands."""
    x = with_axis(x)
    keys, best = _ordered(x), _places(x, dim)
    for bit in range(max(x.shape[dim] - 1, 0).bit_length()):
        rival = ops.gather(best, np.maximum(np.arange(x.shape[dim]) - 2**bit, 0), dim)
        later, earlier = ops.gather_elements(keys, best, dim), ops.gather_elements(keys, rival, dim)
        best = ops.where(holds(later, earlier) | _isnan(later), best, rival)
    return _taken(x, best, dim)


rules(_running, {"cummax": ops.greater_equal, "cummin": ops.less_equal})


@rule("sort")
def _sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    x = with_axis(x)
    return _taken(x, ops.argsort(_ordered(x), dim, descending), dim)


@rule("topk")
def _topk(call: Call, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return ops.top_k(with_axis(x), k, dim, largest)


@rule("kthvalue")
def _kthvalue(call: Call, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    x = with_axis(x)
    return _taken(x, ops.slice(ops.argsort(x, dim), dim, k - 1, k), dim)


def _median_along(skips_nan: bool, call: Call, x: Value, dim: int, keepdim: bool = False) -> Any:
    """The lower of the two in the middle. NaNs sort last, and the first is the result unless skipped."""
    x = with_axis(x)
    numbers = ops.cast(x == x, np.int64).sum(dim, True)
    middle = ops.maximum(numbers - 1, 0) / 2
    rank = middle if skips_nan else ops.where(numbers < x.shape[dim], numbers, middle)
    return _taken(x, ops.gather_elements(ops.argsort(x, dim), rank, dim), dim)


def _median(skips_nan: bool, call: Call, x: Value) -> Value:
    if size(x) == 0:
        return call.spread(math.nan) if is_floating(x.dtype) else NotImplemented
    x = flat(x)
    median: Value = _median_along(skips_nan, call, x, 0)[0]
    if not is_floating(x.dtype):
        return median
    # The elements that equal it share the gradient, as they do in `max`.
    return ops.max(ops.where((x == median) | (_isnan(x) & _isnan(median)), x, -math.inf))


rules(_median_along, {"median.dim": False, "nanmedian.dim": True})
rules(_median, {"median.default": False, "nanmedian.default": True})


def _quantile(
    skips_nan: bool,
    call: Call,
    x: Value,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Value:
    axis = 0 if dim is None or x.ndim == 0 else dim % x.ndim
    x = flat(x) if dim is None else with_axis(x)
    x = ops.permute(x, [*range(axis), *range(axis + 1, x.ndim), axis])
    ordered, last = _sort(call, x)[0], x.shape[-1] - 1
    numbers = ops.cast(x == x, np.int64).sum(-1, True)
    rank = flat(call.rounded(q, call.result.dtype)) * call.promoted(ops.maximum(numbers - 1, 0))
    rank = rank if skips_nan else ops.where(numbers <= last, last, rank)

    def element(choose: Callable[[Value], Value]) -> Value:
        """Which it is hangs on how PyTorch rounds the rank."""
        place = choose(call.rounded(ops.stop_gradient(rank), call.result.dtype))
        return ops.gather_elements(ordered, ops.cast(place, np.int64), -1)

    if interpolation in ("linear", "midpoint"):
        weight = rank - ops.floor(call.rounded(rank, call.result.dtype)) if interpolation == "linear" else 0.5
        result: Value = RULES["lerp"](call, element(ops.floor), element(ops.ceil), weight)
    else:
        result = element({"lower": ops.floor, "higher": ops.ceil, "nearest": ops.round}[interpolation])
    return ops.permute(result, [x.ndim - 1, *range(x.ndim - 1)])


rules(_quantile, {"quantile": False, "nanquantile": True})


@rule("cov")
def _cov(
    call: Call, x: Value, *, correction: int = 1, fweights: Value | None = None, aweights: Value | None = None
) -> Value:
    x = call.promoted(x if x.ndim == 2 else flat(x)[None])
    counts, trust = (call.promoted(1 if each is None else each) for each in (fweights, aweights))
    weights = ops.broadcast(counts * trust, x.shape[1:])
    total = weights.sum()
    centred = x - (x * weights).sum(1, True) / total
    freedom = total - (correction if aweights is None else correction * (weights * trust).sum() / total)
    return ops.matmul(centred, centred * weights, transpose_b=True) / ops.relu(freedom)


@rule("corrcoef")
def _corrcoef(call: Call, x: Value) -> Value:
    products = _cov(call, x)
    if size(products) == 1:
        return products / products
    spreads = ops.sqrt(RULES["diagonal.default"](call, products))
    return ops.clip(products / spreads[:, None] / spreads, -1, 1)


@rule("mode")
def _mode(call: Call, x: Value, dim: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The least of the most frequent values, at the last place that has it."""
    x = with_axis(x)
    order, places = ops.argsort(_ordered(x), dim), _places(x, dim)
    values = ops.gather_elements(_ordered(x), order, dim)
    starts = ops.where(values == ops.gather_elements(values, ops.maximum(places - 1, 0), dim), 0, places)
    run_lengths = places - _running(ops.greater_equal, call, starts, dim)[0]
    return _taken(x, ops.gather_elements(order, ops.argmax(run_lengths, dim, True), dim), dim)


def insertion_points(sequence: Value, values: Value, right: bool) -> Value:
    """Along the last axis. It is PyTorch's bisection, so NaNs and unsorted sequences give its answers too."""
    extent = sequence.shape[-1]
    start, end = (ops.broadcast(values.constant(bound, np.int64), values.shape) for bound in (0, extent))
    for _ in range(extent.bit_length()):
        middle = start + (end - start) / 2
        pivot = ops.gather_elements(sequence, ops.minimum(middle, extent - 1), -1)
        goes_left = (pivot > values if right else pivot >= values) | (start == end)
        start, end = ops.where(goes_left, start, middle + 1), ops.where(goes_left, middle, end)
    return start


@rule("searchsorted")
def _searchsorted(
    call: Call,
    sequence: Value,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    dtype = call.common_dtype(sequence, values)
    sequence, values = call.rounded(sequence, dtype), call.rounded(values, dtype)
    if sorter is not None:
        sequence = ops.gather_elements(sequence, sorter, -1)
    points = insertion_points(
        sequence, flat(values) if sequence.ndim == 1 else values, right or side == "right"
    )
    return call.promoted(points.reshape(call.shape))


@rule("bucketize")
def _bucketize(
    call: Call, values: Operand, boundaries: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    return _searchsorted(call, boundaries, values, right=right)


@rule("isin")
def _isin(
    call: Call, elements: Operand, tests: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Value:
    dtype = call.common_dtype(elements, tests)
    elements, tests = flat(call.rounded(elements, dtype)), flat(call.rounded(tests, dtype))
    if size(tests) == 0:
        return call.spread(invert)
    # A NaN equals nothing, and would mislead the search.
    known = ops.gather(tests, ops.argsort(tests))
    keys = ops.where(_isnan(known), math.inf, known) if is_floating(dtype) else known
    nearest = ops.gather(known, ops.minimum(insertion_points(keys, elements, False), size(tests) - 1))
    return (nearest != elements if invert else nearest == elements).reshape(call.shape)
