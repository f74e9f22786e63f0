"""Gradients that a user's code gives: an `autograd.Function`, a custom operator's formula, or a hook.

Each becomes an `Override` among the steps. Its code is recorded when the forward pass has ended, as PyTorch
would run it then.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, _is_setup_context_defined
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.hooks import BackwardHook

from ...gradients import refusal
from .failures import cause_of
from .functions import Applications, Joined
from .recorder import StepRecorder
from .steps import (
    HOOKS,
    Backward,
    DataAssignment,
    Operation,
    Override,
    Step,
    operands_of,
    results_of,
    tensors_in,
)

#: From the cotangents of an override's outputs to the gradients of its inputs. None changes nothing.
_Code = Callable[[list[Tensor]], Sequence[Any] | None]
#: A backward may apply a Function in its turn, for the sake of the next derivative.
_DEEPEST_BACKWARD = 2


class _Context(FunctionCtx):
    """PyTorch's own is no use here: it exists only inside a real graph."""

    def __init__(self, needs_input_grad: tuple[Any, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.materialize_grads = True
        self.to_save = self.dirty_tensors = self.non_differentiable = ()

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(self.to_save)


class _Type(NamedTuple):
    """Of a tensor when it was seen. `t_` and its like may have changed it by the end of the forward pass."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "_Type":
        return cls(tuple(tensor.shape), tensor.dtype, tensor.device)

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class _Pending:
    def __init__(self, step: Override, code: _Code, is_differentiable: bool) -> None:
        self.code, self.is_differentiable = code, is_differentiable
        self.inputs, self.outputs = list(map(_Type.of, step.inputs)), list(map(_Type.of, step.outputs))


def _is_float(each: Any) -> bool:
    return isinstance(each, Tensor) and each.is_floating_point()


def _among(tensor: Tensor, tensors: Sequence[Tensor]) -> bool:
    return any(tensor is each for each in tensors)


def _base(tensor: Tensor) -> Tensor:
    return tensor._base if tensor._is_view() else tensor


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


class Overrides:
    def __init__(self, recorder: StepRecorder, honours: bool) -> None:
        """Unless it `honours` them, every gradient is the derivative of the forward pass."""
        self._recorder = recorder
        self._honours = honours
        self._pending: dict[Override, _Pending] = {}
        #: As `Recording.functions`.
        self.functions: set[object] = set()

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        thread = threading.get_ident()

        def module_hooks(*arguments: Any) -> Any:
            is_ours = threading.get_ident() == thread
            return _ModuleHooks(self, *arguments) if is_ours else BackwardHook(*arguments)

        with (
            Applications(self._recorder, self._function).intercepting(),
            mock.patch("torch.nn.modules.module.BackwardHook", module_hooks),
        ):
            yield

    def _function(self, kind: Any, arguments: Sequence[Any]) -> Any:
        # Checkpointing changes when things are computed, and not what.
        if kind is CheckpointFunction:
            # With no argument that needs a gradient, a reentrant one gives none to its parameters either.
            is_tracked = any(map(self._needs_gradient, arguments[2:]))
            with contextlib.nullcontext() if is_tracked else self._forward():
                return arguments[0](*arguments[2:])
        if kind.__module__ == CheckpointFunction.__module__ and kind.__name__ == "_NoopSaveInputs":
            return arguments[0].detach()
        arguments = [self._recorder.fake(each) if isinstance(each, Tensor) else each for each in arguments]
        self.functions.add(kind)
        context = _Context(tuple(map(self._needs_gradient, arguments)))
        with self._forward():
            if _is_setup_context_defined(kind.setup_context):
                result = kind.forward(*arguments)
                kind.setup_context(context, tuple(arguments), result)
            else:
                result = kind.forward(context, *arguments)
        outputs = _listed(result)
        if not (self._recorder.differentiable and any(context.needs_input_grad)):
            # Even an input that comes back as it is has lost its gradient.
            is_cut = [_is_float(each) and not _among(each, context.dirty_tensors) for each in outputs]
            outputs = [each.detach() if cut else each for each, cut in zip(outputs, is_cut, strict=True)]
        backward = kind.backward if kind.vjp is torch.autograd.Function.vjp else kind.vjp
        # `once_differentiable` is the only wrapper from that file.
        is_differentiable = (
            getattr(getattr(backward, "__code__", None), "co_filename", "")
            != torch.autograd.function.__file__
        )
        if not is_differentiable:
            backward = getattr(backward, "__wrapped__", backward)
        takes_list = getattr(kind, "boxed_grads_call", False)
        outputs = self._through(
            f"{kind.__name__}.backward",
            context,
            arguments,
            outputs,
            lambda cotangents: _listed(backward(context, *([cotangents] if takes_list else cotangents))),
            is_differentiable,
        )
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    def custom_operator(self, definition: Any, arguments: Any, keywords: Any) -> Any:
        """One made with `torch.library.custom_op`, by its Python function and its registered formula."""
        schema = definition._opoverload._schema
        self.functions.add(f"GeneratedBackwardFor_{schema.name.replace('::', '_')}_default")
        by_name = dict(zip((each.name for each in schema.arguments), arguments, strict=False)) | keywords
        given = {each: by_name.get(each.name, each.default_value) for each in schema.arguments}
        inputs = tuple(value for each, value in given.items() if not each.kwarg_only)
        named = {each.name: value for each, value in given.items() if each.kwarg_only}
        context = _Context(pytree.tree_map(self._needs_gradient, inputs))
        with self._forward():
            result = definition._init_fn(*inputs, **named)
            if definition._setup_context_fn is not None:
                extra = {"keyword_only_inputs": named} if named else {}
                definition._setup_context_fn(ctx=context, inputs=inputs, output=result, **extra)
        flat, structure = pytree.tree_flatten(result)

        def code(cotangents: list[Any]) -> list[Any]:
            if definition._backward_fn is None:
                raise NotImplementedError("none is registered")
            found = _listed(definition._backward_fn(context, *_listed(structure.unflatten(cotangents))))
            # One None may stand for a whole list.
            parts = zip(inputs, found, strict=True)
            spread = [
                [None] * len(pytree.tree_leaves(each)) if part is None else part for each, part in parts
            ]
            return list(pytree.tree_leaves(spread))

        description = f"the backward of {schema.name}"
        return structure.unflatten(
            self._through(description, context, pytree.tree_leaves(inputs), flat, code)
        )

    def _needs_gradient(self, argument: Any) -> bool:
        return _is_float(argument) and (argument.requires_grad or not self._recorder.autograd_is_whole)

    @contextlib.contextmanager
    def _forward(self) -> Iterator[None]:
        recorder = self._recorder
        with mock.patch.object(recorder, "forces_gradients", recorder.differentiable and not self._honours):
            with torch.no_grad():
                yield

    def _through(
        self,
        description: str,
        context: _Context,
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        code: _Code,
        is_differentiable: bool = True,
    ) -> list[Any]:
        """The outputs of a forward that has run. `code` takes and gives an entry for each, tensor or not."""
        recorder = self._recorder
        if not recorder.differentiable or recorder.forces_gradients:
            return list(outputs)
        outputs = [recorder.fake(each) if isinstance(each, Tensor) else each for each in outputs]
        cut = [_is_float(each) and _among(each, context.non_differentiable) for each in outputs]
        outputs = [each.detach() if is_cut else each for each, is_cut in zip(outputs, cut, strict=True)]
        sources = [at for at, each in enumerate(arguments) if self._needs_gradient(each)]
        targets = [at for at, each in enumerate(outputs) if _is_float(each) and not cut[at]]
        if not sources or not targets:
            return outputs

        types = {at: _Type.of(each) for at, each in enumerate(outputs) if isinstance(each, Tensor)}

        def selected(cotangents: list[Tensor]) -> list[Any] | None:
            given = dict(zip(targets, cotangents, strict=True))
            if context.materialize_grads:
                given |= {at: each.zeros() for at, each in types.items() if at not in given}
            found = code([given.get(at) for at in range(len(outputs))])
            return None if found is None else [found[at] for at in sources]

        inputs, raw = [arguments[at] for at in sources], [outputs[at] for at in targets]
        with recorder.paused():
            results = [
                each if _among(each, context.dirty_tensors) else Joined.apply(each, *inputs) for each in raw
            ]
            for each in results:
                recorder.know(each)
        recorder.autograd_is_whole &= not context.dirty_tensors
        step = Override(description, inputs, raw, results, recorder.calls.innermost)
        recorder.steps.append(step)
        if self._honours:
            self._pending[step] = _Pending(step, selected, is_differentiable)
        replaced = dict(zip(targets, results, strict=True))
        return [replaced.get(at, each) for at, each in enumerate(outputs)]

    def around(self, description: str, values: Sequence[Any], code: _Code) -> Sequence[Any]:
        """The same values, with `code` between their gradients and those of the results."""
        if not self._honours:
            return values
        self.functions.add(HOOKS)
        values = [self._recorder.fake(each) if isinstance(each, Tensor) else each for each in values]
        return self._through(description, _Context(()), values, values, code)

    def hook(self, description: str, tensor: Tensor, hook: Callable[[Tensor], Any]) -> Callable[[], None]:
        """It sees the whole gradient, so it stands before the tensor's first use. The result removes it."""
        if not self._honours:
            return lambda: None
        self.functions.add(HOOKS)
        step = Override(description, [tensor], [tensor], [tensor], self._recorder.calls.innermost, True)
        steps, position = self._recorder.steps, self._first_use(tensor)
        if any(
            isinstance(each, Override) and each.is_tensor_hook and each.inputs[0] is tensor
            for each in steps[:position]
        ):
            # PyTorch adds it to the hooks of the tensor as it was before.
            hook = refusal("the tensor was written in place since an earlier hook")
        steps.insert(position, step)

        def code(cotangents: list[Tensor]) -> list[Tensor] | None:
            gradient = hook(cotangents[0])
            return None if gradient is None else [gradient]

        def remove() -> None:
            self._pending.pop(step, None)

        self._pending[step] = _Pending(step, code, True)
        return remove

    def _first_use(self, tensor: Tensor) -> int:
        """Since the last write that autograd saw. An earlier hook counts, because it is to run first."""
        steps = self._recorder.steps
        first = len(steps)
        for at in reversed(range(len(steps))):
            step = steps[at]
            if isinstance(step, Operation):
                is_written = step.writes and any(_base(each) is _base(tensor) for each in step.results)
                if step.differentiable and (is_written or (step.reshapes and step.results[0] is tensor)):
                    break
                passes = step.differentiable and any(each.dtype.is_floating_point for each in step.layouts)
                is_made = _among(tensor, step.results) and not _among(tensor, operands_of(step))
            else:
                passes = not isinstance(step, DataAssignment)
                is_hook = isinstance(step, Override) and step.is_tensor_hook
                is_made = passes and not is_hook and _among(tensor, results_of(step))
            if is_made:
                break
            if passes and _among(tensor, operands_of(step)):
                first = at
        return first

    def record_backwards(self, steps: Sequence[Step], depth: int = 0) -> None:
        written_later: set[int] = set()
        for step in reversed(steps):
            if isinstance(step, Operation) and (step.writes or step.reshapes):
                written_later.update(id(each.storage) for each in step.layouts)
            elif isinstance(step, DataAssignment):
                written_later.add(id(step.tensor.untyped_storage()))
            if not isinstance(step, Override) or step not in self._pending:
                continue
            pending = self._pending.pop(step)
            if depth == _DEEPEST_BACKWARD:
                step.backward = f"it is followed to derivatives of order {depth}"
                continue
            try:
                step.backward = self._backward(pending, depth)
            except Exception as error:
                step.backward = cause_of(error)
            context = step.backward.context if isinstance(step.backward, Backward) else []
            if any(id(each.untyped_storage()) in written_later for each in context):
                step.backward = "it reads a tensor that is written after it was saved"

    def _backward(self, pending: _Pending, depth: int) -> Backward | None:
        recorder = self._recorder
        with recorder.paused():
            cotangents = [each.zeros() for each in pending.outputs]
            for each in cotangents:
                recorder.know(each.requires_grad_())
        steps: list[Step] = []
        with mock.patch.object(recorder, "steps", steps):
            recorder.failures.clear()
            found = pending.code(cotangents)
            if recorder.failures:
                raise recorder.failures[0]
            if found is None:
                if not any(id(each.untyped_storage()) in recorder.written for each in cotangents):
                    return None
                found = cotangents
            gradients = [
                None if each is None else recorder.fake(each.sum_to_size(wanted.shape).to(wanted.dtype))
                for each, wanted in zip(found, pending.inputs, strict=True)
            ]
            self.record_backwards(steps, depth + 1)
        known = {id(each) for each in cotangents}
        context: dict[int, Tensor] = {}
        for step in steps:
            context |= {id(each): each for each in operands_of(step) if id(each) not in known}
            known.update(map(id, results_of(step)))
        context |= {id(each): each for each in tensors_in(gradients) if id(each) not in known}
        return Backward(steps, cotangents, gradients, list(context.values()), pending.is_differentiable)


class _ModuleHooks:
    """In the place of PyTorch's `BackwardHook`, which a module makes for each call."""

    def __init__(
        self, overrides: Overrides, module: Any, hooks: Sequence[Any], pre_hooks: Sequence[Any]
    ) -> None:
        self._overrides, self._module, self._hooks, self._pre_hooks = overrides, module, hooks, pre_hooks
        self._description = f"a backward hook of {type(module).__name__}"
        self._output_gradients: tuple[Any, ...] = ()

    def setup_input_hook(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        def code(gradients: list[Any]) -> Sequence[Any] | None:
            return self._chained(self._hooks, tuple(gradients), self._output_gradients)

        return tuple(self._overrides.around(self._description, arguments, code))

    def setup_output_hook(self, result: Any) -> Any:
        def code(gradients: list[Any]) -> Sequence[Any] | None:
            changed = self._chained(self._pre_hooks, tuple(gradients))
            self._output_gradients = tuple(gradients if changed is None else changed)
            return changed

        results = self._overrides.around(self._description, _listed(result), code)
        if not isinstance(result, tuple):
            return results[0]
        return tuple(results) if type(result) is tuple else type(result)(*results)

    def _chained(self, hooks: Sequence[Any], gradients: tuple[Any, ...], *more: Any) -> Sequence[Any] | None:
        changed = None
        for hook in hooks:
            found = hook(self._module, gradients if changed is None else changed, *more)
            changed = changed if found is None else found
        return changed
