"""The `halfulp` command: the native command line, and the backends that need Python."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

from . import _core, backends
from .arrays import to_array, to_arrays, to_tensors
from .errors import Error
from .model import load
from .sampling import sample_inputs

_Tensors: TypeAlias = dict[str, _core.Tensor]


class _Signalled(BaseException):
    """Its argument is the signal."""


def _unwind(number: int, _: object) -> NoReturn:
    raise _Signalled(number)


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _run_backend(
    backend: str,
    path: bytes,
    loading: dict[str, Any],
    given: _Tensors | None,
    seed: int,
    grad: str | None,
    cotangent: _core.Tensor | None,
) -> tuple[_Tensors, _Tensors] | bytes:
    """For `check --backend`: the inputs and the results, or a message."""
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    fatal = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
    try:
        # A backend has temporary files to remove before a signal may end the process.
        with _handling(fatal, _unwind), contextlib.redirect_stdout(sys.stderr):
            model = load(os.fsdecode(path), **loading)
            inputs = sample_inputs(model, seed) if given is None else to_arrays(given)
            seeded = None if cotangent is None else to_array(cotangent)
            results = backends.run(backend, model, inputs, grad=grad, cotangent=seeded)
            return to_tensors(inputs), to_tensors(results)
    except _Signalled as signalled:
        signal.raise_signal(signalled.args[0])
        return b"interrupted"
    except (Error, OSError) as error:
        return os.fsencode(str(error))


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = [os.fsencode(argument) for argument in (sys.argv[1:] if argv is None else argv)]
    sys.stdout.flush()
    # Python's own handlers would not run until the command had finished.
    interrupts = [] if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else [signal.SIGINT]
    with _handling([signal.SIGPIPE, *interrupts], signal.SIG_DFL):
        return _core.main(arguments, list(backends.BACKENDS), _run_backend)
