"""A recorder that answers when the code asks for values, by running the steps so far on real tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import DynamicOutputShapeException, unset_fake_temporarily
from torch.utils import _pytree as pytree

from ...errors import UnsupportedError
from ..comparing.replay import RealTensors
from ..recording.failures import READS_VALUES
from ..recording.isolation import copied
from ..recording.recorder import StepRecorder, is_symbolic
from ..recording.steps import Invocation, Leaf, Step, tensors_in

aten = torch.ops.aten
_INDEXING = ("index", "index_put", "index_put_")
#: They give floats, and have no derivative.
_COUNTING = ("unique", "bincount")


class ReadsValues(UnsupportedError):
    """From a recorder that was not to answer."""


class _Shadow(RealTensors):
    def __init__(self) -> None:
        super().__init__()
        self.leaves: dict[int, Leaf] = {}
        self._done: set[Step] = set()

    def real(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = copied(self.leaves[id(tensor)].originals[0])
        return super().real(tensor)

    @property
    def names_read(self) -> set[str]:
        return {name for key, leaf in self.leaves.items() if key in self._tensors for name in leaf.names}

    def catch_up(self, steps: list[Step]) -> None:
        # By identity, since a hook's step is put in before steps that have run.
        new = [each for each in steps if each not in self._done]
        self._done.update(new)
        self._run(new, self.execute)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class ReadingRecorder(StepRecorder):
    def __init__(self, answers: bool) -> None:
        super().__init__()
        self._answers = answers
        self._shadow = _Shadow()
        self._forward_steps = self.steps

    def add_leaf(self, role: Any, names: list[str], original: Tensor) -> Leaf:
        leaf = super().add_leaf(role, names, original)
        self._shadow.leaves[id(leaf.tensor)] = leaf
        return leaf

    @property
    def names_read(self) -> set[str]:
        """Of the inputs and weights that the answers may have come from."""
        return self._shadow.names_read

    @contextlib.contextmanager
    def on_real_tensors(self) -> Iterator[None]:
        with self.paused(), unset_fake_temporarily(), no_python_dispatcher(), torch.no_grad():
            yield

    def real(self, tensor: Tensor) -> Tensor:
        """Its values at this point of the code. For use under `on_real_tensors`."""
        if not self._answers:
            error = ReadsValues("the code reads the values of a tensor")
            # The code may catch it.
            self.failures.insert(0, error)
            raise error
        fake = self.fake(tensor)
        self._shadow.catch_up(self.steps)
        return self._shadow.real(fake)

    def recorded(self, call: Invocation) -> Any:
        # A backward is recorded on cotangents that have no values.
        if self.steps is not self._forward_steps:
            return super().recorded(call)
        call = self._with_fixed_shape(call)
        try:
            result = self._run(call)
            reads = is_symbolic(result)
        except (*READS_VALUES, DynamicOutputShapeException):
            reads = True
        if not reads:
            self.note(call, result)
            return result
        with self.on_real_tensors():
            arguments, keywords = call.replacing(self.real)
            result = call.target(*arguments, **keywords)
        has_floats = any(each.is_floating_point() for each in tensors_in(result))
        if has_floats and not any(name in call.name for name in _COUNTING):
            raise UnsupportedError(f"the shape that {call.name} gives depends on values; index with a mask")
        return pytree.tree_map_only(torch.Tensor, self.fake, result)

    def _with_fixed_shape(self, call: Invocation) -> Invocation:
        """The same function of the floats, with constant indices in the place of a mask or of counts."""
        if call.name in _INDEXING and any(map(_is_mask, call.arguments[1])):
            x, indices, *rest = call.arguments
            # A write under one mask has a fixed shape as it is.
            if not self._answers and rest and sum(each is not None for each in indices) == 1:
                return call
            places = [part for each in indices for part in (self._places(each) if _is_mask(each) else [each])]
            return Invocation(call.target, (x, places, *rest), call.keywords)
        if call.target is aten.masked_select.default:
            x, mask = super().recorded(Invocation(aten.broadcast_tensors.default, (call.arguments,), {}))
            return Invocation(aten.index.Tensor, (x, self._places(mask)), {})
        if call.target is aten.repeat_interleave.self_Tensor and call.named()["output_size"] is None:
            x, counts, *rest = call.arguments
            with self.on_real_tensors():
                counts, axis = self.real(counts).clone(), call.named()["dim"]
                size = int(counts.expand(x.numel() if axis is None else x.shape[axis]).sum())
            keywords = call.keywords | {"output_size": size}
            return Invocation(call.target, (x, self.fake(counts), *rest), keywords)
        return call

    def _places(self, mask: Tensor) -> list[Tensor]:
        with self.on_real_tensors():
            places = [each.clone() for each in self.real(mask).nonzero(as_tuple=True)]
        return [self.fake(each) for each in places]
