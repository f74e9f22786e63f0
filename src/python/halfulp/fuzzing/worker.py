"""A backend in a process of its own, so that its crash or hang is only a result."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NamedTuple, Self

from .. import backends
from ..arrays import Array, ArrayLike, array
from ..errors import BackendError, MissingExtraError, UnsupportedError, UsageError
from ..network import Network, Tape

#: Importing a framework is no part of a case's time.
_SECONDS_TO_START = 600
_SERVE = """import sys
sys.path[:] = sys.argv[2:]
from halfulp.fuzzing.worker import serve
serve(int(sys.argv[1]))"""
#: Reads the worker's process group, and clears up after one more line, or when the input ends. It ends when
#: this process does, by any signal, which no handler of ours could promise.
_GUARD = 'read group && { read line; kill -s KILL -- "-$group"; }; rm -rf "$1" || rm -rf "$1"'
_SECONDS_BETWEEN_LOOKS = 0.1


class Failure(Exception):
    """The backend gave no results."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


class Cancelled(Exception):
    """The campaign has ended."""


class _Running(NamedTuple):
    process: subprocess.Popen[bytes]
    guard: subprocess.Popen[bytes]
    connection: Connection
    log: IO[bytes]


class Worker:
    """It starts again after a crash or a hang. A subprocess, since Dask's workers may have no `Process`.

    It raises `Cancelled` once there is a file at the path `stop`.
    """

    def __init__(self, backend: str | backends.Backend, seconds: float, stop: str | None = None) -> None:
        self._stop_path = stop
        self._backend = backend
        self._seconds = seconds
        self._running: _Running | None = None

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
        # The backend's temporary files go here, since it is given no time to remove them.
        folder = tempfile.mkdtemp(prefix="halfulp-worker-")
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with theirs, contextlib.ExitStack() as unless_started:
            unless_started.callback(guard.communicate)
            process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"TMPDIR": folder},
                process_group=0,
            )
            assert guard.stdin is not None
            guard.stdin.write(b"%d\n" % process.pid)
            self._running = _Running(process, guard, ours, log)
            unless_started.pop_all()
        try:
            self._ask(self._backend, _SECONDS_TO_START)
        except (Failure, AttributeError, TypeError, pickle.PicklingError) as error:
            if isinstance(self._backend, str) and isinstance(error, Failure):
                raise BackendError(f"{self._backend} cannot even negate a number: {error.message}") from None
            raise UsageError(f"the backend must be importable by another process, but: {error}") from error

    def _ask(self, request: object, seconds: float) -> Any:
        assert self._running is not None
        connection = self._running.connection
        try:
            connection.send(request)
            answer = connection.recv() if self._answers_within(connection, seconds) else None
        except (EOFError, ConnectionError):
            raise Failure("crash", self._stop(wait=True)) from None
        if answer is None:
            self._stop()
            raise Failure("hang", f"it did not end within {seconds:g} s")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answers_within(self, connection: Connection, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while self._stop_path is None or not os.path.exists(self._stop_path):
            if connection.poll(min(seconds, _SECONDS_BETWEEN_LOOKS)):
                return True
            if time.monotonic() > end:
                return False
        raise Cancelled

    def _stop(self, wait: bool = False) -> str:
        """Says how the process ended."""
        if self._running is None:
            return ""
        (process, guard, connection, log), self._running = self._running, None
        with connection, log:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5 if wait else 0)
            finally:
                # With all that it started, such as a compiler.
                guard.communicate(b"\n")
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


def _in_new_thread(backend: backends.Backend, job: backends.Job) -> Mapping[str, ArrayLike]:
    """JAX keeps an MLIR context for each operator that it has compiled, and MLIR looks through all the
    contexts of a thread whenever that makes another. On one thread, a shard would take quadratic time."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(backend, job).result()


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    backend = connection.recv()
    if isinstance(backend, str):
        named = backends.BACKENDS[backend]
        backend = functools.partial(_in_new_thread, named) if backend == "jax" else named
        # A first network, which imports the framework.
        tape = Tape()
        tape.output(-tape.input("x", default=[1.0]), "y")
        connection.send(_answer(backend, tape.seal(), {}, None, None))
    else:
        connection.send({})
    with contextlib.suppress(EOFError):
        while True:
            connection.send(_answer(backend, *connection.recv()))
