"""Gradients on which PyTorch's versions differ. The installed one is asked, since it defines the source."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


def _slope_at_one(function: Callable[[Tensor], Tensor]) -> float:
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.ones(1, 1, 1, dtype=torch.float64, device="cpu", requires_grad=True)
        result = function(x)
        return float(torch.autograd.grad(result.sum(), x)[0].item()) if result.requires_grad else 0


@functools.cache
def clamp_slope_at_bound(is_tensor: bool) -> float:
    """1 in PyTorch 2.10. In 2.16 it is 0 at a number, and is shared with a tensor."""
    return _slope_at_one(lambda x: x.clamp(min=x.detach() if is_tensor else 1))


@functools.cache
def fmax_shares_ties() -> bool:
    return _slope_at_one(lambda x: torch.fmax(x, x.detach())) < 1


@functools.cache
def group_moments_have_gradients() -> bool:
    return _slope_at_one(lambda x: torch.native_group_norm(x, None, None, 1, 1, 1, 1, 1e-5)[1]) != 0


@functools.cache
def modified_bessel_has_gradient() -> bool:
    return _slope_at_one(torch.special.modified_bessel_i0) != 0
