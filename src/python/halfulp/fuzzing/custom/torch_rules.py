"""Puts an `autograd.Function` or a `torch.library` operator in the middle of a graph."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import _is_setup_context_defined

from ...arrays import Array, array, as_numpy
from ...errors import UsageError
from ...pytorch.comparing.eager import nodes_behind
from ...pytorch.recording.functions import Joined
from ...pytorch.recording.isolation import plain_modes
from ...testing.layouts import like
from ...testing.probes.bench import Declined, may_decline
from .case import Case
from .framework import Candidate, Framework, Function, Offer, parameters_of


def _from_schema(schema: Any) -> list[inspect.Parameter]:
    kind, none = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return [
        inspect.Parameter(each.name, kind, default=each.default_value if each.has_default_value() else none)
        for each in schema.arguments
        if not each.kwarg_only
    ]


def _gradients(
    outputs: Sequence[Tensor], sources: Sequence[Tensor], seeds: Sequence[Any], **how: bool
) -> Any:
    """None for a source that gets none. A seed of None leaves its output unused."""
    used = [at for at, each in enumerate(outputs) if each.requires_grad and seeds[at] is not None]
    if not (used and sources):
        return [None] * len(sources)
    roots, given = [outputs[at] for at in used], [seeds[at].to(outputs[at].dtype) for at in used]
    return torch.autograd.grad(roots, sources, given, allow_unused=True, **how)


def _tracked(tensor: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """In a larger graph, a tensor that autograd has lost track of counts as a constant, with no error."""
    return (
        tensor if tensor.requires_grad or not tensor.is_floating_point() else Joined.apply(tensor, *sources)
    )


class Torch(Framework):
    name, imports, profile, has_memory, cases_per_signature = "PyTorch", "import torch", None, True, 2

    def __init__(self, device: Any) -> None:
        self._device = device

    @property
    def dtypes(self) -> list[str]:
        return ["f32", "f64", "bf16", "f16"]

    def array(self, values: Array, requires_grad: bool = False) -> Any:
        return like(torch.empty(0, device=self._device, requires_grad=requires_grad), values)

    def values(self, array: Any) -> Array:
        if not isinstance(array, Tensor):
            return np.array(as_numpy(array))
        whole = array.detach().new_empty(0).set_(array.untyped_storage())
        memory = np.array(as_numpy(whole))
        strides = [step * memory.itemsize for step in array.stride()]
        if not array.numel():
            return np.empty(array.shape, memory.dtype)
        return np.ndarray(
            array.shape, memory.dtype, memory, array.storage_offset() * memory.itemsize, strides
        )

    def literal(self, elements: str, values: Array, requires_grad: bool) -> str:
        options = [] if values.dtype == np.float32 else [f"dtype=torch.{values.dtype.name}"]
        options += [f"device={str(self._device)!r}"] if self._device and self._device.type != "cpu" else []
        options += ["requires_grad=True"] if requires_grad else []
        maker = f"tensor({elements}" if values.size else f"empty({values.shape}"
        return f"torch.{', '.join([maker, *options])})"

    def written_as(self, rule: Any) -> tuple[Function, list[inspect.Parameter] | None]:
        kind = getattr(rule, "__self__", rule)
        if torch.autograd.Function in getattr(kind, "__mro__", ()):
            parameters = parameters_of(kind.forward)
            has_context = not _is_setup_context_defined(kind.setup_context)
            if kind is rule or rule.__name__ == "apply":
                return kind.apply, parameters and parameters[has_context:]
        if isinstance(rule, torch.nn.Module):
            if next(rule.parameters(), None) is not None:
                raise UsageError(
                    "fuzz draws every operand, but this module has parameters; give a function that takes "
                    "them as arguments, or judge the module with halfulp.testing.assert_correct"
                )
            return rule, parameters_of(rule.forward)
        overload = getattr(rule, "_opoverload", rule)
        if isinstance(overload, torch._ops.OpOverloadPacket):
            overload = getattr(overload, overload.overloads()[0])
        return rule, _from_schema(overload._schema) if hasattr(overload, "_schema") else parameters_of(rule)

    def try_out(self, function: Function, case: Case) -> Sequence[Any]:
        return self.evaluate(function, case)

    def evaluate(self, function: Function, case: Case) -> list[Array]:
        with plain_modes():
            outputs = case.on_operands(function)(*map(self.array, case.operands.values()))
        if not all(isinstance(each, Tensor) for each in outputs):
            raise TypeError("it gives no torch tensors")
        return [array(each) for each in outputs]

    def offer(self, rule: Function, case: Case, count: int) -> Offer:
        with plain_modes():
            leaves = {name: self.array(each, name in case.wrt) for name, each in case.operands.items()}
            outputs = case.on_operands(rule)(*(each.clone() for each in leaves.values()))[:count]
            sources = [leaves[name] for name in case.wrt]
            found = _gradients(outputs, sources, [torch.ones_like(each) for each in outputs])
        gives = {name: each is not None for name, each in zip(case.wrt, found, strict=True)}
        return Offer([each.requires_grad for each in outputs], gives)

    def first(self, rule: Function, case: Case) -> Candidate:
        call, in_place = case.on_operands(rule), []

        def run(*operands: Tensor) -> tuple[Tensor, ...]:
            versions = [each._version for each in operands]
            with may_decline():
                outputs = call(*operands)[: len(case.cotangents)]
            for name, each, version in zip(case.operands, operands, versions, strict=True):
                if each._version != version and any(each is output for output in outputs):
                    in_place.append(name)
            if in_place and len(operands) < len(case.first_names):
                raise Declined("it works in place, so its operands must not share memory")
            sources = [each for each in operands if each.requires_grad]
            if case.between == "another call":
                with contextlib.suppress(Exception):
                    call(*(each * 0.5 if each.is_floating_point() else each.flatten().flip(0).view_as(each)
                           for each in operands))  # fmt: skip
            if case.between == "another backward":
                _gradients(outputs, sources, [torch.full_like(y, 0.75) for y in outputs], retain_graph=True)
            return tuple(
                each.detach() if seed is None else _tracked(each, sources)
                for each, seed in zip(outputs, case.cotangents, strict=False)
            )

        return Candidate(run, None, lambda: in_place)

    def second(self, rule: Function, case: Case) -> Candidate:
        def run(*arrays: Tensor) -> tuple[Tensor, ...]:
            operands, given = (
                dict(zip(case.operands, arrays, strict=False)),
                iter(arrays[len(case.operands) :]),
            )
            outputs = case.on_operands(rule)(*(each.clone() for each in operands.values()))
            seeds = [None if each is None else next(given) for each in case.cotangents]
            sources = [operands[name] for name in case.wrt]
            found = _gradients(outputs[: len(seeds)], sources, seeds, create_graph=True)
            found = [torch.zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)]
            # Such a node raises only if a later backward pass happens to reach it.
            if any(
                node.name() == "torch::autograd::Error" for node in nodes_behind(g.grad_fn for g in found)
            ):
                raise Declined("the backward is once_differentiable")
            return *(each.detach() for each in outputs[: len(seeds)]), *(_tracked(g, sources) for g in found)

        return Candidate(run)
