"""PyTorch, eager or compiled, with its own autograd."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..arrays import Array, ArrayLike, array, is_sub_byte, to_torch
from ..errors import UnsupportedError
from ..gradients import CUSTOM_GRADIENT
from ..graph import Node
from ..pytorch.recording.isolation import plain_modes
from .job import Job
from .torch_operators import COMPOSITES, PRIMITIVES, dtype_of
from .walk import Framework, Request

#: PyTorch declines these dtypes, shapes and values on purpose, with no exception class of their own.
_REFUSALS = (
    "is not supported",
    "Unsupported dtype",
    "Output size is too small",
    "smaller than kernel size",
    "to have non-zero size",
    "should be between 0 and 1",
)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pullback: Any, *operands: torch.Tensor) -> torch.Tensor:
        context.pullback = pullback
        context.save_for_backward(*operands)
        return operands[0].clone()

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *context.pullback(cotangent, context.saved_tensors)


class _Torch(Framework):
    name = "torch"
    primitives = PRIMITIVES
    composites = COMPOSITES

    def __init__(self, device: str) -> None:
        self._device = device

    def array(self, value: ArrayLike) -> torch.Tensor:
        if is_sub_byte(value.dtype):
            raise UnsupportedError(f"torch has no operators on {value.dtype}")
        tensor: torch.Tensor = to_torch(value).to(self._device)
        return tensor

    def cast(self, value: torch.Tensor, node: Node) -> torch.Tensor:
        return value.to(dtype_of(node))

    def with_gradients(self, operands: Sequence[torch.Tensor], pullback: Any) -> Any:
        return _WithGradients.apply(pullback, *operands)


def _distinct(node: Node, value: torch.Tensor) -> torch.Tensor:
    """So that a named value has a gradient of its own.

    An operator may give back its operand, and a convolution reads a broadcast bias from one place only.
    """
    if not (node.name and node.operands and value.requires_grad):
        return value
    return value.contiguous() if 0 in value.stride() and not value.is_contiguous() else value.view_as(value)


def _run(job: Job, compiled: bool, device: str) -> dict[str, Array]:
    # The values inside a compiled graph are not on autograd's path.
    request, framework = Request.of(job, inner_gradients=not compiled), _Torch(device)
    differentiated, roots = set(request.gradients.values()), sorted(set(request.roots))
    leaves = [
        framework.array(value).requires_grad_(number in differentiated)
        for number, value in request.leaves.items()
    ]

    def forward(*given: torch.Tensor) -> list[torch.Tensor]:
        values = framework.walk(job.network, dict(zip(request.leaves, given, strict=True)), roots, _distinct)
        return [values[number] for number in roots]

    function: Any = forward
    if compiled:
        if request.target is not None and any(
            node.operation == CUSTOM_GRADIENT for node in job.network.nodes
        ):
            raise UnsupportedError("tracing would drop a custom gradient; give check the torch module itself")
        function = torch.compile(make_fx(forward, pre_dispatch=True)(*leaves), fullgraph=True, dynamic=False)
    values = dict(zip(roots, function(*leaves), strict=True)) | dict(zip(request.leaves, leaves, strict=True))
    results = {name: values[number] for name, number in request.values.items()}

    results |= {name: torch.zeros_like(values[number]) for name, number in request.gradients.items()}
    tracked = {
        name: values[number] for name, number in request.gradients.items() if values[number].requires_grad
    }
    if request.target is not None and tracked and values[request.target].requires_grad:
        seed = framework.array(job.cotangent)
        gradients = torch.autograd.grad(
            values[request.target], list(tracked.values()), seed, materialize_grads=True
        )
        results |= dict(zip(tracked, gradients, strict=True))
    return {name: array(tensor) for name, tensor in results.items()}


def run_job(job: Job, compiled: bool, device: str) -> dict[str, Array]:
    try:
        with plain_modes(), contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            return _run(job, compiled, device)
    except (RuntimeError, IndexError) as error:
        if not isinstance(error, NotImplementedError) and not any(text in str(error) for text in _REFUSALS):
            raise
        raise UnsupportedError(f"torch cannot run this model: {error}") from error
