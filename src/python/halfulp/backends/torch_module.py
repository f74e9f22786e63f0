"""The torch module that a model was made of, run as its user would run it."""

import contextlib
from typing import Any

import torch

from ..arrays import Array, ArrayLike, borrowed, to_tensor
from ..errors import UsageError
from ..pytorch import capturing
from ..pytorch.comparing.eager import Request, is_plain
from ..pytorch.importing import Imported
from ..pytorch.recording.calls import named_state
from ..pytorch.recording.program import Program
from .job import Job


def run_job(job: Job, imported: Imported, compiled: bool, device: str | None) -> dict[str, Array]:
    if job.grad is not None and imported.recording.has_custom_gradients:
        raise UsageError(
            "the module's own backward would be compared with itself; give check backends.torch, or a "
            "functools.partial of it, and no function around it"
        )
    source, examples = imported.source, imported.source.examples
    # An example keeps its strides and its device.
    replacements = {
        name: feed
        for name, feed in job.feeds.items()
        if not to_tensor(feed).identical(to_tensor(examples[name]))
    }
    request = Request(
        # A program is run by an interpreter, whose reports of calls would break the compiled graph.
        intermediates=job.intermediates and not (compiled and isinstance(source, Program)),
        replacements=replacements | ({} if job.has_initial_parameters else dict(job.parameters)),
        device=device,
        output_names=imported.network.output_names,
    )
    with torch.compiler.set_stance("default") if compiled else contextlib.nullcontext():
        source = capturing.compiled(source) if compiled else source
        tensors = capturing.tensors_of(source, job.grad, job.cotangent, request, imported.recording)
    return {name: borrowed(tensor) for name, tensor in tensors.items()}


def run_other(module: Any, inputs: Any, job: Job) -> tuple[dict[str, Array], dict[str, ArrayLike]]:
    if job.imported is None or isinstance(job.imported.source, Program):
        source = capturing.on_its_device(module, inputs)
    else:
        source = capturing.moved_to(job.imported.source, module)
    tensors = capturing.tensors_of(source, job.grad, job.cotangent)
    weights = {
        name: each
        for name, each in named_state(source.module, "parameter")
        if is_plain(each) and not each.is_meta
    }
    return {name: borrowed(tensor) for name, tensor in tensors.items()}, weights
