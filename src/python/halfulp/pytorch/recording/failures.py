"""One line for an error in a user's code, in the place of a traceback through PyTorch's machinery."""

import pathlib
import sys
import textwrap
import traceback

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ...errors import UnsupportedError

READS_VALUES = (GuardOnDataDependentSymNode, DataDependentOutputException)

_MACHINERY = {"torch", "halfulp", "numpy", *sys.stdlib_module_names}
_LONGEST_CAUSE = 240


def cause_of(error: Exception) -> str:
    """In one line, why code could not be recorded."""
    if isinstance(error, READS_VALUES):
        return "the code reads the values of a tensor, as a branch on them does; use torch.where"
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, UnsupportedError):
        return first_line
    return textwrap.shorten(f"{type(error).__name__}: {first_line}", _LONGEST_CAUSE, placeholder=" ...")


def place_of(error: Exception, root: torch.nn.Module) -> str:
    """The innermost submodule and line that it passed through, such as " in 'mlp' at model.py:31", or ""."""
    paths = {id(module): path for path, module in root.named_modules() if path}
    submodule = line = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        if path := paths.get(id(frame.f_locals.get("self"))):
            submodule = f" in {path!r}"
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _MACHINERY:
            line = f" at {pathlib.Path(frame.f_code.co_filename).name}:{number}"
    return submodule + line
