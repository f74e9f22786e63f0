"""The pieces from which a GPU's kernels, and their faults, are imitated on the CPU."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .family import DTYPES, DType, Kernel, cast

FP8 = torch.float8_e4m3fn
FORMATS = DTYPES | {"f8e4m3fn": FP8, "f8e5m2": torch.float8_e5m2}


def normal(dtype: DType, *shape: int, scale: float | Tensor = 1.0, mean: float = 0.0) -> Tensor:
    return (mean + scale * torch.randn(*shape)).to(dtype)


def variable(dtype: DType, *shape: int, scale: float | Tensor = 1.0, mean: float = 0.0) -> Tensor:
    """An input whose gradient is checked."""
    return normal(dtype, *shape, scale=scale, mean=mean).requires_grad_()


def wide_dtype(dtype: DType) -> DType:
    """f32, except in a run in f64, which shows whether a kernel is the right function."""
    return dtype if dtype == torch.float64 else torch.float32


def wide(x: Tensor) -> Tensor:
    return x.to(wide_dtype(x.dtype)) if x.is_floating_point() else x


def fused(function: Kernel, **options: Any) -> Kernel:
    """Loads to f32, computes there, and rounds once on the store, as a Triton kernel does."""
    return lambda *xs: cast(function(*map(wide, xs), **options), itertools.repeat(xs[0].dtype))


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """Rounded on the way forward, and its cotangent on the way back."""
    return x.to(dtype).to(x.dtype)


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """`values` on the way forward, and `x` on the way back."""
    return values.detach().to(x.dtype) + (x - x.detach())


def spoiled_gradient(x: Tensor, spoil: Callable[[Tensor], Tensor]) -> Tensor:
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(spoil)
    return x


def scaled_gradient(x: Tensor, factor: float | Tensor) -> Tensor:
    return spoiled_gradient(x, lambda g: g * factor)


def zero_tail(x: Tensor, count: int, dim: int = -1) -> Tensor:
    """As a grid that is one block short leaves it."""
    return x.index_fill(dim, torch.arange(x.shape[dim] - count, x.shape[dim]), 0)


def truncated(x: Tensor, name: str) -> Tensor:
    dropped = {"bf16": 16, "f16": 13, "tf32": 13}[name]
    return with_values(x, (x.detach().float().view(torch.int32) >> dropped << dropped).view(torch.float32))


def held(x: Tensor, name: str | None) -> Tensor:
    """Its values in the format of that name, if one is given. Its cotangent is not rounded."""
    if name is None:
        return x
    if name == "tf32":
        half_up = (x.detach().float().view(torch.int32) + (1 << 12)).view(torch.float32)
        return with_values(x, truncated(half_up, name))
    return with_values(x, x.detach().to(FORMATS[name]))


def accumulated(terms: Iterable[Tensor], name: str | None) -> Tensor:
    """Their sum in order, in an accumulator of that format."""
    total = torch.zeros(())
    for term in terms:
        total = held(total + term, name)
    return total


def narrower(dtype: DType) -> str:
    """The next format down, which a kernel of this dtype has no right to use."""
    return {torch.bfloat16: "f8e4m3fn", torch.float16: "bf16"}.get(dtype, "f16")


def sixteen_bits(dtype: DType) -> str:
    """The dtype itself if it is that narrow. An accumulator has no right to this format."""
    return "f16" if dtype == torch.float16 else "bf16"


def held_in(name: str) -> tuple[str, ...]:
    """The hypotheses that say a value was rounded to this format. f16 and TF32 keep the same bits."""
    names = ("f16", "tf32") if name in ("f16", "tf32") else (name,)
    return tuple(f"{each}-{role}" for each in names for role in ("operands", "storage"))


def summed_in(name: str) -> tuple[str, ...]:
    return (f"{name}-accumulation", *(["tf32-accumulation"] if name == "f16" else []))


def constant(value: float, like: Tensor) -> float:
    """A Python number as JAX takes it: rounded to the dtype of the array that it meets."""
    return float(torch.tensor(value, dtype=like.dtype))
