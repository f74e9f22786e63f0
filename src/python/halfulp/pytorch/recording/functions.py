"""Takes over each application of an `autograd.Function`.

`apply` cannot be replaced: it is written in C, and a user may have bound it to a name long ago. But it looks
up the class's `_backward_cls`, then `forward`, and then any `setup_context`, and the last two can be.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import FunctionMeta, _is_setup_context_defined
from torch.utils import _pytree as pytree

from .recorder import StepRecorder
from .steps import Alias


class Joined(torch.autograd.Function):
    """An alias of the first tensor, which autograd takes for a new one that is computed from them all."""

    @staticmethod
    def forward(_: Any, tensor: Tensor, *others: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return cotangent, *[None] * (len(context.needs_input_grad) - 1)


def _tensors(values: Any) -> list[Tensor]:
    return [each for each in (values if isinstance(values, tuple) else [values]) if isinstance(each, Tensor)]


def _keep_untracked(context: Any, _: Any, result: Any) -> None:
    context.mark_non_differentiable(*(each for each in _tensors(result) if not each.requires_grad))


class Applications:
    def __init__(self, recorder: StepRecorder, run: Callable[[Any, Sequence[Any]], Any]) -> None:
        """`run` gives the result of a class on arguments, in the caller's mode of autograd."""
        self._recorder, self._run = recorder, run
        #: What `apply` is about to look up, and what it is to find.
        self._next: dict[tuple[Any, str], Callable[..., Any]] = {}

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        thread = threading.get_ident()

        def look_up(kind: Any, name: str) -> Any:
            if kind is not Joined and threading.get_ident() == thread:
                if name == "_backward_cls":
                    forward = functools.partial(self._forward, kind, torch.is_grad_enabled())
                    self._next = {(kind, "forward"): forward}
                elif (kind, name) in self._next:
                    return self._next.pop((kind, name))
            return type.__getattribute__(kind, name)

        with mock.patch.object(FunctionMeta, "__getattribute__", look_up):
            yield

    def _forward(self, kind: Any, has_autograd: bool, *given: Any) -> Any:
        sets_up_later = _is_setup_context_defined(kind.setup_context)
        arguments = given if sets_up_later else given[1:]
        with torch.set_grad_enabled(has_autograd):
            result = self._run(kind, arguments)
            with self._recorder.paused():
                inputs = _tensors(arguments)
                is_tracked = has_autograd and any(each.requires_grad for each in inputs)
                taken = {id(self._recorder.fake(each)) for each in inputs}
                result = pytree.tree_map_only(
                    Tensor,
                    lambda each: self._left_alone(self._recorder.fake(each), taken, is_tracked),
                    result,
                    is_leaf=lambda each: each is not result or not isinstance(each, tuple),
                )
        if sets_up_later:
            self._next = {(kind, "setup_context"): _keep_untracked}
        else:
            _keep_untracked(given[0], arguments, result)
        return result

    def _left_alone(self, tensor: Tensor, inputs: set[int], is_tracked: bool) -> Tensor:
        """An alias, where `apply` would view or detach the tensor, which would cut its gradient's way."""
        recorder = self._recorder
        loses_autograd = tensor.requires_grad and not is_tracked
        if id(tensor) not in inputs and not loses_autograd:
            return tensor
        recorder.autograd_is_whole &= not loses_autograd
        alias: Tensor = tensor.detach() if loses_autograd else Joined.apply(tensor)
        recorder.steps.append(Alias(alias, recorder.know(alias), tensor, True))
        return alias
