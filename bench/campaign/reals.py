"""A network in mpmath, element by element. It shares no arithmetic and no derivative rule with halfulp."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ml_dtypes
import mpmath as mp
import numpy as np

from halfulp.arrays import Array, is_floating
from halfulp.backends.walk import Framework, Ints, Window
from halfulp.graph import Node

from .scalars import OF_FLOATS, OF_INTEGERS, Function, Number, is_ordinary, real

_COMBINATIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def _each(function: Function, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _built(shape: Sequence[int], element: Callable[[tuple[int, ...]], Number]) -> Array:
    return np.array([element(index) for index in np.ndindex(*shape)], object).reshape(shape)


def _wrapped(dtype: np.dtype[Any], x: Number) -> Number:
    if dtype == np.bool_:
        return bool(x)
    limits = ml_dtypes.iinfo(dtype)
    return (int(x) - int(limits.min)) % 2**limits.bits + int(limits.min)


def _scalar(name: str, *operands: Number) -> Number:
    return (OF_INTEGERS if isinstance(operands[0], int) else OF_FLOATS)[name](*operands)


def _combined(kind: str, node: Node, terms: Iterable[Number]) -> Number:
    terms = list(terms)
    if kind == "mean":
        return OF_FLOATS["div"](_combined("sum", node, terms), real(len(terms)))
    if terms:
        return functools.reduce(functools.partial(_scalar, _COMBINATIONS[kind]), terms)
    of_nothing = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}[kind]
    return _converted(node.dtype, False, real(of_nothing))


def _converted(dtype: np.dtype[Any], saturate: bool, x: Number) -> Number:
    """A float is not rounded here."""
    if dtype == np.bool_:
        return bool(x != 0)
    if is_floating(dtype):
        largest = float(ml_dtypes.finfo(dtype).max)
        return real(mp.sign(x) * largest if saturate and abs(x) > largest else x)
    if isinstance(x, int):
        return x
    limits = ml_dtypes.iinfo(dtype)
    return 0 if mp.isnan(x) else int(min(max(x, int(limits.min)), int(limits.max)))


def _order(x: Number) -> tuple[bool, Number]:
    """NaN is the largest."""
    return (True, 0) if mp.isnan(x) else (False, x)


def _rows(x: Array, axes: Ints) -> Iterator[list[Number]]:
    """The elements along the axes, for each place on the others."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved = x.transpose(*kept, *axes)
    return (list(moved[(*index, ...)].flat) for index in np.ndindex(moved.shape[: len(kept)]))


def _along(x: Array, axis: int, function: Callable[[list[Number]], list[Number]]) -> Array:
    moved = np.moveaxis(x, axis, -1)
    return np.moveaxis(np.array([*map(function, _rows(x, [axis]))], object).reshape(moved.shape), -1, axis)


def _first_largest(row: list[Number]) -> int:
    return max(range(len(row)), key=lambda at: _order(row[at]))


def _reduce(kind: str, node: Node, x: Array, axes: Ints, keep: bool = True) -> Array:
    def reduced(row: list[Number]) -> Number:
        if kind in ("argmax", "argmin"):
            return _first_largest(row if kind == "argmax" else [-each for each in row])
        return _combined(kind, node, row)

    return np.array([*map(reduced, _rows(x, axes))], object).reshape(node.shape)


def _cumsum(node: Node, x: Array, axis: int, reverse: bool, exclusive: bool) -> Array:
    def sums(row: list[Number]) -> list[Number]:
        parts = (row[at + exclusive :] if reverse else row[: at + 1 - exclusive] for at in range(len(row)))
        return [_combined("sum", node, part) for part in parts]

    return _along(x, axis, sums)


def _gathered(
    kind: str, node: Node, terms: Iterable[tuple[tuple[int, ...], Number]], base: Sequence[Array] = ()
) -> Array:
    """Each element of the result from the terms that name it, after that of the base if there is one."""
    lists = {index: [each[index] for each in base] for index in np.ndindex(*node.shape)}
    for index, term in terms:
        lists[index].append(term)
    return _built(node.shape, lambda index: _combined(kind, node, lists[index]))


