"""What plain PyTorch in f64 says of a family's kernels. halfulp has no part in it."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from .family import Family, Kernel, results_of

RULES = ("twice eager's error", "assert_close", "allclose 1e-2")
#: A fault is owed if its error is this many times that of the worst honest kernel, and is otherwise faint.
OWED = 2


def unit(dtype: torch.dtype) -> float:
    """The unit roundoff. For int8 it is half a step over the largest value."""
    return float(torch.finfo(dtype).eps / 2 if dtype.is_floating_point else 0.5 / torch.iinfo(dtype).max)


def errors(got: list[Tensor], true: list[Tensor]) -> Iterator[float]:
    """For each tensor: the relative error, that of the worst row, and the common factor."""
    for tensor, exact in zip(got, true, strict=True):
        e, t = (torch.atleast_2d(x).flatten(0, -2) for x in (tensor.double().nan_to_num(1e30) - exact, exact))
        sizes, u = t.norm(dim=1), unit(tensor.dtype)
        rows = e.norm(dim=1) / sizes.clamp(min=sizes[sizes > 0].median() / 4)
        one_rounding = 0.4 * u if t.numel() > 1 else u
        yield max(float(e.norm() / t.norm()), one_rounding)
        yield max(float(rows.max()), one_rounding)
        yield max(
            float((e * t).sum().abs() / t.square().sum()), u
        )  # one rounded constant is a factor of 1 + u


def is_close(got: list[Tensor], want: list[Tensor], **tolerances: float) -> bool:
    try:
        torch.testing.assert_close(got, want, **tolerances)
    except AssertionError:
        return False
    return True


class Truth:
    """A kernel's *tensors* are its results and then its gradients, under one seeded cotangent."""

    def __init__(self, family: Family, seed: int) -> None:
        self.family, random = family, torch.Generator().manual_seed(seed + (1 << 20))
        results = results_of(family.fused["fused"](*family.inputs))
        has_gradients = any(x.requires_grad for x in family.inputs)
        self.cotangents = [
            torch.randn(y.shape, generator=random).to(y.dtype) for y in results if has_gradients
        ]
        self.got = {name: self.tensors(kernel, family.inputs) for name, kernel in family.kernels.items()}
        self.true = self.tensors(
            family.formula, [x.double() if x.is_floating_point() else x for x in family.inputs]
        )

    def tensors(self, kernel: Kernel, inputs: list[Tensor]) -> list[Tensor]:
        leaves = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
        results, gradients = results_of(kernel(*leaves)), ()
        if self.cotangents:
            seeds = [seed.to(y.dtype) for seed, y in zip(self.cotangents, results, strict=True)]
            sources = [x for x in leaves if x.requires_grad]
            gradients = torch.autograd.grad(results, sources, seeds, materialize_grads=True)
        return [x.detach() for x in (*results, *gradients)]

    def excess(self, name: str, over: Iterable[str]) -> float:
        """Its error over that of the worst of those kernels, in the measure where that ratio is largest."""
        noise: list[float] = list(
            map(max, zip(*(errors(self.got[each], self.true) for each in over), strict=True))
        )
        return max(error / most for error, most in zip(errors(self.got[name], self.true), noise, strict=True))

    @cached_property
    def eager(self) -> list[Tensor]:
        return self.tensors(self.family.spellings()["plain"], self.family.inputs)

    def flagged_by(self, name: str) -> frozenset[str]:
        """Those of `RULES` that reject the kernel. The first is FlashAttention's."""
        got = self.got[name]
        stored = [t.to(g.dtype) for g, t in zip(got, self.true, strict=True)]
        passes = (
            all(
                (g.double() - t).abs().max() <= 2 * (e.double() - t).abs().max()
                for g, e, t in zip(got, self.eager, self.true, strict=True)
            ),
            is_close(got, stored),
            is_close([x.double() for x in got], [x.double() for x in stored], rtol=1e-2, atol=1e-2),
        )
        return frozenset(rule for rule, passed in zip(RULES, passes, strict=True) if not passed)
