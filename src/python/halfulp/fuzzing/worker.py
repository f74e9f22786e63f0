"""A backend in a process of its own, so that its crash or hang is only a result."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, Self

from .. import backends
from ..arrays import Array, array
from ..errors import BackendError, MissingExtraError, UnsupportedError, UsageError
from ..network import Network
from ..tape import Tape

#: Importing a framework is no part of a case's time.
_SECONDS_TO_START = 600
_SERVE = """import sys
sys.path[:] = sys.argv[2:]
from halfulp.fuzzing.worker import serve
serve(int(sys.argv[1]))"""


class Failure(Exception):
    """The backend gave no results."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


class Worker:
    """It starts again after a crash or a hang. A subprocess, since Dask's workers may have no `Process`."""

    def __init__(self, backend: str | backends.Backend, seconds: float) -> None:
        self._backend = backend
        self._seconds = seconds
        self._running: tuple[subprocess.Popen[bytes], Connection, IO[bytes]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(
        self, network: Network, inputs: dict[str, Array], grad: str | None, cotangent: Array | None
    ) -> dict[str, Array]:
        """Raises `Failure`, or `UnsupportedError` if the backend declines."""
        if self._running is None:
            self._start()
        results: dict[str, Array] = self._ask((network, inputs, grad, cotangent), self._seconds)
        return results

    def _start(self) -> None:
        ours, theirs = Pipe()
        log = tempfile.TemporaryFile()
        with theirs:
            command = [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._running = process, ours, log
        try:
            self._ask(self._backend, _SECONDS_TO_START)
        except (Failure, AttributeError, TypeError, pickle.PicklingError) as error:
            raise UsageError(f"the backend must be importable by another process, but: {error}") from error

    def _ask(self, request: object, seconds: float) -> Any:
        assert self._running is not None
        connection = self._running[1]
        try:
            connection.send(request)
            answer = connection.recv() if connection.poll(seconds) else None
        except (EOFError, ConnectionError):
            raise Failure("crash", self._stop(wait=True)) from None
        if answer is None:
            self._stop()
            raise Failure("hang", f"it did not end within {seconds:g} s")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _stop(self, wait: bool = False) -> str:
        """Says how the process ended."""
        if self._running is None:
            return ""
        (process, connection, log), self._running = self._running, None
        with connection, log:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5 if wait else 0)
            # With all that it started, such as a compiler.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"it was ended by signal {-status}" if status < 0 else f"it ended with status {status}"
        return f"{ending}: {last}" if last else ending


def _answer(
    backend: backends.Backend, network: Network, inputs: Any, grad: str | None, cotangent: Any
) -> Any:
    try:
        results = backend(backends.Job.of(network, inputs).differentiating(grad, cotangent))
        return {name: array(result) for name, result in results.items()}
    except MissingExtraError as error:
        return MissingExtraError(str(error))
    except NotImplementedError as error:
        return UnsupportedError(str(error))
    except Exception as error:
        return Failure(
            "error", str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"
        )


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    backend = connection.recv()
    if isinstance(backend, str):
        # A first network, which imports the framework.
        backend, tape = backends.BACKENDS[backend], Tape()
        tape.output(-tape.input("x", default=[1.0]), "y")
        connection.send(_answer(backend, tape.seal(), {}, None, None))
    else:
        connection.send({})
    with contextlib.suppress(EOFError):
        while True:
            connection.send(_answer(backend, *connection.recv()))
