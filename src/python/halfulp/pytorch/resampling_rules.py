"""ATen's operators that read an image at other positions: `interpolate` and `grid_sample`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..recipe import Recipe
from ..value import Value
from .call import RULES, Call, Ints, along, broadcast, rule
from .gradients import with_gradient_of

Scales = Sequence[float | None]


def _scales(x: Value, given: Sequence[Any]) -> list[float | None]:
    """One for each axis. They come as one list, or one by one."""
    listed = given[0] if given and isinstance(given[0], Sequence) else given
    return [*listed, *[None] * (x.ndim - 2 - len(listed))]


def _nearest(name: str, call: Call, x: Value, output_size: Ints | None, *scales: Any) -> Value:
    """Which element is nearest hangs on how PyTorch rounds positions, so it resizes the positions itself."""
    forward, backward = (getattr(torch.ops.aten, each).default for each in (name, f"{name}_backward"))
    old, new, factors = (1, 1, *x.shape[2:]), (1, 1, *call.shape[2:]), _scales(x, scales)
    ones = torch.ones(
        new, dtype=torch.float64 if call.result.dtype == np.float64 else torch.float32, device="cpu"
    )
    uses = backward(ones, new[2:], old, *factors).long().numpy()
    read, credited = [], []
    for axis in range(2, x.ndim):
        places = np.arange(old[axis])
        plane = ones.new_tensor(places).reshape(-1, *[1] * (x.ndim - axis - 1)).expand(old).contiguous()
        line = tuple(slice(None) if at == axis else 0 for at in range(x.ndim))
        read.append(forward(plane, new[2:], *factors)[line].long().numpy())
        counts = uses.sum(tuple(at for at in range(x.ndim) if at != axis)) * new[axis] // ones.numel()
        credited.append(np.repeat(places, counts))

    def gathered(lines: Sequence[Any]) -> Value:
        return functools.reduce(lambda y, axis: ops.gather(y, lines[axis - 2], axis), range(2, x.ndim), x)

    # Where a scale leaves an extent as it was or doubles it, PyTorch's backward pass ignores the scale.
    agree = all(map(np.array_equal, read, credited))
    return gathered(read) if agree else with_gradient_of(gathered(read), gathered(credited))


def _triangle(distance: Value) -> Value:
    return ops.maximum(1 - abs(distance), 0)


def _cubic_near(a: float, d: Value) -> Value:
    """Keys's kernel, up to a distance of 1."""
    return ((a + 2) * d - (a + 3)) * d * d + 1


def _cubic_far(a: float, d: Value) -> Value:
    return a * (d - 1) * (d - 2) * (d - 2)


def _cubic(distance: Value) -> Value:
    d = abs(distance)
    return ops.where(d < 1, _cubic_near(-0.5, d), ops.where(d < 2, _cubic_far(-0.5, d), 0))


def _taps(position: Value, count: int) -> list[tuple[Value, Value]]:
    """The two or four whole positions around one, each with its weight."""
    left = ops.floor(position)
    t = position - left
    if count == 2:
        return [(left, 1 - t), (left + 1, t)]
    weights = (
        _cubic_far(-0.75, 1 + t),
        _cubic_near(-0.75, t),
        _cubic_near(-0.75, 1 - t),
        _cubic_far(-0.75, 2 - t),
    )
    return [(left + step, weight) for step, weight in enumerate(weights, -1)]


def _filter_taps(
    centre: Value, ratio: Value, reach: float, extent: int, count: int
) -> list[tuple[Value, Value]]:
    """With antialiasing, the kernel is stretched by the ratio, and its weights inside the image sum to 1."""
    stretch, kernel = ops.maximum(ratio, 1), _triangle if count == 2 else _cubic
    half = math.ceil(count / 2 * max(reach, 1)) + 1
    places = [ops.floor(centre) + step for step in range(-half, half + 1)]
    weights = [
        ops.where((at >= 0) & (at < extent), kernel((at + 0.5 - centre) / stretch), 0) for at in places
    ]
    total = ops.add_all(weights)
    return [(at, weight / total) for at, weight in zip(places, weights, strict=True)]


