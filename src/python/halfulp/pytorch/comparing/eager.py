"""The source itself, run by PyTorch, with its tensors under the names that its network has."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils.checkpoint import CheckpointFunction

from ...arrays import DTYPES, ArrayLike, dtype_name, to_torch
from ...cotangents import seed_of
from ...errors import BackendError, SymbolError, UnsupportedError
from ...names import INPUT, unused
from ..importing import Imported
from ..recording.calls import is_dense, named_state, tie_of
from ..recording.functions import Joined
from ..recording.isolation import Snapshot, copied, isolated
from ..recording.source import Source, named_outputs
from ..recording.steps import HOOKS, Leaf, Recording
from .watching import Captured, Watcher

#: A parameter with more elements is copied only if the source is known to write to it.
LARGE = 2**20
#: So are the largest of the others, past this many elements in all.
_MOST_COPIED = 16 * LARGE


@dataclasses.dataclass(frozen=True)
class Request:
    #: By name: the cotangent of each value to differentiate. None is 1, for a scalar.
    cotangents: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    #: The inputs and parameters that the gradients are to be by. None is all of them.
    wrt: Collection[str] | None = ()
    #: Whether to take what goes into and comes out of submodules, and the gradients by that.
    intermediates: bool = False
    #: Values for inputs and parameters, in the place of the source's own.
    replacements: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    device: str | None = None
    #: In the place of the names that the outputs would have.
    output_names: Sequence[str] | None = None
    #: Whether to run under `no_grad`, as inference does.
    infers: bool = False


@dataclasses.dataclass(frozen=True)
class Results:
    values: dict[str, Tensor]
    gradients: dict[str, Tensor]
    #: Those of the values that the source returned.
    output_names: Sequence[str] = ()
    #: Whether submodules were watched inside compiled code, which changes that code.
    is_recompiled: bool = False


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_dense(tensor) and not tensor.is_quantized


def needs_copy(leaf: Leaf, recording: Recording) -> bool:
    is_large_weight = (
        leaf.role == "parameter" and leaf.layout.size > LARGE and not leaf.originals[0].is_inference()
    )
    return not is_large_weight or id(leaf.layout.storage) in recording.written


def _parameters(module: torch.nn.Module) -> dict[str, list[Tensor]]:
    """Tied ones are under their first name."""
    tied: dict[Any, tuple[str, dict[int, Tensor]]] = {}
    for name, tensor in named_state(module, "parameter"):
        if torch.nn.parameter.is_lazy(tensor):
            raise UnsupportedError(f"{name!r} is not initialised; call the lazy module once first")
        tied.setdefault(tie_of(tensor), (name, {}))[1][id(tensor)] = tensor
    return {name: list(tensors.values()) for name, tensors in tied.values()}


def _uncopied(module: torch.nn.Module, recording: Recording | None) -> set[int]:
    """The `id` of each parameter that the source gets as it is."""
    written = {id(each.weight) for each in module.modules() if _clips(each)}
    if recording is not None:
        leaves = (each for each in recording.leaves if id(each.layout.storage) in recording.written)
        written.update(id(each) for leaf in leaves for each in leaf.originals)
    by_size = sorted(module.parameters(), key=Tensor.numel)
    return {
        id(each)
        for each, total in zip(by_size, itertools.accumulate(map(Tensor.numel, by_size)), strict=True)
        if (each.numel() > LARGE or total > _MOST_COPIED)
        and id(each) not in written
        and not each.is_inference()
    }


def _clips(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.max_norm is not None


class _Run:
    def __init__(self, source: Source, request: Request, recording: Recording | None, snapshot: Snapshot):
        self._source, self._request, self._recording, self._snapshot = source, request, recording, snapshot
        self._parameters = _parameters(source.module)
        self._uncopied = _uncopied(source.module, recording)
        #: The tensors that the gradient by each input or parameter is the sum over.
        self._leaves: dict[str, list[Tensor]] = {}
        self._watcher = Watcher()
        self._outputs: dict[str, Captured] = {}
        self._inner: dict[str, Captured] = {}

    def _values(self, name: str | None, tensor: Tensor) -> Tensor:
        replacements, device = self._request.replacements, self._request.device or tensor.device
        if name is not None and name in replacements:
            return to_torch(replacements[name]).to(device)
        if id(tensor) in self._uncopied:
            return tensor.detach().to(device)
        # A copy with the offset of a weight in a mapped file would reserve all that lies before it.
        is_far = isinstance(tensor, torch.nn.Parameter) and tensor.storage_offset() > LARGE
        return (tensor.detach().clone() if is_far else copied(tensor)).to(device)

    def _lend_state(self) -> None:
        """Gives the source copies to work on, which it is rid of afterwards."""
        source, recording, snapshot = self._source, self._recording, self._snapshot
        snapshot.keep((source.function, source.module, source.arguments, recording and recording.modules))
        given = {id(each) for each in source.examples.values()}
        # Tensors that are no state of the module's are guarded too, where that is cheap.
        found = [each for each in snapshot.tensors if id(each) not in given and each.numel() <= LARGE]
        found = list(filter(is_plain, [*found, *source.module.parameters(), *source.module.buffers()]))
        if recording is not None:
            found += [each for leaf in recording.leaves if leaf.role != "input" for each in leaf.originals]
        names = {id(each): name for name, tensors in self._parameters.items() for each in tensors}
        for key, tensor in {id(each): each for each in found}.items():
            snapshot.lend(tensor, self._values(names.get(key), tensor))

    def _track(self, name: str, tensors: list[Tensor]) -> None:
        wrt = self._request.wrt
        # Such a hook changes `grad` or steps an optimiser, after all that can be compared.
        has_late_hook = any(each._post_accumulate_grad_hooks for each in tensors)
        is_float = tensors[0].is_floating_point() and (is_plain(tensors[0]) or tensors[0].requires_grad)
        if self._request.cotangents and (wrt is None or name in wrt) and is_float and not has_late_hook:
            self._leaves[name] = [each.requires_grad_() for each in tensors]

    def _call(self, inputs: Mapping[str, Tensor]) -> Any:
        source, request = self._source, self._request
        weights = (each for each in source.module.named_parameters() if id(each[1]) in self._uncopied)
        versions = [(name, tensor, tensor._version) for name, tensor in weights]
        for module in source.module.modules():
            if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                self._snapshot.enter_context(module.no_sync())
        # In inference it would leave padding out, and give zeros there.
        self._snapshot.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.set_grad_enabled(not request.infers):
            result = source.call(inputs, self._watcher if request.intermediates else None)
        for name, tensor, version in versions:
            if tensor._version != version:
                raise BackendError(
                    f"the module wrote to its parameter {name!r}, which is too large to have been copied and "
                    "is now changed; make it a buffer"
                )
        return result

    def forward(self) -> dict[str, Tensor]:
        source, watcher = self._source, self._watcher
        self._lend_state()
        inputs = {name: self._values(name, each) for name, each in source.examples.items()}
        for name, tensors in ({name: [each] for name, each in inputs.items()} | self._parameters).items():
            self._track(name, tensors)
        given = {name: watcher.copy_of(each) for name, each in inputs.items() if self._request.intermediates}
        # No leaves, so that the source may write to them.
        result = self._call({name: Joined.apply(x) if x.requires_grad else x for name, x in inputs.items()})
        outputs = named_outputs(result)
        if self._recording is not None and list(outputs) != list(self._recording.outputs):
            raise BackendError(f"it gives {list(outputs)}, but {list(self._recording.outputs)} when traced")
        state = (name for role in ("parameter", "buffer") for name, _ in named_state(source.module, role))
        taken = {*inputs, *state}
        for default, tensor in zip(self._request.output_names or outputs, outputs.values(), strict=True):
            name = unused(default, taken)
            taken.add(name)
            self._outputs[name] = watcher.capture(tensor)
        self._inner = {name: each for name, each in watcher.captured.items() if name not in taken}
        return given | {name: each.values for name, each in (self._inner | self._outputs).items()}

    def _root(self, name: str) -> Captured:
        found = self._outputs.get(name) or self._inner.get(name) or self._inner.get(f"{name}:0")
        if found is None and self._recording is None:
            raise SymbolError(f"the module has no result named {name!r}; it gives {list(self._outputs)}")
        is_inner = name not in self._outputs
        if found is None or (is_inner and (self._watcher.saw_compiled_code or not found.has_own_gradient)):
            raise UnsupportedError(
                f"{name!r} cannot be differentiated in the module itself; choose an output"
            )
        return found

    def _watch_gradients(self, roots: Sequence[Captured]) -> dict[str, Tensor]:
        """Is filled by the backward pass. Each is copied as it arrives, since a backward may write to it."""
        gradients: dict[str, Tensor] = {}

        def take(name: str, tensor: Captured, arriving: Sequence[Tensor | None]) -> None:
            found = arriving[tensor.edge.output_nr]
            gradients[name] = (
                torch.zeros_like(tensor.values) if found is None else self._watcher.copy_of(found)
            )

        reached = nodes_behind(each.edge.node for each in roots)
        for name, each in self._inner.items():
            if each.edge is None or not each.has_own_gradient:
                continue
            # A result of a compiled graph gets no gradient from its readers in that graph.
            if each.edge.node.name() == "CompiledFunctionBackward" and not name.endswith(INPUT):
                continue
            if each.edge.node in reached:
                hook = each.edge.node.register_prehook(functools.partial(take, name, each))
                self._snapshot.enter_context(hook)
            else:
                gradients[name] = torch.zeros_like(each.values)
        return gradients

    def backward(self) -> dict[str, Tensor]:
        roots, seeds = {name: self._root(name) for name in self._request.cotangents}, {}
        for name, given in self._request.cotangents.items():
            values = roots[name].values
            seeds[name] = to_torch(
                seed_of(name, DTYPES[dtype_name(values.dtype)], tuple(values.shape), given)
            )
        roots = {name: each for name, each in roots.items() if each.edge is not None}
        inner = self._watch_gradients(list(roots.values()))
        leaves = [each for tensors in self._leaves.values() for each in tensors]
        edges = [each.edge for each in roots.values()]
        found = iter(
            gradients_by(
                leaves, edges, [seeds[name].to(each.device, copy=True) for name, each in roots.items()]
            )
        )
        gradients = {
            name: functools.reduce(torch.add, [next(found) for _ in each]).cpu()
            for name, each in self._leaves.items()
        }
        if not self._request.intermediates:
            return gradients
        compiled = {
            name: each for name, each in self._watcher.compiled_gradients().items() if name in self._inner
        }
        return inner | compiled | seeds | gradients

    def results(self) -> Results:
        values = self.forward()
        torch.set_grad_enabled(True)
        gradients = self.backward() if self._request.cotangents else {}
        return Results(values, gradients, list(self._outputs), self._watcher.saw_compiled_code)


def gradients_by(sources: Sequence[Tensor], roots: Sequence[Any], seeds: Sequence[Tensor]) -> list[Any]:
    """A root is a tensor or an edge. A source that no gradient reaches has zeros."""
    nodes = (each.grad_fn if isinstance(each, Tensor) else each.node for each in roots)
    found: Sequence[Tensor | None] = [None] * len(sources)
    if CheckpointFunction in functions_behind(nodes):
        # A reentrant checkpoint works only in a backward pass that accumulates.
        torch.autograd.backward(roots, seeds)
        found = [each.grad for each in sources]
    elif roots and sources:
        found = torch.autograd.grad(roots, sources, seeds, allow_unused=True)
    return [
        torch.zeros_like(each) if part is None else part.detach().to_dense()
        for each, part in zip(sources, found, strict=True)
    ]


def nodes_behind(nodes: Iterable[Any]) -> set[Any]:
    open_nodes = [each for each in nodes if each is not None]
    seen = set(open_nodes)
    while open_nodes:
        following = {each for each, _ in open_nodes.pop().next_functions if each is not None} - seen
        seen |= following
        open_nodes += following
    return seen


def functions_behind(nodes: Iterable[Any]) -> set[object]:
    """The classes of the `autograd.Function`s in the graph that ends in those nodes, and their names.

    `HOOKS` stands for any hook of a module or of a leaf.
    """
    seen = nodes_behind(nodes)
    classes = [each._forward_cls for each in seen if hasattr(each, "_forward_cls")]
    has_hooks = BackwardHookFunction in classes or any(
        each.variable._backward_hooks for each in seen if isinstance(each, torch._C._functions.AccumulateGrad)
    )
    return {*classes, *(each.__name__ for each in classes), *([HOOKS] if has_hooks else [])}


def _run(source: Source, request: Request, recording: Recording | None) -> Results:
    with isolated(), Snapshot() as snapshot:
        return _Run(source, request, recording, snapshot).results()


def run_source(source: Source, request: Request, recording: Recording | None = None) -> Results:
    """On the host. The source, its inputs and the random generators are left as they were.

    Where PyTorch will not differentiate by every input and parameter, as by a loss's weights, it gives the
    gradients by those that have `requires_grad`. Code that needs autograd gets it, even in inference.
    """
    try:
        return _run(source, request, recording)
    except RuntimeError as error:
        leaves = source.examples | dict(named_state(source.module, "parameter"))
        wrt = {name for name in leaves if request.wrt is None or name in request.wrt}
        unmarked = {
            name for name in wrt if leaves[name].is_floating_point() and not leaves[name].requires_grad
        }
        if not (unmarked or request.infers) or not re.search("requires?[ _]grad", str(error)):
            raise
    return _run(source, dataclasses.replace(request, wrt=wrt - unmarked, infers=False), recording)


def run(imported: Imported, request: Request) -> Results:
    """The same, with the outputs under the network's names."""
    request = dataclasses.replace(request, output_names=imported.network.output_names)
    return run_source(imported.source, request, imported.recording)
