"""ATen's operators that read an image at other positions: `interpolate` and `grid_sample`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..gradients import with_gradient_of
from ..value import Value
from .call import RULES, Call, Ints, rule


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


def _ratio(old: int, new: int, scale: float | None, copies: bool, corners: bool) -> tuple[int, int]:
    """The scale of one axis. Some kernels copy an axis whose extent stays, whatever scale they are given."""
    if old == new and copies:
        return 1, 1
    if corners:
        return (new - 1, old - 1) if new > 1 else (1, 0)
    return Fraction(scale).limit_denominator(2**53).as_integer_ratio() if scale and scale > 0 else (new, old)


def _interpolate(
    is_cubic: bool,
    antialias: bool,
    call: Call,
    x: Value,
    output_size: Ints | None,
    align_corners: bool,
    *scales: Any,
) -> Value:
    if not is_floating(x.dtype):
        raise UnsupportedError("of integers, its result hangs on the fixed-point weights of a kernel")
    axes = zip(x.shape[2:], call.shape[2:], _scales(x, scales), strict=True)
    ratios = [side for axis in axes for side in _ratio(*axis, antialias or not is_cubic, align_corners)]
    # With antialiasing, aligned corners change only the scale.
    coordinates: Any = "align_corners" if align_corners and not antialias else "half_pixel"
    given = x, call.shape[2:], coordinates, antialias, antialias
    if is_cubic:
        return ops.resize_cubic(*given, -0.5 if antialias else -0.75, every_tap=not antialias, ratios=ratios)
    return ops.resize_linear(*given, every_tap=not antialias, ratios=ratios)


for _name in itertools.product(("upsample_nearest", "_upsample_nearest_exact"), ("1d", "2d", "3d")):
    RULES["".join(_name)] = functools.partial(_nearest, "".join(_name))
for _kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    RULES[f"upsample_{_kind}"] = functools.partial(_interpolate, "cubic" in _kind, False)
    RULES[f"_upsample_{_kind}_aa"] = functools.partial(_interpolate, "cubic" in _kind, True)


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
    positions = []
    for at, extent in enumerate(x.shape[:1:-1]):
        factor, offset = ((extent - 1) / 2, 0) if align_corners else (extent / 2, 0.5)
        position = (grid[..., at] + 1) * factor - offset
        if interpolation_mode == 1:
            # Which element is nearest hangs on how PyTorch rounds the position.
            position = rounded(rounded(rounded(ops.stop_gradient(grid[..., at]) + 1) * factor) - offset)
        if interpolation_mode < 2:
            position = _inside(position, extent, padding_mode, align_corners)
        positions.append(call.promoted(ops.round(position) if interpolation_mode == 1 else position))
    points = ops.stack(positions, -1)
    # The cubic kernel pads each tap, and the others have padded the position.
    mode: Any = ("linear", "nearest", "cubic")[interpolation_mode]
    padding: Any = ("zeros", "border", "reflection")[padding_mode if mode == "cubic" else 0]
    return ops.sample_at(x, ops.where(ops.isinf(points), math.nan, points), mode, padding, align_corners)
