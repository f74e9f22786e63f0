"""Autocast: the caller's setting of it, and the operators at which it casts."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.utils._python_dispatch import TorchDispatchMode

from .steps import Invocation, tensors_in

_Key = torch._C.DispatchKey


@dataclasses.dataclass(frozen=True)
class Autocast:
    #: For each kind of device on which it is on.
    dtypes: dict[str, torch.dtype]
    has_cache: bool

    @classmethod
    def current(cls) -> Self:
        devices = filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices())
        return cls(
            {each: torch.get_autocast_dtype(each) for each in devices}, torch.is_autocast_cache_enabled()
        )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device, dtype in self.dtypes.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=self.has_cache))
            yield


def _has_kernel(call: Invocation, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(call.target.name(), key))


def _autocast_key(call: Invocation) -> Any:
    """The dispatcher's key for autocast, if that is on for the device of a floating-point operand."""
    devices = (each.device.type for each in call.tensors if each.is_floating_point())
    device = next((each for each in devices if each != "meta" and torch.is_autocast_enabled(each)), None)
    return device and getattr(_Key, f"Autocast{torch._C._dispatch_key_for_device(device)}")


def own_casting_kernel(call: Invocation) -> Any:
    """The key of autocast's kernel, if it is on and has one for this operator."""
    key = _autocast_key(call)
    return key if key and _has_kernel(call, key) else None


def run_kernel(call: Invocation, key: Any) -> Any:
    return call.target._op_dk(key, *call.arguments, **call.keywords)


class _Probe(SchemaCheckMode):
    """Runs an operator through those that define it, and notes whether autocast changes a dtype in any."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self, _Key.PreDispatch)
        self.casts = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return func(*args)
        call = Invocation(func, args, kwargs or {})
        if own_casting_kernel(call):
            result = call.run()
            floats = (each for each in [*call.tensors, *tensors_in(result)] if each.is_floating_point())
            self.casts |= len({each.dtype for each in floats}) > 1
            return result
        if _autocast_key(call) and _has_kernel(call, _Key.CompositeImplicitAutograd):
            with self:
                return run_kernel(call, _Key.CompositeImplicitAutograd)
        return call.run()


def casting_kernel(call: Invocation) -> Any:
    """The key of the kernel that shows autocast's casts as operators, or None if the call has no casts.

    That is autocast's own, or the definition of an operator such as `einsum`, which has them inside.
    """
    key = _autocast_key(call)
    if not key or _has_kernel(call, key):
        return key
    if call.target._schema.is_mutable or not _has_kernel(call, _Key.CompositeImplicitAutograd):
        return None
    probe, has_cache = _Probe(), torch.is_autocast_cache_enabled()
    # A cast that was cached here would be missing from the recording.
    torch.set_autocast_cache_enabled(False)
    try:
        # An operator that fails here fails again when it is recorded, and is reported then.
        with contextlib.suppress(RuntimeError), torch.no_grad(), probe:
            call.run()
    finally:
        torch.set_autocast_cache_enabled(has_cache)
    return _Key.CompositeImplicitAutograd if probe.casts else None
