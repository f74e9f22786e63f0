"""The regions of a `check`, spread over a `concurrent.futures` executor."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

from . import _core
from .errors import DTypeError

#: Starts a job, and gives the function that waits for its result.
Submit = Callable[[bytes], Callable[[], bytes]]


def judge_regions(job: bytes) -> bytes:
    """What a worker runs. A job holds its regions and all their tensors."""
    return _core.judge_job(job)


@contextlib.contextmanager
def submitting(executor: Executor | None) -> Iterator[Submit | None]:
    """After an error or an interrupt, the jobs that have not started are cancelled."""
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise DTypeError(
            f"executor takes a concurrent.futures executor, but got {type(executor).__name__}; "
            "for a number of threads, use threads="
        )
    pending: list[Future[bytes]] = []

    def submit(job: bytes) -> Callable[[], bytes]:
        assert executor is not None
        future = executor.submit(judge_regions, job)
        pending.append(future)

        def wait() -> bytes:
            result = future.result()
            pending.remove(future)
            return result

        return wait

    try:
        yield None if executor is None else submit
    finally:
        for future in pending:
            future.cancel()
