"""A recorder that answers when the code asks for values, and notes what it answered."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import DynamicOutputShapeException, unset_fake_temporarily
from torch.utils import _pytree as pytree

from ..grouped_rules import GROUPED_PRODUCTS
from ..recording.failures import READS_VALUES
from ..recording.isolation import plain_modes
from ..recording.recorder import StepRecorder, is_symbolic
from ..recording.steps import Invocation, Leaf, Operation, tensors_in
from .shadow import Answers, Shadow

aten = torch.ops.aten
_INDEXING = ("index", "index_put", "index_put_")
#: They give floats, and have no derivative.
_COUNTING = ("unique", "bincount")
#: A grouped product that holds for any groups makes copies of its matrices. Larger ones are bound instead.
_MOST_GATHERED = 2**22


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def is_grouped_product(call: Invocation) -> bool:
    return call.target._schema.name.removeprefix("aten::") in GROUPED_PRODUCTS


class Reading(NamedTuple):
    #: For each tensor that was read, a step that copies it at that point, and the values.
    values: dict[Operation, Tensor]
    #: The constants that stand for what an operator such as `nonzero` gave.
    found: list[Tensor]


class ReadingRecorder(StepRecorder):
    def __init__(self, answers: Answers, reads_groups: bool) -> None:
        super().__init__()
        self._reads_groups = reads_groups
        self._by_fake: dict[int, Leaf] = {}
        self._forward_steps = self.steps
        self.shadow = Shadow(self._by_fake, self.written, answers)
        self.reading = Reading({}, [])

    def add_leaf(self, role: Any, names: list[str], original: Tensor) -> Leaf:
        leaf = super().add_leaf(role, names, original)
        self._by_fake[id(leaf.tensor)] = leaf
        return leaf

    @contextlib.contextmanager
    def _on_real_tensors(self) -> Iterator[None]:
        with self.paused(), unset_fake_temporarily(), no_python_dispatcher(), plain_modes(), torch.no_grad():
            yield

    def _read(self, tensor: Tensor) -> Tensor:
        """Its values at this point of the code."""
        copy = super().recorded(Invocation(aten.clone.default, (tensor,), {}))
        step = self.steps[-1]
        assert isinstance(step, Operation)
        if self.shadow.is_stale:
            self.shadow = Shadow(self._by_fake, self.written, self.shadow.answers)
        with self._on_real_tensors():
            self.shadow.catch_up(self.steps)
        return self.reading.values.setdefault(step, self.shadow.real(copy))

    def _constant(self, found: Tensor) -> Tensor:
        self.reading.found.append(self.fake(found))
        return self.reading.found[-1]

    def listed(self, tensor: Tensor) -> Any:
        # A backward is recorded on cotangents that have no values.
        if self.steps is not self._forward_steps:
            return super().listed(tensor)
        with self.paused():
            values = self._read(self.fake(tensor))
        with self._on_real_tensors():
            return values.tolist()

    def recorded(self, call: Invocation) -> Any:
        if self.steps is not self._forward_steps or call.name == "clone":
            return super().recorded(call)
        if is_grouped_product(call):
            return self._grouped_product(call)
        call = self._with_fixed_shape(call)
        with contextlib.suppress(*READS_VALUES, DynamicOutputShapeException):
            if not is_symbolic(result := self._run(call)):
                self.note(call, result)
                return result
        if call.target._schema.is_mutable:
            return super().recorded(call)
        arguments, keywords = call.replacing(self._read)
        with self._on_real_tensors():
            result = call.target(*arguments, **keywords)
        has_floats = any(each.is_floating_point() for each in tensors_in(result))
        if has_floats and not any(name in call.name for name in _COUNTING):
            # A constant would have no gradient, so the operator is refused.
            return super().recorded(call)
        return pytree.tree_map_only(torch.Tensor, self._constant, result)

    def _grouped_product(self, call: Invocation) -> Any:
        a, b, ends, *options = call.named().values()
        is_read = self._reads_groups or b.numel() > _MOST_GATHERED
        if is_read and (a.ndim, b.ndim) == (2, 3) and all(each is None for each in options):
            return self._product_by_product(a, b, self.listed(ends))
        if call.target is not aten._grouped_mm.default or a.dtype == torch.bfloat16:
            return super().recorded(call)
        # PyTorch traces it only in bf16.
        groups = [] if a.ndim != b.ndim else [len(a if ends is None else ends)]
        result = (a.sum() + b.sum()).expand(*groups, a.shape[-2], b.shape[-1]).clone()
        self.note(call, result)
        return result

    def _product_by_product(self, x: Tensor, matrices: Tensor, ends: list[int]) -> Any:
        def call(target: Any, *arguments: Any) -> Any:
            return StepRecorder.recorded(self, Invocation(target, arguments, {}))

        parts = [
            call(
                aten.mm.default,
                call(aten.slice.Tensor, x, 0, start, end),
                call(aten.select.int, matrices, 0, at),
            )
            for at, (start, end) in enumerate(itertools.pairwise([0, *ends]))
            if start < end
        ]
        rest = call(aten.new_zeros.default, x, [len(x) - ends[-1], matrices.shape[-1]])
        return call(aten.cat.default, [*parts, rest])

    def _with_fixed_shape(self, call: Invocation) -> Invocation:
        """The same function of the floats, with constant indices in the place of a mask or of counts."""
        if call.name in _INDEXING and any(map(_is_mask, call.arguments[1])):
            x, indices, *rest = call.arguments
            # A write under one mask has a fixed shape as it is, unless what it writes was picked by a read.
            if rest and sum(each is not None for each in indices) == 1 and not self.reading.found:
                return call
            places = [part for each in indices for part in (self._places(each) if _is_mask(each) else [each])]
            return Invocation(call.target, (x, places, *rest), call.keywords)
        if call.target is aten.masked_select.default:
            x, mask = super().recorded(Invocation(aten.broadcast_tensors.default, (call.arguments,), {}))
            return Invocation(aten.index.Tensor, (x, self._places(mask)), {})
        if call.target is aten.repeat_interleave.self_Tensor and call.named()["output_size"] is None:
            x, counts, *rest = call.arguments
            counts, axis = self._read(counts), call.named()["dim"]
            extent = x.numel() if axis is None else x.shape[axis]
            with self._on_real_tensors():
                keywords = call.keywords | {"output_size": int(counts.expand(extent).sum())}
            return Invocation(call.target, (x, self._constant(counts), *rest), keywords)
        return call

    def _places(self, mask: Tensor) -> list[Tensor]:
        values = self._read(mask)
        with self._on_real_tensors():
            places = [each.clone() for each in values.nonzero(as_tuple=True)]
        return [self._constant(each) for each in places]