def _resized(
    count: int, antialias: bool, align_corners: bool, extents: Ints, scales: Scales, x: Value
) -> Value:
    for axis, (new, scale) in enumerate(zip(extents, scales, strict=True), 2):
        old = x.shape[axis]
        if old == new and (count == 2 or antialias):
            continue
        above, below = (1, scale) if scale and scale > 0 else (old, new)
        above, below = ((old - 1) * (new > 1), max(new - 1, 1)) if align_corners else (above, below)
        counts = ops.iota(x, new, x.dtype)
        if antialias:
            ratio = x.constant(above) / below
            taps = _filter_taps((counts + 0.5) * above / below, ratio, above / below, old, count)
        else:
            position = counts * above / below if align_corners else (counts + 0.5) * above / below - 0.5
            taps = _taps(ops.maximum(position, 0) if count == 2 else position, count)
        terms = []
        for place, weight in taps:
            term = ops.gather(x, ops.cast(ops.clip(place, 0, old - 1), np.int64), axis)
            weight = along(weight, axis, x.ndim)
            terms.append((ops.where(weight == 0, 0, term) if antialias else term) * weight)
        x = ops.add_all(terms)
    return x


def _interpolate(
    count: int,
    antialias: bool,
    call: Call,
    x: Value,
    output_size: Ints | None,
    align_corners: bool,
    *scales: Any,
) -> Value:
    if not is_floating(x.dtype):
        raise UnsupportedError("of integers, its result hangs on the fixed-point weights of a kernel")
    forward = functools.partial(_resized, count, antialias, align_corners, call.shape[2:], _scales(x, scales))
    # By this prefix `check` knows that a backend rounds the positions.
    return Recipe(f"resize_torch.{'linear' if count == 2 else 'cubic'}", forward)(x)


for _name in itertools.product(("upsample_nearest", "_upsample_nearest_exact"), ("1d", "2d", "3d")):
    RULES["".join(_name)] = functools.partial(_nearest, "".join(_name))
for _kind, _count in {"linear1d": 2, "bilinear2d": 2, "trilinear3d": 2, "bicubic2d": 4}.items():
    RULES[f"upsample_{_kind}"] = functools.partial(_interpolate, _count, False)
    RULES[f"_upsample_{_kind}_aa"] = functools.partial(_interpolate, _count, True)


def _inside(position: Value, extent: int, padding_mode: int, align_corners: bool) -> Value:
    """The position that the padding reads: for zeros itself, else one that is clamped or reflected."""
    if padding_mode == 0:
        return position
    low, span = (0, extent - 1) if align_corners else (-0.5, extent)
    if padding_mode == 2 and span > 0:
        folded = ops.fmod(abs(position - low), 2 * span)
        position = ops.where(folded <= span, folded, 2 * span - folded) + low
    return ops.where(position > 0, ops.where(position < extent - 1, position, extent - 1), 0)


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(
    call: Call, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    rounded: Callable[[Value], Value] = functools.partial(call.rounded, dtype=call.working_dtype)
    points = grid.reshape(grid.shape[0], 1, math.prod(grid.shape[1:-1]), grid.shape[-1])
    taps = []
    for at, extent in enumerate(x.shape[2:], 1):
        inside = functools.partial(
            _inside, extent=extent, padding_mode=padding_mode, align_corners=align_corners
        )
        factor, offset = ((extent - 1) / 2, 0) if align_corners else (extent / 2, 0.5)
        if interpolation_mode == 1:
            # Which element is nearest hangs on how PyTorch rounds the position.
            position = rounded(rounded(rounded(ops.stop_gradient(points[..., -at]) + 1) * factor) - offset)
            taps.append([(call.promoted(ops.round(inside(position))), call.constant(1))])
            continue
        position = (points[..., -at] + 1) * factor - offset
        if interpolation_mode == 0:
            taps.append(_taps(inside(position), 2))
        else:
            taps.append([(inside(place), weight) for place, weight in _taps(position, 4)])
    planes, terms = x.reshape(*x.shape[:2], math.prod(x.shape[2:])), []
    for corner in itertools.product(*taps):
        index, exists = call.constant(0, np.int64), call.constant(True, np.bool_)
        for (place, _), extent in zip(corner, x.shape[2:], strict=True):
            exists &= (place >= 0) & (place < extent)
            index = index * extent + ops.cast(ops.where(exists, place, 0), np.int64)
        read = ops.gather_elements(planes, broadcast(index, (*x.shape[:2], points.shape[2])), 2)
        terms.append(functools.reduce(ops.mul, (weight for _, weight in corner), ops.where(exists, read, 0)))
    return ops.add_all(terms).reshape(call.shape)
