"""Takes the real values that go into and come out of submodules, and the gradients by them.

Inside `torch.compile` the hooks are compiled too. There they only append to a list, which makes each value a
further output of the graph and breaks no graph. The list is read when eager code runs again.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from ...arrays import DTYPES
from ..recording.calls import ModuleCalls, first_argument, is_dense, parts_of, replacing, unwrapped
from ..recording.steps import ModuleResult

_DTYPES = {getattr(torch, each.name) for each in DTYPES.values() if hasattr(torch, each.name)}
#: A compiled graph is used again only if the hooks have the same numbers. PyTorch counts its own from 0.
_FIRST_HOOK = 2**62

# What compiled hooks saw, and the gradients by position in that list. `isolated` admits one run at a time.
_events: list[tuple[Module, Tensor | dict[str, Tensor] | None]] = []
_event_gradients: dict[int, Tensor] = {}


def on_host(tensor: Tensor) -> Tensor:
    """A contiguous copy."""
    dense = tensor.detach().to_dense().resolve_neg()
    return dense.to("cpu", copy=True, memory_format=torch.contiguous_format)


def same_bits(a: Tensor, b: Tensor) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    whole = getattr(torch, f"int{8 * a.element_size()}")
    return bool(torch.equal(a.detach().view(whole), b.detach().to(a.device).view(whole)))


@torch.library.custom_op("halfulp::note_gradient", mutates_args=())
def _note_gradient(gradient: Tensor, event: int) -> Tensor:
    """The compiler cannot see into it, and must keep it because its result is read."""
    _event_gradients[event] = on_host(gradient)
    return gradient.clone()


_note_gradient.register_fake(lambda gradient, _: torch.empty_like(gradient))


class _NotesGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, event: int) -> Tensor:
        context.event = event
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _note_gradient(gradient, context.event), None


@dataclasses.dataclass(frozen=True)
class Captured:
    """A tensor as it was at one time. Later writes in place change neither its values nor its edge."""

    values: Tensor
    device: torch.device
    #: Where its gradient arrives, if it has one.
    edge: Any = None
    #: If it is a view, itself and the count of writes up to which autograd does not go round it to its base.
    view: tuple[Tensor, int] | None = None

    @property
    def has_own_gradient(self) -> bool:
        return self.view is None or self.view[0]._version <= self.view[1]


class Watcher(ModuleCalls):
    def __init__(self) -> None:
        super().__init__(self._take)
        #: By name, in the order of computation.
        self.captured: dict[str, Captured] = {}
        #: The position in `_events` of each input that was seen in compiled code.
        self._events: dict[str, int] = {}
        self._replayed = 0
        self._copies: dict[Any, Tensor] = {}

    @property
    def saw_compiled_code(self) -> bool:
        return self._replayed > 0

    def copy_of(self, tensor: Tensor) -> Tensor:
        """One tensor has many names, and is held once. A write through `data` would show in no version."""
        copy, place = on_host(tensor), (tensor.data_ptr() if is_dense(tensor) else 0, tensor.shape)
        if place not in self._copies or not same_bits(self._copies[place], copy):
            self._copies[place] = copy
        return self._copies[place]

    def capture(self, tensor: Tensor, is_input: bool = False) -> Captured:
        if not tensor.requires_grad:
            return Captured(self.copy_of(tensor), tensor.device)
        with torch.enable_grad():
            edge = get_gradient_edge(tensor)
        view = (tensor, tensor._version if is_input else 0) if tensor._is_view() else None
        return Captured(self.copy_of(tensor), tensor.device, edge, view)

    def _take(self, result: ModuleResult) -> None:
        is_input = bool(result.input_of)
        for name, tensor in result.tensors.items():
            if not is_dense(tensor) or tensor.dtype not in _DTYPES:
                continue
            captured = self.capture(tensor, is_input)
            if is_input and not torch.is_grad_enabled():
                # The module got no alias, so the gradient is also that of other readers.
                captured = dataclasses.replace(captured, edge=None)
            self.captured[name] = captured

    def compiled_gradients(self) -> dict[str, Tensor]:
        return {name: _event_gradients.pop(at) for name, at in self._events.items() if at in _event_gradients}

    def _replay(self) -> None:
        for at in range(self._replayed, len(_events)):
            module, seen = _events[at]
            if isinstance(seen, dict):
                self.leave_with(seen, {})
            else:
                self.enter(self._paths[module], type(module).__name__, seen)
                if seen is not None:
                    self._events[next(reversed(self.captured))] = at
            _events[at] = module, None
        self._replayed = len(_events)

    def _before(self, module: Module, arguments: Any, keywords: Any, keyword: str | None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            self._replay()
            return super()._before(module, arguments, keywords, keyword)
        first = None if keyword is None else first_argument(arguments, keywords, keyword)
        _events.append((module, None if first is None else first.detach().clone()))
        if first is None or not (first.requires_grad and torch.is_grad_enabled()):
            return None
        return replacing(first, _NotesGradient.apply(first, len(_events) - 1), arguments, keywords)

    def _after(self, module: Module, arguments: Any, result: Any) -> None:
        if torch.compiler.is_dynamo_compiling():
            _events.append((module, {key: each.detach().clone() for key, each in parts_of(result).items()}))
        else:
            self._replay()
            super()._after(module, arguments, result)

    @contextlib.contextmanager
    def watching(self, root: Module, names_inputs: bool = False) -> Iterator[None]:
        _events.clear()
        _event_gradients.clear()
        with contextlib.ExitStack() as stack:
            with mock.patch.object(RemovableHandle, "next_id", _FIRST_HOOK):
                stack.enter_context(super().watching(root, names_inputs))
            stack.callback(_events.clear)
            yield
            self._replay()

    def _hook(self, module: Module, keyword: str | None, hooks: contextlib.ExitStack) -> None:
        super()._hook(module, keyword, hooks)
        # A graph that was compiled earlier does not notice new hooks, but does a `forward` on the instance.
        inner = unwrapped(module)
        if "forward" not in vars(inner):
            vars(inner)["forward"] = inner.forward
            hooks.callback(vars(inner).pop, "forward", None)
