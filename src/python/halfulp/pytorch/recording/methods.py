"""The methods of a tensor that matter to its values or its gradient, and call no ATen operator."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.overrides import TorchFunctionMode

from ...arrays import array
from ...errors import UnsupportedError
from ...gradients import refusal
from ..call import RULES
from .autocasting import own_casting_kernel
from .overrides import Overrides
from .recorder import StepRecorder
from .steps import DataAssignment, Invocation, Leaf

#: The methods that give a tensor's values to Python, past every operator.
_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
#: They reach for memory that a fake tensor lacks, and some would crash.
_ON_MEMORY = (*_READERS[1:], Tensor.__dlpack__, Tensor.apply_, Tensor.map_, Tensor.map2_)


def _leaving(method: str) -> UnsupportedError:
    return UnsupportedError(
        f"the code leaves PyTorch's operators through a tensor's {method}; "
        "to judge such a kernel, give assert_correct a reference for it"
    )


class _Address:
    """A tensor's `data_ptr`. Code may ask how it is aligned, to choose among kernels, and nothing else."""

    def __init__(self, tensor: Tensor, recorder: StepRecorder) -> None:
        self._offset, self._recorder = int(tensor.storage_offset() * tensor.element_size()), recorder
        self._refusal = _leaving("data_ptr")
        recorder.failures.append(self._refusal)

    def __mod__(self, alignment: int) -> int:
        if self._refusal in self._recorder.failures:
            self._recorder.failures.remove(self._refusal)
        return self._offset % alignment

    def __index__(self) -> int:
        raise self._refusal


class _Node:
    """A tensor's `grad_fn`. Its hooks see the operands of one of PyTorch's inner operators."""

    def __init__(self, node: Any, refuse: Callable[[], Any]) -> None:
        self._node = node
        self.register_hook = self.register_prehook = lambda _: refuse()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


class Methods(TorchFunctionMode):
    """Follows those methods, and gives every function fake tensors in the place of real ones."""

    def __init__(self, recorder: StepRecorder, overrides: Overrides) -> None:
        super().__init__()
        self._recorder, self._overrides = recorder, overrides
        self._special: dict[Any, Callable[..., Any]] = {
            Tensor.data.__get__: Tensor.detach,
            Tensor.data.__set__: self._assign_data,
            Tensor.requires_grad_: self._require_gradient,
            Tensor.requires_grad.__set__: self._require_gradient,
            Tensor.register_hook: self._register_hook,
            Tensor.register_post_accumulate_grad_hook: self._accumulation_hook,
            Tensor.retain_grad: lambda _: None,
            Tensor.grad_fn.__get__: self._grad_fn,
            Tensor.tolist: recorder.listed,
            Tensor.__format__: self._format,
            Tensor.data_ptr: lambda tensor: _Address(tensor, recorder),
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._call(func, args, kwargs)
        except Exception as error:
            self._recorder.failed(error)
            raise

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise UnsupportedError(f"halfulp has no meaning for the higher-order operator {func.name()}")
        given = args
        args, kwargs = self._recorder.faked((args, kwargs or {}))
        if func in _READERS and self._is_fixed(given[0]):
            with self._recorder.paused(), unset_fake_temporarily():
                return func(*given, **kwargs)
        if func is Tensor.numpy and not args[0].is_floating_point():
            # Counts and indices have no gradient to lose. The array is read-only, since it is a copy.
            return array(self._recorder.listed(args[0]), args[0].dtype).reshape(args[0].shape)
        if func in _ON_MEMORY:
            raise _leaving(func.__name__)
        if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            name = func.name() if isinstance(func, torch._ops.OpOverload) else func._qualified_op_name
            if name in OPDEFS and name not in RULES:
                call = Invocation(OPDEFS[name]._opoverload, args, kwargs)
                with self:
                    if key := own_casting_kernel(call):
                        # It casts the operands, and comes back here with autocast off.
                        kernel = torch.library.get_kernel(call.target, key)
                        return kernel.call_boxed(torch._C.DispatchKeySet(key), *args, **kwargs)
                    return self._overrides.custom_operator(OPDEFS[name], args, kwargs)
        result = self._special.get(func, func)(*args, **kwargs)
        # `Module.to` would put a new parameter, with no gradient, in the place of one that comes back fake.
        return given[0] if func is Tensor.to and result is args[0] else result

    def _is_fixed(self, tensor: Tensor) -> bool:
        leaf = None if isinstance(tensor, FakeTensor) else self._recorder.leaves[id(tensor)]
        is_constant = leaf is not None and leaf.role in ("buffer", "constant")
        return leaf is not None and is_constant and id(leaf.layout.storage) not in self._recorder.written

    def _format(self, tensor: Tensor, spec: str) -> str:
        """An index may become part of a submodule's name. Any other text is taken for a message."""
        is_index = tensor.ndim == 0 and not tensor.is_floating_point()
        return format(self._recorder.listed(tensor), spec) if is_index else str(tensor)

    def _assign_data(self, tensor: Tensor, source: Tensor) -> None:
        self._recorder.written.add(id(tensor.untyped_storage()))
        self._recorder.steps.append(DataAssignment(tensor, source))
        with self._recorder.paused():
            tensor.data = source
        tensor.constant = source.constant

    def _require_gradient(self, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        tensor.requires_grad_(requires_grad)
        if not requires_grad:
            self._recorder.note(Invocation(torch.ops.aten.detach_.default, (tensor,), {}), tensor)
        return tensor

    def _register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Any]) -> Any:
        return types.SimpleNamespace(remove=self._overrides.hook("a tensor's hook", tensor, hook))

    def _accumulation_hook(self, tensor: Tensor, _: Any = None) -> Any:
        return self._register_hook(tensor, refusal("it runs after the gradient is accumulated"))

    def _grad_fn(self, tensor: Tensor) -> _Node | None:
        hook = refusal("it is on a grad_fn; use register_full_backward_hook, or the tensor's register_hook")
        node = tensor.grad_fn
        return None if node is None else _Node(node, lambda: self._register_hook(tensor, hook))

    def adopt_hooks(self, leaf: Leaf) -> None:
        """Those that a parameter had before the call."""
        for tensor in leaf.originals:
            for hook in (tensor._backward_hooks or {}).values():
                code = refusal("another parameter has the same memory") if leaf.originals[1:] else hook
                self._overrides.hook(f"the hook of {leaf.names[0]}", leaf.tensor, code)
            if tensor._post_accumulate_grad_hooks:
                self._accumulation_hook(leaf.tensor)
