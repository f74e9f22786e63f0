"""A family is one function, its inputs, and kernels that claim to compute it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

#: From tensors to a tensor or a tuple of them.
Kernel = Callable[..., Any]
DType: TypeAlias = torch.dtype
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}

# Descriptions that predict the same error are equally true: a constant with another value is also that
# constant times a factor.
CONSTANT = ("other-constant", "scaled-step")
FACTOR = ("scaled-result", *CONSTANT)
ZEROS = ("zeros", "scaled-result", "scaled-step")
TRUNCATION = ("truncation", "truncating-casts")


@dataclass(frozen=True)
class Fault:
    kernel: Kernel
    kind: Literal["logic", "precision"]
    #: The hypotheses that describe it truthfully. Any other that a report names is invented.
    causes: frozenset[str]


def logic(kernel: Kernel, *causes: str) -> Fault:
    """Another function, even in real arithmetic."""
    return Fault(kernel, "logic", frozenset(causes))


def precision(kernel: Kernel, *causes: str) -> Fault:
    """The right function, rounded more than its dtypes justify."""
    return Fault(kernel, "precision", frozenset(causes))


def results_of(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def cast(result: Any, dtypes: Iterable[DType]) -> Any:
    tensors = tuple(y.to(dtype) for y, dtype in zip(results_of(result), dtypes, strict=False))
    return tensors if isinstance(result, tuple) else tensors[0]


@dataclass(frozen=True)
class Family:
    #: It computes in whatever float dtype it is given, so in f64 it is the truth.
    formula: Kernel
    #: Gradients are checked by those that require one.
    inputs: list[Tensor]
    #: Honest kernels that keep f32 inside. Only the operands of a matrix unit and the results are rounded.
    fused: dict[str, Kernel]
    #: Honest kernels that round some or all of their steps to the storage dtype.
    eager: dict[str, Kernel]
    faults: dict[str, Fault]
    #: The formula without its large operators, if it has any.
    steps: Kernel | None = None

    @property
    def honest(self) -> dict[str, Kernel]:
        return self.fused | self.eager

    @property
    def kernels(self) -> dict[str, Kernel]:
        return self.honest | {name: fault.kernel for name, fault in self.faults.items()}

    def spellings(self) -> dict[str, Kernel]:
        """The ways in which people write this reference. The first is the plain one."""
        stored = [y.dtype for y in results_of(self.fused["fused"](*self.inputs))]
        # A quantiser's cast is part of its function, so only the casts to 16 bits may be left out.
        left = [torch.float32 if dtype.itemsize == 2 else dtype for dtype in stored]

        def spelled(function: Kernel, dtypes: list[DType], upcast: bool) -> Kernel:
            def reference(*xs: Tensor) -> Any:
                return cast(
                    function(*(x.float() if upcast and x.is_floating_point() else x for x in xs)), dtypes
                )

            return reference

        spellings = {"plain": spelled(self.formula, stored, False)}
        if any(x.is_floating_point() and x.dtype.itemsize < 4 for x in self.inputs):
            spellings["upcast"] = spelled(self.formula, stored, True)
        if left != stored:
            spellings["left-in-f32"] = spelled(self.formula, left, True)
        if self.steps:
            spellings["steps"] = spelled(self.steps, stored, False)
        return spellings
