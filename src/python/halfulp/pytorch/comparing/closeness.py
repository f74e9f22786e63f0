"""Whether two evaluations of one function differ by more than rounding. It sorts out gross faults cheaply;
`check` is the judge of fine ones.
"""

import math

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64)


def size_of(tensor: Tensor) -> float:
    """The root mean square of the finite elements."""
    finite = widened(tensor).nan_to_num(0, 0, 0)
    largest = finite.abs().max().item() if finite.numel() else 0
    return largest * math.sqrt((finite / largest).square().mean().item()) if largest else 0


def distance(a: Tensor, b: Tensor) -> float:
    """Over the elements that are finite in both."""
    return size_of(widened(a) - widened(b))


def _tolerance(tensor: Tensor) -> float:
    """Narrow formats are computed in f32 and rounded once or twice, and wide ones are summed as they are."""
    return float(torch.finfo(tensor.dtype).eps * (2 if tensor.element_size() < 4 else 32))


def agreeing(ours: Tensor, theirs: Tensor, noise: Tensor | float = 0) -> Tensor:
    """The elements of `ours` that are within a few of its roundings of `theirs`, or within `noise` more."""
    if not ours.is_floating_point():
        return ours.cpu() == theirs.cpu()
    a, b = widened(ours), widened(theirs)
    typical = b.abs().nan_to_num(0, 0, 0)
    # The median, since the mean would be that of a mask's huge numbers.
    scale = typical + min(size_of(b), 8 * typical[typical > 0].median().item()) if typical.any() else 0
    allowed = _tolerance(ours) * (scale + torch.finfo(ours.dtype).smallest_normal) + noise
    return ((a - b).abs() <= allowed) | (a == widened(theirs.to(ours.dtype))) | (a.isnan() & b.isnan())


def agree(ours: Tensor, theirs: Tensor) -> bool:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    return torch.equal(ours.cpu(), theirs.cpu()) or bool(agreeing(ours, theirs).all())


def agree_as_a_whole(ours: Tensor, theirs: Tensor) -> bool:
    """By their norms, since a gradient has been through every rounding of two passes."""
    has_same_nans = torch.equal(widened(ours).isfinite(), widened(theirs).isfinite())
    return has_same_nans and distance(ours, theirs) <= 2 * _tolerance(ours) * size_of(theirs)
