"""Running a user's code so that the caller's modes do not reach it, and it leaves no trace."""

import collections
import contextlib
import random
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .nesting import DEEPEST_OBJECT, holds_state
from .steps import Layout

# PyTorch keeps the state of tracing in globals, and a module is lent other tensors while it runs.
_lock = threading.RLock()


@contextlib.contextmanager
def plain_modes() -> Iterator[None]:
    """Autograd on and autocast off, whatever the caller is under."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in torch._C._autocast_supported_devices():
            if torch.is_autocast_enabled(device):
                stack.callback(torch.set_autocast_enabled, device, True)
                torch.set_autocast_enabled(device, False)
        # The cache has the casts of weights by their identity, and here they may be lent other values.
        torch.clear_autocast_cache()
        stack.callback(torch.clear_autocast_cache)
        # It is emptied too when the outermost block ends, and the caller's blocks must not count.
        torch.autocast_increment_nesting()
        for _ in range(torch.autocast_decrement_nesting()):
            torch.autocast_decrement_nesting()
            stack.callback(torch.autocast_increment_nesting)
        yield


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """In plain modes, one thread at a time, and with the random generators put back afterwards."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _lock, plain_modes(), torch.random.fork_rng(devices), contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


def copied(tensor: Tensor) -> Tensor:
    """With its strides and its offset, which `as_strided` and `reshape` can tell."""
    layout = Layout.of(tensor)
    memory = torch.empty(layout.offset + layout.span, dtype=tensor.dtype, device=tensor.device)
    memory[layout.offset :] = tensor.detach().as_strided((layout.span,), (1,))
    return memory.as_strided(layout.shape, layout.strides, layout.offset).detach()


def _elements(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, elements: list[Any]) -> None:
    now = _elements(container)
    if len(now) == len(elements) and all(a is b for a, b in zip(now, elements, strict=True)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(elements, elements[len(elements) // 2 :], strict=False):
            container[key] = value
    elif isinstance(container, set):
        container.update(elements)
    else:
        container.extend(elements)


def _restore_hooks(tensor: Tensor, hooks: list[Any]) -> None:
    if tensor._backward_hooks is not None:
        _refill(tensor._backward_hooks, hooks)


class Snapshot(contextlib.ExitStack):
    """Puts back, when it ends, the attributes and the tensors that it was told of."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}
        #: Those that `keep` came across.
        self.tensors: list[Tensor] = []
        self._contents: list[tuple[Any, list[Any]]] = []

    def keep(self, held: Any, depth: int = 0) -> None:
        """What it refers to, and so on. The values of tensors are left to `lend`."""
        if id(held) in self._seen or isinstance(held, int | float | str | None):
            return
        self._seen[id(held)] = held
        inner: list[Any] = []
        if isinstance(held, torch.Tensor):
            self.tensors.append(held)
        elif isinstance(held, dict | list | set | collections.deque):
            inner = _elements(held)
            self._contents.append((held, inner))
            self.callback(_refill, held, inner)
        elif isinstance(held, tuple):
            inner = list(held)
        elif isinstance(held, torch.nn.Module):
            inner, depth = [vars(held)], 0
        elif isinstance(held, types.MethodType):
            inner = [held.__self__] if isinstance(held.__self__, torch.nn.Module) else []
        elif isinstance(held, torch.Generator):
            self.callback(held.set_state, held.get_state())
        elif depth < DEEPEST_OBJECT and hasattr(held, "__dict__") and holds_state(held):
            inner, depth = [vars(held)], depth + 1
        for each in inner:
            self.keep(each, depth)

    def revert_to(self, earlier: "Snapshot") -> None:
        """Until the end, the attributes that `earlier` kept are as they were then."""
        for container, elements in earlier._contents:
            self.callback(_refill, container, _elements(container))
            _refill(container, elements)

    def lend(self, tensor: Tensor, values: Tensor) -> None:
        """It has other memory and no `grad` until the end, and stays the same object, with its hooks."""
        if tensor.is_inference():
            # Autograd cannot use one, whatever its memory.
            ordinary = values.requires_grad_(tensor.requires_grad)
            torch._C._swap_tensor_impl(tensor, ordinary)
            self.callback(torch._C._swap_tensor_impl, tensor, ordinary)
            return
        if tensor.is_leaf:
            self.callback(_restore_hooks, tensor, _elements(tensor._backward_hooks or {}))
            self.callback(setattr, tensor, "grad", tensor.grad)
            self.callback(setattr, tensor, "requires_grad", tensor.requires_grad)
            tensor.grad = None
        # A graph of the user's that saved the tensor must not find it changed.
        self.callback(torch._C._autograd._unsafe_set_version_counter, (tensor,), (tensor._version,))
        self.callback(setattr, tensor, "data", tensor.data)
        tensor.data = values
