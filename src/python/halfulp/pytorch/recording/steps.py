"""What a call did, in order: ATen operators, and the things beside them that PyTorch's own graphs leave out.

A tensor here is a fake one. It stands for a Python object, so it is known by `id`, and it may since have
changed its shape; each step keeps the layouts of its own time.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ...arrays import Array, holds_pairs

#: Among the functions that a gradient goes through, it stands for every hook.
HOOKS = "hooks"


def tensors_in(structure: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(structure) if isinstance(leaf, torch.Tensor)]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie. Two are equal if they pick the same places of any storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        """An extent that depends on values counts as 1."""
        shape, strides, (offset,) = (
            tuple(number if isinstance(number, int) else 1 for number in numbers)
            for numbers in (tensor.shape, tensor.stride(), [tensor.storage_offset()])
        )
        # Values have the shapes of tensors, so pairs of four bits count as bytes.
        dtype = torch.uint8 if holds_pairs(tensor) else tensor.dtype
        return cls(dtype, shape, strides, offset, tensor.untyped_storage())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many places there are from the first element to the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((extent - 1) * stride for extent, stride in steps) if self.size else 0

    @property
    def is_dense(self) -> bool:
        """With no gap and no overlap, in some order of the axes."""
        expected = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent != 1 and stride != expected:
                return False
            expected *= extent
        return True

    def places(self) -> Array:
        """Of the elements, in row-major order."""
        places = np.array([self.offset])
        for extent, stride in zip(self.shape, self.strides, strict=True):
            places = np.add.outer(places, np.arange(extent) * stride).ravel()
        return places


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """A real tensor that the call was given or found, and the fake one that stood in for it."""

    role: Literal["input", "parameter", "buffer", "constant"]
    #: Tied parameters have several, and a constant has none.
    names: list[str]
    #: More than one where distinct parameters have the same memory.
    originals: list[Tensor]
    tensor: Tensor
    layout: Layout

    @property
    def is_differentiable(self) -> bool:
        return self.role in ("input", "parameter") and self.layout.dtype.is_floating_point


@dataclasses.dataclass(frozen=True)
class Invocation:
    target: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.target._schema.name.partition("::")[2])

    @functools.cached_property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.arguments, self.keywords))

    def run(self) -> Any:
        return self.target(*self.arguments, **self.keywords)

    def replacing(self, replace: Callable[[Tensor], Any]) -> tuple[Any, Any]:
        """The arguments and keywords, with something else for each tensor."""
        arguments, keywords = pytree.tree_map_only(torch.Tensor, replace, (self.arguments, self.keywords))
        return arguments, keywords

    def named(self) -> dict[str, Any]:
        """Every argument by its name in the schema, defaults included."""
        declared = self.target._schema.arguments
        given = dict(zip((each.name for each in declared), self.arguments, strict=False)) | self.keywords
        return {each.name: given.get(each.name, each.default_value) for each in declared}


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    called: Invocation
    #: The same computation with no write, where ATen has one, and the layouts of its results.
    pure: Invocation
    computed: list[Layout]
    #: The tensors that it wrote, or else those that it returned, and their layouts afterwards.
    results: list[Tensor]
    layouts: list[Layout]
    writes: bool
    #: Whether autograd was recording.
    differentiable: bool
    #: The path and the class of the innermost submodule, or "".
    module: tuple[str, str]
    #: Why it cannot be followed, if that is known already.
    obstacle: str = ""

    @property
    def reshapes(self) -> bool:
        """Whether it changes the layout of its operand in place."""
        return torch.Tag.inplace_view in self.called.target.tags and self.called.name != "detach_"


@dataclasses.dataclass(frozen=True, eq=False)
class Alias:
    """A tensor on the storage of `source` that no operator made."""

    tensor: Tensor
    layout: Layout
    source: Tensor
    differentiable: bool


@dataclasses.dataclass(frozen=True, eq=False)
class DataAssignment:
    """`tensor.data = source`: the values of one with the gradient of the other."""

    tensor: Tensor
    source: Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class ModuleResult:
    #: The module's path, with @1 for a second call.
    call: str
    #: By their names: that of the call for a bare tensor.
    tensors: dict[str, Tensor]
    #: From further names to those.
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The module's path, if the tensor is no result but its first argument.
    input_of: str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Backward:
    """What a user's backward did with `cotangents`. An input that gets no gradient has None."""

    steps: list["Step"]
    cotangents: list[Tensor]
    gradients: list[Tensor | None]
    #: The tensors of the forward pass that it reads.
    context: list[Tensor]
    is_differentiable: bool


@dataclasses.dataclass(eq=False)
class Override:
    """`results` have the values of `outputs`, and their gradients reach `inputs` through a user's code."""

    description: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: A result that is its output was changed in place.
    results: list[Tensor]
    module: tuple[str, str]
    #: A hook on a view leaves the gradient of the rest of its storage alone.
    is_tensor_hook: bool = False
    #: Or why the gradient is refused. None leaves the gradient as it is, with the results as mere aliases.
    backward: Backward | str | None = None


Step: TypeAlias = Operation | Alias | DataAssignment | ModuleResult | Override


def operands_of(step: Step) -> Sequence[Tensor]:
    if isinstance(step, Operation):
        return step.called.tensors
    if isinstance(step, Override):
        context = step.backward.context if isinstance(step.backward, Backward) else []
        return [*step.inputs, *step.outputs, *context]
    if isinstance(step, DataAssignment):
        return [step.tensor, step.source]
    return [step.source] if isinstance(step, Alias) else []


def results_of(step: Step) -> Sequence[Tensor]:
    if isinstance(step, Operation | Override):
        return step.results
    return [] if isinstance(step, ModuleResult) else [step.tensor]


@dataclasses.dataclass(frozen=True)
class Recording:
    leaves: list[Leaf]
    steps: list[Step]
    outputs: dict[str, Tensor]
    #: Every module that was called, registered or not.
    modules: list[torch.nn.Module]
    #: The `id` of each storage that was written.
    written: set[int]
    #: The classes of the `autograd.Function`s that were applied. For a custom operator, its class's name.
    #: `HOOKS` too, if there was one.
    functions: set[object]
    #: The `id` of each output that is in an object, such as a cache.
    held: set[int]

    @property
    def has_custom_gradients(self) -> bool:
        return any(isinstance(step, Override) and step.backward is not None for step in self.steps)
