"""The `halfulp` command: the native command line, and the backends that need Python."""

import argparse
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import NoReturn

from . import _core, backends
from .arrays import ArrayLike
from .errors import Error, UsageError
from .files import load_tensors, save_tensors
from .model import load
from .sampling import sample_inputs

_UNUSABLE, _INTERRUPTED = 2, 128 + signal.SIGINT

_BACKEND_HELP = f"""
With the Python package, in place of --against:
  --backend NAME              Run the model there: {", ".join(backends.BACKENDS)}.
                              Without --inputs, they are made from --seed
"""


def _native(arguments: Sequence[str]) -> int:
    sys.stdout.flush()
    encoded = [os.fsencode(argument) for argument in arguments]
    if threading.current_thread() is not threading.main_thread():
        return _core.main(encoded)
    # Python's own handlers would not run until the command had finished.
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGPIPE)}
    try:
        return _core.main(encoded)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `halfulp check --help`")


def _check_options(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """What the backend needs to know, and the arguments to pass on."""
    taken = _Parser()
    taken.add_argument("--backend", choices=list(backends.BACKENDS))
    options, passed = taken.parse_known_args(arguments)
    read = _Parser()
    read.add_argument("model", metavar="MODEL")
    read.add_argument("--seed", type=int, default=0)
    read.add_argument("--dim", action="append", default=[])
    read.add_argument("--round-inputs", action="store_true")
    # The last ones are here so that their values are not taken for MODEL.
    for flag in "inputs against grad cotangent html reproducer profile kinks kernels threads limit".split():
        read.add_argument(f"--{flag}")
    return read.parse_known_args(passed, options)[0], passed


def _dimensions(settings: list[str]) -> dict[str, int]:
    parts = [setting.rpartition("=") for setting in settings]
    if not all(name and extent.isdecimal() for name, _, extent in parts):
        raise UsageError("--dim takes NAME=N with a whole number N")
    return {name: int(extent) for name, _, extent in parts}


def _cotangent(setting: str | None, grad: str) -> ArrayLike:
    if setting is None or setting == "ones":
        return setting and 1
    arrays = load_tensors(setting)
    if len(arrays) != 1 and grad not in arrays:
        raise UsageError(f"{setting!r} holds no tensor named {grad!r}; give the cotangent that name")
    return arrays[grad] if grad in arrays else arrays.popitem()[1]


def _check_backend(arguments: Sequence[str]) -> int:
    options, passed = _check_options(arguments)
    if options.against is not None:
        raise UsageError("--backend and --against both give the tensors to judge; leave one out")
    model = load(options.model, dimensions=_dimensions(options.dim), round_inputs=options.round_inputs)
    with tempfile.TemporaryDirectory(prefix="halfulp-") as folder:
        if options.inputs is None:
            options.inputs = os.path.join(folder, "inputs.safetensors")
            save_tensors(options.inputs, sample_inputs(model, options.seed))
            passed += ["--inputs", options.inputs]
            print(f"halfulp: no --inputs, so they are made from seed {options.seed}", file=sys.stderr)
        against = os.path.join(folder, f"{options.backend}.safetensors")
        gradients = {"grad": options.grad, "cotangent": _cotangent(options.cotangent, options.grad)}
        save_tensors(against, backends.run(options.backend, model, options.inputs, **gradients))
        return _native(["check", *passed, "--against", against])


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    flags = {argument.partition("=")[0] for argument in arguments}
    if arguments[:1] != ["check"]:
        return _native(arguments)
    if flags & {"-h", "--help"}:
        status = _native(arguments)
        print(_BACKEND_HELP, end="")
        return status
    if "--backend" not in flags:
        return _native(arguments)
    try:
        return _check_backend(arguments[1:])
    except (Error, OSError) as error:
        print(f"halfulp: {_core.printable(str(error))}", file=sys.stderr)
        return _UNUSABLE
    except KeyboardInterrupt:
        return _INTERRUPTED
