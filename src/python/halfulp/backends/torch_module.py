"""The torch module that a model was made of, run as its user would run it."""

from ..arrays import Array, array, to_tensor
from ..errors import UsageError
from ..pytorch.comparing import eager
from ..pytorch.importing import Imported
from .job import GRADIENT, Job
from .walk import Request


def run_job(job: Job, imported: Imported, compiled: bool, device: str | None) -> dict[str, Array]:
    if job.grad is not None and imported.recording.has_custom_gradients:
        raise UsageError(
            "the module's own backward would be compared with itself; give check backends.torch, or a "
            "functools.partial of it, and no function around it"
        )
    wanted, examples = Request.of(job, inner_gradients=True), imported.source.examples
    # An example keeps its strides and its device.
    replacements = {
        name: feed
        for name, feed in job.feeds.items()
        if not to_tensor(feed).identical(to_tensor(examples[name]))
    }
    request = eager.Request(
        cotangents={} if job.grad is None or job.cotangent is None else {job.grad: job.cotangent},
        wrt={name.removeprefix(GRADIENT) for name in wanted.gradients},
        intermediates=job.intermediates,
        replacements=replacements | ({} if job.has_initial_parameters else dict(job.parameters)),
        device=device,
        compiled=compiled,
    )
    results = eager.run(imported, request)
    values = {name: array(tensor) for name, tensor in results.values.items() if name in wanted.values}
    return values | {GRADIENT + name: array(tensor) for name, tensor in results.gradients.items()}
