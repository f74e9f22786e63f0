"""The tensors of a real module by name, for `capture` and for `check`. The module need not be importable."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
import torch._dynamo
from torch import Tensor

from ..arrays import ArrayLike
from ..backends.job import GRADIENT
from ..errors import DTypeError, UsageError
from ..names import COMPILED
from .comparing.eager import Request, Results, run_source
from .comparing.watching import same_bits
from .recording.program import Program
from .recording.source import Source
from .recording.steps import Recording

_Source = TypeVar("_Source", bound=Source)


def _float_dtypes(module: torch.nn.Module) -> set[torch.dtype]:
    return {each.dtype for each in module.parameters() if each.is_floating_point()}


def moved_to(source: _Source, other: Any) -> _Source:
    """`other` on the same arguments, which go to its device, and to its dtype from that of the source."""
    moved = source.calling(other)
    first = next(moved.module.parameters(), next(moved.module.buffers(), None))
    before, after = _float_dtypes(source.module), _float_dtypes(moved.module)
    casts = {before.pop(): after.pop()} if len(before) == len(after) == 1 else {}
    moved.arguments = list(source.arguments)
    for position in source.inputs.values():
        tensor = source.arguments[position]
        # Offloaded weights are on the meta device until they are needed.
        device = tensor.device if first is None or first.is_meta else first.device
        placed = tensor.detach().to(device, casts.get(tensor.dtype, tensor.dtype))
        is_same = (placed.device, placed.dtype) == (tensor.device, tensor.dtype)
        moved.arguments[position] = tensor if is_same else placed.requires_grad_(tensor.requires_grad)
    return moved


def on_its_device(module: Any, inputs: Any) -> Source:
    if not callable(module):
        raise DTypeError(f"capture takes a torch module or a function, but got {type(module).__name__}")
    return moved_to(Source(module, inputs), module)


def compiled(source: _Source) -> _Source:
    """Through a function of ours, so that no graph stays in the cache of the user's own code."""
    twin = copy.copy(source)
    if isinstance(source, Program):
        twin.call = torch.compile(source.call, dynamic=False)  # type: ignore[method-assign]
    else:
        function = source.function
        twin.function = torch.compile(lambda *given, **named: function(*given, **named), dynamic=False)
    return twin


def _named(results: Results) -> dict[str, Tensor]:
    return results.values | {GRADIENT + name: each for name, each in results.gradients.items()}


def _watched(source: Source, request: Request, recording: Recording | None) -> Results:
    try:
        return run_source(source, request, recording)
    except torch._dynamo.exc.TorchDynamoException:
        if not request.intermediates:
            raise
    # It compiles only without hooks, or else the run without them raises the error again.
    with torch.compiler.set_stance("force_eager"):
        return dataclasses.replace(run_source(source, request, recording), is_recompiled=True)


def runs_of(
    source: Source, request: Request, recording: Recording | None = None, again: bool = False
) -> tuple[Results, Results | None]:
    """With its layers watched; and then with none, if that was compiled code or if asked to run `again`."""
    source = copy.copy(source)
    source.names_inputs = True
    # Past its limits, or at an error, the compiler could fall back to running eagerly.
    with torch._dynamo.config.patch(
        suppress_errors=False, recompile_limit=2**30, accumulated_recompile_limit=2**30
    ):
        watched = _watched(source, request, recording)
        if not (watched.is_recompiled or again):
            return watched, None
        return watched, run_source(source, dataclasses.replace(request, intermediates=False), recording)


def tensors_of(
    source: Source,
    grad: str | None,
    cotangent: ArrayLike,
    request: Request = Request(intermediates=True),  # noqa: B008
    recording: Recording | None = None,
) -> dict[str, Tensor]:
    """Several names may have one tensor.

    Watching changes what a compiler fuses. So compiled code runs again as its user has it, and what then has
    other bits is given too, as compiled/<name>.
    """
    if grad is None and cotangent is not None:
        raise UsageError("a cotangent needs grad, which names the value to differentiate")
    cotangents = {} if grad is None else {grad: cotangent}
    request = dataclasses.replace(request, cotangents=cotangents, wrt=None, infers=grad is None)
    watched, unwatched = runs_of(source, request, recording)
    tensors, whole = _named(watched), {} if unwatched is None else _named(unwatched)
    is_new = {name: name not in tensors or not same_bits(each, tensors[name]) for name, each in whole.items()}
    return tensors | {COMPILED + name: each for name, each in whole.items() if is_new[name]}


def separate(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each contiguous, on memory of its own that it fills."""
    seen: set[int] = set()
    separated = {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        is_own = (
            storage.data_ptr() not in seen and tensor.is_contiguous() and storage.nbytes() == tensor.nbytes
        )
        seen.add(storage.data_ptr())
        separated[name] = tensor if is_own else tensor.clone(memory_format=torch.contiguous_format)
    return separated
