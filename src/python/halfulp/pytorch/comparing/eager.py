"""The source itself, run by PyTorch, with its tensors under the names that its network has."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils.checkpoint import CheckpointFunction

from ...arrays import Array, ArrayLike, to_torch
from ...errors import BackendError, UnsupportedError
from ..importing import Imported
from ..recording.functions import Joined
from ..recording.isolation import Snapshot, copied, isolated
from ..recording.source import ModuleCalls, named_outputs
from ..recording.steps import HOOKS, Leaf, ModuleResult, Recording

#: A parameter with more elements is copied only if the recording writes to it.
LARGE = 2**20


@dataclasses.dataclass(frozen=True)
class Request:
    #: By name: the cotangent of each value to differentiate, and what the gradients are to be by.
    cotangents: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    wrt: Collection[str] = ()
    intermediates: bool = False
    #: Values for inputs and parameters, in the place of the source's own.
    replacements: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    device: str | None = None
    compiled: bool = False


@dataclasses.dataclass(frozen=True)
class Results:
    values: dict[str, Tensor]
    gradients: dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class _Captured:
    """A tensor as it was at one time. Later writes in place change neither its values nor its edge."""

    tensor: Tensor
    values: Tensor
    edge: Any

    @classmethod
    def of(cls, tensor: Tensor) -> "_Captured":
        with torch.enable_grad():
            edge = get_gradient_edge(tensor) if tensor.requires_grad else None
        return cls(tensor, tensor.detach().clone(), edge)

    @property
    def has_own_gradient(self) -> bool:
        """After a write to a view, autograd goes round it to its base."""
        return not (self.tensor._is_view() and not self.tensor.is_inference() and self.tensor._version > 0)


def _is_small_and_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_dense and tensor.numel() <= LARGE


def needs_copy(leaf: Leaf, recording: Recording) -> bool:
    is_large_weight = (
        leaf.role == "parameter" and leaf.layout.size > LARGE and not leaf.originals[0].is_inference()
    )
    return not is_large_weight or id(leaf.layout.storage) in recording.written


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Past its limits, or at an error, the compiler could fall back to running eagerly."""
    unlimited = {"recompile_limit": 2**30, "accumulated_recompile_limit": 2**30}
    with torch._dynamo.config.patch(suppress_errors=False, **unlimited), torch.compiler.set_stance("default"):
        yield


class _Run:
    def __init__(self, imported: Imported, request: Request, snapshot: Snapshot) -> None:
        self._imported, self._request, self._snapshot = imported, request, snapshot
        #: The tensors that the gradient by each input or parameter is the sum over.
        self._leaves: dict[str, list[Tensor]] = {}
        self._captured: dict[str, _Captured] = {}

    def _values(self, leaf: Leaf | None, tensor: Tensor) -> Tensor:
        replacements, device = self._request.replacements, self._request.device or tensor.device
        if leaf is not None and leaf.names and leaf.names[0] in replacements:
            return to_torch(replacements[leaf.names[0]]).to(device)
        if leaf is not None and not needs_copy(leaf, self._imported.recording):
            return tensor.detach().to(device)
        return copied(tensor).to(device)

    def _prepare(self) -> dict[str, Tensor]:
        """Gives the source copies to work on, and returns its inputs."""
        recording, source, snapshot = self._imported.recording, self._imported.source, self._snapshot
        snapshot.keep((source.function, source.arguments, recording.modules))
        state = {
            id(each): leaf for leaf in recording.leaves if leaf.role != "input" for each in leaf.originals
        }
        given = {id(each) for each in source.examples.values()}
        # Those that the recording did not use are guarded too, where that is cheap.
        found = [each for each in snapshot.tensors if id(each) not in given and _is_small_and_plain(each)]
        found += [each for leaf in state.values() for each in leaf.originals]
        for key, tensor in {id(each): each for each in found}.items():
            snapshot.lend(tensor, self._values(state.get(key), tensor))
        inputs = {}
        for leaf in (each for each in recording.leaves if each.role in ("input", "parameter")):
            name, is_input = leaf.names[0], leaf.role == "input"
            tensors = [self._values(leaf, leaf.originals[0])] if is_input else leaf.originals
            # Such a hook changes `grad` or steps an optimiser, after all that can be compared.
            has_late_hook = not is_input and any(each._post_accumulate_grad_hooks for each in tensors)
            if name in self._request.wrt and not has_late_hook:
                self._leaves[name] = [each.requires_grad_() for each in tensors]
            if is_input:
                # No leaf, so that the source may write to it.
                inputs[name] = Joined.apply(tensors[0]) if tensors[0].requires_grad else tensors[0]
        return inputs

    def _capture(self, result: ModuleResult) -> None:
        for name, tensor in result.tensors.items():
            self._captured[name] = _Captured.of(tensor)

    def _keep_sure_results(self) -> None:
        """Where a module was called more or less often than in the recording, its calls cannot be matched."""
        steps = self._imported.recording.steps
        recorded = {name for step in steps if isinstance(step, ModuleResult) for name in step.tensors}

        def path(name: str) -> str:
            return name.partition("@")[0].partition(":")[0]

        unsure = set(map(path, recorded ^ self._captured.keys()))
        self._captured = {
            name: each
            for name, each in self._captured.items()
            if name in self._imported.module_results and path(name) not in unsure
        }

    def forward(self) -> dict[str, Tensor]:
        imported, request, inputs = self._imported, self._request, self._prepare()
        call: Callable[..., Any] = imported.source.call
        if request.compiled:
            self._snapshot.enter_context(_compiling())
            call = torch.compile(call, dynamic=False)
        # Hooks would break a compiled graph, and with it the fusions under test.
        watches = request.intermediates and not request.compiled
        outputs = named_outputs(call(inputs, ModuleCalls(self._capture) if watches else None))
        if list(outputs) != list(imported.recording.outputs):
            raise BackendError(
                f"it gives {list(outputs)}, but {list(imported.recording.outputs)} when traced"
            )
        self._keep_sure_results()
        self._captured |= dict(
            zip(imported.network.output_names, map(_Captured.of, outputs.values()), strict=True)
        )
        return {name: each.values for name, each in self._captured.items()}

    def backward(self) -> dict[str, Tensor]:
        request, captured = self._request, self._captured
        for name in request.cotangents:
            is_output = name in self._imported.network.output_names
            if name not in captured or not (is_output or captured[name].has_own_gradient):
                raise UnsupportedError(
                    f"{name!r} cannot be differentiated in the module itself; choose an output"
                )
        roots = {name: captured[name] for name in request.cotangents if captured[name].edge is not None}
        edges = [each.edge for each in roots.values()]
        seeds = [to_torch(request.cotangents[name]).to(each.values.device) for name, each in roots.items()]
        inner = {
            name: each
            for name, each in captured.items()
            if name in request.wrt and name in self._imported.module_gradients and each.has_own_gradient
        }
        if CheckpointFunction in functions_behind(each.node for each in edges):
            inner = {}
        tracked = {name: each.edge for name, each in inner.items() if each.edge is not None}
        leaves = [each for tensors in self._leaves.values() for each in tensors]
        found = iter(gradients_by([*leaves, *tracked.values()], edges, seeds))
        gradients = {
            name: functools.reduce(torch.add, [next(found) for _ in each])
            for name, each in self._leaves.items()
        }
        reached = dict(zip(tracked, found, strict=True))
        return gradients | {
            name: torch.zeros_like(each.values) if reached.get(name) is None else reached[name]
            for name, each in inner.items()
        }


