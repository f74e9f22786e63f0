"""PyTorch, eager or compiled, with its own autograd."""

from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..arrays import Array, ArrayLike, array, to_torch
from ..errors import UnsupportedError
from ..network import Node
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


class _Torch(Framework):
    name = "torch"
    primitives = PRIMITIVES
    composites = COMPOSITES

    def __init__(self, device: str) -> None:
        self._device = device

    def array(self, value: ArrayLike) -> torch.Tensor:
        tensor: torch.Tensor = to_torch(value).to(self._device)
        return tensor

    def cast(self, value: torch.Tensor, node: Node) -> torch.Tensor:
        return value.to(dtype_of(node))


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
        with torch.inference_mode(False), torch.enable_grad():
            return _run(job, compiled, device)
    except (RuntimeError, IndexError) as error:
        if not isinstance(error, NotImplementedError) and not any(text in str(error) for text in _REFUSALS):
            raise
        raise UnsupportedError(f"torch cannot run this model: {error}") from error
