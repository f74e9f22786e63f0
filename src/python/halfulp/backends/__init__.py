"""Adapters that run a network in another framework and return its tensors by name."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..arrays import Array, ArrayLike
from ..errors import position_of, require, running
from ..model import Inputs, Model
from ..network import GivenParameters, Network
from .job import GRADIENT, Job

__all__ = ["BACKENDS", "GRADIENT", "Backend", "Job", "iree", "jax", "onnxruntime", "run", "torch"]

Backend: TypeAlias = Callable[[Job], Mapping[str, ArrayLike]]


def onnxruntime(
    job: Job, *, providers: Sequence[str] = ("CPUExecutionProvider",), config: Mapping[str, str] | None = None
) -> dict[str, Array]:
    """With all its optimisations. Gives the intermediates that survive them, and no gradients.

    `config` holds entries of the session's configuration, such as {"session.disable_quant_qdq": "1"}.
    """
    require("onnxruntime")
    require("onnx")
    with running("onnxruntime"):
        from .onnxruntime_adapter import run_job

        return run_job(job, [providers] if isinstance(providers, str) else list(providers), config or {})


def torch(job: Job, *, compiled: bool = False, device: str | None = None) -> dict[str, Array]:
    """With PyTorch's operators and autograd; eagerly, or through `torch.compile`.

    If `check` was given a torch module, it is the module itself that runs, by default on its own device.
    """
    with running("torch"):
        from . import torch_adapter, torch_module

        if job.imported is not None:
            return torch_module.run_job(job, job.imported, compiled, device)
        return torch_adapter.run_job(job, compiled, device or "cpu")


def run_module(module: Any, inputs: Any, job: Job) -> tuple[dict[str, Array], dict[str, ArrayLike]]:
    """The capture of a torch module other than the job's, and its parameters."""
    with running("torch"):
        from .torch_module import run_other

        return run_other(module, inputs, job)


def jax(job: Job, *, jit: bool | None = None) -> dict[str, Array]:
    """With JAX's operators and `jax.vjp`, on its default device. By default under `jit` for outputs alone.

    Under `jit`, XLA may compute an intermediate twice, and return the copy that its consumers did not read.
    """
    with running("jax"):
        from .jax_adapter import run_job

        jit = not job.intermediates if jit is None else jit
        return run_job(job, require("jax").jit if jit else None)


def iree(job: Job, *, flags: Sequence[str] = ()) -> dict[str, Array]:
    """The function of `jax`, lowered to StableHLO, and compiled by IREE for this machine's processor.

    `flags` are more arguments of iree-compile, such as "--iree-opt-level=O3".
    """
    for package in ("iree.compiler", "iree.runtime", "jax"):
        require(package, extra="iree")
    with running("iree"):
        from .iree_adapter import compiled
        from .jax_adapter import run_job

        flags = [flags] if isinstance(flags, str) else flags
        return run_job(job, functools.partial(compiled, flags), barriers=job.intermediates)


BACKENDS: Mapping[str, Callable[[Job], dict[str, Array]]] = {
    "onnxruntime": onnxruntime,
    "torch": torch,
    "torch-compiled": functools.partial(torch, compiled=True),
    "jax": jax,
    "iree": iree,
}


def run(
    backend: str,
    model: Model | Network,
    inputs: Inputs = None,
    *,
    grad: str | None = None,
    cotangent: ArrayLike = None,
    parameters: GivenParameters = None,
    intermediates: bool = True,
) -> dict[str, Array]:
    """The outputs, the named intermediates, and with `grad` the gradients of that value as grad/<name>."""
    position_of(backend, tuple(BACKENDS), "backend")
    job = Job.of(model, inputs, parameters=parameters, intermediates=intermediates)
    return BACKENDS[backend](job.differentiating(grad, cotangent))
