"""IREE's compiler and runtime for the CPU, in the place of `jax.jit`."""

import functools
import re
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from iree import runtime
from iree.compiler.tools.binaries import find_tool

from ..arrays import is_sub_byte
from ..errors import BackendError, UnsupportedError

_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    # By default f64 is computed in f32.
    "--iree-input-demote-f64-to-f32=false",
    # IREE's own loader has no f64 sin, tanh or their like. The system's has the C library's, but the
    # compiler evaluates constants with its own.
    "--iree-llvmcpu-link-embedded=false",
    "--iree-opt-const-eval=false",
    "--iree-llvmcpu-debug-symbols=false",
)
#: How the compiler says that it has no way to compute an operation, or none in that dtype. Any other error on
#: a valid program is a fault of its own.
_DECLINED = "failed to legalize"
#: An error may quote the whole program.
_LONGEST_LOG = 2000


# Shrinking a failure tries one program on many values.
@functools.lru_cache(maxsize=8)
def _compile(program: str, flags: tuple[str, ...]) -> subprocess.CompletedProcess[bytes]:
    """`iree.compiler.compile_str` would not tell a crash from a refusal."""
    command = [find_tool("iree-compile"), "-", *_FLAGS, *flags]
    return subprocess.run(command, input=program.encode(), capture_output=True, check=False)


def _binary(program: str, flags: Sequence[str]) -> bytes:
    done = _compile(program, tuple(flags))
    if done.returncode == 0:
        return done.stdout
    log = done.stderr.decode(errors="replace").strip()
    if done.returncode < 0:
        raise BackendError(
            f"iree-compile was ended by signal {-done.returncode}\n{log[:_LONGEST_LOG]}".strip()
        )
    first = re.search(r"error: (.*)", log)
    reason = first[1] if first else ""
    if reason.startswith(_DECLINED):
        raise UnsupportedError(f"iree cannot compile this model: {reason}")
    raise BackendError(f"iree-compile failed: {reason}\n{log[:_LONGEST_LOG]}" if reason else log)


def compiled(flags: Sequence[str], function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        inputs = [np.asarray(each) for each in jax.tree.leaves(arguments)]
        types, tree = jax.tree.flatten(lowered.out_info)
        for each in (*inputs, *types):
            if is_sub_byte(each.dtype):
                raise UnsupportedError(f"iree's runtime has no arrays of {each.dtype}")
        module = runtime.load_vm_flatbuffer(_binary(lowered.as_text(), flags), driver="local-sync")
        results = module.main(*inputs)
        results = results if isinstance(results, tuple) else [results]
        # IREE's integers have no sign, and its arrays do not outlive the module.
        arrays = [x.to_host().view(each.dtype).copy() for x, each in zip(results, types, strict=True)]
        return tree.unflatten(arrays)

    return run
