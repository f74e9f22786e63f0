"""Parses in a process of its own, since damaged input can crash MLIR's readers, or keep them going for ever.

Importing JAX takes a second, so one server does that, and forks for each file. `multiprocessing` would run
the user's script again, and Dask's workers may not use it.
"""

import functools
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys

from ...errors import BackendError, FileError
from .parsing import parse
from .program import Program

_SERVE = f"""import sys
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve()"""
_READY = b"."


@functools.cache
def _server() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )


def _connection() -> socket.socket | None:
    """To a new fork of the server. If that has ended there is none, and the next call starts another."""
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            socket.send_fds(_server()[0], [_READY], [theirs.fileno()])
        if ours.recv(1) == _READY:
            return ours
    except ConnectionError:
        pass
    ours.close()
    _server.cache_clear()
    return None


def parse_apart(content: bytes, name: str) -> Program:
    if (connection := _connection() or _connection()) is None:
        raise BackendError(
            f"to read {name}, {sys.executable} must start and import halfulp and jax, but it fails"
        )
    try:
        with connection, connection.makefile("rwb") as stream:
            pickle.dump((content, name), stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()
            answer: Program | Exception | None = pickle.load(stream)
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        answer = None
    if answer is None or isinstance(answer, MemoryError):
        raise FileError(
            f"{name} is damaged, or too large for the memory: MLIR's reader did not get through it"
        )
    if isinstance(answer, Exception):
        raise answer
    return answer


def _limit_work(size: int) -> None:
    """Far above what a sound file takes. At its densest, bytecode spends about ten bytes on an operation."""
    for kind, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, 5 + size // 10_000),
        (resource.RLIMIT_DATA, 2**33 + 1000 * size),
    ):
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def _answer(connection: socket.socket) -> None:
    connection.sendall(_READY)
    with connection.makefile("rwb") as stream:
        answer: Program | Exception
        try:
            content, name = pickle.load(stream)
            _limit_work(len(content))
            answer = parse(content, name)
        except Exception as error:
            answer = error
        pickle.dump(answer, stream, pickle.HIGHEST_PROTOCOL)


def serve() -> None:
    """Each message on standard input brings a connection. The input ends when the caller does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            if os.fork() == 0:
                try:
                    requests.close()
                    _answer(connection)
                finally:
                    os._exit(0)
    os.killpg(0, signal.SIGKILL)
