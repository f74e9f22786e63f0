"""Recorded steps, run again by PyTorch on real tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...arrays import Array, to_torch
from ..importing import Imported
from ..recording.functions import Joined
from ..recording.isolation import copied
from ..recording.steps import Alias, Backward, DataAssignment, Operation, Override, Step, tensors_in
from .eager import Results, needs_copy


class _Overridden(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, backward: Any, outputs: Any, in_place: Any, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        context.backward_of = backward
        context.mark_dirty(*(each for each, is_dirty in zip(outputs, in_place, strict=True) if is_dirty))
        return tuple(
            each if is_dirty else each.detach() for each, is_dirty in zip(outputs, in_place, strict=True)
        )

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *context.backward_of(cotangents)


class RealTensors:
    """A real tensor for each fake one of the steps that it has run."""

    def __init__(self) -> None:
        #: By the `id` of the fake ones.
        self._tensors: dict[int, Tensor] = {}

    def real(self, tensor: Tensor) -> Tensor:
        return self._tensors[id(tensor)]

    def execute(self, step: Operation) -> list[Tensor]:
        """Gives the step's results."""
        arguments, keywords = step.called.replacing(self.real)
        if step.called.name in ("detach", "detach_"):
            # It may stand for `.data`, whose writes autograd does not count.
            return [arguments[0].data]
        with torch.set_grad_enabled(step.differentiable):
            result = step.called.target(*arguments, **keywords)
        results = [self.real(each) for each in step.results] if step.writes else tensors_in(result)
        if "empty" in step.called.name:
            results[0].zero_()
        return results

    def _run(self, steps: Sequence[Step], execute: Callable[[Operation], list[Tensor]]) -> None:
        for step in steps:
            if isinstance(step, Operation):
                self._tensors.update(zip(map(id, step.results), execute(step), strict=True))
            elif isinstance(step, Override):
                self._override(step)
            elif isinstance(step, DataAssignment):
                self.real(step.tensor).data = self.real(step.source)
            elif isinstance(step, Alias):
                source = self.real(step.source) if step.differentiable else self.real(step.source).detach()
                layout = step.layout
                self._tensors[id(step.tensor)] = source.as_strided(
                    layout.shape, layout.strides, layout.offset
                )

    def _override(self, step: Override) -> None:
        results, backward = [self.real(each) for each in step.outputs], step.backward

        def gradients(cotangents: Sequence[Tensor]) -> list[Tensor | None]:
            assert isinstance(backward, Backward)
            self._tensors.update(zip(map(id, backward.cotangents), map(torch.clone, cotangents), strict=True))
            self._run(backward.steps, lambda inner: RealTensors.execute(self, inner))
            return [None if each is None else self.real(each) for each in backward.gradients]

        inputs = [self.real(each) for each in step.inputs]
        if isinstance(backward, Backward) and any(each.requires_grad for each in inputs):
            if step.is_tensor_hook:
                # Later hooks stand earlier among the steps.
                hooks = inputs[0]._backward_hooks or {}
                earlier = list(hooks)
                inputs[0].register_hook(lambda cotangent: gradients([cotangent])[0])
                for key in earlier:
                    hooks[key] = hooks.pop(key)
            else:
                in_place = [
                    result is output for result, output in zip(step.results, step.outputs, strict=True)
                ]
                results = _Overridden.apply(gradients, results, in_place, *inputs)
        self._tensors.update(zip(map(id, step.results), results, strict=True))


class Replay(RealTensors):
    def __init__(self, imported: Imported, wrt: Sequence[str]) -> None:
        super().__init__()
        self._imported = imported
        self._leaves: dict[str, Tensor] = {}
        for leaf in imported.recording.leaves:
            original = leaf.originals[0]
            tensor = copied(original) if needs_copy(leaf, imported.recording) else original.detach()
            if leaf.names and leaf.names[0] in wrt:
                self._leaves[leaf.names[0]] = tensor.requires_grad_()
                tensor = Joined.apply(tensor)
            self._tensors[id(leaf.tensor)] = tensor

    def run(self, cotangents: Mapping[str, Array]) -> Results:
        recording = self._imported.recording
        self._run(recording.steps, self.execute)
        outputs = dict(
            zip(self._imported.network.output_names, map(self.real, recording.outputs.values()), strict=True)
        )
        values = {name: each.detach().clone() for name, each in outputs.items()}
        roots = [name for name in cotangents if outputs[name].requires_grad]
        if roots:
            seeds = [to_torch(cotangents[name]).to(outputs[name].device) for name in roots]
            torch.autograd.backward([outputs[name] for name in roots], seeds)
        gradients = {
            name: torch.zeros_like(each) if each.grad is None else each.grad.to_dense()
            for name, each in self._leaves.items()
        }
        return Results(values, gradients)