def _matmul(node: Node, a: Array, b: Array, *addend: Array) -> Array:
    terms = (
        ((*batch, i, j), _scalar("mul", a[(*batch, i, k)], b[(*batch, k, j)]))
        for *batch, i, j, k in np.ndindex(*node.shape, a.shape[-1])
    )
    return _gathered("sum", node, terms, addend)


def _taps(window: Window, position: Sequence[int], image: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Those that are not in the padding, with their places in the image."""
    for tap in np.ndindex(*window.size):
        axes = zip(position, tap, window.stride, window.dilation, window.pad_before, strict=True)
        place = tuple(p * stride + t * dilation - pad for p, t, stride, dilation, pad in axes)
        if all(0 <= at < extent for at, extent in zip(place, image, strict=True)):
            yield tap, place


def _conv(side: int, node: Node, a: Array, b: Array, *addend: Array, **form: Any) -> Array:
    """`side` is that of the result among the image, the response and the filter."""
    window, shapes = Window(**form), [a.shape, b.shape]
    shapes.insert(side, node.shape)
    image, response, weights = shapes

    def terms() -> Iterator[tuple[tuple[int, ...], Number]]:
        for (n, out, *position), c in itertools.product(np.ndindex(*response), range(weights[1])):
            channel = out // (response[1] // window.groups) * weights[1] + c
            for tap, place in _taps(window, position, image[2:]):
                indices = [(n, channel, *place), (n, out, *position), (out, c, *tap)]
                result = indices.pop(side)
                yield result, _scalar("mul", a[indices[0]], b[indices[1]])

    return _gathered("sum", node, terms(), addend)


def _max_pool(gives_indices: bool, node: Node, x: Array, **form: Any) -> Array:
    def element(index: tuple[int, ...]) -> Number:
        places = [place for _, place in _taps(Window(**form), index[2:], x.shape[2:])]
        row = [x[index[:2] + place] for place in places]
        winner = int(np.ravel_multi_index(places[_first_largest(row)], x.shape[2:]))
        return winner if gives_indices else _combined("max", node, row)

    return _built(node.shape, element)


def _unfolded(shape: Sequence[int], window: Window) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
    """From [..., position, tap] to [..., place in the image]."""
    rank = len(window.size)
    return lambda index: (
        index[: -2 * rank] + dict(_taps(window, index[-2 * rank : -rank], shape[-rank:])).pop(index[-rank:])
    )


def _unfold(node: Node, x: Array, **form: Any) -> Array:
    source = _unfolded(x.shape, Window(**form))
    return _built(node.shape, lambda index: x[source(index)])


def _fold(node: Node, x: Array, **form: Any) -> Array:
    target = _unfolded(node.shape, Window(**form))
    return _gathered("sum", node, ((target(index), term) for index, term in np.ndenumerate(x)))


def _strided(index: Sequence[int], start: Ints, step: Ints) -> tuple[int, ...]:
    return tuple(first + at * stride for at, first, stride in zip(index, start, step, strict=True))


def _slice(node: Node, x: Array, start: Ints, step: Ints) -> Array:
    return _built(node.shape, lambda index: x[_strided(index, start, step)])


def _pad(node: Node, x: Array, fill: Array, start: Ints, step: Ints) -> Array:
    placed = {_strided(index, start, step): element for index, element in np.ndenumerate(x)}
    return _built(node.shape, lambda index: placed.get(index, fill[()]))


def _scatter(node: Node, base: Array, index: Array, updates: Array, axis: int, kind: str) -> Array:
    terms = (
        ((*at[:axis], index[at] % base.shape[axis], *at[axis + 1 :]), term)
        for at, term in np.ndenumerate(updates)
    )
    return _gathered(kind, node, terms, [base])


def _elementwise(name: str, node: Node, *operands: Array) -> Array:
    return _each(functools.partial(_scalar, name), *operands)


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_elementwise, name) for name in OF_FLOATS | OF_INTEGERS},
    **{name: functools.partial(_reduce, name) for name in (*_COMBINATIONS, "mean", "argmax", "argmin")},
    "where": lambda node, condition, a, b: np.where(condition.astype(bool), a, b),
    "add_all": lambda node, *terms: _reduce("sum", node, np.stack(terms), [0]),
    "cumsum": _cumsum,
    "prod_of_others": lambda node, x: _along(
        x,
        x.ndim - 1,
        lambda row: [_combined("prod", node, row[:at] + row[at + 1 :]) for at in range(len(row))],
    ),
    "argsort": lambda node, x, axis, descending: _along(
        x, axis, lambda row: sorted(range(len(row)), key=lambda at: _order(row[at]), reverse=descending)
    ),
    "matmul": _matmul,
    "conv_transpose": functools.partial(_conv, 0),
    "conv": functools.partial(_conv, 1),
    "conv_filter": functools.partial(_conv, 2),
    "max_pool": functools.partial(_max_pool, False),
    "max_pool_indices": functools.partial(_max_pool, True),
    "unfold": _unfold,
    "fold": _fold,
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x, order: x.transpose(order),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "slice": _slice,
    "pad": _pad,
    "concat": lambda node, *parts, axis: np.concatenate(parts, axis),
    "gather": lambda node, x, index, axis: np.take_along_axis(x, index.astype(np.int64), axis),
    "scatter": _scatter,
}


def _typed(function: Callable[..., Any], node: Node, *operands: Array, **attributes: Any) -> Array:
    result = np.asarray(function(node, *operands, **attributes), object)
    return result if is_floating(node.dtype) else _each(functools.partial(_wrapped, node.dtype), result)


class Reals(Framework):
    """Arrays hold mpmath's numbers at its working precision. A composite is its recipe.

    For a difference quotient to be the derivative, `stop_gradient` and the rounding of a cast must not follow
    the step. So after `hold`, each gives what it gave in the first walk.
    """

    name = "mpmath"
    composites: dict[str, Any] = {}

    def __init__(self) -> None:
        own: dict[str, Function] = {"stop_gradient": lambda node, x: self._held(x), "cast": self._rounded}
        self.primitives = {
            name: functools.partial(_typed, each) for name, each in (_PRIMITIVES | own).items()
        }
        self._first: list[Array] = []
        self._replay: Iterator[Array] | None = None

    def hold(self) -> None:
        self._replay = iter(self._first)

    def _held(self, x: Array) -> Array:
        if self._replay is not None:
            return next(self._replay)
        self._first.append(x)
        return x

    def _rounded(self, node: Node, x: Array, saturate: bool) -> Array:
        exact = _each(functools.partial(_converted, node.dtype, saturate), x)
        if not is_floating(node.dtype) or node.dtype == np.float64:
            return exact
        first = self._held(exact)
        with np.errstate(all="ignore"):
            rounded = self.array(first.astype(np.float64).astype(node.dtype))
        return _each(
            lambda r, now, then: real(r + (now - then)) if now != then and is_ordinary(now) else r,
            rounded,
            exact,
            first,
        )

    def array(self, value: Array) -> Array:
        if is_floating(value.dtype):
            with np.errstate(all="ignore"):
                return _each(real, value.astype(np.float64))
        return value.astype(np.int64 if value.dtype.kind == "V" else value.dtype).astype(object)

    def cast(self, value: Array, node: Node) -> Array:
        return _each(functools.partial(_converted, node.dtype, False), value)

    def with_gradients(self, operands: Sequence[Array], pullback: Any) -> Array:
        raise NotImplementedError("a custom gradient is no derivative, so differences cannot confirm it")
