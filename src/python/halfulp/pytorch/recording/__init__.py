"""Runs a source on fake tensors, as `torch.export` does, and keeps what that would drop.

That is which tensors are one object or one storage, where autograd was off, and every custom backward.
"""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from ...errors import SourceError, UnsupportedError
from .calls import named_state, tie_of
from .failures import READS_VALUES, cause_of, place_of
from .isolation import Snapshot
from .methods import Methods
from .overrides import Overrides
from .recorder import StepRecorder
from .source import Source, held_outputs, named_outputs
from .steps import Leaf, Recording


def _add_state(recorder: StepRecorder, module: torch.nn.Module) -> None:
    """Tied parameters are one leaf with several names."""
    tied: dict[Any, Leaf] = {}
    for role, named in (("parameter", module.named_parameters), ("buffer", module.named_buffers)):
        # A path through one of PyTorch's wrappers is a second name.
        for name, tensor in (*named_state(module, role), *named(remove_duplicate=False)):
            identity = tie_of(tensor) if role == "parameter" else id(tensor)
            leaf = recorder.leaves.get(id(tensor)) or tied.get(identity)
            if leaf is None:
                leaf = tied[identity] = recorder.add_leaf(role, [name], tensor)
            elif id(tensor) not in recorder.leaves:
                leaf.originals.append(tensor)
            if name not in leaf.names:
                leaf.names.append(name)
            recorder.leaves[id(tensor)] = leaf


@contextlib.contextmanager
def _tracing(recorder: StepRecorder, overrides: Overrides, methods: Methods) -> Iterator[None]:
    with (
        # Libraries ask whether they are being exported before they branch on values.
        _compiling_state_context(),
        torch.compiler.set_stance("force_eager"),
        torch.jit.optimized_execution(False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        # They would be about fake tensors, and about gradients that the caller did not ask for.
        warnings.catch_warnings(action="ignore"),
        # It logs each error that it raises, though a second attempt may work.
        mock.patch.object(logging.getLogger(FakeTensorMode.__module__), "disabled", True),
        # It only moves the weights in memory.
        mock.patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _: None),
        mock.patch.object(FakeTensor, "tolist", lambda tensor: recorder.listed(tensor)),
        overrides.intercepting(),
        enable_python_dispatcher(),
        recorder.fake_mode,
        recorder,
        methods,
    ):
        yield


def _refusal(error: Exception, source: Source) -> UnsupportedError:
    message = f"the import failed{place_of(error, source.module)}: {cause_of(error)}"
    if isinstance(error, UnsupportedError):
        return type(error)(message)
    if isinstance(error, READS_VALUES):
        return SourceError(message)
    return SourceError(
        f"{message.removesuffix('.')}. Check the inputs; if the call works by itself, write that step with "
        "PyTorch's operators, and give check the original as `against`"
    )


def record(source: Source, recorder: StepRecorder, honours_backwards: bool) -> Recording:
    overrides = Overrides(recorder, honours_backwards)
    methods = Methods(recorder, overrides)
    modules: dict[int, torch.nn.Module] = {}
    thread = threading.get_ident()
    with Snapshot() as snapshot:
        snapshot.keep((source.function, source.arguments))

        def keep(module: torch.nn.Module, _: Any) -> None:
            if threading.get_ident() == thread:
                snapshot.keep(modules.setdefault(id(module), module))

        snapshot.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(keep))
        try:
            # Each argument is an input of its own, even if the same tensor is given twice.
            inputs = {
                name: recorder.add_leaf("input", [name], each) for name, each in source.examples.items()
            }
            _add_state(recorder, source.module)
            for leaf in dict.fromkeys(recorder.leaves.values()):
                methods.adopt_hooks(leaf)
            with _tracing(recorder, overrides, methods):
                result = source.call({name: leaf.tensor for name, leaf in inputs.items()}, recorder.calls)
                outputs = {name: recorder.fake(each) for name, each in named_outputs(result).items()}
                held = set(map(id, held_outputs(result)))
                if recorder.failures:
                    raise recorder.failures[0]
                torch.set_grad_enabled(True)
                overrides.record_backwards(recorder.steps)
        except Exception as error:
            raise _refusal(error, source) from None
    leaves = [*dict.fromkeys(recorder.leaves.values()), *inputs.values()]
    return Recording(
        leaves, recorder.steps, outputs, list(modules.values()), recorder.written, overrides.functions, held
    )
