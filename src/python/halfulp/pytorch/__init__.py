"""PyTorch modules as models."""

from collections.abc import Sequence
from typing import Any

from ..errors import require
from ..model import Model
from .imported_model import ImportedModel


def from_torch(
    module: Any, example_inputs: Any = None, *, output_names: Sequence[str] | None = None
) -> Model:
    """A module, a function of tensors or an `ExportedProgram` as a model, at the shapes of the examples.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. Inputs have the names
    of the arguments, parameters and buffers those of the module, and each submodule's output is named by its
    path. Outputs are named by their keys or fields, else "output", or "output_0", "output_1" and so on.

    The model is compared with the source on the examples, and refused if it is another function. The source,
    the examples and the random generators are left as they were.

    Where shapes or branches depend on values, the model keeps the source, and binds again for inputs that
    give others. What it saves or pickles is one binding, which refuses such inputs.
    """
    require("torch")
    from .routing import convert, verified
    from .routing.model import BoundModel

    imported = verified(convert(module, example_inputs, output_names))
    if imported.binding.reads:
        return BoundModel(imported)
    return ImportedModel(imported.network, imported.source.form)