def gradients_by(sources: Sequence[Any], roots: Sequence[Any], seeds: Sequence[Tensor]) -> list[Any]:
    """Each is a tensor or an edge. One that no gradient reaches has zeros, or None for an edge."""
    nodes = (each.grad_fn if isinstance(each, Tensor) else each.node for each in roots)
    found: Sequence[Tensor | None] = [None] * len(sources)
    if CheckpointFunction in functions_behind(nodes):
        # A reentrant checkpoint works only in a backward pass that accumulates.
        torch.autograd.backward(roots, seeds)
        found = [each.grad for each in sources]
    elif roots and sources:
        found = torch.autograd.grad(roots, sources, seeds, allow_unused=True)
    gradients = [part if part is None else part.detach().to_dense() for part in found]
    return [
        torch.zeros_like(each) if part is None and isinstance(each, Tensor) else part
        for each, part in zip(sources, gradients, strict=True)
    ]


def functions_behind(nodes: Iterable[Any]) -> set[object]:
    """The classes of the `autograd.Function`s in the graph that ends in those nodes, and their names.

    `HOOKS` stands for any hook of a module or of a leaf.
    """
    open_nodes = [each for each in nodes if each is not None]
    seen = set(open_nodes)
    while open_nodes:
        following = {each for each, _ in open_nodes.pop().next_functions if each is not None} - seen
        seen |= following
        open_nodes += following
    classes = [each._forward_cls for each in seen if hasattr(each, "_forward_cls")]
    has_hooks = BackwardHookFunction in classes or any(
        each.variable._backward_hooks for each in seen if isinstance(each, torch._C._functions.AccumulateGrad)
    )
    return {*classes, *(each.__name__ for each in classes), *([HOOKS] if has_hooks else [])}


def _run(imported: Imported, request: Request) -> Results:
    with isolated(), Snapshot() as snapshot:
        under_way = _Run(imported, request, snapshot)
        values = under_way.forward()
        torch.set_grad_enabled(True)
        return Results(values, under_way.backward() if request.cotangents else {})


def run(imported: Imported, request: Request) -> Results:
    """The source, its inputs and the random generators are left as they were.

    Where PyTorch will not differentiate by every input and parameter, as by a loss's weights, it gives the
    gradients by those that have `requires_grad`.
    """
    try:
        return _run(imported, request)
    except RuntimeError as error:
        leaves = (each for each in imported.recording.leaves if each.is_differentiable)
        unmarked = {each.names[0] for each in leaves if not each.originals[0].requires_grad}
        if not unmarked.intersection(request.wrt) or not re.search("requires?[ _]grad", str(error)):
            raise
    return _run(imported, dataclasses.replace(request, wrt=set(request.wrt) - unmarked))
