"""Notes the ATen operators that code calls on fake tensors, above autograd and before any is decomposed."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._subclasses.fake_tensor import (
    FakeTensor,
    FakeTensorMode,
    unset_fake_temporarily,
)
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ...errors import UnsupportedError
from ..call import RULES
from .autocasting import casting_kernel, run_kernel
from .calls import ModuleCalls
from .failures import READS_VALUES
from .steps import Alias, Invocation, Layout, Leaf, Operation, Step, tensors_in
from .writes import is_made_of_writes, pure_form, running_statistics, written_by

aten = torch.ops.aten
_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
#: They check the values of their operands, which a fake tensor lacks, though no shape depends on them.
_CHECK_VALUES = ("cov", "corrcoef", "quantile", "nanquantile")


def _like_result(call: Invocation) -> Tensor:
    """A fake tensor of the type that the call gives for operands of ones, and that depends on its own."""
    with unset_fake_temporarily():
        arguments, keywords = call.replacing(
            lambda each: torch.ones(each.shape, dtype=each.dtype, device="cpu")
        )
        example = call.target(*arguments, **keywords)
    total = functools.reduce(torch.add, (each.sum() for each in call.tensors))
    return total.to(example.dtype).expand(example.shape).clone()


def is_symbolic(structure: Any) -> bool:
    """Whether a number or a shape in it depends on the values of tensors."""
    numbers = [*pytree.tree_leaves(structure), *(n for each in tensors_in(structure) for n in each.shape)]
    return any(isinstance(number, _SYMBOLIC) for number in numbers)


def _obstacle(call: Invocation, results: list[Tensor]) -> str:
    if is_symbolic((call.arguments, call.keywords, results)):
        return "a shape or a number would depend on the values of tensors"
    has_autograd = torch._C._dispatch_has_kernel_for_dispatch_key
    is_known = call.target.namespace in ("aten", "prims") or call.target._schema.name in RULES
    if not is_known and any(
        has_autograd(call.target.name(), key) for key in ("Autograd", "AutogradCPU", "AutogradCUDA")
    ):
        return "it has a backward of its own; define it with torch.library.custom_op"
    return ""


class _Shapes(ShapeEnv):
    """Reports each branch on a number that `item` gave."""

    report: Callable[[Exception], None]

    def _make_data_dependent_error(self, *arguments: Any, **keywords: Any) -> Any:
        error = super()._make_data_dependent_error(*arguments, **keywords)
        self.report(error)
        return error


# PyTorch lets only its own classes of mode stand above autograd. Nothing of this one's behaviour is used.
class StepRecorder(SchemaCheckMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self, torch._C.DispatchKey.PreDispatch)
        shapes = _Shapes()
        shapes.report = self.failed
        # Otherwise a kernel of the user's would be given null pointers.
        with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=shapes, export=True)
        #: What the code may have caught, and would not have met with real tensors.
        self.failures: list[Exception] = []
        self.steps: list[Step] = []
        self.calls = ModuleCalls(lambda result: self.steps.append(result))
        #: By the `id` of each original.
        self.leaves: dict[int, Leaf] = {}
        #: The `id` of each storage that was written.
        self.written: set[int] = set()
        #: Whether `requires_grad` is still true of every fake tensor that has a gradient in the network.
        self.autograd_is_whole = True
        #: Where set, autograd counts as recording whatever the code turns off or detaches.
        self.forces_gradients = False
        self._paused = False
        self._known: dict[int, Tensor] = {}
        self._first_on_storage: dict[int, Tensor] = {}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self._paused = before

    def failed(self, error: Exception) -> None:
        if not self._paused and isinstance(error, (*READS_VALUES, UnsupportedError)):
            self.failures.append(error)

    @property
    def differentiable(self) -> bool:
        return self.forces_gradients or (torch.is_grad_enabled() and not torch.is_inference_mode_enabled())

    def know(self, tensor: Tensor) -> Layout:
        layout = Layout.of(tensor)
        self._known[id(tensor)] = tensor
        self._first_on_storage.setdefault(id(layout.storage), tensor)
        return layout

    def add_leaf(self, role: Any, names: list[str], original: Tensor) -> Leaf:
        called = repr(names[0]) if names else "a tensor"
        if torch.nn.parameter.is_lazy(original):
            raise UnsupportedError(f"{called} is not initialised; call the lazy module once first")
        with self.paused(), torch.inference_mode(False):
            if original.is_meta:
                raise UnsupportedError(
                    f"{called} has no dense values: it is on the meta device; load it first"
                )
            if original.layout is not torch.strided or original.untyped_storage().device.type == "meta":
                raise UnsupportedError(f"{called} has no dense values")
            tensor = self._stand_in(original, is_fixed=role in ("buffer", "constant"))
            leaf = Leaf(role, names, [original], tensor, self.know(tensor))
            tensor.requires_grad_(leaf.is_differentiable)
            tensor._is_param = role == "parameter"
        return leaf

    def _stand_in(self, original: Tensor, is_fixed: bool) -> Tensor:
        if is_fixed and original.numel() == 1:
            # Such a fake tensor knows its value, so code may count steps with it or branch on it.
            with unset_fake_temporarily():
                value = original.detach().clone()
                converter = self.fake_mode.fake_tensor_converter
                return converter.from_real_tensor(self.fake_mode, value, make_constant=True)
        layout = Layout.of(original)
        with self.fake_mode:
            memory = torch.empty(layout.offset + layout.span, dtype=original.dtype, device=original.device)
            return memory.as_strided(layout.shape, layout.strides, layout.offset).detach()

    def fake(self, tensor: Tensor) -> Tensor:
        """The tensor as the steps know it. A real one that is new becomes a constant."""
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise UnsupportedError(
                "vmap and the other transforms of torch.func are not followed; write that step without "
                "them, and give check the original as `against`"
            )
        if not isinstance(tensor, FakeTensor):
            if id(tensor) not in self.leaves:
                self.leaves[id(tensor)] = self.add_leaf("constant", [], tensor)
            return self.leaves[id(tensor)].tensor
        if id(tensor) not in self._known:
            with self.paused():
                source = self._first_on_storage.get(id(tensor.untyped_storage()))
                if source is None:
                    raise UnsupportedError("a tensor comes from code that is no ATen operator")
                self.steps.append(Alias(tensor, self.know(tensor), source, tensor.grad_fn is not None))
        return tensor

    def faked(self, structure: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, self.fake, structure)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused or func is torch.ops.prim.device.default:
            return func(*args, **(kwargs or {}))
        if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            func = aten.clone.default
        with self.paused():
            call = Invocation(func, *self.faked((tuple(args), kwargs or {})))
            implicit = torch._C.DispatchKey.CompositeImplicitAutograd
            kernel = implicit if is_made_of_writes(func) else casting_kernel(call)
            if kernel is None:
                return self.recorded(call)
        # The operators that this kernel calls are recorded in its place.
        with self:
            return run_kernel(call, kernel)

    def listed(self, tensor: Tensor) -> Any:
        """What `tolist` gives."""
        return [self.listed(each) for each in tensor] if tensor.ndim else tensor.item()

    def recorded(self, call: Invocation) -> Any:
        result = self._run(call)
        self.note(call, result)
        return result

    def _run(self, call: Invocation) -> Any:
        if call.name in _CHECK_VALUES and not call.target._schema.is_mutable:
            return _like_result(call)
        if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
            # Every input and parameter requires a gradient here, which forbids `out=` and some writes.
            with contextlib.suppress(RuntimeError, ValueError, IndexError), no_python_dispatcher():
                return call.run()
            self.autograd_is_whole = False
        if call.name in ("resize_", "resize_as_"):
            call.arguments[0].requires_grad_(False)
        with torch.inference_mode(False), torch.no_grad():
            with contextlib.suppress(RuntimeError), no_python_dispatcher():
                return call.run()
            # PyTorch's Python versions of operators read no values, but may copy where the real ones alias.
            with enable_python_dispatcher():
                return call.run()

    def note(self, call: Invocation, result: Any) -> None:
        written = written_by(call)
        results = written or tensors_in(result)
        if not results:
            return
        pure, computed = call, results
        if written and (form := pure_form(call)):
            with contextlib.suppress(RuntimeError), torch.inference_mode(False), torch.no_grad():
                # Autocast leaves a write alone, and would cast the operands of its pure form.
                with torch._C._DisableAutocast():
                    pure, computed = form, tensors_in(form.run())
        if self.forces_gradients and call.name in ("detach", "detach_"):
            call = pure = Invocation(aten.alias.default, call.arguments, {})
        layouts = [self.know(each) for each in results]
        self.written.update(id(each.untyped_storage()) for each in [*written, *running_statistics(call)])
        self.steps.append(
            Operation(
                call,
                pure,
                [Layout.of(each) for each in computed] if written else layouts,
                results,
                layouts,
                bool(written),
                self.differentiable,
                self.calls.innermost,
                _obstacle(call, results),
            )
        )
