"""What PyTorch says of an operator, as graphs of simpler ones: its decomposition and its derivatives."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..errors import UnsupportedError
from .signature import Signature, Type, filled, leaves

_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_NO_DERIVATIVE = ("is not implemented", "is not differentiable", "does not support")


def is_implicit(target: Any) -> bool:
    """Whether PyTorch itself differentiates the operator through its decomposition."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), _IMPLICIT))


def decomposition(signature: Signature) -> torch.fx.GraphModule:
    """From the operands to the results. It may hold operators that decompose further."""
    target = signature.target
    # A prim is one of the operators that PyTorch's decompositions end in, and names its twin in ATen.
    written_out = torch._decomp.decomposition_table.get(target, getattr(target, "impl_aten", None))
    # Not `target.decompose`, which prefers a version in Python to the one that eager PyTorch runs.
    function = functools.partial(target._op_dk, _IMPLICIT) if is_implicit(target) else written_out
    if function is None:
        is_random = torch.Tag.nondeterministic_seeded in target.tags
        remedy = "call module.eval() first, or give the numbers as an input"
        raise UnsupportedError(f"it is random; {remedy}" if is_random else "")
    try:
        return _traced(lambda *operands: _results(function, signature, operands), signature.operands)
    except Exception as error:
        raise UnsupportedError("") from error


def derivative(signature: Signature, result: int, operand: int) -> torch.fx.GraphModule | bool:
    """From a cotangent of that result, and the operands, to the cotangent of that operand.

    False if none passes between them, and True if PyTorch has no formula.
    """

    def pullback(cotangent: torch.Tensor, *operands: torch.Tensor) -> list[torch.Tensor]:
        varied = operands[operand].requires_grad_()
        output = _results(signature.target, signature, operands)[result]
        found = (
            torch.autograd.grad(output, varied, cotangent, allow_unused=True) if output.requires_grad else ()
        )
        return leaves(found, torch.Tensor)

    try:
        graph = _traced(pullback, [signature.results[result], *signature.operands])
    except Exception as error:
        if any(text in str(error) for text in _NO_DERIVATIVE):
            return True
        raise UnsupportedError("its derivative cannot be followed") from error
    return graph if graph.graph.output_node().all_input_nodes else False


def _results(
    function: Callable[..., Any], signature: Signature, operands: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    # Copies, since a few operators write to an argument besides giving a result.
    own = [each.clone() for each in operands] if signature.target._schema.is_mutable else operands
    positional, named = filled(signature.arguments, own)
    return leaves(function(*positional, **named), torch.Tensor)


@contextlib.contextmanager
def _default_modes() -> Iterator[None]:
    """With oneDNN on, an LSTM would become that library's operator."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _traced(function: Callable[..., Any], types: Sequence[Type]) -> torch.fx.GraphModule:
    """A graph in which nothing is written in place."""
    with _default_modes():
        examples = [each.example() for each in types]
        graph: torch.fx.GraphModule = make_fx(function, tracing_mode="fake")(*examples)
        targets = (node.target for node in graph.graph.nodes)
        if any(isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable for target in targets):
            graph = make_fx(torch.func.functionalize(graph), tracing_mode="fake")(*examples)
    return graph
